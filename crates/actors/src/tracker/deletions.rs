//! Follows the deletions that Bellows has asked for through the inventories, until their instances have gone.

use super::group::TrackedGroup;
use super::reconcile::Refresh;
use bellows_model::{InstanceState, elapsed};
use std::time::Duration;

/// An instance that is still listed this long after the cloud showed its deletion is taken to be running after all.
const MAX_TERMINATION_TIME: Duration = Duration::from_hours(1);

impl TrackedGroup {
    /// Some clouds lower the target size at once, and list a deleted instance as running for minutes. A provider
    /// can tell that only by what it remembers, which a restart loses. So the tracker remembers and stores it too.
    pub fn keep_terminating_instances(&mut self, refresh: &Refresh) {
        let instances = &mut self.observed.instances;
        self.terminating.retain(|id, since| {
            elapsed(*since, refresh.now) < MAX_TERMINATION_TIME && instances.iter().any(|instance| instance.id == *id)
        });
        let running = instances.iter().filter(|instance| instance.state != InstanceState::Deleting).count();
        let mut surplus = running.saturating_sub(self.observed.target_size as usize);
        for instance in instances {
            if instance.state == InstanceState::Deleting {
                if self.deletions.contains_key(&instance.id) {
                    self.terminating.entry(instance.id.clone()).or_insert(refresh.now);
                }
            } else if surplus > 0 && self.terminating.contains_key(&instance.id) {
                instance.state = InstanceState::Deleting;
                surplus -= 1;
            }
        }
    }

    /// Some providers delete in the background: first the Node, and the instance minutes later. Until then it is
    /// listed as running, and must count neither as an upcoming node nor towards the group's minimum size.
    pub fn expire_deletions(&mut self, refresh: &Refresh) {
        let limit = self.provision_time(refresh);
        self.deletions.retain(|id, asked| {
            let Some(asked) = *asked else { return true };
            let instance = self.observed.instances.iter().find(|instance| instance.id == *id);
            let runs_without_node = instance.is_some_and(|instance| {
                instance.state == InstanceState::Alive && refresh.nodes.node_of(instance).is_none()
            });
            let is_awaited =
                refresh.may_predate(asked) || (runs_without_node && elapsed(asked, refresh.started) < limit);
            if !is_awaited {
                self.overdue_deletions.insert(id.clone(), refresh.now);
            }
            is_awaited
        });
        self.overdue_deletions.retain(|id, since| {
            elapsed(*since, refresh.started) < limit
                && self.observed.instances.iter().any(|instance| instance.id == *id)
        });
    }
}
