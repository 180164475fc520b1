//! The mutable copy of the cluster that watch events are applied to, and from which snapshots are taken.

use crate::{
    ClaimSpec, Kind, NodeSelector, Object, ObjectKey, Phase, Pod, PodShape, ResourceClaimSpec, Snapshot, Str, Table,
};
use rustc_hash::FxHashSet;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Holds the cluster's objects, with equal values interned so that the pods of one template share their memory.
///
/// Invariant: `pods` has exactly the pods that `snapshot` has in `bound_pods` and `unbound_pods`, as the same `Arc`s.
#[derive(Debug, Default)]
pub struct Store {
    snapshot: Snapshot,
    /// Finds a pod by key, since `bound_pods` is indexed by node.
    pods: FxHashSet<PodByKey>,
    shapes: Interner<PodShape>,
    labels: Interner<[(Str, Str)]>,
    claim_specs: Interner<ClaimSpec>,
    affinities: Interner<NodeSelector>,
    device_claim_specs: Interner<ResourceClaimSpec>,
}

impl Store {
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn pod(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.pods.get(key).map(|entry| &entry.0)
    }

    /// Adds or replaces an object.
    pub fn apply(&mut self, object: Object) {
        let tables = &mut self.snapshot;
        match object {
            Object::Pod(pod) => self.apply_pod(pod),
            Object::Claim(mut claim) => {
                self.claim_specs.intern(&mut claim.spec);
                put(&mut tables.claims, claim.key.clone(), claim);
            }
            Object::Volume(mut volume) => {
                self.labels.intern(&mut volume.labels.0);
                if let Some(affinity) = &mut volume.affinity {
                    self.affinities.intern(affinity);
                }
                put(&mut tables.volumes, volume.name.clone(), volume);
            }
            Object::Node(node) => put(&mut tables.nodes, node.name.clone(), node),
            Object::Namespace(namespace) => put(&mut tables.namespaces, namespace.name.clone(), namespace),
            Object::PriorityConfig(config) => put(&mut tables.priority_configs, config.key.clone(), config),
            Object::LimitRange(range) => put(&mut tables.limit_ranges, range.key.clone(), range),
            Object::LoadBalancer(key) => put(&mut tables.load_balancers, key, ()),
            Object::DaemonSet(daemon_set) => put(&mut tables.daemon_sets, daemon_set.pod.key.clone(), *daemon_set),
            Object::Controller(kind, controller) => {
                put(tables.controllers.entry(kind).or_default(), controller.key.clone(), controller)
            }
            Object::Budget(budget) => put(&mut tables.budgets, budget.key.clone(), budget),
            Object::PodGroup(kind, group) => put(tables.pod_groups.entry(kind).or_default(), group.key.clone(), group),
            Object::RuntimeClass(class) => put(&mut tables.runtime_classes, class.name.clone(), class),
            Object::StorageClass(class) => put(&mut tables.storage_classes, class.name.clone(), class),
            Object::CsiNode(csi_node) => put(&mut tables.csi_nodes, csi_node.name.clone(), csi_node),
            Object::CsiDriver(driver) => put(&mut tables.csi_drivers, driver.name.clone(), driver),
            Object::StorageCapacity(capacity) => put(&mut tables.storage_capacities, capacity.key.clone(), capacity),
            Object::VolumeAttachment(attachment) => put(&mut tables.attachments, attachment.name.clone(), attachment),
            Object::DeviceClass(class) => put(&mut tables.device_classes, class.name.clone(), class),
            Object::ResourceSlice(slice) => put(&mut tables.resource_slices, slice.name.clone(), slice),
            Object::ResourceClaim(mut claim) => {
                self.device_claim_specs.intern(&mut claim.spec);
                put(&mut tables.resource_claims, claim.key.clone(), claim);
            }
            Object::ResourceClaimTemplate(mut template) => {
                self.device_claim_specs.intern(&mut template.spec);
                put(&mut tables.resource_claim_templates, template.key.clone(), template);
            }
            Object::DeviceTaintRule(rule) => put(&mut tables.device_taint_rules, rule.name.clone(), rule),
            Object::PodTemplate(template) => put(&mut tables.pod_templates, template.key.clone(), *template),
            Object::ResourceQuota(quota) => put(&mut tables.resource_quotas, quota.key.clone(), quota),
            Object::ProvisioningRequest(request) => {
                put(&mut tables.provisioning_requests, request.key.clone(), *request)
            }
            Object::CapacityBuffer(buffer) => put(&mut tables.capacity_buffers, buffer.key.clone(), *buffer),
            Object::Unavailable(kind) => self.mark_unavailable(kind),
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        if key.name.is_empty() {
            return self.mark_available(kind);
        }
        match self.table(kind) {
            Some(table) => table.remove_key(key),
            None => self.remove_pod(key),
        }
    }

    /// Removes the objects of a kind for which `keep` is false. That is how deletions show after a relist.
    /// A kind that could be listed is also no longer unavailable.
    pub fn retain(&mut self, kind: Kind, keep: impl Fn(&ObjectKey) -> bool) {
        self.mark_available(kind);
        let gone = match self.table(kind) {
            Some(table) => table.keys_except(&keep),
            None => {
                let keys = self.pods.iter().map(|pod| &pod.0.key).chain(self.snapshot.finished_pods.keys());
                keys.filter(|key| !keep(key)).cloned().collect()
            }
        };
        for key in &gone {
            self.remove(kind, key);
        }
    }

    /// What was read of the kind before would only grow stale, so it is dropped. The exceptions change so seldom that
    /// what was last seen of them is nearer the truth than nothing.
    fn mark_unavailable(&mut self, kind: Kind) {
        if !matches!(kind, Kind::LimitRange | Kind::RuntimeClass | Kind::Service) {
            self.retain(kind, |_| false);
        }
        Arc::make_mut(&mut self.snapshot.unavailable).insert(kind);
    }

    fn mark_available(&mut self, kind: Kind) {
        if self.snapshot.is_unavailable(kind) {
            Arc::make_mut(&mut self.snapshot.unavailable).remove(&kind);
        }
    }

    /// `None` for pods, which are spread over several tables.
    fn table(&mut self, kind: Kind) -> Option<&mut dyn AnyTable> {
        let tables = &mut self.snapshot;
        Some(match kind {
            Kind::Pod => return None,
            Kind::Node => &mut tables.nodes,
            Kind::Namespace => &mut tables.namespaces,
            Kind::PersistentVolumeClaim => &mut tables.claims,
            Kind::PersistentVolume => &mut tables.volumes,
            Kind::ConfigMap => &mut tables.priority_configs,
            Kind::LimitRange => &mut tables.limit_ranges,
            Kind::Service => &mut tables.load_balancers,
            Kind::DaemonSet => &mut tables.daemon_sets,
            Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet | Kind::Job => {
                tables.controllers.entry(kind).or_default()
            }
            Kind::PodDisruptionBudget => &mut tables.budgets,
            Kind::Workload | Kind::PodGroup | Kind::CoschedulingPodGroup | Kind::VolcanoPodGroup => {
                tables.pod_groups.entry(kind).or_default()
            }
            Kind::RuntimeClass => &mut tables.runtime_classes,
            Kind::StorageClass => &mut tables.storage_classes,
            Kind::CSINode => &mut tables.csi_nodes,
            Kind::CSIDriver => &mut tables.csi_drivers,
            Kind::CSIStorageCapacity => &mut tables.storage_capacities,
            Kind::VolumeAttachment => &mut tables.attachments,
            Kind::DeviceClass => &mut tables.device_classes,
            Kind::ResourceSlice => &mut tables.resource_slices,
            Kind::ResourceClaim => &mut tables.resource_claims,
            Kind::ResourceClaimTemplate => &mut tables.resource_claim_templates,
            Kind::DeviceTaintRule => &mut tables.device_taint_rules,
            Kind::PodTemplate => &mut tables.pod_templates,
            Kind::ResourceQuota => &mut tables.resource_quotas,
            Kind::ProvisioningRequest => &mut tables.provisioning_requests,
            Kind::CapacityBuffer => &mut tables.capacity_buffers,
        })
    }

    fn apply_pod(&mut self, mut pod: Pod) {
        if self.pod(&pod.key).is_some_and(|known| **known == pod) {
            return;
        }
        self.remove_pod(&pod.key);
        if pod.phase == Phase::Finished && pod.shape.ephemeral_volumes.is_empty() {
            return;
        }
        self.shapes.intern(&mut pod.shape);
        self.labels.intern(&mut pod.labels.0);
        if pod.phase == Phase::Finished {
            return put(&mut self.snapshot.finished_pods, pod.key.clone(), pod);
        }
        // A long node name is on the heap, so the pods of a node share one copy.
        if let Some(node) = &mut pod.node
            && let Some((shared_name, _)) = self.snapshot.bound_pods.get_key_value(node)
        {
            *node = shared_name.clone();
        }
        let pod = Arc::new(pod);
        self.pods.insert(PodByKey(pod.clone()));
        match &pod.node {
            Some(node) => {
                let node_pods = Arc::make_mut(&mut self.snapshot.bound_pods).entry(node.clone()).or_default();
                Arc::make_mut(node_pods).insert(pod);
            }
            None => {
                Arc::make_mut(&mut self.snapshot.unbound_pods).insert(pod.key.clone(), pod);
            }
        }
    }

    fn remove_pod(&mut self, key: &ObjectKey) {
        let Some(PodByKey(pod)) = self.pods.take(key) else { return self.snapshot.finished_pods.remove_key(key) };
        let Some(node) = &pod.node else { return self.snapshot.unbound_pods.remove_key(key) };
        let by_node = Arc::make_mut(&mut self.snapshot.bound_pods);
        if let Some(pods) = by_node.get_mut(node) {
            Arc::make_mut(pods).remove(&pod);
            if pods.is_empty() {
                by_node.remove(node);
            }
        }
    }
}

/// A copy that lets changes be tried without touching the original.
impl From<&Snapshot> for Store {
    fn from(snapshot: &Snapshot) -> Self {
        let mut store = Self::default();
        for object in snapshot.objects_besides_pods() {
            store.apply(object);
        }
        for pod in snapshot.pods().chain(snapshot.finished_pods.values()) {
            store.apply(Object::Pod(Pod::clone(pod)));
        }
        store
    }
}

/// Inserts or replaces a value. If nothing that Bellows reads has changed, as after a node's heartbeat, the table is
/// not copied and stays shared with earlier snapshots.
fn put<K: Ord + Clone, V: PartialEq>(table: &mut Table<K, V>, key: K, value: V) {
    if table.get(&key).is_none_or(|known| **known != value) {
        Arc::make_mut(table).insert(key, Arc::new(value));
    }
}

/// Tables of cluster-scoped kinds are keyed by name, and the others by namespace and name.
pub(crate) trait TableKey: Ord + Clone {
    fn of(key: &ObjectKey) -> &Self;
    fn to_object_key(&self) -> ObjectKey;
}

impl TableKey for Str {
    fn of(key: &ObjectKey) -> &Self {
        &key.name
    }

