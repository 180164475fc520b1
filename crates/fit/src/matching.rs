//! Matches unbound claims to volumes as greedily as the scheduler does, or decides to provision them.

use crate::claims::UnboundClaim;
use crate::volume_index::is_free;
use crate::{FilterFailure, NodeId, Simulation};
use bellows_model::{AccessMode, ClaimSpec, ObjectKey, PersistentVolume};
use std::sync::Arc;

/// What a claim gets once its pod is placed.
#[derive(Clone, Debug)]
pub(crate) enum VolumeMatch {
    Existing(Arc<PersistentVolume>),
    /// One of the volumes that the node has yet to publish.
    Future {
        node: NodeId,
        index: usize,
    },
    /// A volume that is provisioned for this node.
    Provisioned(NodeId),
}

/// A claim's match, with how many placed pods use the claim.
#[derive(Debug)]
pub(crate) struct SharedMatch {
    pub found: VolumeMatch,
    pub users: u32,
}

/// A volume that a claim could bind. The scheduler takes the smallest.
struct EligibleVolume {
    size: i64,
    found: VolumeMatch,
}

/// Identifies a volume that a match has used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TakenVolume {
    Existing { address: usize },
    Future { node: NodeId, index: usize },
}

impl VolumeMatch {
    pub fn taken(&self) -> Option<TakenVolume> {
        match self {
            Self::Existing(volume) => Some(TakenVolume::Existing { address: Arc::as_ptr(volume) as usize }),
            &Self::Future { node, index } => Some(TakenVolume::Future { node, index }),
            Self::Provisioned(_) => None,
        }
    }
}

/// The tests that even a volume reserved for the claim has to pass.
pub(crate) fn can_bind_reserved(volume: &PersistentVolume, spec: &ClaimSpec) -> bool {
    spec.class.as_ref().is_none_or(|class| *class == volume.class)
        && volume.size >= spec.size
        && volume.volume_mode == spec.volume_mode
        && volume.attributes_class == spec.attributes_class
        && !volume.deleting
}

fn can_bind(volume: &PersistentVolume, claim: &UnboundClaim) -> bool {
    volume.class == claim.class.name
        && is_free(volume)
        && can_bind_reserved(volume, &claim.spec)
        && claim.spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
}

impl Simulation {
    /// The existing volume that an unbound claim has got since its pod was placed. `None` if one is to be provisioned.
    pub fn matched_volume(&self, claim: &ObjectKey) -> Option<&Arc<PersistentVolume>> {
        match &self.matches.get(claim)?.found {
            VolumeMatch::Existing(volume) => Some(volume),
            VolumeMatch::Future { .. } | VolumeMatch::Provisioned(_) => None,
        }
    }

    /// What each claim would get if its pod were placed on `node`.
    pub(crate) fn match_claims(
        &self,
        claims: &[UnboundClaim],
        node: NodeId,
    ) -> Result<Vec<(ObjectKey, VolumeMatch)>, FilterFailure> {
        let mut matches: Vec<(ObjectKey, VolumeMatch)> = Vec::with_capacity(claims.len());
        for (index, claim) in claims.iter().enumerate() {
            let found = if let Some(SharedMatch { found: earlier, .. }) = self.matches.get(&claim.key) {
                if !self.can_share(earlier, claim, node) {
                    return Err(FilterFailure::ClaimElsewhere(index));
                }
                earlier.clone()
            } else if claim.selected_node.as_ref().is_some_and(|name| *name != self.node(node).name) {
                return Err(FilterFailure::ClaimElsewhere(index));
            } else if let Some(found) = self.static_match(claim, node, &matches) {
                found
            } else {
                self.can_provision(claim, index, node)?;
                VolumeMatch::Provisioned(node)
            };
            matches.push((claim.key.clone(), found));
        }
        Ok(matches)
    }

