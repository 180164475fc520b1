//! The volume filters: VolumeRestrictions, NodeVolumeLimits, VolumeBinding and VolumeZone.

use crate::claims::{ClaimResolver, VolumeNeeds};
use crate::{FilterFailure, NodeId, Simulation};
use bellows_model::{DiskId, Labels, PersistentVolume, PodShape, Str, keys};

/// The disks that count against a node's attach limits.
#[derive(Debug)]
pub(crate) struct AttachedDisks {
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
            // The scheduler's VolumeZone filter skips generic ephemeral volumes.
            let in_zone = claim.ephemeral
                || needs.ignores_zone_labels
                || zone_labels_match(&claim.volume.labels, &self.node(node).labels);
            if !in_zone || !self.volume_accessible_from(node, &claim.volume) {
                return Err(FilterFailure::VolumeZone(index));
            }
        }
        self.match_claims(&needs.unbound, node)?;
        self.check_attach_limits(&needs.disks, node)
    }

    fn check_attach_limits(&mut self, disks: &[DiskId], node: NodeId) -> Result<(), FilterFailure> {
        if disks.is_empty() {
            return Ok(());
        }
        let Some(csi) = self.node_spec(node).csi.clone() else { return Ok(()) };
        let attached = self.nodes[node.index()].attached.take().unwrap_or_else(|| self.attached_to(node));
        let attached = self.nodes[node.index()].attached.insert(attached);
        for (driver_index, driver) in csi.drivers.iter().enumerate() {
            let Some(limit) = driver.attach_limit else { continue };
            let of_driver = |disk: &&DiskId| disk.driver == driver.name;
            // A leftover attachment of the pod's own volume counts twice, as it does for the scheduler.
            let new = disks.iter().filter(of_driver).filter(|disk| attached.mounted.binary_search(disk).is_err());
            let new = new.count();
            let used = attached.mounted.iter().chain(&attached.leftover).filter(of_driver).count();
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

    /// A driver of which the node's pods have more volumes than it can attach, with that number and the limit.
    pub fn past_attach_limit(&self, node: NodeId) -> Option<(Str, usize, u32)> {
        let mounted = self.attached_to(node).mounted;
        for driver in &self.node_spec(node).csi.as_ref()?.drivers {
            let used = mounted.iter().filter(|disk| disk.driver == driver.name).count();
            if let Some(limit) = driver.attach_limit
                && used > limit as usize
            {
                return Some((driver.name.clone(), used, limit));
            }
        }
        None
    }

    /// How many more of a driver's volumes the node can attach. `None` if it has no known limit.
    pub fn free_attach_slots(&self, node: NodeId, driver: &str) -> Option<u32> {
        let limit = self.node_spec(node).csi.as_ref()?.driver(driver)?.attach_limit?;
        let AttachedDisks { mounted, leftover } = self.attached_to(node);
        let used = mounted.iter().chain(&leftover).filter(|disk| disk.driver == driver).count();
        Some(limit.saturating_sub(used as u32))
    }

    fn attached_to(&self, node: NodeId) -> AttachedDisks {
        let resolver = ClaimResolver { snapshot: &self.snapshot, volumes: &self.volumes };
        let unexpanded_pods = self.nodes[node.index()].unexpanded_pods.iter().flat_map(|pods| pods.iter());
        let mut mounted: Vec<DiskId> = unexpanded_pods.flat_map(|pod| resolver.disks_of(pod)).collect();
        for placed in &self.nodes[node.index()].pods {
            match placed.simulated_id.and_then(|pod| self.prepared[pod.index()].volumes.as_ref().ok()) {
                Some(needs) => mounted.extend(needs.iter().flat_map(|needs| &needs.disks).cloned()),
                None => mounted.extend(resolver.disks_of(&placed.pod)),
            }
        }
        mounted.sort();
        mounted.dedup();
        let attachments = self.attachments.get(&self.node(node).name).into_iter().flatten();
        let leftover = attachments.filter(|disk| mounted.binary_search(disk).is_err()).cloned().collect();
        AttachedDisks { mounted, leftover }
    }

    /// The scheduler sends pods to nodes without their driver, where they never start. Bellows does not.
    pub(crate) fn lacks_driver(&self, node: NodeId, driver: &str) -> bool {
        self.node_spec(node).csi.as_ref().is_some_and(|csi| csi.driver(driver).is_none()) && self.is_csi_driver(driver)
    }

    /// The driver of an inline CSI volume or a migrated inline disk, if the node is known to lack it.
    #[inline]
    pub(crate) fn missing_inline_driver<'a>(&self, shape: &'a PodShape, node: NodeId) -> Option<&'a Str> {
        if shape.inline_drivers.is_empty() && shape.inline_disks.is_empty() {
            return None;
        }
        let csi = self.node_spec(node).csi.as_ref()?;
        let of_disks = shape.inline_disks.iter().map(|disk| &disk.id.driver);
        let mut drivers = shape.inline_drivers.iter().chain(of_disks.filter(|driver| self.is_csi_driver(driver)));
        drivers.find(|driver| csi.driver(driver).is_none())
    }

    /// Whether a provisioner is a CSI driver, going by the cluster or else by its name.
    /// Other provisioners appear in no CSINode, and need nothing on the node.
    pub fn is_csi_driver(&self, name: &str) -> bool {
        self.known_drivers.contains(name) || name.split(['.', '-', '/']).any(|part| part == "csi")
    }

    pub(crate) fn volume_accessible_from(&self, node: NodeId, volume: &PersistentVolume) -> bool {
        let spec = self.node_spec(node);
        if let Some(plugin) = volume.in_tree
            && let Some(zone_key) = plugin.zone_key
            && spec.csi.as_ref().is_some_and(|csi| csi.migrated_plugins.iter().any(|name| name == plugin.name))
        {
            return migrated_volume_accessible(volume, zone_key, &spec.node.labels);
        }
        volume.affinity.as_ref().is_none_or(|affinity| affinity.matches_labels(&spec.node.labels))
    }
}

