//! Short ways to write devices and claims.

use crate::objects::*;
use bellows_model::{AttributeValue, Device, NodeGroup, TemplateDevices};
use serde_json::{Value, json};

pub const GPU: &str = "gpu.example.com";

pub fn class() -> Value {
    let selectors = json!([{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]);
    json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": selectors}})
}

/// An empty group whose nodes have 16 cores and `count` devices of one model.
pub fn device_group(name: &str, count: u32, model: &str) -> NodeGroup {
    let attributes = [("model".into(), AttributeValue::String(model.into()))].into();
    let device = Device { attributes, ..Device::default() };
    let mut group = group(name, 16);
    group.template.devices = Some(vec![TemplateDevices { driver: GPU.into(), count, device, ..Default::default() }]);
    group
}

/// A node's own pool. The devices are named `gpu-0` and so on.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let mut devices: Vec<Value> = devices.into_iter().collect();
    for (index, device) in devices.iter_mut().enumerate() {
        device["name"] = json!(format!("gpu-{index}"));
    }
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    json!({"kind": "ResourceSlice", "metadata": {"name": node}, "spec": {"driver": GPU, "pool": pool, "nodeName": node, "devices": devices}})
}

pub fn model(name: &str) -> Value {
    json!({"attributes": {"model": {"string": name}}})
}

/// A node with 16 cores, and its slice.
pub fn device_node(name: &str, count: usize) -> [Value; 2] {
    [node(name, 16, OLD), slice(name, vec![model("a100"); count])]
}

/// The `exactly` of a request, or an entry of its `firstAvailable`.
pub fn exactly(count: u32) -> Value {
    json!({"deviceClassName": "gpu", "count": count})
}

pub fn selecting(expression: &str) -> Value {
    json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]})
}

/// A claim's `spec.devices`, with requests named `r0` and so on.
pub fn requests(each: impl IntoIterator<Item = Value>) -> Value {
    let request = |(index, exactly)| json!({"name": format!("r{index}"), "exactly": exactly});
    json!({"requests": each.into_iter().enumerate().map(request).collect::<Vec<_>>()})
}

pub fn claim(name: &str, devices: &Value) -> Value {
    json!({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": devices}})
}

/// The claim, holding these of the node's devices for these pods.
pub fn allocated(mut claim: Value, node: &str, devices: &[u32], pods: &[&str]) -> Value {
    let result = |index| json!({"request": "r0", "driver": GPU, "pool": node, "device": format!("gpu-{index}")});
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    claim["status"] = json!({
        "allocation": {"devices": {"results": devices.iter().map(result).collect::<Vec<_>>()}, "nodeSelector": {"nodeSelectorTerms": [term]}},
        "reservedFor": pods.iter().map(|name| json!({"resource": "pods", "name": name})).collect::<Vec<_>>(),
    });
    claim
}

/// The pods, each followed by a claim of its own that has its name and was made from a template. A bound pod's claim
/// holds the device whose number is the pod's position.
pub fn with_own_claims(pods: Vec<Value>, devices: &Value) -> Vec<Value> {
    let mut objects = Vec::new();
    for (index, mut pod) in pods.into_iter().enumerate() {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
        pod["status"]["resourceClaimStatuses"] = json!([{"name": "gpu", "resourceClaimName": name}]);
        let claim = match pod["spec"]["nodeName"].as_str() {
            Some(node) => allocated(claim(&name, devices), node, &[index as u32], &[&name]),
            None => claim(&name, devices),
        };
        objects.extend([pod, claim]);
    }
    objects
}

pub fn naming(mut pods: Vec<Value>, claim: &str) -> Vec<Value> {
    for pod in &mut pods {
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": claim}]);
    }
    pods
}
