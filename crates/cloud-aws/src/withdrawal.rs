//! Lowers desired capacity to cancel requests that got no instance.
//!
//! AWS retries a failed launch at times of its own choosing. If one succeeds just as desired capacity is lowered, the
//! group has an instance too many, and AWS terminates whichever its termination policy picks, which may be a busy one.
//! No read can rule that out. So every running instance is protected from scale-in first, and stays so until reads
//! must show any such late instance. Desired capacity is raised to keep that, and it is later removed like any node.

use crate::clients::{AwsError, Fault};
use crate::discovery::Listing;
use crate::recent_writes::UNCONFIRMED_FOR;
use crate::restrictions::why_no_scale_down;
use crate::size::Size;
use crate::writes::{DESIRED_CAPACITY_UNKNOWN, GroupWriter, refused};
use crate::{Aws, activities, retry};
use backon::Retryable;
use bellows_cloud::CloudFailure;
use bellows_model::Str;
use std::collections::BTreeSet;
use tokio::time::Instant;

/// The most instances that one SetInstanceProtection call may name.
const MAX_INSTANCES_PER_CALL: usize = 50;

/// A withdrawal that has yet to be followed up.
#[derive(Clone, Debug)]
pub(crate) struct Withdrawal {
    /// The instances that the group had before. Any other is a late one.
    known: BTreeSet<Str>,
    /// The instances that Bellows protected, or may have, and has to release.
    protected: BTreeSet<Str>,
    last_write: Instant,
}

impl Aws {
    /// Whether the unfulfilled part of the group's desired capacity could be cancelled safely.
    pub(crate) fn can_withdraw(&self, name: &str, size: &Size) -> bool {
        // A read may still show protection that has just been taken off.
        if self.group_state(name, |state| state.last_release.is_some_and(|at| at.elapsed() < UNCONFIRMED_FOR)) {
            return false;
        }
        // Where the operator's own tools set protection, Bellows could release one that they had set meanwhile.
        let may_protect =
            !self.settings.respects_protection && self.group_state(name, |state| state.protection.may_be_tried());
        // Protection holds only for instances that are in service.
        size.active().all(|member| member.is_in_service && (member.is_protected_from_scale_in || may_protect))
    }

    /// It writes only where this process has begun a withdrawal, so never in a dry run.
    pub(crate) async fn follow_up_withdrawals(&self, listing: &Listing) {
        for (name, group) in &listing.groups {
            let Some(last_write) = self.group_state(name, |state| Some(state.withdrawal.as_ref()?.last_write)) else {
                continue;
            };
            let size = Size::of(group);
            if size.active_count() <= size.desired && last_write.elapsed() < UNCONFIRMED_FOR {
                continue;
            }
            // A write in progress may take a minute, and the next inventory tries again.
            let Some(writer) = self.try_lock_group(name) else { continue };
            if let Err(failure) = Box::pin(writer.follow_up_withdrawal()).await {
                tracing::warn!(group = ?name, cause = ?failure.to_string(), "cannot finish cancelling a request yet");
            }
        }
    }
}