/// CSI migration moves a volume's zone, from its affinity or else its labels, to the driver's key.
fn migrated_volume_accessible(volume: &PersistentVolume, zone_key: &str, node: &Labels) -> bool {
    let mut affinity = volume.affinity.as_deref().cloned();
    let mut rewritten = false;
    for requirement in affinity.iter_mut().flat_map(|affinity| &mut affinity.0).flat_map(|term| &mut term.labels.0) {
        if requirement.key == keys::ZONE || requirement.key == keys::BETA_ZONE {
            requirement.key = zone_key.into();
            rewritten = true;
        }
    }
    if affinity.is_some_and(|affinity| !affinity.matches_labels(node)) {
        return false;
    }
    match volume.labels.get(keys::ZONE).or(volume.labels.get(keys::BETA_ZONE)) {
        Some(zones) if !rewritten => node.get(zone_key).is_some_and(|zone| lists(zones, zone)),
        _ => true,
    }
}

/// A volume that spans zones has them in one label value, joined by two underscores.
fn lists(joined: &str, value: &str) -> bool {
    joined.split("__").any(|listed| listed.trim() == value)
}

/// VolumeZone. A node with no zone or region label passes, and a volume's beta key also matches the node's current one.
fn zone_labels_match(volume: &Labels, node: &Labels) -> bool {
    if volume.is_empty() || keys::ZONE_AND_REGION.iter().all(|key| node.get(key).is_none()) {
        return true;
    }
    let pairs = keys::ZONE_AND_REGION.into_iter().zip([keys::ZONE, keys::REGION, keys::ZONE, keys::REGION]);
    pairs.into_iter().all(|(key, current_key)| {
        let Some(allowed) = volume.get(key) else { return true };
        node.get(key).or(node.get(current_key)).is_some_and(|value| lists(allowed, value))
    })
}
