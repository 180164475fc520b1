//! The flags that replace nodes with cheaper ones.

use super::values::{Switch, duration};
use bellows_actors::ScaleDownSettings;
use bellows_plan::{ConsolidationOptions, parse_eviction_cost};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct ConsolidationFlags {
    /// Replace nodes with cheaper ones, and remove nodes whatever their utilization, where that saves more than the evictions cost
    #[arg(long, default_value = "false")]
    consolidate: Switch,
    /// The hourly saving that each eviction has to bring, and four times that for a stateful or Job pod; higher moves fewer pods
    #[arg(long, value_name = "PRICE", default_value = "0.0075", value_parser = price)]
    consolidate_eviction_cost: f64,
    /// How long new nodes and new pods are left alone [default: --scale-down-unneeded-time]
    #[arg(long, value_parser = duration)]
    consolidate_after: Option<Duration>,
}

fn price(text: &str) -> Result<f64, &'static str> {
    parse_eviction_cost(text).ok_or("expected a price for an hour that is not negative, such as 0.01")
}

impl ConsolidationFlags {
    pub fn options(&self, scale_down: &ScaleDownSettings) -> ConsolidationOptions {
        ConsolidationOptions {
            enabled: self.consolidate.is_on(),
            eviction_cost: self.consolidate_eviction_cost,
            quiet_time: self.consolidate_after.unwrap_or(scale_down.unneeded_time),
            uses_soft_taints: scale_down.max_soft_taints > 0,
        }
    }
}
