//! The flags that say which groups are scaled up, and how far.

use super::values::{Expanders, GpuBounds, Switch, bounds, duration, fraction, gpu_bounds};
use bellows_actors::ScaleUpSettings;
use bellows_plan::{BalanceOptions, Options};
use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct ScaleUpFlags {
    /// How to choose among groups, in order: least-waste, price, priority, most-pods, least-nodes, random
    #[arg(long, value_name = "NAMES", default_value = "least-waste")]
    expander: Expanders,
    /// The most nodes in the cluster, unmanaged ones included; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_nodes_total: u32,
    /// Bounds on the cluster's cores
    #[arg(long, value_name = "MIN:MAX", default_value = "0:320000", value_parser = bounds)]
    cores_total: RangeInclusive<i64>,
    /// Bounds on the cluster's memory, in GiB
    #[arg(long, value_name = "MIN:MAX", default_value = "0:6400000", value_parser = bounds)]
    memory_total: RangeInclusive<i64>,
    /// Bounds on the cluster's GPUs of one accelerator label or resource name (repeatable)
    #[arg(long, value_name = "TYPE:MIN:MAX", value_parser = gpu_bounds)]
    gpu_total: Vec<GpuBounds>,

    /// Add nodes even when the cluster has no ready one
    #[arg(long, default_value = "true")]
    scale_up_from_zero: Switch,
    /// Allocate the devices of resource claims. If it is off, a pod with a claim gets no node and keeps its own
    #[arg(long, default_value = "true")]
    enable_dynamic_resource_allocation: Switch,

    /// Try one new node for a pod that seems to fit, once the scheduler has refused it for this long
    #[arg(long, default_value = "3m", value_parser = duration)]
    scheduler_disagreement_timeout: Duration,

    /// The most nodes launched in one round, for the pods of highest priority first; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_nodes_per_scaleup: u32,
    /// Add no node for a pod younger than this
    #[arg(long, default_value = "0s", value_parser = duration)]
    new_pod_scale_up_delay: Duration,
    /// Scale up groups that are below their minimum size
    #[arg(long, default_value = "false")]
    enforce_node_group_min_size: Switch,
    /// Give up on an instance that has not registered after this long
    #[arg(long, default_value = "15m", value_parser = duration)]
    max_node_provision_time: Duration,
    /// Delete an instance that did not register in time even if its group is at its minimum size
    #[arg(long, default_value = "false")]
    force_delete_unregistered_nodes: Switch,
    /// Delete an instance that the cloud failed to create even if its group is at its minimum size
    #[arg(long, default_value = "false")]
    force_delete_failed_nodes: Switch,
    /// A group's first backoff after a failed scale-up
    #[arg(long, default_value = "5m", value_parser = duration)]
    initial_node_group_backoff_duration: Duration,
    /// A group's longest backoff
    #[arg(long, default_value = "30m", value_parser = duration)]
    max_node_group_backoff_duration: Duration,
    /// Forget a group's failures after this long
    #[arg(long, default_value = "3h", value_parser = duration)]
    node_group_backoff_reset_timeout: Duration,
    /// Forget what was learned from a group's nodes once it has been empty for this long
    #[arg(long, default_value = "87600h", value_parser = duration)]
    node_info_cache_expire_time: Duration,
    /// Spread new nodes over similar groups, smallest first
    #[arg(long, default_value = "false")]
    balance_similar_node_groups: Switch,
    /// Judge similarity by this label alone (repeatable)
    #[arg(long, value_name = "KEY")]
    balancing_label: Vec<String>,
    /// Leave this label out of the similarity test (repeatable)
    #[arg(long, value_name = "KEY")]
    balancing_ignore_label: Vec<String>,
    /// How far similar groups' memory capacity may differ
    #[arg(long, value_name = "RATIO", default_value = "0.015", value_parser = fraction)]
    memory_difference_ratio: f64,
    /// How far similar groups' allocatable resources may differ
    #[arg(long, value_name = "RATIO", default_value = "0.05", value_parser = fraction)]
    max_allocatable_difference_ratio: f64,
    /// How far similar groups' free capacity after DaemonSets may differ
    #[arg(long, value_name = "RATIO", default_value = "0.05", value_parser = fraction)]
    max_free_difference_ratio: f64,
}

impl ScaleUpFlags {
    /// The planning options that these flags set. The rest have their defaults.
    pub fn options(&self) -> Options {
        let bytes = |gibibytes: &i64| gibibytes.saturating_mul(1 << 30);
        Options {
            expanders: self.expander.chain.clone(),
            balance: self.balance_similar_node_groups.is_on().then(|| BalanceOptions {
                labels: self.balancing_label.iter().map(Into::into).collect(),
                ignored_labels: self.balancing_ignore_label.iter().map(Into::into).collect(),
                memory_ratio: self.memory_difference_ratio,
                allocatable_ratio: self.max_allocatable_difference_ratio,
                free_ratio: self.max_free_difference_ratio,
            }),
            max_nodes_total: (self.max_nodes_total > 0).then_some(self.max_nodes_total),
            cores_total: self.cores_total.clone(),
            memory_total: bytes(self.memory_total.start())..=bytes(self.memory_total.end()),
            gpu_total: self.gpu_total.iter().map(|limit| (limit.gpu_type.clone(), limit.bounds.clone())).collect(),
            scale_up_from_zero: self.scale_up_from_zero.is_on(),
            dynamic_resource_allocation: self.enable_dynamic_resource_allocation.is_on(),
            enforce_min_size: self.enforce_node_group_min_size.is_on(),
            force_delete_unregistered: self.force_delete_unregistered_nodes.is_on(),
            force_delete_failed: self.force_delete_failed_nodes.is_on(),
            new_pod_scale_up_delay: self.new_pod_scale_up_delay,
            undelivered_retry: self.node_group_backoff_reset_timeout,
            learned_template_lifetime: self.node_info_cache_expire_time,
            ..Options::default()
        }
    }

    pub fn settings(&self) -> ScaleUpSettings {
        ScaleUpSettings {
            max_nodes_per_scale_up: if self.max_nodes_per_scaleup == 0 { u32::MAX } else { self.max_nodes_per_scaleup },
            disagreement_timeout: self.scheduler_disagreement_timeout,
            max_provision_time: self.max_node_provision_time,
            initial_backoff: self.initial_node_group_backoff_duration,
            max_backoff: self.max_node_group_backoff_duration,
            backoff_reset: self.node_group_backoff_reset_timeout,
        }
    }

    pub fn log_notes(&self) {
        if self.expander.names_grpc {
            tracing::warn!("--expander=grpc has no effect: Bellows does not have that feature");
        }
    }
}
