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

fn simulate_what_if(
    flags: &Flags,
    actual: &ExplainInput,
    manifests: Manifests,
    default_namespace: &str,
) -> Result<WhatIfOutcome, Failure> {
    let namespace = flags.dry_run.what_if_namespace.as_deref().unwrap_or(default_namespace).into();
    let changes = WhatIfInput { manifests, namespace, losses: flags.dry_run.what_if_lose.clone() };
    what_if::simulate(actual, &changes).map_err(Failure::Input)
}

pub async fn plan_once(flags: &Flags) -> Result<(), Failure> {
    let manifests = read_manifests(flags)?;
    let observed = observe(flags).await?;
    if flags.dry_run.is_what_if() {
        let outcome = simulate_what_if(flags, &observed.input, manifests, &observed.default_namespace)?;
        return print_plan(flags, outcome.plan, &outcome.input, observed.load_ms);
    }
    let plan = observed.plan.unwrap_or_else(|| observed.input.plan().0);
    print_plan(flags, plan, &observed.input, observed.load_ms)
}

fn print_plan(flags: &Flags, mut plan: Plan, input: &ExplainInput, load_ms: f64) -> Result<(), Failure> {
    plan.stats.load_ms = load_ms;
    output::print(&plan, input, flags.dry_run.output)?;
    let failing_pods = match &plan.what_if {
        Some(what_if) => what_if.stranded_pods.len(),
        None => plan.unschedulable.len(),
    };
    if failing_pods > 0 && flags.dry_run.fail_on_unschedulable.is_on() {
        return Err(Failure::Unschedulable(format!("{} could not run", count(failing_pods, "pod"))));
    }
    Ok(())
}

pub async fn run_query(query: &Query, flags: &Flags) -> Result<(), Failure> {
    let manifests = read_manifests(flags)?;
    let observed = observe(flags).await?;
    match query {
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
    let mut input = observed.input;
    if flags.dry_run.is_what_if() {
        input = simulate_what_if(flags, &input, manifests, namespace)?.input;
    }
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
