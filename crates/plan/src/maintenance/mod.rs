//! Nodes that have to go even if that saves nothing: interrupted, unhealthy, drifted and old ones.
//!
//! An [`Interruption`] cannot wait. It is known from the start of a round, and scale-up makes room for the node's pods
//! (`up/interrupted.rs`). Any other node is *due*, and is replaced by a step like consolidation's. The plan's `due`
//! lists both kinds.
//!
//! 1. `reasons` says why a node is due, and `due` whether it may be replaced now.
//! 2. Scale-down runs, and moves no pod to a node that is about to be replaced.
//! 3. `replacing` finds a step for each such node, on top of the scale-down.

mod due;
mod interruption;
mod options;
mod output;
mod reasons;
mod replacing;

pub use options::{FatalCondition, MaintenanceOptions, RepairOptions};
pub use output::MaintenanceFindings;

pub(crate) use due::DueNodes;
pub(crate) use interruption::Interruption;
pub(crate) use reasons::has_imminent_change;
