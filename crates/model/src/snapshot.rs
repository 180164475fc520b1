use crate::{
    Controller, CsiDriver, CsiNode, DaemonSet, Kind, LimitRange, Namespace, Node, ObjectKey, PersistentVolume,
    PersistentVolumeClaim, Pod, PodDisruptionBudget, PriorityConfig, RuntimeClass, StorageCapacity, StorageClass, Str,
    VolumeAttachment,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Ordered, so that plans do not depend on the order of their input.
pub type Table<K, V> = Arc<BTreeMap<K, Arc<V>>>;

/// The cluster at one moment. A clone copies one pointer per table; the [`crate::Store`] copies
/// a table's pointers when it first changes that table while a clone is alive.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: Table<Str, Node>,
    /// By node name. Finished pods are not kept, since they hold nothing.
    pub bound_pods: Table<Str, crate::NodePods>,
    pub unbound_pods: Table<ObjectKey, Pod>,
    pub namespaces: Table<Str, Namespace>,
    pub daemon_sets: Table<ObjectKey, DaemonSet>,
    pub controllers: BTreeMap<Kind, Table<ObjectKey, Controller>>,
    pub budgets: Table<ObjectKey, PodDisruptionBudget>,
    pub limit_ranges: Table<ObjectKey, LimitRange>,
    pub load_balancers: Table<ObjectKey, ()>,
    pub runtime_classes: Table<Str, RuntimeClass>,
    pub priority_configs: Table<ObjectKey, PriorityConfig>,
    pub claims: Table<ObjectKey, PersistentVolumeClaim>,
    pub volumes: Table<Str, PersistentVolume>,
    pub storage_classes: Table<Str, StorageClass>,
    pub csi_nodes: Table<Str, CsiNode>,
    pub csi_drivers: Table<Str, CsiDriver>,
    pub storage_capacities: Table<ObjectKey, StorageCapacity>,
    pub attachments: Table<Str, VolumeAttachment>,
}

impl Snapshot {
    pub fn pods_on(&self, node: &str) -> &[Arc<Pod>] {
        self.bound_pods.get(node).map_or(&[], |pods| pods)
    }

    /// The claim that holds a volume's data, if one does.
    pub fn claim_bound_to<'a>(&self, volume: &'a PersistentVolume) -> Option<&'a ObjectKey> {
        let reference = volume.claim.as_ref()?;
        // The phase can lag. A reservation ends in a binding too, even if the pod that it was for has gone.
        let confirmed = |claim: &Arc<PersistentVolumeClaim>| {
            reference.names(claim) && claim.volume.as_ref().is_none_or(|it| *it == volume.name)
        };
        (volume.phase == crate::VolumePhase::Bound || self.claims.get(&reference.key).is_some_and(confirmed))
            .then_some(&reference.key)
    }

    pub fn is_disposable(&self, volume: &PersistentVolume) -> bool {
        self.storage_classes.get(&volume.class).is_some_and(|class| class.disposable)
    }
}
