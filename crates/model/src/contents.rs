//! Takes a snapshot apart again, to save it or to try changes on a copy.

use crate::{Object, Pod, Snapshot, Store, Table};
use std::sync::Arc;

impl Snapshot {
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.bound_pods.values().flat_map(|pods| pods.iter()).chain(self.unbound_pods.values())
    }

    pub fn objects_besides_pods(&self) -> impl Iterator<Item = Object> {
        fn all<K, V: Clone>(table: &Table<K, V>, wrap: impl Fn(V) -> Object) -> impl Iterator<Item = Object> {
            table.values().map(move |value| wrap((**value).clone()))
        }
        // Named one by one, so that a new table cannot be forgotten here.
        let Self {
            nodes,
            bound_pods: _,
            unbound_pods: _,
            namespaces,
            daemon_sets,
            controllers,
            budgets,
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
        } = self;
        all(nodes, Object::Node)
            .chain(all(namespaces, Object::Namespace))
            .chain(all(daemon_sets, |set| Object::DaemonSet(Box::new(set))))
            .chain(controllers.iter().flat_map(|(&kind, table)| all(table, move |it| Object::Controller(kind, it))))
            .chain(all(budgets, Object::Budget))
            .chain(all(limit_ranges, Object::LimitRange))
            .chain(load_balancers.keys().cloned().map(Object::LoadBalancer))
            .chain(all(runtime_classes, Object::RuntimeClass))
            .chain(all(priority_configs, Object::PriorityConfig))
            .chain(all(claims, Object::Claim))
            .chain(all(volumes, Object::Volume))
            .chain(all(storage_classes, Object::StorageClass))
            .chain(all(csi_nodes, Object::CsiNode))
            .chain(all(csi_drivers, Object::CsiDriver))
            .chain(all(storage_capacities, Object::StorageCapacity))
            .chain(all(attachments, Object::VolumeAttachment))
    }
}

impl From<&Snapshot> for Store {
    fn from(snapshot: &Snapshot) -> Self {
        let mut store = Self::default();
        let pods = snapshot.pods().map(|pod| Object::Pod((**pod).clone()));
        snapshot.objects_besides_pods().chain(pods).for_each(|object| store.apply(object));
        store
    }
}
