//! How far each watch can be trusted.

use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, ObjectKey};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
struct Watch {
    /// Whether it has ever completed a list.
    has_synced: bool,
    /// Set from a failure until the watch follows the server again.
    failure: Option<String>,
    /// The kind is optional and the server lacks or refuses it. Until the watch works, it holds nothing up.
    is_denied: bool,
    /// Objects that exist and could not be decoded.
    unreadable: BTreeSet<ObjectKey>,
    /// The resource version up to which every change has been delivered. Empty until the first list ends.
    version: String,
}

impl Watch {
    fn is_awaited(&self) -> bool {
        !self.has_synced && !self.is_denied
    }
}

pub(super) struct WatchHealth(BTreeMap<Kind, Watch>);

impl WatchHealth {
    pub fn new(watched: &[Kind]) -> Self {
        Self(watched.iter().map(|&kind| (kind, Watch::default())).collect())
    }

    pub fn note(&mut self, kind: Kind, event: &WatchEvent) {
        let Some(watch) = self.0.get_mut(&kind) else { return };
        match event {
            WatchEvent::Applied(key, _) | WatchEvent::Deleted(key) => {
                watch.unreadable.remove(key);
            }
            WatchEvent::Listed(existing) => watch.unreadable.retain(|key| existing.contains(key)),
            WatchEvent::Unreadable(key, cause) => {
                if watch.unreadable.insert(key.clone()) {
                    tracing::warn!(?cause, "an object cannot be read");
                }
            }
            WatchEvent::Progress(version) => watch.version.clone_from(version),
            WatchEvent::Current => {
                watch.has_synced = true;
                if watch.failure.take().is_some() || watch.is_denied {
                    tracing::info!(?kind, "the watch has recovered");
                }
                watch.is_denied = false;
            }
            WatchEvent::Failed(_) if watch.is_denied => {}
            WatchEvent::Failed(error) if error.makes_unavailable(kind) => {
                let feature = kind.optional_feature().unwrap_or_default();
                if error.status == Some(403) {
                    tracing::info!(
                        ?kind,
                        feature,
                        "no permission to watch this kind; going on without it until there is"
                    );
                } else {
                    tracing::info!(?kind, feature, "the server lacks this kind; going on without it until it appears");
                }
                watch.unreadable.clear();
                watch.is_denied = true;
                watch.failure = None;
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

    pub fn has_synced(&self, kind: Kind) -> bool {
        self.0.get(&kind).is_some_and(|watch| watch.has_synced)
    }

    pub fn is_synced(&self) -> bool {
        self.0.values().all(|watch| !watch.is_awaited())
    }

    pub fn can_plan(&self) -> bool {
        self.is_synced() && self.blocked_reason().is_none()
    }

    pub fn versions(&self) -> BTreeMap<Kind, String> {
        self.0.iter().map(|(kind, watch)| (*kind, watch.version.clone())).collect()
    }

    /// A failure that rules out any plan. Scale-up can go on while kinds other than pods and nodes are behind.
    pub fn blocked_reason(&self) -> Option<String> {
        let mut needed =
            self.0.iter().filter(|(kind, watch)| matches!(kind, Kind::Pod | Kind::Node) || !watch.has_synced);
        needed.find_map(|(_, watch)| watch.failure.clone())
    }

    /// Why nothing may be removed on the present view.
    pub fn stale_reason(&self) -> Option<String> {
        if let Some(failure) = self.0.values().find_map(|watch| watch.failure.clone()) {
            return Some(failure);
        }
        if let Some((kind, _)) = self.0.iter().find(|(_, watch)| watch.is_awaited()) {
            return Some(format!("the watch of {} has not synced", kind.api().plural));
        }
        // A drain lists its node's pods for itself, but a volume that cannot be read might be on any node.
        let volume = self.0.get(&Kind::PersistentVolume)?.unreadable.first()?;
        Some(format!("PersistentVolume {volume} cannot be read"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_cluster::live::ApiError;

    fn failed(status: u16) -> WatchEvent {
        WatchEvent::Failed(ApiError { action: "watch".into(), cause: status.to_string(), status: Some(status) })
    }

    #[test]
    fn an_optional_kind_counts_only_while_it_is_allowed() {
        let mut health = WatchHealth::new(&[Kind::Service]);
        for (event, can_plan, is_stale) in [
            (failed(500), false, true),
            (failed(403), true, false),
            (failed(500), true, false),
            (WatchEvent::Current, true, false),
            (failed(500), true, true),
            (failed(403), true, false),
            (WatchEvent::Current, true, false),
            (failed(404), true, false),
        ] {
            health.note(Kind::Service, &event);
            assert_eq!((health.can_plan(), health.stale_reason().is_some()), (can_plan, is_stale), "{event:?}");
        }
    }
}
