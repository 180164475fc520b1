//! Learns from a group's members what its declared template leaves out or gets wrong.

use super::RuleContext;
use super::capabilities::{NodeCapability, capacities_of, disks_of, observe};
use super::mismatches::TemplateMismatch;
use super::readiness::is_lasting_taint;
use bellows_model::text::digest;
use bellows_model::{Node, NodeGroup, NodeTemplate, Resources, Str, Timestamp, elapsed, keys};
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
    learned: NodeTemplate,
    zones: BTreeSet<Str>,
    /// Labels whose value is the node's zone.
    zone_keys: BTreeSet<Str>,
    /// Labels whose value names the node.
    per_node_keys: BTreeSet<Str>,
    #[serde(rename = "undelivered")]
    pub(super) missing: Vec<MissingCapability>,
    #[serde(rename = "surprise", skip_serializing_if = "Option::is_none")]
    pub(super) mismatch: Option<TemplateMismatch>,
}

/// Something that the group's newest node did not get within its startup time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MissingCapability {
    #[serde(rename = "feature")]
    capability: NodeCapability,
    node: Str,
    since: Timestamp,
}

impl fmt::Display for MissingCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} never got {}", self.node, self.capability)
    }
}

pub(super) struct ObservedMember<'a> {
    pub node: &'a Node,
    /// Its resources, drivers and storage.
    pub actual: NodeTemplate,
    pub is_past_startup: bool,
    /// A node that is being removed may lose its disks and drivers before its Node goes.
    pub is_going: bool,
}

impl<'a> ObservedMember<'a> {
    pub fn new(node: &'a Node, rules: RuleContext) -> Self {
        Self {
            node,
            actual: observe(node, rules),
            is_past_startup: !rules.is_within_startup_time(node),
            is_going: node.has_taint(keys::DELETION_TAINT),
        }
    }

    fn has(&self, capability: &NodeCapability) -> bool {
        capability.count_in(&self.actual) > 0
    }
}

impl LearnedTemplate {
    /// What was learned earlier, unless the group's declared template has changed since.
    pub(super) fn resume(group: &NodeGroup, earlier: Option<&Self>) -> Self {
        let declared = digest(&group.template);
        match earlier {
            // A provider that cannot describe a group for now has not changed it.
            Some(earlier) if earlier.declared == declared || group.no_growth.is_some() => earlier.clone(),
            _ => Self { declared, ..Self::default() },
        }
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
        let earlier = std::mem::take(&mut self.missing);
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
    }

    /// Amounts, attach limits, labels and taints come from the members that lack nothing.
    pub(super) fn learn_capacity_and_labels(&mut self, healthy: &[&ObservedMember], rules: RuleContext) {
        if healthy.is_empty() {
            return;
        }
        let nodes: Vec<&Node> = healthy.iter().map(|member| member.node).collect();
        self.learn_capacity(&nodes);
        self.learn_labels_and_taints(&nodes, rules);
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
        self.zones.extend(nodes.iter().filter_map(|node| node.zone()).cloned());
        let shared_taints = first.taints.iter().filter(|taint| nodes.iter().all(|node| node.taints.contains(taint)));
        self.learned.taints = shared_taints.filter(|taint| is_lasting_taint(taint, rules.options)).cloned().collect();
    }

    /// The declared template, completed and corrected.
    pub(super) fn merged_with(&self, declared: &NodeTemplate) -> NodeTemplate {
        let learned = &self.learned;
        let mut template = NodeTemplate {
            allocatable: merge_amounts(declared.allocatable.as_ref(), learned.allocatable.as_ref()),
            max_allocatable: None,
            label_variants: declared.label_variants.clone(),
            capacity: merge_amounts(declared.capacity.as_ref(), learned.capacity.as_ref()),
            labels: learned.labels.with(declared.labels.iter().cloned()),
            taints: declared.taints.clone(),
            revision: None,
            csi_drivers: declared.csi_drivers.clone().or_else(|| learned.csi_drivers.clone()),
            local_volumes: declared.local_volumes.clone().or_else(|| learned.local_volumes.clone()),
            storage_capacity: declared.storage_capacity.clone().or_else(|| learned.storage_capacity.clone()),
        };
        // Learned taints are used only if the provider gives no template, since an operator may have tainted every
        // node for a while.
        if declared.allocatable.is_none() {
            template.taints.extend(learned.taints.iter().filter(|taint| !declared.taints.contains(taint)).cloned());
        }
        for driver in template.csi_drivers.iter_mut().flatten() {
            let Some(seen) = learned.drivers().iter().find(|seen| seen.name == driver.name) else { continue };
            driver.attach_limit = seen.attach_limit.or(driver.attach_limit);
            for key in &seen.topology_keys {
                if !driver.topology_keys.contains(key) {
                    driver.topology_keys.push(key.clone());
                }
            }
        }
        // A formatted disk is smaller than its nominal size, and a node launched for the nominal size would not help.
        for disks in template.local_volumes.iter_mut().flatten() {
            let class = NodeCapability::LocalVolumes(disks.storage_class.clone());
            let has_seen_all = class.count_in(learned) >= class.count_in(declared);
            if has_seen_all && let Some(largest) = disks_of(learned, &disks.storage_class).map(|seen| seen.size).max() {
                disks.size = disks.size.min(largest);
            }
        }
        for missing in &self.missing {
            missing.capability.remove_from(&mut template);
        }
        template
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

/// Learned amounts win over declared ones. Extended resources alone, with no CPU, do not make a size known.
fn merge_amounts(declared: Option<&Resources>, learned: Option<&Resources>) -> Option<Resources> {
    let merged: Resources = declared.into_iter().chain(learned).flat_map(Resources::iter).collect();
    (declared.is_some() || merged.cpu > 0).then_some(merged)
}
