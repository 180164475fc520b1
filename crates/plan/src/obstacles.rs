//! Everything that stands between a pending pod and a group's new node, and how much it would take to change that.
//!
//! A plan sorts a pod's reasons by this, so every output leads with the same group. `diagnostics` puts it in words.

use crate::context::PlanningContext;
use crate::groups::TemplateNodeInfo;
use bellows_fit::{DeviceFailure, FilterFailure, NodeId, NodeSpec, PodId};
use bellows_model::text::typing_errors;
use bellows_model::{Labels, NodeConstraints, NodeSelector, Requirement, Str, Taint, UnschedulableReason, keys};
use std::cmp::Ordering;

/// Taken off the effort for a group whose taint the pod tolerates by name, since the pod was probably meant for it.
/// It is small, so that it decides only between groups that need much the same change.
const TOLERATION_CREDIT: f64 = 0.25;

/// One thing that has to change before the pod fits the node.
#[derive(Clone, Debug)]
pub(crate) enum Obstacle {
    Taint(Taint),
    /// The pod selects a label that no group has, and the node has one that is spelled almost the same.
    Misspelled {
        wanted: (Str, Str),
        actual: (Str, Str),
    },
    /// A nodeSelector entry whose label differs among the group's instance types.
    SelectorVaries(Requirement),
    /// A nodeSelector entry, and the node's own value for its key.
    Selector(Requirement, Option<Str>),
    NodeAffinity,
    Feature(Str),
    Request {
        resource: Str,
        requested: i64,
        available: i64,
    },
    /// A filter of host ports, volumes, devices or other pods.
    Filter(FilterFailure),
}

impl Obstacle {
    /// How drastic the change is. The figures only rank changes: raising a limit is 1, editing the pod about 3, moving
    /// data 6, and waiting for a zone to recover 7.
    fn effort(&self) -> f64 {
        use FilterFailure::*;
        match self {
            Self::Misspelled { .. } => 0.5,
            Self::Taint(_) | Self::Filter(HostPort(_) | SpreadKeyMissing(_)) => 2.5,
            Self::SelectorVaries(_) => 2.6,
            Self::Selector(_, Some(_)) => 2.8,
            Self::Filter(Repelled) => 3.5,
            Self::Feature(_) | Self::Filter(NoLocalVolume(_) | StorageCapacity(_) | ClassTopology(_)) => 4.0,
            Self::Request { available: 0, .. } | Self::Filter(VolumeZone(_) | ClaimElsewhere(_)) => 6.0,
            Self::Filter(Devices(
                DeviceFailure::TooFew { matching: 0, .. } | DeviceFailure::AllocatedElsewhere { .. },
            )) => 6.0,
            // From 1.5 for a slight cut to 5 for a cut to almost nothing.
            Self::Request { requested, available, .. } => 5.0 - 3.5 * *available as f64 / *requested as f64,
            Self::Selector(_, None) | Self::NodeAffinity | Self::Filter(_) => 3.0,
        }
    }
}

/// What keeps a group from launching a node, even for a pod that fits it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LaunchObstacle<'a> {
    ClosedZone { zone: &'a str, why: &'a str },
    BackedOff(&'a str),
    Unhealthy(&'a str),
    ClusterLimit(&'a str),
    TemplateUnknown,
    AtMax(u32),
}

impl<'a> LaunchObstacle<'a> {
    /// `code` and `message` are the plan's reason why this group gives the pod no node.
    pub fn find(
        context: &'a PlanningContext,
        template: &'a TemplateNodeInfo,
        code: UnschedulableReason,
        message: &'a str,
    ) -> Option<Self> {
        let group = &context.groups[template.group];
        if let Some(zone) = &template.zone
            && let Some(why) = group.spec.closed_zones.get(zone)
        {
            return Some(Self::ClosedZone { zone, why });
        }
        let (code, why) = match &group.scale_up_blocked {
            Some((code, why)) => (*code, why.as_str()),
            None => (code, message),
        };
        let is_at_max = code == UnschedulableReason::GroupAtMax || group.spec.target_size >= group.spec.max_size;
        match code {
            UnschedulableReason::GroupBackedOff => Some(Self::BackedOff(why)),
            UnschedulableReason::GroupUnhealthy => Some(Self::Unhealthy(why)),
            UnschedulableReason::ClusterLimit => Some(Self::ClusterLimit(why)),
            UnschedulableReason::TemplateUnknown => Some(Self::TemplateUnknown),
            _ if is_at_max => Some(Self::AtMax(group.spec.max_size)),
            _ => None,
        }
    }

    /// On the scale of [`Obstacle::effort`].
    fn effort(self) -> f64 {
        match self {
            Self::AtMax(_) => 1.0,
            Self::ClusterLimit(_) => 1.2,
            Self::BackedOff(_) => 1.5,
            Self::TemplateUnknown => 2.0,
            Self::Unhealthy(_) => 3.0,
            Self::ClosedZone { .. } => 7.0,
        }
    }
}

/// How far a pod is from getting a node of one template.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Distance {
    fails_filters: bool,
    effort: f64,
}

impl Distance {
    pub fn new(
        rules: &NodeConstraints,
        template: &TemplateNodeInfo,
        obstacles: &[Obstacle],
        to_launch: Option<LaunchObstacle>,
    ) -> Self {
        let mut effort =
            obstacles.iter().map(Obstacle::effort).sum::<f64>() + to_launch.map_or(0.0, LaunchObstacle::effort);
        let is_named = |taint: &Taint| rules.tolerations.iter().any(|own| own.key.as_ref() == Some(&taint.key));
        if template.node_spec.node.taints.iter().any(|taint| is_named(taint) && rules.tolerates(taint)) {
            effort -= TOLERATION_CREDIT;
        }
        Self { fails_filters: !obstacles.is_empty(), effort }
    }

    /// A node that the pod fits is nearer than any that it does not, since the pod was written for that one.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.fails_filters.cmp(&other.fails_filters).then(self.effort.total_cmp(&other.effort))
    }
}

