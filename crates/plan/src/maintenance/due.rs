//! Finds the nodes that are due, and whether each may be replaced now.

use super::reasons::{DueReason, has_imminent_change, reasons_of};
use crate::Removal;
use crate::context::{ExistingNode, PlanningContext, set_soft_taint};
use crate::disruption::RemovalBudgets;
use crate::down::{Blockers, Candidate, Cause, OtherRemovals};
use crate::groups::GroupId;
use bellows_fit::NodeId;
use bellows_model::{DisruptionReason, NoticeKind, Str, Warning};
use std::time::Duration;

/// Repair stops once more than this share of a group or of the cluster is unhealthy, rounded up. The fault then more likely
/// lies with the network, the control plane or a health agent, and new nodes would have it too.
const MAX_UNHEALTHY_PERCENT: usize = 20;

/// In the order in which to replace them.
pub(crate) struct DueNodes {
    pub(super) entries: Vec<DueEntry>,
    /// The nodes that have a rebalance recommendation.
    pub(super) at_risk: Vec<NodeId>,
}

pub(super) struct DueEntry {
    pub node: NodeId,
    pub group: GroupId,
    pub due: DueReason,
    pub obstacle: Option<Obstacle>,
}

/// Why a due node is not replaced.
pub(super) enum Obstacle {
    Stopped(String),
    Postponed(String),
    Blocked {
        cause: Box<Cause>,
        /// Why its group cannot launch a node, where that would have helped.
        launch_refusal: Option<String>,
    },
}

impl Obstacle {
    pub fn blocked(cause: Cause, launch_refusal: Option<String>) -> Self {
        Self::Blocked { cause: Box::new(cause), launch_refusal }
    }
}

impl DueNodes {
    /// Also marks the nodes that moved pods are to avoid, and drops the replacements whose nodes are no longer due.
    pub fn find(context: &mut PlanningContext, blockers: &Blockers, deferred: impl Fn(&Str) -> bool) -> Self {
        let mut due = Self { entries: Vec::new(), at_risk: Vec::new() };
        let options = &context.options.maintenance;
        if options.handles_interruptions || context.options.replaces_nodes_for_maintenance() {
            due.find_entries(context, blockers);
            context.warnings.extend(unknown_drift(context));
        }
        due.entries.sort_by_cached_key(|entry| {
            let node = &context.existing_nodes[entry.node.index()].node;
            let is_started = context.consolidation.replacement_of(&node.name).is_some();
            (!is_started, deferred(&node.name), urgency(entry.due.reason), entry.due.deadline, node.created)
        });

        due.drop_obsolete_replacements(context);
        due.mark_avoided(context);
        due
    }

    fn drop_obsolete_replacements(&self, context: &mut PlanningContext) {
        let replaceable = self.replaceable(context);
        context.consolidation.replacements.retain(|started| {
            let goes_on = |node: &Str| {
                let existing = context.node_ids.get(node).map(|id| &context.existing_nodes[id.index()]);
                replaceable.contains(node) || existing.is_some_and(|existing| existing.draining)
            };
            !started.reason.is_maintenance() || started.remove.iter().all(goes_on)
        });
    }

    fn mark_avoided(&self, context: &mut PlanningContext) {
        let to_replace = self.entries.iter().filter(|entry| entry.obstacle.is_none()).map(|entry| entry.node);
        for node in to_replace.chain(self.at_risk.iter().copied()) {
            context.existing_nodes[node.index()].is_avoided = true;
            if context.mode.place_moved_pods_by_score && context.options.consolidation.uses_soft_taints {
                set_soft_taint(&mut context.sim, node, true);
            }
        }
    }

    fn find_entries(&mut self, context: &PlanningContext, blockers: &Blockers) {
        let gates = Gates::new(context, blockers);
        for existing in &context.existing_nodes {
            let Some(member) = &existing.membership else { continue };
            if existing.interruption.is_some() || existing.is_being_deleted() {
                continue;
            }
            let judge = |due: DueReason| {
                let obstacle = gates.obstacle(existing, member.group, due.reason);
                DueEntry { node: existing.id, group: member.group, due, obstacle }
            };
            // A budget or a stop for one reason does not keep a node that is due for another too.
            let entries = reasons_of(context, existing, member).into_iter().map(judge);
            let is_gated =
                |entry: &DueEntry| matches!(entry.obstacle, Some(Obstacle::Stopped(_) | Obstacle::Postponed(_)));
            self.entries.extend(entries.min_by_key(is_gated));
            if member.open_notice(NoticeKind::RebalanceRecommendation, &context.options, context.now).is_some() {
                self.at_risk.push(existing.id);
            }
        }
    }

