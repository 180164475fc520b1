//! The flags that say which nodes are removed, when, and how they are drained.

use super::values::{Switch, drain_priority_config, duration, fraction};
use bellows_actors::{DrainSettings, ScaleDownSettings};
use bellows_plan::{DrainPriorityConfig, ScaleDownOptions};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct ScaleDownFlags {
    /// Remove unneeded nodes
    #[arg(long, default_value = "true")]
    scale_down_enabled: Switch,
    /// Remove nodes that are not ready
    #[arg(long, default_value = "true")]
    scale_down_unready_enabled: Switch,
    /// A node may be removed when its pods request no more than this share of its CPU and memory
    #[arg(long, value_name = "RATIO", default_value = "0.5", value_parser = fraction)]
    scale_down_utilization_threshold: f64,
    /// A GPU node may be removed when its pods request no more than this share of its GPUs
    #[arg(long, value_name = "RATIO", default_value = "0.5", value_parser = fraction)]
    scale_down_gpu_utilization_threshold: f64,
    /// Leave DaemonSet pods out of a node's utilization
    #[arg(long, default_value = "false")]
    ignore_daemonsets_utilization: Switch,
    /// Leave mirror pods out of a node's utilization
    #[arg(long, default_value = "false")]
    ignore_mirror_pods_utilization: Switch,
    /// How long a ready node must be unneeded before it is removed
    #[arg(long, default_value = "10m", value_parser = duration)]
    scale_down_unneeded_time: Duration,
    /// How long an unready node must be unneeded before it is removed
    #[arg(long, default_value = "20m", value_parser = duration)]
    scale_down_unready_time: Duration,
    /// The scale-down cooldown after a scale-up
    #[arg(long, default_value = "10m", value_parser = duration)]
    scale_down_delay_after_add: Duration,
    /// The scale-down cooldown after a removal starts
    #[arg(long, default_value = "0s", value_parser = duration)]
    scale_down_delay_after_delete: Duration,
    /// The scale-down cooldown after a removal fails
    #[arg(long, default_value = "3m", value_parser = duration)]
    scale_down_delay_after_failure: Duration,
    /// Apply each cooldown only to the group that caused it
    #[arg(long, default_value = "true")]
    scale_down_delay_type_local: Switch,
    /// The most nodes being removed at once [default: --max-empty-bulk-delete]
    #[arg(long, value_name = "N")]
    max_scale_down_parallelism: Option<usize>,

    /// The older name of --max-scale-down-parallelism
    #[arg(long, value_name = "N", default_value_t = 10)]
    max_empty_bulk_delete: usize,
    /// The most nodes being drained at once, not counting empty ones
    #[arg(long, value_name = "N", default_value_t = 1)]
    max_drain_parallelism: usize,
    /// The most PreferNoSchedule taints changed in one round; 0 for none
    #[arg(long, value_name = "N", default_value_t = 10)]
    max_bulk_soft_taint_count: usize,
    /// Keep nodes with young kube-system pods that have no disruption budget
    #[arg(long, default_value = "true")]
    skip_nodes_with_system_pods: Switch,
    /// The age at which such a pod stops keeping its node (spelt as upstream spells it)
    #[arg(long, default_value = "1h", value_parser = duration)]
    blocking_system_pod_distruption_timeout: Duration,
    /// Keep nodes with pods that have a hostPath or an emptyDir on disk
    #[arg(long, default_value = "true")]
    skip_nodes_with_local_storage: Switch,
    /// Keep nodes with pods of custom controllers
    #[arg(long, default_value = "true")]
    skip_nodes_with_custom_controller_pods: Switch,
    /// Keep nodes with pods of ReplicaSets smaller than this
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_replica_count: u32,
    /// Allow removing nodes that hold local data of a class marked disposable, and delete their claims and volumes
    #[arg(long, default_value = "false")]
    release_disposable_volumes: Switch,
    /// Cordon a node as well as tainting it
    #[arg(long, default_value = "true")]
    cordon_node_before_terminating: Switch,
    /// The time that the scheduler gets to see the taint
    #[arg(long, default_value = "5s", value_parser = duration)]
    node_delete_delay_after_taint: Duration,
    /// How long evictions may be refused without progress before the drain is rolled back
    #[arg(long, default_value = "2m", value_parser = duration)]
    max_pod_eviction_time: Duration,
    /// The longest grace period for an evicted pod. 0 is no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_graceful_termination_sec: u32,
    /// Evict pods by priority, lowest first, with a longest grace period for each range of priorities. 0 seconds is no limit
    #[arg(long, value_name = "PRIORITY:SECONDS,...", value_parser = drain_priority_config, conflicts_with = "max_graceful_termination_sec")]
    drain_priority_config: Option<DrainPriorityConfig>,

    /// How long load balancers get to deregister a node, where the cluster has a LoadBalancer or NodePort Service
    #[arg(long, default_value = "30s", value_parser = duration)]
    load_balancer_drain_time: Duration,

    /// How long to wait for a drained node's volumes to detach
    #[arg(long, default_value = "2m", value_parser = duration)]
    volume_detach_timeout: Duration,
    /// How long to wait for delay-deletion annotations to be removed
    #[arg(long, default_value = "2m", value_parser = duration)]
    node_deletion_delay_timeout: Duration,
    /// Evict DaemonSet pods from a node that had no other pods
    #[arg(long, default_value = "false")]
    daemonset_eviction_for_empty_nodes: Switch,
    /// Evict DaemonSet pods from a drained node
    #[arg(long, default_value = "true")]
    daemonset_eviction_for_occupied_nodes: Switch,
}

