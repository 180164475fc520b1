//! Learns from a group's members what its declared template leaves out or gets wrong.

use super::RuleContext;
use super::capabilities::{NodeCapability, capacities_of, observe};
use super::mismatches::TemplateMismatch;
use super::readiness::is_lasting_taint;
use super::variants::variants_among;
use bellows_model::text::digest;
use bellows_model::{Node, NodeGroup, NodeTemplate, Resources, Str, TemplateDevices, Timestamp, elapsed, keys};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

/// What members have shown of a group, kept for when it has none. Its serde names are a stored format.
///
/// Invariant: all of it was learned while the group's declared template had the digest `declared`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LearnedTemplate {
    declared: String,
    /// The declared template gave `max_allocatable`, so its amounts were a prediction.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    predicted: bool,
    /// Since when the group has had no member to confirm any of this.
    #[serde(skip_serializing_if = "Option::is_none")]
    empty_since: Option<Timestamp>,
    /// The last node that did not suit a pod which was already pending, and which the best case would have suited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failed_trial: Option<FailedTrial>,
    pub(super) learned: NodeTemplate,
    /// When the newest of the members was created among which the devices in `learned` were last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) devices_seen_up_to: Option<Timestamp>,
    zones: BTreeSet<Str>,
    /// Labels whose value is the node's zone.
    zone_keys: BTreeSet<Str>,
    /// Labels whose value names the node.
    per_node_keys: BTreeSet<Str>,
    #[serde(rename = "undelivered")]
    missing: Vec<MissingCapability>,
    /// Stored apart from `missing`, since a release that does not know devices could not read that list with them in it.
    #[serde(rename = "undeliveredDevices", skip_serializing_if = "Vec::is_empty")]
    missing_devices: Vec<MissingCapability>,
    #[serde(rename = "surprise", skip_serializing_if = "Option::is_none")]
    pub(super) mismatch: Option<TemplateMismatch>,
}

/// Something that the group's newest node did not get within its startup time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MissingCapability {
    #[serde(rename = "feature")]
    pub capability: NodeCapability,
    node: Str,
    since: Timestamp,
}

impl fmt::Display for MissingCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} never got {}", self.node, self.capability)
    }
}

/// Its serde names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedTrial {
    pub node: Str,
    pub created: Timestamp,
}

pub(super) struct ObservedMember<'a> {
    pub node: &'a Node,
    /// Its resources, drivers, storage and devices.
    pub actual: NodeTemplate,
    /// The extended resources that its devices can meet.
    device_resources: Resources,
    pub is_past_startup: bool,
    /// A node that is being removed may lose its disks and drivers before its Node goes.
    pub is_going: bool,
}

impl<'a> ObservedMember<'a> {
    pub fn new(node: &'a Node, rules: RuleContext) -> Self {
        Self {
            node,
            actual: observe(node, rules),
            device_resources: rules.pools.resources_on(&node.name),
            is_past_startup: !rules.is_within_startup_time(node),
            is_going: node.has_taint(keys::DELETION_TAINT),
        }
    }

    pub fn count(&self, capability: &NodeCapability) -> u32 {
        match capability {
            NodeCapability::Resource(name) if self.device_resources.get(name) > 0 => 1,
            _ => capability.count_in(&self.actual),
        }
    }

    pub fn has(&self, capability: &NodeCapability) -> bool {
        self.count(capability) > 0
    }
}

impl LearnedTemplate {
    /// What was learned earlier, unless the group's declared template has changed since, or it has expired.
    pub(super) fn resume(group: &NodeGroup, earlier: Option<&Self>, has_members: bool, rules: RuleContext) -> Self {
        let predicted = group.template.max_allocatable.is_some();
        let fresh = Self { declared: digest(&group.template), predicted, ..Self::default() };
        let mut resumed = match earlier {
            // A provider that cannot describe a group for now has not changed it.
            Some(earlier) if earlier.declared == fresh.declared || group.no_growth.is_some() => earlier.clone(),
            // Stored by a release whose predictions gave no `max_allocatable`. The digest differs for that reason alone.
            Some(earlier) if predicted && !earlier.predicted => {
                Self { declared: fresh.declared.clone(), predicted, ..earlier.clone() }
            }
            _ => return fresh,
        };
        if has_members {
            resumed.empty_since = None;
        } else if resumed != fresh {
            let empty_since = *resumed.empty_since.get_or_insert(rules.now);
            if elapsed(empty_since, rules.now) >= rules.options.learned_template_lifetime {
                return fresh;
            }
        }
        resumed
    }

