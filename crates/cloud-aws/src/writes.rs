//! The lock that every write to a group holds, the read that it starts with, resizing, and termination.

use crate::clients::AwsError;
use crate::provider::GroupState;
use crate::recent_writes::Change;
use crate::restrictions::why_no_scale_down;
use crate::size::{Size, unsigned};
use crate::{Aws, discovery, retry};
use aws_sdk_autoscaling::types::AutoScalingGroup;
use backon::Retryable;
use bellows_cloud::{CloudError, CloudFailure, Precondition};
use bellows_model::{CloudErrorKind, InstanceState, Str};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

/// No retry begins later than this into a call, so that it ends with its own result before the two-minute deadline.
const TIME_FOR_ATTEMPTS: Duration = Duration::from_secs(100);

pub(crate) const DESIRED_CAPACITY_UNKNOWN: &str =
    "its desired capacity is not known until AWS shows whether an earlier request took effect";

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupLocks {
    /// Desired capacity is read and then set as a whole, so two writes to a group must not overlap.
    write: Arc<Mutex<()>>,
    /// Only the first deletion in this queue waits for `write`, so a scale-up never waits for more than one.
    deletions: Arc<Mutex<()>>,
}

/// What a termination does at the Auto Scaling group's own minimum, below which AWS refuses to lower desired capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AtMinSize {
    Fail,
    /// Desired capacity stays as it is, so AWS launches another instance.
    Replace,
}

/// The exclusive right to write to one group.
pub(crate) struct GroupWriter<'a> {
    pub aws: &'a Aws,
    pub name: &'a str,
    pub last_attempt_by: Instant,
    _write_lock: OwnedMutexGuard<()>,
}

impl Drop for GroupWriter<'_> {
    fn drop(&mut self) {
        self.state(|state| state.change_count += 1);
    }
}

pub(crate) fn refused(cause: impl Into<String>) -> CloudFailure {
    CloudError::Refused(cause.into()).into()
}

impl Aws {
    pub(crate) async fn lock_group<'a>(&'a self, name: &'a str) -> GroupWriter<'a> {
        let lock = self.group_state(name, |state| state.locks.write.clone());
        let last_attempt_by = Instant::now() + TIME_FOR_ATTEMPTS;
        GroupWriter { aws: self, name, last_attempt_by, _write_lock: lock.lock_owned().await }
    }

    /// For a write that a later inventory makes again, so it is not retried.
    pub(crate) fn try_lock_group<'a>(&'a self, name: &'a str) -> Option<GroupWriter<'a>> {
        let guard = self.group_state(name, |state| state.locks.write.clone()).try_lock_owned().ok()?;
        Some(GroupWriter { aws: self, name, last_attempt_by: Instant::now(), _write_lock: guard })
    }

    pub(crate) async fn queue_termination(
        &self,
        group: &str,
        id: &Str,
        at_min_size: AtMinSize,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        let queue = self.group_state(group, |state| state.locks.deletions.clone());
        let _head_of_queue = queue.lock().await;
        self.lock_group(group).await.terminate(id, at_min_size, precondition).await
    }
}

impl GroupWriter<'_> {
    pub fn state<T>(&self, access: impl FnOnce(&mut GroupState) -> T) -> T {
        self.aws.group_state(self.name, access)
    }

    /// The group, and its size including recent writes. If this fails no write follows, so it is always a refusal.
    pub async fn read(&self) -> Result<(AutoScalingGroup, Size), CloudFailure> {
        let mut groups = discovery::describe(&self.aws.clients, Some(vec![self.name.into()]), None)
            .await
            .map_err(|error| CloudFailure { kind: error.kind, error: CloudError::Refused(error.to_string()) })?;
        let Some(group) = groups.remove(self.name) else {
            return Err(refused(format!("AWS has no Auto Scaling group {}", self.name)));
        };
        let mut size = Size::of(&group);
        self.state(|state| {
            state.writes.apply_to(&mut size);
            state.writes.confirm(&size);
        });
        Ok((group, size))
    }

    pub async fn set_desired_capacity(&self, from: u32, to: u32) -> Result<(), AwsError> {
        let clients = &self.aws.clients;
        let request = clients.writer.set_desired_capacity().auto_scaling_group_name(self.name);
        let request = request.honor_cooldown(false).desired_capacity(to.try_into().unwrap_or(i32::MAX));
        let attempt = || {
            self.state(|state| state.writes.begin_attempt(Change::DesiredCapacity(to), from));
            clients.call("autoscaling:SetDesiredCapacity", request.clone().send())
        };
        let result = retry::idempotent(self.last_attempt_by, attempt).await;

        let is_unknown = result.as_ref().is_err_and(AwsError::is_outcome_unknown);
        // An increase with an unknown outcome is taken to have worked. The caller counts those instances too, and a
        // later write that builds on it can only launch them. A decrease stays unconfirmed.
        let is_applied = result.is_ok() || (is_unknown && to > from);
        self.state(|state| {
            if is_applied || !is_unknown {
                state.writes.end_attempt(&Change::DesiredCapacity(to));
            }
            if is_applied {
                state.writes.record_resize(from, to);
            }
        });
        result?;
        Ok(())
    }

    async fn terminate(
        &self,
        id: &Str,
        at_min_size: AtMinSize,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        let (group, size) = self.read().await?;
        // A second call for one instance could lower desired capacity again.
        match size.state_of(id) {
            Some(InstanceState::Alive) => {}
            Some(InstanceState::Deleting) => return Ok(()),
            None if self.state(|state| state.writes.has_terminated(id)) => return Ok(()),
            _ => return Err(refused(format!("{id} is no longer in service in {}", self.name))),
        }
        if self.state(|state| state.writes.has_unconfirmed_termination(id)) {
            let cause = format!("AWS may not show yet that an earlier request to terminate {id} took effect");
            return Err(CloudError::Unknown(cause).into());
        }
        if let Some(cause) = why_no_scale_down(&group, &size) {
            return Err(refused(cause));
        }
        let is_replaced = at_min_size == AtMinSize::Replace && size.desired <= unsigned(group.min_size);
        let attempt = || self.attempt_termination(id, size.desired, is_replaced, precondition);
        attempt.retry(retry::backoff()).when(|failure| failure.kind == CloudErrorKind::Throttled).await
    }

    /// The precondition is checked for each attempt, since a pod can be bound to the node during a retry's delay.
    async fn attempt_termination(
        &self,
        id: &Str,
        desired: u32,
        is_replaced: bool,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        let clients = &self.aws.clients;
        let request = clients.writer.terminate_instance_in_auto_scaling_group().instance_id(id.as_str());
        let request = request.should_decrement_desired_capacity(!is_replaced);

        precondition.check().await.map_err(refused)?;
        self.state(|state| state.writes.begin_attempt(Change::Termination(id.clone()), desired));
        let result = clients.call("autoscaling:TerminateInstanceInAutoScalingGroup", request.send()).await;

        if !result.as_ref().is_err_and(AwsError::is_outcome_unknown) {
            self.state(|state| state.writes.end_attempt(&Change::Termination(id.clone())));
        }
        result?;
        let desired_after = if is_replaced { desired } else { desired.saturating_sub(1) };
        self.state(|state| state.writes.record_termination(desired, desired_after, id));
        Ok(())
    }
}