/// What keeps the pod off `node`, which is a new node of some template. Of the problems with its volumes, only the first.
pub(crate) fn obstacles(
    context: &mut PlanningContext,
    pod: PodId,
    unknown: &UnknownLabels,
    node: NodeId,
) -> Vec<Obstacle> {
    let failures = context.sim.failures_besides_node_rules(pod, node);
    let shape = &context.sim.pod(pod).shape;
    let mut obstacles = node_rule_obstacles(&shape.node_rules, unknown, context.sim.node_spec(node));
    let is_outside_domains = !obstacles.is_empty();
    for failure in failures {
        match failure {
            FilterFailure::Resources => {
                for (resource, requested) in shape.requests.iter() {
                    let available = context.sim.free(node).get(resource).max(0);
                    if requested > available {
                        obstacles.push(Obstacle::Request { resource: resource.into(), requested, available });
                    }
                }
            }
            // The selector and the tolerations decide which nodes count towards a skew, so it would change with them.
            FilterFailure::Skew(_) if is_outside_domains => {}
            other => obstacles.push(Obstacle::Filter(other)),
        }
    }
    obstacles
}

fn node_rule_obstacles(rules: &NodeConstraints, unknown: &UnknownLabels, spec: &NodeSpec) -> Vec<Obstacle> {
    let untolerated = spec.node.taints.iter().filter(|taint| !rules.tolerates(taint));
    let mut obstacles: Vec<Obstacle> = untolerated.cloned().map(Obstacle::Taint).collect();

    if let Some(unselected) = spec.not_selected_by(rules) {
        let labels = &unselected.labels;
        for wanted in rules.selector.0.iter().filter(|wanted| !wanted.matches(labels)) {
            if spec.label_variants.iter().any(|variant| variant.get(&wanted.key).is_some()) {
                obstacles.push(Obstacle::SelectorVaries(wanted.clone()));
            } else if let Some(misspelled) = unknown.misspelling(wanted, labels) {
                obstacles.push(misspelled);
            } else {
                obstacles.push(Obstacle::Selector(wanted.clone(), labels.get(&wanted.key).cloned()));
            }
        }
        if let Some(affinity) = &rules.affinity
            && !affinity.matches(&unselected.name, labels)
        {
            obstacles.push(unknown.misspelling_in_affinity(affinity, labels).unwrap_or(Obstacle::NodeAffinity));
        }
    }

    let undeclared = rules.required_features.iter().filter(|feature| !spec.node.declared_features.contains(feature));
    obstacles.extend(undeclared.cloned().map(Obstacle::Feature));
    obstacles
}

/// The labels that a pod selects and no group has. Only these can be typing errors, however much others look alike.
pub(crate) struct UnknownLabels(Vec<Requirement>);

impl UnknownLabels {
    pub fn of(context: &PlanningContext, pod: PodId) -> Self {
        let rules = &context.sim.pod(pod).shape.node_rules;
        let terms = rules.affinity.iter().flat_map(|affinity| &affinity.0);
        let selected = rules.selector.in_requirements().chain(terms.flat_map(|term| term.labels.in_requirements()));
        let mut unknown = Vec::new();
        for wanted in selected {
            // Zones, architectures and instance types differ by a letter or two on purpose.
            if !keys::NEVER_PER_NODE.contains(&wanted.key.as_str())
                && !context.template_nodes.iter().any(|template| wanted.matches(&template.node_spec.node.labels))
            {
                unknown.push(wanted.clone());
            }
        }
        Self(unknown)
    }

    /// The one of `labels` that `wanted` was probably meant to name, with a typing error in its key or its value.
    fn misspelling(&self, wanted: &Requirement, labels: &Labels) -> Option<Obstacle> {
        if !self.0.contains(wanted) {
            return None;
        }
        for value in &wanted.values {
            let is_near = |(key, own): &&(Str, Str)| {
                (*key == wanted.key && typing_errors(value, own).is_some())
                    || (own == value && typing_errors(&wanted.key, key).is_some())
            };
            if let Some(actual) = labels.iter().find(is_near) {
                return Some(Obstacle::Misspelled {
                    wanted: (wanted.key.clone(), value.clone()),
                    actual: actual.clone(),
                });
            }
        }
        None
    }

    /// From a term that fails for nothing but one misspelled label.
    fn misspelling_in_affinity(&self, affinity: &NodeSelector, labels: &Labels) -> Option<Obstacle> {
        for term in affinity.0.iter().filter(|term| term.name.is_empty()) {
            let failing: Vec<&Requirement> = term.labels.0.iter().filter(|wanted| !wanted.matches(labels)).collect();
            if let [wanted] = failing[..]
                && let Some(misspelled) = self.misspelling(wanted, labels)
            {
                return Some(misspelled);
            }
        }
        None
    }
}
