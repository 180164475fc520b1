//! Logs what is new in each plan.

use bellows_model::{ObjectKey, Plan, Reason};
use std::collections::{HashMap, HashSet};

/// A burst of pods that can never run should not flood the log.
const MAX_PODS_LOGGED: usize = 10;

pub(super) fn log_news(plan: &Plan, previous: &Plan) {
    for warning in plan.warnings.iter().filter(|warning| !previous.warnings.contains(warning)) {
        tracing::warn!("{}", bellows_model::text::printable(warning));
    }
    let before: HashMap<&ObjectKey, &[Reason]> =
        previous.unschedulable.iter().map(|it| (&it.pod, &*it.reasons)).collect();
    let codes = |reasons: &[Reason]| reasons.iter().map(|reason| reason.code).collect::<Vec<_>>();
    let mut news =
        plan.unschedulable.iter().filter(|it| before.get(&it.pod).is_none_or(|old| codes(old) != codes(&it.reasons)));
    for entry in news.by_ref().take(MAX_PODS_LOGGED) {
        let mut seen = HashSet::new();
        let distinct = entry.reasons.iter().filter(|reason| seen.insert(reason.code));
        let reasons: Vec<String> = distinct.map(|reason| format!("{:?}: {}", reason.code, reason.message)).collect();
        tracing::info!(pod = ?entry.pod.to_string(), ?reasons, "no node is added for a pod");
    }
    if let count @ 1.. = news.count() {
        tracing::info!(count, "no node is added for further pods");
    }
    let was_unneeded: HashSet<_> = previous.scale_down.iter().map(|entry| &entry.node).collect();
    for entry in plan.scale_down.iter().filter(|entry| !was_unneeded.contains(&entry.node)) {
        let not_before = entry.not_before.map(|time| time.strftime("%FT%TZ").to_string());
        tracing::info!(node = ?entry.node, pods = entry.moves.len(), not_before, "a node is unneeded");
    }
    let was_kept: HashMap<_, _> = previous.kept.iter().map(|entry| (&entry.node, entry.code)).collect();
    for entry in plan.kept.iter().filter(|entry| was_kept.get(&entry.node) != Some(&entry.code)) {
        tracing::debug!(node = ?entry.node, code = ?entry.code, why = ?entry.message, "a node stays");
    }
    tracing::trace!(ms = plan.stats.plan_ms, "planned");
}
