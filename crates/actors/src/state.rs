//! Keeps what a restart needs in a versioned key of the status ConfigMap, and the status beside it.

use crate::Clock;
use crate::actuator::{LedgerState, RemovalsState};
use crate::estimator::Brake;
use crate::messages::{Flush, Remember};
use actix::prelude::*;
use bellows_cluster::live::ClusterApi;
use bellows_model::{ObjectKey, Str, Timestamp};
use bellows_plan::{LearnedTemplate, Nomination};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A later format takes a key of its own, so that no release overwrites what it cannot read.
const KEY: &str = "bellows.v1";
const SET_ASIDE_KEY: &str = "bellows.v1.unreadable";
/// A ConfigMap holds 1 MiB, which the state shares with the status and a copy set aside.
const MAX_BYTES: usize = 550_000;
const MAX_SET_ASIDE_BYTES: usize = 100_000;
const RETRY: Duration = Duration::from_secs(5);
const BETWEEN_WRITES: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stored {
    pub groups: BTreeMap<Str, LearnedTemplate>,
    pub ledger: LedgerState,
    pub removals: RemovalsState,
    /// By node: since when.
    pub unneeded: BTreeMap<Str, Timestamp>,
    pub expected: Vec<Nomination>,
    pub brake: Brake,
}

fn halve<K: Ord, V>(map: &mut BTreeMap<K, V>) {
    let keep = map.len() / 2;
    *map = std::mem::take(map).into_iter().take(keep).collect();
}

impl Stored {
    /// Sheds the largest part until the whole fits. Losing any of it only costs time or a machine.
    fn encode(mut self) -> String {
        fn size(part: &impl Serialize) -> usize {
            serde_json::to_vec(part).map_or(0, |json| json.len())
        }
        while size(&self) > MAX_BYTES {
            let sizes = [
                size(&self.expected),
                size(&self.unneeded),
                size(&self.brake),
                size(&self.removals),
                size(&self.ledger),
                size(&self.groups),
            ];
            match sizes.iter().position(|size| Some(size) == sizes.iter().max()) {
                Some(0) => self.expected.truncate(self.expected.len() / 2),
                Some(1) => halve(&mut self.unneeded),
                Some(2) => self.brake = Brake::default(),
                Some(3) => self.removals = RemovalsState::default(),
                Some(4) if self.ledger.launches.is_empty() => self.ledger = LedgerState::default(),
                Some(4) => halve(&mut self.ledger.launches),
                _ => halve(&mut self.groups),
            }
        }
        serde_json::to_string(&self).unwrap_or_default()
    }
}

#[derive(Clone)]
pub(crate) struct Shelf {
    pub api: Arc<dyn ClusterApi>,
    pub config_map: ObjectKey,
    pub is_writable: bool,
    pub clock: Clock,
}

impl Shelf {
    pub async fn load(&self) -> Stored {
        let mut values = loop {
            match self.api.read_config(&self.config_map).await {
                Ok(values) => break values,
                Err(error) if error.status == Some(403) => {
                    tracing::warn!(cause = ?error.to_string(), "starting without what earlier runs learned");
                    return Stored::default();
                }
                Err(error) => tracing::warn!(cause = ?error.to_string(), "waiting to read what earlier runs learned"),
            }
            tokio::time::sleep(RETRY).await;
        };
        let is_newer =
            |key: &&String| key.strip_prefix("bellows.v").and_then(|version| version.parse::<u32>().ok()) > Some(1);
        for key in values.keys().filter(is_newer) {
            tracing::warn!(config_map = %self.config_map, ?key, "state from a newer release is left as it is, and not used");
        }
        let Some(text) = values.remove(KEY) else { return Stored::default() };
        let error = match serde_json::from_str(&text) {
            Ok(stored) => return stored,
            Err(error) => error,
        };
        let copy = [(SET_ASIDE_KEY, &text[..text.floor_char_boundary(MAX_SET_ASIDE_BYTES)])];
        let is_kept = self.is_writable && self.api.write_config(&self.config_map, &copy, (self.clock)()).await.is_ok();
        let copy = is_kept.then_some(SET_ASIDE_KEY);
        tracing::warn!(config_map = %self.config_map, key = KEY, cause = ?error.to_string(), copy, "the stored state cannot be read");
        Stored::default()
    }
}

