//! CapacityBuffers: their size, the nodes that they buy and keep, and how they yield to real pods.

use crate::device_objects::{exactly, requests};
use crate::objects::*;
use crate::planning_input;
use crate::requests::{Answer, pod_template, request};
use bellows_model::UnremovableReason::{NeededAsTarget, NoPlaceToMove};
use bellows_model::{BufferStatus, NodeGroup, Plan, ProvisioningRequest, ReservationState};
use bellows_plan::{BatchOptions, Options, PlanningInput, estimate};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

pub fn buffering() -> Options {
    let batch = BatchOptions {
        controls_buffers: true,
        injects_buffers: true,
        serves_requests: true,
        ..BatchOptions::default()
    };
    Options { batch, ..Options::default() }
}

fn buffer_with(spec: Value) -> Value {
    json!({"kind": "CapacityBuffer", "metadata": {"name": "spare", "creationTimestamp": OLD}, "spec": spec})
}

/// The buffer `spare` and its template.
pub fn buffer(replicas: u32, cores: u32) -> Vec<Value> {
    vec![buffer_with(json!({"podTemplateRef": {"name": "chunk"}, "replicas": replicas})), pod_template("chunk", cores)]
}

/// The group `web` has these four-core nodes.
fn cluster(nodes: &[&str], objects: &[Vec<Value>]) -> PlanningInput {
    let all: Vec<Value> = nodes.iter().map(|name| node(name, 4, OLD)).chain(objects.concat()).collect();
    planning_input(&all, vec![with_members(group("web", 4), nodes)])
}

fn plan(nodes: &[&str], objects: &[Vec<Value>]) -> Plan {
    Answer::to(&cluster(nodes, objects), buffering()).plan
}

fn replica_set(name: &str, replicas: u32, cores: u32, annotations: Value) -> Value {
    let owners = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop", "controller": true}]);
    let spec = json!({"replicas": replicas, "template": pod_template(name, cores)["template"]});
    json!({"kind": "ReplicaSet", "metadata": {"name": name, "ownerReferences": owners, "annotations": annotations}, "spec": spec})
}

fn of_deployment(mut spec: Value) -> Vec<Value> {
    spec["scalableRef"] = json!({"apiGroup": "apps", "kind": "Deployment", "name": "shop"});
    vec![buffer_with(spec)]
}

#[test]
fn a_buffer_buys_nodes_yields_to_real_pods_and_refills() {
    let empty = Answer::to(&cluster(&[], &[buffer(4, 2)]), buffering());
    assert_eq!(scale_up_deltas(&empty.plan), [("web", 2)]);
    let conditions = [
        "ReadyForProvisioning=True AttributesSetSuccessfully",
        "LimitedByQuotas=False ResourceQuotasAllocated",
        "Provisioning=True FakePodsInjected",
    ];
    assert_eq!(empty.conditions("spare"), conditions);
    let strategy = Some("buffer.x-k8s.io/active-capacity".into());
    let status =
        BufferStatus { strategy, template: Some("chunk".into()), template_generation: Some(4), replicas: Some(4) };
    assert_eq!(empty.updates[0].buffer, Some(status));

    let full = plan(&["a", "b"], &[buffer(4, 2)]);
    assert_eq!(
        (full.scale_up.len(), full.scale_down.len(), full.capacity_buffers[0].state),
        (0, 0, ReservationState::Ready)
    );

    let used = plan(&["a", "b"], &[buffer(4, 2), pods("web", 2, 2)]);
    assert!(used.waiting.len() == 2 && used.waiting.iter().all(|entry| entry.node.is_some()));
    assert_eq!(scale_up_deltas(&used), [("web", 1)]);

    let check = vec![request("job", ProvisioningRequest::CHECK_CAPACITY, 2), pod_template("worker", 4)];
    let taken = plan(&["a", "b"], &[buffer(4, 2), check]);
    assert_eq!(
        (taken.provisioning_requests[0].state, taken.capacity_buffers[0].upcoming),
        (ReservationState::Ready, 4)
    );
}

