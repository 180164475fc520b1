//! The flags that replace interrupted, unhealthy, drifted and old nodes, and that keep workloads up meanwhile.

use super::values::{Switch, duration, positive_duration};
use bellows_plan::{FatalCondition, MaintenanceOptions, RepairOptions};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct MaintenanceFlags {
    /// Replace nodes at this age, each up to a tenth earlier so that they do not all go together; 0s for never
    #[arg(long, default_value = "0s", value_parser = duration)]
    max_node_age: Duration,
    /// Replace nodes whose launch template, instance type or zone is no longer their group's
    #[arg(long, default_value = "false")]
    replace_drifted_nodes: Switch,
    /// How long a group's drifted nodes stay after one of its new nodes has failed, doubling after each further one; above 0s
    #[arg(long, default_value = "1h", value_parser = positive_duration)]
    drift_backoff_duration: Duration,
    /// Replace nodes that stay unready or keep a fatal condition, one in a group at a time
    #[arg(long, default_value = "false")]
    repair_nodes: Switch,
    /// How long a node must have been so before it is repaired
    #[arg(long, default_value = "10m", value_parser = duration)]
    repair_after: Duration,
    /// A further fatal condition, such as FrequentKubeletRestart=True (repeatable)
    #[arg(long, value_name = "TYPE=STATUS", value_parser = fatal_condition)]
    repair_condition: Vec<FatalCondition>,
    /// Drain and replace the nodes that the cloud announces it will take away [default: true with --interruption-queue]
    #[arg(long)]
    handle_interruptions: Option<Switch>,
    /// How long after a Spot warning new nodes go to other groups and zones, where any of those suits their pods
    #[arg(long, default_value = "10m", value_parser = duration)]
    interruption_backoff_duration: Duration,
    /// Set the out-of-service taint on an unready node whose instance has terminated, which releases its pods and volumes
    #[arg(long, default_value = "false")]
    out_of_service_taint: Switch,
    /// Evict a Deployment's pod that has the annotation bellows.dev/surge only once its successor is ready
    #[arg(long, default_value = "false")]
    surge_before_eviction: Switch,
    /// How long such a successor may take before the drain is rolled back; above 0s
    #[arg(long, default_value = "5m", value_parser = positive_duration)]
    surge_timeout: Duration,
}

fn fatal_condition(text: &str) -> Result<FatalCondition, &'static str> {
    let (name, status) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected TYPE=STATUS")?;
    let status = ["True", "False", "Unknown"].into_iter().find(|known| known.eq_ignore_ascii_case(status));
    let status = status.ok_or("the status must be True, False or Unknown")?;
    if (name, status) == ("Ready", "True") {
        return Err("every healthy node has that condition");
    }
    Ok(FatalCondition { r#type: name.into(), status: status.into() })
}

impl MaintenanceFlags {
    /// `None` if the flag was not given.
    pub fn handles_interruptions(&self) -> Option<bool> {
        self.handle_interruptions.as_ref().map(|switch| switch.is_on())
    }

    pub fn options(&self, has_interruption_queue: bool) -> MaintenanceOptions {
        let repair = || RepairOptions { after: self.repair_after, conditions: self.repair_condition.clone() };
        MaintenanceOptions {
            max_node_age: Some(self.max_node_age).filter(|age| !age.is_zero()),
            replaces_drifted_nodes: self.replace_drifted_nodes.is_on(),
            drift_backoff: self.drift_backoff_duration,
            repair: self.repair_nodes.is_on().then(repair),
            handles_interruptions: self.handles_interruptions().unwrap_or(has_interruption_queue),
            interruption_backoff: self.interruption_backoff_duration,
            taints_terminated_nodes: self.out_of_service_taint.is_on(),
            surge_timeout: self.surge_before_eviction.is_on().then_some(self.surge_timeout),
        }
    }

    pub fn log_notes(&self) {
        if !self.repair_condition.is_empty() && !self.repair_nodes.is_on() {
            tracing::warn!("--repair-condition has no effect without --repair-nodes");
        }
    }
}
