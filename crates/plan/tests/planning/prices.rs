//! What a plan says that the cluster costs, and what it says keeps idle nodes.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::{NodeGroup, Plan, Prices};
use bellows_plan::Options;
use serde_json::{Value, json};

fn priced(name: &str, cores: i64, price: f64, members: &[&str]) -> NodeGroup {
    NodeGroup { price_per_hour: Some(price), ..with_members(group(name, cores), members) }
}

fn plan(objects: &[Vec<Value>], groups: &[NodeGroup]) -> Plan {
    decide(&planning_input(&objects.concat(), groups.into()), &Options::default()).plan
}

fn prices(objects: &[Vec<Value>], groups: &[NodeGroup]) -> Prices {
    plan(objects, groups).prices.unwrap()
}

/// Each row as "price blocker: nodes".
fn rows(objects: &[Vec<Value>], groups: &[NodeGroup]) -> Vec<String> {
    let blockers = prices(objects, groups).blockers;
    blockers.iter().map(|cost| format!("{} {}: {}", cost.price(), cost.blocker, cost.nodes.join(" "))).collect()
}

fn nodes(names: &[&str], cores: u32) -> Vec<Value> {
    names.iter().map(|name| node(name, cores, OLD)).collect()
}

/// One running pod of `app`, named after its node.
fn pod(app: &str, cores: u32, node: &str) -> Vec<Value> {
    let mut pods = running(app, 1, cores, node);
    pods[0]["metadata"]["name"] = json!(format!("{app}-{node}"));
    pods[0]["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    pods
}

fn pinned(app: &str, cores: u32, node: &str) -> Vec<Value> {
    let mut pods = pod(app, cores, node);
    pods[0]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    pods
}

/// A budget that allows no disruption.
fn budget(app: &str) -> Vec<Value> {
    let spec = json!({"selector": {"matchLabels": {"app": app}}});
    vec![
        json!({"kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec, "status": {"disruptionsAllowed": 0}}),
    ]
}

/// An unmanaged node of 16 cores with this many free.
fn room(cores: u32) -> Vec<Value> {
    [nodes(&["room"], 16), pod("base", 16 - cores, "room")].concat()
}

#[test]
fn the_whole_cost_has_unpriced_and_ungrouped_nodes_at_their_estimates() {
    // A core and its 4 GiB are estimated at 0.049.
    let objects = [nodes(&["a", "b", "outside"], 4), pod("web", 4, "a"), pod("api", 4, "b")];
    let groups = [priced("priced", 4, 1.0, &["a"]), with_members(group("unpriced", 4), &["b"])];
    let prices = prices(&objects, &groups);
    assert_eq!((prices.cluster_per_hour, prices.estimated_per_hour, prices.estimated_nodes), (1.392, 0.392, 2));
    assert_eq!(
        prices.summary(false),
        "The cluster costs ~1.39/h now and ~1.39/h after the plan. \
         ~ marks an estimate from CPU, memory and GPUs: no price is known for 2 nodes."
    );
}

#[test]
fn the_cost_after_the_plan_counts_new_upcoming_and_removed_nodes_once() {
    let mut large = priced("large", 8, 1.0, &[]);
    large.target_size = 1;
    let groups = [large, with_members(group("small", 2), &["idle"])];
    let plan = plan(&[nodes(&["idle"], 2), pods("web", 3, 8)], &groups);
    assert_eq!((scale_up_deltas(&plan), plan.scale_down.len()), (vec![("large", 2)], 1));
    let prices = plan.prices.unwrap();
    let sums = [prices.cluster(), prices.scale_up(), prices.scale_down(), prices.cluster_after()];
    assert_eq!(sums.map(|sum| sum.to_string()), ["~0.098/h", "2.00/h", "~0.098/h", "3.00/h"]);
}

#[test]
fn a_new_node_of_unknown_price_and_size_is_named_as_left_out() {
    let unknown = NodeGroup { name: "unknown".into(), max_size: 5, target_size: 1, ..NodeGroup::default() };
    let summary = prices(&[], &[unknown]).summary(false);
    assert!(summary.contains("leaving out the new nodes of unknown"), "{summary}");
}

#[test]
fn a_budget_is_priced_only_for_the_nodes_whose_pods_have_room_together() {
    let groups = [priced("dear", 8, 2.0, &["a"]), priced("cheap", 8, 1.0, &["b", "c"])];
    // The pods of 4 cores leave each node room for one more.
    let cluster = |free| {
        [nodes(&["a", "b", "c"], 8), pod("db", 4, "a"), pod("db", 4, "b"), pod("db", 4, "c"), budget("db"), room(free)]
    };
    assert_eq!(rows(&cluster(12), &groups), ["4.00/h budget default/db: a b c"]);
    assert_eq!(rows(&cluster(4), &groups), ["3.00/h budget default/db: a b"]);
    assert_eq!(rows(&cluster(0), &groups), ["2.00/h budget default/db: a"]);

    let alone = [nodes(&["a"], 8), pod("db", 4, "a"), budget("db"), room(3)];
    assert_eq!(rows(&alone, &groups[..1]), [""; 0]);
}

#[test]
fn a_node_with_several_blockers_is_listed_under_all_of_them_together() {
    let objects = [
        nodes(&["a", "b"], 8),
        pod("db", 1, "a"),
        pod("db", 1, "b"),
        pod("queue", 1, "b"),
        budget("db"),
        budget("queue"),
        room(8),
    ];
    assert_eq!(
        rows(&objects, &[priced("pool", 8, 1.0, &["a", "b"])]),
        ["1.00/h budget default/db: a", "1.00/h budget default/db and budget default/queue: b"]
    );

    // The group's minimum shows only once the first node has gone.
    let objects = [nodes(&["a", "b"], 8), pod("db", 1, "a"), pod("db", 1, "b"), budget("db"), room(8)];
    let group = NodeGroup { min_size: 1, ..priced("pool", 8, 1.0, &["a", "b"]) };
    assert_eq!(rows(&objects, &[group]), ["1.00/h budget default/db: a", "1.00/h group pool and budget default/db: b"]);
}

#[test]
fn a_pod_that_fits_nowhere_else_is_a_blocker_if_it_is_small_or_only_a_rule_holds_it() {
    let groups = [priced("ci", 32, 1.54, &["a"])];
    let with = |pod, free| rows(&[nodes(&["a"], 32), pod, room(free)], &groups);
    assert_eq!(with(pod("agent", 1, "a"), 0), ["1.54/h ReplicaSet default/agent: a"]);
    assert_eq!(with(pinned("agent", 12, "a"), 12), ["1.54/h ReplicaSet default/agent: a"]);
    // The cluster needs the node's capacity.
    assert_eq!(with(pinned("agent", 12, "a"), 11), [""; 0]);
}

#[test]
fn pinned_pods_cannot_all_count_on_the_same_room() {
    let objects = [nodes(&["a", "b"], 8), pinned("agent", 4, "a"), pinned("agent", 4, "b"), room(4)];
    let groups = [priced("pool", 8, 1.0, &["a", "b"])];
    assert_eq!(rows(&objects, &groups), ["1.00/h ReplicaSet default/agent: a"]);
}

#[test]
fn idle_nodes_without_prices_are_listed_at_their_estimates() {
    let objects = [nodes(&["a", "b"], 8), pod("db", 1, "a"), pod("web", 7, "b"), budget("db"), budget("web"), room(8)];
    assert_eq!(rows(&objects, &[with_members(group("pool", 8), &["a", "b"])]), ["~0.392/h budget default/db: a"]);
}
