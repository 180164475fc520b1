//! The state of the simulated cluster, and ways to read it.

use crate::changes::Undo;
use crate::devices::{Devices, Holding};
use crate::filters::NodeFilterCache;
use crate::ids::LabelGroupId;
use crate::matching::{SharedMatch, TakenVolume, VolumeMatch};
use crate::prepared::{PreparedPod, ShapeKey, ShapeRules};
use crate::profiles::Profiles;
use crate::score::DefaultRequestTotals;
use crate::topology::Topology;
use crate::volume_filters::AttachedDisks;
use crate::{NodeClassId, NodeId, PodId, VolumeIndex};
use bellows_model::{
    AccessMode, ClassCapacity, CsiNode, DiskId, Labels, Node, NodeConstraints, NodePods, ObjectKey, PersistentVolume,
    Pod, ResourceSlice, Resources, Snapshot, Str,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// A node as the filters see it.
#[derive(Clone, Debug, Default)]
pub struct NodeSpec {
    pub node: Arc<Node>,
    /// `None` where its drivers are unknown: then any volume is assumed to attach.
    pub csi: Option<Arc<CsiNode>>,
    /// Local volumes that it has yet to publish.
    pub future_volumes: Arc<[PersistentVolume]>,
    /// Storage capacity that its drivers have yet to publish.
    pub future_capacity: Arc<[ClassCapacity]>,
    /// Pools of devices that its drivers have yet to publish. They are this node's alone, whatever node they name, and
    /// take the place of the slices that the snapshot has of the same drivers on this node. Nodes of one template
    /// should share the `Arc`, since selectors are evaluated once for it.
    pub future_devices: Arc<[ResourceSlice]>,
    /// Where the cloud has yet to pick its instance type: the labels that each type would bring. `node` has the
    /// first's, and a pod must select the node with each.
    pub label_variants: Arc<[Labels]>,
}

impl NodeSpec {
    /// The node as it would be with one of its `label_variants` in place of the first.
    pub fn with_variant(&self, variant: &Labels) -> Node {
        let is_of_first = |key: &Str| self.label_variants.first().is_some_and(|first| first.get(key).is_some());
        let common = self.node.labels.iter().filter(|(key, _)| !is_of_first(key));
        Node { labels: common.chain(variant.iter()).cloned().collect(), ..(*self.node).clone() }
    }

    /// The first form of the node that a pod's node selector or affinity does not match, if there is one.
    pub fn not_selected_by(&self, constraints: &NodeConstraints) -> Option<Arc<Node>> {
        if !constraints.selects(&self.node) {
            return Some(self.node.clone());
        }
        if constraints.selector.0.is_empty() && constraints.affinity.is_none() {
            return None;
        }
        let mut others = self.label_variants.iter().skip(1).map(|variant| self.with_variant(variant));
        others.find(|node| !constraints.selects(node)).map(Arc::new)
    }
}

/// A node with its pods.
#[derive(Debug)]
pub(crate) struct NodeInfo {
    pub spec: NodeSpec,
    pub class: NodeClassId,
    /// It has been taken out of the cluster, and keeps its place only so that ids stay valid.
    pub is_removed: bool,
    pub pods: Vec<PlacedPod>,
    /// The snapshot's pods on it, while only the sum of their requests is accounted for and they are not in `pods`.
    pub unexpanded_pods: Option<Arc<NodePods>>,
    /// A cache: filled when first needed, and cleared when a pod with volumes comes or goes.
    pub attached: Option<AttachedDisks>,
}

/// A pod on a node.
#[derive(Clone, Debug)]
pub(crate) struct PlacedPod {
    pub pod: Arc<Pod>,
    pub label_group: LabelGroupId,
    /// Set if the simulation placed it, and `None` if the node came with it.
    pub simulated_id: Option<PodId>,
    /// What each of its unbound claims got.
    pub matches: Box<[(ObjectKey, VolumeMatch)]>,
    /// What each of its resource claims holds.
    pub devices: Box<[Arc<Holding>]>,
}

/// A cluster in which pods can be placed and evicted, and nodes added and removed, with every change undoable.
///
/// Invariants:
/// - `free`, `default_requests`, `topology`, `single_pod_users`, `matches`, `taken` and `devices` account for exactly the pods in
///   each node's `pods`, except that `free` also counts `unexpanded_pods`.
/// - No node has `unexpanded_pods` when a pod is prepared or evicted.
/// - `journal` undoes each change to nodes and placements, last first. Prepared pods and node classes are never undone.
#[derive(Debug)]
pub struct Simulation {
    pub(crate) snapshot: Snapshot,
    pub(crate) volumes: Arc<VolumeIndex>,
    /// Indexed by [`NodeId`].
    pub(crate) nodes: Vec<NodeInfo>,
    /// Indexed by [`NodeId`]. It is apart from `nodes` because a search for free capacity reads little else.
    pub(crate) free: Vec<Resources>,
    /// `None` until a [`crate::Scorer`] is made, and until then nothing else is counted for scores either.
    pub(crate) default_requests: Option<DefaultRequestTotals>,
    pub(crate) class_count: usize,
    /// Indexed by [`PodId`].
    pub(crate) prepared: Vec<PreparedPod>,
    pub(crate) topology: Topology,
    pub(crate) shape_rules: FxHashMap<ShapeKey, Arc<ShapeRules>>,
    pub(crate) profiles: Profiles,
    pub(crate) node_filter_cache: NodeFilterCache,
    pub(crate) known_drivers: FxHashSet<Str>,
    /// By node name: the disks that VolumeAttachments hold there.
    pub(crate) attachments: FxHashMap<Str, Vec<DiskId>>,
    /// The claims that are `ReadWriteOncePod`.
    pub(crate) single_pod_claims: FxHashSet<ObjectKey>,
    /// How many placed pods use each of those.
    pub(crate) single_pod_users: FxHashMap<ObjectKey, u32>,
    /// By claim: what the unbound claims of placed pods got.
    pub(crate) matches: FxHashMap<ObjectKey, SharedMatch>,
    /// The volumes in `matches`.
    pub(crate) taken: FxHashSet<TakenVolume>,
    pub(crate) devices: Devices,
    pub(crate) checks: u64,
    pub(crate) has_unexpanded_pods: bool,
    pub(crate) journal: Vec<Undo>,
}

impl Simulation {
    /// A simulation with no nodes yet. `drivers` names CSI drivers beyond those that the snapshot shows.
    pub fn new(snapshot: Snapshot, volumes: Arc<VolumeIndex>, drivers: impl IntoIterator<Item = Str>) -> Self {
        let running = snapshot.csi_nodes.values().flat_map(|csi| &csi.drivers).map(|driver| &driver.name);
        // An in-tree volume does not show that its driver is in use: Kubernetes 1.30 still mounts Portworx by itself.
        let csi_volumes = snapshot.volumes.values().filter(|volume| volume.in_tree.is_none());
        let used = csi_volumes.filter_map(|volume| volume.disk.as_ref()).map(|disk| &disk.driver);
        let mut known_drivers: FxHashSet<Str> = drivers.into_iter().collect();
        known_drivers.extend(running.chain(used).chain(snapshot.csi_drivers.keys()).cloned());

        let claims = snapshot.claims.values();
        let single_pod = claims.filter(|claim| claim.spec.access_modes.contains(&AccessMode::ReadWriteOncePod));
        Self {
            single_pod_claims: single_pod.map(|claim| claim.key.clone()).collect(),
            topology: Topology::new(snapshot.namespaces.clone()),
            attachments: attachments_by_node(&snapshot),
            devices: Devices::new(&snapshot),
            snapshot,
            volumes,
            known_drivers,
            nodes: Vec::new(),
            free: Vec::new(),
            default_requests: None,
            class_count: 0,
            prepared: Vec::new(),
            shape_rules: FxHashMap::default(),
            profiles: Profiles::default(),
            node_filter_cache: NodeFilterCache::default(),
            single_pod_users: FxHashMap::default(),
            matches: FxHashMap::default(),
            taken: FxHashSet::default(),
            checks: 0,
            has_unexpanded_pods: false,
            journal: Vec::new(),
        }
    }

    pub fn node_spec(&self, node: NodeId) -> &NodeSpec {
        &self.nodes[node.index()].spec
    }

    pub fn node(&self, node: NodeId) -> &Arc<Node> {
        &self.node_spec(node).node
    }

    /// Removed nodes count too.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The node's allocatable resources, less the requests of its pods. Once a pod is prepared that requests an
    /// extended resource which the node's devices serve, this has an upper bound on that too.
    #[inline]
    pub fn free(&self, node: NodeId) -> &Resources {
        &self.free[node.index()]
    }

    pub fn pod(&self, pod: PodId) -> &Arc<Pod> {
        &self.prepared[pod.index()].pod
    }

    /// Where the pod is placed, if it is.
    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.prepared[pod.index()].node
    }

    /// All pods on a node, whether it came with them or the simulation placed them.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
        let info = &self.nodes[node.index()];
        info.unexpanded_pods.iter().flat_map(|pods| pods.iter()).chain(info.pods.iter().map(|placed| &placed.pod))
    }

    /// The pods that the simulation placed on a node, in order.
    pub fn placed_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.nodes[node.index()].pods.iter().filter_map(|placed| placed.simulated_id)
    }

    /// How many times a pod has been tried on a node: a measure of work that needs no clock.
    pub fn work(&self) -> u64 {
        self.checks
    }

    /// Rises whenever a spread constraint gains a domain. The new domain is empty, so pods that were placed before
    /// may then exceed their maximum skew.
    pub fn domain_generation(&self) -> u64 {
        self.topology.domain_generation()
    }

    pub(crate) fn is_claim_in_use(&self, claim: &ObjectKey) -> bool {
        self.single_pod_users.contains_key(claim)
    }

    pub fn new_node_class(&mut self) -> NodeClassId {
        let class = NodeClassId::at(self.class_count);
        self.class_count += 1;
        class
    }
}

/// The scheduler counts an attachment only if its volume is a CSI volume, so in-tree ones are left out.
fn attachments_by_node(snapshot: &Snapshot) -> FxHashMap<Str, Vec<DiskId>> {
    let mut attachments: FxHashMap<Str, Vec<DiskId>> = FxHashMap::default();
    for attachment in snapshot.attachments.values() {
        if let Some(volume) = attachment.volume.as_ref().and_then(|name| snapshot.volumes.get(name))
            && volume.in_tree.is_none()
            && let Some(disk) = &volume.disk
        {
            let disk = DiskId { driver: attachment.attacher.clone(), handle: disk.handle.clone() };
            attachments.entry(attachment.node.clone()).or_default().push(disk);
        }
    }
    attachments
}
