//! Supposes changes to a copy of the cluster, and compares its plan with the plan for the cluster as it is.

mod admission;
mod claims;
mod daemon_sets;
mod difference;
mod loss;
mod manifests;
mod workloads;

pub use loss::Loss;

use crate::ExplainInput;
#[allow(deprecated)]
pub use crate::compat::what_if::Supposition;
use bellows_decode::files::Manifest;
use bellows_model::{ObjectKey, Plan, Store, Str, WhatIf};
use bellows_plan::{PlanningInput, estimate};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct WhatIfInput {
    /// Each with the name of its file.
    pub manifests: Vec<(String, Manifest)>,
    /// For manifests that name none.
    pub namespace: String,
    pub losses: Vec<Loss>,
}

/// The supposed cluster, as it is being made.
struct Draft {
    store: Store,
    /// Its snapshot is the cluster as it really is.
    world: PlanningInput,
    report: WhatIf,
    warnings: BTreeSet<String>,
    /// Pods that the manifests ask for, new or not.
    asked_for: BTreeSet<ObjectKey>,
    /// How many nodes each group has lost.
    lost: BTreeMap<Option<Str>, i64>,
}

/// The supposed situation and its plan, which holds the difference.
pub fn suppose(actual: &ExplainInput, supposition: &WhatIfInput) -> Result<(ExplainInput, Plan), String> {
    let estimate = estimate(&actual.world, &actual.options);
    // What a group's nodes are like must not be lost with its last member.
    let world = PlanningInput { memory: estimate.memory.clone(), ..actual.world.clone() };
    let mut draft = Draft {
        store: Store::from(&world.snapshot),
        world,
        report: WhatIf::default(),
        warnings: BTreeSet::new(),
        asked_for: BTreeSet::new(),
        lost: BTreeMap::new(),
    };
    draft.apply(&supposition.manifests, &supposition.namespace)?;
    draft.lose(&supposition.losses)?;
    draft.world.snapshot = draft.store.snapshot().clone();

    let baseline = estimate.plan_scale_down(&actual.seniority).plan;
    let supposed = ExplainInput { world: draft.world.clone(), ..actual.clone() };
    let mut plan = supposed.plan().0;
    plan.warnings.extend(std::mem::take(&mut draft.warnings));
    plan.what_if = Some(draft.difference(&baseline, &plan));
    Ok((supposed, plan))
}
