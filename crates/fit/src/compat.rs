//! Earlier names of what this crate exports, kept so that programs written against them still build.

use crate::{
    EquivalenceKey, FilterFailure, NodeClassId, NodeId, NodeSpec, PodId, PreFilterFailure, Simulation, VolumeIndex,
};
use bellows_model::{ObjectKey, PersistentVolume, Str};
use std::sync::Arc;

#[deprecated(note = "renamed to `FilterFailure`")]
pub use crate::FilterFailure as Misfit;

#[deprecated(note = "renamed to `PreFilterFailure`")]
pub type PodFault = crate::PreFilterFailure;

#[deprecated(note = "renamed to `PodOrigin`")]
pub use crate::PodOrigin as Arrival;

#[deprecated(note = "renamed to `NodeClassId`")]
pub type Profile = crate::NodeClassId;

#[deprecated(note = "renamed to `EquivalenceKey`")]
pub type Signature = crate::EquivalenceKey;

#[deprecated(note = "renamed to `NodeSpec`")]
pub type Host = crate::NodeSpec;

#[deprecated(note = "renamed to `InFlightBinding`")]
pub type Binding = crate::InFlightBinding;

impl Simulation {
    #[deprecated(note = "renamed to `pre_filter`")]
    pub fn fault(&self, pod: PodId) -> Option<PreFilterFailure> {
        self.pre_filter(pod)
    }

    #[deprecated(note = "renamed to `node_spec`")]
    pub fn host(&self, node: NodeId) -> &NodeSpec {
        self.node_spec(node)
    }

    #[deprecated(note = "renamed to `equivalence_key`")]
    pub fn signature(&self, pod: PodId, is_shared: impl Fn(&ObjectKey) -> bool) -> EquivalenceKey {
        self.equivalence_key(pod, is_shared)
    }

    #[deprecated(note = "renamed to `new_node_class`")]
    pub fn new_profile(&mut self) -> NodeClassId {
        self.new_node_class()
    }

    #[deprecated(note = "renamed to `remove_node`")]
    pub fn retire_node(&mut self, id: NodeId) {
        self.remove_node(id)
    }

    #[deprecated(note = "renamed to `run_node_filters`")]
    pub fn check_alone(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.run_node_filters(pod, node)
    }

    #[deprecated(note = "renamed to `run_topology_filters`")]
    pub fn check_among_others(&self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.run_topology_filters(pod, node)
    }

    #[deprecated(note = "renamed to `is_order_dependent`")]
    pub fn is_entangled(&self, pod: PodId) -> bool {
        self.is_order_dependent(pod)
    }

    #[deprecated(note = "renamed to `has_self_anti_affinity`")]
    pub fn repels_its_like(&self, pod: PodId) -> bool {
        self.has_self_anti_affinity(pod)
    }

    #[deprecated(note = "renamed to `domain_generation`")]
    pub fn domains_founded(&self) -> u64 {
        self.domain_generation()
    }

    #[deprecated(note = "renamed to `affinity_dependencies`")]
    pub fn affinity_tokens(&self, pod: PodId) -> (&[usize], &[usize]) {
        self.affinity_dependencies(pod)
    }
}

impl VolumeIndex {
    #[deprecated(note = "renamed to `pinned_nodes`")]
    pub fn homes(&self, volume: &PersistentVolume) -> Option<&[Str]> {
        self.pinned_nodes(volume)
    }

    #[deprecated(note = "renamed to `pinned_to`")]
    pub fn tied_to(&self, node: &str) -> &[Arc<PersistentVolume>] {
        self.pinned_to(node)
    }
}
