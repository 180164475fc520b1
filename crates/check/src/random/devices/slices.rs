//! Random devices, and the slices that publish them.

use super::{DeviceGenerator, EXTENDED_RESOURCE, FPGA, GPU, MIG, NIC, ROOT};
use crate::random::{ZONES, one_of};
use bellows_model::{Kind, NodeGroup, Object, TemplateDevices, keys};
use serde_json::{Value, json};

/// The devices of one driver.
#[derive(Clone)]
struct Pool {
    driver: &'static str,
    devices: Vec<Value>,
    counter_sets: Vec<Value>,
}

/// What one node, or each node of one group, has.
#[derive(Clone)]
struct Hardware {
    pools: Vec<Pool>,
    /// From a device plugin.
    allocatable_gpus: Option<i64>,
}

impl DeviceGenerator {
    pub(super) fn add_slices(&mut self, groups: &mut [NodeGroup]) {
        let mut others = self.names_of("Node");
        for group in groups {
            let mut hardware = self.hardware();
            // Where a template has both, the planner expects the devices to serve the resource.
            if hardware.allocatable_gpus.is_some() && !self.is_for_scheduler() {
                hardware.pools.retain(|pool| pool.driver != GPU);
            }
            group.template.devices = Some(hardware.pools.iter().flat_map(template_devices).collect());
            if let (Some(allocatable), Some(count)) = (&mut group.template.allocatable, hardware.allocatable_gpus) {
                allocatable.set(EXTENDED_RESOURCE, count);
            }
            for member in group.instances.iter().filter_map(|instance| instance.node.as_ref()) {
                others.retain(|other| other != member);
                self.equip(member, hardware.clone());
            }
        }
        for node in others {
            let hardware = self.hardware();
            self.equip(&node, hardware);
        }
        self.add_network_pools();
        if self.later_chance(40) {
            self.add_taint_rule();
        }
    }

    fn hardware(&mut self) -> Hardware {
        let mut pools = Vec::new();
        if self.chance(85) {
            pools.push(self.gpus());
        }
        if self.later_chance(50) {
            pools.push(self.partitions());
        }
        if self.chance(70) {
            pools.push(self.nics());
        }
        Hardware {
            pools,
            allocatable_gpus: if self.has_device_plugins && self.later_chance(15) { Some(2) } else { None },
        }
    }

    fn root(&mut self) -> Value {
        json!({"string": self.pick(&["pci0", "pci1"])})
    }

    fn gpus(&mut self) -> Pool {
        let models = [("t4", "16Gi", "7.5.0"), ("a100", "40Gi", "8.0.0"), ("h100", "80Gi", "10.0.0")];
        let usual_model = self.pick(&models);
        let has_links = self.chance(50);
        let mut devices = Vec::new();
        for _ in 0..self.pick(&[1, 2, 4, 4, 6]) {
            let (model, memory, version) = if self.chance(20) { self.pick(&models) } else { usual_model };
            let mut attributes = json!({
                "model": {"string": model},
                format!("{GPU}/capability"): {"version": version},
                "numa": {"int": self.pick(&[0, 1])},
            });
            if has_links {
                attributes["linked"] = json!({"bool": self.chance(70)});
            }
            if self.chance(90) {
                attributes[ROOT] = self.root();
            }
            devices.push(json!({"attributes": attributes, "capacity": {"memory": {"value": memory}}}));
        }
        Pool { driver: GPU, devices, counter_sets: Vec::new() }
    }

