//! Plans for whole clusters, made without any actor.
#![cfg(test)]

mod choices;
mod field;
mod history;
mod mixes;
mod objects;
mod properties;

use bellows_model::{Kind, NodeGroup, Store};
use bellows_plan::{Decision, Fleet, Options, Seniority, World, estimate};
use serde_json::Value;
use std::sync::Arc;

fn world(objects: &[Value], groups: Vec<NodeGroup>) -> World {
    let mut store = Store::default();
    for object in objects {
        let kind = Kind::named(object["kind"].as_str().unwrap()).unwrap();
        store.apply(bellows_cluster::decode(kind, object.to_string().as_bytes()).unwrap().unwrap());
    }
    World {
        snapshot: store.snapshot().clone(),
        fleet: Fleet { groups, ..Fleet::default() },
        now: "2026-01-01T12:00:00Z".parse().unwrap(),
        ..World::default()
    }
}

fn decide(world: &World, options: &Options) -> Decision {
    estimate(world, &Arc::new(options.clone())).shrink(&Seniority::default())
}
