//! Scripted scenarios: races that need several faults within seconds of each other, which random seeds meet
//! rarely, and the smallest case of each way in which a slow or faulty provider can do harm.

use super::{BudgetSpec, GroupSpec, MaintenanceSpec, ProviderBehavior, Scenario, WorkloadKind, WorkloadSpec};
use crate::cloud::CloudInstance;
use crate::process::{Exit, Role};
use crate::world::World;
use bellows_model::Kind;
use bellows_plan::Expander;
use std::collections::BTreeSet;
use std::time::Duration;

/// How long after its call a scripted deletion takes effect. A standby takes over in about half that time.
const LATE_DELETION: Duration = Duration::from_secs(28);
/// How long after its call a scripted scale-up takes effect. Bellows reads the group several times before then.
const LATE_SCALE_UP: Duration = Duration::from_secs(18);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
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
    /// Three empty nodes are removed through a provider that queues calls of several seconds.
    /// While two wait for their turn, pods that tolerate every taint are bound to them.
    PodBoundWhileDeletionIsQueued,
    /// One pod needs a node of either of two groups, and inventories show the launch only after several rounds.
    InventoryLags,
    /// Pods can use either of two groups. The first scale-up times out, and takes effect later.
    ScaleUpTimesOutThenActs,
    /// One group can never be read again, and then a pod needs a node of another.
    OneGroupUnreadable,
    /// In a cluster with many idle claims, a watch fails for a few seconds just after a drain has evicted its pod.
    WatchFailsDuringDrain,
    /// Three drains of one pod each are due, and a budget allows two evictions an hour. The leader dies at the first.
    TakeoverUnderEvictionLimit,
}

/// A moment at which a script can step in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trigger {
    ScaleUpSent,
    NodeTainted,
    VolumeReserved,
    PodEvicted,
    DeletionSent,
}

pub(super) fn group(name: &str, pool: WorkloadKind, initial_size: u32) -> GroupSpec {
    GroupSpec {
        name: name.into(),
        pool,
        cores: 4,
        zones: vec!["zone-a".into()],
        zone_is_choosable: false,
        min_size: 0,
        max_size: 5,
        initial_size,
        is_broken: false,
        is_discounted: false,
    }
}

pub(super) fn workload(kind: WorkloadKind, initial_replicas: u32) -> WorkloadSpec {
    WorkloadSpec { kind, initial_replicas, has_budget: false, longest_startup: Duration::ZERO }
}

/// One replica of Bellows, a provider that is quick and current, and no random fault.
pub(super) fn empty_scenario() -> Scenario {
    Scenario {
        workloads: Vec::new(),
        groups: Vec::new(),
        provider: ProviderBehavior {
            latency: Duration::from_millis(200),
            inventory_lag: Duration::ZERO,
            queues_calls: false,
            returns_instance_ids: false,
        },
        faults: BTreeSet::new(),
        script: None,
        gang: None,
        replicas: vec![Role::Acting],
        daemon_millicores: 0,
        idle_claims: 0,
        max_nodes_total: None,
        removal_budget: None,
        consolidates: false,
        maintenance: MaintenanceSpec::default(),
        enforces_min_size: false,
        expander: Expander::LeastWaste,
        longest_planning: Duration::ZERO,
    }
}

