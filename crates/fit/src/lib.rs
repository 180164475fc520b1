//! kube-scheduler's filters, over a cluster that can be changed and rolled back.
//!
//! This crate knows nodes and pods. It does not know groups, clouds or why a question is asked.

mod binding;
mod claims;
mod filters;
mod matching;
mod misfit;
mod simulation;
mod topology;
mod volume_filters;
mod volume_index;

pub use binding::{Binding, binding_in_progress};
pub use claims::{Arrival, PodFault};
pub use filters::Signature;
pub use misfit::Misfit;
pub use simulation::{Checkpoint, Host, NodeId, PodId, Profile, Simulation};
pub use volume_index::{VolumeIndex, per_node_keys};
