//! The fixed facts of one run: its workloads, its groups, how the provider behaves, and which faults occur.

mod budget;
mod faults;
mod gang;
mod maintenance;
mod random;
mod scripts;

pub(crate) use budget::BudgetSpec;
pub(crate) use faults::Fault;
pub use gang::GangCase;
pub(crate) use gang::{GANG_SIZE, SHORT_GROUP, SHORTAGE};
pub(crate) use maintenance::{MAX_NODE_AGE, MaintenanceSpec, Revision, SURGE_TIMEOUT};
pub use scripts::Script;
pub(crate) use scripts::Trigger;

use crate::cluster::POD_GROUP_KIND;
use crate::process::{Role, WATCHED_KINDS};
use bellows_model::{Kind, Str};
use bellows_plan::Expander;
use std::collections::BTreeSet;
use std::time::Duration;

/// Faults are injected, and demand changes, for this long. It is twice the provision timeout, so that the
/// clean-up after an early fault meets later ones.
pub(crate) const FAULT_PHASE: Duration = Duration::from_mins(4);

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub workloads: Vec<WorkloadSpec>,
    pub groups: Vec<GroupSpec>,
    pub provider: ProviderBehavior,
    /// Each seed has only some kinds of fault. With all of them at once, most misbehaviour would have an excuse.
    pub faults: BTreeSet<Fault>,
    pub script: Option<Script>,
    pub gang: Option<GangCase>,
    pub replicas: Vec<Role>,
    /// What the DaemonSet's pod requests on each node. Zero where there is no DaemonSet.
    pub daemon_millicores: i64,
    /// Claims that nothing uses or changes. They make a list of all claims dear.
    pub idle_claims: u32,
    pub max_nodes_total: Option<u32>,
    pub removal_budget: Option<BudgetSpec>,
    /// `--consolidate`. Some pools then have a discounted group too.
    pub consolidates: bool,
    pub maintenance: MaintenanceSpec,
    pub enforces_min_size: bool,
    pub expander: Expander,
    /// Each planning step takes a random time up to this.
    pub longest_planning: Duration,
}

/// How the provider behaves when nothing is wrong with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProviderBehavior {
    /// Each call takes between half of this and all of it.
    pub latency: Duration,
    /// An inventory shows the cloud as it was this long ago.
    pub inventory_lag: Duration,
    /// It makes one call at a time, in the order of arrival.
    pub queues_calls: bool,
    /// It answers a scale-up with the ids of the new instances.
    pub returns_instance_ids: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkloadSpec {
    pub kind: WorkloadKind,
    pub initial_replicas: u32,
    /// A PodDisruptionBudget with `maxUnavailable: 1`.
    pub has_budget: bool,
    /// A pod turns ready at a random time up to this long after it is bound.
    pub longest_startup: Duration,
}

/// A scenario has at most one workload of each kind. Each selects a pool of groups that no other uses, and its pods
/// are all of one size, so the checks can count exactly how much capacity it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WorkloadKind {
    /// A ReplicaSet.
    Web,
    /// A StatefulSet. A zonal volume is provisioned for each pod, at times slowly.
    Database,
    /// A StatefulSet whose pods each take one of their node's local volumes.
    LocalDisk,
    /// A ReplicaSet that grows by hundreds of pods at once.
    Burst,
    /// A ReplicaSet of a few pods, whose groups differ 32-fold in size and price.
    Straggler,
    /// Its groups' templates promise more than their nodes have, and its pod needs the difference.
    Oversized,
    /// The scheduler refuses its pod for a reason that Bellows cannot see.
    AlwaysRejected,
    /// A ReplicaSet whose pods are bound all together or not at all.
    Gang,
}

#[derive(Clone, Debug)]
pub(crate) struct GroupSpec {
    pub name: Str,
    pub pool: WorkloadKind,
    pub cores: i64,
    pub zones: Vec<Str>,
    pub zone_is_choosable: bool,
    pub min_size: u32,
    pub max_size: u32,
    pub initial_size: u32,
    /// The cloud denies every scale-up, after the fault phase too.
    pub is_broken: bool,
    /// It starts empty, and is cheap enough that replacing a full node of the same size pays.
    pub is_discounted: bool,
}

impl Scenario {
    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn watched_kinds(&self) -> Vec<Kind> {
        WATCHED_KINDS.into_iter().chain(self.gang.map(|_| POD_GROUP_KIND)).collect()
    }

    /// The first lines of the journal.
    pub fn describe(&self) -> Vec<String> {
        let without_lists = Self { workloads: Vec::new(), groups: Vec::new(), ..self.clone() };
        let mut lines = vec![format!("{without_lists:?}")];
        lines.extend(self.workloads.iter().map(|workload| format!("{workload:?}")));
        lines.extend(self.groups.iter().map(|group| format!("{group:?}")));
        lines
    }
}

impl GroupSpec {
    /// In proportion to its size but for a discount, so that the cheapest packing is also the one that wastes least.
    pub fn price_per_hour(&self) -> f64 {
        self.cores as f64 * if self.is_discounted { 0.03 } else { 0.05 }
    }
}

impl WorkloadKind {
    /// The name of its controller, its budget and its pool.
    pub fn name(self) -> &'static str {
        match self {
            Self::Web => "web",
            Self::Database => "database",
            Self::LocalDisk => "localdisk",
            Self::Burst => "burst",
            Self::Straggler => "straggler",
            Self::Oversized => "oversized",
            Self::AlwaysRejected => "rejected",
            Self::Gang => "gang",
        }
    }

    /// A node of four cores holds five pods of 800m, or four beside the DaemonSet's. Two of them, or one of 1700m,
    /// leave it under the utilization threshold.
    pub fn millicores(self) -> i64 {
        match self {
            Self::Web | Self::Burst | Self::Straggler | Self::LocalDisk => 800,
            Self::Database | Self::AlwaysRejected | Self::Gang => 1700,
            Self::Oversized => 3500,
        }
    }

    /// Whether a new node can help its pods.
    pub fn can_run(self) -> bool {
        !matches!(self, Self::Oversized | Self::AlwaysRejected)
    }

    pub fn is_stateful_set(self) -> bool {
        !matches!(self, Self::Web | Self::Burst | Self::Straggler | Self::Gang)
    }

    pub fn storage_class(self) -> Option<&'static str> {
        match self {
            Self::Database => Some("zonal"),
            Self::LocalDisk => Some("local"),
            _ => None,
        }
    }
}
