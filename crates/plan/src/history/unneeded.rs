//! Times how long each node has been unneeded.

use crate::{PlanningOutput, Removal, UnneededNodes};
use bellows_model::Timestamp;

impl UnneededNodes {
    /// Like [`Self::observe`], with the nodes that consolidation replaces. It also keeps consolidation's target.
    pub fn observe_plan(&mut self, output: &PlanningOutput, now: Timestamp) {
        let replaced =
            output.replacements.iter().filter(|step| !step.reason.is_maintenance()).flat_map(|step| &step.removals);
        self.observe(output.removals.iter().chain(replaced), now);
        self.target = output.target.clone();
    }

    /// Starts the timers of a plan's `removals` that have none. A node that the plan keeps loses its timer.
    pub fn observe<'a>(&mut self, removals: impl IntoIterator<Item = &'a Removal>, now: Timestamp) {
        let earlier = std::mem::take(&mut self.unneeded_since);
        for removal in removals {
            let since = earlier.get(&removal.node).copied().unwrap_or(now);
            self.unneeded_since.insert(removal.node.clone(), since);
        }
    }
}
