//! Works out how many disruptions each PodDisruptionBudget allows while nothing disrupts its pods.
//!
//! A recording has a budget's status and not its spec, and the status dips with every eviction of the time. Those dips
//! are short, so a drop counts only if it lasts.

use super::Event;
use bellows_model::{Object, ObjectChange, ObjectKey, PodDisruptionBudget, Timestamp, elapsed};
use std::collections::BTreeMap;
use std::time::Duration;

const SHORTEST_LASTING_DROP: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct BudgetReader {
    /// By budget: each state that it had, in order.
    states: BTreeMap<ObjectKey, Vec<(Timestamp, PodDisruptionBudget)>>,
}

impl BudgetReader {
    pub fn note(&mut self, at: Timestamp, budget: &PodDisruptionBudget) {
        self.states.entry(budget.key.clone()).or_default().push((at, budget.clone()));
    }

    pub fn finish(self) -> Vec<(Timestamp, Event)> {
        let mut events = Vec::new();
        for states in self.states.into_values() {
            for (index, (at, budget)) in states.iter().enumerate() {
                let mut undisturbed = budget.clone();
                let soon = states[index..].iter().take_while(|(later, _)| elapsed(*at, *later) < SHORTEST_LASTING_DROP);
                for (_, later) in soon {
                    undisturbed.disruptions_allowed = undisturbed.disruptions_allowed.max(later.disruptions_allowed);
                    undisturbed.waives_unhealthy |= later.waives_unhealthy;
                }
                events.push((*at, Event::Object(ObjectChange::applied(Object::Budget(undisturbed)))));
            }
        }
        events
    }
}
