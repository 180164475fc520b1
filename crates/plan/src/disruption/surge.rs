//! Starts the successors of a drain's pods before those are evicted, where their owners ask for that.
//!
//! A pod is *released* by taking its `pod-template-hash` label away. Its ReplicaSet then starts another, while it stays in
//! its Services and its PodDisruptionBudget. Giving the label back undoes that.

use super::next_step::{Action, Step, StepInput, Wait};
use crate::down::needs_surge;
use bellows_model::text::duration;
use bellows_model::{Pod, Snapshot, after, elapsed};
use std::sync::Arc;
use std::time::Duration;

/// The endpoints of a Service follow a pod's readiness, and every node's proxy follows those.
const ENDPOINTS_DELAY: Duration = Duration::from_secs(2);

/// A pod that the watch does not show as released after this long is released again.
const RELEASE_RETRY: Duration = Duration::from_secs(10);

/// `None` once every pod of `due` that needs a successor has one that serves. No pod is evicted before then, so that a
/// successor that does not come costs no eviction.
pub(super) fn surge_step(input: &StepInput, due: &[Arc<Pod>]) -> Option<Step> {
    let timeout = input.policy.options.maintenance.surge_timeout?;
    let surged: Vec<&Arc<Pod>> = due.iter().filter(|pod| needs_surge(pod, &input.policy.options)).collect();
    let first = surged.first()?;
    let (progress, snapshot) = (&input.disruption.progress, input.observation.snapshot);
    let unreleased: Vec<Arc<Pod>> = surged.iter().filter(|pod| !pod.is_released()).map(|&pod| pod.clone()).collect();

    if let Some(since) = progress.successors_ready_since.filter(|_| unreleased.is_empty()) {
        let min_ready = surged.iter().filter_map(|pod| snapshot.controller_of(pod)?.min_ready_seconds).max();
        let mut delay = ENDPOINTS_DELAY.max(Duration::from_secs(min_ready.unwrap_or(0).into()));
        if !snapshot.load_balancers.is_empty() {
            delay = delay.max(input.policy.drain.load_balancer_time);
        }
        let until = after(since, delay);
        let what = format!("the successor of pod {} to get traffic", first.key);
        return (input.now < until).then(|| Step::Wait(Wait::new(what, Some(until), None)));
    }
    let deadline = after(progress.surge_started.unwrap_or(input.now), timeout);
    if input.now >= deadline {
        let lacking: Vec<_> = surged.iter().filter(|pod| ready_successors(pod, snapshot).is_none()).collect();
        let pod = &lacking.first().map_or(first, |pod| pod).key;
        return Some(Step::GiveUpEvicting {
            cause: format!("the successor of pod {pod} was not ready within --surge-timeout={}", duration(timeout)),
            unrecovered: lacking.iter().map(|pod| pod.workload()).collect(),
        });
    }
    if !unreleased.is_empty() && progress.released_at.is_none_or(|at| elapsed(at, input.now) >= RELEASE_RETRY) {
        return Some(Step::Act(Action::ReleasePods(unreleased)));
    }
    let what = format!("the successor of pod {} to be ready", first.key);
    Some(Step::Wait(Wait::new(what, Some(deadline), Some("--surge-timeout"))))
}

/// The ready pods of a released pod's ReplicaSet, once they are as many as that asks for. A ReplicaSet that has been deleted
/// or scaled to zero asks for none.
pub fn ready_successors(pod: &Pod, snapshot: &Snapshot) -> Option<Vec<Arc<Pod>>> {
    let wanted = snapshot.controller_of(pod).map_or(0, |set| set.replicas.unwrap_or(1)) as usize;
    let is_successor = |other: &&Arc<Pod>| {
        other.shape.owner == pod.shape.owner
            && other.key.namespace == pod.key.namespace
            && other.uid != pod.uid
            && is_serving(other)
    };
    let bound = snapshot.bound_pods.values().flat_map(|pods| pods.iter());
    let ready: Vec<Arc<Pod>> = bound.filter(is_successor).take(wanted).cloned().collect();
    (ready.len() == wanted).then_some(ready)
}

/// `Pod::ready` is also true before the kubelet has reported anything, so the phase has to be `Running` too.
pub fn is_serving(pod: &Pod) -> bool {
    pod.ready && pod.phase == bellows_model::Phase::Running && pod.deletion.is_none() && !pod.is_released()
}

/// The pods on a node that are released and have not been evicted.
pub fn released_pods<'a>(snapshot: &'a Snapshot, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    let pods = snapshot.bound_pods.get(node).filter(|pods| pods.summary().has_released);
    pods.into_iter().flat_map(|pods| pods.iter()).filter(|pod| pod.is_released() && pod.deletion.is_none())
}
