//! What is bought for gangs, and which nodes they keep.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::UnschedulableReason::{
    GangIncomplete, GroupAtMax, InsufficientResources, NodeAffinity, TemplateUnknown,
};
use bellows_model::{DueAction, Kind, NodeGroup, Object, Plan, Store, UnremovableReason, Warning, keys};
use bellows_plan::{Options, PlanningInput, estimate};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Workload,
    Native,
    Coscheduling,
    Volcano,
}

const FORMS: [Form; 4] = [Form::Workload, Form::Native, Form::Coscheduling, Form::Volcano];

impl Form {
    pub fn object(self, name: &str, minimum: u32) -> Value {
        let policy = json!({"gang": {"minCount": minimum}});
        let (api_version, kind, spec) = match self {
            Self::Workload => {
                ("scheduling.k8s.io/v1alpha1", "Workload", json!({"podGroups": [{"name": "all", "policy": policy}]}))
            }
            Self::Native => ("scheduling.k8s.io/v1beta1", "PodGroup", json!({"schedulingPolicy": policy})),
            Self::Coscheduling => ("scheduling.x-k8s.io/v1alpha1", "PodGroup", json!({"minMember": minimum})),
            Self::Volcano => ("scheduling.volcano.sh/v1beta1", "PodGroup", json!({"minMember": minimum})),
        };
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    }

    pub fn members(self, name: &str, mut pods: Vec<Value>) -> Vec<Value> {
        for pod in &mut pods {
            match self {
                Self::Workload => pod["spec"]["workloadRef"] = json!({"name": name, "podGroup": "all"}),
                Self::Native => pod["spec"]["schedulingGroup"] = json!({"podGroupName": name}),
                Self::Coscheduling => pod["metadata"]["labels"][keys::COSCHEDULING_POD_GROUP] = json!(name),
                Self::Volcano => pod["metadata"]["annotations"][keys::VOLCANO_POD_GROUP] = json!(name),
            }
        }
        pods
    }

    /// The group's object comes first. Each of its pods fills a node of four cores, and has been refused.
    pub fn gang(self, name: &str, minimum: u32, pods: u32) -> Vec<Value> {
        [vec![self.object(name, minimum)], self.members(name, refused(name, pods, 4))].concat()
    }
}

pub fn at_most(max_size: u32, name: &str) -> NodeGroup {
    NodeGroup { max_size, ..group(name, 4) }
}

pub fn live(objects: &[Value], groups: &[NodeGroup]) -> PlanningInput {
    PlanningInput { live: true, ..planning_input(objects, groups.into()) }
}

fn plan(objects: &[Value], groups: &[NodeGroup]) -> Plan {
    decide(&live(objects, groups), &Options::default()).plan
}

/// How many new nodes are launched together for the pod group of this name.
pub fn nodes_for(plan: &Plan, name: &str) -> usize {
    let nodes = plan.scale_up.iter().flat_map(|scale_up| &scale_up.nodes);
    nodes.filter(|node| node.atomic_sets.iter().any(|set| set.key.name.split('/').next() == Some(name))).count()
}

fn with_priority(mut objects: Vec<Value>, priority: i32) -> Vec<Value> {
    for pod in objects.iter_mut().filter(|object| object["kind"] == "Pod") {
        pod["spec"]["priority"] = json!(priority);
    }
    objects
}

#[test]
fn a_gang_gets_nodes_only_if_its_minimum_can_be_placed() {
    for form in FORMS {
        let gang = form.gang("train", 8, 8);
        let short = plan(&gang, &[at_most(6, "a")]);
        assert_eq!((scale_up_deltas(&short), refusals(&short)), (vec![], vec![GroupAtMax; 8]), "{form:?}");
        assert!(
            short.unschedulable[0].reasons[0].message.contains("needs room for 8 pods at once, and 6 would get it")
        );

        let enough = plan(&gang, &[at_most(6, "a"), at_most(2, "b")]);
        assert_eq!((scale_up_deltas(&enough), nodes_for(&enough, "train")), (vec![("a", 6), ("b", 2)], 8), "{form:?}");
    }
}

#[test]
fn a_gang_with_too_few_pods_waits() {
    for form in FORMS {
        let mut gang = form.gang("train", 8, 8);
        gang[1]["spec"]["schedulingGates"] = json!([{"name": "hold"}]);
        let plan = plan(&gang, &[group("a", 4)]);
        assert_eq!((scale_up_deltas(&plan), refusals(&plan)), (vec![], vec![GangIncomplete; 7]), "{form:?}");
    }
}

