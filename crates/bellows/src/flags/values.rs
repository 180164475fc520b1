//! Parsers for flag values, in the forms that upstream's Go flags take.

use bellows_model::Str;
use bellows_plan::{DrainPriorityConfig, Expander};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub use bellows_model::text::parse_duration as duration;

/// A boolean that is written `--name` or `--name=false`. A plain `bool` would take no value in clap.
#[derive(Clone, Copy, Debug)]
pub struct Switch(bool);

impl Switch {
    pub const ON: Self = Self(true);

    pub fn is_on(self) -> bool {
        self.0
    }
}

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        bellows_model::text::parse_bool(text).map(Self)
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let parsed = duration(text)?;
    if parsed.is_zero() { Err("it must be longer than zero".into()) } else { Ok(parsed) }
}

fn number_up_to(text: &str, max: f64) -> Result<f64, String> {
    match text.parse() {
        Ok(number) if (0.0..=max).contains(&number) => Ok(number),
        _ => Err(format!("expected a number from 0 to {max}")),
    }
}

pub fn fraction(text: &str) -> Result<f64, String> {
    number_up_to(text, 1.0)
}

pub fn percentage(text: &str) -> Result<f64, String> {
    number_up_to(text, 100.0)
}

/// The name of a Kubernetes object.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_allowed) { Ok(text.into()) } else { Err("expected a Kubernetes name") }
}

/// `HOST:PORT` or `:PORT`, as Go writes it.
pub fn listen_address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((_host, port)) if port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected HOST:PORT or :PORT"),
    }
}

/// Two numbers with a colon between them.
fn number_pair<A: FromStr, B: FromStr>(text: &str) -> Option<(A, B)> {
    let (first, second) = text.split_once(':')?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

/// `MIN:MAX`.
pub fn bounds(text: &str) -> Result<RangeInclusive<i64>, &'static str> {
    let (min, max) = number_pair(text).ok_or("expected MIN:MAX, two whole numbers")?;
    if min < 0 || min > max {
        return Err("the minimum must be at least 0 and at most the maximum");
    }
    Ok(min..=max)
}

/// One value of `--gpu-total`.
#[derive(Clone, Debug)]
pub struct GpuBounds {
    /// An accelerator label's value, or a resource name.
    pub gpu_type: Str,
    pub bounds: RangeInclusive<i64>,
}

/// `TYPE:MIN:MAX`.
pub fn gpu_bounds(text: &str) -> Result<GpuBounds, &'static str> {
    match text.split_once(':') {
        Some((gpu_type, numbers)) if !gpu_type.is_empty() => {
            Ok(GpuBounds { gpu_type: gpu_type.into(), bounds: bounds(numbers)? })
        }
        _ => Err("expected TYPE:MIN:MAX"),
    }
}

/// `PRIORITY:SECONDS,PRIORITY:SECONDS`.
pub fn drain_priority_config(text: &str) -> Result<DrainPriorityConfig, &'static str> {
    let mut grace_by_priority = BTreeMap::new();
    for entry in text.split(',') {
        let (priority, seconds) = number_pair(entry.trim()).ok_or("expected PRIORITY:SECONDS,PRIORITY:SECONDS")?;
        if grace_by_priority.insert(priority, seconds).is_some() {
            return Err("a priority is named twice");
        }
    }
    Ok(DrainPriorityConfig(grace_by_priority))
}

/// The value of `--expander`.
#[derive(Clone, Debug, Default)]
pub struct Expanders {
    pub chain: Vec<Expander>,
    /// Whether upstream's `grpc` expander was named. Bellows lacks it, so it is left out of the chain.
    pub names_grpc: bool,
}

impl FromStr for Expanders {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut expanders = Self::default();
        for name in text.split(',').map(str::trim) {
            if name == "grpc" {
                expanders.names_grpc = true;
                continue;
            }
            let expander = expander_named(name)?;
            if expanders.chain.contains(&expander) {
                return Err(format!("{name} is named twice"));
            }
            if expanders.chain.contains(&Expander::Random) {
                return Err(format!("{name} can have no effect after random"));
            }
            expanders.chain.push(expander);
        }
        Ok(expanders)
    }
}

fn expander_named(name: &str) -> Result<Expander, String> {
    const BY_NAME: [(&str, Expander); 6] = [
        ("least-waste", Expander::LeastWaste),
        ("price", Expander::Price),
        ("priority", Expander::Priority),
        ("most-pods", Expander::MostPods),
        ("least-nodes", Expander::LeastNodes),
        ("random", Expander::Random),
    ];
    match BY_NAME.into_iter().find(|(known, _)| *known == name) {
        Some((_, expander)) => Ok(expander),
        None => {
            Err(format!("there is no expander {name:?}; choose from {}", BY_NAME.map(|(known, _)| known).join(", ")))
        }
    }
}
