//! The difference between two snapshots.

use crate::store::TableKey;
use crate::{Kind, Object, ObjectKey, Pod, Snapshot, Store, Table};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum ObjectChange {
    /// It was added or modified.
    Applied(Box<Object>),
    Removed(Kind, ObjectKey),
}

impl ObjectChange {
    pub fn applied(object: Object) -> Self {
        Self::Applied(Box::new(object))
    }

    pub fn apply_to(self, store: &mut Store) {
        match self {
            Self::Applied(object) => store.apply(*object),
            Self::Removed(kind, key) => store.remove(kind, &key),
        }
    }
}

impl Snapshot {
    /// The changes that turn `earlier` into this snapshot. Tables that the two share are not read.
    pub fn changes_since(&self, earlier: &Self) -> Vec<ObjectChange> {
        let mut changes = self.changes_besides_pods_since(earlier);
        changes.add(Kind::Pod, &unshared_pods(earlier, self), &unshared_pods(self, earlier), Object::Pod);
        changes.0
    }

    /// A copy of every object that is not a pod, to save the snapshot or to fill another store.
    pub fn objects_besides_pods(&self) -> impl Iterator<Item = Object> {
        self.changes_besides_pods_since(&Self::default()).0.into_iter().filter_map(|change| match change {
            ObjectChange::Applied(object) => Some(*object),
            ObjectChange::Removed(..) => None,
        })
    }

    fn changes_besides_pods_since(&self, earlier: &Self) -> Changes {
        // Named one by one, so that a new table cannot be forgotten here.
        let Self {
            nodes,
            bound_pods: _,
            unbound_pods: _,
            finished_pods: _,
            namespaces,
            daemon_sets,
            controllers,
            budgets,
            pod_groups,
            limit_ranges,
            load_balancers,
            runtime_classes,
            priority_configs,
            claims,
            volumes,
            storage_classes,
            csi_nodes,
            csi_drivers,
            storage_capacities,
            attachments,
            device_classes,
            resource_slices,
            resource_claims,
            resource_claim_templates,
            device_taint_rules,
            pod_templates,
            resource_quotas,
            provisioning_requests,
            capacity_buffers,
            unavailable,
        } = self;
        let mut changes = Changes::default();
        changes.add(Kind::Node, &earlier.nodes, nodes, Object::Node);
        changes.add(Kind::Namespace, &earlier.namespaces, namespaces, Object::Namespace);
        changes.add(Kind::DaemonSet, &earlier.daemon_sets, daemon_sets, |set| Object::DaemonSet(Box::new(set)));
        changes.add_by_kind(&earlier.controllers, controllers, Object::Controller);
        changes.add_by_kind(&earlier.pod_groups, pod_groups, Object::PodGroup);
        changes.add(Kind::PodDisruptionBudget, &earlier.budgets, budgets, Object::Budget);
        changes.add(Kind::LimitRange, &earlier.limit_ranges, limit_ranges, Object::LimitRange);
        changes.add_removals(Kind::Service, &earlier.load_balancers, load_balancers);
        for (key, _) in unshared(load_balancers, &earlier.load_balancers) {
            if !earlier.load_balancers.contains_key(key) {
                changes.0.push(ObjectChange::applied(Object::LoadBalancer(key.clone())));
            }
        }
        changes.add(Kind::RuntimeClass, &earlier.runtime_classes, runtime_classes, Object::RuntimeClass);
        changes.add(Kind::ConfigMap, &earlier.priority_configs, priority_configs, Object::PriorityConfig);
        changes.add(Kind::PersistentVolumeClaim, &earlier.claims, claims, Object::Claim);
        changes.add(Kind::PersistentVolume, &earlier.volumes, volumes, Object::Volume);
        changes.add(Kind::StorageClass, &earlier.storage_classes, storage_classes, Object::StorageClass);
        changes.add(Kind::CSINode, &earlier.csi_nodes, csi_nodes, Object::CsiNode);
        changes.add(Kind::CSIDriver, &earlier.csi_drivers, csi_drivers, Object::CsiDriver);
        changes.add(Kind::CSIStorageCapacity, &earlier.storage_capacities, storage_capacities, Object::StorageCapacity);
        changes.add(Kind::VolumeAttachment, &earlier.attachments, attachments, Object::VolumeAttachment);
        changes.add(Kind::DeviceClass, &earlier.device_classes, device_classes, Object::DeviceClass);
        changes.add(Kind::ResourceSlice, &earlier.resource_slices, resource_slices, Object::ResourceSlice);
        changes.add(Kind::ResourceClaim, &earlier.resource_claims, resource_claims, Object::ResourceClaim);
        changes.add(
            Kind::ResourceClaimTemplate,
            &earlier.resource_claim_templates,
            resource_claim_templates,
            Object::ResourceClaimTemplate,
        );
        changes.add(Kind::DeviceTaintRule, &earlier.device_taint_rules, device_taint_rules, Object::DeviceTaintRule);
        changes.add(Kind::PodTemplate, &earlier.pod_templates, pod_templates, |template| {
            Object::PodTemplate(Box::new(template))
        });
        changes.add(Kind::ResourceQuota, &earlier.resource_quotas, resource_quotas, Object::ResourceQuota);
        changes.add(Kind::ProvisioningRequest, &earlier.provisioning_requests, provisioning_requests, |request| {
            Object::ProvisioningRequest(Box::new(request))
        });
        changes.add(Kind::CapacityBuffer, &earlier.capacity_buffers, capacity_buffers, |buffer| {
            Object::CapacityBuffer(Box::new(buffer))
        });
        for &kind in earlier.unavailable.difference(unavailable) {
            changes.0.push(ObjectChange::Removed(kind, ObjectKey::default()));
        }
        for &kind in unavailable.difference(&earlier.unavailable) {
            changes.0.push(ObjectChange::applied(Object::Unavailable(kind)));
        }
        changes
    }
}

