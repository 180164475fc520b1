//! Expanders, balancing, limits and zones.

use crate::objects::*;
use crate::{decide, world};
use bellows_model::{NodeGroup, Plan, UnremovableReason, UnschedulableReason};
use bellows_plan::{BalanceOptions, Expander, Options};
use serde_json::{Value, json};

fn plan(objects: &[Value], groups: &[NodeGroup], options: Options) -> Plan {
    decide(&world(objects, groups.into()), &options).plan
}

fn priced(name: &str, cores: i64, price: f64) -> NodeGroup {
    NodeGroup { price_per_hour: Some(price), ..group(name, cores) }
}

fn in_zones(name: &str, zones: &[&str]) -> NodeGroup {
    NodeGroup { zones: zones.iter().map(|&zone| zone.into()).collect(), ..group(name, 4) }
}

fn expanding(expanders: &[Expander]) -> Options {
    Options { expanders: expanders.into(), ..Options::default() }
}

#[test]
fn each_expander_has_its_own_favourite() {
    let groups = [priced("exact", 3, 0.5), priced("cheap", 4, 0.1), priced("huge", 16, 0.9)];
    let pods = pods("web", 4, 3);
    assert_eq!(bought(&plan(&pods, &groups, expanding(&[Expander::LeastWaste]))), [("exact", 4)]);
    assert_eq!(bought(&plan(&pods, &groups, expanding(&[Expander::Price]))), [("cheap", 4)]);
    assert_eq!(bought(&plan(&pods, &groups, expanding(&[Expander::LeastNodes]))), [("huge", 1)]);
    assert_eq!(bought(&plan(&pods, &groups, expanding(&[Expander::Random]))).len(), 1);

    let groups = [NodeGroup { max_size: 1, ..group("exact", 3) }, group("roomy", 4)];
    assert_eq!(bought(&plan(&pods, &groups, expanding(&[Expander::MostPods]))), [("roomy", 4)]);
}

#[test]
fn priority_comes_first_and_the_next_expander_breaks_its_ties() {
    let groups = [
        priced("plain", 4, 0.1),
        priced("spot-dear", 4, 0.3),
        NodeGroup { max_size: 2, ..priced("spot-cheap", 4, 0.2) },
    ];
    let with = |priorities: &str| {
        let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
        let config = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": priorities}});
        plan(&[pods("web", 3, 3), vec![config]].concat(), &groups, expanding(&[Expander::Priority, Expander::Price]))
    };
    assert_eq!(bought(&with("10: ['.*']\n50: [spot]")), [("spot-cheap", 2), ("spot-dear", 1)]);
    let broken = with("50: ['(']");
    assert_eq!(bought(&broken), [("plain", 3)]);
    assert!(broken.warnings[0].contains("invalid pattern"));
}

#[test]
fn balancing_fills_the_smallest_similar_group_first() {
    let groups = [
        NodeGroup { target_size: 2, ..in_zones("a", &["zone-a"]) },
        in_zones("b", &["zone-b"]),
        in_zones("c", &["zone-c"]),
        group("large", 5),
    ];
    let balance = BalanceOptions {
        labels: vec![],
        ignored_labels: vec![],
        memory_ratio: 0.015,
        allocatable_ratio: 0.05,
        free_ratio: 0.05,
    };
    let plan = plan(&pods("web", 9, 4), &groups, Options { balance: Some(balance), ..Options::default() });
    assert_eq!(bought(&plan), [("a", 1), ("b", 3), ("c", 3)]);
}

#[test]
fn cluster_limits_count_unmanaged_nodes_and_those_on_their_way() {
    let objects = [pods("web", 5, 4), vec![node("unmanaged", 1, OLD)]].concat();
    let groups = [NodeGroup { target_size: 1, ..group("web", 4) }];
    for options in [
        Options { max_nodes_total: Some(4), ..Options::default() },
        Options { cores_total: 0..=16, ..Options::default() },
        Options { memory_total: 0..=64 << 30, ..Options::default() },
    ] {
        let plan = plan(&objects, &groups, options);
        assert_eq!((bought(&plan), refusals(&plan)), (vec![("web", 2)], vec![UnschedulableReason::ClusterLimit; 2]));
    }
}

#[test]
fn the_cluster_does_not_shrink_below_its_minimum_cores() {
    let (nodes, groups) = ([node("a", 4, OLD), node("b", 4, OLD)], [with_members(group("web", 4), &["a", "b"])]);
    let plan = plan(&nodes, &groups, Options { cores_total: 3..=100, ..Options::default() });
    assert_eq!((plan.scale_down.len(), plan.kept[0].code), (1, UnremovableReason::ClusterLimit));
}

#[test]
fn of_two_nodes_with_like_loads_the_one_with_fewer_pods_goes() {
    let mut objects = vec![node("crowded", 10, OLD), node("sparse", 10, OLD)];
    for (home, count, cores) in [("crowded", 3, 1), ("sparse", 1, 4)] {
        objects.push(json!({"kind": "ReplicaSet", "metadata": {"name": home}}));
        objects.extend(pods(home, count, cores).into_iter().map(|mut pod| {
            pod["spec"]["nodeName"] = home.into();
            pod
        }));
    }
    let plan = plan(&objects, &[with_members(group("web", 10), &["crowded", "sparse"])], Options::default());
    assert_eq!(plan.scale_down.iter().map(|it| &*it.node).collect::<Vec<_>>(), ["sparse"]);
}

#[test]
fn a_stateful_sets_new_claims_go_round_the_zones() {
    let mut groups = ["a", "b", "c"].map(|name| in_zones(name, &[&format!("zone-{name}")]));
    groups.iter_mut().for_each(|group| group.template.csi_drivers = ebs(1));
    let plan = plan(&stateful(6, EBS, "WaitForFirstConsumer"), &groups, Options::default());
    assert_eq!(bought(&plan), [("a", 2), ("b", 2), ("c", 2)]);
}

#[test]
fn a_group_whose_cloud_picks_the_zone_is_tried_one_node_at_a_time() {
    let mut tied = pods("web", 3, 4);
    tied.iter_mut().for_each(|pod| pod["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "zone-b"}));
    let wide = in_zones("wide", &["zone-a", "zone-b"]);
    let first = plan(&tied, std::slice::from_ref(&wide), Options::default());
    assert_eq!(bought(&first), [("wide", 1)]);
    assert!(first.warnings[0].contains("one node is tried at a time"));
    assert_eq!(bought(&plan(&tied, &[NodeGroup { target_size: 1, ..wide.clone() }], Options::default())), []);
    assert_eq!(bought(&plan(&tied, &[wide, in_zones("sure", &["zone-b"])], Options::default())), [("sure", 3)]);
}

#[test]
fn immediate_claims_get_one_first_node_with_their_driver() {
    let mut storage = group("storage", 4);
    storage.template.csi_drivers = ebs(1);
    let objects = stateful(3, EBS, "Immediate");
    assert_eq!(bought(&plan(&objects, std::slice::from_ref(&storage), Options::default())), [("storage", 1)]);
    let on_its_way = plan(&objects, &[NodeGroup { target_size: 1, ..storage }], Options::default());
    assert_eq!((bought(&on_its_way), refusals(&on_its_way)), (vec![], vec![UnschedulableReason::ClaimUnbound; 3]));
}
