use super::values::{Switch, drain_bands, duration, fraction};
use bellows_actors::{DrainSettings, ScaleDownSettings};
use bellows_plan::{DrainPriorityConfig, ScaleDownOptions};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct ScaleDownFlags {
    /// Remove nodes at all
    #[arg(long, default_value = "true")]
    scale_down_enabled: Switch,
    /// Remove nodes that are not ready
    #[arg(long, default_value = "true")]
    scale_down_unready_enabled: Switch,
    /// A node may go when its pods request no more than this share of its CPU and memory
    #[arg(long, value_name = "RATIO", default_value = "0.5", value_parser = fraction)]
    scale_down_utilization_threshold: f64,
    /// The same for a GPU node's GPUs
    #[arg(long, value_name = "RATIO", default_value = "0.5", value_parser = fraction)]
    scale_down_gpu_utilization_threshold: f64,
    /// Leave DaemonSet pods out of that share
    #[arg(long, default_value = "false")]
    ignore_daemonsets_utilization: Switch,
    /// Leave mirror pods out of that share
    #[arg(long, default_value = "false")]
    ignore_mirror_pods_utilization: Switch,
    /// How long a node must be unneeded
    #[arg(long, default_value = "10m", value_parser = duration)]
    scale_down_unneeded_time: Duration,
    /// The same for a node that is not ready
    #[arg(long, default_value = "20m", value_parser = duration)]
    scale_down_unready_time: Duration,
    /// The pause after a scale-up
    #[arg(long, default_value = "10m", value_parser = duration)]
    scale_down_delay_after_add: Duration,
    /// The pause after a removal starts
    #[arg(long, default_value = "0s", value_parser = duration)]
    scale_down_delay_after_delete: Duration,
    /// The pause after a removal fails
    #[arg(long, default_value = "3m", value_parser = duration)]
    scale_down_delay_after_failure: Duration,
    /// Apply those pauses only to the group concerned
    #[arg(long, default_value = "true")]
    scale_down_delay_type_local: Switch,
    /// The most nodes being removed at once [default: --max-empty-bulk-delete]
    #[arg(long, value_name = "N")]
    max_scale_down_parallelism: Option<usize>,

    /// The older name of that limit
    #[arg(long, value_name = "N", default_value_t = 10)]
    max_empty_bulk_delete: usize,
    /// The most of those that have pods to evict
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
    /// Let nodes go that hold local data of a class marked disposable, and delete their claims and volumes
    #[arg(long, default_value = "false")]
    release_disposable_volumes: Switch,
    /// Cordon a node as well as tainting it
    #[arg(long, default_value = "true")]
    cordon_node_before_terminating: Switch,
    /// The time that the scheduler gets to see the taint
    #[arg(long, default_value = "5s", value_parser = duration)]
    node_delete_delay_after_taint: Duration,
    /// How long a refused eviction is tried again
    #[arg(long, default_value = "2m", value_parser = duration)]
    max_pod_eviction_time: Duration,
    /// The longest grace period for an evicted pod
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_graceful_termination_sec: u32,
    /// Evict in bands from the lowest priority up, each with its own longest grace period
    #[arg(long, value_name = "PRIORITY:SECONDS,...", value_parser = drain_bands, conflicts_with = "max_graceful_termination_sec")]
    drain_priority_config: Option<DrainPriorityConfig>,

    /// How long load balancers get to let go of a node, where the cluster has a LoadBalancer or NodePort Service
    #[arg(long, default_value = "30s", value_parser = duration)]
    load_balancer_drain_time: Duration,

    /// How long to wait for a drained node's volumes to detach
    #[arg(long, default_value = "2m", value_parser = duration)]
    volume_detach_timeout: Duration,
    /// How long to wait for delay-deletion annotations to go
    #[arg(long, default_value = "2m", value_parser = duration)]
    node_deletion_delay_timeout: Duration,
    /// Evict DaemonSet pods from a node that had no others
    #[arg(long, default_value = "false")]
    daemonset_eviction_for_empty_nodes: Switch,
    /// Evict DaemonSet pods from a drained node
    #[arg(long, default_value = "true")]
    daemonset_eviction_for_occupied_nodes: Switch,
}

impl ScaleDownFlags {
    pub fn options(&self) -> ScaleDownOptions {
        ScaleDownOptions {
            enabled: self.scale_down_enabled.0,
            unready_enabled: self.scale_down_unready_enabled.0,
            utilization_threshold: self.scale_down_utilization_threshold,
            gpu_utilization_threshold: self.scale_down_gpu_utilization_threshold,
            ignore_daemon_utilization: self.ignore_daemonsets_utilization.0,
            ignore_mirror_utilization: self.ignore_mirror_pods_utilization.0,
            skip_system_pods: self.skip_nodes_with_system_pods.0,
            skip_local_storage: self.skip_nodes_with_local_storage.0,
            skip_custom_controllers: self.skip_nodes_with_custom_controller_pods.0,
            system_pod_timeout: self.blocking_system_pod_distruption_timeout,
            min_replica_count: self.min_replica_count,
            bands: self
                .drain_priority_config
                .clone()
                .unwrap_or_else(|| DrainPriorityConfig::single(self.max_graceful_termination_sec)),
            release_disposable_volumes: self.release_disposable_volumes.0,
        }
    }

    pub fn pace(&self) -> ScaleDownSettings {
        ScaleDownSettings {
            unneeded_time: self.scale_down_unneeded_time,
            unready_time: self.scale_down_unready_time,
            delay_after_add: self.scale_down_delay_after_add,
            delay_after_delete: self.scale_down_delay_after_delete,
            delay_after_failure: self.scale_down_delay_after_failure,
            delays_are_local: self.scale_down_delay_type_local.0,
            max_removals: self.max_scale_down_parallelism.unwrap_or(self.max_empty_bulk_delete),
            max_drains: self.max_drain_parallelism,
            max_soft_taints: self.max_bulk_soft_taint_count,
        }
    }

    pub fn drain(&self) -> DrainSettings {
        DrainSettings {
            cordon: self.cordon_node_before_terminating.0,
            delay_after_taint: self.node_delete_delay_after_taint,
            max_eviction_time: self.max_pod_eviction_time,
            awaits_daemons: self.drain_priority_config.is_some(),
            load_balancer_time: self.load_balancer_drain_time,
            detach_timeout: self.volume_detach_timeout,
            deletion_delay_timeout: self.node_deletion_delay_timeout,
            evict_daemons_of_empty: self.daemonset_eviction_for_empty_nodes.0,
            evict_daemons_of_occupied: self.daemonset_eviction_for_occupied_nodes.0,
        }
    }
}
