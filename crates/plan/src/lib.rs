//! Scale-up and scale-down as pure functions: a [`World`] and [`Options`] go in, a plan comes out.
//!
//! [`estimate`] decides what to buy. Its [`Estimate`] holds the cluster as it will then be, and
//! [`Estimate::shrink`] decides what can go from there.

mod census;
mod down;
mod gpus;
mod groups;
mod hindsight;
mod options;
mod remedies;
mod stage;
mod up;
mod world;

pub use census::{Census, GroupCensus, NodeCounts};
pub use down::{Blocker, Decision, DrainGraph, Inspection, NodeFindings, Removal, Seniority, inspect};
pub use groups::{GroupMemory, is_startup_taint};
pub use hindsight::Hindsight;
pub use options::*;
pub use remedies::Remedy;
pub use up::{Estimate, Expected, estimate};
pub use world::*;