impl GroupWriter<'_> {
    /// Cancels up to `count` requests that have no instance.
    pub async fn withdraw(&self, count: u32) -> Result<(), CloudFailure> {
        let (group, size) = self.read().await?;
        if let Some(cause) = why_no_scale_down(&group, &size) {
            return Err(refused(cause));
        }
        if self.state(|state| state.writes.has_unconfirmed_write()) {
            return Err(refused(DESIRED_CAPACITY_UNKNOWN));
        }
        if count == 0 || !size.is_unfulfilled() {
            return Ok(());
        }
        if !self.aws.can_withdraw(self.name, &size) {
            return Err(refused("lowering desired capacity could make AWS terminate a running instance"));
        }
        if activities::is_launching(&self.aws.clients, self.name).await {
            return Err(refused("AWS is launching an instance for the group"));
        }
        let size = self.protect_running_instances(size).await?;
        let desired = size.desired.saturating_sub(count).max(size.active_count());
        if desired < size.desired {
            self.resize_during_withdrawal(size.desired, desired).await?;
        }
        Ok(())
    }

    /// Returns a read that shows every running instance protected.
    async fn protect_running_instances(&self, size: Size) -> Result<Size, CloudFailure> {
        let unprotected = size.active().filter(|member| !member.is_protected_from_scale_in);
        let unprotected: Vec<Str> = unprotected.map(|member| member.instance.id.clone()).collect();
        // It is recorded first, so that the instances are released even if this call is abandoned.
        self.state(|state| {
            let protected = state.withdrawal.take().map(|earlier| earlier.protected).unwrap_or_default();
            let known = size.active().map(|member| member.instance.id.clone()).collect();
            state.withdrawal = Some(Withdrawal { known, protected, last_write: Instant::now() });
        });
        if unprotected.is_empty() {
            return Ok(size);
        }
        for batch in unprotected.chunks(MAX_INSTANCES_PER_CALL) {
            self.protect(batch).await.map_err(|error| {
                refused(format!("its running instances must be protected from scale-in first: {error}"))
            })?;
        }
        let read_back = || async {
            let (_, size) = self.read().await?;
            if size.active().all(|member| member.is_in_service && member.is_protected_from_scale_in) {
                Ok(size)
            } else {
                Err(refused("AWS does not show every running instance as protected from scale-in"))
            }
        };
        read_back.retry(retry::backoff()).await
    }

    async fn protect(&self, ids: &[Str]) -> Result<(), AwsError> {
        self.update_withdrawal(|withdrawal| withdrawal.protected.extend(ids.iter().cloned()));
        let result = self.set_protection(ids, true).await;
        match &result {
            Err(error) if !error.is_outcome_unknown() => {
                self.update_withdrawal(|withdrawal| withdrawal.protected.retain(|id| !ids.contains(id)));
                if error.fault == Fault::Denied {
                    self.state(|state| state.protection.give_up());
                }
            }
            _ => {
                tracing::info!(group = ?self.name, instances = ?ids, "protecting instances from scale-in to cancel a request")
            }
        }
        result
    }

    async fn resize_during_withdrawal(&self, from: u32, to: u32) -> Result<(), AwsError> {
        self.update_withdrawal(|withdrawal| withdrawal.last_write = Instant::now());
        let result = self.set_desired_capacity(from, to).await;
        self.update_withdrawal(|withdrawal| withdrawal.last_write = Instant::now());
        result
    }

    async fn follow_up_withdrawal(&self) -> Result<(), CloudFailure> {
        let Some(withdrawal) = self.state(|state| state.withdrawal.clone()) else { return Ok(()) };
        let must_show_late_instances = withdrawal.last_write.elapsed() >= UNCONFIRMED_FOR;
        let (_, size) = self.read().await?;
        // Any surplus beyond the late instances is someone else's scale-down.
        let late = size.active().filter(|member| !withdrawal.known.contains(&member.instance.id)).count() as u32;
        let desired = size.active_count().min(size.desired.saturating_add(late));
        if desired > size.desired {
            if self.state(|state| state.writes.has_unconfirmed_write()) {
                return Err(refused(DESIRED_CAPACITY_UNKNOWN));
            }
            tracing::info!(group = ?self.name, desired, "keeping instances that came just as their request was cancelled");
            let result = self.resize_during_withdrawal(size.desired, desired).await;
            // AWS rejects it if the group's maximum has been lowered, and that must not keep the protection on for good.
            if !result.as_ref().is_err_and(AwsError::is_transient) {
                let ids = size.active().map(|member| member.instance.id.clone());
                self.update_withdrawal(|withdrawal| withdrawal.known.extend(ids));
            }
            return Ok(result?);
        }
        if must_show_late_instances {
            self.release(&withdrawal.protected, &size).await?;
            self.state(|state| state.withdrawal = None);
        }
        Ok(())
    }

    async fn release(&self, protected: &BTreeSet<Str>, size: &Size) -> Result<(), AwsError> {
        // One instance that has left would fail the whole call.
        let in_service = size.active().filter(|member| member.is_in_service).map(|member| &member.instance.id);
        let ids: Vec<Str> = in_service.filter(|id| protected.contains(*id)).cloned().collect();
        for batch in ids.chunks(MAX_INSTANCES_PER_CALL) {
            self.state(|state| state.last_release = Some(Instant::now()));
            self.set_protection(batch, false).await?;
            tracing::info!(group = ?self.name, instances = ?batch, "released instances from scale-in protection");
        }
        Ok(())
    }

    fn update_withdrawal(&self, update: impl FnOnce(&mut Withdrawal)) {
        self.state(|state| state.withdrawal.as_mut().map(update));
    }

    async fn set_protection(&self, ids: &[Str], is_protected: bool) -> Result<(), AwsError> {
        let clients = &self.aws.clients;
        let request = clients.writer.set_instance_protection().auto_scaling_group_name(self.name);
        let request = request.set_instance_ids(Some(ids.iter().map(Str::to_string).collect()));
        let request = request.protected_from_scale_in(is_protected);
        let attempt = || clients.call("autoscaling:SetInstanceProtection", request.clone().send());
        retry::idempotent(self.last_attempt_by, attempt).await?;
        Ok(())
    }
}