    /// Whether a pod on `node` can use what the claim got when another pod was placed.
    fn can_share(&self, earlier: &VolumeMatch, claim: &UnboundClaim, node: NodeId) -> bool {
        match earlier {
            VolumeMatch::Existing(volume) => self.volume_accessible_from(node, volume),
            VolumeMatch::Future { node: first, .. } => *first == node,
            VolumeMatch::Provisioned(first) => {
                let is_multi_node =
                    |mode: &AccessMode| matches!(mode, AccessMode::ReadWriteMany | AccessMode::ReadOnlyMany);
                let driver = self.node_spec(*first).csi.as_ref().and_then(|csi| csi.driver(&claim.driver));
                let mut topology_keys = driver.into_iter().flat_map(|driver| &driver.topology_keys);
                *first == node
                    || (claim.spec.access_modes.iter().any(is_multi_node)
                        && !self.lacks_driver(node, &claim.driver)
                        && topology_keys
                            .all(|key| self.node(*first).labels.get(key) == self.node(node).labels.get(key)))
            }
        }
    }

    /// The smallest eligible volume that is not taken.
    fn static_match(
        &self,
        claim: &UnboundClaim,
        node: NodeId,
        chosen: &[(ObjectKey, VolumeMatch)],
    ) -> Option<VolumeMatch> {
        // The scheduler has already decided to provision this one.
        if claim.selected_node.is_some() {
            return None;
        }
        if let Some(reserved) = &claim.reserved {
            return self.volume_accessible_from(node, reserved).then(|| VolumeMatch::Existing(reserved.clone()));
        }
        let is_untaken = |eligible: &EligibleVolume| {
            let Some(volume) = eligible.found.taken() else { return false };
            !self.taken.contains(&volume) && chosen.iter().all(|(_, other)| other.taken() != Some(volume))
        };
        let if_eligible = |volume: &Arc<PersistentVolume>| {
            let is_eligible = can_bind(volume, claim)
                && self.volume_accessible_from(node, volume)
                && volume.disk.as_ref().is_none_or(|disk| !self.lacks_driver(node, &disk.driver));
            is_eligible.then(|| EligibleVolume { size: volume.size, found: VolumeMatch::Existing(volume.clone()) })
        };
        let spec = self.node_spec(node);
        let pinned = self.volumes.pinned_to(&spec.node.name).iter().filter_map(if_eligible);
        let future = spec.future_volumes.iter().enumerate().filter(|(_, volume)| can_bind(volume, claim));
        let future = future
            .map(|(index, volume)| EligibleVolume { size: volume.size, found: VolumeMatch::Future { node, index } });
        // These are sorted by size and can be many, so the search stops at the first.
        let unpinned =
            self.volumes.unpinned_available(&claim.class.name).iter().filter_map(if_eligible).find(is_untaken);
        let smallest = pinned.chain(future).filter(is_untaken).chain(unpinned).min_by_key(|eligible| eligible.size)?;
        Some(smallest.found)
    }

    fn can_provision(&self, claim: &UnboundClaim, index: usize, node: NodeId) -> Result<(), FilterFailure> {
        let spec = self.node_spec(node);
        if claim.class.is_static() {
            return Err(FilterFailure::NoLocalVolume(index));
        }
        if self.lacks_driver(node, &claim.driver) {
            return Err(FilterFailure::ProvisionerMissing(index));
        }
        if claim.class.allowed_topologies.as_ref().is_some_and(|allowed| !allowed.matches_labels(&spec.node.labels)) {
            return Err(FilterFailure::ClassTopology(index));
        }
        if self.snapshot.csi_drivers.get(&claim.class.provisioner).is_some_and(|driver| driver.tracks_capacity) {
            let published = self.volumes.capacities_at(&spec.node).map(|free| (&free.class, free.largest_volume));
            let future = spec.future_capacity.iter().map(|free| (&free.storage_class, free.size));
            if !published.chain(future).any(|(class, size)| *class == claim.class.name && size >= claim.spec.size) {
                return Err(FilterFailure::StorageCapacity(index));
            }
        }
        Ok(())
    }
}
