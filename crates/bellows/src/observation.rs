//! Reads a cluster and its node groups once: live, from manifests or from a saved snapshot.

use crate::failure::Failure;
use crate::flags::Flags;
use crate::progress::Progress;
use crate::providers::{NO_PROVIDER, read_file};
use crate::run;
use bellows_actors::{Mode, PlanReport, Settings};
use bellows_cloud::Overlay;
use bellows_decode::files::{Loaded, SnapshotFiles};
use bellows_explain::{ExplainInput, saved};
use bellows_model::{Inventory, NodeGroup, Plan, Snapshot, Warning, WorkloadKind};
use std::mem::take;
use std::path::Path;
use std::time::Instant;

pub struct Observation {
    pub input: ExplainInput,
    /// The actors' plan. `None` for a saved snapshot with its own groups, for which no actors are started.
    pub plan: Option<Plan>,
    /// From the command line, laid over a saved snapshot's flags.
    pub settings: Settings,
    /// The planning flags behind `settings`, for saving with a snapshot.
    pub planning_args: Vec<String>,
    /// The namespace that kubectl would assume.
    pub default_namespace: String,
    pub load_ms: f64,
    pub what_if_config: WhatIfConfig,
}

/// The parts of `--config` that only a what-if reads.
#[derive(Default)]
pub struct WhatIfConfig {
    pub workload_kinds: Vec<WorkloadKind>,
    /// The groups that it adds to a saved snapshot, or changes there.
    pub node_groups: Vec<NodeGroup>,
}

pub fn explain_input(report: &PlanReport, settings: &Settings) -> ExplainInput {
    let plan = &report.plan;
    let not_before = plan.scale_down.iter().filter_map(|removal| Some((removal.node.clone(), removal.not_before?)));
    let mut world = report.world.clone();
    // A replay lists these, and a plan from files leaves out the launches that it only inferred from a target size.
    world.fleet.launches.clone_from(&plan.launches);
    let input = ExplainInput {
        world,
        seniority: report.seniority.clone(),
        due: report.due.clone(),
        not_before: not_before.collect(),
        holds: plan.holds.clone(),
        timer_holds: report.timer_holds.clone(),
        disruptions: plan.disruptions.clone(),
        replacements: plan.replacements.clone(),
        ..ExplainInput::default()
    };
    with_settings(input, settings)
}

/// Sets the parts of the input that come from flags.
fn with_settings(input: ExplainInput, settings: &Settings) -> ExplainInput {
    let max_nodes_per_scale_up = Some(settings.growth.max_nodes_per_scale_up);
    ExplainInput { options: settings.planning.clone(), max_nodes_per_scale_up, ..input }
}

pub async fn observe(flags: &Flags) -> Result<Observation, Failure> {
    if flags.dry_run.mode() == Mode::Offline { observe_files(flags).await } else { observe_live(flags).await }
}

async fn observe_live(flags: &Flags) -> Result<Observation, Failure> {
    let settings = flags.settings();
    let cloud = run::load_cloud(flags).await?;
    let what_if_config = WhatIfConfig { workload_kinds: cloud.workload_kinds().to_vec(), node_groups: Vec::new() };
    flags.log_notes();
    let started = Instant::now();
    let client = run::connect_to_cluster(flags).await?;
    let default_namespace = client.default_namespace().into();
    let autoscaler = run::start_live(flags, settings.clone(), cloud, client).await?;
    let report = run::first_report(autoscaler.observer(), Some(Progress::of_objects())).await?;
    Ok(Observation {
        input: explain_input(&report, &settings),
        plan: Some(report.plan.clone()),
        settings,
        planning_args: flags.planning_args.clone(),
        default_namespace,
        load_ms: (started.elapsed().as_millis() as f64 - report.plan.stats.plan_ms).max(0.0).round(),
        what_if_config,
    })
}

/// What a file from `bellows snapshot` holds besides Kubernetes objects.
struct SavedSnapshot {
    input: ExplainInput,
    /// Its planning flags, with those of the command line laid over them.
    flags: Flags,
}

