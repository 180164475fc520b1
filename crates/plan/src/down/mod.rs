//! Scale-down: which nodes can all go together, and why each of the others stays.

mod anchors;
mod binding_evidence;
mod blockers;
mod budgets;
mod candidates;
mod drain_rules;
mod floors;
mod graph;
mod moves;
mod prices;
mod rehearsal;
mod steering;
mod utilization;
mod validation;

pub use blockers::Blocker;
pub use graph::DrainGraph;
pub use rehearsal::NodeFindings;
pub use validation::{DrainStatus, RemovalValidator, drain_progress, validate_removal};

use crate::context::PlanningContext;
use crate::{Diagnostics, Estimate};
use bellows_fit::PodId;
use bellows_model::{
    Kept, Move, NodeGroup, ObjectKey, Origin, Plan, Pod, ScaleDown, Str, Timestamp, UnremovableReason, Waiting, Warning,
};
use candidates::Candidate;
use moves::Mover;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Why a node stays.
type Unremovable = (UnremovableReason, String);

/// Which nodes get the first turn, so that a plan does not change its mind while timers run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnneededNodes {
    pub unneeded_since: BTreeMap<Str, Timestamp>,
    /// Nodes whose removal failed lately. They go last, so as not to hold a place that another could use.
    pub deferred: BTreeSet<Str>,
}

/// A whole plan, with what carrying it out needs.
#[derive(Debug)]
pub struct PlanningOutput {
    pub plan: Plan,
    /// One for each of the plan's `scale_down`, in the order in which they should start.
    pub removals: Vec<Removal>,
    pub graph: DrainGraph,
    /// Nodes that will come free if new pods are steered away from them.
    pub steered: BTreeSet<Str>,
    pub census: crate::ClusterStatus,
    /// An order in which the scheduler could do what the plan says: the pending pods that have room
    /// now, those that have it once the new nodes exist, and the moved pods.
    pub order: [Vec<ObjectKey>; 3],
}

/// A node to remove, and the facts that the choice rests on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Removal {
    pub node: Str,
    pub uid: Str,
    pub group: Str,
    pub ready: bool,
    /// How long it has to be unneeded, where its group sets that.
    pub wait: Option<Duration>,
    /// The pods to evict, with their uids. Any other that turns up undoes the removal.
    pub pods: BTreeMap<ObjectKey, Str>,
    pub workloads: BTreeSet<ObjectKey>,
    /// For each of those pods that a disruption budget covers, that budget.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub budgets: BTreeMap<ObjectKey, ObjectKey>,
    /// Bound local volumes that belong to those pods alone and end with them.
    pub ephemeral_volumes: BTreeSet<Str>,
    pub per_node_keys: Arc<BTreeSet<Str>>,
}

impl Estimate {
    pub fn plan_scale_down(self, seniority: &UnneededNodes) -> PlanningOutput {
        self.plan_scale_down_with_diagnostics(seniority).0
    }

