//! The simulated cluster's objects, and the changes to them that watches and live checks read.

use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, Object, ObjectKey, Pod, Snapshot, Store, Timestamp, elapsed};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// A live check asks only for what its cache lacked a moment ago.
const HISTORY_TIME: Duration = Duration::from_secs(5);

/// What one watch delivered in one step. A resource version counts these.
struct Batch {
    version: u64,
    at: Timestamp,
    kind: Kind,
    events: Vec<WatchEvent>,
}

#[derive(Default)]
pub(super) struct ApiServer {
    store: Store,
    undelivered: BTreeMap<Kind, Vec<WatchEvent>>,
    /// Oldest first.
    delivered: VecDeque<Batch>,
    version: u64,
}

impl ApiServer {
    pub fn snapshot(&self) -> &Snapshot {
        self.store.snapshot()
    }

    pub fn pod(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.store.pod(key)
    }

    pub fn put(&mut self, object: Object) {
        let event = WatchEvent::Applied(object.key(), Box::new(object.clone()));
        self.undelivered.entry(object.kind()).or_default().push(event);
        self.store.apply(object);
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        self.undelivered.entry(kind).or_default().push(WatchEvent::Deleted(key.clone()));
        self.store.remove(kind, key);
    }

    /// Tells every watch that it has all that exists.
    pub fn finish_first_lists(&mut self) {
        for &kind in Kind::ALL {
            self.undelivered.entry(kind).or_default().push(WatchEvent::Current);
        }
    }

    /// Pods come last, so that Bellows never sees one before the claims and nodes that it refers to.
    pub fn take_watch_events(&mut self, now: Timestamp) -> Vec<(Kind, Vec<WatchEvent>)> {
        while self.delivered.pop_front_if(|batch| elapsed(batch.at, now) > HISTORY_TIME).is_some() {}
        let mut batches = Vec::new();
        for (kind, mut events) in std::mem::take(&mut self.undelivered).into_iter().rev() {
            self.version += 1;
            events.push(WatchEvent::Progress(self.version.to_string()));
            self.delivered.push_back(Batch { version: self.version, at: now, kind, events: events.clone() });
            batches.push((kind, events));
        }
        batches
    }

    pub fn changes_since(&self, kind: Kind, version: u64) -> Vec<WatchEvent> {
        let batches = self.delivered.iter().filter(|batch| batch.kind == kind && batch.version > version);
        batches
            .flat_map(|batch| &batch.events)
            .chain(self.undelivered.get(&kind).into_iter().flatten())
            .cloned()
            .collect()
    }
}
