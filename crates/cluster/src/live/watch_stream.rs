//! One watch request, read as batches of decoded events.

use super::requests::{Failure, open};
use super::watch_event::read_object;
use super::{ApiError, ListScope, WatchEvent};
use bellows_decode::Identity;
use bellows_model::{Kind, Str};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::Client;
use kube::api::WatchParams;
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::io;
use std::time::Duration;

/// Events that have already arrived are delivered together, up to this many, so that a burst costs few messages.
const MAX_BATCH: usize = 512;

/// How long a watch request may last.
#[derive(Clone, Copy)]
pub(super) struct WatchTimeouts {
    /// The request's `timeoutSeconds`, after which the server ends it.
    pub server_seconds: u32,
    /// How late the response's headers, or its end, may be before the connection counts as dead.
    pub slack: Duration,
}

impl WatchTimeouts {
    /// A watch that is still open after this long is on a dead connection.
    pub fn total(self) -> Duration {
        Duration::from_secs(self.server_seconds.into()) + self.slack
    }
}

pub(super) struct WatchStream {
    kind: Kind,
    action: String,
    lines: BoxStream<'static, Vec<io::Result<String>>>,
}

/// Consecutive events of a watch.
#[derive(Default)]
pub(super) struct Batch {
    pub events: Vec<WatchEvent>,
    /// The resource version of the last event or bookmark that had one.
    pub version: Option<Str>,
    /// Set if the watch failed after `events`, which are valid all the same.
    pub error: Option<StreamError>,
}

pub(super) enum StreamError {
    /// The connection broke. Another watch can resume from the last resource version.
    Broken(ApiError),
    /// The server sent an `ERROR` event, most often a 410 for history that it no longer has. Only a list recovers.
    Rejected(ApiError),
}

#[derive(Deserialize)]
struct RawEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl WatchStream {
    /// Starts to watch for the changes after `version`, with bookmarks.
    pub async fn open(
        client: &Client,
        scope: &ListScope,
        version: &str,
        timeouts: WatchTimeouts,
    ) -> Result<Self, Failure> {
        let action = scope.action("watch");
        let params = WatchParams {
            field_selector: scope.field_selector(),
            timeout: Some(timeouts.server_seconds),
            bookmarks: true,
            ..WatchParams::default()
        };
        let body = open(client, &action, scope.collection().watch(&params, version), timeouts.slack).await?;
        let lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines();
        Ok(Self { kind: scope.kind, action, lines: lines.ready_chunks(MAX_BATCH).boxed() })
    }

    /// `None` once the server has ended the watch. Dropping the future loses no event.
    pub async fn next_batch(&mut self) -> Option<Batch> {
        let lines = self.lines.next().await?;
        let mut batch = Batch { events: Vec::with_capacity(lines.len()), ..Batch::default() };
        for line in lines {
            if let Err(error) = self.read_line(line, &mut batch) {
                batch.error = Some(error);
                break;
            }
        }
        Some(batch)
    }

    fn read_line(&self, line: io::Result<String>, batch: &mut Batch) -> Result<(), StreamError> {
        let broken = |cause: &str| StreamError::Broken(ApiError::without_status(&self.action, cause));
        let line = line.map_err(|error| broken(&error.to_string()))?;
        let raw: RawEvent = serde_json::from_str(&line).map_err(|_| broken("an event was cut off"))?;
        let json = raw.object.get().as_bytes();
        let version = match raw.r#type {
            "ADDED" | "MODIFIED" => {
                let Some(object) = read_object(self.kind, json) else { return Ok(()) };
                batch.events.push(object.event);
                object.identity.version
            }
            "DELETED" => {
                let Some(identity) = Identity::of(self.kind, json) else { return Ok(()) };
                batch.events.push(WatchEvent::Deleted(identity.key));
                identity.version
            }
            "BOOKMARK" => {
                let Some(identity) = Identity::of(self.kind, json) else { return Ok(()) };
                identity.version
            }
            _ => {
                let status = serde_json::from_slice::<Status>(json).unwrap_or_default();
                let error = ApiError { action: self.action.clone(), cause: status.message, status: Some(status.code) };
                return Err(StreamError::Rejected(error));
            }
        };
        if !version.is_empty() {
            batch.version = Some(version);
        }
        Ok(())
    }
}
