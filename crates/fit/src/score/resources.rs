//! The NodeResourcesFit and NodeResourcesBalancedAllocation scores, which read CPU and memory.

use super::{MAX_SCORE, share};
use crate::counts::Direction;
use crate::{NodeId, Simulation};
use bellows_model::{CpuAndMemory, PodShape};

/// For each node, what NodeResourcesFit adds to the requests of its pods for their containers that have none.
#[derive(Debug, Default)]
pub(crate) struct DefaultRequestTotals {
    /// Indexed by [`NodeId`]. It ends at the last node that has had such a pod.
    by_node: Vec<CpuAndMemory>,
}

impl DefaultRequestTotals {
    pub fn record(&mut self, node: NodeId, shape: &PodShape, direction: Direction) {
        let added = shape.default_requests().bound;
        if added == CpuAndMemory::default() {
            return;
        }
        if self.by_node.len() <= node.index() {
            self.by_node.resize(node.index() + 1, CpuAndMemory::default());
        }
        let apply = match direction {
            Direction::Add => i64::saturating_add,
            Direction::Remove => i64::saturating_sub,
        };
        let total = &mut self.by_node[node.index()];
        *total = CpuAndMemory { cpu: apply(total.cpu, added.cpu), memory: apply(total.memory, added.memory) };
    }

    #[inline]
    fn on(&self, node: NodeId) -> CpuAndMemory {
        self.by_node.get(node.index()).copied().unwrap_or_default()
    }
}

/// NodeResourcesFit with the strategy `LeastAllocated`: the mean share of CPU and memory that the pod would leave free.
pub(super) fn score_least_allocated(sim: &Simulation, shape: &PodShape, feasible: &[NodeId], scores: &mut [i64]) {
    let defaults = shape.default_requests().incoming;
    let cpu = shape.requests.cpu.saturating_add(defaults.cpu);
    let memory = shape.requests.memory.saturating_add(defaults.memory);
    for (score, &node) in scores.iter_mut().zip(feasible) {
        let allocatable = &sim.node(node).allocatable;
        let free = sim.free(node);
        let added = sim.default_requests.as_ref().map(|totals| totals.on(node)).unwrap_or_default();
        let cpu_share = free_share(allocatable.cpu, free.cpu.saturating_sub(added.cpu), cpu);
        let memory_share = free_share(allocatable.memory, free.memory.saturating_sub(added.memory), memory);
        *score = match (cpu_share, memory_share) {
            (Some(cpu), Some(memory)) => (cpu + memory) / 2,
            _ => cpu_share.or(memory_share).unwrap_or(0),
        };
    }
}

/// 100, less half the gap between the percentages of CPU and of memory that would be requested with the pod there.
pub(super) fn score_balanced_allocation(sim: &Simulation, shape: &PodShape, feasible: &[NodeId], scores: &mut [i64]) {
    for (score, &node) in scores.iter_mut().zip(feasible) {
        let allocatable = &sim.node(node).allocatable;
        let free = sim.free(node);
        let cpu = requested_fraction(allocatable.cpu, free.cpu, shape.requests.cpu);
        let memory = requested_fraction(allocatable.memory, free.memory, shape.requests.memory);
        let deviation = cpu.zip(memory).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        *score = ((1.0 - deviation) * MAX_SCORE as f64) as i64;
    }
}

/// What `request` would leave of a resource. `None` if the node has none of it, since both scores then leave it out.
#[inline]
fn left_after(allocatable: i64, free: i64, request: i64) -> Option<i64> {
    (allocatable > 0).then(|| free.saturating_sub(request).clamp(0, allocatable))
}

#[inline]
fn free_share(allocatable: i64, free: i64, request: i64) -> Option<i64> {
    left_after(allocatable, free, request).map(|left| share(left, allocatable))
}

#[inline]
fn requested_fraction(allocatable: i64, free: i64, request: i64) -> Option<f64> {
    left_after(allocatable, free, request).map(|left| (allocatable - left) as f64 / allocatable as f64)
}
