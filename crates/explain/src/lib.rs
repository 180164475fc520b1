//! Answers "why?" and "what if?". Everything here works on a [`Situation`], whether that came from a live
//! cluster, from manifests or from a saved snapshot, and nothing here touches the network.

pub mod dot;
mod node;
pub mod page;
mod pod;
pub mod saved;
mod situation;
mod subject;
pub mod what_if;

pub use node::NodeExplanation;
pub use pod::PodExplanation;
pub use situation::Situation;
pub use subject::{Explanation, Subject, explain};
