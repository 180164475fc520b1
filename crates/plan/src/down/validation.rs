//! Checks that a node which is being removed may still go, and says what its drain has left to do.

use super::blockers::{BindingsByNode, drain_blockers};
use super::budgets::Budgets;
use super::drain_rules::must_evict;
use super::local_volumes::LocalVolumes;
use super::{Cause, Removal};
use crate::Options;
use crate::groups::{NodePools, RuleContext};
use bellows_fit::{VolumeIndex, binding_in_progress};
use bellows_model::{
    Node, PersistentVolume, PersistentVolumeClaim, Pod, PodRole, Snapshot, Str, Timestamp, VolumePhase, keys,
};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What is left to do before a node's instance may be deleted.
#[derive(Debug, Default)]
pub struct DrainStatus {
    /// Workload pods that are still on the node, whether or not they have been evicted.
    pub pods: Vec<Arc<Pod>>,
    /// DaemonSet pods that are not terminating, and that a drain may evict.
    pub daemons: Vec<Arc<Pod>>,
    /// DaemonSet pods that are terminating.
    pub stopping_daemons: Vec<Arc<Pod>>,
    /// Attached volumes that no remaining pod uses, and so will be detached.
    pub detaching: usize,
    /// The node has a `delay-deletion` annotation.
    pub deletion_delayed: bool,
    pub node_ready: bool,
    /// A load balancer may still send it connections.
    pub may_carry_traffic: bool,
    /// Claims of disposable local volumes, to be deleted with the node.
    pub claims_to_release: Vec<Arc<PersistentVolumeClaim>>,
    /// Local volumes that hold no data worth keeping, and will be of no use without the node.
    pub volumes_left_behind: Vec<Arc<PersistentVolume>>,
}

/// Checks everything that can keep a node under disruption. `Err` gives the reason why it must be rolled back.
pub fn validate_removal(
    snapshot: &Snapshot,
    removal: &Removal,
    options: &Options,
    now: Timestamp,
) -> Result<DrainStatus, String> {
    let mut status = drain_progress(snapshot, removal, now)?;

    // The plan also knew the per-node keys that only a comparison of a group's nodes shows.
    let mut per_node_keys = bellows_fit::per_node_keys(snapshot, std::iter::empty());
    per_node_keys.extend(removal.per_node_keys.iter().cloned());
    let index = VolumeIndex::new(snapshot, per_node_keys);
    let bindings =
        BindingsByNode::new(snapshot.unbound_pods.values().flat_map(|pod| binding_in_progress(snapshot, &index, pod)));
    let budgets = Budgets::new(snapshot, &BTreeSet::new());
    // Only utilization reads them, and a drain that has begun does not depend on that.
    let pools = NodePools::default();
    let rules = RuleContext::new(snapshot, &index, &pools, options, now);
    let is_ephemeral = |volume: &PersistentVolume| removal.ephemeral_volumes.contains(&volume.name);
    let volumes = LocalVolumes::on(&removal.node, is_ephemeral, rules);
    if let Some(cause) = drain_blockers(&removal.node, &volumes, &bindings, &budgets, rules).next() {
        return Err(cause.to_string());
    }

    for key in &volumes.released_claims {
        let Some(claim) = snapshot.claims.get(key) else { continue };
        // A claim that was deleted and made anew has the same name, and its data is elsewhere.
        if index.local_to(&removal.node).any(|volume| claim.volume.as_ref() == Some(&volume.name)) {
            status.claims_to_release.push(claim.clone());
        }
    }
    for volume in index.local_to(&removal.node) {
        let is_unused = volume.phase == VolumePhase::Available && volume.claim.is_none();
        if is_unused || is_ephemeral(volume) || snapshot.is_disposable(volume) {
            status.volumes_left_behind.push(volume.clone());
        }
    }
    Ok(status)
}

/// How far a drain has come. It builds no index, so it is cheap enough to poll, but it does not show that the node
/// may be deleted: it sees no binding in flight, local volume or drain rule, and leaves `claims_to_release` and
/// `volumes_left_behind` empty.
///
/// `Err` says that the Node is gone, has lost its taint, has opted out, or has a pod that the plan did not know.
pub fn drain_progress(snapshot: &Snapshot, removal: &Removal, now: Timestamp) -> Result<DrainStatus, String> {
    let node = snapshot.nodes.get(&removal.node).filter(|node| node.uid == removal.uid).ok_or("the Node is gone")?;
    if !node.has_taint(keys::DELETION_TAINT) {
        return Err("someone removed its taint".into());
    }
    if node.scale_down_disabled {
        return Err(Cause::OptedOut.to_string());
    }
    let mut status = DrainStatus {
        detaching: count_detaching(snapshot, &node.name),
        deletion_delayed: node.deletion_delayed,
        node_ready: node.ready,
        may_carry_traffic: node.ready && !snapshot.load_balancers.is_empty(),
        ..DrainStatus::default()
    };
    for pod in snapshot.pods_on(&node.name) {
        if must_evict(pod, now) {
            if removal.pods.get(&pod.key) != Some(&pod.uid) {
                return Err(format!("pod {} has landed on it", pod.key));
            }
            status.pods.push(pod.clone());
        } else if pod.shape.role == PodRole::Daemon {
            match pod.deletion {
                None if would_return_with_new_claim(pod, node) => {}
                None => status.daemons.push(pod.clone()),
                Some(_) => status.stopping_daemons.push(pod.clone()),
            }
        }
    }
    Ok(status)
}

/// Whether a DaemonSet would replace the evicted pod on the tainted node, with a claim that selects that node or is
/// allocated for it. That is binding evidence, and would roll back every removal.
fn would_return_with_new_claim(pod: &Pod, node: &Node) -> bool {
    (!pod.shape.ephemeral_volumes.is_empty() || !pod.device_claims.is_empty())
        && pod.shape.node_rules.untolerated(node).is_none()
}

/// The node's attachments whose volume none of its pods uses.
fn count_detaching(snapshot: &Snapshot, node: &Str) -> usize {
    let claim_keys = snapshot.pods_on(node).iter().flat_map(|pod| pod.claim_keys());
    let in_use: Vec<&Str> = claim_keys.filter_map(|(key, _)| snapshot.claims.get(&key)?.volume.as_ref()).collect();
    let attachments = snapshot.attachments.values().filter(|attachment| attachment.node == *node);
    attachments.filter(|attachment| attachment.volume.as_ref().is_none_or(|volume| !in_use.contains(&volume))).count()
}
