//! Random node groups and nodes.

use super::volumes::{EBS, EBS_ZONE, LVM};
use super::{Generator, NodeRef, Purpose, ZONES};
use bellows_model::{
    AccessMode, ClassCapacity, Effect, Instance, Labels, LocalVolumes, NodeDriver, NodeGroup, NodeTemplate, Resources,
    Taint, VolumeMode, keys,
};
use serde_json::{Value, json};

impl Generator {
    pub(super) fn add_nodes(&mut self) -> Vec<NodeGroup> {
        let min_unmanaged = if self.purpose == Purpose::Scheduling { 10 } else { 0 };
        for index in 0..self.rng.u32(min_unmanaged..=min_unmanaged + 2) {
            let template = self.template();
            let zone = self.pick(&ZONES);
            self.add_node(&format!("other-{index}"), &template, zone, false);
        }
        (0..self.rng.u32(1..=4)).map(|index| self.add_group(&format!("group-{index}"))).collect()
    }

    fn add_group(&mut self, name: &str) -> NodeGroup {
        let template = self.template();
        let zone = self.pick(&ZONES);
        let size = self.rng.u32(0..=4);
        let members: Vec<String> = (0..size).map(|index| format!("{name}-{index}")).collect();
        for member in &members {
            self.add_node(member, &template, zone, true);
        }
        let instance = |name: &String| Instance { id: name.into(), node: Some(name.into()), ..Instance::default() };
        NodeGroup {
            name: name.into(),
            min_size: self.pick(&[0, 0, 1]),
            max_size: size + self.pick(&[1, 2, 20, 20]),
            target_size: size,
            zones: vec![zone.into()],
            price_per_hour: Some(f64::from(self.rng.u8(1..40)) / 100.0),
            instances: members.iter().map(instance).collect(),
            template,
            ..NodeGroup::default()
        }
    }

    fn template(&mut self) -> NodeTemplate {
        let gpus = if self.chance(15) { 2 } else { 0 };
        let amounts = [
            ("cpu", self.pick(&[2000, 4000, 8000])),
            ("memory", self.pick(&[4, 8, 16]) << 30),
            ("pods", self.pick(&[6, 30, 30])),
        ];
        let mut labels = vec![(keys::OS, "linux"), (keys::ARCH, "amd64"), ("generation", self.pick(&["4", "5", "6"]))];
        if self.chance(70) {
            labels.push(("pool", self.pick(&["general", "batch"])));
        }
        let effect = self.pick(&[Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule]);
        let mut drivers = Vec::new();
        if self.chance(85) {
            let attach_limit = self.pick(&[Some(1), Some(2), Some(4), None]);
            drivers.push(NodeDriver { name: EBS.into(), attach_limit, topology_keys: vec![EBS_ZONE.into()] });
        }
        let has_lvm = self.chance(50);
        if has_lvm {
            drivers.push(NodeDriver { name: LVM.into(), attach_limit: None, topology_keys: Vec::new() });
        }
        let disks = |size: i64, volume_mode, tier: &str| LocalVolumes {
            storage_class: "local".into(),
            count: 1,
            size: size << 30,
            volume_mode,
            access_modes: vec![AccessMode::ReadWriteOnce],
            labels: Labels::from_iter([("tier", tier)]),
        };
        let mut local_volumes = vec![
            disks(50, VolumeMode::Filesystem, "slow"),
            disks(200, VolumeMode::Filesystem, "fast"),
            disks(100, VolumeMode::Block, "fast"),
        ];
        local_volumes.retain(|_| self.chance(50));
        let mut taints = Vec::new();
        if self.chance(20) {
            taints.push(Taint { key: "dedicated".into(), value: self.pick(&["db", "batch"]).into(), effect });
        }
        let mut storage_capacity = Vec::new();
        if has_lvm {
            storage_capacity.push(ClassCapacity { storage_class: "lvm".into(), size: self.pick(&[60, 300]) << 30 });
        }
        NodeTemplate {
            allocatable: Some(amounts.into_iter().chain([("nvidia.com/gpu", gpus)]).collect()),
            labels: labels.into_iter().collect(),
            taints,
            csi_drivers: Some(drivers),
            local_volumes: Some(local_volumes),
            storage_capacity: Some(storage_capacity),
            ..NodeTemplate::default()
        }
    }

    fn add_node(&mut self, name: &str, template: &NodeTemplate, zone: &'static str, is_member: bool) {
        let mut labels = json!(template.labels);
        labels[keys::HOSTNAME] = json!(name);
        if is_member || self.chance(85) {
            labels[keys::ZONE] = json!(zone);
        }
        if template.drivers().iter().any(|driver| driver.name == EBS) {
            labels[EBS_ZONE] = json!(zone);
        }
        let mut taints = template.taints.clone();
        if self.chance(5) {
            taints.push(Taint::no_schedule("maintenance"));
        }
        let amounts = template.allocatable.iter().flat_map(Resources::iter);
        let allocatable: Value = amounts.map(|(name, amount)| (name, Resources::format_amount(name, amount))).collect();
        let annotations = json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": self.chance(5).to_string()});
        let is_cordoned = self.chance(5);
        let ready = if is_member || self.chance(90) { "True" } else { "False" };
        let conditions = json!([{"type": "Ready", "status": ready}]);
        let node = json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {"taints": taints, "unschedulable": is_cordoned},
            "status": {"allocatable": allocatable, "capacity": allocatable, "conditions": conditions},
        });
        self.add("v1", "Node", node);
        self.add_csi_node(name, template);
        self.add_node_storage(name, template, zone);
        self.nodes.push(NodeRef { name: name.into(), zone });
    }

    fn add_csi_node(&mut self, name: &str, template: &NodeTemplate) {
        let mut drivers = Vec::new();
        for driver in template.drivers() {
            drivers.push(json!({
                "name": driver.name,
                "nodeID": name,
                "topologyKeys": driver.topology_keys,
                "allocatable": driver.attach_limit.map(|count| json!({"count": count})),
            }));
        }
        let migrated = if self.chance(50) { "kubernetes.io/aws-ebs" } else { "kubernetes.io/gce-pd" };
        let metadata = json!({"name": name, "annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}});
        self.add("storage.k8s.io/v1", "CSINode", json!({"metadata": metadata, "spec": {"drivers": drivers}}));
    }
}
