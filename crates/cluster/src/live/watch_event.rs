//! What a watch reports to the cache that it feeds.

use super::ApiError;
use bellows_decode::{Identity, decode_first};
use bellows_model::{Kind, Object, ObjectKey, Store};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

/// One report about one kind of object. It survives a round trip through serde, so a stream can be recorded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WatchEvent {
    /// An object was added or modified.
    Applied(ObjectKey, #[serde(with = "with_pod_shape")] Box<Object>),
    /// An object was deleted, or is not one that Bellows keeps.
    Deleted(ObjectKey),
    /// An object exists that could not be decoded, and why.
    Unreadable(ObjectKey, String),
    /// A list is complete, and these are all the objects that exist. Lists report no deletions.
    Listed(FxHashSet<ObjectKey>),
    /// Every change up to this resource version has been delivered.
    Progress(String),
    /// The watch is in sync with the API server from now on.
    Current,
    /// The watch is failing, so what it has delivered may be stale until the next `Current`.
    Failed(ApiError),
}

impl WatchEvent {
    pub fn apply_to(self, kind: Kind, store: &mut Store) {
        match self {
            Self::Applied(_, object) => store.apply(*object),
            Self::Deleted(key) => store.remove(kind, &key),
            Self::Listed(existing) => store.retain(kind, |key| existing.contains(key)),
            Self::Failed(error) if error.makes_unavailable(kind) => store.apply(Object::Unavailable(kind)),
            Self::Unreadable(..) | Self::Progress(_) | Self::Current | Self::Failed(_) => {}
        }
    }
}

/// An object that exists, and the event that reports it.
pub(super) struct ObjectEvent {
    pub identity: Identity,
    pub event: WatchEvent,
}

/// `None` if not even the object's metadata can be read, since there is then no key to report it under.
pub(super) fn read_object(kind: Kind, json: &[u8]) -> Option<ObjectEvent> {
    match decode_first(kind, json) {
        Ok(decoded) => {
            let key = decoded.identity.key.clone();
            let event = match decoded.object {
                Some(object) => WatchEvent::Applied(key, Box::new(object)),
                None => WatchEvent::Deleted(key),
            };
            Some(ObjectEvent { identity: decoded.identity, event })
        }
        Err(error) => {
            let identity = Identity::of(kind, json)?;
            let event = WatchEvent::Unreadable(identity.key.clone(), error.to_string());
            Some(ObjectEvent { identity, event })
        }
    }
}

/// A pod's own JSON leaves out its shape, because a saved snapshot stores each shape once for many pods.
/// An event has to stand alone, so here the shape is written next to the object.
mod with_pod_shape {
    use bellows_model::{Object, PodShape};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::sync::Arc;

    #[derive(Serialize, Deserialize)]
    struct ObjectAndShape<O> {
        object: O,
        #[serde(skip_serializing_if = "Option::is_none")]
        shape: Option<Arc<PodShape>>,
    }

    pub fn serialize<S: Serializer>(object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
        let shape = match object {
            Object::Pod(pod) => Some(pod.shape.clone()),
            Object::DaemonSet(daemon_set) => Some(daemon_set.pod.shape.clone()),
            _ => None,
        };
        ObjectAndShape { object, shape }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<Object>, D::Error> {
        let ObjectAndShape { mut object, shape } = ObjectAndShape::<Box<Object>>::deserialize(deserializer)?;
        let pod = match &mut *object {
            Object::Pod(pod) => pod,
            Object::DaemonSet(daemon_set) => &mut daemon_set.pod,
            _ => return Ok(object),
        };
        pod.shape = shape.ok_or_else(|| D::Error::missing_field("shape"))?;
        Ok(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_event_survives_a_round_trip_through_json() {
        let metadata = json!({"name": "web", "namespace": "shop", "labels": {"app": "web"}});
        let pod_spec = json!({"priority": 7, "containers": [{"resources": {"requests": {"cpu": "250m"}}}]});
        let objects = [
            (Kind::Pod, json!({"metadata": metadata, "spec": pod_spec})),
            (Kind::DaemonSet, json!({"metadata": metadata, "spec": {"template": {"spec": pod_spec}}})),
            (
                Kind::PersistentVolume,
                json!({"metadata": metadata, "spec": {"awsElasticBlockStore": {"volumeID": "v"}}}),
            ),
            (Kind::Job, json!({"metadata": metadata})),
        ];
        let mut events = Vec::new();
        for (kind, json) in objects {
            let event = read_object(kind, json.to_string().as_bytes()).unwrap().event;
            assert!(matches!(event, WatchEvent::Applied(..)), "{event:?}");
            events.push(event);
        }
        let key = ObjectKey::new("shop", "web");
        events.extend([
            WatchEvent::Deleted(ObjectKey::global("node-1")),
            WatchEvent::Unreadable(key.clone(), "spec: expected a mapping".into()),
            WatchEvent::Listed([key].into_iter().collect()),
            WatchEvent::Progress("42".into()),
            WatchEvent::Current,
            WatchEvent::Failed(ApiError { action: "watch pods".into(), cause: "too old".into(), status: Some(410) }),
        ]);

        let restored: Vec<WatchEvent> = serde_json::from_str(&serde_json::to_string(&events).unwrap()).unwrap();
        assert_eq!(format!("{restored:?}"), format!("{events:?}"));
    }
}
