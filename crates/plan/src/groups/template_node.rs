//! Turns what is known of a group into nodes that can be simulated.

use super::capabilities::{NodeCapability, observe, published_volumes};
use super::readiness::is_startup_taint;
use super::resolved::slices_of;
use super::{Daemons, Group, GroupId, ImpliedLabels, PendingPodConstraints, RuleContext};
use crate::limits::NodeSize;
use bellows_fit::{NodeClassId, NodeId, NodeSpec, Simulation};
use bellows_model::{
    CPU, CsiNode, EPHEMERAL_STORAGE, Labels, MEMORY, Node, NodeTemplate, PODS, PersistentVolume, Pod, ResourceSlice,
    Resources, Str, Taint, keys,
};
use std::sync::Arc;

/// The amount of each resource on a node of unknown size: more than any pod requests, and far from overflowing.
const UNBOUNDED: i64 = 1 << 50;

/// A group's next node, in one of its zones.
///
/// Invariant: all nodes built from it share `class`, since they differ only in the values of `per_node_keys`.
#[derive(Debug)]
pub(crate) struct TemplateNodeInfo {
    pub group: GroupId,
    pub zone: Option<Str>,
    pub node_spec: NodeSpec,
    /// What is left for other pods once its DaemonSets run.
    pub free: Resources,
    /// That, with the extended resources that its devices serve. It is what [`Simulation::size_of`] is measured against.
    pub free_with_devices: Resources,
    /// What the cluster's limits count for it. The least possible, if its size is unknown.
    pub size: NodeSize,
    pub daemons: Vec<Arc<Pod>>,
    /// The labels whose value is the node's own name.
    per_node_keys: Vec<Str>,
    class: NodeClassId,
}

/// Makes nodes from templates, with what the cluster adds to every node.
pub(crate) struct TemplateNodeBuilder<'a> {
    daemons: Daemons<'a>,
    implied: ImpliedLabels,
    rules: RuleContext<'a>,
}

impl<'a> TemplateNodeBuilder<'a> {
    pub fn new(rules: RuleContext<'a>) -> Self {
        Self { daemons: Daemons::new(rules.snapshot), implied: ImpliedLabels::new(rules.snapshot), rules }
    }

    /// The pods in `present`, and the DaemonSet and mirror pods that are still to come to a new node of the group.
    pub fn pods_with_daemons(
        &self,
        node: &Node,
        future_devices: &[ResourceSlice],
        present: &[Arc<Pod>],
        group: &Group,
    ) -> Vec<Arc<Pod>> {
        let mut room = node.allocatable.clone();
        room.raise_to(&self.rules.pools.resources_with(&node.name, future_devices));
        self.daemons.complete(node, room, present, group.resolved.sample.as_ref())
    }

    /// One node of `template` for each of the group's zones. A node of unknown size is taken to fit any pod.
    pub fn in_each_zone(
        &self,
        id: GroupId,
        group: &Group,
        template: &NodeTemplate,
        sim: &mut Simulation,
    ) -> Vec<TemplateNodeInfo> {
        let zones = &group.resolved.zones;
        let mut in_zone = |zone: Option<&Str>| {
            let mut node = self.in_zone(id, group, template, zone, sim.new_node_class());
            node.free_with_devices.add(&sim.device_resources(&node.node_spec));
            node
        };
        if zones.is_empty() { vec![in_zone(None)] } else { zones.iter().map(Some).map(in_zone).collect() }
    }

