//! Device classes, and the specs of random claims.

use super::{DeviceGenerator, EXTENDED_RESOURCE, FPGA, GPU, MIG, NIC, ROOT, name_of};
use serde_json::{Value, json};

/// `$A` stands for the attributes in the driver's domain.
const GPU_SELECTORS: [&str; 11] = [
    "$A.model == 'a100'",
    "$A.model != 't4'",
    "$A.model in ['t4', 'h100']",
    "$A.model.upperAscii().matches('^[AH]1')",
    "$A.numa == 1",
    "$A.capability.isGreaterThan(semver('7.10.0'))",
    "has($A.linked) && $A.linked",
    "$A.?linked.orValue(true)",
    "cel.bind(gpu, $A, gpu.numa == 0 || gpu.model == 'h100')",
    "device.capacity[device.driver].memory.compareTo(quantity('40Gi')) >= 0",
    "device.attributes['resource.kubernetes.io'].?pcieRoot.orValue('') == 'pci0'",
];

fn selector(text: &str) -> Value {
    json!({"cel": {"expression": text.replace("$A", "device.attributes[device.driver]")}})
}

impl DeviceGenerator {
    pub(super) fn add_classes(&mut self) {
        for (name, driver, further) in [
            ("gpu", GPU, None),
            ("large-gpu", GPU, Some("device.capacity[device.driver].memory.isGreaterThan(quantity('20Gi'))")),
            ("partition", MIG, None),
            ("port", NIC, Some("$A.type == 'port'")),
            ("link", NIC, Some("$A.type == 'link'")),
            ("fpga", FPGA, None),
        ] {
            let of_driver = selector(&format!("device.driver == '{driver}'"));
            let mut spec = json!({"selectors": Vec::from_iter([of_driver].into_iter().chain(further.map(selector)))});
            if name == "gpu" && self.has_all_features {
                spec["extendedResourceName"] = json!(EXTENDED_RESOURCE);
            }
            self.add("DeviceClass", json!({"metadata": {"name": name}, "spec": spec}));
        }
        for namespace in self.base.objects.iter_mut().filter(|object| object["kind"] == "Namespace") {
            namespace["metadata"]["labels"]["resource.kubernetes.io/admin-access"] = json!("true");
        }
    }

    pub(super) fn claim_spec(&mut self) -> Value {
        if self.chance(5) {
            return json!({"devices": {"requests": [{"name": "only", "exactly": self.hopeless_alternative()}]}});
        }
        let mut requests = Vec::new();
        for number in 0..self.pick(&[1, 1, 1, 2, 2, 3]) {
            let name = format!("request-{number}");
            if self.chance(25) {
                let mut alternatives: Vec<Value> = (0..self.pick(&[2, 2, 3])).map(|_| self.alternative()).collect();
                for (number, alternative) in alternatives.iter_mut().enumerate() {
                    alternative["name"] = json!(format!("choice-{number}"));
                    // Kubernetes 1.34 goes on with the first alternative after the first device of such a request.
                    if number > 0 && self.minor < 36 && alternative["allocationMode"] == "All" {
                        alternative["allocationMode"] = json!("ExactCount");
                    }
                }
                requests.push(json!({"name": name, "firstAvailable": alternatives}));
            } else {
                let mut exactly = self.alternative();
                if self.chance(6) {
                    exactly["adminAccess"] = json!(true);
                }
                requests.push(json!({"name": name, "exactly": exactly}));
            }
        }
        let constraints: Vec<Value> =
            (0..self.pick(&[0, 0, 1, 1, 2])).filter_map(|_| self.constraint(&requests)).collect();
        json!({"devices": {"requests": requests, "constraints": constraints}})
    }

    /// Kubernetes calls some of these unschedulable, and fails on the others.
    fn hopeless_alternative(&mut self) -> Value {
        let mut choices = vec![
            json!({"deviceClassName": "absent"}),
            json!({"deviceClassName": "gpu", "count": 33}),
            json!({"deviceClassName": "gpu", "selectors": [selector("$A.absent == 1")]}),
            json!({"deviceClassName": "gpu", "selectors": [selector("$A.capability == '8.0.0'")]}),
        ];
        if !self.is_for_scheduler() {
            choices.push(json!({"deviceClassName": "gpu", "selectors": [selector("isURL($A.model)")]}));
        }
        self.pick(&choices)
    }

