//! Starts the actors, the watches and the servers that each kind of run needs, and runs the controller.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::output::PlanSeries;
use crate::progress::Progress;
use crate::providers::Cloud;
use crate::recorder::Recorder;
use crate::signals::Signals;
use crate::verdict_log::VerdictLog;
use actix::Arbiter;
use bellows_actors::{Autoscaler, Dependencies, Env, Metrics, Mode, Observer, PlanReport, Settings, watched_scopes};
use bellows_cluster::live::{KubeApi, connect, watch};
use bellows_model::{Store, Timestamp};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Kubernetes kills a pod 30 seconds after SIGTERM, by default, so Bellows gives up a little earlier.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);
/// How long a single plan waits for a failing cluster or cloud. It is short because a person or a script is waiting.
const FIRST_PLAN_FAILURE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often that wait checks the actors' status, which is also how often the progress line moves.
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(flags: &Flags) -> Result<(), Failure> {
    match flags.dry_run.mode() {
        Mode::Offline | Mode::Once => crate::one_shot::plan_once(flags).await,
        Mode::DryRun | Mode::Act => run_until_signal(flags).await,
    }
}

pub async fn load_cloud(flags: &Flags) -> Result<Cloud, Failure> {
    Cloud::new(flags, &flags.settings(), Metrics::new(flags.process.emit_per_nodegroup_metrics.is_on())).await
}

pub async fn connect_to_cluster(flags: &Flags) -> Result<kube::Client, Failure> {
    connect(flags.process.target()).await.map_err(Failure::input)
}

/// With `fixed_time` the clock stands still, as `--now` asks.
fn env(fixed_time: Option<Timestamp>, settings: Settings) -> Env {
    Env {
        settings: Arc::new(settings),
        clock: Arc::new(move || fixed_time.unwrap_or_else(Timestamp::now)),
        has_threads: true,
    }
}

/// Starts the actors on objects that were read from files.
pub fn start_offline(now: Option<Timestamp>, settings: Settings, cloud: Cloud, store: Store) -> Autoscaler {
    Autoscaler::start(Dependencies {
        env: env(now, settings),
        metrics: cloud.metrics.clone(),
        provider: cloud.into_provider(None),
        api: None,
        store,
        watched: Vec::new(),
        cache_arbiter: Arbiter::new().handle(),
    })
}

/// Starts the actors, the watches that feed them, and the HTTP servers.
pub async fn start_live(
    flags: &Flags,
    settings: Settings,
    cloud: Cloud,
    client: kube::Client,
) -> Result<Autoscaler, Failure> {
    let metrics = cloud.metrics.clone();
    let provider = cloud.into_provider((settings.mode == Mode::Act).then(|| client.clone()));
    let scopes = watched_scopes(&settings.planning);
    // Watch events are decoded and applied on a thread of their own, so a large list cannot delay the Lease's renewal.
    let cache_arbiter = Arbiter::new().handle();
    let autoscaler = Autoscaler::start(Dependencies {
        env: env(flags.dry_run.now, settings.clone()),
        metrics: metrics.clone(),
        provider,
        api: Some(Arc::new(KubeApi(client.clone()))),
        store: Store::default(),
        watched: scopes.iter().map(|scope| scope.kind).collect(),
        cache_arbiter: cache_arbiter.clone(),
    });
    for scope in scopes {
        let client = client.clone();
        let sink = autoscaler.feed();
        let kind = scope.kind;
        cache_arbiter.spawn_fn(move || {
            actix::spawn(watch(client, scope, async move |events| sink.deliver(kind, events).await));
        });
    }
    crate::http::serve(flags, autoscaler.observer(), metrics).await?;
    crate::report_server::serve(flags, settings, autoscaler.observer()).await?;
    Ok(autoscaler)
}

fn actors_stopped() -> Failure {
    Failure::Other("the planner stopped without a plan".into())
}

/// Waits for the first plan for as long as listing takes, but gives up on a cluster or cloud that keeps failing.
pub async fn first_report(mut observer: Observer, progress: Option<Progress>) -> Result<Arc<PlanReport>, Failure> {
    let mut last_healthy = Instant::now();
    loop {
        if let Ok(report) = tokio::time::timeout(STATUS_POLL_INTERVAL, observer.next()).await {
            return report.ok_or_else(actors_stopped);
        }
        let status = observer.status().await;
        if let Some(progress) = &progress {
            progress.set(status.objects_seen);
        }
        match status.trouble {
            Some(cause) if last_healthy.elapsed() > FIRST_PLAN_FAILURE_TIMEOUT => return Err(Failure::Other(cause)),
            Some(_) => {}
            None => last_healthy = Instant::now(),
        }
    }
}

/// The controller, or a shadow, which prints how its plans change and logs its verdict.
async fn run_until_signal(flags: &Flags) -> Result<(), Failure> {
    let settings = flags.settings();
    let cloud = load_cloud(flags).await?;
    flags.log_notes();
    let mut signals = Signals::listen()?;
    let prints_plans = settings.mode == Mode::DryRun;
    let recorder = Recorder::open(flags, &settings, cloud.metrics.clone())?;
    let client = connect_to_cluster(flags).await?;
    let autoscaler = start_live(flags, settings, cloud, client).await?;
    let recorder = recorder.map(|recorder| recorder.start(autoscaler.observer()));
    let mut observer = autoscaler.observer();
    let mut series = PlanSeries::new(flags.dry_run.output);
    let mut verdict_log = VerdictLog::default();
    loop {
        let report = tokio::select! {
            () = signals.received() => break,
            report = observer.next() => report.ok_or_else(actors_stopped)?,
        };
        if prints_plans {
            series.print(&report)?;
        }
        if let Some(verdict) = &report.plan.verdict {
            verdict_log.observe(verdict, report.world.now);
        }
    }
    series.finish()?;
    verdict_log.log_final();
    tracing::info!("shutting down");
    if let Some(recorder) = recorder {
        recorder.finish().await;
    }
    let stopped = tokio::time::timeout(SHUTDOWN_TIMEOUT, autoscaler.shut_down()).await;
    stopped.map_err(|_| Failure::Other("a drain could not be rolled back in time; its node is still tainted".into()))
}
