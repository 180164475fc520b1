//! Runs the real actors in virtual time against an in-memory cluster, scheduler and cloud. One seed
//! decides everything, so a failure replays exactly.
//!
//! | Module | Job |
//! |---|---|
//! | `scenario` | What a seed draws: workloads, groups, the provider's behaviour and faults. Also the scripts. |
//! | `world` | The true state, and the timers that move it on |
//! | `cluster` | The API server, the controllers, the scheduler and the kubelets |
//! | `cloud` | Groups, instances and interruptions, and the provider in front of them |
//! | `process` | A Bellows process, with its API client and its watches |
//! | `checks` | The promises, judged against the true state |

mod checks;
mod cloud;
mod cluster;
mod process;
mod run;
mod scenario;
mod sweep;
mod world;

pub use scenario::{GangCase, Script};
pub use sweep::simulate_seeds;

use scenario::Scenario;

/// One of Bellows' defences, which a run can take away at its seam to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// A drain's live checks read from the API server, not from what the watches have delivered.
    FreshLooks,
    /// A watch says when it is failing.
    WatchFailures,
    /// Only the holder of the Lease acts.
    Lease,
    /// A provider that queues calls checks a deletion's precondition once its turn has come, not before it queues.
    PreconditionAfterQueue,
    /// A launch that was accepted, or may have been, counts until `--cloud-lag-timeout` though no inventory shows it.
    CloudLagTimeout,
    /// A group that cannot be read is reported as such, and does not fail the whole inventory.
    GroupIsolation,
    /// A passing fault pauses a drain, for up to `--max-drain-pause-time`.
    DrainPause,
    /// A live check reads only what has changed since the watches' versions, not every claim and volume.
    IncrementalReads,
    /// Bellows is given the scenario's removal budget.
    RemovalBudget,
    /// A new leader finds the state that the last one stored.
    StoredState,
}

/// What came of one simulation.
#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    /// The first check that failed.
    pub violation: Option<String>,
    /// The scenario, and then every fault, action and failed check, with its time in seconds.
    pub journal: Vec<String>,
}

/// Runs the random scenario of `seed`.
pub fn simulate(seed: u64, without: Option<Safeguard>) -> Run {
    let mut rng = fastrand::Rng::with_seed(seed);
    run::run(Scenario::random(&mut rng), rng, without)
}

/// Runs a script, with no other fault. The seed decides only the latencies and the scheduler's choices.
pub fn simulate_script(script: Script, seed: u64, without: Option<Safeguard>) -> Run {
    run::run(script.scenario(), fastrand::Rng::with_seed(seed), without)
}

/// Runs a gang against a cloud that is short of capacity. The seed decides the provider's behaviour and the faults.
pub fn simulate_gang(case: GangCase, seed: u64, without: Option<Safeguard>) -> Run {
    let mut rng = fastrand::Rng::with_seed(seed);
    run::run(case.scenario(&mut rng), rng, without)
}
