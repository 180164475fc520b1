//! The changes that Bellows makes to Node objects.

use bellows_model::{Timestamp, keys};
use serde_json::{Value, json};

/// Marks a cordon as Bellows' own, so that undoing a removal leaves other people's cordons alone.
const OWN_CORDON: &str = "bellows.dev/cordoned";

/// The same for the label that takes a node out of load balancers.
const OWN_EXCLUSION: &str = "bellows.dev/excluded-from-load-balancers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeEdit {
    /// Taints the node for deletion, and takes it out of load balancers.
    Close {
        cordon: bool,
        at: Timestamp,
    },
    /// Undoes [`NodeEdit::Close`].
    Reopen,
    /// Steers new pods away from an unneeded node.
    MarkCandidate {
        at: Timestamp,
    },
    UnmarkCandidate,
}

impl NodeEdit {
    /// Works on the object's JSON, so that fields unknown to Bellows survive the update.
    pub(super) fn apply(self, node: &mut Value) {
        match self {
            Self::Close { cordon, at } => {
                add_taint(node, keys::DELETION_TAINT, "NoSchedule", at);
                if node["metadata"]["labels"][keys::NO_LOAD_BALANCERS].is_null() {
                    *field(field(field(node, "metadata"), "labels"), keys::NO_LOAD_BALANCERS) = json!("bellows");
                    *field(field(field(node, "metadata"), "annotations"), OWN_EXCLUSION) = json!("true");
                }
                if cordon && node["spec"]["unschedulable"] != true {
                    *field(field(node, "spec"), "unschedulable") = json!(true);
                    *field(field(field(node, "metadata"), "annotations"), OWN_CORDON) = json!("true");
                }
            }
            Self::Reopen => {
                remove_taint(node, keys::DELETION_TAINT);
                if remove_entry(node, "/metadata/annotations", OWN_EXCLUSION) {
                    remove_entry(node, "/metadata/labels", keys::NO_LOAD_BALANCERS);
                }
                if remove_entry(node, "/metadata/annotations", OWN_CORDON) {
                    *field(field(node, "spec"), "unschedulable") = json!(false);
                }
            }
            Self::MarkCandidate { at } => add_taint(node, keys::CANDIDATE_TAINT, "PreferNoSchedule", at),
            Self::UnmarkCandidate => remove_taint(node, keys::CANDIDATE_TAINT),
        }
    }
}

/// A field of an object, made if it is missing. Plain indexing would panic on anything but an object.
pub(super) fn field<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

/// Returns whether it was there.
fn remove_entry(node: &mut Value, map: &str, key: &str) -> bool {
    node.pointer_mut(map).and_then(Value::as_object_mut).and_then(|map| map.remove(key)).is_some()
}

fn add_taint(node: &mut Value, key: &str, effect: &str, at: Timestamp) {
    let taints = field(field(node, "spec"), "taints");
    let mut all = taints.as_array().cloned().unwrap_or_default();
    if !all.iter().any(|taint| taint["key"] == key) {
        all.push(json!({"key": key, "value": at.as_second().to_string(), "effect": effect}));
    }
    *taints = all.into();
}

fn remove_taint(node: &mut Value, key: &str) {
    if let Some(taints) = node.pointer_mut("/spec/taints").and_then(Value::as_array_mut) {
        taints.retain(|taint| taint["key"] != key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closed_and_reopened(mut node: Value) -> Value {
        NodeEdit::Close { cordon: true, at: Timestamp::UNIX_EPOCH }.apply(&mut node);
        assert_eq!(node["spec"]["unschedulable"], true);
        assert_eq!(node["spec"]["taints"].as_array().unwrap().last().unwrap()["key"], keys::DELETION_TAINT);
        assert!(node["metadata"]["labels"][keys::NO_LOAD_BALANCERS].is_string());
        NodeEdit::Reopen.apply(&mut node);
        node
    }

    #[test]
    fn reopening_lifts_only_what_closing_added() {
        let taints = json!([{"key": "dedicated", "effect": "NoSchedule"}]);
        let node = closed_and_reopened(json!({"spec": {"taints": taints, "future": 1}}));
        assert_eq!(node["spec"], json!({"taints": taints, "future": 1, "unschedulable": false}));

        assert_eq!(node["metadata"], json!({"labels": {}, "annotations": {}}));
        let excluded_by_hand = json!({"labels": {keys::NO_LOAD_BALANCERS: ""}});
        assert_eq!(
            closed_and_reopened(json!({"metadata": excluded_by_hand}))["metadata"]["labels"],
            excluded_by_hand["labels"]
        );

        let cordoned_by_hand = closed_and_reopened(json!({"spec": {"unschedulable": true}}));
        assert_eq!(cordoned_by_hand["spec"], json!({"taints": [], "unschedulable": true}));
    }
}
