//! Resolves a pod's claims into what it needs from a node.

use crate::VolumeIndex;
use crate::matching::can_bind_reserved;
use bellows_model::{
    AccessMode, ClaimSpec, DiskId, ObjectKey, PersistentVolume, PersistentVolumeClaim, Pod, Snapshot, StorageClass,
    Str, UnschedulableReason,
};
use std::sync::Arc;

/// How a pod comes to need a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodOrigin {
    Pending,
    /// Pending, and its unbound `Immediate` claims will be provisioned wherever it goes.
    FirstOfItsDriver,
    /// The replacement of an evicted pod: it keeps its claims and gets fresh ephemeral volumes.
    Moved {
        /// Local claims of a disposable class are made anew too.
        releasing_disposable: bool,
    },
}

impl PodOrigin {
    pub(crate) fn is_moved(self) -> bool {
        matches!(self, Self::Moved { .. })
    }
}

/// Why no node at all can take a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PreFilterFailure {
    pub code: UnschedulableReason,
    pub message: String,
}

/// What a pod's volumes need from its node.
#[derive(Debug, Default)]
pub(crate) struct VolumeNeeds {
    pub bound: Vec<BoundClaim>,
    /// Smallest request first, which is how the scheduler matches them.
    pub unbound: Vec<UnboundClaim>,
    /// What counts against attach limits, sorted and without repeats.
    pub disks: Vec<DiskId>,
    /// Its claims that are `ReadWriteOncePod`.
    pub single_pod_claims: Vec<ObjectKey>,
    /// Its scheduler profile disables VolumeZone.
    pub ignores_zone_labels: bool,
}

#[derive(Debug)]
pub(crate) struct BoundClaim {
    pub key: ObjectKey,
    pub volume: Arc<PersistentVolume>,
    /// It belongs to a generic ephemeral volume.
    pub ephemeral: bool,
}

#[derive(Debug)]
pub(crate) struct UnboundClaim {
    pub key: ObjectKey,
    pub spec: Arc<ClaimSpec>,
    pub class: Arc<StorageClass>,
    pub driver: Str,
    pub selected_node: Option<Str>,
    /// A volume whose `claimRef` already names the claim.
    pub reserved: Option<Arc<PersistentVolume>>,
}

fn fail<T>(code: UnschedulableReason, message: String) -> Result<T, PreFilterFailure> {
    Err(PreFilterFailure { code, message })
}

pub(crate) struct ClaimResolver<'a> {
    pub snapshot: &'a Snapshot,
    pub volumes: &'a VolumeIndex,
}