#[test]
fn a_buffer_that_is_too_large_gets_what_there_is_and_is_no_pending_pod() {
    let mut input = cluster(&[], &[buffer(4, 3), pods("web", 1, 3)]);
    input.fleet.groups[0].max_size = 3;
    let plan = Answer::to(&input, buffering()).plan;
    let entry = &plan.capacity_buffers[0];
    assert_eq!((entry.state, entry.upcoming, plan.unschedulable.len()), (ReservationState::NoRoom, 2, 0));
    assert!(
        entry.message.ends_with("no room for 2: group web: the group is at its maximum size of 3"),
        "{}",
        entry.message
    );
}

#[test]
fn a_node_goes_only_if_the_buffer_fits_without_it_and_no_simulated_pod_is_evicted() {
    for consolidates in [false, true] {
        let mut options = buffering();
        options.consolidation.enabled = consolidates;
        let objects = |cores| [buffer(1, cores), running("web", 1, 1, "a"), running("api", 1, 1, "b")];
        let small = Answer::to(&cluster(&["a", "b"], &objects(2)), options.clone()).plan;
        assert_eq!(Vec::from_iter(small.scale_down.iter().map(|entry| entry.moves.len())), [1]);
        let large = Answer::to(&cluster(&["a", "b"], &objects(3)), options).plan;
        assert!(
            large.scale_down.is_empty()
                && large.kept.iter().all(|kept| matches!(kept.code, NeededAsTarget | NoPlaceToMove))
        );
    }
}

#[test]
fn buffers_keep_the_packing_that_their_nodes_were_bought_for() {
    // First fit, largest first, needs a third node for 5 + 3 + 2 and 4 + 3 + 3.
    let mut objects = Vec::new();
    for (cores, replicas) in [(5, 1), (4, 1), (3, 3), (2, 1)] {
        let name = format!("of-{cores}");
        let mut buffer = buffer_with(json!({"podTemplateRef": {"name": name}, "replicas": replicas}));
        buffer["metadata"]["name"] = json!(name);
        objects.extend([buffer, pod_template(&name, cores)]);
    }
    let options = Arc::new(buffering());
    let first = estimate(&planning_input(&objects, vec![group("web", 10)]), &options);
    assert_eq!(first.launches()[0].delta, 2);

    let mut expected = first.expected;
    for created in [YOUNG, OLD, OLD] {
        let objects = [objects.clone(), vec![node("a", 10, created), node("b", 10, created)]].concat();
        let input = planning_input(&objects, vec![with_members(group("web", 10), &["a", "b"])]);
        let later = estimate(&PlanningInput { expected, ..input }, &options);
        assert_eq!(later.launches(), []);
        expected = later.expected;
    }
}

#[test]
fn a_node_with_headroom_gets_the_soft_taint_only_while_pods_are_to_move() {
    let steered = |cores| {
        let objects = [buffer(1, 4), running("web", 1, cores, "a"), running("api", 1, cores, "b")];
        Vec::from_iter(crate::decide(&cluster(&["a", "b", "c"], &objects), &buffering()).steered)
    };
    assert_eq!(steered(1), ["c"]);
    assert!(steered(3).is_empty());
}

#[test]
fn a_node_with_headroom_keeps_the_soft_taint_while_an_emptied_node_still_drains() {
    // The pod of `b` has been evicted, and its successor does not exist yet.
    let mut input = cluster(&["a", "b", "c"], &[buffer(1, 4), running("web", 1, 1, "a")]);
    input.fleet.draining.insert("b".into());
    assert_eq!(Vec::from_iter(crate::decide(&input, &buffering()).steered), ["c"]);
}

