//! The kinds of fault, and the timers for those that strike at a random time and for changes of demand.
//! The other faults are drawn for each call, where the call is served.

use super::{FAULT_PHASE, WorkloadKind};
use crate::process::Exit;
use crate::world::World;
use bellows_model::{Kind, Str};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// A process is killed or told to stop, and starts again.
    Restart,
    LeaseUnreachable,
    WatchFails,
    /// A watch delivers nothing for a while, and does not say so.
    WatchGoesSilent,
    /// The API server forgets the changes up to now, as after a compaction.
    HistoryCompacted,
    /// A request or its answer is lost.
    ApiCallLost,
    /// The API server answers 429.
    ApiThrottled,
    ConfigMapUnreadable,
    /// A PersistentVolume or a bound pod cannot be decoded for a while.
    ObjectUndecodable,
    /// A claim, an unbound pod and a bound pod can never be decoded.
    ObjectUndecodableForGood,
    /// A pod is created just as a node of its pool is tainted.
    PodRacesTaint,
    /// A pod that tolerates every taint is bound to a node while its deletion is queued.
    TolerantPod,
    SlowProvisioning,
    /// From some time on, new pods of a workload with a budget never turn ready.
    PodsNeverReady,
    NodeUnready,
    InstanceVanishes,
    CloudThrottles,
    CloudRefuses,
    /// A call times out and has no effect.
    CloudTimesOut,
    CloudTimesOutThenActs,
    CloudAcceptsThenDoesNothing,
    /// A deletion is accepted and finishes after `--cloud-lag-timeout`. The Node may go long before the instance.
    CloudDeletesLate,
    /// Some instances of a request are refused, or stay in the target size without being launched.
    PartialLaunch,
    /// An instance fails to launch, or never registers.
    BadInstance,
    /// The cloud gives up on an instance, lowers the target size and reports nothing. It may have had an unready Node.
    /// A broken group does that with every instance, where it would otherwise refuse the call.
    InstanceDropped,
    ZoneOutage,
    InventoryFails,
    GroupUnreadable,
    GroupUnreadableForGood,
}

impl Fault {
    pub const ALL: [Self; 29] = [
        Self::Restart,
        Self::LeaseUnreachable,
        Self::WatchFails,
        Self::WatchGoesSilent,
        Self::HistoryCompacted,
        Self::ApiCallLost,
        Self::ApiThrottled,
        Self::ConfigMapUnreadable,
        Self::ObjectUndecodable,
        Self::ObjectUndecodableForGood,
        Self::PodRacesTaint,
        Self::TolerantPod,
        Self::SlowProvisioning,
        Self::PodsNeverReady,
        Self::NodeUnready,
        Self::InstanceVanishes,
        Self::CloudThrottles,
        Self::CloudRefuses,
        Self::CloudTimesOut,
        Self::CloudTimesOutThenActs,
        Self::CloudAcceptsThenDoesNothing,
        Self::CloudDeletesLate,
        Self::PartialLaunch,
        Self::BadInstance,
        Self::InstanceDropped,
        Self::ZoneOutage,
        Self::InventoryFails,
        Self::GroupUnreadable,
        Self::GroupUnreadableForGood,
    ];

    /// Whether it leaves an object or a group bad after the fault phase. Everything else must still settle.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::ObjectUndecodableForGood | Self::GroupUnreadableForGood)
    }

    /// How many timers it gets in a run that has it.
    fn occurrences(self) -> u32 {
        match self {
            Self::WatchGoesSilent => 30,
            Self::WatchFails => 8,
            Self::Restart | Self::HistoryCompacted | Self::ApiThrottled | Self::ObjectUndecodable => 3,
            // Two unready nodes stay under `--ok-total-unready-count`, past which nothing would be removed.
            Self::NodeUnready => 2,
            Self::LeaseUnreachable | Self::InstanceVanishes | Self::GroupUnreadable | Self::InventoryFails => 2,
            Self::ConfigMapUnreadable | Self::PodsNeverReady | Self::ZoneOutage => 1,
            Self::ObjectUndecodableForGood | Self::GroupUnreadableForGood => 1,
            _ => 0,
        }
    }
}

impl World {
    pub fn schedule_faults(&mut self) {
        for fault in self.scenario.faults.clone() {
            for _ in 0..fault.occurrences() {
                // A lasting fault comes early, so that most of the run has to work around it.
                let delay = self.up_to(if fault.is_lasting() { FAULT_PHASE / 4 } else { FAULT_PHASE });
                self.after(delay, move |world| world.strike(fault));
            }
        }
        if self.scenario.script.is_none() && self.scenario.gang.is_none() {
            self.schedule_demand();
        }
    }

    fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::Restart | Fault::LeaseUnreachable | Fault::WatchFails | Fault::WatchGoesSilent => {
                if let Some(process) = self.rng.choice(self.running_processes()) {
                    self.strike_process(fault, &process);
                }
            }
            Fault::HistoryCompacted => {
                self.note("the API server compacts its history");
                self.api.compact();
            }
            Fault::ApiThrottled => self.api.throttled_until = self.begin_outage("the API server answers 429", 10),
            Fault::ConfigMapUnreadable => {
                self.api.config_unreadable_until = self.begin_outage("the status ConfigMap cannot be read", 60);
            }
            Fault::ObjectUndecodable => self.make_object_undecodable_briefly(),
            Fault::ObjectUndecodableForGood => self.add_undecodable_objects(),
            Fault::PodsNeverReady => self.break_new_pods(),
            Fault::NodeUnready => self.stop_a_kubelet(),
            Fault::InstanceVanishes => self.lose_an_instance(),
            Fault::ZoneOutage => self.fail_a_zone(),
            Fault::InventoryFails => {
                let until = self.begin_outage("no inventory can be read", 20);
                for group in self.groups.values_mut() {
                    group.fails_inventory_until = until;
                }
            }
            Fault::GroupUnreadable | Fault::GroupUnreadableForGood => self.make_a_group_unreadable(fault.is_lasting()),
            _ => {}
        }
    }

    fn strike_process(&mut self, fault: Fault, process: &Str) {
        // Half of the faults of watches go to pods, whose watch matters most.
        let kinds = self.scenario.watched_kinds();
        let kind = if self.rng.bool() { Kind::Pod } else { kinds[self.rng.usize(..kinds.len())] };
        let length = self.up_to_secs(20);
        match fault {
            Fault::Restart => {
                let exit = if self.chance(0.7) { Exit::Killed } else { Exit::Terminated };
                self.end_process(process, exit);
            }
            Fault::LeaseUnreachable => {
                let until = self.begin_outage(&format!("{process} cannot reach the Lease"), 40);
                self.process_mut(process).lease_unreachable_until = until;
            }
            Fault::WatchFails => self.fail_watch(process, kind, length),
            _ => self.silence_watch(process, kind, length),
        }
    }

    /// Notes an outage of a random length, and returns when it ends.
    pub fn begin_outage(&mut self, what: &str, longest_seconds: u64) -> Duration {
        let until = self.age() + self.up_to_secs(longest_seconds);
        self.note(format_args!("{what} until {:.1}", until.as_secs_f64()));
        until
    }

    fn schedule_demand(&mut self) {
        for kind in self.workloads.keys().copied().collect::<Vec<_>>() {
            if kind == WorkloadKind::Burst {
                self.schedule_burst();
            } else if kind.can_run() {
                // With few changes a drain has time to finish, and with many it is overtaken.
                for _ in 0..self.rng.u32(1..=8) {
                    let delay = self.up_to(FAULT_PHASE);
                    let most = if kind == WorkloadKind::Web { 14 } else { 8 };
                    let replicas = self.rng.u32(0..=most).saturating_sub(2);
                    self.after(delay, move |world| world.set_replicas(kind, replicas));
                }
            }
        }
    }

    /// Hundreds of pods arrive in a few waves. While they wait for their nodes, single pods follow, in the same
    /// pool and in another. Then most of them finish.
    fn schedule_burst(&mut self) {
        let mut delay = Duration::from_secs(10) + self.up_to_secs(60);
        let waves = self.rng.u32(1..=3);
        let wave_size = self.rng.u32(220..=400) / waves;
        for _ in 0..waves {
            delay += self.up_to_secs(2);
            self.after(delay, move |world| world.add_replicas(WorkloadKind::Burst, wave_size));
        }
        for kind in [WorkloadKind::Straggler, WorkloadKind::Burst, WorkloadKind::Straggler] {
            delay += self.up_to_secs(6);
            self.after(delay, move |world| world.add_replicas(kind, 1));
        }
        delay += Duration::from_secs(60) + self.up_to_secs(60);
        let remaining = self.rng.u32(0..=20);
        self.after(delay, move |world| world.set_replicas(WorkloadKind::Burst, remaining));
    }
}
