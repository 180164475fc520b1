//! One assignment of pods to nodes, which the search changes and can change back.

use super::problem::{Allowance, Amounts, Answer, DIMENSIONS, Destination, Problem};

/// The free amounts of a node that is removed or not launched. No pod fits them.
const CLOSED: Amounts = Amounts([-1; DIMENSIONS]);

/// A change that was made, with what undoing it needs.
#[derive(Clone, Copy, Debug)]
enum Change {
    Placed { pod: usize },
    Lifted { pod: usize, node: usize },
    Removed { node: usize },
    Restored { node: usize },
    OfferSet { node: usize, previous: Option<usize> },
}

/// Nodes are numbered as in the problem, and the numbers after those are for new nodes.
///
/// Invariants: a pod has a node only while its own is removed. A node that is removed or not launched has no pods, and
/// its `free` is [`CLOSED`].
#[derive(Clone, Debug)]
pub(super) struct Layout<'a> {
    problem: &'a Problem,
    pub free: Vec<Amounts>,
    /// By node: its position in each row of the problem's `allowed`. Meaningless for a node that is closed.
    pub column: Vec<usize>,
    /// By node: the pods that were moved to it.
    pub moved_to: Vec<Vec<usize>>,
    node_of: Vec<Option<usize>>,
    allowance: Allowance,
    /// The cost of the new nodes, less the gains of the removed ones.
    net_cost: f64,
    /// The prices of the removed nodes, less the cost of the new ones.
    saving: f64,
    moves: usize,
    journal: Vec<Change>,
}

impl<'a> Layout<'a> {
    /// The cluster as it is.
    pub fn new(problem: &'a Problem) -> Self {
        Self {
            problem,
            free: problem.nodes.iter().map(|node| node.free).collect(),
            column: (0..problem.nodes.len()).collect(),
            moved_to: vec![Vec::new(); problem.nodes.len()],
            node_of: vec![None; problem.pods.len()],
            allowance: problem.allowance.clone(),
            net_cost: 0.0,
            saving: 0.0,
            moves: 0,
            journal: Vec::new(),
        }
    }

    /// What the search lowers.
    pub fn cost(&self) -> f64 {
        let surcharge = &self.problem.surcharge;
        let surcharged_moves = self.moves.saturating_sub(surcharge.after_moves);
        self.net_cost + surcharge.per_move * surcharged_moves as f64 + self.problem.discount.amount_for(self.saving)
    }

    pub fn is_open(&self, node: usize) -> bool {
        self.free[node] != CLOSED
    }

    pub fn is_new(&self, node: usize) -> bool {
        node >= self.problem.nodes.len()
    }

    /// `None` unless the node is a new one that is launched.
    pub fn offer_of(&self, node: usize) -> Option<usize> {
        (self.is_new(node) && self.is_open(node)).then(|| self.column[node] - self.problem.nodes.len())
    }

    pub fn node_of(&self, pod: usize) -> Option<usize> {
        self.node_of[pod]
    }

    pub fn may_remove(&self, node: usize) -> bool {
        let existing = &self.problem.nodes[node];
        existing.gain.is_some() && self.is_open(node) && self.allowance.removals[existing.group] > 0
    }

    /// Whether the limits allow `node`, or else one more new node, to be of this offer.
    pub fn may_launch(&self, offer: usize, node: Option<usize>) -> bool {
        let group = self.problem.offers[offer].group;
        match node.and_then(|node| self.offer_of(node)) {
            Some(current) => self.problem.offers[current].group == group || self.allowance.launches[group] > 0,
            None => self.allowance.total_launches > 0 && self.allowance.launches[group] > 0,
        }
    }