#[test]
fn a_node_with_headroom_is_still_replaced() {
    let mut spread_out = buffer(1, 1);
    let term = json!({"labelSelector": {"matchLabels": {"app": "chunk"}}, "topologyKey": "kubernetes.io/hostname"});
    spread_out[1]["template"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let input = cluster(&["a"], &[spread_out, running("web", 1, 1, "a")]);
    let mut options = buffering();
    options.maintenance.max_node_age = Some(Duration::from_hours(1));
    let expired = Answer::to(&input, options).plan;
    assert_eq!((added_groups(&expired), expired.replace[0].moves.len()), (vec!["web"], 1));

    for live in [false, true] {
        let priced = |group: NodeGroup, price| NodeGroup { price_per_hour: Some(price), ..group };
        let mut input = PlanningInput { live, ..input.clone() };
        input.fleet.groups = vec![
            priced(with_members(group("web", 4), &["a"]), 1.0),
            priced(group("two", 2), 0.15),
            priced(group("one", 1), 0.1),
        ];
        let mut options = buffering();
        options.consolidation.enabled = true;
        let plan = Answer::to(&input, options).plan;
        assert!(matches!(added_groups(&plan)[..], ["two"] | ["one", "one"]), "{:?}", plan.replace);
    }
}

#[test]
fn a_drain_that_has_begun_takes_the_buffers_room() {
    let mut input = cluster(&["a", "b"], &[buffer(1, 3), running("web", 1, 1, "a"), running("api", 1, 1, "b")]);
    input.fleet.draining.insert("a".into());
    let plan = Answer::to(&input, buffering()).plan;
    assert_eq!(Vec::from_iter(plan.scale_down.iter().map(|entry| entry.node.as_str())), ["a"]);
}

#[test]
fn no_real_pod_is_moved_next_to_a_simulated_one_for_its_affinity() {
    let mut cache = running("cache", 1, 1, "a");
    let term = json!({"labelSelector": {"matchLabels": {"app": "chunk"}}, "topologyKey": "kubernetes.io/hostname"});
    cache[0]["spec"]["affinity"] = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let mut fixed = running("fixed", 2, 1, "b");
    fixed[0]["metadata"]["ownerReferences"] = json!([]);
    let plan = plan(&["a", "b"], &[buffer(1, 1), cache, fixed]);
    assert_eq!((plan.capacity_buffers[0].ready.get("b"), plan.scale_down.len()), (Some(&1), 0));
}

#[test]
fn the_size_is_the_larger_of_replicas_and_percentage_within_the_limits() {
    let workload = [vec![replica_set("shop-1", 10, 2, json!({}))], running("shop-1", 10, 2, "a")].concat();
    for (spec, size) in [
        (json!({"percentage": 21}), 3),
        (json!({"percentage": 21, "replicas": 5}), 5),
        (json!({"percentage": 90, "replicas": 5}), 9),
        (json!({"replicas": 5, "limits": {"cpu": 9, "memory": "24Gi"}}), 3),
        (json!({"limits": {"cpu": 9, "nvidia.com/gpu": 1}}), 4),
        (json!({"replicas": 0}), 0),
    ] {
        let answer = Answer::to(&cluster(&["a"], &[workload.clone(), of_deployment(spec.clone())]), buffering());
        assert_eq!(
            (answer.plan.capacity_buffers[0].pods, answer.updates[0].buffer.as_ref().unwrap().replicas),
            (size, Some(size)),
            "{spec}"
        );
    }
    for objects in [
        [workload, of_deployment(json!({}))].concat(),
        of_deployment(json!({"replicas": 1})),
        buffer(1, 1)[..1].to_vec(),
    ] {
        let answer = Answer::to(&cluster(&["a"], &[objects]), buffering());
        assert_eq!(answer.conditions("spare")[0], "ReadyForProvisioning=False FailedToSetAttributes");
        assert_eq!(answer.plan.capacity_buffers[0].state, ReservationState::Invalid);
    }
}

#[test]
fn a_deployment_at_zero_gives_the_template_of_its_current_replica_set() {
    let at_zero = |name, cores, revision: &str, desired: &str| {
        let annotations = json!({"deployment.kubernetes.io/revision": revision, "deployment.kubernetes.io/desired-replicas": desired});
        replica_set(name, 0, cores, annotations)
    };
    let sets = vec![at_zero("shop-a", 1, "8", "5"), at_zero("shop-b", 3, "10", "0"), at_zero("shop-c", 1, "9", "0")];
    assert_eq!(scale_up_deltas(&plan(&[], &[sets, of_deployment(json!({"replicas": 2}))])), [("web", 2)]);
}

#[test]
fn a_further_replica_of_a_stateful_set_gets_a_volume_of_its_own() {
    let mut objects = stateful(1, EBS, "WaitForFirstConsumer");
    objects[1]["spec"]["nodeName"] = json!("a");
    let reference = json!({"apiGroup": "apps", "kind": "StatefulSet", "name": "db"});
    objects.extend([csi_node("a", Some(2)), buffer_with(json!({"scalableRef": reference, "replicas": 3}))]);
    let entry = &plan(&["a"], &[objects]).capacity_buffers[0];
    assert_eq!((entry.ready_pods(), entry.upcoming), (1, 2));
}

#[test]
fn quotas_are_shared_out_among_buffers_oldest_first() {
    let quota = |name: &str, spec: Value| {
        let status = json!({"used": {"requests.cpu": "1500m", "pods": 1}});
        json!({"kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec, "status": status})
    };
    let high = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    let quotas = vec![
        quota("cpu", json!({"hard": {"requests.cpu": 12, "requests.storage": 0, "services": 0}})),
        quota("high", json!({"hard": {"pods": 1}, "scopeSelector": high})),
        quota("idle", json!({"hard": {"pods": 1}, "scopes": ["BestEffort"]})),
    ];
    let mut newer = buffer(3, 2);
    newer[0]["metadata"] = json!({"name": "newer", "creationTimestamp": YOUNG});
    let answer = Answer::to(&cluster(&[], &[buffer(3, 2), newer, quotas.clone()]), buffering());
    assert_eq!(Vec::from_iter(answer.plan.capacity_buffers.iter().map(|entry| entry.pods)), [2, 3]);
    assert_eq!(answer.conditions("newer")[1], "LimitedByQuotas=True ResourceQuotasAllocated");

    let mut of_class = buffer(3, 2);
    of_class[1]["template"]["spec"]["priorityClassName"] = json!("high");
    assert_eq!(
        Answer::to(&cluster(&[], &[of_class, quotas]), buffering()).conditions("spare")[2],
        "Provisioning=False BufferIsEmpty"
    );
}

#[test]
fn a_quota_on_devices_cuts_a_buffer_whose_pods_have_claims() {
    let mut objects = buffer(4, 1);
    objects[1]["template"]["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "two"}]);
    let spec = json!({"spec": {"devices": requests([exactly(2)])}});
    objects.push(json!({"kind": "ResourceClaimTemplate", "metadata": {"name": "two"}, "spec": spec}));
    let entry = "gpu.deviceclass.resource.k8s.io/devices";
    let (spec, status) = (json!({"hard": {entry: 13}}), json!({"used": {entry: 10}}));
    objects.push(json!({"kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec, "status": status}));
    assert_eq!(plan(&[], &[objects]).capacity_buffers[0].pods, 1);
}

#[test]
fn each_switch_does_its_own_half() {
    let under = |controls_buffers, injects_buffers, objects: &Vec<Value>| {
        let batch = BatchOptions { controls_buffers, injects_buffers, ..BatchOptions::default() };
        Answer::to(&cluster(&[], std::slice::from_ref(objects)), Options { batch, ..Options::default() })
    };
    let mut objects = buffer(1, 3);
    let controlled = under(true, false, &objects);
    assert_eq!((controlled.plan.scale_up.len(), controlled.conditions("spare").len()), (0, 2));
    assert_eq!(under(false, true, &objects).conditions("spare"), ["Provisioning=False NotReadyForProvisioning"]);

    objects[0]["status"] = json!({"podTemplateRef": {"name": "chunk"}, "replicas": 2});
    let injected = under(false, true, &objects);
    assert_eq!((scale_up_deltas(&injected.plan), &injected.updates[0].buffer), (vec![("web", 2)], &None));
    objects[0]["status"]["conditions"] = json!(injected.updates[0].conditions);
    assert_eq!(under(false, true, &objects).updates, []);

    objects[0]["spec"]["provisioningStrategy"] = json!("other.example/standby");
    let foreign = under(true, true, &objects);
    assert_eq!((foreign.plan.scale_up, foreign.updates), (vec![], vec![]));
}

#[test]
fn a_huge_buffer_is_cut_to_what_a_round_simulates() {
    let mut input = cluster(&[], &[buffer(u32::MAX, 8)]);
    input.fleet.groups[0].max_size = 1;
    let entry = &Answer::to(&input, buffering()).plan.capacity_buffers[0];
    assert!(entry.pods == 20_000 && entry.message.contains("at most 20000"), "{}", entry.message);
}
