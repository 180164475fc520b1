//! Reads upstream's priority expander ConfigMap.

use crate::context::PlanningContext;
use bellows_model::{ObjectKey, Warning, keys};
use regex::Regex;
use std::collections::BTreeMap;

/// Upstream starts its search at this priority, so a lower one is no better than none.
const LOWEST_PRIORITY: i64 = -1;

/// Groups whose names match the pattern have at least this priority.
struct PriorityRule {
    priority: i64,
    pattern: Regex,
}

/// Each group's highest matching priority. A ConfigMap that cannot be used ranks no group, with a warning.
pub(super) fn group_priorities(context: &PlanningContext, warnings: &mut Vec<Warning>) -> Vec<Option<i64>> {
    let config_map = ObjectKey::new(context.options.namespace.clone(), keys::PRIORITY_CONFIG_MAP);
    let rules = read_rules(context, &config_map).unwrap_or_else(|cause| {
        warnings.push(Warning::PriorityConfigInvalid { config_map, cause });
        Vec::new()
    });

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

/// The error continues a sentence that starts with the ConfigMap's name.
fn read_rules(context: &PlanningContext, config_map: &ObjectKey) -> Result<Vec<PriorityRule>, String> {
    let config = context.snapshot.priority_configs.get(config_map).ok_or("does not exist")?;
    let text = config.priorities.as_deref().ok_or("has no key \"priorities\"")?;
    let patterns_by_priority: BTreeMap<i64, Vec<String>> = serde_saphyr::from_str(text)
        .map_err(|error| format!("is not a map from priorities to lists of patterns: {}", error.without_snippet()))?;
    let mut rules = Vec::new();
    for (priority, patterns) in patterns_by_priority {
        for pattern in patterns {
            let Ok(pattern) = Regex::new(&pattern) else {
                return Err(format!("has the invalid pattern {pattern:?} at priority {priority}"));
            };
            rules.push(PriorityRule { priority, pattern });
        }
    }
    Ok(rules)
}
