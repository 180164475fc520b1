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
mod messages;
mod planner;
mod reporter;
mod settings;
mod state;
mod system;

pub use messages::Status;
pub use settings::*;
pub use system::{Autoscaler, Feed, Parts, watched_scopes};
