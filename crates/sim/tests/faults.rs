//! `BELLOWS_SEEDS=FROM..TO` runs other seeds, on every core. With `--nocapture` each failing seed is printed as
//! it is found, and with a single seed its whole journal is.

use bellows_check::random::seeds;
use bellows_sim::{Race, Run, Safeguard, simulate, simulate_race, simulate_seeds};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Phrases of the journal that show that the runs exercise Bellows. Each must occur in a fair share of seeds.
const ACTIVITIES: [&str; 7] =
    ["asks to scale up", "asks to delete", "evicts", "untaints", "is killed", "no answer", "cannot be decoded"];

fn count_lines(run: &Run, phrase: &str) -> usize {
    run.journal.iter().filter(|line| line.contains(phrase)).count()
}

#[test]
fn the_promises_hold_under_faults() {
    let seeds = seeds(0..40);
    let seed_count = seeds.clone().count();
    let failures = Mutex::new(BTreeMap::new());
    let activity = Mutex::new(BTreeMap::<&str, usize>::new());
    simulate_seeds(seeds, |seed, run| {
        if seed_count == 1 {
            println!("{}", run.journal.join("\n"));
        }
        for phrase in ACTIVITIES {
            *activity.lock().unwrap().entry(phrase).or_default() += count_lines(&run, phrase);
        }
        if let Some(violation) = run.violation {
            println!("BELLOWS_SEEDS={seed}..{}: {violation}", seed + 1);
            failures.lock().unwrap().insert(seed, violation);
        }
    });
    let failures = failures.into_inner().unwrap();
    let activity = activity.into_inner().unwrap();
    println!("{seed_count} seeds, {} failed: {activity:?}", failures.len());
    assert!(failures.is_empty(), "these seeds failed: {:?}", failures.keys());
    assert!(activity.values().all(|count| *count >= seed_count / 2), "too quiet: {activity:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

#[test]
fn rare_races_are_survived() {
    for (race, evidence) in [
        (Race::SilentWatchHidesLocalVolume, "which holds a local volume"),
        (Race::VolumeReservedForDeletedPod, "is bound after its pod has gone"),
        (Race::StalePodsAtTakeover, "deletions in flight: 1"),
        (Race::RollbackAtTakeover, "deletions in flight: 1"),
    ] {
        for seed in 0..2 {
            let run = simulate_race(race, seed, None);
            let journal = run.journal.join("\n");
            assert!(count_lines(&run, evidence) > 0, "{race:?} did not happen:\n{journal}");
            assert_eq!(run.violation, None, "{race:?}:\n{journal}");
        }
    }
}

/// Finds a seed that, without `safeguard`, has a violation that contains all of `phrases`, and that is clean with it.
fn assert_caught_without(safeguard: Safeguard, phrases: &[&str]) {
    let is_expected = |line: &String| line.contains("VIOLATION") && phrases.iter().all(|phrase| line.contains(phrase));
    for seed in 0..200 {
        let run = simulate(seed, Some(safeguard));
        if let Some(violation) = run.journal.iter().find(|line| is_expected(line))
            && simulate(seed, None).violation.is_none()
        {
            println!("without {safeguard:?}, seed {seed}: {violation}");
            return;
        }
    }
    panic!("no seed shows {phrases:?} without {safeguard:?}");
}

#[test]
fn checking_a_node_by_the_cache_alone_is_caught() {
    assert_caught_without(Safeguard::FreshLooks, &["promise 1:"]);
    let run = simulate_race(Race::SilentWatchHidesLocalVolume, 0, Some(Safeguard::FreshLooks));
    assert!(run.violation.is_some_and(|violation| violation.starts_with("promise 2:")));
}

#[test]
fn hiding_a_failing_watch_is_caught() {
    assert_caught_without(Safeguard::WatchFailures, &["promise 7:"]);
}

#[test]
fn acting_without_the_lease_is_caught() {
    assert_caught_without(Safeguard::Lease, &["promise 4:"]);
}

#[test]
fn checking_a_node_before_its_deletion_is_queued_is_caught() {
    assert_caught_without(Safeguard::PreconditionAfterQueue, &["promise 1:", "was sent while pod default/tolerant"]);
}

#[test]
fn trusting_an_inventory_that_lags_is_caught() {
    assert_caught_without(Safeguard::CloudLagTimeout, &["promise 4:", "which no inventory shows yet"]);
}

#[test]
fn giving_up_at_once_on_a_call_that_timed_out_is_caught() {
    assert_caught_without(Safeguard::CloudLagTimeout, &["promise 4:", "whose call timed out"]);
}

#[test]
fn failing_every_group_for_one_is_caught() {
    assert_caught_without(Safeguard::GroupIsolation, &["promise 8:"]);
}
