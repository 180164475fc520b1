//! kube-scheduler: its queue, filters, scores and sampling of nodes.

use super::api_server::ApiServer;
use super::devices::without_unknown_claims;
use super::world::World;
use crate::scheduler_view::simulation_of;
use bellows_fit::{NodeId, PodId, PodOrigin, Scorer, Simulation, nodes_to_score};
use bellows_model::{Kind, Node, Object, ObjectKey, Pod, SchedulerProfiles, Snapshot, Str, Timestamp, after};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

/// The least time between two attempts for a pod that did not fit, as with the scheduler's own backoff.
const BACKOFF: Duration = Duration::from_secs(1);
/// A simulation never forgets a pod that it has tried, so it is built anew after this many.
const MAX_ATTEMPTS_PER_CACHE: usize = 20_000;

#[derive(Default)]
pub(super) struct Scheduler {
    /// `None` after a change that it cannot follow. Building it takes as long as scheduling a hundred pods.
    cache: Option<Cache>,
    /// Claims, volumes or drivers have changed since the cache was built. Only pods with volumes care.
    is_storage_stale: bool,
    /// The same for devices and their claims.
    are_devices_stale: bool,
    /// Both in order of creation.
    new_pods: Vec<ObjectKey>,
    unschedulable: Vec<ObjectKey>,
    /// Something has changed that may let an unschedulable pod fit.
    is_retry_wanted: bool,
    earliest_retry: Timestamp,
    /// Where the next search for feasible nodes starts.
    next_node: usize,
}

/// The scheduler's own copy of the cluster.
pub(super) struct Cache {
    pub simulation: Simulation,
    pub nodes: Vec<NodeId>,
    scorer: Scorer,
    node_ids: FxHashMap<Str, NodeId>,
    /// The pods that were bound since it was built.
    placed: FxHashMap<ObjectKey, PodId>,
    attempts: usize,
}

impl Cache {
    fn new(snapshot: &Snapshot, profiles: &SchedulerProfiles) -> Self {
        let (mut simulation, nodes) = simulation_of(snapshot);
        simulation.set_profiles(profiles.clone());
        let scorer = Scorer::new(&mut simulation);
        let node_ids = snapshot.nodes.keys().cloned().zip(nodes.iter().copied()).collect();
        Self { simulation, nodes, scorer, node_ids, placed: FxHashMap::default(), attempts: 0 }
    }

    /// A rollback of the simulation undoes this.
    pub fn take_off(&mut self, node: NodeId, key: &ObjectKey) {
        if let Some(&placed) = self.placed.get(key) {
            return self.simulation.unplace(placed);
        }
        let found = self.simulation.pods_on(node).find(|pod| pod.key == *key).cloned();
        if let Some(pod) = found {
            self.simulation.evict(node, &pod);
        }
    }

    /// One of the best among the first feasible nodes from `next_node` on.
    fn choose_node(&mut self, pod: PodId, next_node: &mut usize, rng: &mut fastrand::Rng) -> Option<NodeId> {
        let enough = nodes_to_score(self.nodes.len());
        let mut feasible = Vec::new();
        for _ in 0..self.nodes.len() {
            *next_node = (*next_node + 1) % self.nodes.len();
            let node = self.nodes[*next_node];
            if self.simulation.check(pod, node).is_ok() {
                feasible.push(node);
            }
            if feasible.len() == enough {
                break;
            }
        }
        let scores = self.scorer.scores(&mut self.simulation, pod, &feasible);
        let best = scores.iter().max()?;
        let tied = feasible.iter().zip(scores).filter(|(_, score)| *score == best);
        rng.choice(tied.map(|(&node, _)| node).collect::<Vec<_>>())
    }
}

impl Scheduler {
    pub fn enqueue(&mut self, pod: ObjectKey) {
        self.new_pods.push(pod);
    }

    pub fn next_retry(&self) -> Option<Timestamp> {
        if self.is_retry_wanted && !self.unschedulable.is_empty() { Some(self.earliest_retry) } else { None }
    }

    /// `api` does not have the update yet.
    pub fn note_update(&mut self, object: &Object, api: &ApiServer) {
        match object {
            Object::Pod(pod) => {
                let is_alike = |before: &Arc<Pod>| {
                    before.node == pod.node
                        && before.labels == pod.labels
                        && before.shape.requests == pod.shape.requests
                };
                if pod.node.is_some() && !api.pod(&pod.key).is_some_and(is_alike) {
                    self.invalidate();
                }
            }
            Object::Node(node) => self.note_node(node),
            Object::Controller(kind, controller) => {
                let before = api.snapshot().controllers.get(kind).and_then(|table| table.get(&controller.key));
                // Default spreading goes by the selector.
                if controller.selector.is_some() && before.is_none_or(|before| before.selector != controller.selector) {
                    self.cache = None;
                }
            }
            other => self.note_change_of(other.kind()),
        }
    }

    fn note_node(&mut self, node: &Node) {
        self.is_retry_wanted = true;
        if let Some(cache) = &mut self.cache
            && let Some(&id) = cache.node_ids.get(&node.name)
            && cache.simulation.node(id).allocatable == node.allocatable
        {
            cache.simulation.replace_node(id, node.clone());
        } else {
            self.invalidate();
        }
    }

