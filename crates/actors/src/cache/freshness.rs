//! How far each watch can be trusted.

use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, ObjectKey};
use std::collections::{BTreeMap, BTreeSet};

/// They only refine DaemonSet overhead and the pace of drains, and upstream's role may not read the first two.
const OPTIONAL: [Kind; 3] = [Kind::LimitRange, Kind::RuntimeClass, Kind::Service];

#[derive(Default)]
struct Watch {
    has_synced: bool,
    failure: Option<String>,
    unreadable: BTreeSet<ObjectKey>,
}

pub(super) struct Freshness(BTreeMap<Kind, Watch>);

impl Freshness {
    pub fn new(watched: &[Kind]) -> Self {
        Self(watched.iter().map(|&kind| (kind, Watch::default())).collect())
    }

    pub fn note(&mut self, kind: Kind, change: &WatchEvent) {
        let Some(watch) = self.0.get_mut(&kind) else { return };
        match change {
            WatchEvent::Applied(key, _) | WatchEvent::Deleted(key) => drop(watch.unreadable.remove(key)),
            WatchEvent::Listed(existing) => watch.unreadable.retain(|key| existing.contains(key)),
            WatchEvent::Unreadable(key, cause) => {
                if watch.unreadable.insert(key.clone()) {
                    tracing::warn!(?cause, "an object cannot be read");
                }
            }
            WatchEvent::Progress(_) => {}
            WatchEvent::Current => {
                watch.has_synced = true;
                if watch.failure.take().is_some() {
                    tracing::info!(?kind, "the watch has recovered");
                }
            }
            WatchEvent::Failed(error) if OPTIONAL.contains(&kind) && error.status == Some(403) => {
                tracing::info!(?kind, "no permission to watch this kind; going on without it");
                self.0.remove(&kind);
            }
            WatchEvent::Failed(error) => {
                let cause = error.to_string();
                if watch.failure.as_ref() != Some(&cause) {
                    tracing::warn!(?cause, "a watch is failing; no node is removed meanwhile");
                }
                watch.failure = Some(cause);
            }
        }
    }

    pub fn is_watched(&self, kind: Kind) -> bool {
        self.0.contains_key(&kind)
    }

    pub fn is_synced(&self) -> bool {
        self.0.values().all(|watch| watch.has_synced)
    }

    /// A failure that rules out any plan. Growing can go on while lesser kinds lag.
    pub fn blocker(&self) -> Option<String> {
        let vital = self.0.iter().filter(|(kind, watch)| matches!(kind, Kind::Pod | Kind::Node) || !watch.has_synced);
        vital.filter_map(|(_, watch)| watch.failure.clone()).next()
    }

    /// Why nothing may be removed on the present view.
    pub fn doubt(&self) -> Option<String> {
        self.0.values().find_map(|watch| watch.failure.clone()).or_else(|| {
            self.0.iter().find_map(|(kind, watch)| {
                // A drain reads its node's pods for itself, but a volume that cannot be read might be on any node.
                let hidden = watch.unreadable.first().filter(|_| *kind == Kind::PersistentVolume);
                (!watch.has_synced)
                    .then(|| format!("the watch of {} has not synced", kind.api().plural))
                    .or_else(|| hidden.map(|volume| format!("PersistentVolume {volume} cannot be read")))
            })
        })
    }
}