#[test]
fn members_beyond_the_minimum_are_ordinary_pods_once_that_is_placed() {
    let gang = Form::Volcano.gang("train", 4, 8);
    let some = plan(&gang, &[at_most(6, "a")]);
    assert_eq!((scale_up_deltas(&some), nodes_for(&some, "train"), refusals(&some).len()), (vec![("a", 6)], 4, 2));
    let none = plan(&gang, &[at_most(3, "a")]);
    assert_eq!((scale_up_deltas(&none), refusals(&none).len()), (vec![], 8));
}

#[test]
fn the_minimum_is_made_up_of_members_that_fit() {
    let mut misfit = refused("a-misfit", 1, 1);
    misfit[0]["spec"]["nodeSelector"] = json!({"no": "node"});
    let objects = [Form::Coscheduling.gang("train", 3, 3), Form::Coscheduling.members("train", misfit)].concat();
    let plan = plan(&objects, &[group("a", 4)]);
    assert_eq!((scale_up_deltas(&plan), refusals(&plan)), (vec![("a", 3)], vec![NodeAffinity]));
}

#[test]
fn bound_members_count_and_so_do_those_that_volcano_saw_succeed() {
    let bound = Form::Volcano.members("train", running("old", 2, 2, "a-1"));
    let mut objects = [Form::Volcano.gang("train", 5, 2), bound, vec![node("a-1", 4, OLD)]].concat();
    let groups = [with_members(at_most(3, "a"), &["a-1"])];
    assert_eq!(refusals(&plan(&objects, &groups)), [GangIncomplete; 2]);
    objects[0]["status"] = json!({"succeeded": 1});
    assert_eq!(nodes_for(&plan(&objects, &groups), "train"), 2);
}

#[test]
fn each_volcano_task_gets_its_own_minimum() {
    let of_task = |task: &str, count: u32, cores: u32| {
        let mut pods = Form::Volcano.members("train", refused(task, count, cores));
        for pod in &mut pods {
            pod["metadata"]["labels"][keys::VOLCANO_TASK] = json!(task);
        }
        pods
    };
    let mut object = Form::Volcano.object("train", 3);
    object["spec"]["minTaskMember"] = json!({"master": 1, "worker": 2});
    let with_master = |master: Vec<Value>| {
        plan(&[vec![object.clone()], master, of_task("worker", 6, 3)].concat(), &[at_most(3, "a")])
    };

    let whole = with_master(of_task("master", 1, 4));
    assert!(whole.scale_up[0].nodes.iter().any(|node| node.pods[0].name == "master-0"));
    assert_eq!((nodes_for(&whole, "train"), refusals(&whole).len()), (3, 4));
    assert_eq!(refusals(&with_master(of_task("master", 1, 64))), [InsufficientResources; 7]);
    assert_eq!(refusals(&with_master(Vec::new())), [GangIncomplete; 6]);
}

#[test]
fn each_replica_of_a_workloads_pod_group_is_a_gang_of_its_own() {
    let mut objects = Form::Workload.gang("serve", 2, 4);
    for (index, pod) in objects[1..].iter_mut().enumerate() {
        pod["spec"]["workloadRef"]["podGroupReplicaKey"] = json!(format!("r{}", index / 2));
    }
    let plan = plan(&objects, &[at_most(3, "a")]);
    assert_eq!((scale_up_deltas(&plan), refusals(&plan).len()), (vec![("a", 2)], 2));
}

#[test]
fn a_member_marked_schedulable_keeps_its_room_and_none_is_disputed() {
    let mut objects = [Form::Volcano.gang("train", 4, 4), vec![node("a-1", 4, OLD), node("a-2", 4, OLD)]].concat();
    objects[4]["status"]["conditions"][0]["reason"] = json!("Schedulable");
    let input = live(&objects, &[with_members(group("a", 4), &["a-1", "a-2"])]);
    assert_eq!(estimate(&input, &Arc::default()).doubted, []);
    let plan = decide(&input, &Options::default()).plan;
    assert_eq!((scale_up_deltas(&plan), plan.waiting.len(), plan.scale_down.len()), (vec![("a", 2)], 2, 0));
}

#[test]
fn a_group_of_one_is_no_gang() {
    let plan = plan(&Form::Volcano.gang("web", 1, 4), &[at_most(2, "a")]);
    assert_eq!((scale_up_deltas(&plan), nodes_for(&plan, "web")), (vec![("a", 2)], 0));
}

#[test]
fn gangs_and_other_pods_compete_by_priority() {
    let with_priorities = |gang: i32, other: i32| {
        let objects =
            [with_priority(Form::Native.gang("train", 4, 4), gang), with_priority(refused("web", 2, 4), other)];
        let plan = plan(&objects.concat(), &[at_most(5, "a")]);
        (plan.scale_up[0].delta, nodes_for(&plan, "train"))
    };
    assert_eq!([with_priorities(1, 0), with_priorities(0, 0), with_priorities(0, 1)], [(5, 4), (2, 0), (2, 0)]);
}

