//! Scale-up and scale-down as pure functions: a [`PlanningInput`] and [`Options`] go in, a plan comes out.
//!
//! [`estimate`] decides what to buy. Its [`Estimate`] holds the cluster as it will then be, and
//! [`Estimate::plan_scale_down`] decides what can go from there.

mod backoff;
mod census;
mod compat;
mod context;
mod down;
mod gpus;
mod groups;
mod hindsight;
mod hold_options;
mod input;
mod options;
mod placement;
mod remedies;
mod up;

pub use backoff::{BackoffPolicy, ExponentialBackoff};
pub use census::{ClusterStatus, NodeCounts, NodeGroupStatus};
pub use compat::*;
pub use down::{
    Blocker, DrainGraph, DrainStatus, NodeFindings, PlanningOutput, Removal, RemovalValidator, UnneededNodes,
    drain_progress, validate_removal,
};
pub use groups::{LearnedTemplate, is_startup_taint};
pub use hindsight::Diagnostics;
pub use hold_options::HoldOptions;
pub use input::*;
pub use options::*;
pub use remedies::Suggestion;
pub use up::{Estimate, LaunchAssignment, Nomination, estimate};
