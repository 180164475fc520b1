//! Why a node stays or its removal waits, how far that removal has come, and where its pods would move.

use crate::ExplainInput;
use crate::consolidation::{describe_added, describe_replacement, describe_step};
use crate::folding::{FoldedBlocker, PodWorkloads, last_expiry};
use crate::maintenance::{describe_action, describe_why_due};
use crate::progress::{describe_disruption, describe_hold, describe_wait, format_time};
use bellows_model::text::{count, duration, hourly};
use bellows_model::{
    DisruptionPhase, DisruptionStatus, DueAction, DueNode, Hold, HoldReason, Move, Plan, Replace, ReplacementPhase,
    ReplacementStatus, Str, Timestamp, UnremovableReason, after,
};
use bellows_plan::{Blocker, DeviceUsage, PoolUsage};
use serde::Serialize;
use std::time::Duration;

/// How long a node must be unneeded before it is removed, unless its group has its own setting.
#[derive(Clone, Copy, Debug)]
pub struct UnneededTimes {
    /// `--scale-down-unneeded-time`
    pub ready: Duration,
    /// `--scale-down-unready-time`
    pub unready: Duration,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeExplanation {
    node: Str,
    node_group: Option<Str>,
    price_per_hour: f64,
    /// Whether that price is an estimate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
    /// Whether the plan removes or replaces it.
    unneeded: bool,
    blockers: Vec<Blocker>,
    /// Set if it is interrupted, unhealthy, drifted or too old.
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<Box<DueNode>>,
    /// The entry of the plan's `replace` that removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaced_by: Option<Replace>,
    /// Its replacement, if that has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement: Option<ReplacementStatus>,
    /// Its removal, if that has started.
    disruption: Option<DisruptionStatus>,
    /// Why its removal does not start yet, if it is unneeded.
    holds: Vec<Hold>,
    #[serde(flatten)]
    forecast: Forecast,
    moves: Vec<Move>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<PoolUsage>,
    /// `blockers` and `moves` for the text, with the pods of one workload together.
    #[serde(skip)]
    folded_blockers: Vec<FoldedBlocker>,
    #[serde(skip)]
    folded_moves: Vec<String>,
}

/// When a node can be removed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Forecast {
    /// The earliest time. `None` if it does not depend on time alone.
    removable_at: Option<Timestamp>,
    /// The same as a sentence.
    when: String,
}

impl NodeExplanation {
    /// `None` if there is no such node.
    pub(crate) fn new(input: &ExplainInput, name: &Str, defaults: UnneededTimes) -> Option<Self> {
        if !input.world.snapshot.nodes.contains_key(name) {
            return None;
        }
        let (plan, mut diagnostics) = input.plan();
        let findings = diagnostics.node(name, &plan)?;
        let unneeded_time = if findings.ready {
            findings.options.unneeded_time.unwrap_or(defaults.ready)
        } else {
            findings.options.unready_time.unwrap_or(defaults.unready)
        };
        let unneeded = findings.blockers.is_empty();
        let disruption = plan.disruptions.iter().find(|disruption| disruption.node == *name).cloned();
        let holds = if unneeded && disruption.is_none() { holds_on(input, &plan, name) } else { Vec::new() };
        let replacement = plan.replacements.iter().find(|replacement| replacement.remove.contains(name)).cloned();
        let is_launching =
            replacement.as_ref().is_some_and(|replacement| replacement.phase == ReplacementPhase::Launching);
        let due = plan.due.iter().find(|due| due.node == *name).cloned().map(Box::new);
        let replaced_by = plan.replace.iter().find(|entry| entry.remove.contains(name)).cloned();
        // Scale-down may still remove a due node for its own reasons, and then its timers hold.
        let is_scaled_down = unneeded
            && !holds.is_empty()
            && replacement.is_none()
            && replaced_by.as_ref().is_none_or(|entry| !entry.reason.is_maintenance());
        let action = due.as_ref().map(|due| due.action).filter(|action| *action != DueAction::Avoid && !is_scaled_down);
        let workloads = PodWorkloads::new(&input.world.snapshot);
        let folded_blockers = workloads.fold_blockers(findings.blockers.iter().map(|blocker| (name, blocker)));
        let removal = plan.scale_down.iter().find(|removal| removal.node == *name);
        let given_back_by = removal.and_then(|removal| removal.given_back_by.as_ref());
        let forecast = match &disruption {
            Some(disruption) => Forecast::for_disruption(disruption),
            None if plan.removals_by_other.contains(name) => {
                Forecast::undated("The other autoscaler is removing it.".into())
            }
            None if let Some(action) = action => Forecast::undated(describe_action(action).into()),
            None if unneeded && is_launching => Forecast::undated("It can go once the new nodes are ready.".into()),
            None if let Some(set) = given_back_by => Forecast::undated(format!(
                "It is given back as soon as nothing holds it, since {set} did not get all its nodes."
            )),
            None if unneeded => Forecast::for_unneeded_node(input, name, &holds, unneeded_time),
            None => Forecast::for_blocked_node(&findings.blockers, folded_blockers.len(), unneeded_time),
        };
        Some(Self {
            folded_blockers,
            folded_moves: workloads.fold_moves(&findings.moves),
            node: name.clone(),
            node_group: findings.group,
            price_per_hour: findings.price.per_hour,
            estimated: findings.price.is_estimate,
            unneeded,
            blockers: findings.blockers,
            due,
            replaced_by,
            replacement,
            disruption,
            holds,
            forecast,
            moves: findings.moves,
            devices: DeviceUsage::new(&input.world.snapshot).on(name),
        })
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        if let Some(due) = &self.due {
            lines.extend([String::new(), format!("{:?}: {}.", due.reason, describe_why_due(due))]);
        }
        let is_drained_by_another_tool = self.due.as_ref().is_some_and(|due| due.action == DueAction::MakeRoom);
        if let Some(entry) = &self.replaced_by {
            let kind = if entry.reason.is_maintenance() { "maintenance" } else { "consolidation" };
            let line = if is_drained_by_another_tool {
                format!("Still to launch for its pods: {}.", describe_added(entry))
            } else {
                format!("One step of {kind} replaces it. {}", describe_step(entry))
            };
            lines.extend([String::new(), line]);
        }
        if let Some(replacement) = &self.replacement {
            lines.extend([String::new(), describe_replacement(replacement)]);
        }
        if let Some(disruption) = &self.disruption {
            lines.extend([String::new(), describe_disruption(disruption)]);
            if let Some(wait) = describe_wait(disruption) {
                lines.push(format!("  waiting for {wait}"));
            }
        }
        if !self.holds.is_empty() {
            lines.extend([String::new(), "Its removal is held:".into()]);
            lines.extend(self.holds.iter().map(|hold| format!("  {}", describe_hold(hold))));
        }
        for same_code in self.folded_blockers.chunk_by(|a, b| a.code == b.code) {
            lines.extend([String::new(), format!("{:?}", same_code[0].code)]);
            lines.extend(same_code.iter().map(|blocker| format!("  {}", blocker.text)));
        }
        lines.extend([String::new(), self.forecast.when.clone()]);
        if !self.moves.is_empty() {
            lines.extend([String::new(), "Its pods would go to:".into()]);
            lines.extend(self.folded_moves.iter().map(|line| format!("  {line}")));
        }
        if !self.devices.is_empty() {
            lines.extend([String::new(), "Its devices:".into()]);
            lines.extend(self.devices.iter().map(|pool| format!("  {pool}")));
        }
        lines
    }

