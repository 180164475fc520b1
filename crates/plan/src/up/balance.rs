//! Which groups count as similar, by upstream's test.

use crate::BalanceOptions;
use crate::context::PlanningContext;
use crate::groups::{GroupId, TemplateNodeInfo};
use bellows_model::{MEMORY, Resources, Str, keys};

/// Labels that differ between like groups for reasons that do not matter to pods.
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

/// For each group, the others that are like it. Without balancing there are none.
pub(super) fn similar_groups(context: &PlanningContext) -> Vec<Vec<GroupId>> {
    let mut similar = vec![Vec::new(); context.groups.len()];
    let Some(rules) = &context.options.balance else { return similar };
    let samples = context.template_nodes.chunk_by(|a, b| a.group == b.group).map(|of_group| &of_group[0]);
    let samples: Vec<_> = samples.map(|template_node| (template_node, telling_labels(template_node, rules))).collect();
    for (a, a_labels) in &samples {
        let is_alike = |(b, b_labels): &&(&TemplateNodeInfo, Vec<_>)| {
            let by_label = !rules.labels.is_empty();
            a.group != b.group
                && a_labels == b_labels
                && if by_label {
                    rules.labels.iter().all(|key| a.node_spec.node.labels.get(key).is_some())
                } else {
                    are_of_a_size(a, b, rules)
                }
        };
        similar[a.group] = samples.iter().filter(is_alike).map(|(b, _)| b.group).collect();
    }
    similar
}

fn telling_labels<'a>(template_node: &'a TemplateNodeInfo, rules: &BalanceOptions) -> Vec<&'a (Str, Str)> {
    let is_telling = |(key, value): &&(Str, Str)| {
        if !rules.labels.is_empty() {
            return rules.labels.contains(key);
        }
        !(IGNORED_LABELS.contains(&key.as_str())
            || keys::ZONE_AND_REGION.contains(&key.as_str())
            || rules.ignored_labels.contains(key)
            // A CSI driver's own zone key.
            || Some(value) == template_node.zone.as_ref())
    };
    template_node.node_spec.node.labels.iter().filter(is_telling).collect()
}

fn are_of_a_size(a: &TemplateNodeInfo, b: &TemplateNodeInfo, rules: &BalanceOptions) -> bool {
    let (first, second) = (&a.node_spec.node, &b.node_spec.node);
    // A template that gives no capacity has only its allocatable, which has a tolerance of its own.
    let knows_capacity = first.capacity != first.allocatable && second.capacity != second.allocatable;
    let capacity_ratio = |name: &str| match name {
        MEMORY => rules.memory_ratio,
        bellows_model::CPU if !knows_capacity => rules.allocatable_ratio,
        bellows_model::EPHEMERAL_STORAGE if !knows_capacity => 1.0,
        _ => 0.0,
    };
    // A group with no member yet often has no figure for its disk.
    let is_comparable = |name: &str| {
        name != bellows_model::EPHEMERAL_STORAGE || first.allocatable.get(name).min(second.allocatable.get(name)) > 0
    };
    let within = |a: &Resources, b: &Resources, ratio: &dyn Fn(&str) -> f64| {
        a.iter().chain(b.iter()).filter(|(name, _)| is_comparable(name)).all(|(name, _)| {
            a.get(name).abs_diff(b.get(name)) as f64 <= a.get(name).max(b.get(name)) as f64 * ratio(name)
        })
    };
    within(&first.capacity, &second.capacity, &capacity_ratio)
        && within(&first.allocatable, &second.allocatable, &|_| rules.allocatable_ratio)
        && within(&a.free, &b.free, &|_| rules.free_ratio)
}
