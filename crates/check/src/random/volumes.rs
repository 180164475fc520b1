//! Random storage classes, claims, volumes and attachments.

use super::{Generator, NodeRef, Purpose, ZONES, one_of};
use bellows_model::{NodeTemplate, ObjectKey, keys};
use serde_json::{Value, json};

pub(super) const EBS: &str = "ebs.csi.aws.com";
pub(super) const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
pub(super) const LVM: &str = "lvm.csi.example.com";
const STORAGE_API: &str = "storage.k8s.io/v1";

/// The pod that a volume is being made for.
pub(super) struct Consumer<'a> {
    pub namespace: &'static str,
    pub name: &'a str,
    /// `None` for a pending pod.
    pub node: Option<&'a NodeRef>,
}

fn requiring(expression: Value) -> Value {
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}})
}

fn local_volume(node: &str) -> Value {
    let affinity = requiring(one_of(keys::HOSTNAME, &[node]));
    json!({"storageClassName": "local", "local": {"path": "/mnt/disk"}, "nodeAffinity": affinity})
}

impl Generator {
    pub(super) fn add_storage_classes(&mut self) {
        let zone = self.pick(&ZONES);
        let classes = [
            ("ebs", EBS),
            ("zonal", EBS),
            ("immediate", EBS),
            ("in-tree", "kubernetes.io/aws-ebs"),
            ("lvm", LVM),
            ("local", keys::NO_PROVISIONER),
        ];
        for (name, provisioner) in classes {
            let mode = if name == "immediate" { "Immediate" } else { "WaitForFirstConsumer" };
            let allowed = ["zonal", "immediate"]
                .contains(&name)
                .then(|| json!([{"matchLabelExpressions": [{"key": EBS_ZONE, "values": [zone]}]}]));
            let class = json!({
                "metadata": {"name": name},
                "provisioner": provisioner,
                "volumeBindingMode": mode,
                "allowedTopologies": allowed,
            });
            self.add(STORAGE_API, "StorageClass", class);
        }
        self.add(STORAGE_API, "CSIDriver", json!({"metadata": {"name": LVM}, "spec": {"storageCapacity": true}}));
    }

    pub(super) fn add_node_storage(&mut self, node: &str, template: &NodeTemplate, zone: &str) {
        for (index, disk) in template.disks().iter().enumerate() {
            let mut spec = local_volume(node);
            spec["volumeMode"] = json!(disk.volume_mode);
            let phase = if self.chance(85) { "Available" } else { "Released" };
            self.add_volume(&format!("{node}-disk-{index}"), json!(disk.labels), spec, disk.size >> 30, phase);
        }
        for offered in template.capacities() {
            let object = json!({
                "metadata": {"name": node, "namespace": "red"},
                "storageClassName": "lvm",
                "capacity": offered.size.to_string(),
                "nodeTopology": {"matchLabels": {keys::HOSTNAME: node}},
                "maximumVolumeSize": self.chance(30).then_some("20Gi"),
            });
            self.add(STORAGE_API, "CSIStorageCapacity", object);
        }
        if self.chance(self.storage_odds) {
            let name = format!("{node}-leftover");
            let affinity = requiring(one_of(EBS_ZONE, &[zone]));
            let spec = json!({"csi": {"driver": EBS, "volumeHandle": name}, "nodeAffinity": affinity});
            self.add_volume(&name, json!({}), spec, 10, "Released");
            self.attach(&name, node);
        }
    }

    fn add_volume(&mut self, name: &str, labels: Value, mut spec: Value, gibibytes: i64, phase: &str) {
        spec["capacity"] = json!({"storage": format!("{gibibytes}Gi")});
        spec["accessModes"] = json!(["ReadWriteOnce"]);
        self.add(
            "v1",
            "PersistentVolume",
            json!({"metadata": {"name": name, "labels": labels}, "spec": spec, "status": {"phase": phase}}),
        );
    }

    fn attach(&mut self, volume: &str, node: &str) {
        let spec = json!({"attacher": EBS, "nodeName": node, "source": {"persistentVolumeName": volume}});
        self.add(STORAGE_API, "VolumeAttachment", json!({"metadata": {"name": volume}, "spec": spec}));
    }

