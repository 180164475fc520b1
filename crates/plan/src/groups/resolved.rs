//! Predicts a group's next node from its declared template, its members and what earlier rounds learned.

use super::capabilities::NodeCapability;
use super::learning::{LearnedTemplate, ObservedMember};
use super::mismatches::{TemplateMismatch, is_within_label_grace};
use super::readiness::{is_lasting_taint, is_ready};
use super::{PendingPodConstraints, RuleContext};
use crate::Options;
use crate::input::PlanningMode;
use bellows_model::{Node, NodeGroup, NodeTemplate, ResourceSlice, Resources, Str, TemplateDevices, keys};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The best prediction of a group's next node.
///
/// Invariant: `template` has no startup taint, and no capability that the group's newest node failed to get.
#[derive(Debug)]
pub(crate) struct ResolvedTemplate {
    pub template: NodeTemplate,
    /// The template's devices.
    pub slices: Arc<[ResourceSlice]>,
    /// The extended resources that those devices meet, and that the template therefore does not have allocatable.
    device_resources: Vec<Str>,
    /// Sorted. Empty if nothing says where the group launches.
    pub zones: Vec<Str>,
    /// A healthy member, whose mirror and DaemonSet pods show what the next one will run.
    pub sample: Option<Str>,
    /// What is known after this round, for the next one.
    pub memory: LearnedTemplate,
}

