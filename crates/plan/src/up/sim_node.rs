//! The three kinds of node in the simulation: existing, upcoming and planned.

use super::ids::TemplateId;
use crate::NodeRequest;
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::{Group, GroupId};
use bellows_fit::{Checkpoint, NodeId, PodId};
use bellows_model::{LaunchId, Str};

/// What a node of the simulation stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SimNode<'a> {
    /// It has registered, though it may still be starting.
    Existing(&'a ExistingNode),
    /// Its group's target size includes it, but it has not registered.
    Upcoming(&'a FutureNode),
    /// This plan adds it.
    Planned(&'a FutureNode),
}

/// A simulated node that was built from a template.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FutureNode {
    pub id: NodeId,
    pub template: TemplateId,
    pub zone: ZoneCertainty,
    /// The launch that will become this node. `None` for a planned node, and where no launch is on record.
    pub launch: Option<LaunchId>,
}

/// Whether a future node will really be in the zone of its template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZoneCertainty {
    Certain,
    /// The cloud picks the zone. Only pods that fit in each of the group's zones may use the node.
    Guessed,
    /// The cloud picks the zone, and pods that need this one use the node all the same, as they have no better option.
    /// A wrong guess wastes the node, so a group has at most one such node at a time.
    Speculative,
}

/// The simulated nodes that have not registered.
///
/// Invariants: both lists are sorted by id, and every node of the simulation is an existing node, is in one of these
/// lists, has been removed, is a trial node that is about to be rolled back, or is added by a step of consolidation.
#[derive(Debug, Default)]
pub(crate) struct FutureNodes {
    pub upcoming: Vec<FutureNode>,
    pub planned: Vec<FutureNode>,
}

impl FutureNodes {
    pub fn iter(&self) -> impl Iterator<Item = &FutureNode> {
        self.upcoming.iter().chain(&self.planned)
    }
}

/// A point to which the simulation and its future nodes can be rolled back together.
#[derive(Clone, Copy, Debug)]
pub(super) struct ContextCheckpoint {
    sim: Checkpoint,
    upcoming: usize,
    planned: usize,
}

/// Looks a node up in a list that is sorted by id.
pub(super) fn find_node(nodes: &[FutureNode], id: NodeId) -> Option<&FutureNode> {
    let position = nodes.binary_search_by_key(&id, |node| node.id).ok()?;
    Some(&nodes[position])
}

impl PlanningContext {
    /// `None` for a trial node, and for a planned node that was dropped again.
    pub(crate) fn sim_node(&self, id: NodeId) -> Option<SimNode<'_>> {
        if let Some(existing) = self.existing_nodes.get(id.index()) {
            return Some(SimNode::Existing(existing));
        }
        if let Some(upcoming) = find_node(&self.future_nodes.upcoming, id) {
            return Some(SimNode::Upcoming(upcoming));
        }
        find_node(&self.future_nodes.planned, id).map(SimNode::Planned)
    }

    /// The node that a pod is placed on, if any.
    pub(crate) fn sim_node_of(&self, pod: PodId) -> Option<SimNode<'_>> {
        self.sim_node(self.sim.node_of(pod)?)
    }

    /// Whether the node is too new to be expected to run pods yet. A future node always is.
    pub(super) fn is_recent_node(&self, id: NodeId) -> bool {
        match self.sim_node(id) {
            Some(SimNode::Existing(existing)) => self.rules_for_node(existing).is_within_startup_time(&existing.node),
            Some(SimNode::Upcoming(_) | SimNode::Planned(_)) => true,
            None => false,
        }
    }

    pub(crate) fn template_ids(&self) -> impl Iterator<Item = TemplateId> + Clone + use<> {
        TemplateId::all(self.template_nodes.len())
    }

    /// One for each of the group's zones.
    pub(crate) fn templates_of(&self, group: GroupId) -> Vec<TemplateId> {
        self.template_ids().filter(|&template| self.template_nodes[template].group == group).collect()
    }

    pub(crate) fn group_of_template(&self, template: TemplateId) -> &Group {
        &self.groups[self.template_nodes[template].group]
    }

    pub(super) fn is_in_impaired_zone(&self, template: TemplateId) -> bool {
        self.template_nodes[template].zone.as_ref().is_some_and(|zone| self.impaired_zones.contains_key(zone))
    }

    /// The zone that a launch of this node asks for. `None` where the cloud picks it.
    pub(super) fn requested_zone(&self, template: TemplateId) -> Option<&Str> {
        if self.group_of_template(template).spans_zones() { None } else { self.template_nodes[template].zone.as_ref() }
    }

    pub(crate) fn node_request(&self, template: TemplateId) -> NodeRequest {
        let group = self.group_of_template(template).spec.name.clone();
        NodeRequest { group, zone: self.requested_zone(template).cloned() }
    }

    /// Whether a Spot instance like this one was interrupted lately. Where the cloud picks the zone, any zone counts.
    pub(crate) fn is_interrupted_pool(&self, template: TemplateId) -> bool {
        let group = self.group_of_template(template);
        let zone = self.requested_zone(template);
        let mut interrupted = group.spec.interrupted_zones.iter();
        interrupted.any(|interrupted| interrupted.is_empty() || zone.is_none_or(|zone| zone == interrupted))
    }

    /// The certainty of a new node's zone, unless pods speculate on it.
    pub(super) fn zone_certainty(&self, template: TemplateId) -> ZoneCertainty {
        if self.group_of_template(template).spans_zones() { ZoneCertainty::Guessed } else { ZoneCertainty::Certain }
    }

    /// Adds an empty node to the simulation. The caller lists it as a future node, or rolls it back.
    pub(crate) fn build_node(&mut self, template: TemplateId) -> NodeId {
        self.template_nodes[template].build(&mut self.sim)
    }

    pub(super) fn checkpoint(&self) -> ContextCheckpoint {
        ContextCheckpoint {
            sim: self.sim.checkpoint(),
            upcoming: self.future_nodes.upcoming.len(),
            planned: self.future_nodes.planned.len(),
        }
    }

    pub(super) fn rollback(&mut self, checkpoint: ContextCheckpoint) {
        self.sim.rollback(checkpoint.sim);
        self.future_nodes.upcoming.truncate(checkpoint.upcoming);
        self.future_nodes.planned.truncate(checkpoint.planned);
    }
}
