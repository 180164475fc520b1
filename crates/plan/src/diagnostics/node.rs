//! Everything that keeps one node, and where its pods would go if it were removed on top of the plan.

use crate::Diagnostics;
use crate::down::{Cause, Drain, prepare_replacements};
use bellows_fit::{NodeId, PodId, why_device_claims_are_unknown};
use bellows_model::text::count;
use bellows_model::{
    DueAction, GroupOptions, HourlyPrice, Move, ObjectKey, Plan, Str, Timestamp, UnremovableReason, UnschedulableReason,
};
use serde::Serialize;
use std::collections::BTreeMap;

/// One of the things that keep a node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocker {
    pub code: UnremovableReason,
    /// The thing to change, such as `budget shop/db`.
    pub blocker: String,
    pub message: String,
    /// When it stops applying by itself, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The pod that the message names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<ObjectKey>,
    /// The claim whose local volume keeps the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<ObjectKey>,
}

impl Blocker {
    fn new(cause: &Cause, node: &str) -> Self {
        Self {
            code: cause.code(),
            blocker: cause.subject(node),
            message: cause.to_string(),
            until: cause.until(),
            pod: cause.pod().cloned(),
            claim: cause.claim().cloned(),
        }
    }
}

#[derive(Debug, Default)]
pub struct NodeFindings {
    pub group: Option<Str>,
    pub price_per_hour: Option<f64>,
    /// The same, or else an estimate.
    pub price: HourlyPrice,
    pub options: GroupOptions,
    pub ready: bool,
    /// In the order of their codes. Empty for a node that the plan removes or replaces.
    pub blockers: Vec<Blocker>,
    /// Where those of its pods would go that fit elsewhere.
    pub moves: Vec<Move>,
}

/// What came of draining a node in the simulation.
#[derive(Default)]
struct SimulatedRemoval {
    moves: Vec<Move>,
    /// One for each pod that fits nowhere else.
    causes: Vec<Cause>,
}

/// The nodes that refuse a pod for one reason.
struct Refusals {
    /// The first of them, and why it refuses.
    example: String,
    others: usize,
}

impl Diagnostics {
    /// `plan` is the one that these diagnostics came with. `None` if there is no such node.
    pub fn node(&mut self, name: &str, plan: &Plan) -> Option<NodeFindings> {
        let node = *self.context.node_ids.get(name)?;
        let existing = &self.context.existing_nodes[node.index()];
        let mut findings =
            NodeFindings { ready: existing.ready, price: self.context.price_of(existing), ..NodeFindings::default() };
        if let Some(membership) = &existing.membership {
            let group = &self.context.groups[membership.group].spec;
            findings.group = Some(group.name.clone());
            findings.price_per_hour = group.price_per_hour;
            findings.options = group.options;
        }
        let Ok(position) = self.kept.binary_search_by_key(&node, |kept| kept.node) else {
            findings.moves = plan.scale_down.iter().find(|entry| entry.node == name)?.moves.clone();
            return Some(findings);
        };

        if let Some(entry) = plan.replace.iter().find(|entry| entry.remove.iter().any(|removed| removed == name)) {
            let pods = self.context.snapshot.pods_on(name);
            let own = entry.moves.iter().filter(|planned| pods.iter().any(|pod| pod.key == planned.pod));
            findings.moves = own.cloned().collect();
            return Some(findings);
        }

        let is_kept_from_replacing = plan.due.iter().any(|due| due.node == name && due.action == DueAction::Blocked);
        let mut causes: Vec<Cause> = if is_kept_from_replacing {
            self.blockers.against_replacing(&self.context, existing, &self.removals).collect()
        } else {
            self.blockers.of(&self.context, existing, &self.removals).collect()
        };
        let simulated = self.simulate_removal(node);
        // A replacement would launch a node for pods that fit no other.
        causes.extend(simulated.causes.into_iter().filter(|_| !is_kept_from_replacing));
        // A drain can work as the last of the plan's and still fail when all of them run at once.
        let planned = &self.kept[position].cause;
        // Only the plan's own cause says why no new node takes its pods either.
        let rules_out_replacing =
            self.context.options.consolidation.enabled && matches!(planned, Cause::NoPlaceToMove { .. });
        if rules_out_replacing || causes.iter().all(|cause| cause.code() != planned.code()) {
            causes.push(planned.clone());
        }
        causes.sort_by_key(Cause::code);
        findings.blockers = causes.iter().map(|cause| Blocker::new(cause, name)).collect();
        findings.moves = simulated.moves;
        Some(findings)
    }

