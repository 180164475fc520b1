//! Finds a cheap cover by column generation.
//!
//! There are too many patterns to list. So the linear relaxation is solved over a few, and its duals give each item
//! type a value. A knapsack search then looks for a pattern whose items are worth more than its bin costs, which
//! changes the duals, and so on. At the end the fractional solution is rounded down, and the remainder is covered
//! greedily.

use super::knapsack::{self, Item, ItemCount};
use super::simplex::{Basis, Pattern};
use crate::up::fractions::sort_key;
use crate::up::ids::BinTypeId;
use crate::up::tuning::TUNING;

/// In the remainder, an item keeps at least this part of its first value. Its dual may be zero, and the knapsack search
/// would then leave it out.
const MIN_VALUE_FRACTION: f64 = 0.1;
/// Each pivot scans the patterns outside the basis, so past this many for each item type the worse half is dropped.
const MAX_SPARES_PER_ITEM_TYPE: usize = 4;
/// How many cells of a pivot's update count as one step of the budget.
const CELLS_PER_STEP: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct BinType {
    pub cost: f64,
    /// The item types that it can hold.
    pub items: Vec<Item>,
}

pub(super) struct UsedPattern {
    pub pattern: Pattern,
    /// How many bins are filled that way.
    pub bins: u32,
}

pub(super) type Cover = Vec<UsedPattern>;

/// Whole bins that hold exactly `demand`, which is by item type. Each item type must have demand and fit some bin type.
pub(super) fn cheapest_cover(bin_types: &[BinType], demand: &[u32]) -> Cover {
    let basis = Basis::new(single_item_patterns(bin_types, demand.len()), demand);
    let first_values = basis.duals().to_vec();
    let greedy = greedy_cover(bin_types, demand, &first_values);

    let spares = greedy.iter().map(|used| used.pattern.clone()).collect();
    let mut relaxation = Relaxation { basis, spares, steps_left: TUNING.relaxation_steps };
    relaxation.solve(bin_types);
    let duals = relaxation.basis.duals().iter().zip(&first_values);
    let final_values: Vec<f64> = duals.map(|(dual, first)| dual.max(first * MIN_VALUE_FRACTION)).collect();

    let mut rounded = Cover::new();
    let mut remaining = demand.to_vec();
    for (pattern, amount) in relaxation.basis.into_solution() {
        use_pattern(pattern, amount as u32, &mut remaining, &mut rounded);
    }
    // What rounding down leaves is small, and neither set of values is always the better guide for it.
    let by_final_values = greedy_cover(bin_types, &remaining, &final_values);
    let by_first_values = greedy_cover(bin_types, &remaining, &first_values);
    rounded.extend(cheaper(by_final_values, by_first_values));
    cheaper(greedy, rounded)
}

/// The first, where they cost the same.
fn cheaper(first: Cover, second: Cover) -> Cover {
    let cost = |cover: &Cover| cover.iter().map(|used| used.pattern.cost * f64::from(used.bins)).sum::<f64>();
    if cost(&second) < cost(&first) { second } else { first }
}

/// Adds `max_bins` of a pattern to the cover, or as many as the remaining items can fill.
fn use_pattern(pattern: Pattern, max_bins: u32, remaining: &mut [u32], cover: &mut Cover) {
    let bins = pattern.counts.iter().map(|items| remaining[items.item_type] / items.count).fold(max_bins, u32::min);
    if bins == 0 {
        return;
    }
    for items in &pattern.counts {
        remaining[items.item_type] -= bins * items.count;
    }
    cover.push(UsedPattern { pattern, bins });
}

/// The initial basis: for each item type, the bin that holds it most cheaply with nothing else.
fn single_item_patterns(bin_types: &[BinType], item_types: usize) -> Vec<Pattern> {
    let mut cheapest: Vec<Option<Pattern>> = vec![None; item_types];
    for id in BinTypeId::all(bin_types.len()) {
        let cost = bin_types[id].cost;
        for item in &bin_types[id].items {
            // The costs for each item are compared without dividing.
            let costs_more =
                |best: &Pattern| best.cost * f64::from(item.max_count) > cost * f64::from(best.counts[0].count);
            if cheapest[item.item_type].as_ref().is_none_or(costs_more) {
                let counts = vec![ItemCount { item_type: item.item_type, count: item.max_count }];
                cheapest[item.item_type] = Some(Pattern { bin_type: id, cost, counts });
            }
        }
    }
    cheapest.into_iter().flatten().collect()
}

