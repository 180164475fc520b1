//! kube-scheduler's filters and scores, over a simulated cluster that can be changed and rolled back.
//!
//! A caller adds nodes to a [`Simulation`], prepares pods, and then checks and places them. A [`Scorer`] says which
//! of the feasible nodes the scheduler would choose. This crate knows nodes, pods, volumes and devices. It does not know node
//! groups, clouds or why a question is asked.

mod binding;
mod changes;
mod claims;
mod compat;
mod counts;
mod devices;
mod failure;
mod filters;
mod ids;
mod matching;
mod prepared;
mod profiles;
mod score;
mod simulation;
mod topology;
mod topology_keys;
mod volume_filters;
mod volume_index;

pub use binding::{InFlightBinding, binding_in_progress};
pub use changes::Checkpoint;
pub use claims::{PodOrigin, PreFilterFailure};
pub use compat::*;
pub use devices::{DeviceFailure, SelectorFault, why_device_claims_are_unknown};
pub use failure::FilterFailure;
pub use ids::{NodeClassId, NodeId, PodId};
pub use prepared::EquivalenceKey;
pub use score::{Scorer, nodes_to_score};
pub use simulation::{NodeSpec, Simulation};
pub use topology_keys::{may_be_per_node, per_node_keys};
pub use volume_index::VolumeIndex;
