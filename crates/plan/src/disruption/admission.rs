//! Decides which of a plan's removals start now, and says why each of the others waits.

use super::cooldowns::{Cooldown, CooldownCause};
use super::removal_budgets::RemovalBudgets;
use super::replacement_admission::backoff_hold;
use super::{Disruption, DisruptionPolicy, InstanceStatus, Replacements, ScaleDownCooldowns};
use crate::{DrainGraph, NodeGroupsState, Removal};
use bellows_model::text::{count, duration};
use bellows_model::{Hold, HoldReason, LaunchPurpose, LaunchState, ReplacementPhase, Str, Timestamp, after};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The removals that one plan proposes.
pub struct Proposal<'a> {
    /// In the order in which they should start.
    pub removals: &'a [Removal],
    pub graph: &'a DrainGraph,
    pub unneeded_since: &'a BTreeMap<Str, Timestamp>,
    /// The nodes that the plan knew to be under disruption.
    pub known_disruptions: &'a BTreeSet<Str>,
    /// Why the cluster state behind the plan cannot be trusted.
    pub stale_reason: Option<&'a str>,
}

/// What is going on at the moment of admission, which may be more than the plan knew.
pub struct AdmissionState<'a> {
    pub in_flight: &'a [&'a Disruption],
    pub groups: &'a NodeGroupsState,
    pub cooldowns: &'a ScaleDownCooldowns,
}

/// What admission has to know besides, under `--consolidate`.
pub struct ConsolidationProgress<'a> {
    pub replacements: &'a Replacements,
    /// A node that is to go and has yet to get the soft taint.
    pub lacks_soft_taint: Option<&'a Str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    Start,
    /// The node has a disruption already.
    UnderWay,
    /// Never empty.
    Wait(Vec<Hold>),
}

impl Admission {
    /// Whether only other work is in its way.
    pub(super) fn only_waits_for_its_turn(&self) -> bool {
        use HoldReason::{ConflictingDrain, Parallelism, SoftTaints};
        let Self::Wait(holds) = self else { return false };
        holds.iter().all(|hold| matches!(hold.reason, Parallelism | ConflictingDrain | SoftTaints))
    }

    /// Whether it has started, or nothing holds it that could last for hours.
    pub fn is_imminent(&self) -> bool {
        use HoldReason::{Budget, MinSize, NodeBackoff, Window, WorkloadBackoff};
        let Self::Wait(holds) = self else { return true };
        !holds.iter().any(|hold| matches!(hold.reason, Budget | MinSize | NodeBackoff | Window | WorkloadBackoff))
    }
}

/// One answer for each of the proposal's removals. Each assumes that those before it which may start do.
pub fn admit(proposal: &Proposal, state: &AdmissionState, policy: &DisruptionPolicy, now: Timestamp) -> Vec<Admission> {
    let nothing = ConsolidationProgress { replacements: &Replacements::default(), lacks_soft_taint: None };
    admit_removals(proposal, state, &nothing, policy, now)
}

