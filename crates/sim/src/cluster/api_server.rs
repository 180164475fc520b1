//! The API server's storage: the objects, the history that watches read, the status ConfigMap and the Lease.

use crate::world::World;
use bellows_cluster::live::{Lease, WatchEvent};
use bellows_model::{Kind, Object, ObjectKey, Pod, Snapshot, Store};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// The changes to one kind. A resource version is a length of `events`.
#[derive(Default)]
struct History {
    events: Vec<WatchEvent>,
    /// A read of the changes since an older version needs a full list.
    oldest_version: usize,
    /// These exist, and reach a client only as `Unreadable`.
    undecodable: BTreeSet<ObjectKey>,
}

pub(crate) struct StoredLease {
    pub lease: Lease,
    pub written: Duration,
}

/// Invariant: every change to `store` is in the history of its kind.
#[derive(Default)]
pub(crate) struct ApiServer {
    store: Store,
    histories: BTreeMap<Kind, History>,
    pub config_map: BTreeMap<String, String>,
    pub lease: Option<StoredLease>,
    pub throttled_until: Duration,
    pub config_unreadable_until: Duration,
}

impl ApiServer {
    pub fn snapshot(&self) -> &Snapshot {
        self.store.snapshot()
    }

    pub fn pod(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.store.pod(key)
    }

    pub fn version(&self, kind: Kind) -> usize {
        self.histories.get(&kind).map_or(0, |history| history.events.len())
    }

    /// How many changes there have been to objects of any kind.
    pub fn change_count(&self) -> usize {
        self.histories.values().map(|history| history.events.len()).sum()
    }

    pub fn has_history_since(&self, kind: Kind, version: usize) -> bool {
        self.histories.get(&kind).is_none_or(|history| version >= history.oldest_version)
    }

    pub fn compact(&mut self) {
        for history in self.histories.values_mut() {
            history.oldest_version = history.events.len();
        }
    }

    pub fn is_undecodable(&self, kind: Kind, key: &ObjectKey) -> bool {
        self.histories.get(&kind).is_some_and(|history| history.undecodable.contains(key))
    }

    pub fn events_since(&self, kind: Kind, version: usize) -> Vec<WatchEvent> {
        self.histories.get(&kind).map_or(Vec::new(), |history| history.events[version..].to_vec())
    }

    /// A list of the whole kind, as a watch reports it.
    pub fn list_as_events(&self, kind: Kind) -> Vec<WatchEvent> {
        let objects = objects_of(self.snapshot(), kind);
        let listed = WatchEvent::Listed(objects.iter().map(Object::key).collect());
        let mut events: Vec<WatchEvent> = objects.into_iter().map(|object| self.event_for(kind, object)).collect();
        events.push(listed);
        events
    }

    fn event_for(&self, kind: Kind, object: Object) -> WatchEvent {
        let key = object.key();
        if self.is_undecodable(kind, &key) {
            WatchEvent::Unreadable(key, "a field has an unknown form".into())
        } else {
            WatchEvent::Applied(key, Box::new(object))
        }
    }

    fn history_mut(&mut self, kind: Kind) -> &mut History {
        self.histories.entry(kind).or_default()
    }

    /// Takes effect with the next write of the object.
    pub fn set_undecodable(&mut self, kind: Kind, key: &ObjectKey, is_undecodable: bool) {
        let undecodable = &mut self.history_mut(kind).undecodable;
        if is_undecodable {
            undecodable.insert(key.clone());
        } else {
            undecodable.remove(key);
        }
    }
}

impl World {
    /// Creates or replaces an object.
    pub fn put(&mut self, object: Object) {
        let kind = object.kind();
        let event = self.api.event_for(kind, object.clone());
        self.api.history_mut(kind).events.push(event);
        self.api.store.apply(object);
        self.request_reconcile();
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        self.api.set_undecodable(kind, key, false);
        self.api.history_mut(kind).events.push(WatchEvent::Deleted(key.clone()));
        self.api.store.remove(kind, key);
        self.request_reconcile();
    }
}

pub(crate) fn objects_of(cluster: &Snapshot, kind: Kind) -> Vec<Object> {
    fn wrap_all<'a, T: Clone + 'a>(values: impl Iterator<Item = &'a Arc<T>>, wrap: fn(T) -> Object) -> Vec<Object> {
        values.map(|value| wrap(T::clone(value))).collect()
    }
    match kind {
        Kind::Pod => {
            let bound = cluster.bound_pods.values().flat_map(|pods| pods.iter());
            wrap_all(cluster.unbound_pods.values().chain(bound), Object::Pod)
        }
        Kind::Node => wrap_all(cluster.nodes.values(), Object::Node),
        Kind::PersistentVolumeClaim => wrap_all(cluster.claims.values(), Object::Claim),
        Kind::PersistentVolume => wrap_all(cluster.volumes.values(), Object::Volume),
        Kind::CSINode => wrap_all(cluster.csi_nodes.values(), Object::CsiNode),
        Kind::StorageClass => wrap_all(cluster.storage_classes.values(), Object::StorageClass),
        Kind::PodDisruptionBudget => wrap_all(cluster.budgets.values(), Object::Budget),
        Kind::DaemonSet => wrap_all(cluster.daemon_sets.values(), |set| Object::DaemonSet(Box::new(set))),
        Kind::ReplicaSet => {
            let sets = cluster.controllers.get(&kind).into_iter().flat_map(|sets| sets.values());
            wrap_all(sets, |set| Object::Controller(Kind::ReplicaSet, set))
        }
        super::POD_GROUP_KIND => {
            let groups = cluster.pod_groups.get(&kind).into_iter().flat_map(|groups| groups.values());
            wrap_all(groups, |group| Object::PodGroup(super::POD_GROUP_KIND, group))
        }
        _ => Vec::new(),
    }
}
