//! A price that no packing can beat, worked out with none of the planner's code.
//!
//! Give each pod a worth such that no machine can hold more worth than its price. Then the pods'
//! total worth is a lower bound. A linear program finds the worths, and an exact knapsack checks them.

use crate::apps::App;
use crate::machines::Group;
use anyhow::{Context, Result, ensure};
use microlp::{ComparisonOp, OptimizationDirection, Problem};

/// Sizes are multiples of these, which keeps the knapsack's table small.
const MILLICORES: u32 = 250;
const MEBIBYTES: u32 = 256;

pub fn lowest_price(groups: &[Group], demand: &[(App, usize)]) -> Result<f64> {
    let is_on_the_grid =
        |app: &App| app.millicores.is_multiple_of(MILLICORES) && app.mebibytes.is_multiple_of(MEBIBYTES);
    ensure!(demand.iter().all(|(app, _)| is_on_the_grid(app)), "a pod's size is off the grid");
    let cell = |millicores: u32, mebibytes: u32| ((millicores / MILLICORES) as usize, (mebibytes / MEBIBYTES) as usize);
    let sizes: Vec<_> = demand.iter().map(|(app, _)| cell(app.millicores, app.mebibytes)).collect();
    let rooms: Vec<_> = groups.iter().map(|group| cell(group.millicores, group.mebibytes)).collect();
    let dearest = groups.iter().map(|group| group.price).fold(0.0, f64::max);

    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let variables: Vec<_> = demand.iter().map(|(_, pods)| problem.add_var(*pods as f64, (0.0, dearest))).collect();
    loop {
        let solution = problem.solve()?.into_solution().ok().context("the solver was interrupted")?;
        let worths: Vec<f64> = variables.iter().map(|&variable| solution[variable]).collect();
        let table = best_fills(&rooms, &sizes, &worths);
        let mut excess: f64 = 1.0;
        for (group, &(mut cpu, mut memory)) in groups.iter().zip(&rooms) {
            excess = excess.max(table[cpu][memory].0 / group.price);
            let mut counts = vec![0.0; sizes.len()];
            while let Some(app) = table[cpu][memory].1 {
                counts[app] += 1.0;
                (cpu, memory) = (cpu - sizes[app].0, memory - sizes[app].1);
            }
            problem.add_constraint(variables.iter().copied().zip(counts), ComparisonOp::Le, group.price);
        }
        if excess < 1.0005 {
            return Ok(solution.objective() / excess);
        }
    }
}

/// By room: the most worth that fits, and one of the pods that make it up.
fn best_fills(rooms: &[(usize, usize)], sizes: &[(usize, usize)], worths: &[f64]) -> Vec<Vec<(f64, Option<usize>)>> {
    let (cpus, memories) = rooms.iter().fold((0, 0), |most, room| (room.0.max(most.0), room.1.max(most.1)));
    let mut table = vec![vec![(0.0, None); memories + 1]; cpus + 1];
    for (app, (size, worth)) in sizes.iter().zip(worths).enumerate() {
        for (cpu, memory) in (size.0..=cpus).flat_map(|cpu| (size.1..=memories).map(move |memory| (cpu, memory))) {
            let with_it = table[cpu - size.0][memory - size.1].0 + worth;
            if with_it > table[cpu][memory].0 {
                table[cpu][memory] = (with_it, Some(app));
            }
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_counts_room_that_no_pod_can_use() {
        let group = Group::new("any", 4, 4, "zone-a");
        // Only one fits in 3,900 millicores, and a small one fits beside it for nothing.
        let demand = [(App::plain("big".into(), 2000, 256), 10), (App::plain("small".into(), 1500, 256), 10)];
        let bound = lowest_price(std::slice::from_ref(&group), &demand).unwrap();
        assert!((bound / group.price - 10.0).abs() < 0.01, "{bound}");
    }
}
