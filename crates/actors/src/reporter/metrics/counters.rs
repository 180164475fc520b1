//! The metrics that count what was done.

use super::catalog::Catalog;
use super::{Metrics, NO_LABELS};
use crate::actuation::{ActuationEvent, GpuLabels, NodeRef, OptionalCall, ScaleUpFailure};
use bellows_model::{DisruptionReason, Timestamp, elapsed};
use bellows_plan::disruption::{Outcome, ReplacementOutcome};
use prometheus::IntCounterVec;
use std::sync::PoisonError;

const CLOUD_ERROR: &str = "cloudProviderError";
const API_ERROR: &str = "apiCallError";

/// An alert on a rate needs the series to exist before its first event.
pub(super) fn start_at_zero(all: &Catalog) {
    for kind in [CLOUD_ERROR, API_ERROR, "internalError", "transientError", "configurationError"] {
        all.errors_total.with_label_values(&[kind]);
    }
    for reason in [CLOUD_ERROR, API_ERROR, "timeout"] {
        all.failed_scale_ups_total.with_label_values(&["", "", "", reason]);
    }
    for reason in ["underutilized", "empty", "unready"] {
        all.scaled_down_nodes_total.with_label_values(&["", "", "", reason]);
    }
    for result in ["succeeded", "failed"] {
        all.evicted_pods_total.with_label_values(&[result]);
    }
    for direction in ["up", "down"] {
        for reason in ["CpuResourceLimit", "MemoryResourceLimit"] {
            all.skipped_scale_events_count.with_label_values(&[direction, reason]);
        }
    }
    for call in [OptionalCall::ReceiveNotices, OptionalCall::ReadPowerStates, OptionalCall::CompleteLifecycleHook] {
        all.optional_calls_failed_total.with_label_values(&[format!("{call:?}")]);
    }
    for outcome in ["Started", "Refused"] {
        all.surges_total.with_label_values(&[outcome]);
    }
    all.out_of_service_taints_total.with_label_values(NO_LABELS);
    all.scaled_up_nodes_total.with_label_values(&["", "", ""]);
    for counter in [
        &all.old_unregistered_nodes_removed_count,
        &all.partial_scale_ups_total,
        &all.removals_undone_total,
        &all.machines_vanished_total,
        &all.recording_failures_total,
    ] {
        counter.with_label_values(NO_LABELS);
    }
}

/// Upstream has one counter for all nodes, with an empty `dra_drivers` label here, and one for GPU nodes alone.
fn count_nodes(any: &IntCounterVec, gpu_only: &IntCounterVec, gpu: &GpuLabels, reason: Option<&str>, nodes: u32) {
    let mut labels = vec![gpu.resource.as_str(), gpu.model.as_str(), ""];
    labels.extend(reason);
    any.with_label_values(&labels).inc_by(nodes.into());
    if !gpu.resource.is_empty() {
        let mut labels = vec![gpu.resource.as_str(), gpu.model.as_str()];
        labels.extend(reason);
        gpu_only.with_label_values(&labels).inc_by(nodes.into());
    }
}

impl Metrics {
    /// Returns whether the node's removal had not been counted before.
    fn note_removal(&self, node: &NodeRef) -> bool {
        /// Far more than can end between two writes of the state.
        const REMEMBERED: usize = 1000;
        let mut recent = self.0.recent_removals.lock().unwrap_or_else(PoisonError::into_inner);
        if recent.contains(&node.uid) {
            return false;
        }
        recent.push_front(node.uid.clone());
        recent.truncate(REMEMBERED);
        true
    }

