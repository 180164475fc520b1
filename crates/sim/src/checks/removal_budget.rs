//! The scenario's removal budget is never exceeded, by all leaders together.
//!
//! A drain that its leader failed to store is left out, since the next leader cannot know of it.

use crate::scenario::BudgetSpec;
use crate::world::World;
use bellows_model::Str;
use std::collections::BTreeMap;
use std::time::Duration;

/// What the drains that the budget covers have done, by node and by when that was tainted.
pub(crate) type BudgetUse = BTreeMap<(Str, Duration), CoveredDrain>;

pub(crate) struct CoveredDrain {
    tainted_by: Str,
    tainted_at: Duration,
    /// Its latest eviction or request to delete. It cannot have been rolled back before then.
    last_action: Duration,
    evictions: Vec<Duration>,
    is_deletion_requested: bool,
}

impl World {
    pub fn check_eviction_against_budget(&mut self, node: &Str) {
        let age = self.age();
        let Some((budget, drain)) = self.covered_drain(node) else { return };
        drain.evictions.push(age);
        drain.last_action = age;
        self.check_max_nodes(budget);
        if budget.window_opens.is_some_and(|opens| age < opens) {
            self.violate(format!("removal budget: a pod was evicted from {node} before the window opened"));
        }
        let evictions = self.stored_drains().flat_map(|drain| &drain.evictions);
        let this_hour = evictions.filter(|time| age - **time <= Duration::from_hours(1)).count();
        if budget.max_evictions_per_hour.is_some_and(|limit| this_hour > limit as usize) {
            self.violate(format!("removal budget: {this_hour} pods were evicted within an hour"));
        }
    }

    pub fn check_deletion_against_budget(&mut self, process: &Str, node: &Str) {
        let age = self.age();
        let term_start = self.processes[process].term_start;
        let Some((budget, drain)) = self.covered_drain(node) else { return };
        let is_repeated = std::mem::replace(&mut drain.is_deletion_requested, true);
        // A node no longer counts once its deletion may have been asked for, which a leader has to assume of those
        // that it resumes, even its own from an earlier term.
        if !is_repeated && drain.tainted_by == *process && drain.tainted_at >= term_start {
            drain.last_action = age;
            self.check_max_nodes(budget);
        }
    }

    fn covered_drain(&mut self, node: &Str) -> Option<(BudgetSpec, &mut CoveredDrain)> {
        let instance = &self.instances[node];
        let is_exempt = instance.interrupted.is_some() || instance.is_change_imminent;
        let budget = self.scenario.removal_budget.filter(|budget| budget.covers(instance.pool) && !is_exempt)?;
        let drain = self.drains.get(node)?;
        let covered = self.budget_use.entry((node.clone(), drain.tainted_at)).or_insert_with(|| CoveredDrain {
            tainted_by: drain.tainted_by.clone(),
            tainted_at: drain.tainted_at,
            last_action: drain.tainted_at,
            evictions: Vec::new(),
            is_deletion_requested: false,
        });
        Some((budget, covered))
    }

    fn stored_drains(&self) -> impl Iterator<Item = &CoveredDrain> {
        let drains = self.budget_use.values();
        drains.filter(|drain| !self.processes[&drain.tainted_by].has_failed_to_store(drain.tainted_at))
    }

    /// It looks back over the whole run, since only a later action shows that a drain was not being rolled back.
    fn check_max_nodes(&mut self, budget: BudgetSpec) {
        let under_way_at = |time: Duration| {
            self.stored_drains().filter(|drain| (drain.tainted_at..=drain.last_action).contains(&time)).count()
        };
        let most = self.stored_drains().map(|drain| under_way_at(drain.tainted_at)).max().unwrap_or(0);
        if budget.max_nodes.is_some_and(|limit| most > limit as usize) {
            self.violate(format!("removal budget: {most} nodes were being removed at a time"));
        }
    }
}
