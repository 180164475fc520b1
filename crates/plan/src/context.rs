//! The simulated cluster that scale-up and scale-down both work on, set up from a [`PlanningInput`].

use crate::batch::BatchDemand;
use crate::given_back_nodes::GivenBackNodes;
use crate::groups::{
    Group, GroupId, NodePools, PendingPodConstraints, RuleContext, TemplateNodeBuilder, TemplateNodeInfo,
    impaired_zones, is_ready, proposals, why_not_ready,
};
use crate::input::PlanningMode;
use crate::lifecycle::{GroupInstances, InstanceJoin, Membership, NodeFacts, NodePhase, NodeState};
use crate::maintenance::Interruption;
use crate::up::FutureNodes;
use crate::{ConsolidationState, Options, PlanningInput};
use bellows_fit::{NodeId, NodeSpec, Simulation, VolumeIndex, may_be_per_node, per_node_keys};
use bellows_model::{
    AtomicLaunch, CsiNode, Effect, HourlyPrice, InstanceState, Launch, Node, NodePods, ObjectKey, PodRole,
    ProviderInfo, Snapshot, Str, Taint, Timestamp, Warning, keys, younger_than,
};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A Node of the cluster.
#[derive(Debug)]
pub(crate) struct ExistingNode {
    pub id: NodeId,
    pub node: Arc<Node>,
    /// The snapshot's pods on it, so that a round looks them up once.
    pub pods: Option<Arc<NodePods>>,
    /// `None` if no group claims it.
    pub membership: Option<Membership>,
    pub phase: NodePhase,
    /// Why it is still starting. It is set exactly for a group's members in the phase `Registered`, and the
    /// simulation then holds the node that it will become.
    pub starting: Option<String>,
    /// It is Ready and has no startup taint.
    pub ready: bool,
    /// Bellows is removing it, or the autoscaler beside a shadow is. This stays true in the phase `Deleting`.
    pub draining: bool,
    pub is_removed_by_other: bool,
    /// No group claims it, but it is so new that it may be another autoscaler's node which the cloud has yet to list.
    pub may_be_unlisted: bool,
    /// Set if it is about to be taken away. The simulation then has it tainted, and scale-up moves its pods.
    pub interruption: Option<Interruption>,
    /// It is about to be replaced, or at risk of an interruption, so pods are not moved to it. Scale-down sets this.
    pub is_avoided: bool,
}

impl ExistingNode {
    pub fn is_being_deleted(&self) -> bool {
        self.phase == NodePhase::Deleting
    }

    pub fn can_take_moved_pods(&self) -> bool {
        self.phase == NodePhase::Initialized && self.interruption.is_none()
    }

    /// Whether it counts against the health of its group, its zone and the cluster.
    pub fn counts_as_unready(&self) -> bool {
        !self.ready && matches!(self.phase, NodePhase::Unready | NodePhase::Disrupting)
    }
}

/// What one round plans with.
///
/// Invariants: only `sim`, `future_nodes`, `warnings`, the groups' `failed_trial` and what `DueNodes::find` marks change
/// once it is set up. The simulation's first nodes are `existing_nodes`, in order, and those that are interrupted or are
/// being drained or deleted have the deletion taint there.
#[derive(Debug)]
pub(crate) struct PlanningContext {
    pub sim: Simulation,
    pub snapshot: Snapshot,
    pub volumes: Arc<VolumeIndex>,
    pub pools: Arc<NodePools>,
    pub options: Arc<Options>,
    pub now: Timestamp,
    pub mode: PlanningMode,
    /// For the random expander.
    pub seed: u64,
    /// Indexed by `GroupId`: the input's groups in order, then those that could be autoprovisioned.
    pub groups: Vec<Group>,
    /// At least one for each group, in the order of `groups`.
    pub template_nodes: Vec<TemplateNodeInfo>,
    /// Indexed by [`NodeId`].
    pub existing_nodes: Vec<ExistingNode>,
    pub node_ids: FxHashMap<Str, NodeId>,
    /// The upcoming and planned nodes that scale-up has added to the simulation.
    pub future_nodes: FutureNodes,
    /// The launches that are on record, oldest first.
    pub launches: Vec<Launch>,
    /// See [`crate::NodeGroupsState::atomic_launches`].
    pub atomic_launches: Vec<AtomicLaunch>,
    pub given_back_nodes: GivenBackNodes,
    /// Every instance and Node.
    pub node_states: Vec<NodeState>,
    /// Each with the evidence.
    pub impaired_zones: BTreeMap<Str, String>,
    /// See [`crate::NodeGroupsState::refilling_budgets`].
    pub refilling_budgets: BTreeSet<ObjectKey>,
    pub consolidation: ConsolidationState,
    /// Scale-up takes it.
    pub batch: BatchDemand,
    pub provider_info: ProviderInfo,
    pub warnings: Vec<Warning>,
}

