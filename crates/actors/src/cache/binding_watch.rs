//! Checks each watch event for a sign that the scheduler has chosen a node under disruption.
//!
//! Such a sign can come and go between two live checks, and only the cache sees every event.

use super::ClusterCache;
use actix::prelude::*;
use bellows_model::{Object, Snapshot, Str};
use bellows_plan::Removal;
use std::collections::BTreeMap;

/// Invariant: each node in `evidence` is in `removals`.
#[derive(Default)]
pub(super) struct BindingWatch {
    removals: BTreeMap<Str, Removal>,
    /// By node: the first sign that was seen.
    pub evidence: BTreeMap<Str, String>,
}

impl BindingWatch {
    /// `before` does not have the update yet.
    pub fn check(&mut self, update: &Object, before: &Snapshot) {
        for (node, removal) in &self.removals {
            if let Some(evidence) = removal.binding_evidence(update, before) {
                self.evidence.entry(node.clone()).or_insert(evidence);
            }
        }
    }
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct WatchForBindings(pub Removal);

impl Handler<WatchForBindings> for ClusterCache {
    type Result = ();

    fn handle(&mut self, WatchForBindings(removal): WatchForBindings, _: &mut Context<Self>) {
        self.bindings.removals.insert(removal.node.clone(), removal);
    }
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct StopWatchingForBindings(pub Str);

impl Handler<StopWatchingForBindings> for ClusterCache {
    type Result = ();

    fn handle(&mut self, StopWatchingForBindings(node): StopWatchingForBindings, _: &mut Context<Self>) {
        self.bindings.removals.remove(&node);
        self.bindings.evidence.remove(&node);
    }
}