pub(crate) struct StateKeeper {
    /// `None` keeps everything in memory.
    shelf: Option<Shelf>,
    stored: Stored,
    status: Option<String>,
    is_saved: bool,
    /// Set while a write is due or has just been made.
    is_pausing: bool,
}

impl Actor for StateKeeper {
    type Context = Context<Self>;
}

impl StateKeeper {
    pub fn new(shelf: Option<Shelf>, stored: Stored) -> Self {
        Self { shelf: shelf.filter(|shelf| shelf.is_writable), stored, status: None, is_saved: true, is_pausing: false }
    }

    fn save_soon(&mut self, ctx: &mut Context<Self>) {
        if !self.is_saved && !std::mem::replace(&mut self.is_pausing, true) {
            ctx.notify(Flush);
        }
    }
}

impl Handler<Remember> for StateKeeper {
    type Result = ();

    fn handle(&mut self, part: Remember, ctx: &mut Context<Self>) {
        fn keeps<T: PartialEq>(known: &mut T, new: T) -> bool {
            std::mem::replace(known, new) == *known
        }
        let stored = &mut self.stored;
        self.is_saved &= match part {
            Remember::Growth { groups, expected, brake } => {
                keeps(&mut stored.groups, groups)
                    & keeps(&mut stored.expected, expected)
                    & keeps(&mut stored.brake, brake)
            }
            Remember::Cloud(ledger, removals) => {
                keeps(&mut stored.ledger, ledger) & keeps(&mut stored.removals, removals)
            }
            Remember::Unneeded(unneeded) => keeps(&mut stored.unneeded, unneeded),
            Remember::Status(status) => keeps(&mut self.status, Some(status)),
        };
        self.save_soon(ctx);
    }
}

impl Handler<Flush> for StateKeeper {
    /// Atomic, so that an older state can never be written over a newer one.
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) -> Self::Result {
        let work = self
            .shelf
            .clone()
            .filter(|_| !self.is_saved)
            .map(|shelf| (shelf, self.stored.clone().encode(), self.status.clone()));
        let save = async move {
            let Some((shelf, state, status)) = work else { return true };
            let values: Vec<_> =
                status.as_deref().map(|status| ("status", status)).into_iter().chain([(KEY, state.as_str())]).collect();
            let outcome = shelf.api.write_config(&shelf.config_map, &values, (shelf.clock)()).await;
            outcome
                .inspect_err(
                    |error| tracing::warn!(cause = ?error.to_string(), "the status and state are not stored yet"),
                )
                .is_ok()
        };
        AtomicResponse::new(Box::pin(save.into_actor(self).map(|is_saved, this, ctx| {
            this.is_saved = is_saved;
            ctx.run_later(if is_saved { BETWEEN_WRITES } else { RETRY * 2 }, |this, ctx| {
                this.is_pausing = false;
                this.save_soon(ctx);
            });
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../fixtures/state-v1.json");

    #[test]
    fn version_1_opens_whole() {
        let stored: Stored = serde_json::from_str(VERSION_1).unwrap();
        let rewritten: serde_json::Value = serde_json::from_str(&stored.encode()).unwrap();
        assert_eq!(rewritten, serde_json::from_str::<serde_json::Value>(VERSION_1).unwrap());
    }

    #[test]
    fn a_huge_cluster_still_fits_a_config_map_with_its_backoffs() {
        let mut stored: Stored = serde_json::from_str(VERSION_1).unwrap();
        let (memory, ledger) = (stored.groups["nvme"].clone(), stored.ledger.clone());
        stored.groups = (0..1000).map(|index| (format!("group-{index}").into(), memory.clone())).collect();
        stored.unneeded = (0..20_000).map(|index| (format!("node-{index}").into(), Timestamp::UNIX_EPOCH)).collect();
        let text = stored.encode();
        assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&text.len()));
        assert_eq!(serde_json::from_str::<Stored>(&text).unwrap().ledger, ledger);
    }
}
