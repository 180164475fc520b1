//! Ranks the nodes that may go, so that the search spends its rounds on the likely ones.
//!
//! If pods could be cut into pieces, CPU and memory would each have one going rate, and exactly those nodes would go whose
//! gain is above the worth of their capacity. The rates are the dual solution of that linear program. With two unknowns
//! it is enough to try a grid of them.

use super::problem::{Amounts, CPU, MEMORY, Problem};

const GRID_STEPS: u32 = 40;
/// Pods are whole, so some of the free capacity is of no use.
const USABLE_SHARE: f64 = 0.9;

type CpuAndMemory = [f64; 2];

fn cpu_and_memory(amounts: &Amounts) -> CpuAndMemory {
    [f64::from(amounts.0[CPU]), f64::from(amounts.0[MEMORY])]
}

fn sum(all: impl Iterator<Item = CpuAndMemory>) -> CpuAndMemory {
    all.fold([0.0; 2], |total, next| [total[0] + next[0], total[1] + next[1]])
}

fn worth(capacity: CpuAndMemory, rates: CpuAndMemory) -> f64 {
    capacity[0] * rates[0] + capacity[1] * rates[1]
}

/// For each of the problem's nodes: the share of its gain that is left once its capacity is paid for at the going rates.
/// The higher, the likelier it is that the node should go.
pub(super) fn surplus_shares(problem: &Problem) -> Vec<f64> {
    let mut gains_and_capacities = Vec::new();
    for node in &problem.nodes {
        let sizes = problem.pods[node.pods.clone()].iter().map(|pod| &pod.size);
        gains_and_capacities.push((node.gain.unwrap_or(0.0), sum(sizes.chain([&node.free]).map(cpu_and_memory))));
    }
    let free = sum(problem.nodes.iter().map(|node| cpu_and_memory(&node.free)));
    let total_gain: f64 = gains_and_capacities.iter().map(|(gain, _)| gain).sum();
    let removable = gains_and_capacities.iter().filter(|(gain, _)| *gain > 0.0);
    // Twice the rate at which one resource alone would be worth all the gains.
    let highest = sum(removable.map(|(_, capacity)| *capacity)).map(|total| 2.0 * total_gain / total.max(1.0));

    let mut best_rates = [0.0; 2];
    let mut lowest_bound = f64::INFINITY;
    for cpu_step in 0..=GRID_STEPS {
        for memory_step in 0..=GRID_STEPS {
            let share = |step: u32| f64::from(step) / f64::from(GRID_STEPS);
            let rates = [highest[0] * share(cpu_step), highest[1] * share(memory_step)];
            // Capacity is never worth more than a new node asks for it.
            if problem.offers.iter().any(|offer| worth(cpu_and_memory(&offer.free), rates) > offer.cost) {
                break;
            }
            let surpluses =
                gains_and_capacities.iter().map(|&(gain, capacity)| (gain - worth(capacity, rates)).max(0.0));
            let bound = surpluses.sum::<f64>() + worth(free, rates) * USABLE_SHARE;
            if bound < lowest_bound {
                lowest_bound = bound;
                best_rates = rates;
            }
        }
    }
    let share_left = |&(gain, capacity): &(f64, CpuAndMemory)| {
        if gain > 0.0 { 1.0 - worth(capacity, best_rates) / gain } else { 0.0 }
    };
    gains_and_capacities.iter().map(share_left).collect()
}
