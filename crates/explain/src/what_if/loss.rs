//! Simulates the loss of zones and nodes: their instances vanish, their pods turn pending, and volumes may be stranded.

use super::SimulatedCluster;
use crate::input::{groups_with_node_names, members};
use crate::spelling;
use bellows_fit::{VolumeIndex, per_node_keys};
use bellows_model::text::{count, some_of};
use bellows_model::{InstanceState, Kind, Node, ObjectKey, PersistentVolume, Snapshot, Str, StrandedVolume, keys};
use bellows_plan::PodOverride;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

/// The error for an unknown zone names this many of the cluster's zones, so that it stays one line.
const ZONES_PER_MESSAGE: usize = 12;

/// One value of `--what-if-lose`.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Zone(Str),
    Node(Str),
}

impl FromStr for Loss {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/') {
            Some(("zone" | "zones", name)) if !name.is_empty() => Ok(Self::Zone(name.into())),
            Some(("node" | "nodes" | "no", name)) if !name.is_empty() => Ok(Self::Node(name.into())),
            _ => Err("expected zone/NAME or node/NAME"),
        }
    }
}

/// All the losses together.
///
/// Invariant: `nodes` includes every node in `zones`.
#[derive(Default)]
pub(super) struct Outage {
    pub nodes: BTreeMap<Str, Arc<Node>>,
    pub zones: BTreeSet<Str>,
}

impl SimulatedCluster {
    pub(super) fn outage(&mut self, losses: &[Loss]) -> Result<Outage, String> {
        let mut outage = Outage::default();
        for loss in losses {
            match loss {
                Loss::Node(name) => self.add_lost_node(name, &mut outage)?,
                Loss::Zone(zone) => self.add_lost_zone(zone, &mut outage)?,
            }
        }
        Ok(outage)
    }

    pub(super) fn apply_outage(&mut self, outage: &Outage) {
        // This needs the lost instances, so it comes before their removal.
        self.count_lost_nodes(outage);
        self.take_away(outage);
        self.report.lost_nodes = outage.nodes.keys().cloned().collect();
    }

    /// Removes the nodes with their instances, and makes their pods pending.
    pub(super) fn take_away(&mut self, outage: &Outage) {
        self.report_stranded_volumes(outage);
        self.remove_instances(outage);
        self.remove_nodes(outage);
        self.blame_stranded_volumes();
    }

    /// A pod whose volume is stranded gets that as its one reason, in place of what each group has against it.
    fn blame_stranded_volumes(&mut self) {
        let stranded = self.report.stranded_volumes.iter();
        let by_claim: BTreeMap<&ObjectKey, &Str> = stranded.map(|entry| (&entry.claim, &entry.volume)).collect();
        for pod in self.store.snapshot().unbound_pods.values() {
            for (claim, _) in pod.claim_keys() {
                if let Some(volume) = by_claim.get(&claim) {
                    let why =
                        format!("its volume {volume}, of claim {claim}, is out of reach of every node that is left");
                    self.input.treatments.insert(pod.key.clone(), PodOverride::VolumeLost(why));
                }
            }
        }
    }

    fn add_lost_node(&mut self, name: &Str, outage: &mut Outage) -> Result<(), String> {
        let snapshot = self.store.snapshot();
        let Some(node) = snapshot.nodes.get(name) else {
            return Err(format!("--what-if-lose: there is no node {name}{}", spelling::node_hint(snapshot, name)));
        };
        outage.nodes.insert(name.clone(), node.clone());
        self.report.changes.push(format!("node {name} is lost"));
        Ok(())
    }

    fn add_lost_zone(&mut self, zone: &Str, outage: &mut Outage) -> Result<(), String> {
        let nodes = &self.store.snapshot().nodes;
        let mut known_zones: BTreeSet<&Str> = nodes.values().filter_map(|node| node.zone()).collect();
        known_zones.extend(self.input.fleet.groups.iter().flat_map(|group| &group.zones));
        if !known_zones.contains(zone) {
            let known_zones = Vec::from_iter(known_zones);
            let list = if known_zones.is_empty() { "none".into() } else { some_of(&known_zones, ZONES_PER_MESSAGE) };
            return Err(format!("--what-if-lose: there is no zone {zone}; the cluster has {list}"));
        }
        let mut node_count = 0;
        for node in nodes.values().filter(|node| node.zone() == Some(zone)) {
            outage.nodes.insert(node.name.clone(), node.clone());
            node_count += 1;
        }
        outage.zones.insert(zone.clone());
        self.report.changes.push(format!("zone {zone} is lost, with {}", count(node_count, "node")));
        Ok(())
    }

    fn count_lost_nodes(&mut self, outage: &Outage) {
        let members = members(&self.input);
        for name in outage.nodes.keys() {
            let group = members.get(name).map(|member| member.group.name.clone());
            self.node_counts.entry(group).or_default().lost += 1;
        }
    }

