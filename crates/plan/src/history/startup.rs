//! Follows each new node until it is initialized or its startup time runs out.

use crate::context::PlanningContext;
use crate::lifecycle::NodePhase;
use bellows_model::Str;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A node that was never initialized, and is not ready at the end of `--max-node-startup-time`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartupTimeout {
    pub group: Str,
    pub node: Str,
    /// A whole sentence, which names the node.
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq)]
struct StartingNode {
    uid: Str,
    why: String,
}

/// Invariants: both parts hold only nodes that were within their startup time in the latest round, which bounds
/// them, and no node is in both. Only `initialized` is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct StartupTracker {
    /// By uid, since a later instance can register under the same name.
    initialized: BTreeSet<Str>,
    /// By name.
    #[serde(skip)]
    starting: BTreeMap<Str, StartingNode>,
}

impl StartupTracker {
    pub fn observe(&mut self, context: &PlanningContext) -> Vec<StartupTimeout> {
        let earlier = std::mem::take(self);
        let mut timeouts = Vec::new();
        for existing in &context.existing_nodes {
            let node = &existing.node;
            let is_member = existing.membership.is_some();
            // Only a group makes promises, so a node that none has claimed yet cannot be said to lack nothing.
            let is_initialized = is_member && existing.phase == NodePhase::Initialized;
            // It started and failed before any round saw it as a member, as can happen while no replica leads.
            let started_unseen = is_member && node.has_turned_unready && !earlier.starting.contains_key(&node.name);
            if is_initialized || started_unseen || earlier.initialized.contains(&node.uid) {
                if !node.uid.is_empty() && context.rules_for_node(existing).is_within_startup_time(node) {
                    self.initialized.insert(node.uid.clone());
                }
            } else if let Some(why) = &existing.starting {
                self.starting.insert(node.name.clone(), StartingNode { uid: node.uid.clone(), why: why.clone() });
            } else if existing.phase == NodePhase::Unready
                && let Some(membership) = &existing.membership
                && let Some(starting) = earlier.starting.get(&node.name)
                && starting.uid == node.uid
            {
                timeouts.push(StartupTimeout {
                    group: context.groups[membership.group].spec.name.clone(),
                    node: node.name.clone(),
                    cause: format!("node {} did not start in time: {}", node.name, starting.why),
                });
            }
        }
        timeouts
    }

    pub fn initialized(&self) -> &BTreeSet<Str> {
        &self.initialized
    }

    pub fn initialized_mut(&mut self) -> &mut BTreeSet<Str> {
        &mut self.initialized
    }

    pub fn has_nothing_to_store(&self) -> bool {
        self.initialized.is_empty()
    }

    pub fn to_stored(&self) -> Self {
        Self { initialized: self.initialized.clone(), starting: BTreeMap::new() }
    }
}
