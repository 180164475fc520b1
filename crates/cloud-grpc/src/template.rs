//! Converts nodes and templates for the wire, which is Kubernetes' protobuf in `externalgrpc` and its JSON in the bridge.

use crate::messages::kubernetes::{self as wire, Quantity};
use bellows_model::{Effect, Labels, Node, NodeTemplate, Resources, Taint, keys};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The kubelet's default for `maxPods`.
const DEFAULT_MAX_PODS: i64 = 110;

type Quantities = BTreeMap<String, Quantity>;

pub(crate) fn string_map(labels: &Labels) -> BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(crate) fn read(node: wire::Node) -> Result<NodeTemplate, String> {
    let status = node.status.unwrap_or_default();
    let capacity = read_resources(&status.capacity)?;
    let mut allocatable = read_resources(&status.allocatable)?.or(capacity.clone());
    if let Some(allocatable) = &mut allocatable
        && allocatable.pods == 0
    {
        allocatable.pods = DEFAULT_MAX_PODS;
    }

    // A server makes up a new node name for each answer. Labels that hold it would make the template seem to change.
    let wire::Metadata { name, mut labels } = node.metadata.unwrap_or_default();
    labels.retain(|key, value| key != keys::HOSTNAME && (value.is_empty() || *value != name));

    Ok(NodeTemplate {
        labels: labels.into_iter().collect(),
        taints: node.spec.unwrap_or_default().taints.into_iter().map(read_taint).collect::<Result<_, _>>()?,
        allocatable,
        capacity,
        ..NodeTemplate::default()
    })
}

/// `None` if CPU or memory is missing, as it is on servers that do not know their instances' sizes.
fn read_resources(quantities: &Quantities) -> Result<Option<Resources>, String> {
    let mut amounts = Vec::new();
    for (name, quantity) in quantities {
        let amount = Resources::parse_amount(name, &quantity.text).map_err(|error| format!("{name}: {error}"))?;
        amounts.push((name, amount));
    }
    let resources: Resources = amounts.into_iter().collect();
    if resources.cpu > 0 && resources.memory > 0 { Ok(Some(resources)) } else { Ok(None) }
}

fn read_taint(taint: wire::Taint) -> Result<Taint, String> {
    match Effect::named(&taint.effect) {
        Some(effect) => Ok(Taint { key: taint.key.into(), value: taint.value.into(), effect }),
        None => Err(format!("taint {} has the effect {:?}", taint.key, taint.effect)),
    }
}

/// The part of a template that the protocols can carry.
pub fn write(template: &NodeTemplate) -> wire::Node {
    let taints = template.taints.iter().map(|taint| wire::Taint {
        key: taint.key.to_string(),
        value: taint.value.to_string(),
        effect: format!("{:?}", taint.effect),
    });
    wire::Node {
        metadata: Some(wire::Metadata { name: String::new(), labels: string_map(&template.labels) }),
        spec: Some(wire::NodeSpec { taints: taints.collect() }),
        status: Some(wire::NodeStatus {
            capacity: template.capacity.as_ref().map(write_resources).unwrap_or_default(),
            allocatable: template.allocatable.as_ref().map(write_resources).unwrap_or_default(),
        }),
    }
}

fn write_resources(resources: &Resources) -> Quantities {
    let quantity = |name: &str, amount| Quantity { text: Resources::format_amount(name, amount) };
    resources.iter().map(|(name, amount)| (name.into(), quantity(name, amount))).collect()
}

pub(crate) fn from_json(text: &str) -> Result<wire::Node, String> {
    let node: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let taints = node["spec"]["taints"].as_array().into_iter().flatten().map(|taint| wire::Taint {
        key: json_string(&taint["key"]),
        value: json_string(&taint["value"]),
        effect: json_string(&taint["effect"]),
    });
    Ok(wire::Node {
        metadata: Some(wire::Metadata {
            name: json_string(&node["metadata"]["name"]),
            labels: json_string_map(&node["metadata"]["labels"]),
        }),
        spec: Some(wire::NodeSpec { taints: taints.collect() }),
        status: Some(wire::NodeStatus {
            capacity: json_quantities(&node["status"]["capacity"]),
            allocatable: json_quantities(&node["status"]["allocatable"]),
        }),
    })
}

/// A quantity may be written as a number, so any value is accepted.
fn json_string(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn json_string_map(object: &Value) -> BTreeMap<String, String> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), json_string(value))).collect()
}

fn json_quantities(object: &Value) -> Quantities {
    json_string_map(object).into_iter().map(|(name, text)| (name, Quantity { text })).collect()
}

pub fn to_json(template: &NodeTemplate) -> String {
    let status = write(template).status.unwrap_or_default();
    let object = |quantities: Quantities| -> Value {
        quantities.into_iter().map(|(name, quantity)| (name, quantity.text)).collect()
    };
    let status = json!({"capacity": object(status.capacity), "allocatable": object(status.allocatable)});
    json!({"metadata": {"labels": template.labels}, "spec": {"taints": template.taints}, "status": status}).to_string()
}

/// A node's name, labels, annotations and provider id. Servers differ in which of them they find its instance by.
pub(crate) fn identity_json(node: &Node) -> String {
    let metadata = json!({"name": node.name, "labels": node.labels, "annotations": node.annotations});
    json!({"metadata": metadata, "spec": {"providerID": node.provider_id}}).to_string()
}
