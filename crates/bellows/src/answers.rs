//! The runs that look once, print and end: one plan, an explanation or a snapshot.

use crate::failure::Failure;
use crate::flags::{Flags, Question};
use crate::observation::observe;
use crate::output::{self, Format};
use bellows_decode::files::{Manifest, SnapshotFiles};
use bellows_explain::what_if::{WhatIfInput, suppose};
use bellows_explain::{ExplainInput, Subject, explain, saved};
use bellows_model::Plan;
use bellows_model::text::count;

/// Read before the cluster is, so that a mistake in them shows at once.
fn manifests(flags: &Flags) -> Result<Vec<(String, Manifest)>, Failure> {
    let manifests =
        SnapshotFiles::find(&flags.dry.what_if).and_then(|files| files.manifests()).map_err(Failure::input)?;
    if manifests.is_empty() && !flags.dry.what_if.is_empty() {
        return Err(Failure::input("--what-if: the folder holds no Kubernetes manifests"));
    }
    Ok(manifests)
}

fn what_if(
    flags: &Flags,
    actual: &ExplainInput,
    manifests: Vec<(String, Manifest)>,
    namespace: &str,
) -> Result<(ExplainInput, Plan), Failure> {
    let namespace = flags.dry.what_if_namespace.as_deref().unwrap_or(namespace).into();
    suppose(actual, &WhatIfInput { manifests, namespace, losses: flags.dry.what_if_lose.clone() })
        .map_err(Failure::Input)
}

pub async fn plan_once(flags: &Flags) -> Result<(), Failure> {
    let (manifests, seen) = (manifests(flags)?, observe(flags).await?);
    let (situation, mut plan) = if flags.dry.supposes() {
        what_if(flags, &seen.situation, manifests, &seen.namespace)?
    } else {
        let plan = seen.plan.unwrap_or_else(|| seen.situation.plan().0);
        (seen.situation, plan)
    };
    plan.stats.load_ms = seen.load_ms;
    output::print(&plan, &situation.world, flags.dry.output)?;
    let stuck = plan.what_if.as_ref().map_or(plan.unschedulable.len(), |it| it.stranded_pods.len());
    if stuck > 0 && flags.dry.fail_on_unschedulable.0 {
        return Err(Failure::Unschedulable(format!("{} could not run", count(stuck, "pod"))));
    }
    Ok(())
}

pub async fn answer(question: &Question, flags: &Flags) -> Result<(), Failure> {
    let (manifests, seen) = (manifests(flags)?, observe(flags).await?);
    let Question::Explain { words, namespace } = question else {
        return output::write_out(|out| saved::write(&seen.situation, &seen.planning_words, out));
    };
    let namespace = namespace.as_ref().unwrap_or(&seen.namespace);
    let situation =
        if flags.dry.supposes() { what_if(flags, &seen.situation, manifests, namespace)?.0 } else { seen.situation };
    let subject = Subject::parse(words, namespace).map_err(Failure::input)?;
    let waits = [seen.settings.pace.unneeded_time, seen.settings.pace.unready_time];
    let explanation = explain(&situation, &subject, waits).map_err(Failure::Input)?;
    match flags.dry.output {
        Format::Json => output::write_out(|out| output::json(&explanation, out)),
        Format::Yaml => output::write_out(|out| output::yaml(&explanation, out)),
        _ => output::print_text(&explanation.text()),
    }
}
