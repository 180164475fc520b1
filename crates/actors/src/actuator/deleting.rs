//! Deletes one instance, with a last check at the moment when the provider is ready to send the request.

use super::{CloudActuator, FencedCloud, no_answer_within};
use crate::lease::LeaseGuard;
use crate::tracker::MinSize;
use actix::prelude::*;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudFailure, Precondition};
use bellows_model::Str;
use bellows_plan::disruption::DeletionResult;
use futures::future::BoxFuture;
use std::sync::{Mutex, PoisonError};
use tokio::sync::Notify;

/// Checks against the API server that the instance may still be deleted. `Err` says why not.
pub(crate) type FinalCheck = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

#[derive(Message)]
#[rtype("DeletionResult")]
pub(crate) struct DeleteInstance {
    pub group: Str,
    pub instance: Str,
    pub min_size: MinSize,
    pub check: FinalCheck,
}

impl Handler<DeleteInstance> for CloudActuator {
    type Result = ResponseActFuture<Self, DeletionResult>;

    fn handle(&mut self, request: DeleteInstance, ctx: &mut Context<Self>) -> Self::Result {
        let hooks = self.tracker.open_hooks(self.runtime.now());
        match hooks.into_iter().find(|hook| hook.instance.id == request.instance && self.api.is_some()) {
            Some(hook) => self.complete_hook(hook, request.check),
            None => self.delete_instance(request, ctx),
        }
    }
}

impl CloudActuator {
    pub(super) fn delete_instance(
        &mut self,
        request: DeleteInstance,
        ctx: &mut Context<Self>,
    ) -> ResponseActFuture<Self, DeletionResult> {
        let (group, instance) = (request.group.clone(), request.instance.clone());
        let guard = DeletionGuard {
            request,
            actuator: ctx.address(),
            lease: self.peers.lease.clone(),
            turn_has_come: Notify::new(),
            failure: Mutex::default(),
        };
        self.change_group(group.clone(), delete(self.cloud(), guard), move |this, result| {
            let may_have_happened = matches!(result, DeletionResult::Accepted | DeletionResult::Unknown(_));
            let was_sent = this.tracker.end_deletion(&group, &instance, may_have_happened, this.runtime.now());
            match result {
                DeletionResult::Unknown(cause) if !was_sent => DeletionResult::NotSent(cause),
                other => other,
            }
        })
    }
}

async fn delete(cloud: FencedCloud, guard: DeletionGuard) -> DeletionResult {
    let deadline = cloud.provider.deadline();
    // The wait for the provider's turn does not count: each call ahead of this one has a deadline of its own.
    let timeout = async {
        guard.turn_has_come.notified().await;
        tokio::time::sleep(deadline).await;
    };
    let DeleteInstance { group, instance, min_size, .. } = &guard.request;
    let deletion = match min_size {
        MinSize::Respect => cloud.provider.delete_instance(group, instance, &guard),
        MinSize::Ignore => cloud.provider.force_delete_instance(group, instance, &guard),
    };
    let result = tokio::select! {
        biased;
        result = deletion => result,
        () = timeout => Err(no_answer_within(deadline).into()),
    };
    let failed_check = guard.failure.into_inner().unwrap_or_else(PoisonError::into_inner);
    match (result, failed_check) {
        (Ok(()), _) => DeletionResult::Accepted,
        (Err(CloudFailure { error: CloudError::Unknown(cause), .. }), _) => DeletionResult::Unknown(cause),
        (Err(_), Some(cause)) => DeletionResult::NotSent(cause),
        (Err(CloudFailure { kind, error }), None) => DeletionResult::Refused { kind, cause: error.to_string() },
    }
}

/// The provider runs this once its turn has come, and sends the request straight after.
struct DeletionGuard {
    request: DeleteInstance,
    actuator: Addr<CloudActuator>,
    lease: LeaseGuard,
    turn_has_come: Notify,
    /// Why the latest check failed. It tells that apart from a refusal by the cloud.
    failure: Mutex<Option<String>>,
}

impl DeletionGuard {
    /// The slow check comes first, so that the group's size and the Lease are judged at the last moment.
    async fn run_checks(&self) -> Result<(), String> {
        (self.request.check)().await?;
        let DeleteInstance { group, instance, min_size, .. } = &self.request;
        let begin = BeginDeletion { group: group.clone(), instance: instance.clone(), min_size: *min_size };
        self.actuator.send(begin).await.map_err(|error| error.to_string())??;
        if self.lease.is_held() { Ok(()) } else { Err(LeaseGuard::LOST.into()) }
    }
}

#[async_trait]
impl Precondition for DeletionGuard {
    async fn check(&self) -> Result<(), String> {
        self.turn_has_come.notify_one();
        let result = self.run_checks().await;
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = result.clone().err();
        result
    }
}

#[derive(Message)]
#[rtype("Result<(), String>")]
struct BeginDeletion {
    group: Str,
    instance: Str,
    min_size: MinSize,
}

impl Handler<BeginDeletion> for CloudActuator {
    type Result = Result<(), String>;

    fn handle(&mut self, deletion: BeginDeletion, _: &mut Context<Self>) -> Self::Result {
        if self.api.is_none() {
            return Err("Bellows is shutting down".into());
        }
        if let Some(failure) = &self.polling.failure {
            return Err(failure.clone());
        }
        self.tracker.begin_deletion(&deletion.group, &deletion.instance, deletion.min_size)?;
        self.publish();
        Ok(())
    }
}
