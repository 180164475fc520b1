//! Backs off a gang that has its nodes and that its scheduler still refuses, as when its queue is over its quota.
//!
//! Its members would keep those nodes for as long as they are pending. During the backoff they keep none and get none.

use super::HistorySettings;
use super::futile::backoff_policy;
use crate::ExponentialBackoff;
use crate::up::PendingGang;
use bellows_model::{AtomicSetId, Str, Timestamp, elapsed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Lower than for a pod, since nothing shows that a queue's quota has come free, and only new nodes can try that.
const MAX_BACKOFF_FACTOR: u32 = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Refusal {
    /// See [`PendingGang::state`]. Once that changes, the scheduler may well decide otherwise.
    state: Str,
    /// Since when it has held idle nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backoff: Option<ExponentialBackoff>,
}

/// Its serde names are a stored format. Invariant: each gang had pending members in the latest round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RefusedGangs(BTreeMap<AtomicSetId, Refusal>);

impl RefusedGangs {
    pub fn observe(&mut self, gangs: &[PendingGang], settings: &HistorySettings, now: Timestamp) {
        let mut earlier = std::mem::take(&mut self.0);
        for gang in gangs {
            let mut refusal = match earlier.remove(&gang.id) {
                Some(refusal) if refusal.state == gang.state => refusal,
                _ => Refusal { state: gang.state.clone(), since: None, backoff: None },
            };
            if !gang.holds_idle_nodes {
                refusal.since = None;
            } else if elapsed(*refusal.since.get_or_insert(now), now) >= settings.disagreement_timeout {
                let mut policy = backoff_policy(settings.futile_scale_up_backoff);
                policy.max = policy.initial.saturating_mul(MAX_BACKOFF_FACTOR);
                refusal.backoff = Some(ExponentialBackoff::after_failure(refusal.backoff.as_ref(), &policy, "", now));
                refusal.since = None;
            }
            if refusal.since.is_some() || refusal.backoff.is_some() {
                self.0.insert(gang.id.clone(), refusal);
            }
        }
    }

    /// Each with the text that a plan gives for it.
    pub fn backed_off(&self, now: Timestamp) -> BTreeMap<AtomicSetId, String> {
        let mut backed_off = BTreeMap::new();
        for (id, refusal) in &self.0 {
            if let Some(backoff) = refusal.backoff.as_ref().filter(|backoff| backoff.is_active(now)) {
                let until = backoff.until().strftime("%FT%TZ");
                let why = format!(
                    "{id} had room on ready nodes and its scheduler did not place it, as when a queue is over its \
                     quota; no node is kept or added for it until {until}"
                );
                backed_off.insert(id.clone(), why);
            }
        }
        backed_off
    }

    /// The first `most` of them.
    pub fn truncated(&self, most: usize) -> Self {
        Self(self.0.iter().take(most).map(|(id, refusal)| (id.clone(), refusal.clone())).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
