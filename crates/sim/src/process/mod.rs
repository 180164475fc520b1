//! A Bellows process as the world sees it: whether it runs, what it has been told, and what it has done.

mod api_client;
mod replica;
mod settings;
mod watches;

pub(crate) use api_client::LONGEST_ONE_WAY;
pub(crate) use replica::Replica;
pub(crate) use settings::{MAX_DRAIN_PAUSE, MAX_EVICTION_TIME, PROVISION_TIMEOUT};
pub(crate) use watches::WATCHED_KINDS;

use crate::checks::Tally;
use crate::world::World;
use bellows_model::{Kind, Store, Str};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;
use watches::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Acting,
    DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// SIGKILL: no further request leaves it.
    Killed,
    /// SIGTERM: it rolls its drains back, stores its state and releases the Lease.
    Terminated,
}

pub(crate) struct Process {
    pub role: Role,
    /// `None` while it runs.
    pub exit: Option<Exit>,
    pub lease_unreachable_until: Duration,
    watches: BTreeMap<Kind, Watch>,
    /// What its watches have delivered. It is kept only in a run without live checks, whose reads it serves.
    delivered: Store,
    /// By group: the time that the latest inventory to read it showed.
    pub group_read_at: BTreeMap<Str, Duration>,
    /// When it sent the latest write of its stored state, and the latest that took effect.
    state_write_sent: Option<Duration>,
    state_write_landed: Option<Duration>,
    /// The times at which it began things that were still not stored when a leader next read the state.
    unstored: Vec<RangeInclusive<Duration>>,
    /// When it last read the stored state, as it does whenever it becomes the leader.
    pub term_start: Duration,
    pub tally: Tally,
}

impl Process {
    pub fn is_killed(&self) -> bool {
        self.exit == Some(Exit::Killed)
    }

    /// A leader, which may be this process in a new term, reads the stored state.
    fn note_state_read(&mut self, now: Duration) {
        if self.state_write_sent > self.state_write_landed {
            self.unstored.push(self.state_write_landed.unwrap_or_default()..=now);
        }
    }

    /// Whether it tried and failed to store what it began at `time`, so that the next leader cannot know of that.
    pub fn has_failed_to_store(&self, time: Duration) -> bool {
        self.unstored.iter().any(|period| period.contains(&time))
    }
}

impl World {
    /// Returns its name, which is also its identity in the Lease.
    fn add_process(&mut self, role: Role) -> Str {
        let name = self.unique_name(if role == Role::DryRun { "dry-run" } else { "bellows" });
        self.note(format_args!("{name} starts"));
        let process = Process {
            role,
            exit: None,
            lease_unreachable_until: Duration::ZERO,
            watches: self.scenario.watched_kinds().into_iter().map(|kind| (kind, Watch::new(self))).collect(),
            delivered: Store::default(),
            group_read_at: BTreeMap::new(),
            state_write_sent: None,
            state_write_landed: None,
            unstored: Vec::new(),
            term_start: Duration::ZERO,
            tally: Tally::default(),
        };
        self.processes.insert(name.clone(), process);
        name
    }

    pub fn process_mut(&mut self, name: &str) -> &mut Process {
        self.processes.get_mut(name).expect("processes are never removed")
    }

    pub fn running_processes(&self) -> Vec<Str> {
        self.processes.iter().filter(|(_, process)| process.exit.is_none()).map(|(name, _)| name.clone()).collect()
    }

    /// Its replica acts on this at the next step.
    pub fn end_process(&mut self, name: &Str, exit: Exit) {
        self.note(format_args!("{name} is {}", if exit == Exit::Killed { "killed" } else { "told to stop" }));
        self.process_mut(name).exit = Some(exit);
        if exit == Exit::Terminated && self.holds_lease(name) {
            for node in self.drains.keys().cloned().collect::<Vec<_>>() {
                self.allow_rollback(&node);
            }
        }
        self.changed.notify_one();
    }

    pub fn holds_lease(&self, process: &str) -> bool {
        let Some(stored) = &self.api.lease else { return false };
        stored.lease.holder == process && self.age() - stored.written < stored.lease.duration
    }
}
