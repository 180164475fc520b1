//! ProvisioningRequests: what is bought and held for them, and what their statuses say.

use crate::device_objects::{class, device_group, device_node, exactly, requests};
use crate::objects::*;
use crate::planning_input;
use bellows_model::UnremovableReason::NeededAsTarget;
use bellows_model::{
    AtomicSetId, Kind, NodeGroup, Object, ObjectKey, Plan, ProvisioningRequest, ReservationState, StatusCondition,
    StatusUpdate, Store, UnschedulableReason,
};
use bellows_plan::{BatchOptions, Options, PlanningInput, UnneededNodes, estimate};
use serde_json::{Value, json};
use std::sync::Arc;

const ATOMIC: &str = ProvisioningRequest::ATOMIC_SCALE_UP;
const CHECK: &str = ProvisioningRequest::CHECK_CAPACITY;
const AN_HOUR_AGO: &str = "2026-01-01T11:00:00Z";

/// Of pods with 4 GiB a core.
pub fn pod_template(name: &str, cores: u32) -> Value {
    let pod = pods(name, 1, cores).remove(0);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]});
    json!({"kind": "PodTemplate", "metadata": {"name": name, "generation": 4}, "template": template})
}

/// For pods of the template `worker`.
pub fn request(name: &str, class: &str, count: u32) -> Value {
    let spec =
        json!({"provisioningClassName": class, "podSets": [{"podTemplateRef": {"name": "worker"}, "count": count}]});
    json!({"kind": "ProvisioningRequest", "metadata": {"name": name, "creationTimestamp": AN_HOUR_AGO}, "spec": spec})
}

fn with_true(condition: &str, since: &str, mut request: Value) -> Value {
    request["status"]["conditions"] = json!([{"type": condition, "status": "True", "lastTransitionTime": since}]);
    request
}

fn waiting_since(since: &str, reason: &str, mut request: Value) -> Value {
    request["status"]["conditions"] =
        json!([{"type": "Provisioned", "status": "False", "reason": reason, "lastTransitionTime": since}]);
    request
}

fn booked(name: &str, count: u32) -> Value {
    with_true("Provisioned", YOUNG, request(name, ATOMIC, count))
}

fn consuming(class: &str, mut pods: Vec<Value>) -> Vec<Value> {
    for pod in &mut pods {
        pod["metadata"]["annotations"] = json!({
            "autoscaling.x-k8s.io/consume-provisioning-request": "job",
            "autoscaling.x-k8s.io/provisioning-class-name": class,
        });
    }
    pods
}

pub struct Answer {
    pub plan: Plan,
    pub updates: Vec<StatusUpdate>,
}

impl Answer {
    pub fn to(input: &PlanningInput, options: Options) -> Self {
        let estimate = estimate(input, &Arc::new(options));
        Self { updates: estimate.status_updates(false), plan: estimate.plan_scale_down(&UnneededNodes::default()).plan }
    }

    /// Each condition that the object is to get, but for `Accepted`.
    pub fn conditions(&self, name: &str) -> Vec<String> {
        let updates = self.updates.iter().filter(|update| update.key.name == name);
        let conditions = updates.flat_map(|update| &update.conditions).filter(|condition| condition.name != "Accepted");
        conditions.map(|StatusCondition { name, status, reason, .. }| format!("{name}={status} {reason}")).collect()
    }
}

pub fn serving() -> Options {
    Options { batch: BatchOptions { serves_requests: true, ..BatchOptions::default() }, ..Options::default() }
}

/// The group `web` has these nodes and up to four, and each holds one pod of the template `worker`.
fn cluster(nodes: &[&str], objects: &[Value]) -> PlanningInput {
    let mut all = vec![pod_template("worker", 3)];
    all.extend(nodes.iter().map(|name| node(name, 4, OLD)).chain(objects.iter().cloned()));
    planning_input(&all, vec![NodeGroup { max_size: 4, ..with_members(group("web", 4), nodes) }])
}

fn answer(nodes: &[&str], objects: &[Value]) -> Answer {
    Answer::to(&cluster(nodes, objects), serving())
}

