//! The flags that bear on a plan.

use bellows_model::{Pod, ProviderInfo, SchedulerProfiles, Str};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

/// What an operator can set that bears on a plan. docs/migration.md lists the defaults that are not upstream's.
#[derive(Clone, Debug)]
pub struct Options {
    pub expanders: Vec<Expander>,
    /// Where the priority expander's ConfigMap is.
    pub namespace: Str,
    /// `None` unless `--balance-similar-node-groups` is set.
    pub balance: Option<BalanceOptions>,
    pub max_nodes_total: Option<u32>,
    pub cores_total: RangeInclusive<i64>,
    /// In bytes.
    pub memory_total: RangeInclusive<i64>,
    /// By GPU type or resource name.
    pub gpu_total: Vec<(Str, RangeInclusive<i64>)>,
    pub scale_up_from_zero: bool,
    /// The schedulers whose pods can cause a scale-up. Empty for all.
    pub allowed_schedulers: Vec<Str>,
    /// The schedulers whose unbound pods count as pending without having been marked unschedulable.
    pub bypassed_schedulers: Vec<Str>,
    /// From `--scheduler-config-file`.
    pub scheduler_profiles: SchedulerProfiles,
    pub enforce_min_size: bool,
    /// Whether resource claims are simulated. If not, a pod with one gets no node and keeps its own.
    pub dynamic_resource_allocation: bool,
    /// Whether an instance that did not register in time is deleted even if that takes its group below its minimum size.
    pub force_delete_unregistered: bool,
    /// The same for an instance that the cloud failed to create.
    pub force_delete_failed: bool,
    /// How many groups Bellows may have created, if it may create any.
    pub max_autoprovisioned_groups: Option<u32>,
    pub expendable_priority_cutoff: i32,
    pub new_pod_scale_up_delay: Duration,
    pub max_node_startup_time: Duration,
    /// How long a group is taken to lack a driver, GPU, disk or label that one of its new nodes never got. It is
    /// also the wait after a trial node that did not help.
    pub undelivered_retry: Duration,
    /// How long what was learned of a group is kept once the group is empty.
    pub learned_template_lifetime: Duration,
    pub startup_taints: Vec<Str>,
    pub startup_taint_prefixes: Vec<Str>,
    pub status_taints: Vec<Str>,
    /// A group or the cluster is unhealthy once its unready nodes pass both this and `max_unready_percentage`.
    pub ok_unready_count: u32,
    pub max_unready_percentage: f64,
    pub scale_down: ScaleDownOptions,
    pub consolidation: ConsolidationOptions,
    pub maintenance: crate::MaintenanceOptions,
    pub holds: crate::HoldOptions,
    pub batch: crate::BatchOptions,
}

/// Whether nodes are replaced with cheaper ones, and how readily.
#[derive(Clone, Debug)]
pub struct ConsolidationOptions {
    pub enabled: bool,
    /// The hourly saving that evicting a stateless pod has to bring.
    pub eviction_cost: f64,
    /// `--consolidate-after`: how long new nodes and pods are left alone.
    pub quiet_time: Duration,
    /// Whether nodes that are to go get the soft taint, which `--max-bulk-soft-taint-count=0` forbids.
    pub uses_soft_taints: bool,
}

impl Default for ConsolidationOptions {
    fn default() -> Self {
        Self { enabled: false, eviction_cost: 0.0075, quiet_time: Duration::from_mins(10), uses_soft_taints: true }
    }
}

/// Which nodes may be removed, and which pods may be evicted.
#[derive(Clone, Debug)]
pub struct ScaleDownOptions {
    pub enabled: bool,
    pub unready_enabled: bool,
    pub utilization_threshold: f64,
    pub gpu_utilization_threshold: f64,
    pub ignore_daemon_utilization: bool,
    pub ignore_mirror_utilization: bool,
    pub skip_system_pods: bool,
    pub skip_local_storage: bool,
    pub skip_custom_controllers: bool,
    pub system_pod_timeout: Duration,
    pub min_replica_count: u32,
    pub release_disposable_volumes: bool,
    pub bands: DrainPriorityConfig,
}

/// The longest grace period in seconds, by the priority from which it holds. Bands are evicted from the lowest up.
/// Zero is no limit, as upstream has it.
#[derive(Clone, Debug)]
pub struct DrainPriorityConfig(pub BTreeMap<i32, u32>);

impl DrainPriorityConfig {
    pub fn single(seconds: u32) -> Self {
        Self([(i32::MIN, seconds)].into())
    }

