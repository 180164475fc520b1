//! Scale-up: which pending pods fit the nodes that exist or are upcoming, which nodes to add for the rest, and why
//! some get none.
//!
//! [`estimate`] turns the unbound pods into a demand (`pending`, `gangs`) and calls `provision`, which takes these steps:
//!
//! 1. Group the pods that fit the same nodes (`equivalence`), and put the groups in order (`ordering`).
//! 2. Place what fits on existing and upcoming nodes (`free_capacity`).
//! 3. Pack the rest on new nodes with two strategies (`cutting_stock`, `greedy`), and keep the better one (`choose`).
//! 4. Try one node for pods that only a guess or a memory refuses (`trials`).
//! 5. Give the reasons for what is left (`reasons`).
//!
//! If that leaves an all-or-nothing set incomplete, the steps are taken for one set at a time (`set_by_set`).
//!
//! It then does the same for the pods of nodes that are about to be taken away (`interrupted`), and last for the
//! simulated pods of ProvisioningRequests and CapacityBuffers (`reservations`).

mod assumptions;
mod balance;
mod choose;
mod cutting_stock;
mod demand;
mod domains;
mod equivalence;
mod expanders;
mod fractions;
mod free_capacity;
mod gangs;
mod go_regex;
mod greedy;
mod ids;
mod interrupted;
mod limits;
mod min_size;
mod node_options;
mod nomination;
mod ordering;
mod packer;
mod packing;
mod pending;
mod priorities;
mod problem;
mod provision;
mod ranking;
mod reasons;
mod replacement;
mod reservation_report;
mod reservations;
mod set_by_set;
mod sim_node;
mod spare_nodes;
mod state;
mod targets;
mod trials;
mod tuning;
mod upcoming;
mod zero_or_max;

pub use nomination::{LaunchAssignment, Nomination};
pub use replacement::Replacement;

pub(crate) use gangs::PendingGang;
pub(crate) use ids::TemplateId;
pub(crate) use interrupted::RoomForInterrupted;
pub(crate) use limits::{ScaleUpLimits, ScaleUpRefusal};
pub(crate) use priorities::group_priorities;
pub(crate) use reservations::Reservations;
pub(crate) use sim_node::{FutureNodes, SimNode};

use crate::context::PlanningContext;
use crate::gang::GangMembership;
use crate::status::{ClusterStatus, stuck_on_attachment};
use crate::{LearnedTemplate, Options, PlanningInput};
use bellows_fit::{InFlightBinding, PodId};
use bellows_model::{LimitReached, Pod, ScaleUp, StatusUpdate, Str, Unschedulable, Warning};
use demand::Demand;
use pending::{UnboundPods, classify_unbound_pods};
use provision::provision;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The scale-up half of a plan, with the simulated cluster as it will be once that is carried out.
#[derive(Debug)]
pub struct Estimate {
    pub scale_up: Vec<ScaleUp>,
    /// For the next [`PlanningInput`].
    pub memory: BTreeMap<Str, LearnedTemplate>,
    /// For the next [`PlanningInput`].
    pub expected: Vec<Nomination>,
    /// The groups' nodes that are still starting, each with the reason.
    pub starting: BTreeMap<Str, String>,
    /// The groups' nodes that are not ready and are not starting, each with its group.
    pub unready: BTreeMap<Str, Str>,
    /// Pods that the scheduler has rejected, though in the simulation they fit a node that is ready.
    pub doubted: Vec<Arc<Pod>>,
    pub(crate) pending_gangs: Vec<PendingGang>,
    pub(crate) census: ClusterStatus,
    pub(crate) context: PlanningContext,
    pub(crate) unschedulable: Vec<Unschedulable>,
    /// The limits on the cluster's totals that are among the reasons in `unschedulable`.
    pub(crate) limits_reached: BTreeSet<LimitReached>,
    pub(crate) bindings: Vec<InFlightBinding>,
    /// Pods that are being bound.
    pub(crate) in_flight: Vec<PodId>,
    /// Pending pods that fit an existing or upcoming node.
    pub(crate) waiting: Vec<PodId>,
    pub(crate) order: PendingOrder,
    pub(crate) room_for_interrupted: RoomForInterrupted,
    pub(crate) reservations: Reservations,
}

/// An order in which the scheduler could place the pending pods.
#[derive(Debug)]
pub(crate) struct PendingOrder {
    pub before_scale_up: Vec<PodId>,
    /// These fit only once the planned nodes exist. Affinity or spread may still put one on an older node.
    pub after_scale_up: Vec<PodId>,
}

