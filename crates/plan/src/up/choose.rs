//! Runs the packing strategies and keeps the best packing.

use super::cutting_stock;
use super::greedy;
use super::packing::Packing;
use super::state::{PackingCheckpoint, PackingState};
use super::tuning::TUNING;
use crate::groups::GroupId;

/// Plans nodes for the unplaced pods, and leaves the chosen packing in the state.
pub(super) fn choose_packing(state: &mut PackingState) {
    if state.unplaced_count() == 0 {
        return;
    }
    let start = state.checkpoint();
    let useful_groups = useful_groups(state);

    let proposal = cutting_stock::pack(state, &start);
    if proposal.as_ref().is_some_and(|proposal| proposal.is_trusted) {
        return;
    }

    let work_before = state.sim().work();
    let greedy = greedy::pack(state, &start, None);
    let work = state.sim().work() - work_before + state.placement_count() as u64 * TUNING.checks_per_placement;

    // Choosing node by node can end badly, as with a large node for the last few pods. So the greedy strategy runs again
    // with each group forced in turn, for as many groups as the budget allows.
    let affordable_runs = if useful_groups.len() > 1 { TUNING.search_budget / work.max(1) } else { 0 };
    let mut best = BestPacking { packing: greedy, is_in_state: true };
    for group in useful_groups.into_iter().take(affordable_runs as usize) {
        best.is_in_state = false;
        best.consider(greedy::pack(state, &start, Some(group)));
    }
    if let Some(proposal) = proposal {
        best.consider(proposal.packing);
    }
    best.set_up(state, &start);
}

struct BestPacking {
    packing: Packing,
    /// Whether the state is known to hold it, which saves a replay.
    is_in_state: bool,
}

impl BestPacking {
    fn consider(&mut self, packing: Packing) {
        if packing.is_better_than(&self.packing) {
            *self = Self { packing, is_in_state: false };
        }
    }

    fn set_up(self, state: &mut PackingState, start: &PackingCheckpoint) {
        if !self.is_in_state {
            state.restore(start, &self.packing.layout);
        }
    }
}

/// The node groups that some unplaced pod fits.
fn useful_groups(state: &PackingState) -> Vec<GroupId> {
    let mut groups = Vec::new();
    for template in state.context().template_ids() {
        if state.unplaced_groups().any(|unplaced| unplaced.pod_group.fits_template[template]) {
            groups.push(state.context().template_nodes[template].group);
        }
    }
    groups.dedup();
    groups
}
