//! kube-scheduler's filters, over a cluster that can be changed and rolled back.
//!
//! This crate knows nodes and pods. It does not know groups, clouds or why a question is asked.

mod binding;
mod claims;
mod compat;
mod filters;
mod matching;
mod misfit;
mod simulation;
mod topology;
mod volume_filters;
mod volume_index;

pub use binding::{InFlightBinding, binding_in_progress};
pub use claims::{PodOrigin, PreFilterFailure};
pub use compat::*;
pub use filters::EquivalenceKey;
pub use misfit::FilterFailure;
pub use simulation::{Checkpoint, NodeClassId, NodeId, NodeSpec, PodId, Simulation};
pub use volume_index::{VolumeIndex, per_node_keys};
