//! Reads the scores from kube-scheduler's log.

use bellows_model::ObjectKey;
use std::collections::BTreeMap;

/// Makes the scheduler log each attempt and each score, and little else.
pub const VERBOSITY: &str = "--vmodule=schedule_one=10";

/// One scheduling cycle.
#[derive(Debug)]
pub struct Attempt {
    pub pod: ObjectKey,
    /// By name, the nodes that were scored.
    pub nodes: BTreeMap<String, NodeScores>,
}

#[derive(Debug, Default)]
pub struct NodeScores {
    pub total: i64,
    /// With their weights applied. A plugin that was skipped is absent.
    by_plugin: BTreeMap<String, i64>,
}

impl NodeScores {
    /// What the total would be without one plugin.
    pub fn without(&self, plugin: &str) -> i64 {
        self.total - self.by_plugin.get(plugin).unwrap_or(&0)
    }
}

/// In the order in which they were made. The scheduler scores one pod at a time, so their lines do not mix.
pub fn attempts(log: &str) -> Vec<Attempt> {
    let mut attempts: Vec<Attempt> = Vec::new();
    for line in log.lines() {
        if line.contains("\"Attempting to schedule pod\"") {
            let (namespace, name) = field(line, "pod").split_once('/').unwrap();
            attempts.push(Attempt { pod: ObjectKey::new(namespace, name), nodes: BTreeMap::new() });
        } else if line.contains("\"Plugin scored node for pod\"") {
            let score = field(line, "score").parse().unwrap();
            node_of(line, &mut attempts).by_plugin.insert(field(line, "plugin").into(), score);
        } else if line.contains("\"Calculated node's final score for pod\"") {
            node_of(line, &mut attempts).total = field(line, "score").parse().unwrap();
        }
    }
    attempts
}

fn node_of<'a>(line: &str, attempts: &'a mut [Attempt]) -> &'a mut NodeScores {
    attempts.last_mut().unwrap().nodes.entry(field(line, "node").into()).or_default()
}

/// The value of a `key="value"` or `key=value` that has no space.
fn field<'a>(line: &'a str, key: &str) -> &'a str {
    let value = line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {key} in {line}")).trim_matches('"')
}
