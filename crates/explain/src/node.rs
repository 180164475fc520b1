//! Why a node stays, when it could go, and where its pods would go.

use crate::ExplainInput;
use bellows_model::text::{count, duration, hourly};
use bellows_model::{Move, Str, Timestamp, UnremovableReason, after};
use bellows_plan::Blocker;
use serde::Serialize;
use std::time::Duration;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeExplanation {
    node: Str,
    node_group: Option<Str>,
    price_per_hour: Option<f64>,
    /// Whether the plan removes it.
    unneeded: bool,
    blockers: Vec<Blocker>,
    /// The earliest time, where that can be told.
    removable_at: Option<Timestamp>,
    when: String,
    moves: Vec<Move>,
}

impl NodeExplanation {
    pub(crate) fn new(situation: &ExplainInput, name: &Str, [ready_wait, unready_wait]: [Duration; 2]) -> Option<Self> {
        situation.world.snapshot.nodes.get(name)?;
        let (plan, mut hindsight) = situation.plan();
        let found = hindsight.node(name, &plan)?;
        let wait = match found.ready {
            true => found.options.unneeded_time.unwrap_or(ready_wait),
            false => found.options.unready_time.unwrap_or(unready_wait),
        };
        let (removable_at, when) = removability(situation, name, &found.blockers, wait);
        Some(Self {
            node: name.clone(),
            node_group: found.group,
            price_per_hour: found.price_per_hour,
            unneeded: found.blockers.is_empty(),
            blockers: found.blockers,
            removable_at,
            when,
            moves: found.moves,
        })
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let price = self.price_per_hour.map(|price| format!(", {}", hourly(price))).unwrap_or_default();
        let group = self.node_group.as_ref().map(|group| format!(" (group {group}{price})")).unwrap_or_default();
        let fate = if self.unneeded {
            "is unneeded".into()
        } else {
            format!("stays, for {}", count(self.blockers.len(), "reason"))
        };
        let mut lines = vec![format!("Node {}{group} {fate}.", self.node)];
        for blockers in self.blockers.chunk_by(|a, b| a.code == b.code) {
            lines.extend([String::new(), format!("{:?}", blockers[0].code)]);
            lines.extend(blockers.iter().map(|it| {
                format!(
                    "  {}{}",
                    it.message,
                    it.until.map(|until| format!(" (until {})", time(until))).unwrap_or_default()
                )
            }));
        }
        lines.extend([String::new(), self.when.clone()]);
        if !self.moves.is_empty() {
            lines.extend([String::new(), "Its pods would go to:".into()]);
            lines.extend(self.moves.iter().map(|it| format!("  {} -> {}", it.pod, it.to)));
        }
        lines
    }
}

fn time(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

fn removability(
    situation: &ExplainInput,
    name: &Str,
    blockers: &[Blocker],
    wait: Duration,
) -> (Option<Timestamp>, String) {
    let (now, span) = (situation.world.now, duration(wait));
    if blockers.iter().any(|it| it.code == UnremovableReason::NotManaged) {
        return (None, "Bellows removes only the nodes of its groups.".into());
    }
    if blockers.is_empty() {
        let due = situation.due.get(name).copied();
        return match situation.seniority.unneeded_since.get(name) {
            Some(&since) => {
                let when = due.map_or("now".into(), |due| format!("at {}", time(due)));
                (Some(due.unwrap_or(now)), format!("It has been unneeded since {}, and can go {when}.", time(since)))
            }
            None => {
                let due = due.unwrap_or(after(now, wait));
                (
                    Some(due),
                    format!("It can go once it has been unneeded for {span}: at {}, if that starts now.", time(due)),
                )
            }
        };
    }
    match blockers.iter().map(|it| it.until).collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max()) {
        Some(last) => {
            let due = after(last, wait);
            (Some(due), format!("If nothing changes it can go at {}, {span} after that lapses.", time(due)))
        }
        None if blockers.len() == 1 => (None, format!("It can go {span} after that no longer holds.")),
        None => (None, format!("It can go {span} after none of these holds.")),
    }
}
