//! The search's view of some nodes: amounts, prices, and which pods may go where. It knows nothing of Kubernetes.

use crate::consolidation::discount::Discount;
use std::ops::Range;

/// CPU, memory, pod slots, ephemeral storage, and the four extended resources or attach limits that are most in use.
pub(crate) const DIMENSIONS: usize = 8;
pub(crate) const CPU: usize = 0;
pub(crate) const MEMORY: usize = 1;

/// Never negative in a [`Problem`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amounts(pub [i32; DIMENSIONS]);

impl Amounts {
    #[inline]
    pub fn covers(&self, wanted: &Self) -> bool {
        // Without an early exit, the compiler compares several amounts in one instruction.
        self.0.iter().zip(&wanted.0).fold(true, |covers, (have, want)| covers & (have >= want))
    }

    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }

    #[inline]
    pub fn minus(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] - other.0[index]))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Problem {
    pub nodes: Vec<ExistingNode>,
    /// Those of the nodes that may go.
    pub pods: Vec<MovablePod>,
    /// What may be launched, the cheapest first.
    pub offers: Vec<Offer>,
    /// For each class of pods: whether they may run on each of `nodes`, and then on each of `offers`.
    pub allowed: Vec<Vec<bool>>,
    pub allowance: Allowance,
    pub surcharge: Surcharge,
    pub discount: Discount,
}

/// What each move beyond some number costs on top of its eviction.
#[derive(Debug, Default)]
pub(crate) struct Surcharge {
    pub after_moves: usize,
    pub per_move: f64,
}

#[derive(Debug)]
pub(crate) struct ExistingNode {
    pub free: Amounts,
    /// What removing it gains an hour, less the cost of its evictions. `None` if it has to stay.
    pub gain: Option<f64>,
    /// Zero if it is not known.
    pub price: f64,
    pub group: usize,
    /// Positions in the problem's `pods`.
    pub pods: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct MovablePod {
    pub size: Amounts,
    pub class: usize,
    /// Moved pods with the same number may not share a node, as with anti-affinity or a host port.
    pub exclusion: Option<usize>,
}

/// A kind of node that may be launched.
#[derive(Debug)]
pub(crate) struct Offer {
    /// What is left once its DaemonSets run.
    pub free: Amounts,
    pub cost: f64,
    pub group: usize,
}

/// How many nodes may still be removed and launched. The lists are by group.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    pub removals: Vec<u32>,
    pub launches: Vec<u32>,
    pub total_launches: u32,
}

/// Where the search puts a moved pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// A position in the problem's `nodes`.
    Existing(usize),
    /// A position in the answer's `launched`.
    Launched(usize),
}

/// The cluster that should be.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Answer {
    /// Positions in the problem's `nodes`.
    pub removed: Vec<usize>,
    /// Positions in the problem's `offers`.
    pub launched: Vec<usize>,
    /// For each of the problem's pods. `None` for one whose node stays.
    pub destinations: Vec<Option<Destination>>,
    /// The gains of the removed nodes, less the cost of the launched ones and the discount.
    pub gain: f64,
    /// The prices of the removed nodes, less the cost of the launched ones.
    pub saving: f64,
    /// What is left of the problem's.
    pub allowance: Allowance,
}

impl Problem {
    /// Keeps the CPU and memory of this many mean pods free on each new node.
    pub fn leave_headroom(&mut self, mean_pods: f64) {
        for dimension in [CPU, MEMORY] {
            let total: f64 = self.pods.iter().map(|pod| f64::from(pod.size.0[dimension])).sum();
            let headroom = (mean_pods * total / self.pods.len().max(1) as f64) as i32;
            for offer in &mut self.offers {
                offer.free.0[dimension] = offer.free.0[dimension].saturating_sub(headroom).max(0);
            }
        }
    }

    #[inline]
    pub(super) fn allows_offer(&self, pod: usize, offer: usize) -> bool {
        self.allowed[self.pods[pod].class][self.nodes.len() + offer]
    }
}
