//! Reads and writes the status ConfigMap, which holds the stored state beside upstream's `status` key.

use super::PersistedState;
use crate::Clock;
use bellows_cluster::live::{ApiError, ClusterApi};
use bellows_model::ObjectKey;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A format that older releases cannot read takes a key of its own, so that no release overwrites what it cannot read.
const KEY: &str = "bellows.v1";
const SET_ASIDE_KEY: &str = "bellows.v1.unreadable";
/// Enough to see what went wrong, and small enough to leave space for the state and the status.
const MAX_SET_ASIDE_BYTES: usize = 100_000;
/// Nothing is planned until the state has been read, so a failed read is soon repeated.
const READ_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct ConfigMapStore {
    pub api: Arc<dyn ClusterApi>,
    pub config_map: ObjectKey,
    /// False in a dry run.
    pub is_writable: bool,
    pub clock: Clock,
}

impl ConfigMapStore {
    /// Waits until the ConfigMap can be read: acting without the state would repeat failed scale-ups, and the
    /// first write would erase it. `report` is told what stands in the way, and `None` once nothing does.
    pub async fn load(&self, report: impl Fn(Option<String>)) -> PersistedState {
        let mut logged = None;
        let values = loop {
            let error = match self.api.read_config(&self.config_map).await {
                Ok(values) => break values,
                Err(error) => error,
            };
            let cause = error.to_string();
            // A dry run can lose nothing, and its role need not cover the ConfigMap.
            if !self.is_writable && error.status == Some(403) {
                tracing::warn!(?cause, "starting without the stored state");
                break BTreeMap::new();
            }
            report(Some(format!("the stored state cannot be read: {cause}")));
            if logged.as_ref() != Some(&cause) {
                tracing::warn!(
                    ?cause,
                    "waiting to read the stored state; --write-status-configmap=false does without it"
                );
                logged = Some(cause);
            }
            tokio::time::sleep(READ_RETRY).await;
        };
        report(None);
        self.decode(values).await
    }

    async fn decode(&self, mut values: BTreeMap<String, String>) -> PersistedState {
        for key in values.keys() {
            let version: Option<u32> = key.strip_prefix("bellows.v").and_then(|version| version.parse().ok());
            if version > Some(1) {
                tracing::warn!(config_map = %self.config_map, ?key, "state from a newer release is left as it is, and not used");
            }
        }
        let Some(text) = values.remove(KEY) else { return PersistedState::default() };
        let error = match serde_json::from_str(&text) {
            Ok(state) => return state,
            Err(error) => error,
        };
        let start = &text[..text.floor_char_boundary(MAX_SET_ASIDE_BYTES)];
        let is_copied = self.is_writable && self.write(&[(SET_ASIDE_KEY, start)]).await.is_ok();
        let copy = is_copied.then_some(SET_ASIDE_KEY);
        tracing::warn!(config_map = %self.config_map, key = KEY, cause = ?error.to_string(), copy, "the stored state cannot be read");
        PersistedState::default()
    }

    pub(super) async fn save(&self, state: &str, status: Option<&str>) -> Result<(), ApiError> {
        let mut values = vec![(KEY, state)];
        values.extend(status.map(|status| ("status", status)));
        self.write(&values).await
    }

    async fn write(&self, values: &[(&str, &str)]) -> Result<(), ApiError> {
        self.api.write_config(&self.config_map, values, (self.clock)()).await
    }
}
