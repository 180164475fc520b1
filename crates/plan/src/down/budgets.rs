//! Disruption budgets, judged as the Eviction API judges them.

use super::Unremovable;
use bellows_model::text::count;
use bellows_model::{Phase, Pod, PodDisruptionBudget, SelectorIndex, Snapshot, Str, UnremovableReason};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An index into the snapshot's budgets.
pub(super) type BudgetId = usize;
/// How many disruptions of each budget something uses.
pub(super) type Charges = BTreeMap<BudgetId, u32>;

pub(super) struct Budgets {
    all: Vec<Arc<PodDisruptionBudget>>,
    by_namespace: FxHashMap<Str, SelectorIndex<BudgetId>>,
}

impl Budgets {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut budgets =
            Self { all: snapshot.budgets.values().cloned().collect(), by_namespace: FxHashMap::default() };
        for (id, budget) in budgets.all.iter().enumerate() {
            if let Some(selector) = &budget.selector {
                budgets.by_namespace.entry(budget.key.namespace.clone()).or_default().insert(selector, id);
            }
        }
        budgets
    }

    pub fn get(&self, id: BudgetId) -> &PodDisruptionBudget {
        &self.all[id]
    }

    pub fn covering(&self, pod: &Pod) -> Vec<BudgetId> {
        let candidates =
            self.by_namespace.get(&pod.key.namespace).into_iter().flat_map(|it| it.candidates(&pod.labels));
        candidates
            .copied()
            .filter(|&id| self.all[id].selector.as_ref().is_some_and(|it| it.matches(&pod.labels)))
            .collect()
    }

    /// What evicting these pods would use up.
    pub fn charges(&self, pods: &[Arc<Pod>]) -> Result<Charges, Unremovable> {
        let mut charges = Charges::new();
        for pod in pods.iter().filter(|pod| pod.phase == Phase::Running && pod.deletion.is_none()) {
            match self.covering(pod)[..] {
                [] => {}
                [id] if !pod.ready && self.all[id].waives_unhealthy => {}
                [id] => *charges.entry(id).or_default() += 1,
                [first, second, ..] => {
                    let (first, second) = (&self.all[first].key.name, &self.all[second].key.name);
                    let message =
                        format!("pod {} is under two budgets, {first} and {second}, so it cannot be evicted", pod.key);
                    return Err((UnremovableReason::DisruptionBudget, message));
                }
            }
        }
        Ok(charges)
    }

    /// Why the `charges` of these pods cannot be added to what is `spent` already.
    pub fn refusal(&self, pods: &[Arc<Pod>], charges: &Charges, spent: &Charges) -> Option<Unremovable> {
        charges.iter().find_map(|(id, &needed)| {
            let (budget, spent) = (&self.all[*id], spent.get(id).copied().unwrap_or(0));
            (needed + spent > budget.disruptions_allowed).then(|| {
                let allowed = count(budget.disruptions_allowed as usize, "disruption");
                let others = if spent > 0 { format!(", and other removals use {spent}") } else { String::new() };
                let pod = pods
                    .iter()
                    .find(|pod| self.covering(pod).contains(id))
                    .map(|pod| pod.key.to_string())
                    .unwrap_or_default();
                (
                    UnremovableReason::DisruptionBudget,
                    format!(
                        "pod {pod} is under budget {}, which allows {allowed}; the drain takes {needed}{others}",
                        budget.key
                    ),
                )
            })
        })
    }
}
