//! The workload controllers, which keep one pod for each demand.

use super::devices::claims_of_new_pod;
use super::world::World;
use crate::history::{DemandId, has_own_name, is_replicated};
use crate::ledger::WaitEnd;
use bellows_model::{Object, ObjectKey, Phase, Pod, PodShape, Release, Str, Timestamp, elapsed};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

struct ActiveDemand {
    /// What its next pod is made from.
    template: Arc<Pod>,
    /// `None` while its next pod waits for its name to come free.
    pod: Option<ObjectKey>,
}

/// Invariant: `demand_of` is the inverse of the active demands' `pod`. No pod in it is terminating or released.
#[derive(Default)]
pub(super) struct Workloads {
    active: FxHashMap<DemandId, ActiveDemand>,
    demand_of: FxHashMap<ObjectKey, DemandId>,
    /// By ReplicaSet or ReplicationController.
    replicas: FxHashMap<ObjectKey, BTreeSet<DemandId>>,
    /// By the name of a terminating pod: the demand whose next pod takes that name.
    awaiting_name: FxHashMap<ObjectKey, DemandId>,
    /// By released pod: the demand that it met.
    released: FxHashMap<ObjectKey, DemandId>,
    /// By pod that has turned ready in the replay.
    pub ready_since: FxHashMap<ObjectKey, Timestamp>,
    /// By pod that is not bound: since when it exists.
    pub waiting_since: BTreeMap<ObjectKey, Timestamp>,
}

impl Workloads {
    pub fn demand_of(&self, pod: &ObjectKey) -> Option<DemandId> {
        self.demand_of.get(pod).copied()
    }

    pub fn activate(&mut self, demand: DemandId, template: &Arc<Pod>) {
        self.active.insert(demand, ActiveDemand { template: template.clone(), pod: None });
        if is_replicated(template) {
            self.replicas.entry(template.workload()).or_default().insert(demand);
        }
    }

    pub fn assign(&mut self, demand: DemandId, pod: ObjectKey) {
        if let Some(active) = self.active.get_mut(&demand) {
            active.pod = Some(pod.clone());
            self.demand_of.insert(pod, demand);
        }
    }

    /// Returns the demand that the pod met.
    fn unassign(&mut self, pod: &ObjectKey) -> Option<DemandId> {
        let demand = self.demand_of.remove(pod)?;
        self.active.get_mut(&demand)?.pod = None;
        Some(demand)
    }

    fn pod_of(&self, demand: DemandId) -> Option<ObjectKey> {
        self.active.get(&demand)?.pod.clone()
    }

    fn swap_pods(&mut self, a: DemandId, b: DemandId) {
        if let (Some(pod_of_a), Some(pod_of_b)) = (self.pod_of(a), self.pod_of(b)) {
            self.assign(a, pod_of_b);
            self.assign(b, pod_of_a);
        }
    }
}

impl World {
    pub fn start_demand(&mut self, demand: DemandId) {
        let template = self.history.demands[demand].pod.clone();
        self.workloads.activate(demand, &template);
        self.create_pod(demand, template.key.name.clone());
    }

    pub fn change_demand(&mut self, demand: DemandId, recorded: &Arc<Pod>) {
        let Some(active) = self.workloads.active.get_mut(&demand) else { return };
        active.template = recorded.clone();
        let Some(pod) = active.pod.as_ref().and_then(|key| self.api.pod(key)) else { return };
        let changed = Pod { labels: recorded.labels.clone(), shape: recorded.shape.clone(), ..Pod::clone(pod) };
        self.put(Object::Pod(changed));
    }

    pub fn end_demands(&mut self, demands: &[DemandId]) {
        let mut by_replica_set: BTreeMap<ObjectKey, Vec<DemandId>> = BTreeMap::new();
        for &demand in demands {
            let pod = &self.history.demands[demand].pod;
            if is_replicated(pod) && self.workloads.active.contains_key(&demand) {
                by_replica_set.entry(pod.workload()).or_default().push(demand);
            }
        }
        for (replica_set, ending) in by_replica_set {
            self.give_first_to_be_deleted(&replica_set, &ending);
        }
        for &demand in demands {
            if let Some(pod) = self.workloads.pod_of(demand).and_then(|key| self.api.pod(&key)).cloned() {
                self.give_up_wait(&pod.key, WaitEnd::Deleted);
                self.terminate_pod(&pod, None);
            }
            self.deactivate(demand);
        }
    }

