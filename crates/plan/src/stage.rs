//! The simulated cluster that both planners work on, set up from a world.

use crate::groups::{Blueprint, Daemons, Group, Knowledge, Membership, Roster, Surroundings, count_unready, is_ready};
use crate::{Options, World};
use bellows_fit::{Host, NodeId, Simulation, VolumeIndex, per_node_keys};
use bellows_model::{InstanceState, Node, PodCode, Snapshot, Str, Taint, Timestamp, keys};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A node that exists.
#[derive(Debug)]
pub(crate) struct Seat {
    pub id: NodeId,
    pub node: Arc<Node>,
    pub membership: Option<Membership>,
    /// Why it counts as starting. The simulation then holds the node that it will become.
    pub starting: Option<String>,
    pub ready: bool,
    pub draining: bool,
}

impl Seat {
    pub fn is_being_deleted(&self) -> bool {
        self.membership.as_ref().is_some_and(|it| it.state == InstanceState::Deleting)
    }
}

#[derive(Debug)]
pub(crate) struct Stage {
    pub sim: Simulation,
    pub snapshot: Snapshot,
    pub volumes: Arc<VolumeIndex>,
    pub options: Arc<Options>,
    pub now: Timestamp,
    pub groups: Vec<Group>,
    pub blueprints: Vec<Blueprint>,
    /// Indexed by [`NodeId`]. Nodes that do not exist yet follow these in the simulation.
    pub seats: Vec<Seat>,
    pub node_ids: FxHashMap<Str, NodeId>,
    pub warnings: Vec<String>,
}

impl Stage {
    pub fn new(world: &World, options: Arc<Options>) -> Self {
        let snapshot = &world.snapshot;
        let mut warnings = Vec::new();
        let mut roster = Roster::new(world, &mut warnings);
        let mut keys = per_node_keys(snapshot, roster.members.iter().map(Vec::as_slice));
        keys.extend(world.memory.values().flat_map(|memory| memory.per_node_keys()).cloned());
        let volumes = Arc::new(VolumeIndex::new(snapshot, keys));
        let around = Surroundings { snapshot, volumes: &volumes, options: &options, now: world.now };

        let groups = groups(world, &mut roster, around, &mut warnings);
        let drivers = groups.iter().flat_map(|group| [&group.spec.template, &group.knowledge.template]);
        let drivers = drivers.flat_map(|template| template.drivers()).map(|driver| driver.name.clone());
        let mut sim = Simulation::new(snapshot.clone(), volumes.clone(), drivers);
        let daemons = Daemons::new(snapshot);
        let blueprints = groups.iter().enumerate();
        let blueprints =
            blueprints.flat_map(|(id, it)| Blueprint::all_of(id, it, &daemons, around, &mut sim)).collect();

        let mut seats = Vec::with_capacity(snapshot.nodes.len());
        for node in snapshot.nodes.values() {
            let membership = roster.by_node.remove(&node.name);
            let group = membership.as_ref().map(|it| &groups[it.group]);
            let starting = group.and_then(|group| group.knowledge.why_starting(node, around));
            let (pods, profile) = (snapshot.pods_on(&node.name), sim.new_profile());
            let id = match group.filter(|_| starting.is_some()) {
                Some(group) => {
                    let host = group.knowledge.matured(node, group, around);
                    let pods = daemons.complete(&host.node, pods, group.knowledge.sample.as_ref());
                    sim.add_node(host, profile, &pods)
                }
                None => sim.add_node(host_as_it_is(node, group, around), profile, pods),
            };
            let (ready, draining) = (is_ready(node, &options), world.fleet.draining.contains(&node.name));
            let seat = Seat { id, node: node.clone(), membership, starting, ready, draining };
            if seat.draining || seat.is_being_deleted() {
                close(&mut sim, id);
            }
            seats.push(seat);
        }
        let node_ids = seats.iter().map(|seat| (seat.node.name.clone(), seat.id)).collect();
        Self {
            sim,
            snapshot: snapshot.clone(),
            volumes,
            options,
            now: world.now,
            groups,
            blueprints,
            seats,
            node_ids,
            warnings,
        }
    }

    pub fn around(&self) -> Surroundings<'_> {
        Surroundings { snapshot: &self.snapshot, volumes: &self.volumes, options: &self.options, now: self.now }
    }
}

/// Taints a node as a drain would. It stays in the cluster, and still makes a domain.
pub(crate) fn close(sim: &mut Simulation, id: NodeId) {
    if !sim.node(id).has_taint(keys::DELETION_TAINT) {
        let mut node = (**sim.node(id)).clone();
        node.taints.push(Taint::no_schedule(keys::DELETION_TAINT));
        sim.replace_node(id, node);
    }
}

/// Whole cores and bytes of memory, as the cluster's limits count a node.
pub(crate) fn cores_and_memory(node: &Node) -> (i64, i64) {
    let milli = node.capacity.cpu.max(node.allocatable.cpu);
    (milli.saturating_add(999) / 1000, node.capacity.memory.max(node.allocatable.memory))
}

fn groups(world: &World, roster: &mut Roster, around: Surroundings, warnings: &mut Vec<String>) -> Vec<Group> {
    let members = std::mem::take(&mut roster.members);
    let mut groups = Vec::new();
    for ((spec, members), &upcoming) in world.fleet.groups.iter().zip(members).zip(&roster.upcoming) {
        let knowledge = Knowledge::new(spec, &members, world.memory.get(&spec.name), around);
        for broken in knowledge.broken_promises() {
            warnings.push(format!("{broken}, so group {} is not grown for pods that need it", spec.name));
        }
        let unready = count_unready(&members, around);
        let barred = match world.fleet.backed_off.get(&spec.name) {
            Some(cause) => Some((PodCode::GroupBackedOff, cause.clone())),
            None => around
                .options
                .too_many_unready(unready, members.len())
                .then(|| (PodCode::GroupUnhealthy, format!("{unready} of its {} nodes are not ready", members.len()))),
        };
        groups.push(Group { spec: spec.clone(), members, upcoming, knowledge, barred });
    }
    groups
}

fn host_as_it_is(node: &Arc<Node>, group: Option<&Group>, around: Surroundings) -> Host {
    let expected = group.and_then(|group| group.knowledge.template.csi_drivers.clone());
    let csi = match around.snapshot.csi_nodes.get(&node.name) {
        // Nothing says yet which drivers this group's nodes get, and this one may be about to.
        _ if group.is_some() && expected.is_none() && around.is_young(node) => None,
        Some(csi) => Some(csi.clone()),
        // The snapshot leaves CSINodes out.
        None if around.snapshot.csi_nodes.is_empty() => {
            expected.map(|drivers| Arc::new(bellows_model::CsiNode { drivers, ..Default::default() }))
        }
        None => Some(Arc::default()),
    };
    Host { node: node.clone(), csi, ..Host::default() }
}
