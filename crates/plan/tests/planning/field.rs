//! Failures that operators meet, as far as one plan or two can show them.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::*;
use bellows_plan::{DrainPriorityConfig, Options, PlanningInput, PodOverride, estimate};
use serde_json::{Value, json};
use std::sync::Arc;

fn plan(objects: &[Value], groups: &[NodeGroup]) -> Plan {
    decide(&planning_input(objects, groups.into()), &Options::default()).plan
}

fn running(app: &str, node: &str, change: impl Fn(&mut Value)) -> Value {
    let mut pod = pods(app, 1, 1).remove(0);
    pod["spec"]["nodeName"] = json!(node);
    change(&mut pod);
    pod
}

fn kept<'a>(plan: &'a Plan, node: &str) -> (UnremovableReason, &'a str) {
    let entry = plan.kept.iter().find(|entry| entry.node == node).unwrap();
    (entry.code, &entry.message)
}

/// One idle member with a pod, and an unmanaged node with free capacity for it.
fn one_candidate(pod: impl Fn(&mut Value), more: &[Value], options: &Options) -> Plan {
    let objects = [&[node("a", 4, OLD), node("other", 4, OLD), running("web", "a", pod)], more].concat();
    decide(&planning_input(&objects, vec![with_members(group("web", 4), &["a"])]), options).plan
}

#[test]
fn a_grace_period_that_would_be_cut_gives_a_warning() {
    let slow = |pod: &mut Value| pod["spec"]["terminationGracePeriodSeconds"] = json!(3600);
    assert_eq!(
        one_candidate(slow, &[], &Options::default()).warnings,
        ["pod default/web-0 asks for 3600s to stop, and its eviction will give it 600s"]
    );
    let mut options = Options::default();
    options.scale_down.bands = DrainPriorityConfig([(-5, 7200), (1000, 20)].into());
    assert!(one_candidate(slow, &[], &options).warnings.is_empty());
}

#[test]
fn a_longest_grace_period_of_zero_is_no_limit() {
    let input = planning_input(
        &[running("web", "a", |pod| pod["spec"]["terminationGracePeriodSeconds"] = json!(3600))],
        vec![],
    );
    let pod = &input.snapshot.pods_on("a")[0];
    for bands in [DrainPriorityConfig::single(0), DrainPriorityConfig([(-5, 0), (1000, 20)].into())] {
        assert_eq!(bands.of(pod).1, 3600);
    }
}

#[test]
fn the_pod_and_budget_that_pin_a_node_are_named() {
    let budget = json!({"kind": "PodDisruptionBudget", "metadata": {"name": "only"}, "spec": {"selector": {}}});
    let plan = one_candidate(|_| {}, &[budget], &Options::default());
    assert_eq!(
        kept(&plan, "a").1,
        "pod default/web-0 is under budget default/only, which allows 0 disruptions; the drain takes 1"
    );
}

#[test]
fn an_overfilled_node_is_reported_and_new_ones_are_planned_by_the_lowest_limit() {
    let mut objects = stateful(6, EBS, "WaitForFirstConsumer");
    for pod in objects.iter_mut().filter(|object| object["kind"] == "Pod").take(2) {
        pod["spec"]["nodeName"] = json!("a");
        pod["status"] = json!({"phase": "Pending"});
    }
    objects.push(
        json!({"kind": "VolumeAttachment", "metadata": {"name": "v"}, "spec": {"attacher": EBS, "nodeName": "a"}}),
    );
    objects.extend([node("a", 4, OLD), csi_node("a", Some(1)), node("b", 4, OLD), csi_node("b", Some(2))]);
    let plan = plan(&objects, &[with_members(group("db", 4), &["a", "b"])]);
    assert_eq!(
        plan.warnings,
        ["pod default/db-0 may be stuck: node a has pods with 2 volumes of ebs.csi.aws.com, and attaches 1"]
    );
    assert_eq!(scale_up_deltas(&plan), [("db", 2)]);
}

