//! The only actor that calls the cloud. It takes inventories and notices, launches instances and deletes them.

mod cleanup;
mod deleting;
mod hooks;
mod inventory;
mod launching;
mod notices;

pub(crate) use cleanup::DeleteGroups;
pub(crate) use deleting::{DeleteInstance, FinalCheck};
pub(crate) use launching::{ApplyScaleUp, LaunchReplacement, NodeStartupTimedOut, ScaleUpApplied};
pub(crate) use notices::ReadPowerStates;

use crate::Mode;
use crate::actuation::{ActuationEvent, OptionalCall};
use crate::cache::{ClusterCache, RoundWanted};
use crate::lease::LeaseGuard;
use crate::messages::{CloudView, stop_when_leadership_is_lost};
use crate::runtime::Runtime;
use crate::state::{Persist, StateWriter};
use crate::tracker::{NodeGroupTracker, TrackerState};
use actix::prelude::*;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_cluster::live::ClusterApi;
use bellows_model::{LaunchId, Str};
use inventory::InventoryPolling;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct ActuatorPeers {
    pub provider: Arc<dyn CloudProvider>,
    pub lease: LeaseGuard,
    pub cache: Addr<ClusterCache>,
    pub reporter: Recipient<ActuationEvent>,
    pub state_writer: Addr<StateWriter>,
}

pub(crate) struct CloudActuator {
    runtime: Runtime,
    peers: ActuatorPeers,
    /// `None` in a dry run, and once shutting down. Nothing in the cloud is changed without it.
    api: Option<Arc<dyn ClusterApi>>,
    tracker: NodeGroupTracker,
    polling: InventoryPolling,
    /// Instances that never registered and that the cloud was asked to delete. Each is reported once that shows.
    unregistered_deletions: BTreeSet<Str>,
    last_replacement_launch: LaunchId,
    /// Each with the cause of its first failure in a row.
    failing_calls: BTreeMap<OptionalCall, String>,
    is_checking_state_changes: bool,
    /// The instances whose lifecycle hooks are being completed without a drain.
    hooks_in_flight: BTreeSet<Str>,
    /// What the last round was asked for with. A change calls for another.
    published: Option<Arc<CloudView>>,
}

impl Actor for CloudActuator {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.refresh_inventory(ctx);
    }
}

stop_when_leadership_is_lost!(CloudActuator);

impl CloudActuator {
    pub fn new(runtime: Runtime, peers: ActuatorPeers, api: Option<Arc<dyn ClusterApi>>, stored: TrackerState) -> Self {
        let mut tracker =
            NodeGroupTracker::new(runtime.settings.growth.clone(), runtime.settings.planning.clone(), stored);
        tracker.has_other_autoscaler = runtime.settings.mode == Mode::DryRun;
        Self {
            tracker,
            polling: InventoryPolling::default(),
            unregistered_deletions: BTreeSet::new(),
            last_replacement_launch: LaunchId::default(),
            failing_calls: BTreeMap::new(),
            is_checking_state_changes: false,
            hooks_in_flight: BTreeSet::new(),
            published: None,
            runtime,
            peers,
            api,
        }
    }

    /// Passes on whatever the tracker has learned. Call it after each change to the tracker.
    fn publish(&mut self) {
        let now = self.runtime.now();
        for event in self.tracker.take_events() {
            self.peers.reporter.do_send(event);
        }
        self.peers.state_writer.do_send(Persist::Tracker(self.tracker.to_stored(now)));
        let Some(view) = self.tracker.view(now) else { return };
        let mut view = CloudView { failure: self.polling.failure.clone(), ..view };
        for (call, cause) in &self.failing_calls {
            view.groups.terms.warnings.push(format!("{}: {cause}", call.consequence()));
        }
        if self.published.as_deref() != Some(&view) {
            self.peers.cache.do_send(RoundWanted { at_once: self.published.is_none() });
            self.published = Some(Arc::new(view));
        }
    }

    /// Runs a call that changes a group, lets `record` note its result, and reads the cloud again.
    fn change_group<T: 'static, R: 'static>(
        &mut self,
        group: Str,
        call: impl Future<Output = T> + 'static,
        record: impl FnOnce(&mut Self, T) -> R + 'static,
    ) -> ResponseActFuture<Self, R> {
        self.tracker.begin_call(&group);
        Box::pin(call.into_actor(self).map(move |result, this, ctx| {
            this.tracker.end_call(&group);
            let recorded = record(this, result);
            this.publish();
            this.refresh_inventory(ctx);
            recorded
        }))
    }

    fn cloud(&self) -> FencedCloud {
        FencedCloud { provider: self.peers.provider.clone(), lease: self.peers.lease.clone() }
    }
}

/// The provider, for as long as the Lease is held.
struct FencedCloud {
    provider: Arc<dyn CloudProvider>,
    lease: LeaseGuard,
}

impl FencedCloud {
    /// A call that outlasts the provider's deadline is abandoned, with an unknown outcome.
    async fn call<T>(&self, call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
        if !self.lease.is_held() {
            return Err(CloudError::Refused(LeaseGuard::LOST.into()));
        }
        let deadline = self.provider.deadline();
        tokio::time::timeout(deadline, call).await.unwrap_or_else(|_| Err(no_answer_within(deadline)))
    }
}

fn no_answer_within(deadline: Duration) -> CloudError {
    CloudError::Unknown(format!("no answer within {}s", deadline.as_secs()))
}

/// `None` until the provider has answered once.
#[derive(Message)]
#[rtype("Option<Arc<CloudView>>")]
pub(crate) struct GetCloudView;

impl Handler<GetCloudView> for CloudActuator {
    type Result = Option<Arc<CloudView>>;

    fn handle(&mut self, _: GetCloudView, _: &mut Context<Self>) -> Self::Result {
        self.published.clone()
    }
}

/// Start no more changes. The answer says whether a call that changes the cloud is still in flight.
#[derive(Message)]
#[rtype("bool")]
pub(crate) struct StopChangingCloud;

impl Handler<StopChangingCloud> for CloudActuator {
    type Result = bool;

    fn handle(&mut self, _: StopChangingCloud, _: &mut Context<Self>) -> bool {
        self.api = None;
        self.tracker.has_calls_in_flight()
    }
}