#[test]
fn a_request_is_provisioned_only_once_its_nodes_are_ready() {
    let mut job = request("job", ATOMIC, 2);
    let first = answer(&["a"], &[job.clone()]);
    assert_eq!(scale_up_deltas(&first.plan), [("web", 1)]);
    assert_eq!(first.conditions("job"), ["Provisioned=False WaitingForNodes"]);
    assert_eq!(first.plan.kept[0].code, NeededAsTarget);
    assert!(first.plan.waiting.is_empty() && first.plan.unschedulable.is_empty());
    job["status"]["conditions"] = json!(first.updates[0].conditions);

    let mut launched = cluster(&["a"], &[job.clone()]);
    launched.fleet.groups[0].target_size = 2;
    let mut starting = node("b", 4, YOUNG);
    starting["status"]["conditions"][0]["status"] = json!("False");
    for input in [launched, cluster(&["a", "b"], &[job.clone(), starting])] {
        let waiting = Answer::to(&input, serving());
        assert_eq!((waiting.plan.scale_up, waiting.updates), (vec![], vec![]));
    }
    assert_eq!(answer(&["a", "b"], &[job]).conditions("job"), ["Provisioned=True CapacityIsProvisioned"]);
}

#[test]
fn a_request_that_does_not_fit_whole_buys_nothing_says_why_and_holds_up_no_other() {
    let answer = answer(&[], &[request("large", ATOMIC, 5), request("small", ATOMIC, 2)]);
    assert_eq!(scale_up_deltas(&answer.plan), [("web", 2)]);
    assert_eq!(answer.conditions("large"), ["Provisioned=False CapacityIsNotFound"]);
    let message = &answer.updates[0].conditions[1].message;
    let expected = "no node is added, since it needs room for 5 pods at once, and 4 would get it: \
        group web: the group is at its maximum size of 4";
    assert_eq!(message, expected);
    let set = AtomicSetId::new("ProvisioningRequest", ObjectKey::new("default", "small"));
    assert!(answer.plan.scale_up[0].nodes.iter().all(|node| node.atomic_sets == [set.clone()]));
}

#[test]
fn a_check_counts_only_ready_nodes_and_never_buys() {
    assert_eq!(answer(&["a"], &[request("job", CHECK, 1)]).conditions("job"), ["Provisioned=True CapacityIsFound"]);

    let mut job = request("job", CHECK, 2);
    let mut input = cluster(&["a"], &[job.clone()]);
    input.fleet.groups[0].target_size = 2;
    let short = Answer::to(&input, serving());
    assert_eq!(short.conditions("job"), ["Provisioned=False CapacityIsNotFound"]);
    assert_eq!((short.plan.scale_up.len(), short.plan.scale_down.len()), (0, 1));

    job["spec"]["parameters"] = json!({"noRetry": "true"});
    assert_eq!(answer(&["a"], &[job]).conditions("job"), ["Failed=True CapacityIsNotFound"]);
}

#[test]
fn the_same_room_is_not_promised_twice() {
    let mut older = request("older", CHECK, 1);
    older["metadata"]["creationTimestamp"] = json!("2026-01-01T10:00:00Z");
    let both = answer(&["a"], &[request("job", CHECK, 1), older.clone()]);
    assert_eq!(both.conditions("older"), ["Provisioned=True CapacityIsFound"]);
    assert_eq!(both.conditions("job"), ["Provisioned=False CapacityIsNotFound"]);
    assert_eq!(
        answer(&["a"], &[booked("job", 1), older.clone()]).conditions("older"),
        ["Provisioned=False CapacityIsNotFound"]
    );

    // Nor does an older request get the node that was launched for a newer one.
    let job = request("job", ATOMIC, 1);
    let expected = estimate(&cluster(&[], &[job.clone(), older.clone()]), &Arc::new(serving())).expected;
    let arrived =
        Answer::to(&PlanningInput { expected, ..cluster(&["a"], &[job, older, node("a", 4, YOUNG)]) }, serving());
    assert_eq!(arrived.conditions("older"), ["Provisioned=False CapacityIsNotFound"]);
    assert!(arrived.plan.scale_up.is_empty());
}

#[test]
fn a_booking_keeps_its_nodes_until_it_expires() {
    for consolidates in [false, true] {
        let mut options = serving();
        options.consolidation.enabled = consolidates;
        let held = Answer::to(&cluster(&["a", "b", "c"], &[booked("job", 2)]), options);
        assert_eq!((held.plan.scale_down.len(), held.updates), (1, vec![]));
        assert_eq!(held.plan.kept[0].message, "ProvisioningRequest default/job needs its free capacity");
    }
    let expired = answer(&["a", "b"], &[with_true("Provisioned", "2026-01-01T11:50:00Z", request("job", ATOMIC, 2))]);
    assert_eq!(expired.conditions("job")[1], "BookingExpired=True CapacityReservationTimeExpired");
    assert_eq!(expired.plan.scale_down.len(), 2);
}

