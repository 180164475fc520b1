//! The interface through which the actors read and write the cluster. The simulation implements it too.

use super::{Event, EventSeries, Lease, ListScope, NodeEdit, WatchEvent};
use async_trait::async_trait;
use bellows_model::{Kind, Object, ObjectKey, Pod, StatusUpdate, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A request to the API server that failed.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    /// What was attempted, such as "list pods".
    pub action: String,
    pub cause: String,
    /// The HTTP status, if the server answered. Without one, a write may or may not have happened.
    pub status: Option<u16>,
}

impl ApiError {
    pub(super) fn without_status(action: &str, cause: impl ToString) -> Self {
        Self { action: action.into(), cause: cause.to_string(), status: None }
    }

    /// Whether this answer to a request for `kind` says that Bellows has to go without that kind.
    pub fn makes_unavailable(&self, kind: Kind) -> bool {
        kind.is_optional() && matches!(self.status, Some(403 | 404))
    }
}

/// The Eviction API's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is terminating, or was gone already.
    Granted,
    /// A 429, with the server's message: a PodDisruptionBudget does not allow it yet, or the server is throttling.
    Refused(String),
}

/// What came of asking to release a pod from its ReplicaSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodRelease {
    /// It is released, or has gone.
    Released,
    /// It would not be safe, for the reason given as a clause in which "it" is the pod. Nothing was changed.
    Refused(String),
}

/// What came of writing a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusWrite {
    Written,
    /// The object has changed or gone since it was read. Nothing was written.
    Outdated,
}

/// Every call that Bellows makes to the cluster besides its watches. Each has a timeout.
#[async_trait]
pub trait ClusterApi: Send + Sync {
    /// A consistent list: the objects as they are now. One that cannot be decoded fails the call,
    /// since the caller is about to trust that it has seen everything.
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError>;

    /// Every change to objects of `kind` after `version`, at least up to the start of this call, even if
    /// the caller's own watch has stalled. If the result has a [`WatchEvent::Listed`], it is a full list instead.
    /// `version` comes from a [`WatchEvent::Progress`]. An object that cannot be decoded is reported as
    /// [`WatchEvent::Unreadable`], and fails nothing.
    ///
    /// The default lists the whole kind, which gives the right state at a cost that grows with the cluster.
    async fn changes_since(&self, kind: Kind, _version: &str) -> Result<Vec<WatchEvent>, ApiError> {
        let objects = self.list(&ListScope::all(kind)).await?;
        let listed = WatchEvent::Listed(objects.iter().map(Object::key).collect());
        let mut changes: Vec<WatchEvent> =
            objects.into_iter().map(|object| WatchEvent::Applied(object.key(), Box::new(object))).collect();
        changes.push(listed);
        Ok(changes)
    }

    /// Does nothing if the node is gone, or is another of the same name. [`NodeEdit::MarkOutOfService`] then fails, as it
    /// does on a node that is Ready, so that no taint is reported that was not set.
    async fn edit_node(&self, name: &str, uid: &str, edit: NodeEdit) -> Result<(), ApiError>;

    /// Evicts this very pod, and never a later one of the same name.
    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError>;

    /// Takes a Deployment's pod from its ReplicaSet, which then starts another. The pod goes on running and serving.
    async fn release_pod(&self, _pod: &Pod) -> Result<PodRelease, ApiError> {
        Ok(PodRelease::Refused("this client cannot release pods".into()))
    }

    /// Gives a released pod back to its ReplicaSet. Does nothing if the pod is gone.
    async fn restore_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        Err(ApiError::without_status(&format!("patch pod {}", pod.key), "this client cannot restore pods"))
    }

    /// Does nothing if the object is gone, or is another of the same name.
    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError>;

    /// Writes the status of a ProvisioningRequest or a CapacityBuffer.
    async fn write_status(&self, update: &StatusUpdate) -> Result<StatusWrite, ApiError> {
        Err(ApiError::without_status(&format!("patch the status of {}", update.key), "this client cannot write it"))
    }

    /// The ConfigMap's data, which is empty if it does not exist. A malformed answer is an error.
    async fn read_config(&self, config_map: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError>;

    /// Creates the ConfigMap if need be, and leaves its other keys alone.
    async fn write_config(
        &self,
        config_map: &ObjectKey,
        values: &[(&str, &str)],
        at: Timestamp,
    ) -> Result<(), ApiError>;

    async fn post_event(&self, event: &Event, at: Timestamp) -> Result<(), ApiError>;

    /// Raises the count of the Event that was posted at `series.first`. The default posts another.
    async fn repeat_event(&self, event: &Event, _series: EventSeries, at: Timestamp) -> Result<(), ApiError> {
        self.post_event(event, at).await
    }

    /// `None` if the Lease does not exist.
    async fn read_lease(&self, key: &ObjectKey) -> Result<Option<Lease>, ApiError>;

    /// Fails if the Lease is no longer at the resource version in `lease`.
    async fn write_lease(&self, key: &ObjectKey, lease: &Lease) -> Result<(), ApiError>;
}
