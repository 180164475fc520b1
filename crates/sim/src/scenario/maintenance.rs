//! Which of the maintenance flags a scenario has, and what befalls its nodes.

use super::FAULT_PHASE;
use crate::world::World;
use bellows_plan::{MaintenanceOptions, RepairOptions};
use fastrand::Rng;
use std::time::Duration;

/// Far longer than a run, so that only nodes which were there at the start expire.
pub(crate) const MAX_NODE_AGE: Duration = Duration::from_hours(720);

/// Longer than a pod takes to be bound and turn ready.
pub(crate) const SURGE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MaintenanceSpec {
    /// Some of the first nodes are then older than [`MAX_NODE_AGE`].
    pub expires: bool,
    /// The revision that groups get during the run.
    pub drift: Option<Revision>,
    pub repairs: bool,
    pub handles_interruptions: bool,
    /// The groups have Bellows' lifecycle hook.
    pub has_hook: bool,
    /// Another tool taints and drains some nodes, which needs no flag.
    pub has_termination_handler: bool,
    pub taints_terminated_nodes: bool,
    /// The web pods ask for a successor before their eviction.
    pub surges: bool,
}

/// What a group's instances come to under one version of its launch template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Revision {
    Sound,
    /// They never register. It is replaced by a sound one when the faults end.
    Broken,
    /// They are reported as drifted themselves, for good.
    AlwaysDrifted,
}

impl MaintenanceSpec {
    /// Each seed has only some of the reasons, and one in five has them all.
    pub fn random(rng: &mut Rng) -> Self {
        let share = if rng.u32(..5) == 0 { 1.0 } else { 0.45 };
        let revision = [Revision::Sound, Revision::Sound, Revision::Broken, Revision::AlwaysDrifted][rng.usize(..4)];
        let has_hook = rng.bool();
        let mut has = || rng.f64() < share;
        let handles_interruptions = has();
        Self {
            expires: has(),
            drift: has().then_some(revision),
            repairs: has(),
            handles_interruptions,
            has_hook: handles_interruptions && has_hook,
            has_termination_handler: has(),
            taints_terminated_nodes: has(),
            surges: has(),
        }
    }

    pub fn replaces_nodes(&self) -> bool {
        self.expires || self.drift.is_some() || self.repairs || self.handles_interruptions
    }

    pub fn options(&self) -> MaintenanceOptions {
        MaintenanceOptions {
            max_node_age: self.expires.then_some(MAX_NODE_AGE),
            replaces_drifted_nodes: self.drift.is_some(),
            drift_backoff: Duration::from_mins(1),
            repair: self.repairs.then(|| RepairOptions { after: Duration::from_secs(30), conditions: Vec::new() }),
            handles_interruptions: self.handles_interruptions,
            interruption_backoff: Duration::from_mins(1),
            taints_terminated_nodes: self.taints_terminated_nodes,
            surge_timeout: self.surges.then_some(SURGE_TIMEOUT),
        }
    }
}

impl World {
    pub fn schedule_maintenance(&mut self) {
        let spec = self.scenario.maintenance;
        if let Some(revision) = spec.drift {
            for group in self.groups.keys().cloned().collect::<Vec<_>>() {
                if self.groups[&group].spec.pool.can_run() && self.chance(0.7) {
                    let delay = self.up_to(FAULT_PHASE * 3 / 4);
                    self.after(delay, move |world| world.revise_group(&group, revision));
                }
            }
        }
        type Event = fn(&mut World);
        let events: [(bool, u32, Event); 4] = [
            (spec.repairs, 2, Self::give_a_node_a_fatal_condition),
            (spec.handles_interruptions, 5, Self::announce_something),
            (spec.has_termination_handler, 1, Self::let_the_handler_drain_a_node),
            (spec.taints_terminated_nodes, 1, Self::kill_an_instance),
        ];
        for (_, count, event) in events.into_iter().filter(|(is_on, ..)| *is_on) {
            for _ in 0..count {
                let delay = self.up_to(FAULT_PHASE);
                self.after(delay, event);
            }
        }
    }
}
