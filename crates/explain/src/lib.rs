//! Answers "why?" and "what if?". Everything here works on a [`ExplainInput`], whether that came from a live
//! cluster, from manifests or from a saved snapshot, and nothing here touches the network.

mod compat;
pub mod dot;
mod node;
pub mod page;
mod pod;
pub mod saved;
mod situation;
mod subject;
pub mod what_if;

#[allow(deprecated)]
pub use compat::Situation;
pub use node::NodeExplanation;
pub use pod::PodExplanation;
pub use situation::ExplainInput;
pub use subject::{Explanation, Subject, explain};