    /// The due nodes whose replacement, once started, may go on.
    pub(super) fn replaceable(&self, context: &PlanningContext) -> std::collections::BTreeSet<Str> {
        let entries = self.entries.iter().filter(|entry| !matches!(entry.obstacle, Some(Obstacle::Stopped(_))));
        entries.map(|entry| context.existing_nodes[entry.node.index()].node.name.clone()).collect()
    }

    /// The reason to give where scale-down removes an empty node that is due, so that it waits for no unneeded time.
    pub fn reason_to_remove(&self, context: &PlanningContext, candidate: &Candidate) -> Option<DisruptionReason> {
        let existing = &context.existing_nodes[candidate.node.index()];
        if !candidate.evictions.pods.is_empty() || context.consolidation.replacement_of(&existing.node.name).is_some() {
            return None;
        }
        let entry = self.entries.iter().find(|entry| entry.node == candidate.node)?;
        entry.obstacle.is_none().then_some(entry.due.reason)
    }

    /// The nodes that get a step, and that scale-down therefore leaves alone. It may still remove a healthy one that is
    /// empty, and it removes those whose step has its new nodes.
    pub fn awaiting_steps<'a>(
        &'a self,
        context: &'a PlanningContext,
        blockers: &'a Blockers,
    ) -> impl Iterator<Item = NodeId> + 'a {
        let entries = self.entries.iter().filter(|entry| {
            let existing = &context.existing_nodes[entry.node.index()];
            match context.consolidation.replacement_of(&existing.node.name) {
                _ if existing.draining => false,
                Some(started) => started.reason.is_maintenance() && !started.awaited.is_empty(),
                None if entry.obstacle.is_some() => false,
                None if entry.due.reason == DisruptionReason::Unhealthy => true,
                None => !blockers.evictions(context, existing).pods.is_empty(),
            }
        });
        entries.map(|entry| entry.node)
    }
}

/// Lower comes first.
fn urgency(reason: DisruptionReason) -> u8 {
    match reason {
        DisruptionReason::Unhealthy => 0,
        DisruptionReason::Interrupted => 1,
        DisruptionReason::Drifted => 2,
        _ => 3,
    }
}

fn unknown_drift(context: &PlanningContext) -> Option<Warning> {
    if !context.options.maintenance.replaces_drifted_nodes {
        return None;
    }
    let groups = context.groups.iter().filter(|group| !group.members.is_empty() && group.spec.revision.is_none());
    let names: Vec<Str> = groups.map(|group| group.spec.name.clone()).collect();
    (!names.is_empty()).then_some(Warning::DriftUnknown(names))
}

/// What decides whether a due node may be replaced, short of simulating where its pods would go.
struct Gates<'a> {
    context: &'a PlanningContext,
    blockers: &'a Blockers,
    no_removals: OtherRemovals,
    budgets: RemovalBudgets<'a>,
    /// By group: its nodes that have a fatal condition, however briefly.
    unhealthy: Vec<usize>,
}

impl<'a> Gates<'a> {
    fn new(context: &'a PlanningContext, blockers: &'a Blockers) -> Self {
        let mut unhealthy = vec![0; context.groups.len()];
        for existing in &context.existing_nodes {
            if let Some(repair) = &context.options.maintenance.repair
                && let Some(member) = &existing.membership
                && existing.starting.is_none()
                && !existing.is_being_deleted()
                && repair.fatal_conditions(&existing.node).next().is_some()
            {
                unhealthy[member.group] += 1;
            }
        }
        let budgets = RemovalBudgets::with_no_usage(&context.provider_info, context.now);
        Self { context, blockers, no_removals: OtherRemovals::none(context), budgets, unhealthy }
    }

    fn obstacle(&self, existing: &ExistingNode, group: GroupId, reason: DisruptionReason) -> Option<Obstacle> {
        let stop = self.why_stopped(existing, group, reason).map(Obstacle::Stopped);
        if self.context.consolidation.is_removal_under_way(existing) {
            return stop;
        }
        // A blocker is named first, since someone has to act on it.
        self.blocker(existing, group)
            .or(stop)
            .or_else(|| self.health_hold(existing, reason))
            .or_else(|| self.rollbacks_hold(existing))
            .or_else(|| self.budget_hold(existing, group, reason))
    }

