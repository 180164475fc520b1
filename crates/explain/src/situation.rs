use bellows_model::{Node, NodeGroup, NodesByInstance, Plan, Str, Timestamp};
use bellows_plan::{Diagnostics, Options, PlanningInput, UnneededNodes, estimate};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

/// All that a plan is made from.
#[derive(Clone, Debug, Default)]
pub struct ExplainInput {
    pub world: PlanningInput,
    pub options: Arc<Options>,
    pub seniority: UnneededNodes,
    /// By node: when its timers run out.
    pub due: BTreeMap<Str, Timestamp>,
}

impl ExplainInput {
    pub fn plan(&self) -> (Plan, Diagnostics) {
        let started = Instant::now();
        let (mut decision, hindsight) =
            estimate(&self.world, &self.options).plan_scale_down_with_diagnostics(&self.seniority);
        decision.plan.stats.plan_ms = started.elapsed().as_micros() as f64 / 1000.0;
        (decision.plan, hindsight)
    }
}

/// Each managed node with its group, by the node's name.
pub(crate) fn members(world: &PlanningInput) -> BTreeMap<&Str, (&Arc<Node>, &NodeGroup)> {
    let finder = NodesByInstance::new(world.snapshot.nodes.values());
    let instances = world.fleet.groups.iter().flat_map(|group| group.instances.iter().map(move |it| (it, group)));
    instances.filter_map(|(instance, group)| finder.node_of(instance).map(|node| (&node.name, (node, group)))).collect()
}

pub(crate) fn price_of(world: &PlanningInput, plan: &Plan, group: &str) -> Option<f64> {
    if let Some(group) = world.fleet.groups.iter().find(|it| it.name == group) {
        return group.price_per_hour;
    }
    let recipe = plan.scale_up.iter().find(|it| it.node_group == group)?.create.as_ref()?;
    world.fleet.terms.machine_types.iter().find(|it| it.name == recipe.machine_type)?.price_per_hour
}