/// Like [`admit`], with the holds of consolidation.
pub fn admit_removals(
    proposal: &Proposal,
    state: &AdmissionState,
    progress: &ConsolidationProgress,
    policy: &DisruptionPolicy,
    now: Timestamp,
) -> Vec<Admission> {
    let mut load = Load::of(state);
    let mut budgets = RemovalBudgets::new(state, now);
    let mut admissions = Vec::with_capacity(proposal.removals.len());
    let whole_group_holds = holds_on_whole_groups(proposal, state, &budgets, policy, now);
    for removal in proposal.removals {
        let is_under_way = state.in_flight.iter().any(|disruption| disruption.node() == &removal.node);
        if is_under_way {
            admissions.push(Admission::UnderWay);
            continue;
        }
        let mut holds = Vec::new();
        if !policy.timers_count_as_elapsed {
            holds = timer_holds(removal, proposal.unneeded_since, state.cooldowns, policy, now);
            holds.extend(scale_up_hold(removal, state.groups, policy));
        }
        holds.extend(budgets.holds(&[removal], Duration::ZERO));
        holds.extend(stale_hold(removal, proposal, state, progress.replacements));
        if holds.is_empty()
            && let Some(hold) = whole_group_holds.get(&removal.group)
        {
            holds.push(Hold { node: Some(removal.node.clone()), ..hold.clone() });
        }
        if removal.replaced_as.is_some() {
            // It was unneeded for long enough before its replacement was launched.
            holds.retain(|hold| hold.reason != HoldReason::UnneededTime);
        } else if removal.is_consolidation() {
            holds.extend(backoff_hold(removal, progress.replacements, policy, now));
        }
        if holds.is_empty() && removal.is_consolidation() {
            holds.extend(progress.lacks_soft_taint.map(|node| {
                let message = format!("its pods could land on node {node}, which is to go and has no soft taint yet");
                removal_hold(removal, HoldReason::SoftTaints, message, None, Some("--max-bulk-soft-taint-count"))
            }));
        }
        // Which slots are free matters only once nothing else holds the node.
        if holds.is_empty() {
            let load_hold = || load.hold_for(removal, proposal.graph, state.groups, policy);
            holds.extend(budgets.max_nodes_hold(removal).or_else(load_hold));
        }
        if holds.is_empty() {
            budgets.add(removal);
            load.active.push(removal);
            *load.leaving.entry(&removal.group).or_default() += 1;
            admissions.push(Admission::Start);
        } else {
            admissions.push(Admission::Wait(holds));
        }
    }
    admissions
}

/// By group with `zeroOrMaxNodeScaling`: a timer or a budget that holds one of its nodes, and so holds them all.
fn holds_on_whole_groups<'a>(
    proposal: &Proposal<'a>,
    state: &AdmissionState,
    budgets: &RemovalBudgets,
    policy: &DisruptionPolicy,
    now: Timestamp,
) -> BTreeMap<&'a Str, Hold> {
    let mut waiting: BTreeMap<&Str, Vec<&Removal>> = BTreeMap::new();
    for removal in proposal.removals.iter().filter(|removal| is_zero_or_max(state.groups, &removal.group)) {
        if !state.in_flight.iter().any(|disruption| disruption.node() == &removal.node) {
            waiting.entry(&removal.group).or_default().push(removal);
        }
    }
    let mut by_group = BTreeMap::new();
    for (group, removals) in waiting {
        let mut holds = Vec::new();
        if !policy.timers_count_as_elapsed {
            let timers =
                |removal: &&Removal| timer_holds(removal, proposal.unneeded_since, state.cooldowns, policy, now);
            holds.extend(removals.iter().flat_map(timers));
        }
        holds.extend(budgets.holds(&removals, Duration::ZERO));
        if let Some(hold) = holds.into_iter().next() {
            let node = hold.node.as_deref().unwrap_or_default();
            let message = format!("its group goes whole, and node {node} waits: {}", hold.message);
            by_group.insert(group, Hold { message, ..hold });
        }
    }
    by_group
}

fn is_zero_or_max(groups: &NodeGroupsState, name: &Str) -> bool {
    groups.groups.iter().any(|group| group.options.zero_or_max && group.name == *name)
}

pub(super) fn stale_hold(
    removal: &Removal,
    proposal: &Proposal,
    state: &AdmissionState,
    replacements: &Replacements,
) -> Option<Hold> {
    let has_just_ended = || {
        let was_disrupted = proposal.known_disruptions.contains(&removal.node);
        was_disrupted.then(|| "its last disruption ended after this plan was made".to_owned())
    };
    let reason = proposal.stale_reason.map(str::to_owned).or_else(|| why_outdated(proposal, state));
    let reason = reason.or_else(has_just_ended).or_else(|| why_replaced_already(removal, replacements))?;
    Some(removal_hold(removal, HoldReason::StaleState, reason, None, None))
}

/// A plan that was made just before a replacement started still proposes its nodes.
fn why_replaced_already(removal: &Removal, replacements: &Replacements) -> Option<String> {
    let active = replacements.of_node(&removal.node).filter(|active| active.phase() == ReplacementPhase::Launching)?;
    let needs_its_new_nodes = !removal.pods.is_empty() || removal.reason().is_maintenance();
    needs_its_new_nodes.then(|| format!("this plan was made before {} started", active.id))
}

