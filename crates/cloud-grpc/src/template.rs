//! Nodes on the wire: Kubernetes' protobuf in one protocol, its JSON in the other.

use crate::messages::kubernetes::{self as wire, Quantity};
use bellows_model::{Effect, Labels, Node, NodeTemplate, Resources, Taint, keys};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(crate) fn strings(labels: &Labels) -> BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(crate) fn read(node: wire::Node) -> Result<NodeTemplate, String> {
    let (metadata, status) = (node.metadata.unwrap_or_default(), node.status.unwrap_or_default());
    let resources = |amounts: &BTreeMap<String, Quantity>| {
        let parsed = amounts.iter().map(|(name, amount)| {
            Ok((name, Resources::parse_amount(name, &amount.text).map_err(|error| format!("{name}: {error}"))?))
        });
        parsed.collect::<Result<Resources, String>>().map(|it| Some(it).filter(|it| it.cpu > 0 && it.memory > 0))
    };
    let capacity = resources(&status.capacity)?;
    let mut allocatable = resources(&status.allocatable)?.or(capacity.clone());
    allocatable.iter_mut().filter(|it| it.pods == 0).for_each(|it| it.pods = 110);
    let taint = |it: wire::Taint| {
        let effect =
            Effect::named(&it.effect).ok_or_else(|| format!("taint {} has the effect {:?}", it.key, it.effect))?;
        Ok(Taint { key: it.key.into(), value: it.value.into(), effect })
    };
    // The name is made up anew for each answer, and would make the template seem to change.
    let is_lasting =
        |(key, value): &(String, String)| key != keys::HOSTNAME && (value.is_empty() || *value != metadata.name);
    Ok(NodeTemplate {
        labels: metadata.labels.clone().into_iter().filter(is_lasting).collect(),
        taints: node.spec.unwrap_or_default().taints.into_iter().map(taint).collect::<Result<_, String>>()?,
        allocatable,
        capacity,
        ..NodeTemplate::default()
    })
}

/// The part of a template that the protocols can carry.
pub fn write(template: &NodeTemplate) -> wire::Node {
    let amounts = |resources: &Option<Resources>| {
        let all = resources.iter().flat_map(Resources::iter);
        all.map(|(name, amount)| (name.into(), Quantity { text: Resources::format_amount(name, amount) })).collect()
    };
    let taint = |it: &Taint| wire::Taint {
        key: it.key.to_string(),
        value: it.value.to_string(),
        effect: format!("{:?}", it.effect),
    };
    wire::Node {
        metadata: Some(wire::Metadata { name: String::new(), labels: strings(&template.labels) }),
        spec: Some(wire::NodeSpec { taints: template.taints.iter().map(taint).collect() }),
        status: Some(wire::NodeStatus {
            capacity: amounts(&template.capacity),
            allocatable: amounts(&template.allocatable),
        }),
    }
}

pub(crate) fn from_json(text: &str) -> Result<wire::Node, String> {
    let node: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let text = |value: &Value| {
        value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, String::from)
    };
    let pairs = |map: &Value| {
        map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect::<BTreeMap<_, _>>()
    };
    let amounts = |map: &Value| pairs(map).into_iter().map(|(name, text)| (name, Quantity { text })).collect();
    let taint =
        |it: &Value| wire::Taint { key: text(&it["key"]), value: text(&it["value"]), effect: text(&it["effect"]) };
    Ok(wire::Node {
        metadata: Some(wire::Metadata {
            name: text(&node["metadata"]["name"]),
            labels: pairs(&node["metadata"]["labels"]),
        }),
        spec: Some(wire::NodeSpec {
            taints: node["spec"]["taints"].as_array().into_iter().flatten().map(taint).collect(),
        }),
        status: Some(wire::NodeStatus {
            capacity: amounts(&node["status"]["capacity"]),
            allocatable: amounts(&node["status"]["allocatable"]),
        }),
    })
}

pub fn to_json(template: &NodeTemplate) -> String {
    let status = write(template).status.unwrap_or_default();
    let amounts =
        |all: BTreeMap<String, Quantity>| all.into_iter().map(|(name, it)| (name, it.text)).collect::<Value>();
    let status = json!({"capacity": amounts(status.capacity), "allocatable": amounts(status.allocatable)});
    json!({"metadata": {"labels": template.labels}, "spec": {"taints": template.taints}, "status": status}).to_string()
}

/// All four parts by which one server or another finds a node's machine.
pub(crate) fn identity_json(node: &Node) -> String {
    let metadata = json!({"name": node.name, "labels": node.labels, "annotations": node.annotations});
    json!({"metadata": metadata, "spec": {"providerID": node.provider_id}}).to_string()
}
