//! Whether one more node may be planned, given each group's size and state and the cluster's totals.

use super::ids::TemplateId;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use crate::limits::{ClusterTotals, LimitViolation};
use bellows_model::{LimitReached, Origin, UnschedulableReason};

/// Counts the nodes that exist, are upcoming or are planned.
#[derive(Clone, Debug)]
pub(crate) struct ScaleUpLimits {
    /// By group.
    group_sizes: Vec<u32>,
    /// By template: how many of its group's nodes are in its zone. Upcoming nodes count once they are in the
    /// simulation, since only then is their zone known or guessed.
    nodes_in_zone: Vec<u32>,
    /// A group with `zeroOrMaxNodeScaling` counts at its maximum size from its first planned node on.
    cluster: ClusterTotals,
    /// The groups on trial whose trial may be any number of nodes.
    wide_trials: Vec<GroupId>,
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
        Self::without_future_nodes(context).with_future_nodes(context)
    }

    /// The part that stays the same throughout a plan.
    pub(super) fn without_future_nodes(context: &PlanningContext) -> Self {
        let members_in_zone = |template: TemplateId| {
            let zone = context.template_nodes[template].zone.as_ref();
            context.group_of_template(template).members.iter().filter(|node| node.zone() == zone).count() as u32
        };
        Self {
            group_sizes: context.groups.iter().map(|group| group.size()).collect(),
            nodes_in_zone: context.template_ids().map(members_in_zone).collect(),
            cluster: ClusterTotals::for_scale_up(context),
            wide_trials: Vec::new(),
        }
    }

    pub(super) fn with_future_nodes(mut self, context: &PlanningContext) -> Self {
        for node in &context.future_nodes.upcoming {
            self.count_upcoming(node.template);
        }
        for node in &context.future_nodes.planned {
            self.add_planned(context, node.template);
        }
        self
    }

    /// One node is of no use to an all-or-nothing set, so where a group may try one, it may try the whole set.
    pub(super) fn widen_unused_trials(&mut self, context: &PlanningContext) {
        for (id, group) in GroupId::all(context.groups.len()).zip(&context.groups) {
            if group.probe_allowance == Some(1) && self.group_sizes[id] == group.size() {
                self.wide_trials.push(id);
            }
        }
    }

    /// By how many nodes the cluster's totals grow with the group's next one.
    fn nodes_with_next(&self, context: &PlanningContext, id: GroupId) -> i64 {
        let group = &context.groups[id];
        if !group.is_zero_or_max() {
            1
        } else if self.group_sizes[id] == group.size() {
            group.spec.max_size.saturating_sub(group.size()).into()
        } else {
            0
        }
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
        self.cluster.add(&template_node.size, self.nodes_with_next(context, template_node.group));
        self.group_sizes[template_node.group] += 1;
    }

    /// Undoes [`Self::add_planned`].
    pub fn remove_planned(&mut self, context: &PlanningContext, template: TemplateId) {
        let template_node = &context.template_nodes[template];
        self.nodes_in_zone[template] -= 1;
        self.group_sizes[template_node.group] -= 1;
        self.cluster.add(&template_node.size, -self.nodes_with_next(context, template_node.group));
    }

    /// Why one more node of this template may not be planned.
    pub fn refusal(&self, context: &PlanningContext, template: TemplateId) -> Option<ScaleUpRefusal> {
        if let Some(refusal) = self.group_refusal(context, template) {
            return Some(refusal);
        }
        let template_node = &context.template_nodes[template];
        let count = self.nodes_with_next(context, template_node.group);
        if let Err(LimitViolation { limit, mut message }) =
            self.cluster.check_add_many(&template_node.size, count, &context.options)
        {
            if count > 1 {
                message = format!("the group grows only to its maximum size, by {count} nodes, and {message}");
            }
            return Some(ScaleUpRefusal { code: UnschedulableReason::ClusterLimit, message, limit: Some(limit) });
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
        if context.is_in_impaired_zone(template) && (self.nodes_in_zone[template] > 0 || group.is_zero_or_max()) {
            let message = "its zone is impaired, so one node is tried before any more";
            return Some(ScaleUpRefusal::new(UnschedulableReason::GroupBackedOff, message));
        }
        let planned = size - group.size();
        let is_wide = group.is_zero_or_max() || self.wide_trials.contains(&template_node.group);
        if group.probe_allowance.is_some_and(|allowance| allowance == 0 || (planned >= allowance && !is_wide)) {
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
