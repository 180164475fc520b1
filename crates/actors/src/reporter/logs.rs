//! Logs what each plan says that the one before did not.

use bellows_model::text::printable;
use bellows_model::{DueNode, Hold, Plan, PlanChanges, SharedReason, Str, Timestamp};

/// A burst of pods that can never run, or of nodes that all wait, should not flood the log.
const MAX_LINES_OF_A_KIND: usize = 10;

pub(super) fn log_changes(plan: &Plan, previous: &Plan) {
    let changes = PlanChanges { plan, previous };
    for warning in changes.warnings() {
        tracing::warn!("{}", printable(warning));
    }
    log_unschedulable_pods(changes);
    log_nodes(changes);
    log_due_nodes(changes);
    log_holds(changes);
    log_cost(plan, previous);
    tracing::trace!(ms = plan.stats.plan_ms, "planned");
}

fn time_text(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| time.strftime("%FT%TZ").to_string())
}

fn log_unschedulable_pods(changes: PlanChanges) {
    let mut changed = changes.unschedulable().into_iter();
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

fn log_nodes(changes: PlanChanges) {
    for entry in changes.unneeded() {
        let not_before = time_text(entry.not_before);
        tracing::info!(node = ?entry.node, pods = entry.moves.len(), not_before, "a node is unneeded");
    }
    for entry in changes.replacements().into_iter().take(MAX_LINES_OF_A_KIND) {
        let add: Vec<&Str> = entry.add.iter().map(|node| &node.node_group).collect();
        tracing::info!(remove = ?entry.remove, ?add, pods = entry.moves.len(), saves = entry.saves_per_hour, "nodes can be replaced");
    }
    for entry in changes.kept() {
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

fn log_due_nodes(changes: PlanChanges) {
    let mut changed = changes.due().into_iter();
    for DueNode { node, reason, cause, action, detail, deadline, .. } in changed.by_ref().take(MAX_LINES_OF_A_KIND) {
        let deadline = time_text(*deadline);
        tracing::info!(?node, ?reason, ?cause, deadline, ?action, detail, "a node is due");
    }
    let count = changed.count();
    if count > 0 {
        tracing::info!(count, "further nodes are due");
    }
}

fn log_holds(changes: PlanChanges) {
    let mut new_holds = changes.holds().into_iter();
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
