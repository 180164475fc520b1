//! Times how long each node has been unneeded.

use crate::{Removal, UnneededNodes};
use bellows_model::Timestamp;

impl UnneededNodes {
    /// Starts the timers of a plan's `removals` that have none. A node that the plan keeps loses its timer.
    pub fn observe(&mut self, removals: &[Removal], now: Timestamp) {
        let earlier = std::mem::take(&mut self.unneeded_since);
        for removal in removals {
            let since = earlier.get(&removal.node).copied().unwrap_or(now);
            self.unneeded_since.insert(removal.node.clone(), since);
        }
    }
}
