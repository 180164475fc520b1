//! The linear relaxation of covering a demand with patterns, by the revised simplex method.
//!
//! It is written here because column generation needs dual prices, a basis that stays warm as
//! columns arrive, and a count of work. Rows are few, so the inverse is dense.

const SMALLEST_PIVOT: f64 = 1e-7;

/// What one machine holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub machine: usize,
    pub cost: f64,
    /// Rows, and how many of each.
    pub counts: Vec<(usize, u32)>,
}

impl Pattern {
    pub fn worth(&self, prices: &[f64]) -> f64 {
        self.counts.iter().map(|&(row, count)| prices[row] * f64::from(count)).sum()
    }
}

/// One pattern for each row, in amounts that meet the demand exactly.
pub struct Basis {
    patterns: Vec<Pattern>,
    amounts: Vec<f64>,
    /// What one more of each row would add to the cost.
    pub prices: Vec<f64>,
    inverse: Vec<Vec<f64>>,
}

impl Basis {
    /// `alone[row]` holds that row and no other.
    pub fn new(alone: Vec<Pattern>, demand: &[u32]) -> Self {
        let counts: Vec<f64> = alone.iter().map(|pattern| f64::from(pattern.counts[0].1)).collect();
        let rows = 0..alone.len();
        // Uneven demands keep the method from cycling among ties.
        let nudged = |row: usize| f64::from(demand[row]) + 1e-6 * (1.0 + (row as f64 * 0.618).fract());
        let unit = |row: usize| rows.clone().map(|it| if it == row { 1.0 / counts[row] } else { 0.0 }).collect();
        Self {
            amounts: rows.clone().map(|row| nudged(row) / counts[row]).collect(),
            prices: rows.clone().map(|row| alone[row].cost / counts[row]).collect(),
            inverse: rows.clone().map(unit).collect(),
            patterns: alone,
        }
    }

    /// Takes in a pattern that is worth more than it costs, and returns the one that it displaces.
    pub fn enter(&mut self, pattern: Pattern) -> Option<Pattern> {
        let direction: Vec<f64> = self.inverse.iter().map(|row| pattern.worth(row)).collect();
        let limits = (0..direction.len()).filter(|&row| direction[row] > SMALLEST_PIVOT);
        let (leaving, step) =
            limits.map(|row| (row, self.amounts[row] / direction[row])).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let mut pivot_row = std::mem::take(&mut self.inverse[leaving]);
        pivot_row.iter_mut().for_each(|cell| *cell /= direction[leaving]);
        let subtract = |from: &mut [f64], times: f64| {
            from.iter_mut().zip(&pivot_row).for_each(|(cell, pivot)| *cell -= times * pivot);
        };
        for (row, &times) in direction.iter().enumerate().filter(|(_, times)| times.abs() > 1e-12) {
            subtract(&mut self.inverse[row], times);
            self.amounts[row] = (self.amounts[row] - times * step).max(0.0);
        }
        let gain = pattern.worth(&self.prices) - pattern.cost;
        subtract(&mut self.prices, gain);
        (self.inverse[leaving], self.amounts[leaving]) = (pivot_row, step);
        Some(std::mem::replace(&mut self.patterns[leaving], pattern))
    }

    pub fn into_amounts(self) -> Vec<(Pattern, f64)> {
        self.patterns.into_iter().zip(self.amounts).collect()
    }
}