impl ClaimResolver<'_> {
    pub fn needs(&self, pod: &Pod, origin: PodOrigin) -> Result<VolumeNeeds, PreFilterFailure> {
        let mut needs = VolumeNeeds::default();
        let mut claims: Vec<_> = pod.claim_keys().collect();
        claims.sort_by(|a, b| a.0.cmp(&b.0));
        claims.dedup_by(|a, b| a.0 == b.0);
        let mut failures = Vec::new();
        for (key, template) in claims {
            if let Err(failure) = self.add_claim(&mut needs, pod, origin, key, template) {
                failures.push(failure);
            }
        }
        // An unbound claim may yet bind by itself, so any other failure is the one to report.
        if let Some(failure) =
            failures.into_iter().min_by_key(|failure| failure.code == UnschedulableReason::ClaimUnbound)
        {
            return Err(failure);
        }
        needs.unbound.sort_by_key(|claim| claim.spec.size);
        needs.disks.extend(pod.shape.inline_disks.iter().map(|disk| disk.id.clone()));
        needs.disks.extend(needs.bound.iter().filter_map(|claim| claim.volume.disk.clone()));
        needs.disks.extend(needs.unbound.iter().map(|claim| future_disk(&claim.key, claim.driver.clone())));
        needs.disks.sort();
        needs.disks.dedup();
        Ok(needs)
    }

    /// `template` is set for the claim of a generic ephemeral volume.
    fn add_claim(
        &self,
        needs: &mut VolumeNeeds,
        pod: &Pod,
        origin: PodOrigin,
        key: ObjectKey,
        template: Option<&Arc<ClaimSpec>>,
    ) -> Result<(), PreFilterFailure> {
        let claim = self.snapshot.claims.get(&key);
        if let PodOrigin::Moved { releasing_disposable } = origin {
            // The existing claim shows the class that admission filled in.
            let spec = claim.map(|claim| &claim.spec).or(template);
            let released = releasing_disposable && claim.is_some_and(|claim| self.is_released_with_node(pod, claim));
            if let Some(spec) = spec
                && (template.is_some() || released)
            {
                needs.unbound.push(self.fresh_claim(key, spec)?);
                return Ok(());
            }
        }
        let required_owner = template.is_some().then_some(pod);
        let claim = usable(&key, claim, required_owner)?;
        if claim.spec.access_modes.contains(&AccessMode::ReadWriteOncePod) {
            needs.single_pod_claims.push(key.clone());
        }
        match claim.bound_volume() {
            Some(name) => {
                let volume = self.bound_volume(&key, name)?;
                needs.bound.push(BoundClaim { key, volume, ephemeral: template.is_some() });
            }
            None => needs.unbound.push(self.unbound_claim(claim, origin)?),
        }
        Ok(())
    }

    /// Whether the claim is deleted with its node, for the pod's StatefulSet to create again.
    fn is_released_with_node(&self, pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
        let volume = claim.bound_volume().and_then(|name| self.snapshot.volumes.get(name));
        pod.recreates_claim(&claim.key.name)
            && volume.is_some_and(|volume| {
                self.snapshot.is_disposable(volume)
                    && self.volumes.pinned_nodes(volume).is_some_and(|pinned_nodes| pinned_nodes.len() == 1)
            })
    }

    fn bound_volume(&self, claim: &ObjectKey, name: &Str) -> Result<Arc<PersistentVolume>, PreFilterFailure> {
        let Some(volume) = self.snapshot.volumes.get(name) else {
            return fail(
                UnschedulableReason::ClaimMissing,
                format!("claim {claim} is bound to {name}, which does not exist"),
            );
        };
        if self.volumes.pinned_nodes(volume).is_some_and(<[Str]>::is_empty) {
            let message = format!("claim {claim} is bound to {name}, whose node no longer exists");
            return fail(UnschedulableReason::VolumeNodeGone, message);
        }
        Ok(volume.clone())
    }

    fn unbound_claim(
        &self,
        claim: &PersistentVolumeClaim,
        origin: PodOrigin,
    ) -> Result<UnboundClaim, PreFilterFailure> {
        let key = &claim.key;
        if let Some(node) = claim.selected_node.as_ref().filter(|node| !self.snapshot.nodes.contains_key(*node)) {
            let message = format!(
                "claim {key} selects node {node}, which no longer exists; remove its annotation {}",
                bellows_model::keys::SELECTED_NODE
            );
            return fail(UnschedulableReason::VolumeNodeGone, message);
        }
        if let Some(volume) = &claim.volume {
            return fail(
                UnschedulableReason::ClaimUnbound,
                format!("claim {key} names {volume} but is not bound to it yet"),
            );
        }
        let class = self.class(key, claim.spec.class.as_ref())?;
        if !class.waits_for_consumer && origin != PodOrigin::FirstOfItsDriver {
            let message = format!("claim {key} is not bound yet, and class {} binds without a pod", class.name);
            return fail(UnschedulableReason::ClaimUnbound, message);
        }
        let reserved = self.volumes.reserved_for(claim).find(|volume| can_bind_reserved(volume, &claim.spec));
        Ok(UnboundClaim {
            key: key.clone(),
            spec: claim.spec.clone(),
            driver: class.driver(),
            class,
            selected_node: claim.selected_node.clone(),
            reserved: reserved.cloned(),
        })
    }

    /// The claim that will be created from `spec`.
    fn fresh_claim(&self, key: ObjectKey, spec: &Arc<ClaimSpec>) -> Result<UnboundClaim, PreFilterFailure> {
        let default = || self.snapshot.default_storage_class().map(|class| &class.name);
        let class = self.class(&key, spec.class.as_ref().or_else(default))?;
        Ok(UnboundClaim { key, spec: spec.clone(), driver: class.driver(), class, selected_node: None, reserved: None })
    }

    fn class(&self, claim: &ObjectKey, name: Option<&Str>) -> Result<Arc<StorageClass>, PreFilterFailure> {
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            return fail(
                UnschedulableReason::ClaimUnbound,
                format!("claim {claim} is not bound and has no storage class"),
            );
        };
        match self.snapshot.storage_classes.get(name) {
            Some(class) => Ok(class.clone()),
            None => fail(
                UnschedulableReason::ClaimUnbound,
                format!("claim {claim} names class {name}, which does not exist"),
            ),
        }
    }

    /// What a placed pod counts against attach limits. A claim that cannot be resolved counts for nothing.
    pub fn disks_of(&self, pod: &Pod) -> Vec<DiskId> {
        let claimed = pod.claim_keys().filter_map(|(key, template)| self.disk_of_claim(key, template));
        claimed.chain(pod.shape.inline_disks.iter().map(|disk| disk.id.clone())).collect()
    }

    fn disk_of_claim(&self, key: ObjectKey, template: Option<&Arc<ClaimSpec>>) -> Option<DiskId> {
        let claim = self.snapshot.claims.get(&key);
        if let Some(volume) = claim.and_then(|claim| self.snapshot.volumes.get(claim.volume.as_ref()?)) {
            return volume.disk.clone();
        }
        let spec = claim.map(|claim| &claim.spec).or(template)?;
        let fresh = self.fresh_claim(key, spec).ok()?;
        Some(future_disk(&fresh.key, fresh.driver))
    }
}

/// `owner` is the pod that must own the claim, if it is a generic ephemeral volume's.
fn usable<'a>(
    key: &ObjectKey,
    claim: Option<&'a Arc<PersistentVolumeClaim>>,
    owner: Option<&Pod>,
) -> Result<&'a PersistentVolumeClaim, PreFilterFailure> {
    let problem = match claim {
        None => "does not exist",
        Some(claim) if claim.deleting => "is being deleted",
        Some(claim) if claim.lost => "has lost its volume",
        Some(claim) if owner.is_some_and(|pod| claim.owner_uid.as_ref() != Some(&pod.uid)) => {
            "was not created for this pod"
        }
        Some(claim) => return Ok(claim),
    };
    fail(UnschedulableReason::ClaimMissing, format!("claim {key} {problem}"))
}

/// An unbound claim counts as one volume of its class's provisioner.
fn future_disk(claim: &ObjectKey, driver: Str) -> DiskId {
    DiskId { driver, handle: format!("claim {claim}").into() }
}
