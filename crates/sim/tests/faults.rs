//! `BELLOWS_SEEDS=FROM..TO` runs other seeds. With a single seed, its whole journal is printed.

use bellows_check::random::seeds;
use bellows_sim::{Safeguard, simulate};

#[test]
fn the_promises_hold_under_faults() {
    let (seeds, mut failures, mut counts) = (seeds(0..40), Vec::new(), [0; 5]);
    for seed in seeds.clone() {
        let run = simulate(seed, None);
        if seeds.clone().count() == 1 {
            println!("{}", run.journal.join("\n"));
        }
        for (count, sign) in counts.iter_mut().zip(["to grow", "to delete", "evicts", "reopens", "is killed"]) {
            *count += run.journal.iter().filter(|line| line.contains(sign)).count();
        }
        failures.extend(run.violation.map(|violation| format!("BELLOWS_SEEDS={seed}..{}: {violation}", seed + 1)));
    }
    println!("purchases, deletions, evictions, undone removals and kills: {counts:?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(counts.iter().all(|count| *count >= seeds.clone().count() / 2), "too quiet: {counts:?}");
}

#[test]
fn rare_races_are_survived() {
    for (seed, race) in [
        (2109, "a silent watch hides a local volume"),
        (3775, "a disk is reserved for the claim of a pod that has gone"),
        (7756, "a new leader's cache shows pods on a node whose deletion is under way"),
        (7855, "a resumed drain is undone while the first deletion is under way"),
    ] {
        assert_eq!(simulate(seed, None).violation, None, "{race}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

#[test]
fn taking_out_a_safeguard_is_caught() {
    for (safeguard, promise) in
        [(Safeguard::FreshLooks, "promise 1"), (Safeguard::WatchFailures, "promise 7"), (Safeguard::Lease, "promise 4")]
    {
        let caught = (0..100).find_map(|seed| {
            Some((seed, simulate(seed, Some(safeguard)).violation.filter(|it| it.starts_with(promise))?))
        });
        println!("without {safeguard:?}: {caught:?}");
        assert!(caught.is_some(), "nothing is caught without {safeguard:?}");
    }
}
