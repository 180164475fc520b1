use super::{Event, Lease, ListScope, NodeEdit, WatchEvent};
use async_trait::async_trait;
use bellows_model::{Kind, Object, ObjectKey, Pod, Timestamp};
use std::collections::BTreeMap;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    pub action: String,
    pub cause: String,
    /// The HTTP status, if the server answered. Without one, a write may or may not have happened.
    pub status: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is terminating, or was gone already.
    Granted,
    /// A disruption budget says not now.
    Refused(String),
}

/// Every call that Bellows makes to the cluster besides its watches. Each has a deadline.
#[async_trait]
pub trait ClusterApi: Send + Sync {
    /// The objects as they are now, past any cache. One that cannot be decoded fails the call,
    /// since the caller is about to trust that it has seen everything.
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError>;

    /// Every change to objects of `kind` after `version`, at least up to the start of this call, past any cache.
    /// `version` comes from a [`WatchEvent::Progress`]. An object that cannot be decoded is reported, and fails nothing.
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

    /// Does nothing if the node is gone, or is another of the same name.
    async fn edit_node(&self, name: &str, uid: &str, edit: NodeEdit) -> Result<(), ApiError>;

    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError>;

    /// Does nothing if the object is gone, or is another of the same name.
    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError>;

    /// Empty if the ConfigMap does not exist.
    async fn read_config(&self, config_map: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError>;

    /// Creates the ConfigMap if need be, and leaves its other keys alone.
    async fn write_config(
        &self,
        config_map: &ObjectKey,
        values: &[(&str, &str)],
        at: Timestamp,
    ) -> Result<(), ApiError>;

    async fn post_event(&self, event: &Event, at: Timestamp) -> Result<(), ApiError>;

    async fn read_lease(&self, key: &ObjectKey) -> Result<Option<Lease>, ApiError>;

    /// Fails if the Lease is no longer at the version given.
    async fn write_lease(&self, key: &ObjectKey, lease: &Lease) -> Result<(), ApiError>;
}
