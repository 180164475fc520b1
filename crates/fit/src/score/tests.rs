//! Scores worked out by hand. The end-to-end suite compares them with the real scheduler's.

use crate::{NodeId, NodeSpec, PodOrigin, Scorer, Simulation, VolumeIndex, nodes_to_score};
use bellows_model::{Kind, Node, Object, Pod, Store, keys};
use serde_json::{Value, json};
use std::sync::Arc;

/// What TaintToleration gives a node without taints. It is the whole total on a node with nothing allocatable, for a
/// pod with no requests and no preferences.
const UNTAINTED: i64 = 300;
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn decode(kind: Kind, manifest: Value) -> Object {
    bellows_decode::decode(kind, manifest.to_string().as_bytes()).unwrap().unwrap()
}

fn node(name: &str, zone: Option<&str>) -> Node {
    let labels = [(keys::HOSTNAME, name)].into_iter().chain(zone.map(|zone| (keys::ZONE, zone))).collect();
    Node { name: name.into(), labels, ..Node::default() }
}

fn sized_node(cpu: i64, memory_mib: i64) -> Node {
    Node { allocatable: [("cpu", cpu), ("memory", memory_mib << 20)].into_iter().collect(), ..node("n", None) }
}

/// A pod of the ReplicaSet `app`. Only the ReplicaSet `web` exists.
fn pod(app: &str, spec: Value) -> Arc<Pod> {
    let owner = json!({"kind": "ReplicaSet", "name": app, "controller": true});
    let metadata = json!({"name": app, "labels": {"app": app}, "ownerReferences": [owner]});
    let Object::Pod(pod) = decode(Kind::Pod, json!({"metadata": metadata, "spec": spec})) else { panic!("not a pod") };
    Arc::new(pod)
}

fn container(requests: Value) -> Value {
    json!({"resources": {"requests": requests}})
}

fn requesting(requests: Value) -> Arc<Pod> {
    pod("job", json!({"containers": [container(requests)]}))
}

fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

fn preferring(kind: &str, weight: i64, term: Value) -> Value {
    json!({"affinity": {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}}})
}

fn spread_by_zone(when_unsatisfiable: &str) -> Value {
    let mut constraint = term("web", keys::ZONE);
    constraint["whenUnsatisfiable"] = json!(when_unsatisfiable);
    json!({"topologySpreadConstraints": [constraint]})
}

fn add_node(sim: &mut Simulation, node: Node, pods: &[Arc<Pod>]) -> NodeId {
    let class = sim.new_node_class();
    sim.add_node(NodeSpec { node: Arc::new(node), ..NodeSpec::default() }, class, pods)
}

fn cluster(nodes: impl IntoIterator<Item = (Node, Vec<Arc<Pod>>)>) -> (Simulation, Vec<NodeId>) {
    let mut store = Store::default();
    let web = json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}}});
    store.apply(decode(Kind::ReplicaSet, web));
    let volumes = Arc::new(VolumeIndex::new(store.snapshot(), Default::default()));
    let mut sim = Simulation::new(store.snapshot().clone(), volumes, []);
    let ids = nodes.into_iter().map(|(node, pods)| add_node(&mut sim, node, &pods)).collect();
    (sim, ids)
}

/// Each node's total, less [`UNTAINTED`].
fn scores(pod: &Arc<Pod>, nodes: impl IntoIterator<Item = (Node, Vec<Arc<Pod>>)>) -> Vec<i64> {
    let (mut sim, ids) = cluster(nodes);
    let pod = sim.prepare(pod, PodOrigin::Pending);
    Scorer::new(&mut sim).scores(&mut sim, pod, &ids).iter().map(|total| total - UNTAINTED).collect()
}

/// Two pods of `web` on the first node, none on the second in the same zone, and one in another zone.
fn three_web_pods() -> Vec<(Node, Vec<Arc<Pod>>)> {
    let web = pod("web", json!({}));
    vec![
        (node("a1", Some("a")), vec![web.clone(), web.clone()]),
        (node("a2", Some("a")), vec![]),
        (node("b1", Some("b")), vec![web]),
        (node("zoneless", None), vec![]),
    ]
}

#[test]
fn a_larger_cluster_has_a_smaller_share_of_its_nodes_scored() {
    let sizes = [0, 99, 100, 200, 1000, 5000, 6000, 20_000];
    assert_eq!(sizes.map(nodes_to_score), [0, 99, 100, 100, 420, 500, 300, 1000]);
}

#[test]
fn untolerated_soft_taints_count_against_the_worst_feasible_node() {
    let tainted = |keys: &[&str]| {
        let taints: Vec<_> =
            keys.iter().map(|key| json!({"key": key, "value": "", "effect": "PreferNoSchedule"})).collect();
        (Node { taints: serde_json::from_value(json!(taints)).unwrap(), ..node("n", None) }, vec![])
    };
    let tolerations = json!([{"key": "ok", "operator": "Exists"}, {"key": "a", "effect": "NoSchedule"}]);
    let pod = pod("job", json!({"tolerations": tolerations}));
    assert_eq!(scores(&pod, [tainted(&["ok"]), tainted(&["a"]), tainted(&["a", "b", "c"])]), [0, 3 * -33, 3 * -100]);
    assert_eq!(scores(&pod, [tainted(&[]), tainted(&["a"])]), [0, 3 * -100]);
}

