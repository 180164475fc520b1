//! Packing many pods at once.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_check::random::{Purpose, cluster, seeds};
use bellows_check::{Case, check, check_cost};
use bellows_model::{NodeGroup, Plan, Taint};
use bellows_plan::{Expander, Options, PlanningInput, estimate};
use serde_json::{Value, json};

const ZONE: &str = "topology.kubernetes.io/zone";

/// The plan, once the checker has passed it.
fn plan(objects: &[Value], groups: &[NodeGroup], expander: Expander) -> Plan {
    let input = planning_input(objects, groups.into());
    let output = decide(&input, &Options { expanders: vec![expander], ..Options::default() });
    check(&Case { snapshot: &input.snapshot, groups, max_nodes_total: None, plan: &output.plan, order: &output.order })
        .unwrap();
    assert_eq!(refusals(&output.plan), []);
    output.plan
}

/// The plan for a live cluster in which the scheduler has rejected these pods.
fn live_plan(pending: Vec<Value>, others: &[Value], groups: &[NodeGroup], expander: Expander) -> Plan {
    let input = PlanningInput { live: true, ..planning_input(&[&refused(pending), others].concat(), groups.into()) };
    decide(&input, &Options { expanders: vec![expander], ..Options::default() }).plan
}

fn priced(name: &str, cores: i64, price: f64) -> NodeGroup {
    NodeGroup { price_per_hour: Some(price), ..group(name, cores) }
}

fn with_spec(mut pods: Vec<Value>, field: &str, value: Value) -> Vec<Value> {
    for pod in &mut pods {
        pod["spec"][field] = value.clone();
    }
    pods
}

/// Marks the pods as the scheduler does when it finds no node for them.
fn refused(mut pods: Vec<Value>) -> Vec<Value> {
    let status = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
    for pod in &mut pods {
        pod["status"] = status.clone();
    }
    pods
}

/// Largest first gives 4 + 4 and 3 + 3 + 3. Only 4 + 3 + 3 fills ten cores.
fn awkward() -> Vec<Value> {
    [pods("large", 60, 4), pods("small", 120, 3)].concat()
}

#[test]
fn pods_are_combined_so_that_nodes_are_full() {
    for expander in [Expander::Price, Expander::LeastWaste, Expander::LeastNodes] {
        assert_eq!(
            scale_up_deltas(&plan(&awkward(), &[priced("ten", 10, 1.0)], expander)),
            [("ten", 60)],
            "{expander:?}"
        );
    }
}

#[test]
fn what_a_full_group_cannot_take_is_packed_again_for_the_next() {
    let groups = [NodeGroup { max_size: 25, ..priced("spot", 10, 0.4) }, priced("steady", 10, 1.0)];
    assert_eq!(scale_up_deltas(&plan(&awkward(), &groups, Expander::Price)), [("spot", 25), ("steady", 35)]);
}

#[test]
fn spread_pods_get_all_their_zones_and_pods_with_anti_affinity_share_nodes_with_others() {
    let selector = |app: &str| json!({"matchLabels": {"app": app}});
    let spread = json!([{"topologyKey": ZONE, "maxSkew": 1, "labelSelector": selector("small")}]);
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector("large")}]);
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    // Spread counts only the zones that have a node.
    let full_nodes = ["a", "b", "c"].map(|zone| {
        let mut full = node(zone, 0, OLD);
        full["metadata"]["labels"][ZONE] = zone.into();
        full
    });
    let objects = [
        full_nodes.into(),
        with_spec(pods("small", 120, 3), "topologySpreadConstraints", spread),
        with_spec(pods("large", 60, 4), "affinity", apart),
    ];
    let groups = ["a", "b", "c"].map(|zone| NodeGroup { zones: vec![zone.into()], ..priced(zone, 10, 1.0) });
    assert_eq!(scale_up_deltas(&plan(&objects.concat(), &groups, Expander::Price)), [("a", 20), ("b", 20), ("c", 20)]);
}

#[test]
fn pods_that_all_differ_still_pack_tightly() {
    let mut objects = pods("job", 400, 1);
    let mut millicores = 0;
    for (index, pod) in objects.iter_mut().enumerate() {
        let cpu = 200 + index * 1237 % 3000;
        pod["spec"]["containers"][0]["resources"]["requests"] =
            json!({"cpu": format!("{cpu}m"), "memory": format!("{}Mi", cpu * 3)});
        millicores += cpu;
    }
    let nodes = scale_up_deltas(&plan(&objects, &[priced("ten", 10, 1.0)], Expander::Price))[0].1 as usize;
    assert!(nodes <= millicores.div_ceil(10_000) + 2, "{nodes} nodes for {millicores}m");
}

/// Pods of one core each.
fn with_memory(app: &str, count: u32, memory: &str) -> Vec<Value> {
    with_spec(pods(app, count, 1), "containers", json!([{"resources": {"requests": {"cpu": 1, "memory": memory}}}]))
}

/// Half of the pods need little memory and half need much. On average they need 4 GiB a core.
fn burst() -> Vec<Value> {
    [with_memory("low-memory", 120, "1Gi"), with_memory("high-memory", 120, "7Gi")].concat()
}

fn four_cores(name: &str, gibibytes: i64, price: f64) -> NodeGroup {
    let mut group = priced(name, 4, price);
    group.template.allocatable.as_mut().unwrap().memory = gibibytes << 30;
    group
}

fn three_instance_types() -> Vec<NodeGroup> {
    vec![four_cores("general", 16, 0.2), four_cores("compute", 4, 0.15), four_cores("memory", 28, 0.23)]
}

