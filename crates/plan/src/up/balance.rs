//! Which node groups count as similar for `--balance-similar-node-groups`, by upstream's test.

use super::state::PackingState;
use crate::BalanceOptions;
use crate::context::PlanningContext;
use crate::groups::{Group, GroupId, TemplateNodeInfo};
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, Resources, Str, Warning, keys};
use rustc_hash::FxHashSet;

/// Labels that differ between similar groups for reasons that do not matter to pods.
const IGNORED_LABELS: [&str; 12] = [
    keys::HOSTNAME,
    keys::NODE_GROUP,
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/nodegroup-image",
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    "topology.ebs.csi.aws.com/zone",
    "topology.k8s.aws/zone-id",
];

/// The template that stands for a group in the comparison.
struct Sample<'a> {
    group: &'a Group,
    template: &'a TemplateNodeInfo,
    compared_labels: Vec<&'a (Str, Str)>,
}

impl<'a> Sample<'a> {
    fn new(template: &'a TemplateNodeInfo, context: &'a PlanningContext, options: &BalanceOptions) -> Self {
        Self { group: &context.groups[template.group], template, compared_labels: compared_labels(template, options) }
    }

    fn label(&self, key: &str) -> Option<&'a Str> {
        self.template.node_spec.node.labels.get(key)
    }

    /// Whether it is known from its provider alone.
    fn is_unseen(&self) -> bool {
        !self.group.resolved.memory.has_seen_a_node()
    }
}

/// For each group, the others that are similar to it. Without balancing there are none.
pub(super) fn similar_groups(context: &PlanningContext) -> Vec<Vec<GroupId>> {
    let mut similar = vec![Vec::new(); context.groups.len()];
    let Some(options) = &context.options.balance else { return similar };
    let by_group = context.template_nodes.chunk_by(|a, b| a.group == b.group);
    let mut samples: Vec<Sample> = by_group.map(|templates| Sample::new(&templates[0], context, options)).collect();
    samples.retain(|sample| !sample.group.is_zero_or_max());
    for sample in &samples {
        for other in &samples {
            if sample.template.group != other.template.group && are_similar(sample, other, options) {
                similar[sample.template.group].push(other.template.group);
            }
        }
    }
    similar
}

/// Names the difference where a planned node's pods would also fit a nearly similar group, in a zone that no similar
/// group covers.
pub(super) fn unbalanced_groups(state: &PackingState) -> Vec<Warning> {
    let context = state.context();
    let Some(options) = &context.options.balance else { return Vec::new() };
    let mut warnings = Vec::new();
    let mut examined = FxHashSet::default();
    for node in state.planned() {
        let chosen = &context.template_nodes[node.template];
        let pod_group = context.sim.placed_on(node.id).find_map(|pod| state.problem().pod_group_of(pod));
        let Some(pod_group) = pod_group.filter(|_| examined.insert(chosen.group)) else { continue };
        let balanced = state.problem().ranking.similar_groups(chosen.group).iter().chain([&chosen.group]);
        let covered: FxHashSet<&Str> = balanced.flat_map(|&group| &context.groups[group].resolved.zones).collect();
        let sample = Sample::new(chosen, context, options);
        for other in pod_group.fitting_templates().map(|template| &context.template_nodes[template]) {
            if other.zone.as_ref().is_some_and(|zone| !covered.contains(zone))
                && let Some(difference) = only_difference(&sample, &Sample::new(other, context, options), options)
            {
                let mut names = [chosen.group, other.group].map(|group| context.groups[group].spec.name.clone());
                names.sort();
                let [group, other] = names;
                warnings.push(Warning::NotBalanced { group, other, difference });
            }
        }
    }
    warnings.sort();
    warnings.dedup();
    warnings
}

/// In words, for groups that differ in labels or in size. Those that differ in both are not meant to be similar.
fn only_difference(a: &Sample, b: &Sample, options: &BalanceOptions) -> Option<String> {
    let mut keys: Vec<&Str> = differing_labels(a, b).collect();
    keys.sort();
    keys.dedup();
    if keys.is_empty() {
        let has_same_type = a.label(keys::INSTANCE_TYPE).is_some();
        return (has_same_type && !have_similar_resources(a, b, options)).then(|| "their nodes' resources".into());
    }
    let describe = |key: &Str| {
        let [first, second] = [a, b].map(|sample| sample.label(key).map_or("none", Str::as_str));
        format!("the label {key} ({} and {})", first.min(second), first.max(second))
    };
    have_similar_resources(a, b, options).then(|| keys.into_iter().map(describe).collect::<Vec<_>>().join(", "))
}

