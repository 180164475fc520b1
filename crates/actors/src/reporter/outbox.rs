//! Events waiting their turn. It is bounded, and drops repeats.

use bellows_cluster::live::Event;
use bellows_model::{Kind, ObjectKey, Timestamp, elapsed};
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// Upstream drops repeats for the same time.
const REPEAT_AFTER: Duration = Duration::from_mins(5);
/// For each of the two queues. A pod's Event that finds its queue full is offered again by a later round.
pub(super) const CAPACITY: usize = 1000;

#[derive(Default)]
pub(super) struct Outbox {
    /// These are few, and go first.
    about_nodes_and_groups: VecDeque<Event>,
    about_pods: VecDeque<Event>,
    /// By object, reason and message. A pod gets one Event for each reason, whatever the message.
    accepted: HashMap<(ObjectKey, &'static str, String), Timestamp>,
    /// The size of `accepted` at which its expired entries are next dropped.
    sweep_at: usize,
}

impl Outbox {
    pub fn is_due(&self, pod: &ObjectKey, reason: &'static str, now: Timestamp) -> bool {
        self.accepted.get(&(pod.clone(), reason, String::new())).is_none_or(|at| elapsed(*at, now) >= REPEAT_AFTER)
    }

    pub fn add(&mut self, events: Vec<Event>, now: Timestamp) {
        for event in events {
            let is_about_pod = event.kind == Kind::Pod;
            let message = if is_about_pod { String::new() } else { event.message.clone() };
            let key = (event.object.clone(), event.reason, message);
            let queue = if is_about_pod { &mut self.about_pods } else { &mut self.about_nodes_and_groups };
            if queue.len() < CAPACITY && self.accepted.get(&key).is_none_or(|at| elapsed(*at, now) >= REPEAT_AFTER) {
                self.accepted.insert(key, now);
                queue.push_back(event);
            }
        }
        if self.accepted.len() > self.sweep_at {
            self.accepted.retain(|_, at| elapsed(*at, now) < REPEAT_AFTER);
            self.sweep_at = self.accepted.len() * 2 + CAPACITY;
        }
    }

    pub fn take(&mut self) -> Option<Event> {
        self.about_nodes_and_groups.pop_front().or_else(|| self.about_pods.pop_front())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(kind: Kind, name: usize) -> Event {
        Event {
            kind,
            object: ObjectKey::global(name.to_string()),
            uid: "".into(),
            is_warning: false,
            reason: "Why",
            message: String::new(),
        }
    }

    #[test]
    fn a_flood_of_pods_is_bounded_and_holds_up_no_node() {
        let (mut outbox, now) = (Outbox::default(), Timestamp::UNIX_EPOCH);
        outbox.add((0..5000).map(|name| event(Kind::Pod, name)).chain([event(Kind::Node, 9999)]).collect(), now);
        let sent: Vec<Event> = std::iter::from_fn(|| outbox.take()).collect();
        assert_eq!((sent.len(), sent[0].kind), (CAPACITY + 1, Kind::Node));

        outbox
            .add(vec![event(Kind::Pod, 0), event(Kind::Pod, 4999)], bellows_model::after(now, Duration::from_mins(4)));
        assert_eq!([outbox.take(), outbox.take()], [Some(event(Kind::Pod, 4999)), None]);
        assert!(outbox.is_due(&ObjectKey::global("0"), "Why", bellows_model::after(now, REPEAT_AFTER)));
    }
}
