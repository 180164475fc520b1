//! Earlier names of what this crate exports, kept so that programs written against them still build.

use crate::{Diagnostics, Estimate, PlanningOutput, UnneededNodes};

#[deprecated(note = "renamed to `PlanningInput`")]
pub type World = crate::PlanningInput;

#[deprecated(note = "renamed to `NodeGroupsState`")]
pub type Fleet = crate::NodeGroupsState;

#[deprecated(note = "renamed to `LearnedTemplate`")]
pub type GroupMemory = crate::LearnedTemplate;

#[deprecated(note = "renamed to `ClusterStatus`")]
pub type Census = crate::ClusterStatus;

#[deprecated(note = "renamed to `NodeGroupStatus`")]
pub type GroupCensus = crate::NodeGroupStatus;

#[deprecated(note = "renamed to `PodOverride`")]
pub use crate::PodOverride as Treatment;

#[deprecated(note = "renamed to `Nomination`")]
pub type Expected = crate::Nomination;

#[deprecated(note = "renamed to `PlanningOutput`")]
pub type Decision = crate::PlanningOutput;

#[deprecated(note = "renamed to `UnneededNodes`")]
pub type Seniority = crate::UnneededNodes;

#[deprecated(note = "renamed to `DrainStatus`")]
pub type Inspection = crate::DrainStatus;

#[deprecated(note = "renamed to `Diagnostics`")]
pub type Hindsight = crate::Diagnostics;

#[deprecated(note = "renamed to `Suggestion`")]
pub type Remedy = crate::Suggestion;

#[deprecated(note = "renamed to `DrainPriorityConfig`")]
pub use crate::DrainPriorityConfig as DrainBands;

#[deprecated(note = "renamed to `BalanceOptions`")]
pub type Similarity = crate::BalanceOptions;

#[deprecated(note = "renamed to `validate_removal`")]
pub use crate::validate_removal as inspect;

impl Estimate {
    #[deprecated(note = "renamed to `upcoming_and_starting`")]
    pub fn on_their_way(&self) -> std::collections::BTreeMap<bellows_model::Str, u32> {
        self.upcoming_and_starting()
    }

    #[deprecated(note = "renamed to `plan_scale_down`")]
    pub fn shrink(self, unneeded: &UnneededNodes) -> PlanningOutput {
        self.plan_scale_down(unneeded)
    }

    #[deprecated(note = "renamed to `plan_scale_down_with_diagnostics`")]
    pub fn shrink_with_hindsight(self, unneeded: &UnneededNodes) -> (PlanningOutput, Diagnostics) {
        self.plan_scale_down_with_diagnostics(unneeded)
    }
}
