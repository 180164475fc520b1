//! Seeded random clusters. `BELLOWS_SEEDS=FROM..TO` runs other seeds, or one that failed.

use crate::{decide, world};
use bellows_check::random::{Purpose, cluster};
use bellows_check::{Case, check};
use bellows_model::{Move, Plan, ScaleDown};
use bellows_plan::{BalanceOptions, Expander, Options, PlanningInput, PlanningOutput, estimate};
use serde_json::{Value, json};
use std::ops::Range;
use std::sync::Arc;

fn seeds() -> Range<u64> {
    bellows_check::random::seeds(0..450)
}

fn setting(seed: u64) -> (PlanningInput, Options) {
    let cluster = cluster(seed, Purpose::Planning);
    let expanders = [Expander::LeastWaste, Expander::Price, Expander::MostPods, Expander::LeastNodes, Expander::Random];
    let similarity = BalanceOptions {
        labels: vec!["pool".into()],
        ignored_labels: vec![],
        memory_ratio: 0.0,
        allocatable_ratio: 0.0,
        free_ratio: 0.0,
    };
    let options = Options {
        expanders: vec![expanders[seed as usize % expanders.len()]],
        max_nodes_total: seed.is_multiple_of(7).then_some(9),
        balance: seed.is_multiple_of(3).then_some(similarity),
        ..Options::default()
    };
    (world(&cluster.objects, cluster.groups), options)
}

/// The checker's verdict on a seed's plan, after `tamper` has had it.
fn verdict(seed: u64, tamper: impl FnOnce(&mut Plan) -> Option<()>) -> Option<Result<(), String>> {
    let (world, options) = setting(seed);
    let mut decision = decide(&world, &options);
    tamper(&mut decision.plan)?;
    Some(judge(&world, &options, &decision))
}

fn judge(world: &PlanningInput, options: &Options, decision: &PlanningOutput) -> Result<(), String> {
    check(&Case {
        snapshot: &world.snapshot,
        groups: &world.fleet.groups,
        max_nodes_total: options.max_nodes_total,
        plan: &decision.plan,
        order: &decision.order,
    })
}

#[test]
fn every_plan_passes_the_checker() {
    let (mut bought, mut moved, mut refused) = (0, 0, 0);
    let mut failures = Vec::new();
    for seed in seeds() {
        let count = |plan: &mut Plan| {
            bought += plan.scale_up.len();
            moved += plan.scale_down.iter().filter(|it| !it.moves.is_empty()).count();
            refused += plan.unschedulable.len();
            Some(())
        };
        failures.extend(verdict(seed, count).unwrap().err().map(|broken| format!("seed {seed}: {broken}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let runs = seeds().count();
    assert!(bought.min(moved).min(refused) >= runs / 4, "too easy: {bought} bought, {moved} moved, {refused} refused");
}

/// Few pods are bought for node by node, so this is what puts the mix and live bursts to the test.
#[test]
fn plans_for_crowds_pass_the_checker() {
    let mut failures = Vec::new();
    for seed in seeds().step_by(10).map(|seed| seed + seed / 10 % 5) {
        let mut cluster = cluster(seed, Purpose::Planning);
        let is_pending = |it: &&mut Value| it["kind"] == "Pod" && it["spec"]["nodeName"].is_null();
        let mut crowd = Vec::new();
        for pod in cluster.objects.iter_mut().filter(is_pending) {
            pod["status"]["conditions"] =
                json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
            for copy in (0..30).filter(|_| pod["spec"]["volumes"].as_array().is_none_or(Vec::is_empty)) {
                let mut sibling = pod.clone();
                sibling["metadata"]["name"] = format!("{}-{copy}", pod["metadata"]["name"].as_str().unwrap()).into();
                crowd.push(sibling);
            }
        }
        cluster.groups.iter_mut().skip(1).for_each(|group| group.max_size *= 10);
        let mut world = world(&[cluster.objects, crowd].concat(), cluster.groups);
        world.live = seed.is_multiple_of(2);
        let options = Options { max_nodes_total: None, ..setting(seed).1 };
        failures
            .extend(judge(&world, &options, &decide(&world, &options)).err().map(|it| format!("seed {seed}: {it}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_checker_catches_broken_plans() {
    type Tamper = fn(&mut Plan) -> Option<()>;
    let overfill: Tamper = |plan| {
        let entry = plan.scale_up.iter_mut().find(|it| it.nodes.len() > 2)?;
        let pods = entry.nodes.drain(1..).flat_map(|node| node.pods).collect::<Vec<_>>();
        entry.nodes[0].pods.extend(pods);
        Some(())
    };
    let remove_a_kept_node: Tamper = |plan| {
        use bellows_model::UnremovableReason::{InFlightPod, LocalVolume};
        let kept = plan.kept.remove(plan.kept.iter().position(|it| matches!(it.code, InFlightPod | LocalVolume))?);
        let node_group = kept.node.rsplit_once('-')?.0.into();
        plan.scale_down.push(ScaleDown {
            node: kept.node,
            node_group,
            moves: vec![],
            released_claims: vec![],
            not_before: None,
        });
        Some(())
    };
    let move_to_a_removed_node: Tamper = |plan| {
        let entry = plan.scale_down.iter_mut().find(|it| !it.moves.is_empty())?;
        entry.moves[0] = Move { to: entry.node.clone(), ..entry.moves[0].clone() };
        Some(())
    };
    for tamper in [overfill, remove_a_kept_node, move_to_a_removed_node] {
        let verdicts: Vec<_> = (0..).filter_map(|seed| verdict(seed, tamper)).take(10).collect();
        assert!(verdicts.iter().all(Result::is_err), "{verdicts:?}");
    }
}

#[test]
fn the_order_of_the_input_does_not_matter() {
    for seed in seeds().take(60) {
        let (forwards, options) = setting(seed);
        let mut cluster = cluster(seed, Purpose::Planning);
        cluster.objects.reverse();
        assert_eq!(
            decide(&forwards, &options).plan,
            decide(&world(&cluster.objects, cluster.groups), &options).plan,
            "seed {seed}"
        );
    }
}

#[test]
fn nodes_on_their_way_are_not_bought_again() {
    let mut failures = Vec::new();
    for seed in seeds() {
        let (mut world, options) = setting(seed);
        let options = Arc::new(options);
        let first = estimate(&world, &options);
        for entry in &first.scale_up {
            world.fleet.groups.iter_mut().find(|it| it.name == entry.node_group).unwrap().target_size += entry.delta;
        }
        world.expected = first.expected.clone();
        let refused: Vec<_> =
            first.plan_scale_down(&Default::default()).plan.unschedulable.into_iter().map(|it| it.pod).collect();
        let second = estimate(&world, &options).scale_up;
        let mut bought_for = second.iter().flat_map(|it| &it.nodes).flat_map(|node| &node.pods);
        failures.extend(bought_for.any(|pod| !refused.contains(pod)).then_some(seed));
    }
    assert_eq!(failures, [0; 0]);
}
