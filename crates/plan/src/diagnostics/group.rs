//! One node group as the plan sees it: whether it may scale up, and what its next node would be.

use crate::Diagnostics;
use crate::up::ScaleUpLimits;
use bellows_model::{NodeTemplate, Resources, Str, UnschedulableReason};

#[derive(Debug, Default)]
pub struct GroupFindings {
    /// The names of its Nodes.
    pub nodes: Vec<Str>,
    pub zones: Vec<GroupZone>,
    /// Its template, with what has been learned from its nodes.
    pub template: NodeTemplate,
    /// What DaemonSet pods leave free on a new node. `None` where the size of its nodes is unknown.
    pub free: Option<Resources>,
    /// How its nodes have differed from the template that the provider gives.
    pub template_mismatches: Vec<String>,
}

#[derive(Debug)]
pub struct GroupZone {
    /// `None` for a group that names no zone.
    pub name: Option<Str>,
    /// Why no node may be added there, beyond those of the plan.
    pub refusal: Option<(UnschedulableReason, String)>,
}

impl Diagnostics {
    /// `None` if there is no such group.
    pub fn group(&self, name: &str) -> Option<GroupFindings> {
        let context = &self.context;
        let group = context.groups.iter().find(|group| group.spec.name == name)?;
        let mut findings = GroupFindings {
            nodes: group.members.iter().map(|node| node.name.clone()).collect(),
            template: group.resolved.template.clone(),
            template_mismatches: group.resolved.template_mismatches().collect(),
            ..GroupFindings::default()
        };
        let limits = ScaleUpLimits::new(context);
        for id in context.template_ids().filter(|id| context.group_of_template(*id).spec.name == name) {
            let template = &context.template_nodes[id];
            let refusal = limits.refusal(context, id).map(|refusal| (refusal.code, refusal.message));
            findings.zones.push(GroupZone { name: template.zone.clone(), refusal });
            if !group.has_unknown_capacity() {
                findings.free.get_or_insert_with(|| template.free.clone());
            }
        }
        Some(findings)
    }
}
