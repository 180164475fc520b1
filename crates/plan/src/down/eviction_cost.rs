//! The hourly saving that evicting a pod has to bring under `--consolidate`.

use crate::ConsolidationOptions;
use bellows_model::Pod;

/// How many times dearer it is to evict a pod that has state. Its volume has to detach and attach again before the next
/// pod starts, or it loses the work that it has done.
const STATEFUL_FACTOR: f64 = 4.0;

pub(crate) fn eviction_cost(pod: &Pod, options: &ConsolidationOptions) -> f64 {
    let shape = &pod.shape;
    let has_state = !pod.claims.is_empty()
        || !shape.inline_disks.is_empty()
        || shape.has_owner_kind_named("StatefulSet")
        || shape.has_owner_kind_named("Job");
    let cost = options.eviction_cost * if has_state { STATEFUL_FACTOR } else { 1.0 };
    cost.max(shape.eviction.cost.as_deref().and_then(parse_eviction_cost).unwrap_or(0.0))
}

/// Reads the value of the flag or the annotation. `None` unless it is a number that is not negative.
pub fn parse_eviction_cost(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|cost: &f64| cost.is_finite() && *cost >= 0.0)
}