    /// Each card can be used whole, in halves, or as a half and two quarters.
    fn partitions(&mut self) -> Pool {
        let counters = |memory: &str, cores: &str| json!({"memory": {"value": memory}, "cores": {"value": cores}});
        let mut pool = Pool { driver: MIG, devices: Vec::new(), counter_sets: Vec::new() };
        for card in 0..self.pick(&[1, 2]) {
            let card = format!("card-{card}");
            pool.counter_sets.push(json!({"name": card, "counters": counters("40Gi", self.pick(&["7", "8"]))}));
            let mut profiles = [
                ("whole", "40Gi", "7"),
                ("half", "20Gi", "4"),
                ("half", "20Gi", "3"),
                ("quarter", "10Gi", "2"),
                ("quarter", "10Gi", "2"),
            ];
            self.base.rng.shuffle(&mut profiles);
            for (profile, memory, cores) in profiles {
                pool.devices.push(json!({
                    "attributes": {"profile": {"string": profile}, "card": {"string": card}},
                    "capacity": {"memory": {"value": memory}},
                    "consumesCounters": [{"counterSet": card, "counters": counters(memory, cores)}],
                }));
            }
        }
        pool
    }

    /// A port serves one request, and a link as many as its capacity allows.
    fn nics(&mut self) -> Pool {
        let mut devices = Vec::new();
        for _ in 0..self.pick(&[1, 2, 3]) {
            devices.push(json!({"attributes": {"type": {"string": "port"}, ROOT: self.root()}}));
        }
        let policies = [
            Value::Null,
            json!({"default": "2G"}),
            json!({"default": "1G", "validRange": {"min": "1G"}}),
            json!({"default": "2G", "validRange": {"min": "2G", "max": "6G", "step": "2G"}}),
            json!({"default": "1G", "validValues": ["1G", "4G", "5G"]}),
        ];
        let links = if self.has_all_features { self.pick(&[0, 1, 2, 2]) } else { 0 };
        for _ in 0..links {
            let mut capacity = json!({"bandwidth": {"value": "10G", "requestPolicy": self.pick(&policies)}});
            if self.chance(40) {
                capacity["queues"] = json!({"value": "3", "requestPolicy": {"default": "1"}});
            }
            devices.push(json!({
                "attributes": {"type": {"string": "link"}, ROOT: self.root()},
                "capacity": capacity,
                "allowMultipleAllocations": true,
            }));
        }
        Pool { driver: NIC, devices, counter_sets: Vec::new() }
    }

    fn equip(&mut self, node: &str, hardware: Hardware) {
        if let Some(count) = hardware.allocatable_gpus {
            let status = &mut self.object_mut("Node", node)["status"];
            status["allocatable"][EXTENDED_RESOURCE] = json!(count.to_string());
            status["capacity"][EXTENDED_RESOURCE] = json!(count.to_string());
        }
        for pool in hardware.pools {
            // A request for all devices then fails on every node, which the checker does not know.
            let missing_slices = usize::from(self.is_for_scheduler() && self.minor == 34 && self.chance(1));
            self.publish(node, pool, &json!({"nodeName": node}), missing_slices);
        }
    }

    fn add_network_pools(&mut self) {
        let in_zone = |zone: &str| json!({"nodeSelectorTerms": [{"matchExpressions": [one_of(keys::ZONE, &[zone])]}]});
        let nodes = self.names_of("Node");
        for number in 0..self.pick(&[0, 1, 1, 2]) {
            let has_access_per_device = self.later_chance(30);
            let mut devices = Vec::new();
            for _ in 0..self.pick(&[2, 4, 6]) {
                let mut device = json!({"attributes": {"speed": {"int": self.pick(&[100, 400])}}});
                if has_access_per_device {
                    match self.base.rng.choice(&nodes) {
                        Some(node) if self.chance(30) => device["nodeName"] = json!(node),
                        _ if self.chance(30) => device["allNodes"] = json!(true),
                        _ => device["nodeSelector"] = in_zone(self.pick(&ZONES)),
                    }
                }
                if self.later_chance(20) {
                    device["bindsToNode"] = json!(true);
                }
                devices.push(device);
            }
            let access = if has_access_per_device {
                json!({"perDeviceNodeSelection": true})
            } else if self.chance(40) {
                json!({"allNodes": true})
            } else {
                json!({"nodeSelector": in_zone(self.pick(&ZONES))})
            };
            self.publish(
                &format!("fabric-{number}"),
                Pool { driver: FPGA, devices, counter_sets: Vec::new() },
                &access,
                0,
            );
        }
    }