    /// `api` still has the object.
    pub fn note_removal(&mut self, kind: Kind, key: &ObjectKey, api: &ApiServer) {
        if kind != Kind::Pod {
            return self.note_change_of(kind);
        }
        let Some(node) = api.pod(key).and_then(|pod| pod.node.as_ref()) else { return };
        self.is_retry_wanted = true;
        if let Some(cache) = &mut self.cache
            && let Some(&node) = cache.node_ids.get(node)
        {
            cache.take_off(node, key);
            cache.placed.remove(key);
        }
    }

    fn note_change_of(&mut self, kind: Kind) {
        match kind {
            Kind::Node | Kind::Namespace => self.invalidate(),
            Kind::PersistentVolumeClaim
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::CSINode
            | Kind::CSIDriver
            | Kind::CSIStorageCapacity => {
                self.is_storage_stale = true;
                self.is_retry_wanted = true;
            }
            Kind::DeviceClass
            | Kind::ResourceSlice
            | Kind::DeviceTaintRule
            | Kind::ResourceClaim
            | Kind::ResourceClaimTemplate => {
                self.are_devices_stale = true;
                self.is_retry_wanted = true;
            }
            _ => {}
        }
    }

    fn invalidate(&mut self) {
        self.cache = None;
        self.is_retry_wanted = true;
    }

    /// The pods to try now, in order of creation.
    fn take_queue(&mut self, now: Timestamp) -> Vec<ObjectKey> {
        let mut queue = Vec::new();
        if self.is_retry_wanted && now >= self.earliest_retry {
            self.is_retry_wanted = false;
            queue.append(&mut self.unschedulable);
            if !queue.is_empty() {
                self.earliest_retry = after(now, BACKOFF);
            }
        }
        queue.append(&mut self.new_pods);
        queue
    }
}

impl World {
    pub fn schedule_pods(&mut self) {
        loop {
            // A preemption creates pods, so there can be more than one pass.
            let keys = self.scheduler.take_queue(self.now);
            if keys.is_empty() {
                return;
            }
            let mut seen = FxHashSet::default();
            let unbound =
                keys.iter().filter(|key| seen.insert(*key)).filter_map(|key| self.cluster().unbound_pods.get(key));
            let mut queue: Vec<Arc<Pod>> = unbound.cloned().collect();
            queue.sort_by_key(|pod| Reverse(pod.shape.priority));
            self.schedule_queue(&queue);
        }
    }

    fn schedule_queue(&mut self, queue: &[Arc<Pod>]) {
        let needs_storage = self.scheduler.is_storage_stale && queue.iter().any(|pod| pod.has_claims());
        let may_get_devices =
            |pod: &Arc<Pod>| pod.shape.claims_devices || pod.shape.requests.extended().next().is_some();
        let needs_devices = self.scheduler.are_devices_stale && queue.iter().any(may_get_devices);
        let is_worn = self.scheduler.cache.as_ref().is_some_and(|cache| cache.attempts > MAX_ATTEMPTS_PER_CACHE);
        if needs_storage || needs_devices || is_worn {
            self.scheduler.cache = None;
        }
        // Pods of one template fail alike, unless claims or the places of other pods set them apart.
        let mut failed_templates = FxHashSet::default();
        for pod in queue {
            let template = (Arc::as_ptr(&pod.shape), pod.labels.identity(), &pod.key.namespace);
            if !failed_templates.contains(&template) && self.schedule_pod(pod) {
                // It may be what another pod's affinity or spread constraint was waiting for.
                self.scheduler.is_retry_wanted = true;
                continue;
            }
            if !pod.has_claims() && !pod.shape.claims_devices {
                failed_templates.insert(template);
            }
            self.scheduler.unschedulable.push(pod.key.clone());
            if !pod.marked_unschedulable {
                self.put(Object::Pod(Pod { marked_unschedulable: true, ..Pod::clone(pod) }));
            }
        }
    }

    /// Returns whether the pod was bound.
    fn schedule_pod(&mut self, pod: &Arc<Pod>) -> bool {
        let scheduler = &mut self.scheduler;
        if scheduler.cache.is_none() {
            scheduler.is_storage_stale = false;
            scheduler.are_devices_stale = false;
        }
        let cache =
            scheduler.cache.get_or_insert_with(|| Cache::new(self.api.snapshot(), &self.options.scheduler_profiles));
        cache.attempts += 1;
        let prepared = cache.simulation.prepare(&without_unknown_claims(pod, self.api.snapshot()), PodOrigin::Pending);
        let (node, victims) = match cache.choose_node(prepared, &mut scheduler.next_node, &mut self.rng) {
            Some(node) => (node, Vec::new()),
            None => match cache.find_preemption(prepared, self.api.snapshot()) {
                Some(preemption) => (preemption.node, preemption.victims),
                None => return false,
            },
        };
        // The pod may need the victims' devices.
        for victim in &victims {
            cache.take_off(node, &victim.key);
            cache.placed.remove(&victim.key);
        }
        cache.simulation.place(prepared, node);
        let allocations = cache.simulation.device_allocations(prepared);
        cache.placed.insert(pod.key.clone(), prepared);
        let node = cache.simulation.node(node).clone();
        let matched = pod.claim_keys().map(|(claim, _)| {
            let volume = cache.simulation.matched_volume(&claim).cloned();
            (claim, volume)
        });
        let matched = matched.collect();

        self.bind_claims(matched, &node);
        let pod = self.allocate_claims(pod, allocations);
        self.bind_pod(&pod, &node.name);
        for victim in victims {
            self.remove_and_replace_pod(&victim);
        }
        true
    }
}