    /// Whether a healthy member has ever shown the group's amounts and labels.
    pub fn has_seen_a_node(&self) -> bool {
        self.learned.capacity.is_some()
    }

    pub(crate) fn is_empty_group(&self) -> bool {
        self.empty_since.is_some()
    }

    pub(crate) fn devices(&self) -> &[TemplateDevices] {
        self.learned.devices.as_deref().unwrap_or_default()
    }

    pub(crate) fn forget_devices(&mut self) {
        self.learned.devices = None;
    }

    pub(crate) fn per_node_keys(&self) -> &BTreeSet<Str> {
        &self.per_node_keys
    }

    pub(super) fn zone_keys(&self) -> &BTreeSet<Str> {
        &self.zone_keys
    }

    pub(super) fn zones(&self) -> &BTreeSet<Str> {
        &self.zones
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = &MissingCapability> {
        self.missing.iter().chain(&self.missing_devices)
    }

    /// Anything that one ready member has, the next is expected to get.
    pub(super) fn learn_capabilities(&mut self, observed: &[ObservedMember]) {
        let mut seen_this_round = NodeTemplate::default();
        let largest = |template: &NodeTemplate, class: &Str| capacities_of(template, class).map(|free| free.size).max();
        for member in observed {
            for capability in NodeCapability::all_of(&member.actual) {
                let count = capability.count_in(&member.actual);
                let replaces_known = match &capability {
                    // Free capacity falls as a node fills, and a new node has at least the most ever seen.
                    NodeCapability::StorageCapacity(class) => {
                        largest(&member.actual, class) > largest(&self.learned, class)
                    }
                    // A new node may still be publishing its disks, so it cannot lower the count. An older one can.
                    NodeCapability::LocalVolumes(_) if !member.is_past_startup => {
                        count >= capability.count_in(&self.learned)
                    }
                    NodeCapability::LocalVolumes(_) => count > capability.count_in(&seen_this_round),
                    NodeCapability::Driver(_) | NodeCapability::Resource(_) => capability.count_in(&self.learned) == 0,
                    // `actual` only counts them. See `learn_undeclared_drivers`.
                    NodeCapability::Devices(_) => false,
                };
                if replaces_known {
                    capability.copy(&member.actual, &mut seen_this_round);
                    capability.copy(&member.actual, &mut self.learned);
                }
            }
            // An empty CSINode shows that the group runs no driver only once its node has had time to start.
            if member.is_past_startup && member.actual.csi_drivers.is_some() {
                self.learned.csi_drivers.get_or_insert_default();
            }
        }
    }

    /// Decides for each promised capability whether the next node will get it.
    /// An entry expires after `undelivered_retry`, so that the group is tried again.
    pub(super) fn update_missing_capabilities(
        &mut self,
        declared: &NodeTemplate,
        observed: &[ObservedMember],
        rules: RuleContext,
    ) {
        let mut earlier = std::mem::take(&mut self.missing);
        earlier.append(&mut self.missing_devices);
        for capability in NodeCapability::all_of(&self.merged_with(declared)) {
            let recorded = earlier.iter().find(|missing| missing.capability == capability);
            let unexpired =
                recorded.filter(|missing| elapsed(missing.since, rules.now) < rules.options.undelivered_retry);
            let Some(witness) = newest_witness(&capability, observed, rules) else {
                self.missing.extend(unexpired.cloned());
                continue;
            };
            if witness.has(&capability) {
                // An older node's success does not clear the failure of a newer one that has since gone.
                if let Some(missing) = unexpired
                    && witness.node.created < Some(missing.since)
                    && !observed.iter().any(|member| member.node.name == missing.node)
                {
                    self.missing.push(missing.clone());
                }
                continue;
            }
            let has_expired = recorded.is_some() && unexpired.is_none();
            let is_only_remembered =
                capability.count_in(declared) == 0 && !observed.iter().any(|member| member.has(&capability));
            if has_expired && is_only_remembered {
                // The driver or device has been taken out of the group.
                capability.remove_from(&mut self.learned);
            } else {
                let since = unexpired.map_or(rules.now, |missing| missing.since);
                self.missing.push(MissingCapability { capability, node: witness.node.name.clone(), since });
            }
        }
        let is_devices = |missing: &mut MissingCapability| matches!(missing.capability, NodeCapability::Devices(_));
        self.missing_devices = self.missing.extract_if(.., is_devices).collect();
    }

    /// Amounts, attach limits, labels and taints come from the members that lack nothing.
    pub(super) fn learn_capacity_and_labels(&mut self, healthy: &[&ObservedMember], rules: RuleContext) {
        if healthy.is_empty() {
            return;
        }
        let nodes: Vec<&Node> = healthy.iter().map(|member| member.node).collect();
        self.learn_capacity(&nodes);
        self.learn_labels_and_taints(&nodes, rules);
        // They depend on the kubelet's version, and the next node's is most likely that of the newest.
        let newest = nodes.iter().max_by_key(|node| (node.created, node.declared_features.len()));
        self.learned.declared_features = newest.map(|node| node.declared_features.clone());
        for driver in self.learned.csi_drivers.iter_mut().flatten() {
            let running = healthy.iter().flat_map(|member| member.actual.drivers());
            let same_driver = running.filter(|running| running.name == driver.name);
            if let Some(lowest) = same_driver.min_by_key(|running| running.attach_limit.unwrap_or(u32::MAX)) {
                *driver = lowest.clone();
            }
        }
    }

    fn learn_capacity(&mut self, nodes: &[&Node]) {
        let mut allocatable = Resources::lowest(nodes.iter().map(|node| &node.allocatable));
        // An extended resource that some node lacks stays promised, so that `missing` reports it and retries it.
        for (name, amount) in self.learned.allocatable.iter().flat_map(Resources::extended) {
            if allocatable.get(name) == 0 {
                allocatable.set(name, amount);
            }
        }
        self.learned.allocatable = Some(allocatable);
        self.learned.capacity = Some(Resources::lowest(nodes.iter().map(|node| &node.capacity)));
    }

    /// Keeps those that all of `nodes` share. Labels that name a node or its zone are kept as keys only.
    fn learn_labels_and_taints(&mut self, nodes: &[&Node], rules: RuleContext) {
        let Some(first) = nodes.first() else { return };
        self.per_node_keys.clear();
        self.zone_keys.clear();
        let mut shared_labels = Vec::new();
        for (key, value) in first.labels.iter() {
            let names_node = rules.volumes.per_node_keys().contains(key);
            if names_node {
                self.per_node_keys.insert(key.clone());
            }
            let names_zone = nodes.iter().all(|node| node.zone().is_some() && node.labels.get(key) == node.zone());
            if names_zone {
                self.zone_keys.insert(key.clone());
            }
            // A node is taken out of load balancers as it is removed, which says nothing about the next.
            let is_particular = names_node || names_zone || *value == first.name || key == keys::NO_LOAD_BALANCERS;
            if !is_particular && nodes.iter().all(|node| node.labels.get(key) == Some(value)) {
                shared_labels.push((key.clone(), value.clone()));
            }
        }
        self.learned.labels = shared_labels.into_iter().collect();
        self.learned.label_variants = variants_among(nodes);
        self.zones.extend(nodes.iter().filter_map(|node| node.zone()).cloned());
        let shared_taints = first.taints.iter().filter(|taint| nodes.iter().all(|node| node.taints.contains(taint)));
        self.learned.taints = shared_taints.filter(|taint| is_lasting_taint(taint, rules.options)).cloned().collect();
    }
}

/// The newest member that has a capability or has had time to get it. The next node is expected to be like it.
fn newest_witness<'a>(
    capability: &NodeCapability,
    observed: &'a [ObservedMember<'a>],
    rules: RuleContext,
) -> Option<&'a ObservedMember<'a>> {
    let absence_is_conclusive = capability.absence_is_conclusive(rules.snapshot);
    let should_have_it = |member: &ObservedMember| absence_is_conclusive && member.is_past_startup && !member.is_going;
    let witnesses = observed.iter().filter(|member| member.has(capability) || should_have_it(member));
    witnesses.max_by_key(|member| (member.node.created, member.has(capability)))
}
