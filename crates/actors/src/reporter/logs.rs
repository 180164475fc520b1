//! Logs what each plan says that the one before did not.

use bellows_model::text::printable;
use bellows_model::{
    DueNode, Hold, HoldReason, ObjectKey, Plan, Reason, Replace, SharedReason, Str, Timestamp, UnschedulableReason,
};
use std::collections::{BTreeSet, HashMap, HashSet};

/// A burst of pods that can never run, or of nodes that all wait, should not flood the log.
const MAX_LINES_OF_A_KIND: usize = 10;

pub(super) fn log_changes(plan: &Plan, previous: &Plan) {
    for warning in plan.warnings.iter().filter(|warning| !previous.warnings.contains(warning)) {
        tracing::warn!("{}", printable(warning));
    }
    log_unschedulable_pods(plan, previous);
    log_nodes(plan, previous);
    log_due_nodes(plan, previous);
    log_holds(plan, previous);
    log_cost(plan, previous);
    tracing::trace!(ms = plan.stats.plan_ms, "planned");
}

fn codes(reasons: &[Reason]) -> Vec<UnschedulableReason> {
    reasons.iter().map(|reason| reason.code).collect()
}

fn time_text(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| time.strftime("%FT%TZ").to_string())
}

fn log_unschedulable_pods(plan: &Plan, previous: &Plan) {
    let before: HashMap<&ObjectKey, &[Reason]> =
        previous.unschedulable.iter().map(|entry| (&entry.pod, &*entry.reasons)).collect();
    let mut changed = plan
        .unschedulable
        .iter()
        .filter(|entry| before.get(&entry.pod).is_none_or(|earlier| codes(earlier) != codes(&entry.reasons)));
    for entry in changed.by_ref().take(MAX_LINES_OF_A_KIND) {
        let summary = SharedReason::summarize(&entry.reasons);
        let reasons: Vec<String> = summary.iter().map(|reason| format!("{:?}: {reason}", reason.code)).collect();
        tracing::info!(pod = ?entry.pod.to_string(), ?reasons, "no node is added for a pod");
    }
    let count = changed.count();
    if count > 0 {
        tracing::info!(count, "no node is added for further pods");
    }
}

fn log_nodes(plan: &Plan, previous: &Plan) {
    let was_unneeded: HashSet<&Str> = previous.scale_down.iter().map(|entry| &entry.node).collect();
    for entry in plan.scale_down.iter().filter(|entry| !was_unneeded.contains(&entry.node)) {
        let not_before = time_text(entry.not_before);
        tracing::info!(node = ?entry.node, pods = entry.moves.len(), not_before, "a node is unneeded");
    }
    let was_replaced: HashSet<&Str> = previous.replace.iter().flat_map(|entry| &entry.remove).collect();
    let is_new = |entry: &&Replace| {
        !entry.reason.is_maintenance() && !entry.remove.iter().all(|node| was_replaced.contains(node))
    };
    for entry in plan.replace.iter().filter(is_new).take(MAX_LINES_OF_A_KIND) {
        let add: Vec<&Str> = entry.add.iter().map(|node| &node.node_group).collect();
        tracing::info!(remove = ?entry.remove, ?add, pods = entry.moves.len(), saves = entry.saves_per_hour, "nodes can be replaced");
    }
    let was_kept: HashMap<_, _> = previous.kept.iter().map(|entry| (&entry.node, entry.code)).collect();
    for entry in plan.kept.iter().filter(|entry| was_kept.get(&entry.node) != Some(&entry.code)) {
        tracing::debug!(node = ?entry.node, code = ?entry.code, why = ?entry.message, "a node stays");
    }
}

/// It logs when the cost itself changes, and not with each change of what is planned.
fn log_cost(plan: &Plan, previous: &Plan) {
    let Some(prices) = &plan.prices else { return };
    if previous.prices.as_ref().is_none_or(|before| before.cluster() != prices.cluster()) {
        tracing::info!(
            per_hour = prices.cluster_per_hour,
            after_plan = prices.cluster_after_per_hour,
            estimated_part = prices.estimated_per_hour,
            "the cluster's cost"
        );
    }
}

fn log_due_nodes(plan: &Plan, previous: &Plan) {
    let before: BTreeSet<_> = previous.due.iter().map(|due| (&due.node, due.reason, due.action)).collect();
    let mut changed = plan.due.iter().filter(|due| !before.contains(&(&due.node, due.reason, due.action)));
    for DueNode { node, reason, cause, action, detail, deadline, .. } in changed.by_ref().take(MAX_LINES_OF_A_KIND) {
        let deadline = time_text(*deadline);
        tracing::info!(?node, ?reason, ?cause, deadline, ?action, detail, "a node is due");
    }
    let count = changed.count();
    if count > 0 {
        tracing::info!(count, "further nodes are due");
    }
}

fn log_holds(plan: &Plan, previous: &Plan) {
    fn identity(hold: &Hold) -> (&Str, &Option<Str>, HoldReason) {
        (&hold.node_group, &hold.node, hold.reason)
    }
    let before: HashSet<_> = previous.holds.iter().map(identity).collect();
    let mut new_holds = plan.holds.iter().filter(|hold| !before.contains(&identity(hold)));
    for hold in new_holds.by_ref().take(MAX_LINES_OF_A_KIND) {
        let Hold { node_group: group, launches, reason, message: why, .. } = hold;
        let until = time_text(hold.until);
        let flag = hold.flag.as_deref();
        match &hold.node {
            Some(node) => tracing::info!(?node, ?reason, ?why, until, flag, "a removal is held"),
            None => tracing::info!(?group, launches, ?reason, ?why, until, flag, "a scale-up is held"),
        }
    }
    let count = new_holds.count();
    if count > 0 {
        tracing::info!(count, "further removals or scale-ups are held");
    }
}