#[test]
fn of_hundreds_of_gangs_as_many_get_nodes_as_fit_whole() {
    let objects: Vec<Value> = (0..300).flat_map(|index| Form::Volcano.gang(&format!("g{index:03}"), 4, 4)).collect();
    let plan = plan(&objects, &[at_most(403, "a")]);
    assert_eq!((scale_up_deltas(&plan), plan.unschedulable.len()), (vec![("a", 400)], 800));
    assert_eq!((nodes_for(&plan, "g099"), nodes_for(&plan, "g100")), (4, 0));
}

#[test]
fn upcoming_nodes_serve_each_gang_once_while_another_cannot_be_placed() {
    let mut objects = Form::Volcano.gang("a-too-large", 20, 20);
    objects.extend(["b", "c", "d"].into_iter().flat_map(|name| Form::Volcano.gang(name, 3, 3)));
    let plan = plan(&objects, &[NodeGroup { target_size: 9, ..at_most(15, "a") }]);
    assert_eq!((scale_up_deltas(&plan), plan.waiting.len()), (vec![], 9));
}

#[test]
fn no_single_node_is_tried_for_a_gang() {
    let gang = Form::Native.gang("train", 4, 4);
    let unknown = NodeGroup { template: Default::default(), ..group("a", 4) };
    let unsized_plan = plan(&gang, &[unknown]);
    assert_eq!((scale_up_deltas(&unsized_plan), refusals(&unsized_plan)), (vec![], vec![TemplateUnknown; 4]));

    let mut on_trial = live(&gang, &[group("a", 4)]);
    on_trial.fleet.on_trial.insert("a".into());
    assert_eq!(scale_up_deltas(&decide(&on_trial, &Options::default()).plan), [("a", 4)]);
    on_trial.fleet.groups[0].target_size = 1;
    assert_eq!(scale_up_deltas(&decide(&on_trial, &Options::default()).plan), [], "another trial is under way");
}

fn in_one_zone(minimum: u32, pods: u32) -> Vec<Value> {
    let mut gang = Form::Native.gang("train", minimum, pods);
    gang[0]["spec"]["schedulingConstraints"] = json!({"topology": [{"key": keys::ZONE}]});
    gang
}

fn in_zone(zone: &str, max_size: u32) -> NodeGroup {
    NodeGroup { zones: vec![zone.into()], ..at_most(max_size, zone) }
}

#[test]
fn a_topology_constraint_keeps_all_members_in_one_domain() {
    let groups = [in_zone("zone-a", 3), in_zone("zone-b", 4), in_zone("zone-c", 5)];
    assert_eq!(scale_up_deltas(&plan(&in_one_zone(4, 4), &groups)), [("zone-b", 4)]);
    assert_eq!(scale_up_deltas(&plan(&in_one_zone(2, 7), &groups)), [("zone-c", 5)]);
    let too_large = plan(&in_one_zone(6, 6), &groups);
    assert_eq!(scale_up_deltas(&too_large), []);
    assert!(
        too_large.unschedulable[0].reasons[0].message.contains("5 would get it in topology.kubernetes.io/zone=zone-c")
    );
}

#[test]
fn the_domain_is_that_of_bound_members_or_of_upcoming_nodes() {
    let groups = [in_zone("zone-0", 9), with_members(in_zone("zone-a", 9), &["a-1"])];
    let bound = Form::Native.members("train", running("old", 1, 4, "a-1"));
    let objects = [in_one_zone(4, 3), bound, vec![node("a-1", 4, OLD)]].concat();
    assert_eq!(scale_up_deltas(&plan(&objects, &groups)), [("zone-a", 3)]);

    let groups = [in_zone("zone-a", 9), NodeGroup { target_size: 4, ..in_zone("zone-b", 9) }];
    let plan = plan(&in_one_zone(4, 4), &groups);
    assert_eq!((scale_up_deltas(&plan), plan.waiting.len()), (vec![], 4));
}

#[test]
fn a_group_whose_cloud_picks_the_zone_cannot_promise_a_domain() {
    let mut spanning = NodeGroup { zones: vec!["zone-a".into(), "zone-b".into()], ..group("a", 16) };
    assert_eq!(refusals(&plan(&in_one_zone(4, 4), &[spanning.clone()])), [NodeAffinity; 4]);
    spanning.zone_is_choosable = true;
    let plan = plan(&in_one_zone(8, 8), &[spanning]);
    let zones: Vec<_> = plan.scale_up[0].nodes.iter().map(|node| node.zone.as_deref()).collect();
    assert_eq!(zones, [Some("zone-a"); 2]);
}

