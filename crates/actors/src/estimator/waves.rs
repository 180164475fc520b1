//! Follows a wave of new nodes until the scheduler has filled them. It is not stored: after a
//! restart, whatever was held back is simply bought.

use crate::messages::Round;
use bellows_model::{ScaleUp, Timestamp, elapsed};
use bellows_plan::{Estimate, Wave};
use std::time::Duration;

/// A wave has settled when no more than one in this many of its pods still has room to go to.
const STRAGGLERS: usize = 50;

#[derive(Default)]
pub(crate) struct Waves {
    wave: Wave,
    pods: usize,
    began: Option<Timestamp>,
    is_holding: bool,
    /// The count of purchases that the last order was planned from.
    planned_at: u64,
}

impl Waves {
    /// What to ask for now. No wave holds anything up for longer than `patience`.
    pub fn due(&mut self, estimate: &Estimate, round: &Round, patience: Duration) -> Vec<ScaleUp> {
        let Some(fleet) = round.fleet.fleet.as_ref().filter(|_| !patience.is_zero()) else {
            return estimate.scale_up.clone();
        };
        let mut groups = fleet.groups.iter().filter(|group| self.wave.nodes.contains_key(&group.name));
        let has_failed = groups.any(|it| fleet.backed_off.contains_key(&it.name) || !it.closed_zones.is_empty());
        // A round that began before the last order does not see its nodes, and so finds no room.
        let has_settled =
            round.fleet.epoch.growths != self.planned_at && estimate.pods_with_room() * STRAGGLERS <= self.pods;
        if self.began.is_some_and(|began| has_failed || has_settled || elapsed(began, round.now) >= patience) {
            *self =
                Self { wave: Wave { is_tail: self.is_holding || has_failed, ..Wave::default() }, ..Self::default() };
        }
        self.wave.is_tail &= self.began.is_some() || !estimate.scale_up.is_empty();
        let due = estimate.due_now(&self.wave);
        if !due.is_empty() {
            self.planned_at = round.fleet.epoch.growths;
        }
        self.is_holding = nodes(&due) < nodes(&estimate.scale_up);
        due
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    pub fn record(&mut self, ordered: &[ScaleUp], now: Timestamp) {
        for scale_up in ordered {
            self.began.get_or_insert(now);
            *self.wave.nodes.entry(scale_up.node_group.clone()).or_default() += scale_up.nodes.len() as u32;
            self.pods += scale_up.nodes.iter().map(|node| node.pods.len()).sum::<usize>();
        }
    }
}

fn nodes(scale_ups: &[ScaleUp]) -> u32 {
    scale_ups.iter().map(|it| it.delta).sum()
}