#[test]
fn a_wrong_label_or_an_unforeseen_taint_is_waited_out_and_then_learned() {
    let mut promising = group("web", 4);
    promising.template.labels = [("disk", "ssd")].into_iter().collect();
    let mut pod = pods("web", 1, 1).remove(0);
    pod["spec"]["nodeSelector"] = json!({"disk": "ssd"});
    pod["status"] = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
    let unlabelled = node("a", 4, YOUNG);
    let mut tainted = node("a", 4, YOUNG);
    tainted["metadata"]["labels"]["disk"] = json!("ssd");
    tainted["spec"] = json!({"taints": [{"key": "odd", "effect": "NoSchedule"}]});

    for (member, code, mismatch) in [
        (unlabelled, UnschedulableReason::NodeAffinity, "no label disk"),
        (tainted, UnschedulableReason::Taint, "the taint odd:NoSchedule"),
    ] {
        let mut live = PlanningInput {
            live: true,
            ..planning_input(&[pod.clone(), member], vec![with_members(promising.clone(), &["a"])])
        };
        assert_eq!(decide(&live, &Options::default()).plan.waiting.len(), 1);
        live.now = after(live.now, std::time::Duration::from_mins(3));
        let memory = estimate(&live, &Arc::default()).memory;
        let at_zero = PlanningInput {
            live: true,
            memory,
            now: live.now,
            ..planning_input(std::slice::from_ref(&pod), vec![promising.clone()])
        };
        for plan in [live, at_zero].map(|input| decide(&input, &Options::default()).plan) {
            assert_eq!(refusals(&plan), [code]);
            assert!(plan.warnings[0].starts_with(&format!("node a came with {mismatch}")), "{:?}", plan.warnings);
        }
    }
}

#[test]
fn a_pod_override_outranks_the_simulation() {
    let with = |cores, pod_override| {
        let mut input =
            planning_input(&[pods("web", 1, cores), vec![node("other", 2, OLD)]].concat(), vec![group("web", 4)]);
        input.treatments.insert(ObjectKey::new("default", "web-0"), pod_override);
        decide(&input, &Options::default()).plan
    };
    assert_eq!(scale_up_deltas(&with(1, PodOverride::NewNodeOnly)), [("web", 1)]);
    assert_eq!(refusals(&with(3, PodOverride::NoMoreNodes("why".into()))), [UnschedulableReason::NodesDidNotHelp]);
}

#[test]
fn a_group_whose_launches_failed_gets_one_instance() {
    let mut input = planning_input(&pods("web", 3, 4), vec![group("broken", 4), group("other", 8)]);
    input.fleet.on_trial.insert("broken".into());
    assert_eq!(scale_up_deltas(&decide(&input, &Options::default()).plan), [("broken", 1), ("other", 1)]);
}

#[test]
fn a_node_that_only_protected_jobs_keep_gets_the_soft_taint() {
    let protected = |kind: &'static str| {
        move |pod: &mut Value| {
            pod["metadata"]["ownerReferences"][0]["kind"] = json!(kind);
            pod["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
        }
    };
    let mut objects: Vec<Value> = ["a", "b", "c"].map(|name| node(name, 4, OLD)).into();
    objects.extend([
        running("server", "a", protected("ReplicaSet")),
        running("one", "b", protected("Job")),
        running("two", "c", protected("Job")),
    ]);
    let soft_tainted =
        decide(&planning_input(&objects, vec![with_members(group("batch", 4), &["a", "b", "c"])]), &Options::default())
            .steered;
    assert_eq!(Vec::from_iter(soft_tainted), ["b"]);
}

