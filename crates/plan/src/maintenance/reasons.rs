//! Why a node is due for replacement.

use super::RepairOptions;
use crate::context::{ExistingNode, PlanningContext};
use crate::lifecycle::Membership;
use bellows_model::text::{digest, duration};
use bellows_model::{DisruptionReason, Node, NoticeKind, Timestamp, after, elapsed, younger_than};
use std::time::Duration;

/// Each node expires up to this share of `--max-node-age` early, so that nodes born together do not go together.
const EXPIRY_SPREAD: f64 = 0.1;

/// From this long before a scheduled change, no removal budget holds the node's replacement.
const SCHEDULED_CHANGE_LEAD_TIME: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub(super) struct DueReason {
    pub reason: DisruptionReason,
    /// A clause in which "it" is the node.
    pub cause: String,
    pub deadline: Option<Timestamp>,
}

/// Every reason that applies, the most pressing first.
pub(super) fn reasons_of(context: &PlanningContext, existing: &ExistingNode, member: &Membership) -> Vec<DueReason> {
    let options = &context.options.maintenance;
    let mut reasons = Vec::new();
    if let Some(change) = member.open_notice(NoticeKind::ScheduledChange, &context.options, context.now) {
        let cause = "the cloud has scheduled maintenance or retirement for its instance".into();
        reasons.push(DueReason { reason: DisruptionReason::Interrupted, cause, deadline: change.deadline });
    }
    let mut add = |reason: DisruptionReason, cause: Option<String>| {
        reasons.extend(cause.map(|cause| DueReason { reason, cause, deadline: None }));
    };
    // A node that is still starting is expected to be unready.
    if let Some(repair) = options.repair.as_ref().filter(|_| existing.starting.is_none()) {
        add(DisruptionReason::Unhealthy, why_unhealthy(&existing.node, repair, context.now));
    }
    if options.replaces_drifted_nodes {
        add(DisruptionReason::Drifted, member.drift.as_ref().map(ToString::to_string));
    }
    if let Some(max_age) = options.max_node_age {
        add(DisruptionReason::Expired, why_expired(&existing.node, max_age, context.now));
    }
    reasons
}

/// Whether a scheduled change of the node's instance is so near that its replacement waits for no removal budget.
pub(crate) fn has_imminent_change(context: &PlanningContext, existing: &ExistingNode) -> bool {
    let Some(member) = &existing.membership else { return false };
    let change = member.open_notice(NoticeKind::ScheduledChange, &context.options, context.now);
    change.and_then(|change| change.deadline).is_some_and(|at| at <= after(context.now, SCHEDULED_CHANGE_LEAD_TIME))
}

/// A condition with no transition time is not known to have lasted.
fn why_unhealthy(node: &Node, repair: &RepairOptions, now: Timestamp) -> Option<String> {
    let mut fatal = repair.fatal_conditions(node);
    let condition = fatal.find(|condition| condition.since.is_some_and(|since| elapsed(since, now) >= repair.after))?;
    let (name, status) = (&condition.r#type, &condition.status);
    Some(format!("it has had the condition {name}={status} for --repair-after={}", duration(repair.after)))
}

fn why_expired(node: &Node, max_age: Duration, now: Timestamp) -> Option<String> {
    // Most nodes are far younger, and need no digest.
    if younger_than(node.created, max_age.mul_f64(1.0 - EXPIRY_SPREAD), now) {
        return None;
    }
    let lifetime = max_age.saturating_sub(max_age.mul_f64(EXPIRY_SPREAD * fixed_fraction(&node.name)));
    if younger_than(node.created, lifetime, now) {
        return None;
    }
    let how_old = if younger_than(node.created, max_age, now) { "nearly as old as" } else { "older than" };
    Some(format!("it is {how_old} --max-node-age={}", duration(max_age)))
}

/// From 0 to 1, and the same for a name in every round and for every leader.
fn fixed_fraction(name: &str) -> f64 {
    // Names that differ in their last letter have similar digests, so the digest is taken twice.
    let digest = digest(&digest(&name));
    f64::from(u16::from_str_radix(&digest[..4], 16).unwrap_or(0)) / f64::from(u16::MAX)
}
