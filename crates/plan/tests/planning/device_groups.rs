//! The devices that a group's next node is expected to have, and how nodes with devices are measured.

use crate::objects::*;
use crate::run::Run;
use crate::{decide, planning_input};
use bellows_model::{
    AttributeValue, Kind, NodeGroup, NodeTemplate, Plan, TemplateDevices, UnremovableReason, UnschedulableReason, keys,
};
use bellows_plan::{Diagnostics, Options, PlannerState, PlanningInput, UnneededNodes, estimate};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const DRIVER: &str = "gpu.nvidia.com";
const GPU: &str = "nvidia.com/gpu";
const OLDER: &str = "2024-01-01T00:00:00Z";

fn class() -> Value {
    let selector = format!("device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'");
    json!({"kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {"selectors": [{"cel": {"expression": selector}}]}})
}

fn class_for_the_gpu_resource() -> Value {
    let mut class = class();
    class["spec"]["extendedResourceName"] = json!(GPU);
    class
}

fn slice_of(node: &str, driver: &str, devices: Vec<Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices});
    json!({"kind": "ResourceSlice", "metadata": {"name": format!("{node}-{driver}")}, "spec": spec})
}

fn slice(node: &str, gpus: u32) -> Value {
    let gpu = |index| json!({"name": format!("gpu-{index}"), "attributes": {"type": {"string": "gpu"}}});
    slice_of(node, DRIVER, (0..gpus).map(gpu).collect())
}

fn declaring(gpus: u32) -> NodeGroup {
    let mut entry = TemplateDevices { driver: DRIVER.into(), count: gpus, ..TemplateDevices::default() };
    entry.device.attributes.insert("type".into(), AttributeValue::String("gpu".into()));
    let mut group = group("gpu", 16);
    group.template.devices = Some(vec![entry]);
    group
}

/// As AWS predicts it from the instance type.
fn promising_gpus(mut group: NodeGroup, gpus: i64) -> NodeGroup {
    group.template.allocatable.as_mut().unwrap().set(GPU, gpus);
    group
}

fn diagnose(input: &PlanningInput, options: &Options) -> (Plan, Diagnostics) {
    let estimate = estimate(input, &Arc::new(options.clone()));
    let (output, diagnostics) = estimate.plan_scale_down_with_diagnostics(&UnneededNodes::default());
    (output.plan, diagnostics)
}

/// The group's next node after one more round.
fn next_node(run: &mut Run, objects: &[Value], group: &NodeGroup) -> NodeTemplate {
    let mut input = planning_input(objects, vec![group.clone()]);
    input.memory = run.memory.clone();
    input.now = bellows_model::after(input.now, run.later);
    run.plan(objects, group);
    diagnose(&input, &run.options).1.group(&group.name).unwrap().template
}

fn device_count(template: &NodeTemplate) -> u32 {
    template.devices.iter().flatten().map(|entry| entry.count).sum()
}

fn allocatable_gpus(template: &NodeTemplate) -> i64 {
    template.allocatable.as_ref().unwrap().get(GPU)
}

fn values_of(template: &NodeTemplate, attribute: &str) -> Vec<String> {
    let text = |entry: &TemplateDevices| match &entry.device.attributes[attribute] {
        AttributeValue::String(text) => vec![text.to_string(); entry.count as usize],
        other => panic!("{other:?}"),
    };
    template.devices.iter().flatten().flat_map(text).collect()
}

fn is_starting(plan: &Plan, node: &str) -> bool {
    plan.kept.iter().any(|kept| kept.node == node && kept.code == UnremovableReason::Starting)
}

/// A small pod on node `a` with a claim that has these results.
fn holder(name: &str, results: Vec<Value>) -> [Value; 2] {
    let mut pod = running(name, 1, 1, "a").remove(0);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
    let status = json!({"allocation": {"devices": {"results": results}}});
    [pod, json!({"kind": "ResourceClaim", "metadata": {"name": name}, "status": status})]
}

