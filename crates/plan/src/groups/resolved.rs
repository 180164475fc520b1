//! Predicts a group's next node from its declared template, its members and what earlier rounds learned.

use super::capabilities::NodeCapability;
use super::learning::{LearnedTemplate, ObservedMember};
use super::mismatches::{TemplateMismatch, is_within_label_grace};
use super::readiness::{is_lasting_taint, is_ready};
use super::{PendingPodConstraints, RuleContext};
use crate::Options;
use crate::input::PlanningMode;
use bellows_model::{Node, NodeGroup, NodeTemplate, Resources, Str, keys};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The best prediction of a group's next node.
///
/// Invariant: `template` has no startup taint, and no capability that the group's newest node failed to get.
#[derive(Debug)]
pub(crate) struct ResolvedTemplate {
    pub template: NodeTemplate,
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
        learned.update_missing_capabilities(&group.template, &observed, rules);
        let promised = learned.merged_with(&group.template);
        let capabilities = NodeCapability::all_of(&promised);
        let lacks_nothing = |member: &&ObservedMember| {
            !capabilities.iter().any(|capability| lacks(capability, &promised, member, rules))
                && !awaits_accelerator(member.node)
        };
        let healthy: Vec<&ObservedMember> = observed.iter().filter(lacks_nothing).collect();
        learned.learn_capacity_and_labels(&healthy, rules);

        let mut template = learned.merged_with(&group.template);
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
        Self { template, zones: zones.into_iter().collect(), sample, memory: learned }
    }

    /// See [`LearnedTemplate::best_case`]. `declared` is the group's own template.
    pub fn best_case(&self, declared: &NodeTemplate, options: &Options) -> NodeTemplate {
        let mut template = self.memory.best_case(declared);
        template.taints.retain(|taint| is_lasting_taint(taint, options));
        template
    }

    /// What a member within its startup time has yet to get, readiness aside.
    pub fn why_incomplete(&self, node: &Node, pending: &PendingPodConstraints, rules: RuleContext) -> Option<String> {
        if !rules.is_within_startup_time(node) {
            return None;
        }
        if awaits_accelerator(node) {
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
        let missing = self.memory.missing.iter().map(ToString::to_string);
        missing.chain(self.memory.mismatch.iter().map(ToString::to_string))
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

/// Whether a node is labelled as having an accelerator, and no device plugin has reported one yet.
fn awaits_accelerator(node: &Node) -> bool {
    node.labels.get(keys::ACCELERATOR).is_some() && node.allocatable.extended().next().is_none()
}

fn first_lacking(promised: &NodeTemplate, member: &ObservedMember, rules: RuleContext) -> Option<NodeCapability> {
    NodeCapability::all_of(promised).into_iter().find(|capability| lacks(capability, promised, member, rules))
}

fn lacks(capability: &NodeCapability, promised: &NodeTemplate, member: &ObservedMember, rules: RuleContext) -> bool {
    // A new node may be the cluster's first to run a driver, so it is waited for even if there is no CSINode.
    let is_awaited_driver = !member.is_past_startup && matches!(capability, NodeCapability::Driver(_));
    let is_expected = is_awaited_driver || capability.absence_is_conclusive(rules.snapshot);
    // A disk that is being wiped is missing for a while, so a node past its startup time need not show them all.
    let wanted = if member.is_past_startup { 1 } else { capability.count_in(promised) };
    is_expected && capability.count_in(&member.actual) < wanted
}
