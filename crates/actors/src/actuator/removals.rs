//! Starts drains at the pace allowed, and keeps the taints of nodes in step with the plan.

use super::CloudActuator;
use crate::PaceSettings;
use crate::drain::{Drain, Job};
use crate::messages::{Abort, DeleteMachine, DrainEnded, DrainOutcome, Remove, Shutdown};
use actix::prelude::*;
use bellows_cloud::CloudError;
use bellows_cluster::live::NodeEdit;
use bellows_model::{InstanceState, Node, NodeFinder, Snapshot, Str, Timestamp, after, keys};
use bellows_plan::{DrainGraph, Removal};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// A node whose removal keeps failing waits twice as long each time, up to this many doublings.
const MAX_DOUBLINGS: u32 = 4;
const SHORTEST_DEFERRAL: Duration = Duration::from_secs(5);

struct Running {
    drain: Addr<Drain>,
    node: Arc<Node>,
    group: Str,
    evicts: bool,
}

#[derive(Default)]
pub(super) struct Removals {
    running: BTreeMap<Str, Running>,
    /// By group, or under `None` for all of them.
    cooldowns: BTreeMap<Option<Str>, Timestamp>,
    /// By node: how often its removal has failed, and when it may be tried again.
    failures: BTreeMap<Str, (u32, Timestamp)>,
    /// Nodes whose taints are being changed outside a drain.
    editing: BTreeSet<Str>,
    when_idle: Vec<oneshot::Sender<()>>,
}

impl Removals {
    pub fn draining(&self) -> BTreeSet<Str> {
        self.running.keys().cloned().collect()
    }

    pub fn cool_down(&mut self, group: &Str, length: Duration, pace: &PaceSettings, now: Timestamp) {
        let until = self.cooldowns.entry(pace.delays_are_local.then(|| group.clone())).or_insert(now);
        *until = after(now, length).max(*until);
    }

    fn cooldown(&self, group: &Str, now: Timestamp) -> Option<Timestamp> {
        [None, Some(group.clone())]
            .iter()
            .filter_map(|scope| self.cooldowns.get(scope).copied())
            .max()
            .filter(|until| *until > now)
    }

    pub fn cooldowns<'a>(&self, groups: impl Iterator<Item = &'a Str>, now: Timestamp) -> BTreeMap<Str, Timestamp> {
        groups.filter_map(|group| Some((group.clone(), self.cooldown(group, now)?))).collect()
    }

    pub fn deferred(&self) -> BTreeMap<Str, Timestamp> {
        self.failures.iter().map(|(node, (_, until))| (node.clone(), *until)).collect()
    }

    pub fn forget_departed(&mut self, snapshot: &Snapshot) {
        self.failures.retain(|node, _| snapshot.nodes.contains_key(node));
    }
}

impl Handler<Remove> for CloudActuator {
    type Result = ();

    fn handle(&mut self, Remove { epoch, snapshot, unneeded, due, graph }: Remove, ctx: &mut Context<Self>) {
        // A plan made before the last purchase or drain has not counted it.
        let Some(api) = self.api.clone().filter(|_| epoch == self.epoch && self.failure.is_none()) else { return };
        for (_, running) in self.removals.running.iter().filter(|(node, _)| !unneeded.contains(*node)) {
            running.drain.do_send(Abort::NeededAgain);
        }
        let now = (self.clock)();
        let mut started = Vec::new();
        for removal in due {
            let Some(node) = snapshot.nodes.get(&removal.node).filter(|it| self.may_start(&removal, it, &graph, now))
            else {
                continue;
            };
            tracing::info!(node = ?removal.node, group = ?removal.group, pods = removal.pods.len(), "removing a node");
            let (group, evicts) = (removal.group.clone(), !removal.pods.is_empty());
            let job = Job {
                removal,
                settings: self.settings.clone(),
                clock: self.clock.clone(),
                api: api.clone(),
                cache: self.cache.clone(),
                actuator: ctx.address(),
            };
            started.push(group.clone());
            self.removals.running.insert(
                node.name.clone(),
                Running { drain: Drain::new(job).start(), node: node.clone(), group, evicts },
            );
            self.epoch.removals += 1;
        }
        let pace = &self.settings.pace;
        started.iter().for_each(|group| self.removals.cool_down(group, pace.delay_after_delete, pace, now));
        self.update_soft_taints(&snapshot, &unneeded, ctx);
        self.publish();
    }
}