impl PlanningContext {
    pub fn new(input: &PlanningInput, options: Arc<Options>) -> Self {
        let snapshot = &input.snapshot;
        let mode = PlanningMode::of(input);
        let mut warnings: Vec<Warning> = input.fleet.terms.warnings.iter().cloned().map(Warning::Input).collect();
        let batch = BatchDemand::read(input, &options.batch);
        let pending_pods =
            || snapshot.unbound_pods.values().chain(batch.sample_pods()).filter(|pod| pod.awaits_binding());
        let mut specs = input.fleet.groups.clone();
        if options.max_autoprovisioned_groups.is_some() {
            specs.extend(proposals(input, pending_pods(), &mut warnings));
        }
        let mut join = InstanceJoin::new(input, &mut warnings);
        // The proposed groups have no instances.
        join.by_group.resize_with(specs.len(), GroupInstances::default);

        let mut topology_keys = per_node_keys(snapshot, join.by_group.iter().map(|group| group.members.as_slice()));
        let remembered: BTreeSet<&Str> = input.memory.values().flat_map(|learned| learned.per_node_keys()).collect();
        topology_keys.extend(remembered.into_iter().filter(|key| may_be_per_node(key, snapshot)).cloned());
        let volumes = Arc::new(VolumeIndex::new(snapshot, topology_keys));
        let pools = Arc::new(NodePools::new(snapshot));
        let rules = RuleContext::new(snapshot, &volumes, &pools, &options, input.now);
        let pending = if mode.detect_template_mismatches {
            PendingPodConstraints::new(pending_pods())
        } else {
            PendingPodConstraints::default()
        };
        let builder = TemplateNodeBuilder::new(rules);
        let setup = Setup { input, rules, pending: &pending, builder: &builder };

        let mut groups = Vec::with_capacity(specs.len());
        for (spec, instances) in specs.into_iter().zip(&join.by_group) {
            let group = Group::new(spec, instances, input, mode, &pending, rules);
            for mismatch in group.resolved.template_mismatches() {
                warnings.push(Warning::TemplateMismatch { group: group.spec.name.clone(), mismatch });
            }
            groups.push(group);
        }

        let templates = groups.iter().flat_map(|group| [&group.spec.template, &group.resolved.template]);
        let drivers = templates.flat_map(|template| template.drivers()).map(|driver| driver.name.clone());
        let mut sim = Simulation::new(snapshot.clone(), volumes.clone(), drivers);
        sim.set_profiles(options.scheduler_profiles.clone());
        sim.set_live(mode.absent_object_does_not_exist);
        let mut template_nodes = Vec::new();
        for (id, group) in GroupId::all(groups.len()).zip(&groups) {
            template_nodes.extend(builder.in_each_zone(id, group, &group.resolved.template, &mut sim));
        }

        let mut existing_nodes = Vec::with_capacity(snapshot.nodes.len());
        let mut node_states = Vec::with_capacity(snapshot.nodes.len());
        for node in snapshot.nodes.values() {
            let registered = join.by_node.remove(&node.name);
            let instance = registered.as_ref().map(|registered| registered.instance.clone());
            let membership = registered.map(|registered| registered.membership);
            let group = membership.as_ref().map(|membership| &groups[membership.group]);
            let existing = setup.add_node(node, membership, group, &mut sim);
            node_states.push(NodeState {
                group: group.map(|group| group.spec.name.clone()),
                instance,
                node: Some(node.clone()),
                phase: existing.phase,
                count: 1,
            });
            existing_nodes.push(existing);
        }
        node_states.extend(join.by_group.into_iter().flat_map(|instances| instances.unregistered));

        Group::assess_all(&mut groups, &existing_nodes, input, &options);
        let impaired = impaired_zones(&existing_nodes, &options);
        for (zone, cause) in &impaired {
            warnings.push(Warning::ImpairedZone { zone: zone.clone(), cause: cause.clone() });
            // Their nodes there have failed, or are still starting. Any other group may try one node.
            for group in groups.iter_mut().filter(|group| group.has_member_in(zone)) {
                group.spec.closed_zones.insert(zone.clone(), cause.into());
            }
        }
        let mut context = Self {
            sim,
            snapshot: snapshot.clone(),
            volumes,
            pools,
            options,
            now: input.now,
            mode,
            seed: input.seed,
            launches: input.fleet.launches.clone(),
            atomic_launches: input.fleet.atomic_launches.clone(),
            given_back_nodes: GivenBackNodes::default(),
            future_nodes: FutureNodes::default(),
            groups,
            template_nodes,
            node_ids: existing_nodes.iter().map(|existing| (existing.node.name.clone(), existing.id)).collect(),
            existing_nodes,
            node_states,
            refilling_budgets: input.fleet.refilling_budgets.clone(),
            consolidation: input.fleet.consolidation.clone(),
            batch,
            provider_info: input.fleet.terms.clone(),
            impaired_zones: impaired,
            warnings,
        };
        context.given_back_nodes = GivenBackNodes::find(&context);
        context
    }

