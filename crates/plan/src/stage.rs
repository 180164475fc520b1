//! The simulated cluster that both planners work on, set up from a world.

use crate::groups::{
    Blueprint, Daemons, Group, Knowledge, Membership, Roster, Surroundings, Wants, count_unready, impaired_zones,
    is_ready, proposals,
};
use crate::{Options, World};
use bellows_fit::{Host, NodeId, Simulation, VolumeIndex, per_node_keys};
use bellows_model::{InstanceState, Node, NodeGroup, PodCode, Snapshot, Str, Taint, Timestamp, keys};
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
    pub is_live: bool,
    pub groups: Vec<Group>,
    pub blueprints: Vec<Blueprint>,
    /// Indexed by [`NodeId`]. Nodes that do not exist yet follow these in the simulation.
    pub seats: Vec<Seat>,
    pub node_ids: FxHashMap<Str, NodeId>,
    pub impaired_zone: Option<Str>,
    pub warnings: Vec<String>,
}

impl Stage {
    pub fn new(world: &World, options: Arc<Options>) -> Self {
        let snapshot = &world.snapshot;
        let mut warnings = world.fleet.terms.warnings.clone();
        let mut specs = world.fleet.groups.clone();
        if options.max_autoprovisioned_groups.is_some() {
            specs.extend(proposals(world, &mut warnings));
        }
        let mut roster = Roster::new(world, &specs, &mut warnings);
        let mut keys = per_node_keys(snapshot, roster.members.iter().map(Vec::as_slice));
        keys.extend(world.memory.values().flat_map(|memory| memory.per_node_keys()).cloned());
        let volumes = Arc::new(VolumeIndex::new(snapshot, keys));
        let wants = world.live.then(|| Wants::new(snapshot));
        let around =
            Surroundings { wants: wants.as_ref(), ..Surroundings::new(snapshot, &volumes, &options, world.now) };
        let mut groups = groups(world, specs, &mut roster, around, &mut warnings);
        let impaired = impaired_zones(&groups, around);
        for (zone, cause) in &impaired {
            warnings.push(format!("zone {zone} is impaired: {cause}; it does not grow, and no ready node is removed"));
            groups.iter_mut().for_each(|group| drop(group.spec.closed_zones.insert(zone.clone(), cause.into())));
        }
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
            let around = group.map_or(around, |group| around.of(&group.spec));
            let starting = group.and_then(|group| group.knowledge.why_starting(node, around));
            let profile = sim.new_profile();
            let id = match group.filter(|_| starting.is_some()) {
                Some(group) => {
                    let host = group.knowledge.matured(node, group, around);
                    let pods =
                        daemons.complete(&host.node, snapshot.pods_on(&node.name), group.knowledge.sample.as_ref());
                    sim.add_node(host, profile, &pods)
                }
                None => sim.add_real_node(host_as_it_is(node, group, around), profile),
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
            is_live: world.live,
            groups,
            blueprints,
            seats,
            node_ids,
            impaired_zone: impaired.into_keys().next(),
            warnings,
        }
    }

    pub fn around(&self) -> Surroundings<'_> {
        Surroundings::new(&self.snapshot, &self.volumes, &self.options, self.now)
    }

    /// The same, with the options of the node's group.
    pub fn around_seat(&self, seat: &Seat) -> Surroundings<'_> {
        seat.membership.as_ref().map_or(self.around(), |it| self.around().of(&self.groups[it.group].spec))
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

fn groups(
    world: &World,
    specs: Vec<NodeGroup>,
    roster: &mut Roster,
    around: Surroundings,
    warnings: &mut Vec<String>,
) -> Vec<Group> {
    let mut groups = Vec::new();
    let is_held_at_zero =
        !around.options.scale_up_from_zero && !world.snapshot.nodes.values().any(|node| is_ready(node, around.options));
    for (id, spec) in specs.into_iter().enumerate() {
        let (members, around) = (std::mem::take(&mut roster.members[id]), around.of(&spec));
        let knowledge = Knowledge::new(&spec, &members, world.memory.get(&spec.name), around);
        for broken in knowledge.broken_promises() {
            warnings.push(format!("{broken}, so group {} is not grown for pods that this would fail", spec.name));
        }
        let unready = count_unready(&members, around);
        let standing = world.fleet.abandoned.get(&spec.name).copied().filter(|_| spec.keeps_requests).unwrap_or(0);
        let barred = if let Some(cause) = world.fleet.backed_off.get(&spec.name) {
            Some((PodCode::GroupBackedOff, cause.clone()))
        } else if standing > 0 {
            Some((PodCode::GroupBackedOff, format!("the cloud has yet to launch {standing} of its machines")))
        } else if is_held_at_zero {
            Some((PodCode::ClusterLimit, "no node is ready, and --scale-up-from-zero is false".into()))
        } else if let Some(cause) = &spec.no_growth {
            Some((PodCode::GroupUnhealthy, cause.to_string()))
        } else {
            let is_sick = around.options.too_many_unready(unready, members.len());
            is_sick
                .then(|| (PodCode::GroupUnhealthy, format!("{unready} of its {} nodes are not ready", members.len())))
        };
        let (upcoming, upcoming_zones) = (roster.upcoming[id], std::mem::take(&mut roster.upcoming_zones[id]));
        let is_trying =
            || upcoming > 0 || members.iter().any(|node| around.is_young(node) && !is_ready(node, around.options));
        let trial_slots = world.fleet.on_trial.contains(&spec.name).then(|| u32::from(!is_trying()));
        groups.push(Group { spec, members, upcoming, upcoming_zones, standing, trial_slots, knowledge, barred });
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
