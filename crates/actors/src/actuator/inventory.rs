//! Reads the cloud's node groups, at the scan interval and more often while requests are open. A shadow makes no
//! requests, and reads more often when the other autoscaler is likely to have made one.

use super::CloudActuator;
use crate::Mode;
use crate::actuation::ActuationEvent;
use crate::cache::{GetClusterView, ProblemSource, ReportProblem};
use crate::messages::{ClusterView, NodesChanged, RefreshInventory};
use actix::prelude::*;
use bellows_cloud::CloudError;
use bellows_model::{Inventory, ScaleUp, Str, Timestamp};
use std::time::Duration;
use tokio::time::Instant;

/// How often the cloud is read while a launch or deletion is open, so that its failure is seen in seconds.
const FAST_INTERVAL: Duration = Duration::from_secs(2);
/// A cloud that fails is read at that rate for this long, since nothing is scaled until it answers.
/// After that the failure is unlikely to be brief, and the scan interval spares the cloud.
const FAST_RETRY_TIME: Duration = Duration::from_secs(30);
/// A shadow reads at that rate for this long after its plan asks for nodes. That covers three of upstream's loops.
const SCALE_UP_EXPECTED_FOR: Duration = Duration::from_secs(30);
/// How often a cloud that stays unreadable is mentioned in the log.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct InventoryPolling {
    state: PollingState,
    /// Set while the provider does not answer.
    pub failure: Option<String>,
    failing_since: Option<Instant>,
    failure_logged_at: Option<Instant>,
    last_started: Option<Instant>,
    /// In a shadow: a Node has changed since the last inventory began.
    have_nodes_changed: bool,
    nodes_changed_at: Option<Instant>,
    /// In a shadow: the groups and numbers of nodes that the last plan asked for.
    asked_for: Vec<(Str, u32)>,
    /// When a plan first asked for just those.
    asked_at: Option<Instant>,
}

#[derive(Default)]
enum PollingState {
    #[default]
    NotStarted,
    Scheduled(SpawnHandle),
    Reading,
    /// Something has changed since the inventory in progress began.
    ReadingAndDueAgain,
}

struct InventoryAttempt {
    result: Result<Inventory, CloudError>,
    cluster: ClusterView,
    started: Timestamp,
    took: Duration,
}

impl Handler<RefreshInventory> for CloudActuator {
    type Result = ();

    fn handle(&mut self, _: RefreshInventory, ctx: &mut Context<Self>) {
        self.refresh_inventory(ctx);
    }
}

impl Handler<NodesChanged> for CloudActuator {
    type Result = ();

    fn handle(&mut self, _: NodesChanged, ctx: &mut Context<Self>) {
        // The first change of a burst is read at once, so that the round which it causes knows the Node's group.
        let is_in_burst = self.polling.nodes_changed_at.is_some_and(|at| at.elapsed() < FAST_INTERVAL);
        self.polling.nodes_changed_at = Some(Instant::now());
        if is_in_burst {
            self.polling.have_nodes_changed = true;
            self.reschedule_inventory(ctx);
        } else {
            self.refresh_inventory(ctx);
        }
    }
}

impl CloudActuator {
    /// For a shadow. Where its plan asks for nodes, the other autoscaler is about to raise a target size or has just done so.
    pub(super) fn expect_scale_up_by_other(&mut self, scale_ups: &[ScaleUp], ctx: &mut Context<Self>) {
        let asked_for: Vec<_> = scale_ups.iter().map(|entry| (entry.node_group.clone(), entry.delta)).collect();
        if !asked_for.is_empty() && asked_for != self.polling.asked_for {
            self.polling.asked_at = Some(Instant::now());
            self.reschedule_inventory(ctx);
        }
        self.polling.asked_for = asked_for;
    }

    /// Counts the wait from the start of the last inventory, so that a stream of changes neither puts the next one off nor
    /// makes them run back to back. An inventory in progress schedules the next itself.
    fn reschedule_inventory(&mut self, ctx: &mut Context<Self>) {
        let PollingState::Scheduled(timer) = self.polling.state else { return };
        ctx.cancel_future(timer);
        let waited = self.polling.last_started.map_or(Duration::MAX, |started| started.elapsed());
        let timer = ctx.run_later(self.time_to_next_inventory().saturating_sub(waited), Self::refresh_inventory);
        self.polling.state = PollingState::Scheduled(timer);
    }

