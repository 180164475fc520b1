//! The actor that writes the statuses of ProvisioningRequests and CapacityBuffers.
//!
//! It decides nothing. Each plan says which statuses are not as they should be, so a write that is lost is asked for again.

use crate::actuation::{ActuationEvent, ObjectRef};
use crate::messages::stop_when_leadership_is_lost;
use actix::prelude::*;
use bellows_cluster::live::{ApiError, ClusterApi, StatusWrite};
use bellows_model::{Kind, StatusCondition, StatusUpdate};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

pub(crate) struct StatusWriter {
    /// `None` in a dry run.
    api: Option<Arc<dyn ClusterApi>>,
    reporter: Recipient<ActuationEvent>,
    /// What is left of the latest plan's updates.
    queue: VecDeque<StatusUpdate>,
    is_writing: bool,
    /// The kinds whose last write failed, so that a run of failures is logged once.
    failing: BTreeSet<Kind>,
}

/// A plan's updates, which take the place of any earlier plan's.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct WriteStatuses(pub Vec<StatusUpdate>);

impl Actor for StatusWriter {
    type Context = Context<Self>;
}

stop_when_leadership_is_lost!(StatusWriter);

impl Handler<WriteStatuses> for StatusWriter {
    type Result = ();

    fn handle(&mut self, WriteStatuses(updates): WriteStatuses, ctx: &mut Context<Self>) {
        self.queue = updates.into();
        self.write_next(ctx);
    }
}

impl StatusWriter {
    pub fn new(api: Option<Arc<dyn ClusterApi>>, reporter: Recipient<ActuationEvent>) -> Self {
        Self { api, reporter, queue: VecDeque::new(), is_writing: false, failing: BTreeSet::new() }
    }

    fn write_next(&mut self, ctx: &mut Context<Self>) {
        if self.is_writing {
            return;
        }
        let (Some(api), Some(update)) = (self.api.clone(), self.queue.pop_front()) else { return };
        self.is_writing = true;
        let written = async move { (api.write_status(&update).await, update) };
        ctx.spawn(written.into_actor(self).map(|(result, update), this, ctx| {
            match result {
                Ok(StatusWrite::Written) => this.note_written(&update),
                Ok(StatusWrite::Outdated) => {}
                Err(error) => this.note_failure(update, &error),
            }
            this.is_writing = false;
            this.write_next(ctx);
        }));
    }

    fn note_written(&mut self, update: &StatusUpdate) {
        self.failing.remove(&update.kind);
        let describe =
            |condition: &StatusCondition| format!("{}={} ({})", condition.name, condition.status, condition.reason);
        let conditions: Vec<String> = update.conditions.iter().map(describe).collect();
        tracing::info!(kind = ?update.kind, object = ?update.key.to_string(), conditions = ?conditions.join(", "), "wrote a status");
    }

    fn note_failure(&mut self, update: StatusUpdate, error: &ApiError) {
        let cause = error.to_string();
        if self.failing.insert(update.kind) {
            tracing::warn!(?cause, "a status cannot be written");
        }
        if error.status == Some(403) {
            // The role would refuse the others too.
            self.queue.retain(|other| other.kind != update.kind);
        }
        let object = ObjectRef { kind: update.kind, key: update.key, uid: update.version.uid };
        self.reporter.do_send(ActuationEvent::StatusNotWritten { object, cause });
    }
}
