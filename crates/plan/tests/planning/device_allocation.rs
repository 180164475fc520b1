//! Which pods' claims can be allocated on a node that exists.

use crate::device_objects::*;
use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::Plan;
use bellows_plan::Options;
use serde_json::{Value, json};

/// With one node `a`, and a group whose new nodes have no device.
fn plan(more: &[Value], count: u32, devices: &Value) -> Plan {
    let objects = [&[class(), node("a", 16, OLD)], more, &with_own_claims(pods("train", count, 0), devices)].concat();
    decide(&planning_input(&objects, vec![group("plain", 16)]), &Options::default()).plan
}

/// How many of 12 equal pods the node takes.
fn fitting(more: &[Value], devices: &Value) -> usize {
    plan(more, 12, devices).waiting.len()
}

fn message(plan: &Plan) -> &str {
    &plan.unschedulable[0].reasons[0].message
}

fn in_roots(roots: &[&str]) -> Value {
    slice("a", roots.iter().map(|root| json!({"attributes": {"root": {"string": root}}})))
}

fn constrained(mut devices: Value, rule: &str) -> Value {
    devices["constraints"] = json!([{rule: "gpu.example.com/root"}]);
    devices
}

#[test]
fn counts_and_all() {
    let five = [slice("a", vec![model("a100"); 5])];
    let all = requests([json!({"deviceClassName": "gpu", "allocationMode": "All"})]);
    assert_eq!([1, 2, 6].map(|count| fitting(&five, &requests([exactly(count)]))), [5, 2, 0]);
    assert_eq!((fitting(&five, &all), fitting(&[], &all)), (1, 0));
    let one_taken = allocated(claim("other", &requests([exactly(1)])), "a", &[4], &[]);
    assert_eq!(fitting(&[five[0].clone(), one_taken], &all), 0);
    assert_eq!(
        message(&plan(&five, 1, &requests([exactly(33)]))),
        "a resource claim asks for 33 devices, and Kubernetes allows 32"
    );
}

#[test]
fn an_earlier_request_gives_up_a_device_that_a_later_one_needs() {
    let devices = requests([exactly(1), selecting("device.attributes['gpu.example.com'].model == 'a100'")]);
    assert_eq!(fitting(&[slice("a", [model("a100"), model("t4")])], &devices), 1);
}

#[test]
fn an_alternative_is_left_when_a_later_request_fails() {
    let mut devices = requests([exactly(1), exactly(2)]);
    let [mut many, mut few] = [exactly(3), exactly(1)];
    (many["name"], few["name"]) = (json!("many"), json!("few"));
    devices["requests"][0] = json!({"name": "r0", "firstAvailable": [many, few]});
    assert_eq!(fitting(&[slice("a", vec![model("a100"); 4])], &devices), 1);
}

#[test]
fn constraints() {
    let roots = [in_roots(&["x", "y", "y", "z", "z", "z"])];
    assert_eq!(fitting(&roots, &constrained(requests([exactly(2)]), "matchAttribute")), 2);
    assert_eq!(fitting(&roots, &constrained(requests([exactly(2), exactly(2)]), "matchAttribute")), 0);
    assert_eq!(fitting(&roots, &constrained(requests([exactly(3)]), "distinctAttribute")), 1);
    // A device without the attribute is out.
    assert_eq!(fitting(&[slice("a", [model("a100")])], &constrained(requests([exactly(1)]), "matchAttribute")), 0);
}

#[test]
fn equal_devices_are_not_tried_in_every_order() {
    // Only the last 16 of these 76 have one root, and a search through every set of 16 would never get to them.
    let roots: Vec<&str> = ["a", "b", "c", "d"].iter().flat_map(|root| [*root; 15]).chain(["e"; 16]).collect();
    assert_eq!(fitting(&[in_roots(&roots)], &constrained(requests([exactly(16)]), "matchAttribute")), 1);
}

#[test]
fn a_search_without_end_is_given_up() {
    // 20 devices with a different root each, out of 19 roots.
    let roots: Vec<String> = (0..76).map(|index| (index % 19).to_string()).collect();
    let roots = in_roots(&roots.iter().map(String::as_str).collect::<Vec<_>>());
    let mut input = planning_input(&[vec![class(), node("a", 16, OLD), roots], hard_pod()].concat(), Vec::new());
    input.fleet.groups = vec![with_members(group("learns", 16), &["a"])];
    let plan = decide(&input, &Options::default()).plan;
    assert_eq!(message(&plan), "there are too many ways to combine the devices of a new node to try them all");
}

fn hard_pod() -> Vec<Value> {
    with_own_claims(pods("train", 1, 0), &constrained(requests([exactly(20)]), "distinctAttribute"))
}

#[test]
fn a_costly_selector_is_given_up_long_before_it_has_seen_every_device() {
    let costly = "lists.range(100000).size() == 0 || device.attributes['gpu.example.com'].model == 'none'";
    let devices = slice("a", (0..128).map(|index| model(&index.to_string())));
    let plan = plan(&[devices], 1, &requests([selecting(costly)]));
    assert!(
        message(&plan).ends_with("it takes too many steps over all of the cluster's devices"),
        "{}",
        message(&plan)
    );
}