fn held(device: &str) -> Value {
    json!({"request": "gpu", "driver": DRIVER, "pool": "a", "device": device})
}

/// What the threshold says of node `a`, if it keeps it.
fn utilization(objects: &[Value], options: &Options) -> Option<String> {
    let input = planning_input(objects, vec![with_members(group("gpu", 16), &["a"])]);
    let (plan, mut diagnostics) = diagnose(&input, options);
    let blockers = diagnostics.node("a", &plan).unwrap().blockers;
    blockers.into_iter().find(|blocker| blocker.code == UnremovableReason::Utilization).map(|blocker| blocker.message)
}

#[test]
fn devices_are_learned_without_taints_or_slices_for_many_nodes_and_remembered_at_zero() {
    let mut own = slice("a", 4);
    own["spec"]["devices"][1]["taints"] = json!([{"key": "xid", "effect": "NoSchedule"}]);
    let mut outdated = slice("a", 8);
    outdated["metadata"]["name"] = json!("outdated");
    outdated["spec"]["pool"]["generation"] = json!(0);
    let mut shared = slice_of("fabric", "net.example.com", vec![json!({"name": "link"})]);
    shared["spec"]["nodeName"].take();
    shared["spec"]["allNodes"] = json!(true);

    let mut run = Run::default();
    let objects = [node("a", 16, OLD), class(), own, outdated, shared];
    let learned = next_node(&mut run, &objects, &with_members(group("gpu", 16), &["a"]));
    assert_eq!(learned.devices, declaring(4).template.devices);
    assert_eq!(next_node(&mut run, &[class()], &group("gpu", 16)).devices, learned.devices);
}

#[test]
fn values_of_one_node_are_not_promised_but_still_tell_which_devices_belong_together() {
    let partitions = |node: &str| {
        let partition = |index: u32| {
            let attributes = json!({
                "uuid": {"string": format!("MIG-{node}-{index}")},
                "parentUUID": {"string": format!("GPU-{node}-{}", index / 2)},
                "board": {"string": format!("board-of-{node}")},
                "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{}0", index / 2)},
            });
            json!({"name": format!("mig-{index}"), "attributes": attributes})
        };
        slice_of(node, DRIVER, (0..4).map(partition).collect())
    };
    let mut run = Run::default();
    let both = [node("a", 16, OLDER), node("b", 16, OLD), partitions("a"), partitions("b")];
    let learned = next_node(&mut run, &both, &with_members(group("gpu", 16), &["a", "b"]));
    let stored = serde_json::to_string(&run.memory).unwrap();
    assert!(["MIG-", "GPU-", "board-of"].iter().all(|value| !stored.contains(value)), "{stored}");
    let parents = values_of(&learned, "parentUUID");
    assert!(parents[0] == parents[1] && parents[1] != parents[2] && parents[2] == parents[3], "{parents:?}");
    let roots = values_of(&learned, "resource.kubernetes.io/pcieRoot");
    assert_eq!(roots, ["pci0000:00", "pci0000:00", "pci0000:10", "pci0000:10"]);

    // The other member gives the same template, though it alone cannot show that `board` differs between nodes.
    let other = [node("a", 16, OLDER), partitions("a")];
    assert_eq!(next_node(&mut run, &other, &with_members(group("gpu", 16), &["a"])).devices, learned.devices);
}

