//! The scheduler's volume filters, and the evidence that a pod is being bound to a node.

use crate::cluster::{Cluster, NodeInfo};
use bellows_model::{
    AccessMode, DiskId, Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, Str, VolumePhase, keys,
};
use std::collections::BTreeSet;

/// One of a pod's claims, as it is when the pod is scheduled.
struct PodClaim {
    /// `None` if it does not exist.
    claim: Option<PersistentVolumeClaim>,
    is_ephemeral: bool,
}

fn is_accessible_from(node: &Node, volume: &PersistentVolume) -> bool {
    volume.affinity.as_ref().is_none_or(|affinity| affinity.matches_labels(&node.labels))
}

pub(crate) fn is_local_to(node: &Node, volume: &PersistentVolume) -> bool {
    let Some(affinity) = &volume.affinity else { return false };
    let mut requirements = affinity.0.iter().flat_map(|term| &term.labels.0);
    requirements.any(|requirement| requirement.key == keys::HOSTNAME && requirement.matches(&node.labels))
}

/// A volume's zone label may list several zones, joined by `__`.
fn is_in_labelled_zone(node: &Node, volume: &PersistentVolume) -> bool {
    let Some(zones) = volume.labels.get(keys::ZONE).or(volume.labels.get(keys::BETA_ZONE)) else { return true };
    let Some(node_zone) = node.zone() else { return true };
    zones.split("__").any(|zone| zone == node_zone)
}

