//! A lower bound on the price of any packing, worked out with none of the planner's code.
//!
//! Give each pod a value such that the pods on no node can be worth more than the node's price. Then the pods' total
//! value is a lower bound. A linear program finds the values, and an exact knapsack checks them.

use crate::apps::{App, Demand};
use crate::groups::Group;
use anyhow::{Context, Result, ensure};
use microlp::{ComparisonOp, OptimizationDirection, Problem};

/// Sizes are multiples of these, which keeps the knapsack's table small.
const MILLICORES: u32 = 250;
const MEBIBYTES: u32 = 256;
/// The search ends once no node's pods are worth more than this times its price. The bound is then scaled down by the
/// remaining excess, so the tolerance only loosens it.
const TOLERANCE: f64 = 1.0005;

/// CPU and memory, in those multiples.
#[derive(Clone, Copy)]
struct Size {
    cpu: usize,
    memory: usize,
}

impl Size {
    fn new(millicores: u32, mebibytes: u32) -> Self {
        Self { cpu: (millicores / MILLICORES) as usize, memory: (mebibytes / MEBIBYTES) as usize }
    }
}

/// The most valuable set of pods that fits some size.
#[derive(Clone, Copy, Default)]
struct Fill {
    value: f64,
    /// The position in the demand of one pod of the set. The others are the fill of the size that this pod leaves.
    last_pod: Option<usize>,
}

pub fn lowest_price(groups: &[Group], demands: &[Demand]) -> Result<f64> {
    let is_on_the_grid =
        |app: &App| app.millicores.is_multiple_of(MILLICORES) && app.mebibytes.is_multiple_of(MEBIBYTES);
    ensure!(demands.iter().all(|demand| is_on_the_grid(&demand.app)), "a pod's size is off the grid");
    let pods: Vec<_> = demands.iter().map(|demand| Size::new(demand.app.millicores, demand.app.mebibytes)).collect();
    let nodes: Vec<_> = groups.iter().map(|group| Size::new(group.millicores, group.mebibytes)).collect();
    let highest_price = groups.iter().map(|group| group.price).fold(0.0, f64::max);

    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let variables: Vec<_> =
        demands.iter().map(|demand| problem.add_var(demand.replicas as f64, (0.0, highest_price))).collect();
    loop {
        let solution = problem.solve()?.into_solution().ok().context("the solver was interrupted")?;
        let values: Vec<f64> = variables.iter().map(|&variable| solution[variable]).collect();
        let table = best_fills(&nodes, &pods, &values);
        let mut excess: f64 = 1.0;
        for (group, &node) in groups.iter().zip(&nodes) {
            excess = excess.max(table[node.cpu][node.memory].value / group.price);
            let mut counts = vec![0.0; pods.len()];
            let mut free = node;
            while let Some(pod) = table[free.cpu][free.memory].last_pod {
                counts[pod] += 1.0;
                free.cpu -= pods[pod].cpu;
                free.memory -= pods[pod].memory;
            }
            problem.add_constraint(variables.iter().copied().zip(counts), ComparisonOp::Le, group.price);
        }
        if excess < TOLERANCE {
            return Ok(solution.objective() / excess);
        }
    }
}

/// Solves the unbounded knapsack for every size up to the largest node's. The table is indexed by CPU, then memory.
fn best_fills(nodes: &[Size], pods: &[Size], values: &[f64]) -> Vec<Vec<Fill>> {
    let max_cpu = nodes.iter().map(|node| node.cpu).max().unwrap_or(0);
    let max_memory = nodes.iter().map(|node| node.memory).max().unwrap_or(0);
    let mut table = vec![vec![Fill::default(); max_memory + 1]; max_cpu + 1];
    for (index, (pod, pod_value)) in pods.iter().zip(values).enumerate() {
        for cpu in pod.cpu..=max_cpu {
            for memory in pod.memory..=max_memory {
                let value = table[cpu - pod.cpu][memory - pod.memory].value + pod_value;
                if value > table[cpu][memory].value {
                    table[cpu][memory] = Fill { value, last_pod: Some(index) };
                }
            }
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_counts_capacity_that_no_pod_can_use() {
        let group = Group::new("any", 4, 4, "zone-a");
        // Only one fits in 3,900 millicores, and a small one fits beside it for nothing.
        let demand = [App::plain("big".into(), 2000, 256), App::plain("small".into(), 1500, 256)]
            .map(|app| Demand { app, replicas: 10 });
        let bound = lowest_price(std::slice::from_ref(&group), &demand).unwrap();
        assert!((bound / group.price - 10.0).abs() < 0.01, "{bound}");
    }
}