#[test]
fn the_counters_of_two_pools_stay_apart_and_shared_capacity_is_learned() {
    let pool = |name: &str| {
        let uses = json!([{"counterSet": "gpu", "counters": {"memory": {"value": 1}}}]);
        let capacity = json!({"bandwidth": {"value": 10, "requestPolicy": {"default": 2}}});
        let device =
            json!({"name": "half", "consumesCounters": uses, "allowMultipleAllocations": true, "capacity": capacity});
        let mut slice = slice_of("a", DRIVER, vec![device]);
        slice["metadata"]["name"] = json!(name);
        slice["spec"]["pool"]["name"] = json!(name);
        slice["spec"]["sharedCounters"] = json!([{"name": "gpu", "counters": {"memory": {"value": 2}}}]);
        slice
    };
    let objects = [node("a", 16, OLD), pool("first"), pool("second")];
    let learned = next_node(&mut Run::default(), &objects, &with_members(group("gpu", 16), &["a"]));
    let slice = TemplateDevices::slices(&learned.devices.unwrap(), &"new".into()).remove(0);
    let consumed: Vec<_> = slice.devices.iter().flat_map(|device| device.consumes_counters.keys()).collect();
    assert_eq!((consumed.len(), &consumed), (2, &slice.shared_counters.keys().collect()));
    let device = &slice.devices[1];
    let policy = device.capacity["bandwidth"].request_policy.as_ref().unwrap();
    assert!(device.allows_multiple_allocations && policy.default == Some(2000));
}

#[test]
fn members_correct_a_declaration_but_one_that_has_lost_a_device_does_not() {
    let typed = |name: &str, created: &str, instance_type: &str| {
        let mut node = node(name, 16, created);
        node["metadata"]["labels"][keys::INSTANCE_TYPE] = json!(instance_type);
        node
    };
    let learned_with = |second: Value| {
        let objects = [typed("a", OLDER, "large"), slice("a", 4), second, slice("b", 3)];
        device_count(&next_node(&mut Run::default(), &objects, &with_members(declaring(8), &["a", "b"])))
    };
    assert_eq!(learned_with(typed("b", OLD, "large")), 4);
    assert_eq!(learned_with(typed("b", YOUNG, "large")), 4, "a new node may still be publishing");
    assert_eq!(learned_with(typed("b", OLD, "small")), 3, "the cloud may launch either type");

    let mut none = with_members(group("gpu", 16), &["a"]);
    none.template.devices = Some(Vec::new());
    assert_eq!(device_count(&next_node(&mut Run::default(), &[node("a", 16, OLD), slice("a", 4)], &none)), 0);
}

#[test]
fn a_young_node_is_starting_until_its_pool_is_complete_and_teaches_nothing() {
    let mut incomplete = slice("b", 1);
    incomplete["spec"]["pool"]["resourceSliceCount"] = json!(2);
    let mut repeated = slice("b", 4);
    repeated["spec"]["devices"][1]["name"] = json!("gpu-0");
    for group in [declaring(4), group("gpu", 16)] {
        let group = with_members(group, &["a", "b"]);
        let nodes = [node("a", 16, OLD), slice("a", 4), node("b", 16, YOUNG)];
        for (published, expected) in
            [(class(), true), (incomplete.clone(), true), (repeated.clone(), true), (slice("b", 4), false)]
        {
            let objects = [&nodes[..], &[published]].concat();
            let mut run = Run::default();
            assert_eq!(is_starting(&run.plan(&objects, &group), "b"), expected);
            assert_eq!(device_count(&next_node(&mut run, &objects, &group)), 4);
        }
    }
}

#[test]
fn a_node_that_has_published_only_some_of_its_pools_causes_no_further_launch() {
    let one = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}]});
    let mut objects = vec![class(), node("a", 16, YOUNG), slice("a", 1)];
    objects.extend((0..8).flat_map(|number| claimant(&format!("job-{number}"), one.clone())));
    let plan = Run::default().plan(&objects, &with_members(declaring(8), &["a"]));
    assert_eq!((scale_up_deltas(&plan), plan.waiting.len(), is_starting(&plan, "a")), (vec![], 8, true));
}

#[test]
fn only_a_later_launch_lowers_the_number_of_devices_that_was_learned() {
    let mut run = Run::default();
    let mut learned_from = |name: &str, created: &str, published: Value| {
        let group = with_members(group("gpu", 16), &[name]);
        device_count(&next_node(&mut run, &[node(name, 16, created), published], &group))
    };
    assert_eq!(learned_from("a", OLDER, slice("a", 8)), 8);
    assert_eq!(learned_from("a", OLDER, slice("a", 7)), 8, "a GPU has failed");
    assert_eq!(learned_from("b", OLD, slice("b", 7)), 7);
    let larger = json!({"name": "whole", "capacity": {"memory": {"value": "80Gi"}}});
    assert_eq!(learned_from("b", OLD, slice_of("b", DRIVER, vec![larger])), 1, "it was partitioned anew");
}