    /// Adds those of the warnings that the plan does not have yet.
    pub fn warn_once(&mut self, warnings: Vec<Warning>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// In the simulation, so a pod that this plan has placed there counts.
    pub fn runs_workload(&self, node: NodeId) -> bool {
        self.sim.pods_on(node).any(|pod| pod.shape.role == PodRole::Workload)
    }

    pub fn group_name_of(&self, existing: &ExistingNode) -> Option<Str> {
        existing.membership.as_ref().map(|membership| self.groups[membership.group].spec.name.clone())
    }

    /// For reports only, since it may be an estimate.
    pub fn price_of(&self, existing: &ExistingNode) -> HourlyPrice {
        let group = existing.membership.as_ref().map(|membership| &self.groups[membership.group].spec);
        HourlyPrice::of_node(&existing.node, group)
    }

    pub fn rules(&self) -> RuleContext<'_> {
        RuleContext::new(&self.snapshot, &self.volumes, &self.pools, &self.options, self.now)
    }

    /// The same, with the options that the node's group overrides.
    pub fn rules_for_node(&self, existing: &ExistingNode) -> RuleContext<'_> {
        match &existing.membership {
            Some(membership) => self.rules().for_group(&self.groups[membership.group].spec),
            None => self.rules(),
        }
    }
}

/// Taints a node as a drain would. It stays in the cluster, and still counts as a topology domain.
pub(crate) fn taint_for_deletion(sim: &mut Simulation, id: NodeId) {
    if !sim.node(id).has_taint(keys::DELETION_TAINT) {
        let mut node = (**sim.node(id)).clone();
        node.taints.push(Taint::no_schedule(keys::DELETION_TAINT));
        sim.replace_node(id, node);
    }
}

/// Gives a node the soft taint in the simulation, or takes it away.
pub(crate) fn set_soft_taint(sim: &mut Simulation, id: NodeId, is_tainted: bool) {
    if sim.node(id).has_taint(keys::CANDIDATE_TAINT) == is_tainted {
        return;
    }
    let mut node = Node::clone(sim.node(id));
    node.taints.retain(|taint| taint.key != keys::CANDIDATE_TAINT);
    if is_tainted {
        node.taints.push(Taint { effect: Effect::PreferNoSchedule, ..Taint::no_schedule(keys::CANDIDATE_TAINT) });
    }
    sim.replace_node(id, node);
}

