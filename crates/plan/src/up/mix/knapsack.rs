//! Finds a valuable way to fill one machine, by branch and bound with a limit on its steps.

/// CPU, memory, pods, other resources, and volumes.
pub const DIMENSIONS: usize = 5;
/// Fractions of an empty machine.
pub type Shares = [f64; DIMENSIONS];

/// So that rounding does not refuse an exact fit.
const WHOLE: f64 = 1.0 + 1e-10;

/// A row of the demand, as one machine sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub row: usize,
    pub shares: Shares,
    /// How many may share the machine. At least one, and no more than fit.
    pub most: u32,
}

struct Entry {
    row: usize,
    most: u32,
    price: f64,
    shares: Shares,
    per_share: Shares,
    /// Price for each unit of weighted room.
    density: f64,
    /// The highest price for each unit of one dimension, of this entry and those after it.
    ceilings: Shares,
}

struct Search<'a> {
    entries: &'a [Entry],
    weights: Shares,
    chosen: Vec<(usize, u32)>,
    best: (f64, Vec<(usize, u32)>),
    steps_left: u32,
}

fn dot(a: &Shares, b: &Shares) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Counts by row that are worth more than `to_beat`, if `steps` are enough to find any, and the work done.
pub fn fill(pieces: &[Piece], prices: &[f64], to_beat: f64, steps: u32) -> (Vec<(usize, u32)>, u64) {
    let wanted: Vec<&Piece> = pieces.iter().filter(|piece| prices[piece.row] > 0.0).collect();
    let weights = scarcity(&wanted, prices);
    let entry = |piece: &&Piece| Entry {
        row: piece.row,
        most: piece.most,
        price: prices[piece.row],
        shares: piece.shares,
        per_share: piece.shares.map(|share| 1.0 / share.max(1e-18)),
        density: prices[piece.row] / dot(&weights, &piece.shares),
        ceilings: Shares::default(),
    };
    let mut entries: Vec<Entry> = wanted.iter().map(entry).collect();
    entries.sort_unstable_by(|a, b| b.density.total_cmp(&a.density).then(a.row.cmp(&b.row)));
    let mut ceilings = Shares::default();
    for entry in entries.iter_mut().rev() {
        ceilings = std::array::from_fn(|it| ceilings[it].max(entry.price * entry.per_share[it]));
        entry.ceilings = ceilings;
    }
    let mut search =
        Search { entries: &entries, weights, chosen: Vec::new(), best: (to_beat, Vec::new()), steps_left: steps };
    search.extend(0, [WHOLE; DIMENSIONS], 0.0);
    (search.best.1, u64::from(steps - search.steps_left) + 8 * pieces.len() as u64)
}

/// Weights that sum to one, and are high for the dimensions that the best buys would use up.
fn scarcity(pieces: &[&Piece], prices: &[f64]) -> Shares {
    let mut weights: Shares = [0.45, 0.45, 0.04, 0.03, 0.03];
    let mut tightest = (f64::INFINITY, weights);
    for round in 0..10 {
        let densities = pieces.iter().map(|piece| (prices[piece.row] / dot(&weights, &piece.shares), &piece.shares));
        let Some((density, shares)) = densities.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        if density < tightest.0 {
            tightest = (density, weights);
        }
        let (largest, pace) = (shares.iter().copied().fold(0.0, f64::max), 3.0 / f64::from(round + 1));
        weights = std::array::from_fn(|it| weights[it] * (1.0 + pace * shares[it] / largest));
        let sum: f64 = weights.iter().sum();
        weights = weights.map(|weight| weight / sum);
    }
    tightest.1
}

impl Search<'_> {
    fn extend(&mut self, first: usize, room: Shares, worth: f64) {
        if worth > self.best.0 {
            self.best.0 = worth;
            self.best.1.clone_from(&self.chosen);
        }
        let weighted_room = dot(&self.weights, &room);
        for (index, entry) in self.entries.iter().enumerate().skip(first) {
            let least = |of: &Shares| of.iter().zip(room).map(|(a, b)| a * b).fold(f64::INFINITY, lower);
            if self.steps_left == 0
                || worth + lower(weighted_room * entry.density, least(&entry.ceilings)) <= self.best.0
            {
                return;
            }
            self.steps_left -= 1;
            for count in (1..=entry.most.min(least(&entry.per_share) as u32)).rev() {
                let times = f64::from(count);
                self.chosen.push((entry.row, count));
                let left = std::array::from_fn(|it| room[it] - times * entry.shares[it]);
                self.extend(index + 1, left, worth + times * entry.price);
                self.chosen.pop();
            }
        }
    }
}

/// Quicker than `f64::min`, which minds NaN.
fn lower(a: f64, b: f64) -> f64 {
    if b < a { b } else { a }
}
