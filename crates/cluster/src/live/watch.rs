//! Lists and then watches one kind for ever, as a client-go reflector does, and reports whether it is in sync.

use super::list::EventList;
use super::requests::CALL_TIMEOUT;
use super::watch_stream::{Batch, StreamError, WatchStream, WatchTimeouts};
use super::{ApiError, ListScope, WatchEvent};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use kube::Client;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// A dead connection shows only when the watch fails to end on time, so watches are kept short. With the slack it
/// shows within 40s. client-go takes up to 45s, by HTTP/2 pings, which kube does not have.
const TIMEOUTS: WatchTimeouts = WatchTimeouts { server_seconds: 25, slack: CALL_TIMEOUT };

/// After a failure, how long a resumed watch gets to replay what it missed before it counts as in sync.
/// The server does not mark the end of the replay.
const CATCH_UP: Duration = Duration::from_secs(1);

/// A watch that lasts this long has worked, and resets the backoff. One that the server ends sooner counts as a
/// failure, since reopening it at once would be a busy loop.
const MIN_HEALTHY_DURATION: Duration = Duration::from_secs(1);

/// Jitter up to doubles a delay, so a watch is back within 10s of the end of an outage.
const MAX_BACKOFF: Duration = Duration::from_secs(5);

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(MAX_BACKOFF)
    .without_max_times()
    .with_jitter();

/// An optional kind may never be served or allowed, and each refusal is a line in the audit log. client-go waits as long.
const DENIED_BACKOFF: ExponentialBuilder = BACKOFF.with_max_delay(Duration::from_secs(30));

/// Runs until `deliver` returns false. Reading waits for each delivery, which bounds memory.
///
/// Each list, and each later batch of events or bookmark, ends with a [`WatchEvent::Progress`].
pub async fn watch(client: Client, scope: ListScope, deliver: impl AsyncFn(Vec<WatchEvent>) -> bool) {
    let mut watcher = Watcher {
        client,
        scope,
        deliver,
        version: None,
        is_current: false,
        backoff: BACKOFF.build(),
        denied_backoff: DENIED_BACKOFF.build(),
    };
    loop {
        let outcome = match watcher.list_and_watch().await {
            Err(Stop::Failed(error)) => watcher.report_and_back_off(error).await,
            outcome => outcome,
        };
        if let Err(Stop::ReceiverClosed) = outcome {
            return;
        }
    }
}

enum Stop {
    ReceiverClosed,
    Failed(ApiError),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

/// Invariants: every change up to `version` has been delivered, and `is_current` is true from a delivered
/// [`WatchEvent::Current`] until the next [`WatchEvent::Failed`].
struct Watcher<D> {
    client: Client,
    scope: ListScope,
    deliver: D,
    /// The resource version to resume from. `None` if a list has to come first.
    version: Option<String>,
    is_current: bool,
    backoff: ExponentialBackoff,
    denied_backoff: ExponentialBackoff,
}

impl<D: AsyncFn(Vec<WatchEvent>) -> bool> Watcher<D> {
    async fn send(&self, events: Vec<WatchEvent>) -> Result<(), Stop> {
        if events.is_empty() || (self.deliver)(events).await { Ok(()) } else { Err(Stop::ReceiverClosed) }
    }

    async fn report_and_back_off(&mut self, error: ApiError) -> Result<(), Stop> {
        // 410 Gone: the server no longer has the history to resume from.
        if error.status == Some(410) {
            self.version = None;
        }
        let is_unavailable = error.makes_unavailable(self.scope.kind);
        if is_unavailable {
            // The receiver drops the objects of a kind that is unavailable, so a list has to bring them back.
            self.version = None;
            if error.status == Some(404) && self.scope.try_next_version() {
                return Ok(());
            }
        }
        self.is_current = false;
        let delay = if is_unavailable { self.denied_backoff.next() } else { self.backoff.next() };
        self.send(vec![WatchEvent::Failed(error)]).await?;
        sleep(delay.unwrap_or(MAX_BACKOFF)).await;
        Ok(())
    }

    /// Makes one watch request, after a list if there is no version to resume from.
    async fn list_and_watch(&mut self) -> Result<(), Stop> {
        if let Some(version) = self.version.clone() {
            return self.watch_from(&version, CATCH_UP).await;
        }
        let mut list = EventList::start(&self.client, &self.scope).await?;
        while let Some(events) = list.next_page().await? {
            self.send(events).await?;
        }
        let version = list.version().to_owned();
        let last_events = list.finish();
        self.send(last_events).await?;
        self.version = Some(version.clone());
        self.watch_from(&version, Duration::ZERO).await
    }

