//! Which removals the budgets in `--config` allow to start: nodes at a time, evictions an hour, and windows.

use super::eviction_history::CountedEvictions;
use super::{AdmissionState, removal_hold};
use crate::down::must_evict;
use crate::{NodeGroupsState, PlanningInput, Removal};
use bellows_model::text::{count, duration};
use bellows_model::{
    DisruptionReason, Hold, HoldReason, InstanceState, ProviderInfo, RemovalBudget, Str, Timestamp, elapsed,
};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

/// The holds that forbid starting these removals as one step: a closed or closing window, a `maxNodes` of 0, or no room
/// for all their evictions this hour. Each hold names one of the nodes that it concerns, and each such node gets one.
///
/// A window has to stay open for `stays_open_for`, or for half its length if that is less. A `maxNodes` above 0 gives no
/// hold here, since the nodes can go one after another. Removals that are under way count as such, and get no hold.
pub fn removal_budget_holds(
    removals: &[Removal],
    stays_open_for: Duration,
    state: &AdmissionState,
    now: Timestamp,
) -> Vec<Hold> {
    let is_new = |removal: &&Removal| state.in_flight.iter().all(|disruption| disruption.node() != &removal.node);
    let removals: Vec<&Removal> = removals.iter().filter(is_new).collect();
    RemovalBudgets::new(state, now).holds(&removals, stays_open_for)
}

/// The tightest limit on the evictions of such removals, which is 0 where `maxNodes` is. `None` if there is no limit.
pub fn most_evictions_an_hour(terms: &ProviderInfo, group: &str, reason: DisruptionReason) -> Option<u32> {
    let budgets = terms.removal_budgets.iter().filter(|budget| budget.covers(group, reason));
    budgets.filter_map(|budget| if budget.stops_removals() { Some(0) } else { budget.max_evictions_per_hour }).min()
}

/// The nodes that a budget would hold even with nothing under way and nothing evicted. A plan has to try them last, or it
/// would keep other nodes, even empty ones, for pods that are not going to move.
pub fn nodes_held_by_budgets(input: &PlanningInput) -> BTreeSet<Str> {
    let mut held = BTreeSet::new();
    if input.fleet.terms.removal_budgets.is_empty() {
        return held;
    }
    let budgets = RemovalBudgets::with_no_usage(&input.fleet.terms, input.now);
    for joined in input.joined_instances() {
        let Some(node) = joined.node else { continue };
        let pods = input.snapshot.pods_on(&node.name).iter().filter(|pod| must_evict(pod, input.now));
        let removal = Removal {
            group: joined.group.name.clone(),
            ready: node.ready,
            pods: pods.map(|pod| (pod.key.clone(), pod.uid.clone())).collect(),
            ..Removal::default()
        };
        if !budgets.holds(&[&removal], Duration::ZERO).is_empty() {
            held.insert(node.name.clone());
        }
    }
    held
}

/// Every budget, with how much of it is used.
pub(crate) struct RemovalBudgets<'a> {
    usages: Vec<Usage<'a>>,
    now: Timestamp,
}

struct Usage<'a> {
    budget: &'a RemovalBudget,
    /// With a percentage worked out.
    max_nodes: Option<usize>,
    nodes_in_flight: usize,
    past_evictions: Vec<CountedEvictions>,
    /// Those that drains in flight have still to make.
    pending_evictions: usize,
    open_periods: Vec<Range<Timestamp>>,
}

/// Why a budget holds a removal, and until when if that is known.
struct Refusal {
    reason: HoldReason,
    message: String,
    until: Option<Timestamp>,
}

impl<'a> RemovalBudgets<'a> {
    pub fn new(state: &AdmissionState<'a>, now: Timestamp) -> Self {
        let budgets = &state.groups.terms.removal_budgets;
        Self { usages: budgets.iter().map(|budget| Usage::of(budget, state, now)).collect(), now }
    }

    /// As they would be with nothing under way and nothing evicted. What these hold has to wait long.
    pub fn with_no_usage(terms: &'a ProviderInfo, now: Timestamp) -> Self {
        Self { usages: terms.removal_budgets.iter().map(|budget| Usage::none(budget, now)).collect(), now }
    }

    /// See [`removal_budget_holds`].
    pub fn holds(&self, removals: &[&Removal], stays_open_for: Duration) -> Vec<Hold> {
        let mut holds = Vec::new();
        for usage in &self.usages {
            let mut covered: Vec<&Removal> = removals.iter().copied().filter(|removal| usage.covers(removal)).collect();
            if usage.budget.stops_removals() {
                let refusal = usage.refusal(HoldReason::Budget, "allows no removals: its maxNodes is 0", None);
                holds.extend(covered.iter().map(|removal| refusal.hold_on(removal)));
                continue;
            }
            // Windows and the eviction limit protect pods, so neither holds a node that has none to evict.
            covered.retain(|removal| !removal.pods.is_empty());
            if covered.is_empty() {
                continue;
            }
            let refusals = [usage.window_refusal(stays_open_for, self.now), usage.eviction_refusal(&covered)];
            for refusal in refusals.iter().flatten() {
                holds.extend(covered.iter().map(|removal| refusal.hold_on(removal)));
            }
        }
        holds
    }