#[test]
fn a_real_pod_takes_the_place_of_a_simulated_one() {
    let bound = consuming(ATOMIC, running("worker", 1, 3, "a"));
    let pending = consuming(ATOMIC, refused("late", 1, 3));
    for (pods, simulated) in [(bound.clone(), 1), ([bound.clone(), pending].concat(), 0)] {
        let answer = answer(&["a", "b", "c"], &[pods, vec![booked("job", 2)]].concat());
        assert_eq!((answer.plan.provisioning_requests[0].pods, answer.plan.scale_down.len()), (simulated, 1));
        assert_eq!(answer.updates, []);
    }
    let used_up = answer(&["a", "b"], &[bound, vec![booked("job", 1)]].concat());
    assert_eq!(used_up.conditions("job")[1], "BookingExpired=True CapacityBookingConsumed");
    assert_eq!(used_up.plan.provisioning_requests, []);
}

#[test]
fn a_real_pod_replaces_one_of_its_own_pod_set() {
    let mut job = booked("job", 1);
    job["spec"]["podSets"].as_array_mut().unwrap().push(json!({"podTemplateRef": {"name": "head"}, "count": 1}));
    let objects = [consuming(ATOMIC, running("worker", 1, 3, "a")), vec![job, pod_template("head", 1)]].concat();
    assert_eq!(answer(&["a"], &objects).plan.provisioning_requests[0].state, ReservationState::Ready);
}

#[test]
fn pods_that_come_before_their_request_is_provisioned_buy_nothing_more() {
    let early = answer(&[], &[consuming(ATOMIC, refused("worker", 2, 3)), vec![request("job", ATOMIC, 2)]].concat());
    assert_eq!(scale_up_deltas(&early.plan), [("web", 2)]);
    assert_eq!(refusals(&early.plan), [UnschedulableReason::ProvisioningRequest; 2]);
}

#[test]
fn a_consuming_pod_gets_a_node_only_after_an_atomic_scale_up() {
    let ended = |condition, class| Some(with_true(condition, YOUNG, request("job", class, 1)));
    for (class, request, created, gets_node) in [
        (ATOMIC, ended("Provisioned", ATOMIC), OLD, true),
        (ATOMIC, ended("BookingExpired", ATOMIC), OLD, true),
        (ATOMIC, None, OLD, true),
        (ATOMIC, None, YOUNG, false),
        (ATOMIC, ended("Failed", ATOMIC), OLD, false),
        (CHECK, ended("BookingExpired", CHECK), OLD, false),
        (CHECK, None, OLD, false),
        ("other.example", ended("Provisioned", "other.example"), OLD, false),
    ] {
        let mut objects = consuming(class, refused("worker", 1, 3));
        objects[0]["metadata"]["creationTimestamp"] = json!(created);
        objects.extend(request);
        let launched: u32 = answer(&[], &objects).plan.scale_up.iter().map(|entry| entry.delta).sum();
        assert_eq!(launched, u32::from(gets_node), "{objects:?}");
        assert_eq!(scale_up_deltas(&Answer::to(&cluster(&[], &objects), Options::default()).plan), [("web", 1)]);
    }
}

#[test]
fn the_requests_of_other_autoscalers_are_left_untouched() {
    let mut named = request("named", CHECK, 1);
    named["spec"]["parameters"] = json!({"processorInstance": "second"});
    let input = cluster(&[], &[request("other", "other.example", 1), request("plain", ATOMIC, 1), named]);
    for (instance, served) in [("", "plain"), ("second", "named")] {
        let mut options = serving();
        options.batch.processor_instance = instance.into();
        let updates = Answer::to(&input, options).updates;
        assert_eq!(Vec::from_iter(updates.iter().map(|update| update.key.name.as_str())), [served]);
    }
    assert_eq!(Answer::to(&input, Options::default()).updates, []);
}