#[test]
fn a_sibling_counts_only_while_the_scheduler_has_said_nothing_of_it() {
    for (status, nodes) in [
        (json!({}), 6),
        (json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]}), 6),
        (json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingSkipped"}]}), 1),
    ] {
        let mut queued = refused("job", 6, 4);
        for sibling in &mut queued[1..] {
            sibling["status"] = status.clone();
        }
        let live = PlanningInput { live: true, ..planning_input(&queued, vec![group("batch", 4)]) };
        assert_eq!(scale_up_deltas(&decide(&live, &Options::default()).plan), [("batch", nodes)], "{status}");
    }
}

#[test]
fn a_pod_that_is_preempting_gets_its_siblings_no_node() {
    let mut objects = refused("job", 3, 4);
    objects[0]["status"]["nominatedNodeName"] = json!("a");
    for sibling in &mut objects[1..] {
        sibling["status"] = json!({});
    }
    objects.push(node("a", 4, "2020-01-01T00:00:00Z"));
    let live = PlanningInput { live: true, ..planning_input(&objects, vec![group("batch", 4)]) };
    assert_eq!(scale_up_deltas(&decide(&live, &Options::default()).plan), []);
}

#[test]
fn gpu_totals_and_scheduler_names_limit_a_scale_up() {
    let mut training = pods("train", 3, 4);
    let mut gpus = group("gpu", 4);
    gpus.template.allocatable.as_mut().unwrap().set("nvidia.com/gpu", 2);
    gpus.template.labels = [(keys::ACCELERATOR, "t4")].into_iter().collect();
    training[0]["spec"]["schedulerName"] = json!("volcano");
    let options = Options {
        gpu_total: vec![("t4".into(), 0..=3)],
        allowed_schedulers: vec!["default-scheduler".into()],
        ..Options::default()
    };
    let plan = decide(&planning_input(&training, vec![gpus.clone()]), &options).plan;
    assert_eq!(
        (scale_up_deltas(&plan), refusals(&plan)),
        (vec![("gpu", 1)], vec![UnschedulableReason::OtherScheduler, UnschedulableReason::ClusterLimit])
    );

    let live = PlanningInput { live: true, ..planning_input(&training, vec![gpus]) };
    let bypassed = Options { bypassed_schedulers: vec!["volcano".into()], ..Options::default() };
    assert_eq!(scale_up_deltas(&decide(&live, &bypassed).plan), [("gpu", 1)]);

    let not_from_zero = Options { scale_up_from_zero: false, ..Options::default() };
    assert_eq!(scale_up_deltas(&decide(&PlanningInput { live: false, ..live }, &not_from_zero).plan), []);
}

#[test]
fn a_groups_own_options_outrank_the_flags() {
    let options = GroupOptions { utilization_threshold: Some(0.2), ..GroupOptions::default() };
    let objects = [node("a", 4, OLD), node("other", 4, OLD), running("web", "a", |_| {})];
    assert_eq!(
        kept(&plan(&objects, &[NodeGroup { options, ..with_members(group("web", 4), &["a"]) }]), "a").0,
        UnremovableReason::Utilization
    );
}

#[test]
fn a_group_is_created_only_for_pods_that_none_suits_and_deleted_once_empty() {
    let empty = NodeGroup { origin: Origin::Autoprovisioned, ..group("bellows-auto-old", 1) };
    let mut input = planning_input(&[pods("small", 1, 4), pods("large", 2, 8)].concat(), vec![group("web", 4), empty]);
    input.fleet.terms.machine_types = [("l", 8), ("xl", 32)]
        .map(|(name, cores)| MachineType {
            name: name.into(),
            template: group("", cores).template,
            ..Default::default()
        })
        .into();
    let plan = decide(&input, &Options { max_autoprovisioned_groups: Some(2), ..Options::default() }).plan;
    let created: Vec<_> = plan
        .scale_up
        .iter()
        .map(|entry| (entry.create.as_ref().map(|spec| spec.machine_type.as_str()), entry.delta))
        .collect();
    assert_eq!((created, &plan.delete_groups[..]), (vec![(Some("l"), 2), (None, 1)], &["bellows-auto-old".into()][..]));
}