#[derive(Default)]
struct Changes(Vec<ObjectChange>);

impl Changes {
    fn add<K: TableKey, V: Clone + PartialEq>(
        &mut self,
        kind: Kind,
        before: &Table<K, V>,
        after: &Table<K, V>,
        wrap: impl Fn(V) -> Object,
    ) {
        self.add_removals(kind, before, after);
        for (key, value) in unshared(after, before) {
            if before.get(key) != Some(value) {
                self.0.push(ObjectChange::applied(wrap(V::clone(value))));
            }
        }
    }

    fn add_by_kind<V: Clone + PartialEq>(
        &mut self,
        before: &BTreeMap<Kind, Table<ObjectKey, V>>,
        after: &BTreeMap<Kind, Table<ObjectKey, V>>,
        wrap: impl Fn(Kind, V) -> Object,
    ) {
        let kinds: BTreeSet<Kind> = before.keys().chain(after.keys()).copied().collect();
        for kind in kinds {
            let [before, after] = [before, after].map(|tables| tables.get(&kind).cloned().unwrap_or_default());
            self.add(kind, &before, &after, |value| wrap(kind, value));
        }
    }

    fn add_removals<K: TableKey, V>(&mut self, kind: Kind, before: &Table<K, V>, after: &Table<K, V>) {
        for (key, _) in unshared(before, after) {
            if !after.contains_key(key) {
                self.0.push(ObjectChange::Removed(kind, key.to_object_key()));
            }
        }
    }
}

/// The entries of `table` that `other` lacks, or has in another allocation.
fn unshared<'a, K: Ord, V>(table: &'a Table<K, V>, other: &Table<K, V>) -> Vec<(&'a K, &'a Arc<V>)> {
    if Arc::ptr_eq(table, other) {
        return Vec::new();
    }
    // Both are sorted, so one walk through each does it.
    let mut others = other.iter().peekable();
    let mut found = Vec::new();
    for (key, value) in table.iter() {
        while others.next_if(|(other_key, _)| *other_key < key).is_some() {}
        let same_key = others.next_if(|(other_key, _)| *other_key == key);
        if !same_key.is_some_and(|(_, other_value)| Arc::ptr_eq(value, other_value)) {
            found.push((key, value));
        }
    }
    found
}

/// A pod moves between tables as it is bound and as it finishes, so pods are compared across all three.
fn unshared_pods(snapshot: &Snapshot, other: &Snapshot) -> Table<ObjectKey, Pod> {
    let mut pods: Vec<&Arc<Pod>> = Vec::new();
    for (node, on_node) in unshared(&snapshot.bound_pods, &other.bound_pods) {
        let others = other.pods_on(node);
        pods.extend(on_node.iter().filter(|pod| !others.iter().any(|other| Arc::ptr_eq(pod, other))));
    }
    pods.extend(unshared(&snapshot.unbound_pods, &other.unbound_pods).into_iter().map(|(_, pod)| pod));
    pods.extend(unshared(&snapshot.finished_pods, &other.finished_pods).into_iter().map(|(_, pod)| pod));
    Arc::new(pods.into_iter().map(|pod| (pod.key.clone(), pod.clone())).collect::<BTreeMap<_, _>>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Node, Str};

    fn pod(name: &str, node: Option<&str>) -> Object {
        Object::Pod(Pod { key: ObjectKey::new("shop", name), node: node.map(Str::from), ..Pod::default() })
    }

    fn describe(changes: &[ObjectChange]) -> Vec<String> {
        let describe_one = |change: &ObjectChange| match change {
            ObjectChange::Applied(object) => format!("+{:?} {}", object.kind(), object.key()),
            ObjectChange::Removed(kind, key) => format!("-{kind:?} {key}"),
        };
        changes.iter().map(describe_one).collect()
    }

    #[test]
    fn only_what_differs_is_a_change() {
        let mut store = Store::default();
        let node = Object::Node(Node { name: "n".into(), ..Node::default() });
        for object in [node, pod("stays", Some("n")), pod("goes", Some("n")), pod("binds", None)] {
            store.apply(object);
        }
        let earlier = store.snapshot().clone();
        store.remove(Kind::Pod, &ObjectKey::new("shop", "goes"));
        store.apply(pod("binds", Some("n")));
        store.apply(Object::LoadBalancer(ObjectKey::new("shop", "web")));

        let expected = ["+Service shop/web", "-Pod shop/goes", "+Pod shop/binds"];
        assert_eq!(describe(&store.snapshot().changes_since(&earlier)), expected);
        // A copy shares nothing with the original, and is equal all the same.
        assert_eq!(describe(&Store::from(store.snapshot()).snapshot().changes_since(&earlier)), expected);
    }

    #[test]
    fn every_kind_comes_and_goes() {
        let fixture: serde_json::Value = serde_json::from_str(include_str!("../fixtures/stored-names.json")).unwrap();
        let objects: Vec<Object> = serde_json::from_value(fixture["objects"].clone()).unwrap();
        for object in objects {
            let mut store = Store::default();
            store.apply(object.clone());
            let (with, without) = (store.snapshot(), &Snapshot::default());
            if matches!(&object, Object::Pod(pod) if pod.phase == crate::Phase::Finished) {
                continue;
            }
            assert_eq!(describe(&with.changes_since(without)), [format!("+{:?} {}", object.kind(), object.key())]);
            assert_eq!(describe(&without.changes_since(with)), [format!("-{:?} {}", object.kind(), object.key())]);
        }
    }
}