    /// The hold of the first budget that has as many nodes under removal as it allows.
    pub fn max_nodes_hold(&self, removal: &Removal) -> Option<Hold> {
        self.usages.iter().filter(|usage| usage.covers(removal)).find_map(|usage| {
            let limit = usage.max_nodes.filter(|limit| usage.nodes_in_flight >= *limit)?;
            let clause = format!("allows the removal of {} at a time", count(limit, "node"));
            Some(usage.refusal(HoldReason::Budget, &clause, None).hold_on(removal))
        })
    }

    /// Counts a removal that starts now.
    pub fn add(&mut self, removal: &Removal) {
        for usage in self.usages.iter_mut().filter(|usage| usage.covers(removal)) {
            usage.nodes_in_flight += 1;
            usage.pending_evictions += removal.pods.len();
        }
    }
}

impl<'a> Usage<'a> {
    fn none(budget: &'a RemovalBudget, now: Timestamp) -> Self {
        Self {
            budget,
            max_nodes: None,
            nodes_in_flight: 0,
            past_evictions: Vec::new(),
            pending_evictions: 0,
            open_periods: budget.schedule.as_ref().map(|schedule| schedule.open_periods(now)).unwrap_or_default(),
        }
    }

    fn of(budget: &'a RemovalBudget, state: &AdmissionState, now: Timestamp) -> Self {
        let in_flight = state.in_flight.iter().filter(|disruption| {
            !disruption.removal.ignores_budgets && budget.covers(&disruption.removal.group, disruption.reason)
        });
        Self {
            // The node that is to go is one, even if the cloud has not been read since it registered.
            max_nodes: budget.max_nodes.map(|limit| limit.of(count_nodes(budget, state.groups).max(1))),
            nodes_in_flight: in_flight.clone().filter(|disruption| !disruption.only_awaits_cloud()).count(),
            past_evictions: state.cooldowns.evictions.counted_against(budget, now),
            pending_evictions: in_flight.map(|disruption| disruption.pending_evictions()).sum(),
            ..Self::none(budget, now)
        }
    }

    fn covers(&self, removal: &Removal) -> bool {
        !removal.ignores_budgets && self.budget.covers(&removal.group, removal.reason())
    }

    fn refusal(&self, reason: HoldReason, clause: &str, until: Option<Timestamp>) -> Refusal {
        Refusal { reason, message: format!("removal budget {} {clause}", self.budget.name), until }
    }

    fn window_refusal(&self, stays_open_for: Duration, now: Timestamp) -> Option<Refusal> {
        let zone = self.budget.schedule.as_ref()?.time_zone.name();
        let next_opening = self.open_periods.iter().map(|period| period.start).find(|start| now < *start);
        let Some(period) = self.open_periods.iter().find(|period| period.contains(&now)) else {
            return Some(self.refusal(HoldReason::Window, &format!("has no open window in {zone}"), next_opening));
        };
        // Without this cap, nothing could ever start in a window that is shorter than the time asked for.
        let needed = stays_open_for.min(elapsed(period.start, period.end) / 2);
        (elapsed(now, period.end) < needed).then(|| {
            let clause = format!("has a window in {zone} that closes in less than {}", duration(needed));
            self.refusal(HoldReason::Window, &clause, next_opening)
        })
    }

    fn eviction_refusal(&self, removals: &[&Removal]) -> Option<Refusal> {
        let limit = self.budget.max_evictions_per_hour? as usize;
        let allows = || format!("allows {} an hour", count(limit, "eviction"));
        let own: usize = removals.iter().map(|removal| removal.pods.len()).sum();
        if own > limit {
            let subject = if removals.len() == 1 { "the node" } else { "its step" };
            let clause = format!("{} and {subject} needs {own}, so it can never go under this budget", allows());
            return Some(self.refusal(HoldReason::Budget, &clause, None));
        }
        let past: usize = self.past_evictions.iter().map(|evictions| evictions.count).sum();
        let used = past + self.pending_evictions;
        let excess = (used + own).saturating_sub(limit);
        if excess == 0 {
            return None;
        }
        // `None` if the drains in flight alone leave no room, since it is not known when their evictions will be made.
        let mut expired = 0;
        let until = self.past_evictions.iter().find_map(|evictions| {
            expired += evictions.count;
            (expired >= excess).then_some(evictions.until)
        });
        let clause = format!("{}, and has no room for {own} more with {used} made or under way", allows());
        Some(self.refusal(HoldReason::Budget, &clause, until))
    }
}

impl Refusal {
    fn hold_on(&self, removal: &Removal) -> Hold {
        removal_hold(removal, self.reason, self.message.clone(), self.until, Some("--config"))
    }
}

/// The nodes of the budget's groups. Instances that have yet to register, have failed or are being deleted are none.
fn count_nodes(budget: &RemovalBudget, groups: &NodeGroupsState) -> usize {
    let unregistered: BTreeSet<&Str> = groups.launches.iter().filter_map(|launch| launch.instance.as_ref()).collect();
    let covered = groups.groups.iter().filter(|group| budget.covers_group(&group.name));
    covered
        .flat_map(|group| &group.instances)
        .filter(|instance| matches!(instance.state, InstanceState::Alive | InstanceState::Protected(_)))
        .filter(|instance| !unregistered.contains(&instance.id))
        .count()
}