/// A plan that neither knew of a disruption nor proposes it has kept no capacity for its pods,
/// and may even move pods to its node.
fn why_outdated(proposal: &Proposal, state: &AdmissionState) -> Option<String> {
    let unknown = state.in_flight.iter().find(|disruption| {
        let node = disruption.node();
        !proposal.known_disruptions.contains(node) && proposal.removals.iter().all(|removal| removal.node != *node)
    })?;
    Some(format!("this plan was made before the removal of node {} started", unknown.node()))
}

/// The holds on a removal that end at a known time.
pub fn timer_holds(
    removal: &Removal,
    unneeded_since: &BTreeMap<Str, Timestamp>,
    cooldowns: &ScaleDownCooldowns,
    policy: &DisruptionPolicy,
    now: Timestamp,
) -> Vec<Hold> {
    let mut holds = Vec::new();
    let mut add = |reason: HoldReason, message: String, until: Timestamp, flag: &str| {
        holds.push(removal_hold(removal, reason, message, Some(until), Some(flag)));
    };

    let (default_time, flag) = if removal.ready {
        (policy.scale_down.unneeded_time, "--scale-down-unneeded-time")
    } else {
        (policy.scale_down.unready_time, "--scale-down-unready-time")
    };
    let unneeded_time = removal.wait.unwrap_or(default_time);
    let due = after(unneeded_since.get(&removal.node).copied().unwrap_or(now), unneeded_time);
    let waits = removal.waits_for_demand_to_settle();
    if now < due && waits {
        let message = format!("it has been unneeded for less than {}", duration(unneeded_time));
        add(HoldReason::UnneededTime, message, due, flag);
    }
    let applies = |cooldown: &Cooldown| waits || cooldown.cause != Some(CooldownCause::ScaleUp);
    if let Some(cooldown) = cooldowns.cooldown(&removal.group, now).filter(applies) {
        let (event, flag) = match cooldown.cause {
            Some(CooldownCause::ScaleUp) => ("a scale-up", "--scale-down-delay-after-add"),
            Some(CooldownCause::Removal) => ("a removal", "--scale-down-delay-after-delete"),
            Some(CooldownCause::FailedRemoval) => ("a failed removal", "--scale-down-delay-after-failure"),
            None => ("a scale-up or removal", "--scale-down-delay-after-add"),
        };
        add(HoldReason::Cooldown, format!("scale-down is in cooldown after {event}"), cooldown.until, flag);
    }
    if let Some(backoff) = cooldowns.node_backoff(&removal.node, now) {
        let message = with_cause("its last removal was rolled back".into(), backoff.cause());
        add(HoldReason::NodeBackoff, message, backoff.until(), "--scale-down-delay-after-failure");
    }
    for workload in &removal.workloads {
        if let Some(backoff) = cooldowns.workload_backoff(workload, now) {
            let message = with_cause(format!("workload {workload} is backed off"), backoff.cause());
            add(HoldReason::WorkloadBackoff, message, backoff.until(), "--workload-backoff-duration");
        }
    }
    holds
}

/// The cooldown starts once the cloud has accepted a launch. This covers the time until it answers.
pub(super) fn scale_up_hold(removal: &Removal, groups: &NodeGroupsState, policy: &DisruptionPolicy) -> Option<Hold> {
    if policy.scale_down.delay_after_add.is_zero() || !removal.waits_for_demand_to_settle() {
        return None;
    }
    let launch = groups.launches.iter().find(|launch| {
        matches!(launch.state, LaunchState::Requested | LaunchState::Unknown { .. })
            && launch.purpose != LaunchPurpose::Replacement
            && (launch.group == removal.group || !policy.scale_down.delays_are_local)
            && can_read(groups, &launch.group)
    })?;
    let message = format!("group {} is being scaled up", launch.group);
    Some(removal_hold(removal, HoldReason::Cooldown, message, None, Some("--scale-down-delay-after-add")))
}

