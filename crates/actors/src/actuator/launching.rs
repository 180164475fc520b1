//! Carries out a plan's scale-ups, and launches the nodes of its replacements.

use super::{CloudActuator, FencedCloud};
use crate::Mode;
use crate::actuation::{ActuationEvent, ScaleUpFailure};
use crate::cache::RoundWanted;
use crate::state::store_now;
use crate::tracker::{IncreaseRequest, launch_span};
use actix::prelude::*;
use bellows_cloud::{CloudError, LaunchResult};
use bellows_model::{Hold, LaunchId, NewNode, NodeGroupSpec, Pod, ScaleUp, Snapshot, Str};
use bellows_plan::{LaunchLimits, NodeRequest, OpenBatch, StartedLaunch, StartupTimeout, admit_launches};
use std::collections::BTreeMap;
use std::sync::Arc;
use tracing::Instrument;

#[derive(Message)]
#[rtype("ScaleUpApplied")]
pub(crate) struct ApplyScaleUp {
    pub scale_ups: Vec<ScaleUp>,
    pub snapshot: Snapshot,
    pub batch: Option<OpenBatch>,
    /// The newest launch that the plan knew of.
    pub last_known_launch: LaunchId,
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
        let ApplyScaleUp { scale_ups, snapshot, batch, last_known_launch, span } = message;
        let _entered = span.enter();
        let limits = LaunchLimits {
            max_nodes: Some(self.runtime.settings.growth.max_nodes_per_scale_up),
            batch,
            throttled_until: self.published.as_ref().map(|view| view.throttled_until.clone()).unwrap_or_default(),
        };
        let admission = admit_launches(&scale_ups, &snapshot, &limits);
        let mut applied = ScaleUpApplied { started: Vec::new(), holds: admission.holds };
        if self.runtime.settings.mode == Mode::DryRun {
            self.expect_scale_up_by_other(&scale_ups, ctx);
        }
        if self.api.is_none() || self.polling.failure.is_some() {
            return applied;
        }
        if self.last_replacement_launch > last_known_launch && !scale_ups.is_empty() {
            // Together the two could pass the cluster's limits.
            self.peers.cache.do_send(RoundWanted { at_once: true });
            return applied;
        }
        let mut admitted = admission.admitted;
        self.withhold_sets_that_would_be_cut(&scale_ups, &mut admitted);
        for (scale_up, positions) in scale_ups.iter().zip(admitted) {
            let Some(request) = self.tracker.reserve(scale_up, &positions, self.runtime.now()) else { continue };
            let node_pods = positions.iter().map(|&position| scale_up.nodes[position].pods.as_slice());
            if let Some(event) = ActuationEvent::scale_up_reserved(&request.group, node_pods, &snapshot) {
                self.peers.reporter.do_send(event);
            }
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
            self.send_increase(request, pods, scale_up.create.clone(), ctx);
        }
        if !applied.started.is_empty() {
            self.publish();
        }
        applied
    }
}

/// Launches all of a replacement's nodes, and answers with a launch for each. `Err` says why it has launched none.
#[derive(Message)]
#[rtype("Result<Vec<LaunchId>, String>")]
pub(crate) struct LaunchReplacement {
    pub nodes: Vec<NodeRequest>,
    /// The newest launch that the plan knew of. A later one may have used up the cluster's limits.
    pub last_known_launch: LaunchId,
}

impl Handler<LaunchReplacement> for CloudActuator {
    type Result = Result<Vec<LaunchId>, String>;

    fn handle(&mut self, message: LaunchReplacement, ctx: &mut Context<Self>) -> Self::Result {
        if self.api.is_none() || self.polling.failure.is_some() {
            return Err("the cloud cannot be changed now".into());
        }
        if self.tracker.last_launch() != message.last_known_launch {
            return Err("other nodes have been launched since its plan was made".into());
        }
        let mut by_group: BTreeMap<&Str, Vec<usize>> = BTreeMap::new();
        for (position, node) in message.nodes.iter().enumerate() {
            by_group.entry(&node.group).or_default().push(position);
        }
        let scale_up = |(group, positions): (&&Str, &Vec<usize>)| {
            let node = |&position: &usize| NewNode { zone: message.nodes[position].zone.clone(), ..NewNode::default() };
            let nodes = positions.iter().map(node).collect();
            ScaleUp { node_group: (*group).clone(), delta: positions.len() as u32, nodes, create: None }
        };
        let scale_ups: Vec<ScaleUp> = by_group.iter().map(scale_up).collect();
        let requests = self.tracker.reserve_replacement(&scale_ups, self.runtime.now())?;

        let mut launches = vec![LaunchId::default(); message.nodes.len()];
        for (request, positions) in requests.into_iter().zip(by_group.into_values()) {
            for (position, &launch) in positions.into_iter().zip(&request.launches) {
                launches[position] = launch;
            }
            self.send_increase(request, Vec::new(), None, ctx);
        }
        self.last_replacement_launch = launches.iter().copied().fold(self.last_replacement_launch, LaunchId::max);
        self.publish();
        Ok(launches)
    }
}

impl CloudActuator {
    /// A group may have been backed off or filled since the plan was made. If a set needs it, no set is launched in
    /// this round, since sets can share nodes.
    fn withhold_sets_that_would_be_cut(&self, scale_ups: &[ScaleUp], admitted: &mut [Vec<usize>]) {
        let is_for_set = |scale_up: &ScaleUp, position: usize| !scale_up.nodes[position].atomic_sets.is_empty();
        let would_cut_a_set = scale_ups.iter().zip(&*admitted).any(|(scale_up, positions)| {
            positions.iter().any(|&position| is_for_set(scale_up, position))
                && !self.tracker.can_reserve(scale_up, positions.len(), self.runtime.now())
        });
        if would_cut_a_set {
            tracing::info!("a group can no longer grow as planned, so all-or-nothing launches wait for the next round");
            for (scale_up, positions) in scale_ups.iter().zip(admitted) {
                positions.retain(|&position| !is_for_set(scale_up, position));
            }
            self.peers.cache.do_send(RoundWanted { at_once: false });
        }
    }

    fn send_increase(
        &mut self,
        request: IncreaseRequest,
        pods: Vec<Arc<Pod>>,
        group_to_create: Option<NodeGroupSpec>,
        ctx: &mut Context<Self>,
    ) {
        let span = launch_span(request.launches[0]);
        let (group, from, to) = (request.group.clone(), request.from, request.from + request.launches.len() as u32);
        let last_launch = request.launches[request.launches.len() - 1];
        span.in_scope(|| tracing::info!(?group, from, to, pods = pods.len(), %last_launch, "scaling up a group"));
        self.peers.reporter.do_send(ActuationEvent::ScaleUpRequested { group, from, to, max: request.max_size, pods });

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
        let StartupTimeout { group, node, cause } = timeout;
        self.tracker.back_off(&group, ScaleUpFailure::TimedOut, &cause, self.runtime.now());
        self.tracker.fail_atomic_launches_of_node(&node, &group, &cause, self.runtime.now());
        self.publish();
    }
}
