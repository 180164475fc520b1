//! Properties of the plans for seeded random clusters. `BELLOWS_SEEDS=FROM..TO` runs other seeds, or one that failed.

use crate::{decide, planning_input};
use bellows_check::random::{Purpose, cluster};
use bellows_check::{Case, check};
use bellows_model::{Kept, Move, Plan, ScaleDown, UnremovableReason};
use bellows_plan::{BalanceOptions, Expander, Options, PlanningInput, PlanningOutput, UnneededNodes, estimate};
use serde_json::{Value, json};
use std::ops::Range;
use std::sync::Arc;

fn seeds() -> Range<u64> {
    bellows_check::random::seeds(0..450)
}

fn input_and_options(seed: u64) -> (PlanningInput, Options) {
    let cluster = cluster(seed, Purpose::Planning);
    (planning_input(&cluster.objects, cluster.groups), options_for(seed))
}

pub fn options_for(seed: u64) -> Options {
    let expanders = [Expander::LeastWaste, Expander::Price, Expander::MostPods, Expander::LeastNodes, Expander::Random];
    let balance = BalanceOptions {
        labels: vec!["pool".into()],
        ignored_labels: vec![],
        memory_ratio: 0.0,
        allocatable_ratio: 0.0,
        free_ratio: 0.0,
    };
    Options {
        expanders: vec![expanders[seed as usize % expanders.len()]],
        max_nodes_total: seed.is_multiple_of(7).then_some(9),
        balance: seed.is_multiple_of(3).then_some(balance),
        ..Options::default()
    }
}

pub fn check_output(input: &PlanningInput, options: &Options, output: &PlanningOutput) -> Result<(), String> {
    check(&Case {
        snapshot: &input.snapshot,
        groups: &input.fleet.groups,
        max_nodes_total: options.max_nodes_total,
        plan: &output.plan,
        order: &output.order,
    })
}

