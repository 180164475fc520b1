//! Scheduling rules that differ among Kubernetes 1.30 to 1.36, and the CSI drivers and topology keys that pods need.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_fit::{may_be_per_node, per_node_keys};
use bellows_model::*;
use bellows_plan::Options;
use serde_json::{Value, json};

const SECRETS: &str = "secrets-store.csi.k8s.io";

fn plan(objects: &[Value], groups: Vec<NodeGroup>) -> Plan {
    decide(&planning_input(objects, groups), &Options::default()).plan
}

/// A pending pod that fills a node of four cores.
fn pending(change: impl Fn(&mut Value)) -> Value {
    let mut pod = pods("new", 1, 4).remove(0);
    change(&mut pod["spec"]);
    pod
}

/// A node of four cores, with a pod that leaves no room for [`pending`].
fn busy_node(name: &str, created: &str, change: impl Fn(&mut Value)) -> Vec<Value> {
    let mut node = node(name, 4, created);
    change(&mut node);
    let mut pod = pods(name, 1, 3).remove(0);
    pod["spec"]["nodeName"] = json!(name);
    vec![node, pod]
}

fn cpu(amount: &str) -> Value {
    json!({"requests": {"cpu": amount}})
}

fn requests_of(spec: Value, status: Value) -> Resources {
    let pod = json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": spec, "status": status});
    planning_input(&[pod], vec![]).snapshot.pods().next().unwrap().shape.requests.clone()
}

#[test]
fn a_numeric_toleration_compares_strictly_and_only_with_plain_integers() {
    for (operator, bound, value, is_tolerated) in [
        ("Gt", "900", "950", true),
        ("Gt", "950", "950", false),
        ("Gt", "990", "950", false),
        ("Lt", "990", "950", true),
        ("Lt", "950", "950", false),
        ("Lt", "0", "-1", true),
        ("Gt", "900", "0950", false),
        ("Gt", "+900", "950", false),
        ("Gt", "900", "high", false),
        ("Lt", "900", "", false),
        ("Gt", "900", "99999999999999999999", false),
    ] {
        let mut tainted = group("tainted", 4);
        tainted.template.taints = vec![Taint { key: "level".into(), value: value.into(), effect: Effect::NoSchedule }];
        let pod = pending(|spec| spec["tolerations"] = json!([{"key": "level", "operator": operator, "value": bound}]));
        assert_eq!(plan(&[pod], vec![tainted]).scale_up.len(), usize::from(is_tolerated), "{value} {operator} {bound}");
    }
}

