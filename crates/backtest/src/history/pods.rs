//! Turns the recorded pods into demands. A pod that was evicted and its successor are one demand, since another
//! autoscaler might have left the first alone.

use super::nodes::{NodeFate, NodeReader};
use super::{Demand, DemandId, Event, History};
use crate::ledger::{Span, Wait, WaitEnd};
use bellows_model::{Object, ObjectChange, ObjectKey, Phase, Pod, PodRole, SafeToEvict, Snapshot, Timestamp, elapsed};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// A ReplicaSet replaces a pod as soon as that is deleted.
const REPLICA_SUCCESSOR_TIME: Duration = Duration::from_secs(30);
/// Other controllers wait until the pod has gone, and a Job backs off besides.
const OTHER_SUCCESSOR_TIME: Duration = Duration::from_mins(10);

/// Whether its controller keeps a number of pods that are all alike.
pub(crate) fn is_replicated(pod: &Pod) -> bool {
    pod.shape.is_owned_by("ReplicaSet") || pod.shape.is_owned_by("ReplicationController")
}

/// Whether its successor takes its name, and so can be created only once it has gone.
pub(crate) fn has_own_name(pod: &Pod) -> bool {
    let has_own_volume = !pod.claims.is_empty() && !is_replicated(pod) && !pod.shape.is_owned_by("Job");
    pod.shape.has_owner_kind_named("StatefulSet") || has_own_volume
}

fn can_complete(pod: &Pod) -> bool {
    !is_replicated(pod) && !pod.shape.has_owner_kind_named("StatefulSet")
}

/// Whether it runs, or the scheduler is free to bind it.
fn is_wanted(pod: &Pod) -> bool {
    let is_held = pod.node.is_none() && (pod.gated || pod.held_by_scheduler);
    pod.deletion.is_none() && pod.phase != Phase::Finished && !pod.is_released() && !is_held
}

/// What a pod has in common with its successor.
fn succession_key(pod: &Pod) -> ObjectKey {
    if pod.shape.has_owner_kind_named("StatefulSet") { pod.key.clone() } else { pod.workload() }
}

/// A workload's pod that exists.
struct TrackedPod {
    pod: Arc<Pod>,
    /// `None` while it is not wanted.
    demand: Option<DemandId>,
    /// Since when it has been waiting, or once it is bound, since when it has been that.
    since: Timestamp,
    is_starting: bool,
    deleted_at: Option<Timestamp>,
}

/// A pod that has stopped meeting its demand.
struct Ending {
    demand: DemandId,
    at: Timestamp,
    /// Set if it may have run to completion.
    run_time: Option<Duration>,
    was_drained: bool,
    /// It was deleted from a drained node, and not by a ReplicaSet that scaled in.
    is_surely_evicted: bool,
}

#[derive(Default)]
pub(super) struct PodReader {
    pods: FxHashMap<ObjectKey, TrackedPod>,
    /// By [`succession_key`]: the pods that went with their nodes, oldest first.
    awaiting_successors: BTreeMap<ObjectKey, VecDeque<Ending>>,
    events: Vec<(Timestamp, Event)>,
}

impl PodReader {
    /// Returns the demands that the snapshot's pods meet.
    pub fn start(&mut self, at: Timestamp, snapshot: &Snapshot, history: &mut History) -> Vec<DemandId> {
        let mut demands = Vec::new();
        for pod in snapshot.pods().filter(|pod| pod.shape.role == PodRole::Workload) {
            let demand = if is_wanted(pod) { Some(new_demand(pod, history)) } else { None };
            demands.extend(demand);
            let tracked = TrackedPod { pod: pod.clone(), demand, since: at, is_starting: false, deleted_at: None };
            self.pods.insert(pod.key.clone(), tracked);
        }
        demands
    }

    pub fn follows(&self, pod: &ObjectKey) -> bool {
        self.pods.contains_key(pod)
    }

    /// The demand of a pod that waits to be bound, and since when it does.
    pub fn wait_of(&self, pod: &ObjectKey) -> Option<(DemandId, Timestamp)> {
        let tracked = self.pods.get(pod)?;
        Some((tracked.demand?, tracked.since))
    }

