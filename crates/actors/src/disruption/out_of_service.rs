//! Sets the out-of-service taint on a node whose instance has terminated, so that Kubernetes deletes its pods and detaches
//! their volumes at once.
//!
//! On an instance that still ran, that could give a volume two writers. So it takes both a kubelet that has stopped
//! answering and a fresh word from the cloud that the instance has ended for good. The taint is never lifted.

use super::DisruptionController;
use crate::actuation::{ActuationEvent, NodeRef};
use crate::actuator::{CloudActuator, ReadPowerStates};
use crate::cache::{ClusterCache, GetClusterView};
use actix::prelude::*;
use bellows_cluster::live::{ClusterApi, NodeEdit};
use bellows_model::{Node, PodRole, PowerState, Snapshot, Timestamp, keys};
use std::sync::Arc;
use std::time::Duration;

/// A cloud controller deletes such a Node within about five seconds of its turning unready, and its volumes then stay
/// attached for six minutes. The cloud is asked only while some node is unready.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// For while the cloud cannot or may not be asked.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(15);

impl DisruptionController {
    pub(super) fn taint_terminated_nodes(&mut self, ctx: &mut Context<Self>) {
        let Some(checker) = &self.checker else { return };
        if !self.policy.options.maintenance.taints_terminated_nodes || self.is_shutting_down {
            return;
        }
        let (cache, actuator) = (self.peers.cache.clone(), self.peers.actuator.clone());
        let tainting = taint_terminated(cache, actuator, checker.api.clone(), self.runtime.now());
        ctx.spawn(tainting.into_actor(self).map(|tainted, this, ctx| {
            ctx.run_later(if tainted.is_some() { CHECK_INTERVAL } else { RETRY_AFTER_FAILURE }, Self::taint_terminated_nodes);
            for node in tainted.into_iter().flatten() {
                tracing::info!(node = ?node.name, "set the out-of-service taint, since the node's instance has terminated");
                this.peers.reporter.do_send(ActuationEvent::OutOfServiceTaintSet { node });
            }
        }));
    }
}

/// Returns the nodes that it has tainted, or `None` if the cloud did not answer.
async fn taint_terminated(
    cache: Addr<ClusterCache>,
    actuator: Addr<CloudActuator>,
    api: Arc<dyn ClusterApi>,
    now: Timestamp,
) -> Option<Vec<NodeRef>> {
    let cluster = cache.send(GetClusterView).await.ok()?;
    let nodes = cluster.snapshot.nodes.values().filter(|node| may_need_taint(node, &cluster.snapshot));
    let nodes: Vec<Arc<Node>> = nodes.cloned().collect();
    let is_stale = cluster.stale_reason.is_some();
    drop(cluster);
    if nodes.is_empty() || is_stale {
        return Some(Vec::new());
    }
    let provider_ids = nodes.iter().map(|node| node.provider_id.clone()).collect();
    let states = actuator.send(ReadPowerStates(provider_ids)).await.ok()??;
    let mut tainted = Vec::new();
    for node in nodes.iter().filter(|node| states.get(&node.provider_id) == Some(&PowerState::Terminated)) {
        match api.edit_node(&node.name, &node.uid, NodeEdit::MarkOutOfService { at: now }).await {
            Ok(()) => tainted.push(NodeRef { name: node.name.clone(), uid: node.uid.clone() }),
            Err(error) => {
                tracing::warn!(node = ?node.name, cause = ?error.to_string(), "the out-of-service taint was not set")
            }
        }
    }
    Some(tainted)
}

/// A node that is in no group counts too, since a group stops listing an instance once that has terminated.
fn may_need_taint(node: &Node, snapshot: &Snapshot) -> bool {
    let has_workload = || snapshot.pods_on(&node.name).iter().any(|pod| pod.shape.role == PodRole::Workload);
    let has_volume = || snapshot.attachments.values().any(|attachment| attachment.node == node.name);
    node.is_kubelet_unready()
        && !node.provider_id.is_empty()
        && !node.has_taint(keys::OUT_OF_SERVICE_TAINT)
        && (has_workload() || has_volume())
}