#[test]
fn a_live_burst_gets_the_instance_type_that_suits_its_average_pod() {
    let groups = three_instance_types();
    assert_eq!(scale_up_deltas(&plan(&burst(), &groups, Expander::Price)), [("compute", 30), ("memory", 30)]);
    assert_eq!(scale_up_deltas(&live_plan(burst(), &[], &groups, Expander::Price)), [("general", 60)]);
}

/// The average pod is cheapest on `memory`, at 9.00 an hour for all. The greedy packing costs 6.00.
#[test]
fn a_live_burst_is_not_packed_for_its_average_pod_if_greedy_is_far_cheaper() {
    let groups = [four_cores("compute", 4, 0.05), four_cores("memory", 28, 0.15)];
    assert_eq!(scale_up_deltas(&live_plan(burst(), &[], &groups, Expander::Price)), [("compute", 30), ("memory", 30)]);
}

fn in_pool(pool: &str, pods: Vec<Value>) -> Vec<Value> {
    let pods = with_spec(pods, "nodeSelector", json!({"pool": pool}));
    with_spec(pods, "tolerations", json!([{"key": pool, "effect": "NoSchedule"}]))
}

/// A group that takes only the pods that select it.
fn pool(name: &'static str) -> NodeGroup {
    let mut group = priced(name, 16, 0.77);
    group.template.labels = [("pool", name)].into_iter().collect();
    group.template.taints = vec![Taint::no_schedule(name)];
    group
}

#[test]
fn pods_that_no_node_would_help_do_not_change_how_a_burst_is_packed() {
    let groups = [three_instance_types(), vec![NodeGroup { max_size: 0, ..pool("full") }]].concat();
    for hopeless in [pods("too-large", 100, 64), in_pool("full", pods("group-at-max", 100, 1))] {
        let plan = live_plan([burst(), hopeless].concat(), &[], &groups, Expander::Price);
        assert_eq!(scale_up_deltas(&plan), [("general", 60)]);
        assert_eq!(plan.unschedulable.len(), 100);
    }
}

/// The DaemonSet makes the largest instance type the cheapest for each core that is left for pods.
#[test]
fn one_pod_beside_a_burst_gets_a_small_node() {
    let agent = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "300m", "memory": "500Mi"}}}]}});
    let daemon_set = [json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": {"template": agent}})];
    let pending = [pods("web", 1, 1), in_pool("batch", with_memory("job", 210, "1Gi"))].concat();
    for expander in [Expander::Price, Expander::LeastWaste] {
        // The burst needs 14 nodes. All, some or none of them are upcoming.
        for upcoming in [14, 13, 0] {
            let batch = NodeGroup { target_size: upcoming, ..pool("batch") };
            let groups = [priced("small", 2, 0.096), priced("huge", 64, 3.072), batch];
            let plan = live_plan(pending.clone(), &daemon_set, &groups, expander);
            let mut expected = vec![("batch", 14 - upcoming), ("small", 1)];
            expected.retain(|&(_, nodes)| nodes > 0);
            assert_eq!(scale_up_deltas(&plan), expected, "{expander:?} with {upcoming} upcoming nodes");
        }
    }
}

/// Kept where the first plan had them, three to a node, the small pods would shut out a third of the large ones.
#[test]
fn a_live_burst_is_packed_again_before_more_nodes_are_added() {
    let nodes: Vec<Value> = (0..100).map(|index| node(&format!("node-{index}"), 10, YOUNG)).collect();
    let live = |pods: Vec<Value>| PlanningInput {
        live: true,
        ..planning_input(&[nodes.clone(), refused(pods)].concat(), vec![priced("ten", 10, 1.0)])
    };
    let expected =
        estimate(&live([pods("small", 100, 3), pods("since-bound", 101, 0)].concat()), &Options::default().into())
            .expected;
    assert_eq!(expected.len(), 201);
    let later = PlanningInput { expected, ..live([pods("small", 100, 3), pods("large", 100, 7)].concat()) };
    let plan = decide(&later, &Options::default()).plan;
    assert_eq!((scale_up_deltas(&plan), refusals(&plan)), (vec![], vec![]));
}

/// Plans by price, lets `tamper` change the plan, and has the checker judge its validity and then its cost.
fn judge_cost(input: &PlanningInput, tamper: impl FnOnce(&mut Plan)) -> Result<(), String> {
    let mut output = decide(input, &Options { expanders: vec![Expander::Price], ..Options::default() });
    tamper(&mut output.plan);
    let groups = &input.fleet.groups;
    let case =
        Case { snapshot: &input.snapshot, groups, max_nodes_total: None, plan: &output.plan, order: &output.order };
    check(&case).unwrap();
    check_cost(&case)
}

#[test]
fn no_plan_by_price_costs_far_more_than_it_needs_to() {
    for seed in seeds(0..150) {
        let cluster = cluster(seed, Purpose::Planning);
        assert_eq!(judge_cost(&planning_input(&cluster.objects, cluster.groups), |_| {}), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_checker_catches_a_huge_node_for_one_pod_unless_the_small_group_is_full() {
    let with_max_small_nodes = |max_size| {
        planning_input(
            &pods("web", 1, 1),
            vec![NodeGroup { max_size, ..priced("small", 2, 0.1) }, priced("huge", 64, 3.0)],
        )
    };
    let use_huge = |plan: &mut Plan| plan.scale_up[0].node_group = "huge".into();
    assert_eq!(judge_cost(&with_max_small_nodes(1), |_| {}), Ok(()));
    assert_eq!(
        judge_cost(&with_max_small_nodes(1), use_huge),
        Err("the new nodes cost 3.000 an hour, and others would do for 0.100".into())
    );
    assert_eq!(judge_cost(&with_max_small_nodes(0), use_huge), Ok(()));
}
