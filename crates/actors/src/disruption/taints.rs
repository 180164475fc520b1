//! Keeps the taints of nodes that have no disruption in step with the plan.

use super::{ApplyScaleDown, DisruptionController};
use crate::actuation::{ActuationEvent, NodeRef};
use crate::cache::RoundWanted;
use actix::prelude::*;
use bellows_cluster::live::NodeEdit;
use bellows_model::{InstanceState, Node, NodesByInstance, Str, keys};
use bellows_plan::NodeGroupsState;
use bellows_plan::disruption::INHERITED_TAINT_GRACE;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct IdleNodeTaints {
    /// Nodes with an edit in flight. No disruption starts on one, since the two writes could land in either order.
    editing: BTreeSet<Str>,
    /// Nodes whose last edit failed.
    failing: BTreeSet<Str>,
    /// By node: since when it has had the deletion taint with no disruption behind it.
    orphaned_since: BTreeMap<Str, Instant>,
}

impl IdleNodeTaints {
    pub fn is_editing(&self, node: &Str) -> bool {
        self.editing.contains(node)
    }
}

impl DisruptionController {
    pub(super) fn update_idle_taints(&mut self, plan: &ApplyScaleDown, ctx: &mut Context<Self>) {
        self.idle_taints.failing.retain(|node| plan.snapshot.nodes.contains_key(node));
        self.lift_orphaned_taints(plan, ctx);
        self.update_soft_taints(plan, ctx);
    }

    /// Under `--consolidate`, a node that evicted pods have to be steered away from, and are not yet. One that cannot be
    /// edited is left out, or it would hold every drain for good.
    pub(super) fn node_awaiting_soft_taint<'a>(&self, plan: &'a ApplyScaleDown) -> Option<&'a Str> {
        let options = &self.policy.options.consolidation;
        if !options.enabled || !options.uses_soft_taints || self.checker.is_none() {
            return None;
        }
        let unneeded = plan.unneeded_since.keys().filter_map(|name| plan.snapshot.nodes.get(name));
        let untainted = unneeded.filter(|node| {
            !node.has_taint(keys::CANDIDATE_TAINT)
                && !self.has_disruption(&node.name)
                && !self.idle_taints.failing.contains(&node.name)
        });
        running_members(untainted.collect(), &plan.cloud.groups).first().map(|node| &node.name)
    }

    /// An unneeded node gets a `PreferNoSchedule` taint, so that new pods go elsewhere while its timer runs.
    fn update_soft_taints(&mut self, plan: &ApplyScaleDown, ctx: &mut Context<Self>) {
        let wants_taint =
            |node: &Node| plan.unneeded_since.contains_key(&node.name) || plan.soft_tainted.contains(&node.name);
        let out_of_step = plan.snapshot.nodes.values().filter(|node| {
            node.has_taint(keys::CANDIDATE_TAINT) != wants_taint(node) && !self.has_disruption(&node.name)
        });
        let mut nodes = running_members(out_of_step.collect(), &plan.cloud.groups);
        // Letting pods back onto a needed node matters more than steering them off an unneeded one.
        // Those that keep failing come last, so that they hold up no others.
        nodes.sort_by_key(|node| (self.idle_taints.failing.contains(&node.name), wants_taint(node)));
        for node in nodes.into_iter().take(self.policy.scale_down.max_soft_taints) {
            let edit = if wants_taint(node) {
                NodeEdit::MarkCandidate { at: self.runtime.now() }
            } else {
                NodeEdit::UnmarkCandidate
            };
            self.edit_idle_node(node, edit, ctx);
        }
    }

    /// Such a taint is left by upstream, by a leader that could not store its state, or by a rollback that failed.
    fn lift_orphaned_taints(&mut self, plan: &ApplyScaleDown, ctx: &mut Context<Self>) {
        let earlier = std::mem::take(&mut self.idle_taints.orphaned_since);
        let tainted = plan.snapshot.nodes.values().filter(|node| node.has_taint(keys::DELETION_TAINT));
        let orphaned = tainted.filter(|node| !self.has_disruption(&node.name)).collect();
        for node in running_members(orphaned, &plan.cloud.groups) {
            let since = earlier.get(&node.name).copied().unwrap_or_else(Instant::now);
            self.idle_taints.orphaned_since.insert(node.name.clone(), since);
            if since.elapsed() >= INHERITED_TAINT_GRACE {
                // Upstream ran with the same flags, so with this one off a cordon is someone else's.
                let edit = if self.policy.drain.cordon { NodeEdit::ReopenAfterUpstream } else { NodeEdit::Reopen };
                self.edit_idle_node(node, edit, ctx);
            }
        }
    }

    fn edit_idle_node(&mut self, node: &Node, edit: NodeEdit, ctx: &mut Context<Self>) {
        let Some(api) = self.checker.as_ref().map(|checker| checker.api.clone()) else { return };
        if !self.idle_taints.editing.insert(node.name.clone()) {
            return;
        }
        let node = NodeRef { name: node.name.clone(), uid: node.uid.clone() };
        let target = node.clone();
        let edited = async move { api.edit_node(&target.name, &target.uid, edit).await };
        ctx.spawn(edited.into_actor(self).map(move |result, this, _| {
            this.idle_taints.editing.remove(&node.name);
            this.idle_taints.failing.remove(&node.name);
            match result {
                Err(error) => {
                    this.idle_taints.failing.insert(node.name.clone());
                    tracing::warn!(node = ?node.name, cause = ?error.to_string(), "a node's taints were not updated");
                }
                Ok(()) if matches!(edit, NodeEdit::Reopen | NodeEdit::ReopenAfterUpstream) => {
                    tracing::info!(node = ?node.name, "lifted a deletion taint that had no removal behind it");
                    this.idle_taints.orphaned_since.remove(&node.name);
                    this.peers.reporter.do_send(ActuationEvent::OrphanedTaintLifted { node });
                }
                // Drains wait for the soft taints.
                Ok(()) if this.policy.options.consolidation.enabled => {
                    this.peers.cache.do_send(RoundWanted { at_once: false });
                }
                Ok(()) => {}
            }
        }));
    }
}

/// Those of `nodes` that belong to a readable group and whose instances are not being deleted.
fn running_members<'a>(nodes: Vec<&'a Arc<Node>>, groups: &NodeGroupsState) -> Vec<&'a Arc<Node>> {
    if nodes.is_empty() {
        return nodes;
    }
    let by_instance = NodesByInstance::new(nodes.iter().copied());
    let readable = groups.groups.iter().filter(|group| group.read_failure.is_none());
    let running =
        readable.flat_map(|group| &group.instances).filter(|instance| instance.state != InstanceState::Deleting);
    running.filter_map(|instance| by_instance.node_of(instance)).collect()
}
