//! Scripts for races that need several faults within seconds of each other, which random seeds meet too rarely.

use super::{GroupSpec, ProviderBehavior, Scenario, WorkloadKind, WorkloadSpec};
use crate::process::{Exit, Role};
use crate::world::World;
use bellows_model::Kind;
use bellows_plan::Expander;
use std::collections::BTreeSet;
use std::time::Duration;

/// How long after its call a scripted deletion takes effect. A standby takes over in about half that time.
const LATE_DELETION: Duration = Duration::from_secs(28);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Race {
    /// A pod binds a local volume and ends, while the watches of claims and volumes are silent.
    /// The cache shows an empty node with free volumes.
    SilentWatchHidesLocalVolume,
    /// A local volume is reserved for a claim, and its pod is deleted long before the claim is bound.
    VolumeReservedForDeletedPod,
    /// The leader dies while a deletion that timed out is still to take effect. The next leader's cache
    /// shows the evicted pod on the node, and new pods want its capacity.
    StalePodsAtTakeover,
    /// The leader dies likewise, and a pod that tolerates the taint lands on the node, which is a reason to
    /// roll the drain back. New pods want its capacity.
    RollbackAtTakeover,
}

/// A moment at which a script can step in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trigger {
    NodeTainted,
    VolumeReserved,
    DeletionSent,
}

impl Race {
    fn is_about_takeover(self) -> bool {
        matches!(self, Self::StalePodsAtTakeover | Self::RollbackAtTakeover)
    }

    /// For a takeover, two nodes with a pod each, of which one is drained. Otherwise one empty node with local volumes.
    pub(crate) fn scenario(self) -> Scenario {
        let is_takeover = self.is_about_takeover();
        let kind = if is_takeover { WorkloadKind::Web } else { WorkloadKind::LocalDisk };
        let group = GroupSpec {
            name: kind.name().into(),
            pool: kind,
            cores: 4,
            zones: vec!["zone-a".into()],
            zone_is_choosable: false,
            min_size: 0,
            max_size: 5,
            initial_size: if is_takeover { 2 } else { 1 },
            is_broken: false,
        };
        let initial_replicas = if is_takeover { 2 } else { 0 };
        Scenario {
            workloads: vec![WorkloadSpec {
                kind,
                initial_replicas,
                has_budget: false,
                longest_startup: Duration::ZERO,
            }],
            groups: vec![group],
            provider: ProviderBehavior {
                latency: Duration::from_millis(200),
                inventory_lag: Duration::ZERO,
                queues_calls: false,
                returns_instance_ids: false,
            },
            faults: BTreeSet::new(),
            race: Some(self),
            replicas: vec![Role::Acting; if is_takeover { 2 } else { 1 }],
            daemon_millicores: 0,
            idle_claims: 0,
            max_nodes_total: None,
            enforces_min_size: false,
            expander: Expander::LeastWaste,
            longest_planning: Duration::ZERO,
        }
    }

    /// How late the first deletion takes effect, where the script has it time out.
    pub(crate) fn first_deletion_delay(self) -> Option<Duration> {
        self.is_about_takeover().then_some(LATE_DELETION)
    }

    /// How long a reserved volume stays unbound, where the script sets that.
    pub(crate) fn volume_binding_delay(self) -> Option<Duration> {
        (self == Self::VolumeReservedForDeletedPod).then_some(Duration::from_secs(90))
    }

    pub(crate) fn schedule(self, world: &mut World) {
        // By then the watches have synced, and the empty node has not been unneeded for long enough.
        let soon = Duration::from_secs(5);
        match self {
            Self::SilentWatchHidesLocalVolume => {
                world.after(soon, |world| {
                    for process in world.running_processes() {
                        world.silence_watch(&process, Kind::PersistentVolumeClaim, Duration::from_secs(90));
                        world.silence_watch(&process, Kind::PersistentVolume, Duration::from_secs(90));
                    }
                    world.set_replicas(WorkloadKind::LocalDisk, 1);
                });
                world.after(soon * 2, |world| world.set_replicas(WorkloadKind::LocalDisk, 0));
            }
            Self::VolumeReservedForDeletedPod => {
                world.after(soon, |world| world.set_replicas(WorkloadKind::LocalDisk, 1));
                world.on(Trigger::VolumeReserved, |world| world.set_replicas(WorkloadKind::LocalDisk, 0));
            }
            Self::StalePodsAtTakeover => {
                world.on(Trigger::NodeTainted, |world| {
                    for process in world.running_processes() {
                        if !world.holds_lease(&process) {
                            world.silence_watch(&process, Kind::Pod, Duration::from_secs(60));
                        }
                    }
                });
                world.on(Trigger::DeletionSent, kill_leader_and_raise_demand);
            }
            Self::RollbackAtTakeover => world.on(Trigger::DeletionSent, |world| {
                kill_leader_and_raise_demand(world);
                world.after(Duration::from_secs(10), |world| {
                    for node in world.drains.keys().cloned().collect::<Vec<_>>() {
                        world.bind_tolerant_pod(&node, Some(Duration::from_secs(60)));
                    }
                });
            }),
        }
    }
}

/// The new pods are more than the remaining node holds, so they land on the drained one if its taint is lifted.
fn kill_leader_and_raise_demand(world: &mut World) {
    for process in world.running_processes() {
        if world.holds_lease(&process) {
            world.end_process(&process, Exit::Killed);
        }
    }
    world.after(Duration::from_secs(12), |world| world.set_replicas(WorkloadKind::Web, 8));
}
