//! The `Evicting` phase: which pods to evict now, what to wait for, and when to give up.

use super::budget_turns::EVICTION_RETRY;
use super::next_step::{Action, Step, StepInput, Wait, pods_still_there};
use super::surge::surge_step;
use super::{DisruptionPolicy, Outcome, PlanVerdict};
use crate::DrainStatus;
use crate::down::{eviction_rank, load_of};
use bellows_model::text::{count, duration};
use bellows_model::{DisruptionPhase, ObjectKey, Pod, Timestamp, after, elapsed};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// An eviction rests on a live check no older than this, since a pod can be marked `safe-to-evict=false` during a drain.
const LIVE_CHECK_LIFETIME: Duration = Duration::from_secs(10);
/// How long past its grace period a pod may take to go. Upstream allows the same.
const TERMINATION_SLACK: Duration = Duration::from_secs(30);

pub(super) fn evicting_step(input: &StepInput, cached: &DrainStatus) -> Step {
    let remaining = remaining_pods(input, cached);
    if remaining.is_empty() {
        return Step::Advance(DisruptionPhase::Detaching);
    }
    // One that is terminating keeps the grace period that it was given, so it is not evicted again.
    let is_leaving = |pod: &Arc<Pod>| pod.deletion.is_some() || input.disruption.evicted.contains_key(&pod.key);
    let is_all_evicted = remaining.iter().all(is_leaving);
    let (terminating, due): (Vec<_>, Vec<_>) = lowest_band(&remaining, input.policy).into_iter().partition(is_leaving);

    if let Some(step) = overdue_termination(input, &terminating) {
        return step;
    }
    let await_termination = || {
        let what = format!("{} to stop", count(terminating.len(), "pod"));
        let until = terminating.iter().map(|pod| termination_deadline(input, pod)).max();
        let wait = Wait::new(what, until, Some("--max-graceful-termination-sec"));
        Step::Wait(Wait { is_for_last_pods: is_all_evicted, ..wait })
    };
    if due.is_empty() {
        return await_termination();
    }
    if let PlanVerdict::Keeps { message, .. } = &input.disruption.progress.verdict {
        // A plan keeps capacity for a terminating pod and for its replacement, so it may find enough once that has gone.
        if !terminating.is_empty() {
            return await_termination();
        }
        let roll_back = Step::RollBack(Outcome::Blocked(message.clone()));
        if input.disruption.removal.under_consolidation {
            return input.pause_up_to(input.policy.max_wait_for_capacity(), message, roll_back);
        }
        return input.pause_or(message, roll_back);
    }
    let running: Vec<Arc<Pod>> = remaining.iter().filter(|pod| !is_leaving(pod)).cloned().collect();
    if let Some(step) = surge_step(input, &running) {
        return step;
    }
    if !input.policy.options.consolidation.enabled {
        return eviction_step(input, due);
    }
    // The scheduler gives each pod the emptiest node, so a small pod that came first would take the only gap that a
    // large one fits. A ReplicaSet replaces a pod at once, and any other controller only when it has stopped.
    let largest = due.iter().map(|pod| load_of(pod)).max();
    if terminating.iter().any(|pod| !pod.shape.is_owned_by("ReplicaSet") && Some(load_of(pod)) > largest) {
        return await_termination();
    }
    let first = due.iter().map(|pod| eviction_rank(pod)).max();
    eviction_step(input, due.into_iter().filter(|pod| Some(eviction_rank(pod)) == first).collect())
}

/// The pods of the lowest band of `--drain-priority-config`. A band is evicted only once those below it have gone.
pub(super) fn lowest_band(pods: &[Arc<Pod>], policy: &DisruptionPolicy) -> Vec<Arc<Pod>> {
    let band_of = |pod: &Arc<Pod>| policy.options.scale_down.bands.of(pod).0;
    let lowest = pods.iter().map(band_of).min();
    pods.iter().filter(|pod| Some(band_of(pod)) == lowest).cloned().collect()
}

/// The cache's pods, corrected by the latest live check: a pod that has gone or is terminating stays so.
fn remaining_pods(input: &StepInput, cached: &DrainStatus) -> Vec<Arc<Pod>> {
    let cached_pods = pods_still_there(cached, input.now);
    let Some(check) = &input.disruption.progress.live_check else { return cached_pods.cloned().collect() };
    let live_pods: Vec<&Arc<Pod>> = pods_still_there(&check.status, input.now).collect();
    let corrected = cached_pods.filter_map(|pod| {
        let live = live_pods.iter().find(|live| live.uid == pod.uid)?;
        Some(Arc::clone(if live.deletion.is_some() { live } else { pod }))
    });
    corrected.collect()
}

