//! Groups that could be created for pods that no existing group suits.

use crate::PlanningInput;
use bellows_model::{
    Labels, MachineType, NodeGroup, NodeGroupSpec, NodeTemplate, Origin, Pod, Snapshot, Warning, keys,
};
use std::collections::BTreeMap;

/// Bounds a plan's work. The pods of further label sets get their turn once these have groups.
const MAX_LABEL_SETS: usize = 32;

/// One for each machine type and each set of labels that pending pods select.
pub(crate) fn proposals(world: &PlanningInput, warnings: &mut Vec<Warning>) -> Vec<NodeGroup> {
    let pending = world.snapshot.unbound_pods.values().filter(|pod| pod.awaits_binding());
    let mut label_sets: Vec<Labels> = Vec::new();
    for labels in pending.map(|pod| wanted_labels(pod)) {
        let is_served = |group: &NodeGroup| {
            !labels.is_empty() && labels.iter().all(|it| group.template.labels.get(&it.0) == Some(&it.1))
        };
        if !label_sets.contains(&labels) {
            label_sets.insert(if world.fleet.groups.iter().any(is_served) { label_sets.len() } else { 0 }, labels);
            label_sets.truncate(MAX_LABEL_SETS);
        }
    }

    let mut groups = BTreeMap::new();
    for machine in world.fleet.terms.machine_types.iter().filter(|_| !label_sets.is_empty()) {
        let Some(template) = sized(machine, &world.snapshot) else {
            warnings.push(Warning::UnknownMachineTypeSize { machine_type: machine.name.clone() });
            continue;
        };
        for labels in &label_sets {
            let own = labels.iter().filter(|(key, _)| template.labels.get(key).is_none());
            let recipe = NodeGroupSpec { machine_type: machine.name.clone(), labels: own.cloned().collect() };
            let group = NodeGroup {
                name: recipe.group_name(),
                max_size: NodeGroupSpec::MAX_SIZE,
                price_per_hour: machine.price_per_hour,
                template: NodeTemplate {
                    labels: template.labels.with(recipe.labels.iter().cloned()),
                    ..template.clone()
                },
                origin: Origin::Proposed(recipe),
                ..NodeGroup::default()
            };
            groups.entry(group.name.clone()).or_insert(group);
        }
    }
    world.fleet.groups.iter().for_each(|existing| drop(groups.remove(&existing.name)));
    groups.into_values().collect()
}

/// The labels that a pod selects and that a provider can give. Kubernetes' own, such as the zone, are facts.
fn wanted_labels(pod: &Pod) -> Labels {
    let rules = &pod.shape.node_rules;
    let first_term = rules.affinity.iter().filter_map(|affinity| affinity.0.first());
    let required = first_term.flat_map(|term| term.labels.in_requirements()).chain(rules.selector.in_requirements());
    let is_free = |key: &str| {
        key.split_once('/').is_none_or(|(domain, _)| !domain.ends_with("kubernetes.io") && !domain.ends_with("k8s.io"))
    };
    required.filter(|it| is_free(&it.key)).filter_map(|it| Some((it.key.clone(), it.values.first()?.clone()))).collect()
}

/// The machine type's template, with the size of a node of that type if it gives none.
fn sized(machine: &MachineType, snapshot: &Snapshot) -> Option<NodeTemplate> {
    let mut template = machine.template.clone();
    template.labels = template.labels.with([(keys::INSTANCE_TYPE.into(), machine.name.clone())]);
    if template.allocatable.is_none() {
        let alike = snapshot
            .nodes
            .values()
            .filter(|node| node.ready && node.labels.get(keys::INSTANCE_TYPE) == Some(&machine.name));
        let smallest = alike.min_by_key(|node| (node.allocatable.cpu, node.allocatable.memory))?;
        (template.allocatable, template.capacity) =
            (Some(smallest.allocatable.clone()), Some(smallest.capacity.clone()));
    }
    Some(template)
}
