//! The input of every explanation, and the lookups in it that several of them need.

use bellows_model::{
    DisruptionStatus, Hold, HoldReason, HourlyPrice, MachineType, Node, NodeGroup, Plan, ReplacementStatus, ScaleUp,
    Str, Timestamp,
};
use bellows_plan::disruption::{AdmissionState, ScaleDownCooldowns, removal_budget_holds, step_budget_holds};
use bellows_plan::{
    Diagnostics, LaunchLimits, Options, PlannedReplacement, PlanningInput, Removal, UnneededNodes, admit_launches,
    estimate,
};
use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Everything that is needed to make a plan again without the actors.
///
/// The planner does not decide what has to wait, so the fields from `due` on record what the actors decided for the
/// original plan. They apply to a later plan only where it makes the same changes.
#[derive(Clone, Debug, Default)]
pub struct ExplainInput {
    /// The cluster and its node groups, with the launches that are under way.
    pub world: PlanningInput,
    pub options: Arc<Options>,
    /// `--max-nodes-per-scaleup`. `None` for no limit.
    pub max_nodes_per_scale_up: Option<u32>,
    /// Since when each node has been unneeded.
    pub seniority: UnneededNodes,
    /// By node: when its unneeded time, cooldowns and backoffs will all have passed.
    pub due: BTreeMap<Str, Timestamp>,
    /// By node: the original plan's `notBefore`. It is `due`, or empty if that plan counted timers as elapsed.
    pub not_before: BTreeMap<Str, Timestamp>,
    /// The original plan's holds.
    pub holds: Vec<Hold>,
    /// The holds that the original plan left out because it counted timers as elapsed. Only explanations show them.
    pub timer_holds: Vec<Hold>,
    pub disruptions: Vec<DisruptionStatus>,
    pub replacements: Vec<ReplacementStatus>,
}

impl ExplainInput {
    pub fn plan(&self) -> (Plan, Diagnostics) {
        let started = Instant::now();
        let scale_up = estimate(&self.world, &self.options);
        let (output, diagnostics) = scale_up.plan_scale_down_with_diagnostics(&self.seniority);
        let mut plan = output.plan;
        plan.stats.plan_ms = started.elapsed().as_micros() as f64 / 1000.0;
        self.add_holds(&mut plan, &output.removals, &output.replacements);
        plan.launches = self.world.fleet.launches.clone();
        plan.disruptions = self.disruptions.clone();
        plan.replacements = self.replacements.clone();
        (plan, diagnostics)
    }

    /// Launches are admitted again, so that a changed cap or a larger scale-up shows. The admission of removals
    /// needs state that only the actors have, so a node that is still removed keeps the holds that it had.
    /// Windows need no such state, so they are judged again, at the time of this plan.
    fn add_holds(&self, plan: &mut Plan, removals: &[Removal], steps: &[PlannedReplacement]) {
        let snapshot = &self.world.snapshot;
        let current: Vec<Hold> = self.holds.iter().filter(|hold| self.is_current(hold)).cloned().collect();
        let mut limits = LaunchLimits::behind(&current, &plan.scale_up);
        limits.max_nodes = self.max_nodes_per_scale_up;
        plan.holds = admit_launches(&plan.scale_up, snapshot, &limits).holds;

        let replaced = steps.iter().flat_map(|step| &step.removals);
        let removed: BTreeSet<&Str> = removals.iter().chain(replaced).map(|removal| &removal.node).collect();
        let budget_holds = self.stateless_budget_holds(removals, steps);
        for hold in current {
            let is_outdated = hold.reason == HoldReason::Window && !budget_holds.contains(&hold);
            if !is_outdated && hold.node.as_ref().is_some_and(|node| removed.contains(node)) {
                plan.holds.push(hold);
            }
        }
        for hold in budget_holds {
            if !plan.holds.contains(&hold) {
                plan.holds.push(hold);
            }
        }
        for removal in &mut plan.scale_down {
            removal.not_before = self.not_before.get(&removal.node).copied().filter(|&time| time > self.world.now);
        }
    }

    /// The holds that removal budgets put on each removal even if no other is under way and nothing has been evicted.
    fn stateless_budget_holds(&self, removals: &[Removal], steps: &[PlannedReplacement]) -> Vec<Hold> {
        let groups = &self.world.fleet;
        let state = AdmissionState { in_flight: &[], groups, cooldowns: &ScaleDownCooldowns::default() };
        let holds_on = |removal| removal_budget_holds(slice::from_ref(removal), Duration::ZERO, &state, self.world.now);
        let is_under_way = |name: &Str| {
            let node = self.world.snapshot.nodes.get(name);
            groups.draining.contains(name) || node.is_some_and(|node| groups.is_removed_by_other(node))
        };
        let waiting = removals.iter().filter(|removal| !is_under_way(&removal.node));
        let waiting_steps = steps.iter().filter(|step| step.id.is_none());
        let on_steps = waiting_steps.flat_map(|step| step_budget_holds(step, &state, self.world.now));
        waiting.flat_map(holds_on).chain(on_steps).collect()
    }

    /// `--now` can move a replay past the end of a hold.
    pub(crate) fn is_current(&self, hold: &Hold) -> bool {
        hold.until.is_none_or(|until| until > self.world.now)
    }
}

/// A node that belongs to a node group.
pub(crate) struct Member<'a> {
    pub node: &'a Arc<Node>,
    pub group: &'a NodeGroup,
}

/// Every node that belongs to a node group, by the node's name.
pub(crate) fn members(input: &PlanningInput) -> BTreeMap<&Str, Member<'_>> {
    let mut members = BTreeMap::new();
    for joined in input.joined_instances() {
        if let Some(node) = joined.node {
            members.insert(&node.name, Member { node, group: joined.group });
        }
    }
    members
}

/// A copy of the groups in which each instance that has registered names its node.
pub(crate) fn groups_with_node_names(input: &PlanningInput) -> Vec<NodeGroup> {
    let mut groups = input.fleet.groups.clone();
    // The join lists the instances in this same order.
    let instances = groups.iter_mut().flat_map(|group| &mut group.instances);
    for (instance, joined) in instances.zip(input.joined_instances()) {
        if let Some(node) = joined.node {
            instance.node = Some(node.name.clone());
        }
    }
    groups
}

pub(crate) fn find_group<'a>(input: &'a PlanningInput, name: &str) -> Option<&'a NodeGroup> {
    input.fleet.groups.iter().find(|group| group.name == name)
}

/// The machine type of a group that the scale-up has to create first.
pub(crate) fn machine_type_to_create<'a>(input: &'a PlanningInput, scale_up: &ScaleUp) -> Option<&'a MachineType> {
    let spec = scale_up.create.as_ref()?;
    input.fleet.terms.machine_types.iter().find(|machine_type| machine_type.name == spec.machine_type)
}

/// The price or estimate that the plan's sums have for one new node of a group.
pub(crate) fn new_node_price(plan: &Plan, group: &str) -> Option<HourlyPrice> {
    plan.prices.as_ref()?.new_nodes.get(group).copied()
}
