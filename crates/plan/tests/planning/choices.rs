//! Expanders, balancing, limits and zones.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::{LimitReached, NodeGroup, Plan, UnremovableReason, UnschedulableReason};
use bellows_plan::{BalanceOptions, Expander, Options};
use serde_json::{Value, json};

fn plan(objects: &[Value], groups: &[NodeGroup], options: Options) -> Plan {
    decide(&planning_input(objects, groups.into()), &options).plan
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

pub fn balancing() -> Options {
    let balance = BalanceOptions {
        labels: vec![],
        ignored_labels: vec![],
        memory_ratio: 0.015,
        allocatable_ratio: 0.05,
        free_ratio: 0.05,
    };
    Options { balance: Some(balance), ..Options::default() }
}

#[test]
fn each_expander_prefers_a_different_group() {
    let groups = [priced("exact", 3, 0.5), priced("cheap", 4, 0.1), priced("huge", 16, 0.9)];
    let pods = pods("web", 4, 3);
    assert_eq!(scale_up_deltas(&plan(&pods, &groups, expanding(&[Expander::LeastWaste]))), [("exact", 4)]);
    assert_eq!(scale_up_deltas(&plan(&pods, &groups, expanding(&[Expander::Price]))), [("cheap", 4)]);
    assert_eq!(scale_up_deltas(&plan(&pods, &groups, expanding(&[Expander::LeastNodes]))), [("huge", 1)]);
    assert_eq!(scale_up_deltas(&plan(&pods, &groups, expanding(&[Expander::Random]))).len(), 1);

    let groups = [NodeGroup { max_size: 1, ..group("exact", 3) }, group("larger", 4)];
    assert_eq!(scale_up_deltas(&plan(&pods, &groups, expanding(&[Expander::MostPods]))), [("larger", 4)]);
}

#[test]
fn priority_comes_first_and_the_next_expander_breaks_its_ties() {
    let groups = [
        priced("plain", 4, 0.1),
        priced("spot-costly", 4, 0.3),
        NodeGroup { max_size: 2, ..priced("spot-cheap", 4, 0.2) },
    ];
    let with = |priorities: &str| {
        let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
        let config = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": priorities}});
        plan(&[pods("web", 3, 3), vec![config]].concat(), &groups, expanding(&[Expander::Priority, Expander::Price]))
    };
    assert_eq!(scale_up_deltas(&with("10: ['.*']\n50: [spot]")), [("spot-cheap", 2), ("spot-costly", 1)]);
    let broken = with("50: ['(']");
    assert_eq!(scale_up_deltas(&broken), [("plain", 3)]);
    assert!(broken.warnings[0].contains("is not a regular expression"));
}

#[test]
fn balancing_fills_the_smallest_similar_group_first() {
    let groups = [
        NodeGroup { target_size: 2, ..in_zones("a", &["zone-a"]) },
        in_zones("b", &["zone-b"]),
        in_zones("c", &["zone-c"]),
        group("large", 5),
    ];
    let plan = plan(&pods("web", 9, 4), &groups, balancing());
    assert_eq!(scale_up_deltas(&plan), [("a", 1), ("b", 3), ("c", 3)]);
}

#[test]
fn the_label_that_keeps_groups_from_being_balanced_is_named() {
    let groups = ["a", "b"].map(|name| {
        let mut group = in_zones(name, &[&format!("zone-{name}")]);
        group.template.labels = [("pool", name)].into_iter().collect();
        group
    });
    let plan = plan(&pods("web", 4, 4), &groups, balancing());
    assert_eq!(plan.warnings, ["groups a and b are not balanced, since they differ in the label pool (a and b)"]);
}

#[test]
fn a_similar_group_of_lower_priority_gets_no_share() {
    let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
    let config = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": "1: ['.*']\n2: [spot]"}});
    let groups = [in_zones("od", &["zone-a"]), in_zones("spot-b", &["zone-b"]), in_zones("spot-c", &["zone-c"])];
    let options = Options { expanders: vec![Expander::Priority], ..balancing() };
    let plan = plan(&[pods("web", 6, 4), vec![config]].concat(), &groups, options);
    assert_eq!(scale_up_deltas(&plan), [("spot-b", 3), ("spot-c", 3)]);
}

#[test]
fn a_failed_request_that_cannot_be_withdrawn_leaves_the_clusters_limits_to_other_groups() {
    let spot = NodeGroup { target_size: 8, keeps_requests: true, ..group("spot", 4) };
    let mut input = planning_input(&pods("web", 8, 4), vec![spot, group("on-demand", 4)]);
    input.fleet.abandoned.insert("spot".into(), 8);
    let options = Options { max_nodes_total: Some(8), cores_total: 0..=32, ..Options::default() };
    assert_eq!(scale_up_deltas(&decide(&input, &options).plan), [("on-demand", 8)]);
}

#[test]
fn a_request_that_is_only_slow_counts_against_the_clusters_limits_after_its_timeout() {
    let slow = NodeGroup { target_size: 6, keeps_requests: true, is_launching: true, ..group("slow", 4) };
    let mut input = planning_input(&pods("web", 8, 4), vec![slow, group("other", 4)]);
    input.fleet.abandoned.insert("slow".into(), 6);
    let options = Options { max_nodes_total: Some(8), ..Options::default() };
    assert_eq!(scale_up_deltas(&decide(&input, &options).plan), [("other", 2)]);
}

#[test]
fn cluster_limits_count_unmanaged_nodes_and_upcoming_ones() {
    let objects = [pods("web", 5, 4), vec![node("unmanaged", 1, OLD)]].concat();
    let groups = [NodeGroup { target_size: 1, ..group("web", 4) }];
    for (options, limit) in [
        (Options { max_nodes_total: Some(4), ..Options::default() }, LimitReached::MaxNodes(4)),
        (Options { cores_total: 0..=16, ..Options::default() }, LimitReached::MaxCores),
        (Options { memory_total: 0..=64 << 30, ..Options::default() }, LimitReached::MaxMemory),
    ] {
        let plan = plan(&objects, &groups, options);
        assert_eq!(
            (scale_up_deltas(&plan), refusals(&plan)),
            (vec![("web", 2)], vec![UnschedulableReason::ClusterLimit; 2])
        );
        assert_eq!(plan.limits_reached, [limit].into());
    }
}

#[test]
fn a_limit_is_reported_only_if_it_keeps_a_pod_pending() {
    let objects = [pods("web", 2, 4), pods("fits-no-group", 1, 64)].concat();
    let plan = plan(&objects, &[group("web", 4)], Options { max_nodes_total: Some(2), ..Options::default() });
    assert_eq!(scale_up_deltas(&plan), [("web", 2)]);
    assert_eq!(plan.limits_reached, [].into());
}

#[test]
fn nodes_for_a_minimum_size_even_out_the_zones() {
    let zones_of_new_nodes = |objects: &[Value], group: NodeGroup| {
        let plan = plan(objects, &[group], Options { enforce_min_size: true, ..Options::default() });
        let nodes = plan.scale_up.iter().flat_map(|entry| &entry.nodes);
        let mut zones: Vec<String> = nodes.map(|node| node.zone.as_deref().unwrap().to_owned()).collect();
        zones.sort();
        zones
    };
    let wide = NodeGroup { min_size: 6, zone_is_choosable: true, ..in_zones("wide", &["zone-a", "b", "c"]) };
    assert_eq!(zones_of_new_nodes(&[], wide.clone()), ["b", "b", "c", "c", "zone-a", "zone-a"]);

    let members = [node("first", 4, OLD), node("second", 4, OLD)];
    assert_eq!(zones_of_new_nodes(&members, with_members(wide.clone(), &["first", "second"])), ["b", "b", "c", "c"]);

    let backed_off = NodeGroup { closed_zones: [("zone-a".into(), "no capacity".into())].into(), ..wide.clone() };
    assert_eq!(zones_of_new_nodes(&[], backed_off), ["b", "b", "b", "c", "c", "c"]);

    assert_eq!(scale_up_deltas(&plan(&[], &[wide], Options::default())), []);
}

#[test]
fn nodes_for_a_minimum_size_include_those_for_pods_and_respect_cluster_limits() {
    let groups = [NodeGroup { min_size: 3, ..group("web", 4) }];
    let enforcing = Options { enforce_min_size: true, ..Options::default() };
    assert_eq!(scale_up_deltas(&plan(&pods("web", 2, 4), &groups, enforcing.clone())), [("web", 3)]);
    assert_eq!(scale_up_deltas(&plan(&[], &groups, Options { max_nodes_total: Some(2), ..enforcing })), [("web", 2)]);
}

#[test]
fn pods_take_the_nodes_of_a_minimum_size_before_another_group_grows() {
    let groups = [group("exact", 4), NodeGroup { min_size: 2, ..group("large", 16) }];
    let pending = pods("web", 2, 4);
    assert_eq!(scale_up_deltas(&plan(&pending, &groups, Options::default())), [("exact", 2)]);
    let enforcing = Options { enforce_min_size: true, ..Options::default() };
    assert_eq!(scale_up_deltas(&plan(&pending, &groups, enforcing)), [("large", 2)]);
}

#[test]
fn the_cluster_does_not_scale_down_below_its_minimum_cores() {
    let nodes = [node("a", 4, OLD), node("b", 4, OLD)];
    let groups = [with_members(group("web", 4), &["a", "b"])];
    let plan = plan(&nodes, &groups, Options { cores_total: 3..=100, ..Options::default() });
    assert_eq!((plan.scale_down.len(), plan.kept[0].code), (1, UnremovableReason::ClusterLimit));
}

#[test]
fn of_two_nodes_with_similar_loads_the_one_with_fewer_pods_goes() {
    let mut objects = vec![node("crowded", 10, OLD), node("sparse", 10, OLD)];
    for (node_name, count, cores) in [("crowded", 3, 1), ("sparse", 1, 4)] {
        objects.push(json!({"kind": "ReplicaSet", "metadata": {"name": node_name}}));
        objects.extend(pods(node_name, count, cores).into_iter().map(|mut pod| {
            pod["spec"]["nodeName"] = node_name.into();
            pod
        }));
    }
    let plan = plan(&objects, &[with_members(group("web", 10), &["crowded", "sparse"])], Options::default());
    assert_eq!(plan.scale_down.iter().map(|entry| &*entry.node).collect::<Vec<_>>(), ["sparse"]);
}

#[test]
fn a_stateful_sets_new_claims_rotate_over_the_zones() {
    let mut groups = ["a", "b", "c"].map(|name| in_zones(name, &[&format!("zone-{name}")]));
    for group in &mut groups {
        group.template.csi_drivers = ebs(1);
    }
    let plan = plan(&stateful(6, EBS, "WaitForFirstConsumer"), &groups, Options::default());
    assert_eq!(scale_up_deltas(&plan), [("a", 2), ("b", 2), ("c", 2)]);
}

#[test]
fn a_group_whose_cloud_picks_the_zone_is_tried_one_node_at_a_time() {
    let mut zonal = pods("web", 3, 4);
    for pod in &mut zonal {
        pod["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "zone-b"});
    }
    let wide = in_zones("wide", &["zone-a", "zone-b"]);
    let first = plan(&zonal, std::slice::from_ref(&wide), Options::default());
    assert_eq!(scale_up_deltas(&first), [("wide", 1)]);
    assert!(first.warnings[0].contains("one node is tried at a time"));
    assert_eq!(scale_up_deltas(&plan(&zonal, &[NodeGroup { target_size: 1, ..wide.clone() }], Options::default())), []);
    assert_eq!(
        scale_up_deltas(&plan(&zonal, &[wide, in_zones("sure", &["zone-b"])], Options::default())),
        [("sure", 3)]
    );
}

#[test]
fn a_pods_reason_says_why_the_zone_cannot_be_chosen() {
    let mut zonal = pods("web", 2, 4);
    for pod in &mut zonal {
        pod["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "zone-b"});
    }
    let no_zone_choice = Some("LaunchInstances is denied".into());
    let wide = NodeGroup { no_zone_choice, ..in_zones("wide", &["zone-a", "zone-b"]) };
    let plan = json!(plan(&zonal, &[wide], Options::default()));
    assert!(plan["unschedulable"].to_string().contains("one at a time (LaunchInstances is denied)"), "{plan}");
}

#[test]
fn immediate_claims_get_one_first_node_with_their_driver() {
    let mut storage = group("storage", 4);
    storage.template.csi_drivers = ebs(1);
    let objects = stateful(3, EBS, "Immediate");
    assert_eq!(scale_up_deltas(&plan(&objects, std::slice::from_ref(&storage), Options::default())), [("storage", 1)]);
    let with_upcoming_node = plan(&objects, &[NodeGroup { target_size: 1, ..storage }], Options::default());
    assert_eq!(
        (scale_up_deltas(&with_upcoming_node), refusals(&with_upcoming_node)),
        (vec![], vec![UnschedulableReason::ClaimUnbound; 3])
    );
}
