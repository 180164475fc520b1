//! The actors, which do all the waiting, calling and remembering around the pure functions of `bellows_plan`.
//! They share no mutable state but the metrics, and know no particular provider.
//!
//! A round goes from left to right. Each actor's module imports only those that it sends to. All of them
//! ask the cache, so the messages that the cache itself sends are defined in `messages`.
//!
//! ```text
//! watches ─▶ ClusterCache ─▶ ScaleUpEstimator ─▶ ScaleDownPlanner ─▶ Reporter ─▶ StateWriter
//!                                  │                    │
//!                                  │ launches           │ removals
//!                                  ▼                    ▼
//!                            CloudActuator ◀── DisruptionController ─▶ taints, evictions
//! ```

mod actuation;
mod actuator;
mod cache;
mod compat;
mod disruption;
mod estimator;
mod fenced_api;
mod leader;
mod lease;
mod messages;
mod planner;
mod reporter;
mod runtime;
mod settings;
mod state;
mod status_writer;
mod system;
mod tracker;

pub use cache::Status;
pub use compat::*;
pub use reporter::{Metrics, PlanReport};
pub use runtime::PlanningDelay;
pub use settings::*;
pub use system::{Autoscaler, Dependencies, Observer, WatchSink, watched_scopes};