    fn alternative(&mut self) -> Value {
        let mut classes = vec!["gpu", "gpu", "gpu", "gpu", "large-gpu", "port", "port", "fpga"];
        if self.has_all_features {
            classes.extend(["partition", "partition", "partition", "link", "link", "link"]);
        }
        let class = self.pick(&classes);
        let mut alternative = json!({"deviceClassName": class});
        if class == "link" {
            if self.chance(80) {
                alternative["capacity"]["requests"]["bandwidth"] = json!(self.pick(&["500M", "3G", "4G", "5G", "7G"]));
            }
            if self.chance(10) {
                alternative["capacity"]["requests"]["queues"] = json!("2");
            }
        }
        // Kubernetes 1.34 gives one request several shares of a device, and 1.36 does not.
        if class != "link" || !self.is_for_scheduler() {
            if self.chance(10) {
                alternative["allocationMode"] = json!("All");
            } else {
                alternative["count"] = json!(self.pick(&[1, 1, 1, 1, 2, 2, 3]));
            }
        }
        if class == "gpu" && self.later_chance(12) {
            alternative["capacity"]["requests"] = self.pick(&[json!({"memory": "20Gi"}), json!({"cores": "1"})]);
        }
        let selectors: &[&str] = match class {
            "gpu" | "large-gpu" => &GPU_SELECTORS,
            "partition" => &["$A.profile == 'whole'", "$A.profile == 'half'", "$A.profile == 'quarter'"],
            "fpga" => &["$A.speed > 100"],
            _ => &["device.attributes['resource.kubernetes.io'].pcieRoot == 'pci1'"],
        };
        let count = if class == "partition" { self.pick(&[0, 1, 1]) } else { self.pick(&[0, 0, 0, 0, 1, 1, 2]) };
        alternative["selectors"] = (0..count).map(|_| selector(self.pick(selectors))).collect();
        if self.later_chance(30) {
            alternative["tolerations"] = json!([self.pick(&[
                json!({"operator": "Exists"}),
                json!({"key": "example.com/health", "operator": "Exists", "effect": "NoSchedule"}),
                json!({"key": "example.com/health", "value": "hot"}),
            ])]);
        }
        alternative
    }

    /// `None` if the one that was drawn would meet a fault of the scheduler.
    fn constraint(&mut self, requests: &[Value]) -> Option<Value> {
        let names_all = self.chance(50);
        let mut names = Vec::new();
        let mut covered: Vec<&Value> = Vec::new();
        for request in requests {
            let name = request["name"].as_str().unwrap_or_default();
            let alternatives = request["firstAvailable"].as_array().map(Vec::as_slice);
            match alternatives {
                _ if !names_all && self.chance(25) => {}
                Some([first, ..]) if !names_all && self.chance(40) => {
                    names.push(format!("{name}/choice-0"));
                    covered.push(first);
                }
                _ => {
                    names.push(name.to_owned());
                    covered.extend(alternatives.unwrap_or(std::slice::from_ref(&request["exactly"])));
                }
            }
        }
        let class = covered.first()?["deviceClassName"].as_str().unwrap_or_default();
        let own_attribute = match class {
            "gpu" | "large-gpu" => format!("{GPU}/{}", self.pick(&["numa", "model", "capability", "linked"])),
            "partition" => format!("{MIG}/card"),
            "fpga" => format!("{FPGA}/speed"),
            _ => ROOT.to_owned(),
        };
        let is_of_one_class = covered.iter().all(|alternative| alternative["deviceClassName"] == class);
        let mut attribute = if is_of_one_class && self.chance(70) { own_attribute } else { ROOT.to_owned() };
        let is_distinct = self.later_chance(if class == "link" { 70 } else { 25 });
        // All devices that break a constraint fail the pod on every node. The checker does not know that, and whether the
        // scheduler gets so far depends on the order of devices, which is fixed only for ports.
        let covers_all = covered.iter().any(|alternative| alternative["allocationMode"] == "All");
        if covers_all && !(self.is_for_scheduler() && is_of_one_class && class == "port") {
            return None;
        }
        if self.is_for_scheduler() {
            // The scheduler does not give back the counters of a partition that breaks a constraint.
            if covered.iter().any(|alternative| alternative["deviceClassName"] == "partition") {
                return None;
            }
            if is_distinct {
                // 1.34 tells only whether two requests have the same device.
                attribute = format!("{}/uuid", if class.ends_with("gpu") { GPU } else { NIC });
            }
        }
        let rule = if is_distinct { "distinctAttribute" } else { "matchAttribute" };
        Some(json!({"requests": if names_all { Vec::new() } else { names }, rule: attribute}))
    }

    /// Adds a claim that pods name, and returns its name.
    pub(super) fn add_shared_claim(&mut self, namespace: &str) -> String {
        let shared = self.base.objects.iter().filter(|object| name_of(object).starts_with("shared-devices-"));
        let name = format!("shared-devices-{}", shared.count());
        let spec = if self.chance(30) { one_device_of("fpga") } else { self.claim_spec() };
        self.add("ResourceClaim", json!({"metadata": {"name": name, "namespace": namespace}, "spec": spec}));
        name
    }
}

pub(super) fn one_device_of(class: &str) -> Value {
    json!({"devices": {"requests": [{"name": "only", "exactly": {"deviceClassName": class}}]}})
}
