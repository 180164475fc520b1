//! The changes that Bellows makes to Node objects.

use bellows_model::{Timestamp, keys};
use serde_json::{Value, json};

/// An annotation that marks a cordon as Bellows' own, so that a rollback leaves other people's cordons alone.
const OWN_CORDON: &str = "bellows.dev/cordoned";

/// The same for the label that takes a node out of load balancers.
const OWN_EXCLUSION: &str = "bellows.dev/excluded-from-load-balancers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeEdit {
    /// Adds the `ToBeDeletedByClusterAutoscaler` taint, takes the node out of load balancers, and may cordon it.
    Close { cordon: bool, at: Timestamp },
    /// Removes that taint, and the cordon and the load balancer label if Bellows added them.
    Reopen,
    /// The same, and lifts the cordon if upstream set the taint, since upstream cordons a node as it taints it.
    ReopenAfterUpstream,
    /// Adds the `DeletionCandidateOfClusterAutoscaler` soft taint, so that the scheduler prefers other nodes.
    MarkCandidate { at: Timestamp },
    /// Removes the soft taint.
    UnmarkCandidate,
    /// Adds the out-of-service taint, unless the node is Ready: its kubelet is then still running.
    MarkOutOfService { at: Timestamp },
}

impl NodeEdit {
    /// Works on the object's JSON, so that fields unknown to Bellows survive the update.
    pub(super) fn apply(self, node: &mut Value) {
        match self {
            Self::Close { cordon, at } => {
                let takes_over_from_upstream = is_tainted_by_upstream(node);
                add_taint(node, keys::DELETION_TAINT, "NoSchedule", at);
                if node["metadata"]["labels"][keys::NO_LOAD_BALANCERS].is_null() {
                    add_metadata_entry(node, "labels", keys::NO_LOAD_BALANCERS, "bellows");
                    add_metadata_entry(node, "annotations", OWN_EXCLUSION, "true");
                }
                if cordon && (node["spec"]["unschedulable"] != true || takes_over_from_upstream) {
                    *field(field(node, "spec"), "unschedulable") = json!(true);
                    add_metadata_entry(node, "annotations", OWN_CORDON, "true");
                }
            }
            Self::Reopen => {
                remove_taint(node, keys::DELETION_TAINT);
                if remove_metadata_entry(node, "annotations", OWN_EXCLUSION) {
                    remove_metadata_entry(node, "labels", keys::NO_LOAD_BALANCERS);
                }
                if remove_metadata_entry(node, "annotations", OWN_CORDON) {
                    *field(field(node, "spec"), "unschedulable") = json!(false);
                }
            }
            Self::ReopenAfterUpstream => {
                if is_tainted_by_upstream(node) {
                    *field(field(node, "spec"), "unschedulable") = json!(false);
                }
                Self::Reopen.apply(node);
            }
            Self::MarkCandidate { at } => add_taint(node, keys::CANDIDATE_TAINT, "PreferNoSchedule", at),
            Self::UnmarkCandidate => remove_taint(node, keys::CANDIDATE_TAINT),
            Self::MarkOutOfService { at } => {
                let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
                if !conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True") {
                    let added = at.strftime("%FT%TZ").to_string();
                    let key = keys::OUT_OF_SERVICE_TAINT;
                    push_taint(
                        node,
                        json!({"key": key, "value": "nodeshutdown", "effect": "NoExecute", "timeAdded": added}),
                    );
                }
            }
        }
    }
}

/// A node that Bellows has tainted is always out of load balancers too, and upstream never sets that label.
fn is_tainted_by_upstream(node: &Value) -> bool {
    has_taint(node, keys::DELETION_TAINT) && node["metadata"]["labels"][keys::NO_LOAD_BALANCERS].is_null()
}

pub(super) fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}

/// A field of an object, made if it is missing. Plain indexing would panic on anything but an object.
pub(super) fn field<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

/// `map` is `labels` or `annotations`.
fn add_metadata_entry(node: &mut Value, map: &str, key: &str, value: &str) {
    let entries = field(field(node, "metadata"), map);
    *field(entries, key) = value.into();
}

/// Returns whether the entry was there.
fn remove_metadata_entry(node: &mut Value, map: &str, key: &str) -> bool {
    match node.pointer_mut(&format!("/metadata/{map}")) {
        Some(Value::Object(entries)) => entries.remove(key).is_some(),
        _ => false,
    }
}

/// As with upstream, the value is the Unix time at which the taint was first added.
fn add_taint(node: &mut Value, key: &str, effect: &str, at: Timestamp) {
    push_taint(node, json!({"key": key, "value": at.as_second().to_string(), "effect": effect}));
}

/// Does nothing if the node has a taint with that key.
fn push_taint(node: &mut Value, new: Value) {
    let taints = field(field(node, "spec"), "taints");
    let mut all = taints.as_array().cloned().unwrap_or_default();
    if !all.iter().any(|taint| taint["key"] == new["key"]) {
        all.push(new);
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

    fn tainted_and_rolled_back(mut node: Value) -> Value {
        NodeEdit::Close { cordon: true, at: Timestamp::UNIX_EPOCH }.apply(&mut node);
        assert_eq!(node["spec"]["unschedulable"], true);
        assert_eq!(node["spec"]["taints"].as_array().unwrap().last().unwrap()["key"], keys::DELETION_TAINT);
        assert!(node["metadata"]["labels"][keys::NO_LOAD_BALANCERS].is_string());
        NodeEdit::Reopen.apply(&mut node);
        node
    }

    #[test]
    fn a_rollback_removes_only_what_bellows_added() {
        let taints = json!([{"key": "dedicated", "effect": "NoSchedule"}]);
        let node = tainted_and_rolled_back(json!({"spec": {"taints": taints, "future": 1}}));
        assert_eq!(node["spec"], json!({"taints": taints, "future": 1, "unschedulable": false}));

        assert_eq!(node["metadata"], json!({"labels": {}, "annotations": {}}));
        let excluded_by_hand = json!({"labels": {keys::NO_LOAD_BALANCERS: ""}});
        assert_eq!(
            tainted_and_rolled_back(json!({"metadata": excluded_by_hand}))["metadata"]["labels"],
            excluded_by_hand["labels"]
        );

        let cordoned_by_hand = tainted_and_rolled_back(json!({"spec": {"unschedulable": true}}));
        assert_eq!(cordoned_by_hand["spec"], json!({"taints": [], "unschedulable": true}));
    }

    #[test]
    fn the_cordon_of_a_drain_that_upstream_began_is_lifted_with_its_taint() {
        let taints = json!([{"key": keys::DELETION_TAINT, "effect": "NoSchedule"}]);
        let mut node = json!({"spec": {"taints": taints, "unschedulable": true}});
        let open = json!({"taints": [], "unschedulable": false});
        assert_eq!(tainted_and_rolled_back(node.clone())["spec"], open);
        NodeEdit::ReopenAfterUpstream.apply(&mut node);
        assert_eq!(node["spec"], open);

        let mut cordoned_by_hand = json!({"spec": {"unschedulable": true}});
        NodeEdit::Close { cordon: true, at: Timestamp::UNIX_EPOCH }.apply(&mut cordoned_by_hand);
        NodeEdit::ReopenAfterUpstream.apply(&mut cordoned_by_hand);
        assert_eq!(cordoned_by_hand["spec"], json!({"taints": [], "unschedulable": true}));
    }
}
