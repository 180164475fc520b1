//! Every metric. Those under `cluster_autoscaler_` have upstream's names and labels.

use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, exponential_buckets};

fn gauge(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
    GaugeVec::new(Opts::new(name, help), labels)
}

fn counter(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
    IntCounterVec::new(Opts::new(name, help), labels)
}

/// From a millisecond to over half an hour.
fn histogram(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<HistogramVec> {
    HistogramVec::new(HistogramOpts::new(name, help).buckets(exponential_buckets(0.001, 2.0, 22)?), labels)
}

/// Makes a struct with a field for each metric, and the table that the manual is checked against.
macro_rules! catalog {
    ($($prefix:literal { $($make:ident $type:ty { $($name:ident $labels:tt $help:literal,)* })* })*) => {
        pub(super) struct Catalog {
            $($($(pub $name: $type,)*)*)*
        }

        impl Catalog {
            /// Each metric's name, type, labels and meaning.
            pub const ROWS: &[(&str, &str, &[&str], &str)] =
                &[$($($((concat!($prefix, stringify!($name)), stringify!($make), &$labels, $help),)*)*)*];

            pub fn gauges(&self) -> Vec<&GaugeVec> {
                [$($($(&self.$name as &dyn std::any::Any,)*)*)*].into_iter().filter_map(|metric| metric.downcast_ref()).collect()
            }

            pub fn register(registry: &Registry) -> prometheus::Result<Self> {
                Ok(Self {$($($($name: {
                    let metric = $make(concat!($prefix, stringify!($name)), $help, &$labels)?;
                    registry.register(Box::new(metric.clone()))?;
                    metric
                },)*)*)*})
            }
        }
    };
}

catalog! {
    "cluster_autoscaler_" {
        gauge GaugeVec {
            cluster_safe_to_autoscale [] "1 unless too many managed nodes are unready",
            scale_down_in_cooldown [] "1 while any group's removals are in cooldown",
            max_nodes_count [] "The sum of the groups' maximums, or --max-nodes-total if that is lower",
            unneeded_nodes_count [] "Nodes that the plan removes",
            pending_node_deletions [] "Nodes being removed",
            cluster_cpu_current_cores [] "Cores of all nodes",
            cluster_memory_current_bytes [] "Memory of all nodes",
            nodes_count ["state"] "Nodes by state",
            node_groups_count ["node_group_type"] "Groups, declared or created",
            unschedulable_pods_count ["type"] "Unbound pods, by whether the scheduler has refused them yet",
            cpu_limits_cores ["direction"] "--cores-total",
            memory_limits_bytes ["direction"] "--memory-total",
            unremovable_nodes_count ["reason"] "Nodes that stay, by upstream's number for the reason",
            node_taints_count ["type"] "Taints on nodes",
            last_activity ["activity"] "Unix time of the last round or action",
            node_group_min_count ["node_group"] "Its minimum size, with --emit-per-nodegroup-metrics",
            node_group_max_count ["node_group"] "Its maximum size, likewise",
            node_group_target_count ["node_group"] "Its target size, likewise",
            node_group_healthiness ["node_group"] "1 if it may scale up, backoff aside, likewise",
            node_group_backoff_status ["node_group", "reason"] "1 while it is backed off, likewise",
            function_duration_quantile_seconds ["function", "quantile"] "Quantiles of the last 100 durations of each step",
        }
        counter IntCounterVec {
            errors_total ["type"] "Failed or unanswered calls to the cloud, and failed removals",
            scaled_up_nodes_total ["gpu_resource_name", "gpu_name", "dra_drivers"] "Launches that the cloud accepted",
            scaled_down_nodes_total ["gpu_resource_name", "gpu_name", "dra_drivers", "reason"] "Nodes removed, once the cloud shows it",
            failed_scale_ups_total ["gpu_resource_name", "gpu_name", "dra_drivers", "reason"] "Scale-ups that failed",
            scaled_up_gpu_nodes_total ["gpu_resource_name", "gpu_name"] "The same for GPU nodes",
            scaled_down_gpu_nodes_total ["gpu_resource_name", "gpu_name", "reason"] "GPU nodes removed",
            failed_gpu_scale_ups_total ["gpu_resource_name", "gpu_name", "reason"] "Scale-ups of GPU groups that failed",
            failed_node_creations_total ["reason"] "Launches that the cloud reported as failed",
            evicted_pods_total ["eviction_result"] "Evictions",
            skipped_scale_events_count ["direction", "reason"] "Rounds in which --cores-total or --memory-total held something back",
            old_unregistered_nodes_removed_count [] "Instances deleted that never became nodes",
            created_node_groups_total ["group_type"] "Groups created",
            deleted_node_groups_total ["group_type"] "Groups deleted",
        }
        histogram HistogramVec {
            function_duration_seconds ["function"] "Time spent in each step",
            node_removal_latency_seconds ["deleted"] "From a node's taint to the end of its removal",
            aws_request_duration_seconds ["endpoint", "status"] "Calls to AWS",
        }
    }
    "bellows_" {
        gauge GaugeVec {
            leader [] "1 while this replica plans",
            pods_in_flight [] "Pods that the scheduler is binding",
            pods_waiting [] "Pending pods that fit a node that exists or is upcoming",
            pods_refused ["code"] "Pending pods that get no node, under each code among their reasons",
            provisioning_requests ["state"] "ProvisioningRequests that wait or are booked",
            capacity_buffer_pods ["room"] "The simulated pods of CapacityBuffers, by the room that they have: Ready, Upcoming or None",
            nodes_kept ["code"] "Nodes that stay",
            nodes_due ["reason", "action"] "Nodes that are interrupted, unhealthy, drifted or too old, by what is done about it",
            holds ["reason"] "Removals and scale-ups that the plan calls for and that wait",
            disruptions ["phase"] "Removals under way",
            replacements ["phase"] "Replacements under way",
            replacement_saving_per_hour ["reason", "remove", "add", "state"] "The saving of each replacement under way and of the next 20, with its phase or its first hold",
            cluster_price_per_hour [] "The price of all nodes, with estimates for those that have none",
            cluster_price_after_plan_per_hour [] "The same once the plan has been carried out",
            cluster_price_estimated_per_hour [] "The part of the cluster's price that is estimated from sizes",
            cluster_price_lower_bound_per_hour [] "The least that nodes could cost for the pods of those that have a price. Absent if no group has one.",
            planned_saving_per_hour [] "What the plan's removals and replacements would save",
            consolidation_saved_per_hour ["kind"] "What this leader's steps of consolidation saved, as planned and real",
            plan_warnings [] "Warnings of the latest plan",
            shadow_sooner_seconds [] "In a shadow: how much sooner Bellows would have asked for a pod's node, as a median. Negative if later.",
            shadow_nodes ["part"] "In a shadow: the nodes in each part of the verdict",
            shadow_price_per_hour ["part", "estimated"] "In a shadow: the price of those nodes, or for the part `removable` their saving",
            shadow_saved ["estimated"] "In a shadow: what Bellows' removals would have saved since it started",
            shadow_cluster_cost ["estimated"] "In a shadow: what the cluster has cost in that time",
        }
        counter IntCounterVec {
            partial_scale_ups_total [] "All-or-nothing scale-ups of which the cloud gave only a part, which is given back",
            removals_undone_total [] "Removals that were rolled back or cancelled",
            consolidation_steps_total ["outcome"] "Steps of consolidation that have ended: Saved, Missed or Cancelled",
            nodes_removed_total ["reason"] "Nodes removed, or drained until the cloud ended them, by the disruption's reason",
            maintenance_steps_total ["reason", "outcome"] "Replacements of due nodes that have ended: Replaced or GivenUp",
            interruption_notices_total ["kind"] "New notices about the groups' instances",
            optional_calls_failed_total ["call"] "Failed calls for notices, power states and lifecycle hooks",
            out_of_service_taints_total [] "Nodes of terminated instances that got the out-of-service taint",
            surges_total ["outcome"] "Pods whose successor was to start first: Started or Refused",
            status_writes_failed_total [] "Failed writes to the status of a ProvisioningRequest or CapacityBuffer",
            machines_vanished_total [] "Instances that ended without Bellows asking",
            recording_failures_total [] "Failures to write the file of --record. The recording stops at the first.",
        }
        histogram HistogramVec {
            pending_to_request_seconds [] "From a pod's creation to the request for its node",
        }
    }
}