    fn in_zone(
        &self,
        id: GroupId,
        group: &Group,
        template: &NodeTemplate,
        zone: Option<&Str>,
        class: NodeClassId,
    ) -> TemplateNodeInfo {
        let allocatable = match &template.allocatable {
            Some(allocatable) => allocatable.clone(),
            None => [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].into_iter().map(|name| (name, UNBOUNDED)).collect(),
        };
        let mut capacity = allocatable.clone();
        if let Some(declared) = &template.capacity {
            capacity.raise_to(declared);
        }
        let name = placeholder_name(0);
        let node = Node {
            labels: self.labels(&name, zone, group, template),
            name,
            taints: template.taints.clone(),
            allocatable,
            capacity,
            declared_features: template.node_features(),
            ready: true,
            ..Node::default()
        };
        let resolved = &group.resolved;
        let slices =
            if template.devices == resolved.template.devices { resolved.slices.clone() } else { slices_of(template) };
        let daemons = self.pods_with_daemons(&node, &slices, &[], group);
        let mut free = node.allocatable.clone();
        for pod in &daemons {
            free.subtract(&pod.shape.requests);
        }
        let naming_labels = node.labels.iter().filter(|(_, value)| *value == node.name);
        let is_size_known = template.allocatable.is_some();
        TemplateNodeInfo {
            group: id,
            zone: zone.cloned(),
            free_with_devices: free.clone(),
            free,
            size: if is_size_known {
                NodeSize::with_future_devices(&node, &slices, self.rules)
            } else {
                NodeSize::smallest()
            },
            daemons,
            per_node_keys: naming_labels.map(|(key, _)| key.clone()).collect(),
            class,
            node_spec: NodeSpec {
                future_devices: slices,
                csi: template.csi_drivers.clone().map(|drivers| Arc::new(CsiNode { drivers, ..CsiNode::default() })),
                future_volumes: future_volumes(template, &[]),
                future_capacity: template.capacities().into(),
                label_variants: template
                    .label_variants
                    .iter()
                    .map(|own| self.implied.with_deprecated_keys(own))
                    .collect(),
                node: Arc::new(node),
            },
        }
    }

    /// A starting member as the node that it will become.
    pub fn projected_node(&self, node: &Node, group: &Group, pending: &PendingPodConstraints) -> NodeSpec {
        let rules = self.rules.for_group(&group.spec);
        let template = &group.resolved.template;
        let zone = node.zone().or(group.resolved.zones.first());
        let promised = template.allocatable.iter().flat_map(Resources::iter);
        // A node whose kubelet has not reported yet is tainted unreachable, and that taint is lifted too.
        let will_be_lifted =
            |taint: &Taint| is_startup_taint(taint, rules.options) || taint.key == "node.kubernetes.io/unreachable";
        let own_labels = self.implied.with_deprecated_keys(&node.labels);
        let mut projected = Node {
            labels: self.labels(&node.name, zone, group, template).with(own_labels.iter().cloned()),
            taints: node.taints.iter().filter(|taint| !will_be_lifted(taint)).cloned().collect(),
            allocatable: promised.chain(node.allocatable.iter()).collect(),
            ready: true,
            ..node.clone()
        };
        // GPUs that it has published as devices will not turn up as allocatable too.
        for (name, _) in rules.pools.resources_on(&node.name).extended() {
            projected.allocatable.set(name, node.allocatable.get(name));
        }
        if let Some(mismatch) = group.resolved.mismatch_within_grace(node, pending, rules) {
            mismatch.revert_on(&mut projected, &template.labels);
        }
        let csi = template.csi_drivers.as_ref().map(|promised| {
            let mut csi = rules.snapshot.csi_nodes.get(&node.name).map(|csi| (**csi).clone()).unwrap_or_default();
            let missing: Vec<_> =
                promised.iter().filter(|driver| csi.driver(&driver.name).is_none()).cloned().collect();
            csi.drivers.extend(missing);
            Arc::new(csi)
        });
        let actual = observe(node, rules);
        let unpublished = template
            .capacities()
            .iter()
            .filter(|promised| NodeCapability::StorageCapacity(promised.storage_class.clone()).count_in(&actual) == 0);
        NodeSpec {
            future_devices: future_devices(&group.resolved.slices, &actual),
            csi,
            future_volumes: future_volumes(template, &published_volumes(node, rules)),
            future_capacity: unpublished.cloned().collect(),
            label_variants: Arc::default(),
            node: Arc::new(projected),
        }
    }