    fn to_object_key(&self) -> ObjectKey {
        ObjectKey::global(self.clone())
    }
}

impl TableKey for ObjectKey {
    fn of(key: &ObjectKey) -> &Self {
        key
    }

    fn to_object_key(&self) -> ObjectKey {
        self.clone()
    }
}

/// Lets objects be removed from a table whatever its key and value types.
trait AnyTable {
    fn remove_key(&mut self, key: &ObjectKey);
    fn keys_except(&self, keep: &dyn Fn(&ObjectKey) -> bool) -> Vec<ObjectKey>;
}

impl<K: TableKey, V> AnyTable for Table<K, V> {
    fn remove_key(&mut self, key: &ObjectKey) {
        if self.contains_key(K::of(key)) {
            Arc::make_mut(self).remove(K::of(key));
        }
    }

    fn keys_except(&self, keep: &dyn Fn(&ObjectKey) -> bool) -> Vec<ObjectKey> {
        self.keys().map(K::to_object_key).filter(|key| !keep(key)).collect()
    }
}

/// Lets a set of pods be searched by key without a second copy of the keys.
#[derive(Debug)]
struct PodByKey(Arc<Pod>);

impl Borrow<ObjectKey> for PodByKey {
    fn borrow(&self) -> &ObjectKey {
        &self.0.key
    }
}

impl Hash for PodByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for PodByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for PodByKey {}

/// Keeps a small interner from being swept at nearly every insertion.
const MIN_INSERTIONS_PER_SWEEP: usize = 64;

/// Makes equal values share one allocation.
#[derive(Debug)]
struct Interner<T: ?Sized> {
    values: FxHashSet<Arc<T>>,
    /// The size at which unused values are next dropped. That is each time the set has doubled, so a sweep costs
    /// constant time per insertion and churn cannot grow the set without bound.
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: FxHashSet::default(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    fn intern(&mut self, value: &mut Arc<T>) {
        if let Some(shared) = self.values.get(&**value) {
            *value = shared.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 2 + MIN_INSERTIONS_PER_SWEEP;
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, node: Option<&str>, priority: i32) -> Object {
        let shape = Arc::new(PodShape { priority, ..PodShape::default() });
        Object::Pod(Pod { key: ObjectKey::new("default", name), node: node.map(Str::from), shape, ..Pod::default() })
    }

    #[test]
    fn a_snapshot_does_not_see_later_changes() {
        let mut store = Store::default();
        store.apply(pod("a", None, 0));
        let before = store.snapshot().clone();
        store.apply(pod("a", Some("n"), 0));
        assert_eq!((before.unbound_pods.len(), before.pods_on("n").len()), (1, 0));
        assert_eq!((store.snapshot().unbound_pods.len(), store.snapshot().pods_on("n").len()), (0, 1));
    }

    #[test]
    fn an_unavailable_kind_is_dropped_unless_it_seldom_changes_and_is_back_with_its_next_list() {
        let mut store = Store::default();
        store.apply(Object::ResourceClaim(crate::ResourceClaim {
            key: ObjectKey::new("ml", "gpu"),
            ..Default::default()
        }));
        store.apply(Object::LoadBalancer(ObjectKey::new("shop", "web")));
        store.apply(Object::Unavailable(Kind::ResourceClaim));
        store.apply(Object::Unavailable(Kind::Service));
        assert_eq!((store.snapshot().resource_claims.len(), store.snapshot().load_balancers.len()), (0, 1));
        store.retain(Kind::ResourceClaim, |_| true);
        assert_eq!(Vec::from_iter(store.snapshot().unavailable.iter().copied()), [Kind::Service]);
    }

    #[test]
    fn a_nodes_summary_follows_its_pods() {
        let mut store = Store::default();
        let lowest = |store: &Store| store.snapshot().bound_pods["n"].summary().lowest_priority;
        store.apply(pod("a", Some("n"), 5));
        assert_eq!(lowest(&store), Some(5));
        store.apply(pod("b", Some("n"), 1));
        assert_eq!(lowest(&store), Some(1));
        store.remove(Kind::Pod, &ObjectKey::new("default", "b"));
        assert_eq!(lowest(&store), Some(5));
    }

    #[test]
    fn siblings_share_a_shape_and_churn_leaves_nothing_behind() {
        let mut store = Store::default();
        store.apply(pod("a", Some("n"), 0));
        store.apply(pod("b", Some("n"), 0));
        for priority in 1..10_000 {
            store.apply(pod("c", Some("m"), priority));
        }
        store.retain(Kind::Pod, |key| key.name != "c");
        let pods = store.snapshot().pods_on("n");
        assert!(Arc::ptr_eq(&pods[0].shape, &pods[1].shape));
        assert_eq!(store.snapshot().bound_pods.len(), 1);
        assert!(store.shapes.values.len() < 100);
    }
}
