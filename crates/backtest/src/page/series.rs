//! Cost, nodes and pending pods over time, as averages over equal stretches.

use crate::Report;
use crate::ledger::{Ledger, Span};
use bellows_model::elapsed;
use serde::Serialize;

/// About one for every three pixels of a chart.
const POINTS: usize = 360;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Series {
    cost_per_hour: Vec<f64>,
    nodes: Vec<f64>,
    pending_pods: Vec<f64>,
}

impl Series {
    pub fn of(ledger: &Ledger, report: &Report) -> Self {
        let whole = Span { from: report.from, to: report.to };
        let lives = ledger.nodes.iter();
        Self {
            cost_per_hour: averages(whole, lives.clone().map(|life| (life.span, life.price(&report.prices).per_hour))),
            nodes: averages(whole, lives.map(|life| (life.span, 1.0))),
            pending_pods: averages(whole, ledger.waits.iter().map(|wait| (wait.span, 1.0))),
        }
    }
}

/// The average sum of the amounts in each stretch, where an amount counts during its span.
fn averages(whole: Span, amounts: impl Iterator<Item = (Span, f64)>) -> Vec<f64> {
    let mut points = vec![0.0; POINTS];
    if whole.length().is_zero() {
        return points;
    }
    let position = |time| elapsed(whole.from, time).div_duration_f64(whole.length()) * POINTS as f64;
    for (span, amount) in amounts {
        let (start, end) = (position(span.from), position(span.to));
        for (index, point) in points.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
            let covered = end.min(index as f64 + 1.0) - start.max(index as f64);
            *point += amount * covered.max(0.0);
        }
    }
    points.into_iter().map(|point| (point * 1000.0).round() / 1000.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::Timestamp;

    #[test]
    fn a_span_counts_for_the_part_of_each_stretch_that_it_covers() {
        let span = |from, to| Span { from: Timestamp::constant(from, 0), to: Timestamp::constant(to, 0) };
        let points =
            averages(span(0, 3600), [(span(5, 20), 2.0), (span(12, 13), 1.0), (span(3595, 9000), 1.0)].into_iter());
        assert_eq!(points[..3], [1.0, 2.1, 0.0]);
        assert_eq!(points[POINTS - 1], 0.5);
    }
}