impl CloudActuator {
    fn may_start(&self, removal: &Removal, node: &Arc<Node>, graph: &DrainGraph, now: Timestamp) -> bool {
        let (pace, removals) = (&self.settings.pace, &self.removals);
        let running = || removals.running.values();
        let leaving = running().filter(|it| it.group == removal.group).count() as u32;
        !removals.running.contains_key(&node.name)
            && !removals.editing.contains(&node.name)
            && removals.running.len() < pace.max_removals
            && (removal.pods.is_empty() || running().filter(|it| it.evicts).count() < pace.max_drains)
            && removals.cooldown(&removal.group, now).is_none()
            && removals.failures.get(&node.name).is_none_or(|(_, until)| *until <= now)
            && !removals.running.keys().any(|other| graph.conflict(other, &node.name))
            && self.ledger.group(&removal.group).is_some_and(|it| it.target_size.saturating_sub(leaving) > it.min_size)
            && self.machine_of(&removal.group, node).is_some()
    }

    /// The id of a node's machine, if the cloud has it and will delete it.
    fn machine_of(&self, group: &str, node: &Arc<Node>) -> Option<Str> {
        let finder = NodeFinder::new(std::iter::once(node));
        let instance = self.ledger.group(group)?.instances.iter().find(|it| finder.node_of(it).is_some())?;
        matches!(instance.state, InstanceState::Alive | InstanceState::Failed(_)).then(|| instance.id.clone())
    }

    fn update_soft_taints(&mut self, snapshot: &Snapshot, unneeded: &BTreeSet<Str>, ctx: &mut Context<Self>) {
        let members = self.ledger.members(snapshot);
        let is_out_of_step = |node: &&Arc<Node>| node.has_taint(keys::CANDIDATE_TAINT) != unneeded.contains(&node.name);
        let mut nodes: Vec<_> =
            snapshot.nodes.values().filter(is_out_of_step).filter(|it| members.contains(&it.name)).collect();
        // Letting pods back onto a needed node matters more than steering them off an unneeded one.
        nodes.sort_by_key(|node| unneeded.contains(&node.name));
        for node in nodes.into_iter().take(self.settings.pace.max_soft_taints) {
            let mark = NodeEdit::MarkCandidate { at: (self.clock)() };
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
        let members = self.ledger.members(snapshot);
        for node in
            snapshot.nodes.values().filter(|it| it.has_taint(keys::DELETION_TAINT) && members.contains(&it.name))
        {
            if self.edit_idle_node(node, NodeEdit::Reopen, ctx) {
                tracing::info!(node = ?node.name, "lifting a deletion taint that no drain is behind");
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
        let Some(Running { group, .. }) = self.removals.running.remove(&node) else { return };
        let (pace, now) = (&self.settings.pace, (self.clock)());
        match &outcome {
            DrainOutcome::Deleted => tracing::info!(?node, ?group, "removed a node"),
            DrainOutcome::Aborted(why) => tracing::info!(?node, ?why, "called off a removal"),
            DrainOutcome::Undone(why) | DrainOutcome::Failed(why) => {
                tracing::warn!(?node, ?why, "undid a removal");
                let (count, until) = self.removals.failures.entry(node).or_insert((0, now));
                *until =
                    after(now, pace.delay_after_failure.max(SHORTEST_DEFERRAL) * 2u32.pow((*count).min(MAX_DOUBLINGS)));
                *count += 1;
            }
        }
        if matches!(outcome, DrainOutcome::Failed(_)) {
            self.removals.cool_down(&group, pace.delay_after_failure, pace, now);
        }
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
