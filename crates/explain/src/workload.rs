//! What the plan means for all the pods of one workload, and which nodes they keep.

use crate::folding::{FoldedBlocker, NAMES_PER_LINE, PodWorkloads, add_section, group_in_order};
use crate::{ExplainInput, PodExplanation, Workload};
use bellows_model::text::{count, some_of};
use bellows_model::{Move, ObjectKey, Plan, Pod, Reason, Snapshot, Str};
use bellows_plan::{Blocker, Diagnostics};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The text explains this many sets of pending pods and counts the rest. The pods of a StatefulSet may each have their own.
const MAX_PENDING_SETS: usize = 5;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadExplanation {
    workload: Workload,
    /// By node.
    bound: BTreeMap<Str, Vec<ObjectKey>>,
    pending: Vec<PendingSet>,
    /// The plan's moves of its pods.
    moves: Vec<Move>,
    /// What its pods and their claims do to keep their nodes.
    blockers: Vec<NodeBlocker>,
    #[serde(skip)]
    folded_blockers: Vec<FoldedBlocker>,
}

/// Unbound pods that the plan treats alike.
#[derive(Debug, Serialize)]
struct PendingSet {
    pods: Vec<ObjectKey>,
    /// The answer for the first of them.
    example: PodExplanation,
}

#[derive(Debug, Serialize)]
struct NodeBlocker {
    node: Str,
    #[serde(flatten)]
    blocker: Blocker,
}