    /// Target sizes fall with the lost instances, so that the plan shows the scale-up that replaces them.
    pub(super) fn remove_instances(&mut self, outage: &Outage) {
        self.input.fleet.groups = groups_with_node_names(&self.input);
        let launches = &mut self.input.fleet.launches;
        launches.retain(|launch| launch.zone.as_ref().is_none_or(|zone| !outage.zones.contains(zone)));
        for group in &mut self.input.fleet.groups {
            let has_lost_every_zone =
                !group.zones.is_empty() && group.zones.iter().all(|zone| outage.zones.contains(zone));
            for instance in std::mem::take(&mut group.instances) {
                let is_lost = has_lost_every_zone
                    || instance.node.as_ref().is_some_and(|node| outage.nodes.contains_key(node))
                    || instance.zone.as_ref().is_some_and(|zone| outage.zones.contains(zone));
                if !is_lost {
                    group.instances.push(instance);
                } else if instance.state != InstanceState::Deleting {
                    group.target_size = group.target_size.saturating_sub(1);
                }
            }
            if has_lost_every_zone {
                group.target_size = 0;
                group.min_size = 0;
                launches.retain(|launch| launch.group != group.name);
                group.no_growth = Some("it has no zone left".into());
            }
            for zone in &outage.zones {
                group.closed_zones.insert(zone.clone(), "the zone is lost".into());
            }
        }
        self.input.fleet.draining.retain(|node| !outage.nodes.contains_key(node));
    }

    fn remove_nodes(&mut self, outage: &Outage) {
        let before = self.store.snapshot().clone();
        for name in outage.nodes.keys() {
            for pod in before.pods_on(name) {
                self.delete_and_recreate_pod(pod);
            }
            let key = ObjectKey::global(name.clone());
            self.store.remove(Kind::Node, &key);
            self.store.remove(Kind::CSINode, &key);
        }
        self.store.retain(Kind::VolumeAttachment, |key| {
            before.attachments.get(&key.name).is_none_or(|attachment| !outage.nodes.contains_key(&attachment.node))
        });
    }

    fn report_stranded_volumes(&mut self, outage: &Outage) {
        let snapshot = self.store.snapshot();
        let mut nodes_by_group: BTreeMap<&Str, Vec<Arc<Node>>> = BTreeMap::new();
        for member in members(&self.input).into_values() {
            nodes_by_group.entry(&member.group.name).or_default().push(member.node.clone());
        }
        let index = VolumeIndex::new(snapshot, per_node_keys(snapshot, nodes_by_group.values().map(Vec::as_slice)));

        // A generic ephemeral volume is deleted with its pod, and the replacement pod gets a new one.
        let mut ephemeral_claims = BTreeSet::new();
        for pod in outage.nodes.keys().flat_map(|node| snapshot.pods_on(node)) {
            for (claim, template) in pod.claim_keys() {
                if template.is_some() {
                    ephemeral_claims.insert(claim);
                }
            }
        }
        for volume in snapshot.volumes.values() {
            let Some(claim) = snapshot.claim_bound_to(volume) else { continue };
            if ephemeral_claims.contains(claim) {
                continue;
            }
            let is_stranded = match index.pinned_nodes(volume) {
                Some(nodes) => !nodes.is_empty() && nodes.iter().all(|node| outage.nodes.contains_key(node)),
                None => outage.covers_every_zone_of(volume, snapshot),
            };
            if is_stranded {
                self.report.stranded_volumes.push(StrandedVolume { volume: volume.name.clone(), claim: claim.clone() });
            }
        }
    }
}

impl Outage {
    /// Whether a volume that is not local is accessible only from the lost zones.
    fn covers_every_zone_of(&self, volume: &PersistentVolume, snapshot: &Snapshot) -> bool {
        let Some(affinity) = volume.affinity.as_ref().filter(|affinity| !affinity.0.is_empty()) else {
            // Older volumes have their zones in a label, joined by two underscores.
            let label = volume.labels.get(keys::ZONE).or_else(|| volume.labels.get(keys::BETA_ZONE));
            return label.is_some_and(|label| label.split("__").all(|zone| self.zones.contains(zone)));
        };
        let names_only_lost_zones = affinity.0.iter().all(|term| {
            let mut requirements = term.labels.in_requirements();
            requirements.any(|requirement| requirement.values.iter().all(|zone| self.zones.contains(zone)))
        });
        if names_only_lost_zones {
            return true;
        }
        // A driver may have its own names for zones, so also go by which nodes the affinity matches.
        let is_in_lost_zone = |node: &Arc<Node>| node.zone().is_some_and(|zone| self.zones.contains(zone));
        let is_accessible = |node: &Arc<Node>| affinity.matches_labels(&node.labels);
        self.nodes.values().any(|node| is_in_lost_zone(node) && is_accessible(node))
            && !snapshot.nodes.values().any(|node| !is_in_lost_zone(node) && is_accessible(node))
    }
}
