//! Works out the conditions that an object should have, from those that it has.

use bellows_model::text::printable;
use bellows_model::{ObjectVersion, StatusCondition, Timestamp};

/// Kueue copies a message into its Workload's status and into Events, which take about this much.
const MAX_MESSAGE_CHARS: usize = 900;

pub(super) struct Conditions {
    pub list: Vec<StatusCondition>,
    generation: Option<i64>,
    now: Timestamp,
}

impl Conditions {
    pub fn new(current: &[StatusCondition], version: &ObjectVersion, now: Timestamp) -> Self {
        // The API's times have whole seconds.
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        Self { list: current.to_vec(), generation: version.generation, now }
    }

    /// Its time of transition changes only with its status or its reason.
    pub fn set(&mut self, name: &str, is_true: bool, reason: &str, message: &str) {
        let mut wanted = StatusCondition {
            name: name.into(),
            status: if is_true { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: printable(message).chars().take(MAX_MESSAGE_CHARS).collect(),
            last_transition_time: Some(self.now),
            observed_generation: self.generation,
        };
        let Some(current) = self.list.iter_mut().find(|condition| condition.name == name) else {
            return self.list.push(wanted);
        };
        if current.status == wanted.status && current.reason == wanted.reason && current.last_transition_time.is_some()
        {
            wanted.last_transition_time = current.last_transition_time;
        }
        *current = wanted;
    }
}