/// What the plan does for an unbound pod.
#[derive(Clone, Copy, PartialEq)]
enum Outcome<'a> {
    Unschedulable(&'a [Reason]),
    NewNode { group: &'a Str },
    HasRoom { on_existing_node: bool },
    WaitsForVolume,
    NotConsidered { is_gated: bool, is_deleted: bool },
}

impl WorkloadExplanation {
    /// `None` if it has no unfinished pod.
    pub(crate) fn new(input: &ExplainInput, workload: &Workload) -> Option<Self> {
        let snapshot = &input.world.snapshot;
        let is_own = |pod: &&Arc<Pod>| {
            pod.key.namespace == workload.key.namespace && Workload::owners_of(pod, snapshot).contains(workload)
        };
        let pods: Vec<&Arc<Pod>> = snapshot.pods().filter(is_own).collect();
        if pods.is_empty() {
            return None;
        }
        let (plan, mut diagnostics) = input.plan();
        let mut bound: BTreeMap<Str, Vec<ObjectKey>> = BTreeMap::new();
        for pod in &pods {
            if let Some(node) = &pod.node {
                bound.entry(node.clone()).or_default().push(pod.key.clone());
            }
        }
        let keys: BTreeSet<&ObjectKey> = pods.iter().map(|pod| &pod.key).collect();
        let all_moves = plan.scale_down.iter().flat_map(|entry| &entry.moves);
        let all_moves = all_moves.chain(plan.replace.iter().flat_map(|entry| &entry.moves));
        let blockers = own_blockers(&pods, bound.keys(), &diagnostics);
        let with_nodes = blockers.iter().map(|entry| (&entry.node, &entry.blocker));
        Some(Self {
            workload: workload.clone(),
            pending: pending_sets(input, &plan, &mut diagnostics, &pods),
            moves: all_moves.filter(|pod_move| keys.contains(&pod_move.pod)).cloned().collect(),
            folded_blockers: PodWorkloads::new(snapshot).fold_blockers(with_nodes),
            blockers,
            bound,
        })
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        for set in self.pending.iter().take(MAX_PENDING_SETS) {
            lines.push(String::new());
            lines.extend(set.example.lines());
            if let [_, others @ ..] = set.pods.as_slice()
                && !others.is_empty()
            {
                let names = some_of(others, NAMES_PER_LINE);
                lines.push(format!("Likewise {}: {names}.", count(others.len(), "other pod")));
            }
        }
        let unexplained: usize = self.pending.iter().skip(MAX_PENDING_SETS).map(|set| set.pods.len()).sum();
        if unexplained > 0 {
            lines
                .extend([String::new(), format!("--output json explains {}.", count(unexplained, "more pending pod"))]);
        }
        let moves = self.moves.iter().map(|pod_move| format!("{} -> {}", pod_move.pod, pod_move.to));
        add_section(&mut lines, "The plan moves:", moves);
        let blockers = self
            .folded_blockers
            .iter()
            .map(|folded| format!("{} ({:?}): {}", some_of(&folded.nodes, NAMES_PER_LINE), folded.code, folded.text));
        add_section(&mut lines, "It keeps these nodes from being removed:", blockers);
        if !self.bound.is_empty() && self.moves.is_empty() && self.blockers.is_empty() {
            lines.extend([String::new(), "The plan moves none of its pods.".into()]);
        }
        lines
    }

    fn headline(&self) -> String {
        let bound: usize = self.bound.values().map(Vec::len).sum();
        let pending: usize = self.pending.iter().map(|set| set.pods.len()).sum();
        let mut parts = Vec::new();
        if bound > 0 {
            parts.push(format!("{bound} bound to {}", count(self.bound.len(), "node")));
        }
        parts.push(if pending == 0 { "none pending".into() } else { format!("{pending} pending") });
        format!("{} has {}: {}.", self.workload, count(bound + pending, "pod"), parts.join(", "))
    }
}

/// The pods that get no node come first.
fn pending_sets(
    input: &ExplainInput,
    plan: &Plan,
    diagnostics: &mut Diagnostics,
    pods: &[&Arc<Pod>],
) -> Vec<PendingSet> {
    let outcomes = outcomes(plan, &input.world.snapshot);
    let unbound = pods.iter().filter(|pod| pod.node.is_none());
    let mut by_outcome = group_in_order(unbound, |pod| {
        let not_considered = Outcome::NotConsidered { is_gated: pod.gated, is_deleted: pod.deletion.is_some() };
        outcomes.get(&pod.key).copied().unwrap_or(not_considered)
    });
    by_outcome.sort_by_key(|(outcome, _)| !matches!(outcome, Outcome::Unschedulable(_)));
    let mut sets = Vec::new();
    for (_, same) in by_outcome {
        let example = PodExplanation::in_plan(input, plan, diagnostics, same[0]);
        sets.push(PendingSet { pods: same.iter().map(|pod| pod.key.clone()).collect(), example });
    }
    sets
}

fn outcomes<'a>(plan: &'a Plan, snapshot: &Snapshot) -> BTreeMap<&'a ObjectKey, Outcome<'a>> {
    let mut outcomes = BTreeMap::new();
    for entry in &plan.unschedulable {
        outcomes.insert(&entry.pod, Outcome::Unschedulable(&entry.reasons));
    }
    for scale_up in &plan.scale_up {
        for pod in scale_up.nodes.iter().flat_map(|node| &node.pods) {
            outcomes.insert(pod, Outcome::NewNode { group: &scale_up.node_group });
        }
    }
    for entry in &plan.waiting {
        let claim_keys = snapshot.unbound_pods.get(&entry.pod).into_iter().flat_map(|pod| pod.claim_keys());
        let mut claims = claim_keys.filter_map(|(key, _)| snapshot.claims.get(&key));
        if claims.any(|claim| claim.selected_node.is_some() && claim.bound_volume().is_none()) {
            outcomes.insert(&entry.pod, Outcome::WaitsForVolume);
        } else {
            outcomes.insert(&entry.pod, Outcome::HasRoom { on_existing_node: entry.node.is_some() });
        }
    }
    outcomes
}

/// The blockers of these nodes that name one of the pods, or a claim of theirs.
fn own_blockers<'a>(
    pods: &[&Arc<Pod>],
    nodes: impl Iterator<Item = &'a Str>,
    diagnostics: &Diagnostics,
) -> Vec<NodeBlocker> {
    let keys: BTreeSet<&ObjectKey> = pods.iter().map(|pod| &pod.key).collect();
    let claims: BTreeSet<ObjectKey> = pods.iter().flat_map(|pod| pod.claim_keys()).map(|(key, _)| key).collect();
    let mut own = Vec::new();
    for node in nodes {
        for blocker in diagnostics.known_blockers(node) {
            if blocker.pod.as_ref().is_some_and(|pod| keys.contains(pod))
                || blocker.claim.as_ref().is_some_and(|claim| claims.contains(claim))
            {
                own.push(NodeBlocker { node: node.clone(), blocker });
            }
        }
    }
    own
}
