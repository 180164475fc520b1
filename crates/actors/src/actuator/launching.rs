//! Carries out a plan's scale-ups.

use super::{CloudActuator, FencedCloud};
use crate::actuation::{ActuationEvent, ScaleUpFailure};
use crate::state::store_now;
use crate::tracker::{IncreaseRequest, launch_span};
use actix::prelude::*;
use bellows_cloud::{CloudError, LaunchResult};
use bellows_model::{Hold, NodeGroupSpec, ScaleUp, Snapshot};
use bellows_plan::{LaunchLimits, OpenBatch, StartedLaunch, StartupTimeout, admit_launches};
use tracing::Instrument;

#[derive(Message)]
#[rtype("ScaleUpApplied")]
pub(crate) struct ApplyScaleUp {
    pub scale_ups: Vec<ScaleUp>,
    pub snapshot: Snapshot,
    pub batch: Option<OpenBatch>,
    /// The round's span, so that the log of a launch names the round that planned it.
    pub span: tracing::Span,
}

#[derive(Default, MessageResponse)]
pub(crate) struct ScaleUpApplied {
    /// Empty in a dry run.
    pub started: Vec<StartedLaunch>,
    pub holds: Vec<Hold>,
}

impl Handler<ApplyScaleUp> for CloudActuator {
    type Result = ScaleUpApplied;

    fn handle(&mut self, message: ApplyScaleUp, ctx: &mut Context<Self>) -> ScaleUpApplied {
        let ApplyScaleUp { scale_ups, snapshot, batch, span } = message;
        let _entered = span.enter();
        let limits = LaunchLimits {
            max_nodes: Some(self.runtime.settings.growth.max_nodes_per_scale_up),
            batch,
            throttled_until: self.published.as_ref().map(|view| view.throttled_until.clone()).unwrap_or_default(),
        };
        let admission = admit_launches(&scale_ups, &snapshot, &limits);
        let mut applied = ScaleUpApplied { started: Vec::new(), holds: admission.holds };
        if self.api.is_none() || self.polling.failure.is_some() {
            return applied;
        }
        for (scale_up, positions) in scale_ups.iter().zip(admission.admitted) {
            let Some(request) = self.tracker.reserve(scale_up, &positions, self.runtime.now()) else { continue };
            let mut pods = Vec::new();
            for (&launch, position) in request.launches.iter().zip(positions) {
                let keys = scale_up.nodes[position].pods.clone();
                pods.extend(keys.iter().filter_map(|key| snapshot.unbound_pods.get(key)).cloned());
                applied.started.push(StartedLaunch {
                    launch,
                    group: request.group.clone(),
                    node_index: position,
                    pods: keys,
                });
            }
            let span = launch_span(request.launches[0]);
            let (group, from, to) = (request.group.clone(), request.from, request.from + request.launches.len() as u32);
            let last_launch = request.launches[request.launches.len() - 1];
            span.in_scope(|| tracing::info!(?group, from, to, pods = pods.len(), %last_launch, "scaling up a group"));
            self.peers.reporter.do_send(ActuationEvent::ScaleUpRequested {
                group,
                from,
                to,
                max: request.max_size,
                pods,
            });
            self.send_increase(request, scale_up.create.clone(), span, ctx);
        }
        if !applied.started.is_empty() {
            self.publish();
        }
        applied
    }
}

impl CloudActuator {
    fn send_increase(
        &mut self,
        request: IncreaseRequest,
        group_to_create: Option<NodeGroupSpec>,
        span: tracing::Span,
        ctx: &mut Context<Self>,
    ) {
        let cloud = self.cloud();
        let reporter = self.peers.reporter.clone();
        let state_writer = self.peers.state_writer.clone();
        let sent = request.clone();
        let call = async move {
            // If this leader dies during the call, the next has to know of launches that the cloud does not show yet.
            store_now(&state_writer).await;
            let results = increase(&cloud, &sent, group_to_create, &reporter).await;
            results.unwrap_or_else(|error| vec![LaunchResult::Failed(error.into()); sent.launches.len()])
        };
        let done = self.change_group(request.group.clone(), call.instrument(span.clone()), move |this, results| {
            span.in_scope(|| this.tracker.record_results(&request, results, this.runtime.now()));
        });
        ctx.spawn(done);
    }
}

async fn increase(
    cloud: &FencedCloud,
    request: &IncreaseRequest,
    group_to_create: Option<NodeGroupSpec>,
    reporter: &Recipient<ActuationEvent>,
) -> Result<Vec<LaunchResult>, CloudError> {
    if let Some(spec) = group_to_create {
        tracing::info!(group = ?request.group, machine_type = ?spec.machine_type, "creating a group");
        // Whatever became of the group, no instance has been asked for yet.
        cloud.call(cloud.provider.create_group(&spec)).await.map_err(|error| CloudError::Refused(error.to_string()))?;
        reporter.do_send(ActuationEvent::GroupCreated);
    }
    let delta = request.launches.len() as u32;
    cloud.call(async { Ok(cloud.provider.increase_size(&request.group, delta, &request.zones).await) }).await
}

/// A node registered, and had not started by `--max-node-startup-time`.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct NodeStartupTimedOut(pub StartupTimeout);

impl Handler<NodeStartupTimedOut> for CloudActuator {
    type Result = ();

    fn handle(&mut self, NodeStartupTimedOut(timeout): NodeStartupTimedOut, _: &mut Context<Self>) {
        self.tracker.back_off(&timeout.group, ScaleUpFailure::TimedOut, &timeout.cause, self.runtime.now());
        self.publish();
    }
}
