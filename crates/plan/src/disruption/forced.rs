//! The steps of a forced drain: that of a node whose instance is about to end whatever Bellows does.
//!
//! Its pods are evicted at once, with no regard to drain rules or to where they can go, but through the Eviction API. The
//! empty node is then deleted like any other, so that its group does not launch a second replacement. What would roll
//! another drain back only leaves this one's instance to the cloud.

use super::evicting::{await_eviction, pods_whose_turn_it_is};
use super::next_step::{Action, Step, StepInput, Wait};
use super::{InstanceStatus, Outcome};
use crate::down::must_evict;
use bellows_model::text::count;
use bellows_model::{DisruptionPhase, Pod, Taint, Timestamp, after, keys};
use std::sync::Arc;
use std::time::Duration;

/// How long the scheduler gets to see the taint before the first eviction. If that is too short, a successor lands on the
/// node and is evicted too. The deletion waits for all of `--node-delete-delay-after-taint`.
const TIME_TO_SEE_TAINT: Duration = Duration::from_secs(1);

/// `None` once the node has been drained, and the steps of any other disruption apply.
pub(super) fn forced_step(input: &StepInput, forced_until: Timestamp) -> Option<Step> {
    let StepInput { disruption, observation, now, .. } = *input;
    let pods = pods_to_evict(input);
    let has_expired = now >= forced_until;
    if observation.instance == InstanceStatus::Gone {
        // A terminating instance can run for minutes, and its pods are replaced sooner if they are evicted.
        if disruption.deletion.is_some() {
            return None;
        } else if pods.is_empty() || has_expired {
            return Some(Step::Finish(Outcome::Reclaimed));
        }
    } else if has_expired && (disruption.deletion.is_none() || disruption.left_to_cloud.is_some()) {
        return Some(Step::RollBack(Outcome::Cancelled("its instance has outlived the cloud's notice".into())));
    }
    if disruption.phase > DisruptionPhase::Evicting && disruption.left_to_cloud.is_none() && pods.is_empty() {
        return None;
    }

    let wait = |what: String| Step::Wait(Wait::new(what, None, None));
    if let Some(cause) = observation.stale_reason.or(input.recent_fault()) {
        return Some(wait(format!("this to change: {cause}")));
    }
    if let Some(step) = await_taint(input) {
        return Some(step);
    }
    if disruption.phase == DisruptionPhase::Tainting {
        return Some(Step::Advance(DisruptionPhase::Evicting));
    }
    if !pods.is_empty() {
        let due = pods_whose_turn_it_is(input, pods.clone());
        return Some(if due.is_empty() { await_eviction(input, &pods, None) } else { Step::Act(Action::Evict(due)) });
    }
    if let Some(cause) = &disruption.left_to_cloud {
        return Some(wait(format!("the cloud to end its instance, which Bellows does not delete: {cause}")));
    }
    Some(match stopping_pods(input) {
        0 => Step::Advance(DisruptionPhase::Detaching),
        stopping => wait(format!("{} to stop", count(stopping, "pod"))),
    })
}

/// This applies in every phase, since an earlier leader may have lifted the taint and failed to store that.
fn await_taint(input: &StepInput) -> Option<Step> {
    let progress = &input.disruption.progress;
    if !progress.is_taint_written && progress.taint_seen_at.is_none() {
        return Some(Step::Act(Action::Taint));
    }
    // A watch of nodes that has gone silent must not use up the time that is left.
    let seen_at = progress.taint_seen_at.unwrap_or(after(input.disruption.since, input.policy.drain.delay_after_taint));
    let until = after(seen_at, TIME_TO_SEE_TAINT);
    (input.now < until).then(|| Step::Wait(Wait::new("the scheduler to see the taint", Some(until), None)))
}

fn pods_on_node<'a>(input: &'a StepInput) -> impl Iterator<Item = &'a Arc<Pod>> {
    let (snapshot, removal) = (input.observation.snapshot, &input.disruption.removal);
    let is_same_node = snapshot.nodes.get(&removal.node).is_some_and(|node| node.uid == removal.uid);
    snapshot.pods_on(&removal.node).iter().filter(move |pod| is_same_node && must_evict(pod, input.now))
}

/// A pod that has landed since the start is among them, unless it tolerates the taint: its successor could land here again.
fn pods_to_evict(input: &StepInput) -> Vec<Arc<Pod>> {
    let disruption = input.disruption;
    let taint = Taint::no_schedule(keys::DELETION_TAINT);
    let pods = pods_on_node(input).filter(|pod| {
        let was_planned = disruption.removal.pods.get(&pod.key) == Some(&pod.uid);
        // A StatefulSet's successor has the name of the evicted pod.
        let is_evicted = disruption.evicted.get(&pod.key).is_some_and(|at| pod.created <= Some(*at));
        pod.deletion.is_none() && !is_evicted && (was_planned || !pod.shape.node_rules.tolerates(&taint))
    });
    pods.cloned().collect()
}

fn stopping_pods(input: &StepInput) -> usize {
    let disruption = input.disruption;
    let is_node_ready = input.observation.snapshot.nodes.get(disruption.node()).is_some_and(|node| node.ready);
    let is_stopping = |pod: &&Arc<Pod>| match pod.deletion {
        Some(_) => pod.may_still_run(is_node_ready, input.now),
        None => disruption.evicted.contains_key(&pod.key) && disruption.removal.pods.get(&pod.key) == Some(&pod.uid),
    };
    pods_on_node(input).filter(is_stopping).count()
}
