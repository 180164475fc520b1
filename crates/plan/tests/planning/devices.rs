//! Scale-up, moves and consolidation of pods with resource claims.

use crate::device_objects::*;
use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::{Kind, NodeGroup, Object, Plan, Store, UnremovableReason, UnschedulableReason};
use bellows_plan::Options;
use serde_json::{Value, json};

fn plan(objects: &[Value], groups: &[NodeGroup]) -> Plan {
    decide(&planning_input(objects, groups.into()), &Options::default()).plan
}

fn one_gpu() -> Value {
    requests([exactly(1)])
}

fn kept<'a>(plan: &'a Plan, node: &str) -> (UnremovableReason, &'a str) {
    let entry = plan.kept.iter().find(|entry| entry.node == node).unwrap();
    (entry.code, &entry.message)
}

/// The member `a` with 8 devices, and the unmanaged `b` with as many as given.
fn two_nodes(devices_of_b: usize, more: &[Value]) -> (Vec<Value>, Vec<NodeGroup>) {
    let objects = [&[class()][..], &device_node("a", 8), &device_node("b", devices_of_b), more].concat();
    (objects, vec![with_members(device_group("gpu", 8, "a100"), &["a"])])
}

fn plan_two_nodes(devices_of_b: usize, more: &[Value]) -> Plan {
    let (objects, groups) = two_nodes(devices_of_b, more);
    plan(&objects, &groups)
}

fn priced(group: NodeGroup, price: f64) -> NodeGroup {
    NodeGroup { price_per_hour: Some(price), ..group }
}

#[test]
fn new_nodes_are_chosen_by_the_price_of_their_devices() {
    let objects = [vec![class()], with_own_claims(pods("train", 17, 0), &one_gpu())].concat();
    let groups = [
        priced(device_group("one", 1, "a100"), 2.0),
        priced(device_group("eight", 8, "a100"), 10.0),
        priced(group("plain", 16), 0.1),
    ];
    let options = Options { expanders: vec![bellows_plan::Expander::Price], ..Options::default() };
    let plan = decide(&planning_input(&objects, groups.into()), &options).plan;
    assert_eq!(scale_up_deltas(&plan), [("eight", 2), ("one", 1)]);
}

#[test]
fn a_pod_without_claims_gets_no_node_with_devices_where_another_is_as_good() {
    let objects = [vec![class()], pods("web", 1, 1)].concat();
    assert_eq!(scale_up_deltas(&plan(&objects, &[device_group("gpu", 8, "a100"), group("plain", 16)])), [("plain", 1)]);
}

#[test]
fn a_daemon_set_takes_its_devices_on_a_new_node() {
    let template =
        json!({"kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": {"spec": {"devices": one_gpu()}}});
    let spec = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
    let daemon_set = json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": {"template": {"spec": spec}}});
    let objects = [vec![class(), template, daemon_set], with_own_claims(pods("train", 4, 0), &one_gpu())].concat();
    assert_eq!(scale_up_deltas(&plan(&objects, &[device_group("gpu", 2, "a100")])), [("gpu", 4)]);
}

#[test]
fn pods_that_share_a_claim_get_a_node_that_holds_them_all() {
    let small = NodeGroup { template: device_group("", 1, "a100").template, ..group("small", 16) };
    let mut large = device_group("large", 2, "a100");
    large.template.allocatable = group("", 64).template.allocatable;
    let sharers = [naming(pods("red", 3, 12), "red"), naming(pods("blue", 3, 12), "blue")].concat();
    let objects = [vec![class(), claim("red", &one_gpu()), claim("blue", &one_gpu())], sharers].concat();
    let plan = plan(&objects, &[small, large]);
    assert_eq!((scale_up_deltas(&plan), refusals(&plan)), (vec![("large", 2)], vec![]));
}

#[test]
fn a_claim_that_is_missing_or_names_no_class_buys_nothing() {
    let no_class = requests([json!({"deviceClassName": "tpu"})]);
    let objects =
        [vec![class()], naming(pods("a", 1, 1), "absent"), with_own_claims(pods("b", 1, 1), &no_class)].concat();
    let plan = plan(&objects, &[device_group("gpu", 8, "a100")]);
    let messages: Vec<_> = plan.unschedulable.iter().map(|entry| entry.reasons[0].message.as_str()).collect();
    assert_eq!(messages, ["resource claim default/absent does not exist", "device class tpu does not exist"]);
    assert_eq!(refusals(&plan), [UnschedulableReason::ClaimMissing, UnschedulableReason::NoDevice]);
}

