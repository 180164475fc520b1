//! Reads and validates `removalBudgets` in the `--config` file.

use crate::config::ConfigError;
use bellows_model::text::matches_pattern;
use bellows_model::{MaxNodes, NodeGroup, RemovalBudget, Schedule, TimeOfDay, Window};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, StrDeserializer};
use serde_saphyr::Spanned;

/// Every value is read as text, so that the message about a bad one can say what its key takes.
type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct BudgetEntry {
    name: Option<String>,
    node_groups: Option<Spanned<Vec<String>>>,
    reasons: Option<Spanned<Vec<Text>>>,
    max_nodes: Option<Text>,
    max_evictions_per_hour: Option<Text>,
    time_zone: Option<Text>,
    windows: Option<Spanned<Vec<WindowEntry>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WindowEntry {
    days: Option<Spanned<Vec<Text>>>,
    start: Text,
    end: Text,
}

/// `index` is the entry's place in the list.
pub(crate) fn validate(entry: Spanned<BudgetEntry>, index: usize) -> Result<RemovalBudget, ConfigError> {
    let BudgetEntry { max_nodes, max_evictions_per_hour, time_zone, windows, .. } = &entry.value;
    if max_nodes.is_none() && max_evictions_per_hour.is_none() && windows.is_none() {
        return Err(ConfigError::at(&entry, "removalBudgets: a budget needs maxNodes, maxEvictionsPerHour or windows"));
    }
    let time_zone = time_zone.as_ref().map(|text| parse("timeZone", text)).transpose()?;
    let schedule = match (windows, time_zone) {
        (None, _) => None,
        (Some(list), None) => return Err(ConfigError::at(list, "timeZone is required with windows")),
        (Some(_), Some(time_zone)) => Some(Schedule { time_zone, windows: list("windows", windows, window)? }),
    };
    let name = entry.value.name.clone().filter(|name| !name.is_empty());
    Ok(RemovalBudget {
        name: name.unwrap_or_else(|| format!("#{}", index + 1)).into(),
        node_groups: list("nodeGroups", &entry.value.node_groups, |pattern| Ok(pattern.clone()))?,
        reasons: list("reasons", &entry.value.reasons, |text| parse("reasons", text))?,
        max_nodes: max_nodes.as_ref().map(node_limit).transpose()?,
        max_evictions_per_hour: max_evictions_per_hour.as_ref().map(eviction_limit).transpose()?,
        schedule,
    })
}

/// An absent list stands for "all". An empty one is refused, since it could as well mean "none".
fn list<E, T>(
    key: &str,
    entries: &Option<Spanned<Vec<E>>>,
    validate: impl Fn(&E) -> Result<T, ConfigError>,
) -> Result<Vec<T>, ConfigError> {
    let Some(entries) = entries else { return Ok(Vec::new()) };
    if entries.value.is_empty() {
        return Err(ConfigError::at(
            entries,
            format!("{key} may not be empty; list at least one, or leave the key out"),
        ));
    }
    entries.value.iter().map(validate).collect()
}

fn parse<T: DeserializeOwned>(key: &str, text: &Text) -> Result<T, ConfigError> {
    T::deserialize(StrDeserializer::<ValueError>::new(&text.value))
        .map_err(|error| ConfigError::at(text, format!("{key}: {error}")))
}

fn node_limit(text: &Text) -> Result<MaxNodes, ConfigError> {
    let limit = match text.value.strip_suffix('%') {
        Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(MaxNodes::Percent),
        None => text.value.parse().ok().map(MaxNodes::Count),
    };
    let expected = format!("a whole number from 0 to {}, or a whole percentage from 0% to 100%", u32::MAX);
    limit.ok_or_else(|| ConfigError::at(text, format!("maxNodes: {:?} is not {expected}", text.value)))
}

fn eviction_limit(text: &Text) -> Result<u32, ConfigError> {
    let cause = || format!("maxEvictionsPerHour: {:?} is not a whole number from 0 to {}", text.value, u32::MAX);
    text.value.parse().map_err(|_| ConfigError::at(text, cause()))
}

fn window(entry: &WindowEntry) -> Result<Window, ConfigError> {
    let (start, end) = (parse("start", &entry.start)?, parse("end", &entry.end)?);
    if start == TimeOfDay::END_OF_DAY {
        return Err(ConfigError::at(&entry.start, "start must be before 24:00; write 00:00 of the next day"));
    }
    if start == end {
        return Err(ConfigError::at(&entry.end, "end must differ from start; a whole day is 00:00 to 24:00"));
    }
    Ok(Window { days: list("days", &entry.days, |text| parse("days", text))?, start, end })
}

/// A warning for each name that no group has, and for each pattern of a budget that covers no group at all.
pub(crate) fn unmatched_groups(budget: &RemovalBudget, groups: &[NodeGroup]) -> Vec<String> {
    let covers_none = groups.iter().all(|group| !budget.covers_group(&group.name));
    let mut warnings = Vec::new();
    for pattern in &budget.node_groups {
        let is_unmatched = groups.iter().all(|group| !matches_pattern(pattern, &group.name));
        if is_unmatched && (covers_none || !pattern.contains('*')) {
            let name = &budget.name;
            warnings.push(format!("removal budget {name} in --config names {pattern}, which matches no group"));
        }
    }
    warnings
}
