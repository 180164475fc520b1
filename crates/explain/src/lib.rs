//! Answers "why?" and "what if?". Everything here works on an [`ExplainInput`], whether that came from a live
//! cluster, from manifests or from a saved snapshot, and nothing here touches the network.

mod compat;
pub mod consolidation;
pub mod dot;
mod input;
mod launch_holds;
pub mod maintenance;
mod node;
pub mod page;
mod pod;
pub mod progress;
pub mod saved;
mod spelling;
mod subject;
pub mod what_if;

#[allow(deprecated)]
pub use compat::{Situation, explain};
pub use input::ExplainInput;
pub use node::{NodeExplanation, UnneededTimes};
pub use pod::PodExplanation;
pub use subject::{Explanation, Subject};
