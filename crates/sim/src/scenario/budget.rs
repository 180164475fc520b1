//! A scenario's removal budget, and the `--config` file that gives it to Bellows.

use super::WorkloadKind;
use std::time::Duration;

/// It has at least one limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BudgetSpec {
    /// `None` for the whole cluster.
    pub pool: Option<WorkloadKind>,
    pub max_nodes: Option<u32>,
    pub max_evictions_per_hour: Option<u32>,
    /// Whole minutes into the run, which starts at midnight UTC. The window stays open for the rest of the run.
    pub window_opens: Option<Duration>,
}

impl BudgetSpec {
    pub fn covers(&self, pool: WorkloadKind) -> bool {
        self.pool.is_none_or(|covered| covered == pool)
    }

    pub fn config_file(&self) -> String {
        let window = |opens: Duration| format!("{{start: '00:{:02}', end: '24:00'}}", opens.as_secs() / 60);
        let keys = [
            self.pool.map(|pool| format!("nodeGroups: ['{}-*']", pool.name())),
            self.max_nodes.map(|limit| format!("maxNodes: {limit}")),
            self.max_evictions_per_hour.map(|limit| format!("maxEvictionsPerHour: {limit}")),
            self.window_opens.map(|opens| format!("timeZone: UTC, windows: [{}]", window(opens))),
        ];
        format!("removalBudgets: [{{{}}}]", keys.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
