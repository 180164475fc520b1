//! Column generation: prices from the relaxation suggest patterns, and patterns move the prices.

use super::knapsack::{self, Piece};
use super::simplex::{Basis, Pattern};

/// A pattern is taken in if it is worth this much more than it costs.
const WORTHWHILE: f64 = 1.002;
/// Shallow searches find most patterns. A deeper one starts when they find none.
const SEARCH_STEPS: [u32; 3] = [100, 600, 4000];
/// Steps for one relaxation, which come to some 15 ms.
const BUDGET: u64 = 1_200_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub cost: f64,
    pub pieces: Vec<Piece>,
}

/// Patterns, and how many machines of each.
pub type Cover = Vec<(Pattern, u32)>;

/// Whole machines that hold exactly `demand`. Each row must have demand, and suit some machine.
pub fn cheapest_cover(machines: &[Machine], demand: &[u32]) -> Cover {
    let basis = Basis::new(each_row_alone(machines, demand.len()), demand);
    let first_prices = basis.prices.clone();
    let simple = one_after_another(machines, demand, &first_prices);
    let basis = relax(basis, machines, simple.iter().map(|(pattern, _)| pattern.clone()).collect());

    let prices: Vec<f64> = basis.prices.iter().zip(&first_prices).map(|(it, first)| it.max(first / 10.0)).collect();
    let (mut cover, mut left) = (Cover::new(), demand.to_vec());
    for (pattern, amount) in basis.into_amounts() {
        take(pattern, amount as u32, &mut left, &mut cover);
    }
    // What rounding down leaves is small, and no one set of prices is best for it.
    let tails = [&prices, &first_prices].map(|prices| one_after_another(machines, &left, prices));
    cover.extend(cheapest(tails));
    cheapest([simple, cover])
}

fn cheapest(covers: [Cover; 2]) -> Cover {
    let cost = |cover: &Cover| cover.iter().map(|(pattern, uses)| pattern.cost * f64::from(*uses)).sum::<f64>();
    covers.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or_default()
}

/// Uses a pattern `most` times, or as often as what is left allows.
fn take(pattern: Pattern, most: u32, left: &mut [u32], cover: &mut Cover) {
    let uses = pattern.counts.iter().map(|&(row, count)| left[row] / count).fold(most, u32::min);
    if uses > 0 {
        pattern.counts.iter().for_each(|&(row, count)| left[row] -= uses * count);
        cover.push((pattern, uses));
    }
}

/// For each row, the machine that holds it most cheaply with nothing else.
fn each_row_alone(machines: &[Machine], rows: usize) -> Vec<Pattern> {
    let mut alone: Vec<Option<Pattern>> = vec![None; rows];
    for (id, machine) in machines.iter().enumerate() {
        for &Piece { row, most, .. } in &machine.pieces {
            let is_dearer = |it: &Pattern| it.cost * f64::from(most) > machine.cost * f64::from(it.counts[0].1);
            if alone[row].as_ref().is_none_or(is_dearer) {
                alone[row] = Some(Pattern { machine: id, cost: machine.cost, counts: vec![(row, most)] });
            }
        }
    }
    alone.into_iter().flatten().collect()
}

/// The best pattern for what is left, as often as it can be used, and so on.
fn one_after_another(machines: &[Machine], demand: &[u32], prices: &[f64]) -> Cover {
    let (mut cover, mut left) = (Cover::new(), demand.to_vec());
    let mut machines = machines.to_vec();
    // A machine's merit only falls as pods run out, so one that was behind need not be asked again.
    let mut merits = vec![f64::INFINITY; machines.len()];
    loop {
        let mut order: Vec<usize> = (0..machines.len()).collect();
        order.sort_by(|&a, &b| merits[b].total_cmp(&merits[a]));
        let mut best: Option<Pattern> = None;
        for id in order {
            if best.as_ref().is_some_and(|best| merits[best.machine] >= merits[id]) {
                break;
            }
            let Machine { cost, pieces } = &mut machines[id];
            pieces.iter_mut().for_each(|piece| piece.most = piece.most.min(left[piece.row]));
            pieces.retain(|piece| piece.most > 0);
            let (counts, _) = knapsack::fill(pieces, prices, 0.0, SEARCH_STEPS[1]);
            let pattern = Pattern { machine: id, cost: *cost, counts };
            merits[id] = pattern.worth(prices) / pattern.cost;
            if merits[id] > best.as_ref().map_or(0.0, |best| merits[best.machine]) {
                best = Some(pattern);
            }
        }
        let Some(best) = best else { return cover };
        take(best, u32::MAX, &mut left, &mut cover);
    }
}

fn relax(mut basis: Basis, machines: &[Machine], mut spares: Vec<Pattern>) -> Basis {
    let mut budget = BUDGET;
    settle(&mut basis, &mut spares, &mut budget);
    for steps in SEARCH_STEPS {
        let mut fruitless = 0;
        for (id, machine) in machines.iter().enumerate().cycle() {
            if budget == 0 || fruitless == machines.len() {
                break;
            }
            let (counts, work) = knapsack::fill(&machine.pieces, &basis.prices, machine.cost * WORTHWHILE, steps);
            budget = budget.saturating_sub(work + 1);
            fruitless = if counts.is_empty() { fruitless + 1 } else { 0 };
            if fruitless == 0 {
                spares.push(Pattern { machine: id, cost: machine.cost, counts });
                settle(&mut basis, &mut spares, &mut budget);
            }
        }
    }
    basis
}

/// Swaps spare patterns into the basis until none of them is worth it.
fn settle(basis: &mut Basis, spares: &mut Vec<Pattern>, budget: &mut u64) {
    let rows = basis.prices.len();
    while *budget > 0 {
        *budget = budget.saturating_sub((spares.len() + rows * rows / 32) as u64 + 1);
        let merits = spares.iter().map(|pattern| pattern.worth(&basis.prices) / pattern.cost).enumerate();
        let Some((best, _)) = merits.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|it| it.1 > WORTHWHILE) else { break };
        let entering = spares.swap_remove(best);
        spares.extend(basis.enter(entering));
    }
    if spares.len() > 4 * rows {
        spares.sort_by_cached_key(|pattern| (-1e9 * pattern.worth(&basis.prices) / pattern.cost) as i64);
        spares.truncate(2 * rows);
    }
}
