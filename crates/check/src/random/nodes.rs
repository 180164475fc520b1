use super::volumes::{EBS, EBS_ZONE, LVM};
use super::{Maker, Purpose, ZONES};
use bellows_model::{
    AccessMode, ClassCapacity, Effect, Instance, Labels, LocalVolumes, NodeDriver, NodeGroup, NodeTemplate, Resources,
    Taint, VolumeMode, keys,
};
use serde_json::{Value, json};

impl Maker {
    pub(super) fn add_nodes(&mut self) -> Vec<NodeGroup> {
        let most = if self.purpose == Purpose::Scheduling { 3 } else { 0 };
        for index in 0..self.rng.u32(most..=most + 2) {
            let (template, zone) = (self.template(), self.pick(&ZONES));
            self.add_node(&format!("other-{index}"), &template, zone, false);
        }
        (0..self.rng.u32(1..=4)).map(|index| self.add_group(&format!("group-{index}"))).collect()
    }

    fn add_group(&mut self, name: &str) -> NodeGroup {
        let (template, zone, size) = (self.template(), self.pick(&ZONES), self.rng.u32(0..=4));
        let members: Vec<String> = (0..size).map(|index| format!("{name}-{index}")).collect();
        members.iter().for_each(|member| self.add_node(member, &template, zone, true));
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
        labels.extend(self.chance(70).then(|| ("pool", self.pick(&["general", "batch"]))));
        let effect = self.pick(&[Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule]);
        let mut drivers = Vec::new();
        if self.chance(85) {
            let attach_limit = self.pick(&[Some(1), Some(2), Some(4), None]);
            drivers.push(NodeDriver { name: EBS.into(), attach_limit, topology_keys: vec![EBS_ZONE.into()] });
        }
        let has_lvm = self.chance(50);
        drivers.extend(has_lvm.then(|| NodeDriver { name: LVM.into(), attach_limit: None, topology_keys: Vec::new() }));
        let disks = |size: i64, volume_mode, tier: &str| LocalVolumes {
            storage_class: "local".into(),
            count: 1,
            size: size << 30,
            volume_mode,
            access_modes: vec![AccessMode::ReadWriteOnce],
            labels: Labels::from_iter([("tier", tier)]),
        };
        let mut kinds = vec![
            disks(50, VolumeMode::Filesystem, "slow"),
            disks(200, VolumeMode::Filesystem, "fast"),
            disks(100, VolumeMode::Block, "fast"),
        ];
        kinds.retain(|_| self.chance(50));
        NodeTemplate {
            allocatable: Some(amounts.into_iter().chain([("nvidia.com/gpu", gpus)]).collect()),
            capacity: None,
            revision: None,
            labels: labels.into_iter().collect(),
            taints: self
                .chance(20)
                .then(|| Taint { key: "dedicated".into(), value: self.pick(&["db", "batch"]).into(), effect })
                .into_iter()
                .collect(),
            csi_drivers: Some(drivers),
            local_volumes: Some(kinds),
            storage_capacity: Some(
                has_lvm
                    .then(|| ClassCapacity { storage_class: "lvm".into(), size: self.pick(&[60, 300]) << 30 })
                    .into_iter()
                    .collect(),
            ),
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
        taints.extend(self.chance(5).then(|| Taint::no_schedule("maintenance")));
        let room: Value = template
            .allocatable
            .iter()
            .flat_map(Resources::iter)
            .map(|(name, amount)| (name, Resources::format_amount(name, amount)))
            .collect();
        let opts_out = self.chance(5).to_string();
        let node = json!({
            "metadata": {"name": name, "labels": labels, "annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": opts_out}},
            "spec": {"taints": taints, "unschedulable": self.chance(5)},
            "status": {"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": if is_member || self.chance(90) { "True" } else { "False" }}]},
        });
        self.add("v1", "Node", node);
        let driver = |it: &NodeDriver| json!({"name": it.name, "nodeID": name, "topologyKeys": it.topology_keys, "allocatable": it.attach_limit.map(|count| json!({"count": count}))});
        let migrated = if self.chance(50) { "kubernetes.io/aws-ebs" } else { "kubernetes.io/gce-pd" };
        let metadata = json!({"name": name, "annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}});
        self.add("storage.k8s.io/v1", "CSINode", json!({"metadata": metadata, "spec": {"drivers": template.drivers().iter().map(driver).collect::<Vec<_>>()}}));
        self.add_node_storage(name, template, zone);
        self.nodes.push((name.into(), zone));
    }
}
