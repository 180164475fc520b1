//! Earlier names of what this crate exports, kept so that programs written against them still build.

use crate::{LabelSelector, NodeGroup, Requirement, Taint, Toleration};

#[deprecated(note = "renamed to `NodePods`")]
pub type Tenants = crate::NodePods;

#[deprecated(note = "renamed to `NodePodsSummary`")]
pub type TenantSummary = crate::NodePodsSummary;

#[deprecated(note = "renamed to `PodDisruptionBudget`")]
pub type Budget = crate::PodDisruptionBudget;

#[deprecated(note = "renamed to `PersistentVolumeClaim`")]
pub type Claim = crate::PersistentVolumeClaim;

#[deprecated(note = "renamed to `PersistentVolume`")]
pub type Volume = crate::PersistentVolume;

#[deprecated(note = "renamed to `NodeConstraints`")]
pub type NodeRules = crate::NodeConstraints;

#[deprecated(note = "renamed to `PodSelector`")]
pub type PodQuery = crate::PodSelector;

#[deprecated(note = "renamed to `EvictionSettings`")]
pub type EvictionTraits = crate::EvictionSettings;

#[deprecated(note = "renamed to `UnschedulableReason`")]
pub use crate::UnschedulableReason as PodCode;

#[deprecated(note = "renamed to `UnremovableReason`")]
pub use crate::UnremovableReason as NodeCode;

#[deprecated(note = "renamed to `ProviderInfo`")]
pub type CloudTerms = crate::ProviderInfo;

#[deprecated(note = "renamed to `NodeGroupSpec`")]
pub type GroupRecipe = crate::NodeGroupSpec;

#[deprecated(note = "renamed to `NodesByInstance`")]
pub type NodeFinder<'a> = crate::NodesByInstance<'a>;

impl Taint {
    #[deprecated(note = "renamed to `is_not_tolerated_by`")]
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        self.is_not_tolerated_by(tolerations)
    }
}

impl LabelSelector {
    #[deprecated(note = "renamed to `in_requirements`")]
    pub fn enumerations(&self) -> impl Iterator<Item = &Requirement> {
        self.in_requirements()
    }
}

impl NodeGroup {
    #[deprecated(note = "renamed to `effective_max_size`")]
    pub fn ceiling(&self) -> u32 {
        self.effective_max_size()
    }
}
