//! A quick lower bound on the cost of nodes for some pods, which shows when no other packing can be much cheaper.

use super::batches::is_one_per_node;
use crate::up::fractions::dominant_share;
use crate::up::ids::TemplateId;
use crate::up::state::PackingState;
use bellows_model::Resources;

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
    let problem = state.problem();
    let mut counts = vec![0_u32; problem.pod_groups.len()];
    for pod in state.planned().iter().flat_map(|node| state.sim().placed_on(node.id)) {
        counts[problem.pod_group_id(pod)] += 1;
    }

    let mut by_weights = [0.0; WEIGHTS.len()];
    let mut by_one_group: f64 = 0.0;
    for (pod_group, count) in problem.pod_groups.iter().zip(counts).filter(|(_, count)| *count > 0) {
        let templates: Vec<TemplateId> = pod_group.fitting_templates().filter(|&template| usable[template]).collect();
        let requests = &pod_group.shape.requests;
        let least_paid = |share_of: &dyn Fn(&Resources) -> f64| {
            let paid = |&template: &TemplateId| {
                template_costs[template] * share_of(&state.context().template_nodes[template].free)
            };
            f64::from(count) * templates.iter().map(paid).reduce(f64::min).unwrap_or(0.0)
        };
        for (total, weights) in by_weights.iter_mut().zip(&WEIGHTS) {
            *total += least_paid(&|free| weights.share(requests, free));
        }
        // Taken alone, a group may need more: for its GPUs, or because its pods cannot share a node.
        let one_per_node = is_one_per_node(state.sim(), pod_group.pods[0]);
        let alone = least_paid(&|free| if one_per_node { 1.0 } else { dominant_share(requests, free) });
        by_one_group = by_one_group.max(alone);
    }
    by_weights.into_iter().fold(by_one_group, f64::max)
}
