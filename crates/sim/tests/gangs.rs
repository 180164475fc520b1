//! A gang of seven pods on four nodes, whose cheapest group can have only three for a quarter of an hour.
//! `BELLOWS_SEEDS=FROM..TO` runs other seeds.

use bellows_check::random::seeds;
use bellows_sim::{GangCase, Run, Safeguard, simulate_gang};

fn assert_clean(case: GangCase, seed: u64) -> Run {
    let run = simulate_gang(case, seed, None);
    assert_eq!(run.violation, None, "{case:?}, seed {seed}:\n{}", run.journal.join("\n"));
    run
}

fn count_lines(run: &Run, phrase: &str) -> usize {
    run.journal.iter().filter(|line| line.contains(phrase)).count()
}

#[test]
fn a_new_leader_gives_back_the_part_and_turns_to_the_next_group() {
    for seed in seeds(0..4) {
        let run = assert_clean(GangCase { has_other_group: true, has_random_faults: false }, seed);
        let phrases = ["asks to scale up gang-short by 4", "is killed", "asks to scale up gang-other by 4"];
        assert_eq!(phrases.map(|phrase| count_lines(&run, phrase)), [1; 3], "seed {seed}:\n{}", run.journal.join("\n"));
    }
}

#[test]
fn without_another_group_the_gang_is_tried_after_each_backoff_until_the_shortage_ends() {
    for seed in seeds(0..3) {
        let run = assert_clean(GangCase { has_other_group: false, has_random_faults: false }, seed);
        assert!(count_lines(&run, "asks to delete gang-short") >= 6, "seed {seed}:\n{}", run.journal.join("\n"));
    }
}

#[test]
fn the_promises_hold_for_a_gang_under_faults() {
    for seed in seeds(0..12) {
        assert_clean(GangCase { has_other_group: seed % 2 == 0, has_random_faults: true }, seed);
    }
}

#[test]
fn forgetting_a_partial_launch_at_a_takeover_is_caught() {
    let case = GangCase { has_other_group: false, has_random_faults: false };
    let violation = simulate_gang(case, 0, Some(Safeguard::StoredState)).violation;
    assert!(violation.as_ref().is_some_and(|violation| violation.contains("has not been given back")), "{violation:?}");
}
