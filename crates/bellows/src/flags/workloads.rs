//! The flags that say how pods and nodes are classified: expendable, starting, unready and so on.

use super::values::{duration, percentage};
use bellows_model::Str;
use bellows_plan::Options;
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct WorkloadFlags {
    /// Pods below this priority neither add nor keep nodes
    #[arg(long, value_name = "N", default_value_t = -10)]
    expendable_pods_priority_cutoff: i32,

    /// Add nodes only for pods of these schedulers [default: of all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    allowed_scheduler_names: Vec<String>,

    /// Add nodes for these schedulers' pods without waiting for them to be marked unschedulable
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    bypassed_scheduler_names: Vec<String>,

    /// How long a new node counts as starting while it is not ready
    #[arg(long, default_value = "15m", value_parser = duration)]
    max_node_startup_time: Duration,

    /// A taint that is removed from a node once it has started (repeatable)
    #[arg(long, value_name = "KEY", visible_alias = "ignore-taint")]
    startup_taint: Vec<String>,

    /// A prefix of startup taints (repeatable)
    #[arg(long, value_name = "PREFIX")]
    startup_taint_prefix: Vec<String>,

    /// A taint that new nodes will not have (repeatable)
    #[arg(long, value_name = "KEY")]
    status_taint: Vec<String>,

    /// How many unready nodes are always tolerated
    #[arg(long, value_name = "N", default_value_t = 3)]
    ok_total_unready_count: u32,

    /// Past this share of unready nodes, a group is not scaled up and the cluster is not scaled down
    #[arg(long, value_name = "PERCENT", default_value = "45", value_parser = percentage)]
    max_total_unready_percentage: f64,
}

/// In Go, `--name=` sets a list to nothing, so an empty value is no entry.
fn non_empty(values: &[String]) -> Vec<Str> {
    values.iter().filter(|value| !value.is_empty()).map(Into::into).collect()
}

impl WorkloadFlags {
    pub fn apply_to(&self, options: Options) -> Options {
        Options {
            expendable_priority_cutoff: self.expendable_pods_priority_cutoff,
            allowed_schedulers: non_empty(&self.allowed_scheduler_names),
            bypassed_schedulers: non_empty(&self.bypassed_scheduler_names),
            max_node_startup_time: self.max_node_startup_time,
            startup_taints: non_empty(&self.startup_taint),
            startup_taint_prefixes: non_empty(&self.startup_taint_prefix),
            status_taints: non_empty(&self.status_taint),
            ok_unready_count: self.ok_total_unready_count,
            max_unready_percentage: self.max_total_unready_percentage,
            ..options
        }
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        let allowed = non_empty(&self.allowed_scheduler_names);
        let bypassed = non_empty(&self.bypassed_scheduler_names);
        if !allowed.is_empty() && bypassed.iter().any(|name| !allowed.contains(name)) {
            return Err("each of --bypassed-scheduler-names must be among --allowed-scheduler-names");
        }
        Ok(())
    }
}
