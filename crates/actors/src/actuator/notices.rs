//! Receives the cloud's interruption notices, and reads the power states that they and the out-of-service taint call for.

use super::CloudActuator;
use crate::actuation::{ActuationEvent, OptionalCall};
use crate::cache::RoundWanted;
use crate::state::store_now;
use actix::prelude::*;
use bellows_cloud::CloudError;
use bellows_model::{PowerState, Str};
use std::collections::BTreeMap;
use std::time::Duration;

/// Short against the two minutes of a Spot warning, and long enough that a queue which may not be read costs few calls.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(5);

impl CloudActuator {
    /// Goes on for as long as this replica acts. A dry run takes no notices, since the acting replica would then miss them.
    pub(super) fn receive_notices(&mut self, ctx: &mut Context<Self>) {
        if self.api.is_none() || !self.runtime.settings.planning.maintenance.handles_interruptions {
            return;
        }
        let cloud = self.cloud();
        let received = async move { cloud.call(cloud.provider.interruption_notices()).await };
        ctx.spawn(received.into_actor(self).map(|result, this, ctx| {
            let Some(notices) = this.record_optional_call(OptionalCall::ReceiveNotices, result) else {
                ctx.run_later(RETRY_AFTER_FAILURE, Self::receive_notices);
                return;
            };
            if !this.tracker.record_notices(notices, this.runtime.now()) {
                return this.receive_notices(ctx);
            }
            this.publish();
            this.peers.cache.do_send(RoundWanted { at_once: true });
            this.refresh_inventory(ctx);
            // The next call acknowledges these notices, so the next leader has to find them in the stored state.
            let state_writer = this.peers.state_writer.clone();
            let stored = async move { store_now(&state_writer).await };
            ctx.spawn(stored.into_actor(this).map(|(), this, ctx| this.receive_notices(ctx)));
        }));
    }

    /// A message alone is no reason to drain a node: an instance that was stopping may be running again.
    pub(super) fn check_state_changes(&mut self, ctx: &mut Context<Self>) {
        let changes = self.tracker.unchecked_state_changes(self.runtime.now());
        if changes.is_empty() || self.api.is_none() || std::mem::replace(&mut self.is_checking_state_changes, true) {
            return;
        }
        let instances = changes.iter().map(|change| change.notice.instance.clone()).collect();
        ctx.spawn(self.read_power_states(instances).map(move |states, this, _| {
            this.is_checking_state_changes = false;
            let Some(states) = states else { return };
            for change in changes {
                let state = states.get(&change.notice.instance).copied();
                this.tracker.record_power_state(change, state, this.runtime.now());
            }
            this.publish();
        }));
    }

    fn read_power_states(&self, instances: Vec<Str>) -> ResponseActFuture<Self, Option<BTreeMap<Str, PowerState>>> {
        let cloud = self.cloud();
        let read = async move { cloud.call(cloud.provider.power_states(&instances)).await };
        Box::pin(
            read.into_actor(self)
                .map(|result, this, _| this.record_optional_call(OptionalCall::ReadPowerStates, result)),
        )
    }

    pub(super) fn record_optional_call<T>(&mut self, call: OptionalCall, result: Result<T, CloudError>) -> Option<T> {
        // The first cause is kept, since a plan whose warning changed would be logged again.
        let has_changed = match &result {
            Ok(_) => self.failing_calls.remove(&call).is_some(),
            Err(error) => {
                self.peers.reporter.do_send(ActuationEvent::OptionalCallFailed(call));
                let is_new = !self.failing_calls.contains_key(&call);
                self.failing_calls.entry(call).or_insert_with(|| error.to_string());
                is_new
            }
        };
        if has_changed {
            self.publish();
        }
        result.ok()
    }
}

/// Asks the cloud about instances, each given by its Node's `spec.providerID`. The answer is `None` if it cannot say.
#[derive(Message)]
#[rtype("Option<BTreeMap<Str, PowerState>>")]
pub(crate) struct ReadPowerStates(pub Vec<Str>);

impl Handler<ReadPowerStates> for CloudActuator {
    type Result = ResponseActFuture<Self, Option<BTreeMap<Str, PowerState>>>;

    fn handle(&mut self, ReadPowerStates(instances): ReadPowerStates, _: &mut Context<Self>) -> Self::Result {
        self.read_power_states(instances)
    }
}