#[test]
fn a_pod_that_requires_a_feature_gets_a_group_whose_newest_node_declares_it() {
    let restarts =
        pending(|spec| spec["initContainers"] = json!([{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]));
    let namespaced = pending(|spec| {
        spec["hostNetwork"] = json!(true);
        spec["hostUsers"] = json!(false);
    });
    for (pod, feature) in
        [(restarts, keys::RESTART_ALL_CONTAINERS), (namespaced, keys::USER_NAMESPACES_ON_HOST_NETWORK)]
    {
        let objects = [
            busy_node("old", OLD, |_| {}),
            busy_node("upgraded", "2025-06-01T00:00:00Z", |node| node["status"]["declaredFeatures"] = json!([feature])),
            vec![pod],
        ]
        .concat();
        let plan_with = |members: &[&str]| plan(&objects, vec![with_members(group("web", 4), members)]);
        assert_eq!(scale_up_deltas(&plan_with(&["old", "upgraded"])), [("web", 1)]);
        assert_eq!(scale_up_deltas(&plan_with(&[])), [("web", 1)], "with no member, nothing says that it lacks it");
        let refused = &plan_with(&["old"]).unschedulable[0].reasons[0];
        assert!(refused.message.ends_with(&format!("does not declare the feature {feature}")), "{}", refused.message);
    }
}

#[test]
fn a_resize_is_read_in_the_form_that_each_version_reports() {
    let spec = json!({"nodeName": "a", "containers": [{"name": "main", "resources": cpu("2")}]});
    let allocated = |amount: &str| json!([{"name": "main", "allocatedResources": {"cpu": amount}}]);
    let applied = |amount: &str| json!([{"name": "main", "resources": cpu(amount)}]);
    let infeasible = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    for (status, millicores) in [
        (json!({"resize": "Infeasible", "containerStatuses": allocated("1")}), 1000),
        (json!({"resize": "Proposed", "containerStatuses": allocated("3")}), 3000),
        (json!({"resize": "Infeasible", "containerStatuses": applied("1")}), 1000),
        (json!({"resize": "Deferred", "containerStatuses": applied("1")}), 2000),
        (json!({"conditions": infeasible, "containerStatuses": applied("1")}), 1000),
        (json!({"containerStatuses": allocated("3")}), 2000),
    ] {
        assert_eq!(requests_of(spec.clone(), status.clone()).cpu, millicores, "{status}");
    }
}

#[test]
fn a_pod_level_status_counts_only_for_what_the_spec_sets_at_pod_level() {
    let containers = json!([{"resources": {"requests": {"memory": "100"}}}]);
    let spec = json!({"nodeName": "a", "resources": cpu("1"), "overhead": {"cpu": "100m"}, "containers": containers});
    let status = json!({"resources": {"requests": {"cpu": "2", "memory": "900"}}, "allocatedResources": {"cpu": "3"}});
    let requests = requests_of(spec.clone(), status);
    assert_eq!((requests.cpu, requests.memory), (3100, 100));
    assert_eq!(requests_of(spec, json!({"allocatedResources": {"cpu": "3"}})).cpu, 1100);
}

#[test]
fn cpus_that_a_resource_claim_holds_count_on_the_node() {
    let spec = json!({"nodeName": "a", "containers": [{"resources": cpu("1")}]});
    let claims = json!([{"resources": {"cpu": "2"}}, {"resources": {"cpu": "4"}}]);
    assert_eq!(requests_of(spec, json!({"nodeAllocatableResourceClaimStatuses": claims})).cpu, 7000);
}

#[test]
fn a_pod_level_limit_on_huge_pages_is_the_request() {
    let limits = |amount: &str| json!({"limits": {"hugepages-2Mi": amount}});
    let spec = json!({"resources": limits("8Mi"), "containers": [{"resources": limits("2Mi")}]});
    assert_eq!(requests_of(spec, json!({})).get("hugepages-2Mi"), 8 << 20);
}

#[test]
fn an_inline_volume_needs_its_driver_and_an_in_tree_portworx_one_only_where_that_driver_is_in_use() {
    let portworx = json!({"portworxVolume": {"volumeID": "v"}});
    let portworx_driver = json!({"kind": "CSIDriver", "metadata": {"name": "pxd.portworx.com"}});
    let other_volume = json!({"kind": "PersistentVolume", "metadata": {"name": "other"}, "spec": portworx});
    for (volume, besides, is_refused) in [
        (json!({"csi": {"driver": "spiffe.example.com"}}), &other_volume, true),
        (json!({"csi": {"driver": EBS}}), &other_volume, false),
        (json!({"gcePersistentDisk": {"pdName": "v"}}), &other_volume, true),
        (json!({"iscsi": {"iqn": "v"}}), &other_volume, false),
        (portworx.clone(), &other_volume, false),
        (portworx.clone(), &portworx_driver, true),
    ] {
        let mut web = group("web", 4);
        // Inline CSI volumes take no attach slot.
        web.template.csi_drivers = ebs(0);
        let plan = plan(&[pending(|spec| spec["volumes"] = json!([volume])), besides.clone()], vec![web]);
        assert_eq!(
            refusals(&plan),
            Vec::from_iter(is_refused.then_some(UnschedulableReason::CsiDriverMissing)),
            "{volume}"
        );
    }
}

#[test]
fn a_driver_for_secrets_is_learned_from_members_though_the_template_lists_others() {
    let mut web = with_members(group("web", 4), &["a"]);
    web.template.csi_drivers = ebs(25);
    let mut drivers = csi_node("a", Some(25));
    drivers["spec"]["drivers"].as_array_mut().unwrap().push(json!({"name": SECRETS, "nodeID": "a"}));
    let pod = pending(|spec| spec["volumes"] = json!([{"csi": {"driver": SECRETS}}]));
    let objects = [busy_node("a", OLD, |_| {}), vec![drivers, pod]].concat();
    assert_eq!(scale_up_deltas(&plan(&objects, vec![web])), [("web", 1)]);
}

#[test]
fn a_key_is_per_node_only_if_it_names_nodes_or_no_two_share_a_value() {
    let topology_keys = [keys::INSTANCE_TYPE, "capacity-type", "disk-id", "node-id"];
    let mut objects = Vec::new();
    for (name, values) in [
        ("a", ["m5.large", "spot", "1", "a"]),
        ("b", ["m5a.large", "on-demand", "2", "b"]),
        ("c", ["m6i.large", "spot", "3", "a"]),
    ] {
        let mut node = node(name, 4, OLD);
        for (key, value) in topology_keys.into_iter().zip(values) {
            node["metadata"]["labels"][key] = json!(value);
        }
        let mut drivers = csi_node(name, Some(1));
        drivers["spec"]["drivers"][0]["topologyKeys"] = json!(topology_keys);
        objects.extend([node, drivers]);
    }
    let snapshot = planning_input(&objects, vec![]).snapshot;
    let members: Vec<_> = snapshot.nodes.values().take(2).cloned().collect();
    let per_node = per_node_keys(&snapshot, std::iter::once(members.as_slice()));
    assert_eq!(Vec::from_iter(per_node), ["disk-id", keys::HOSTNAME, "node-id"]);
    assert!(!may_be_per_node(&"capacity-type".into(), &snapshot), "a key that was learned earlier is dropped too");
}