#[test]
fn no_node_is_judged_by_its_devices_while_they_cannot_be_read() {
    let objects = [node("a", 16, OLD), node("b", 16, YOUNG), class()];
    let mut input = planning_input(&objects, vec![with_members(declaring(4), &["a", "b"])]);
    input.snapshot.unavailable = Arc::new([Kind::ResourceSlice].into());
    let plan = decide(&input, &Options::default()).plan;
    assert!(!is_starting(&plan, "b") && plan.warnings.iter().all(|warning| !warning.contains("never got")), "{plan:?}");
}

#[test]
fn devices_that_a_node_never_got_are_not_promised_until_the_retry() {
    let mut run = Run::default();
    let failed = with_members(declaring(4), &["a"]);
    let plan = run.plan(&[node("a", 16, OLD), class()], &failed);
    assert!(plan.warnings.iter().any(|warning| warning.contains("a never got the devices of driver gpu.nvidia.com")));
    // An earlier release cannot read an entry of this list whose kind it does not know.
    assert_eq!(serde_json::to_value(&run.memory).unwrap()["gpu"]["undelivered"], json!([]));

    assert_eq!(device_count(&next_node(&mut run, &[class()], &declaring(4))), 0);
    run.later = Duration::from_hours(3);
    assert_eq!(device_count(&next_node(&mut run, &[class()], &declaring(4))), 4);
}

#[test]
fn gpus_that_come_as_devices_are_promised_once() {
    let empty = promising_gpus(group("gpu", 16), 4);
    let group = with_members(empty.clone(), &["a"]);
    let class = class_for_the_gpu_resource();
    let mut young = node("a", 16, YOUNG);
    young["metadata"]["labels"][keys::ACCELERATOR] = json!("a100");
    let mut run = Run::default();
    let mut promised = |objects: &[Value], group: &NodeGroup| {
        let plan = run.plan(objects, group);
        assert!(plan.warnings.iter().all(|warning| !warning.contains("never got")), "{:?}", plan.warnings);
        let template = next_node(&mut run, objects, group);
        (allocatable_gpus(&template), device_count(&template), is_starting(&plan, "a"))
    };
    assert_eq!(promised(&[class.clone(), young.clone()], &group), (4, 0, true));
    assert_eq!(promised(&[class.clone(), young, slice("a", 4)], &group), (0, 4, false));
    assert_eq!(promised(&[class.clone(), node("a", 16, OLD), slice("a", 4)], &group), (0, 4, false));
    assert_eq!(promised(std::slice::from_ref(&class), &empty), (0, 4, false));

    let mut with_plugin = node("a", 16, OLD);
    with_plugin["status"]["allocatable"][GPU] = json!(4);
    assert_eq!(promised(&[class.clone(), with_plugin, slice("a", 4)], &group), (4, 4, false));

    let declared = next_node(&mut Run::default(), &[class], &promising_gpus(declaring(4), 4));
    assert_eq!((allocatable_gpus(&declared), device_count(&declared)), (0, 4));
}

#[test]
fn devices_that_the_class_does_not_select_are_no_gpus() {
    let other = slice_of("a", "compute-domain.nvidia.com", vec![json!({"name": "channel-0"})]);
    let objects = [class_for_the_gpu_resource(), node("a", 16, OLD), other];
    let plan = Run::default().plan(&objects, &with_members(promising_gpus(group("gpu", 16), 4), &["a"]));
    assert!(plan.warnings.iter().any(|warning| warning.contains("never got the resource nvidia.com/gpu")));
}

