//! Runs the real actors in virtual time, against a simulated cluster that has the recorded workloads' demand.

mod api_client;
mod api_server;
mod budgets;
mod cloud;
mod devices;
mod nodes;
mod pods;
mod preemption;
mod provider;
mod scheduler;
mod storage;
mod workloads;
mod world;

pub(crate) use devices::can_replay_claims;

use crate::history::History;
use crate::ledger::Ledger;
use api_client::ApiClient;
use bellows_actors::{Autoscaler, Dependencies, Env, Metrics, Mode, Settings};
use bellows_cloud::Overlay;
use bellows_model::{Kind, Store, after, elapsed};
use provider::SimulatedProvider;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Builder;
use tokio::time::{Instant, timeout};
use world::{SharedWorld, World};

/// One way to run Bellows.
#[derive(Clone)]
pub struct Candidate {
    /// How reports name it.
    pub name: String,
    /// Its planning flags, each as `--name=value`.
    pub flags: Vec<String>,
    pub settings: Settings,
    /// From `--config`.
    pub overlay: Overlay,
    /// Its scan interval has been lengthened to [`LONG_SCAN_INTERVAL`].
    pub scans_less_often: bool,
}

/// Nearly all of a replay's time goes into plans that only the scan interval calls for.
pub(crate) const LONG_SCAN_INTERVAL: Duration = Duration::from_secs(30);
const LONG_RECORDING: Duration = Duration::from_hours(48);

impl Candidate {
    /// Pending pods start a plan at once whatever the interval, so this only makes removals a little later. It is left
    /// alone where that would be much of the unneeded time.
    pub fn scan_less_often_if_long(&mut self, history: &History) {
        let settings = &mut self.settings;
        let is_delay_small = settings.pace.unneeded_time >= LONG_SCAN_INTERVAL * 10;
        if history.length() > LONG_RECORDING && settings.scan_interval < LONG_SCAN_INTERVAL && is_delay_small {
            settings.scan_interval = LONG_SCAN_INTERVAL;
            self.scans_less_often = true;
        }
    }
}

/// `seed` breaks ties, and the same arguments give the same ledger. `on_progress` gets each stretch of time that has been replayed.
/// It starts a runtime of its own, so it must not be called from one.
pub fn replay(history: &Arc<History>, candidate: &Candidate, seed: u64, on_progress: impl Fn(Duration)) -> Ledger {
    // A paused clock jumps to the next timer whenever every task waits.
    let runtime =
        || Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime with only a clock");
    let mut ledger = Ledger::default();
    for period in 0..history.periods.len() {
        let replaying = replay_period(history, period, candidate, seed, ledger, &on_progress);
        ledger = actix::System::with_tokio_rt(runtime).block_on(replaying);
    }
    ledger
}

async fn replay_period(
    history: &Arc<History>,
    period: usize,
    candidate: &Candidate,
    seed: u64,
    ledger: Ledger,
    on_progress: &impl Fn(Duration),
) -> Ledger {
    let span = history.periods[period].span;
    let started = Instant::now();
    let clock = Arc::new(move || after(span.from, started.elapsed()));
    let world = World::new(history.clone(), period, candidate.settings.planning.clone(), clock.clone(), seed, ledger);
    let changed = world.changed.clone();
    let world = SharedWorld::new(world);

    let mut settings = Settings { mode: Mode::Act, state_config_map: None, lease: None, ..candidate.settings.clone() };
    // A request's pods start when they did in the recording, so an answer to it would change nothing that follows.
    Arc::make_mut(&mut settings.planning).batch.serves_requests = false;
    let autoscaler = Autoscaler::start(Dependencies {
        env: Env { settings: Arc::new(settings), clock: clock.clone(), has_threads: false },
        provider: Arc::new(SimulatedProvider { world: world.clone(), overlay: candidate.overlay.clone() }),
        api: Some(Arc::new(ApiClient(world.clone()))),
        metrics: Metrics::new(false),
        store: Store::default(),
        watched: Kind::ALL.to_vec(),
        cache_arbiter: actix::Arbiter::current(),
    });
    let watches = autoscaler.feed();
    let mut reported = span.from;
    loop {
        let now = clock();
        if now >= span.to {
            on_progress(elapsed(reported, span.to));
            return world.lock().close_ledger(span.to);
        }
        world.lock().step(now);
        let batches = world.lock().api.take_watch_events(now);
        for (kind, events) in batches {
            watches.deliver(kind, events).await;
        }
        on_progress(elapsed(reported, now));
        reported = now;
        let next_step = world.lock().next_step().map_or(span.to, |due| due.min(span.to));
        timeout(elapsed(now, next_step), changed.notified()).await.ok();
    }
}
