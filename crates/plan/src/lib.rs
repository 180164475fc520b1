//! Scale-up and scale-down as pure functions: a [`PlanningInput`] and [`Options`] go in, a plan comes out.
//!
//! [`estimate`] decides which nodes to add. Its [`Estimate`] holds the cluster as it will then be, and
//! [`Estimate::plan_scale_down`] decides which nodes can be removed from that.

mod backoff;
mod batch;
mod cluster_price;
mod compat;
mod consolidation;
mod context;
mod diagnostics;
pub mod disruption;
mod down;
mod expected_nodes;
mod gang;
mod given_back_nodes;
mod groups;
mod history;
mod hold_options;
mod index;
mod input;
mod launch_admission;
mod lifecycle;
mod limits;
mod maintenance;
mod obstacles;
mod options;
mod placement;
mod status;
mod steps;
mod up;
mod verdict;

pub use backoff::{BackoffPolicy, ExponentialBackoff};
pub use batch::BatchOptions;
pub use compat::*;
pub use consolidation::{ConsolidationState, NodeRequest, StartedReplacement, Target};
pub use diagnostics::{
    Blocker, DeviceUsage, Diagnostics, GroupFindings, GroupZone, NodeFindings, PoolUsage, Suggestion,
};
pub use down::{
    DrainGraph, DrainStatus, PlanningOutput, Removal, UnneededNodes, drain_progress, parse_eviction_cost,
    validate_removal,
};
pub use expected_nodes::{ExpectedNode, expected_nodes};
pub use groups::{LearnedTemplate, PER_NODE_VALUE, is_ready, is_startup_taint};
pub use history::{DroppedState, HistorySettings, PlannerState, RunMode, StartedLaunch, StartupTimeout, StoredPart};
pub use hold_options::HoldOptions;
pub use input::*;
pub use launch_admission::{LaunchAdmission, LaunchLimits, NodePosition, OpenBatch, admit_launches};
pub use lifecycle::{JoinedInstance, NodePhase, NodeState};
pub use maintenance::{FatalCondition, MaintenanceFindings, MaintenanceOptions, RepairOptions};
pub use options::*;
pub use status::{ClusterStatus, NodeCounts, NodeGroupStatus};
pub use steps::{PlannedLaunch, PlannedReplacement};
pub use up::{Estimate, LaunchAssignment, Nomination, Replacement, estimate};
pub use verdict::RunningVerdict;