#[test]
fn taints_and_taint_rules_need_tolerations() {
    let tainted = json!({"taints": [{"key": "broken", "effect": "NoSchedule"}]});
    let informative = json!({"taints": [{"key": "warm", "effect": "None"}]});
    let taint = json!({"key": "broken", "effect": "NoExecute"});
    let spec = json!({"deviceSelector": {"pool": "a", "device": "gpu-2"}, "taint": taint});
    let rule = json!({"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec});
    let objects = [slice("a", [tainted, informative, json!({})]), rule];
    let mut tolerant = exactly(1);
    tolerant["tolerations"] = json!([{"key": "broken", "operator": "Exists"}]);
    assert_eq!((fitting(&objects, &requests([exactly(1)])), fitting(&objects, &requests([tolerant]))), (1, 3));
}

#[test]
fn a_taint_rule_applies_if_only_bellows_cannot_evaluate_it_and_not_if_the_scheduler_fails_too() {
    let free_under = |expression: &str| {
        let selector = json!({"selectors": [{"cel": {"expression": expression}}]});
        let spec = json!({"deviceSelector": selector, "taint": {"key": "broken", "effect": "NoSchedule"}});
        let rule = json!({"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec});
        fitting(&[slice("a", [model("a100")]), rule], &requests([exactly(1)]))
    };
    assert_eq!(free_under("isURL(device.driver)"), 0);
    assert_eq!(free_under("device.attributes['gpu.example.com'].absent == 1"), 1);
}

#[test]
fn partitions_share_their_counters() {
    let partition =
        |memory: &str| json!({"consumesCounters": [{"counterSet": "card", "counters": {"memory": {"value": memory}}}]});
    let mut card = slice("a", ["20Gi", "40Gi", "10Gi", "10Gi", "10Gi"].map(partition));
    // The pool is invalid while it lacks the counters.
    assert_eq!(fitting(&[card.clone()], &requests([exactly(1)])), 0);
    card["spec"]["sharedCounters"] = json!([{"name": "card", "counters": {"memory": {"value": "40Gi"}}}]);
    assert_eq!(fitting(&[card], &requests([exactly(1)])), 3);
}

#[test]
fn consumable_capacity_is_rounded_up_by_its_policy() {
    let policy = json!({"default": "2G", "validRange": {"min": "1G", "step": "1G", "max": "5G"}});
    let shared =
        json!({"allowMultipleAllocations": true, "capacity": {"bandwidth": {"value": "10G", "requestPolicy": policy}}});
    let shared = [slice("a", [shared])];
    let asking =
        |amount: &str| requests([json!({"deviceClassName": "gpu", "capacity": {"requests": {"bandwidth": amount}}})]);
    assert_eq!(["1M", "2100M", "5100M"].map(|amount| fitting(&shared, &asking(amount))), [10, 3, 0]);
    assert_eq!(fitting(&shared, &requests([exactly(1)])), 5);
    // On a device that is not shared the amount is a minimum, and the device is taken whole.
    let whole = [slice("a", ["1G", "10G"].map(|value| json!({"capacity": {"bandwidth": {"value": value}}})))];
    assert_eq!(fitting(&whole, &asking("2G")), 1);
}

#[test]
fn a_request_gets_one_share_of_each_device() {
    let capacity = json!({"bandwidth": {"value": "4G", "requestPolicy": {"default": "1G"}}});
    let shared = json!({"allowMultipleAllocations": true, "capacity": capacity});
    let one = [slice("a", [shared.clone()])];
    assert_eq!(fitting(&one, &requests([exactly(2)])), 0);
    assert_eq!(fitting(&one, &requests([exactly(1), exactly(1)])), 2);
    assert_eq!(fitting(&[slice("a", [shared.clone(), shared])], &requests([exactly(2)])), 4);
}

#[test]
fn admin_access_takes_nothing() {
    let taken = allocated(claim("other", &requests([exactly(1)])), "a", &[0], &[]);
    let admin = requests([json!({"deviceClassName": "gpu", "adminAccess": true})]);
    assert_eq!(fitting(&[slice("a", [model("a100")]), taken], &admin), 12);
}

#[test]
fn only_the_newest_generation_of_a_pool_counts() {
    let mut newer = slice("a", vec![model("a100"); 2]);
    (newer["metadata"]["name"], newer["spec"]["pool"]["generation"]) = (json!("0-newer"), json!(2));
    assert_eq!(fitting(&[slice("a", vec![model("a100"); 8]), newer], &requests([exactly(1)])), 2);
}

#[test]
fn devices_for_all_nodes_are_not_multiplied_by_new_nodes() {
    let mut fabric = slice("fabric", vec![model("a100"); 3]);
    (fabric["spec"]["nodeName"], fabric["spec"]["allNodes"]) = (Value::Null, json!(true));
    let objects = [vec![class(), fabric], with_own_claims(pods("train", 5, 16), &requests([exactly(1)]))].concat();
    let plan = decide(&planning_input(&objects, vec![group("plain", 16)]), &Options::default()).plan;
    assert_eq!((scale_up_deltas(&plan), plan.unschedulable.len()), (vec![("plain", 3)], 2));
}
