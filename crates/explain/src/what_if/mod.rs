//! Applies manifests and failures to a copy of the cluster, and compares its plan with the plan for the actual cluster.

mod admission;
mod autoscalers;
mod claims;
mod controller;
mod daemon_sets;
mod device_claims;
mod difference;
mod groups;
mod kinds;
mod loss;
mod manifests;
mod operators;
mod pods;
mod reservations;
mod unreachable;
mod workloads;

pub use loss::Loss;

use crate::ExplainInput;
#[allow(deprecated)]
pub use crate::compat::what_if::{Supposition, suppose};
use bellows_decode::files::Manifest;
use bellows_model::{NodeGroup, ObjectKey, Plan, SimulatedOwner, Store, Str, Warning, WhatIf, WorkloadKind};
use bellows_plan::{PlanningInput, estimate};
use difference::CountDifference;
use std::collections::{BTreeMap, BTreeSet};

/// The changes to simulate.
#[derive(Debug, Default)]
pub struct WhatIfInput {
    /// Each with the name of its file.
    pub manifests: Vec<(String, Manifest)>,
    /// The namespace of manifests that name none.
    pub namespace: String,
    pub losses: Vec<Loss>,
    /// Rules for kinds of manifests, which go before the built-in ones.
    pub workload_kinds: Vec<WorkloadKind>,
    /// Groups to add, or to put in place of those of the same name.
    pub node_groups: Vec<NodeGroup>,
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
    /// The ProvisioningRequests and CapacityBuffers among the manifests.
    desired_reservations: BTreeSet<SimulatedOwner>,
    /// The nodes that the changes themselves add and take away. Nodes that are in no group count under `None`.
    node_counts: BTreeMap<Option<Str>, CountDifference>,
    /// The groups whose nodes are all replaced by another kind of machine.
    replaced_groups: BTreeSet<Str>,
}

impl SimulatedCluster {
    fn new(input: PlanningInput) -> Self {
        Self {
            store: Store::from(&input.snapshot),
            input,
            report: WhatIf::default(),
            warnings: BTreeSet::new(),
            desired_pods: BTreeSet::new(),
            desired_reservations: BTreeSet::new(),
            node_counts: BTreeMap::new(),
            replaced_groups: BTreeSet::new(),
        }
    }

    /// The cluster with the changes so far.
    fn planning_input(&self) -> PlanningInput {
        PlanningInput { snapshot: self.store.snapshot().clone(), ..self.input.clone() }
    }
}

/// Fails, with a message for the user, if a manifest is invalid or a lost node or zone does not exist.
pub fn simulate(actual: &ExplainInput, changes: &WhatIfInput) -> Result<WhatIfOutcome, String> {
    let actual_scale_up = estimate(&actual.world, &actual.options);
    // The templates learned from the actual nodes are kept, since a loss may take a group's last node.
    let mut cluster =
        SimulatedCluster::new(PlanningInput { memory: actual_scale_up.memory.clone(), ..actual.world.clone() });
    cluster.apply_manifests(changes)?;
    cluster.apply_node_groups(&changes.node_groups);
    let mut while_nodes_exist = None;
    if !changes.losses.is_empty() {
        let outage = cluster.outage(&changes.losses)?;
        while_nodes_exist = Some(cluster.while_nodes_exist(&outage, actual));
        cluster.apply_outage(&outage);
    }

    let actual_plan = actual_scale_up.plan_scale_down(&actual.seniority).plan;
    let mut input = ExplainInput { world: cluster.planning_input(), ..actual.clone() };
    let (nodes_before, nodes_after) = (&actual.world.snapshot.nodes, &input.world.snapshot.nodes);
    input.disruptions.retain(|entry| nodes_after.contains_key(&entry.node) || !nodes_before.contains_key(&entry.node));
    let (mut plan, _diagnostics) = input.plan();
    for warning in &cluster.warnings {
        plan.warn(Warning::Input(warning.clone()));
    }
    cluster.report_reservations(&actual.options.batch, &actual_plan, &plan);
    let mut report = cluster.into_report(&actual.world, &actual_plan, &plan);
    report.while_nodes_exist = while_nodes_exist.map(|phase| unreachable::without_lasting(phase, &report, &plan));
    plan.what_if = Some(report);
    Ok(WhatIfOutcome { input, plan })
}
