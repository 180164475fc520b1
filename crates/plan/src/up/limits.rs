//! How much more each group, and the cluster, may grow.

use crate::groups::Blueprint;
use crate::stage::{Stage, cores_and_memory};
use bellows_model::PodCode;
use bellows_model::quantity::format_bytes;

/// What exists, is on its way or has been planned.
#[derive(Clone, Debug)]
pub(super) struct Totals {
    pub by_group: Vec<u32>,
    nodes: i64,
    cores: i64,
    memory: i64,
}

impl Totals {
    pub fn new(stage: &Stage) -> Self {
        let by_group = stage.groups.iter().map(|group| group.size()).collect();
        let mut totals = Self { by_group, nodes: 0, cores: 0, memory: 0 };
        for seat in &stage.seats {
            totals.count(cores_and_memory(stage.sim.node(seat.id)), 1);
        }
        for (id, group) in stage.groups.iter().enumerate() {
            let blueprint = stage.blueprints.iter().find(|blueprint| blueprint.group == id);
            totals.count(blueprint.map_or((0, 0), |it| cores_and_memory(&it.host.node)), group.upcoming.into());
        }
        totals
    }

    fn count(&mut self, (cores, memory): (i64, i64), nodes: i64) {
        self.nodes += nodes;
        self.cores = self.cores.saturating_add(cores.saturating_mul(nodes));
        self.memory = self.memory.saturating_add(memory.saturating_mul(nodes));
    }

    pub fn add(&mut self, blueprint: &Blueprint, nodes: i32) {
        self.by_group[blueprint.group] = self.by_group[blueprint.group].saturating_add_signed(nodes);
        self.count(cores_and_memory(&blueprint.host.node), nodes.into());
    }

    /// Why one more such node may not be added.
    pub fn refusal(&self, stage: &Stage, blueprint: &Blueprint) -> Option<(PodCode, String)> {
        let (group, options) = (&stage.groups[blueprint.group], &stage.options);
        if let Some(barred) = &group.barred {
            return Some(barred.clone());
        }
        if self.by_group[blueprint.group] >= group.spec.max_size {
            return Some((PodCode::GroupAtMax, format!("the group is at its maximum size of {}", group.spec.max_size)));
        }
        let (cores, memory) = cores_and_memory(&blueprint.host.node);
        let limit = if let Some(max) = options.max_nodes_total.filter(|&max| self.nodes >= max.into()) {
            format!("--max-nodes-total of {max}")
        } else if self.cores.saturating_add(cores) > *options.cores_total.end() {
            format!("--cores-total of {}", options.cores_total.end())
        } else if self.memory.saturating_add(memory) > *options.memory_total.end() {
            format!("--memory-total of {}", format_bytes(*options.memory_total.end()))
        } else {
            return None;
        };
        Some((PodCode::ClusterLimit, format!("another node would pass the {limit}")))
    }
}
