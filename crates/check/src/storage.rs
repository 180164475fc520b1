//! The scheduler's volume filters, and the traces of a binding.

use crate::cluster::{Cluster, Machine};
use bellows_model::{AccessMode, DiskId, Node, PersistentVolume, PersistentVolumeClaim, Pod, Str, VolumePhase, keys};
use std::collections::BTreeSet;

pub(crate) fn reaches(node: &Node, volume: &PersistentVolume) -> bool {
    volume.affinity.as_ref().is_none_or(|affinity| affinity.matches_labels(&node.labels))
}

pub(crate) fn lives_on(node: &Node, volume: &PersistentVolume) -> bool {
    let mut requirements = volume.affinity.iter().flat_map(|it| &it.0).flat_map(|term| &term.labels.0);
    requirements.any(|it| it.key == keys::HOSTNAME && it.matches(&node.labels))
}

fn is_in_labelled_zone(node: &Node, volume: &PersistentVolume) -> bool {
    let zones = volume.labels.get(keys::ZONE).or(volume.labels.get(keys::BETA_ZONE));
    zones.zip(node.zone()).is_none_or(|(zones, zone)| zones.split("__").any(|it| it == zone))
}

impl Cluster<'_> {
    /// The pod's claims as they are when it is scheduled, each with whether it is ephemeral.
    fn claims(&self, pod: &Pod, is_moved: bool) -> Vec<(Option<PersistentVolumeClaim>, bool)> {
        let as_scheduled = |claim: &PersistentVolumeClaim, is_ephemeral: bool| match is_moved && is_ephemeral {
            true => PersistentVolumeClaim {
                volume: None,
                bind_completed: false,
                selected_node: None,
                uid: "fresh".into(),
                ..claim.clone()
            },
            false => claim.clone(),
        };
        let claims = pod.claim_keys().map(|(key, template)| (self.snapshot.claims.get(&key), template.is_some()));
        claims.map(|(claim, is_ephemeral)| (claim.map(|it| as_scheduled(it, is_ephemeral)), is_ephemeral)).collect()
    }

    pub fn disks(&self, pod: &Pod, is_moved: bool) -> Vec<DiskId> {
        let disk = |claim: PersistentVolumeClaim| match &claim.volume {
            Some(name) => self.snapshot.volumes.get(name)?.disk.clone(),
            None => {
                let driver = self.snapshot.storage_classes.get(claim.spec.class.as_ref()?)?.driver();
                Some(DiskId { driver, handle: claim.key.to_string().into() })
            }
        };
        let claimed = self.claims(pod, is_moved).into_iter().filter_map(|(claim, _)| disk(claim?));
        claimed.chain(pod.shape.inline_disks.iter().map(|disk| disk.id.clone())).collect()
    }

    /// The existing nodes that the scheduler is binding a pod to.
    pub fn binding_targets(&self, pod: &Pod) -> Vec<Str> {
        let mut targets = Vec::new();
        for claim in self.claims(pod, false).into_iter().filter_map(|(claim, _)| claim).filter(|it| !it.bind_completed)
        {
            targets.extend(claim.selected_node.clone());
            for volume in self.volumes.iter().filter(|it| it.claim.as_ref().is_some_and(|it| it.names(&claim))) {
                targets.extend(
                    self.snapshot.nodes.values().filter(|node| lives_on(node, volume)).map(|node| node.name.clone()),
                );
            }
        }
        targets.extend(pod.nominated_node.clone());
        targets.retain(|node| self.snapshot.nodes.contains_key(node));
        targets
    }

    /// The free volumes that the pod's claims take on a node, if all of them can be served there.
    pub fn serve_claims(&self, pod: &Pod, machine: &Machine, is_moved: bool) -> Option<Vec<Str>> {
        let runs = |driver: &Str| machine.drivers.iter().any(|it| it.name == *driver);
        let mut waiting = Vec::new();
        for (claim, is_ephemeral) in self.claims(pod, is_moved) {
            let claim = claim
                .filter(|it| !it.deleting && !it.lost && (!is_ephemeral || it.owner_uid.as_ref() == Some(&pod.uid)))?;
            let is_in_use = || self.tenants().any(|(_, it)| it.pod.claim_keys().any(|(key, _)| key == claim.key));
            (!claim.spec.access_modes.contains(&AccessMode::ReadWriteOncePod) || !is_in_use()).then_some(())?;
            match &claim.volume {
                None => waiting.push(claim),
                Some(name) => {
                    let volume = self
                        .snapshot
                        .volumes
                        .get(name)
                        .filter(|it| claim.bind_completed && reaches(&machine.node, it))?;
                    let is_in_zone = is_ephemeral || is_in_labelled_zone(&machine.node, volume);
                    (is_in_zone && volume.disk.as_ref().is_none_or(|disk| runs(&disk.driver))).then_some(())?;
                }
            }
        }
        waiting.sort_by_key(|claim| (claim.spec.size, claim.key.clone()));
        let mut took = Vec::new();
        for claim in waiting {
            let class =
                self.snapshot.storage_classes.get(claim.spec.class.as_ref()?).filter(|it| it.waits_for_consumer)?;
            claim.selected_node.as_ref().is_none_or(|node| *node == machine.node.name).then_some(())?;
            if let Some(reserved) = self
                .volumes
                .iter()
                .filter(|it| it.phase != VolumePhase::Bound)
                .find(|it| it.claim.as_ref().is_some_and(|it| it.names(&claim)))
            {
                reaches(&machine.node, reserved).then_some(())?;
                continue;
            }
            if let Some(volume) =
                self.smallest_free_volume(&claim, &machine.node, &took).filter(|_| claim.selected_node.is_none())
            {
                took.push(volume);
                continue;
            }
            let published = self.snapshot.storage_capacities.values();
            let published =
                published.filter(|it| it.topology.as_ref().is_some_and(|it| it.matches(&machine.node.labels)));
            let mut offers = published
                .map(|it| (&it.class, it.largest_volume))
                .chain(machine.capacity.iter().map(|it| (&it.storage_class, it.size)));
            let is_tracked = self.snapshot.csi_drivers.get(&class.provisioner).is_some_and(|it| it.tracks_capacity);
            (runs(&class.driver())
                && class.allowed_topologies.as_ref().is_none_or(|it| it.matches_labels(&machine.node.labels))
                && (!is_tracked || offers.any(|(name, size)| *name == class.name && size >= claim.spec.size)))
            .then_some(())?;
        }
        self.is_within_limits(&self.disks(pod, is_moved), machine).then_some(took)
    }

    fn smallest_free_volume(&self, claim: &PersistentVolumeClaim, node: &Node, took: &[Str]) -> Option<Str> {
        let spec = &claim.spec;
        let is_eligible = |volume: &&PersistentVolume| {
            Some(&volume.class) == spec.class.as_ref()
                && volume.phase == VolumePhase::Available
                && volume.claim.is_none()
                && volume.size >= spec.size
                && volume.volume_mode == spec.volume_mode
                && spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
                && spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && reaches(node, volume)
                && !took.contains(&volume.name)
                && !self.tenants().any(|(_, it)| it.took.contains(&volume.name))
        };
        self.volumes.iter().filter(is_eligible).min_by_key(|volume| volume.size).map(|volume| volume.name.clone())
    }

    fn is_within_limits(&self, wanted: &[DiskId], machine: &Machine) -> bool {
        let mounted: BTreeSet<&DiskId> = machine.pods.iter().flat_map(|tenant| &tenant.disks).collect();
        let attachments = self.snapshot.attachments.values().filter(|it| it.node == machine.node.name);
        let attached = attachments
            .filter_map(|it| self.snapshot.volumes.get(it.volume.as_ref()?))
            .filter(|it| it.in_tree.is_none());
        let in_use: BTreeSet<&DiskId> =
            attached.filter_map(|volume| volume.disk.as_ref()).chain(mounted.iter().copied()).collect();
        let new: BTreeSet<&DiskId> = wanted.iter().filter(|disk| !mounted.contains(disk)).collect();
        machine.drivers.iter().all(|driver| {
            let count = |disks: &BTreeSet<&DiskId>| disks.iter().filter(|disk| disk.driver == driver.name).count();
            count(&new) == 0 || driver.attach_limit.is_none_or(|limit| count(&in_use) + count(&new) <= limit as usize)
        })
    }
}