#[test]
fn a_request_fails_only_for_a_cause_that_lasts() {
    let mut job = request("job", ATOMIC, 1);
    job["spec"]["podSets"][0]["podTemplateRef"]["name"] = json!("missing");
    let waited = waiting_since(AN_HOUR_AGO, "CapacityIsNotFound", job.clone());
    let just_noticed = answer(&[], &[waited]);
    assert_eq!(just_noticed.conditions("job"), ["Provisioned=False FailedToCheckCapacity"]);
    job["status"]["conditions"] = json!(just_noticed.updates[0].conditions);
    assert_eq!(answer(&[], &[job.clone()]).updates, []);

    let lasting = |job: Value| waiting_since(AN_HOUR_AGO, "FailedToCheckCapacity", job);
    let failed = ["Provisioned=False FailedToCheckCapacity", "Failed=True FailedToCreatePods"];
    let mut input = cluster(&[], &[lasting(job.clone())]);
    assert_eq!(Answer::to(&input, serving()).conditions("job"), failed);
    assert_eq!(estimate(&input, &Arc::new(serving())).status_updates(true), []);

    let mut store = Store::from(&input.snapshot);
    store.apply(Object::Unavailable(Kind::PodTemplate));
    input.snapshot = store.snapshot().clone();
    assert_eq!(Answer::to(&input, serving()).conditions("job"), ["Provisioned=False FailedToCheckCapacity"]);
    job["status"].take();
    job["metadata"]["creationTimestamp"] = json!(OLD);
    assert_eq!(answer(&[], &[job]).conditions("job"), ["Failed=True Expired"]);
    for count in [0, u32::MAX] {
        assert_eq!(answer(&[], &[lasting(request("job", ATOMIC, count))]).conditions("job"), failed);
    }
}

#[test]
fn a_templates_pods_get_admissions_defaults_and_fresh_volumes() {
    let mut template = pod_template("worker", 0);
    let claim = json!({"spec": {"storageClassName": "data", "resources": {"requests": {"storage": "1Gi"}}}});
    template["template"]["spec"] =
        json!({"containers": [{}], "volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}}]});
    let limits = json!([{"type": "Container", "defaultRequest": {"cpu": 3}}]);
    let range = json!({"kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": {"limits": limits}});
    let objects = [stateful(0, EBS, "WaitForFirstConsumer"), vec![template, range, request("job", ATOMIC, 3)]].concat();
    assert_eq!(scale_up_deltas(&answer(&[], &objects).plan), [("web", 3)]);
}

#[test]
fn a_request_does_not_buy_again_while_real_pods_fill_other_upcoming_nodes() {
    let mut input = cluster(&[], &[pods("web", 6, 3), vec![request("job", ATOMIC, 3)]].concat());
    input.fleet.groups[0] = NodeGroup { target_size: 9, ..group("web", 4) };
    assert_eq!(Answer::to(&input, serving()).plan.scale_up, []);
}

#[test]
fn a_request_for_devices_waits_until_they_are_published() {
    let claims = json!({"spec": {"devices": requests([exactly(2)])}});
    let mut template = pod_template("worker", 0);
    template["template"]["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
    let objects = vec![
        class(),
        json!({"kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": claims}),
        template,
        request("job", ATOMIC, 3),
    ];
    let gpu = device_group("gpu", 8, "a100");
    let first = Answer::to(&planning_input(&objects, vec![gpu.clone(), group("plain", 16)]), serving());
    assert_eq!(scale_up_deltas(&first.plan), [("gpu", 1)]);

    let with_node = |node: &[Value]| {
        let input = planning_input(&[&objects[..], node].concat(), vec![with_members(gpu.clone(), &["a"])]);
        Answer::to(&input, serving()).conditions("job")
    };
    assert_eq!(with_node(&[node("a", 16, YOUNG)]), ["Provisioned=False WaitingForNodes"]);
    assert_eq!(with_node(&device_node("a", 8)), ["Provisioned=True CapacityIsFound"]);
}

#[test]
fn a_request_does_not_wait_for_a_dead_node_that_its_pods_tolerate() {
    let mut template = pod_template("worker", 3);
    template["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let mut dead = node("a", 4, OLD);
    dead["status"]["conditions"][0]["status"] = json!("Unknown");
    let answer = answer(&["a"], &[template, dead, request("job", ATOMIC, 1)]);
    assert_eq!(scale_up_deltas(&answer.plan), [("web", 1)]);
}

#[test]
fn older_requests_that_use_up_a_rounds_simulated_pods_do_not_hold_up_a_small_one() {
    let mut objects: Vec<Value> = (0..5).map(|number| request(&format!("large-{number}"), CHECK, 20_000)).collect();
    objects.push(request("small", ATOMIC, 1));
    let answer = answer(&[], &objects);
    assert_eq!(answer.conditions("small"), ["Provisioned=False WaitingForNodes"]);
    assert_eq!(answer.conditions("large-4"), ["Provisioned=False FailedToCheckCapacity"]);
}