    /// Also returns the cluster as the plan leaves it, to put questions to.
    pub fn plan_scale_down_with_diagnostics(self, seniority: &UnneededNodes) -> (PlanningOutput, Diagnostics) {
        let Self {
            mut context,
            scale_up,
            unschedulable,
            bindings,
            in_flight,
            waiting,
            order,
            census,
            limits_reached,
            ..
        } = self;
        let (candidates, mut stays) = candidates::survey(&context, &bindings, seniority);
        let mut mover = Mover::new(&mut context, &candidates);
        mover.remove_all_that_can_go();
        let outcome = mover.finish();
        stays.extend(outcome.stays);

        let keys = |pods: &[PodId]| pods.iter().map(|&pod| context.sim.pod(pod).key.clone()).collect();
        let name_of_host =
            |pod: PodId| Some(context.existing_nodes.get(context.sim.node_of(pod)?.index())?.node.name.clone());
        let waiting = in_flight.iter().chain(&waiting);
        let mut waiting: Vec<_> =
            waiting.map(|&pod| Waiting { pod: context.sim.pod(pod).key.clone(), node: name_of_host(pod) }).collect();
        waiting.sort_by(|a, b| a.pod.cmp(&b.pod));
        stays.sort_by_key(|(node, _)| *node);
        let kept = stays.into_iter().map(|(id, (code, message))| Kept {
            node: context.existing_nodes[id.index()].node.name.clone(),
            code,
            message,
        });

        let removed = || outcome.removed.iter().map(|(index, moved)| (&candidates[*index], moved.as_slice()));
        let mut scale_down: Vec<ScaleDown> = removed()
            .map(|(candidate, moved)| {
                let moves = moved
                    .iter()
                    .filter_map(|&pod| Some(Move { pod: context.sim.pod(pod).key.clone(), to: name_of_host(pod)? }));
                let mut moves: Vec<Move> = moves.collect();
                moves.sort_by(|a, b| a.pod.cmp(&b.pod));
                ScaleDown {
                    node: context.existing_nodes[candidate.node.index()].node.name.clone(),
                    node_group: context.groups[candidate.group].spec.name.clone(),
                    moves,
                    released_claims: candidate.forfeits.released_claims.clone(),
                    not_before: None,
                }
            })
            .collect();
        scale_down.sort_by(|a, b| a.node.cmp(&b.node));

        let per_node_keys = Arc::new(context.volumes.per_node_keys().clone());
        let budgets = budgets::Budgets::new(&context.snapshot);
        let mut warnings = context.warnings.clone();
        warnings.extend(cut_grace_periods(&context, removed().flat_map(|(candidate, _)| &candidate.evicted)));
        let is_spent = |group: &&NodeGroup| {
            group.origin == Origin::Autoprovisioned
                && group.target_size == 0
                && group.instances.is_empty()
                && scale_up.iter().all(|it| it.node_group != group.name)
        };
        let delete_groups =
            context.groups.iter().map(|group| &group.spec).filter(is_spent).map(|group| group.name.clone()).collect();
        let mut decision = PlanningOutput {
            plan: Plan {
                scale_up,
                waiting,
                unschedulable,
                scale_down,
                kept: kept.collect(),
                delete_groups,
                limits_reached,
                warnings: warnings.iter().map(Warning::to_string).collect(),
                typed_warnings: warnings,
                ..Plan::default()
            },
            removals: removed().map(|(candidate, _)| removal(&context, candidate, &budgets, &per_node_keys)).collect(),
            graph: DrainGraph::new(&context, removed()),
            steered: steering::nodes_to_steer_from(
                &context,
                &candidates,
                &outcome.removed.iter().map(|(index, _)| *index).collect(),
            ),
            census,
            order: [keys(&order.before_scale_up), keys(&order.after_scale_up), keys(&outcome.order)],
        };
        decision.plan.prices = prices::of(&decision.plan, &context);
        (decision, Diagnostics { context, bindings })
    }
}

/// One for each workload whose pods would get less time to stop than they ask for.
fn cut_grace_periods<'a>(
    context: &PlanningContext,
    evicted: impl Iterator<Item = &'a Arc<Pod>>,
) -> impl Iterator<Item = Warning> {
    let granted = |pod: &Pod| context.options.scale_down.bands.of(pod).1;
    let cut: BTreeMap<ObjectKey, &Arc<Pod>> = evicted
        .filter(|pod| granted(pod) < pod.shape.eviction.grace_seconds)
        .map(|pod| (pod.workload(), pod))
        .collect();
    cut.into_values().map(move |pod| Warning::GracePeriodCut {
        pod: pod.key.clone(),
        asked: pod.shape.eviction.grace_seconds,
        granted: granted(pod),
    })
}

fn removal(
    context: &PlanningContext,
    candidate: &Candidate,
    budgets: &budgets::Budgets,
    per_node_keys: &Arc<BTreeSet<Str>>,
) -> Removal {
    let (existing, options) =
        (&context.existing_nodes[candidate.node.index()], context.groups[candidate.group].spec.options);
    Removal {
        node: existing.node.name.clone(),
        uid: existing.node.uid.clone(),
        group: context.groups[candidate.group].spec.name.clone(),
        ready: existing.ready,
        wait: if existing.ready { options.unneeded_time } else { options.unready_time },
        pods: candidate.evicted.iter().map(|pod| (pod.key.clone(), pod.uid.clone())).collect(),
        workloads: candidate.evicted.iter().map(|pod| pod.workload()).collect(),
        budgets: candidate
            .evicted
            .iter()
            .filter_map(|pod| Some((pod.key.clone(), budgets.get(*budgets.covering(pod).first()?).key.clone())))
            .collect(),
        ephemeral_volumes: candidate.forfeits.ephemeral_volumes.clone(),
        per_node_keys: per_node_keys.clone(),
    }
}