#[test]
fn every_plan_passes_the_checker() {
    let mut scale_ups = 0;
    let mut drains = 0;
    let mut unschedulable = 0;
    let mut failures = Vec::new();
    for seed in seeds() {
        let (input, options) = input_and_options(seed);
        let output = decide(&input, &options);
        scale_ups += output.plan.scale_up.len();
        drains += output.plan.scale_down.iter().filter(|entry| !entry.moves.is_empty()).count();
        unschedulable += output.plan.unschedulable.len();
        if let Err(broken) = check_output(&input, &options, &output) {
            failures.push(format!("seed {seed}: {broken}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(
        scale_ups.min(drains).min(unschedulable) >= seeds().count() / 4,
        "too easy: {scale_ups} scale-ups, {drains} drains, {unschedulable} unschedulable pods"
    );
}

/// A few pods are packed greedily, so it takes many to exercise the cutting-stock solver and live bursts.
#[test]
fn plans_for_many_pods_pass_the_checker() {
    let mut failures = Vec::new();
    // Every tenth seed, shifted so that each expander is used.
    for seed in seeds().step_by(10).map(|seed| seed + seed / 10 % 5) {
        let mut cluster = cluster(seed, Purpose::Planning);
        let is_pending = |object: &&mut Value| object["kind"] == "Pod" && object["spec"]["nodeName"].is_null();
        let mut siblings = Vec::new();
        for pod in cluster.objects.iter_mut().filter(is_pending) {
            pod["status"]["conditions"] =
                json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
            if pod["spec"]["volumes"].as_array().is_some_and(|volumes| !volumes.is_empty()) {
                continue;
            }
            for copy in 0..30 {
                let mut sibling = pod.clone();
                sibling["metadata"]["name"] = format!("{}-{copy}", pod["metadata"]["name"].as_str().unwrap()).into();
                siblings.push(sibling);
            }
        }
        for group in &mut cluster.groups[1..] {
            group.max_size *= 10;
        }
        let mut input = planning_input(&[cluster.objects, siblings].concat(), cluster.groups);
        input.live = seed.is_multiple_of(2);
        let options = Options { max_nodes_total: None, ..options_for(seed) };
        if let Err(broken) = check_output(&input, &options, &decide(&input, &options)) {
            failures.push(format!("seed {seed}: {broken}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Breaks a plan, or returns `None` if the plan has nothing that it could break.
type Tamper = fn(&mut Plan) -> Option<()>;

fn overfill_a_new_node(plan: &mut Plan) -> Option<()> {
    let entry = plan.scale_up.iter_mut().find(|entry| entry.nodes.len() > 2)?;
    let pods: Vec<_> = entry.nodes.drain(1..).flat_map(|node| node.pods).collect();
    entry.nodes[0].pods.extend(pods);
    Some(())
}

fn remove_a_kept_node(plan: &mut Plan) -> Option<()> {
    use UnremovableReason::{InFlightPod, LocalVolume};
    let position = plan.kept.iter().position(|kept| matches!(kept.code, InFlightPod | LocalVolume))?;
    let node = plan.kept.remove(position).node;
    let node_group = node.rsplit_once('-')?.0.into();
    plan.scale_down.push(ScaleDown { node, node_group, ..ScaleDown::default() });
    Some(())
}

fn move_to_a_removed_node(plan: &mut Plan) -> Option<()> {
    let entry = plan.scale_down.iter_mut().find(|entry| !entry.moves.is_empty())?;
    entry.moves[0] = Move { to: entry.node.clone(), ..entry.moves[0].clone() };
    Some(())
}

#[test]
fn the_checker_catches_broken_plans() {
    let tampers: [Tamper; 3] = [overfill_a_new_node, remove_a_kept_node, move_to_a_removed_node];
    for tamper in tampers {
        let check_tampered = |seed| {
            let (input, options) = input_and_options(seed);
            let mut output = decide(&input, &options);
            tamper(&mut output.plan)?;
            Some(check_output(&input, &options, &output))
        };
        let results: Vec<_> = (0..).filter_map(check_tampered).take(10).collect();
        assert!(results.iter().all(Result::is_err), "{results:?}");
    }
}

/// Plans with each budget allowing one number of disruptions, and checks with each allowing another.
#[test]
fn the_checker_catches_a_budget_that_is_overdrawn_or_keeps_a_node_for_nothing() {
    let allowing = |input: &PlanningInput, disruptions| {
        let mut input = input.clone();
        for budget in Arc::make_mut(&mut input.snapshot.budgets).values_mut() {
            Arc::make_mut(budget).disruptions_allowed = disruptions;
        }
        input
    };
    let mut seeds_that_differ = 0;
    for seed in 0..150 {
        let (input, options) = input_and_options(seed);
        let strict = allowing(&input, 0);
        let lenient = allowing(&input, 100);
        let strict_output = decide(&strict, &options);
        let lenient_output = decide(&lenient, &options);
        let is_kept_by_budget = |node| {
            strict_output
                .plan
                .kept
                .iter()
                .any(|kept| kept.node == node && kept.code == UnremovableReason::DisruptionBudget)
        };
        if lenient_output.plan.scale_down.iter().any(|entry| is_kept_by_budget(entry.node.clone())) {
            seeds_that_differ += 1;
            assert!(check_output(&strict, &options, &lenient_output).unwrap_err().contains("refuses the eviction"));
            assert!(check_output(&lenient, &options, &strict_output).unwrap_err().contains("every budget allows"));
        }
    }
    assert!(seeds_that_differ >= 3, "too easy: {seeds_that_differ}");
}

#[test]
fn explanations_agree_with_the_plan_and_roll_back_their_moves() {
    for seed in seeds().take(150) {
        let (input, options) = input_and_options(seed);
        let (output, mut diagnostics) =
            estimate(&input, &Arc::new(options)).plan_scale_down_with_diagnostics(&UnneededNodes::default());
        let plan = output.plan;
        for kept in &plan.kept {
            let blockers = diagnostics.node(&kept.node, &plan).unwrap().blockers;
            assert_eq!(
                blockers[0].code.min(UnremovableReason::NoPlaceToMove),
                kept.code.min(UnremovableReason::NoPlaceToMove),
                "seed {seed}"
            );
            assert!(blockers.iter().any(|blocker| blocker.code == kept.code), "seed {seed}");
            // Of a pod that fits nowhere, an explanation says more than the plan.
            if kept.code < UnremovableReason::NoPlaceToMove {
                assert_eq!(blockers[0].message, kept.message, "seed {seed}");
            }
        }
        // Every pod's rules are known by now, so only a placement that was left behind could change an answer.
        let mut explain = |kept: &Kept| {
            let findings = diagnostics.node(&kept.node, &plan).unwrap();
            (findings.blockers, findings.moves)
        };
        let forwards: Vec<_> = plan.kept.iter().map(&mut explain).collect();
        for (kept, expected) in plan.kept.iter().zip(forwards).rev() {
            assert_eq!(explain(kept), expected, "seed {seed}");
        }
    }
}

#[test]
fn the_order_of_the_input_does_not_matter() {
    for seed in seeds().take(60) {
        let (forwards, options) = input_and_options(seed);
        let mut cluster = cluster(seed, Purpose::Planning);
        cluster.objects.reverse();
        assert_eq!(
            decide(&forwards, &options).plan,
            decide(&planning_input(&cluster.objects, cluster.groups), &options).plan,
            "seed {seed}"
        );
    }
}

/// Whether a second plan, made once the first one's nodes are upcoming, adds a node for a pod that had one.
pub fn launches_again((mut input, options): (PlanningInput, Options)) -> bool {
    let options = Arc::new(options);
    let first = estimate(&input, &options);
    for entry in &first.scale_up {
        let group = input.fleet.groups.iter_mut().find(|group| group.name == entry.node_group).unwrap();
        group.target_size += entry.delta;
    }
    input.expected = first.expected.clone();
    let unschedulable = first.plan_scale_down(&UnneededNodes::default()).plan.unschedulable;
    let second = estimate(&input, &options).scale_up;
    let mut on_new_nodes = second.iter().flat_map(|entry| &entry.nodes).flat_map(|node| &node.pods);
    on_new_nodes.any(|pod| unschedulable.iter().all(|entry| entry.pod != *pod))
}

#[test]
fn upcoming_nodes_are_not_launched_again() {
    let failed_seeds: Vec<u64> = seeds().filter(|&seed| launches_again(input_and_options(seed))).collect();
    assert!(failed_seeds.is_empty(), "{failed_seeds:?}");
}

/// On AWS prices arrive without a flag, and someone who runs with upstream's flags must get the same decisions.
#[test]
fn prices_that_nobody_asked_for_decide_nothing() {
    let mut plans_that_prices_change = 0;
    for seed in seeds().step_by(3).map(|seed| seed + seed / 3 % 3) {
        let (mut input, options) = input_and_options(seed);
        let decisions = |input: &PlanningInput| Plan { prices: None, ..decide(input, &options).plan };
        let asked = decisions(&input);
        input.fleet.groups.iter_mut().for_each(|group| group.price_is_unasked = true);
        let unasked = decisions(&input);
        input.fleet.groups.iter_mut().for_each(|group| group.price_per_hour = None);
        let unpriced = decisions(&input);
        if options.expanders == [Expander::Price] {
            assert_eq!(unasked, asked, "seed {seed}");
        } else {
            assert_eq!(unasked, unpriced, "seed {seed}");
            plans_that_prices_change += usize::from(asked != unpriced);
        }
    }
    assert!(plans_that_prices_change > 0, "too easy");
}