    /// Adds the slices of a pool, and perhaps one that is left from its last generation.
    fn publish(&mut self, name: &str, pool: Pool, access: &Value, missing_slices: usize) {
        let Pool { driver, mut devices, counter_sets } = pool;
        // The scheduler does not give back the counters of a partition that it passes over for a taint.
        let may_be_tainted = counter_sets.is_empty() || !self.is_for_scheduler();
        for (number, device) in devices.iter_mut().enumerate() {
            device["name"] = json!(format!("device-{number}"));
            device["attributes"]["uuid"] = json!({"string": format!("{name}-{number}")});
            if may_be_tainted && self.later_chance(8) {
                device["taints"] = json!([self.taint()]);
            }
        }
        let parts = if [GPU, FPGA].contains(&driver) && devices.len() > 1 && self.chance(15) {
            let (first, second) = devices.split_at(devices.len() / 2);
            vec![json!({"devices": first}), json!({"devices": second})]
        } else if counter_sets.is_empty() {
            vec![json!({"devices": devices})]
        } else if self.minor >= 35 {
            vec![json!({"devices": devices}), json!({"sharedCounters": counter_sets})]
        } else {
            vec![json!({"devices": devices, "sharedCounters": counter_sets})]
        };
        let mut slices: Vec<(i64, Value)> = parts.iter().map(|part| (2, part.clone())).collect();
        if counter_sets.is_empty() && self.chance(12) {
            for (number, device) in devices.iter_mut().enumerate() {
                device["name"] = json!(format!("removed-{number}"));
            }
            slices.insert(self.pick(&[0, slices.len()]), (1, json!({"devices": devices})));
        }
        for (number, (generation, mut spec)) in slices.into_iter().enumerate() {
            let count = if generation == 1 { 1 } else { parts.len() + missing_slices };
            spec["driver"] = json!(driver);
            spec["pool"] = json!({"name": name, "generation": generation, "resourceSliceCount": count});
            for (field, value) in access.as_object().into_iter().flatten() {
                spec[field] = value.clone();
            }
            self.add("ResourceSlice", json!({"metadata": {"name": format!("{name}-{driver}-{number}")}, "spec": spec}));
        }
    }

    fn taint(&mut self) -> Value {
        let effect = self.pick(&["NoSchedule", "NoExecute"]);
        json!({"key": "example.com/health", "value": self.pick(&["hot", "worn"]), "effect": effect})
    }

    fn add_taint_rule(&mut self) {
        let nodes = self.names_of("Node");
        let Some(node) = self.base.rng.choice(nodes) else { return };
        let selector = self.pick(&[
            json!({"driver": GPU, "pool": node}),
            json!({"driver": NIC, "pool": node, "device": "device-0"}),
            json!({"driver": FPGA, "device": "device-1"}),
            json!({"driver": NIC}),
        ]);
        let rule = json!({"metadata": {"name": "repair"}, "spec": {"deviceSelector": selector, "taint": self.taint()}});
        self.base.add("resource.k8s.io/v1alpha3", "DeviceTaintRule", rule);
    }
}

/// A pool as a group declares it, with each run of equal devices in one entry.
fn template_devices(pool: &Pool) -> Vec<TemplateDevices> {
    let spec = json!({"driver": pool.driver, "devices": pool.devices, "sharedCounters": pool.counter_sets});
    let slice = json!({"metadata": {"name": "template"}, "spec": spec}).to_string();
    let Ok(Some(Object::ResourceSlice(mut slice))) = bellows_decode::decode(Kind::ResourceSlice, slice.as_bytes())
    else {
        panic!("the generator made a slice that cannot be decoded: {slice}")
    };
    let runs = slice.devices.chunk_by(|device, next| device == next);
    runs.map(|run| TemplateDevices {
        driver: pool.driver.into(),
        count: run.len() as u32,
        device: run[0].clone(),
        shared_counters: std::mem::take(&mut slice.shared_counters),
    })
    .collect()
}
