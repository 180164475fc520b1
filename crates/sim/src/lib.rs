//! Runs the real actors in virtual time against an in-memory cluster, scheduler and cloud. One seed
//! decides everything, so a failure replays exactly.

mod api;
mod cloud;
mod promises;
mod replica;
mod scheduler;
mod watches;
mod workloads;
mod world;

use replica::Replica;
use std::time::Duration;
use tokio::time::sleep;
use world::Shared;

const TICK: Duration = Duration::from_millis(100);
const CALM_TICK: Duration = Duration::from_millis(500);
const FAULT_PHASE: Duration = Duration::from_mins(6);
/// Long enough for the longest pause that a storm can earn.
const SETTLE_TIMEOUT: Duration = Duration::from_hours(3);
const QUIET_PERIOD: Duration = Duration::from_mins(3);

/// One of Bellows' defences, which a run can take away at its seam to show that the checks bite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// A drain reads from the API server, not from its cache.
    FreshLooks,
    /// A watch says when it is failing.
    WatchFailures,
    Lease,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    /// The first promise that was broken.
    pub violation: Option<String>,
    /// Every fault and every act, with its time.
    pub journal: Vec<String>,
}

pub fn simulate(seed: u64, without: Option<Safeguard>) -> Run {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("a runtime with only a clock")
    };
    actix::System::with_tokio_rt(runtime).block_on(async {
        let world = Shared::new(seed, without);
        run_until_settled(&world).await;
        let mut world = world.lock();
        Run { violation: world.violation.take(), journal: std::mem::take(&mut world.journal) }
    })
}

async fn run_until_settled(world: &Shared) {
    let count = if world.lock().chance(0.5) { 2 } else { 1 };
    let mut replicas: Vec<Replica> = (0..count).map(|_| Replica::new(world, false)).collect();
    // A dry run watches beside them.
    let has_shadow = world.lock().chance(0.2);
    replicas.extend(has_shadow.then(|| Replica::new(world, true)));
    let mut settled_since = None;
    loop {
        let (age, is_settled, acts) = {
            let mut world = world.lock();
            world.is_fault_phase = world.age() < FAULT_PHASE;
            world.step();
            if world.violation.is_some() {
                return;
            }
            (world.age(), !world.is_fault_phase && world.unsettled().is_none(), world.acts)
        };
        for replica in &mut replicas {
            replica.step().await;
        }
        settled_since = settled_since.filter(|(_, then)| *then == acts).or(Some((age, acts))).filter(|_| is_settled);
        if settled_since.is_some_and(|(since, _)| age - since >= QUIET_PERIOD) {
            return;
        }
        if age > FAULT_PHASE + SETTLE_TIMEOUT {
            let mut world = world.lock();
            let why = world.unsettled().unwrap_or("the cluster never stays still".into());
            return world.violate(format!("long after the faults, {why}"));
        }
        sleep(if age < FAULT_PHASE { TICK } else { CALM_TICK }).await;
    }
}
