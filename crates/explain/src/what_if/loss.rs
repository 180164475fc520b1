//! Takes zones and nodes away.

use super::Draft;
use crate::situation::members;
use bellows_fit::{VolumeIndex, per_node_keys};
use bellows_model::text::{count, some_of};
use bellows_model::{
    InstanceState, Kind, Node, NodesByInstance, ObjectKey, PersistentVolume, Pod, PodRole, Str, StrandedPod,
    StrandedVolume, keys,
};
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Zone(Str),
    Node(Str),
}

impl FromStr for Loss {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').filter(|(_, name)| !name.is_empty()) {
            Some(("zone" | "zones", name)) => Ok(Self::Zone(name.into())),
            Some(("node" | "nodes" | "no", name)) => Ok(Self::Node(name.into())),
            _ => Err("expected zone/NAME or node/NAME"),
        }
    }
}

impl Draft {
    pub(super) fn lose(&mut self, losses: &[Loss]) -> Result<(), String> {
        if losses.is_empty() {
            return Ok(());
        }
        let (mut nodes, mut zones) = (BTreeMap::new(), BTreeSet::new());
        for loss in losses {
            nodes.extend(self.victims(loss)?.into_iter().map(|node| (node.name.clone(), node)));
            zones.extend(if let Loss::Zone(zone) = loss { Some(zone.clone()) } else { None });
        }
        self.strand_volumes(&nodes, &zones);
        let groups = members(&self.world);
        nodes.keys().for_each(|name| *self.lost.entry(groups.get(name).map(|it| it.1.name.clone())).or_default() += 1);
        self.shrink_groups(&nodes, &zones);
        let before = self.store.snapshot().clone();
        for name in nodes.keys() {
            before.pods_on(name).iter().for_each(|pod| self.displace(pod));
            [Kind::Node, Kind::CSINode]
                .into_iter()
                .for_each(|kind| self.store.remove(kind, &ObjectKey::global(name.clone())));
        }
        self.store.retain(Kind::VolumeAttachment, |key| {
            before.attachments.get(&key.name).is_none_or(|it| !nodes.contains_key(&it.node))
        });
        self.report.lost_nodes = nodes.into_keys().collect();
        Ok(())
    }

    fn victims(&mut self, loss: &Loss) -> Result<Vec<Arc<Node>>, String> {
        let nodes = &self.world.snapshot.nodes;
        match loss {
            Loss::Node(name) => {
                let others = nodes.keys().map(|name| (name, false, name.to_string()));
                let unknown = || {
                    format!(
                        "--what-if-lose: there is no node {name}{}",
                        crate::subject::suggestion("node", name, others)
                    )
                };
                let node = nodes.get(name).ok_or_else(unknown)?;
                self.report.changes.push(format!("node {name} is lost"));
                Ok(vec![node.clone()])
            }
            Loss::Zone(zone) => {
                let of_groups = self.world.fleet.groups.iter().flat_map(|group| &group.zones);
                let known: BTreeSet<&Str> = nodes.values().filter_map(|node| node.zone()).chain(of_groups).collect();
                if !known.contains(zone) {
                    let known = if known.is_empty() { "none".into() } else { some_of(&Vec::from_iter(known), 12) };
                    return Err(format!("--what-if-lose: there is no zone {zone}; the cluster has {known}"));
                }
                let victims: Vec<_> = nodes.values().filter(|node| node.zone() == Some(zone)).cloned().collect();
                self.report.changes.push(format!("zone {zone} is lost, with {}", count(victims.len(), "node")));
                Ok(victims)
            }
        }
    }

