//! Answers "why?" and "what if?". Everything here works on an [`ExplainInput`], whether that came from a live
//! cluster, from manifests or from a saved snapshot, and nothing here touches the network.

mod compat;
pub mod consolidation;
mod devices;
pub mod dot;
mod folding;
mod group;
mod group_names;
mod input;
mod launch_holds;
pub mod maintenance;
mod node;
mod owners;
pub mod page;
mod pod;
pub mod progress;
mod reservation;
pub mod saved;
mod spelling;
mod subject;
mod unbound_claims;
pub mod what_if;
mod workload;

#[allow(deprecated)]
pub use compat::{Situation, explain};
pub use group::GroupExplanation;
pub use group_names::GroupNames;
pub use input::ExplainInput;
pub use node::{NodeExplanation, UnneededTimes};
pub use owners::Workload;
pub use pod::PodExplanation;
pub use reservation::ReservationExplanation;
pub use subject::{Explanation, Subject};
pub use workload::WorkloadExplanation;
