//! Completes Bellows' lifecycle hook for an instance that the cloud is terminating. That ends the instance, so like a
//! deletion it comes straight after a check against the API server.

use super::cleanup::NodeSources;
use super::{CloudActuator, FinalCheck};
use crate::actuation::OptionalCall;
use crate::tracker::OpenHook;
use actix::prelude::*;
use bellows_cloud::CloudError;
use bellows_model::{CloudErrorKind, NodesByInstance, Snapshot};
use bellows_plan::disruption::DeletionResult;
use futures::FutureExt;

impl CloudActuator {
    /// For the instances that need no drain: Bellows has deleted them itself, or they have no Node.
    pub(super) fn complete_hooks_without_drain(&mut self, snapshot: &Snapshot, ctx: &mut Context<Self>) {
        let hooks = self.tracker.open_hooks(self.runtime.now());
        let Some(api) = self.api.clone().filter(|_| !hooks.is_empty()) else { return };
        let nodes = NodesByInstance::new(snapshot.nodes.values());
        let sources = NodeSources::new(api, self.peers.cache.clone());
        for hook in hooks {
            let id = hook.instance.id.clone();
            if (hook.is_own_deletion || nodes.node_of(&hook.instance).is_none())
                && self.hooks_in_flight.insert(id.clone())
            {
                let (sources, instance, now) = (sources.clone(), hook.instance.clone(), self.runtime.now());
                let check: FinalCheck = Box::new(move || sources.clone().confirm_empty(instance.clone(), now).boxed());
                ctx.spawn(self.complete_hook(hook, check).map(move |_, this, _| {
                    this.hooks_in_flight.remove(&id);
                }));
            }
        }
    }

    pub(super) fn complete_hook(&self, hook: OpenHook, check: FinalCheck) -> ResponseActFuture<Self, DeletionResult> {
        let (cloud, group, id) = (self.cloud(), hook.listed.group.clone(), hook.instance.id.clone());
        let call = async move {
            check().await?;
            Ok(cloud.call(cloud.provider.complete_lifecycle_hook(&group, &id)).await)
        };
        Box::pin(call.into_actor(self).map(move |checked, this, _| {
            let result = match checked {
                Ok(result) => result,
                Err(cause) => return DeletionResult::NotSent(cause),
            };
            this.record_optional_call(OptionalCall::CompleteLifecycleHook, result.clone());
            match result {
                Ok(()) => {
                    tracing::info!(instance = ?hook.instance.id, "completed a lifecycle hook");
                    this.tracker.close_notice(hook.listed);
                    this.publish();
                    DeletionResult::Accepted
                }
                Err(CloudError::Unknown(cause)) => DeletionResult::Unknown(cause),
                Err(CloudError::Refused(cause)) => DeletionResult::Refused { kind: CloudErrorKind::Other, cause },
            }
        }))
    }
}
