use crate::lease::Authority;
use async_trait::async_trait;
use bellows_cluster::live::{ApiError, ClusterApi, Event, Eviction, Lease, ListScope, NodeEdit};
use bellows_model::{Kind, Object, ObjectKey, Pod, Timestamp};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The cluster for as long as the Lease is held. A process that was paused finds it shut at once,
/// before any timer has told it that the Lease is lost.
pub(crate) struct Gate(pub Arc<dyn ClusterApi>, pub Authority);

impl Gate {
    fn open(&self) -> Result<&dyn ClusterApi, ApiError> {
        let shut = || ApiError { action: "act".into(), cause: "the lease is lost".into(), status: None };
        self.1.holds().then_some(&*self.0).ok_or_else(shut)
    }
}

#[async_trait]
impl ClusterApi for Gate {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        self.open()?.list(scope).await
    }

    async fn edit_node(&self, name: &str, uid: &str, edit: NodeEdit) -> Result<(), ApiError> {
        self.open()?.edit_node(name, uid, edit).await
    }

    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError> {
        self.open()?.evict(pod, grace_seconds).await
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        self.open()?.delete(kind, key, uid).await
    }

    async fn read_config(&self, config_map: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        self.open()?.read_config(config_map).await
    }

    async fn write_config(
        &self,
        config_map: &ObjectKey,
        values: &[(&str, &str)],
        at: Timestamp,
    ) -> Result<(), ApiError> {
        self.open()?.write_config(config_map, values, at).await
    }

    async fn post_event(&self, event: &Event, at: Timestamp) -> Result<(), ApiError> {
        self.open()?.post_event(event, at).await
    }

    async fn read_lease(&self, key: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        self.open()?.read_lease(key).await
    }

    async fn write_lease(&self, key: &ObjectKey, lease: &Lease) -> Result<(), ApiError> {
        self.open()?.write_lease(key, lease).await
    }
}
