//! Allocates the claims of the pods that a random cluster starts with, using the checker's own search.

use super::workloads::{Placement, PodState, owned_by};
use super::{DeviceGenerator, EXTENDED_RESOURCE, name_of};
use crate::cluster::{Cluster, PlacedPod};
use crate::devices::{HeldClaim, named_node};
use crate::random::one_of;
use bellows_model::quantity::format_milli;
use bellows_model::{AllocatedDevice, Allocation, Kind, Pod, Requirement, Store, keys};
use serde_json::{Value, json};

impl DeviceGenerator {
    /// A pod whose claims do not fit its node is taken out of the cluster.
    pub(super) fn allocate_claims(&mut self, placements: &[Placement]) {
        let mut store = Store::default();
        for object in &self.base.objects {
            let kind = object["kind"].as_str().and_then(Kind::named);
            let decoded = kind.and_then(|kind| bellows_decode::decode(kind, object.to_string().as_bytes()).ok()?);
            if let Some(decoded) = decoded {
                store.apply(decoded);
            }
        }
        let snapshot = store.snapshot();
        let mut cluster = Cluster::new(snapshot);
        for Placement { pod: name, node, state } in placements {
            let mut pods = snapshot.pods_on(node).iter().chain(snapshot.unbound_pods.values());
            let (Some(pod), Ok(position)) = (pods.find(|pod| pod.key.name == name), cluster.position(node)) else {
                continue;
            };
            let claims = cluster.allocate(pod, &cluster.nodes[position], false);
            // Only a claim that names a node shows where a pod is being bound.
            let claims = claims.filter(|claims| {
                *state != PodState::BeingBound || claims.iter().any(|held| named_node(&held.allocation).is_some())
            });
            let Some(claims) = claims else {
                self.remove_pod(name, true);
                continue;
            };
            for held in &claims {
                self.record(pod, held, *state);
            }
            if *state == PodState::Deleted {
                self.remove_pod(name, false);
            }
            let holder = PlacedPod {
                pod: pod.clone(),
                disks: Vec::new(),
                taken_volumes: Vec::new(),
                claims,
                terminating: false,
            };
            cluster.nodes[position].pods.push(holder);
        }
    }

    fn remove_pod(&mut self, name: &str, with_its_claims: bool) {
        self.base.objects.retain(|object| {
            let is_its_claim =
                object["kind"] == "ResourceClaim" && object["metadata"]["ownerReferences"][0]["name"] == name;
            let is_the_pod = object["kind"] == "Pod" && name_of(object) == name;
            !(is_the_pod || with_its_claims && is_its_claim)
        });
    }

    fn record(&mut self, pod: &Pod, held: &HeldClaim, state: PodState) {
        let mut allocation = held.allocation.clone();
        let mut name = held.key.name.to_string();
        if allocation.devices.iter().any(|device| device.request == EXTENDED_RESOURCE) {
            name = self.add_extended_resource_claim(pod, &mut allocation);
        }
        let status = &mut self.object_mut("ResourceClaim", &name)["status"];
        status["allocation"] = allocation_json(&allocation, &name);
        if state != PodState::Deleted {
            let mut users = status["reservedFor"].as_array().cloned().unwrap_or_default();
            users.push(json!({"resource": "pods", "name": pod.key.name, "uid": pod.uid}));
            status["reservedFor"] = json!(users);
        }
    }

    /// Makes the claim that the scheduler would have made, and returns its name.
    fn add_extended_resource_claim(&mut self, pod: &Pod, allocation: &mut Allocation) -> String {
        const REQUEST: &str = "container-1-request-0";
        allocation.devices.iter_mut().for_each(|device| device.request = REQUEST.into());
        let name = format!("{}-extended-resources", pod.key.name);
        let mut metadata = owned_by(&pod.key.name, &pod.key.namespace, &name);
        metadata["annotations"] = json!({keys::EXTENDED_RESOURCE_CLAIM: "true"});
        let request =
            json!({"name": REQUEST, "exactly": {"deviceClassName": "gpu", "count": allocation.devices.len()}});
        self.add("ResourceClaim", json!({"metadata": metadata, "spec": {"devices": {"requests": [request]}}}));
        let mapping = json!({"containerName": "worker-0", "resourceName": EXTENDED_RESOURCE, "requestName": REQUEST});
        self.object_mut("Pod", &pod.key.name)["status"]["extendedResourceClaimStatus"] =
            json!({"resourceClaimName": name, "requestMappings": [mapping]});
        name
    }
}

fn allocation_json(allocation: &Allocation, claim: &str) -> Value {
    let requirements = |requirements: &[Requirement]| -> Vec<Value> {
        let as_json = |each: &Requirement| one_of(&each.key, &Vec::from_iter(each.values.iter().map(|value| &**value)));
        requirements.iter().map(as_json).collect()
    };
    let results: Vec<Value> =
        allocation.devices.iter().enumerate().map(|(number, device)| result_json(device, claim, number)).collect();
    let mut json = json!({"devices": {"results": results}});
    if let Some(term) = allocation.nodes.as_ref().and_then(|selector| selector.0.first()) {
        let term = json!({"matchExpressions": requirements(&term.labels.0), "matchFields": requirements(&term.name)});
        json["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    json
}

fn result_json(device: &AllocatedDevice, claim: &str, number: usize) -> Value {
    let mut result =
        json!({"request": device.request, "driver": device.driver, "pool": device.pool, "device": device.device});
    if device.admin_access {
        result["adminAccess"] = json!(true);
    }
    if let Some(share) = &device.share {
        let of_claim = claim.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        result["shareID"] = json!(format!("{of_claim:08x}-0000-4000-8000-{number:012x}"));
        result["consumedCapacity"] =
            share.iter().map(|(name, amount)| (name.as_str(), format_milli(*amount))).collect();
    }
    result
}
