//! Flag values, in the forms that upstream's Go flags take.

use bellows_model::Str;
use bellows_plan::{DrainPriorityConfig, Expander};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub use bellows_model::text::parse_duration as duration;

/// A boolean that is written `--name` or `--name=false`.
#[derive(Clone, Copy, Debug)]
pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        bellows_model::text::parse_bool(text).map(Self)
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|it| !it.is_zero()).ok_or_else(|| "it must be longer than zero".into())
}

fn number_up_to(text: &str, most: f64) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| (0.0..=most).contains(number))
        .ok_or_else(|| format!("expected a number from 0 to {most}"))
}

pub fn fraction(text: &str) -> Result<f64, String> {
    number_up_to(text, 1.0)
}

pub fn percentage(text: &str) -> Result<f64, String> {
    number_up_to(text, 100.0)
}

pub fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_allowed) { Ok(text.into()) } else { Err("expected a Kubernetes name") }
}

/// As Go writes it: with no host, every interface.
pub fn listen_address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some(_) => Ok(text.into()),
        None => Err("expected HOST:PORT or :PORT"),
    }
}

pub fn gpu_bounds(text: &str) -> Result<(Str, RangeInclusive<i64>), &'static str> {
    let (kind, numbers) = text.split_once(':').filter(|(kind, _)| !kind.is_empty()).ok_or("expected TYPE:MIN:MAX")?;
    Ok((kind.into(), bounds(numbers)?))
}

pub fn drain_bands(text: &str) -> Result<DrainPriorityConfig, &'static str> {
    let band = |pair: &str| {
        pair.trim()
            .split_once(':')
            .and_then(|(priority, seconds)| Some((priority.parse().ok()?, seconds.parse().ok()?)))
    };
    let bands: Vec<(i32, u32)> =
        text.split(',').map(band).collect::<Option<_>>().ok_or("expected PRIORITY:SECONDS,PRIORITY:SECONDS")?;
    let distinct = DrainPriorityConfig(bands.iter().copied().collect());
    if distinct.0.len() == bands.len() { Ok(distinct) } else { Err("a priority is named twice") }
}

pub fn bounds(text: &str) -> Result<RangeInclusive<i64>, &'static str> {
    let numbers = text.split_once(':').and_then(|(min, max)| Some((min.parse().ok()?, max.parse().ok()?)));
    match numbers.ok_or("expected MIN:MAX, two whole numbers")? {
        (min, max) if 0 <= min && min <= max => Ok(min..=max),
        _ => Err("the minimum must be at least 0 and at most the maximum"),
    }
}

#[derive(Clone, Debug)]
pub struct Expanders {
    pub chain: Vec<Expander>,
    /// Upstream's `grpc` expander was named, which is left out.
    pub names_grpc: bool,
}

impl FromStr for Expanders {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const NAMES: [(&str, Expander); 6] = [
            ("least-waste", Expander::LeastWaste),
            ("price", Expander::Price),
            ("priority", Expander::Priority),
            ("most-pods", Expander::MostPods),
            ("least-nodes", Expander::LeastNodes),
            ("random", Expander::Random),
        ];
        let mut chain = Vec::new();
        let names = text.split(',').map(str::trim);
        for name in names.clone().filter(|name| *name != "grpc") {
            let unknown = || format!("there is no expander {name:?}; choose from {}", NAMES.map(|it| it.0).join(", "));
            let (_, expander) = NAMES.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?;
            if chain.contains(&expander) {
                return Err(format!("{name} is named twice"));
            }
            if chain.contains(&Expander::Random) {
                return Err(format!("{name} can have no effect after random"));
            }
            chain.push(expander);
        }
        Ok(Self { chain, names_grpc: names.into_iter().any(|name| name == "grpc") })
    }
}
