//! What Bellows needs from a cloud. Each provider is a crate of its own.

mod compat;
pub mod config;
mod overlay;

pub use compat::*;
pub use overlay::{Overlay, OverlayProvider};

use async_trait::async_trait;
use bellows_model::{Inventory, Node, NodeGroupSpec, Str};
use std::sync::Arc;
use std::time::Duration;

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
pub trait CloudProvider: Send + Sync {
    /// Every group as it is now. The answer must reflect all calls that have returned.
    /// `nodes` are the cluster's nodes, for providers that know members by their labels.
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError>;

    /// Raises a group's target size. Where the zone is choosable, `zones` has one for each machine.
    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError>;

    /// Ends one machine and lowers the target size with it.
    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError>;

    /// Lowers the target size by at most `count`, and only by what has no machine. It must not be
    /// able to cost a running machine, even if launches land meanwhile.
    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError>;

    /// Creates an empty group under the recipe's name. Asked only of a provider that offers machine types.
    async fn create_group(&self, _recipe: &NodeGroupSpec) -> Result<(), CloudError> {
        Err(CloudError::Refused("this provider cannot create groups".into()))
    }

    /// Deletes a group that Bellows created, provided that it is empty.
    async fn delete_group(&self, _group: &str) -> Result<(), CloudError> {
        Err(CloudError::Refused("this provider cannot delete groups".into()))
    }

    /// After this long, any of these calls is abandoned with an unknown outcome.
    fn deadline(&self) -> Duration {
        Duration::from_secs(120)
    }
}
