//! The only actor that calls the cloud. It keeps the ledger of what was asked and what was seen.

mod backoff;
mod cleanup;
mod ledger;
mod removals;

use crate::cache::ClusterCache;
use crate::messages::{Epoch, FleetView, GetView, Grow, Refresh, Stalled, View};
use crate::{Clock, Settings};
use actix::prelude::*;
use bellows_cloud::{CloudError, Provider};
use bellows_cluster::live::ClusterApi;
use bellows_model::{NodeGroup, Str};
use ledger::{Ledger, Revisions};
use removals::Removals;
use std::sync::Arc;
use std::time::Duration;

const CLOUD_TIMEOUT: Duration = Duration::from_secs(120);
/// How often the cloud is read while launches are under way, so that a failure is seen in seconds.
const BUSY_REFRESH: Duration = Duration::from_secs(2);

pub(crate) struct CloudActuator {
    settings: Arc<Settings>,
    clock: Clock,
    provider: Arc<dyn Provider>,
    /// `None` in a dry run, and once shutting down. Every change goes through a check of this.
    api: Option<Arc<dyn ClusterApi>>,
    cache: Addr<ClusterCache>,
    ledger: Ledger,
    removals: Removals,
    epoch: Epoch,
    failure: Option<String>,
    published: FleetView,
    /// While the cloud is being read: whether it should be read again at once.
    refreshing: Option<bool>,
    next_refresh: Option<SpawnHandle>,
}

impl Actor for CloudActuator {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.refresh(ctx);
    }
}

async fn with_deadline<T>(call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
    let timed_out = |_| Err(CloudError::Unknown(format!("no answer within {}s", CLOUD_TIMEOUT.as_secs())));
    tokio::time::timeout(CLOUD_TIMEOUT, call).await.unwrap_or_else(timed_out)
}

impl CloudActuator {
    pub fn new(
        settings: Arc<Settings>,
        clock: Clock,
        provider: Arc<dyn Provider>,
        api: Option<Arc<dyn ClusterApi>>,
        cache: Addr<ClusterCache>,
    ) -> Self {
        Self {
            ledger: Ledger::new(settings.growth.clone()),
            removals: Removals::default(),
            epoch: Epoch::default(),
            failure: None,
            published: FleetView::default(),
            refreshing: None,
            next_refresh: None,
            settings,
            clock,
            provider,
            api,
            cache,
        }
    }

    /// Tells the cache, if anything has changed. That also starts a round.
    fn publish(&mut self) {
        let now = (self.clock)();
        let view = FleetView {
            fleet: self.ledger.fleet(self.removals.draining(), now),
            epoch: self.epoch,
            failure: self.failure.clone(),
            cooldowns: self.removals.cooldowns(self.ledger.group_names(), now),
            deferred: self.removals.deferred(),
        };
        if view != self.published {
            self.published = view.clone();
            self.cache.do_send(view);
        }
    }

    fn refresh(&mut self, ctx: &mut Context<Self>) {
        if let Some(again) = &mut self.refreshing {
            *again = true;
            return;
        }
        self.refreshing = Some(false);
        let (cache, provider, revisions) = (self.cache.clone(), self.provider.clone(), self.ledger.revisions());
        let read = async move {
            let view = cache.send(GetView(None)).await.ok().filter(|view| view.synced)?;
            let nodes: Vec<_> = view.snapshot.nodes.values().cloned().collect();
            Some((with_deadline(provider.groups(&nodes)).await, view))
        };
        ctx.spawn(read.into_actor(self).map(move |read, this, ctx| {
            if let Some((groups, view)) = read {
                this.take_reading(groups, &revisions, &view, ctx);
            }
            let pause = match this.refreshing.take() {
                Some(true) => Duration::ZERO,
                _ if this.api.is_some() && this.ledger.is_busy() => BUSY_REFRESH.min(this.settings.scan_interval),
                _ => this.settings.scan_interval,
            };
            if let Some(timer) = this.next_refresh.replace(ctx.run_later(pause, Self::refresh)) {
                ctx.cancel_future(timer);
            }
        }));
    }

