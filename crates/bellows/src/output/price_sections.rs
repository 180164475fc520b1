//! The table's sections and lines about money.

use super::sections::{Section, some_of};
use bellows_model::text::{count, hourly};
use bellows_model::{Plan, Prices};
use comfy_table::Color;

pub(super) fn blockers(prices: &Prices) -> Section {
    let mut rows = Vec::new();
    for cost in &prices.blockers {
        let mut codes: Vec<String> = cost.causes.iter().map(|cause| format!("{:?}", cause.code)).collect();
        codes.dedup();
        rows.push(vec![cost.price().to_string(), codes.join(", "), cost.blocker.clone(), some_of(&cost.nodes)]);
    }
    let header = &["COST", "CODE", "BLOCKER", "NODES"];
    Section { title: "What keeps idle nodes", colour: Color::Magenta, header, rows }
}

/// The lines below the sections. They are not escaped.
pub(super) fn totals(plan: &Plan, prices: &Prices) -> Vec<String> {
    let mut lines = Vec::new();
    if prices.unexamined_idle_nodes > 0 {
        let nodes = count(prices.unexamined_idle_nodes, "idle node");
        lines.push(format!("What keeps {nodes} was not examined, since that would take too long."));
    }
    if !plan.scale_up.is_empty() || !plan.scale_down.is_empty() {
        let (cost, saving) = (prices.scale_up(), prices.scale_down());
        lines.push(format!("The scale-up costs {cost} and the scale-down saves {saving}."));
    }
    if !plan.replace.is_empty() {
        lines.push(replacement_totals(plan, prices));
    }
    lines.push(prices.summary(plan.what_if.is_some()));
    lines
}

fn replacement_totals(plan: &Plan, prices: &Prices) -> String {
    let removed = count(plan.replace.iter().map(|entry| entry.remove.len()).sum(), "node");
    let added: usize = plan.replace.iter().map(|entry| entry.add.len()).sum();
    let saving = prices.replace();
    let money = if saving.per_hour < 0.0 { format!("costs {}", -saving) } else { format!("saves {saving}") };
    let mut line = format!("Besides, replacing {removed} with {added} {money}.");
    if prices.has_real_prices() {
        let nodes = if prices.estimated_nodes == 0 { "The cluster" } else { "The nodes that have a price" };
        line += &format!(" {nodes} cannot cost less than {}.", hourly(prices.lower_bound_per_hour));
    }
    line
}