#[test]
fn gpu_limits_count_the_devices_of_existing_starting_and_new_nodes() {
    let nodes = [class_for_the_gpu_resource(), node("a", 16, OLD), slice("a", 4), node("b", 16, YOUNG)];
    let group = with_members(promising_gpus(group("gpu", 16), 4), &["a", "b"]);
    let limited = |bounds| Run {
        options: Options { gpu_total: vec![(GPU.into(), bounds)], ..Options::default() },
        ..Run::default()
    };
    let plan = limited(0..=15).plan(&[&nodes[..], &pods("web", 4, 15)].concat(), &group);
    assert_eq!((scale_up_deltas(&plan), refusals(&plan)), (vec![("gpu", 1)], vec![UnschedulableReason::ClusterLimit]));
    let plan = limited(1..=15).plan(&nodes, &group);
    assert_eq!((plan.kept[0].node.as_str(), plan.kept[0].code), ("a", UnremovableReason::ClusterLimit));
}

#[test]
fn utilization_is_the_largest_of_cpu_memory_and_the_busiest_pool() {
    let options = Options::default();
    let idle = [node("a", 16, OLD), class(), slice("a", 4)];
    let with = |more: &[Value]| utilization(&[&idle[..], more].concat(), &options);
    assert!(with(&running("web", 1, 12, "a")).unwrap().contains("75.0% of its cpu"));
    assert_eq!(with(&holder("two", vec![held("gpu-0"), held("gpu-1")])), None);
    let mut three = vec![held("gpu-0"), held("gpu-1"), held("gpu-2")];
    assert!(with(&holder("three", three.clone())).unwrap().contains("75.0% of its gpu.nvidia.com devices"));
    three[2]["adminAccess"] = json!(true);
    assert_eq!(with(&holder("admin", three)), None);
}

#[test]
fn a_share_or_a_partition_counts_for_its_part_of_the_device() {
    let mut options = Options::default();
    options.scale_down.utilization_threshold = 0.1;
    let measure = |slice: Value, result: Value| {
        utilization(&[&[node("a", 16, OLD), slice][..], &holder("job", vec![result])].concat(), &options).unwrap()
    };
    let shared = json!({"name": "gpu-0", "allowMultipleAllocations": true, "capacity": {"memory": {"value": "40Gi"}}});
    let mut share = held("gpu-0");
    share["shareID"] = json!("1");
    share["consumedCapacity"] = json!({"memory": "10Gi"});
    assert!(measure(slice_of("a", DRIVER, vec![shared]), share).contains("25.0%"));

    let partition = |name: &str, memory: u32| json!({"name": name, "consumesCounters": [{"counterSet": "gpu", "counters": {"memory": {"value": memory}}}]});
    let mut partitioned =
        slice_of("a", DRIVER, vec![partition("whole", 8), partition("most", 6), partition("rest", 2)]);
    partitioned["spec"]["sharedCounters"] = json!([{"name": "gpu", "counters": {"memory": {"value": 8}}}]);
    assert!(measure(partitioned, held("most")).contains("75.0%"));
}

#[test]
fn the_devices_of_ignored_daemon_pods_are_left_out() {
    let mut daemon = holder("agent", vec![held("gpu-0"), held("gpu-1"), held("gpu-2")]);
    daemon[0]["metadata"]["ownerReferences"][0]["kind"] = json!("DaemonSet");
    let objects = [&[node("a", 16, OLD), slice("a", 4)][..], &daemon, &running("web", 1, 1, "a")].concat();
    let mut options = Options::default();
    assert!(utilization(&objects, &options).is_some());
    options.scale_down.ignore_daemon_utilization = true;
    assert_eq!(utilization(&objects, &options), None);
}

