//! Whether one more node may be planned, given each group's size and state and the cluster's totals.

use super::ids::TemplateId;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use crate::limits::ClusterTotals;
use bellows_model::{LimitReached, Origin, UnschedulableReason};

/// Counts the nodes that exist, are upcoming or are planned.
#[derive(Clone, Debug)]
pub(crate) struct ScaleUpLimits {
    /// By group.
    group_sizes: Vec<u32>,
    /// By template: how many of its group's nodes are in its zone. Upcoming nodes count once they are in the
    /// simulation, since only then is their zone known or guessed.
    nodes_in_zone: Vec<u32>,
    cluster: ClusterTotals,
}

/// Why a node may not be planned.
#[derive(Clone, Debug)]
pub(crate) struct ScaleUpRefusal {
    pub code: UnschedulableReason,
    pub message: String,
    /// Set where the cause is a limit on the cluster's totals.
    pub limit: Option<LimitReached>,
}

impl ScaleUpRefusal {
    pub fn new(code: UnschedulableReason, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), limit: None }
    }
}

impl ScaleUpLimits {
    pub fn new(context: &PlanningContext) -> Self {
        let members_in_zone = |template: TemplateId| {
            let zone = context.template_nodes[template].zone.as_ref();
            context.group_of_template(template).members.iter().filter(|node| node.zone() == zone).count() as u32
        };
        let mut limits = Self {
            group_sizes: context.groups.iter().map(|group| group.size()).collect(),
            nodes_in_zone: context.template_ids().map(members_in_zone).collect(),
            cluster: ClusterTotals::for_scale_up(context),
        };
        for node in &context.future_nodes.upcoming {
            limits.count_upcoming(node.template);
        }
        for node in &context.future_nodes.planned {
            limits.add_planned(context, node.template);
        }
        limits
    }

    pub fn group_size(&self, group: GroupId) -> u32 {
        self.group_sizes[group]
    }

    pub fn nodes_in_zone(&self, template: TemplateId) -> u32 {
        self.nodes_in_zone[template]
    }

    /// Gives an upcoming node its zone. The group's size and the cluster's totals include it already.
    pub fn count_upcoming(&mut self, template: TemplateId) {
        self.nodes_in_zone[template] += 1;
    }

    pub fn add_planned(&mut self, context: &PlanningContext, template: TemplateId) {
        let template_node = &context.template_nodes[template];
        self.nodes_in_zone[template] += 1;
        self.group_sizes[template_node.group] += 1;
        self.cluster.add(&template_node.size, 1);
    }

    /// Undoes [`Self::add_planned`].
    pub fn remove_planned(&mut self, context: &PlanningContext, template: TemplateId) {
        let template_node = &context.template_nodes[template];
        self.nodes_in_zone[template] -= 1;
        self.group_sizes[template_node.group] -= 1;
        self.cluster.remove(&template_node.size);
    }

    /// Why one more node of this template may not be planned.
    pub fn refusal(&self, context: &PlanningContext, template: TemplateId) -> Option<ScaleUpRefusal> {
        if let Some(refusal) = self.group_refusal(context, template) {
            return Some(refusal);
        }
        let template_node = &context.template_nodes[template];
        if let Err(violation) = self.cluster.check_add(&template_node.size, &context.options) {
            let code = UnschedulableReason::ClusterLimit;
            return Some(ScaleUpRefusal { code, message: violation.message, limit: Some(violation.limit) });
        }
        self.autoprovisioning_refusal(context, template_node.group)
    }

    fn group_refusal(&self, context: &PlanningContext, template: TemplateId) -> Option<ScaleUpRefusal> {
        let template_node = &context.template_nodes[template];
        let group = &context.groups[template_node.group];
        let size = self.group_sizes[template_node.group];
        if let Some((code, message)) = &group.scale_up_blocked {
            return Some(ScaleUpRefusal::new(*code, message));
        }
        if size >= group.spec.effective_max_size() {
            let message = format!("the group is at its maximum size of {}", group.spec.max_size);
            return Some(ScaleUpRefusal::new(UnschedulableReason::GroupAtMax, message));
        }
        if let Some(zone) = &template_node.zone
            && let Some(cause) = group.spec.closed_zones.get(zone)
        {
            let message = format!("zone {zone} is backed off: {cause}");
            return Some(ScaleUpRefusal::new(UnschedulableReason::GroupBackedOff, message));
        }
        if context.is_in_impaired_zone(template) && self.nodes_in_zone[template] > 0 {
            let message = "its zone is impaired, so one node is tried before any more";
            return Some(ScaleUpRefusal::new(UnschedulableReason::GroupBackedOff, message));
        }
        let planned = size - group.size();
        if group.probe_allowance.is_some_and(|allowance| planned >= allowance) {
            let message = "its last instances did not come up, so one is tried before any more";
            return Some(ScaleUpRefusal::new(UnschedulableReason::GroupBackedOff, message));
        }
        if group.has_unknown_capacity() && size > 0 {
            let message = "the size of its nodes is unknown until one of them is ready";
            return Some(ScaleUpRefusal::new(UnschedulableReason::TemplateUnknown, message));
        }
        None
    }

    /// Refuses the first node of a group that would have to be created, once enough groups have been.
    fn autoprovisioning_refusal(&self, context: &PlanningContext, group: GroupId) -> Option<ScaleUpRefusal> {
        let max = context.options.max_autoprovisioned_groups?;
        if !context.groups[group].is_proposed() || self.group_sizes[group] > 0 {
            return None;
        }
        let mut created = 0;
        for (other, &size) in context.groups.iter().zip(&self.group_sizes) {
            if other.spec.origin == Origin::Autoprovisioned || (other.is_proposed() && size > 0) {
                created += 1;
            }
        }
        if created < max {
            return None;
        }
        let message = format!("another node would pass the --max-autoprovisioned-node-group-count of {max}");
        Some(ScaleUpRefusal::new(UnschedulableReason::ClusterLimit, message))
    }
}
