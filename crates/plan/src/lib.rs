//! Scale-up and scale-down as pure functions: a [`World`] and [`Options`] go in, a plan comes out.
//!
//! [`estimate`] decides what to buy. Its [`Estimate`] holds the cluster as it will then be, and
//! [`Estimate::shrink`] decides what can go from there.

mod down;
mod groups;
mod options;
mod stage;
mod up;
mod world;

pub use down::{Decision, DrainGraph, Inspection, Removal, Seniority, inspect};
pub use groups::GroupMemory;
pub use options::*;
pub use up::{Estimate, Expected, estimate};
pub use world::*;
