//! Runs the packing strategies and keeps the best packing.
//!
//! Usually both strategies run and the better score wins. The cutting-stock packing is favoured where its [`Standing`]
//! says that it has very many nodes, or is for a burst: hundreds of pods at once, which the scheduler will mix its own
//! way. "Far" below means by more than the factor `TUNING.wide_margin`.
//!
//! - In both cases, the greedy strategy is skipped if a lower bound shows that it could not be far cheaper.
//! - In a burst, the greedy packing wins only if it is far cheaper.

use super::cutting_stock::{self, Proposal, Standing};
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
    if proposal.as_ref().is_some_and(|proposal| proposal.standing != Standing::Ordinary && !proposal.may_be_far_worse())
    {
        return;
    }

    let work_before = state.sim().work();
    let mut best = BestPacking { packing: greedy::pack(state, &start, None), is_in_state: true };
    let work = state.sim().work() - work_before + state.placement_count() as u64 * TUNING.checks_per_placement;

    // A proposal that costs far more than the greedy packing is no longer favoured.
    let standing = match &proposal {
        Some(proposal) if !proposal.is_far_worse_than(&best.packing) => proposal.standing,
        _ => Standing::Ordinary,
    };
    // Choosing node by node can end badly, as with a large node for the last few pods. So the greedy strategy runs
    // again, preferring each group in turn whatever it costs, for as many groups as the search budget allows.
    if standing == Standing::Ordinary && useful_groups.len() > 1 {
        let affordable_runs = TUNING.search_budget / work.max(1);
        for group in useful_groups.into_iter().take(affordable_runs as usize) {
            best.is_in_state = false;
            best.consider(greedy::pack(state, &start, Some(group)));
        }
    }
    if let Some(Proposal { packing, .. }) = proposal {
        if standing == Standing::Burst {
            best = BestPacking { packing, is_in_state: false };
        } else {
            best.consider(packing);
        }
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
