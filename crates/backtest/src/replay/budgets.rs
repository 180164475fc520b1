//! The disruption controller. A budget allows what it does when undisturbed, less one for each pod that it lacks.

use super::world::World;
use crate::history::DemandId;
use bellows_model::{Kind, Object, ObjectKey, Pod, PodDisruptionBudget};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Budgets {
    undisturbed: BTreeMap<ObjectKey, PodDisruptionBudget>,
    /// The demands that have no ready pod, each with its template.
    unhealthy: FxHashMap<DemandId, Arc<Pod>>,
    /// Those whose status may have changed since it was written.
    stale: BTreeSet<ObjectKey>,
}

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    budget.key.namespace == pod.key.namespace
        && budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
}

impl Budgets {
    fn covering(&self, pod: &Pod) -> Vec<ObjectKey> {
        let from_namespace = self.undisturbed.range(ObjectKey::new(pod.key.namespace.clone(), "")..);
        let in_namespace = from_namespace.take_while(|(key, _)| key.namespace == pod.key.namespace);
        in_namespace.filter(|(_, budget)| covers(budget, pod)).map(|(key, _)| key.clone()).collect()
    }

    pub fn note_unhealthy(&mut self, demand: DemandId, template: &Arc<Pod>) {
        self.stale.extend(self.covering(template));
        self.unhealthy.insert(demand, template.clone());
    }

    /// Also for a demand that has ended.
    pub fn note_healthy(&mut self, demand: DemandId) {
        if let Some(template) = self.unhealthy.remove(&demand) {
            self.stale.extend(self.covering(&template));
        }
    }

    fn status(&self, key: &ObjectKey) -> Option<PodDisruptionBudget> {
        let mut budget = self.undisturbed.get(key)?.clone();
        let lacking = self.unhealthy.values().filter(|pod| covers(&budget, pod)).count();
        budget.disruptions_allowed = budget.disruptions_allowed.saturating_sub(lacking as u32);
        Some(budget)
    }
}

impl World {
    pub fn define_budget(&mut self, budget: PodDisruptionBudget) {
        self.budgets.stale.insert(budget.key.clone());
        self.budgets.undisturbed.insert(budget.key.clone(), budget);
    }

    pub fn remove_budget(&mut self, key: &ObjectKey) {
        self.budgets.undisturbed.remove(key);
        self.remove(Kind::PodDisruptionBudget, key);
    }

    pub fn update_budgets(&mut self) {
        for key in std::mem::take(&mut self.budgets.stale) {
            if let Some(status) = self.budgets.status(&key) {
                self.put(Object::Budget(status));
            }
        }
    }

    pub fn budget_that_forbids_eviction(&self, pod: &Pod) -> Option<ObjectKey> {
        // The Eviction API does not count a pod that has yet to start. A released one has a successor in its place.
        if !pod.ready || pod.is_released() {
            return None;
        }
        let is_used_up =
            |key: &ObjectKey| self.budgets.status(key).is_some_and(|budget| budget.disruptions_allowed == 0);
        self.budgets.covering(pod).into_iter().find(is_used_up)
    }
}