    /// `snapshot` has the changes already.
    pub fn note(
        &mut self,
        at: Timestamp,
        changes: &[ObjectChange],
        nodes: &NodeReader,
        snapshot: &Snapshot,
        history: &mut History,
    ) {
        // A frame can hold both an eviction and the successor, in either order, so all endings come first.
        let mut wanted = Vec::new();
        for change in changes {
            match change {
                ObjectChange::Removed(_, key) => self.remove(at, key, nodes, history),
                ObjectChange::Applied(object) => {
                    let Object::Pod(pod) = &**object else { continue };
                    let is_other_pod = self.pods.get(&pod.key).is_some_and(|known| known.pod.uid != pod.uid);
                    if is_other_pod || pod.phase == Phase::Finished {
                        self.remove(at, &pod.key, nodes, history);
                    }
                    if pod.phase != Phase::Finished {
                        self.update(at, stored(pod, snapshot), nodes, history);
                    }
                    if is_wanted(pod) {
                        wanted.push(&pod.key);
                    }
                }
            }
        }
        for key in wanted {
            self.give_demand(at, key, history);
        }
    }

    fn update(&mut self, at: Timestamp, pod: Arc<Pod>, nodes: &NodeReader, history: &mut History) {
        let Some(mut tracked) = self.pods.remove(&pod.key) else {
            let tracked = TrackedPod { pod, demand: None, since: at, is_starting: true, deleted_at: None };
            self.pods.insert(tracked.pod.key.clone(), tracked);
            return;
        };
        let before = std::mem::replace(&mut tracked.pod, pod.clone());
        if let Some(demand) = tracked.demand {
            if let (None, Some(node)) = (&before.node, &pod.node) {
                // Of a pod that was refused, the recording shows since when it fitted only if its node is new.
                let new_since = nodes.ready_since(node).filter(|ready| *ready > tracked.since);
                if new_since.is_some() || !before.marked_unschedulable {
                    history.timings.add_binding(&before, elapsed(new_since.unwrap_or(tracked.since), at));
                }
                let span = Span { from: tracked.since, to: at };
                history.recorded.waits.push(Wait { demand, span, end: WaitEnd::Bound });
                tracked.since = at;
                tracked.is_starting = true;
            }
            if !is_wanted(&pod) {
                self.end_demand(at, &mut tracked, nodes, history);
            } else if before.labels != pod.labels || !has_same_needs(&before, &pod) {
                self.events.push((at, Event::PodChanges(demand, pod.clone())));
            }
        }
        if before.deletion.is_none() && pod.deletion.is_some() {
            tracked.deleted_at = Some(at);
        }
        note_readiness(at, &mut tracked, history);
        self.pods.insert(pod.key.clone(), tracked);
    }

    fn remove(&mut self, at: Timestamp, key: &ObjectKey, nodes: &NodeReader, history: &mut History) {
        let Some(mut tracked) = self.pods.remove(key) else { return };
        if let Some(deleted_at) = tracked.deleted_at {
            history.timings.pod_stop.add(elapsed(deleted_at, at));
        } else if tracked.demand.is_some() && tracked.pod.node.is_some() && !can_complete(&tracked.pod) {
            // It was deleted and stopped between two frames.
            history.timings.pod_stop.add(Duration::ZERO);
        }
        self.end_demand(at, &mut tracked, nodes, history);
    }

    fn end_demand(&mut self, at: Timestamp, tracked: &mut TrackedPod, nodes: &NodeReader, history: &mut History) {
        let Some(demand) = tracked.demand.take() else { return };
        let pod = &tracked.pod;
        let Some(node) = &pod.node else {
            history.recorded.waits.push(Wait {
                demand,
                span: Span { from: tracked.since, to: at },
                end: WaitEnd::Deleted,
            });
            return self.events.push((at, Event::DemandEnds(demand)));
        };
        let fate = nodes.fate_of(node);
        let was_deleted = pod.deletion.is_some();
        let may_have_completed = can_complete(pod) && !was_deleted;
        let ending = Ending {
            demand,
            at,
            run_time: if may_have_completed { Some(elapsed(tracked.since, at)) } else { None },
            was_drained: fate == NodeFate::Drained,
            is_surely_evicted: fate == NodeFate::Drained && was_deleted && !is_replicated(pod),
        };
        // A drain waits for such a pod. Any other may have been evicted and stopped between two frames.
        let was_waited_for =
            matches!(pod.shape.eviction.safe_to_evict, Some(SafeToEvict::No | SafeToEvict::OnCompletion));
        let has_completed = may_have_completed && was_waited_for && fate == NodeFate::Drained;
        if fate != NodeFate::Running && pod.shape.owner.is_some() && !has_completed {
            self.awaiting_successors.entry(succession_key(pod)).or_default().push_back(ending);
        } else {
            self.end_without_successor(ending, history);
        }
    }

