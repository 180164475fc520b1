//! Matches waiting claims to volumes as greedily as the scheduler does, or decides to provision them.

use crate::claims::WaitingClaim;
use crate::volume_index::is_free;
use crate::{FilterFailure, NodeId, Simulation};
use bellows_model::{AccessMode, ClaimSpec, ObjectKey, PersistentVolume};
use std::sync::Arc;

/// What a claim gets once its pod is placed.
#[derive(Clone, Debug)]
pub(crate) enum Match {
    Existing(Arc<PersistentVolume>),
    /// One of the volumes that the node has yet to publish.
    Future(NodeId, usize),
    Provisioned(NodeId),
}

/// Identifies a volume that a match has used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Taken {
    Existing(usize),
    Future(NodeId, usize),
}

impl Match {
    pub fn taken(&self) -> Option<Taken> {
        match self {
            Self::Existing(volume) => Some(Taken::Existing(Arc::as_ptr(volume) as usize)),
            Self::Future(node, index) => Some(Taken::Future(*node, *index)),
            Self::Provisioned(_) => None,
        }
    }
}

/// The tests that even a volume reserved for the claim has to pass.
pub(crate) fn suits_reservation(volume: &PersistentVolume, spec: &ClaimSpec) -> bool {
    spec.class.as_ref().is_none_or(|class| *class == volume.class)
        && volume.size >= spec.size
        && volume.volume_mode == spec.volume_mode
        && volume.attributes_class == spec.attributes_class
        && !volume.deleting
}

fn suits(volume: &PersistentVolume, claim: &WaitingClaim) -> bool {
    volume.class == claim.class.name
        && is_free(volume)
        && suits_reservation(volume, &claim.spec)
        && claim.spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
}

impl Simulation {
    pub(crate) fn match_claims(
        &self,
        claims: &[WaitingClaim],
        node: NodeId,
    ) -> Result<Vec<(ObjectKey, Match)>, FilterFailure> {
        let mut matches: Vec<(ObjectKey, Match)> = Vec::with_capacity(claims.len());
        for (index, claim) in claims.iter().enumerate() {
            let found = if let Some((earlier, _)) = self.matches.get(&claim.key) {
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
                Match::Provisioned(node)
            };
            matches.push((claim.key.clone(), found));
        }
        Ok(matches)
    }

    /// Whether a pod on `node` can use what the claim got when another pod was placed.
    fn can_share(&self, earlier: &Match, claim: &WaitingClaim, node: NodeId) -> bool {
        match earlier {
            Match::Existing(volume) => self.reaches(node, volume),
            Match::Future(home, _) => *home == node,
            Match::Provisioned(first) => {
                let many = |mode: &AccessMode| matches!(mode, AccessMode::ReadWriteMany | AccessMode::ReadOnlyMany);
                let driver = self.node_spec(*first).csi.as_ref().and_then(|csi| csi.driver(&claim.driver));
                let mut topology_keys = driver.into_iter().flat_map(|driver| &driver.topology_keys);
                *first == node
                    || (claim.spec.access_modes.iter().any(many)
                        && !self.lacks_driver(node, &claim.driver)
                        && topology_keys
                            .all(|key| self.node(*first).labels.get(key) == self.node(node).labels.get(key)))
            }
        }
    }

    /// The smallest eligible volume that is not taken.
    fn static_match(&self, claim: &WaitingClaim, node: NodeId, chosen: &[(ObjectKey, Match)]) -> Option<Match> {
        if claim.selected_node.is_some() {
            return None;
        }
        if let Some(reserved) = &claim.reserved {
            return self.reaches(node, reserved).then(|| Match::Existing(reserved.clone()));
        }
        let is_untaken = |(_, found): &(i64, Match)| {
            found
                .taken()
                .is_some_and(|it| !self.taken.contains(&it) && chosen.iter().all(|(_, c)| c.taken() != Some(it)))
        };
        let existing = |volume: &Arc<PersistentVolume>| {
            let has_driver = || volume.disk.as_ref().is_none_or(|disk| !self.lacks_driver(node, &disk.driver));
            (suits(volume, claim) && self.reaches(node, volume) && has_driver())
                .then(|| (volume.size, Match::Existing(volume.clone())))
        };
        let host = self.node_spec(node);
        let roaming = self.volumes.roaming(&claim.class.name).iter().filter_map(existing).find(is_untaken);
        let tied = self.volumes.pinned_to(&host.node.name).iter().filter_map(existing);
        let future = host.future_volumes.iter().enumerate().filter(|(_, volume)| suits(volume, claim));
        let future = future.map(|(index, volume)| (volume.size, Match::Future(node, index)));
        tied.chain(future).filter(is_untaken).chain(roaming).min_by_key(|(size, _)| *size).map(|(_, found)| found)
    }

    fn can_provision(&self, claim: &WaitingClaim, index: usize, node: NodeId) -> Result<(), FilterFailure> {
        let host = self.node_spec(node);
        if claim.class.is_static() {
            return Err(FilterFailure::NoLocalVolume(index));
        }
        if self.lacks_driver(node, &claim.driver) {
            return Err(FilterFailure::ProvisionerMissing(index));
        }
        if claim.class.allowed_topologies.as_ref().is_some_and(|allowed| !allowed.matches_labels(&host.node.labels)) {
            return Err(FilterFailure::ClassTopology(index));
        }
        if self.snapshot.csi_drivers.get(&claim.class.provisioner).is_some_and(|driver| driver.tracks_capacity) {
            let published = self.volumes.capacities_at(&host.node).map(|it| (&it.class, it.largest_volume));
            let future = host.future_capacity.iter().map(|it| (&it.storage_class, it.size));
            if !published.chain(future).any(|(class, size)| *class == claim.class.name && size >= claim.spec.size) {
                return Err(FilterFailure::StorageCapacity(index));
            }
        }
        Ok(())
    }
}