/// A launch in a group that cannot be read may stay open for long, and must not hold the other groups.
pub(super) fn can_read(groups: &NodeGroupsState, name: &Str) -> bool {
    groups.groups.iter().any(|group| group.name == *name && group.read_failure.is_none())
}

/// The disruptions in flight, and those admitted so far.
struct Load<'a> {
    /// Those that count against the parallelism flags.
    active: Vec<&'a Removal>,
    /// Those that only wait for pods to stop. Their replacement pods may still have to be scheduled.
    terminating: Vec<&'a Removal>,
    /// By group: nodes that are going, and that its target size still includes.
    leaving: BTreeMap<&'a Str, u32>,
}

impl<'a> Load<'a> {
    fn of(state: &AdmissionState<'a>) -> Self {
        let mut load = Self { active: Vec::new(), terminating: Vec::new(), leaving: BTreeMap::new() };
        for disruption in state.in_flight {
            if disruption.only_awaits_termination() {
                load.terminating.push(&disruption.removal);
            } else if !disruption.only_awaits_cloud() && disruption.removal.forced_until.is_none() {
                load.active.push(&disruption.removal);
            }
            let instance = InstanceStatus::of(&disruption.removal.group, &disruption.instance, state.groups);
            if instance != InstanceStatus::Gone {
                *load.leaving.entry(&disruption.removal.group).or_default() += 1;
            }
        }
        load
    }

    fn hold_for(
        &self,
        removal: &Removal,
        graph: &DrainGraph,
        groups: &NodeGroupsState,
        policy: &DisruptionPolicy,
    ) -> Option<Hold> {
        let held = |reason: HoldReason, message: String, flag: Option<&str>| {
            Some(removal_hold(removal, reason, message, None, flag))
        };
        let settings = &policy.scale_down;
        // Once a group that goes whole has started to, the flags do not hold the rest of it.
        let follows_its_group = self.leaving.contains_key(&removal.group) && is_zero_or_max(groups, &removal.group);
        if self.active.len() >= settings.max_removals && !follows_its_group {
            let message = format!("at most {} can be removed at a time", count(settings.max_removals, "node"));
            return held(HoldReason::Parallelism, message, Some("--max-scale-down-parallelism"));
        }
        if let Some(limit) = groups.terms.max_removals.filter(|limit| self.active.len() >= *limit) {
            let message = format!("the provider removes at most {} at a time", count(limit, "node"));
            return held(HoldReason::Parallelism, message, None);
        }
        let drains = self.active.iter().filter(|other| !other.pods.is_empty()).count();
        if !removal.pods.is_empty() && drains >= settings.max_drains && !follows_its_group {
            let message = format!("at most {} can be drained at a time", count(settings.max_drains, "node"));
            return held(HoldReason::Parallelism, message, Some("--max-drain-parallelism"));
        }
        let mut others = self.active.iter().chain(&self.terminating);
        if let Some(other) = others.find(|other| graph.conflict(&other.node, &removal.node)) {
            let message = format!("where its pods can go depends on the drain of node {}", other.node);
            return held(HoldReason::ConflictingDrain, message, None);
        }
        let Some(group) = groups.groups.iter().find(|group| group.name == removal.group) else {
            return held(HoldReason::StaleState, format!("the provider no longer lists group {}", removal.group), None);
        };
        let leaving = self.leaving.get(&removal.group).copied().unwrap_or(0);
        if group.target_size.saturating_sub(leaving) <= group.min_size {
            let message = format!("group {} would fall below its minimum size of {}", group.name, group.min_size);
            return held(HoldReason::MinSize, message, None);
        }
        None
    }
}

fn with_cause(message: String, cause: &str) -> String {
    if cause.is_empty() { message } else { format!("{message}: {cause}") }
}

pub fn removal_hold(
    removal: &Removal,
    reason: HoldReason,
    message: String,
    until: Option<Timestamp>,
    flag: Option<&str>,
) -> Hold {
    Hold {
        node_group: removal.group.clone(),
        node: Some(removal.node.clone()),
        launches: None,
        reason,
        message,
        until,
        flag: flag.map(Str::from),
    }
}
