//! A report's figures as text, which the table and the page share.

use crate::report::{Report, SECONDS_PER_HOUR, Simulated, Totals};
use bellows_model::Amount;
use bellows_model::text::{count, duration};
use serde::Serialize;
use std::time::Duration;

/// A smaller share of the cost would be shown as 0.0%.
const SAME_COST: f64 = 0.0005;

/// One measure as text: the recorded value, and then each simulation's with its difference from that.
#[derive(Debug, Serialize)]
pub struct Row {
    pub name: &'static str,
    pub cells: Vec<String>,
}

impl Report {
    /// The heading of each cell of a [`Row`].
    pub fn columns(&self) -> Vec<&str> {
        std::iter::once("Recorded").chain(self.simulations().map(|simulated| simulated.name.as_str())).collect()
    }

    pub fn rows(&self) -> Vec<Row> {
        let row = |name: &'static str, value: fn(&Totals) -> f64, text: fn(&Totals) -> String| {
            let recorded = value(&self.recorded);
            let cell = |simulated: &Simulated| {
                let totals = &simulated.totals;
                if recorded <= 0.0 {
                    return text(totals);
                }
                format!("{} ({:+.1}%)", text(totals), (value(totals) / recorded - 1.0) * 100.0)
            };
            Row { name, cells: std::iter::once(text(&self.recorded)).chain(self.simulations().map(cell)).collect() }
        };
        let prevented =
            self.simulations().map(|simulated| format!("{} prevented", simulated.storage_incidents_prevented));
        let mut rows = vec![
            row("Cost", |totals| totals.cost, |totals| money(totals.cost, totals.cost_is_estimate)),
            row("Node hours", |totals| totals.node_hours, |totals| format!("{:.2}", totals.node_hours)),
            row(
                "Time pods were pending",
                |totals| totals.pending_pod_seconds,
                |totals| whole_seconds(totals.pending_pod_seconds),
            ),
            row(
                "Pods that never started",
                |totals| totals.pods_never_started as f64,
                |totals| totals.pods_never_started.to_string(),
            ),
            row("Evictions", |totals| totals.evictions as f64, |totals| totals.evictions.to_string()),
            Row {
                name: "Storage incidents",
                cells: std::iter::once(self.storage_incidents.len().to_string()).chain(prevented).collect(),
            },
        ];
        if self.simulated.replays > 1 {
            let range = |name, text: fn(&Simulated) -> String| Row {
                name,
                cells: std::iter::once(String::new()).chain(self.simulations().map(text)).collect(),
            };
            rows.push(range("Cost in other replays", |simulated| {
                simulated.cost_range.map(|cost| money(cost, simulated.totals.cost_is_estimate)).join(" to ")
            }));
            rows.push(range("Evictions in other replays", |simulated| {
                simulated.evictions_range.map(|count| count.to_string()).join(" to ")
            }));
        }
        rows
    }

    /// It gives the evictions and the pending time with the saving, since each can be traded for it.
    pub fn verdict(&self, simulated: &Simulated) -> String {
        let is_estimate = self.recorded.cost_is_estimate || simulated.totals.cost_is_estimate;
        let difference = simulated.saving.abs();
        let (amount, recorded) = (money(difference, is_estimate), money(self.recorded.cost, is_estimate));
        let outcome = if simulated.saving >= 0.0 {
            format!("saved {amount} of {recorded}")
        } else {
            format!("cost {amount} more than the recorded {recorded}")
        };
        let mut verdict = format!("{} would have {outcome}", simulated.name);
        if difference <= self.recorded.cost * SAME_COST {
            verdict =
                format!("{} would have cost the same, {recorded} in {}", simulated.name, whole_seconds(self.seconds));
        } else if self.recorded.cost > 0.0 {
            let percent = difference / self.recorded.cost * 100.0;
            let per_hour = money(difference / self.seconds * SECONDS_PER_HOUR, is_estimate);
            verdict +=
                &format!(" ({percent:.1}%) in {}, a difference of {per_hour} an hour", whole_seconds(self.seconds));
        }
        let evictions = count(simulated.totals.evictions, "eviction");
        let (pending, recorded) = (simulated.totals.pending_pod_seconds, &self.recorded);
        let unstarted = match simulated.totals.pods_never_started.saturating_sub(recorded.pods_never_started) {
            0 => String::new(),
            more => format!(" But it leaves {} without a node.", count(more, "more pod")),
        };
        format!(
            "{verdict}. It makes {evictions} against {}, and pods wait {} in total against {}.{unstarted}",
            recorded.evictions,
            whole_seconds(pending),
            whole_seconds(recorded.pending_pod_seconds),
        )
    }
}

fn money(amount: f64, estimated: bool) -> String {
    Amount { amount, estimated }.to_string()
}

fn whole_seconds(seconds: f64) -> String {
    duration(Duration::from_secs(seconds as u64))
}
