//! The backtest as one self-contained HTML page. Its script shows the data as text only.

mod series;

use crate::Report;
use crate::summary::Row;
use bellows_explain::progress::format_time;
use serde::Serialize;
use series::Series;
use std::io::{self, Write};

const FRAME: &str = include_str!("frame.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    report: &'a Report,
    period: String,
    verdicts: Vec<String>,
    columns: Vec<&'a str>,
    rows: Vec<Row>,
    /// One for each column.
    series: Vec<Series>,
}

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let data = Data {
        report,
        period: format!("{} to {}", format_time(report.from), format_time(report.to)),
        verdicts: report.simulations().map(|simulated| report.verdict(simulated)).collect(),
        columns: report.columns(),
        rows: report.rows(),
        series: report.ledgers.iter().map(|ledger| Series::of(ledger, report)).collect(),
    };
    bellows_explain::page::write_document(FRAME, STYLE, SCRIPT, &data, out)
}