fn is_reserved_for(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> bool {
    volume.claim.as_ref().is_some_and(|reference| reference.names(claim))
}

fn runs_driver(info: &NodeInfo, name: &Str) -> bool {
    info.drivers.iter().any(|driver| driver.name == *name)
}

impl Cluster<'_> {
    fn claims(&self, pod: &Pod, is_moved: bool) -> Vec<PodClaim> {
        let mut claims = Vec::new();
        for (key, template) in pod.claim_keys() {
            let is_ephemeral = template.is_some();
            let mut claim = self.snapshot.claims.get(&key).map(|claim| (**claim).clone());
            // A replacement pod gets new claims for its generic ephemeral volumes.
            if is_moved
                && is_ephemeral
                && let Some(claim) = &mut claim
            {
                claim.volume = None;
                claim.bind_completed = false;
                claim.selected_node = None;
                claim.uid = "fresh".into();
            }
            claims.push(PodClaim { claim, is_ephemeral });
        }
        claims
    }

    fn existing_claims(&self, pod: &Pod, is_moved: bool) -> impl Iterator<Item = PersistentVolumeClaim> {
        self.claims(pod, is_moved).into_iter().filter_map(|pod_claim| pod_claim.claim)
    }

    /// The disks that the pod needs attached, those that are yet to be provisioned included.
    pub fn disks(&self, pod: &Pod, is_moved: bool) -> Vec<DiskId> {
        let claimed = self.existing_claims(pod, is_moved).filter_map(|claim| self.disk_of(&claim));
        claimed.chain(pod.shape.inline_disks.iter().map(|disk| disk.id.clone())).collect()
    }

    fn disk_of(&self, claim: &PersistentVolumeClaim) -> Option<DiskId> {
        if let Some(volume) = &claim.volume {
            return self.snapshot.volumes.get(volume)?.disk.clone();
        }
        let class = self.snapshot.storage_classes.get(claim.spec.class.as_ref()?)?;
        Some(DiskId { driver: class.driver(), handle: claim.key.to_string().into() })
    }

    /// The existing nodes that the scheduler is binding a pod to.
    pub fn binding_targets(&self, pod: &Pod) -> Vec<Str> {
        let mut targets = Vec::new();
        for claim in self.existing_claims(pod, false).filter(|claim| !claim.bind_completed) {
            targets.extend(claim.selected_node.clone());
            for volume in self.volumes.iter().filter(|volume| is_reserved_for(&claim, volume)) {
                let holders = self.snapshot.nodes.values().filter(|node| is_local_to(node, volume));
                targets.extend(holders.map(|node| node.name.clone()));
            }
        }
        targets.extend(self.device_binding_targets(pod));
        targets.extend(pod.nominated_node.clone());
        targets.retain(|node| self.snapshot.nodes.contains_key(node));
        targets
    }

    /// The free volumes that the pod's claims take on a node, or `None` if some claim cannot be served there.
    pub fn serve_claims(&self, pod: &Pod, info: &NodeInfo, is_moved: bool) -> Option<Vec<Str>> {
        let mut inline_drivers =
            pod.shape.inline_disks.iter().map(|disk| &disk.id.driver).chain(&pod.shape.inline_drivers);
        if !inline_drivers.all(|driver| runs_driver(info, driver)) {
            return None;
        }
        let mut unbound = Vec::new();
        for PodClaim { claim, is_ephemeral } in self.claims(pod, is_moved) {
            let claim = claim?;
            if !self.may_use(pod, &claim, is_ephemeral) {
                return None;
            }
            if claim.volume.is_none() {
                unbound.push(claim);
            } else if !self.can_mount_bound(&claim, is_ephemeral, info) {
                return None;
            }
        }
        // The scheduler matches the smallest claim first.
        unbound.sort_by_key(|claim| (claim.spec.size, claim.key.clone()));
        let mut taken = Vec::new();
        for claim in &unbound {
            if !self.serve_unbound(claim, info, &mut taken) {
                return None;
            }
        }
        self.is_within_attach_limits(&self.disks(pod, is_moved), info).then_some(taken)
    }

    /// Whether the pod could use the claim on any node at all.
    fn may_use(&self, pod: &Pod, claim: &PersistentVolumeClaim, is_ephemeral: bool) -> bool {
        if claim.deleting || claim.lost || (is_ephemeral && claim.owner_uid.as_ref() != Some(&pod.uid)) {
            return false;
        }
        let is_exclusive = claim.spec.access_modes.contains(&AccessMode::ReadWriteOncePod);
        !is_exclusive || !self.placed_pods().any(|(_, placed)| placed.pod.claim_keys().any(|(key, _)| key == claim.key))
    }

    fn can_mount_bound(&self, claim: &PersistentVolumeClaim, is_ephemeral: bool, info: &NodeInfo) -> bool {
        let Some(volume) = claim.volume.as_ref().and_then(|name| self.snapshot.volumes.get(name)) else { return false };
        claim.bind_completed
            && is_accessible_from(&info.node, volume)
            // The scheduler's VolumeZone filter does not read ephemeral volumes.
            && (is_ephemeral || is_in_labelled_zone(&info.node, volume))
            && volume.disk.as_ref().is_none_or(|disk| runs_driver(info, &disk.driver))
    }

    /// Whether the claim gets a reserved volume, a free one or a new one on the node. A free one is added to `taken`.
    fn serve_unbound(&self, claim: &PersistentVolumeClaim, info: &NodeInfo, taken: &mut Vec<Str>) -> bool {
        let Some(class) = claim.spec.class.as_ref().and_then(|name| self.snapshot.storage_classes.get(name)) else {
            return false;
        };
        if !class.waits_for_consumer || claim.selected_node.as_ref().is_some_and(|node| *node != info.node.name) {
            return false;
        }
        let reserved =
            self.volumes.iter().find(|volume| volume.phase != VolumePhase::Bound && is_reserved_for(claim, volume));
        if let Some(reserved) = reserved {
            return is_accessible_from(&info.node, reserved);
        }
        // A claim that selects a node is being provisioned already.
        if claim.selected_node.is_none()
            && let Some(volume) = self.smallest_free_volume(claim, &info.node, taken)
        {
            taken.push(volume);
            return true;
        }
        runs_driver(info, &class.driver())
            && class.allowed_topologies.as_ref().is_none_or(|allowed| allowed.matches_labels(&info.node.labels))
            && self.has_storage_capacity(class, claim, info)
    }

    fn has_storage_capacity(&self, class: &StorageClass, claim: &PersistentVolumeClaim, info: &NodeInfo) -> bool {
        if !self.snapshot.csi_drivers.get(&class.provisioner).is_some_and(|driver| driver.tracks_capacity) {
            return true;
        }
        let is_published = self.snapshot.storage_capacities.values().any(|capacity| {
            capacity.class == class.name
                && capacity.largest_volume >= claim.spec.size
                && capacity.topology.as_ref().is_some_and(|topology| topology.matches(&info.node.labels))
        });
        is_published
            || info.capacity.iter().any(|future| future.storage_class == class.name && future.size >= claim.spec.size)
    }

    fn smallest_free_volume(&self, claim: &PersistentVolumeClaim, node: &Node, taken: &[Str]) -> Option<Str> {
        let spec = &claim.spec;
        let is_eligible = |volume: &&PersistentVolume| {
            Some(&volume.class) == spec.class.as_ref()
                && volume.phase == VolumePhase::Available
                && volume.claim.is_none()
                && volume.size >= spec.size
                && volume.volume_mode == spec.volume_mode
                && spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
                && spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && is_accessible_from(node, volume)
                && !taken.contains(&volume.name)
                && !self.placed_pods().any(|(_, placed)| placed.taken_volumes.contains(&volume.name))
        };
        self.volumes.iter().filter(is_eligible).min_by_key(|volume| volume.size).map(|volume| volume.name.clone())
    }

    fn is_within_attach_limits(&self, wanted: &[DiskId], info: &NodeInfo) -> bool {
        let mounted: BTreeSet<&DiskId> = info.pods.iter().flat_map(|placed| &placed.disks).collect();
        let new: BTreeSet<&DiskId> = wanted.iter().filter(|disk| !mounted.contains(disk)).collect();
        let mut in_use = mounted;
        for attachment in self.snapshot.attachments.values().filter(|attachment| attachment.node == info.node.name) {
            let volume = attachment.volume.as_ref().and_then(|name| self.snapshot.volumes.get(name));
            // The scheduler counts the attachments of CSI volumes only.
            if let Some(volume) = volume
                && volume.in_tree.is_none()
            {
                in_use.extend(&volume.disk);
            }
        }
        info.drivers.iter().all(|driver| {
            let count = |disks: &BTreeSet<&DiskId>| disks.iter().filter(|disk| disk.driver == driver.name).count();
            count(&new) == 0 || driver.attach_limit.is_none_or(|limit| count(&in_use) + count(&new) <= limit as usize)
        })
    }
}
