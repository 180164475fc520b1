//! What planning hands to the actors, and how its parts are read off the simulated cluster.

use super::local_volumes::{LocalVolumes, is_ephemeral_volume_on};
use super::removal_simulator::RemovedNode;
use super::{Blockers, DrainGraph};
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::GroupId;
use crate::lifecycle::NodePhase;
use crate::maintenance::has_imminent_change;
use crate::{MaintenanceFindings, PlannedReplacement, Target};
use bellows_fit::PodId;
use bellows_model::text::parse_duration;
use bellows_model::{
    DisruptionReason, Move, ObjectKey, Origin, Plan, ScaleDown, ScaleUp, Str, Timestamp, Waiting, Warning,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// What earlier rounds found. Nodes that have been unneeded for longest are tried first, so that consecutive plans
/// choose the same nodes and their timers can run out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnneededNodes {
    pub unneeded_since: BTreeMap<Str, Timestamp>,
    /// Nodes whose removal failed lately, or that a budget holds. They are tried last, so that they use no free
    /// capacity that another removal could.
    pub deferred: BTreeSet<Str>,
    /// The last plan's [`PlanningOutput::target`].
    #[serde(skip_serializing_if = "Target::is_unset")]
    pub target: Target,
}

/// A whole plan, with what carrying it out needs.
#[derive(Debug)]
pub struct PlanningOutput {
    pub plan: Plan,
    /// One for each of the plan's `scale_down`, in the order in which they should start.
    pub removals: Vec<Removal>,
    /// One for each of the plan's `replace`, but for the last entries, which are for interrupted nodes.
    pub replacements: Vec<PlannedReplacement>,
    /// The new nodes of replacements under way that are ready, and lack nothing that their group promises.
    pub initialized_replacement_nodes: BTreeSet<Str>,
    /// What consolidation has chosen, for the next round.
    pub target: Target,
    pub maintenance: MaintenanceFindings,
    pub graph: DrainGraph,
    /// Nodes that stay for now and should get the soft taint: they become removable once their jobs finish, are about
    /// to be replaced, are at risk of an interruption, or hold room that evicted pods should not take.
    pub steered: BTreeSet<Str>,
    pub census: crate::ClusterStatus,
    /// An order in which the scheduler could do what the plan says: the pending pods that fit now, those that fit
    /// once the new nodes exist, and the moved pods.
    pub order: [Vec<ObjectKey>; 3],
}

/// A node to remove, and the facts that the choice rests on. It is stored as JSON, so its serde names are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Removal {
    pub node: Str,
    pub uid: Str,
    pub group: Str,
    pub ready: bool,
    /// The reason of the replacement that it is part of, or why it is due if it is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_as: Option<DisruptionReason>,
    /// It was chosen under `--consolidate`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub under_consolidation: bool,
    /// Set if its instance is about to end in any case. Until then it is drained whatever would keep it, and not rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_until: Option<Timestamp>,
    /// No removal budget holds it or counts it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignores_budgets: bool,
    /// It is what is left of an all-or-nothing launch that failed, so it waits for no unneeded time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_given_back: bool,
    /// How long it has to be unneeded, where its group sets that.
    pub wait: Option<Duration>,
    /// The pods to evict, with their uids. If any other workload pod lands on the node, the removal is rolled back.
    pub pods: BTreeMap<ObjectKey, Str>,
    /// The controllers of those pods. A pod with no controller stands for itself.
    pub workloads: BTreeSet<ObjectKey>,
    /// For each of those pods that a disruption budget covers, that budget.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub budgets: BTreeMap<ObjectKey, ObjectKey>,
    /// The local volumes behind generic ephemeral volumes, which are deleted with the pods.
    pub ephemeral_volumes: BTreeSet<Str>,
    /// The topology keys that name a single node, by which a volume is known to be local.
    pub per_node_keys: Arc<BTreeSet<Str>>,
}

impl Removal {
    /// Whether it moves pods to save money. Empty and unready nodes go for reasons of their own.
    pub fn is_consolidation(&self) -> bool {
        self.under_consolidation && self.ready && !self.pods.is_empty() && !self.reason().is_maintenance()
    }

    /// Whether the node goes only because it has been unneeded for a while, which a recent scale-up puts in doubt.
    pub(crate) fn waits_for_demand_to_settle(&self) -> bool {
        !self.is_given_back && !self.reason().is_maintenance()
    }

    pub fn reason(&self) -> DisruptionReason {
        if let Some(reason) = self.replaced_as.filter(|reason| reason.is_maintenance()) {
            reason
        } else if !self.ready {
            DisruptionReason::Unready
        } else if self.pods.is_empty() {
            DisruptionReason::Empty
        } else {
            self.replaced_as.unwrap_or(DisruptionReason::Underutilized)
        }
    }
}

pub(super) fn describe_scale_down(context: &PlanningContext, removed: &RemovedNode) -> ScaleDown {
    let name = &context.existing_nodes[removed.candidate.node.index()].node.name;
    let mut moves = Vec::new();
    for &pod in &removed.replacements {
        if let Some(to) = existing_node_of(context, pod) {
            moves.push(Move { pod: context.sim.pod(pod).key.clone(), to });
        }
    }
    moves.sort_by(|a, b| a.pod.cmp(&b.pod));
    ScaleDown {
        node: name.clone(),
        node_group: context.groups[removed.candidate.group].spec.name.clone(),
        moves,
        released_claims: local_volumes(context, name).released_claims,
        not_before: None,
        given_back_by: context.given_back_nodes.set_of(removed.candidate.node).cloned(),
    }
}