#[test]
fn a_selector_that_cannot_be_evaluated_buys_nothing_and_keeps_its_node() {
    let devices = requests([selecting("device.driver.frobnicate()")]);
    let pods = [with_own_claims(running("old", 1, 1, "a"), &devices), with_own_claims(pods("new", 1, 1), &devices)];
    let plan = plan_two_nodes(8, &pods.concat());
    assert_eq!((scale_up_deltas(&plan), refusals(&plan)), (vec![], vec![UnschedulableReason::NoDevice]));
    let (code, message) = kept(&plan, "a");
    assert_eq!(code, UnremovableReason::NoPlaceToMove);
    for message in [message, &plan.unschedulable[0].reasons[0].message] {
        assert!(message.contains("the selector `device.driver.frobnicate()` cannot be evaluated"), "{message}");
    }
}

#[test]
fn a_selector_that_fails_on_one_node_buys_no_other() {
    let devices = requests([selecting("device.attributes['gpu.example.com'].model == 'h100'")]);
    let pending = [vec![class()], with_own_claims(pods("train", 1, 1), &devices)].concat();
    let groups = [device_group("h100", 8, "h100")];
    assert_eq!(scale_up_deltas(&plan(&pending, &groups)), [("h100", 1)]);

    let plan = plan(&[pending, vec![node("a", 16, OLD), slice("a", [json!({})])]].concat(), &groups);
    assert_eq!(scale_up_deltas(&plan), []);
    let message = &plan.unschedulable[0].reasons[0].message;
    assert!(message.starts_with("the scheduler fails the pod everywhere because of node a: the selector"), "{message}");
}