    pub(in crate::reporter) fn record(&self, event: &ActuationEvent, now: Timestamp) {
        let all = &self.0.all;
        let count_error = |kind: &str| all.errors_total.with_label_values(&[kind]).inc();
        match event {
            ActuationEvent::ScaleUpRequested { pods, .. } => {
                for created in pods.iter().filter_map(|pod| pod.created) {
                    all.pending_to_request_seconds
                        .with_label_values(NO_LABELS)
                        .observe(elapsed(created, now).as_secs_f64());
                }
            }
            ActuationEvent::ScaledUp { delta, gpu, .. } => {
                count_nodes(&all.scaled_up_nodes_total, &all.scaled_up_gpu_nodes_total, gpu, None, *delta);
            }
            ActuationEvent::ScaleUpFailed { failure, gpu, .. } => {
                let reason = if *failure == ScaleUpFailure::TimedOut { "timeout" } else { CLOUD_ERROR };
                count_nodes(&all.failed_scale_ups_total, &all.failed_gpu_scale_ups_total, gpu, Some(reason), 1);
                match failure {
                    ScaleUpFailure::Refused(_) => count_error(CLOUD_ERROR),
                    ScaleUpFailure::LaunchFailed(_) => {
                        all.failed_node_creations_total.with_label_values(&[reason]).inc()
                    }
                    ScaleUpFailure::TimedOut => {}
                }
            }
            ActuationEvent::UnregisteredDeleted { .. } => {
                all.old_unregistered_nodes_removed_count.with_label_values(NO_LABELS).inc();
            }
            ActuationEvent::ScaleUpInDoubt { .. }
            | ActuationEvent::UnregisteredNotDeleted { .. }
            | ActuationEvent::DecreaseFailed { .. }
            | ActuationEvent::DeletionFailed { .. } => count_error(CLOUD_ERROR),
            ActuationEvent::PartialScaleUp { .. } => all.partial_scale_ups_total.with_label_values(NO_LABELS).inc(),
            ActuationEvent::InstanceVanished { .. } => all.machines_vanished_total.with_label_values(NO_LABELS).inc(),
            ActuationEvent::GroupCreated => all.created_node_groups_total.with_label_values(&["autoprovisioned"]).inc(),
            ActuationEvent::GroupDeleted => all.deleted_node_groups_total.with_label_values(&["autoprovisioned"]).inc(),
            ActuationEvent::Evicted { .. } => all.evicted_pods_total.with_label_values(&["succeeded"]).inc(),
            ActuationEvent::EvictionFailed { .. } => all.evicted_pods_total.with_label_values(&["failed"]).inc(),
            ActuationEvent::DisruptionEnded { node, reason, gpu, outcome: Outcome::Deleted, took } => {
                if !self.note_removal(node) {
                    return;
                }
                all.node_removal_latency_seconds.with_label_values(&["true"]).observe(took.as_secs_f64());
                self.record_duration("scaleDown:nodeDeletion", *took);
                all.nodes_removed_total.with_label_values(&[format!("{reason:?}")]).inc();
                let reason = match reason {
                    DisruptionReason::Empty => "empty",
                    DisruptionReason::Underutilized | DisruptionReason::Cheaper | DisruptionReason::Preferred => {
                        "underutilized"
                    }
                    DisruptionReason::Unready => "unready",
                    DisruptionReason::Unhealthy => "unhealthy",
                    DisruptionReason::Expired => "expired",
                    DisruptionReason::Drifted => "drifted",
                    DisruptionReason::Interrupted => "interrupted",
                };
                count_nodes(&all.scaled_down_nodes_total, &all.scaled_down_gpu_nodes_total, gpu, Some(reason), 1);
            }
            ActuationEvent::DisruptionEnded { node, reason, outcome: Outcome::Reclaimed, .. } => {
                if self.note_removal(node) {
                    all.nodes_removed_total.with_label_values(&[format!("{reason:?}")]).inc();
                }
            }
            ActuationEvent::DisruptionEnded { outcome, took, .. } => {
                all.node_removal_latency_seconds.with_label_values(&["false"]).observe(took.as_secs_f64());
                all.removals_undone_total.with_label_values(NO_LABELS).inc();
                if matches!(outcome, Outcome::Failed(_)) {
                    count_error(API_ERROR);
                }
            }
            ActuationEvent::InventoryRead { took, has_failed } => {
                self.record_duration("cloudProviderRefresh", *took);
                if *has_failed {
                    count_error(CLOUD_ERROR);
                }
            }
            ActuationEvent::NoticeReceived(kind) => {
                all.interruption_notices_total.with_label_values(&[format!("{kind:?}")]).inc()
            }
            ActuationEvent::OptionalCallFailed(call) => {
                all.optional_calls_failed_total.with_label_values(&[format!("{call:?}")]).inc()
            }
            ActuationEvent::OutOfServiceTaintSet { .. } => {
                all.out_of_service_taints_total.with_label_values(NO_LABELS).inc()
            }
            ActuationEvent::SurgeStarted { .. } => all.surges_total.with_label_values(&["Started"]).inc(),
            ActuationEvent::SurgeRefused { .. } => all.surges_total.with_label_values(&["Refused"]).inc(),
            ActuationEvent::ReplacementEnded(result) if result.reason.is_maintenance() => {
                let outcome = if result.outcome == ReplacementOutcome::Saved { "Replaced" } else { "GivenUp" };
                all.maintenance_steps_total
                    .with_label_values(&[format!("{:?}", result.reason).as_str(), outcome])
                    .inc();
            }
            ActuationEvent::ReplacementEnded(result) => {
                all.consolidation_steps_total.with_label_values(&[&format!("{:?}", result.outcome)]).inc();
                if result.outcome != ReplacementOutcome::Cancelled {
                    all.consolidation_saved_per_hour.with_label_values(&["planned"]).add(result.planned_saving);
                    all.consolidation_saved_per_hour.with_label_values(&["real"]).add(result.real_saving);
                }
            }
            ActuationEvent::StatusNotWritten { .. } => {
                all.status_writes_failed_total.with_label_values(NO_LABELS).inc()
            }
            ActuationEvent::DisruptionStarted { .. }
            | ActuationEvent::ScaleUpReserved { .. }
            | ActuationEvent::ReplacementStarted { .. }
            | ActuationEvent::VolumesStillAttached { .. }
            | ActuationEvent::OrphanedTaintLifted { .. } => {}
        }
    }
}
