//! `BELLOWS_SEEDS=FROM..TO` runs other seeds, on every core. With `--nocapture` each failing seed is printed as
//! it is found, and with a single seed its whole journal is.

use bellows_check::random::seeds;
use bellows_sim::{Run, Safeguard, Script, simulate, simulate_script, simulate_seeds};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Phrases of the journal that show that the runs exercise Bellows. Each must occur once in this many seeds.
/// The last two each come from one fault, which few seeds draw.
const ACTIVITIES: [(&str, usize); 14] = [
    ("asks to scale up", 2),
    ("asks to delete", 2),
    ("evicts", 2),
    ("untaints", 2),
    ("is killed", 2),
    ("no answer", 2),
    ("cannot be decoded", 2),
    ("has its new nodes", 10),
    ("(Drifted) has replaced", 40),
    ("(Expired) has replaced", 40),
    ("the node is interrupted", 40),
    ("releases", 10),
    ("is dropped silently", 10),
    ("before its instance", 10),
];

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
        for (phrase, _) in ACTIVITIES {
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
    for (phrase, seeds_for_each) in ACTIVITIES {
        assert!(activity[phrase] >= seed_count / seeds_for_each, "too quiet: {activity:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

#[test]
fn rare_races_are_survived() {
    for (script, evidence) in [
        (Script::SilentWatchHidesLocalVolume, "which holds a local volume"),
        (Script::VolumeReservedForDeletedPod, "is bound after its pod has gone"),
        (Script::StalePodsAtTakeover, "deletions in flight: 1"),
        (Script::RollbackAtTakeover, "deletions in flight: 1"),
    ] {
        for seed in 0..2 {
            let run = simulate_script(script, seed, None);
            let journal = run.journal.join("\n");
            assert!(count_lines(&run, evidence) > 0, "{script:?} did not happen:\n{journal}");
            assert_eq!(run.violation, None, "{script:?}:\n{journal}");
        }
    }
}

fn has_violation(run: &Run, phrases: &[&str]) -> bool {
    run.journal.iter().any(|line| line.contains("VIOLATION") && phrases.iter().all(|phrase| line.contains(phrase)))
}

/// Requires a random seed that breaks `promise` without `safeguard`, and that is clean with it.
fn assert_seeds_catch(safeguard: Safeguard, promise: &str) {
    let is_caught = |seed: &u64| {
        let violation = simulate(*seed, Some(safeguard)).violation;
        violation.is_some_and(|violation| violation.starts_with(promise)) && simulate(*seed, None).violation.is_none()
    };
    let caught = (0..100).find(is_caught);
    println!("without {safeguard:?}: seed {caught:?}");
    assert!(caught.is_some(), "no seed breaks {promise} without {safeguard:?}");
}

/// Requires that `script` is clean with `safeguard`, and has a violation with all of `phrases` without it.
fn assert_script_catches(script: Script, safeguard: Safeguard, phrases: &[&str]) {
    let with = simulate_script(script, 0, None);
    assert_eq!(with.violation, None, "{}", with.journal.join("\n"));
    let without = simulate_script(script, 0, Some(safeguard));
    assert!(has_violation(&without, phrases), "{}", without.journal.join("\n"));
}

#[test]
fn checking_a_node_by_the_cache_alone_is_caught() {
    assert_seeds_catch(Safeguard::FreshLooks, "promise 1:");
    assert_script_catches(Script::SilentWatchHidesLocalVolume, Safeguard::FreshLooks, &["promise 2:"]);
}

#[test]
fn hiding_a_failing_watch_is_caught() {
    assert_seeds_catch(Safeguard::WatchFailures, "promise 7:");
}

#[test]
fn acting_without_the_lease_is_caught() {
    assert_seeds_catch(Safeguard::Lease, "promise 4:");
}

#[test]
fn checking_a_node_before_its_deletion_is_queued_is_caught() {
    let phrases = ["promise 1:", "was sent while pod default/tolerant"];
    assert_script_catches(Script::PodBoundWhileDeletionIsQueued, Safeguard::PreconditionAfterQueue, &phrases);
}

#[test]
fn trusting_an_inventory_that_lags_is_caught() {
    let phrases = ["promise 4:", "which no inventory shows yet"];
    assert_script_catches(Script::InventoryLags, Safeguard::CloudLagTimeout, &phrases);
}

#[test]
fn giving_up_at_once_on_a_call_that_timed_out_is_caught() {
    for phrases in [["promise 4:", "whose call timed out"], ["healthy group:", "backed off web-1"]] {
        assert_script_catches(Script::ScaleUpTimesOutThenActs, Safeguard::CloudLagTimeout, &phrases);
    }
}

#[test]
fn failing_every_group_for_one_is_caught() {
    let phrases = ["promise 8:", "pod default/database-0 does not run"];
    assert_script_catches(Script::OneGroupUnreadable, Safeguard::GroupIsolation, &phrases);
}

#[test]
fn rolling_a_drain_back_for_a_passing_fault_is_caught() {
    assert_script_catches(Script::WatchFailsDuringDrain, Safeguard::DrainPause, &["promise 10:", "passing fault"]);
}

#[test]
fn listing_every_claim_for_each_check_is_caught() {
    assert_script_catches(Script::WatchFailsDuringDrain, Safeguard::IncrementalReads, &["read budget:"]);
}

#[test]
fn ignoring_a_removal_budget_is_caught() {
    assert_seeds_catch(Safeguard::RemovalBudget, "removal budget:");
}

#[test]
fn forgetting_the_last_hours_evictions_at_a_takeover_is_caught() {
    let phrases = ["removal budget:", "within an hour"];
    assert_script_catches(Script::TakeoverUnderEvictionLimit, Safeguard::StoredState, &phrases);
}
