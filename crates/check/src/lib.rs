//! Checks plans against the rules, and makes random clusters to plan for.
//!
//! The checker shares no code with the planners or the filters. It keeps no index and recounts
//! everything for every question, so that it is easy to see that it is right.

mod cluster;
mod cost;
mod devices;
mod filters;
pub mod random;
mod replace;
mod scale_down;
mod scale_up;
mod storage;

pub use cost::check_cost;

use bellows_model::{NodeGroup, ObjectKey, Plan, Snapshot};
use cluster::Cluster;

/// A plan and what it was made from. The checker assumes default options, and groups with one zone, a
/// complete template and members that match it.
pub struct Case<'a> {
    pub snapshot: &'a Snapshot,
    pub groups: &'a [NodeGroup],
    pub max_nodes_total: Option<u32>,
    pub plan: &'a Plan,
    /// The planner's order of placements: the pending pods that fit now, those that fit once the new nodes exist,
    /// and the moved pods.
    pub order: &'a [Vec<ObjectKey>; 3],
}

/// `Err` gives the first rule that the plan breaks.
pub fn check(case: &Case) -> Result<(), String> {
    let mut cluster = Cluster::new(case.snapshot);
    scale_up::check(case, &mut cluster)?;
    scale_down::check(case, &mut cluster)?;
    scale_down::check_utilization(case)?;
    require(case.plan.replace.is_empty(), || "it replaces nodes without --consolidate".into())
}

/// The same for a plan that was made under `--consolidate`, for groups that all have a price.
pub fn check_consolidated(case: &Case) -> Result<(), String> {
    let mut cluster = Cluster::new(case.snapshot);
    scale_up::check(case, &mut cluster)?;
    scale_down::check(case, &mut cluster)?;
    scale_down::check_drains_pay(case)?;
    replace::check(case, &mut cluster)
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}
