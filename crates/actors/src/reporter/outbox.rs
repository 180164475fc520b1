//! Events waiting their turn. It is bounded, drops early repeats and counts later ones.

use bellows_cluster::live::{Event, EventSeries};
use bellows_model::{Kind, ObjectKey, Timestamp, elapsed};
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// Upstream drops repeats for the same time.
const REPEAT_AFTER: Duration = Duration::from_mins(5);
/// By default the API server deletes an Event this long after its last change.
const EVENT_TTL: Duration = Duration::from_hours(1);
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
    /// By fingerprint. The pace of posting and [`EVENT_TTL`] bound its size.
    posted: HashMap<String, Posted>,
    /// The size of `posted` at which its expired entries are next dropped.
    sweep_posted_at: usize,
}

struct Posted {
    series: EventSeries,
    last: Timestamp,
}

impl Outbox {
    pub fn is_due(&self, pod: &ObjectKey, reason: &'static str, now: Timestamp) -> bool {
        self.accepted.get(&(pod.clone(), reason, String::new())).is_none_or(|at| elapsed(*at, now) >= REPEAT_AFTER)
    }

    pub fn add(&mut self, events: Vec<Event>, now: Timestamp) {
        for event in events {
            // Requests and buffers can be as many as pods, and their messages change as often.
            let (is_about_pod, message) = match event.kind {
                Kind::Pod => (true, String::new()),
                Kind::ProvisioningRequest | Kind::CapacityBuffer => (true, event.kind.api().kind.to_owned()),
                _ => (false, event.message.clone()),
            };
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

    /// Notes that `event` is posted now, and returns the series that it starts or continues.
    pub fn count(&mut self, event: &Event, now: Timestamp) -> EventSeries {
        let is_kept = |posted: &Posted| elapsed(posted.last, now) < EVENT_TTL;
        if self.posted.len() > self.sweep_posted_at {
            self.posted.retain(|_, posted| is_kept(posted));
            self.sweep_posted_at = self.posted.len() * 2 + CAPACITY;
        }
        let fingerprint = event.fingerprint();
        let series = match self.posted.get(&fingerprint).filter(|posted| is_kept(posted)) {
            Some(Posted { series, .. }) => EventSeries { count: series.count.saturating_add(1), ..*series },
            None => EventSeries::starting(now),
        };
        self.posted.insert(fingerprint, Posted { series, last: now });
        series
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
    fn only_the_same_message_about_the_same_object_continues_a_series() {
        let mut outbox = Outbox::default();
        let minute = |number| bellows_model::after(Timestamp::UNIX_EPOCH, Duration::from_mins(number));
        let pod = event(Kind::Pod, 0);
        for (count, at) in [(1, 0), (2, 5), (3, 64)] {
            assert_eq!(outbox.count(&pod, minute(at)), EventSeries { first: minute(0), count });
        }
        for other in [Event { uid: "successor".into(), ..pod.clone() }, Event { message: "new".into(), ..pod.clone() }]
        {
            assert_eq!(outbox.count(&other, minute(65)), EventSeries::starting(minute(65)));
        }
        assert_eq!(outbox.count(&pod, minute(124)), EventSeries::starting(minute(124)));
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