/// What giving each Node its phase reads.
struct Setup<'a> {
    input: &'a PlanningInput,
    rules: RuleContext<'a>,
    pending: &'a PendingPodConstraints,
    builder: &'a TemplateNodeBuilder<'a>,
}

impl Setup<'_> {
    /// Gives a Node its phase, and adds it to the simulation in the form that this phase calls for.
    fn add_node(
        &self,
        node: &Arc<Node>,
        membership: Option<Membership>,
        group: Option<&Group>,
        sim: &mut Simulation,
    ) -> ExistingNode {
        let rules = group.map_or(self.rules, |group| self.rules.for_group(&group.spec));
        let why_incomplete = group.and_then(|group| group.resolved.why_incomplete(node, self.pending, rules));
        let groups = &self.input.fleet;
        let is_removed_by_other = groups.is_removed_by_other(node);
        let may_be_unlisted = groups.has_other_autoscaler
            && membership.is_none()
            && !is_removed_by_other
            && younger_than(node.created, rules.options.holds.cloud_lag_timeout, rules.now);
        let facts = NodeFacts {
            is_being_deleted: membership.as_ref().is_some_and(|member| member.state == InstanceState::Deleting),
            is_draining: groups.draining.contains(&node.name) || is_removed_by_other,
            is_ready: is_ready(node, rules.options),
            is_within_startup_time: rules.is_within_startup_time(node),
            was_initialized: self.input.fleet.initialized.contains(&node.uid),
            is_incomplete: why_incomplete.is_some(),
        };
        let phase = facts.phase();

        let class = sim.new_node_class();
        let mut starting = None;
        let id = match group {
            Some(group) if phase == NodePhase::Registered => {
                starting = why_not_ready(node, rules.options).or(why_incomplete);
                let projected = self.builder.projected_node(node, group, self.pending);
                let present = rules.snapshot.pods_on(&node.name);
                let pods = self.builder.pods_with_daemons(&projected.node, &projected.future_devices, present, group);
                sim.add_node(projected, class, &pods)
            }
            _ => {
                let csi = csi_node_of(node, group, rules);
                sim.add_real_node(NodeSpec { node: node.clone(), csi, ..NodeSpec::default() }, class)
            }
        };
        let interruption = Interruption::of(node, membership.as_ref(), facts.is_draining, rules.options, rules.now);
        if interruption.is_some() || matches!(phase, NodePhase::Disrupting | NodePhase::Deleting) {
            taint_for_deletion(sim, id);
        }
        ExistingNode {
            id,
            node: node.clone(),
            pods: rules.snapshot.bound_pods.get(&node.name).cloned(),
            membership,
            phase,
            starting,
            ready: facts.is_ready,
            draining: facts.is_draining,
            is_removed_by_other,
            may_be_unlisted,
            interruption,
            is_avoided: false,
        }
    }
}

/// The CSI drivers of a node that is not starting, or `None` if they are unknown.
fn csi_node_of(node: &Node, group: Option<&Group>, rules: RuleContext) -> Option<Arc<CsiNode>> {
    let promised = group.and_then(|group| group.resolved.template.csi_drivers.as_ref());
    if group.is_some() && promised.is_none() && rules.is_within_startup_time(node) {
        // Nothing says yet which drivers this group's nodes get, and more may be about to register on this one.
        return None;
    }
    if rules.snapshot.csi_nodes.is_empty() {
        // The snapshot leaves CSINodes out, so the group's template is the only source.
        return promised.map(|drivers| Arc::new(CsiNode { drivers: drivers.clone(), ..CsiNode::default() }));
    }
    Some(rules.snapshot.csi_nodes.get(&node.name).cloned().unwrap_or_default())
}