#[test]
fn free_and_balanced_resources_score_higher() {
    let pod = requesting(json!({"cpu": "1", "memory": "1Gi"}));
    let nodes = [
        // 75% of each stays free.
        (sized_node(4000, 4096), vec![]),
        // 25% and 75% stay free, a gap of 50.
        (sized_node(4000, 8192), vec![requesting(json!({"cpu": "2", "memory": "1Gi"}))]),
        // The CPU is overcommitted, which counts as full.
        (sized_node(500, 2048), vec![]),
        // Memory is left out, and one resource alone is in balance.
        (sized_node(2000, 0), vec![]),
    ];
    assert_eq!(scores(&pod, nodes), [75 + 100, 50 + 75, 25 + 75, 50 + 100]);
}

#[test]
fn a_missing_request_has_a_default_and_an_explicit_zero_has_none() {
    let node = |pods| (sized_node(1000, 1000), pods);
    let zero = requesting(json!({"cpu": "0", "memory": "0"}));
    let best_effort = requesting(json!({}));
    // 90% and 80% stay free beside a pod that requests zero, and 80% and 60% beside one with no requests.
    assert_eq!(scores(&best_effort, [node(vec![zero]), node(vec![best_effort.clone()])]), [85, 70]);
    // The balance is that of the real requests: 50% and 0%.
    assert_eq!(scores(&requesting(json!({"cpu": "500m"})), [node(vec![best_effort])]), [(40 + 60) / 2 + 75]);
}

#[test]
fn defaults_follow_the_rules_for_init_containers_and_pod_level_requests() {
    let added = |spec: Value| {
        let defaults = pod("job", spec).shape.default_requests();
        [defaults.incoming, defaults.bound].map(|added| (added.cpu, added.memory >> 20))
    };
    let sized = container(json!({"cpu": "30m", "memory": "1Gi"}));
    assert_eq!(added(json!({"containers": [sized], "initContainers": [{}]})), [(70, 0); 2]);
    assert_eq!(added(json!({"containers": [sized], "initContainers": [{"restartPolicy": "Always"}]})), [(100, 200); 2]);
    let pod_level = json!({"requests": {"cpu": "1"}});
    assert_eq!(added(json!({"containers": [{}, {}], "resources": pod_level})), [(200 - 1000, 400), (0, 400)]);
    assert_eq!(added(json!({"containers": [sized, {}], "resources": pod_level})), [(130 - 1000, 200), (0, 0)]);
    assert_eq!(pod("job", json!({"containers": [sized]})).shape.preferences, None);
}

#[test]
fn preferred_node_terms_count_against_the_best_feasible_node() {
    let zone = json!({"matchExpressions": [{"key": keys::ZONE, "operator": "In", "values": ["a"]}]});
    let name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a1"]}]});
    let terms = json!([{"weight": 20, "preference": zone}, {"weight": 10, "preference": name}, {"weight": 99}]);
    let pod = pod("job", json!({"affinity": {"nodeAffinity": {PREFERRED: terms}}}));
    assert_eq!(scores(&pod, three_web_pods()), [2 * 100, 2 * 66, 0, 0]);
}

#[test]
fn a_controllers_pods_are_spread_by_default() {
    // A pod counts ln(4 + 2) = 1.79 on its node and ln(3 + 2) = 1.61 in its zone. The skews add 2, and 4 with a zone.
    // So the penalties are 12.8, 9.2, 9.4 and 2, which round to 13, 9, 9 and 2.
    assert_eq!(scores(&pod("web", json!({})), three_web_pods()), [2 * 15, 2 * 46, 2 * 46, 2 * 100]);
    assert_eq!(scores(&pod("web", spread_by_zone("DoNotSchedule")), three_web_pods()), [0; 4]);
    assert_eq!(scores(&pod("orphan", json!({})), three_web_pods()), [0; 4]);
}

#[test]
fn a_soft_constraint_skips_terminating_pods_and_nodes_without_its_key() {
    let pod = pod("web", spread_by_zone("ScheduleAnyway"));
    let mut nodes = three_web_pods();
    let terminating = Pod { deletion: Some(bellows_model::Timestamp::UNIX_EPOCH), ..Pod::clone(&pod) };
    nodes[2].1.push(Arc::new(terminating));
    // A pod counts ln(2 + 2) = 1.39, so the penalties are 3, 3 and 1.
    assert_eq!(scores(&pod, nodes), [2 * 33, 2 * 33, 2 * 100, 0]);
}

