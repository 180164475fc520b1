//! Decides which of a plan's replacements launch their nodes now, and says why each of the others waits.

use super::admission::{can_read, scale_up_hold, stale_hold};
use super::removal_budgets::RemovalBudgets;
use super::replacements::MAX_ROLLBACKS;
use super::{
    Admission, AdmissionState, DisruptionPolicy, Proposal, Replacements, removal_budget_holds, removal_hold,
    timer_holds,
};
use crate::{PlannedReplacement, Removal};
use bellows_model::text::count;
use bellows_model::{DisruptionReason, Hold, HoldReason, ReplacementPhase, Timestamp};
use std::time::Duration;

/// A window has to stay open for this long, so that the new nodes can boot and the drains can start within it.
const TIME_TO_START_DRAINS: Duration = Duration::from_mins(10);

/// One answer for each of `steps`, which follow the proposal's removals. `removals` has the answers for those.
///
/// A step starts only if its drains could, so that no node is launched to stand idle. Each hold names an old node.
pub fn admit_replacements(
    steps: &[PlannedReplacement],
    removals: &[Admission],
    proposal: &Proposal,
    state: &AdmissionState,
    replacements: &Replacements,
    policy: &DisruptionPolicy,
    now: Timestamp,
) -> Vec<Admission> {
    let drains = proposal.removals.iter().zip(removals).filter(|(removal, _)| !removal.pods.is_empty());
    let queued_drain =
        drains.clone().find(|(_, admission)| admission.only_waits_for_its_turn()).map(|(removal, _)| removal);
    let launching = replacements.active().iter().filter(|active| active.phase() == ReplacementPhase::Launching).count();
    // What a step has to launch depends on where the pods of the drains before it land.
    let evicting = drains.filter(|(_, admission)| matches!(admission, Admission::Start | Admission::UnderWay)).count();
    // A plan that was made before a step without launches started still has that step, and not its drain.
    let is_started =
        |step: &&PlannedReplacement| step.removals.iter().any(|old| replacements.of_node(&old.node).is_some());
    let about_to_evict = steps.iter().filter(|step| step.launches.is_empty()).filter(is_started).count();
    let mut under_way = launching + evicting + about_to_evict;

    // A step's drains count against the budgets from its start, or several steps would launch nodes for one place.
    let mut budgets = RemovalBudgets::new(state, now);
    for (removal, admission) in proposal.removals.iter().zip(removals) {
        if *admission == Admission::Start || (matches!(admission, Admission::Wait(_)) && removal.replaced_as.is_some())
        {
            budgets.add(removal);
        }
    }
    for removal in steps.iter().filter(is_started).flat_map(|step| &step.removals) {
        budgets.add(removal);
    }

    let mut admissions = vec![Admission::UnderWay; steps.len()];
    let mut starting: Vec<&Removal> = Vec::new();
    let mut new_steps: Vec<_> = steps.iter().enumerate().filter(|(_, step)| step.id.is_none()).collect();
    // Maintenance has the first claim on a free slot.
    new_steps.sort_by_key(|(_, step)| !step.reason.is_maintenance());
    for (position, step) in new_steps {
        let mut holds = budgets.holds(&step.removals.iter().collect::<Vec<_>>(), TIME_TO_START_DRAINS);
        for removal in &step.removals {
            if !policy.timers_count_as_elapsed {
                holds.extend(timer_holds(removal, proposal.unneeded_since, state.cooldowns, policy, now));
                holds.extend(scale_up_hold(removal, state.groups, policy));
                holds.extend(rollbacks_hold(removal, replacements, now));
                holds.extend(spare_launch_hold(removal, step, state, replacements));
            }
            holds.extend(stale_hold(removal, proposal, state, replacements));
            if !step.reason.is_maintenance() {
                holds.extend(backoff_hold(removal, replacements, policy, now));
            } else if holds.is_empty() {
                holds.extend(maintenance_hold(removal, replacements, &starting, &budgets));
            }
        }
        if holds.is_empty() {
            holds = turn_holds(step, queued_drain, under_way, policy);
        }
        if holds.is_empty() {
            under_way += 1;
            for removal in &step.removals {
                budgets.add(removal);
                starting.push(removal);
            }
            admissions[position] = Admission::Start;
        } else {
            admissions[position] = Admission::Wait(holds);
        }
    }
    admissions
}

