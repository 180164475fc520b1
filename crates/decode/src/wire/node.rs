//! Decodes Nodes.

use super::common::{Meta, converts, wire_structs};
use super::scalars::{Amounts, Flag, List, OrEmpty, Text, Time};
use bellows_model::{Effect, Node, Object, Taint, elapsed, keys};
use std::time::Duration;

/// A kubelet sets its first conditions as it registers. This allows for that, and for its clock being a little off.
const FIRST_STATUS_DELAY: Duration = Duration::from_secs(10);

/// The kubelet's conditions as a healthy node has them. Leaving them out keeps most nodes' lists empty.
const HEALTHY_CONDITIONS: [(&str, &str); 5] = [
    ("Ready", "True"),
    ("MemoryPressure", "False"),
    ("DiskPressure", "False"),
    ("PIDPressure", "False"),
    ("NetworkUnavailable", "False"),
];

wire_structs! {
    pub(super) struct NodeWire {
        /// Providers are sent all of a node's annotations.
        metadata: Meta<super::common::Annotations<true>>,
        spec: OrEmpty<Spec>,
        status: OrEmpty<Status>,
    }

    struct Spec {
        #[serde(rename = "providerID")]
        provider_id: Text,
        unschedulable: Flag,
        taints: List<TaintWire>,
    }

    struct Status {
        allocatable: Amounts,
        capacity: Amounts,
        conditions: List<NodeCondition>,
        declared_features: List<Text>,
    }

    struct NodeCondition {
        r#type: Text,
        status: Text,
        last_transition_time: Time,
    }
}

#[derive(Debug, serde::Deserialize)]
#[serde(expecting = "a mapping with a key and an effect")]
struct TaintWire {
    key: Text,
    #[serde(default)]
    value: Text,
    effect: Effect,
}

impl TaintWire {
    fn into_taint(self) -> Taint {
        Taint { key: self.key.0, value: self.value.0, effect: self.effect }
    }
}

converts!(NodeWire, |node, _| {
    let NodeWire { metadata, spec: OrEmpty(spec), status: OrEmpty(status) } = node;
    let condition = |name: &str| status.conditions.0.iter().find(|condition| condition.r#type.0 == name);
    let is_true = |name: &str| condition(name).is_some_and(|found| found.status.is_true());
    let ready_changed = condition("Ready").and_then(|ready| ready.last_transition_time.0);
    let has_changed_since_registration = match (metadata.creation_timestamp.0, ready_changed) {
        (Some(created), Some(changed)) => elapsed(created, changed) > FIRST_STATUS_DELAY,
        _ => false,
    };
    // The API server defaults allocatable to capacity.
    let allocatable = if status.allocatable.0.is_empty() { &status.capacity } else { &status.allocatable }.resources();
    // A hand-written Node may give only allocatable.
    let mut capacity = status.capacity.resources();
    capacity.raise_to(&allocatable);
    let mut declared_features = status.declared_features.strings();
    declared_features.retain(|feature| keys::SCHEDULING_FEATURES.contains(&feature.as_str()));
    let conditions = status.conditions.iter().map(|condition| bellows_model::NodeCondition {
        r#type: condition.r#type.0.clone(),
        status: if condition.status.is_true() { "True".into() } else { condition.status.0.clone() },
        since: condition.last_transition_time.0,
    });
    let conditions = conditions.filter(|found| !HEALTHY_CONDITIONS.contains(&(&found.r#type, &found.status))).collect();
    Some(Object::Node(Node {
        conditions,
        provider_id: spec.provider_id.0,
        created: metadata.creation_timestamp.0,
        annotations: metadata.provider_annotations(),
        labels: metadata.labels.labels(),
        taints: spec.taints.0.into_iter().map(TaintWire::into_taint).collect(),
        cordoned: spec.unschedulable.0,
        allocatable,
        capacity,
        declared_features,
        ready: is_true("Ready") && !is_true("DiskPressure") && !is_true("NetworkUnavailable"),
        has_turned_unready: !is_true("Ready") && has_changed_since_registration,
        scale_down_disabled: metadata.autoscaler_annotation("scale-down-disabled") == Some("true")
            || metadata.annotation("k8s.io/cluster-autoscaler-enabled") == Some("false"),
        do_not_disrupt: metadata.annotation(keys::DO_NOT_DISRUPT) == Some("true"),
        deletion_delayed: metadata.has_annotation_under("delay-deletion.cluster-autoscaler.kubernetes.io/"),
        deleting: metadata.deletion_timestamp.0.is_some(),
        name: metadata.name.0,
        uid: metadata.uid.0,
    }))
});

#[cfg(test)]
mod tests {
    use bellows_model::{Kind, Object};

    #[test]
    fn a_node_keeps_every_annotation_for_its_provider_except_kubectls_copy() {
        let json = br#"{"metadata": {"name": "n", "annotations": {
            "example.com/machine": "7", "kubectl.kubernetes.io/last-applied-configuration": "{}"}}}"#;
        let Ok(Some(Object::Node(node))) = crate::decode(Kind::Node, json) else { panic!("not a node") };
        assert_eq!(node.annotations, [("example.com/machine", "7")].into_iter().collect());
    }
}
