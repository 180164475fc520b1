//! What the new nodes of a group have shown of its present revision, and so how its drifted nodes may be replaced.

use super::DisruptionPolicy;
use super::active_replacement::{ActiveReplacement, ReplacementOutcome};
use crate::ExponentialBackoff;
use bellows_model::{Snapshot, Str, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Its serde names are a stored format. A new revision of the group starts a new one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct DriftRollout {
    pub revision: Str,
    /// A new node has taken a drifted one's pods. Until then the group's drifted nodes are replaced one at a time.
    pub is_proven: bool,
    /// The nodes that replacements launched from this revision within the last hour.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub new_nodes: BTreeSet<Str>,
    /// After a new node has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<ExponentialBackoff>,
    /// A new node that counts as drifted itself. Every further one would too, so the replacements would have no end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drifted_new_node: Option<Str>,
}

impl DriftRollout {
    pub fn of_revision(revision: &Str) -> Self {
        Self { revision: revision.clone(), ..Self::default() }
    }

    pub fn record_failure(&mut self, cause: &str, policy: &DisruptionPolicy, now: Timestamp) {
        self.is_proven = false;
        self.backoff =
            Some(ExponentialBackoff::after_failure(self.backoff.as_ref(), &policy.drift_backoff(), cause, now));
    }

    /// A replacement that launched a node from this revision has ended.
    pub fn record_result(
        &mut self,
        replacement: &ActiveReplacement,
        outcome: ReplacementOutcome,
        snapshot: &Snapshot,
        policy: &DisruptionPolicy,
        now: Timestamp,
    ) {
        if let Some(node) = replacement.node_without_ready_pods(snapshot) {
            self.record_failure(&format!("no pod has turned ready on its new node {node}"), policy, now);
        } else if outcome == ReplacementOutcome::Saved && replacement.has_ready_pod_on_new_node(snapshot) {
            self.is_proven = true;
        }
    }

    /// A clause that starts with "until".
    pub fn why_stopped(&self, now: Timestamp) -> Option<String> {
        if let Some(node) = &self.drifted_new_node {
            return Some(format!("until the group changes again, since its new node {node} counts as drifted too"));
        }
        let backoff = self.backoff.as_ref().filter(|backoff| backoff.is_active(now))?;
        Some(format!("until {} or until the group changes: {}", backoff.until().strftime("%FT%TZ"), backoff.cause()))
    }
}
