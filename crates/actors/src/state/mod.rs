//! The actor that collects the other actors' state and writes it to the status ConfigMap.

mod config_map;
mod persisted;

pub(crate) use config_map::ConfigMapStore;
pub(crate) use persisted::{DisruptionsState, PersistedState};

use crate::messages::stop_when_leadership_is_lost;
use crate::tracker::TrackerState;
use actix::prelude::*;
use bellows_model::{Str, Timestamp};
use bellows_plan::PlannerState;
use std::collections::BTreeMap;
use std::time::Duration;

/// Spares the API server while much is changing. Only [`store_now`] writes sooner.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// How long an action waits for the state to be stored before it goes ahead anyway. A ConfigMap that
/// cannot be written must not stop all scaling, and the next leader can also go by the taints and the cloud.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
/// Allows a few attempts within that time, so that one lost call does not lose the record of an action.
const STORE_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct StateWriter {
    /// `None` keeps everything in memory.
    store: Option<ConfigMapStore>,
    state: PersistedState,
    status: Option<String>,
    /// What the ConfigMap is known to hold.
    written: Option<Contents>,
    /// Whether anything has been received since the last write that worked.
    may_have_changed: bool,
    /// Set while a write is due, and for a while after one.
    is_pacing: bool,
    pacing_timer: Option<SpawnHandle>,
    /// Set from a write that had to leave something out until one that did not, so that this is logged once.
    is_overflowing: bool,
}

#[derive(Clone, PartialEq)]
struct Contents {
    state: String,
    status: Option<String>,
}

impl Actor for StateWriter {
    type Context = Context<Self>;
}

stop_when_leadership_is_lost!(StateWriter);

impl StateWriter {
    pub fn new(store: Option<ConfigMapStore>, state: PersistedState) -> Self {
        Self {
            store: store.filter(|store| store.is_writable),
            state,
            status: None,
            written: None,
            may_have_changed: false,
            is_pacing: false,
            pacing_timer: None,
            is_overflowing: false,
        }
    }

    fn write_soon(&mut self, ctx: &mut Context<Self>) {
        if self.may_have_changed && !self.is_pacing {
            self.is_pacing = true;
            ctx.notify(Flush);
        }
    }

    /// `None` if the ConfigMap has them already.
    fn unwritten_contents(&mut self) -> Option<Contents> {
        if !std::mem::take(&mut self.may_have_changed) {
            return None;
        }
        let encoded = self.state.encode();
        if !encoded.dropped.is_empty() && !self.is_overflowing {
            tracing::warn!(dropped = ?encoded.dropped, "the state is too large for its ConfigMap, so part of it is not stored");
        }
        self.is_overflowing = !encoded.dropped.is_empty();
        let contents = Contents { state: encoded.json, status: self.status.clone() };
        (self.written.as_ref() != Some(&contents)).then_some(contents)
    }
}

/// One actor's part of what is stored.
#[derive(Message)]
#[rtype("()")]
pub(crate) enum Persist {
    Planner(Box<PlannerState>),
    Tracker(TrackerState),
    Disruptions(DisruptionsState),
    Unneeded(BTreeMap<Str, Timestamp>),
    Status(String),
}

impl Handler<Persist> for StateWriter {
    type Result = ();

    fn handle(&mut self, part: Persist, ctx: &mut Context<Self>) {
        if self.store.is_none() {
            return;
        }
        match part {
            Persist::Planner(planner) => self.state.planner = *planner,
            Persist::Tracker(tracker) => self.state.tracker = tracker,
            Persist::Disruptions(disruptions) => self.state.disruptions = disruptions,
            Persist::Unneeded(unneeded) => self.state.unneeded = unneeded,
            Persist::Status(status) => self.status = Some(status),
        }
        self.may_have_changed = true;
        self.write_soon(ctx);
    }
}

/// Answered once all that was sent before it has been written, or could not be. The answer says which.
#[derive(Message)]
#[rtype("bool")]
pub(crate) struct Flush;

impl Handler<Flush> for StateWriter {
    /// Atomic, so that an older state can never be written over a newer one.
    type Result = AtomicResponse<Self, bool>;

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) -> Self::Result {
        let work = self.store.clone().zip(self.unwritten_contents());
        let save = async move {
            let (store, contents) = work?;
            Some(store.save(&contents.state, contents.status.as_deref()).await.map(|()| contents))
        };
        AtomicResponse::new(Box::pin(save.into_actor(self).map(|result, this, ctx| {
            let mut pause = BETWEEN_WRITES;
            match result {
                None => {}
                Some(Ok(contents)) => this.written = Some(contents),
                Some(Err(error)) => {
                    tracing::warn!(cause = ?error.to_string(), "the status and state are not stored yet");
                    this.written = None;
                    this.may_have_changed = true;
                    pause = RETRY;
                }
            }
            this.is_pacing = true;
            let timer = ctx.run_later(pause, |this, ctx| {
                this.is_pacing = false;
                this.write_soon(ctx);
            });
            if let Some(earlier) = this.pacing_timer.replace(timer) {
                ctx.cancel_future(earlier);
            }
            !this.may_have_changed
        })))
    }
}

/// Waits briefly until all that was sent to the writer has been stored.
pub(crate) async fn store_now(writer: &Addr<StateWriter>) {
    let store = async {
        // A writer that has stopped will store nothing more.
        while !writer.send(Flush).await.unwrap_or(true) {
            tokio::time::sleep(STORE_RETRY).await;
        }
    };
    // The writer logs a failure itself, and the caller goes ahead either way.
    let _ = tokio::time::timeout(STORE_TIMEOUT, store).await;
}
