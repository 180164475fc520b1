//! The result of a backtest, which the table, the JSON and the page all show. Its JSON form is a public format.

use crate::caveats;
use crate::history::{DemandId, History, Incident, IncidentKind, LONG_WAIT, is_replicated};
use crate::ledger::{Ledger, Wait, WaitEnd};
use crate::replay::Candidate;
use bellows_model::{Inventory, Str, Timestamp, total_price};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) const SECONDS_PER_HOUR: f64 = 3600.0;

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
    /// Those that were deleted before they were bound, or that waited for more than five minutes in vain.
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
    /// How often it was replayed. The other figures are those of the most typical replay.
    pub replays: usize,
    /// The least and the most of all replays.
    pub cost_range: [f64; 2],
    pub evictions_range: [usize; 2],
}

impl Totals {
    fn of(ledger: &Ledger, history: &History, prices: &BTreeMap<Str, f64>) -> Self {
        let hours = |length: Duration| length.as_secs_f64() / SECONDS_PER_HOUR;
        Self {
            cost: total_price(ledger.nodes.iter().map(|life| life.price(prices).per_hour * hours(life.span.length()))),
            cost_is_estimate: ledger.nodes.iter().any(|life| life.price(prices).is_estimate),
            node_hours: hours(ledger.nodes.iter().map(|life| life.span.length()).sum()),
            pending_pod_seconds: ledger.waits.iter().map(|wait| wait.span.length()).sum::<Duration>().as_secs_f64(),
            evictions: ledger.evictions.len(),
            pods_never_started: never_started(ledger, history).len(),
        }
    }
}

/// A replica that is scaled in before it starts is routine, and so is a pod that has only just come when the recording ends.
pub(crate) fn never_started(ledger: &Ledger, history: &History) -> BTreeSet<DemandId> {
    let is_in_vain = |wait: &&Wait| match wait.end {
        WaitEnd::Bound => false,
        WaitEnd::Deleted if !is_replicated(&history.demands[wait.demand].pod) => true,
        WaitEnd::Deleted | WaitEnd::RecordingEnded => wait.span.length() > LONG_WAIT,
    };
    ledger.waits.iter().filter(is_in_vain).map(|wait| wait.demand).collect()
}

/// Bellows' promises rule out the harmful removals. A wait counts as prevented only if the replay shows that.
fn prevented_incidents(
    history: &History,
    candidate: &Candidate,
    ledger: &Ledger,
    recorded_while_acting: bool,
) -> usize {
    let long_waits = ledger.waits.iter().filter(|wait| wait.span.length() >= LONG_WAIT);
    let waited_long: BTreeSet<DemandId> = long_waits.map(|wait| wait.demand).collect();
    let is_prevented = |incident: &&Incident| match incident.demand {
        Some(demand) => !waited_long.contains(&demand),
        None if incident.kind == IncidentKind::VolumesStillAttached
            && candidate.settings.drain.detach_timeout.is_zero() =>
        {
            false
        }
        None => !recorded_while_acting,
    };
    history.incidents.iter().filter(is_prevented).count()
}

/// The position of the replay whose cost, pending time and evictions are nearest to the means, in standard deviations.
fn most_typical(replays: &[Totals]) -> usize {
    let measures: [fn(&Totals) -> f64; 3] =
        [|totals| totals.cost, |totals| totals.pending_pod_seconds, |totals| totals.evictions as f64];
    let mut distances = vec![0.0; replays.len()];
    for measure in measures {
        let mean = replays.iter().map(measure).sum::<f64>() / replays.len() as f64;
        let squares: Vec<f64> = replays.iter().map(|totals| (measure(totals) - mean).powi(2)).collect();
        let sum = squares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (distance, square) in distances.iter_mut().zip(squares) {
            *distance += square / sum;
        }
    }
    (0..replays.len()).min_by(|&a, &b| distances[a].total_cmp(&distances[b])).unwrap_or(0)
}

impl Report {
    /// `first` has the command line's flags. Each candidate comes with the ledgers of its replays, and has at least one.
    pub fn new(history: &History, first: (Candidate, Vec<Ledger>), others: Vec<(Candidate, Vec<Ledger>)>) -> Self {
        // The prices of `--config` count for both sides.
        let mut inventory = Inventory::from(history.groups.values().cloned().collect::<Vec<_>>());
        first.0.overlay.apply(&mut inventory);
        let priced = inventory.groups.into_iter().filter_map(|group| Some((group.name, group.price_per_hour?)));
        let prices: BTreeMap<Str, f64> = priced.collect();
        let recorded = Totals::of(&history.recorded, history, &prices);
        let recorded_while_acting = history.sources.iter().any(|source| source.acts);
        let mut warnings = caveats::of_recording(history, &recorded);
        warnings.extend(inventory.terms.warnings);
        let mut ledgers = vec![history.recorded.clone()];
        let mut summarize = |(candidate, mut replays): (Candidate, Vec<Ledger>)| {
            let all: Vec<Totals> = replays.iter().map(|ledger| Totals::of(ledger, history, &prices)).collect();
            let (costs, evictions) = (all.iter().map(|totals| totals.cost), all.iter().map(|totals| totals.evictions));
            let ledger = replays.swap_remove(most_typical(&all));
            warnings.extend(caveats::of_replay(history, &candidate, &ledger, &prices));
            let totals = Totals::of(&ledger, history, &prices);
            let simulated = Simulated {
                saving: total_price([recorded.cost, -totals.cost]),
                totals,
                storage_incidents_prevented: prevented_incidents(history, &candidate, &ledger, recorded_while_acting),
                replays: all.len(),
                cost_range: [costs.clone().fold(f64::MAX, f64::min), costs.fold(0.0, f64::max)],
                evictions_range: [evictions.clone().min().unwrap_or(0), evictions.max().unwrap_or(0)],
                name: candidate.name,
                flags: candidate.flags,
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_typical_replay_is_near_the_mean_in_every_measure() {
        let totals = |(cost, evictions)| Totals { cost, evictions, ..Totals::default() };
        assert_eq!(most_typical(&[(10.0, 100), (11.0, 160), (11.1, 125), (12.0, 110)].map(totals)), 2);
        assert_eq!(most_typical(&[(10.0, 100)].map(totals)), 0);
    }
}
