use super::*;
use crate::consolidation::discount::Discount;

fn amounts(cpu: i32, memory: i32) -> Amounts {
    let mut amounts = Amounts::default();
    (amounts.0[CPU], amounts.0[MEMORY]) = (cpu, memory);
    amounts
}

/// Each node is its price, its free CPU, and the CPU of its pods. Each offer is its price and its CPU. Every pod has as
/// much memory as CPU, and an eviction costs 0.01.
fn problem(nodes: &[(f64, i32, &[i32])], offers: &[(f64, i32)]) -> Problem {
    let allowance = Allowance { removals: vec![100], launches: vec![100], total_launches: 100 };
    let mut problem =
        Problem { allowance, allowed: vec![vec![true; nodes.len() + offers.len()]], ..Problem::default() };
    for &(price, free, pods) in nodes {
        let first = problem.pods.len();
        problem.pods.extend(pods.iter().map(|&cpu| MovablePod { size: amounts(cpu, cpu), class: 0, exclusion: None }));
        let gain = Some(price - 0.01 * pods.len() as f64);
        problem.nodes.push(ExistingNode {
            free: amounts(free, free),
            gain,
            price,
            group: 0,
            pods: first..problem.pods.len(),
        });
    }
    problem.offers.extend(offers.iter().map(|&(cost, cpu)| Offer { free: amounts(cpu, cpu), cost, group: 0 }));
    problem
}

#[test]
fn several_nodes_are_replaced_with_several_others() {
    // No two of the pods share a new node unless they are a 6 and a 4.
    let problem = problem(&[(1.0, 0, &[6, 6]), (1.0, 0, &[4, 4, 4]), (1.0, 2, &[6])], &[(0.5, 10)]);
    let answer = search(&problem, 2000, 0);
    assert_eq!((answer.removed, answer.launched), (vec![0, 1, 2], vec![0, 0, 0]));
    assert!((answer.gain - (3.0 - 0.06 - 1.5)).abs() < 1e-9);
}

#[test]
fn pods_that_exclude_each_other_get_a_node_each() {
    let mut problem = problem(&[(1.0, 0, &[1]), (1.0, 0, &[1])], &[(0.1, 10)]);
    assert_eq!(search(&problem, 1000, 0).launched.len(), 1);
    for pod in &mut problem.pods {
        pod.exclusion = Some(0);
    }
    assert_eq!(search(&problem, 1000, 0).launched.len(), 2);
}

#[test]
fn the_allowance_bounds_removals_and_launches_and_what_is_left_is_returned() {
    let mut problem = problem(&[(1.0, 0, &[8]), (2.0, 0, &[8]), (3.0, 0, &[8])], &[(0.1, 10)]);
    problem.allowance = Allowance { removals: vec![2], launches: vec![5], total_launches: 5 };
    assert_eq!(search(&problem, 1000, 0).removed, [1, 2]);
    problem.allowance.launches = vec![1];
    let answer = search(&problem, 1000, 0);
    assert_eq!(answer.removed, [2]);
    assert_eq!(answer.allowance, Allowance { removals: vec![1], launches: vec![0], total_launches: 4 });
}

#[test]
fn moves_beyond_the_threshold_have_to_pay_the_surcharge_too() {
    let mut problem = problem(&[(0.2, 0, &[8]), (0.15, 0, &[8])], &[(0.1, 10)]);
    assert_eq!(search(&problem, 1000, 0).removed, [0, 1]);
    problem.surcharge = Surcharge { after_moves: 1, per_move: 0.05 };
    assert_eq!(search(&problem, 1000, 0).removed, [0]);
}

#[test]
fn savings_beyond_the_threshold_are_discounted() {
    let mut problem = problem(&[(1.0, 0, &[8]), (0.4, 0, &[8]), (0.14, 0, &[8])], &[(0.1, 10)]);
    assert_eq!(search(&problem, 1000, 0).removed, [0, 1, 2]);
    problem.discount = Discount { undiscounted_saving: 0.9 };
    assert_eq!(search(&problem, 1000, 0).removed, [0, 1]);
}
