//! The simulated cluster that both planners work on, set up from a world.

use crate::groups::{
    Daemons, Group, GroupMembership, Membership, ResolvedTemplate, RuleContext, TemplateNodeInfo, Wants, count_unready,
    impaired_zones, is_ready, proposals,
};
use crate::{Options, PlanningInput};
use bellows_fit::{NodeId, NodeSpec, Simulation, VolumeIndex, per_node_keys};
use bellows_model::{
    InstanceState, Node, NodeGroup, Snapshot, Str, Taint, Timestamp, UnschedulableReason, Warning, keys,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A node that exists.
#[derive(Debug)]
pub(crate) struct ExistingNode {
    pub id: NodeId,
    pub node: Arc<Node>,
    pub membership: Option<Membership>,
    /// Why it counts as starting. The simulation then holds the node that it will become.
    pub starting: Option<String>,
    pub ready: bool,
    pub draining: bool,
}

impl ExistingNode {
    pub fn is_being_deleted(&self) -> bool {
        self.membership.as_ref().is_some_and(|it| it.state == InstanceState::Deleting)
    }
}

#[derive(Debug)]
pub(crate) struct PlanningContext {
    pub sim: Simulation,
    pub snapshot: Snapshot,
    pub volumes: Arc<VolumeIndex>,
    pub options: Arc<Options>,
    pub now: Timestamp,
    pub is_live: bool,
    pub groups: Vec<Group>,
    pub template_nodes: Vec<TemplateNodeInfo>,
    /// Indexed by [`NodeId`]. Nodes that do not exist yet follow these in the simulation.
    pub existing_nodes: Vec<ExistingNode>,
    pub node_ids: FxHashMap<Str, NodeId>,
    pub impaired_zone: Option<Str>,
    pub warnings: Vec<Warning>,
}

impl PlanningContext {
    pub fn new(world: &PlanningInput, options: Arc<Options>) -> Self {
        let snapshot = &world.snapshot;
        let mut warnings: Vec<Warning> = world.fleet.terms.warnings.iter().cloned().map(Warning::Input).collect();
        let mut specs = world.fleet.groups.clone();
        if options.max_autoprovisioned_groups.is_some() {
            specs.extend(proposals(world, &mut warnings));
        }
        let mut roster = GroupMembership::new(world, &specs, &mut warnings);
        let mut keys = per_node_keys(snapshot, roster.members.iter().map(Vec::as_slice));
        keys.extend(world.memory.values().flat_map(|memory| memory.per_node_keys()).cloned());
        let volumes = Arc::new(VolumeIndex::new(snapshot, keys));
        let wants = world.live.then(|| Wants::new(snapshot));
        let rules = RuleContext { wants: wants.as_ref(), ..RuleContext::new(snapshot, &volumes, &options, world.now) };
        let mut groups = groups(world, specs, &mut roster, rules, &mut warnings);
        let impaired = impaired_zones(&groups, rules);
        for (zone, cause) in &impaired {
            warnings.push(Warning::ImpairedZone { zone: zone.clone(), cause: cause.clone() });
            groups.iter_mut().for_each(|group| drop(group.spec.closed_zones.insert(zone.clone(), cause.into())));
        }
        let drivers = groups.iter().flat_map(|group| [&group.spec.template, &group.resolved.template]);
        let drivers = drivers.flat_map(|template| template.drivers()).map(|driver| driver.name.clone());
        let mut sim = Simulation::new(snapshot.clone(), volumes.clone(), drivers);
        let daemons = Daemons::new(snapshot);
        let template_nodes = groups.iter().enumerate();
        let template_nodes =
            template_nodes.flat_map(|(id, it)| TemplateNodeInfo::all_of(id, it, &daemons, rules, &mut sim)).collect();

        let mut existing_nodes = Vec::with_capacity(snapshot.nodes.len());
        for node in snapshot.nodes.values() {
            let membership = roster.by_node.remove(&node.name);
            let group = membership.as_ref().map(|it| &groups[it.group]);
            let rules = group.map_or(rules, |group| rules.of(&group.spec));
            let starting = group.and_then(|group| group.resolved.why_starting(node, rules));
            let profile = sim.new_node_class();
            let id = match group.filter(|_| starting.is_some()) {
                Some(group) => {
                    let host = group.resolved.matured(node, group, rules);
                    let pods =
                        daemons.complete(&host.node, snapshot.pods_on(&node.name), group.resolved.sample.as_ref());
                    sim.add_node(host, profile, &pods)
                }
                None => sim.add_real_node(host_as_it_is(node, group, rules), profile),
            };
            let (ready, draining) = (is_ready(node, &options), world.fleet.draining.contains(&node.name));
            let existing = ExistingNode { id, node: node.clone(), membership, starting, ready, draining };
            if existing.draining || existing.is_being_deleted() {
                close(&mut sim, id);
            }
            existing_nodes.push(existing);
        }
        let node_ids = existing_nodes.iter().map(|existing| (existing.node.name.clone(), existing.id)).collect();
        Self {
            sim,
            snapshot: snapshot.clone(),
            volumes,
            options,
            now: world.now,
            is_live: world.live,
            groups,
            template_nodes,
            existing_nodes,
            node_ids,
            impaired_zone: impaired.into_keys().next(),
            warnings,
        }
    }

    pub fn rules(&self) -> RuleContext<'_> {
        RuleContext::new(&self.snapshot, &self.volumes, &self.options, self.now)
    }

    /// The same, with the options of the node's group.
    pub fn rules_for_node(&self, existing: &ExistingNode) -> RuleContext<'_> {
        existing.membership.as_ref().map_or(self.rules(), |it| self.rules().of(&self.groups[it.group].spec))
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
    world: &PlanningInput,
    specs: Vec<NodeGroup>,
    roster: &mut GroupMembership,
    rules: RuleContext,
    warnings: &mut Vec<Warning>,
) -> Vec<Group> {
    let mut groups = Vec::new();
    let is_held_at_zero =
        !rules.options.scale_up_from_zero && !world.snapshot.nodes.values().any(|node| is_ready(node, rules.options));
    for (id, spec) in specs.into_iter().enumerate() {
        let (members, rules) = (std::mem::take(&mut roster.members[id]), rules.of(&spec));
        let resolved = ResolvedTemplate::new(&spec, &members, world.memory.get(&spec.name), rules);
        for broken in resolved.broken_promises() {
            warnings.push(Warning::TemplateMismatch { group: spec.name.clone(), mismatch: broken });
        }
        let unready = count_unready(&members, rules);
        let uncancellable_unfulfilled =
            world.fleet.abandoned.get(&spec.name).copied().filter(|_| spec.keeps_requests).unwrap_or(0);
        let scale_up_blocked = if let Some(cause) = world.fleet.backed_off.get(&spec.name) {
            Some((UnschedulableReason::GroupBackedOff, cause.clone()))
        } else if uncancellable_unfulfilled > 0 {
            Some((
                UnschedulableReason::GroupBackedOff,
                format!("the cloud has yet to launch {uncancellable_unfulfilled} of its machines"),
            ))
        } else if is_held_at_zero {
            Some((UnschedulableReason::ClusterLimit, "no node is ready, and --scale-up-from-zero is false".into()))
        } else if let Some(cause) = &spec.no_growth {
            Some((UnschedulableReason::GroupUnhealthy, cause.to_string()))
        } else {
            let is_sick = rules.options.too_many_unready(unready, members.len());
            is_sick.then(|| {
                (UnschedulableReason::GroupUnhealthy, format!("{unready} of its {} nodes are not ready", members.len()))
            })
        };
        let (upcoming, upcoming_zones) = (roster.upcoming[id], std::mem::take(&mut roster.upcoming_zones[id]));
        let is_trying = || {
            upcoming > 0
                || members.iter().any(|node| rules.is_within_startup_time(node) && !is_ready(node, rules.options))
        };
        let probe_allowance = world.fleet.on_trial.contains(&spec.name).then(|| u32::from(!is_trying()));
        groups.push(Group {
            spec,
            members,
            upcoming,
            upcoming_zones,
            uncancellable_unfulfilled,
            probe_allowance,
            resolved,
            scale_up_blocked,
        });
    }
    groups
}

fn host_as_it_is(node: &Arc<Node>, group: Option<&Group>, rules: RuleContext) -> NodeSpec {
    let expected = group.and_then(|group| group.resolved.template.csi_drivers.clone());
    let csi = match rules.snapshot.csi_nodes.get(&node.name) {
        // Nothing says yet which drivers this group's nodes get, and this one may be about to.
        _ if group.is_some() && expected.is_none() && rules.is_within_startup_time(node) => None,
        Some(csi) => Some(csi.clone()),
        // The snapshot leaves CSINodes out.
        None if rules.snapshot.csi_nodes.is_empty() => {
            expected.map(|drivers| Arc::new(bellows_model::CsiNode { drivers, ..Default::default() }))
        }
        None => Some(Arc::default()),
    };
    NodeSpec { node: node.clone(), csi, ..NodeSpec::default() }
}