    /// A ReplicaSet that scales in chooses its pods by where they run, which differs from the recording. So the demands
    /// that end are given the pods that it would delete here.
    fn give_first_to_be_deleted(&mut self, replica_set: &ObjectKey, ending: &[DemandId]) {
        let mut replicas: Vec<(DemandId, Arc<Pod>)> = Vec::new();
        let mut on_node: FxHashMap<Str, usize> = FxHashMap::default();
        for &demand in self.workloads.replicas.get(replica_set).into_iter().flatten() {
            let Some(pod) = self.workloads.pod_of(demand).and_then(|key| self.api.pod(&key)) else { continue };
            if let Some(node) = &pod.node {
                *on_node.entry(node.clone()).or_default() += 1;
            }
            replicas.push((demand, pod.clone()));
        }
        self.rng.shuffle(&mut replicas);
        // The controller counts siblings through a ReplicaSet's owner, so one without an owner has none.
        let controller = replicas.first().and_then(|(_, pod)| self.cluster().controller_of(pod));
        let counts_siblings = controller.is_none_or(|controller| controller.owner.is_some());
        // Its order: unbound, not ready, with the most siblings on its node, and ready for the least time on a log scale.
        replicas.sort_by_cached_key(|(_, pod)| {
            let siblings = if counts_siblings { pod.node.as_ref().map_or(0, |node| on_node[node]) } else { 0 };
            let since = self.workloads.ready_since.get(&pod.key).copied().or(pod.created);
            let age = since.map_or(u128::MAX, |since| elapsed(since, self.now).as_nanos());
            (pod.node.is_some(), pod.ready, Reverse(siblings), age.checked_ilog2())
        });
        let chosen: BTreeSet<DemandId> = replicas.iter().take(ending.len()).map(|(demand, _)| *demand).collect();
        let ending: BTreeSet<DemandId> = ending.iter().copied().collect();
        for (&a, &b) in ending.difference(&chosen).zip(chosen.difference(&ending)) {
            self.workloads.swap_pods(a, b);
        }
    }

    pub fn deactivate(&mut self, demand: DemandId) {
        let workloads = &mut self.workloads;
        let Some(active) = workloads.active.remove(&demand) else { return };
        if let Some(pod) = &active.pod {
            workloads.demand_of.remove(pod);
        }
        let replica_set = self.history.demands[demand].pod.workload();
        if let Some(replicas) = workloads.replicas.get_mut(&replica_set) {
            replicas.remove(&demand);
        }
        self.budgets.note_healthy(demand);
    }

    /// Has the pod's controller create its successor. A pod without one is not replaced.
    pub fn replace_pod(&mut self, pod: &Pod) {
        let Some(demand) = self.workloads.unassign(&pod.key) else { return };
        if pod.shape.owner.is_none() {
            return self.deactivate(demand);
        }
        let name =
            if has_own_name(pod) { pod.key.name.clone() } else { format!("replayed-{}", self.next_serial()).into() };
        self.create_pod(demand, name);
    }

    fn create_pod(&mut self, demand: DemandId, name: Str) {
        let Some(template) = self.workloads.active.get(&demand).map(|active| active.template.clone()) else { return };
        self.budgets.note_unhealthy(demand, &template);
        let key = ObjectKey::new(template.key.namespace.clone(), name);
        if self.api.pod(&key).is_some() {
            self.workloads.awaiting_name.insert(key, demand);
            return;
        }
        let pod = Pod {
            key: key.clone(),
            uid: format!("replayed-{}", self.next_serial()).into(),
            created: Some(self.now),
            labels: template.labels.clone(),
            shape: template.shape.clone(),
            claims: template.claims.clone(),
            device_claims: claims_of_new_pod(&template),
            phase: Phase::Pending,
            ..Pod::default()
        };
        self.workloads.assign(demand, key);
        self.add_unbound_pod(pod);
    }

    pub fn note_pod_has_gone(&mut self, key: &ObjectKey) {
        self.workloads.released.remove(key);
        self.workloads.ready_since.remove(key);
        if let Some(demand) = self.workloads.awaiting_name.remove(key) {
            self.create_pod(demand, key.name.clone());
        }
    }

    /// Takes the pod from its ReplicaSet, which then starts another.
    pub fn release_pod(&mut self, key: &ObjectKey, uid: &str) {
        let Some(pod) = self.pod_with_uid(key, uid) else { return };
        let Some(demand) = self.workloads.demand_of(key) else { return };
        let release = Release { replica_set: pod.workload().name, template_hash: "".into(), deployment_uid: "".into() };
        self.set_release(&pod, Some(Box::new(release)));
        self.workloads.released.insert(key.clone(), demand);
        self.replace_pod(&pod);
    }

    /// Gives the pod back to its ReplicaSet, which then has one too many, and deletes the successor.
    pub fn restore_pod(&mut self, key: &ObjectKey, uid: &str) {
        let Some(pod) = self.pod_with_uid(key, uid) else { return };
        let demand = self.workloads.released.remove(key);
        let successor = demand.and_then(|demand| self.api.pod(&self.workloads.pod_of(demand)?)).cloned();
        let (Some(demand), Some(successor)) = (demand, successor) else { return self.terminate_pod(&pod, None) };
        self.set_release(&pod, None);
        self.give_up_wait(&successor.key, WaitEnd::Deleted);
        self.workloads.unassign(&successor.key);
        self.terminate_pod(&successor, None);
        self.workloads.assign(demand, key.clone());
        self.budgets.note_healthy(demand);
    }

    fn set_release(&mut self, pod: &Pod, release: Option<Box<Release>>) {
        let mut shape = PodShape::clone(&pod.shape);
        shape.eviction.release = release;
        self.put(Object::Pod(Pod { shape: Arc::new(shape), ..pod.clone() }));
    }
}
