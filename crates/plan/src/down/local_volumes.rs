//! The bound local volumes of a node: which may be deleted with it, and which keep it.

use super::Cause;
use crate::groups::RuleContext;
use bellows_model::{ObjectKey, PersistentVolume, Snapshot, Str};
use std::collections::BTreeSet;

/// Each bound local volume of one node is in exactly one of these lists.
#[derive(Debug, Default)]
pub(super) struct LocalVolumes {
    /// Generic ephemeral volumes, which end with their pods.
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

/// Whether `volume` backs a generic ephemeral volume of a pod that runs on `node` or has finished. Such a volume is
/// never mounted again once its pod has stopped.
pub(super) fn is_ephemeral_volume_on(node: &str, volume: &PersistentVolume, snapshot: &Snapshot) -> bool {
    let Some(reference) = &volume.claim else { return false };
    let Some(claim) = snapshot.claims.get(&reference.key) else { return false };
    let Some(owner_uid) = &claim.owner_uid else { return false };
    // Such a claim is named `POD-VOLUME`, and either part may have dashes of its own.
    let ObjectKey { namespace, name } = &claim.key;
    let possible_owners = name.match_indices('-').map(|(dash, _)| ObjectKey::new(namespace.clone(), &name[..dash]));
    let finished = possible_owners.filter_map(|owner| snapshot.finished_pods.get(&owner));
    snapshot.pods_on(node).iter().chain(finished).any(|pod| {
        pod.uid == *owner_uid && pod.claim_keys().any(|(key, template)| template.is_some() && key == claim.key)
    })
}