#[test]
fn a_selector_fails_even_on_a_node_that_the_pods_other_devices_rule_out() {
    let devices = requests([selecting("device.attributes['gpu.example.com'].model == 'a100'")]);
    let mut serving = class();
    serving["spec"]["extendedResourceName"] = json!("example.com/gpu");
    let cluster = [&[serving, node("a", 16, OLD), slice("a", [json!({})])][..], &device_node("b", 8)].concat();

    let mut wants_two_more = with_own_claims(pods("train", 1, 1), &devices);
    wants_two_more[0]["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = json!("2");
    let mut tied_to_b = with_own_claims(pods("train", 1, 1), &devices);
    let claims = tied_to_b[0]["spec"]["resourceClaims"].as_array_mut().unwrap();
    claims.push(json!({"name": "shared", "resourceClaimName": "shared"}));
    tied_to_b.push(allocated(claim("shared", &one_gpu()), "b", &[0], &["server-0"]));
    tied_to_b.extend(naming(running("server", 1, 1, "b"), "shared"));

    for pending in [wants_two_more, tied_to_b] {
        let plan = plan(&[cluster.clone(), pending].concat(), &[device_group("gpu", 8, "a100")]);
        let message = &plan.unschedulable[0].reasons[0].message;
        assert!(message.starts_with("the scheduler fails the pod everywhere because of node a"), "{message}");
    }
}

#[test]
fn a_pending_pod_with_devices_keeps_the_node_that_it_waits_for() {
    // On `b` it would come before the other pod, and take the only device that suits that one.
    let picky = requests([selecting("device.attributes['gpu.example.com'].model == 'h100'")]);
    let objects = [
        &[class(), node("b", 16, OLD), slice("b", [model("h100"), model("a100")])][..],
        &device_node("a", 8),
        &with_own_claims(pods("any", 1, 2), &one_gpu()),
        &with_own_claims(pods("picky", 1, 1), &picky),
    ];
    let plan = plan(&objects.concat(), &[with_members(device_group("gpu", 8, "a100"), &["a"])]);
    let nodes: Vec<_> = plan.waiting.iter().map(|entry| entry.node.as_deref()).collect();
    assert_eq!((nodes, plan.scale_down.len()), (vec![Some("a"), Some("b")], 0));
}

#[test]
fn a_moved_pod_needs_a_free_device_in_a_complete_pool() {
    let pods = with_own_claims(running("train", 2, 1, "a"), &one_gpu());
    assert_eq!(plan_two_nodes(2, &pods).scale_down.len(), 1);
    assert_eq!(kept(&plan_two_nodes(1, &pods), "a").0, UnremovableReason::NoPlaceToMove);
    let mut incomplete = slice("b", vec![model("a100"); 2]);
    incomplete["spec"]["pool"]["resourceSliceCount"] = json!(2);
    assert_eq!(kept(&plan_two_nodes(2, &[pods, vec![incomplete]].concat()), "a").0, UnremovableReason::NoPlaceToMove);
}

#[test]
fn a_moved_pod_gets_what_its_template_asks_for_now() {
    let pod = with_own_claims(running("train", 1, 1, "a"), &one_gpu());
    let spec = json!({"spec": {"devices": requests([exactly(2)])}});
    let template = json!({"kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": spec});
    assert_eq!(
        kept(&plan_two_nodes(1, &[pod.clone(), vec![template]].concat()), "a").0,
        UnremovableReason::NoPlaceToMove
    );

    // In a running cluster, a template that is not there has been deleted, and the successor would get no claim.
    let (objects, groups) = two_nodes(1, &pod);
    let mut input = planning_input(&objects, groups);
    input.live = true;
    let plan = decide(&input, &Options::default()).plan;
    assert!(kept(&plan, "a").1.ends_with("resource claim template default/gpu does not exist"), "{:?}", plan.kept);
    let mut store = Store::from(&input.snapshot);
    store.apply(Object::Unavailable(Kind::ResourceClaimTemplate));
    input.snapshot = store.snapshot().clone();
    assert_eq!(decide(&input, &Options::default()).plan.scale_down.len(), 1);
}

#[test]
fn no_pod_is_preempted_for_its_device() {
    let mut filler = running("filler", 1, 1, "b");
    filler[0]["spec"]["priority"] = json!(-100);
    let pods = [with_own_claims(filler, &one_gpu()), with_own_claims(running("train", 1, 1, "a"), &one_gpu())];
    assert_eq!(kept(&plan_two_nodes(1, &pods.concat()), "a").0, UnremovableReason::NoPlaceToMove);
}

#[test]
fn pods_that_share_a_claim_move_together_unless_a_budget_makes_them_take_turns() {
    let shared = allocated(claim("team", &one_gpu()), "a", &[0], &["train-0", "train-1"]);
    let objects = [naming(running("train", 2, 1, "a"), "team"), vec![shared]].concat();
    assert_eq!(plan_two_nodes(1, &objects).scale_down[0].moves.len(), 2);

    let spec = json!({"selector": {"matchLabels": {"app": "train"}}});
    let budget = json!({"kind": "PodDisruptionBudget", "metadata": {"name": "train"}, "spec": spec, "status": {"disruptionsAllowed": 1}});
    let plan = plan_two_nodes(1, &[objects, vec![budget]].concat());
    let (code, message) = kept(&plan, "a");
    assert_eq!(code, UnremovableReason::DisruptionBudget);
    assert!(message.ends_with("replaced only once all of them have gone"), "{message}");
}

#[test]
fn a_claim_that_is_allocated_for_an_unbound_pod_keeps_its_node() {
    let for_pod = allocated(claim("own", &one_gpu()), "a", &[0], &["train-0"]);
    let plan = plan_two_nodes(8, &[naming(pods("train", 1, 1), "own"), vec![for_pod]].concat());
    assert_eq!((kept(&plan, "a").0, plan.waiting[0].node.as_deref()), (UnremovableReason::InFlightPod, Some("a")));
}

#[test]
fn a_claim_that_ties_only_its_pod_to_a_node_that_it_cannot_use_is_allocated_anew() {
    for (node, reserved_for) in [("gone", &["train-0"][..]), ("a", &[])] {
        let stale = allocated(claim("own", &one_gpu()), node, &[0], reserved_for);
        let objects = [naming(pods("train", 1, 8), "own"), running("busy", 1, 12, "a"), vec![stale]].concat();
        assert_eq!(scale_up_deltas(&plan_two_nodes(0, &objects)), [("gpu", 1)], "{node}");
    }
}

fn asking_for_gpus(mut pods: Vec<Value>) -> Vec<Value> {
    for pod in &mut pods {
        pod["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = json!(1);
    }
    pods
}

fn class_for_extended_resource() -> Value {
    let mut class = class();
    class["spec"]["extendedResourceName"] = json!("example.com/gpu");
    class
}

#[test]
fn an_extended_resource_comes_from_allocatable_where_there_is_some_and_else_from_devices() {
    let mut plugin_node = node("plugin", 16, OLD);
    plugin_node["status"]["allocatable"]["example.com/gpu"] = json!(1);
    let nodes = [vec![plugin_node, slice("plugin", vec![model("a100"); 8])], device_node("driver", 3).into()].concat();
    let holder = with_own_claims(running("holder", 1, 1, "driver"), &one_gpu());
    let objects = [vec![class_for_extended_resource()], nodes, holder, asking_for_gpus(pods("train", 8, 0))].concat();
    let plan = plan(&objects, &[device_group("gpu", 4, "a100"), group("plain", 16)]);
    assert_eq!((plan.waiting.len(), scale_up_deltas(&plan)), (3, vec![("gpu", 2)]));
}

#[test]
fn the_schedulers_claim_for_an_extended_resource_is_a_binding_before_the_pod_names_it() {
    let mut made = allocated(claim("train-0-extended-resources-x7k2p", &one_gpu()), "a", &[0], &["train-0"]);
    made["metadata"]["annotations"] = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    made["metadata"]["ownerReferences"] = json!([{"kind": "Pod", "name": "train-0", "controller": true}]);
    let objects = [vec![class_for_extended_resource(), made], asking_for_gpus(pods("train", 1, 1))].concat();
    assert_eq!(kept(&plan_two_nodes(8, &objects), "a").0, UnremovableReason::InFlightPod);
}

#[test]
fn without_one_of_the_device_kinds_a_pod_with_claims_gets_no_node_and_keeps_its_own() {
    let pods =
        [with_own_claims(running("old", 1, 1, "a"), &one_gpu()), with_own_claims(pods("new", 1, 16), &one_gpu())];
    let (objects, groups) = two_nodes(8, &pods.concat());
    let input = planning_input(&objects, groups);
    let mut plans = vec![decide(&input, &Options { dynamic_resource_allocation: false, ..Options::default() }).plan];
    for kind in [Kind::ResourceClaim, Kind::ResourceSlice, Kind::DeviceClass] {
        let mut store = Store::from(&input.snapshot);
        store.apply(Object::Unavailable(kind));
        let input = bellows_plan::PlanningInput { snapshot: store.snapshot().clone(), ..input.clone() };
        plans.push(decide(&input, &Options::default()).plan);
    }
    for plan in plans {
        assert_eq!(
            (scale_up_deltas(&plan), refusals(&plan), kept(&plan, "a").0),
            (vec![], vec![UnschedulableReason::DynamicResources], UnremovableReason::DynamicResources)
        );
    }
}

#[test]
fn consolidation_counts_devices() {
    // Each large node uses 2 of its 8 devices, and next to no CPU.
    let mut objects = vec![class()];
    for name in ["a", "b", "c"] {
        objects.extend(device_node(name, 8));
        objects.extend(with_own_claims(running(name, 2, 0, name), &one_gpu()));
    }
    let large = priced(with_members(device_group("large", 8, "a100"), &["a", "b", "c"]), 30.0);
    let groups = vec![large, priced(device_group("small", 2, "a100"), 4.0), priced(group("plain", 16), 0.5)];
    let mut options = Options::default();
    options.consolidation.enabled = true;
    let plan = decide(&planning_input(&objects, groups), &options).plan;
    let removed = plan.scale_down.len() + plan.replace.iter().map(|step| step.remove.len()).sum::<usize>();
    assert_eq!((removed, added_groups(&plan)), (3, vec!["small"; 3]));
}

#[test]
fn a_daemon_set_that_asks_for_the_resource_takes_a_device_on_a_new_node() {
    let spec = json!({"containers": [{"resources": {"requests": {"example.com/gpu": 1}}}]});
    let daemon_set = json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": {"template": {"spec": spec}}});
    for pending in [asking_for_gpus(pods("train", 4, 0)), with_own_claims(pods("train", 4, 0), &one_gpu())] {
        let objects = [vec![class_for_extended_resource(), daemon_set.clone()], pending].concat();
        assert_eq!(scale_up_deltas(&plan(&objects, &[device_group("gpu", 2, "a100")])), [("gpu", 4)]);
    }
}

#[test]
fn pods_that_share_a_claim_stay_if_the_first_could_land_where_the_others_have_no_room() {
    let shared = allocated(claim("team", &one_gpu()), "a", &[0], &["train-0", "train-1"]);
    let beside_node_of = |cores: u32| {
        let third = vec![node("c", cores, OLD), slice("c", [model("a100")]), shared.clone()];
        plan_two_nodes(1, &[naming(running("train", 2, 3, "a"), "team"), third].concat())
    };
    assert_eq!([2, 6].map(|cores| beside_node_of(cores).scale_down.len()), [1, 1]);
    let plan = beside_node_of(4);
    let (code, message) = kept(&plan, "a");
    assert_eq!(code, UnremovableReason::NoPlaceToMove);
    assert!(message.contains("shares its resource claim"), "{message}");
}

#[test]
fn a_claim_that_is_reserved_for_a_pod_group_keeps_its_empty_node() {
    let mut reserved = allocated(claim("team", &one_gpu()), "a", &[0], &[]);
    reserved["status"]["reservedFor"] =
        json!([{"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "train"}]);
    assert_eq!(kept(&plan_two_nodes(8, &[reserved]), "a").0, UnremovableReason::DynamicResources);
}

#[test]
fn a_pod_with_a_scheduler_error_gets_its_reason_and_no_node() {
    let plan_for = |expression: &str| {
        let mut failed = pods("train", 1, 1);
        failed[0]["status"]["conditions"] =
            json!([{"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}]);
        let (objects, groups) = two_nodes(8, &with_own_claims(failed, &requests([selecting(expression)])));
        decide(&crate::gangs::live(&objects, &groups), &Options::default()).plan
    };
    let typo = plan_for("device.attributes['gpu.example.com'].modle == 'a100'");
    assert_eq!((scale_up_deltas(&typo), refusals(&typo)), (vec![], vec![UnschedulableReason::NoDevice]));
    assert_eq!(refusals(&plan_for("device.attributes['gpu.example.com'].model == 'a100'")), []);
}
