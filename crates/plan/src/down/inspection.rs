//! Judges a node that is being removed against freshly read state.

use super::Removal;
use super::anchors::forfeits;
use super::budgets::Budgets;
use super::candidates::OPTED_OUT;
use super::drain_rules::{first_blocker, must_leave};
use crate::Options;
use crate::groups::RuleContext;
use bellows_fit::{VolumeIndex, binding_in_progress, per_node_keys};
use bellows_model::{PersistentVolume, PersistentVolumeClaim, Pod, PodRole, Snapshot, Timestamp, VolumePhase, keys};
use std::sync::Arc;

/// What is left to do before a node's machine may be deleted.
#[derive(Debug, Default)]
pub struct DrainStatus {
    /// Pods that must go first, evicted already or not.
    pub pods: Vec<Arc<Pod>>,
    pub daemons: Vec<Arc<Pod>>,
    pub stopping_daemons: Vec<Arc<Pod>>,
    /// Attached volumes that no remaining pod uses, and so will be detached.
    pub detaching: usize,
    pub deletion_delayed: bool,
    pub node_ready: bool,
    pub may_carry_traffic: bool,
    /// Claims of disposable data.
    pub claims_to_release: Vec<Arc<PersistentVolumeClaim>>,
    /// Local volumes that hold nobody's data, and will be of no use without the node.
    pub volumes_left_behind: Vec<Arc<PersistentVolume>>,
}

/// `Err` gives the reason why the removal must be undone.
pub fn validate_removal(
    snapshot: &Snapshot,
    removal: &Removal,
    options: &Options,
    now: Timestamp,
) -> Result<DrainStatus, String> {
    let name = &removal.node;
    let node = snapshot.nodes.get(name).filter(|node| node.uid == removal.uid).ok_or("the Node is gone")?;
    if !node.has_taint(keys::DELETION_TAINT) {
        return Err("someone removed its taint".into());
    }
    if node.scale_down_disabled {
        return Err(OPTED_OUT.into());
    }
    let mut keys = per_node_keys(snapshot, std::iter::empty());
    keys.extend(removal.per_node_keys.iter().cloned());
    let volumes = VolumeIndex::new(snapshot, keys);
    let rules = RuleContext::new(snapshot, &volumes, options, now);

    let mut bindings = snapshot.unbound_pods.values().flat_map(|pod| binding_in_progress(snapshot, &volumes, pod));
    if let Some(binding) = bindings.find(|binding| binding.node == *name) {
        return Err(binding.to_string());
    }
    let on_node = snapshot.pods_on(name);
    let pods: Vec<Arc<Pod>> = on_node.iter().filter(|pod| must_leave(pod, rules)).cloned().collect();
    if let Some(newcomer) = pods.iter().find(|pod| removal.pods.get(&pod.key) != Some(&pod.uid)) {
        return Err(format!("pod {} has landed on it", newcomer.key));
    }
    // What is terminating is past saving, whatever has become of its owner since.
    let running: Vec<Arc<Pod>> = on_node.iter().filter(|pod| pod.deletion.is_none()).cloned().collect();
    if let Some((_, blocker)) = first_blocker(&running, &Budgets::new(snapshot), rules) {
        return Err(blocker);
    }
    let is_ephemeral = |volume: &PersistentVolume| removal.ephemeral_volumes.contains(&volume.name);
    let forfeits = forfeits(name, is_ephemeral, rules).map_err(|(_, message)| message)?;

    let claims = on_node.iter().flat_map(|pod| pod.claim_keys()).filter_map(|(key, _)| snapshot.claims.get(&key));
    let in_use: Vec<_> = claims.filter_map(|claim| claim.volume.as_ref()).collect();
    let attached = snapshot.attachments.values().filter(|attachment| attachment.node == *name);
    let is_litter = |volume: &&Arc<PersistentVolume>| {
        snapshot.is_disposable(volume)
            || is_ephemeral(volume)
            || (volume.phase == VolumePhase::Available && volume.claim.is_none())
    };
    let still_bound =
        |claim: &&Arc<PersistentVolumeClaim>| volumes.local_to(name).any(|it| claim.volume.as_ref() == Some(&it.name));
    Ok(DrainStatus {
        pods,
        daemons: running.into_iter().filter(|pod| pod.shape.role == PodRole::Daemon).collect(),
        stopping_daemons: on_node
            .iter()
            .filter(|pod| pod.shape.role == PodRole::Daemon && pod.deletion.is_some())
            .cloned()
            .collect(),
        detaching: attached.filter(|it| it.volume.as_ref().is_none_or(|volume| !in_use.contains(&volume))).count(),
        deletion_delayed: node.deletion_delayed,
        node_ready: node.ready,
        may_carry_traffic: node.ready && !snapshot.load_balancers.is_empty(),
        claims_to_release: forfeits
            .released_claims
            .iter()
            .filter_map(|key| snapshot.claims.get(key))
            .filter(still_bound)
            .cloned()
            .collect(),
        volumes_left_behind: volumes.local_to(name).filter(is_litter).cloned().collect(),
    })
}
