//! The commands that read the cluster once, print and exit: a single plan, `explain` and `snapshot`.

use crate::failure::Failure;
use crate::flags::{Flags, Query};
use crate::observation::{Observation, observe};
use crate::output::{self, Format};
use bellows_decode::files::{Manifest, SnapshotFiles};
use bellows_explain::what_if::{self, WhatIfInput, WhatIfOutcome};
use bellows_explain::{ExplainInput, Explanation, GroupNames, Subject, UnneededTimes, saved};
use bellows_model::Plan;
use bellows_model::text::count;

/// The manifests of `--what-if`, each with its file's name.
type Manifests = Vec<(String, Manifest)>;

/// Call this before reading the cluster, which can take long, so that a mistake in the files shows at once.
fn read_manifests(flags: &Flags) -> Result<Manifests, Failure> {
    let paths = &flags.dry_run.what_if;
    let manifests = SnapshotFiles::find(paths).and_then(|files| files.manifests()).map_err(Failure::input)?;
    if manifests.is_empty() && !paths.is_empty() {
        return Err(Failure::input("--what-if: the folder holds no Kubernetes manifests"));
    }
    Ok(manifests)
}

/// `None` if nothing is to be changed.
fn simulate_what_if(
    flags: &Flags,
    observed: &Observation,
    manifests: Manifests,
    default_namespace: &str,
) -> Result<Option<WhatIfOutcome>, Failure> {
    let config = &observed.what_if_config;
    if !flags.dry_run.is_what_if() && config.node_groups.is_empty() {
        return Ok(None);
    }
    let changes = WhatIfInput {
        manifests,
        namespace: flags.dry_run.what_if_namespace.as_deref().unwrap_or(default_namespace).into(),
        losses: flags.dry_run.what_if_lose.clone(),
        workload_kinds: config.workload_kinds.clone(),
        node_groups: config.node_groups.clone(),
    };
    what_if::simulate(&observed.input, &changes).map(Some).map_err(Failure::Input)
}

pub async fn plan_once(flags: &Flags) -> Result<(), Failure> {
    let manifests = read_manifests(flags)?;
    let observed = observe(flags).await?;
    if let Some(outcome) = simulate_what_if(flags, &observed, manifests, &observed.default_namespace)? {
        return print_plan(flags, outcome.plan, &outcome.input, observed.load_ms);
    }
    let plan = observed.plan.unwrap_or_else(|| observed.input.plan().0);
    print_plan(flags, plan, &observed.input, observed.load_ms)
}

fn print_plan(flags: &Flags, mut plan: Plan, input: &ExplainInput, load_ms: f64) -> Result<(), Failure> {
    plan.stats.load_ms = load_ms;
    output::print(&plan, input, flags.dry_run.output)?;
    let failure = match &plan.what_if {
        Some(what_if) => what_if.failure(),
        None if plan.unschedulable.is_empty() => None,
        None => Some(format!("{} could not run", count(plan.unschedulable.len(), "pod"))),
    };
    match failure {
        Some(cause) if flags.dry_run.fail_on_unschedulable.is_on() => Err(Failure::Unschedulable(cause)),
        _ => Ok(()),
    }
}

pub async fn run_query(query: &Query, flags: &Flags) -> Result<(), Failure> {
    let manifests = read_manifests(flags)?;
    let observed = observe(flags).await?;
    match query {
        Query::Snapshot if !observed.what_if_config.node_groups.is_empty() => {
            Err(Failure::input("--config changes the snapshot's groups, and a what-if cannot be saved"))
        }
        Query::Snapshot => output::write_stdout(|out| saved::write(&observed.input, &observed.planning_args, out)),
        Query::Explain { subject, namespace } => {
            let namespace = namespace.clone().unwrap_or_else(|| observed.default_namespace.clone());
            explain(flags, observed, manifests, subject, &namespace)
        }
    }
}

fn explain(
    flags: &Flags,
    observed: Observation,
    manifests: Manifests,
    subject: &[String],
    namespace: &str,
) -> Result<(), Failure> {
    let input = match simulate_what_if(flags, &observed, manifests, namespace)? {
        Some(outcome) => {
            for entry in outcome.plan.what_if.iter().flat_map(|what_if| &what_if.left_out) {
                tracing::warn!(object = ?entry.object, cause = ?entry.message, "the what-if is incomplete");
            }
            outcome.input
        }
        None => observed.input,
    };
    let subject = Subject::parse(subject, namespace).map_err(Failure::input)?;
    let scale_down = &observed.settings.pace;
    let unneeded_times = UnneededTimes { ready: scale_down.unneeded_time, unready: scale_down.unready_time };
    let explanation = Explanation::new(&input, &subject, unneeded_times).map_err(Failure::Input)?;
    match flags.dry_run.output {
        Format::Json => output::write_stdout(|out| output::json(&explanation, out)),
        Format::Yaml => output::write_stdout(|out| output::yaml(&explanation, out)),
        _ => output::print_text(&explanation.text_with(&GroupNames::new(&input.world.fleet.groups))),
    }
}
