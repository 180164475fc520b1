//! One look at a cluster and its groups: live, from manifests or from a saved snapshot.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::progress::Progress;
use crate::run;
use bellows_actors::{Mode, PlanReport, Settings};
use bellows_decode::files::{Loaded, SnapshotFiles};
use bellows_explain::{ExplainInput, saved};
use bellows_model::Plan;
use bellows_plan::Options;
use std::sync::Arc;
use std::time::Instant;

pub struct Observation {
    pub situation: ExplainInput,
    /// The actors' plan. A saved snapshot needs no actors.
    pub plan: Option<Plan>,
    pub settings: Settings,
    pub planning_words: Vec<String>,
    /// The one that kubectl would assume.
    pub namespace: String,
    pub load_ms: f64,
}

pub fn situation(outlook: &PlanReport, options: Arc<Options>) -> ExplainInput {
    ExplainInput {
        world: outlook.world.clone(),
        options,
        seniority: outlook.seniority.clone(),
        due: outlook.due.clone(),
    }
}

pub async fn observe(flags: &Flags) -> Result<Observation, Failure> {
    if flags.dry.mode() == Mode::Offline { from_files(flags).await } else { live(flags).await }
}

async fn live(flags: &Flags) -> Result<Observation, Failure> {
    let (settings, cloud) = (flags.settings(), run::cloud(flags).await?);
    flags.log_notes();
    let (started, client) = (Instant::now(), run::client(flags).await?);
    let namespace = client.default_namespace().into();
    let autoscaler = run::start_live(flags, settings.clone(), cloud, client).await?;
    let outlook = run::first_outlook(autoscaler.observer(), true).await?;
    Ok(Observation {
        situation: situation(&outlook, settings.planning.clone()),
        plan: Some(outlook.plan.clone()),
        settings,
        planning_words: flags.planning_words.clone(),
        namespace,
        load_ms: (started.elapsed().as_millis() as f64 - outlook.plan.stats.plan_ms).max(0.0).round(),
    })
}

async fn from_files(flags: &Flags) -> Result<Observation, Failure> {
    let cloud = if flags.cloud.cloud_provider.is_some() { Some(run::cloud(flags).await?) } else { None };
    flags.log_notes();
    let started = Instant::now();
    let files = SnapshotFiles::find(&flags.dry.snapshot).map_err(Failure::input)?;
    let progress = Progress::of_bytes(files.total_bytes());
    let Loaded { store, mut warnings, saved } = files.load(&|bytes| progress.advance(bytes)).map_err(Failure::input)?;
    drop(progress);
    let load_ms = started.elapsed().as_micros() as f64 / 1000.0;

    let open = |(file, header): (String, Vec<u8>)| {
        let opened =
            saved::open(&header, store.snapshot().clone()).and_then(|(it, words)| Ok((it, flags.over_saved(&words)?)));
        opened.map_err(|cause| Failure::Input(format!("{file}: {cause}")))
    };
    let (saved, saved_flags) = saved.map(open).transpose()?.unzip();
    let planning_flags = saved_flags.as_ref().unwrap_or(flags);
    let settings = Settings { mode: Mode::Offline, ..planning_flags.settings() };
    let (options, now) = (settings.planning.clone(), flags.dry.now.or(saved.as_ref().map(|it| it.world.now)));
    let (mut situation, mut plan) = match (cloud, saved) {
        (Some(cloud), _) => {
            warnings.extend(cloud.warnings(store.snapshot()));
            let autoscaler = run::start_offline(now, settings.clone(), cloud, store);
            let outlook = run::first_outlook(autoscaler.observer(), false).await?;
            (situation(&outlook, options), Some(outlook.plan.clone()))
        }
        (None, Some(mut saved)) => {
            saved.world.now = now.unwrap_or(saved.world.now);
            (ExplainInput { options, ..saved }, None)
        }
        (None, None) => return Err(Failure::input(crate::providers::NO_PROVIDER)),
    };
    // Any later plan of the situation then starts with them too.
    situation.world.fleet.terms.warnings.splice(0..0, warnings.clone());
    plan.iter_mut().for_each(|plan| drop(plan.warnings.splice(0..0, warnings.clone())));
    let planning_words = planning_flags.planning_words.clone();
    Ok(Observation { situation, plan, settings, planning_words, namespace: "default".into(), load_ms })
}