    fn headline(&self) -> String {
        let mark = if self.estimated { "an estimated " } else { "" };
        let group = match &self.node_group {
            Some(group) => format!(" (group {group}, {mark}{})", hourly(self.price_per_hour)),
            None => String::new(),
        };
        if self.disruption.as_ref().is_some_and(|disruption| disruption.phase != DisruptionPhase::RollingBack) {
            format!("Node {}{group} is being removed.", self.node)
        } else if self.replaced_by.is_some() {
            format!("Node {}{group} is to be replaced.", self.node)
        } else if self.unneeded {
            format!("Node {}{group} is unneeded.", self.node)
        } else {
            format!("Node {}{group} stays, for {}.", self.node, count(self.folded_blockers.len(), "reason"))
        }
    }
}

/// The holds on the removal of a node that the plan removes, with those that a single plan leaves out.
fn holds_on(input: &ExplainInput, plan: &Plan, node: &Str) -> Vec<Hold> {
    let mut holds = Vec::new();
    for hold in input.timer_holds.iter().chain(&plan.holds) {
        if hold.node.as_ref() == Some(node) && input.is_current(hold) && !holds.contains(hold) {
            holds.push(hold.clone());
        }
    }
    holds
}

impl Forecast {
    fn at(removable_at: Timestamp, when: String) -> Self {
        Self { removable_at: Some(removable_at), when }
    }

    fn undated(when: String) -> Self {
        Self { removable_at: None, when }
    }

    fn for_disruption(disruption: &DisruptionStatus) -> Self {
        if disruption.phase == DisruptionPhase::RollingBack {
            Self::undated("Its removal is being rolled back.".into())
        } else {
            Self::undated("Its removal is under way.".into())
        }
    }

    fn for_unneeded_node(input: &ExplainInput, name: &Str, holds: &[Hold], unneeded_time: Duration) -> Self {
        if holds.iter().any(|hold| hold.reason == HoldReason::Budget && hold.until.is_none()) {
            return Self::undated("It can go once its removal budget allows that.".into());
        }
        let now = input.world.now;
        // `due` covers only the timers.
        let of_budgets = holds.iter().filter(|hold| matches!(hold.reason, HoldReason::Budget | HoldReason::Window));
        let hold_ends = of_budgets.filter_map(|hold| hold.until);
        let due = hold_ends.chain(input.due.get(name).copied()).max().filter(|&due| due > now);
        let waits_for_other_work = holds.iter().any(|hold| hold.until.is_none());
        let at =
            |time| format!("at {}{}", format_time(time), if waits_for_other_work { " at the earliest" } else { "" });
        let Some(&since) = input.seniority.unneeded_since.get(name) else {
            let due = due.unwrap_or(after(now, unneeded_time));
            let wait = duration(unneeded_time);
            return Self::at(
                due,
                format!("It can go once it has been unneeded for {wait}: {}, if that starts now.", at(due)),
            );
        };
        let when = match due {
            Some(due) => at(due),
            None if waits_for_other_work => "once nothing holds it".into(),
            None => "now".into(),
        };
        Self::at(due.unwrap_or(now), format!("It has been unneeded since {}, and can go {when}.", format_time(since)))
    }

    fn for_blocked_node(blockers: &[Blocker], reason_count: usize, unneeded_time: Duration) -> Self {
        if blockers.iter().any(|blocker| blocker.code == UnremovableReason::NotManaged) {
            return Self::undated("Bellows removes only the nodes of its groups.".into());
        }
        let wait = duration(unneeded_time);
        match last_expiry(blockers) {
            Some(expiry) => {
                let due = after(expiry, unneeded_time);
                Self::at(
                    due,
                    format!("If nothing changes it can go at {}, {wait} after that expires.", format_time(due)),
                )
            }
            None if reason_count == 1 => Self::undated(format!("It can go {wait} after that no longer applies.")),
            None => Self::undated(format!("It can go {wait} after none of these applies.")),
        }
    }
}