    fn health_hold(&self, existing: &ExistingNode, reason: DisruptionReason) -> Option<Obstacle> {
        let why = match reason {
            // It may only be cut off from the API server, so it goes no sooner than any other unready node.
            DisruptionReason::Drifted | DisruptionReason::Expired if !existing.ready => {
                "it is not ready, so it is left to --repair-nodes and --scale-down-unready-time"
            }
            // Otherwise a pod that makes each of its nodes ill would have them replaced without end.
            DisruptionReason::Unhealthy
                if self.context.consolidation.replacement_nodes.contains(&existing.node.name) =>
            {
                "it replaced another node less than an hour ago, so the fault may lie with its pods or its group"
            }
            _ => return None,
        };
        Some(Obstacle::Postponed(why.into()))
    }

    /// Scale-down may still remove such a node, since that costs no new one.
    fn rollbacks_hold(&self, existing: &ExistingNode) -> Option<Obstacle> {
        let until = self.context.consolidation.not_replaced_until.get(&existing.node.name)?.strftime("%FT%TZ");
        Some(Obstacle::Postponed(format!(
            "several attempts to replace it have failed, so the next waits until {until}"
        )))
    }

    fn why_stopped(&self, existing: &ExistingNode, group: GroupId, reason: DisruptionReason) -> Option<String> {
        let context = self.context;
        let name = &context.groups[group].spec.name;
        // Whatever its age, a drifted node's successor would come from the revision that has been stopped.
        let has_drifted = context.options.maintenance.replaces_drifted_nodes
            && existing.membership.as_ref().is_some_and(|member| member.drift.is_some());
        if has_drifted && matches!(reason, DisruptionReason::Drifted | DisruptionReason::Expired) {
            let why = context.consolidation.drift_stops.get(name)?;
            return Some(format!("drifted nodes of group {name} are not replaced {why}"));
        }
        if reason != DisruptionReason::Unhealthy {
            return None;
        }
        let in_group = (self.unhealthy[group], context.groups[group].members.len(), format!("group {name}"));
        let managed = context.groups.iter().map(|group| group.members.len()).sum();
        let in_cluster = (self.unhealthy.iter().sum(), managed, "the cluster".to_owned());
        let mut scopes = [in_group, in_cluster].into_iter();
        let (unhealthy, nodes, scope) =
            scopes.find(|(unhealthy, nodes, _)| *unhealthy > (nodes * MAX_UNHEALTHY_PERCENT).div_ceil(100))?;
        Some(format!("{unhealthy} of the {nodes} nodes of {scope} are unhealthy, so none is repaired"))
    }

    /// A binding ends within seconds, and a launch makes up for a minimum, so those block only the step itself.
    fn blocker(&self, existing: &ExistingNode, group: GroupId) -> Option<Obstacle> {
        let group = &self.context.groups[group];
        let is_at_max = group.size() >= group.spec.effective_max_size();
        let mut causes = self.blockers.against_replacing(self.context, existing, &self.no_removals);
        let cause = causes.find(|cause| match cause {
            Cause::Binding(_) | Cause::ClusterMinimum(_) => false,
            Cause::MinSize { .. } => is_at_max,
            _ => true,
        })?;
        let launch_refusal = matches!(cause, Cause::MinSize { .. })
            .then(|| format!("the group is at its maximum size of {}", group.spec.max_size));
        Some(Obstacle::blocked(cause, launch_refusal))
    }

    fn budget_hold(&self, existing: &ExistingNode, group: GroupId, reason: DisruptionReason) -> Option<Obstacle> {
        let context = self.context;
        if context.provider_info.removal_budgets.is_empty() {
            return None;
        }
        let pods = &self.blockers.evictions(context, existing).pods;
        let removal = Removal {
            group: context.groups[group].spec.name.clone(),
            pods: pods.iter().map(|pod| (pod.key.clone(), pod.uid.clone())).collect(),
            replaced_as: Some(reason),
            ignores_budgets: reason == DisruptionReason::Interrupted && has_imminent_change(context, existing),
            ..Removal::default()
        };
        let hold = self.budgets.holds(&[&removal], Duration::ZERO).into_iter().next()?;
        let until = hold.until.map(|until| format!(" until {}", until.strftime("%FT%TZ"))).unwrap_or_default();
        Some(Obstacle::Postponed(hold.message + &until))
    }
}
