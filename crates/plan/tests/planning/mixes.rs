//! Packing many pods at once.

use crate::objects::*;
use crate::{decide, world};
use bellows_check::{Case, check};
use bellows_model::{NodeGroup, Plan};
use bellows_plan::{Expander, Options, PlanningInput, estimate};
use serde_json::{Value, json};

const ZONE: &str = "topology.kubernetes.io/zone";

/// The plan, once the checker has passed it.
fn plan(objects: &[Value], groups: &[NodeGroup], expander: Expander) -> Plan {
    let world = world(objects, groups.into());
    let decision = decide(&world, &Options { expanders: vec![expander], ..Options::default() });
    let (plan, order) = (&decision.plan, &decision.order);
    check(&Case { snapshot: &world.snapshot, groups, max_nodes_total: None, plan, order }).unwrap();
    assert_eq!(refusals(plan), []);
    decision.plan
}

fn priced(name: &str, cores: i64, price: f64) -> NodeGroup {
    NodeGroup { price_per_hour: Some(price), ..group(name, cores) }
}

fn with_spec(mut pods: Vec<Value>, field: &str, value: Value) -> Vec<Value> {
    pods.iter_mut().for_each(|pod| pod["spec"][field] = value.clone());
    pods
}

fn refused(mut pods: Vec<Value>) -> Vec<Value> {
    let status = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
    pods.iter_mut().for_each(|pod| pod["status"] = status.clone());
    pods
}

/// Largest first gives 4 + 4 and 3 + 3 + 3. Only 4 + 3 + 3 fills ten cores.
fn awkward() -> Vec<Value> {
    [pods("large", 60, 4), pods("small", 120, 3)].concat()
}

#[test]
fn pods_are_combined_so_that_nodes_are_full() {
    for expander in [Expander::Price, Expander::LeastWaste, Expander::LeastNodes] {
        assert_eq!(bought(&plan(&awkward(), &[priced("ten", 10, 1.0)], expander)), [("ten", 60)], "{expander:?}");
    }
}

#[test]
fn what_a_full_group_cannot_take_is_mixed_anew_for_the_next() {
    let groups = [NodeGroup { max_size: 25, ..priced("spot", 10, 0.4) }, priced("steady", 10, 1.0)];
    assert_eq!(bought(&plan(&awkward(), &groups, Expander::Price)), [("spot", 25), ("steady", 35)]);
}

#[test]
fn spread_pods_get_all_their_zones_and_pods_that_keep_apart_share_nodes_with_others() {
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
    assert_eq!(bought(&plan(&objects.concat(), &groups, Expander::Price)), [("a", 20), ("b", 20), ("c", 20)]);
}

#[test]
fn pods_that_all_differ_still_pack_tightly() {
    let (mut objects, mut millicores) = (pods("job", 400, 1), 0);
    for (index, pod) in objects.iter_mut().enumerate() {
        let cpu = 200 + index * 1237 % 3000;
        pod["spec"]["containers"][0]["resources"]["requests"] =
            json!({"cpu": format!("{cpu}m"), "memory": format!("{}Mi", cpu * 3)});
        millicores += cpu;
    }
    let nodes = bought(&plan(&objects, &[priced("ten", 10, 1.0)], Expander::Price))[0].1 as usize;
    assert!(nodes <= millicores.div_ceil(10_000) + 2, "{nodes} nodes for {millicores}m");
}

#[test]
fn a_live_burst_gets_the_machine_that_suits_the_blend_of_its_pods() {
    let app = |name: &str, memory: &str| {
        let containers = json!([{"resources": {"requests": {"cpu": 1, "memory": memory}}}]);
        refused(with_spec(pods(name, 120, 1), "containers", containers))
    };
    let machine = |name: &str, gibibytes: i64, price: f64| {
        let mut group = priced(name, 4, price);
        group.template.allocatable.as_mut().unwrap().memory = gibibytes << 30;
        group
    };
    let groups = vec![machine("general", 16, 0.2), machine("lean", 4, 0.15), machine("rich", 28, 0.23)];
    let mut world = world(&[app("lean", "1Gi"), app("hungry", "7Gi")].concat(), groups);
    let by_price = Options { expanders: vec![Expander::Price], ..Options::default() };
    assert_eq!(bought(&decide(&world, &by_price).plan), [("lean", 30), ("rich", 30)]);
    world.live = true;
    assert_eq!(bought(&decide(&world, &by_price).plan), [("general", 60)]);
}

/// Kept where the first plan had them, three to a node, the small pods would shut out a third of the large ones.
#[test]
fn a_live_burst_is_packed_afresh_before_more_is_bought() {
    let nodes: Vec<Value> = (0..100).map(|it| node(&format!("node-{it}"), 10, YOUNG)).collect();
    let live = |pods: Vec<Value>| PlanningInput {
        live: true,
        ..world(&[nodes.clone(), refused(pods)].concat(), vec![priced("ten", 10, 1.0)])
    };
    let expected =
        estimate(&live([pods("small", 100, 3), pods("since-bound", 101, 0)].concat()), &Options::default().into())
            .expected;
    assert_eq!(expected.len(), 201);
    let later = PlanningInput { expected, ..live([pods("small", 100, 3), pods("large", 100, 7)].concat()) };
    let plan = decide(&later, &Options::default()).plan;
    assert_eq!((bought(&plan), refusals(&plan)), (vec![], vec![]));
}
