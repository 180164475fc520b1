//! The stored format `bellows.v1`: all that a new leader needs from the last one.

use crate::tracker::TrackerState;
use bellows_model::{DisruptionId, Str, Timestamp};
use bellows_plan::PlannerState;
use bellows_plan::disruption::{Disruption, Replacements, ScaleDownCooldowns};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A ConfigMap holds 1 MiB, which the state shares with the status and a copy that was set aside.
const MAX_BYTES: usize = 550_000;

/// One JSON object. A field may be added if it has a default, since a release ignores the fields that it does not know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PersistedState {
    #[serde(flatten)]
    pub planner: PlannerState,
    #[serde(rename = "ledger")]
    pub tracker: TrackerState,
    #[serde(flatten)]
    pub disruptions: DisruptionsState,
    /// By node: since when it has been unneeded.
    pub unneeded: BTreeMap<Str, Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DisruptionsState {
    #[serde(rename = "removals")]
    pub cooldowns: ScaleDownCooldowns,
    #[serde(rename = "disruptions", skip_serializing_if = "Vec::is_empty")]
    pub in_flight: Vec<Disruption>,
    #[serde(rename = "lastDisruptionId")]
    pub last_id: DisruptionId,
    #[serde(skip_serializing_if = "Replacements::is_unused")]
    pub replacements: Replacements,
}

pub(super) struct EncodedState {
    pub json: String,
    /// What had to be left out to make it fit.
    pub dropped: Vec<String>,
}

#[derive(Clone, Copy)]
enum Part {
    Planner,
    Tracker,
    Cooldowns,
    Disruptions,
    Replacements,
    Unneeded,
}

fn encoded_size(part: &impl Serialize) -> usize {
    serde_json::to_vec(part).map_or(0, |json| json.len())
}

impl PersistedState {
    /// Shrinks the largest part until the whole fits. Losing any of it costs time or a spare instance, never safety.
    pub(super) fn encode(&self) -> EncodedState {
        let mut json = serde_json::to_string(self).unwrap_or_default();
        let mut dropped = Vec::new();
        if json.len() > MAX_BYTES {
            let mut smaller = self.clone();
            while json.len() > MAX_BYTES {
                dropped.push(smaller.shrink(smaller.largest_part()));
                json = serde_json::to_string(&smaller).unwrap_or_default();
            }
        }
        EncodedState { json, dropped }
    }

    fn largest_part(&self) -> Part {
        let sizes = [
            (Part::Planner, encoded_size(&self.planner)),
            (Part::Tracker, encoded_size(&self.tracker)),
            (Part::Cooldowns, encoded_size(&self.disruptions.cooldowns)),
            (Part::Disruptions, encoded_size(&self.disruptions.in_flight)),
            (Part::Replacements, encoded_size(&self.disruptions.replacements)),
            (Part::Unneeded, encoded_size(&self.unneeded)),
        ];
        sizes.into_iter().max_by_key(|(_, size)| *size).map_or(Part::Unneeded, |(part, _)| part)
    }

    /// Returns what it dropped.
    fn shrink(&mut self, part: Part) -> String {
        match part {
            Part::Planner => self.planner.shed().map(|dropped| dropped.to_string()).unwrap_or_default(),
            Part::Tracker => {
                if self.tracker.shed_launches() {
                    return "half of the launches".into();
                }
                self.tracker = TrackerState::default();
                "the groups' backoffs".into()
            }
            Part::Cooldowns => {
                self.disruptions.cooldowns = ScaleDownCooldowns::default();
                "the scale-down cooldowns, backoffs and evictions of the last hour".into()
            }
            Part::Disruptions => {
                let in_flight = &mut self.disruptions.in_flight;
                in_flight.truncate(in_flight.len() / 2);
                "half of the disruptions".into()
            }
            Part::Replacements => {
                self.disruptions.replacements = Replacements::default();
                "the replacements".into()
            }
            Part::Unneeded => {
                let kept = self.unneeded.len() / 2;
                self.unneeded = std::mem::take(&mut self.unneeded).into_iter().take(kept).collect();
                "half of the unneeded times".into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value;

    const VERSION_1: &str = include_str!("../../fixtures/state-v1.json");
    const WITH_WORK_IN_FLIGHT: &str = include_str!("../../fixtures/state-v1-in-flight.json");
    const AFTER_A_TRIAL: &str = include_str!("../../fixtures/state-v1-trial.json");
    const WITH_EVICTIONS: &str = include_str!("../../fixtures/state-v1-evictions.json");
    const WITH_REPLACEMENTS: &str = include_str!("../../fixtures/state-v1-replacements.json");
    const WITH_ROLLBACKS: &str = include_str!("../../fixtures/state-v1-rollbacks.json");
    const WITH_MAINTENANCE: &str = include_str!("../../fixtures/state-v1-maintenance.json");

    /// Fails unless `written` has every value of `stored` in the same place. It may have more fields.
    fn assert_keeps(stored: &Value, written: &Value, path: &str) {
        match stored {
            Value::Object(fields) => {
                for (name, value) in fields {
                    assert_keeps(value, &written[name], &format!("{path}.{name}"));
                }
            }
            Value::Array(items) => {
                assert_eq!(Some(items.len()), written.as_array().map(Vec::len), "at {path}");
                for (index, item) in items.iter().enumerate() {
                    assert_keeps(item, &written[index], &format!("{path}[{index}]"));
                }
            }
            _ => assert_eq!(stored, written, "at {path}"),
        }
    }

    #[test]
    fn version_1_opens_whole() {
        for fixture in [
            VERSION_1,
            WITH_WORK_IN_FLIGHT,
            AFTER_A_TRIAL,
            WITH_EVICTIONS,
            WITH_REPLACEMENTS,
            WITH_ROLLBACKS,
            WITH_MAINTENANCE,
        ] {
            let state: PersistedState = serde_json::from_str(fixture).unwrap();
            let written: Value = serde_json::from_str(&state.encode().json).unwrap();
            assert_keeps(&serde_json::from_str(fixture).unwrap(), &written, "state");
        }
    }

    #[test]
    fn a_huge_cluster_still_fits_a_config_map_with_its_backoffs_and_the_loss_is_named() {
        let mut stored: Value = serde_json::from_str(VERSION_1).unwrap();
        for index in 0..1000 {
            stored["groups"][format!("group-{index}")] = stored["groups"]["nvme"].clone();
        }
        let mut state: PersistedState = serde_json::from_value(stored).unwrap();
        state.unneeded = (0..20_000).map(|index| (format!("node-{index}").into(), Timestamp::UNIX_EPOCH)).collect();
        let encoded = state.encode();
        assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&encoded.json.len()));
        assert_eq!(serde_json::from_str::<PersistedState>(&encoded.json).unwrap().tracker, state.tracker);
        assert!(encoded.dropped.iter().any(|what| what.ends_with("learned node templates")));
    }
}
