//! What Bellows has recently written to a group, so that the next write is right even if its read is stale.
//!
//! AWS's reads are eventually consistent, and two writes depend on a read. Desired capacity is set to an absolute
//! number, so computing it from a stale one would undo an earlier write, and could make AWS terminate instances of its
//! own choice. A termination lowers desired capacity, so sending it twice could do the same.

use crate::size::{Member, Size};
use bellows_model::{Instance, InstanceState, Str};
use std::time::Duration;
use tokio::time::Instant;

/// How long a read is assumed to be able to show a group as it was before a write. AWS documents no bound.
const MAX_STALENESS: Duration = Duration::from_secs(30);
/// How long after it was sent a write may still show up in reads: the timeout of one attempt, and then the above.
pub(crate) const UNCONFIRMED_FOR: Duration = crate::clients::ATTEMPT_TIMEOUT.saturating_add(MAX_STALENESS);

/// What a write does if it takes effect.
#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    DesiredCapacity(u32),
    Termination(Str),
}

/// A write that was sent, and may or may not have taken effect.
#[derive(Debug)]
struct Unconfirmed {
    change: Change,
    desired_before: u32,
    sent: Instant,
}

/// `desired`, `replaced`, `launched` and `terminated` describe the current run of writes, in which each came within
/// `MAX_STALENESS` of the one before. They mean nothing once `last_write` is older than that.
#[derive(Debug, Default)]
pub(crate) struct RecentWrites {
    last_write: Option<Instant>,
    /// Desired capacity after the last write.
    desired: u32,
    /// The earlier desired capacities of this run. A read that shows one of them is stale.
    replaced: Vec<u32>,
    launched: Vec<Member>,
    terminated: Vec<Str>,
    /// An entry is added before each attempt, so it remains if the caller abandons the call.
    unconfirmed: Vec<Unconfirmed>,
}

impl RecentWrites {
    /// Whether a read may not show some write yet.
    pub fn reads_may_be_stale(&self) -> bool {
        self.is_recent() || self.unconfirmed().next().is_some()
    }

    /// Whether this read shows every write, with none in doubt.
    pub fn are_shown_by(&self, size: &Size) -> bool {
        let mut expected = size.clone();
        self.apply_to(&mut expected);
        expected == *size && !self.has_unconfirmed_write()
    }

    fn is_recent(&self) -> bool {
        self.last_write.is_some_and(|at| at.elapsed() < MAX_STALENESS)
    }

    fn unconfirmed(&self) -> impl Iterator<Item = &Change> {
        self.unconfirmed.iter().filter(|write| write.sent.elapsed() < UNCONFIRMED_FOR).map(|write| &write.change)
    }

    /// While this is true, desired capacity is not known, so no new one can be computed from it.
    pub fn has_unconfirmed_write(&self) -> bool {
        self.unconfirmed().next().is_some()
    }

    pub fn has_unconfirmed_termination(&self, id: &Str) -> bool {
        self.unconfirmed().any(|change| *change == Change::Termination(id.clone()))
    }

    pub fn has_terminated(&self, id: &Str) -> bool {
        self.is_recent() && self.terminated.contains(id)
    }

    /// Adds to a read the writes that it does not show yet.
    pub fn apply_to(&self, size: &mut Size) {
        if !self.is_recent() {
            return;
        }
        // Any other number comes from someone else's later write, and is kept.
        if self.replaced.contains(&size.desired) {
            size.desired = self.desired;
        }
        for member in &self.launched {
            if size.state_of(&member.instance.id).is_none() {
                size.members.push(member.clone());
            }
        }
        for id in &self.terminated {
            size.mark_terminating(id);
        }
    }

    /// For a read that shows a termination only in its desired capacity: marks the instance as terminating too.
    pub fn explain_surplus(&self, size: &mut Size) {
        if !self.is_recent() {
            return;
        }
        for id in &self.terminated {
            if size.active_count() > size.desired {
                size.mark_terminating(id);
            }
        }
    }

    /// Confirms the unconfirmed writes that a read shows to have taken effect.
    pub fn confirm(&mut self, size: &Size) {
        for write in std::mem::take(&mut self.unconfirmed) {
            match &write.change {
                _ if write.sent.elapsed() >= UNCONFIRMED_FOR => {}
                Change::DesiredCapacity(desired) if size.desired == *desired => {
                    self.record_resize(write.desired_before, size.desired);
                }
                Change::Termination(id) if size.state_of(id).is_none_or(|state| *state == InstanceState::Deleting) => {
                    self.record_resize(write.desired_before, size.desired);
                    self.terminated.push(id.clone());
                }
                _ => self.unconfirmed.push(write),
            }
        }
    }

    /// Call this just before each attempt. Unless the outcome is unknown, call `end_attempt` after it.
    pub fn begin_attempt(&mut self, change: Change, desired_before: u32) {
        self.end_attempt(&change);
        self.unconfirmed.push(Unconfirmed { change, desired_before, sent: Instant::now() });
    }

    pub fn end_attempt(&mut self, change: &Change) {
        self.unconfirmed.retain(|write| write.change != *change);
    }

    pub fn record_resize(&mut self, from: u32, to: u32) {
        if self.is_recent() {
            self.replaced.push(self.desired);
        } else {
            self.replaced.clear();
            self.launched.clear();
            self.terminated.clear();
        }
        self.replaced.push(from);
        self.replaced.retain(|&desired| desired != to);
        self.desired = to;
        self.last_write = Some(Instant::now());
    }

    pub fn record_launches(&mut self, desired_before: u32, zone: &Str, ids: &[Str]) {
        self.record_resize(desired_before, desired_before + ids.len() as u32);
        for id in ids {
            let instance = Instance { id: id.clone(), zone: Some(zone.clone()), ..Instance::default() };
            self.launched.push(Member { instance, is_in_service: false, is_protected_from_scale_in: false });
        }
    }

    pub fn record_termination(&mut self, desired_before: u32, desired_after: u32, id: &Str) {
        self.record_resize(desired_before, desired_after);
        self.terminated.push(id.clone());
    }
}
