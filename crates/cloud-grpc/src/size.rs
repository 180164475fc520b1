//! Makes a group's target size agree with its instances while some of them are being deleted.
//!
//! Bellows expects a target size to count exactly the instances that are not `Deleting`, plus the requests that have no
//! instance yet. Servers lower the size and change the instance's state at different moments, in either order. One
//! read cannot tell that from a request with no instance, so each read is compared with the one before.
//!
//! This only interprets what the server says. A write of which the server shows no sign changes nothing here.

use bellows_model::{Instance, InstanceState, Str};
use std::collections::HashSet;
use std::time::Duration;
use tokio::time::Instant;

/// How long a rise in the target size is put down to an increase that Bellows sent. It is twice the default of
/// `--cloud-lag-timeout`. If it is too long, the only effect is that the server's size is taken as it is.
const INCREASE_EXPECTED_FOR: Duration = Duration::from_mins(2);

/// How long a fall in the target size is put down to a deletion of which the server has shown no sign. It is the
/// default time for which the node stays tainted. After that the node may be in use again.
const DELETION_EXPECTED_FOR: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GroupSize {
    /// Does not count instances that are `Deleting`.
    pub target: u32,
    /// Deleted instances that the server's own target size still counts.
    pub terminating: u32,
    pub instances: Vec<Instance>,
}

impl GroupSize {
    /// How much of the target size has no instance. Negative if the server lists more instances than its target size.
    fn unfulfilled(&self) -> i64 {
        let active = self.instances.iter().filter(|instance| instance.state != InstanceState::Deleting);
        i64::from(self.target) - active.count() as i64
    }
}

struct Deletion {
    instance: Str,
    /// The server has lowered its target size for it, whatever state it lists the instance in.
    is_size_lowered: bool,
    /// False if the outcome of the call is unknown.
    is_accepted: bool,
    sent: Instant,
}

/// One group's last read, and the writes that help to interpret the next.
#[derive(Default)]
pub(crate) struct SizeReconciler {
    /// `None` before the first read, which is taken as it is.
    last: Option<GroupSize>,
    /// The part of the increases sent that no read has shown yet.
    expected_increase: i64,
    last_increase: Option<Instant>,
    /// The decreases sent since the last read.
    expected_decrease: i64,
    /// Deletions that the server did not refuse and whose instances it listed in the last read.
    deletions: Vec<Deletion>,
    /// Running instances that the last read listed as being deleted, on a server whose states are not reliable.
    listed_as_deleting: HashSet<Str>,
}

impl SizeReconciler {
    pub fn has_been_read(&self) -> bool {
        self.last.is_some()
    }

    pub fn last(&self) -> GroupSize {
        self.last.clone().unwrap_or_default()
    }

    /// Call this for an increase that was accepted or has an unknown outcome.
    pub fn record_increase(&mut self, delta: u32) {
        self.expected_increase += i64::from(delta);
        self.last_increase = Some(Instant::now());
    }

    pub fn record_decrease(&mut self, delta: u32) {
        self.expected_decrease += i64::from(delta);
    }

    /// Call this for a deletion that was accepted or has an unknown outcome.
    pub fn record_deletion(&mut self, instance: &Str, is_accepted: bool) {
        self.deletions.retain(|deletion| deletion.instance != *instance || deletion.is_size_lowered);
        if self.deletions.iter().all(|deletion| deletion.instance != *instance) {
            self.deletions.push(Deletion {
                instance: instance.clone(),
                is_size_lowered: false,
                is_accepted,
                sent: Instant::now(),
            });
        }
    }

    /// Some servers list running instances as being deleted, so that state alone proves nothing. It is believed
    /// of an instance whose deletion the server accepted, or which changed to it after a call of unknown outcome.
    pub fn believe_own_deletions(&mut self, instances: &mut [Instance], listed_as_deleting: HashSet<Str>) {
        for deletion in self.deletions.iter_mut().filter(|deletion| listed_as_deleting.contains(&deletion.instance)) {
            deletion.is_accepted |= !self.listed_as_deleting.contains(&deletion.instance);
            if deletion.is_accepted
                && let Some(instance) = instances.iter_mut().find(|instance| instance.id == deletion.instance)
            {
                instance.state = InstanceState::Deleting;
            }
        }
        self.listed_as_deleting = listed_as_deleting;
    }

