//! Clears away failed launches, and empty groups that Bellows created.

use super::{CloudActuator, DeleteInstance, FinalCheck};
use crate::actuation::ActuationEvent;
use crate::tracker::{FailedInstance, FailedLaunches, launch_span};
use actix::prelude::*;
use bellows_cluster::live::{ClusterApi, ListScope};
use bellows_model::{
    Instance, InstanceState, Inventory, Kind, LaunchFailure, Node, NodesByInstance, Object, PodRole, Str,
};
use bellows_plan::disruption::DeletionResult;
use futures::FutureExt;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Failed instances are deleted in batches, and one list of all Nodes serves those whose turn comes within this
/// time. A Node that registers later is still not ready and has no pods when its instance is deleted.
const NODE_LIST_LIFETIME: Duration = Duration::from_millis(500);

impl CloudActuator {
    pub(super) fn clean_up_failed_launches(&mut self, ctx: &mut Context<Self>) {
        let Some(api) = self.api.clone() else { return };
        let nodes = Arc::new(LiveNodes { api, latest: Mutex::default() });
        for FailedLaunches { group, instances, decrease } in self.tracker.take_failed_launches(self.runtime.now()) {
            if decrease > 0 {
                self.decrease_target_size(group.clone(), decrease, ctx);
            }
            for failed in instances {
                self.delete_unregistered(group.clone(), failed, nodes.clone(), ctx);
            }
        }
    }

    fn decrease_target_size(&mut self, group: Str, count: u32, ctx: &mut Context<Self>) {
        tracing::info!(?group, count, "lowering the target size by launches that got no instance");
        let (cloud, name) = (self.cloud(), group.clone());
        let call = async move { cloud.call(cloud.provider.withdraw(&name, count)).await };
        let done = self.change_group(group.clone(), call, move |this, result| {
            if let Err(error) = result {
                let cause = error.to_string();
                tracing::warn!(?group, ?cause, "the target size may not have been lowered");
                this.peers.reporter.do_send(ActuationEvent::DecreaseFailed { group, cause });
            }
        });
        ctx.spawn(done);
    }

    fn delete_unregistered(
        &mut self,
        group: Str,
        failed: FailedInstance,
        nodes: Arc<LiveNodes>,
        ctx: &mut Context<Self>,
    ) {
        let span = launch_span(failed.launch);
        let instance = failed.instance.id.clone();
        span.in_scope(|| tracing::info!(?group, ?instance, "deleting an instance that never became a node"));
        let check: FinalCheck =
            Box::new(move || confirm_unregistered(nodes.clone(), failed.instance.clone(), failed.failure).boxed());
        let deletion = self.delete_instance(DeleteInstance { group, instance: instance.clone(), check }, ctx);
        ctx.spawn(deletion.map(move |result, this, _| {
            let _entered = span.enter();
            let cause = match result {
                DeletionResult::Accepted => {
                    this.unregistered_deletions.insert(instance);
                    return;
                }
                DeletionResult::NotSent(cause) => {
                    return tracing::warn!(?instance, ?cause, "leaving an instance that never became a node");
                }
                DeletionResult::Unknown(cause) => {
                    this.unregistered_deletions.insert(instance.clone());
                    format!("it may or may not have been deleted: {cause}")
                }
                DeletionResult::Refused { cause, .. } => cause,
            };
            tracing::warn!(?instance, ?cause, "the deletion of an instance that never became a node failed");
            this.peers.reporter.do_send(ActuationEvent::UnregisteredNotDeleted { instance, cause });
        }));
    }

    pub(super) fn report_deleted_unregistered(&mut self, inventory: &Inventory) {
        self.unregistered_deletions.retain(|id| {
            let mut instances = inventory.groups.iter().flat_map(|group| &group.instances);
            let is_listed = instances.any(|instance| instance.id == *id && instance.state != InstanceState::Deleting);
            if !is_listed {
                self.peers.reporter.do_send(ActuationEvent::UnregisteredDeleted { instance: id.clone() });
            }
            is_listed
        });
    }
}

/// Lists of all Nodes, straight from the API server.
struct LiveNodes {
    api: Arc<dyn ClusterApi>,
    latest: Mutex<Option<(Instant, NodeList)>>,
}

type NodeList = Arc<Vec<Arc<Node>>>;

impl LiveNodes {
    async fn list(&self) -> Result<NodeList, String> {
        let mut latest = self.latest.lock().await;
        if let Some((listed_at, nodes)) = &*latest
            && listed_at.elapsed() < NODE_LIST_LIFETIME
        {
            return Ok(nodes.clone());
        }
        let mut nodes = Vec::new();
        for object in self.api.list(&ListScope::all(Kind::Node)).await.map_err(|error| error.to_string())? {
            if let Object::Node(node) = object {
                nodes.push(Arc::new(node));
            }
        }
        Ok(latest.insert((Instant::now(), Arc::new(nodes))).1.clone())
    }
}

/// The instance is deleted without a drain, so the API server itself has to say that it has no Node.
async fn confirm_unregistered(live: Arc<LiveNodes>, instance: Instance, failure: LaunchFailure) -> Result<(), String> {
    let nodes = live.list().await?;
    if let Some(node) = NodesByInstance::new(nodes.iter()).node_of(&instance) {
        return Err(format!("it has registered as node {}", node.name));
    }
    let may_be_running_unmatched = failure == LaunchFailure::TimedOut && instance.node.is_none();
    if !may_be_running_unmatched {
        return Ok(());
    }
    for node in nodes.iter().filter(|node| node.provider_id.is_empty()) {
        let pods = live.api.list(&ListScope::pods_on(&node.name)).await.map_err(|error| error.to_string())?;
        if pods.iter().any(|object| matches!(object, Object::Pod(pod) if pod.shape.role == PodRole::Workload)) {
            return Err(format!("node {} runs pods and has no spec.providerID, so it may be this instance", node.name));
        }
    }
    Ok(())
}

/// Delete these groups, which Bellows created and the plan finds empty.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct DeleteGroups(pub Vec<Str>);

impl Handler<DeleteGroups> for CloudActuator {
    type Result = ();

    fn handle(&mut self, DeleteGroups(groups): DeleteGroups, ctx: &mut Context<Self>) {
        if self.api.is_none() || self.polling.failure.is_some() {
            return;
        }
        for group in groups {
            if !self.tracker.begin_group_deletion(&group, self.runtime.now()) {
                continue;
            }
            tracing::info!(?group, "deleting an empty group that Bellows created");
            let (cloud, name) = (self.cloud(), group.clone());
            let call = async move { cloud.call(cloud.provider.delete_group(&name)).await };
            let done = self.change_group(group.clone(), call, move |this, result| match result {
                Ok(()) => this.peers.reporter.do_send(ActuationEvent::GroupDeleted),
                Err(error) => {
                    tracing::warn!(?group, cause = ?error.to_string(), "an empty group may not have been deleted");
                    this.tracker.cancel_group_deletion(&group);
                }
            });
            ctx.spawn(done);
            self.publish();
        }
    }
}