#[test]
fn a_node_whose_gpus_are_devices_is_measured_by_those_against_the_gpu_threshold() {
    let mut options = Options::default();
    options.scale_down.gpu_utilization_threshold = 0.2;
    let mut labelled = node("a", 16, OLD);
    labelled["metadata"]["labels"][keys::ACCELERATOR] = json!("a100");
    let idle = [labelled, class_for_the_gpu_resource(), slice("a", 4)];
    let message = utilization(&[&idle[..], &holder("job", vec![held("gpu-0")])].concat(), &options).unwrap();
    assert!(message.contains("25.0%") && message.contains("threshold of 20%"), "{message}");
    assert_eq!(utilization(&[&idle[..], &running("web", 1, 12, "a")].concat(), &options), None);
}

#[test]
fn the_stored_devices_are_bounded_and_those_of_empty_groups_come_first() {
    let device = |index: u32| json!({"name": format!("d{index}"), "attributes": {"index": {"int": index}}});
    let objects = [node("a", 16, OLD), slice_of("a", DRIVER, (0..128).map(device).collect())];
    let mut run = Run::default();
    run.plan(&objects, &with_members(group("gpu", 16), &["a"]));
    let with_member = run.memory["gpu"].clone();
    run.plan(&[], &group("gpu", 16));
    run.memory.extend((0..100).map(|index| (format!("busy-{index}").into(), with_member.clone())));

    let state: PlannerState = serde_json::from_value(json!({"groups": run.memory})).unwrap();
    let stored = serde_json::to_value(state.to_stored()).unwrap();
    assert_eq!(stored["groups"].as_object().unwrap().len(), 101);
    assert_eq!(stored["groups"]["gpu"]["learned"]["devices"].as_array().unwrap().len(), 128);
    assert!(stored.to_string().len() < 250_000, "{}", stored.to_string().len());
}

/// A pending pod with a claim of its own for these devices.
fn claimant(name: &str, devices: Value) -> [Value; 2] {
    let mut pod = pods(name, 1, 1).remove(0);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
    [pod, json!({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": devices}})]
}

#[test]
fn a_learned_node_is_bought_for_devices_of_one_parent_and_not_for_one_real_uuid() {
    let partition = |index: u32| {
        let attributes = json!({"type": {"string": "gpu"}, "parentUUID": {"string": format!("GPU-{}", index / 2)}});
        json!({"name": format!("mig-{index}"), "attributes": attributes})
    };
    let mut run = Run::default();
    let member = [node("a", 16, OLD), slice_of("a", DRIVER, (0..4).map(partition).collect())];
    run.plan(&member, &with_members(group("gpu", 16), &["a"]));

    let of_one_parent = |count: u32| {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": count}});
        json!({"requests": [request], "constraints": [{"matchAttribute": format!("{DRIVER}/parentUUID")}]})
    };
    let selector = json!({"cel": {"expression": format!("device.attributes['{DRIVER}'].parentUUID == 'GPU-0'")}});
    let by_uuid =
        json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, "selectors": [selector]}}]});
    for (devices, is_bought) in [(of_one_parent(2), true), (of_one_parent(3), false), (by_uuid, false)] {
        let plan = run.plan(&[&[class()][..], &claimant("job", devices.clone())].concat(), &group("gpu", 16));
        assert_eq!(!plan.scale_up.is_empty(), is_bought, "{devices}");
    }
}

#[test]
fn requests_for_the_resource_and_claims_share_the_same_gpus_on_new_and_starting_nodes() {
    let mut requesting = pods("plain", 1, 1).remove(0);
    requesting["spec"]["containers"][0]["resources"]["requests"][GPU] = json!(3);
    let three = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": 3}}]});
    let pending = [&[class_for_the_gpu_resource(), requesting][..], &claimant("job", three)].concat();
    let group = promising_gpus(declaring(4), 4);
    assert_eq!(scale_up_deltas(&Run::default().plan(&pending, &group)), [("gpu", 2)]);

    let with_young_node = [&pending[..], &[node("a", 16, YOUNG)]].concat();
    assert_eq!(scale_up_deltas(&Run::default().plan(&with_young_node, &with_members(group, &["a"]))), [("gpu", 1)]);
}
