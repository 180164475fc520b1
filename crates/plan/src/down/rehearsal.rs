//! Tries the removal of one more node on top of a plan, whatever stands against it.

use super::blockers::{self, Blocker};
use super::budgets::{Budgets, Charges};
use super::candidates::Candidate;
use super::drain_rules::must_leave;
use super::floors::Floors;
use crate::Diagnostics;
use crate::context::{ExistingNode, taint_for_deletion};
use bellows_fit::{NodeId, PodId, PodOrigin};
use bellows_model::text::count;
use bellows_model::{GroupOptions, Move, Plan, Pod, Str, UnremovableReason, UnschedulableReason};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct NodeFindings {
    pub group: Option<Str>,
    pub price_per_hour: Option<f64>,
    pub options: GroupOptions,
    pub ready: bool,
    /// Empty for a node that the plan removes.
    pub blockers: Vec<Blocker>,
    pub moves: Vec<Move>,
}

impl Diagnostics {
    /// `None` if there is no such node.
    pub fn node(&mut self, name: &str, plan: &Plan) -> Option<NodeFindings> {
        let id = *self.context.node_ids.get(name)?;
        let existing = &self.context.existing_nodes[id.index()];
        let mut findings = NodeFindings { ready: existing.ready, ..NodeFindings::default() };
        if let Some(group) = existing.membership.as_ref().map(|it| &self.context.groups[it.group].spec) {
            (findings.group, findings.price_per_hour) = (Some(group.name.clone()), group.price_per_hour);
            findings.options = group.options;
        }
        let Some(kept) = plan.kept.iter().find(|kept| kept.node == name) else {
            findings.moves = plan.scale_down.iter().find(|it| it.node == name)?.moves.clone();
            return Some(findings);
        };
        findings.blockers = self.standing_blockers(existing, plan);
        self.rehearse(id, plan, &mut findings);
        if findings.blockers.iter().all(|it| it.code != kept.code) {
            findings.blockers.push(Blocker::new(kept.code, format!("node {name}"), &kept.message));
        }
        // The plan's own wording of a blocker may say more.
        let same =
            findings.blockers.iter_mut().find(|it| it.code == kept.code && kept.message.starts_with(&it.message));
        same.into_iter().for_each(|it| it.message.clone_from(&kept.message));
        findings.blockers.sort_by_key(|it| it.code);
        Some(findings)
    }

    fn evicted_from(&self, existing: &ExistingNode) -> Vec<Arc<Pod>> {
        let pods = self.context.snapshot.pods_on(&existing.node.name).iter();
        pods.filter(|pod| must_leave(pod, self.context.now)).cloned().collect()
    }

    fn standing_blockers(&self, existing: &ExistingNode, plan: &Plan) -> Vec<Blocker> {
        let context = &self.context;
        let (budgets, mut floors, mut spent) = (Budgets::new(&context.snapshot), Floors::new(context), Charges::new());
        for removed in plan.scale_down.iter().map(|it| &context.existing_nodes[context.node_ids[&it.node].index()]) {
            floors.remove(removed, context);
            let charges = budgets.charges(&self.evicted_from(removed)).unwrap_or_default();
            charges.into_iter().for_each(|(id, count)| *spent.entry(id).or_default() += count);
        }
        let mut found = blockers::of_node(context, existing, &budgets, &spent);
        let bindings = self.bindings.iter().filter(|binding| binding.node == existing.node.name);
        found.extend(
            bindings.map(|it| Blocker::new(UnremovableReason::InFlightPod, format!("pod {}", it.pod), it.to_string())),
        );
        if let Some(membership) = &existing.membership {
            let (node, group, charges) = (existing.id, membership.group, Ok(Charges::new()));
            let candidate =
                Candidate { node, group, evicted: Vec::new(), forfeits: Default::default(), charges, utilization: 0.0 };
            found.extend(floors.refusal(context, &candidate).map(|(code, why)| match code {
                UnremovableReason::MinSize => {
                    Blocker::new(code, format!("group {}", context.groups[group].spec.name), why)
                }
                _ => Blocker::new(code, "the cluster", why),
            }));
        }
        found
    }

    fn rehearse(&mut self, node: NodeId, plan: &Plan, findings: &mut NodeFindings) {
        let mut evicted = self.evicted_from(&self.context.existing_nodes[node.index()]);
        evicted.sort_by_key(|pod| Reverse((pod.shape.requests.cpu, pod.shape.requests.memory)));
        let context = &mut self.context;
        let staying = plan.kept.iter().map(|kept| &context.existing_nodes[context.node_ids[&kept.node].index()]);
        let hosts = staying.filter(|it| it.id != node && it.ready && it.starting.is_none() && !it.is_being_deleted());
        let targets: Vec<NodeId> = hosts.map(|existing| existing.id).collect();
        let arrival = PodOrigin::Moved { releasing_disposable: context.options.scale_down.release_disposable_volumes };
        let owed = evicted.iter().filter(|pod| !context.options.is_expendable(pod));
        let own: Vec<PodId> = owed.map(|pod| context.sim.prepare(pod, arrival)).collect();
        // A pod that is being bound to it is a blocker already.
        let is_guest = |pod: &PodId| self.bindings.iter().all(|it| it.pod != context.sim.pod(*pod).key);
        let guests: Vec<PodId> = context.sim.placed_on(node).filter(is_guest).collect();

        let (before, sim) = (context.sim.checkpoint(), &mut context.sim);
        guests.iter().for_each(|&guest| sim.unplace(guest));
        evicted.iter().for_each(|pod| sim.evict(node, pod));
        taint_for_deletion(sim, node);
        for &id in own.iter().chain(&guests) {
            let pod = sim.pod(id).clone();
            let mut refusals: BTreeMap<UnschedulableReason, (usize, String)> = BTreeMap::new();
            let target = targets.iter().find(|&&target| {
                let Err(misfit) = sim.try_place(id, target) else { return true };
                let (code, why) = sim.describe(id, target, misfit);
                refusals.entry(code).or_insert_with(|| (0, format!("{}: {why}", sim.node(target).name))).0 += 1;
                false
            });
            let (code, message) = match target {
                Some(&target) if own.contains(&id) => {
                    findings.moves.push(Move { pod: pod.key.clone(), to: sim.node(target).name.clone() });
                    continue;
                }
                Some(_) => continue,
                None if own.contains(&id) => (
                    UnremovableReason::NoPlaceToMove,
                    format!("pod {} fits on no node that stays{}", pod.key, tally(refusals)),
                ),
                None => (UnremovableReason::NeededAsTarget, format!("pod {} needs its room", pod.key)),
            };
            findings.blockers.push(Blocker::new(code, blockers::workload(&pod), message));
        }
        sim.rollback(before);
        findings.moves.sort_by(|a, b| a.pod.cmp(&b.pod));
    }
}

/// One node's refusal for each cause, and how many more share that cause.
fn tally(refusals: BTreeMap<UnschedulableReason, (usize, String)>) -> String {
    let words = |(nodes, example): (usize, String)| match nodes {
        1 => format!(" ({example})"),
        _ => format!(" ({example}; likewise {})", count(nodes - 1, "other node")),
    };
    refusals.into_values().map(words).collect()
}
