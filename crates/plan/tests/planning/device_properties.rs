//! Properties of the plans for seeded random clusters with devices. `BELLOWS_SEEDS=FROM..TO` runs other seeds.

use crate::consolidation_properties::consolidation_input;
use crate::properties::{check_output, launches_again, options_for};
use crate::{decide, planning_input};
use bellows_check::random::{DeviceFeatures, Purpose, RandomCluster, cluster_with_devices, seeds};
use bellows_check::{Case, check_consolidated};
use bellows_model::{Move, ObjectKey};
use bellows_plan::PlanningInput;
use std::sync::Arc;

fn cluster(seed: u64) -> RandomCluster {
    let features = if seed.is_multiple_of(4) { DeviceFeatures::Basic } else { DeviceFeatures::All };
    cluster_with_devices(seed, Purpose::Planning, features)
}

fn input(seed: u64) -> PlanningInput {
    let cluster = cluster(seed);
    planning_input(&cluster.objects, cluster.groups)
}

fn count_with_claims<'a>(input: &PlanningInput, pods: impl Iterator<Item = &'a ObjectKey>) -> usize {
    let has_claims =
        |key: &&ObjectKey| input.snapshot.pods().any(|pod| pod.key == **key && !pod.device_claims.is_empty());
    pods.filter(has_claims).count()
}

fn moved(moves: &[Move]) -> impl Iterator<Item = &ObjectKey> {
    moves.iter().map(|planned| &planned.pod)
}

#[test]
fn every_plan_with_devices_passes_the_checker() {
    let seeds = seeds(0..250);
    let (mut on_new_nodes, mut moves, mut unschedulable) = (0, 0, 0);
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let (input, options) = (input(seed), options_for(seed));
        let output = decide(&input, &options);
        let plan = &output.plan;
        let new_nodes = plan.scale_up.iter().flat_map(|entry| &entry.nodes);
        on_new_nodes += count_with_claims(&input, new_nodes.flat_map(|node| &node.pods));
        moves += count_with_claims(&input, plan.scale_down.iter().flat_map(|entry| moved(&entry.moves)));
        unschedulable += count_with_claims(&input, plan.unschedulable.iter().map(|entry| &entry.pod));
        if let Err(broken) = check_output(&input, &options, &output) {
            failures.push(format!("seed {seed}: {broken}"));
        }
    }
    let counts = format!("{on_new_nodes} pods with claims on new nodes, {moves} moved, {unschedulable} unschedulable");
    println!("{counts}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(on_new_nodes.min(moves).min(unschedulable) >= seeds.count() / 8, "too easy: {counts}");
}

#[test]
fn every_consolidated_plan_with_devices_passes_the_checker() {
    let seeds = seeds(0..150);
    let (mut drained, mut replaced) = (0, 0);
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let (input, options) = consolidation_input(seed, cluster(seed));
        let output = decide(&input, &options);
        let plan = &output.plan;
        drained += count_with_claims(&input, plan.scale_down.iter().flat_map(|entry| moved(&entry.moves)));
        replaced += count_with_claims(&input, plan.replace.iter().flat_map(|entry| moved(&entry.moves)));
        let (snapshot, groups, max_nodes_total) = (&input.snapshot, &input.fleet.groups, options.max_nodes_total);
        if let Err(broken) = check_consolidated(&Case { snapshot, groups, max_nodes_total, plan, order: &output.order })
        {
            failures.push(format!("seed {seed}: {broken}"));
        }
    }
    let counts = format!("{drained} pods with claims moved by a deletion, {replaced} by a replacement");
    println!("{counts}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(drained.min(replaced) >= seeds.count() / 20, "too easy: {counts}");
}

#[test]
fn upcoming_nodes_with_devices_are_not_launched_again() {
    let failed_seeds: Vec<u64> =
        seeds(0..150).filter(|&seed| launches_again((input(seed), options_for(seed)))).collect();
    assert!(failed_seeds.is_empty(), "{failed_seeds:?}");
}

/// Plans as if every device were free, and checks against the true allocations.
#[test]
fn the_checker_catches_a_device_that_is_given_twice() {
    let mut caught = 0;
    for seed in 0..30 {
        let (input, options) = (input(seed), options_for(seed));
        let mut careless = input.clone();
        for claim in Arc::make_mut(&mut careless.snapshot.resource_claims).values_mut() {
            if let Some(allocation) = &mut Arc::make_mut(claim).allocation {
                allocation.devices.clear();
            }
        }
        let verdict = check_output(&input, &options, &decide(&careless, &options));
        caught += usize::from(verdict.is_err_and(|broken| broken.contains("fails devices")));
    }
    assert!(caught >= 8, "only {caught} plans were caught");
}
