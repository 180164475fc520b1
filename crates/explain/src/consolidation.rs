//! The wording of replacements, which the table, the page and `explain` share, and what `--consolidate` would add to a plan.

use crate::ExplainInput;
use crate::progress::format_time;
use bellows_model::text::{count, hourly, some_of};
use bellows_model::{DisruptionReason, HourlyPrice, Plan, Replace, ReplacementPhase, ReplacementStatus};
use bellows_plan::{ConsolidationOptions, Options};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A line names this many nodes and counts the rest.
const MAX_NAMES: usize = 5;

/// "1 × large, 2 × small", or "nothing".
pub fn describe_added(entry: &Replace) -> String {
    let mut counts = BTreeMap::new();
    for node in &entry.add {
        *counts.entry(&node.node_group).or_insert(0) += 1;
    }
    let groups: Vec<String> = counts.iter().map(|(group, count)| format!("{count} × {group}")).collect();
    if groups.is_empty() { "nothing".into() } else { groups.join(", ") }
}

/// "It launches 1 × small, removes a and b, evicts 3 pods and saves 0.38/h."
pub(crate) fn describe_step(entry: &Replace) -> String {
    let money = match entry.reason {
        DisruptionReason::Preferred if entry.saves_per_hour <= 0.0 => {
            format!("costs {} more, in a preferred group", hourly(entry.saves_per_hour.abs()))
        }
        reason if reason.is_maintenance() && entry.saves_per_hour == 0.0 => "saves nothing".into(),
        _ if entry.saves_per_hour < 0.0 => format!("costs {} more", hourly(entry.saves_per_hour.abs())),
        _ => format!("saves {}", hourly(entry.saves_per_hour)),
    };
    let (added, removed) = (describe_added(entry), some_of(&entry.remove, MAX_NAMES));
    format!("It launches {added}, removes {removed}, evicts {} and {money}.", count(entry.moves.len(), "pod"))
}

/// What a replacement in this phase is waiting for.
pub fn describe_phase(phase: ReplacementPhase) -> &'static str {
    match phase {
        ReplacementPhase::Launching => "its new nodes to be ready, with their drivers",
        ReplacementPhase::Draining => "its old nodes to be drained and deleted",
        ReplacementPhase::Settling => "its evicted pods to be bound, to know how it went",
    }
}

/// "replacement-2 (Cheaper, 0.38/h): Launching since 2026-01-01T12:00:00Z, waiting for its new nodes to be ready, ..."
pub(crate) fn describe_replacement(status: &ReplacementStatus) -> String {
    let ReplacementStatus { id, reason, phase, since, saves_per_hour, .. } = status;
    let (saving, since) = (hourly(*saves_per_hour), format_time(*since));
    format!("{id} ({reason:?}, {saving}): {phase:?} since {since}, waiting for {}", describe_phase(*phase))
}

/// A sentence on what `--consolidate` would save beyond `plan`, which was made from `input`. `None` if the flag is set,
/// or if there is nothing to say: no group has a price, and no more nodes would go.
pub fn preview(input: &ExplainInput, plan: &Plan) -> Option<String> {
    if input.options.consolidation.enabled {
        return None;
    }
    let consolidation = ConsolidationOptions { enabled: true, ..input.options.consolidation.clone() };
    let options = Arc::new(Options { consolidation, ..Options::clone(&input.options) });
    let (consolidated, _) = ExplainInput { options, ..input.clone() }.plan();
    let (with, without) = (consolidated.prices.as_ref()?, plan.prices.as_ref()?);
    let more: HourlyPrice = [with.saving(), -without.saving()].into_iter().sum();
    if !with.has_real_prices() {
        if more.per_hour <= 0.0 {
            return None;
        }
        let nodes = consolidated.scale_down.len().checked_sub(plan.scale_down.len()).filter(|nodes| *nodes > 0)?;
        return Some(format!(
            "--consolidate would remove {} and save {more} more; it replaces none, since no group has a price.",
            count(nodes, "more node")
        ));
    }
    if more.per_hour < 0.0 {
        let less = -more;
        return Some(format!(
            "--consolidate would save {less} less: it keeps nodes that are protected, have just changed or save too little."
        ));
    }
    if more.per_hour == 0.0 {
        return Some("--consolidate would save nothing more.".into());
    }
    let removed =
        consolidated.scale_down.len() + consolidated.replace.iter().map(|entry| entry.remove.len()).sum::<usize>();
    let added: usize = consolidated.replace.iter().map(|entry| entry.add.len()).sum();
    let moves = consolidated.scale_down.iter().map(|entry| entry.moves.len());
    let evictions = moves.chain(consolidated.replace.iter().map(|entry| entry.moves.len())).sum();
    Some(format!(
        "--consolidate would save {more} more: in all it would remove {}, launch {added} and evict {}.",
        count(removed, "node"),
        count(evictions, "pod"),
    ))
}
