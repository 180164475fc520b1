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

pub use messages::Status;
pub use reporter::{Metrics, Outlook};
pub use settings::*;
pub use system::{Autoscaler, Feed, Observer, Parts, watched_scopes};
