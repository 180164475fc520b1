//! Groups with `zeroOrMaxNodeScaling`.

use crate::decide;
use crate::gangs::{Form, at_most, live, nodes_for};
use crate::objects::*;
use bellows_model::UnremovableReason::{Disabled, NoPlaceToMove, Utilization, ZeroOrMax};
use bellows_model::{DueAction, NodeGroup, Plan, UnremovableReason, UnschedulableReason};
use bellows_plan::{Expander, Options};
use serde_json::{Value, json};
use std::time::Duration;

pub fn whole(max_size: u32, name: &str) -> NodeGroup {
    let mut group = NodeGroup { price_per_hour: Some(1.0), ..at_most(max_size, name) };
    group.options.zero_or_max = true;
    group
}

fn plan(objects: &[Value], groups: &[NodeGroup], options: &Options) -> Plan {
    decide(&live(objects, groups), options).plan
}

#[test]
fn one_pod_takes_the_group_to_its_maximum_in_one_launch() {
    let plan = plan(&refused("job", 1, 4), &[whole(4, "slice")], &Options::default());
    assert_eq!((scale_up_deltas(&plan), nodes_for(&plan, "slice")), (vec![("slice", 4)], 4));
}

#[test]
fn it_does_not_grow_at_all_if_a_limit_forbids_its_maximum() {
    let under = |limit: u32, objects: &[Value]| {
        let groups = [whole(4, "slice"), at_most(9, "small")].map(|mut group| {
            group.template.labels = [("pool", group.name.as_str())].into_iter().collect();
            group
        });
        plan(objects, &groups, &Options { max_nodes_total: Some(limit), ..Options::default() })
    };
    let in_pool = |pool: &str, count: u32| {
        let mut pods = refused(pool, count, 4);
        for pod in &mut pods {
            pod["spec"]["nodeSelector"] = json!({"pool": pool});
        }
        pods
    };
    assert_eq!(refusals(&under(3, &in_pool("slice", 1))), [UnschedulableReason::ClusterLimit]);
    assert_eq!(scale_up_deltas(&under(4, &in_pool("slice", 1))), [("slice", 4)]);
    let both = under(5, &[in_pool("slice", 2), in_pool("small", 2)].concat());
    assert!(both.scale_up.iter().map(|entry| entry.delta).sum::<u32>() <= 5);
    assert!(both.scale_up.iter().all(|entry| entry.node_group == "small" || entry.delta == 4));
}

#[test]
fn its_empty_nodes_count_in_the_cost_and_it_is_never_balanced() {
    let by_price = Options { expanders: vec![Expander::Price], ..Options::default() };
    let groups = [whole(4, "slice"), NodeGroup { price_per_hour: Some(1.5), ..group("single", 4) }];
    assert_eq!(scale_up_deltas(&plan(&refused("job", 1, 4), &groups, &by_price)), [("single", 1)]);
    assert_eq!(scale_up_deltas(&plan(&refused("job", 3, 4), &groups, &by_price)), [("slice", 4)]);

    let balanced = crate::choices::balancing();
    let slices = [whole(4, "slice-1"), whole(4, "slice-2"), whole(4, "slice-3")];
    assert_eq!(scale_up_deltas(&plan(&refused("job", 3, 4), &slices, &balanced)), [("slice-1", 4)]);
    let gangs = [Form::Volcano.gang("x", 4, 4), Form::Volcano.gang("y", 4, 4), Form::Volcano.gang("z", 9, 9)].concat();
    assert_eq!(scale_up_deltas(&plan(&gangs, &slices, &balanced)), [("slice-1", 4), ("slice-2", 4)]);
}

#[test]
fn on_trial_it_grows_whole_and_while_it_shrinks_it_does_not_grow() {
    let mut input = live(&refused("job", 1, 4), &[whole(4, "slice")]);
    input.fleet.on_trial.insert("slice".into());
    assert_eq!(scale_up_deltas(&decide(&input, &Options::default()).plan), [("slice", 4)]);
    input.fleet.groups[0].lingering = 1;
    assert_eq!(scale_up_deltas(&decide(&input, &Options::default()).plan), []);
}

/// The slice has three nodes. The node `other` has room for one core, and stays.
fn shrink(on_slice: Vec<Value>, options: &Options) -> Plan {
    let nodes = ["s-1", "s-2", "s-3", "other"].map(|name| node(name, 4, OLD)).into();
    let objects = [nodes, running("base", 1, 3, "other"), on_slice].concat();
    plan(&objects, &[with_members(whole(3, "slice"), &["s-1", "s-2", "s-3"])], options)
}

fn codes_of_slice(plan: &Plan) -> Vec<UnremovableReason> {
    plan.kept.iter().filter(|kept| kept.node != "other").map(|kept| kept.code).collect()
}

#[test]
fn it_shrinks_only_if_every_node_can_go() {
    let options = Options::default();
    assert_eq!(shrink(Vec::new(), &options).scale_down.len(), 3);
    assert_eq!(shrink(running("x", 1, 1, "s-2"), &options).scale_down.len(), 3);
    assert_eq!(codes_of_slice(&shrink(running("x", 1, 4, "s-2"), &options)), [ZeroOrMax, Utilization, ZeroOrMax]);
    assert_eq!(codes_of_slice(&shrink(running("x", 1, 2, "s-2"), &options)), [ZeroOrMax, NoPlaceToMove, ZeroOrMax]);
    let mut opted_out = node("s-1", 4, OLD);
    opted_out["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"});
    assert_eq!(codes_of_slice(&shrink(vec![opted_out], &options)), [Disabled, ZeroOrMax, ZeroOrMax]);
}

#[test]
fn consolidation_and_maintenance_do_not_split_it_either() {
    let mut consolidating = Options::default();
    consolidating.consolidation.enabled = true;
    assert_eq!(shrink(Vec::new(), &consolidating).scale_down.len(), 3);
    let in_use = shrink(running("x", 1, 2, "s-2"), &consolidating);
    assert_eq!((in_use.scale_down.len(), in_use.replace.len()), (0, 0));

    let mut expiring = Options::default();
    expiring.maintenance.max_node_age = Some(Duration::from_hours(24));
    let old = shrink(running("x", 1, 4, "s-2"), &expiring);
    assert_eq!(old.due.iter().map(|due| due.action).collect::<Vec<_>>(), [DueAction::Blocked; 3]);
    assert_eq!((old.scale_down.len(), old.replace.len()), (0, 0));
    assert_eq!(shrink(Vec::new(), &expiring).scale_down.len(), 3);
}

#[test]
fn consolidation_replaces_none_of_its_nodes_by_cheaper_ones() {
    let names = ["s-1", "s-2", "s-3"];
    let objects: Vec<Value> =
        names.iter().flat_map(|name| [vec![node(name, 4, OLD)], running(name, 1, 3, name)].concat()).collect();
    let groups =
        [with_members(whole(3, "slice"), &names), NodeGroup { price_per_hour: Some(0.1), ..group("cheap", 4) }];
    let mut options = Options::default();
    options.consolidation.enabled = true;
    let plan = plan(&objects, &groups, &options);
    assert_eq!((plan.scale_down.len(), plan.replace.len()), (0, 0));
}
