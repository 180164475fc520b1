//! Properties of consolidation on seeded random clusters. `BELLOWS_SEEDS=FROM..TO` runs other seeds, or one that failed.

use crate::consolidation::consolidating;
use crate::{decide, planning_input};
use bellows_check::random::{Purpose, RandomCluster, cluster, seeds};
use bellows_check::{Case, check_consolidated};
use bellows_model::{NodeGroup, Plan};
use bellows_plan::{Options, PlanningInput, PlanningOutput};
use serde_json::json;

fn input_and_options(seed: u64) -> (PlanningInput, Options) {
    consolidation_input(seed, cluster(seed, Purpose::Planning))
}

/// Odd seeds are of a running cluster, whose pods land by the scheduler's scores.
pub fn consolidation_input(seed: u64, mut cluster: RandomCluster) -> (PlanningInput, Options) {
    for pod in
        cluster.objects.iter_mut().filter(|object| object["kind"] == "Pod" && object["spec"]["nodeName"].is_null())
    {
        pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    }
    // Few random groups suit another's pods, so each gets a cheaper twin with no members.
    let twin = |group: &NodeGroup| NodeGroup {
        name: format!("{}-cheap", group.name).into(),
        price_per_hour: group.price_per_hour.map(|price| price / 3.0),
        min_size: 0,
        target_size: 0,
        instances: Vec::new(),
        ..group.clone()
    };
    let twins: Vec<NodeGroup> = cluster.groups.iter().map(twin).collect();
    cluster.groups.extend(twins);
    let input = PlanningInput { live: seed % 2 == 1, ..planning_input(&cluster.objects, cluster.groups) };
    (input, Options { max_nodes_total: seed.is_multiple_of(7).then_some(9), ..consolidating() })
}

fn check(input: &PlanningInput, options: &Options, output: &PlanningOutput, plan: &Plan) -> Result<(), String> {
    let (snapshot, groups) = (&input.snapshot, &input.fleet.groups);
    check_consolidated(&Case { snapshot, groups, max_nodes_total: options.max_nodes_total, plan, order: &output.order })
}

#[test]
fn every_consolidated_plan_passes_the_checker_and_repeats_exactly() {
    let seeds = seeds(0..400);
    let mut replacements = 0;
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let (input, options) = input_and_options(seed);
        let output = decide(&input, &options);
        replacements += output.plan.replace.len();
        if let Err(broken) = check(&input, &options, &output, &output.plan) {
            failures.push(format!("seed {seed}: {broken}"));
        }
        if seed.is_multiple_of(5) {
            assert_eq!(decide(&input, &options).plan, output.plan, "seed {seed}");
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(replacements >= seeds.count() / 20, "too easy: {replacements} replacements");
}

#[test]
fn the_checker_catches_a_broken_replacement() {
    let breaks: [fn(&mut Plan); 6] = [
        |plan| plan.replace[0].saves_per_hour += 0.01,
        |plan| drop(plan.replace[0].moves.pop()),
        |plan| drop(plan.replace[0].add.pop()),
        |plan| plan.replace[0].moves[0].to = plan.replace[0].remove[0].clone(),
        |plan| plan.replace[0].add[0].zone = Some("zone-x".into()),
        |plan| plan.replace.push(plan.replace[0].clone()),
    ];
    let mut planned =
        (0..400).map(input_and_options).map(|(input, options)| (decide(&input, &options), input, options));
    let (output, input, options) = planned.find(|(output, ..)| !output.plan.replace.is_empty()).unwrap();
    assert_eq!(check(&input, &options, &output, &output.plan), Ok(()));
    for (index, change) in breaks.into_iter().enumerate() {
        let mut plan = output.plan.clone();
        change(&mut plan);
        assert!(check(&input, &options, &output, &plan).is_err(), "change {index}");
    }
}
