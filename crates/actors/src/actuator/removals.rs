//! Starts drains at the pace allowed, and keeps the taints of nodes in step with the plan.

use super::CloudActuator;
use crate::drain::{Drain, Job, ORPHAN_PATIENCE};
use crate::happening::Happening;
use crate::messages::{Abandon, Abort, DeleteMachine, DrainEnded, DrainOutcome, Lingering, Remove, Shutdown};
use actix::prelude::*;
use bellows_cloud::CloudError;
use bellows_cluster::live::NodeEdit;
use bellows_model::{InstanceState, Node, NodesByInstance, ObjectKey, Snapshot, Str, Timestamp, keys};
use bellows_plan::{DrainGraph, Removal};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::oneshot;
use tokio::time::Instant;

struct Running {
    drain: Addr<Drain>,
    node: Arc<Node>,
    group: Str,
    workloads: BTreeSet<ObjectKey>,
    started: Instant,
    is_lingering: bool,
}

#[derive(Default)]
pub(super) struct Removals {
    running: BTreeMap<Str, Running>,
    /// Nodes whose taints are being changed outside a drain.
    editing: BTreeSet<Str>,
    /// Since when each node has had a deletion taint with no drain behind it.
    orphans: BTreeMap<Str, Instant>,
    when_idle: Vec<oneshot::Sender<()>>,
}

impl Removals {
    pub fn draining(&self) -> BTreeSet<Str> {
        self.running.keys().cloned().collect()
    }
}

impl Handler<Remove> for CloudActuator {
    type Result = ();

    fn handle(
        &mut self,
        Remove { epoch, snapshot, unneeded, steered, due, graph, spent_groups }: Remove,
        ctx: &mut Context<Self>,
    ) {
        // A plan made before the last purchase or drain has not counted it.
        let Some(api) = self.api.clone().filter(|_| epoch == self.epoch && self.failure.is_none()) else { return };
        for (_, running) in self.removals.running.iter().filter(|(node, _)| !unneeded.contains(*node)) {
            running.drain.do_send(Abort::NeededAgain);
        }
        let now = (self.env.clock)();
        let mut started = Vec::new();
        for removal in due {
            let Some(node) = snapshot.nodes.get(&removal.node).filter(|it| self.may_start(&removal, it, &graph, now))
            else {
                continue;
            };
            tracing::info!(node = ?removal.node, group = ?removal.group, pods = removal.pods.len(), "removing a node");
            self.links.reporter.do_send(Happening::DrainStarted { node: node.clone(), pods: removal.pods.len() });
            self.pacing.note_evictions(&removal.workloads, now);
            let (group, workloads) = (removal.group.clone(), removal.workloads.clone());
            let job = Job {
                removal,
                was_tainted: node.has_taint(keys::DELETION_TAINT),
                env: self.env.clone(),
                reporter: self.links.reporter.clone(),
                api: api.clone(),
                cache: self.links.cache.clone(),
                actuator: ctx.address(),
            };
            started.push(group.clone());
            self.removals.running.insert(
                node.name.clone(),
                Running {
                    drain: Drain::new(job).start(),
                    node: node.clone(),
                    group,
                    workloads,
                    started: Instant::now(),
                    is_lingering: false,
                },
            );
            self.epoch.removals += 1;
        }
        let pace = &self.env.settings.pace;
        started.iter().for_each(|group| self.pacing.cool_down(group, pace.delay_after_delete, pace, now));
        self.update_soft_taints(&snapshot, &(&unneeded | &steered), ctx);
        spent_groups.into_iter().for_each(|group| self.delete_group(group, ctx));
        self.publish();
    }
}

impl CloudActuator {
    fn may_start(&self, removal: &Removal, node: &Arc<Node>, graph: &DrainGraph, now: Timestamp) -> bool {
        let (pace, removals) = (&self.env.settings.pace, &self.removals);
        let running = || removals.running.values();
        let active = || running().filter(|it| !it.is_lingering);
        let leaving = running().filter(|it| it.group == removal.group).count() as u32;
        !removals.running.contains_key(&node.name)
            && !removals.editing.contains(&node.name)
            && active().count() < pace.max_removals.min(self.ledger.terms.max_removals.unwrap_or(usize::MAX))
            && (removal.pods.is_empty() || active().filter(|it| !it.workloads.is_empty()).count() < pace.max_drains)
            && self.pacing.allows(&removal.group, &node.name, now)
            && !removals.running.keys().any(|other| graph.conflict(other, &node.name))
            && self.ledger.group(&removal.group).is_some_and(|it| it.target_size.saturating_sub(leaving) > it.min_size)
            && self.machine_of(&removal.group, node).is_some()
    }

    /// The id of a node's machine, if the cloud has it and will delete it.
    fn machine_of(&self, group: &str, node: &Arc<Node>) -> Option<Str> {
        let finder = NodesByInstance::new(std::iter::once(node));
        let instance = self
            .ledger
            .group(group)
            .filter(|it| it.no_removal.is_none())?
            .instances
            .iter()
            .find(|it| finder.node_of(it).is_some())?;
        matches!(instance.state, InstanceState::Alive | InstanceState::Failed(_)).then(|| instance.id.clone())
    }

