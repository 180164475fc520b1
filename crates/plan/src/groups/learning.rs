//! Merges a group's declared template with what its members show and what is remembered of them.

use super::capabilities::{NodeCapability, disks_of, observe};
use super::mismatches::{TemplateMismatch, is_settling};
use super::readiness::{is_lasting_taint, is_ready};
use super::{PendingPodConstraints, RuleContext};
use crate::input::PlanningMode;
use bellows_model::text::digest;
use bellows_model::{Node, NodeGroup, NodeTemplate, Resources, Str, Timestamp, elapsed, keys};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What members have shown of a group, kept for when it has none. It is stored in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LearnedTemplate {
    /// A digest of the declared template. When that changes, what was learned no longer holds.
    declared: String,
    learned: NodeTemplate,
    zones: BTreeSet<Str>,
    /// Labels whose value is the node's zone.
    zone_keys: BTreeSet<Str>,
    per_node_keys: BTreeSet<Str>,
    undelivered: Vec<MissingCapability>,
    #[serde(skip_serializing_if = "Option::is_none")]
    surprise: Option<TemplateMismatch>,
}

impl LearnedTemplate {
    pub(crate) fn per_node_keys(&self) -> &BTreeSet<Str> {
        &self.per_node_keys
    }
}

/// Something that the group's newest node had time to get and did not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct MissingCapability {
    feature: NodeCapability,
    node: Str,
    since: Timestamp,
}

/// The best guess at a group's next node.
#[derive(Debug)]
pub(crate) struct ResolvedTemplate {
    pub template: NodeTemplate,
    pub zones: Vec<Str>,
    /// A healthy member, whose mirror and DaemonSet pods show what the next one will run.
    pub sample: Option<Str>,
    pub memory: LearnedTemplate,
}

struct Observed<'a> {
    node: &'a Arc<Node>,
    has: NodeTemplate,
    /// It has had its time to start.
    settled: bool,
}

