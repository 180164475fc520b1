//! Puts the parts together for each kind of run.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::output;
use crate::progress::Progress;
use crate::providers::Cloud;
use crate::signals::Signals;
use actix::Arbiter;
use bellows_actors::{Autoscaler, Dependencies, Env, Metrics, Mode, Observer, PlanReport, Settings, watched_scopes};
use bellows_cluster::live::{KubeApi, connect, watch};
use bellows_model::{Plan, Stats, Store, Timestamp};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Kubernetes kills a pod 30 seconds after SIGTERM, by default.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);
/// How long `--once` puts up with a cluster or cloud that does not answer.
const ONCE_PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(flags: &Flags) -> Result<(), Failure> {
    match flags.dry.mode() {
        Mode::Offline | Mode::Once => crate::answers::plan_once(flags).await,
        Mode::DryRun | Mode::Act => {
            let (settings, cloud) = (flags.settings(), cloud(flags).await?);
            flags.log_notes();
            keep_running(flags, settings, cloud).await
        }
    }
}

pub async fn cloud(flags: &Flags) -> Result<Cloud, Failure> {
    Cloud::new(flags, &flags.settings(), Metrics::new(flags.process.emit_per_nodegroup_metrics.0)).await
}

fn env(fixed: Option<Timestamp>, settings: Settings) -> Env {
    Env {
        settings: Arc::new(settings),
        clock: Arc::new(move || fixed.unwrap_or_else(Timestamp::now)),
        has_threads: true,
    }
}

pub fn start_offline(now: Option<Timestamp>, settings: Settings, cloud: Cloud, store: Store) -> Autoscaler {
    Autoscaler::start(Dependencies {
        env: env(now, settings),
        metrics: cloud.metrics.clone(),
        provider: cloud.provider(None),
        api: None,
        store,
        watched: Vec::new(),
        cache_arbiter: Arbiter::new().handle(),
    })
}

pub async fn client(flags: &Flags) -> Result<kube::Client, Failure> {
    connect(flags.process.target()).await.map_err(Failure::input)
}

pub async fn start_live(
    flags: &Flags,
    settings: Settings,
    cloud: Cloud,
    client: kube::Client,
) -> Result<Autoscaler, Failure> {
    let options = settings.planning.clone();
    let metrics = cloud.metrics.clone();
    let provider = cloud.provider((settings.mode == Mode::Act).then(|| client.clone()));
    let scopes = watched_scopes(&settings.planning);
    let cache_arbiter = Arbiter::new().handle();
    let autoscaler = Autoscaler::start(Dependencies {
        env: env(flags.dry.now, settings),
        metrics: metrics.clone(),
        provider,
        api: Some(Arc::new(KubeApi(client.clone()))),
        store: Store::default(),
        watched: scopes.iter().map(|scope| scope.kind).collect(),
        cache_arbiter: cache_arbiter.clone(),
    });
    for scope in scopes {
        let (client, feed, kind) = (client.clone(), autoscaler.feed(), scope.kind);
        cache_arbiter.spawn_fn(move || {
            drop(actix::spawn(watch(client, scope, async move |changes| feed.deliver(kind, changes).await)))
        });
    }
    crate::http::serve(flags, autoscaler.observer(), metrics).await?;
    crate::report_server::serve(flags, options, autoscaler.observer()).await?;
    Ok(autoscaler)
}

fn actors_stopped() -> Failure {
    Failure::Other("the planner stopped without a plan".into())
}

/// Waits for a plan, but not for a cluster or cloud that keeps failing.
pub async fn first_outlook(mut observer: Observer, is_live: bool) -> Result<Arc<PlanReport>, Failure> {
    let mut last_well = Instant::now();
    let progress = is_live.then(Progress::of_objects);
    loop {
        if let Ok(outlook) = tokio::time::timeout(Duration::from_millis(200), observer.next()).await {
            return outlook.ok_or_else(actors_stopped);
        }
        let status = observer.status().await;
        progress.iter().for_each(|progress| progress.set(status.objects_seen));
        match status.trouble {
            Some(trouble) if last_well.elapsed() > ONCE_PATIENCE => return Err(Failure::Other(trouble)),
            Some(_) => {}
            None => last_well = Instant::now(),
        }
    }
}

async fn keep_running(flags: &Flags, settings: Settings, cloud: Cloud) -> Result<(), Failure> {
    let mut signals = Signals::listen()?;
    let prints = settings.mode == Mode::DryRun;
    let autoscaler = start_live(flags, settings, cloud, client(flags).await?).await?;
    let mut observer = autoscaler.observer();
    let mut printed: Option<Plan> = None;
    loop {
        let outlook = tokio::select! {
            () = signals.stop() => break,
            outlook = observer.next() => outlook.ok_or_else(actors_stopped)?,
        };
        if prints {
            let gist = Plan { stats: Stats::default(), ..outlook.plan.clone() };
            if printed.as_ref() != Some(&gist) {
                output::print_next(&outlook.plan, &outlook.world, flags.dry.output)?;
                printed = Some(gist);
            }
        }
    }
    tracing::info!("shutting down");
    let finished = tokio::time::timeout(SHUTDOWN_TIMEOUT, autoscaler.shut_down()).await;
    finished.map_err(|_| Failure::Other("a drain could not be undone in time; the next start lifts its taint".into()))
}