    fn end_without_successor(&mut self, ending: Ending, history: &mut History) {
        if ending.is_surely_evicted {
            history.recorded.evictions.push(ending.at);
        }
        match ending.run_time {
            Some(run_time) => {
                let demand = &mut history.demands[ending.demand];
                demand.run_time = Some(run_time.max(demand.longest_earlier_run));
            }
            None => self.events.push((ending.at, Event::DemandEnds(ending.demand))),
        }
    }

    /// Gives a wanted pod that has no demand its predecessor's, or a new one.
    fn give_demand(&mut self, at: Timestamp, key: &ObjectKey, history: &mut History) {
        let Some(mut tracked) = self.pods.remove(key) else { return };
        if tracked.demand.is_none() {
            let demand = self.inherit_demand(at, &tracked.pod, history).unwrap_or_else(|| {
                let demand = new_demand(&tracked.pod, history);
                self.events.push((at, Event::DemandStarts(demand)));
                demand
            });
            tracked.demand = Some(demand);
            tracked.since = at;
            if tracked.pod.node.is_some() {
                history.timings.add_binding(&tracked.pod, Duration::ZERO);
                history.recorded.waits.push(Wait { demand, span: Span { from: at, to: at }, end: WaitEnd::Bound });
            }
            note_readiness(at, &mut tracked, history);
        }
        self.pods.insert(key.clone(), tracked);
    }

    fn inherit_demand(&mut self, at: Timestamp, pod: &Pod, history: &mut History) -> Option<DemandId> {
        let longest = if is_replicated(pod) { REPLICA_SUCCESSOR_TIME } else { OTHER_SUCCESSOR_TIME };
        loop {
            let ending = self.awaiting_successors.get_mut(&succession_key(pod))?.pop_front()?;
            if elapsed(ending.at, at) > longest {
                self.end_without_successor(ending, history);
                continue;
            }
            if ending.was_drained {
                history.recorded.evictions.push(ending.at);
            }
            let demand = &mut history.demands[ending.demand];
            demand.longest_earlier_run = demand.longest_earlier_run.max(ending.run_time.unwrap_or_default());
            return Some(ending.demand);
        }
    }

    pub fn finish(mut self, at: Timestamp, history: &mut History) -> Vec<(Timestamp, Event)> {
        for ending in std::mem::take(&mut self.awaiting_successors).into_values().flatten() {
            self.end_without_successor(ending, history);
        }
        for tracked in self.pods.values().filter(|tracked| tracked.pod.node.is_none()) {
            let span = Span { from: tracked.since, to: at };
            history.recorded.waits.extend(tracked.demand.map(|demand| Wait {
                demand,
                span,
                end: WaitEnd::RecordingEnded,
            }));
        }
        self.events
    }
}

fn note_readiness(at: Timestamp, tracked: &mut TrackedPod, history: &mut History) {
    let pod = &tracked.pod;
    let is_ready = pod.node.is_some() && pod.phase == Phase::Running && pod.ready;
    if let Some(demand) = tracked.demand
        && tracked.is_starting
        && is_ready
    {
        tracked.is_starting = false;
        let startup_time = elapsed(tracked.since, at);
        history.demands[demand].startup_time.get_or_insert(startup_time);
        history.timings.pod_startup.add(startup_time);
    }
}

fn new_demand(pod: &Arc<Pod>, history: &mut History) -> DemandId {
    history.demands.push(Demand {
        pod: pod.clone(),
        startup_time: None,
        run_time: None,
        longest_earlier_run: Duration::ZERO,
    });
    history.demands.len() - 1
}

/// Binding changes other parts of a pod's shape, which a replay has no use for.
fn has_same_needs(a: &Pod, b: &Pod) -> bool {
    a.shape.requests == b.shape.requests && a.shape.eviction == b.shape.eviction && a.shape.owner == b.shape.owner
}

/// The snapshot's own copy shares its shape and labels with its siblings, which a long recording needs to fit in memory.
fn stored(pod: &Pod, snapshot: &Snapshot) -> Arc<Pod> {
    let found = match &pod.node {
        Some(node) => snapshot.pods_on(node).iter().find(|other| other.key == pod.key),
        None => snapshot.unbound_pods.get(&pod.key),
    };
    found.cloned().unwrap_or_else(|| Arc::new(pod.clone()))
}
