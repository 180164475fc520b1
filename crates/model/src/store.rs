use crate::{ClaimSpec, Kind, NodeSelector, Object, ObjectKey, Phase, Pod, PodShape, Snapshot, Str, Table};
use rustc_hash::FxHashSet;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The one mutable copy of the cluster. It shares equal values and keeps the indexes current.
#[derive(Debug, Default)]
pub struct Store {
    snapshot: Snapshot,
    pods: FxHashSet<ByKey>,
    shapes: Pool<PodShape>,
    labels: Pool<[(Str, Str)]>,
    claim_specs: Pool<ClaimSpec>,
    affinities: Pool<NodeSelector>,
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
                self.claim_specs.share(&mut claim.spec);
                put(&mut tables.claims, claim.key.clone(), claim);
            }
            Object::Volume(mut volume) => {
                self.labels.share(&mut volume.labels.0);
                volume.affinity.iter_mut().for_each(|affinity| self.affinities.share(affinity));
                put(&mut tables.volumes, volume.name.clone(), volume);
            }
            Object::Node(it) => put(&mut tables.nodes, it.name.clone(), it),
            Object::Namespace(it) => put(&mut tables.namespaces, it.name.clone(), it),
            Object::PriorityConfig(it) => put(&mut tables.priority_configs, it.key.clone(), it),
            Object::LimitRange(it) => put(&mut tables.limit_ranges, it.key.clone(), it),
            Object::LoadBalancer(key) => put(&mut tables.load_balancers, key, ()),
            Object::DaemonSet(it) => put(&mut tables.daemon_sets, it.pod.key.clone(), *it),
            Object::Controller(kind, it) => put(tables.controllers.entry(kind).or_default(), it.key.clone(), it),
            Object::Budget(it) => put(&mut tables.budgets, it.key.clone(), it),
            Object::RuntimeClass(it) => put(&mut tables.runtime_classes, it.name.clone(), it),
            Object::StorageClass(it) => put(&mut tables.storage_classes, it.name.clone(), it),
            Object::CsiNode(it) => put(&mut tables.csi_nodes, it.name.clone(), it),
            Object::CsiDriver(it) => put(&mut tables.csi_drivers, it.name.clone(), it),
            Object::StorageCapacity(it) => put(&mut tables.storage_capacities, it.key.clone(), it),
            Object::VolumeAttachment(it) => put(&mut tables.attachments, it.name.clone(), it),
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        match self.table(kind) {
            Some(table) => table.remove_key(key),
            None => self.remove_pod(key),
        }
    }

    /// Removes the objects of a kind that `keep` refuses, as the end of a relist must.
    pub fn retain(&mut self, kind: Kind, keep: impl Fn(&ObjectKey) -> bool) {
        let gone = match self.table(kind) {
            Some(table) => table.keys_except(&keep),
            None => self.pods.iter().map(|pod| &pod.0.key).filter(|key| !keep(key)).cloned().collect(),
        };
        gone.iter().for_each(|key| self.remove(kind, key));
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
            Kind::RuntimeClass => &mut tables.runtime_classes,
            Kind::StorageClass => &mut tables.storage_classes,
            Kind::CSINode => &mut tables.csi_nodes,
            Kind::CSIDriver => &mut tables.csi_drivers,
            Kind::CSIStorageCapacity => &mut tables.storage_capacities,
            Kind::VolumeAttachment => &mut tables.attachments,
        })
    }

    fn apply_pod(&mut self, mut pod: Pod) {
        if self.pod(&pod.key).is_some_and(|known| **known == pod) {
            return;
        }
        self.remove_pod(&pod.key);
        if pod.phase == Phase::Finished {
            return;
        }
        self.shapes.share(&mut pod.shape);
        self.labels.share(&mut pod.labels.0);
        if let Some((shared_name, _)) = pod.node.as_ref().and_then(|node| self.snapshot.bound_pods.get_key_value(node))
        {
            pod.node = Some(shared_name.clone());
        }
        let pod = Arc::new(pod);
        self.pods.insert(ByKey(pod.clone()));
        match &pod.node {
            Some(node) => {
                Arc::make_mut(Arc::make_mut(&mut self.snapshot.bound_pods).entry(node.clone()).or_default())
                    .insert(pod);
            }
            None => drop(Arc::make_mut(&mut self.snapshot.unbound_pods).insert(pod.key.clone(), pod)),
        }
    }

    fn remove_pod(&mut self, key: &ObjectKey) {
        let Some(ByKey(pod)) = self.pods.take(key) else { return };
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

/// Leaves the table shared when nothing that Bellows reads has changed, as after a heartbeat.
fn put<K: Ord + Clone, V: PartialEq>(table: &mut Table<K, V>, key: K, value: V) {
    if table.get(&key).is_none_or(|known| **known != value) {
        Arc::make_mut(table).insert(key, Arc::new(value));
    }
}

trait TableKey: Ord + Clone {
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
struct ByKey(Arc<Pod>);

impl Borrow<ObjectKey> for ByKey {
    fn borrow(&self) -> &ObjectKey {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

/// Makes equal values share one allocation.
#[derive(Debug)]
struct Pool<T: ?Sized> {
    values: FxHashSet<Arc<T>>,
    /// Unused values are dropped whenever the pool has doubled, so churn cannot grow it.
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: FxHashSet::default(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        if let Some(shared) = self.values.get(&**value) {
            *value = shared.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 2 + 64;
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
