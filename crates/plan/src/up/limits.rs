//! How much more each group, and the cluster, may grow.

use crate::context::{PlanningContext, cores_and_memory};
use crate::gpus;
use crate::groups::{Group, TemplateNodeInfo};
use bellows_model::quantity::format_bytes;
use bellows_model::{Origin, UnschedulableReason};

/// What exists, is on its way or has been planned.
#[derive(Clone, Debug)]
pub(super) struct Totals {
    pub by_group: Vec<u32>,
    /// The part of its group that is in its zone.
    pub by_template_node: Vec<u32>,
    nodes: i64,
    cores: i64,
    memory: i64,
    gpus: Vec<i64>,
}

impl Totals {
    pub fn new(context: &PlanningContext) -> Self {
        let by_group = context.groups.iter().map(|group| group.size()).collect();
        let in_zone = |it: &TemplateNodeInfo| {
            context.groups[it.group].members.iter().filter(|node| node.zone() == it.zone.as_ref()).count() as u32
        };
        let by_template_node = context.template_nodes.iter().map(in_zone).collect();
        let mut totals = Self { by_group, by_template_node, nodes: 0, cores: 0, memory: 0, gpus: Vec::new() };
        for existing in &context.existing_nodes {
            totals.count(cores_and_memory(context.sim.node(existing.id)), 1);
            gpus::add(&mut totals.gpus, context.sim.node(existing.id), 1, &context.options);
        }
        for (id, group) in context.groups.iter().enumerate() {
            let coming = i64::from(group.upcoming) + i64::from(group.uncancellable_unfulfilled);
            let template_node = context.template_nodes.iter().find(|template_node| template_node.group == id);
            totals.count(template_node.map_or((0, 0), |it| it.size), coming);
            template_node.iter().for_each(|it| gpus::add(&mut totals.gpus, &it.host.node, coming, &context.options));
        }
        totals
    }

    fn count(&mut self, (cores, memory): (i64, i64), nodes: i64) {
        self.nodes += nodes;
        self.cores = self.cores.saturating_add(cores.saturating_mul(nodes));
        self.memory = self.memory.saturating_add(memory.saturating_mul(nodes));
    }

    pub fn add(&mut self, context: &PlanningContext, template_node: usize, nodes: i32) {
        self.by_template_node[template_node] = self.by_template_node[template_node].saturating_add_signed(nodes);
        let template_node = &context.template_nodes[template_node];
        gpus::add(&mut self.gpus, &template_node.host.node, nodes.into(), &context.options);
        self.by_group[template_node.group] = self.by_group[template_node.group].saturating_add_signed(nodes);
        self.count(template_node.size, nodes.into());
    }

    fn is_one_group_too_many(&self, context: &PlanningContext, template_node: &TemplateNodeInfo, max: u32) -> bool {
        let is_created = |(group, size): &(&Group, &u32)| {
            group.spec.origin == Origin::Autoprovisioned || (group.is_proposed() && **size > 0)
        };
        context.groups[template_node.group].is_proposed()
            && self.by_group[template_node.group] == 0
            && context.groups.iter().zip(&self.by_group).filter(is_created).count() >= max as usize
    }

    /// Why one more such node may not be added.
    pub fn refusal(
        &self,
        context: &PlanningContext,
        template_node: &TemplateNodeInfo,
    ) -> Option<(UnschedulableReason, String)> {
        let (group, options) = (&context.groups[template_node.group], &context.options);
        if let Some(scale_up_blocked) = &group.scale_up_blocked {
            return Some(scale_up_blocked.clone());
        }
        if self.by_group[template_node.group] >= group.spec.effective_max_size() {
            return Some((
                UnschedulableReason::GroupAtMax,
                format!("the group is at its maximum size of {}", group.spec.max_size),
            ));
        }
        if let Some((zone, cause)) =
            template_node.zone.as_ref().and_then(|zone| group.spec.closed_zones.get_key_value(zone))
        {
            return Some((UnschedulableReason::GroupBackedOff, format!("zone {zone} is backed off: {cause}")));
        }
        if group.probe_allowance.is_some_and(|slots| self.by_group[template_node.group] - group.size() >= slots) {
            return Some((
                UnschedulableReason::GroupBackedOff,
                "its last machines did not come up, so one is tried before any more".into(),
            ));
        }
        if group.has_unknown_capacity() && self.by_group[template_node.group] > 0 {
            return Some((
                UnschedulableReason::TemplateUnknown,
                "the size of its nodes is unknown until one of them is ready".into(),
            ));
        }
        let (cores, memory) = template_node.size;
        let limit = if let Some(max) = options.max_nodes_total.filter(|&max| self.nodes >= max.into()) {
            format!("--max-nodes-total of {max}")
        } else if self.cores.saturating_add(cores) > *options.cores_total.end() {
            format!("--cores-total of {}", options.cores_total.end())
        } else if self.memory.saturating_add(memory) > *options.memory_total.end() {
            format!("--memory-total of {}", format_bytes(*options.memory_total.end()))
        } else if let Some(limit) = gpus::broken_limit(&self.gpus, &template_node.host.node, 1, options) {
            limit
        } else if let Some(max) =
            options.max_autoprovisioned_groups.filter(|&max| self.is_one_group_too_many(context, template_node, max))
        {
            format!("--max-autoprovisioned-node-group-count of {max}")
        } else {
            return None;
        };
        Some((UnschedulableReason::ClusterLimit, format!("another node would pass the {limit}")))
    }
}