#[test]
fn pod_affinity_counts_in_both_directions() {
    // The sums are 20, 20, 10 and 0, and then their negatives.
    let near_web = pod("job", preferring("podAffinity", 10, term("web", keys::ZONE)));
    assert_eq!(scores(&near_web, three_web_pods()), [200, 200, 100, 0]);
    let far_from_web = pod("job", preferring("podAntiAffinity", 10, term("web", keys::ZONE)));
    assert_eq!(scores(&far_from_web, three_web_pods()), [0, 0, 100, 200]);

    let by_host = term("job", keys::HOSTNAME);
    let nodes = [
        (node("a", None), vec![pod("db", preferring("podAffinity", 3, by_host.clone()))]),
        (node("b", None), vec![pod("db", json!({"affinity": {"podAffinity": {REQUIRED: [by_host]}}}))]),
        (node("c", None), vec![]),
        (node("d", None), vec![pod("db", preferring("podAntiAffinity", 1, by_host))]),
    ];
    // The sums are 3, 1, 0 and -1.
    assert_eq!(scores(&pod("job", json!({})), nodes), [200, 100, 50, 0]);
}

#[test]
fn scores_follow_changes_and_rollbacks() {
    let mut spec = preferring("podAntiAffinity", 5, term("web", keys::ZONE));
    let in_zone_a = json!({"matchExpressions": [{"key": keys::ZONE, "operator": "In", "values": ["a"]}]});
    spec["affinity"]["nodeAffinity"] = json!({PREFERRED: [{"weight": 1, "preference": in_zone_a}]});
    spec["containers"] = json!([{}]);
    let web = pod("web", spec);
    let sized = |name, zone| Node { allocatable: sized_node(1000, 1000).allocatable, ..node(name, Some(zone)) };
    let with = |name, zone, pods| (sized(name, zone), vec![web.clone(); pods]);
    let at_first = [with("1", "a", 2), with("2", "b", 1), with("3", "c", 0), with("4", "c", 1)];

    let (mut sim, mut ids) = cluster(at_first.clone());
    let [incoming, placed] = [(); 2].map(|()| sim.prepare(&web, PodOrigin::Pending));
    let checkpoint = sim.checkpoint();
    sim.evict(ids[0], &web);
    let mut scorer = Scorer::new(&mut sim);
    Scorer::new(&mut sim);
    let mut current = |sim: &mut Simulation, ids: &[NodeId]| -> Vec<i64> {
        scorer.scores(sim, incoming, ids).iter().map(|total| total - UNTAINTED).collect()
    };
    current(&mut sim, &ids);

    sim.place(placed, ids[2]);
    sim.replace_node(ids[1], sized("2", "a"));
    sim.remove_node(ids[3]);
    let added = add_node(&mut sim, sized("5", "d"), &[web.clone(), web.clone(), web.clone()]);
    let changed = [with("1", "a", 1), with("2", "a", 1), with("3", "c", 1), with("5", "d", 3)];
    assert_eq!(current(&mut sim, &[ids[0], ids[1], ids[2], added]), scores(&web, changed));

    sim.rollback(checkpoint);
    assert_eq!(current(&mut sim, &ids), scores(&web, at_first.clone()));

    // This node gets the id of the one that was rolled back.
    ids.push(add_node(&mut sim, sized("6", "a"), &[]));
    assert_eq!(current(&mut sim, &ids), scores(&web, at_first.into_iter().chain([with("6", "a", 0)])));
}

#[test]
fn scoring_changes_nothing_that_planners_ask_about_filters() {
    let (mut sim, ids) = cluster(three_web_pods());
    let pod = sim.prepare(&pod("web", preferring("podAffinity", 1, term("web", keys::ZONE))), PodOrigin::Pending);
    let key = sim.equivalence_key(pod, |_| false);
    Scorer::new(&mut sim).scores(&mut sim, pod, &ids);
    sim.place(pod, ids[0]);
    add_node(&mut sim, node("c1", Some("c")), &[]);
    assert_eq!(sim.equivalence_key(pod, |_| false), key);
    assert!(!sim.is_order_dependent(pod));
    assert_eq!(sim.domain_generation(), 0);
}

#[test]
fn extreme_values_stay_in_range() {
    let mut spec = preferring("podAntiAffinity", i32::MAX.into(), term("web", keys::HOSTNAME));
    let spread =
        |skew: u32| json!({"topologyKey": keys::HOSTNAME, "maxSkew": skew, "whenUnsatisfiable": "ScheduleAnyway"});
    spec["topologySpreadConstraints"] = json!([spread(0), spread(u32::MAX)]);
    spec["containers"] = json!([container(json!({"cpu": "9e15", "memory": "7Ei"})), {}]);
    let huge = pod("web", spec);
    let sized =
        |amount| Node { allocatable: [("cpu", amount), ("memory", amount)].into_iter().collect(), ..node("n", None) };
    for pod in [&huge, &requesting(json!({"cpu": "1m"}))] {
        let nodes =
            [i64::MAX, 1, 0, i64::MIN].map(|amount| [(sized(amount), vec![]), (sized(amount), vec![huge.clone(); 3])]);
        assert!(scores(pod, nodes.concat()).iter().all(|score| (0..=600).contains(score)));
        assert!(scores(pod, []).is_empty());
    }
}