impl Script {
    pub(crate) fn scenario(self) -> Scenario {
        use WorkloadKind::{Database, LocalDisk, Web};
        let mut scenario = Scenario { script: Some(self), ..empty_scenario() };
        match self {
            Self::SilentWatchHidesLocalVolume | Self::VolumeReservedForDeletedPod => {
                scenario.workloads = vec![workload(LocalDisk, 0)];
                scenario.groups = vec![group("localdisk-1", LocalDisk, 1)];
            }
            Self::StalePodsAtTakeover | Self::RollbackAtTakeover => {
                scenario.workloads = vec![workload(Web, 2)];
                scenario.groups = vec![group("web-1", Web, 2)];
                scenario.replicas.push(Role::Acting);
            }
            Self::PodBoundWhileDeletionIsQueued => {
                scenario.workloads = vec![workload(Web, 0)];
                scenario.groups = vec![group("web-1", Web, 3)];
                scenario.provider.latency = Duration::from_secs(4);
                scenario.provider.queues_calls = true;
            }
            Self::InventoryLags => {
                scenario.workloads = vec![workload(Web, 1)];
                scenario.groups = vec![group("web-1", Web, 0), group("web-2", Web, 0)];
                scenario.provider.inventory_lag = Duration::from_secs(8);
            }
            Self::ScaleUpTimesOutThenActs => {
                scenario.workloads = vec![workload(Web, 4)];
                scenario.groups = vec![group("web-1", Web, 0), group("web-2", Web, 0)];
            }
            Self::WatchFailsDuringDrain => {
                scenario.workloads = vec![workload(Web, 2)];
                scenario.groups = vec![group("web-1", Web, 2)];
                scenario.idle_claims = 600;
            }
            Self::TakeoverUnderEvictionLimit => {
                scenario.workloads = vec![workload(Web, 4)];
                scenario.groups = vec![group("web-1", Web, 4)];
                scenario.replicas.push(Role::Acting);
                scenario.removal_budget = Some(BudgetSpec { max_evictions_per_hour: Some(2), ..BudgetSpec::default() });
            }
            Self::OneGroupUnreadable => {
                scenario.workloads = vec![workload(Web, 1), workload(Database, 0)];
                scenario.groups = vec![group("web-1", Web, 1), group("database-1", Database, 0)];
            }
        }
        scenario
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
                world.next_call_acts_late = Some(LATE_DELETION);
                world.on(Trigger::DeletionSent, kill_leader_and_raise_demand);
            }
            Self::RollbackAtTakeover => {
                world.next_call_acts_late = Some(LATE_DELETION);
                world.on(Trigger::DeletionSent, |world| {
                    kill_leader_and_raise_demand(world);
                    world.after(Duration::from_secs(10), |world| bind_tolerant_pods(world, |_| true));
                });
            }
            Self::PodBoundWhileDeletionIsQueued => world.on(Trigger::DeletionSent, |world| {
                world.after(Duration::from_secs(1), |world| {
                    bind_tolerant_pods(world, |instance| !instance.is_deletion_sent);
                });
            }),
            Self::WatchFailsDuringDrain => world.on(Trigger::PodEvicted, |world| {
                for process in world.running_processes() {
                    world.fail_watch(&process, Kind::StorageClass, Duration::from_secs(10));
                }
            }),
            Self::TakeoverUnderEvictionLimit => world.on(Trigger::PodEvicted, kill_leader),
            Self::InventoryLags => {}
            Self::ScaleUpTimesOutThenActs => world.next_call_acts_late = Some(LATE_SCALE_UP),
            Self::OneGroupUnreadable => {
                world.after(soon, |world| world.make_group_unreadable_for_good("web-1"));
                world.after(soon * 6, |world| world.set_replicas(WorkloadKind::Database, 1));
            }
        }
    }
}

/// Binds a pod for a minute to each tainted node whose instance is chosen.
fn bind_tolerant_pods(world: &mut World, is_chosen: fn(&CloudInstance) -> bool) {
    for node in world.drains.keys().cloned().collect::<Vec<_>>() {
        if is_chosen(&world.instances[&node]) {
            world.bind_tolerant_pod(&node, Some(Duration::from_mins(1)));
        }
    }
}

pub(super) fn kill_leader(world: &mut World) {
    for process in world.running_processes() {
        if world.holds_lease(&process) {
            world.end_process(&process, Exit::Killed);
        }
    }
}

/// The new pods are more than the remaining node holds, so they land on the drained one if its taint is lifted.
fn kill_leader_and_raise_demand(world: &mut World) {
    kill_leader(world);
    world.after(Duration::from_secs(12), |world| world.set_replicas(WorkloadKind::Web, 8));
}
