//! Plans for whole clusters, made without any actor.
#![cfg(test)]

mod atomic_launches;
mod buffer_properties;
mod buffers;
mod choices;
mod consolidation;
mod consolidation_properties;
mod device_allocation;
mod device_groups;
mod device_objects;
mod device_properties;
mod devices;
mod field;
mod gangs;
mod history;
mod maintenance;
mod nearest_group;
mod nominations;
mod objects;
mod packing;
mod prices;
mod priorities;
mod properties;
mod replacement;
mod requests;
mod rounds;
mod run;
mod scale_down;
mod trials;
mod verdict;
mod versions;
mod workload_kinds;
mod zero_or_max;
mod zones;

use bellows_model::{Kind, NodeGroup, Store};
use bellows_plan::{NodeGroupsState, Options, PlanningInput, PlanningOutput, UnneededNodes, estimate};
use serde_json::Value;
use std::sync::Arc;

fn planning_input(objects: &[Value], groups: Vec<NodeGroup>) -> PlanningInput {
    let mut store = Store::default();
    for object in objects {
        let is_its_kind = |kind: &Kind| {
            object["kind"] == kind.api().kind
                && object["apiVersion"].as_str().is_none_or(|version| version.starts_with(kind.api().group))
        };
        let kind = Kind::ALL.iter().copied().find(is_its_kind).unwrap();
        store.apply(bellows_decode::decode(kind, object.to_string().as_bytes()).unwrap().unwrap());
    }
    PlanningInput {
        snapshot: store.snapshot().clone(),
        fleet: NodeGroupsState { groups, ..NodeGroupsState::default() },
        now: "2026-01-01T12:00:00Z".parse().unwrap(),
        ..PlanningInput::default()
    }
}

fn decide(input: &PlanningInput, options: &Options) -> PlanningOutput {
    estimate(input, &Arc::new(options.clone())).plan_scale_down(&UnneededNodes::default())
}