    /// What keeps a node, as far as that is known without simulating its drain, and so cheap to ask of many nodes.
    /// It is empty for a node that the plan removes or replaces, or that is in no group.
    pub fn known_blockers(&self, name: &str) -> Vec<Blocker> {
        let Some(&node) = self.context.node_ids.get(name) else { return Vec::new() };
        let Ok(position) = self.kept.binary_search_by_key(&node, |kept| kept.node) else { return Vec::new() };
        let planned = &self.kept[position].cause;
        if matches!(planned.code(), UnremovableReason::NotManaged | UnremovableReason::Replaced) {
            return Vec::new();
        }
        let existing = &self.context.existing_nodes[node.index()];
        let mut causes: Vec<Cause> = self.blockers.of(&self.context, existing, &self.removals).collect();
        if causes.iter().all(|cause| cause.code() != planned.code()) {
            causes.push(planned.clone());
        }
        causes.iter().map(|cause| Blocker::new(cause, name)).collect()
    }

    /// Drains the node whatever its blockers say, and rolls that back.
    fn simulate_removal(&mut self, node: NodeId) -> SimulatedRemoval {
        let existing = &self.context.existing_nodes[node.index()];
        let evicted = &self.blockers.evictions(&self.context, existing).pods;
        // A pod that is being bound to the node is among its blockers already.
        let bindings = self.blockers.bindings.to(&existing.node.name);
        let mut displaced: Vec<PodId> = self.context.sim.placed_on(node).collect();
        displaced.retain(|&pod| bindings.iter().all(|binding| binding.pod != self.context.sim.pod(pod).key));
        let replacements = prepare_replacements(&mut self.context, node, evicted);
        let drain = Drain { node, evicted, replacements: &replacements, displaced: &displaced };

        let sim = &mut self.context.sim;
        let savepoint = self.drains.savepoint(sim);
        let mut removal = SimulatedRemoval::default();
        let mut unplaced = Vec::new();
        if let Err(stuck) = self.drains.try_drain(sim, &drain) {
            unplaced = self.drains.force_drain(sim, &drain);
            if unplaced.is_empty() && sim.shares_device_claim(stuck) {
                let pod = sim.pod(stuck).clone();
                removal.causes.push(Cause::NoPlaceToMove { pod, detail: crate::down::MAY_BE_STRANDED.into() });
            }
        }
        for &pod in &replacements {
            if let Some(target) = sim.node_of(pod) {
                removal.moves.push(Move { pod: sim.pod(pod).key.clone(), to: sim.node(target).name.clone() });
            }
        }
        removal.moves.sort_by(|a, b| a.pod.cmp(&b.pod));
        for id in unplaced {
            let pod = self.context.sim.pod(id).clone();
            // That its resource claims are unknown is among the node's blockers already.
            if why_device_claims_are_unknown(&self.context.snapshot, &pod).is_some() && replacements.contains(&id) {
                continue;
            }
            if replacements.contains(&id) {
                removal.causes.push(Cause::NoPlaceToMove { pod, detail: self.describe_refusals(id) });
            } else {
                removal.causes.push(Cause::NeededAsTarget { pod });
            }
        }
        self.drains.rollback(&mut self.context.sim, savepoint);
        removal
    }

    /// For each reason why the nodes that stay refuse a pod: one such node, and how many more there are.
    fn describe_refusals(&mut self, pod: PodId) -> String {
        let sim = &mut self.context.sim;
        let mut targets: Vec<NodeId> = self.drains.targets().collect();
        targets.sort();
        let mut by_reason: BTreeMap<UnschedulableReason, Refusals> = BTreeMap::new();
        for target in targets {
            let Err(failure) = sim.check(pod, target) else { continue };
            let (reason, why) = sim.describe(pod, target, failure);
            by_reason
                .entry(reason)
                .and_modify(|refusals| refusals.others += 1)
                .or_insert_with(|| Refusals { example: format!("{}: {why}", sim.node(target).name), others: 0 });
        }
        let describe = |Refusals { example, others }| match others {
            0 => format!(" ({example})"),
            _ => format!(" ({example}; likewise {})", count(others, "other node")),
        };
        by_reason.into_values().map(describe).collect()
    }
}
