//! Applies manifests and failures to a copy of the cluster, and compares its plan with the plan for the actual cluster.

mod admission;
mod claims;
mod daemon_sets;
mod difference;
mod loss;
mod manifests;
mod pods;
mod workloads;

pub use loss::Loss;

use crate::ExplainInput;
#[allow(deprecated)]
pub use crate::compat::what_if::{Supposition, suppose};
use bellows_decode::files::Manifest;
use bellows_model::{ObjectKey, Plan, Store, Str, Warning, WhatIf};
use bellows_plan::{PlanningInput, estimate};
use std::collections::{BTreeMap, BTreeSet};

/// The changes to simulate.
#[derive(Debug, Default)]
pub struct WhatIfInput {
    /// Each with the name of its file.
    pub manifests: Vec<(String, Manifest)>,
    /// The namespace of manifests that name none.
    pub namespace: String,
    pub losses: Vec<Loss>,
}

/// The cluster after the changes.
#[derive(Debug)]
pub struct WhatIfOutcome {
    pub input: ExplainInput,
    /// Its `what_if` says how it differs from the plan for the actual cluster.
    pub plan: Plan,
}

/// The copy of the cluster that the changes are applied to. It stands in for the API server and the controllers.
///
/// Invariant: until all changes are applied, the changed objects are in `store` alone, and `input.snapshot` is still
/// the actual cluster. Changes to node groups are made in `input`.
struct SimulatedCluster {
    store: Store,
    input: PlanningInput,
    /// What the changes did so far. The comparison with the actual plan is added last.
    report: WhatIf,
    /// A set, since many pods can run into the same gap in the simulation.
    warnings: BTreeSet<String>,
    /// The pods that the manifests ask for, whether they existed before or not.
    desired_pods: BTreeSet<ObjectKey>,
    /// How many nodes each group has lost. Nodes that are in no group count under `None`.
    lost_nodes_by_group: BTreeMap<Option<Str>, i64>,
}

/// Fails, with a message for the user, if a manifest is invalid or a lost node or zone does not exist.
pub fn simulate(actual: &ExplainInput, changes: &WhatIfInput) -> Result<WhatIfOutcome, String> {
    let actual_scale_up = estimate(&actual.world, &actual.options);
    // The templates learned from the actual nodes are kept, since a loss may take a group's last node.
    let input = PlanningInput { memory: actual_scale_up.memory.clone(), ..actual.world.clone() };
    let mut cluster = SimulatedCluster {
        store: Store::from(&input.snapshot),
        input,
        report: WhatIf::default(),
        warnings: BTreeSet::new(),
        desired_pods: BTreeSet::new(),
        lost_nodes_by_group: BTreeMap::new(),
    };
    cluster.apply_manifests(&changes.manifests, &changes.namespace)?;
    cluster.apply_losses(&changes.losses)?;
    cluster.input.snapshot = cluster.store.snapshot().clone();

    let actual_plan = actual_scale_up.plan_scale_down(&actual.seniority).plan;
    let mut input = ExplainInput { world: cluster.input.clone(), ..actual.clone() };
    input.disruptions.retain(|disruption| !cluster.report.lost_nodes.contains(&disruption.node));
    let (mut plan, _diagnostics) = input.plan();
    for warning in &cluster.warnings {
        plan.warn(Warning::Input(warning.clone()));
    }
    plan.what_if = Some(cluster.into_report(&actual_plan, &plan));
    Ok(WhatIfOutcome { input, plan })
}
