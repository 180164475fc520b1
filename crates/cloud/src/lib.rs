//! What Bellows needs from a cloud. Each provider is a crate of its own.

use async_trait::async_trait;
use bellows_model::{Node, NodeGroup, Str};
use std::sync::Arc;

/// A failed call, classed by what the caller may conclude.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloudError {
    /// Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The call may or may not have taken effect. Read back before repeating it.
    #[error("{0}")]
    Unknown(String),
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// Every group as it is now. The answer must reflect all calls that have returned.
    /// `nodes` are the cluster's nodes, for providers that know members by their labels.
    async fn groups(&self, nodes: &[Arc<Node>]) -> Result<Vec<NodeGroup>, CloudError>;

    /// Raises a group's target size.
    async fn grow(&self, group: &str, delta: u32) -> Result<(), CloudError>;

    /// Ends one machine and lowers the target size with it.
    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError>;

    /// Lowers the target size by at most `count`, and only by what has no machine. It must not be
    /// able to cost a running machine, even if launches land meanwhile.
    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError>;
}