impl ScaleDownFlags {
    pub fn options(&self) -> ScaleDownOptions {
        ScaleDownOptions {
            enabled: self.scale_down_enabled.is_on(),
            unready_enabled: self.scale_down_unready_enabled.is_on(),
            utilization_threshold: self.scale_down_utilization_threshold,
            gpu_utilization_threshold: self.scale_down_gpu_utilization_threshold,
            ignore_daemon_utilization: self.ignore_daemonsets_utilization.is_on(),
            ignore_mirror_utilization: self.ignore_mirror_pods_utilization.is_on(),
            skip_system_pods: self.skip_nodes_with_system_pods.is_on(),
            skip_local_storage: self.skip_nodes_with_local_storage.is_on(),
            skip_custom_controllers: self.skip_nodes_with_custom_controller_pods.is_on(),
            system_pod_timeout: self.blocking_system_pod_distruption_timeout,
            min_replica_count: self.min_replica_count,
            bands: self
                .drain_priority_config
                .clone()
                .unwrap_or_else(|| DrainPriorityConfig::single(self.max_graceful_termination_sec)),
            release_disposable_volumes: self.release_disposable_volumes.is_on(),
        }
    }

    pub fn settings(&self) -> ScaleDownSettings {
        ScaleDownSettings {
            unneeded_time: self.scale_down_unneeded_time,
            unready_time: self.scale_down_unready_time,
            delay_after_add: self.scale_down_delay_after_add,
            delay_after_delete: self.scale_down_delay_after_delete,
            delay_after_failure: self.scale_down_delay_after_failure,
            delays_are_local: self.scale_down_delay_type_local.is_on(),
            max_removals: self.max_scale_down_parallelism.unwrap_or(self.max_empty_bulk_delete),
            max_drains: self.max_drain_parallelism,
            max_soft_taints: self.max_bulk_soft_taint_count,
        }
    }

    pub fn drain_settings(&self) -> DrainSettings {
        DrainSettings {
            cordon: self.cordon_node_before_terminating.is_on(),
            delay_after_taint: self.node_delete_delay_after_taint,
            max_eviction_time: self.max_pod_eviction_time,
            awaits_daemons: self.drain_priority_config.is_some(),
            load_balancer_time: self.load_balancer_drain_time,
            detach_timeout: self.volume_detach_timeout,
            deletion_delay_timeout: self.node_deletion_delay_timeout,
            evict_daemons_of_empty: self.daemonset_eviction_for_empty_nodes.is_on(),
            evict_daemons_of_occupied: self.daemonset_eviction_for_occupied_nodes.is_on(),
        }
    }
}
