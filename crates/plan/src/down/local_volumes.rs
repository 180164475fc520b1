//! The bound local volumes of a node: which may be deleted with it, and which keep it.

use super::Cause;
use crate::groups::RuleContext;
use bellows_model::{ObjectKey, PersistentVolume, Pod, PodRole, Snapshot, Str};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Each bound local volume of one node is in exactly one of these lists.
#[derive(Debug, Default)]
pub(super) struct LocalVolumes {
    /// Generic ephemeral volumes, whose pods get new ones wherever they land.
    pub ephemeral: BTreeSet<Str>,
    /// The claims of volumes of a disposable class, under `--release-disposable-volumes`.
    pub released_claims: Vec<ObjectKey>,
    /// The others, whose data must not be lost.
    pub blockers: Vec<Cause>,
}

impl LocalVolumes {
    pub fn on(node: &str, is_ephemeral: impl Fn(&PersistentVolume) -> bool, rules: RuleContext) -> Self {
        let mut volumes = Self::default();
        for volume in rules.volumes.local_to(node) {
            let Some(claim) = rules.snapshot.claim_bound_to(volume) else { continue };
            let is_disposable = rules.snapshot.is_disposable(volume);
            if is_ephemeral(volume) {
                volumes.ephemeral.insert(volume.name.clone());
            } else if is_disposable && rules.options.scale_down.release_disposable_volumes {
                volumes.released_claims.push(claim.clone());
            } else {
                volumes.blockers.push(Cause::LocalVolume {
                    volume: volume.name.clone(),
                    claim: claim.clone(),
                    is_disposable,
                });
            }
        }
        volumes
    }
}

/// Whether `volume` backs a generic ephemeral volume of one of the workload pods among `pods`.
pub(super) fn is_ephemeral_volume_of(pods: &[Arc<Pod>], volume: &PersistentVolume, snapshot: &Snapshot) -> bool {
    let Some(reference) = &volume.claim else { return false };
    let Some(claim) = snapshot.claims.get(&reference.key) else { return false };
    pods.iter().filter(|pod| pod.shape.role == PodRole::Workload).any(|pod| {
        claim.owner_uid.as_ref() == Some(&pod.uid)
            && pod.claim_keys().any(|(key, template)| template.is_some() && key == claim.key)
    })
}
