//! The interface between Bellows and a cloud. Each provider implements it in a crate of its own.

mod compat;
pub mod config;
pub mod devices;
mod overlay;
mod removal_budgets;

pub use compat::*;
pub use overlay::{Overlay, OverlayProvider};

use async_trait::async_trait;
use bellows_model::{CloudErrorKind, InterruptionNotice, Inventory, Node, NodeGroupSpec, PowerState, Str};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A failed call, classed by what the caller may conclude.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloudError {
    /// Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The call may or may not have taken effect. Check an inventory before repeating it.
    #[error("{0}")]
    Unknown(String),
}

/// A [`CloudError`] with its kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct CloudFailure {
    pub kind: CloudErrorKind,
    pub error: CloudError,
}

impl From<CloudError> for CloudFailure {
    fn from(error: CloudError) -> Self {
        Self { kind: CloudErrorKind::Other, error }
    }
}

/// The result for one instance of a request to scale up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LaunchResult {
    /// The target size includes it. `instance` is its id, where the cloud launches before it answers.
    Accepted { instance: Option<Str> },
    /// It failed, and the cause is not particular to its zone.
    Failed(CloudFailure),
    /// Nothing was launched in its zone. The group's other zones may still work.
    ZoneFailed { kind: CloudErrorKind, cause: String },
    /// It was not requested, through no fault of the group. The next plan asks again, with no backoff.
    NotAttempted { cause: String },
}

/// What must still hold at the moment when an instance is deleted.
#[async_trait]
pub trait Precondition: Send + Sync {
    /// `Err` says why the deletion must not be sent. It makes no call to the provider, so it can run under a lock.
    async fn check(&self) -> Result<(), String>;
}

/// A precondition that always holds.
pub struct Unconditional;

#[async_trait]
impl Precondition for Unconditional {
    async fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

#[async_trait]
pub trait CloudProvider: Send + Sync {
    /// Every group as it is now. The answer may lag behind calls that have returned: the caller allows for that.
    /// `nodes` are the cluster's nodes, for providers that know members by their labels.
    ///
    /// It may finish a [`Self::withdraw`] that this process began, with writes that end no instance. It changes
    /// nothing else.
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError>;

    /// Like [`Self::inventory`], for a caller that expects another process to change the groups. A provider that spares
    /// the cloud by reusing the sizes and instances of an earlier read overrides this, and reads them again.
    async fn uncached_inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        self.inventory(nodes).await
    }

    /// Raises a group's target size. If the caller may choose zones, `zones` has one for each instance.
    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError>;

    /// Deletes one instance and lowers the target size with it.
    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError>;

    /// Like [`Self::grow`], with one result for each of the `delta` instances, in the order of `zones`.
    /// Bellows calls this one. A provider that can tell more than `grow` does overrides it.
    async fn increase_size(&self, group: &str, delta: u32, zones: &[Str]) -> Vec<LaunchResult> {
        let result = match self.grow(group, delta, zones).await {
            Ok(()) => LaunchResult::Accepted { instance: None },
            Err(error) => LaunchResult::Failed(error.into()),
        };
        vec![result; delta as usize]
    }

    /// Like [`Self::delete`], but only if `precondition` holds. Bellows calls this one.
    ///
    /// Nothing may wait between the check and the request, since a pod can be bound to the node meanwhile. So a
    /// provider that queues, reads first or retries overrides this, and checks once its turn has come, before each attempt.
    async fn delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        precondition.check().await.map_err(CloudError::Refused)?;
        Ok(self.delete(group, instance).await?)
    }

    /// Like [`Self::delete_instance`], for an instance that never became a node and is to go even if its group is at its
    /// minimum size. A provider overrides this if its cloud enforces that minimum, and can replace the instance instead.
    async fn force_delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        self.delete_instance(group, instance, precondition).await
    }

    /// Lowers the target size by at most `count`, and only by requests that have no instance. It must never
    /// make the cloud delete a running instance, even if one is launched meanwhile.
    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError>;

    /// Creates an empty group named after `spec`. It is called only on a provider that offers machine types.
    async fn create_group(&self, _spec: &NodeGroupSpec) -> Result<(), CloudError> {
        Err(CloudError::Refused("this provider cannot create groups".into()))
    }

    /// Deletes a group that Bellows created, provided that it is empty.
    async fn delete_group(&self, _group: &str) -> Result<(), CloudError> {
        Err(CloudError::Refused("this provider cannot delete groups".into()))
    }

    /// Waits a while for notices about instances, and returns those that came. They may repeat, come out of order, or be
    /// about other clusters' instances. Calling it again acknowledges them, so the caller stores them first.
    async fn interruption_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        Err(CloudError::Refused("this provider reports no interruptions".into()))
    }

    /// Asks the cloud itself, with no cache, about instances, each given by its id or by its Node's `spec.providerID`.
    /// The answer has the same keys, and leaves out those that the cloud says nothing definite about.
    async fn power_states(&self, _instances: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        Err(CloudError::Refused("this provider cannot tell whether an instance has terminated".into()))
    }

    /// Lets the termination of an instance go on that waits for Bellows' lifecycle hook. Like a deletion, it ends the instance.
    async fn complete_lifecycle_hook(&self, _group: &str, _instance: &Str) -> Result<(), CloudError> {
        Err(CloudError::Refused("this provider has no lifecycle hooks".into()))
    }

    /// After this long, any of these calls is abandoned with an unknown outcome.
    /// For [`Self::delete_instance`], the time starts when the precondition is called.
    fn deadline(&self) -> Duration {
        Duration::from_secs(120)
    }
}
