//! Turns what is known of a group into nodes that can be simulated.

use super::capabilities::{NodeCapability, observe};
use super::readiness::is_startup_taint;
use super::{Daemons, Group, GroupId, PendingPodConstraints, ResolvedTemplate, RuleContext};
use crate::limits::NodeSize;
use bellows_fit::{NodeClassId, NodeId, NodeSpec, Simulation};
use bellows_model::{
    CPU, CsiNode, EPHEMERAL_STORAGE, Labels, MEMORY, Node, PODS, PersistentVolume, Pod, Resources, Str, keys,
};
use std::sync::Arc;

/// A group's next node, in one of its zones.
#[derive(Debug)]
pub(crate) struct TemplateNodeInfo {
    pub group: GroupId,
    pub zone: Option<Str>,
    pub node_spec: NodeSpec,
    /// What is left for other pods once its DaemonSets run.
    pub free: Resources,
    /// Its cores and memory as the cluster's limits count them. The least possible, if they are unknown.
    pub size: NodeSize,
    daemons: Vec<Arc<Pod>>,
    per_node_keys: Vec<Str>,
    profile: NodeClassId,
}

impl TemplateNodeInfo {
    /// One for each of the group's zones. A node of unknown size is taken to have room for anything.
    pub fn all_of(
        id: GroupId,
        group: &Group,
        daemons: &Daemons,
        rules: RuleContext,
        sim: &mut Simulation,
    ) -> Vec<Self> {
        let resolved = &group.resolved;
        let template = &resolved.template;
        let boundless = || [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].into_iter().map(|name| (name, 1 << 50)).collect();
        let allocatable = &template.allocatable.clone().unwrap_or_else(boundless);
        let mut capacity = allocatable.clone();
        capacity.raise_to(&template.capacity.clone().unwrap_or_default());
        let zones: Vec<Option<&Str>> =
            if resolved.zones.is_empty() { vec![None] } else { resolved.zones.iter().map(Some).collect() };
        let name = fresh_name(0);
        let in_zone = |zone: Option<&Str>| {
            let node = Node {
                labels: resolved.labels(&name, zone, group, rules),
                name: name.clone(),
                taints: template.taints.clone(),
                allocatable: allocatable.clone(),
                capacity: capacity.clone(),
                ready: true,
                ..Node::default()
            };
            let daemons = daemons.complete(&node, &[], resolved.sample.as_ref());
            let mut free = allocatable.clone();
            daemons.iter().for_each(|pod| free.subtract(&pod.shape.requests));
            let per_node_keys = node.labels.iter().filter(|(_, value)| *value == name).map(|it| it.0.clone()).collect();
            let host = NodeSpec {
                csi: template.csi_drivers.clone().map(|drivers| Arc::new(CsiNode { drivers, ..CsiNode::default() })),
                future_volumes: future_volumes(resolved, &[]),
                future_capacity: template.capacities().into(),
                node: Arc::new(node),
            };
            let size = if group.has_unknown_capacity() {
                NodeSize::smallest()
            } else {
                NodeSize::of(&host.node, rules.options)
            };
            Self {
                size,
                group: id,
                zone: zone.cloned(),
                node_spec: host,
                free,
                daemons,
                per_node_keys,
                profile: sim.new_node_class(),
            }
        };
        zones.into_iter().map(in_zone).collect()
    }

    pub fn build(&self, sim: &mut Simulation) -> NodeId {
        let name = fresh_name(sim.node_count());
        let labels = self.node_spec.node.labels.with(self.per_node_keys.iter().map(|key| (key.clone(), name.clone())));
        let node = Arc::new(Node { name, labels, ..(*self.node_spec.node).clone() });
        sim.add_node(NodeSpec { node, ..self.node_spec.clone() }, self.profile, &self.daemons)
    }
}

/// No real name or label value has a space in it.
fn fresh_name(number: usize) -> Str {
    format!("new node {number}").into()
}