    /// A pod's band, and the grace period that it gets there.
    pub fn of(&self, pod: &Pod) -> (i32, u32) {
        let band = self.0.range(..=pod.shape.priority).next_back().or(self.0.first_key_value());
        match band {
            Some((&priority, 0)) => (priority, pod.shape.eviction.grace_seconds),
            Some((&priority, &max_grace)) => (priority, pod.shape.eviction.grace_seconds.min(max_grace)),
            None => (0, pod.shape.eviction.grace_seconds),
        }
    }
}

/// A way to choose among the groups that could take a pod, as `--expander` names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expander {
    LeastWaste,
    Price,
    Priority,
    MostPods,
    LeastNodes,
    Random,
}

/// When two groups count as similar for balancing.
#[derive(Clone, Debug)]
pub struct BalanceOptions {
    /// If any are given, they alone decide.
    pub labels: Vec<Str>,
    pub ignored_labels: Vec<Str>,
    pub memory_ratio: f64,
    pub allocatable_ratio: f64,
    pub free_ratio: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            expanders: vec![Expander::LeastWaste],
            namespace: "kube-system".into(),
            balance: None,
            max_nodes_total: None,
            cores_total: 0..=320_000,
            memory_total: 0..=6_400_000 << 30,
            gpu_total: Vec::new(),
            scale_up_from_zero: true,
            allowed_schedulers: Vec::new(),
            bypassed_schedulers: Vec::new(),
            scheduler_profiles: SchedulerProfiles::default(),
            enforce_min_size: false,
            dynamic_resource_allocation: true,
            force_delete_unregistered: false,
            force_delete_failed: false,
            max_autoprovisioned_groups: None,
            expendable_priority_cutoff: -10,
            new_pod_scale_up_delay: Duration::ZERO,
            max_node_startup_time: Duration::from_mins(15),
            undelivered_retry: Duration::from_hours(3),
            learned_template_lifetime: Duration::from_hours(87_600),
            startup_taints: Vec::new(),
            startup_taint_prefixes: Vec::new(),
            status_taints: Vec::new(),
            ok_unready_count: 3,
            max_unready_percentage: 45.0,
            consolidation: ConsolidationOptions::default(),
            maintenance: crate::MaintenanceOptions::default(),
            holds: crate::HoldOptions::default(),
            batch: crate::BatchOptions::default(),
            scale_down: ScaleDownOptions {
                enabled: true,
                unready_enabled: true,
                utilization_threshold: 0.5,
                gpu_utilization_threshold: 0.5,
                ignore_daemon_utilization: false,
                ignore_mirror_utilization: false,
                skip_system_pods: true,
                skip_local_storage: true,
                skip_custom_controllers: true,
                system_pod_timeout: Duration::from_hours(1),
                min_replica_count: 0,
                release_disposable_volumes: false,
                bands: DrainPriorityConfig::single(600),
            },
        }
    }
}

impl Options {
    /// Whether they turn on something whose purpose is to choose by price.
    pub fn asks_for_prices(&self) -> bool {
        self.expanders.contains(&Expander::Price) || self.consolidation.enabled
    }

    /// These options, with each cluster limit narrowed to the provider's own.
    pub(crate) fn within(&self, provider: &ProviderInfo) -> Self {
        let narrow = |own: &RangeInclusive<i64>, given: &Option<RangeInclusive<i64>>| match given {
            Some(given) => *own.start().max(given.start())..=*own.end().min(given.end()),
            None => own.clone(),
        };
        Self {
            max_nodes_total: self.max_nodes_total.into_iter().chain(provider.max_nodes).min(),
            cores_total: narrow(&self.cores_total, &provider.cores),
            memory_total: narrow(&self.memory_total, &provider.memory),
            ..self.clone()
        }
    }

    /// Whether nodes are replaced for age, drift or ill health.
    pub(crate) fn replaces_nodes_for_maintenance(&self) -> bool {
        let maintenance = &self.maintenance;
        maintenance.max_node_age.is_some() || maintenance.replaces_drifted_nodes || maintenance.repair.is_some()
    }

    /// Whether any flag has Bellows replace nodes, which upstream never does.
    pub fn replaces_nodes(&self) -> bool {
        self.consolidation.enabled || self.maintenance.handles_interruptions || self.replaces_nodes_for_maintenance()
    }

    pub(crate) fn is_expendable(&self, pod: &Pod) -> bool {
        pod.shape.priority < self.expendable_priority_cutoff
    }

    pub(crate) fn too_many_unready(&self, unready: usize, total: usize) -> bool {
        unready > self.ok_unready_count as usize && unready as f64 * 100.0 > total as f64 * self.max_unready_percentage
    }
}
