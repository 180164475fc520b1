//! Checks each published plan: it backs off no healthy group, and is not far dearer than a greedy packing.

use crate::process::Role;
use crate::scenario::WorkloadKind;
use crate::world::World;
use bellows_actors::PlanReport;
use bellows_model::NodeGroup;

/// Hedging against the scheduler's choices may cost something, but not this many times the greedy price.
const MAX_COST_RATIO: f64 = 2.0;

impl World {
    pub fn check_plan(&mut self, process: &str, report: &PlanReport) {
        self.note_replacements(&report.plan);
        self.check_maintenance_in_plan(process, &report.plan);
        for (group, cause) in &report.world.fleet.backed_off {
            if self.is_healthy(group) && !self.may_mistake_deletion_for_launch(process, group) {
                self.violate(format!("healthy group: {process} has backed off {group}: {cause}"));
            }
        }
        // Under a limit on the number of nodes, larger ones can be the only way to place every pod.
        if !report.plan.scale_up.is_empty() && self.scenario.max_nodes_total.is_none() {
            for pool in [WorkloadKind::Web, WorkloadKind::Burst, WorkloadKind::Straggler] {
                self.check_cost(pool, report);
            }
        }
    }

    /// A call that is slow or throttled, or that times out and then acts, does not make a group unhealthy. Nor does a node that
    /// started well and then turned unready.
    fn is_healthy(&self, name: &str) -> bool {
        let group = &self.groups[name];
        // After a call that timed out, its instance can be taken for the cloud's replacement of a lost one.
        let has_timed_out =
            self.instances_of(name).any(|instance| instance.origin.as_ref().is_some_and(|origin| origin.has_timed_out));
        let may_be_mistaken = has_timed_out && group.last_vanished.is_some();
        !group.has_failed_launch && group.unsent_scale_ups == 0 && !may_be_mistaken
    }

    /// A dry run does not know of the leader's deletions. To it, an instance that outlives its Node fails to register.
    fn may_mistake_deletion_for_launch(&self, process: &str, group: &str) -> bool {
        self.processes[process].role == Role::DryRun && self.groups[group].has_lost_node_before_instance
    }

    fn check_cost(&mut self, pool: WorkloadKind, report: &PlanReport) {
        let mut pods = 0;
        let mut cost = 0.0;
        for scale_up in &report.plan.scale_up {
            let spec = &self.groups[&scale_up.node_group].spec;
            // A node for a minimum size comes whatever it costs.
            if spec.pool == pool && (spec.min_size == 0 || !self.scenario.enforces_min_size) {
                pods += scale_up.nodes.iter().map(|node| node.pods.len() as u32).sum::<u32>();
                cost += f64::from(scale_up.delta) * spec.price_per_hour();
            }
        }
        let groups = report.world.fleet.groups.iter().filter(|group| self.groups[&group.name].spec.pool == pool);
        let greedy = groups.filter_map(|group| self.cost_in_one_group(group, pods, report)).min_by(f64::total_cmp);
        if let Some(greedy) = greedy
            && cost > greedy * MAX_COST_RATIO
        {
            let pool = pool.name();
            self.violate(format!("plan cost: {cost:.2} an hour for {pods} pods of {pool}, where {greedy:.2} would do"));
        }
    }

    /// The price of filling nodes of one group in turn. `None` if the plan's input shows a reason not to.
    fn cost_in_one_group(&self, group: &NodeGroup, pods: u32, report: &PlanReport) -> Option<f64> {
        let state = &report.world.fleet;
        let spec = &self.groups[&group.name].spec;
        let nodes = pods.div_ceil(self.slots_per_node(spec));
        let is_available = !state.backed_off.contains_key(&group.name)
            && !state.on_trial.contains(&group.name)
            && group.read_failure.is_none()
            && group.no_growth.is_none()
            && group.launch_failure.is_none()
            && group.closed_zones.is_empty()
            && group.interrupted_zones.is_empty()
            && group.target_size + nodes <= group.effective_max_size();
        is_available.then(|| f64::from(nodes) * spec.price_per_hour())
    }
}