/// The promised local volumes, less one for each that is already published.
fn future_volumes(resolved: &ResolvedTemplate, published: &[&Arc<PersistentVolume>]) -> Arc<[PersistentVolume]> {
    let disks = resolved.template.disks().iter();
    let mut future: Vec<PersistentVolume> =
        disks.flat_map(|it| std::iter::repeat_n(it.volume(), it.count as usize)).collect();
    for volume in published {
        let alike = future.iter().enumerate().filter(|(_, it)| it.class == volume.class);
        if let Some((index, _)) = alike.min_by_key(|(_, it)| it.size.abs_diff(volume.size)) {
            future.remove(index);
        }
    }
    future.into()
}

impl ResolvedTemplate {
    /// The labels of a node of this group once its drivers have registered.
    fn labels(&self, name: &Str, zone: Option<&Str>, group: &Group, rules: RuleContext) -> Labels {
        let mut labels = self.template.node_labels(zone);
        if self.zones.len() > 1 {
            // What the members of one zone agree on, such as a zone id, does not hold in another.
            let is_zonal =
                |key: &Str| key.contains("zone") && key != keys::ZONE && group.spec.template.labels.get(key).is_none();
            let neighbour = group.members.iter().find(|node| node.zone() == zone);
            let seen = neighbour.iter().flat_map(|node| node.labels.iter()).filter(|(key, _)| is_zonal(key));
            labels = labels.iter().filter(|(key, _)| !is_zonal(key)).chain(seen).cloned().collect();
        }
        labels = labels
            .with(zone.and_then(|zone| group.spec.zone_labels.get(zone)).into_iter().flat_map(Labels::iter).cloned());
        let driver_keys = self.template.drivers().iter().flat_map(|driver| &driver.topology_keys);
        let derived = driver_keys.chain(self.zone_keys()).chain(self.memory.per_node_keys());
        let derived = derived.filter(|key| labels.get(key).is_none()).filter_map(|key| {
            let value = if rules.volumes.per_node_keys().contains(key) { name } else { zone? };
            Some((key.clone(), value.clone()))
        });
        labels.with(derived.chain([(keys::HOSTNAME.into(), name.clone())]))
    }

    /// A starting member as the node that it will become.
    pub fn projected_node(
        &self,
        node: &Node,
        group: &Group,
        pending: &PendingPodConstraints,
        rules: RuleContext,
    ) -> NodeSpec {
        let template = &self.template;
        let zone = node.zone().or(self.zones.first());
        let promised = template.allocatable.iter().flat_map(Resources::iter);
        // A node that never reported in is tainted unreachable, and sheds that too.
        let will_go = |taint: &&_| is_startup_taint(taint, rules.options);
        let mut projected_node = Node {
            labels: self.labels(&node.name, zone, group, rules).with(node.labels.iter().cloned()),
            taints: node
                .taints
                .iter()
                .filter(|it| !will_go(it) && it.key != "node.kubernetes.io/unreachable")
                .cloned()
                .collect(),
            allocatable: promised.chain(node.allocatable.iter()).collect(),
            ready: true,
            ..node.clone()
        };
        self.passing_surprise(node, pending, rules)
            .iter()
            .for_each(|surprise| surprise.undo(&mut projected_node, &template.labels));
        let csi = template.csi_drivers.as_ref().map(|promised| {
            let mut csi = rules.snapshot.csi_nodes.get(&node.name).map(|csi| (**csi).clone()).unwrap_or_default();
            let missing: Vec<_> =
                promised.iter().filter(|driver| csi.driver(&driver.name).is_none()).cloned().collect();
            csi.drivers.extend(missing);
            Arc::new(csi)
        });
        let has = observe(node, rules);
        let is_missing = |class: &Str| NodeCapability::StorageCapacity(class.clone()).count_in(&has) == 0;
        NodeSpec {
            csi,
            future_volumes: future_volumes(self, &rules.volumes.local_to(&node.name).collect::<Vec<_>>()),
            future_capacity: template.capacities().iter().filter(|it| is_missing(&it.storage_class)).cloned().collect(),
            node: Arc::new(projected_node),
        }
    }
}
