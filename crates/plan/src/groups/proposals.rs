//! Autoprovisioning: groups that could be created for pods that fit no existing group.

use crate::PlanningInput;
use bellows_model::{
    Labels, MachineType, NodeGroup, NodeGroupSpec, NodeTemplate, Origin, Pod, Snapshot, Warning, keys,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Bounds a plan's work. The pods of further label sets get their turn once these have groups.
const MAX_LABEL_SETS: usize = 32;

/// One for each machine type and each set of labels that pending pods select, unless that group exists.
pub(crate) fn proposals<'a>(
    input: &PlanningInput,
    pending: impl Iterator<Item = &'a Arc<Pod>>,
    warnings: &mut Vec<Warning>,
) -> Vec<NodeGroup> {
    let label_sets = wanted_label_sets(input, pending);
    if label_sets.is_empty() {
        return Vec::new();
    }
    let mut groups = BTreeMap::new();
    for machine_type in &input.fleet.terms.machine_types {
        let Some(template) = sized_template(machine_type, &input.snapshot) else {
            warnings.push(Warning::UnknownMachineTypeSize { machine_type: machine_type.name.clone() });
            continue;
        };
        for labels in &label_sets {
            let extra_labels = labels.iter().filter(|(key, _)| template.labels.get(key).is_none());
            let spec =
                NodeGroupSpec { machine_type: machine_type.name.clone(), labels: extra_labels.cloned().collect() };
            let group = NodeGroup {
                name: spec.group_name(),
                max_size: NodeGroupSpec::MAX_SIZE,
                price_per_hour: machine_type.price_per_hour,
                template: NodeTemplate {
                    labels: template.labels.with(spec.labels.iter().cloned()),
                    ..template.clone()
                },
                origin: Origin::Proposed(spec),
                ..NodeGroup::default()
            };
            groups.entry(group.name.clone()).or_insert(group);
        }
    }
    for existing in &input.fleet.groups {
        groups.remove(&existing.name);
    }
    groups.into_values().collect()
}

/// The distinct sets of labels that pending pods select. Those that no group has come first, so the bound cuts the others.
fn wanted_label_sets<'a>(input: &PlanningInput, pending: impl Iterator<Item = &'a Arc<Pod>>) -> Vec<Labels> {
    let mut label_sets: Vec<Labels> = Vec::new();
    for pod in pending {
        let labels = wanted_labels(pod);
        if label_sets.contains(&labels) {
            continue;
        }
        let has_labels =
            |group: &NodeGroup| labels.iter().all(|(key, value)| group.template.labels.get(key) == Some(value));
        if !labels.is_empty() && input.fleet.groups.iter().any(has_labels) {
            label_sets.push(labels);
        } else {
            label_sets.insert(0, labels);
        }
        label_sets.truncate(MAX_LABEL_SETS);
    }
    label_sets
}

/// The labels that a pod selects and that a provider can put on a node.
fn wanted_labels(pod: &Pod) -> Labels {
    let constraints = &pod.shape.node_rules;
    // Affinity terms are alternatives, so meeting the first is enough.
    let first_term = constraints.affinity.iter().filter_map(|affinity| affinity.0.first());
    let required = first_term.flat_map(|term| term.labels.in_requirements());
    let mut labels = Vec::new();
    for requirement in required.chain(constraints.selector.in_requirements()) {
        if let Some(value) = requirement.values.first()
            && !is_reserved_key(&requirement.key)
        {
            labels.push((requirement.key.clone(), value.clone()));
        }
    }
    labels.into_iter().collect()
}

/// Kubernetes' own labels, such as the zone, describe a node and cannot be chosen.
fn is_reserved_key(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain.ends_with("kubernetes.io") || domain.ends_with("k8s.io"))
}

/// The machine type's template. If that gives no size, it takes the size of the smallest ready node of that type.
fn sized_template(machine_type: &MachineType, snapshot: &Snapshot) -> Option<NodeTemplate> {
    let mut template = machine_type.template.clone();
    template.labels = template.labels.with([(keys::INSTANCE_TYPE.into(), machine_type.name.clone())]);
    if template.allocatable.is_none() {
        let ready = snapshot.nodes.values().filter(|node| node.ready);
        let of_type = ready.filter(|node| node.labels.get(keys::INSTANCE_TYPE) == Some(&machine_type.name));
        let smallest = of_type.min_by_key(|node| (node.allocatable.cpu, node.allocatable.memory))?;
        template.allocatable = Some(smallest.allocatable.clone());
        template.capacity = Some(smallest.capacity.clone());
    }
    Some(template)
}
