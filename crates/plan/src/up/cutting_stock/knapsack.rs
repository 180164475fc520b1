//! Finds a valuable way to fill one bin: a knapsack problem in several dimensions, solved by branch and bound with a
//! limit on its steps.

use crate::up::ids::ItemTypeId;

/// In order: CPU, memory, pod slots, other resources, and volumes.
pub(super) const DIMENSIONS: usize = 5;
/// By dimension, fractions of an empty bin.
pub(super) type Shares = [f64; DIMENSIONS];

/// An empty bin, with a margin so that rounding does not reject an exact fit.
const EMPTY_BIN: Shares = [1.0 + 1e-10; DIMENSIONS];
/// The first guess at which dimensions are scarce: usually CPU and memory. None is zero, since the search for better
/// weights can only multiply them.
const INITIAL_WEIGHTS: Shares = [0.45, 0.45, 0.04, 0.03, 0.03];
/// Rounds of that search. Any weights give a valid bound, and better ones only prune sooner.
const WEIGHT_ROUNDS: u32 = 10;
/// The size of its first adjustment. Later ones are smaller, so that the weights converge.
const FIRST_WEIGHT_STEP: f64 = 3.0;
/// What finding the weights and sorting count as, in steps for each item.
const SETUP_STEPS_PER_ITEM: u64 = 8;

/// An item type, as one bin type sees it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Item {
    pub item_type: ItemTypeId,
    pub shares: Shares,
    /// How many may share the bin. At least one, and no more than fit.
    pub max_count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ItemCount {
    pub item_type: ItemTypeId,
    pub count: u32,
}

pub(super) struct Found {
    /// Empty if nothing better than the value to beat was found.
    pub counts: Vec<ItemCount>,
    /// The work done.
    pub steps: u64,
}

/// The most valuable fill above `value_to_beat` that `max_steps` are enough to find. `item_values` is by item type.
pub(super) fn best_fill(items: &[Item], item_values: &[f64], value_to_beat: f64, max_steps: u32) -> Found {
    let valuable: Vec<&Item> = items.iter().filter(|item| item_values[item.item_type] > 0.0).collect();
    let weights = scarcity_weights(&valuable, item_values);
    let candidates = sorted_candidates(&valuable, item_values, &weights);
    let mut search = Search {
        candidates: &candidates,
        weights,
        chosen: Vec::new(),
        best: Vec::new(),
        best_value: value_to_beat,
        steps_left: max_steps,
    };
    search.branch(0, EMPTY_BIN, 0.0);
    let steps = u64::from(max_steps - search.steps_left) + SETUP_STEPS_PER_ITEM * items.len() as u64;
    Found { counts: search.best, steps }
}

/// An item, with what the search needs worked out beforehand.
struct Candidate {
    item_type: ItemTypeId,
    max_count: u32,
    value: f64,
    shares: Shares,
    /// By dimension, how many would fill an empty bin.
    per_bin: Shares,
    /// Value for each unit of weighted capacity.
    density: f64,
    /// By dimension, the highest value for each unit of that dimension, of this candidate and those after it.
    max_densities: Shares,
}

/// The densest first, so that the first fill that the search tries is the greedy one.
fn sorted_candidates(items: &[&Item], item_values: &[f64], weights: &Shares) -> Vec<Candidate> {
    let candidate = |item: &&Item| Candidate {
        item_type: item.item_type,
        max_count: item.max_count,
        value: item_values[item.item_type],
        shares: item.shares,
        // The floor keeps the quotient finite for a dimension that the item does not use.
        per_bin: item.shares.map(|share| 1.0 / share.max(1e-18)),
        density: item_values[item.item_type] / dot(weights, &item.shares),
        max_densities: Shares::default(),
    };
    let mut candidates: Vec<Candidate> = items.iter().map(candidate).collect();
    candidates.sort_unstable_by(|a, b| b.density.total_cmp(&a.density).then(a.item_type.cmp(&b.item_type)));
    let mut max_densities = Shares::default();
    for candidate in candidates.iter_mut().rev() {
        for (max_density, per_bin) in max_densities.iter_mut().zip(candidate.per_bin) {
            *max_density = max_density.max(candidate.value * per_bin);
        }
        candidate.max_densities = max_densities;
    }
    candidates
}

/// Weights that sum to one, and that merge the dimensions into a single capacity.
///
/// No fill is worth more than the highest density under any weights, so the weights that make it lowest give the
/// tightest bound. Each round raises the weights of the dimensions that the densest item uses most.
fn scarcity_weights(items: &[&Item], item_values: &[f64]) -> Shares {
    let mut weights = INITIAL_WEIGHTS;
    let mut best_weights = weights;
    let mut lowest_density = f64::INFINITY;
    for round in 1..=WEIGHT_ROUNDS {
        let densities = items.iter().map(|item| (item, item_values[item.item_type] / dot(&weights, &item.shares)));
        let Some((densest, density)) = densities.max_by(|(_, a), (_, b)| a.total_cmp(b)) else { break };
        if density < lowest_density {
            lowest_density = density;
            best_weights = weights;
        }
        let largest_share = densest.shares.iter().copied().fold(0.0, f64::max);
        let step = FIRST_WEIGHT_STEP / f64::from(round);
        for (weight, share) in weights.iter_mut().zip(densest.shares) {
            *weight *= 1.0 + step * share / largest_share;
        }
        let sum: f64 = weights.iter().sum();
        weights = weights.map(|weight| weight / sum);
    }
    best_weights
}

struct Search<'a> {
    candidates: &'a [Candidate],
    weights: Shares,
    /// The fill on the present branch.
    chosen: Vec<ItemCount>,
    best: Vec<ItemCount>,
    best_value: f64,
    steps_left: u32,
}

impl Search<'_> {
    /// Tries to extend `chosen`, which is worth `value` and leaves `free`, with the candidates from `first` on.
    fn branch(&mut self, first: usize, free: Shares, value: f64) {
        if value > self.best_value {
            self.best_value = value;
            self.best.clone_from(&self.chosen);
        }
        let weighted_free = dot(&self.weights, &free);
        for (position, candidate) in self.candidates.iter().enumerate().skip(first) {
            // Both bounds hold for the later candidates too, so none of those can do better either.
            let max_gain = lower(weighted_free * candidate.density, min_product(&candidate.max_densities, &free));
            if self.steps_left == 0 || value + max_gain <= self.best_value {
                return;
            }
            self.steps_left -= 1;
            let fitting = min_product(&candidate.per_bin, &free) as u32;
            for count in (1..=candidate.max_count.min(fitting)).rev() {
                let times = f64::from(count);
                let left = std::array::from_fn(|dimension| free[dimension] - times * candidate.shares[dimension]);
                self.chosen.push(ItemCount { item_type: candidate.item_type, count });
                self.branch(position + 1, left, value + times * candidate.value);
                self.chosen.pop();
            }
        }
    }
}

fn dot(a: &Shares, b: &Shares) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The lowest product of the two in any one dimension.
fn min_product(a: &Shares, b: &Shares) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).fold(f64::INFINITY, lower)
}

/// Faster than `f64::min`, which has to handle NaN.
fn lower(a: f64, b: f64) -> f64 {
    if b < a { b } else { a }
}