fn termination_deadline(input: &StepInput, pod: &Pod) -> Timestamp {
    // Until the watch shows the pod as terminating, its grace period is counted from its eviction.
    let grace = Duration::from_secs(input.policy.options.scale_down.bands.of(pod).1.into());
    let evicted_at = input.disruption.evicted.get(&pod.key).copied().unwrap_or(input.now);
    after(pod.deletion.unwrap_or(after(evicted_at, grace)), TERMINATION_SLACK)
}

/// Only a live check can show that a pod has overstayed, since the watch may have missed its end.
fn overdue_termination(input: &StepInput, terminating: &[Arc<Pod>]) -> Option<Step> {
    let pod = terminating.iter().min_by_key(|pod| termination_deadline(input, pod))?;
    let deadline = termination_deadline(input, pod);
    if input.now <= deadline {
        return None;
    }
    if input.disruption.progress.live_check.as_ref().is_none_or(|check| check.started <= deadline) {
        return Some(Step::Act(Action::LiveCheck));
    }
    Some(Step::RollBack(Outcome::Blocked(format!("pod {} did not end within its grace period", pod.key))))
}

fn eviction_step(input: &StepInput, due: Vec<Arc<Pod>>) -> Step {
    let deadline = eviction_deadline(input, &due);
    if input.disruption.progress.stalled_since.is_some() && input.now >= deadline {
        return give_up(input, &due);
    }
    let pods = pods_whose_turn_it_is(input, due.clone());
    if pods.is_empty() {
        return await_eviction(input, &due, Some(deadline));
    }
    match &input.disruption.progress.live_check {
        Some(check) if elapsed(check.finished, input.now) < LIVE_CHECK_LIFETIME => Step::Act(Action::Evict(pods)),
        _ => Step::Act(Action::LiveCheck),
    }
}

/// `deadline` is the one that `--max-pod-eviction-time` sets, if that applies.
pub(super) fn await_eviction(input: &StepInput, due: &[Arc<Pod>], deadline: Option<Timestamp>) -> Step {
    let budget = due.iter().find_map(|pod| input.disruption.removal.budgets.get(&pod.key));
    let what = match budget {
        Some(budget) => format!("budget {budget} to allow an eviction"),
        None => format!("the eviction of {} to be granted", count(due.len(), "pod")),
    };
    Step::Wait(Wait { is_for_eviction: true, ..Wait::new(what, deadline, deadline.map(|_| "--max-pod-eviction-time")) })
}

/// An eviction by another drain under the same budget shows that it refills, so it restarts the time too.
fn eviction_deadline(input: &StepInput, due: &[Arc<Pod>]) -> Timestamp {
    let stalled_since = input.disruption.progress.stalled_since.unwrap_or(input.now);
    let budgets = due.iter().filter_map(|pod| input.disruption.removal.budgets.get(&pod.key));
    let evictions = budgets.filter_map(|budget| input.observation.budget_turns.last_eviction(budget));
    after(evictions.fold(stalled_since, Timestamp::max), input.policy.drain.max_eviction_time)
}

pub(super) fn pods_whose_turn_it_is(input: &StepInput, mut due: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
    let refusals = &input.disruption.progress.refusals;
    let refused_at = |pod: &Pod| refusals.get(&pod.key).map(|refusal| refusal.at);
    // Pods that are not ready cost their workload least. A refused pod goes last, so that it holds up no other.
    due.sort_by_key(|pod| (refused_at(pod), pod.ready));

    let mut available: BTreeMap<&ObjectKey, u32> = BTreeMap::new();
    let mut pods = Vec::new();
    for pod in due {
        let Some(budget) = input.disruption.removal.budgets.get(&pod.key) else {
            if refused_at(&pod).is_none_or(|at| elapsed(at, input.now) >= EVICTION_RETRY) {
                pods.push(pod);
            }
            continue;
        };
        let turns = input.observation.budget_turns;
        let left =
            available.entry(budget).or_insert_with(|| turns.available(budget, input.observation.snapshot, input.now));
        if *left > 0 {
            *left -= 1;
            pods.push(pod);
        }
    }
    pods
}

fn give_up(input: &StepInput, due: &[Arc<Pod>]) -> Step {
    let disruption = input.disruption;
    let mut unrecovered = BTreeSet::new();
    let mut cause = None;
    for pod in due {
        if let Some(budget) = disruption.removal.budgets.get(&pod.key)
            && input.observation.budget_turns.last_eviction(budget).is_some()
        {
            unrecovered.insert(pod.workload());
            let limit = duration(input.policy.drain.max_eviction_time);
            cause = Some(format!("budget {budget} did not refill within {limit} of an eviction"));
        }
    }
    let refusal = || disruption.refusals().next().map(|(pod, why)| format!("pod {pod} could not be evicted: {why}"));
    let cause = cause.or_else(refusal).unwrap_or_else(|| "its pods' budgets allowed no eviction".into());
    Step::GiveUpEvicting { cause, unrecovered }
}