    fn update_soft_taints(&mut self, snapshot: &Snapshot, unneeded: &BTreeSet<Str>, ctx: &mut Context<Self>) {
        let is_out_of_step = |node: &&Arc<Node>| node.has_taint(keys::CANDIDATE_TAINT) != unneeded.contains(&node.name);
        let mut nodes: Vec<_> = self.ledger.members_among(snapshot.nodes.values().filter(is_out_of_step));
        // Letting pods back onto a needed node matters more than steering them off an unneeded one.
        nodes.sort_by_key(|node| unneeded.contains(&node.name));
        for node in nodes.into_iter().take(self.env.settings.pace.max_soft_taints) {
            let mark = NodeEdit::MarkCandidate { at: (self.env.clock)() };
            self.edit_idle_node(
                node,
                if unneeded.contains(&node.name) { mark } else { NodeEdit::UnmarkCandidate },
                ctx,
            );
        }
    }

    /// Reopens nodes that are tainted for deletion with no drain behind it: an earlier run was
    /// killed, an undo did not get through, or a deletion of unknown outcome did not happen.
    pub(super) fn lift_orphaned_taints(&mut self, snapshot: &Snapshot, ctx: &mut Context<Self>) {
        let before = std::mem::take(&mut self.removals.orphans);
        let is_orphan =
            |node: &&Arc<Node>| node.has_taint(keys::DELETION_TAINT) && !self.removals.running.contains_key(&node.name);
        for node in self.ledger.members_among(snapshot.nodes.values().filter(is_orphan)) {
            let since = before.get(&node.name).copied().unwrap_or_else(Instant::now);
            self.removals.orphans.insert(node.name.clone(), since);
            if since.elapsed() >= ORPHAN_PATIENCE && self.edit_idle_node(node, NodeEdit::Reopen, ctx) {
                tracing::info!(node = ?node.name, "lifting a deletion taint that no drain is behind");
                self.links.reporter.do_send(Happening::TaintLifted { node: node.clone() });
            }
        }
    }

    /// Returns whether the edit was begun. It is not while a drain or another edit has the node.
    fn edit_idle_node(&mut self, node: &Arc<Node>, edit: NodeEdit, ctx: &mut Context<Self>) -> bool {
        let Some(api) = self.api.clone() else { return false };
        if self.removals.running.contains_key(&node.name) || !self.removals.editing.insert(node.name.clone()) {
            return false;
        }
        let node = node.clone();
        let edited = async move { (api.edit_node(&node.name, &node.uid, edit).await, node) };
        ctx.spawn(edited.into_actor(self).map(|(outcome, node), this, _| {
            this.removals.editing.remove(&node.name);
            if let Err(error) = outcome {
                tracing::warn!(cause = ?error.to_string(), "a node's taints were not updated");
            }
        }));
        true
    }
}

impl Handler<DeleteMachine> for CloudActuator {
    type Result = ResponseActFuture<Self, Result<(), CloudError>>;

    fn handle(&mut self, DeleteMachine(removal): DeleteMachine, _: &mut Context<Self>) -> Self::Result {
        let running = self.removals.running.get(&removal.node).filter(|_| self.failure.is_none());
        let is_above_minimum =
            self.ledger.group(&removal.group).is_some_and(|group| group.target_size > group.min_size);
        match running.and_then(|it| self.machine_of(&it.group, &it.node)).filter(|_| is_above_minimum) {
            Some(machine) => self.delete_instance(removal.group, machine),
            None => Box::pin(fut::ready(Err(CloudError::Refused("the group has changed, or cannot be read".into())))),
        }
    }
}

impl Handler<DrainEnded> for CloudActuator {
    type Result = ();

    fn handle(&mut self, DrainEnded { node, outcome }: DrainEnded, _: &mut Context<Self>) {
        let Some(Running { group, node: object, workloads, started, .. }) = self.removals.running.remove(&node) else {
            return;
        };
        let (pace, now) = (&self.env.settings.pace, (self.env.clock)());
        match &outcome {
            DrainOutcome::Deleted => tracing::info!(?node, ?group, "removed a node"),
            DrainOutcome::Aborted(why) => tracing::info!(?node, ?why, "called off a removal"),
            DrainOutcome::Undone(why) | DrainOutcome::Failed(why) => {
                tracing::warn!(?node, ?why, "undid a removal");
                self.pacing.note_failure(node, pace, now);
            }
        }
        if matches!(outcome, DrainOutcome::Failed(_)) {
            self.pacing.cool_down(&group, pace.delay_after_failure, pace, now);
        }
        self.links.reporter.do_send(Happening::DrainEnded {
            node: object,
            was_empty: workloads.is_empty(),
            outcome,
            took: started.elapsed(),
        });
        if self.removals.running.is_empty() {
            self.removals.when_idle.clear();
        }
        self.publish();
    }
}

impl Handler<Shutdown> for CloudActuator {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Shutdown, _: &mut Context<Self>) -> Self::Result {
        self.api = None;
        self.removals.running.values().for_each(|running| running.drain.do_send(Abort::Shutdown));
        let (sender, idle) = oneshot::channel();
        self.removals.when_idle.extend((!self.removals.running.is_empty()).then_some(sender));
        // Dropping the sender is the signal.
        Box::pin(async move { idle.await.unwrap_or_default() })
    }
}

impl Handler<Lingering> for CloudActuator {
    type Result = ();

    fn handle(&mut self, Lingering(node): Lingering, _: &mut Context<Self>) {
        self.removals.running.entry(node).and_modify(|running| running.is_lingering = true);
    }
}

impl Handler<Abandon> for CloudActuator {
    type Result = ();

    fn handle(&mut self, _: Abandon, ctx: &mut Context<Self>) {
        self.api = None;
        self.removals.running.values().for_each(|running| running.drain.do_send(Abandon));
        ctx.stop();
    }
}