pub fn estimate(input: &PlanningInput, options: &Arc<Options>) -> Estimate {
    let input = if options.dynamic_resource_allocation { input } else { &input.without_devices() };
    let mut context = PlanningContext::new(input, Arc::new(options.within(&input.fleet.terms)));
    let UnboundPods { mut pending, bindings, in_flight, mut unschedulable } =
        classify_unbound_pods(&mut context, input);
    let status = ClusterStatus::take(&context, in_flight.len());
    context.warnings.extend(stuck_on_attachment(&context));

    let mut gangs = gangs::take_gangs(&mut context, &mut pending, &input.fleet.backed_off_gangs);
    unschedulable.append(&mut gangs.unschedulable);
    let demand = Demand {
        pod_sets: std::iter::once(pending).chain(gangs.pod_sets).collect(),
        nominations: &input.expected,
        excluded_nodes: &[],
        enforce_min_size: context.options.enforce_min_size,
    };
    let provisioning = provision(&mut context, &demand);
    let scale_up = provisioning.scale_ups(&context);
    let after_scale_up = provisioning.after_scale_up();
    let order = PendingOrder { before_scale_up: provisioning.on_free_capacity, after_scale_up };
    unschedulable.extend(provisioning.unplaced.pods);
    unschedulable.sort_by(|a, b| a.pod.cmp(&b.pod));
    context.warnings.extend(provisioning.warnings);

    let placed = [order.before_scale_up.as_slice(), &order.after_scale_up].concat();
    gangs::find_idle_nodes(&context, &mut gangs.pending, &placed);
    let room_for_interrupted = interrupted::make_room(&mut context, &input.expected);
    let reservations = reservations::reserve(&mut context, input, &[in_flight.as_slice(), &placed].concat());
    let nominated = [placed.as_slice(), &room_for_interrupted.placed, &reservations.placed].concat();
    let is_waiting = |&pod: &PodId| !matches!(context.sim_node_of(pod), Some(SimNode::Planned(_)));
    Estimate {
        scale_up,
        memory: learned_templates(&context),
        expected: nomination::nominate(&context, &nominated),
        starting: starting_nodes(&context),
        unready: unready_nodes(&context),
        doubted: disputed_pods(&context, &order),
        pending_gangs: gangs.pending,
        census: status,
        unschedulable,
        limits_reached: provisioning.unplaced.limits_reached,
        bindings,
        in_flight,
        waiting: placed.into_iter().filter(is_waiting).collect(),
        order,
        room_for_interrupted,
        reservations,
        context,
    }
}

impl Estimate {
    /// All the nodes to launch now: `scale_up`, and after them in each group those for the pods of interrupted nodes,
    /// and those for ProvisioningRequests and CapacityBuffers.
    pub fn launches(&self) -> Vec<ScaleUp> {
        let mut launches = self.scale_up.clone();
        merge_scale_ups(&mut launches, &self.room_for_interrupted.scale_up);
        merge_scale_ups(&mut launches, &self.reservations.scale_up);
        launches
    }

    /// The ProvisioningRequests and CapacityBuffers whose status is not as it should be. `is_stale` says that some watch
    /// is behind, and then no request is failed.
    pub fn status_updates(&self, is_stale: bool) -> Vec<StatusUpdate> {
        let mut updates = self.reservations.status_updates.clone();
        if is_stale {
            updates.retain(|update| !crate::batch::is_failure(update));
        }
        updates
    }

    /// By group, the nodes that were launched before this plan and cannot take pods yet.
    pub fn upcoming_and_starting(&self) -> BTreeMap<Str, u32> {
        let mut counts: Vec<u32> = self.context.groups.iter().map(|group| group.upcoming).collect();
        for existing in self.context.existing_nodes.iter().filter(|existing| existing.starting.is_some()) {
            if let Some(membership) = &existing.membership {
                counts[membership.group] = counts[membership.group].saturating_add(1);
            }
        }
        self.context.groups.iter().map(|group| group.spec.name.clone()).zip(counts).collect()
    }

    pub fn warn(&mut self, warning: impl Into<Warning>) {
        self.context.warnings.push(warning.into());
    }
}

/// Adds nodes that were planned later after those that each group has.
pub(crate) fn merge_scale_ups(scale_ups: &mut Vec<ScaleUp>, later: &[ScaleUp]) {
    for more in later {
        match scale_ups.iter_mut().find(|entry| entry.node_group == more.node_group) {
            Some(entry) => {
                entry.delta += more.delta;
                entry.nodes.extend_from_slice(&more.nodes);
            }
            None => scale_ups.push(more.clone()),
        }
    }
}

fn learned_templates(context: &PlanningContext) -> BTreeMap<Str, LearnedTemplate> {
    let existing_groups = context.groups.iter().filter(|group| !group.is_proposed());
    existing_groups.map(|group| (group.spec.name.clone(), group.resolved.memory.clone())).collect()
}

fn starting_nodes(context: &PlanningContext) -> BTreeMap<Str, String> {
    let mut starting = BTreeMap::new();
    for existing in &context.existing_nodes {
        if let Some(reason) = &existing.starting {
            starting.insert(existing.node.name.clone(), reason.clone());
        }
    }
    starting
}

fn unready_nodes(context: &PlanningContext) -> BTreeMap<Str, Str> {
    let mut unready = BTreeMap::new();
    for existing in context.existing_nodes.iter().filter(|existing| !existing.ready && existing.starting.is_none()) {
        if let Some(membership) = &existing.membership {
            unready.insert(existing.node.name.clone(), context.groups[membership.group].spec.name.clone());
        }
    }
    unready
}

/// The pods on which the simulation and the scheduler disagree.
fn disputed_pods(context: &PlanningContext, order: &PendingOrder) -> Vec<Arc<Pod>> {
    let is_on_ready_node = |pod: PodId| match context.sim_node_of(pod) {
        Some(SimNode::Existing(existing)) => existing.ready && existing.starting.is_none(),
        _ => false,
    };
    let all_nodes_are_ready = order.before_scale_up.iter().chain(&order.after_scale_up).copied().all(is_on_ready_node);
    let mut disputed = Vec::new();
    for &id in &order.before_scale_up {
        let pod = context.sim.pod(id);
        // A pod with affinity or spread may rightly be waiting for others, whose nodes are still to come.
        let may_wait_for_others = pod.shape.has_topology_rules() && !all_nodes_are_ready;
        // A gang's scheduler refuses members that fit, for the sake of the others or of a quota.
        let may_be_in_gang = GangMembership::of(pod, &context.snapshot).is_some();
        if pod.marked_unschedulable && is_on_ready_node(id) && !may_wait_for_others && !may_be_in_gang {
            disputed.push(pod.clone());
        }
    }
    disputed
}
