//! Chooses what to clear away: failed launches that the cloud still counts, and empty groups that Bellows created.

use super::NodeGroupTracker;
use super::group::{TrackedGroup, is_unconfirmed};
use bellows_model::{Instance, LaunchFailure, LaunchId, LaunchState, Origin, Str, Timestamp, after};
use bellows_plan::Options;
use std::time::Duration;

/// How often a cleanup that did not work is tried again.
const CLEANUP_RETRY: Duration = Duration::from_secs(30);

/// What one group has that will never become a Node.
#[derive(Debug, PartialEq)]
pub(crate) struct FailedLaunches {
    pub group: Str,
    pub instances: Vec<FailedInstance>,
    /// By how much to lower the target size, for launches that never got an instance.
    pub decrease: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) struct FailedInstance {
    pub launch: LaunchId,
    pub instance: Instance,
    pub failure: LaunchFailure,
    pub min_size: MinSize,
}

/// Whether a deletion may take its group below its minimum size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MinSize {
    Respect,
    Ignore,
}

impl MinSize {
    fn after(failure: LaunchFailure, options: &Options) -> Self {
        let is_forced = match failure {
            LaunchFailure::TimedOut => options.force_delete_unregistered,
            LaunchFailure::Cloud(_) => options.force_delete_failed,
        };
        if is_forced { Self::Ignore } else { Self::Respect }
    }
}

impl NodeGroupTracker {
    /// What is due to be cleared away, as far as each group's minimum size or the force-delete flags allow.
    pub fn take_failed_launches(&mut self, now: Timestamp) -> Vec<FailedLaunches> {
        let mut all = Vec::new();
        for tracked in self.groups.iter_mut().flatten() {
            if !tracked.is_cleanup_due(now) || tracked.launches.iter().all(|launch| launch.is_upcoming()) {
                continue;
            }
            let failed = tracked.failed_launches(&self.options);
            if failed.decrease > 0 {
                tracked.last_decrease = Some(now);
            }
            if failed.decrease > 0 || !failed.instances.is_empty() {
                tracked.next_cleanup = Some(after(now, CLEANUP_RETRY));
                all.push(failed);
            }
        }
        all
    }

    /// Whether a group that Bellows created may be deleted now. If so, nothing more is launched in it.
    pub fn begin_group_deletion(&mut self, group: &str, now: Timestamp) -> bool {
        let Some(tracked) = self.tracked_mut(group) else { return false };
        let is_empty =
            tracked.observed.target_size == 0 && tracked.observed.instances.is_empty() && tracked.launches.is_empty();
        if tracked.observed.origin != Origin::Autoprovisioned || !is_empty || !tracked.is_cleanup_due(now) {
            return false;
        }
        tracked.next_cleanup = Some(after(now, CLEANUP_RETRY));
        tracked.is_being_deleted = true;
        true
    }

    pub fn cancel_group_deletion(&mut self, group: &str) {
        if let Some(tracked) = self.tracked_mut(group) {
            tracked.is_being_deleted = false;
        }
    }
}

impl TrackedGroup {
    fn is_cleanup_due(&self, now: Timestamp) -> bool {
        self.calls_in_flight == 0
            && self.observed.no_removal.is_none()
            && self.observed.read_failure.is_none()
            && self.next_cleanup.is_none_or(|due| due <= now)
    }

    fn failed_launches(&self, options: &Options) -> FailedLaunches {
        let spare = self.confirmed_size().saturating_sub(self.observed.min_size);
        // A decrease cannot name the launches that it cancels, so it waits until the cloud shows the newer ones.
        let has_unshown_launch = self.launches.iter().any(is_unconfirmed);
        let decrease = if self.observed.keeps_requests || has_unshown_launch {
            0
        } else {
            self.failed_without_instance().min(spare)
        };

        let mut failed = Vec::new();
        for launch in &self.launches {
            let LaunchState::Failed { failure, .. } = launch.state else { continue };
            if let Some(instance) =
                self.observed.instances.iter().find(|listed| Some(&listed.id) == launch.instance.as_ref())
            {
                let min_size = MinSize::after(failure, options);
                failed.push(FailedInstance { launch: launch.id, instance: instance.clone(), failure, min_size });
            }
        }
        // The forced deletions go ahead in any case, so they are the first to use up what the group can spare.
        let (mut instances, unforced): (Vec<_>, Vec<_>) =
            failed.into_iter().partition(|failed| failed.min_size == MinSize::Ignore);
        let still_spare = ((spare - decrease) as usize).saturating_sub(instances.len());
        instances.extend(unforced.into_iter().take(still_spare));
        FailedLaunches { group: self.observed.name.clone(), instances, decrease }
    }
}