/// Uses the best pattern for the remaining items as often as it can, then the next best, and so on.
fn greedy_cover(bin_types: &[BinType], demand: &[u32], item_values: &[f64]) -> Cover {
    let mut cover = Cover::new();
    let mut remaining = demand.to_vec();
    let mut bin_types = bin_types.to_vec();
    // By bin type, the value for its cost of its last pattern. That only falls as items run out, so a bin type that was
    // already behind the best so far need not be searched again.
    let mut merits = vec![f64::INFINITY; bin_types.len()];
    loop {
        let mut order: Vec<BinTypeId> = BinTypeId::all(bin_types.len()).collect();
        order.sort_by(|&a, &b| merits[b].total_cmp(&merits[a]));
        let mut best: Option<Pattern> = None;
        for id in order {
            let best_merit = best.as_ref().map_or(0.0, |best| merits[best.bin_type]);
            if best.is_some() && best_merit >= merits[id] {
                break;
            }
            let bin_type = &mut bin_types[id];
            bin_type.items.retain_mut(|item| {
                item.max_count = item.max_count.min(remaining[item.item_type]);
                item.max_count > 0
            });
            let found = knapsack::best_fill(&bin_type.items, item_values, 0.0, TUNING.greedy_cover_steps);
            let pattern = Pattern { bin_type: id, cost: bin_type.cost, counts: found.counts };
            merits[id] = pattern.value_per_cost(item_values);
            if merits[id] > best_merit {
                best = Some(pattern);
            }
        }
        let Some(best) = best else { return cover };
        use_pattern(best, u32::MAX, &mut remaining, &mut cover);
    }
}

/// The linear relaxation, as it is being solved. The basis is a valid solution at every step.
struct Relaxation {
    basis: Basis,
    /// Known patterns that are not in the basis.
    spares: Vec<Pattern>,
    steps_left: u64,
}

impl Relaxation {
    fn solve(&mut self, bin_types: &[BinType]) {
        self.pivot_until_optimal();
        for knapsack_steps in TUNING.knapsack_steps {
            let mut failures_in_a_row = 0;
            for id in BinTypeId::all(bin_types.len()).cycle() {
                if self.steps_left == 0 || failures_in_a_row == bin_types.len() {
                    break;
                }
                let BinType { cost, items } = &bin_types[id];
                let found =
                    knapsack::best_fill(items, self.basis.duals(), cost * TUNING.min_pattern_gain, knapsack_steps);
                self.spend(found.steps);
                if found.counts.is_empty() {
                    failures_in_a_row += 1;
                } else {
                    failures_in_a_row = 0;
                    self.spares.push(Pattern { bin_type: id, cost: *cost, counts: found.counts });
                    self.pivot_until_optimal();
                }
            }
        }
    }

    /// Brings spare patterns into the basis until none would lower the cost.
    fn pivot_until_optimal(&mut self) {
        let item_types = self.basis.duals().len();
        while self.steps_left > 0 {
            self.spend((self.spares.len() + item_types * item_types / CELLS_PER_STEP) as u64);
            let merits = self.spares.iter().map(|pattern| pattern.value_per_cost(self.basis.duals()));
            let Some((best, merit)) = merits.enumerate().max_by(|(_, a), (_, b)| a.total_cmp(b)) else { break };
            if merit <= TUNING.min_pattern_gain {
                break;
            }
            let entering = self.spares.swap_remove(best);
            self.spares.extend(self.basis.pivot(entering));
        }
        let max_spares = MAX_SPARES_PER_ITEM_TYPE * item_types;
        if self.spares.len() > max_spares {
            self.spares.sort_by_cached_key(|pattern| sort_key(-pattern.value_per_cost(self.basis.duals())));
            self.spares.truncate(max_spares / 2);
        }
    }

    /// Charges one step more, so that every loop ends.
    fn spend(&mut self, steps: u64) {
        self.steps_left = self.steps_left.saturating_sub(steps + 1);
    }
}
