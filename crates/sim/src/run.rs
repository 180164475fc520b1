//! The main loop of one simulation: it steps the world and the processes until the cluster has settled.

use crate::process::Replica;
use crate::scenario::{FAULT_PHASE, Scenario};
use crate::world::{SharedWorld, World};
use crate::{Run, Safeguard};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// The least time between two steps. It is also about how far a healthy watch lags.
const TICK: Duration = Duration::from_millis(100);
/// The longest time between two steps, so that the end of a run is noticed when nothing happens.
const LONGEST_IDLE: Duration = Duration::from_secs(10);
/// A run ends once the cluster has been settled, with nothing launched, evicted or deleted, for this long.
/// It is longer than the provision timeout and the longest backoff of a group.
const QUIET_PERIOD: Duration = Duration::from_secs(130);
/// Under `--consolidate` it must also have been quiet for this long, but for the retries of a broken group or of a pod that
/// can never run. This outlasts the hour for which a replacement's node is left alone, and so two searches.
const CONSOLIDATED_QUIET_PERIOD: Duration = Duration::from_mins(65);
/// How long the cluster gets to settle after the faults. The longest backoff that they can earn is a pod's, of 30 minutes.
const SETTLE_TIMEOUT: Duration = Duration::from_mins(45);
/// How much longer it gets under a removal budget, against which an eviction counts for an hour.
const BUDGET_ALLOWANCE: Duration = Duration::from_hours(1);
/// How much longer it gets where nodes are replaced. Each step can wait an hour, for an eviction limit or for the last step's node.
const REPLACEMENT_ALLOWANCE: Duration = Duration::from_hours(5);
/// A run goes on for this long after its first violation, so that the journal shows the consequences.
const AFTERMATH: Duration = Duration::from_secs(20);

pub(crate) fn run(scenario: Scenario, rng: fastrand::Rng, without: Option<Safeguard>) -> Run {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("a runtime with only a clock")
    };
    actix::System::with_tokio_rt(runtime).block_on(async {
        let shared = SharedWorld::new(scenario, rng, without);
        run_until_settled(&shared).await;
        let mut world = shared.lock();
        let violation = world.violation.take().map(|violation| violation.message);
        Run { violation, journal: std::mem::take(&mut world.journal) }
    })
}

async fn run_until_settled(shared: &SharedWorld) {
    let roles = shared.lock().scenario.replicas.clone();
    let mut replicas: Vec<Replica> = roles.into_iter().map(|role| Replica::new(shared, role)).collect();
    let changed = shared.lock().changed.clone();
    let mut last_unsettled = FAULT_PHASE;
    loop {
        shared.lock().step();
        for replica in &mut replicas {
            replica.step().await;
        }
        if is_over(&mut shared.lock(), &mut last_unsettled) {
            break;
        }
        // Idle time is skipped: the next step comes when a timer is due, or when Bellows has changed something.
        let idle = shared.lock().time_to_next_timer().min(LONGEST_IDLE);
        timeout(idle, changed.notified()).await.ok();
        sleep(TICK).await;
    }
    for replica in &replicas {
        replica.check_final_metrics();
    }
}

fn is_over(world: &mut World, last_unsettled: &mut Duration) -> bool {
    let age = world.age();
    if let Some(violation) = &world.violation {
        return age >= violation.at + AFTERMATH;
    }
    if age < FAULT_PHASE {
        return false;
    }
    let why_unsettled = world.why_unsettled();
    if why_unsettled.is_some() {
        *last_unsettled = age;
    }
    let may_consolidate_more =
        world.scenario.consolidates && age < world.last_useful_action.max(FAULT_PHASE) + CONSOLIDATED_QUIET_PERIOD;
    if age >= (*last_unsettled).max(world.last_action) + QUIET_PERIOD && !may_consolidate_more {
        return true;
    }
    let mut allowance = world.scenario.removal_budget.map_or(Duration::ZERO, |_| BUDGET_ALLOWANCE);
    if world.scenario.maintenance.replaces_nodes() || world.scenario.consolidates {
        allowance += REPLACEMENT_ALLOWANCE;
    }
    if world.scenario.consolidates {
        // Once for a replacement's node to be left alone, and once to see that nothing follows.
        allowance += CONSOLIDATED_QUIET_PERIOD * 2;
    }
    if age > FAULT_PHASE + SETTLE_TIMEOUT + allowance {
        world.report_unsettled(why_unsettled.as_deref().unwrap_or("nodes are still added or removed"));
        return true;
    }
    false
}
