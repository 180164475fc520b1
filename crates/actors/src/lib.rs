//! The actors and their messages. They share no mutable state, and know no particular provider.
//!
//! ```text
//! watches ─▶ ClusterCache ─ Round ─▶ ScaleUpEstimator ─ Shrink ─▶ ScaleDownPlanner ─ Report ─▶ Reporter
//!                 ▲                    │ Grow    │ Remember           │ Remove
//!                 │                    ▼         ▼ StateKeeper        │
//!                 └─── FleetView ── CloudActuator ◀───────────────────┘
//!                                      └─▶ one Drain per node
//! ```

mod actuator;
mod cache;
mod compat;
mod drain;
mod estimator;
mod gate;
mod happening;
mod lease;
mod messages;
mod planner;
mod reporter;
mod settings;
mod state;
mod system;
mod term;
#[cfg(test)]
mod tests;

pub use compat::*;
pub use messages::Status;
pub use reporter::{Metrics, PlanReport};
pub use settings::*;
pub use system::{Autoscaler, Dependencies, Observer, WatchSink, watched_scopes};
