//! Successive plans that pass on their learned templates.

use crate::planning_input;
use bellows_model::{NodeGroup, Plan, Str, after};
use bellows_plan::{LearnedTemplate, Options, UnneededNodes, estimate};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub struct Run {
    pub memory: BTreeMap<Str, LearnedTemplate>,
    /// How far the clock has moved.
    pub later: Duration,
    pub options: Options,
}

impl Run {
    pub fn plan(&mut self, objects: &[Value], group: &NodeGroup) -> Plan {
        let mut input = planning_input(objects, vec![group.clone()]);
        input.memory = self.memory.clone();
        input.now = after(input.now, self.later);
        let estimate = estimate(&input, &Arc::new(self.options.clone()));
        // As a restart would carry it.
        self.memory = serde_json::from_str(&serde_json::to_string(&estimate.memory).unwrap()).unwrap();
        estimate.plan_scale_down(&UnneededNodes::default()).plan
    }
}
