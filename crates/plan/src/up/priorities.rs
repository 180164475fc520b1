//! Reads upstream's priority expander ConfigMap.

use super::go_regex;
use crate::context::PlanningContext;
use bellows_model::{ObjectKey, Warning, keys};
use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::DuplicateKeyPolicy;
use std::collections::BTreeMap;

/// Upstream starts its search at this priority, so a lower one is no better than none.
const LOWEST_PRIORITY: i64 = -1;

/// Groups whose names match the pattern have at least this priority.
struct PriorityRule {
    priority: i64,
    pattern: Regex,
}

/// Each group's highest matching priority. A ConfigMap that cannot be used ranks no group, with a warning.
pub(crate) fn group_priorities(context: &PlanningContext, warnings: &mut Vec<Warning>) -> Vec<Option<i64>> {
    let config_map = ObjectKey::new(context.options.namespace.clone(), keys::PRIORITY_CONFIG_MAP);
    let rules = read_rules(context, &config_map, warnings);

    let mut priorities = Vec::new();
    let mut unranked = Vec::new();
    for group in &context.groups {
        let matching = rules.iter().filter(|rule| rule.pattern.is_match(&group.spec.name));
        let priority = matching.map(|rule| rule.priority).filter(|&priority| priority >= LOWEST_PRIORITY).max();
        if priority.is_none() && !group.is_proposed() {
            unranked.push(group.spec.name.clone());
        }
        priorities.push(priority);
    }
    if !rules.is_empty() && !unranked.is_empty() {
        if priorities.iter().all(Option::is_none) {
            warnings.push(Warning::PriorityMatchesNoGroup);
        } else {
            warnings.push(Warning::GroupsWithoutPriority(unranked));
        }
    }
    priorities
}

/// An entry that cannot be used is left out, with a warning.
fn read_rules(context: &PlanningContext, config_map: &ObjectKey, warnings: &mut Vec<Warning>) -> Vec<PriorityRule> {
    let entries = read_entries(context, config_map).unwrap_or_else(|cause| {
        warnings.push(Warning::PriorityConfigInvalid { config_map: config_map.clone(), cause });
        BTreeMap::new()
    });
    let mut skip = |cause| warnings.push(Warning::PriorityEntrySkipped { config_map: config_map.clone(), cause });
    let mut rules = Vec::new();
    for (Text(key), patterns) in entries {
        let Ok(priority) = key.parse::<i64>() else {
            skip(format!("the priority {key:?} is not a whole number"));
            continue;
        };
        let Patterns::List(patterns) = patterns else {
            skip(format!("priority {priority} has no list of patterns"));
            continue;
        };
        for pattern in patterns.into_iter().flatten() {
            let Pattern::Text(Text(pattern)) = pattern else {
                skip(format!("a pattern at priority {priority} is not text; put it in quotes"));
                continue;
            };
            match go_regex::compile(&pattern) {
                Ok(pattern) => rules.push(PriorityRule { priority, pattern }),
                Err(_) => skip(format!("the pattern {pattern:?} at priority {priority} is not a regular expression")),
            }
        }
    }
    rules
}

/// The error continues a sentence that starts with the ConfigMap's name.
fn read_entries(context: &PlanningContext, config_map: &ObjectKey) -> Result<BTreeMap<Text, Patterns>, String> {
    let config = context.snapshot.priority_configs.get(config_map).ok_or("does not exist")?;
    let text = config.priorities.as_deref().ok_or("has no key \"priorities\"")?;
    // Upstream's parser keeps the later of two equal keys, and reads `010` as octal.
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        legacy_octal_numbers: true,
        strict_booleans: true,
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| format!("is not a map from priorities to lists of patterns: {}", error.without_snippet()))
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Patterns {
    /// `None` where every pattern is commented out.
    List(Option<Vec<Pattern>>),
    Other(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Pattern {
    Text(Text),
    Other(IgnoredAny),
}

/// A string, or a number in decimal digits, as upstream converts it.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(from = "Scalar")]
struct Text(String);

#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Integer(i64),
    Float(f64),
    String(String),
}

impl From<Scalar> for Text {
    fn from(scalar: Scalar) -> Self {
        Self(match scalar {
            Scalar::Integer(number) => number.to_string(),
            Scalar::Float(number) => number.to_string(),
            Scalar::String(text) => text,
        })
    }
}
