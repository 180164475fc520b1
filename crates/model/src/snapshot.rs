//! An immutable view of the cluster, which is all that planning reads of it.

use crate::{
    CapacityBuffer, Controller, CsiDriver, CsiNode, DaemonSet, DeviceClass, DeviceTaintRule, Kind, LimitRange,
    Namespace, Node, NodePods, ObjectKey, PersistentVolume, PersistentVolumeClaim, Pod, PodDisruptionBudget, PodShape,
    PodTemplate, PriorityConfig, ProvisioningRequest, RequestSpec, ResourceClaim, ResourceClaimTemplate, ResourceQuota,
    ResourceSlice, RuntimeClass, StorageCapacity, StorageClass, Str, VolumeAttachment, VolumePhase, fill_missing, keys,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Ordered, so that plans do not depend on the order of their input.
pub type Table<K, V> = Arc<BTreeMap<K, Arc<V>>>;

/// The cluster at one moment. A clone copies one pointer per table; the [`crate::Store`] copies
/// a table's pointers when it first changes that table while a clone is alive.
///
/// Invariants: each pod is in exactly one of the three tables of pods, and `bound_pods` has no empty entry.
/// Each kind comes from a watch of its own, so an object may refer to one that is not here, as a pod to its node.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: Table<Str, Node>,
    /// By node name. Finished pods are not among them, since they use no resources.
    pub bound_pods: Table<Str, NodePods>,
    pub unbound_pods: Table<ObjectKey, Pod>,
    /// Only those with generic ephemeral volumes, which last as long as the pod's object does.
    pub finished_pods: Table<ObjectKey, Pod>,
    pub namespaces: Table<Str, Namespace>,
    pub daemon_sets: Table<ObjectKey, DaemonSet>,
    pub controllers: BTreeMap<Kind, Table<ObjectKey, Controller>>,
    pub budgets: Table<ObjectKey, PodDisruptionBudget>,
    pub pod_groups: BTreeMap<Kind, Table<ObjectKey, crate::PodGroup>>,
    pub limit_ranges: Table<ObjectKey, LimitRange>,
    /// The Services of type LoadBalancer or NodePort.
    pub load_balancers: Table<ObjectKey, ()>,
    pub runtime_classes: Table<Str, RuntimeClass>,
    /// The priority expander's ConfigMaps.
    pub priority_configs: Table<ObjectKey, PriorityConfig>,
    pub claims: Table<ObjectKey, PersistentVolumeClaim>,
    pub volumes: Table<Str, PersistentVolume>,
    pub storage_classes: Table<Str, StorageClass>,
    pub csi_nodes: Table<Str, CsiNode>,
    pub csi_drivers: Table<Str, CsiDriver>,
    pub storage_capacities: Table<ObjectKey, StorageCapacity>,
    pub attachments: Table<Str, VolumeAttachment>,
    pub device_classes: Table<Str, DeviceClass>,
    pub resource_slices: Table<Str, ResourceSlice>,
    pub resource_claims: Table<ObjectKey, ResourceClaim>,
    pub resource_claim_templates: Table<ObjectKey, ResourceClaimTemplate>,
    pub device_taint_rules: Table<Str, DeviceTaintRule>,
    pub pod_templates: Table<ObjectKey, PodTemplate>,
    pub resource_quotas: Table<ObjectKey, ResourceQuota>,
    pub provisioning_requests: Table<ObjectKey, ProvisioningRequest>,
    pub capacity_buffers: Table<ObjectKey, CapacityBuffer>,
    /// The optional kinds that the server lacks or does not allow to be watched.
    pub unavailable: Arc<BTreeSet<Kind>>,
}

impl Snapshot {
    pub fn is_unavailable(&self, kind: Kind) -> bool {
        self.unavailable.contains(&kind)
    }

    /// A kind without which devices cannot be allocated, if one is unavailable.
    pub fn unavailable_device_kind(&self) -> Option<Kind> {
        [Kind::ResourceClaim, Kind::ResourceSlice, Kind::DeviceClass]
            .into_iter()
            .find(|&kind| self.is_unavailable(kind))
    }

