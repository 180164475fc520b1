//! Which node groups count as similar for `--balance-similar-node-groups`, by upstream's test.

use crate::BalanceOptions;
use crate::context::PlanningContext;
use crate::groups::{GroupId, TemplateNodeInfo};
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, Resources, Str, keys};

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
    template: &'a TemplateNodeInfo,
    compared_labels: Vec<&'a (Str, Str)>,
}

/// For each group, the others that are similar to it. Without balancing there are none.
pub(super) fn similar_groups(context: &PlanningContext) -> Vec<Vec<GroupId>> {
    let mut similar = vec![Vec::new(); context.groups.len()];
    let Some(options) = &context.options.balance else { return similar };
    let mut samples = Vec::new();
    for templates_of_group in context.template_nodes.chunk_by(|a, b| a.group == b.group) {
        let template = &templates_of_group[0];
        samples.push(Sample { template, compared_labels: compared_labels(template, options) });
    }
    for sample in &samples {
        for other in &samples {
            if sample.template.group != other.template.group && are_similar(sample, other, options) {
                similar[sample.template.group].push(other.template.group);
            }
        }
    }
    similar
}

fn are_similar(a: &Sample, b: &Sample, options: &BalanceOptions) -> bool {
    if a.compared_labels != b.compared_labels {
        return false;
    }
    if options.labels.is_empty() {
        return have_similar_resources(a.template, b.template, options);
    }
    // With `--balancing-label` only those labels count, and a group must have them all.
    options.labels.iter().all(|key| a.template.node_spec.node.labels.get(key).is_some())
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

fn have_similar_resources(a: &TemplateNodeInfo, b: &TemplateNodeInfo, options: &BalanceOptions) -> bool {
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
        && are_within(&a.free, &b.free, &|_| options.free_ratio)
}
