//! PodDisruptionBudgets: which cover a pod, and whether they let a set of drains finish.
//!
//! A drain evicts the pods of one budget in turn, and each disruption comes back once the pod's replacement is
//! ready. Any number of such pods therefore need one allowed disruption between them. A pod that may get no
//! replacement uses its disruption up for the rest of the plan.

use super::Cause;
use super::drain_rules::will_be_replaced;
use super::surge::needs_surge;
use crate::groups::RuleContext;
use bellows_model::text::count;
use bellows_model::{ObjectKey, Phase, Pod, PodDisruptionBudget, SelectorIndex, Snapshot, Str};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// An index into [`Budgets`]. Ids are in the order of the budgets' keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BudgetId(usize);

/// A snapshot's budgets, indexed by their selectors.
#[derive(Debug)]
pub(crate) struct Budgets {
    all: Vec<Arc<PodDisruptionBudget>>,
    by_namespace: FxHashMap<Str, SelectorIndex<BudgetId>>,
    /// Used up by Bellows' own evictions, and expected to allow a disruption again.
    refilling: BTreeSet<ObjectKey>,
}

impl Budgets {
    pub fn new(snapshot: &Snapshot, refilling: &BTreeSet<ObjectKey>) -> Self {
        let all: Vec<_> = snapshot.budgets.values().cloned().collect();
        let mut by_namespace: FxHashMap<Str, SelectorIndex<BudgetId>> = FxHashMap::default();
        for (index, budget) in all.iter().enumerate() {
            if let Some(selector) = &budget.selector {
                by_namespace.entry(budget.key.namespace.clone()).or_default().insert(selector, BudgetId(index));
            }
        }
        Self { all, by_namespace, refilling: refilling.clone() }
    }

    pub fn get(&self, id: BudgetId) -> &PodDisruptionBudget {
        &self.all[id.0]
    }

    pub fn covering<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = BudgetId> + 'a {
        let index = self.by_namespace.get(&pod.key.namespace);
        let candidates = index.into_iter().flat_map(|index| index.candidates(&pod.labels)).copied();
        candidates.filter(|&id| self.get(id).selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)))
    }

    /// The budgets that cannot allow `drain` on top of `others`.
    pub fn shortfalls<'a>(
        &'a self,
        drain: &'a BudgetUsage,
        others: &'a BudgetUsage,
    ) -> impl Iterator<Item = Shortfall> + 'a {
        drain.0.iter().filter_map(|(&id, own)| {
            let mut total = own.clone();
            if let Some(other) = others.0.get(&id) {
                total.add(other);
            }
            let allowed = self.allowed(id);
            (total.needed() > allowed).then(|| Shortfall {
                budget: self.get(id).key.clone(),
                pod: own.example.clone(),
                allowed,
                needed: own.needed(),
                used_by_others: total.needed() - own.needed(),
                shares_devices: own.shares_devices,
            })
        })
    }

    /// Without the allowance for a refilling budget, each eviction would make the other nodes under that budget
    /// needed for a moment, and so restart their unneeded time.
    fn allowed(&self, id: BudgetId) -> u32 {
        let budget = self.get(id);
        if budget.disruptions_allowed == 0 && self.refilling.contains(&budget.key) {
            return 1;
        }
        budget.disruptions_allowed
    }
}

/// What some evictions take from each budget.
#[derive(Clone, Debug, Default)]
pub(crate) struct BudgetUsage(BTreeMap<BudgetId, Usage>);

impl BudgetUsage {
    pub fn add(&mut self, other: &Self) {
        for (&id, usage) in &other.0 {
            self.add_one(id, usage);
        }
    }

    fn add_one(&mut self, id: BudgetId, usage: &Usage) {
        self.0.entry(id).and_modify(|known| known.add(usage)).or_insert_with(|| usage.clone());
    }
}

/// What some evictions take from one budget.
#[derive(Clone, Debug)]
struct Usage {
    /// Whether any of the pods gets a replacement, which gives its disruption back.
    has_replaced: bool,
    /// How many of the pods may get none.
    unreplaced: u32,
    /// Whether some of those get theirs only once the others that share their resource claim have been evicted too.
    shares_devices: bool,
    /// The pod that a message names: the first unreplaced one, or else the first.
    example: ObjectKey,
}