    /// The labels of a node of this template once its drivers have registered, with those of the first variant.
    fn labels(&self, name: &Str, zone: Option<&Str>, group: &Group, template: &NodeTemplate) -> Labels {
        let resolved = &group.resolved;
        let mut labels = template.node_labels(zone);
        if resolved.zones.len() > 1 {
            // What the members of one zone agree on, such as a zone id, does not hold in another.
            let is_zonal =
                |key: &Str| key.contains("zone") && key != keys::ZONE && group.spec.template.labels.get(key).is_none();
            let member_in_zone = group.members.iter().find(|node| node.zone() == zone);
            let seen = member_in_zone.iter().flat_map(|node| node.labels.iter()).filter(|(key, _)| is_zonal(key));
            labels = labels.iter().filter(|(key, _)| !is_zonal(key)).chain(seen).cloned().collect();
        }
        if let Some(zone_labels) = zone.and_then(|zone| group.spec.zone_labels.get(zone)) {
            labels = labels.with(zone_labels.iter().cloned());
        }
        if let Some(variant) = template.label_variants.first() {
            labels = labels.with(self.implied.with_deprecated_keys(variant).iter().cloned());
        }
        // A topology key that the template does not set names either the node or its zone.
        let driver_keys: Vec<&Str> = match &template.csi_drivers {
            Some(drivers) => drivers.iter().flat_map(|driver| &driver.topology_keys).collect(),
            None => self.implied.driver_zone_keys().iter().collect(),
        };
        let mut derived = Vec::new();
        for key in driver_keys.into_iter().chain(resolved.memory.zone_keys()).chain(resolved.memory.per_node_keys()) {
            let value = if self.rules.volumes.per_node_keys().contains(key) { Some(name) } else { zone };
            if let Some(value) = value
                && labels.get(key).is_none()
            {
                derived.push((key.clone(), value.clone()));
            }
        }
        derived.push((keys::HOSTNAME.into(), name.clone()));
        self.implied.with_deprecated_keys(&labels.with(derived))
    }
}

impl TemplateNodeInfo {
    /// Adds one such node to the simulation, with its DaemonSet pods.
    pub fn build(&self, sim: &mut Simulation) -> NodeId {
        let name = placeholder_name(sim.node_count());
        let labels = self.node_spec.node.labels.with(self.per_node_keys.iter().map(|key| (key.clone(), name.clone())));
        let node = Arc::new(Node { name, labels, ..(*self.node_spec.node).clone() });
        sim.add_node(NodeSpec { node, ..self.node_spec.clone() }, self.class, &self.daemons)
    }
}

/// It cannot collide with a real node's, since no real name or label value has a space in it.
fn placeholder_name(number: usize) -> Str {
    format!("new node {number}").into()
}

/// The promised pools of the drivers that have not finished publishing on a node, of which `actual` is the observation.
fn future_devices(promised: &Arc<[ResourceSlice]>, actual: &NodeTemplate) -> Arc<[ResourceSlice]> {
    let is_to_come = |slice: &&ResourceSlice| {
        (NodeCapability::Devices(slice.driver.clone()).count_in(actual) as usize) < slice.devices.len()
    };
    if promised.iter().all(|slice| is_to_come(&slice)) {
        return promised.clone();
    }
    promised.iter().filter(is_to_come).cloned().collect()
}

/// The promised local volumes, less one for each that is already published.
fn future_volumes(template: &NodeTemplate, published: &[&Arc<PersistentVolume>]) -> Arc<[PersistentVolume]> {
    let mut future: Vec<PersistentVolume> = Vec::new();
    for disks in template.disks() {
        future.extend(std::iter::repeat_n(disks.volume(), disks.count as usize));
    }
    for volume in published {
        let of_class = future.iter().enumerate().filter(|(_, promised)| promised.class == volume.class);
        if let Some((index, _)) = of_class.min_by_key(|(_, promised)| promised.size.abs_diff(volume.size)) {
            future.remove(index);
        }
    }
    future.into()
}
