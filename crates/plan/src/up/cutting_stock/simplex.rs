//! The linear relaxation of covering a demand with patterns, solved by the revised simplex method.
//!
//! It is written here because column generation needs the duals, a basis that is kept as new columns arrive, and a
//! count of work. There is one row for each item type. Those are few, so the inverse of the basis is a dense matrix.

use super::knapsack::ItemCount;
use crate::up::ids::{BinTypeId, ItemTypeId};

/// Dividing by a smaller pivot would magnify rounding errors.
const MIN_PIVOT: f64 = 1e-7;
/// An entry below this is a zero that rounding has disturbed.
const NEGLIGIBLE: f64 = 1e-12;

/// What one bin holds: a column of the linear program.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern {
    pub bin_type: BinTypeId,
    pub cost: f64,
    pub counts: Vec<ItemCount>,
}

impl Pattern {
    /// The sum of its items' values, which are given by item type.
    pub fn value(&self, item_values: &[f64]) -> f64 {
        self.counts.iter().map(|items| item_values[items.item_type] * f64::from(items.count)).sum()
    }

    pub fn value_per_cost(&self, item_values: &[f64]) -> f64 {
        self.value(item_values) / self.cost
    }
}

/// As many patterns as there are item types, in fractional amounts that meet the demand exactly.
///
/// Invariants: `inverse` is the inverse of the matrix whose columns are `patterns`. No amount is negative. At `duals`,
/// each pattern's value equals its cost.
pub(super) struct Basis {
    patterns: Vec<Pattern>,
    amounts: Vec<f64>,
    /// By item type: what one more such item would add to the total cost.
    duals: Vec<f64>,
    inverse: Vec<Vec<f64>>,
}

impl Basis {
    /// `patterns` has one for each item type, in order, which holds that type and no other.
    pub fn new(patterns: Vec<Pattern>, demand: &[u32]) -> Self {
        let size = patterns.len();
        let mut basis = Self { patterns: Vec::new(), amounts: Vec::new(), duals: Vec::new(), inverse: Vec::new() };
        for (item_type, pattern) in ItemTypeId::all(size).zip(patterns) {
            let count = f64::from(pattern.counts[0].count);
            let mut inverse_row = vec![0.0; size];
            inverse_row[item_type] = 1.0 / count;
            basis.inverse.push(inverse_row);
            basis.amounts.push((f64::from(demand[item_type]) + perturbation(item_type)) / count);
            basis.duals.push(pattern.cost / count);
            basis.patterns.push(pattern);
        }
        basis
    }

    pub fn duals(&self) -> &[f64] {
        &self.duals
    }

    /// Brings in a pattern whose value exceeds its cost, and returns the one that leaves. `None`, with nothing changed,
    /// if there is no safe pivot.
    pub fn pivot(&mut self, entering: Pattern) -> Option<Pattern> {
        // How much of each basic pattern one unit of the entering pattern replaces.
        let direction: Vec<f64> = self.inverse.iter().map(|row| entering.value(row)).collect();
        // The ratio test: the pattern that runs out first leaves.
        let ratio = |row: usize| self.amounts[row] / direction[row];
        let shrinking = (0..direction.len()).filter(|&row| direction[row] > MIN_PIVOT);
        let leaving = shrinking.min_by(|&a, &b| ratio(a).total_cmp(&ratio(b)))?;
        let entering_amount = ratio(leaving);

        let mut pivot_row = std::mem::take(&mut self.inverse[leaving]);
        for cell in &mut pivot_row {
            *cell /= direction[leaving];
        }
        for (row, &factor) in direction.iter().enumerate() {
            if row != leaving && factor.abs() > NEGLIGIBLE {
                subtract_multiple(&mut self.inverse[row], &pivot_row, factor);
                self.amounts[row] = (self.amounts[row] - factor * entering_amount).max(0.0);
            }
        }
        let gain = entering.value(&self.duals) - entering.cost;
        subtract_multiple(&mut self.duals, &pivot_row, gain);
        self.inverse[leaving] = pivot_row;
        self.amounts[leaving] = entering_amount;
        Some(std::mem::replace(&mut self.patterns[leaving], entering))
    }

    /// Each pattern with its amount.
    pub fn into_solution(self) -> impl Iterator<Item = (Pattern, f64)> {
        self.patterns.into_iter().zip(self.amounts)
    }
}

/// A tiny addition to a demand, different for each item type. Ties in the ratio test can make the simplex method cycle,
/// and this breaks them. Multiples of the golden ratio are used since their fractions lie evenly apart.
fn perturbation(item_type: ItemTypeId) -> f64 {
    1e-6 * (1.0 + (item_type.0 as f64 * 0.618).fract())
}

fn subtract_multiple(row: &mut [f64], other: &[f64], factor: f64) {
    for (cell, other) in row.iter_mut().zip(other) {
        *cell -= factor * other;
    }
}
