//! A quick lower bound on the cost of nodes for some pods, which shows when no other packing can be much cheaper.

use super::batches::is_one_per_node;
use crate::groups::TemplateNodeInfo;
use crate::up::fractions::dominant_share;
use crate::up::ids::TemplateId;
use crate::up::state::PackingState;
use bellows_model::{Resources, Str};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// How much each resource counts toward a pod's share of a node. They sum to one.
struct Weights {
    cpu: f64,
    memory: f64,
    pods: f64,
}

/// Any weights give a valid bound, and the highest is used. The mixed ones suit instance types that trade CPU for
/// memory.
const WEIGHTS: [Weights; 6] = [
    Weights { cpu: 1.0, memory: 0.0, pods: 0.0 },
    Weights { cpu: 0.75, memory: 0.25, pods: 0.0 },
    Weights { cpu: 0.5, memory: 0.5, pods: 0.0 },
    Weights { cpu: 0.25, memory: 0.75, pods: 0.0 },
    Weights { cpu: 0.0, memory: 1.0, pods: 0.0 },
    Weights { cpu: 0.0, memory: 0.0, pods: 1.0 },
];

impl Weights {
    fn share(&self, requests: &Resources, free: &Resources) -> f64 {
        let fraction = |request: i64, free: i64| request as f64 / free.max(1) as f64;
        self.cpu * fraction(requests.cpu, free.cpu)
            + self.memory * fraction(requests.memory, free.memory)
            + self.pods * fraction(requests.pods, free.pods)
    }
}

/// No new nodes of the `usable` templates can hold the pods that are on the planned nodes for less than this.
///
/// The shares of the pods on one node add up to one at most. So if each pod pays for its share of the node on which
/// that is cheapest, the pods together pay no more than their nodes cost.
pub(super) fn cost_lower_bound(state: &PackingState, template_costs: &[f64], usable: &[bool]) -> f64 {
    let mut by_weights = [0.0; WEIGHTS.len()];
    let mut by_driver: BTreeMap<&Str, f64> = BTreeMap::new();
    let mut by_one_group: f64 = 0.0;
    for (pod_group, count) in state.problem().pod_groups.iter().zip(count_planned_pods(state)) {
        if count.all == 0 {
            continue;
        }
        let templates: Vec<TemplateId> = pod_group.fitting_templates().filter(|&template| usable[template]).collect();
        let least_paid = |pods: u32, share_of: &dyn Fn(&TemplateNodeInfo) -> f64| {
            let paid = |&id: &TemplateId| template_costs[id] * share_of(&state.context().template_nodes[id]);
            f64::from(pods) * templates.iter().map(paid).reduce(f64::min).unwrap_or(0.0)
        };

        let requests = &pod_group.size;
        for (total, weights) in by_weights.iter_mut().zip(&WEIGHTS) {
            *total += least_paid(count.all, &|template| weights.share(requests, &template.free));
        }
        // The driver is listed once for each volume, and each volume takes one of its attach slots.
        for driver in state.sim().drivers_needed(pod_group.pods[0]) {
            *by_driver.entry(driver).or_default() +=
                least_paid(count.with_own_volumes, &|template| attach_slot_share(template, driver));
        }
        // Taken alone, a group may need more: for its GPUs, or because its pods cannot share a node.
        let one_per_node = is_one_per_node(state.sim(), pod_group.pods[0]);
        let share = |template: &TemplateNodeInfo| {
            if one_per_node { 1.0 } else { dominant_share(requests, &template.free_with_devices) }
        };
        by_one_group = by_one_group.max(least_paid(count.all, &share));
    }
    by_weights.into_iter().chain(by_driver.into_values()).fold(by_one_group, f64::max)
}

#[derive(Clone, Copy, Default)]
struct PlannedPods {
    all: u32,
    /// Without the pods that may share a volume with another, since a shared volume takes only one attach slot.
    with_own_volumes: u32,
}

/// By pod group.
fn count_planned_pods(state: &PackingState) -> Vec<PlannedPods> {
    let mut counts = vec![PlannedPods::default(); state.problem().pod_groups.len()];
    let mut seen_claims = FxHashSet::default();
    for id in state.planned().iter().flat_map(|node| state.sim().placed_on(node.id)) {
        let pod = state.sim().pod(id);
        let mut may_share = !pod.shape.inline_disks.is_empty();
        for (claim, _) in pod.claim_keys() {
            may_share |= !seen_claims.insert(claim);
        }
        let count = &mut counts[state.problem().pod_group_id(id)];
        count.all += 1;
        if !may_share {
            count.with_own_volumes += 1;
        }
    }
    counts
}

/// The part of a node that one volume takes. Zero where the driver has no known limit.
fn attach_slot_share(template: &TemplateNodeInfo, driver: &str) -> f64 {
    let limit = template.node_spec.csi.as_ref().and_then(|csi| csi.driver(driver)?.attach_limit);
    limit.map_or(0.0, |limit| 1.0 / f64::from(limit.max(1)))
}
