//! How much more each group, and the cluster, may grow.

use crate::context::PlanningContext;
use crate::groups::{Group, TemplateNodeInfo};
use crate::limits::ClusterTotals;
use bellows_model::{Origin, UnschedulableReason};

/// What exists, is on its way or has been planned.
#[derive(Clone, Debug)]
pub(super) struct Totals {
    pub by_group: Vec<u32>,
    /// The part of its group that is in its zone.
    pub by_template_node: Vec<u32>,
    cluster: ClusterTotals,
}

impl Totals {
    pub fn new(context: &PlanningContext) -> Self {
        let by_group = context.groups.iter().map(|group| group.size()).collect();
        let in_zone = |it: &TemplateNodeInfo| {
            context.groups[it.group].members.iter().filter(|node| node.zone() == it.zone.as_ref()).count() as u32
        };
        let by_template_node = context.template_nodes.iter().map(in_zone).collect();
        Self { by_group, by_template_node, cluster: ClusterTotals::for_scale_up(context) }
    }

    pub fn add(&mut self, context: &PlanningContext, template_node: usize, nodes: i32) {
        self.by_template_node[template_node] = self.by_template_node[template_node].saturating_add_signed(nodes);
        let template_node = &context.template_nodes[template_node];
        self.by_group[template_node.group] = self.by_group[template_node.group].saturating_add_signed(nodes);
        self.cluster.add(&template_node.size, nodes.into());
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
        if let Err(violation) = self.cluster.check_add(&template_node.size, options) {
            return Some((UnschedulableReason::ClusterLimit, violation.message));
        }
        let limit = if let Some(max) =
            options.max_autoprovisioned_groups.filter(|&max| self.is_one_group_too_many(context, template_node, max))
        {
            format!("--max-autoprovisioned-node-group-count of {max}")
        } else {
            return None;
        };
        Some((UnschedulableReason::ClusterLimit, format!("another node would pass the {limit}")))
    }
}
