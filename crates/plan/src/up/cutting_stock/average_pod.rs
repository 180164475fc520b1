//! Limits a burst to the templates that the scheduler can fill, though it does not follow the plan.
//!
//! On paper it pays to put CPU-heavy pods on one instance type and memory-heavy pods on another. In a burst the
//! scheduler gives each node much the same mixture of pods, which leaves CPU idle on one type and memory on the other.
//! So a burst in a live cluster gets the templates that hold its average pod most cheaply.

use super::batches::PodBatch;
use crate::groups::TemplateNodeInfo;
use crate::up::equivalence::PodEquivalenceGroup;
use crate::up::ids::TemplateId;
use crate::up::state::PackingState;
use crate::up::tuning::TUNING;
use bellows_model::{Resources, Str};
use std::collections::BTreeMap;

/// In a burst, leaves each batch only the templates that are about the cheapest for the average pod. Returns whether
/// any batch was treated so.
///
/// Only the pods in `batches` count, which are those that need a new node and can get one.
pub(super) fn narrow_for_burst(state: &PackingState, template_costs: &[f64], batches: &mut [PodBatch]) -> bool {
    let pods: usize = batches.iter().map(|batch| batch.pods.len()).sum();
    if !state.context().mode.expect_scheduler_to_repack || pods < TUNING.burst_pods {
        return false;
    }
    let unit_costs = unit_costs(state, template_costs, batches);
    let cheapest: Vec<Vec<TemplateId>> = batches.iter().map(|batch| cheapest_templates(batch, &unit_costs)).collect();

    // A cost for each unit holds only where nodes get filled. A few pods that are pending beside a burst, and cannot
    // share its nodes, must not be forced onto a large node that they would leave nearly empty.
    let mut demand = vec![PooledRequests::default(); template_costs.len()];
    for (batch, templates) in batches.iter().zip(&cheapest) {
        for &template in templates {
            demand[template].add(&state.pod_group(batch.pod_group).size, batch.pods.len());
        }
    }
    let fills_many_nodes = |&template: &TemplateId| {
        demand[template].nodes_needed(&state.context().template_nodes[template].free_with_devices) >= TUNING.burst_nodes
    };

    let mut narrowed_any = false;
    for (batch, templates) in batches.iter_mut().zip(cheapest) {
        if templates.iter().any(fills_many_nodes) {
            batch.needs.templates = templates;
            narrowed_any = true;
        }
    }
    narrowed_any
}

/// By template: the cost of holding a unit of the pods that it is for, with their requests pooled.
fn unit_costs(state: &PackingState, template_costs: &[f64], batches: &[PodBatch]) -> Vec<f64> {
    let context = state.context();
    let mut by_template = vec![PooledRequests::default(); template_costs.len()];
    let mut all = PooledRequests::default();
    for batch in batches {
        let pod_group = state.pod_group(batch.pod_group);
        all.add(&pod_group.size, batch.pods.len());
        for template in context.template_ids() {
            // A small template is judged on the large pods too. If it took only those that fit it, it would leave the
            // other templates a worse mixture.
            if pod_group.fits_template[template] || is_only_too_large(pod_group, &context.template_nodes[template]) {
                by_template[template].add(&pod_group.size, batch.pods.len());
            }
        }
    }
    let unit_cost = |template: TemplateId| {
        let pooled = &by_template[template];
        let cost = template_costs[template] * pooled.nodes_needed(&context.template_nodes[template].free_with_devices);
        cost / pooled.part_of(&all).max(f64::MIN_POSITIVE)
    };
    context.template_ids().map(unit_cost).collect()
}

fn cheapest_templates(batch: &PodBatch, unit_costs: &[f64]) -> Vec<TemplateId> {
    let templates = batch.needs.templates.iter().copied();
    let lowest = templates.clone().map(|template| unit_costs[template]).fold(f64::INFINITY, f64::min);
    templates.filter(|&template| unit_costs[template] <= lowest * TUNING.average_pod_tolerance).collect()
}

/// The sum of some pods' requests, as if pods could be cut up.
#[derive(Clone, Default)]
struct PooledRequests {
    cpu: f64,
    memory: f64,
    pods: f64,
    /// Such as GPUs.
    extended: BTreeMap<Str, f64>,
}

impl PooledRequests {
    fn add(&mut self, requests: &Resources, count: usize) {
        self.cpu += requests.cpu as f64 * count as f64;
        self.memory += requests.memory as f64 * count as f64;
        self.pods += requests.pods as f64 * count as f64;
        for (resource, amount) in requests.extended() {
            *self.extended.entry(resource.clone()).or_default() += amount as f64 * count as f64;
        }
    }

    fn nodes_needed(&self, free: &Resources) -> f64 {
        let by_cpu = self.cpu / free.cpu.max(1) as f64;
        let by_memory = self.memory / free.memory.max(1) as f64;
        let by_pods = self.pods / free.pods.max(1) as f64;
        let by_extended = self.extended.iter().map(|(resource, amount)| amount / free.get(resource).max(1) as f64);
        by_extended.fold(by_cpu.max(by_memory).max(by_pods), f64::max)
    }

    /// The sum of its fractions of each resource.
    fn part_of(&self, whole: &Self) -> f64 {
        self.cpu / whole.cpu.max(1.0) + self.memory / whole.memory.max(1.0) + self.pods / whole.pods.max(1.0)
    }
}

/// Whether the pod would be allowed on the template's nodes if only they had more CPU and memory.
fn is_only_too_large(pod_group: &PodEquivalenceGroup, template: &TemplateNodeInfo) -> bool {
    let shape = &pod_group.shape;
    let node = &template.node_spec.node;
    (shape.requests.cpu > template.free.cpu || shape.requests.memory > template.free.memory)
        && pod_group.size.extended().all(|(resource, _)| template.free_with_devices.get(resource) > 0)
        && shape.node_rules.admits(node)
}
