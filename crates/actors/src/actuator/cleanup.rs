//! Clears away failed launches, and empty groups that Bellows created.

use super::{CloudActuator, DeleteInstance, FinalCheck};
use crate::actuation::ActuationEvent;
use crate::cache::{ClusterCache, GetClusterView};
use crate::tracker::{FailedInstance, FailedLaunches, launch_span};
use actix::prelude::*;
use bellows_cluster::live::{ClusterApi, ListScope};
use bellows_model::{
    Instance, InstanceState, Inventory, Kind, LaunchFailure, Node, NodesByInstance, Object, Phase, Pod, PodRole, Str,
    Timestamp,
};
use bellows_plan::disruption::DeletionResult;
use futures::FutureExt;
use std::sync::Arc;
use tokio::sync::OnceCell;

impl CloudActuator {
    pub(super) fn clean_up_failed_launches(&mut self, ctx: &mut Context<Self>) {
        let Some(api) = self.api.clone() else { return };
        let nodes = NodeSources::new(api, self.peers.cache.clone());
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
        nodes: Arc<NodeSources>,
        ctx: &mut Context<Self>,
    ) {
        let span = launch_span(failed.launch);
        let (instance, min_size) = (failed.instance.id.clone(), failed.min_size);
        span.in_scope(|| tracing::info!(?group, ?instance, "deleting an instance that never became a node"));
        let check: FinalCheck =
            Box::new(move || confirm_unregistered(nodes.clone(), failed.instance.clone(), failed.failure).boxed());
        let deletion = self.delete_instance(DeleteInstance { group, instance: instance.clone(), min_size, check }, ctx);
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

/// Where one batch of cleanups looks for Nodes.
pub(super) struct NodeSources {
    api: Arc<dyn ClusterApi>,
    cache: Addr<ClusterCache>,
    /// All Nodes, straight from the API server. It is large, so it is listed once for the whole batch.
    listed: OnceCell<Vec<Arc<Node>>>,
}

impl NodeSources {
    pub fn new(api: Arc<dyn ClusterApi>, cache: Addr<ClusterCache>) -> Arc<Self> {
        Arc::new(Self { api, cache, listed: OnceCell::new() })
    }

    /// `Err` unless the instance has no Node, or one on which no workload pod runs.
    pub async fn confirm_empty(self: Arc<Self>, instance: Instance, now: Timestamp) -> Result<(), String> {
        let nodes = self.all().await?;
        let Some(node) = NodesByInstance::new(nodes.iter()).node_of(&instance).cloned() else { return Ok(()) };
        if self.workload_pods(&node).await?.iter().any(|pod| pod.may_still_run(node.ready, now)) {
            return Err(format!("node {} still runs pods", node.name));
        }
        Ok(())
    }

    async fn workload_pods(&self, node: &Node) -> Result<Vec<Pod>, String> {
        let objects = self.api.list(&ListScope::pods_on(&node.name)).await.map_err(|error| error.to_string())?;
        let pods = objects.into_iter().filter_map(|object| match object {
            Object::Pod(pod) if pod.shape.role == PodRole::Workload && pod.phase != Phase::Finished => Some(pod),
            _ => None,
        });
        Ok(pods.collect())
    }

    /// The list shows what a lagging watch would hide, and the cache what has registered since the list.
    async fn all(&self) -> Result<Vec<Arc<Node>>, String> {
        let mut nodes = self.listed.get_or_try_init(|| self.list()).await?.clone();
        let cached = self.cache.send(GetClusterView).await.map_err(|error| error.to_string())?;
        if let Some(reason) = cached.stale_reason {
            return Err(reason);
        }
        nodes.extend(cached.snapshot.nodes.values().cloned());
        Ok(nodes)
    }

    async fn list(&self) -> Result<Vec<Arc<Node>>, String> {
        let mut nodes = Vec::new();
        for object in self.api.list(&ListScope::all(Kind::Node)).await.map_err(|error| error.to_string())? {
            if let Object::Node(node) = object {
                nodes.push(Arc::new(node));
            }
        }
        Ok(nodes)
    }
}

/// The instance is deleted without a drain, so the API server itself has to say that it has no Node.
async fn confirm_unregistered(
    sources: Arc<NodeSources>,
    instance: Instance,
    failure: LaunchFailure,
) -> Result<(), String> {
    let nodes = sources.all().await?;
    if let Some(node) = NodesByInstance::new(nodes.iter()).node_of(&instance) {
        return Err(format!("it has registered as node {}", node.name));
    }
    let may_be_running_unmatched = failure == LaunchFailure::TimedOut && instance.node.is_none();
    if !may_be_running_unmatched {
        return Ok(());
    }
    for node in nodes.iter().filter(|node| node.provider_id.is_empty()) {
        if !sources.workload_pods(node).await?.is_empty() {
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
