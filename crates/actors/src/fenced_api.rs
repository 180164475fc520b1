//! The cluster's API, for as long as the Lease is held.

use crate::lease::LeaseGuard;
use async_trait::async_trait;
use bellows_cluster::live::{
    ApiError, ClusterApi, Event, EventSeries, Eviction, Lease, ListScope, NodeEdit, PodRelease, StatusWrite, WatchEvent,
};
use bellows_model::{Kind, Object, ObjectKey, Pod, StatusUpdate, Timestamp};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each call checks the Lease's deadline first. So a process that was suspended past
/// that deadline makes no call on waking, even before any timer has told it.
pub(crate) struct FencedApi {
    pub api: Arc<dyn ClusterApi>,
    pub lease: LeaseGuard,
}

impl FencedApi {
    fn checked(&self) -> Result<&dyn ClusterApi, ApiError> {
        if !self.lease.is_held() {
            return Err(ApiError { action: "act".into(), cause: LeaseGuard::LOST.into(), status: None });
        }
        Ok(&*self.api)
    }
}

#[async_trait]
impl ClusterApi for FencedApi {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        self.checked()?.list(scope).await
    }

    async fn changes_since(&self, kind: Kind, version: &str) -> Result<Vec<WatchEvent>, ApiError> {
        self.checked()?.changes_since(kind, version).await
    }

    async fn edit_node(&self, name: &str, uid: &str, edit: NodeEdit) -> Result<(), ApiError> {
        self.checked()?.edit_node(name, uid, edit).await
    }

    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError> {
        self.checked()?.evict(pod, grace_seconds).await
    }

    async fn release_pod(&self, pod: &Pod) -> Result<PodRelease, ApiError> {
        self.checked()?.release_pod(pod).await
    }

    async fn restore_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        self.checked()?.restore_pod(pod).await
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        self.checked()?.delete(kind, key, uid).await
    }

    async fn write_status(&self, update: &StatusUpdate) -> Result<StatusWrite, ApiError> {
        self.checked()?.write_status(update).await
    }

    async fn read_config(&self, config_map: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        self.checked()?.read_config(config_map).await
    }

    async fn write_config(
        &self,
        config_map: &ObjectKey,
        values: &[(&str, &str)],
        at: Timestamp,
    ) -> Result<(), ApiError> {
        self.checked()?.write_config(config_map, values, at).await
    }

    async fn post_event(&self, event: &Event, at: Timestamp) -> Result<(), ApiError> {
        self.checked()?.post_event(event, at).await
    }

    async fn repeat_event(&self, event: &Event, series: EventSeries, at: Timestamp) -> Result<(), ApiError> {
        self.checked()?.repeat_event(event, series, at).await
    }

    async fn read_lease(&self, key: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        self.checked()?.read_lease(key).await
    }

    async fn write_lease(&self, key: &ObjectKey, lease: &Lease) -> Result<(), ApiError> {
        self.checked()?.write_lease(key, lease).await
    }
}