    pub fn reconcile(&mut self, target: u32, instances: Vec<Instance>) -> GroupSize {
        let mut size = GroupSize { target, terminating: 0, instances };
        if self.last_increase.is_none_or(|sent| sent.elapsed() > INCREASE_EXPECTED_FOR) {
            self.expected_increase = 0;
        }
        let expected_decrease = std::mem::take(&mut self.expected_decrease);

        if let Some(last) = self.last.take() {
            let known: HashSet<&Str> = last.instances.iter().map(|instance| &instance.id).collect();
            let launched = size.instances.iter().filter(|instance| !known.contains(&instance.id)).count();
            // How much would be unfulfilled now if the target size had changed only in step with deletions.
            let baseline = last.unfulfilled() - launched as i64;

            let deletions_before = self.deletions.len();
            self.deletions.retain(|deletion| size.instances.iter().any(|instance| instance.id == deletion.instance));
            let just_gone = deletions_before - self.deletions.len();

            self.mark_deleted_instances(&mut size, baseline - expected_decrease);
            exclude_deleted_instances(&mut size, just_gone, (baseline + self.expected_increase).max(0));

            let increase_shown = (size.unfulfilled() - baseline).max(0);
            self.expected_increase = (self.expected_increase - increase_shown).max(0);
        }
        self.last = Some(size.clone());
        size
    }

    /// For a server that lowers its size first. If less is unfulfilled than can be explained otherwise, the size has
    /// been lowered for an accepted deletion whose instance is still listed as running.
    fn mark_deleted_instances(&mut self, size: &mut GroupSize, min_unfulfilled: i64) {
        // The newest first, since an older one that has not shown yet is likelier to have been ignored.
        // Those already shown go before all others, so that their part of the size is not given away again.
        self.deletions.sort_by_key(|deletion| (deletion.is_size_lowered, deletion.sent));
        for deletion in self.deletions.iter_mut().rev() {
            let is_size_short = deletion.sent.elapsed() < DELETION_EXPECTED_FOR && size.unfulfilled() < min_unfulfilled;
            if let Some(instance) = size.instances.iter_mut().find(|instance| instance.id == deletion.instance)
                && instance.state != InstanceState::Deleting
                && (deletion.is_size_lowered || is_size_short)
            {
                deletion.is_size_lowered = true;
                instance.state = InstanceState::Deleting;
            }
        }
    }
}

/// For a server that lowers its size last. If more is unfulfilled than was ever requested, the size still counts
/// instances that are being deleted, or the `just_gone` that were deleted and are no longer listed.
fn exclude_deleted_instances(size: &mut GroupSize, just_gone: usize, max_unfulfilled: i64) {
    let deleting = size.instances.iter().filter(|instance| instance.state == InstanceState::Deleting).count();
    let still_counted = (size.unfulfilled() - max_unfulfilled).clamp(0, (deleting + just_gone) as i64);
    size.terminating = still_counted as u32;
    size.target -= size.terminating;
}

#[cfg(test)]
mod tests {
    use super::*;
    use InstanceState::{Alive, Deleting};

    /// The states of the instances `a` and `b`, when the server reports this size and lists these as being deleted.
    fn read(sizes: &mut SizeReconciler, target: u32, listed_as_deleting: &[&str]) -> Vec<InstanceState> {
        let mut instances = Vec::from(["a", "b"].map(|id| Instance { id: id.into(), ..Instance::default() }));
        sizes.believe_own_deletions(&mut instances, listed_as_deleting.iter().map(|id| Str::from(*id)).collect());
        sizes.reconcile(target, instances).instances.into_iter().map(|instance| instance.state).collect()
    }

    #[test]
    fn an_unreliable_state_is_believed_only_of_an_instance_that_bellows_deleted() {
        let both = &["a", "b"][..];
        for (before, is_accepted, expected) in [(both, true, Deleting), (&["a"], false, Deleting), (both, false, Alive)]
        {
            let mut sizes = SizeReconciler::default();
            assert_eq!(read(&mut sizes, 2, before), [Alive, Alive]);
            sizes.record_deletion(&"b".into(), is_accepted);
            for _ in 0..2 {
                assert_eq!(read(&mut sizes, 2, both), [Alive, expected.clone()]);
            }
        }
    }

    #[test]
    fn a_lowered_size_goes_to_the_latest_deletion_and_not_to_one_that_was_ignored() {
        let mut sizes = SizeReconciler::default();
        read(&mut sizes, 2, &[]);
        sizes.record_deletion(&"a".into(), true);
        read(&mut sizes, 2, &[]);
        sizes.record_deletion(&"b".into(), false);
        assert_eq!(read(&mut sizes, 1, &[]), [Alive, Deleting]);
    }
}
