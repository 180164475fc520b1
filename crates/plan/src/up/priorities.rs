//! Reads upstream's priority expander ConfigMap.

use crate::context::PlanningContext;
use bellows_model::{ObjectKey, Warning, keys};
use regex::Regex;
use std::collections::BTreeMap;

/// Each group's highest matching priority. A ConfigMap that cannot be used ranks no group, with a warning.
pub(super) fn group_priorities(context: &mut PlanningContext) -> Vec<Option<i64>> {
    let key = ObjectKey::new(context.options.namespace.clone(), keys::PRIORITY_CONFIG_MAP);
    let tiers = match context.snapshot.priority_configs.get(&key) {
        None => Err("does not exist".into()),
        Some(config) => config.priorities.as_deref().ok_or("has no key \"priorities\"".into()).and_then(parse),
    };
    let tiers = tiers.unwrap_or_else(|cause| {
        context.warnings.push(Warning::PriorityConfigInvalid { config_map: key.clone(), cause });
        Vec::new()
    });
    let priority_of = |name: &str| tiers.iter().filter(|(_, pattern)| pattern.is_match(name)).map(|tier| tier.0).max();
    // As upstream has it, a priority below -1 is no better than none.
    let priorities: Vec<_> =
        context.groups.iter().map(|group| priority_of(&group.spec.name).filter(|&priority| priority >= -1)).collect();
    let unranked = context
        .groups
        .iter()
        .zip(&priorities)
        .filter(|(group, priority)| priority.is_none() && !group.is_proposed() && !tiers.is_empty());
    match unranked.map(|(group, _)| group.spec.name.clone()).collect::<Vec<_>>() {
        names if names.is_empty() => {}
        _ if priorities.iter().all(Option::is_none) => context.warnings.push(Warning::PriorityMatchesNoGroup),
        names => context.warnings.push(Warning::GroupsWithoutPriority(names)),
    }
    priorities
}

fn parse(text: &str) -> Result<Vec<(i64, Regex)>, String> {
    let tiers: BTreeMap<i64, Vec<String>> = serde_saphyr::from_str(text)
        .map_err(|error| format!("is not a map from priorities to lists of patterns: {}", error.without_snippet()))?;
    let patterns = tiers.iter().flat_map(|(priority, patterns)| patterns.iter().map(|pattern| (*priority, pattern)));
    patterns
        .map(|(priority, pattern)| match Regex::new(pattern) {
            Ok(regex) => Ok((priority, regex)),
            Err(_) => Err(format!("has the invalid pattern {pattern:?} at priority {priority}")),
        })
        .collect()
}