    fn shrink_groups(&mut self, nodes: &BTreeMap<Str, Arc<Node>>, zones: &BTreeSet<Str>) {
        let finder = NodesByInstance::new(nodes.values());
        for group in &mut self.world.fleet.groups {
            let is_all_lost = !group.zones.is_empty() && group.zones.iter().all(|zone| zones.contains(zone));
            let target = &mut group.target_size;
            group.instances.retain(|it| {
                let is_lost = is_all_lost
                    || finder.node_of(it).is_some()
                    || it.zone.as_ref().is_some_and(|zone| zones.contains(zone));
                *target = target.saturating_sub(u32::from(is_lost && it.state != InstanceState::Deleting));
                !is_lost
            });
            if is_all_lost {
                (group.target_size, group.min_size, group.no_growth) = (0, 0, Some("it has no zone left".into()));
            }
            group.closed_zones.extend(zones.iter().map(|zone| (zone.clone(), "the zone is lost".into())));
        }
        self.world.fleet.draining.retain(|node| !nodes.contains_key(node));
    }

    /// A controller makes the pod anew, with fresh ephemeral volumes.
    pub(super) fn displace(&mut self, pod: &Pod) {
        self.delete_pod(pod);
        if pod.shape.role != PodRole::Workload || pod.deletion.is_some() {
            return;
        }
        if pod.shape.owner.is_some() {
            self.add_pending(pod.clone());
        } else {
            let message = "it has no controller, so nothing makes it anew".into();
            self.report.stranded_pods.push(StrandedPod { pod: pod.key.clone(), message });
        }
    }

    fn strand_volumes(&mut self, nodes: &BTreeMap<Str, Arc<Node>>, zones: &BTreeSet<Str>) {
        let snapshot = self.store.snapshot();
        let mut peers: BTreeMap<&Str, Vec<Arc<Node>>> = BTreeMap::new();
        members(&self.world)
            .into_values()
            .for_each(|(node, group)| peers.entry(&group.name).or_default().push(node.clone()));
        let index = VolumeIndex::new(snapshot, per_node_keys(snapshot, peers.values().map(Vec::as_slice)));
        let pods = nodes.keys().flat_map(|node| snapshot.pods_on(node));
        let ephemeral: BTreeSet<ObjectKey> =
            pods.flat_map(|pod| pod.claim_keys()).filter(|it| it.1.is_some()).map(|it| it.0).collect();
        let is_stranded = |volume: &PersistentVolume| match index.pinned_nodes(volume) {
            Some(homes) => !homes.is_empty() && homes.iter().all(|home| nodes.contains_key(home)),
            None => is_only_in(volume, zones, nodes, snapshot.nodes.values()),
        };
        for volume in snapshot.volumes.values() {
            if let Some(claim) =
                snapshot.claim_bound_to(volume).filter(|claim| !ephemeral.contains(claim) && is_stranded(volume))
            {
                self.report.stranded_volumes.push(StrandedVolume { volume: volume.name.clone(), claim: claim.clone() });
            }
        }
    }
}

/// Whether a volume that is not local can be reached only from these zones.
fn is_only_in<'a>(
    volume: &PersistentVolume,
    zones: &BTreeSet<Str>,
    lost: &BTreeMap<Str, Arc<Node>>,
    all: impl Iterator<Item = &'a Arc<Node>>,
) -> bool {
    let Some(affinity) = volume.affinity.as_ref().filter(|it| !it.0.is_empty()) else {
        let label = volume.labels.get(keys::ZONE).or_else(|| volume.labels.get(keys::BETA_ZONE));
        return label.is_some_and(|label| label.split("__").all(|zone| zones.contains(zone)));
    };
    let names_them = affinity
        .0
        .iter()
        .all(|term| term.labels.in_requirements().any(|it| it.values.iter().all(|zone| zones.contains(zone))));
    // A driver may know a zone by another name, which only the nodes there can translate.
    let is_in_lost_zone = |node: &Arc<Node>| node.zone().is_some_and(|zone| zones.contains(zone));
    names_them
        || (lost.values().any(|node| is_in_lost_zone(node) && affinity.matches_labels(&node.labels))
            && !all.filter(|node| !is_in_lost_zone(node)).any(|node| affinity.matches_labels(&node.labels)))
}
