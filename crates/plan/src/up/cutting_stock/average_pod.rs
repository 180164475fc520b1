//! Limits a burst to the templates that the scheduler can fill, though it does not follow the plan.
//!
//! On paper it pays to put CPU-heavy pods on one instance type and memory-heavy pods on another. In a burst the
//! scheduler gives each node much the same mixture of pods, which leaves CPU idle on one type and memory on the other.
//! So a burst in a live cluster gets the templates that hold its average pod most cheaply.

use super::batches::PodBatch;
use crate::groups::TemplateNodeInfo;
use crate::up::ids::TemplateId;
use crate::up::state::PackingState;
use crate::up::tuning::TUNING;
use bellows_model::{PodShape, Resources};

/// By template: the cost of holding a unit of the pods that it is for, with their requests pooled.
pub(super) struct AveragePodCosts(Vec<f64>);

impl AveragePodCosts {
    pub fn new(state: &PackingState, template_costs: &[f64]) -> Self {
        let context = state.context();
        let mut by_template = vec![PooledRequests::default(); template_costs.len()];
        let mut all = PooledRequests::default();
        for pod_group in state.problem().pod_groups.iter().filter(|pod_group| pod_group.fits_some_template()) {
            all.add(&pod_group.shape.requests, pod_group.pods.len());
            for template in context.template_ids() {
                // A small template is judged on the large pods too. If it took only those that fit it, it would leave
                // the other templates a worse mixture.
                if pod_group.fits_template[template]
                    || is_only_too_large(&pod_group.shape, &context.template_nodes[template])
                {
                    by_template[template].add(&pod_group.shape.requests, pod_group.pods.len());
                }
            }
        }
        let unit_cost = |template: TemplateId| {
            let pooled = &by_template[template];
            let cost = template_costs[template] * pooled.nodes_needed(&context.template_nodes[template].free);
            cost / pooled.part_of(&all).max(f64::MIN_POSITIVE)
        };
        Self(context.template_ids().map(unit_cost).collect())
    }

    /// Leaves each batch only those of its templates that are about the cheapest.
    pub fn narrow(&self, batches: &mut [PodBatch]) {
        for batch in batches {
            let templates = &mut batch.needs.templates;
            let lowest = templates.iter().map(|&template| self.0[template]).fold(f64::INFINITY, f64::min);
            templates.retain(|&template| self.0[template] <= lowest * TUNING.average_pod_tolerance);
        }
    }
}

/// The sum of some pods' requests, as if pods could be cut up.
#[derive(Clone, Copy, Default)]
struct PooledRequests {
    cpu: f64,
    memory: f64,
    pods: f64,
}

impl PooledRequests {
    fn add(&mut self, requests: &Resources, count: usize) {
        self.cpu += requests.cpu as f64 * count as f64;
        self.memory += requests.memory as f64 * count as f64;
        self.pods += requests.pods as f64 * count as f64;
    }

    fn nodes_needed(&self, free: &Resources) -> f64 {
        let by_cpu = self.cpu / free.cpu.max(1) as f64;
        let by_memory = self.memory / free.memory.max(1) as f64;
        let by_pods = self.pods / free.pods.max(1) as f64;
        by_cpu.max(by_memory).max(by_pods)
    }

    /// The sum of its fractions of each resource.
    fn part_of(&self, whole: &Self) -> f64 {
        self.cpu / whole.cpu.max(1.0) + self.memory / whole.memory.max(1.0) + self.pods / whole.pods.max(1.0)
    }
}

/// Whether the pod would be allowed on the template's nodes if only they had more CPU and memory.
fn is_only_too_large(shape: &PodShape, template: &TemplateNodeInfo) -> bool {
    let node = &template.node_spec.node;
    (shape.requests.cpu > template.free.cpu || shape.requests.memory > template.free.memory)
        && shape.requests.extended().all(|(resource, _)| template.free.get(resource) > 0)
        && shape.node_rules.selects(node)
        && shape.node_rules.untolerated(node).is_none()
}
