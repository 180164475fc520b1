//! VolumeRestrictions, NodeVolumeLimits, VolumeBinding and VolumeZone.

use crate::claims::{Resolver, VolumeNeeds};
use crate::{FilterFailure, NodeId, Simulation};
use bellows_model::{DiskId, InTreePlugin, Labels, PersistentVolume, keys};

/// A node's attachment slots that are in use.
#[derive(Debug)]
pub(crate) struct Attached {
    /// Sorted and without repeats.
    mounted: Vec<DiskId>,
    /// Still attached, though no pod there uses them.
    leftover: Vec<DiskId>,
}

impl Simulation {
    pub(crate) fn check_volumes(&mut self, needs: &VolumeNeeds, node: NodeId) -> Result<(), FilterFailure> {
        if let Some(index) = needs.single_pod_claims.iter().position(|claim| self.is_claim_in_use(claim)) {
            return Err(FilterFailure::ClaimInUse(index));
        }
        for (index, claim) in needs.bound.iter().enumerate() {
            if claim.volume.disk.as_ref().is_some_and(|disk| self.lacks_driver(node, &disk.driver)) {
                return Err(FilterFailure::DriverMissing(index));
            }
            let in_zone = claim.ephemeral || zone_labels_match(&claim.volume.labels, &self.node(node).labels);
            if !in_zone || !self.reaches(node, &claim.volume) {
                return Err(FilterFailure::VolumeZone(index));
            }
        }
        self.match_claims(&needs.waiting, node)?;
        self.check_attach_limits(&needs.disks, node)
    }

    fn check_attach_limits(&mut self, disks: &[DiskId], node: NodeId) -> Result<(), FilterFailure> {
        let Some(csi) = self.node_spec(node).csi.clone().filter(|_| !disks.is_empty()) else { return Ok(()) };
        let attached = self.slots[node.index()].attached.take().unwrap_or_else(|| self.attached_to(node));
        let attached = self.slots[node.index()].attached.insert(attached);
        for (driver_index, driver) in csi.drivers.iter().enumerate() {
            let Some(limit) = driver.attach_limit else { continue };
            let of_driver = |disk: &&DiskId| disk.driver == driver.name;
            // A leftover attachment of the pod's own volume counts twice, as it does for the scheduler.
            let new = disks.iter().filter(of_driver).filter(|disk| attached.mounted.binary_search(disk).is_err());
            let (new, used) =
                (new.count(), attached.mounted.iter().chain(&attached.leftover).filter(of_driver).count());
            if new > 0 && used + new > limit as usize {
                return Err(FilterFailure::VolumeLimit {
                    driver_index,
                    new,
                    free: (limit as usize).saturating_sub(used),
                });
            }
        }
        Ok(())
    }

    /// A driver of which the node's pods have more volumes than it can attach, with both numbers.
    pub fn past_attach_limit(&self, node: NodeId) -> Option<(bellows_model::Str, usize, u32)> {
        let mounted = self.attached_to(node).mounted;
        self.node_spec(node).csi.iter().flat_map(|csi| &csi.drivers).find_map(|driver| {
            let used = mounted.iter().filter(|disk| disk.driver == driver.name).count();
            driver.attach_limit.filter(|&limit| used > limit as usize).map(|limit| (driver.name.clone(), used, limit))
        })
    }

    fn attached_to(&self, node: NodeId) -> Attached {
        let resolver = Resolver { snapshot: &self.snapshot, volumes: &self.volumes };
        let unlisted = self.slots[node.index()].unlisted.iter().flat_map(|pods| pods.iter());
        let mut mounted: Vec<DiskId> = unlisted.flat_map(|pod| resolver.disks_of(pod)).collect();
        for resident in &self.slots[node.index()].residents {
            match resident.booking.and_then(|pod| self.candidates[pod.index()].volumes.as_ref().ok()) {
                Some(needs) => mounted.extend(needs.iter().flat_map(|needs| &needs.disks).cloned()),
                None => mounted.extend(resolver.disks_of(&resident.pod)),
            }
        }
        mounted.sort();
        mounted.dedup();
        let attachments = self.attachments.get(&self.node(node).name).into_iter().flatten();
        let leftover = attachments.filter(|disk| mounted.binary_search(disk).is_err()).cloned().collect();
        Attached { mounted, leftover }
    }

    /// The scheduler sends pods to nodes without their driver, where they never start. Bellows does not.
    pub(crate) fn lacks_driver(&self, node: NodeId, driver: &str) -> bool {
        self.node_spec(node).csi.as_ref().is_some_and(|csi| csi.driver(driver).is_none()) && self.is_csi_driver(driver)
    }

    /// Provisioners that are not CSI drivers never show on a node, and need not.
    pub fn is_csi_driver(&self, name: &str) -> bool {
        self.known_drivers.contains(name) || name.split(['.', '-', '/']).any(|part| part == "csi")
    }

    pub(crate) fn reaches(&self, node: NodeId, volume: &PersistentVolume) -> bool {
        let host = self.node_spec(node);
        let is_migrated = |plugin: &&InTreePlugin| {
            host.csi.as_ref().is_some_and(|csi| csi.migrated_plugins.iter().any(|name| name == plugin.name))
        };
        match volume.in_tree.filter(is_migrated).and_then(|plugin| plugin.zone_key) {
            Some(zone_key) => reaches_migrated(volume, zone_key, &host.node.labels),
            None => volume.affinity.as_ref().is_none_or(|affinity| affinity.matches_labels(&host.node.labels)),
        }
    }
}

/// Migration moves a volume's zone, from its affinity or else its labels, to the driver's key.
fn reaches_migrated(volume: &PersistentVolume, zone_key: &str, node: &Labels) -> bool {
    let mut affinity = volume.affinity.as_deref().cloned();
    let mut rewritten = false;
    for requirement in affinity.iter_mut().flat_map(|it| &mut it.0).flat_map(|term| &mut term.labels.0) {
        if requirement.key == keys::ZONE || requirement.key == keys::BETA_ZONE {
            requirement.key = zone_key.into();
            rewritten = true;
        }
    }
    let labelled = volume.labels.get(keys::ZONE).or(volume.labels.get(keys::BETA_ZONE)).filter(|_| !rewritten);
    affinity.is_none_or(|affinity| affinity.matches_labels(node))
        && labelled.is_none_or(|zones| node.get(zone_key).is_some_and(|zone| lists(zones, zone)))
}

fn lists(joined: &str, value: &str) -> bool {
    joined.split("__").any(|listed| listed.trim() == value)
}

fn zone_labels_match(volume: &Labels, node: &Labels) -> bool {
    if volume.is_empty() || keys::ZONE_AND_REGION.iter().all(|key| node.get(key).is_none()) {
        return true;
    }
    let pairs = keys::ZONE_AND_REGION.into_iter().zip([keys::ZONE, keys::REGION, keys::ZONE, keys::REGION]);
    pairs.into_iter().all(|(key, current_key)| {
        volume.get(key).is_none_or(|joined| node.get(key).or(node.get(current_key)).is_some_and(|it| lists(joined, it)))
    })
}