impl Usage {
    fn add(&mut self, other: &Self) {
        if self.unreplaced == 0 && other.unreplaced > 0 {
            self.example = other.example.clone();
        }
        self.has_replaced |= other.has_replaced;
        self.shares_devices |= other.shares_devices;
        self.unreplaced += other.unreplaced;
    }

    /// Drains evict in any order, so one disruption has to be left even if the unreplaced pods go first.
    fn needed(&self) -> u32 {
        self.unreplaced + u32::from(self.has_replaced)
    }
}

/// The pods of one drain that are under a budget.
#[derive(Debug, Default)]
pub(crate) struct BudgetedPods {
    /// Each with its budget, whether or not evicting it counts as a disruption.
    pub covered: Vec<(Arc<Pod>, BudgetId)>,
    pub usage: BudgetUsage,
}

impl BudgetedPods {
    /// Counts a pod as the Eviction API would. `Err` is for a pod that it always refuses.
    pub fn add(&mut self, pod: &Arc<Pod>, budgets: &Budgets, rules: RuleContext) -> Result<(), Cause> {
        let mut covering = budgets.covering(pod);
        let Some(id) = covering.next() else { return Ok(()) };
        self.covered.push((pod.clone(), id));
        if pod.phase != Phase::Running || pod.deletion.is_some() {
            return Ok(());
        }
        let budget = budgets.get(id);
        if let Some(second) = covering.next() {
            let second = budgets.get(second).key.name.clone();
            return Err(Cause::TwoBudgets { pod: pod.clone(), first: budget.key.name.clone(), second });
        }
        // A pod's ready successor gives its budget the disruption that the eviction takes.
        if (pod.ready || !budget.waives_unhealthy) && !needs_surge(pod, rules.options) {
            let shares_devices = waits_for_other_users_of_claim(pod, rules.snapshot);
            let is_replaced = will_be_replaced(pod, rules) && !shares_devices;
            let usage = Usage {
                has_replaced: is_replaced,
                unreplaced: u32::from(!is_replaced),
                shares_devices,
                example: pod.key.clone(),
            };
            self.usage.add_one(id, &usage);
        }
        Ok(())
    }
}

/// Whether the pod shares devices of its node with another pod there. Their claim stays allocated until the last of them
/// has gone, and no successor can start before that.
fn waits_for_other_users_of_claim(pod: &Pod, snapshot: &Snapshot) -> bool {
    let Some(node) = &pod.node else { return false };
    let is_tied_to_node = |name: &Str| {
        let claim = snapshot.resource_claims.get(&pod.key.sibling(name));
        claim.and_then(|claim| claim.allocation.as_ref()?.only_node(snapshot)) == Some(node)
    };
    let is_shared = |name: &Str| {
        snapshot.pods_on(node).iter().any(|other| other.key != pod.key && other.names_claim(&pod.key.namespace, name))
    };
    pod.named_device_claims().any(|name| is_shared(name) && is_tied_to_node(name))
}

/// A budget that allows fewer disruptions than a drain and the plan's other removals need.
#[derive(Clone, Debug)]
pub(crate) struct Shortfall {
    pub budget: ObjectKey,
    pub pod: ObjectKey,
    allowed: u32,
    needed: u32,
    used_by_others: u32,
    shares_devices: bool,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = count(self.allowed as usize, "disruption");
        write!(
            f,
            "pod {} is under budget {}, which allows {allowed}; the drain takes {}",
            self.pod, self.budget, self.needed
        )?;
        if self.used_by_others > 0 {
            write!(f, ", and other removals use {}", self.used_by_others)?;
        }
        // Replaced pods alone never need more than one.
        if self.shares_devices {
            f.write_str("; pods that share a resource claim are replaced only once all of them have gone")?;
        } else if self.allowed > 0 {
            f.write_str("; expendable and ownerless pods do not refill it")?;
        }
        Ok(())
    }
}
