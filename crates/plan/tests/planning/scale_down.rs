//! Disruption budgets, drains that are under way, and explanations of why a node stays.

use crate::objects::{OLD, group, node, pods, with_members};
use crate::{decide, planning_input};
use bellows_model::UnremovableReason::{
    ClusterLimit, Disabled, DisruptionBudget, LocalStorage, MinSize, NoPlaceToMove, NotReplicated, NotSafeToEvict,
    Utilization,
};
use bellows_model::{Kind, LimitReached, Object, ObjectKey, Plan, UnremovableReason, keys};
use bellows_plan::{
    NodeFindings, Options, PlanningInput, PlanningOutput, Removal, UnneededNodes, drain_progress, estimate,
    validate_removal,
};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// A ready pod of the ReplicaSet `web`, with a tenth of a core.
fn pod(name: &str, node: &str) -> Value {
    let owners = json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "uid": name, "labels": {"app": "web"}, "ownerReferences": owners},
        "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "100m"}}}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn requesting(mut pod: Value, cpu: &str, memory: &str) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": cpu, "memory": memory});
    pod
}

fn expendable(mut pod: Value) -> Value {
    pod["spec"]["priority"] = json!(-100);
    pod
}

fn ownerless(mut pod: Value) -> Value {
    pod["metadata"]["ownerReferences"] = json!([]);
    pod["metadata"]["annotations"] = json!({SAFE_TO_EVICT: "true"});
    pod
}

/// The budget `web`, which covers every pod.
fn budget(allowed: u32) -> Value {
    json!({
        "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"selector": {}}, "status": {"disruptionsAllowed": allowed},
    })
}

fn tainted(mut node: Value) -> Value {
    node["spec"] = json!({"taints": [{"key": keys::DELETION_TAINT, "effect": "NoSchedule"}]});
    node
}

/// The members `a` and `b` and the unmanaged node `spare`, of four cores each. `objects` may replace them.
fn cluster(objects: &[Value]) -> PlanningInput {
    let nodes = [node("a", 4, OLD), node("b", 4, OLD), node("spare", 4, OLD)];
    planning_input(&[&nodes, objects].concat(), vec![with_members(group("web", 4), &["a", "b"])])
}

fn output_for(input: &PlanningInput) -> PlanningOutput {
    decide(input, &Options::default())
}

fn removed(plan: &Plan) -> Vec<&str> {
    plan.scale_down.iter().map(|entry| entry.node.as_str()).collect()
}

fn kept<'a>(plan: &'a Plan, node: &str) -> (UnremovableReason, &'a str) {
    let entry = plan.kept.iter().find(|entry| entry.node == node).unwrap();
    (entry.code, &entry.message)
}

fn explain(input: &PlanningInput, options: Options, node: &str) -> NodeFindings {
    let estimate = estimate(input, &Arc::new(options));
    let (output, mut diagnostics) = estimate.plan_scale_down_with_diagnostics(&UnneededNodes::default());
    diagnostics.node(node, &output.plan).unwrap()
}