fn local_volumes(context: &PlanningContext, node: &Str) -> LocalVolumes {
    LocalVolumes::on(node, |volume| is_ephemeral_volume_on(node, volume, &context.snapshot), context.rules())
}

/// A node as its drain needs it.
pub(super) fn removal_of(
    context: &PlanningContext,
    blockers: &Blockers,
    existing: &ExistingNode,
    group: GroupId,
    per_node_keys: &Arc<BTreeSet<Str>>,
) -> Removal {
    let group = &context.groups[group].spec;
    let name = &existing.node.name;
    let mut removal = Removal {
        node: name.clone(),
        uid: existing.node.uid.clone(),
        group: group.name.clone(),
        ready: existing.ready,
        under_consolidation: context.options.consolidation.enabled,
        is_given_back: context.given_back_nodes.set_of(existing.id).is_some(),
        wait: if existing.ready { group.options.unneeded_time } else { group.options.unready_time },
        ephemeral_volumes: local_volumes(context, name).ephemeral,
        per_node_keys: per_node_keys.clone(),
        ..Removal::default()
    };
    let evictions = blockers.evictions(context, existing);
    for pod in &evictions.pods {
        removal.pods.insert(pod.key.clone(), pod.uid.clone());
        removal.workloads.insert(pod.workload());
    }
    for (pod, budget) in &evictions.budgets.covered {
        removal.budgets.insert(pod.key.clone(), blockers.budgets.get(*budget).key.clone());
    }
    removal
}

/// `planned_reason` is that of the step that removes the node, or why an empty node is due.
pub(super) fn describe_removal(
    context: &PlanningContext,
    blockers: &Blockers,
    removed: &RemovedNode,
    planned_reason: Option<DisruptionReason>,
    per_node_keys: &Arc<BTreeSet<Str>>,
) -> Removal {
    let existing = &context.existing_nodes[removed.candidate.node.index()];
    let started = context.consolidation.replacement_of(&existing.node.name);
    let replaced_as = planned_reason.or(started.map(|started| started.reason));
    Removal {
        replaced_as,
        ignores_budgets: replaced_as == Some(DisruptionReason::Interrupted) && has_imminent_change(context, existing),
        ..removal_of(context, blockers, existing, removed.candidate.group, per_node_keys)
    }
}

pub(super) fn initialized_replacement_nodes(context: &PlanningContext) -> BTreeSet<Str> {
    let is_initialized = |name: &&Str| {
        let node = context.node_ids.get(*name);
        node.is_some_and(|node| context.existing_nodes[node.index()].phase == NodePhase::Initialized)
    };
    context.consolidation.replacement_nodes.iter().filter(is_initialized).cloned().collect()
}

pub(super) fn removals_by_other(context: &PlanningContext) -> BTreeSet<Str> {
    let tainted = context.existing_nodes.iter().filter(|existing| existing.is_removed_by_other);
    tainted.map(|existing| existing.node.name.clone()).collect()
}

pub(super) fn waiting_pods(context: &PlanningContext, pods: impl Iterator<Item = PodId>) -> Vec<Waiting> {
    let entry = |pod| Waiting { pod: context.sim.pod(pod).key.clone(), node: existing_node_of(context, pod) };
    let mut waiting: Vec<Waiting> = pods.map(entry).collect();
    waiting.sort_by(|a, b| a.pod.cmp(&b.pod));
    waiting
}

/// The node that the simulation has a pod on, unless that node has yet to register.
fn existing_node_of(context: &PlanningContext, pod: PodId) -> Option<Str> {
    let node = context.sim.node_of(pod)?;
    Some(context.existing_nodes.get(node.index())?.node.name.clone())
}

/// The groups that Bellows created, that have no instance, and that this plan does not scale up.
pub(super) fn empty_autoprovisioned_groups(context: &PlanningContext, scale_up: &[ScaleUp]) -> Vec<Str> {
    let mut empty = Vec::new();
    for group in context.groups.iter().map(|group| &group.spec) {
        if group.origin == Origin::Autoprovisioned
            && group.target_size == 0
            && group.instances.is_empty()
            && scale_up.iter().all(|entry| entry.node_group != group.name)
        {
            empty.push(group.name.clone());
        }
    }
    empty
}

/// One warning for each workload whose pods ask for something that their eviction will not give them.
pub(super) fn eviction_warnings(context: &PlanningContext, removed: &[&RemovedNode]) -> Vec<Warning> {
    let mut by_workload = BTreeMap::new();
    let mut unprotected = BTreeMap::new();
    let mut unsurged = BTreeMap::new();
    for pod in removed.iter().flat_map(|removed| &removed.candidate.evictions.pods) {
        let asked = pod.shape.eviction.grace_seconds;
        let (_band, granted) = context.options.scale_down.bands.of(pod);
        if granted < asked {
            by_workload.insert(pod.workload(), Warning::GracePeriodCut { pod: pod.key.clone(), asked, granted });
        }
        if pod.shape.eviction.wants_surge && context.options.maintenance.surge_timeout.is_none() {
            unsurged.insert(pod.workload(), Warning::SurgeDisabled { pod: pod.key.clone() });
        }
        let is_unknown = |value: &&Str| **value != "false" && parse_duration(value).is_err();
        if let Some(value) = pod.shape.eviction.do_not_disrupt.as_ref().filter(is_unknown)
            && context.options.replaces_nodes()
        {
            let warning = Warning::UnknownDoNotDisrupt { pod: pod.key.clone(), value: value.clone() };
            unprotected.insert(pod.workload(), warning);
        }
    }
    by_workload.into_values().chain(unprotected.into_values()).chain(unsurged.into_values()).collect()
}
