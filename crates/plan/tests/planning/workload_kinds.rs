//! What a pod's controller means for its eviction: third-party kinds, and templates of pods that were resized.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::*;
use bellows_plan::Options;
use serde_json::{Value, json};

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

/// A pod of the ReplicaSet `web` on node `a`.
fn running() -> Value {
    let mut pod = pods("web", 1, 1).remove(0);
    pod["spec"] = json!({"nodeName": "a", "containers": [container("main", "1")]});
    pod
}

#[test]
fn only_an_owner_of_the_built_in_api_group_can_be_gone() {
    for (kind, api_version, is_gone) in [
        ("DaemonSet", "apps/v1", true),
        ("DaemonSet", "extensions/v1beta1", true),
        ("DaemonSet", "apps.kruise.io/v1alpha1", false),
        ("StatefulSet", "apps/v1", true),
        ("StatefulSet", "apps.pingcap.com/v1", false),
        ("Job", "batch/v1", true),
        ("Job", "batch.volcano.sh/v1alpha1", false),
        ("ReplicationController", "v1", true),
        ("ReplicaSet", "example.com/v1", false),
    ] {
        let mut pod = running();
        pod["metadata"]["ownerReferences"][0]["kind"] = json!(kind);
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = json!(api_version);
        let objects =
            [node("a", 4, OLD), node("other", 4, OLD), pod, json!({"kind": kind, "metadata": {"name": "built-in"}})];
        let input = planning_input(&objects, vec![with_members(group("web", 4), &["a"])]);
        let plan = decide(&input, &Options::default()).plan;
        let kept = plan.kept.iter().find(|kept| kept.node == "a").map(|kept| kept.code);
        assert_eq!(kept, is_gone.then_some(UnremovableReason::NotReplicated), "{api_version} {kind}");
    }
}

#[test]
fn a_third_party_daemon_is_expected_on_new_nodes_beside_a_built_in_one_of_the_same_name() {
    let mut daemon = running();
    daemon["metadata"]["ownerReferences"][0]["kind"] = json!("DaemonSet");
    daemon["metadata"]["ownerReferences"][0]["apiVersion"] = json!("apps.kruise.io/v1alpha1");
    let template = json!({"spec": {"containers": [container("main", "100m")]}});
    let built_in = json!({"kind": "DaemonSet", "metadata": {"name": "web"}, "spec": {"template": template}});
    let mut pending = pods("new", 1, 1).remove(0);
    pending["spec"]["containers"] = json!([container("main", "3500m")]);
    let input =
        planning_input(&[node("a", 4, OLD), daemon, built_in, pending], vec![with_members(group("web", 4), &["a"])]);
    assert_eq!(refusals(&decide(&input, &Options::default()).plan), [UnschedulableReason::InsufficientResources]);
}

/// The millicores that replace a pod of one core, changed by `change`, whose ReplicaSet has this pod spec.
fn replacement_cpu(template: Value, change: impl Fn(&mut Value)) -> i64 {
    let mut pod = running();
    change(&mut pod);
    let set = json!({"kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": {"template": {"spec": template}}});
    let snapshot = planning_input(&[pod, set], vec![]).snapshot;
    snapshot.replacement_of(&snapshot.pods_on("a")[0]).shape.requests.cpu
}

fn template(cpu: &str) -> Value {
    json!({"containers": [container("main", cpu)]})
}

fn at_generation(generation: u32) -> impl Fn(&mut Value) {
    move |pod| pod["metadata"]["generation"] = json!(generation)
}

#[test]
fn a_resized_pod_is_replaced_at_the_size_of_its_template() {
    assert_eq!(replacement_cpu(template("3"), at_generation(2)), 3000);
    assert_eq!(replacement_cpu(template("200m"), at_generation(2)), 200);
    assert_eq!(replacement_cpu(template("3"), |pod| pod["status"]["resize"] = json!("InProgress")), 3000);
    let at_pod_level = |pod: &mut Value| {
        at_generation(2)(pod);
        pod["spec"]["resources"] = json!({"requests": {"cpu": "2"}});
    };
    assert_eq!(replacement_cpu(json!({"resources": {"requests": {"cpu": "5"}}}), at_pod_level), 5000);
}

#[test]
fn a_replacement_keeps_what_admission_adds() {
    let injected = |pod: &mut Value| {
        at_generation(2)(pod);
        pod["spec"]["containers"] = json!([container("proxy", "100m"), container("main", "1")]);
        pod["spec"]["overhead"] = json!({"cpu": "10m"});
    };
    assert_eq!(replacement_cpu(template("3"), injected), 3110);
    assert_eq!(replacement_cpu(json!({"containers": [{"name": "main"}]}), at_generation(2)), 1000);
}

#[test]
fn requests_that_a_webhook_chose_are_not_taken_for_a_resize() {
    assert_eq!(replacement_cpu(template("3"), |_| {}), 1000);
    assert_eq!(replacement_cpu(template("3"), at_generation(1)), 1000);
    let terminating = |pod: &mut Value| {
        at_generation(2)(pod);
        pod["metadata"]["deletionTimestamp"] = json!(YOUNG);
    };
    assert_eq!(replacement_cpu(template("3"), terminating), 1000);
}

#[test]
fn a_pod_that_the_vertical_autoscaler_resized_needs_room_for_either_size() {
    let autoscaled = |generation: u32| {
        move |pod: &mut Value| {
            at_generation(generation)(pod);
            pod["metadata"]["annotations"] = json!({"vpaUpdates": "Pod resources updated by web"});
        }
    };
    assert_eq!(replacement_cpu(template("3"), autoscaled(1)), 1000);
    assert_eq!(replacement_cpu(template("3"), autoscaled(2)), 3000);
    assert_eq!(replacement_cpu(template("200m"), autoscaled(2)), 1000);
}

#[test]
fn a_pod_that_does_not_show_whether_it_was_resized_needs_room_for_either_size() {
    let resizable = |pod: &mut Value| pod["status"]["containerStatuses"] = json!([container("main", "1")]);
    assert_eq!(replacement_cpu(template("3"), resizable), 3000);
    assert_eq!(replacement_cpu(template("200m"), resizable), 1000);
}
