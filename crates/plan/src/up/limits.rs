//! How much more each group, and the cluster, may grow.

use crate::gpus;
use crate::groups::{Blueprint, Group};
use crate::stage::{Stage, cores_and_memory};
use bellows_model::quantity::format_bytes;
use bellows_model::{Origin, PodCode};

/// What exists, is on its way or has been planned.
#[derive(Clone, Debug)]
pub(super) struct Totals {
    pub by_group: Vec<u32>,
    /// The part of its group that is in its zone.
    pub by_blueprint: Vec<u32>,
    nodes: i64,
    cores: i64,
    memory: i64,
    gpus: Vec<i64>,
}

impl Totals {
    pub fn new(stage: &Stage) -> Self {
        let by_group = stage.groups.iter().map(|group| group.size()).collect();
        let in_zone = |it: &Blueprint| {
            stage.groups[it.group].members.iter().filter(|node| node.zone() == it.zone.as_ref()).count() as u32
        };
        let by_blueprint = stage.blueprints.iter().map(in_zone).collect();
        let mut totals = Self { by_group, by_blueprint, nodes: 0, cores: 0, memory: 0, gpus: Vec::new() };
        for seat in &stage.seats {
            totals.count(cores_and_memory(stage.sim.node(seat.id)), 1);
            gpus::add(&mut totals.gpus, stage.sim.node(seat.id), 1, &stage.options);
        }
        for (id, group) in stage.groups.iter().enumerate() {
            let coming = i64::from(group.upcoming) + i64::from(group.standing);
            let blueprint = stage.blueprints.iter().find(|blueprint| blueprint.group == id);
            totals.count(blueprint.map_or((0, 0), |it| it.size), coming);
            blueprint.iter().for_each(|it| gpus::add(&mut totals.gpus, &it.host.node, coming, &stage.options));
        }
        totals
    }

    fn count(&mut self, (cores, memory): (i64, i64), nodes: i64) {
        self.nodes += nodes;
        self.cores = self.cores.saturating_add(cores.saturating_mul(nodes));
        self.memory = self.memory.saturating_add(memory.saturating_mul(nodes));
    }

    pub fn add(&mut self, stage: &Stage, blueprint: usize, nodes: i32) {
        self.by_blueprint[blueprint] = self.by_blueprint[blueprint].saturating_add_signed(nodes);
        let blueprint = &stage.blueprints[blueprint];
        gpus::add(&mut self.gpus, &blueprint.host.node, nodes.into(), &stage.options);
        self.by_group[blueprint.group] = self.by_group[blueprint.group].saturating_add_signed(nodes);
        self.count(blueprint.size, nodes.into());
    }

    fn is_one_group_too_many(&self, stage: &Stage, blueprint: &Blueprint, max: u32) -> bool {
        let is_created = |(group, size): &(&Group, &u32)| {
            group.spec.origin == Origin::Autoprovisioned || (group.is_proposed() && **size > 0)
        };
        stage.groups[blueprint.group].is_proposed()
            && self.by_group[blueprint.group] == 0
            && stage.groups.iter().zip(&self.by_group).filter(is_created).count() >= max as usize
    }

    /// Why one more such node may not be added.
    pub fn refusal(&self, stage: &Stage, blueprint: &Blueprint) -> Option<(PodCode, String)> {
        let (group, options) = (&stage.groups[blueprint.group], &stage.options);
        if let Some(barred) = &group.barred {
            return Some(barred.clone());
        }
        if self.by_group[blueprint.group] >= group.spec.ceiling() {
            return Some((PodCode::GroupAtMax, format!("the group is at its maximum size of {}", group.spec.max_size)));
        }
        if let Some((zone, cause)) =
            blueprint.zone.as_ref().and_then(|zone| group.spec.closed_zones.get_key_value(zone))
        {
            return Some((PodCode::GroupBackedOff, format!("zone {zone} is backed off: {cause}")));
        }
        if group.trial_slots.is_some_and(|slots| self.by_group[blueprint.group] - group.size() >= slots) {
            return Some((
                PodCode::GroupBackedOff,
                "its last machines did not come up, so one is tried before any more".into(),
            ));
        }
        if group.needs_probe() && self.by_group[blueprint.group] > 0 {
            return Some((
                PodCode::TemplateUnknown,
                "the size of its nodes is unknown until one of them is ready".into(),
            ));
        }
        let (cores, memory) = blueprint.size;
        let limit = if let Some(max) = options.max_nodes_total.filter(|&max| self.nodes >= max.into()) {
            format!("--max-nodes-total of {max}")
        } else if self.cores.saturating_add(cores) > *options.cores_total.end() {
            format!("--cores-total of {}", options.cores_total.end())
        } else if self.memory.saturating_add(memory) > *options.memory_total.end() {
            format!("--memory-total of {}", format_bytes(*options.memory_total.end()))
        } else if let Some(limit) = gpus::broken_limit(&self.gpus, &blueprint.host.node, 1, options) {
            limit
        } else if let Some(max) =
            options.max_autoprovisioned_groups.filter(|&max| self.is_one_group_too_many(stage, blueprint, max))
        {
            format!("--max-autoprovisioned-node-group-count of {max}")
        } else {
            return None;
        };
        Some((PodCode::ClusterLimit, format!("another node would pass the {limit}")))
    }
}
