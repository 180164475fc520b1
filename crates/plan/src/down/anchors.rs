//! Local data that ties a node down.

use super::Unremovable;
use crate::groups::RuleContext;
use bellows_model::{ObjectKey, PersistentVolume, Pod, PodRole, Str, UnremovableReason, keys};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Local data that ends with a node, by its owner's leave.
#[derive(Debug, Default)]
pub(super) struct Forfeits {
    pub ephemeral_volumes: BTreeSet<Str>,
    pub released_claims: Vec<ObjectKey>,
}

/// Whether a volume is a generic ephemeral one of these pods, which get fresh ones elsewhere.
pub(super) fn is_ephemeral_of(pods: &[Arc<Pod>], volume: &PersistentVolume, rules: RuleContext) -> bool {
    let Some(claim) = volume.claim.as_ref().and_then(|it| rules.snapshot.claims.get(&it.key)) else { return false };
    pods.iter().filter(|pod| pod.shape.role == PodRole::Workload).any(|pod| {
        claim.owner_uid.as_ref() == Some(&pod.uid)
            && pod.claim_keys().any(|(key, template)| template.is_some() && key == claim.key)
    })
}

/// What would be lost with a node, or the bound volume for whose sake it must stay.
pub(super) fn forfeits(
    node: &str,
    is_ephemeral: impl Fn(&PersistentVolume) -> bool,
    rules: RuleContext,
) -> Result<Forfeits, Unremovable> {
    let mut forfeits = Forfeits::default();
    for volume in rules.volumes.local_to(node) {
        let Some(claim) = rules.snapshot.claim_bound_to(volume) else { continue };
        let is_disposable = rules.snapshot.is_disposable(volume);
        if is_ephemeral(volume) {
            forfeits.ephemeral_volumes.insert(volume.name.clone());
        } else if is_disposable && rules.options.scale_down.release_disposable_volumes {
            forfeits.released_claims.push(claim.clone());
        } else {
            let mut message = format!("its local volume {} is bound to claim {claim}", volume.name);
            if is_disposable {
                message += &format!("; {} needs --release-disposable-volumes to take effect", keys::DISPOSABLE_DATA);
            }
            return Err((UnremovableReason::LocalVolume, message));
        }
    }
    Ok(forfeits)
}
