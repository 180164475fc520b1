//! Packing many pods at once, and buying for them in waves.

use crate::objects::*;
use crate::{decide, world};
use bellows_check::{Case, check};
use bellows_model::{NodeGroup, Plan, ScaleUp};
use bellows_plan::{Expander, Options, Wave, estimate};
use serde_json::{Value, json};
use std::sync::Arc;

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
    let objects = [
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

fn due(objects: &[Value], groups: &[NodeGroup], asked: u32, is_tail: bool) -> Vec<u32> {
    let mut groups = groups.to_vec();
    groups[0].target_size = asked;
    let wave = Wave { nodes: (asked > 0).then(|| (groups[0].name.clone(), asked)).into_iter().collect(), is_tail };
    let due = estimate(&world(objects, groups), &Arc::default()).due_now(&wave);
    due.iter().map(|it: &ScaleUp| it.delta).collect()
}

#[test]
fn only_a_large_plan_has_a_tail_and_only_once() {
    let web = [group("web", 4)];
    assert_eq!(due(&pods("web", 49, 4), &web, 0, false), [49]);
    assert_eq!(due(&pods("web", 90, 4), &web, 0, false), [60]);
    assert_eq!(due(&pods("web", 90, 4), &web, 60, false), [0; 0]);
    assert_eq!(due(&pods("web", 99, 4), &web, 60, false), [6], "a burst that is still arriving");
    assert_eq!(due(&pods("web", 90, 4), &web, 0, true), [90]);
}

#[test]
fn a_little_more_waits_for_a_wave_to_settle_and_much_more_does_not() {
    let web = [group("web", 4)];
    assert_eq!(due(&pods("web", 12, 4), &web, 10, false), [2]);
    assert_eq!(due(&pods("web", 32, 4), &web, 30, true), [0; 0]);
    assert_eq!(due(&pods("web", 70, 4), &web, 30, true), [40]);
}

#[test]
fn a_pod_that_the_wave_cannot_take_does_not_wait_for_it() {
    let objects = [pods("web", 84, 4), pods("huge", 1, 16)].concat();
    let due = due(&objects, &[group("web", 4), NodeGroup { max_size: 1, ..group("xl", 16) }], 80, false);
    assert_eq!(due, [1]);
}
