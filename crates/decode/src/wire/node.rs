//! Decodes Nodes.

use super::common::{Condition, Meta, condition, converts, wire_structs};
use super::scalars::{Amounts, Flag, List, OrEmpty, Text};
use bellows_model::{Effect, Node, Object, Taint};

wire_structs! {
    pub(super) struct NodeWire {
        metadata: Meta,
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
        conditions: List<Condition>,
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
    let is_true = |name: &str| condition(&status.conditions, name).is_some_and(|found| found.status.is_true());
    // The API server defaults allocatable to capacity.
    let allocatable = if status.allocatable.0.is_empty() { &status.capacity } else { &status.allocatable }.resources();
    // A hand-written Node may give only allocatable.
    let mut capacity = status.capacity.resources();
    capacity.raise_to(&allocatable);
    Some(Object::Node(Node {
        provider_id: spec.provider_id.0,
        created: metadata.creation_timestamp.0,
        annotations: metadata.provider_annotations(),
        labels: metadata.labels.labels(),
        taints: spec.taints.0.into_iter().map(TaintWire::into_taint).collect(),
        cordoned: spec.unschedulable.0,
        allocatable,
        capacity,
        ready: is_true("Ready") && !is_true("DiskPressure") && !is_true("NetworkUnavailable"),
        scale_down_disabled: metadata.autoscaler_annotation("scale-down-disabled") == Some("true")
            || metadata.annotation("k8s.io/cluster-autoscaler-enabled") == Some("false"),
        deletion_delayed: metadata.has_annotation_under("delay-deletion.cluster-autoscaler.kubernetes.io/"),
        name: metadata.name.0,
        uid: metadata.uid.0,
    }))
});
