//! The Kubernetes Events that Bellows posts.

use bellows_model::text::{digest, printable};
use bellows_model::{Kind, ObjectKey, Str, Timestamp};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

/// The API server refuses a longer message.
const MAX_MESSAGE_CHARS: usize = 1000;

/// How much of the object's name starts the Event's. A name has at most 253 characters, and a suffix follows.
const MAX_NAME_PREFIX_CHARS: usize = 200;

/// Upstream's name, which people's queries and alerts select on.
const SOURCE_COMPONENT: &str = "cluster-autoscaler";

/// An Event about the object that `kind`, `object` and `uid` identify.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: Kind,
    pub object: ObjectKey,
    pub uid: Str,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// The repeats of one [`Event`], which share one object in the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventSeries {
    /// When it was first posted.
    pub first: Timestamp,
    /// How often it has happened, the latest time included.
    pub count: i32,
}

impl EventSeries {
    pub fn starting(at: Timestamp) -> Self {
        Self { first: at, count: 1 }
    }
}

impl Event {
    /// The same for an Event and its repeats, and for no other.
    pub fn fingerprint(&self) -> String {
        digest(&(self.kind, &self.object, &self.uid, self.reason, &self.message))
    }

    /// The name of the object that holds the series.
    pub(super) fn name(&self, series: EventSeries) -> String {
        let prefix: String = self.object.name.chars().take(MAX_NAME_PREFIX_CHARS).collect();
        format!("{}.{}", prefix.trim_end_matches(['-', '.']), digest(&(self.fingerprint(), series.first)))
    }

    /// Events about cluster-scoped objects go in `default`.
    pub(super) fn namespace(&self) -> &str {
        if self.object.namespace.is_empty() { "default" } else { &self.object.namespace }
    }

    pub(super) fn to_api_object(&self, series: EventSeries, at: Timestamp) -> core::Event {
        let event_type = if self.is_warning { "Warning" } else { "Normal" };
        core::Event {
            metadata: ObjectMeta {
                name: Some(self.name(series)),
                namespace: Some(self.namespace().into()),
                ..ObjectMeta::default()
            },
            involved_object: core::ObjectReference {
                api_version: Some(self.kind.api_version()),
                kind: Some(self.kind.api().kind.into()),
                namespace: Some(self.object.namespace.to_string()),
                name: Some(self.object.name.to_string()),
                uid: Some(self.uid.to_string()),
                ..core::ObjectReference::default()
            },
            type_: Some(event_type.into()),
            reason: Some(self.reason.into()),
            message: Some(printable(&self.message).chars().take(MAX_MESSAGE_CHARS).collect()),
            source: Some(core::EventSource { component: Some(SOURCE_COMPONENT.into()), host: None }),
            first_timestamp: Some(Time(series.first)),
            last_timestamp: Some(Time(at)),
            count: Some(series.count),
            ..core::Event::default()
        }
    }
}