fn codes(findings: &NodeFindings) -> Vec<UnremovableReason> {
    findings.blockers.iter().map(|blocker| blocker.code).collect()
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

#[test]
fn a_budget_that_allows_one_disruption_keeps_no_node() {
    let output = output_for(&cluster(&[budget(1), pod("a-1", "a"), pod("a-2", "a"), pod("b-1", "b"), pod("b-2", "b")]));
    assert_eq!(removed(&output.plan), ["a", "b"]);
    assert_eq!(output.removals[0].budgets, BTreeMap::from([(key("a-1"), key("web")), (key("a-2"), key("web"))]));
}

#[test]
fn a_budget_that_allows_none_keeps_its_nodes_unless_it_is_refilling() {
    let mut input = cluster(&[budget(0), pod("a-1", "a"), pod("b-1", "b"), pod("b-2", "b")]);
    let plan = output_for(&input).plan;
    assert_eq!([kept(&plan, "a").0, kept(&plan, "b").0], [DisruptionBudget; 2]);

    input.fleet.refilling_budgets.insert(key("web"));
    assert_eq!(removed(&output_for(&input).plan), ["a", "b"]);
}

#[test]
fn pods_that_may_get_no_replacement_use_a_budget_up() {
    for unreplaced in [expendable, ownerless] {
        let plan = |allowed, second: &Value| {
            output_for(&cluster(&[budget(allowed), unreplaced(pod("a-1", "a")), second.clone()])).plan
        };
        // The second pod needs a disruption to be left after the first, whether or not it is replaced itself.
        for second in [pod("b-1", "b"), unreplaced(pod("b-1", "b"))] {
            let tight = plan(1, &second);
            assert_eq!(removed(&tight), ["a"]);
            let message = "pod default/b-1 is under budget default/web, which allows 1 disruption; the drain takes 1, \
                           and other removals use 1; expendable and ownerless pods do not refill it";
            assert_eq!(kept(&tight, "b"), (DisruptionBudget, message));
            assert_eq!(removed(&plan(2, &second)), ["a", "b"]);
        }
    }
}

#[test]
fn a_pod_whose_controller_is_gone_uses_a_budget_up() {
    let mut options = Options::default();
    options.scale_down.skip_custom_controllers = false;
    let removed_with = |replica_set: &str| {
        let controller = json!({"kind": "ReplicaSet", "metadata": {"name": replica_set}, "spec": {"replicas": 2}});
        decide(&cluster(&[budget(1), controller, pod("a-1", "a"), pod("b-1", "b")]), &options).plan.scale_down.len()
    };
    assert_eq!(removed_with("web"), 2);
    assert_eq!(removed_with("another"), 1);
}

#[test]
fn drains_conflict_over_placement_and_not_over_a_budget() {
    let conflict = |first: Value, second: Value| {
        let output = output_for(&cluster(&[budget(1), first, second]));
        assert_eq!(removed(&output.plan), ["a", "b"]);
        assert_eq!(output.graph.conflict("a", "b"), output.graph.conflict("b", "a"));
        assert!(!output.graph.conflict("a", "spare"));
        output.graph.conflict("a", "b")
    };
    let spread = |mut pod: Value, workload: &str| {
        pod["metadata"]["ownerReferences"][0]["name"] = json!(workload);
        pod["spec"]["topologySpreadConstraints"] = json!([{
            "topologyKey": keys::ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        }]);
        pod
    };
    let with_port = |mut pod: Value, port: u16| {
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": port, "hostPort": port}]);
        pod
    };
    assert!(!conflict(pod("a-1", "a"), pod("b-1", "b")));
    assert!(conflict(spread(pod("a-1", "a"), "web"), spread(pod("b-1", "b"), "web")));
    assert!(!conflict(spread(pod("a-1", "a"), "web"), spread(pod("b-1", "b"), "api")));
    assert!(conflict(with_port(pod("a-1", "a"), 80), with_port(pod("b-1", "b"), 81)));
    assert!(!conflict(with_port(pod("a-1", "a"), 80), pod("b-1", "b")));
}

#[test]
fn a_draining_node_goes_on_until_its_pods_no_longer_fit() {
    let plan_with_others_at = |cpu: &str| {
        let mut input = cluster(&[
            budget(0),
            tainted(node("a", 4, OLD)),
            requesting(pod("a-1", "a"), "1", "0"),
            requesting(pod("b-1", "b"), cpu, "0"),
            requesting(pod("spare-1", "spare"), cpu, "0"),
        ]);
        input.fleet.draining.insert("a".into());
        output_for(&input).plan
    };
    assert_eq!(removed(&plan_with_others_at("3")), ["a"]);
    assert_eq!(kept(&plan_with_others_at("3500m"), "a"), (NoPlaceToMove, "pod default/a-1 fits on no node that stays"));
}

#[test]
fn a_cluster_minimum_that_keeps_a_node_is_reported_by_its_type() {
    let plan = decide(&cluster(&[]), &Options { cores_total: 8..=100, ..Options::default() }).plan;
    assert_eq!(kept(&plan, "b"), (ClusterLimit, "the cluster would fall below the minimum --cores-total of 8"));
    assert_eq!(plan.limits_reached, BTreeSet::from([LimitReached::MinCores]));
    assert!(output_for(&cluster(&[])).plan.limits_reached.is_empty());
}

/// First fit in order of size puts `cpu-heavy` on `t1`, the only node that `mem-heavy` fits.
#[test]
fn an_explanation_finds_the_moves_that_the_planner_would() {
    let mut small = node("t2", 2, OLD);
    small["status"]["allocatable"]["memory"] = json!("2Gi");
    let objects = [
        node("src", 4, OLD),
        node("t1", 2, OLD),
        small,
        requesting(pod("cpu-heavy", "src"), "2", "1Gi"),
        requesting(pod("mem-heavy", "src"), "1", "6Gi"),
    ];
    let input = planning_input(&objects, vec![with_members(group("web", 4), &["src"])]);
    let findings = explain(&input, Options::default(), "src");
    assert_eq!(codes(&findings), [Utilization]);

    let mut lenient = Options::default();
    lenient.scale_down.utilization_threshold = 0.9;
    assert_eq!(findings.moves.len(), 2);
    assert_eq!(findings.moves, decide(&input, &lenient).plan.scale_down[0].moves);
}

#[test]
fn an_explanation_lists_every_blocker_and_the_plan_gives_the_first() {
    let mut stubborn = requesting(ownerless(pod("a-1", "a")), "3", "0");
    stubborn["metadata"]["annotations"][SAFE_TO_EVICT] = json!("false");
    stubborn["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    stubborn["spec"]["nodeSelector"] = json!({keys::HOSTNAME: "a"});
    let mut input = cluster(&[budget(0), stubborn]);
    input.fleet.groups[0].min_size = 2;
    let mut options = Options { cores_total: 12..=100, ..Options::default() };
    options.scale_down.enabled = false;

    let findings = explain(&input, options.clone(), "a");
    assert_eq!(
        codes(&findings),
        [
            Disabled,
            Utilization,
            MinSize,
            ClusterLimit,
            NotSafeToEvict,
            NotReplicated,
            LocalStorage,
            DisruptionBudget,
            NoPlaceToMove
        ]
    );
    assert_eq!(kept(&decide(&input, &options).plan, "a"), (Disabled, findings.blockers[0].message.as_str()));
}

/// The removals of `a` and `b`, which have one pod each.
fn planned_removals() -> Vec<Removal> {
    output_for(&cluster(&[pod("a-1", "a"), pod("b-1", "b")])).removals
}

/// That cluster once both nodes are tainted, with `changes` on top.
fn during_drains(changes: &[Value]) -> PlanningInput {
    let objects = [tainted(node("a", 4, OLD)), tainted(node("b", 4, OLD)), pod("a-1", "a"), pod("b-1", "b")];
    cluster(&[&objects, changes].concat())
}

fn bound_local_volume(topology_key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": topology_key, "operator": "In", "values": [value]}]});
    json!({
        "kind": "PersistentVolume", "metadata": {"name": "disk"}, "status": {"phase": "Bound"},
        "spec": {"claimRef": {"namespace": "default", "name": "data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
    })
}

#[test]
fn one_validator_judges_each_drain_and_polling_sees_only_the_node() {
    let mut protected = pod("a-1", "a");
    protected["metadata"]["annotations"] = json!({SAFE_TO_EVICT: "false"});
    let mut nominee = pod("pending", "");
    nominee["spec"]["nodeName"] = Value::Null;
    nominee["status"] = json!({"phase": "Pending", "nominatedNodeName": "a"});
    let mut opted_out = tainted(node("a", 4, OLD));
    opted_out["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"});
    let mut recreated = tainted(node("a", 4, OLD));
    recreated["metadata"]["uid"] = json!("another");

    let seen_by_polling = [
        (recreated, "the Node is gone"),
        (node("a", 4, OLD), "someone removed its taint"),
        (opted_out, "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled"),
        (pod("newcomer", "a"), "pod default/newcomer has landed on it"),
    ];
    let seen_by_validation = [
        (nominee, "pod default/pending is being bound to it: it nominates the node"),
        (bound_local_volume(keys::HOSTNAME, "a"), "its local volume disk is bound to claim default/data"),
        (protected, "pod default/a-1 is marked safe-to-evict=false"),
    ];
    let removals = planned_removals();
    let options = Options::default();
    for (cases, is_seen_by_polling) in [(&seen_by_polling[..], true), (&seen_by_validation[..], false)] {
        for (change, reason) in cases {
            // A budget that is used up stops no drain.
            let input = during_drains(&[change.clone(), budget(0)]);
            let validate = |removal: &Removal| validate_removal(&input.snapshot, removal, &options, input.now);
            assert_eq!(validate(&removals[0]).unwrap_err(), *reason);
            assert_eq!(validate(&removals[1]).unwrap().pods[0].key, key("b-1"));
            let progress = drain_progress(&input.snapshot, &removals[0], input.now);
            assert_eq!(progress.err().as_deref(), is_seen_by_polling.then_some(*reason));
        }
    }
}

#[test]
fn validation_finds_a_volume_by_a_per_node_key_that_only_the_plan_knew() {
    let mut labelled = tainted(node("a", 4, OLD));
    labelled["metadata"]["labels"]["example.com/shelf"] = json!("7");
    let input = during_drains(&[labelled, bound_local_volume("example.com/shelf", "7")]);
    let validate = |removal: &Removal| validate_removal(&input.snapshot, removal, &Options::default(), input.now);
    let mut removal = planned_removals().remove(0);
    assert!(validate(&removal).is_ok());
    Arc::make_mut(&mut removal.per_node_keys).insert("example.com/shelf".into());
    assert_eq!(validate(&removal).unwrap_err(), "its local volume disk is bound to claim default/data");
}

#[test]
fn only_a_new_sign_of_a_binding_is_evidence() {
    let mut nominee = pod("pending", "");
    nominee["spec"]["nodeName"] = Value::Null;
    nominee["status"] = json!({"phase": "Pending", "nominatedNodeName": "a"});
    let mut same_name = pod("a-1", "a");
    same_name["metadata"]["uid"] = json!("another");
    let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data", "annotations": {keys::SELECTED_NODE: "a"}}});
    let removals = planned_removals();
    for (manifest, evidence) in [
        (pod("newcomer", "a"), "pod default/newcomer has landed on it"),
        (same_name, "pod default/a-1 has landed on it"),
        (nominee, "pod default/pending nominated it"),
        (claim, "claim default/data selected it"),
        (bound_local_volume(keys::HOSTNAME, "a"), "its volume disk was reserved for claim default/data"),
    ] {
        let kind = Kind::named(manifest["kind"].as_str().unwrap()).unwrap();
        let update: Object = bellows_decode::decode(kind, manifest.to_string().as_bytes()).unwrap().unwrap();
        let before = during_drains(&[]).snapshot;
        assert_eq!(removals[0].binding_evidence(&update, &before).as_deref(), Some(evidence));
        assert_eq!(removals[1].binding_evidence(&update, &before), None);
        assert_eq!(removals[0].binding_evidence(&update, &during_drains(&[manifest]).snapshot), None);
    }
}

#[test]
fn a_removal_is_stored_under_fixed_names() {
    let removal = output_for(&cluster(&[budget(1), pod("a-1", "a"), pod("b-1", "b")])).removals.remove(0);
    let stored = json!({
        "node": "a", "uid": "", "group": "web", "ready": true, "wait": null,
        "pods": {"default/a-1": "a-1"}, "workloads": ["default/web"], "budgets": {"default/a-1": "default/web"},
        "ephemeralVolumes": [], "perNodeKeys": [keys::HOSTNAME],
    });
    assert_eq!(json!(removal), stored);
    assert_eq!(serde_json::from_value::<Removal>(stored).unwrap(), removal);
    assert_eq!(json!(planned_removals()[0]).get("budgets"), None);
}

#[test]
fn the_holders_of_a_replicated_volume_go_one_at_a_time_and_never_the_last() {
    let mut replicated = bound_local_volume(keys::HOSTNAME, "a");
    replicated["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] =
        json!(["a", "b", "c"]);
    let plan_with = |holders: &[&str]| {
        let mut objects = vec![replicated.clone()];
        objects.extend(holders.iter().map(|name| node(name, 4, OLD)));
        output_for(&planning_input(&objects, vec![with_members(group("web", 4), holders)])).plan
    };
    let plan = plan_with(&["a", "b", "c"]);
    assert_eq!(removed(&plan), ["a"]);
    assert_eq!(
        kept(&plan, "c").1,
        "it holds a replica of the volume of claim default/data, and so does node a, which goes first"
    );
    assert_eq!(removed(&plan_with(&["b", "c"])), ["b"]);
    assert_eq!(kept(&plan_with(&["c"]), "c").0, UnremovableReason::LocalVolume);

    let mut broken = node("b", 4, OLD);
    broken["status"]["conditions"][0]["status"] = json!("False");
    let objects = [replicated.clone(), node("a", 4, OLD), broken.clone()];
    let plan = output_for(&planning_input(&objects, vec![with_members(group("web", 4), &["a"])])).plan;
    assert!(kept(&plan, "a").1.ends_with("no other node with one is ready"));

    let objects = [replicated.clone(), node("a", 4, OLD), tainted(node("b", 4, OLD))];
    let mut input = planning_input(&objects, vec![with_members(group("web", 4), &["a", "b"])]);
    input.fleet.draining.insert("b".into());
    assert_eq!(kept(&output_for(&input).plan, "a").0, UnremovableReason::LocalVolume);

    // The other holder is in no group, as after its instance has been deleted, and its Node is still ready.
    let mut deleted = node("b", 4, OLD);
    deleted["metadata"]["deletionTimestamp"] = json!(OLD);
    let input_with = |a: Value, b: &Value| {
        planning_input(&[replicated.clone(), a, b.clone()], vec![with_members(group("web", 4), &["a"])])
    };
    let healthy = node("b", 4, OLD);
    let removal = output_for(&input_with(node("a", 4, OLD), &healthy)).removals.remove(0);
    let validate = |b: &Value| {
        let input = input_with(tainted(node("a", 4, OLD)), b);
        validate_removal(&input.snapshot, &removal, &Options::default(), input.now).map(drop)
    };
    assert_eq!(validate(&healthy), Ok(()));
    for going in [deleted, tainted(node("b", 4, OLD))] {
        let plan = output_for(&input_with(node("a", 4, OLD), &going)).plan;
        assert!(kept(&plan, "a").1.ends_with("node b, which goes first"));
        assert!(validate(&going).unwrap_err().ends_with("node b, which goes first"));
    }
    let mut starting = node("b", 4, OLD);
    starting["spec"]["taints"] =
        json!([{"key": "startup-taint.cluster-autoscaler.kubernetes.io/disks", "effect": "NoSchedule"}]);
    for unready in [broken, starting] {
        let plan = output_for(&input_with(node("a", 4, OLD), &unready)).plan;
        assert!(kept(&plan, "a").1.ends_with("no other node with one is ready"));
        assert!(validate(&unready).unwrap_err().ends_with("no other node with one is ready"));
    }
}

#[test]
fn a_drain_in_a_group_that_cannot_be_read_keeps_its_room_from_other_removals() {
    let moved = |name: &str, node: &str| requesting(pod(name, node), "1500m", "1Gi");
    let nodes = [tainted(node("a", 4, OLD)), node("b", 4, OLD), node("spare", 2, OLD)];
    let objects = [nodes.as_slice(), &[moved("a-1", "a"), moved("b-1", "b")]].concat();
    let mut groups = vec![with_members(group("unreadable", 4), &["a"]), with_members(group("web", 4), &["b"])];
    groups[0].read_failure = Some("throttled".into());
    let mut input = planning_input(&objects, groups);
    input.fleet.draining.insert("a".into());
    assert_eq!(removed(&output_for(&input).plan), ["a"]);
}

#[test]
fn a_pending_pod_keeps_the_cheaper_of_two_empty_nodes() {
    for (cheap, costly) in [("a", "b"), ("b", "a")] {
        let objects = [vec![node("a", 4, OLD), node("b", 4, OLD)], pods("web", 1, 1)].concat();
        let mut groups = vec![with_members(group("cheap", 4), &[cheap]), with_members(group("costly", 4), &[costly])];
        (groups[0].price_per_hour, groups[1].price_per_hour) = (Some(0.1), Some(0.8));
        assert_eq!(removed(&output_for(&planning_input(&objects, groups)).plan), [costly]);
    }
}

#[test]
fn a_moved_pod_preempts_expendable_pods_only_where_it_may_and_they_are_not_protected() {
    let is_removed = |moved: &Value, filler: &Value| {
        let objects = [node("a", 4, OLD), node("spare", 4, OLD), moved.clone(), filler.clone()];
        removed(&output_for(&planning_input(&objects, vec![with_members(group("web", 4), &["a"])])).plan) == ["a"]
    };
    let moved = pod("a-1", "a");
    let filler = expendable(requesting(pod("filler", "spare"), "4", "1Gi"));
    assert!(is_removed(&moved, &filler));

    let mut never_preempts = moved.clone();
    never_preempts["spec"]["preemptionPolicy"] = json!("Never");
    assert!(!is_removed(&never_preempts, &filler));

    let mut protected = filler.clone();
    protected["metadata"]["annotations"] = json!({SAFE_TO_EVICT: "false"});
    assert!(!is_removed(&moved, &protected));

    let mut ordinary = filler;
    ordinary["spec"]["priority"] = json!(-5);
    assert!(!is_removed(&moved, &ordinary));
}

#[test]
fn a_daemon_set_pod_that_would_come_back_with_a_new_claim_is_not_evicted() {
    let evicted_daemons = |tolerations: Value| {
        let mut daemon = pod("agent", "a");
        daemon["metadata"]["ownerReferences"][0]["kind"] = json!("DaemonSet");
        daemon["spec"]["tolerations"] = tolerations;
        daemon["spec"]["volumes"] = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]);
        let input = during_drains(&[daemon]);
        drain_progress(&input.snapshot, &planned_removals()[0], input.now).unwrap().daemons.len()
    };
    assert_eq!(evicted_daemons(json!([])), 1);
    assert_eq!(evicted_daemons(json!([{"operator": "Exists"}])), 0);
}

#[test]
fn a_shadow_takes_a_deletion_taint_for_the_other_autoscalers_drain() {
    let busy = requesting(pod("a-1", "a"), "3", "1Gi");
    let mut input = cluster(&[tainted(node("a", 4, OLD)), busy]);
    let plan = output_for(&input).plan;
    assert_eq!((kept(&plan, "a").0, plan.removals_by_other.len()), (Utilization, 0));

    input.fleet.has_other_autoscaler = true;
    let plan = output_for(&input).plan;
    assert_eq!(plan.removals_by_other, BTreeSet::from(["a".into()]));
    assert_eq!((plan.scale_down[0].node.as_str(), &plan.scale_down[0].moves[0].pod), ("a", &key("a-1")));
}

#[test]
fn a_shadow_does_not_call_a_node_unmanaged_that_the_cloud_may_have_yet_to_list() {
    let mut input = cluster(&[node("new", 4, "2026-01-01T11:59:55Z")]);
    assert_eq!(kept(&output_for(&input).plan, "new").0, UnremovableReason::NotManaged);

    input.fleet.has_other_autoscaler = true;
    let plan = output_for(&input).plan;
    assert_eq!(kept(&plan, "new").0, UnremovableReason::Starting);
    assert_eq!(kept(&plan, "spare").0, UnremovableReason::NotManaged);
}
