//! Decides when to search. A search in every round would cost too much, and would keep changing its mind.

use super::round::Round;
use super::state::{SearchRecord, Target};
use crate::context::PlanningContext;
use crate::down::must_evict;
use bellows_model::{LaunchPurpose, elapsed};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};
use std::time::Duration;

/// Searches are at least this far apart, or `--consolidate-after` if that is shorter.
const SEARCH_INTERVAL: Duration = Duration::from_mins(1);
/// In a large cluster they are further apart, so that they take about a tenth of a core at most.
const SEARCH_INTERVAL_PER_NODE: Duration = Duration::from_millis(30);
/// After this long there is a search even if nothing seems to have changed, or the target has steps left.
const REFRESH_INTERVAL: Duration = Duration::from_mins(30);
/// Nodes with young pods become eligible a few at a time, and a target that was chosen from the first of them can be far
/// from the best. So there is another search once this many times as many are eligible.
const ELIGIBLE_GROWTH: f64 = 1.1;

/// The record of a search that is due now. `None` if none is.
pub(super) fn due_search(target: &Target, round: &Round, context: &PlanningContext) -> Option<SearchRecord> {
    if is_moving_pods(context) {
        return None;
    }
    let eligible_nodes = round.searched().count();
    let record = SearchRecord {
        at: context.now,
        fingerprint: fingerprint(round, context),
        eligible_nodes: Some(eligible_nodes),
    };
    let Some(last) = target.last_search else { return Some(record) };
    let since = elapsed(last.at, context.now);
    let interval = SEARCH_INTERVAL
        .min(context.options.consolidation.quiet_time)
        .max(SEARCH_INTERVAL_PER_NODE * context.existing_nodes.len() as u32);
    let could_find_work = !round.can_progress(target) && last.fingerprint != record.fingerprint;
    let has_more_choice = last.eligible_nodes.is_some_and(|then| eligible_nodes as f64 > then as f64 * ELIGIBLE_GROWTH);
    (since >= REFRESH_INTERVAL || (since >= interval && (could_find_work || has_more_choice))).then_some(record)
}

/// A search in the middle of a drain, or while the moved pods are young, would leave out the nodes concerned.
fn is_moving_pods(context: &PlanningContext) -> bool {
    let has_pods_to_evict = |name: &str| {
        context.snapshot.pods_on(name).iter().any(|pod| pod.deletion.is_none() && must_evict(pod, context.now))
    };
    !context.consolidation.replacements.is_empty()
        || !context.consolidation.evicted_workloads.is_empty()
        || context.launches.iter().any(|launch| launch.purpose == LaunchPurpose::Replacement && launch.is_upcoming())
        || context.existing_nodes.iter().any(|existing| existing.draining && has_pods_to_evict(&existing.node.name))
}

/// A hash of the nodes, their free capacity and gains, and the offers. It has 32 bits so that it survives JSON.
pub(super) fn fingerprint(round: &Round, context: &PlanningContext) -> u32 {
    let mut hasher = FxHasher::default();
    for existing in &context.existing_nodes {
        (&existing.node.name, existing.phase, existing.node.cordoned, context.sim.free(existing.id)).hash(&mut hasher);
        round.is_searched(existing.id).then(|| round.gains[&existing.id].net().to_bits()).hash(&mut hasher);
    }
    for offer in round.offers.available() {
        (&offer.request.group, &offer.request.zone, offer.price.to_bits()).hash(&mut hasher);
    }
    round.offers.launches_by_group.hash(&mut hasher);
    hasher.finish() as u32
}