fn are_similar(a: &Sample, b: &Sample, options: &BalanceOptions) -> bool {
    if differing_labels(a, b).next().is_some() {
        return false;
    }
    if options.labels.is_empty() {
        return have_similar_resources(a, b, options);
    }
    // With `--balancing-label` only those labels count, and a group must have them all.
    options.labels.iter().all(|key| a.label(key).is_some() && b.label(key).is_some())
}

/// A key may come twice.
fn differing_labels<'a>(a: &'a Sample, b: &'a Sample) -> impl Iterator<Item = &'a Str> {
    let of = |own: &'a Sample, other: &'a Sample| {
        let differs = move |(key, value): &&&(Str, Str)| match other.label(key) {
            Some(other_value) => other_value != value,
            // A label that was learned from members may well be on the nodes of a group that has never had one.
            None => !other.is_unseen() || own.group.spec.template.labels.get(key).is_some(),
        };
        own.compared_labels.iter().filter(differs).map(|(key, _)| key)
    };
    of(a, b).chain(of(b, a))
}

fn compared_labels<'a>(template: &'a TemplateNodeInfo, options: &BalanceOptions) -> Vec<&'a (Str, Str)> {
    let is_compared = |(key, value): &&(Str, Str)| {
        if !options.labels.is_empty() {
            return options.labels.contains(key);
        }
        // A CSI driver may put the zone under a key of its own.
        let is_zonal = keys::ZONE_AND_REGION.contains(&key.as_str()) || Some(value) == template.zone.as_ref();
        !is_zonal && !IGNORED_LABELS.contains(&key.as_str()) && !options.ignored_labels.contains(key)
    };
    template.node_spec.node.labels.iter().filter(is_compared).collect()
}

fn have_similar_resources(a: &Sample, b: &Sample, options: &BalanceOptions) -> bool {
    // Real nodes differ from any prediction, so a group that has had none is compared by what is declared of both.
    let [declared_a, declared_b] = [a, b].map(|sample| &sample.group.spec.template);
    let are_declared_alike = declared_a.allocatable.is_some()
        && declared_a.allocatable == declared_b.allocatable
        && declared_a.capacity == declared_b.capacity;
    (a.is_unseen() != b.is_unseen() && are_declared_alike) || are_within_tolerances(a.template, b.template, options)
}

fn are_within_tolerances(a: &TemplateNodeInfo, b: &TemplateNodeInfo, options: &BalanceOptions) -> bool {
    let node_a = &a.node_spec.node;
    let node_b = &b.node_spec.node;
    // A template that gives no capacity has only its allocatable, which has a tolerance of its own.
    let capacity_is_known = node_a.capacity != node_a.allocatable && node_b.capacity != node_b.allocatable;
    let capacity_tolerance = |resource: &str| match resource {
        MEMORY => options.memory_ratio,
        CPU if !capacity_is_known => options.allocatable_ratio,
        EPHEMERAL_STORAGE if !capacity_is_known => 1.0,
        _ => 0.0,
    };
    // A group with no node yet often has no figure for its disk.
    let disk_is_known = node_a.allocatable.ephemeral_storage > 0 && node_b.allocatable.ephemeral_storage > 0;
    let are_within = |a: &Resources, b: &Resources, tolerance: &dyn Fn(&str) -> f64| {
        let resources = a.iter().chain(b.iter()).map(|(resource, _)| resource);
        resources.filter(|&resource| resource != EPHEMERAL_STORAGE || disk_is_known).all(|resource| {
            let difference = a.get(resource).abs_diff(b.get(resource));
            let larger = a.get(resource).max(b.get(resource));
            difference as f64 <= larger as f64 * tolerance(resource)
        })
    };
    are_within(&node_a.capacity, &node_b.capacity, &capacity_tolerance)
        && are_within(&node_a.allocatable, &node_b.allocatable, &|_| options.allocatable_ratio)
        && are_within(&a.free_with_devices, &b.free_with_devices, &|_| options.free_ratio)
}