impl SavedSnapshot {
    fn open(header: &[u8], objects: &Snapshot, command_line: &Flags) -> Result<Self, String> {
        let (input, saved_args) = saved::open(header, objects.clone())?;
        Ok(Self { input, flags: command_line.over_saved(&saved_args)? })
    }
}

fn load_files(flags: &Flags) -> Result<Loaded, Failure> {
    let files = SnapshotFiles::find(&flags.dry_run.snapshot).map_err(Failure::input)?;
    let progress = Progress::of_bytes(files.total_bytes());
    files.load(&|bytes| progress.advance(bytes)).map_err(Failure::input)
}

async fn observe_files(flags: &Flags) -> Result<Observation, Failure> {
    let cloud = if flags.cloud.cloud_provider.is_some() { Some(run::load_cloud(flags).await?) } else { None };
    flags.log_notes();
    let started = Instant::now();
    let Loaded { store, mut warnings, saved: header } = load_files(flags)?;
    let load_ms = started.elapsed().as_micros() as f64 / 1000.0;

    let mut saved = None;
    if let Some((file, header)) = header {
        let opened = SavedSnapshot::open(&header, store.snapshot(), flags);
        saved = Some(opened.map_err(|cause| Failure::Input(format!("{file}: {cause}")))?);
    }
    let planning_flags = saved.as_ref().map_or(flags, |saved| &saved.flags);
    let planning_args = planning_flags.planning_args.clone();
    let settings = Settings { mode: Mode::Offline, ..planning_flags.settings() };
    let now = flags.dry_run.now.or(saved.as_ref().map(|saved| saved.input.world.now));

    let mut plan = None;
    let mut what_if_config = WhatIfConfig::default();
    let mut input = if let Some(cloud) = cloud {
        what_if_config.workload_kinds = cloud.workload_kinds().to_vec();
        warnings.extend(cloud.warnings(store.snapshot()));
        let autoscaler = run::start_offline(now, settings.clone(), cloud, store);
        let report = run::first_report(autoscaler.observer(), None).await?;
        plan = Some(report.plan.clone());
        explain_input(&report, &settings)
    } else {
        let Some(SavedSnapshot { mut input, .. }) = saved else {
            // A warning may say why a file that was meant to be a saved snapshot is none.
            warnings.insert(0, NO_PROVIDER.into());
            return Err(Failure::Input(warnings.join("; ")));
        };
        input.world.now = now.unwrap_or(input.world.now);
        if let Some(path) = &flags.cloud.config {
            what_if_config = apply_config_to_saved(path, &mut input)?;
        }
        with_settings(input, &settings)
    };

    if let Some(plan) = &mut plan {
        prepend_warnings(plan, &warnings);
    }
    // A plan starts with the provider's warnings, so every plan that is made from this input will have these too.
    input.world.fleet.terms.warnings.splice(0..0, warnings);
    Ok(Observation {
        input,
        plan,
        settings,
        planning_args,
        default_namespace: "default".into(),
        load_ms,
        what_if_config,
    })
}

fn apply_config_to_saved(path: &Path, input: &mut ExplainInput) -> Result<WhatIfConfig, Failure> {
    let overlay = read_file(path, Overlay::parse)?;
    let saved = &mut input.world.fleet;
    let mut inventory = Inventory { groups: take(&mut saved.groups), terms: take(&mut saved.terms) };
    let node_groups = overlay.apply_to_saved(&mut inventory);
    let node_groups = node_groups.map_err(|cause| Failure::Input(format!("{}: {cause}", path.display())))?;
    saved.groups = inventory.groups;
    saved.terms = inventory.terms;
    Ok(WhatIfConfig { workload_kinds: overlay.workload_kinds().to_vec(), node_groups })
}

fn prepend_warnings(plan: &mut Plan, warnings: &[String]) {
    for warning in warnings {
        plan.warn(Warning::Input(warning.clone()));
    }
    plan.warnings.rotate_right(warnings.len());
    plan.typed_warnings.rotate_right(warnings.len());
}