    pub fn pods_on(&self, node: &str) -> &[Arc<Pod>] {
        self.bound_pods.get(node).map_or(&[], |pods| pods)
    }

    /// The pod's ReplicaSet, ReplicationController, StatefulSet or Job.
    pub fn controller_of(&self, pod: &Pod) -> Option<&Arc<Controller>> {
        let kind = Kind::named(&pod.shape.owner.as_ref()?.kind)?;
        self.controllers.get(&kind)?.get(&pod.workload())
    }

    /// The name of the pod's Deployment. Bellows does not watch Deployments, but one names its ReplicaSets after itself
    /// and a hash, which it puts on their pods.
    pub fn deployment_of<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        let replica_set = pod.shape.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        let (name, hash) = replica_set.name.rsplit_once('-')?;
        if pod.labels.get(keys::POD_TEMPLATE_HASH).is_some_and(|label| label == hash) {
            return Some(name);
        }
        // A what-if's pods and hand-written files have no ReplicaSet, so its name is all there is to go by. An Argo
        // Rollout names its ReplicaSets in the same way.
        if self.controller_of(pod).is_none() && pod.labels.get("rollouts-pod-template-hash").is_none() {
            return Some(name);
        }
        None
    }

    /// The pod that its controller would create if this one were evicted. It differs only after an in-place resize.
    pub fn replacement_of(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        let restored_requests = || {
            let resize = pod.shape.resize.as_ref()?;
            Some(resize.replacement_requests(self.controller_of(pod)?.template_requests.as_ref()?))
        };
        match restored_requests() {
            Some(requests) if requests != pod.shape.requests => {
                let shape = PodShape { requests, resize: None, ..PodShape::clone(&pod.shape) };
                Arc::new(Pod { shape: Arc::new(shape), ..Pod::clone(pod) })
            }
            _ => pod.clone(),
        }
    }

    /// A template's requests as admission would leave them: with LimitRange defaults and RuntimeClass overhead.
    pub fn admitted_requests(&self, namespace: &str, spec: &RequestSpec, runtime_class: Option<&Str>) -> RequestSpec {
        let mut spec = spec.clone();
        for range in self.limit_ranges.values().filter(|range| range.key.namespace == namespace) {
            for (_, requests) in &mut spec.containers {
                fill_missing(requests, &range.default_requests);
            }
        }
        if let Some(class) = runtime_class.and_then(|name| self.runtime_classes.get(name)) {
            spec.overhead = class.overhead.clone();
        }
        spec
    }

    /// Of several, the API server takes the newest, and of those the first by name.
    pub fn default_storage_class(&self) -> Option<&Arc<StorageClass>> {
        let defaults = self.storage_classes.values().filter(|class| class.is_default);
        defaults.max_by_key(|class| (class.created, std::cmp::Reverse(&class.name)))
    }

    /// The claim that a volume is bound to, or is reserved for and will be bound to.
    pub fn claim_bound_to<'a>(&self, volume: &'a PersistentVolume) -> Option<&'a ObjectKey> {
        let claim_ref = volume.claim.as_ref()?;
        if volume.phase == VolumePhase::Bound {
            return Some(&claim_ref.key);
        }
        // The phase is written last, so it can lag. And once `claimRef` is set, the PV controller completes the
        // binding even if the pod that it was for has gone.
        let claim = self.claims.get(&claim_ref.key)?;
        let names_no_other_volume = claim.volume.as_ref().is_none_or(|name| *name == volume.name);
        if claim_ref.names(claim) && names_no_other_volume { Some(&claim_ref.key) } else { None }
    }

    /// Whether the volume's StorageClass allows its local data to be deleted with the node.
    pub fn is_disposable(&self, volume: &PersistentVolume) -> bool {
        self.storage_classes.get(&volume.class).is_some_and(|class| class.disposable)
    }

    /// The pods that have not finished.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.bound_pods.values().flat_map(|pods| pods.iter()).chain(self.unbound_pods.values())
    }
}