fn without_kind(mut input: PlanningInput, kind: Kind) -> PlanningInput {
    let mut store = Store::from(&input.snapshot);
    store.apply(Object::Unavailable(kind));
    input.snapshot = store.snapshot().clone();
    input
}

#[test]
fn a_missing_group_buys_nothing_and_an_unreadable_kind_switches_gangs_off() {
    let members = Form::Volcano.members("train", refused("train", 4, 4));
    let input = live(&members, &[at_most(2, "a")]);
    assert_eq!(refusals(&decide(&input, &Options::default()).plan), [GangIncomplete; 4]);

    let from_files = PlanningInput { live: false, ..input.clone() };
    for input in [without_kind(input, Kind::VolcanoPodGroup), from_files] {
        let plan = decide(&input, &Options::default()).plan;
        assert_eq!(scale_up_deltas(&plan), [("a", 2)]);
        assert!(matches!(plan.typed_warnings[..], [Warning::PodGroupsUnknown { .. }]));
    }
}

/// Two nodes with one small member each, so that either node's pod fits on the other.
fn running_pair(form: Form, pod_group: Option<Value>) -> (Vec<Value>, [NodeGroup; 1]) {
    let members = form.members("train", [running("x", 1, 1, "a-1"), running("y", 1, 1, "a-2")].concat());
    let objects = [members, vec![node("a-1", 4, OLD), node("a-2", 4, OLD)], Vec::from_iter(pod_group)].concat();
    (objects, [NodeGroup { price_per_hour: Some(1.0), ..with_members(group("a", 4), &["a-1", "a-2"]) }])
}

fn kept_for_gangs(plan: &Plan) -> usize {
    plan.kept.iter().filter(|kept| kept.code == UnremovableReason::Gang).count()
}

#[test]
fn neither_scale_down_nor_consolidation_breaks_a_running_gang() {
    let mut consolidating = Options::default();
    consolidating.consolidation.enabled = true;
    for (form, options) in
        FORMS.into_iter().flat_map(|form| [(form, Options::default()), (form, consolidating.clone())])
    {
        let kept_with = |pod_group: Option<Value>| {
            let (objects, groups) = running_pair(form, pod_group);
            let plan = decide(&live(&objects, &groups), &options).plan;
            (kept_for_gangs(&plan), plan.scale_down.len())
        };
        assert_eq!(kept_with(Some(form.object("train", 2))), (2, 0), "{form:?}");
        assert_eq!(kept_with(None), (2, 0), "{form:?} without its object");
        assert_eq!(kept_with(Some(form.object("train", 1))), (0, 1), "{form:?} with a minimum of one");
    }
}

#[test]
fn a_group_that_is_disrupted_only_whole_keeps_its_nodes_without_a_minimum() {
    for (mode, kept) in [(json!("PodGroup"), 2), (json!({"all": {}}), 2), (json!("Pod"), 0), (json!({"single": {}}), 0)]
    {
        let mut object = Form::Native.object("train", 0);
        object["spec"] = json!({"schedulingPolicy": {"basic": {}}, "disruptionMode": mode});
        let (objects, groups) = running_pair(Form::Native, Some(object));
        assert_eq!(kept_for_gangs(&plan(&objects, &groups)), kept, "{mode}");
    }
}

#[test]
fn safe_to_evict_frees_a_pod_only_if_its_group_is_unknown() {
    for (pod_group, kept) in [(Some(Form::Volcano.object("train", 2)), 2), (None, 0)] {
        let (mut objects, groups) = running_pair(Form::Volcano, pod_group);
        for pod in &mut objects[..2] {
            pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] = json!("true");
        }
        assert_eq!(kept_for_gangs(&plan(&objects, &groups)), kept);
    }
}

#[test]
fn maintenance_waits_for_a_gang_and_a_node_that_is_down_does_not() {
    let (mut objects, groups) = running_pair(Form::Volcano, Some(Form::Volcano.object("train", 2)));
    let mut options = Options::default();
    options.maintenance.max_node_age = Some(Duration::from_hours(24));
    let due = decide(&live(&objects, &groups), &options).plan.due;
    assert_eq!(due.iter().map(|due| due.action).collect::<Vec<_>>(), [DueAction::Blocked; 2]);

    objects[2]["status"]["conditions"][0]["status"] = json!("Unknown");
    let plan = plan(&objects, &groups);
    assert_eq!((plan.scale_down[0].node.as_str(), kept_for_gangs(&plan)), ("a-1", 1));
}