    pub(super) fn refresh_inventory(&mut self, ctx: &mut Context<Self>) {
        match self.polling.state {
            PollingState::Reading | PollingState::ReadingAndDueAgain => {
                self.polling.state = PollingState::ReadingAndDueAgain;
                return;
            }
            PollingState::Scheduled(timer) => {
                ctx.cancel_future(timer);
            }
            PollingState::NotStarted => {}
        }
        self.polling.state = PollingState::Reading;
        self.polling.last_started = Some(Instant::now());
        self.polling.have_nodes_changed = false;

        let is_shadow = self.runtime.settings.mode == Mode::DryRun;
        let cache = self.peers.cache.clone();
        let cloud = self.cloud();
        let clock = self.runtime.clock.clone();
        let attempt = async move {
            // Some providers know their members by the Nodes, so the cache has to be complete first.
            let cluster = cache.send(GetClusterView).await.ok().filter(|cluster| cluster.is_synced)?;
            let nodes: Vec<_> = cluster.snapshot.nodes.values().cloned().collect();
            let started = clock();
            let stopwatch = Instant::now();
            let provider = &cloud.provider;
            let read = if is_shadow { provider.uncached_inventory(&nodes) } else { provider.inventory(&nodes) };
            let result = cloud.call(read).await;
            Some(InventoryAttempt { result, cluster, started, took: stopwatch.elapsed() })
        };
        ctx.spawn(attempt.into_actor(self).map(|attempt, this, ctx| {
            if let Some(attempt) = attempt {
                this.record_inventory(attempt, ctx);
            }
            let timer = ctx.run_later(this.time_to_next_inventory(), Self::refresh_inventory);
            this.polling.state = PollingState::Scheduled(timer);
        }));
    }

    fn time_to_next_inventory(&self) -> Duration {
        if matches!(self.polling.state, PollingState::ReadingAndDueAgain) {
            return Duration::ZERO;
        }
        let has_just_failed = self.polling.failing_since.is_some_and(|since| since.elapsed() < FAST_RETRY_TIME);
        let is_throttled = self.published.as_ref().is_some_and(|view| !view.throttled_until.is_empty());
        let scan_interval = self.runtime.settings.scan_interval;
        let awaits_own_work =
            self.api.is_some() && (has_just_failed || is_throttled || self.tracker.has_open_requests());
        let expects_scale_up = self.polling.asked_at.is_some_and(|at| at.elapsed() < SCALE_UP_EXPECTED_FOR);
        if awaits_own_work || expects_scale_up || self.polling.have_nodes_changed {
            FAST_INTERVAL.min(scan_interval)
        } else {
            scan_interval
        }
    }

    fn record_inventory(&mut self, attempt: InventoryAttempt, ctx: &mut Context<Self>) {
        let InventoryAttempt { result, cluster, started, took } = attempt;
        self.peers.reporter.do_send(ActuationEvent::InventoryRead { took, has_failed: result.is_err() });
        match result {
            Ok(inventory) => {
                if self.polling.failure.take().is_some() {
                    tracing::info!("the cloud can be read again");
                }
                self.polling.failing_since = None;
                self.polling.failure_logged_at = None;
                self.report_deleted_unregistered(&inventory);
                self.tracker.observe(inventory, &cluster, started, self.runtime.now());
                // Only now can a notice be matched to an instance, and so be stored.
                if self.published.is_none() {
                    self.receive_notices(ctx);
                }
                self.check_state_changes(ctx);
                if cluster.stale_reason.is_none() {
                    self.complete_hooks_without_drain(&cluster.snapshot, ctx);
                    self.clean_up_failed_launches(ctx);
                }
            }
            Err(error) => {
                if self.polling.failure_logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
                    self.polling.failure_logged_at = Some(Instant::now());
                    tracing::warn!(cause = ?error.to_string(), "cannot read the cloud's node groups; nothing is scaled meanwhile");
                }
                self.polling.failing_since.get_or_insert_with(Instant::now);
                self.polling.failure = Some(format!("cannot read the cloud's node groups: {error}"));
            }
        }
        self.peers.cache.do_send(ReportProblem { source: ProblemSource::Cloud, cause: self.polling.failure.clone() });
        self.publish();
    }
}
