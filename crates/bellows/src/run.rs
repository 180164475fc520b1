//! Puts the parts together for each kind of run.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::output;
use crate::progress::Progress;
use actix::Arbiter;
use bellows_actors::{Autoscaler, Clock, Mode, Parts, Settings, watched_scopes};
use bellows_cloud::Provider;
use bellows_cloud_fake::{Config, FakeCloud, PaperCloud};
use bellows_cluster::files::{self, SnapshotFiles};
use bellows_cluster::live::{KubeApi, connect, watch};
use bellows_model::{Plan, Stats, Store, Timestamp};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::signal::unix::{SignalKind, signal};

/// Kubernetes kills a pod 30 seconds after SIGTERM, by default.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);
/// How long `--once` puts up with a cluster or cloud that does not answer.
const ONCE_PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(flags: &Flags) -> Result<(), Failure> {
    let settings = flags.settings();
    let cloud = read_cloud(flags, settings.mode)?;
    flags.log_notes();
    match settings.mode {
        Mode::Offline => plan_offline(flags, settings, cloud).await,
        Mode::Once => {
            let plan = first_plan(&mut start_live(flags, settings, cloud).await?, true).await?;
            output::print(&plan, flags.output)
        }
        Mode::DryRun | Mode::Act => keep_running(flags, settings, cloud).await,
    }
}

fn read_cloud(flags: &Flags, mode: Mode) -> Result<Config, Failure> {
    let in_file = |error| Failure::Input(format!("{}:{error}", flags.cloud_config.display()));
    let config = Config::parse(&files::read_text(&flags.cloud_config).map_err(Failure::input)?).map_err(in_file)?;
    if mode == Mode::Act {
        config.check_buildable().map_err(in_file)?;
    }
    Ok(config)
}

fn clock(flags: &Flags) -> Clock {
    let fixed = flags.now;
    Arc::new(move || fixed.unwrap_or_else(Timestamp::now))
}

async fn plan_offline(flags: &Flags, settings: Settings, cloud: Config) -> Result<(), Failure> {
    let started = Instant::now();
    let files = SnapshotFiles::find(&flags.snapshot).map_err(Failure::input)?;
    let progress = Progress::of_bytes(files.total_bytes());
    let mut loaded = files.load(&|bytes| progress.advance(bytes)).map_err(Failure::input)?;
    drop(progress);
    let load_ms = started.elapsed().as_micros() as f64 / 1000.0;
    loaded.warnings.extend(cloud.absent_members(loaded.store.snapshot()));

    let mut autoscaler = Autoscaler::start(Parts {
        settings,
        clock: clock(flags),
        provider: Arc::new(PaperCloud(cloud)),
        api: None,
        store: loaded.store,
        watched: Vec::new(),
        cache_arbiter: Arbiter::new().handle(),
    });
    let mut plan = first_plan(&mut autoscaler, false).await?;
    plan.stats.load_ms = load_ms;
    plan.warnings.splice(0..0, loaded.warnings);
    output::print(&plan, flags.output)
}

async fn start_live(flags: &Flags, settings: Settings, cloud: Config) -> Result<Autoscaler, Failure> {
    let client = connect(flags.kubeconfig.as_deref()).await.map_err(Failure::input)?;
    let provider: Arc<dyn Provider> = if settings.mode == Mode::Act {
        let (provider, machines) = FakeCloud::new(cloud, client.clone());
        Arbiter::new().spawn(machines);
        Arc::new(provider)
    } else {
        Arc::new(PaperCloud(cloud))
    };
    let scopes = watched_scopes(&settings.planning);
    let cache_arbiter = Arbiter::new().handle();
    let autoscaler = Autoscaler::start(Parts {
        settings,
        clock: clock(flags),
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
    Ok(autoscaler)
}

fn actors_stopped() -> Failure {
    Failure::Other("the planner stopped without a plan".into())
}

/// Waits for a plan, but not for a cluster or cloud that keeps failing.
async fn first_plan(autoscaler: &mut Autoscaler, is_live: bool) -> Result<Plan, Failure> {
    let (started, mut last_well) = (Instant::now(), Instant::now());
    let progress = is_live.then(Progress::of_objects);
    loop {
        if let Ok(plan) = tokio::time::timeout(Duration::from_millis(200), autoscaler.next_plan()).await {
            let mut plan = Plan::clone(&*plan.ok_or_else(actors_stopped)?);
            plan.stats.load_ms = (started.elapsed().as_millis() as f64 - plan.stats.plan_ms).max(0.0).round();
            return Ok(plan);
        }
        let status = autoscaler.status().await;
        progress.iter().for_each(|progress| progress.set(status.objects_seen));
        match status.trouble {
            Some(trouble) if last_well.elapsed() > ONCE_PATIENCE => return Err(Failure::Other(trouble)),
            Some(_) => {}
            None => last_well = Instant::now(),
        }
    }
}

async fn keep_running(flags: &Flags, settings: Settings, cloud: Config) -> Result<(), Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::Other(format!("cannot listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let prints = settings.mode == Mode::DryRun;
    let mut autoscaler = start_live(flags, settings, cloud).await?;
    let mut printed: Option<Plan> = None;
    loop {
        let plan = tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            plan = autoscaler.next_plan() => plan.ok_or_else(actors_stopped)?,
        };
        if prints {
            let gist = Plan { stats: Stats::default(), ..Plan::clone(&plan) };
            if printed.as_ref() != Some(&gist) {
                output::print_next(&plan, flags.output)?;
                printed = Some(gist);
            }
        }
    }
    tracing::info!("shutting down");
    let finished = tokio::time::timeout(SHUTDOWN_TIMEOUT, autoscaler.shut_down()).await;
    finished.map_err(|_| Failure::Other("a drain could not be undone in time; the next start lifts its taint".into()))
}