/// `starting` has the nodes of the steps that have been admitted before this one.
fn maintenance_hold(
    removal: &Removal,
    replacements: &Replacements,
    starting: &[&Removal],
    budgets: &RemovalBudgets,
) -> Option<Hold> {
    if let Some(active) = replacements.of_node(&removal.node) {
        let message = format!("this plan was made before {} started", active.id);
        return Some(removal_hold(removal, HoldReason::StaleState, message, None, None));
    }
    let (group, reason) = (&removal.group, removal.reason());
    let rule = match reason {
        DisruptionReason::Unhealthy => Some(format!("group {group} has one node repaired at a time")),
        DisruptionReason::Drifted if !replacements.has_proven_revision(group) => {
            Some(format!("group {group} has one drifted node replaced at a time, until a new node has worked"))
        }
        _ => None,
    };
    let is_another_under_way = replacements.is_replacing_in(group, reason)
        || starting.iter().any(|other| other.group == *group && other.reason() == reason);
    match rule {
        Some(message) if is_another_under_way => {
            Some(removal_hold(removal, HoldReason::OneAtATime, message, None, None))
        }
        _ => budgets.max_nodes_hold(removal),
    }
}

/// The holds that the budgets in `--config` put on the launch of a step's nodes.
pub fn step_budget_holds(step: &PlannedReplacement, state: &AdmissionState, now: Timestamp) -> Vec<Hold> {
    removal_budget_holds(&step.removals, TIME_TO_START_DRAINS, state, now)
}

/// The steps were simulated in the plan's order, after its drains.
fn turn_holds(
    step: &PlannedReplacement,
    queued_drain: Option<&Removal>,
    under_way: usize,
    policy: &DisruptionPolicy,
) -> Vec<Hold> {
    let limit = policy.scale_down.max_drains;
    let (reason, message, flag) = if let Some(removal) = queued_drain {
        (HoldReason::EarlierStep, format!("the drain of node {} comes first", removal.node), None)
    } else if step.needs_earlier_step || (step.launches.is_empty() && !step.reason.is_maintenance()) {
        (HoldReason::EarlierStep, "its step builds on the nodes of an earlier one".to_owned(), None)
    } else if under_way >= limit {
        let message = format!("at most {} can launch nodes or evict pods at a time", count(limit, "step"));
        (HoldReason::Parallelism, message, Some("--max-drain-parallelism"))
    } else {
        return Vec::new();
    };
    step.removals.iter().map(|removal| removal_hold(removal, reason, message.clone(), None, flag)).collect()
}

/// A launch outlasts a step that is given up, and a pod that is deleted. Its node may make this step's launches needless.
fn spare_launch_hold(
    removal: &Removal,
    step: &PlannedReplacement,
    state: &AdmissionState,
    replacements: &Replacements,
) -> Option<Hold> {
    let spare = state.groups.launches.iter().find(|launch| {
        !step.launches.is_empty()
            && step.spare_launches.contains(&launch.id)
            && can_read(state.groups, &launch.group)
            && !replacements.active().iter().any(|active| active.awaits(launch.id))
    })?;
    let message = format!("{} is on its way with no pods, and may have room for its own", spare.id);
    Some(removal_hold(removal, HoldReason::EarlierStep, message, None, None))
}

fn rollbacks_hold(removal: &Removal, replacements: &Replacements, now: Timestamp) -> Option<Hold> {
    let until = replacements.not_replaced_until(&removal.node, now)?;
    let message = format!("{MAX_ROLLBACKS} attempts to replace it have failed within a day");
    Some(removal_hold(removal, HoldReason::NodeBackoff, message, Some(until), None))
}

pub(super) fn backoff_hold(
    removal: &Removal,
    replacements: &Replacements,
    policy: &DisruptionPolicy,
    now: Timestamp,
) -> Option<Hold> {
    let backoff = replacements.backoff(now).filter(|_| policy.options.consolidation.enabled)?;
    let message = format!("consolidation is backed off: {}", backoff.cause());
    let flag = Some("--consolidate-after");
    Some(removal_hold(removal, HoldReason::ConsolidationBackoff, message, Some(backoff.until()), flag))
}
