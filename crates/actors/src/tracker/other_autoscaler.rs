//! Tells from two inventories what the autoscaler beside a shadow has done to a group between them.
//!
//! Both functions take the new inventory's group before [`TrackedGroup::observe`] does.

use super::group::{TrackedGroup, running_instances};
use super::reconcile::Refresh;
use bellows_model::{Instance, NodeGroup, Str, Timestamp, after, elapsed, keys};
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

impl TrackedGroup {
    /// If the target size has risen, returns when that was most likely asked for: halfway between the two inventories,
    /// less the `delay` with which the provider shows a request.
    pub fn note_scale_up_by_other(
        &mut self,
        group: &NodeGroup,
        delay: Duration,
        refresh: &Refresh,
    ) -> Option<Timestamp> {
        let last_read = self.last_read.replace(refresh.started)?;
        if group.target_size <= self.observed.target_size {
            return None;
        }
        let halfway = after(last_read, elapsed(last_read, refresh.started) / 2);
        Some(halfway.checked_sub(delay).unwrap_or(halfway))
    }

    /// An instance is the other's to remove if its Node has the deletion taint, or if the target size fell as it ended.
    /// One that ends otherwise has vanished, as it would have beside an acting Bellows.
    pub fn note_removals_by_other(&mut self, group: &NodeGroup, refresh: &Refresh) {
        let still_running: HashSet<&Str> = running_instances(group).map(|instance| &instance.id).collect();
        let mut removed = BTreeSet::new();
        for instance in running_instances(&self.observed).chain(running_instances(group)) {
            let was_tainted = self.removed_by_other.contains(&instance.id);
            let is_running = still_running.contains(&instance.id);
            match refresh.nodes.node_of(instance) {
                Some(node) if node.has_taint(keys::DELETION_TAINT) => {
                    removed.insert(instance.id.clone());
                }
                // Some providers delete the Node first. Its instance must not be taken for one that has yet to register.
                None if was_tainted && is_running => {
                    self.deletions.insert(instance.id.clone(), Some(refresh.now));
                }
                _ if was_tainted && !is_running => {
                    removed.insert(instance.id.clone());
                }
                _ => {}
            }
        }

        // An empty node can be tainted and deleted between two inventories.
        let has_ended = |instance: &&Instance| !still_running.contains(&instance.id);
        let (tainted, untainted): (Vec<_>, Vec<_>) =
            running_instances(&self.observed).filter(has_ended).partition(|instance| removed.contains(&instance.id));
        let size_before = running_instances(&self.observed).count().max(self.observed.target_size as usize);
        let unexplained_fall = size_before.saturating_sub(group.target_size as usize).saturating_sub(tainted.len());
        removed.extend(untainted.into_iter().take(unexplained_fall).map(|instance| instance.id.clone()));
        self.removed_by_other = removed;
    }
}