    /// Makes one of a pod's volumes, with the claim and PersistentVolume behind it.
    pub(super) fn pod_volume(&mut self, pod: &Consumer, name: &str) -> Value {
        let claim_name = format!("{}-{name}", pod.name);
        let in_namespace = self.shared_claims.iter().filter(|claim| claim.namespace == pod.namespace);
        let shared: Vec<String> = in_namespace.map(|claim| claim.name.to_string()).collect();
        match self.rng.u8(..20) {
            0 => json!({"name": name, "awsElasticBlockStore": {"volumeID": self.pick(&["vol-1", "vol-2"])}}),
            1 => json!({"name": name, "gcePersistentDisk": {"pdName": "disk", "readOnly": self.rng.bool()}}),
            2 if pod.node.is_none() => json!({"name": name, "persistentVolumeClaim": {"claimName": "missing"}}),
            3..=5 if !shared.is_empty() && pod.node.is_none() => {
                json!({"name": name, "persistentVolumeClaim": {"claimName": self.pick(&shared)}})
            }
            6..=9 => {
                let spec = self.add_claim(pod, &claim_name, true);
                json!({"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
            }
            _ => {
                self.add_claim(pod, &claim_name, false);
                json!({"name": name, "persistentVolumeClaim": {"claimName": claim_name}})
            }
        }
    }

    /// Returns the claim's spec, as a template would have it.
    fn add_claim(&mut self, pod: &Consumer, name: &str, is_ephemeral: bool) -> Value {
        let is_bound = pod.node.is_some() || self.chance(40);
        let class = self.pick(if is_bound {
            &["ebs", "ebs", "in-tree", "local"][..]
        } else {
            &["ebs", "ebs", "zonal", "in-tree", "lvm", "lvm", "local", "local", "local", "immediate"]
        });
        let mode = if is_bound && !is_ephemeral && self.chance(25) { "ReadWriteOncePod" } else { "ReadWriteOnce" };
        let mut size: i64 = self.pick(&[10, 40, 150]) << 30;
        if self.purpose == Purpose::Scheduling {
            // No two are the same size, since the scheduler's order among equals is not defined.
            size += self.objects.len() as i64;
        }
        let mut spec = json!({
            "storageClassName": class,
            "accessModes": [mode],
            "resources": {"requests": {"storage": size.to_string()}},
        });
        if class == "local" && !is_bound {
            spec["volumeMode"] = json!(if self.chance(20) { "Block" } else { "Filesystem" });
            spec["selector"] = json!(self.chance(20).then(|| json!({"matchLabels": {"tier": "fast"}})));
        }
        let mut claim = json!({
            "metadata": {"name": name, "namespace": pod.namespace},
            "spec": spec,
            "status": {"phase": "Pending"},
        });
        if is_ephemeral {
            let uid = if pod.node.is_none() && self.chance(10) { "someone-else" } else { pod.name };
            claim["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid, "controller": true}]);
        }
        let elsewhere = match self.random_node() {
            Some(node) if self.chance(90) => node,
            _ => NodeRef { name: "vanished".into(), zone: ZONES[0] },
        };
        let NodeRef { name: node, zone } = pod.node.unwrap_or(&elsewhere);
        let reference = json!({"namespace": pod.namespace, "name": name});
        if is_bound {
            self.bind(name, class, node, zone, reference);
            claim["spec"]["volumeName"] = json!(name);
            claim["status"]["phase"] = json!("Bound");
            claim["metadata"]["annotations"] =
                json!({"pv.kubernetes.io/bind-completed": "yes", keys::SELECTED_NODE: elsewhere.name});
            if !is_ephemeral {
                self.shared_claims.push(ObjectKey::new(pod.namespace, name));
            }
        } else if class == "ebs" && self.chance(15) {
            claim["metadata"]["annotations"] = json!({keys::SELECTED_NODE: node});
        } else if class == "local" && node.starts_with("other") && self.chance(40) {
            let mut reserved = local_volume(node);
            reserved["claimRef"] = reference;
            reserved["volumeMode"] = spec["volumeMode"].clone();
            self.add_volume(name, json!({}), reserved, 200, "Available");
        }
        self.add("v1", "PersistentVolumeClaim", claim);
        spec
    }

    fn bind(&mut self, name: &str, class: &str, node: &str, zone: &str, claim: Value) {
        let mut labels = json!({});
        let mut spec = json!({"storageClassName": class});
        match class {
            "local" => spec = local_volume(node),
            "in-tree" => {
                spec["awsElasticBlockStore"] = json!({"volumeID": format!("aws://{zone}/vol-{}", self.objects.len())})
            }
            _ => spec["csi"] = json!({"driver": EBS, "volumeHandle": name}),
        }
        if class == "in-tree" && self.purpose == Purpose::Scheduling && self.chance(50) {
            spec["nodeAffinity"] = requiring(one_of(keys::ZONE, &[zone]));
        } else if class == "ebs" && self.chance(25) {
            labels[self.pick(&[keys::ZONE, keys::BETA_ZONE])] = json!(format!("{zone}__{}", self.pick(&ZONES)));
        } else if class != "local" {
            spec["nodeAffinity"] = requiring(one_of(EBS_ZONE, &[zone]));
        }
        spec["claimRef"] = claim;
        self.add_volume(name, labels, spec, 200, "Bound");
        if class == "ebs" && self.chance(50) {
            self.attach(name, node);
        }
    }
}
