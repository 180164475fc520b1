//! The result of a backtest, which the table, the JSON and the page all show. Its JSON form is a public format.

use crate::caveats;
use crate::history::{DemandId, History, Incident, LONG_WAIT};
use crate::ledger::Ledger;
use crate::replay::Candidate;
use bellows_model::text::{count, duration};
use bellows_model::{Inventory, Str, Timestamp, total_price};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const SECONDS_PER_HOUR: f64 = 3600.0;
/// A smaller share of the cost would be shown as 0.0%.
const SAME_COST: f64 = 0.0005;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    api_version: &'static str,
    kind: &'static str,
    pub from: Timestamp,
    pub to: Timestamp,
    /// How much of that time was replayed. Long gaps in the recording are not.
    pub seconds: f64,
    /// Whether Bellows itself was the recorded autoscaler.
    pub recorded_while_acting: bool,
    pub recorded: Totals,
    /// Bellows under the command line's flags.
    pub simulated: Simulated,
    /// One for each `--compare`.
    pub compared: Vec<Simulated>,
    pub storage_incidents: Vec<Incident>,
    /// What to know about this recording before trusting its figures.
    pub warnings: Vec<String>,
    /// What no replay can know.
    pub limits: Vec<&'static str>,
    /// The recorded one, and then one for each simulation.
    #[serde(skip)]
    pub(crate) ledgers: Vec<Ledger>,
    #[serde(skip)]
    pub(crate) prices: BTreeMap<Str, f64>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// Of all the cluster's nodes, in the provider's currency.
    pub cost: f64,
    /// Whether any node's price is estimated from its size.
    pub cost_is_estimate: bool,
    pub node_hours: f64,
    pub pending_pod_seconds: f64,
    pub evictions: usize,
    /// Those that were never bound, and waited more than five minutes.
    pub pods_never_started: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulated {
    pub name: String,
    pub flags: Vec<String>,
    #[serde(flatten)]
    pub totals: Totals,
    /// The recorded cost less this one.
    pub saving: f64,
    pub storage_incidents_prevented: usize,
}

/// One measure as text: the recorded value, and then each simulation's with its difference from that.
#[derive(Debug, Serialize)]
pub struct Row {
    pub name: &'static str,
    pub cells: Vec<String>,
}

impl Totals {
    fn of(ledger: &Ledger, prices: &BTreeMap<Str, f64>) -> Self {
        let hours = |length: Duration| length.as_secs_f64() / SECONDS_PER_HOUR;
        Self {
            cost: total_price(ledger.nodes.iter().map(|life| life.price(prices).per_hour * hours(life.span.length()))),
            cost_is_estimate: ledger.nodes.iter().any(|life| life.price(prices).is_estimate),
            node_hours: hours(ledger.nodes.iter().map(|life| life.span.length()).sum()),
            pending_pod_seconds: ledger.waits.iter().map(|wait| wait.span.length()).sum::<Duration>().as_secs_f64(),
            evictions: ledger.evictions.len(),
            pods_never_started: never_started(ledger).len(),
        }
    }
}

pub(crate) fn never_started(ledger: &Ledger) -> BTreeSet<DemandId> {
    let in_vain = ledger.waits.iter().filter(|wait| !wait.was_bound && wait.span.length() > LONG_WAIT);
    in_vain.map(|wait| wait.demand).collect()
}

/// Bellows' promises rule out the harmful removals. A wait counts as prevented only if the replay shows that.
fn prevented_incidents(history: &History, ledger: &Ledger, recorded_while_acting: bool) -> usize {
    let long_waits = ledger.waits.iter().filter(|wait| wait.span.length() >= LONG_WAIT);
    let waited_long: BTreeSet<DemandId> = long_waits.map(|wait| wait.demand).collect();
    let is_prevented = |incident: &&Incident| match incident.demand {
        Some(demand) => !waited_long.contains(&demand),
        None => !recorded_while_acting,
    };
    history.incidents.iter().filter(is_prevented).count()
}

/// The prices of `--config` count for both sides.
fn prices_under(candidate: &Candidate, history: &History) -> BTreeMap<Str, f64> {
    let mut inventory = Inventory::from(history.groups.values().cloned().collect::<Vec<_>>());
    candidate.overlay.apply(&mut inventory);
    inventory.groups.into_iter().filter_map(|group| Some((group.name, group.price_per_hour?))).collect()
}

impl Report {
    /// `first` is the replay under the command line's flags.
    pub fn new(history: &History, first: (Candidate, Ledger), others: Vec<(Candidate, Ledger)>) -> Self {
        let prices = prices_under(&first.0, history);
        let recorded = Totals::of(&history.recorded, &prices);
        let recorded_while_acting = history.sources.iter().any(|source| source.acts);
        let mut warnings = caveats::of_recording(history, &recorded);
        let mut ledgers = vec![history.recorded.clone()];
        let mut summarize = |(candidate, ledger): (Candidate, Ledger)| {
            warnings.extend(caveats::of_replay(history, &candidate, &ledger));
            let totals = Totals::of(&ledger, &prices);
            let simulated = Simulated {
                name: candidate.name,
                flags: candidate.flags,
                saving: total_price([recorded.cost, -totals.cost]),
                totals,
                storage_incidents_prevented: prevented_incidents(history, &ledger, recorded_while_acting),
            };
            ledgers.push(ledger);
            simulated
        };
        let simulated = summarize(first);
        let compared = others.into_iter().map(summarize).collect();
        let mut storage_incidents = history.incidents.clone();
        storage_incidents.sort_by_key(|incident| incident.at);
        Self {
            api_version: "bellows.dev/v1",
            kind: "Backtest",
            from: history.periods.iter().map(|period| period.span.from).min().unwrap_or_default(),
            to: history.periods.iter().map(|period| period.span.to).max().unwrap_or_default(),
            seconds: history.length().as_secs_f64(),
            recorded_while_acting,
            recorded,
            simulated,
            compared,
            storage_incidents,
            warnings,
            limits: caveats::LIMITS.to_vec(),
            ledgers,
            prices,
        }
    }

    pub fn simulations(&self) -> impl Iterator<Item = &Simulated> {
        std::iter::once(&self.simulated).chain(&self.compared)
    }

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
        vec![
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
        ]
    }

    /// One sentence, which gives the evictions and the pending time with the saving, since each can be traded for it.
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
            verdict += &format!(" ({percent:.1}%) in {}, or {per_hour} an hour", whole_seconds(self.seconds));
        }
        let evictions = count(simulated.totals.evictions, "eviction");
        let (pending, recorded) = (simulated.totals.pending_pod_seconds, &self.recorded);
        format!(
            "{verdict}, with {evictions} against {}, and pods pending for {} against {}.",
            recorded.evictions,
            whole_seconds(pending),
            whole_seconds(recorded.pending_pod_seconds),
        )
    }
}

fn money(amount: f64, is_estimate: bool) -> String {
    let decimals = if amount == 0.0 || amount >= 0.1 { 2 } else { 4 };
    format!("{}{amount:.decimals$}", if is_estimate { "~" } else { "" })
}

fn whole_seconds(seconds: f64) -> String {
    duration(Duration::from_secs(seconds.round() as u64))
}
