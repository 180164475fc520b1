//! Why a node stays, when it can be removed, and where its pods would move.

use crate::ExplainInput;
use bellows_model::text::{count, duration, hourly};
use bellows_model::{Move, Str, Timestamp, UnremovableReason, after};
use bellows_plan::Blocker;
use serde::Serialize;
use std::time::Duration;

/// How long a node must be unneeded before it is removed, unless its group has its own setting.
#[derive(Clone, Copy, Debug)]
pub struct UnneededTimes {
    /// `--scale-down-unneeded-time`
    pub ready: Duration,
    /// `--scale-down-unready-time`
    pub unready: Duration,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeExplanation {
    node: Str,
    node_group: Option<Str>,
    price_per_hour: Option<f64>,
    /// Whether the plan removes it.
    unneeded: bool,
    blockers: Vec<Blocker>,
    #[serde(flatten)]
    forecast: Forecast,
    moves: Vec<Move>,
}

/// When a node can be removed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Forecast {
    /// The earliest time. `None` if it does not depend on time alone.
    removable_at: Option<Timestamp>,
    /// The same as a sentence.
    when: String,
}

impl NodeExplanation {
    /// `None` if there is no such node.
    pub(crate) fn new(input: &ExplainInput, name: &Str, defaults: UnneededTimes) -> Option<Self> {
        if !input.world.snapshot.nodes.contains_key(name) {
            return None;
        }
        let (plan, mut diagnostics) = input.plan();
        let findings = diagnostics.node(name, &plan)?;
        let unneeded_time = if findings.ready {
            findings.options.unneeded_time.unwrap_or(defaults.ready)
        } else {
            findings.options.unready_time.unwrap_or(defaults.unready)
        };
        let unneeded = findings.blockers.is_empty();
        let forecast = if unneeded {
            Forecast::for_unneeded_node(input, name, unneeded_time)
        } else {
            Forecast::for_blocked_node(&findings.blockers, unneeded_time)
        };
        Some(Self {
            node: name.clone(),
            node_group: findings.group,
            price_per_hour: findings.price_per_hour,
            unneeded,
            blockers: findings.blockers,
            forecast,
            moves: findings.moves,
        })
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        for same_code in self.blockers.chunk_by(|a, b| a.code == b.code) {
            lines.extend([String::new(), format!("{:?}", same_code[0].code)]);
            for blocker in same_code {
                lines.push(match blocker.until {
                    Some(until) => format!("  {} (until {})", blocker.message, time(until)),
                    None => format!("  {}", blocker.message),
                });
            }
        }
        lines.extend([String::new(), self.forecast.when.clone()]);
        if !self.moves.is_empty() {
            lines.extend([String::new(), "Its pods would go to:".into()]);
            lines.extend(self.moves.iter().map(|pod_move| format!("  {} -> {}", pod_move.pod, pod_move.to)));
        }
        lines
    }

    fn headline(&self) -> String {
        let group = match (&self.node_group, self.price_per_hour) {
            (Some(group), Some(price)) => format!(" (group {group}, {})", hourly(price)),
            (Some(group), None) => format!(" (group {group})"),
            (None, _) => String::new(),
        };
        if self.unneeded {
            format!("Node {}{group} is unneeded.", self.node)
        } else {
            format!("Node {}{group} stays, for {}.", self.node, count(self.blockers.len(), "reason"))
        }
    }
}

fn time(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

impl Forecast {
    fn at(removable_at: Timestamp, when: String) -> Self {
        Self { removable_at: Some(removable_at), when }
    }

    fn undated(when: String) -> Self {
        Self { removable_at: None, when }
    }

    fn for_unneeded_node(input: &ExplainInput, name: &Str, unneeded_time: Duration) -> Self {
        let now = input.world.now;
        let due = input.due.get(name).copied();
        let Some(&since) = input.seniority.unneeded_since.get(name) else {
            let due = due.unwrap_or(after(now, unneeded_time));
            let wait = duration(unneeded_time);
            let when = format!("It can go once it has been unneeded for {wait}: at {}, if that starts now.", time(due));
            return Self::at(due, when);
        };
        let since = time(since);
        match due {
            Some(due) => Self::at(due, format!("It has been unneeded since {since}, and can go at {}.", time(due))),
            None => Self::at(now, format!("It has been unneeded since {since}, and can go now.")),
        }
    }

    fn for_blocked_node(blockers: &[Blocker], unneeded_time: Duration) -> Self {
        if blockers.iter().any(|blocker| blocker.code == UnremovableReason::NotManaged) {
            return Self::undated("Bellows removes only the nodes of its groups.".into());
        }
        let wait = duration(unneeded_time);
        match last_expiry(blockers) {
            Some(expiry) => {
                let due = after(expiry, unneeded_time);
                Self::at(due, format!("If nothing changes it can go at {}, {wait} after that expires.", time(due)))
            }
            None if blockers.len() == 1 => Self::undated(format!("It can go {wait} after that no longer applies.")),
            None => Self::undated(format!("It can go {wait} after none of these applies.")),
        }
    }
}

/// When the last of the blockers ends. `None` if one of them does not end with time.
fn last_expiry(blockers: &[Blocker]) -> Option<Timestamp> {
    let expiries: Option<Vec<Timestamp>> = blockers.iter().map(|blocker| blocker.until).collect();
    expiries?.into_iter().max()
}