    async fn watch_from(&mut self, version: &str, catch_up: Duration) -> Result<(), Stop> {
        let action = self.scope.action("watch");
        // This request is not retried, so that the receiver hears at once that it is no longer in sync.
        let mut stream =
            WatchStream::open(&self.client, &self.scope, version, TIMEOUTS).await.map_err(ApiError::from)?;
        let opened = Instant::now();
        loop {
            if !self.is_current && opened.elapsed() >= catch_up {
                self.is_current = true;
                self.send(vec![WatchEvent::Current]).await?;
            }
            let deadline = if self.is_current { opened + TIMEOUTS.total() } else { opened + catch_up };
            let next = timeout_at(deadline, stream.next_batch()).await;
            let has_worked = opened.elapsed() >= MIN_HEALTHY_DURATION;
            if has_worked {
                self.backoff = BACKOFF.build();
                self.denied_backoff = DENIED_BACKOFF.build();
            }
            match next {
                Ok(Some(batch)) => self.deliver_batch(batch).await?,
                Ok(None) if has_worked => return Ok(()),
                Ok(None) => return Err(ApiError::without_status(&action, "the server ended the watch at once").into()),
                Err(_) if self.is_current => {
                    return Err(ApiError::without_status(&action, "the connection has gone silent").into());
                }
                // The time to catch up is over.
                Err(_) => {}
            }
        }
    }

    async fn deliver_batch(&mut self, batch: Batch) -> Result<(), Stop> {
        let Batch { mut events, version, error } = batch;
        if let Some(version) = version {
            events.push(WatchEvent::Progress(version.to_string()));
            self.version = Some(version.into());
        }
        self.send(events).await?;
        match error {
            None => Ok(()),
            Some(StreamError::Broken(error)) => Err(error.into()),
            Some(StreamError::Rejected(error)) => {
                self.version = None;
                Err(error.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::mock_server::{MockServer, Reply, bookmark, claim, event, expired, summarize};
    use super::*;
    use bellows_model::Kind;
    use std::cell::RefCell;

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_is_noticed_within_45_seconds() {
        let server = MockServer::new([Reply::list(10, []), Reply::watch([]).then_silence()]);
        let started = Instant::now();
        let until_failed = async |events: Vec<WatchEvent>| summarize(&events) != ["Failed"];
        watch(server.client(), ListScope::all(Kind::Pod), until_failed).await;
        assert_eq!(started.elapsed().as_secs(), 40);
    }

    #[tokio::test(start_paused = true)]
    async fn an_optional_kind_that_is_denied_is_asked_for_ever_less_often() {
        let denials = (0..12).map(|_| Reply::status(403, "Forbidden"));
        let server = MockServer::new(denials.chain([Reply::list(10, []), Reply::watch([]).then_silence()]));
        let until_current = async |events: Vec<WatchEvent>| summarize(&events) != ["Current"];
        watch(server.client(), ListScope::all(Kind::LimitRange), until_current).await;
        let requests = server.requests();
        assert!(requests[1].at - requests[0].at < Duration::from_secs(1));
        assert!((30..=60).contains(&(requests[12].at - requests[11].at).as_secs()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_kind_that_is_not_served_is_tried_in_each_version_until_it_appears() {
        let not_served = (0..4).map(|_| Reply::status(404, "NotFound"));
        let server = MockServer::new(not_served.chain([Reply::list(10, []), Reply::watch([]).then_silence()]));
        let delivered = RefCell::new(Vec::new());
        let until_current = async |events: Vec<WatchEvent>| {
            delivered.borrow_mut().extend(summarize(&events));
            summarize(&events) != ["Current"]
        };
        watch(server.client(), ListScope::all(Kind::DeviceTaintRule), until_current).await;
        assert_eq!(delivered.into_inner(), ["Failed", "Listed 0", "Progress 10", "Current"]);
        let requests = server.requests();
        let versions: Vec<_> = requests.iter().map(|request| request.uri.split('/').nth(3).unwrap()).collect();
        assert_eq!(versions, ["v1", "v1beta2", "v1alpha3", "v1", "v1beta2", "v1beta2"]);
    }

    #[tokio::test(start_paused = true)]
    async fn progress_follows_the_events_that_it_covers() {
        let server = MockServer::new([
            Reply::list(10, [claim("a", 3)]),
            Reply::watch([event("ADDED", claim("b", 11)), event("DELETED", claim("a", 12))]),
            Reply::watch([bookmark(20)]),
            Reply::watch([event("MODIFIED", claim("b", 21)), expired()]),
            Reply::list(30, []),
        ]);
        let delivered = RefCell::new(Vec::new());
        let deliver = async |events: Vec<WatchEvent>| {
            delivered.borrow_mut().extend(summarize(&events));
            !delivered.borrow().contains(&"Progress 30".to_owned())
        };
        watch(server.client(), ListScope::all(Kind::PersistentVolumeClaim), deliver).await;

        // The mock server ends each watch at once, which counts as a failure.
        assert_eq!(
            delivered.into_inner().join(", "),
            "Applied a, Listed 1, Progress 10, Current, Applied b, Deleted a, Progress 12, Failed, \
             Progress 20, Failed, Applied b, Progress 21, Failed, Listed 0, Progress 30"
        );
        for (request, version) in server.requests()[1..4].iter().zip([10, 12, 20]) {
            assert!(request.uri.ends_with(&format!("resourceVersion={version}")), "{}", request.uri);
        }
    }
}
