//! Stores what a restart needs in a versioned key of the status ConfigMap.

use crate::messages::{Flush, Recall, Remember};
use actix::prelude::*;
use bellows_cluster::live::ClusterApi;
use bellows_model::{ObjectKey, Str};
use bellows_plan::GroupMemory;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A later format takes a key of its own, so that no release overwrites what it cannot read.
const KEY: &str = "bellows.v1";
const SET_ASIDE_KEY: &str = "bellows.v1.unreadable";
/// A ConfigMap holds 1 MiB, and other keys need room too.
const MAX_BYTES: usize = 700_000;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    groups: BTreeMap<Str, GroupMemory>,
}

impl Stored {
    /// Leaves out the last groups if it must. They are learned again when they next have a member.
    fn encode(mut self) -> String {
        loop {
            let text = serde_json::to_string(&self).unwrap_or_default();
            if text.len() <= MAX_BYTES {
                return text;
            }
            let keep = self.groups.len() * MAX_BYTES / text.len();
            tracing::warn!(groups = keep, "what is known of the groups is too large to store whole");
            self.groups = self.groups.into_iter().take(keep).collect();
        }
    }
}

#[derive(Clone)]
pub(crate) struct Shelf {
    pub api: Arc<dyn ClusterApi>,
    pub config_map: ObjectKey,
    pub is_writable: bool,
}

impl Shelf {
    async fn load(&self) -> Stored {
        let text = loop {
            match self.api.read_config_value(&self.config_map, KEY).await {
                Ok(Some(text)) => break text,
                Ok(None) => return Stored::default(),
                Err(error) if error.status == Some(403) => {
                    tracing::warn!(cause = ?error.to_string(), "starting without what earlier runs learned");
                    return Stored::default();
                }
                Err(error) => tracing::warn!(cause = ?error.to_string(), "waiting to read what earlier runs learned"),
            }
            tokio::time::sleep(RETRY).await;
        };
        let error = match serde_json::from_str(&text) {
            Ok(stored) => return stored,
            Err(error) => error,
        };
        let is_kept =
            self.is_writable && self.api.write_config_value(&self.config_map, SET_ASIDE_KEY, &text).await.is_ok();
        let copy = is_kept.then_some(SET_ASIDE_KEY);
        tracing::warn!(config_map = %self.config_map, key = KEY, cause = ?error.to_string(), copy, "the stored state cannot be read");
        Stored::default()
    }
}

pub(crate) struct StateKeeper {
    /// `None` keeps everything in memory.
    pub shelf: Option<Shelf>,
    pub unsaved: Option<BTreeMap<Str, GroupMemory>>,
}

impl Actor for StateKeeper {
    type Context = Context<Self>;
}

impl Handler<Recall> for StateKeeper {
    type Result = ResponseFuture<BTreeMap<Str, GroupMemory>>;

    fn handle(&mut self, _: Recall, _: &mut Context<Self>) -> Self::Result {
        let shelf = self.shelf.clone();
        Box::pin(async move {
            match shelf {
                Some(shelf) => shelf.load().await.groups,
                None => BTreeMap::new(),
            }
        })
    }
}

impl Handler<Remember> for StateKeeper {
    type Result = ();

    fn handle(&mut self, Remember(groups): Remember, ctx: &mut Context<Self>) {
        if self.unsaved.replace(groups).is_none() {
            ctx.notify(Flush);
        }
    }
}

impl Handler<Flush> for StateKeeper {
    /// Atomic, so that an older state can never be written over a newer one.
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) -> Self::Result {
        let work = self.shelf.clone().filter(|shelf| shelf.is_writable).zip(self.unsaved.take());
        let save = async move {
            let (shelf, groups) = work?;
            let text = Stored { groups: groups.clone() }.encode();
            let error = shelf.api.write_config_value(&shelf.config_map, KEY, &text).await.err()?;
            tracing::warn!(cause = ?error.to_string(), "what was learned of the groups is not stored yet");
            Some(groups)
        };
        AtomicResponse::new(Box::pin(save.into_actor(self).map(|unsaved, this, ctx| {
            this.unsaved = unsaved;
            if this.unsaved.is_some() {
                ctx.notify_later(Flush, RETRY * 6);
            }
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
    fn too_many_groups_still_fit_a_config_map() {
        let memory = serde_json::from_str::<Stored>(VERSION_1).unwrap().groups.into_values().next().unwrap();
        let text =
            Stored { groups: (0..3000).map(|index| (format!("g{index}").into(), memory.clone())).collect() }.encode();
        assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&text.len()));
        assert!(serde_json::from_str::<Stored>(&text).is_ok());
    }
}
