//! Backtests of scripted recordings, through the binary.
#![cfg(test)]

mod command;
mod demand;
mod devices;
mod nodes;
mod script;
mod storage;

use serde_json::Value;

/// Within a few seconds' worth of a node that costs 1.00 an hour.
#[track_caller]
fn assert_minutes(hours: &Value, minutes: f64) {
    let actual = hours.as_f64().unwrap() * 60.0;
    assert!((actual - minutes).abs() < 0.6, "{actual} minutes, not {minutes}");
}

/// Within the time that Bellows and the scheduler take to react.
#[track_caller]
fn assert_seconds(actual: &Value, seconds: f64) {
    assert!((actual.as_f64().unwrap() - seconds).abs() < 3.0, "{actual} seconds, not {seconds}");
}

fn has_warning(report: &Value, text: &str) -> bool {
    report["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(text))
}