    /// The nodes that have this much free, which are written to `buffer`.
    ///
    /// This is where the search spends most of its time. It writes every node and keeps only those that cover, because the
    /// processor cannot predict a branch on that.
    #[inline]
    pub fn nodes_that_cover<'b>(&self, size: &Amounts, buffer: &'b mut Vec<usize>) -> &'b [usize] {
        buffer.resize(self.free.len(), 0);
        let (size, buffer) = (*size, buffer.as_mut_slice());
        let mut count = 0;
        for (node, free) in self.free.iter().enumerate() {
            buffer[count] = node;
            count += usize::from(free.covers(&size));
        }
        &buffer[..count]
    }

    /// Whether a moved pod on the node excludes this one.
    #[inline]
    pub fn excludes(&self, node: usize, pod: usize) -> bool {
        let pods = &self.problem.pods;
        pods[pod].exclusion.is_some()
            && self.moved_to[node].iter().any(|&other| pods[other].exclusion == pods[pod].exclusion)
    }

    pub fn place(&mut self, pod: usize, node: usize) {
        self.put(pod, node);
        self.journal.push(Change::Placed { pod });
    }

    /// Takes a moved pod off its node, if it has one.
    pub fn lift(&mut self, pod: usize) {
        if let Some(node) = self.take(pod) {
            self.journal.push(Change::Lifted { pod, node });
        }
    }

    /// The pods that were moved to the node must have been lifted.
    pub fn remove(&mut self, node: usize) {
        self.set_removed(node, true);
        self.journal.push(Change::Removed { node });
    }

    /// Brings a removed node back, with its own pods.
    pub fn restore(&mut self, node: usize) {
        for pod in self.problem.nodes[node].pods.clone() {
            self.lift(pod);
        }
        self.set_removed(node, false);
        self.journal.push(Change::Restored { node });
    }

    /// Returns the new node.
    pub fn launch(&mut self, offer: usize) -> usize {
        let unused = (self.problem.nodes.len()..self.free.len()).find(|&node| !self.is_open(node));
        let node = unused.unwrap_or_else(|| {
            self.free.push(CLOSED);
            self.column.push(0);
            self.moved_to.push(Vec::new());
            self.free.len() - 1
        });
        self.set_offer(node, Some(offer));
        node
    }

    /// Changes what a new node is. Its pods must fit the offer, so `None` is for a node without any.
    pub fn set_offer(&mut self, node: usize, offer: Option<usize>) {
        let previous = self.swap_offer(node, offer);
        self.journal.push(Change::OfferSet { node, previous });
    }

    /// What the pods on a new node request.
    pub fn used(&self, node: usize) -> Amounts {
        self.offer_of(node).map_or(Amounts::default(), |offer| self.problem.offers[offer].free.minus(&self.free[node]))
    }

    /// Keeps the changes so far.
    pub fn commit(&mut self) {
        self.journal.clear();
    }

    /// Undoes the changes since the last commit.
    pub fn undo(&mut self) {
        while let Some(change) = self.journal.pop() {
            match change {
                Change::Placed { pod } => {
                    self.take(pod);
                }
                Change::Lifted { pod, node } => self.put(pod, node),
                Change::Removed { node } => self.set_removed(node, false),
                Change::Restored { node } => self.set_removed(node, true),
                Change::OfferSet { node, previous } => {
                    self.swap_offer(node, previous);
                }
            }
        }
    }

    fn put(&mut self, pod: usize, node: usize) {
        self.free[node] = self.free[node].minus(&self.problem.pods[pod].size);
        self.moved_to[node].push(pod);
        self.node_of[pod] = Some(node);
    }

    fn take(&mut self, pod: usize) -> Option<usize> {
        let node = self.node_of[pod].take()?;
        self.free[node] = self.free[node].plus(&self.problem.pods[pod].size);
        let position = self.moved_to[node].iter().rposition(|&other| other == pod)?;
        self.moved_to[node].swap_remove(position);
        Some(node)
    }

    fn set_removed(&mut self, node: usize, is_removed: bool) {
        let existing = &self.problem.nodes[node];
        let gain = existing.gain.unwrap_or(0.0);
        if is_removed {
            self.free[node] = CLOSED;
            self.allowance.removals[existing.group] -= 1;
            self.net_cost -= gain;
            self.saving += existing.price;
            self.moves += existing.pods.len();
        } else {
            self.free[node] = existing.free;
            self.allowance.removals[existing.group] += 1;
            self.net_cost += gain;
            self.saving -= existing.price;
            self.moves -= existing.pods.len();
        }
    }

    /// Returns the previous offer.
    fn swap_offer(&mut self, node: usize, offer: Option<usize>) -> Option<usize> {
        let used = self.used(node);
        let previous = self.offer_of(node);
        if let Some(previous) = previous.map(|previous| &self.problem.offers[previous]) {
            self.allowance.launches[previous.group] += 1;
            self.allowance.total_launches += 1;
            self.net_cost -= previous.cost;
            self.saving += previous.cost;
        }
        self.free[node] = CLOSED;
        if let Some(position) = offer {
            let offer = &self.problem.offers[position];
            self.allowance.launches[offer.group] -= 1;
            self.allowance.total_launches -= 1;
            self.net_cost += offer.cost;
            self.saving -= offer.cost;
            self.free[node] = offer.free.minus(&used);
            self.column[node] = self.problem.nodes.len() + position;
        }
        previous
    }

    pub fn answer(&self) -> Answer {
        let existing = self.problem.nodes.len();
        let mut launched = Vec::new();
        let mut destination_of: Vec<Destination> = (0..existing).map(Destination::Existing).collect();
        for node in existing..self.free.len() {
            destination_of.push(Destination::Launched(launched.len()));
            launched.extend(self.offer_of(node));
        }
        Answer {
            removed: (0..existing).filter(|&node| !self.is_open(node)).collect(),
            launched,
            destinations: self.node_of.iter().map(|node| node.map(|node| destination_of[node])).collect(),
            gain: -self.net_cost - self.problem.discount.amount_for(self.saving),
            saving: self.saving,
            allowance: self.allowance.clone(),
        }
    }
}