impl ResolvedTemplate {
    pub fn new(
        group: &NodeGroup,
        members: &[Arc<Node>],
        memory: Option<&LearnedTemplate>,
        mode: PlanningMode,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Self {
        let declared = digest(&group.template);
        let mut memory = match memory {
            // A provider that cannot describe a group for now has not changed it.
            Some(memory) if memory.declared == declared || group.no_growth.is_some() => memory.clone(),
            _ => LearnedTemplate { declared, ..LearnedTemplate::default() },
        };
        let ready = members.iter().filter(|node| is_ready(node, rules.options));
        let observed: Vec<Observed> = ready
            .map(|node| Observed { node, has: observe(node, rules), settled: !rules.is_within_startup_time(node) })
            .collect();

        memory.learn_features(&observed);
        memory.judge_deliveries(&group.template, &observed, rules);
        let promised = memory.template(&group.template);
        let is_healthy = |it: &&Observed| lacking(&promised, it, rules).is_none() && !awaits_accelerator(it.node);
        let healthy: Vec<&Observed> = observed.iter().filter(is_healthy).collect();
        memory.learn_figures(&healthy, rules);

        let mut template = memory.template(&group.template);
        template.taints.retain(|taint| is_lasting_taint(taint, rules.options));
        // CPU and memory do not grow as a node starts, so a live loop need not buy a second one to find out.
        for member in observed.iter().filter(|it| !it.settled && mode.learn_size_from_starting_nodes) {
            let seen = &member.node.allocatable;
            if let Some(allocatable) = template.allocatable.as_mut().filter(|_| seen.cpu > 0 && seen.memory > 0) {
                (allocatable.cpu, allocatable.memory) =
                    (allocatable.cpu.min(seen.cpu), allocatable.memory.min(seen.memory));
            }
        }
        let ready: Vec<&Arc<Node>> = observed.iter().map(|it| it.node).collect();
        memory.surprise = TemplateMismatch::judge(memory.surprise.take(), &ready, &template, pending, rules);
        memory.surprise.iter().for_each(|surprise| surprise.correct(&mut template));
        let zones = match template.labels.get(keys::ZONE) {
            _ if !group.zones.is_empty() => group.zones.iter().cloned().collect(),
            Some(zone) => BTreeSet::from([zone.clone()]),
            None => members.iter().filter_map(|node| node.zone()).chain(&memory.zones).cloned().collect(),
        };
        let sample = healthy.iter().min_by_key(|it| !it.settled).map(|it| it.node.name.clone());
        Self { template, zones: zones.into_iter().collect(), sample, memory }
    }

    /// What a member within its startup time has yet to get, readiness aside.
    pub fn why_incomplete(
        &self,
        node: &Arc<Node>,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<String> {
        if !rules.is_within_startup_time(node) {
            return None;
        }
        awaits_accelerator(node)
            .then(|| "it does not show its accelerator yet".into())
            .or_else(|| {
                let observed = Observed { node, has: observe(node, rules), settled: false };
                lacking(&self.template, &observed, rules).map(|feature| format!("it still lacks {feature}"))
            })
            .or_else(|| {
                self.passing_surprise(node, pending, rules).map(|surprise| format!("{surprise}, which may yet change"))
            })
    }

    pub(super) fn passing_surprise(
        &self,
        node: &Node,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<TemplateMismatch> {
        is_settling(node, rules).then(|| TemplateMismatch::of(node, &self.template, pending, rules))?
    }

    pub fn zone_keys(&self) -> &BTreeSet<Str> {
        &self.memory.zone_keys
    }

    /// What the group promised and its nodes did not deliver, in words.
    pub fn template_mismatches(&self) -> impl Iterator<Item = String> {
        self.memory
            .undelivered
            .iter()
            .map(|it| format!("node {} never got {}", it.node, it.feature))
            .chain(self.memory.surprise.iter().map(TemplateMismatch::to_string))
    }
}

fn awaits_accelerator(node: &Node) -> bool {
    node.labels.get(keys::ACCELERATOR).is_some() && node.allocatable.extended().next().is_none()
}

fn lacking(promised: &NodeTemplate, member: &Observed, rules: RuleContext) -> Option<NodeCapability> {
    NodeCapability::all_of(promised).into_iter().find(|feature| {
        let is_expected =
            feature.absence_tells(rules) || (!member.settled && matches!(feature, NodeCapability::Driver(_)));
        // A disk that is being wiped is missing for a while, so a settled node need not show them all.
        let wanted = if member.settled { 1 } else { feature.count_in(promised) };
        is_expected && feature.count_in(&member.has) < wanted
    })
}

impl LearnedTemplate {
    /// Anything that one member has, the next may be expected to get.
    fn learn_features(&mut self, observed: &[Observed]) {
        let mut seen = NodeTemplate::default();
        let largest = |it: &NodeTemplate, class: &Str| {
            it.capacities().iter().filter(|it| it.storage_class == *class).map(|it| it.size).max()
        };
        for member in observed {
            for feature in NodeCapability::all_of(&member.has) {
                let is_more = match &feature {
                    // Free capacity falls as a node fills, and a new node has at least the most ever seen.
                    NodeCapability::StorageCapacity(class) => {
                        largest(&member.has, class) > largest(&self.learned, class)
                    }
                    NodeCapability::LocalVolumes(_) if !member.settled => {
                        feature.count_in(&member.has) >= feature.count_in(&self.learned)
                    }
                    NodeCapability::LocalVolumes(_) => feature.count_in(&member.has) > feature.count_in(&seen),
                    NodeCapability::Driver(_) | NodeCapability::Resource(_) => feature.count_in(&self.learned) == 0,
                };
                if is_more {
                    feature.copy(&member.has, &mut seen);
                    feature.copy(&member.has, &mut self.learned);
                }
            }
            // A young node's empty CSINode proves nothing, but a settled one's does.
            if member.settled && member.has.csi_drivers.is_some() {
                self.learned.csi_drivers.get_or_insert_default();
            }
        }
    }

    /// The newest member that has a feature, or has had time to get it, speaks for the next node.
    fn judge_deliveries(&mut self, declared: &NodeTemplate, observed: &[Observed], rules: RuleContext) {
        let earlier = std::mem::take(&mut self.undelivered);
        for feature in NodeCapability::all_of(&self.template(declared)) {
            let has = |it: &Observed| feature.count_in(&it.has) > 0;
            let tells = feature.absence_tells(rules);
            // A node that is being removed may lose its disks and drivers before its Node goes.
            let is_lacking = |it: &Observed| it.settled && tells && !it.node.has_taint(keys::DELETION_TAINT);
            let witnesses = observed.iter().filter(|it| has(it) || is_lacking(it));
            let witness = witnesses.max_by_key(|it| (it.node.created, has(it)));
            let known = earlier.iter().find(|it| it.feature == feature);
            let expired = known.is_some_and(|it| elapsed(it.since, rules.now) >= rules.options.undelivered_retry);
            let entry = match witness {
                Some(witness) if has(witness) => {
                    // An older node's success does not clear a newer one's failure.
                    known
                        .filter(|it| !expired && witness.node.created < Some(it.since) && !is_member(observed, it))
                        .cloned()
                }
                Some(_) if expired && feature.count_in(declared) == 0 && !observed.iter().any(has) => {
                    feature.remove_from(&mut self.learned);
                    None
                }
                Some(witness) => {
                    let since = known.filter(|_| !expired).map_or(rules.now, |it| it.since);
                    Some(MissingCapability { feature, node: witness.node.name.clone(), since })
                }
                None => known.filter(|_| !expired).cloned(),
            };
            self.undelivered.extend(entry);
        }
    }

    /// Amounts, limits and labels come from members that have everything.
    fn learn_figures(&mut self, healthy: &[&Observed], rules: RuleContext) {
        let Some(first) = healthy.first() else { return };
        let nodes = || healthy.iter().map(|it| it.node);
        let mut allocatable = Resources::lowest(nodes().map(|node| &node.allocatable));
        // An extended resource that the newest node lacks is a broken promise, not one to forget.
        for (name, amount) in self.learned.allocatable.iter().flat_map(|it| it.extended()) {
            if allocatable.get(name) == 0 {
                allocatable.set(name, amount);
            }
        }
        self.learned.allocatable = Some(allocatable);
        self.learned.capacity = Some(Resources::lowest(nodes().map(|node| &node.capacity)));
        for driver in self.learned.csi_drivers.iter_mut().flatten() {
            let running = healthy.iter().flat_map(|it| it.has.drivers()).filter(|it| it.name == driver.name);
            if let Some(tightest) = running.min_by_key(|it| it.attach_limit.unwrap_or(u32::MAX)) {
                *driver = tightest.clone();
            }
        }

        let per_node = rules.volumes.per_node_keys();
        let keys = || first.node.labels.iter().map(|(key, _)| key);
        self.per_node_keys = keys().filter(|key| per_node.contains(*key)).cloned().collect();
        let is_zone = |key: &&Str| nodes().all(|node| node.zone().is_some() && node.labels.get(key) == node.zone());
        self.zone_keys = keys().filter(is_zone).cloned().collect();
        self.zones.extend(nodes().filter_map(|node| node.zone()).cloned());
        let is_common = |(key, value): &&(Str, Str)| {
            !per_node.contains(key)
                && !self.zone_keys.contains(key)
                && *value != first.node.name
                && key != keys::NO_LOAD_BALANCERS
                && nodes().all(|node| node.labels.get(key) == Some(value))
        };
        self.learned.labels = first.node.labels.iter().filter(is_common).cloned().collect();
        let common_taints = first.node.taints.iter().filter(|taint| nodes().all(|node| node.taints.contains(taint)));
        self.learned.taints = common_taints.filter(|taint| is_lasting_taint(taint, rules.options)).cloned().collect();
    }

    /// The declared template, completed and corrected.
    fn template(&self, declared: &NodeTemplate) -> NodeTemplate {
        let learned = &self.learned;
        let overlay = |declared: &Option<Resources>, learned: &Option<Resources>| {
            let amounts = declared.iter().chain(learned).flat_map(Resources::iter);
            Some(amounts.collect::<Resources>()).filter(|it| it.cpu > 0 || declared.is_some())
        };
        let mut template = NodeTemplate {
            allocatable: overlay(&declared.allocatable, &learned.allocatable),
            capacity: overlay(&declared.capacity, &learned.capacity),
            labels: learned.labels.with(declared.labels.iter().cloned()),
            taints: declared.taints.clone(),
            revision: None,
            csi_drivers: declared.csi_drivers.clone().or_else(|| learned.csi_drivers.clone()),
            local_volumes: declared.local_volumes.clone().or_else(|| learned.local_volumes.clone()),
            storage_capacity: declared.storage_capacity.clone().or_else(|| learned.storage_capacity.clone()),
        };
        // A taint on every member may still be someone's passing whim, so a real template is believed.
        if declared.allocatable.is_none() {
            template.taints.extend(learned.taints.iter().filter(|it| !declared.taints.contains(it)).cloned());
        }
        for driver in template.csi_drivers.iter_mut().flatten() {
            if let Some(seen) = learned.drivers().iter().find(|seen| seen.name == driver.name) {
                driver.attach_limit = seen.attach_limit.or(driver.attach_limit);
                let unlisted: Vec<Str> =
                    seen.topology_keys.iter().filter(|it| !driver.topology_keys.contains(it)).cloned().collect();
                driver.topology_keys.extend(unlisted);
            }
        }
        // A disk is smaller than its label says once formatted, and a node bought on the label would not help.
        for disks in template.local_volumes.iter_mut().flatten() {
            let class = NodeCapability::LocalVolumes(disks.storage_class.clone());
            let largest = disks_of(learned, &disks.storage_class).map(|seen| seen.size).max();
            if let Some(largest) = largest.filter(|_| class.count_in(learned) >= class.count_in(declared)) {
                disks.size = disks.size.min(largest);
            }
        }
        self.undelivered.iter().for_each(|it| it.feature.remove_from(&mut template));
        template
    }
}

fn is_member(observed: &[Observed], entry: &MissingCapability) -> bool {
    observed.iter().any(|it| it.node.name == entry.node)
}