impl ResolvedTemplate {
    pub fn new(
        group: &NodeGroup,
        members: &[Arc<Node>],
        earlier: Option<&LearnedTemplate>,
        mode: PlanningMode,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Self {
        let ready: Vec<&Node> = members.iter().map(Arc::as_ref).filter(|node| is_ready(node, rules.options)).collect();
        let mut observed: Vec<ObservedMember> = ready.iter().map(|node| ObservedMember::new(node, rules)).collect();
        if mode.missing_csi_node_means_deleted && !rules.snapshot.csi_nodes.is_empty() {
            for member in &mut observed {
                member.is_going |= member.actual.csi_drivers.is_none();
            }
        }

        let mut learned = LearnedTemplate::resume(group, earlier, !members.is_empty(), rules);
        learned.learn_capabilities(&observed);
        learned.learn_undeclared_drivers(&group.template, &observed, rules.pools);
        learned.update_missing_capabilities(&group.template, &observed, rules);
        let promised = learned.merged_with(&group.template);
        let capabilities = NodeCapability::all_of(&promised);
        let lacks_nothing = |member: &&ObservedMember| {
            !capabilities.iter().any(|capability| lacks(capability, &promised, member, rules))
                && !awaits_accelerator(member.node, rules)
        };
        let healthy: Vec<&ObservedMember> = observed.iter().filter(lacks_nothing).collect();
        learned.learn_capacity_and_labels(&healthy, rules);
        learned.learn_devices(&group.template, &healthy, rules.pools);

        let mut template = learned.merged_with(&group.template);
        let slices = slices_of(&template);
        let device_resources = resources_met_by_devices(&slices, &learned, &observed, rules);
        remove_resources(&device_resources, &mut template);
        remove_resources(&device_resources, &mut learned.learned);
        template.taints.retain(|taint| is_lasting_taint(taint, rules.options));
        if mode.learn_size_from_starting_nodes
            && let Some(allocatable) = &mut template.allocatable
        {
            lower_to_new_members(allocatable, &observed);
        }
        learned.mismatch = TemplateMismatch::update(learned.mismatch.take(), &ready, &template, pending, rules);
        if let Some(mismatch) = &learned.mismatch {
            mismatch.apply_to(&mut template);
        }

        let zones = zones_of(group, &template, members, &learned);
        // A member past its startup time is sure to have all of its DaemonSet pods.
        let sample = healthy.iter().find(|member| member.is_past_startup).or(healthy.first());
        let sample = sample.map(|member| member.node.name.clone());
        Self { template, slices, device_resources, zones: zones.into_iter().collect(), sample, memory: learned }
    }

    /// See [`LearnedTemplate::best_case`]. `declared` is the group's own template.
    pub fn best_case(&self, declared: &NodeTemplate, options: &Options) -> NodeTemplate {
        let mut template = self.memory.best_case(declared);
        template.taints.retain(|taint| is_lasting_taint(taint, options));
        remove_resources(&self.device_resources, &mut template);
        template
    }

    /// What a member within its startup time has yet to get, readiness aside.
    pub fn why_incomplete(&self, node: &Node, pending: &PendingPodConstraints, rules: RuleContext) -> Option<String> {
        if !rules.is_within_startup_time(node) {
            return None;
        }
        if awaits_accelerator(node, rules) {
            return Some("it does not show its accelerator yet".into());
        }
        if let Some(capability) = first_lacking(&self.template, &ObservedMember::new(node, rules), rules) {
            return Some(format!("it still lacks {capability}"));
        }
        let mismatch = self.mismatch_within_grace(node, pending, rules)?;
        Some(format!("{mismatch}, which may yet change"))
    }

    /// How a node differs from the template, while it is young enough for that to change.
    pub(super) fn mismatch_within_grace(
        &self,
        node: &Node,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> Option<TemplateMismatch> {
        if !is_within_label_grace(node, rules) {
            return None;
        }
        TemplateMismatch::of(node, &self.template, pending, rules)
    }

    /// Each way in which the group's nodes turned out to differ from its template, in words.
    pub fn template_mismatches(&self) -> impl Iterator<Item = String> {
        let missing = self.memory.missing().map(ToString::to_string);
        missing.chain(self.memory.mismatch.iter().map(ToString::to_string))
    }
}

/// The slices that a node of this template publishes.
pub(super) fn slices_of(template: &NodeTemplate) -> Arc<[ResourceSlice]> {
    let entries = template.devices.as_deref().unwrap_or_default();
    if entries.iter().map(|entry| u64::from(entry.count)).sum::<u64>() > TemplateDevices::MAX_PER_NODE {
        return Arc::default();
    }
    TemplateDevices::slices(entries, &"new node".into()).into()
}

/// The extended resources that the next node's devices will meet. The provider may predict the same GPUs as allocatable,
/// and they must not count twice. Only where members run a device plugin as well does the next node have both.
fn resources_met_by_devices(
    slices: &[ResourceSlice],
    learned: &LearnedTemplate,
    observed: &[ObservedMember],
    rules: RuleContext,
) -> Vec<Str> {
    let mut resources = Vec::new();
    for (name, _) in rules.pools.classes.resources_of(slices).extended() {
        let resource = NodeCapability::Resource(name.clone());
        let newest = observed.iter().filter(|member| member.has(&resource)).max_by_key(|member| member.node.created);
        let last_seen = newest.map_or(&learned.learned, |member| &member.actual);
        if resource.count_in(last_seen) == 0 {
            resources.push(name.clone());
        }
    }
    resources
}

fn remove_resources(names: &[Str], template: &mut NodeTemplate) {
    for name in names {
        NodeCapability::Resource(name.clone()).remove_from(template);
    }
}

/// CPU and memory do not grow as a node starts, so a template that is too large shows before a second launch.
fn lower_to_new_members(allocatable: &mut Resources, observed: &[ObservedMember]) {
    for member in observed.iter().filter(|member| !member.is_past_startup) {
        let seen = &member.node.allocatable;
        if seen.cpu > 0 && seen.memory > 0 {
            allocatable.cpu = allocatable.cpu.min(seen.cpu);
            allocatable.memory = allocatable.memory.min(seen.memory);
        }
    }
}

/// The zones that the provider gives, or else the template's, or else those in which members have been seen.
fn zones_of(
    group: &NodeGroup,
    template: &NodeTemplate,
    members: &[Arc<Node>],
    learned: &LearnedTemplate,
) -> BTreeSet<Str> {
    if !group.zones.is_empty() {
        return group.zones.iter().cloned().collect();
    }
    match template.labels.get(keys::ZONE) {
        Some(zone) => BTreeSet::from([zone.clone()]),
        None => members.iter().filter_map(|node| node.zone()).chain(learned.zones()).cloned().collect(),
    }
}

/// Whether a node is labelled as having an accelerator, and no device plugin or driver has reported one yet.
fn awaits_accelerator(node: &Node, rules: RuleContext) -> bool {
    node.labels.get(keys::ACCELERATOR).is_some()
        && node.allocatable.extended().next().is_none()
        && rules.pools.published_on(&node.name).next().is_none()
}

fn first_lacking(promised: &NodeTemplate, member: &ObservedMember, rules: RuleContext) -> Option<NodeCapability> {
    NodeCapability::all_of(promised).into_iter().find(|capability| lacks(capability, promised, member, rules))
}

fn lacks(capability: &NodeCapability, promised: &NodeTemplate, member: &ObservedMember, rules: RuleContext) -> bool {
    // A new node may be the cluster's first to run a driver, so it is waited for even if there is no CSINode or slice.
    let is_visible_driver = match capability {
        NodeCapability::Driver(_) => true,
        NodeCapability::Devices(_) => rules.snapshot.unavailable_device_kind().is_none(),
        _ => false,
    };
    let is_awaited_driver = !member.is_past_startup && is_visible_driver;
    let is_expected = is_awaited_driver || capability.absence_is_conclusive(rules.snapshot);
    // A disk that is being wiped is missing for a while, and a device can fail, so a node past its startup time need not show them all.
    let wanted = if member.is_past_startup { 1 } else { capability.count_in(promised) };
    is_expected && member.count(capability) < wanted
}