    fn take_reading(
        &mut self,
        groups: Result<Vec<NodeGroup>, CloudError>,
        revisions: &Revisions,
        view: &View,
        ctx: &mut Context<Self>,
    ) {
        match groups {
            Ok(groups) => {
                self.failure = None;
                self.ledger.observe(groups, revisions, view, (self.clock)());
                self.removals.forget_departed(&view.snapshot);
                if view.doubt.is_none() {
                    self.clean_up(ctx);
                    self.lift_orphaned_taints(&view.snapshot, ctx);
                }
            }
            Err(error) => {
                let failure = format!("cannot read the cloud's node groups: {error}");
                if self.failure.as_ref() != Some(&failure) {
                    tracing::warn!(cause = ?error.to_string(), "cannot read the cloud's node groups; nothing is scaled meanwhile");
                }
                self.failure = Some(failure);
            }
        }
        self.publish();
    }

    /// Makes a call that changes a group. Readings that overlap it are not believed.
    fn change<F>(
        &mut self,
        group: Str,
        call: impl FnOnce(Arc<dyn Provider>, Str) -> F,
        record: impl FnOnce(&mut Self, &Str, &Result<(), CloudError>) + 'static,
    ) -> ResponseActFuture<Self, Result<(), CloudError>>
    where
        F: Future<Output = Result<(), CloudError>> + 'static,
    {
        self.ledger.begin_call(&group);
        let call = with_deadline(call(self.provider.clone(), group.clone()));
        Box::pin(call.into_actor(self).map(move |outcome, this, ctx| {
            this.ledger.end_call(&group);
            record(this, &group, &outcome);
            this.publish();
            this.refresh(ctx);
            outcome
        }))
    }
}

impl Handler<Refresh> for CloudActuator {
    type Result = ();

    fn handle(&mut self, _: Refresh, ctx: &mut Context<Self>) {
        self.refresh(ctx);
    }
}

impl Handler<Grow> for CloudActuator {
    type Result = ();

    fn handle(&mut self, Grow { epoch, scale_ups }: Grow, ctx: &mut Context<Self>) {
        // A plan made before the last purchase would buy the same nodes again.
        if self.api.is_none() || epoch.growths != self.epoch.growths || self.failure.is_some() {
            return;
        }
        let now = (self.clock)();
        let mut allowance = self.settings.growth.max_nodes_per_scale_up;
        for scale_up in scale_ups {
            let Some((from, delta)) = self.ledger.reserve(&scale_up.node_group, scale_up.delta.min(allowance), now)
            else {
                continue;
            };
            allowance -= delta;
            self.epoch.growths += 1;
            let pods: usize = scale_up.nodes.iter().take(delta as usize).map(|node| node.pods.len()).sum();
            tracing::info!(group = ?scale_up.node_group, from, to = from + delta, pods, "growing a group");
            let call = async move |provider: Arc<dyn Provider>, group: Str| provider.grow(&group, delta).await;
            let grown = self.change(scale_up.node_group, call, move |this, group, outcome| {
                let now = (this.clock)();
                this.ledger.settle(group, from, delta, outcome, now);
                if !matches!(outcome, Err(CloudError::Refused(_))) {
                    this.removals.cool_down(group, this.settings.pace.delay_after_add, &this.settings.pace, now);
                }
            });
            ctx.spawn(grown.map(|_, _, _| ()));
        }
        self.publish();
    }
}

impl Handler<Stalled> for CloudActuator {
    type Result = ();

    fn handle(&mut self, Stalled { group, cause }: Stalled, _: &mut Context<Self>) {
        self.ledger.back_off(&group, &cause, (self.clock)());
        self.publish();
    }
}
