//! The only actor that calls the cloud. It keeps the ledger of what was asked and what was seen.

mod account;
mod backoff;
mod cleanup;
mod ledger;
mod pacing;
mod removals;

pub(crate) use ledger::{Ledger, LedgerState};
pub(crate) use pacing::RemovalsState;

use crate::Env;
use crate::cache::ClusterCache;
use crate::happening::Happening;
use crate::lease::Authority;
use crate::messages::{Epoch, FleetView, GetView, Grow, IsCalling, Refresh, Remember, Stalled, View};
use crate::reporter::Reporter;
use crate::state::{StateKeeper, Stored};
use actix::prelude::*;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_cluster::live::ClusterApi;
use bellows_model::{Inventory, ScaleUp, Str};
use ledger::{Order, Revisions};
use removals::Removals;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How often the cloud is read while launches are under way, so that a failure is seen in seconds.
const BUSY_REFRESH: Duration = Duration::from_secs(2);

/// How often a cloud that stays unreadable is mentioned in the log.
const REMINDER: Duration = Duration::from_secs(30);

pub(crate) struct Links {
    pub provider: Arc<dyn CloudProvider>,
    pub authority: Authority,
    pub cache: Addr<ClusterCache>,
    pub reporter: Addr<Reporter>,
    pub keeper: Addr<StateKeeper>,
}

pub(crate) struct CloudActuator {
    env: Env,
    links: Links,
    /// `None` in a dry run, and once shutting down. Every change goes through a check of this.
    api: Option<Arc<dyn ClusterApi>>,
    pacing: RemovalsState,
    failure_logged: Option<Instant>,
    failures_in_a_row: u32,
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

async fn with_deadline<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, CloudError>>,
) -> Result<T, CloudError> {
    let timed_out = |_| Err(CloudError::Unknown(format!("no answer within {}s", deadline.as_secs())));
    tokio::time::timeout(deadline, call).await.unwrap_or_else(timed_out)
}

impl CloudActuator {
    pub fn new(env: Env, links: Links, api: Option<Arc<dyn ClusterApi>>, stored: &Stored) -> Self {
        Self {
            ledger: Ledger::new(env.settings.growth.clone(), env.settings.planning.clone(), stored.ledger.clone()),
            pacing: stored.removals.clone(),
            failure_logged: None,
            failures_in_a_row: 0,
            removals: Removals::default(),
            epoch: Epoch::default(),
            failure: None,
            published: FleetView::default(),
            refreshing: None,
            next_refresh: None,
            env,
            links,
            api,
        }
    }

    /// Tells the cache, if anything has changed. That also starts a round.
    fn publish(&mut self) {
        let now = (self.env.clock)();
        let view = FleetView {
            fleet: self.ledger.fleet(self.removals.draining(), now),
            epoch: self.epoch,
            failure: self.failure.clone(),
            cooldowns: self.pacing.cooldowns(self.ledger.group_names(), now),
            deferred: self.pacing.deferred(),
            settled: self.pacing.settled(),
        };
        self.ledger.take_news().into_iter().for_each(|happening| self.links.reporter.do_send(happening));
        self.links.keeper.do_send(Remember::Cloud(self.ledger.state(), self.pacing.clone()));
        if view != self.published {
            self.published = view.clone();
            self.links.cache.do_send(view);
        }
    }

    fn refresh(&mut self, ctx: &mut Context<Self>) {
        if let Some(again) = &mut self.refreshing {
            *again = true;
            return;
        }
        self.refreshing = Some(false);
        let (cache, provider, revisions) =
            (self.links.cache.clone(), self.links.provider.clone(), self.ledger.revisions());
        let read = async move {
            let view = cache.send(GetView(None)).await.ok().filter(|view| view.synced)?;
            let nodes: Vec<_> = view.snapshot.nodes.values().cloned().collect();
            let started = Instant::now();
            Some((with_deadline(provider.deadline(), provider.inventory(&nodes)).await, view, started.elapsed()))
        };
        ctx.spawn(read.into_actor(self).map(move |read, this, ctx| {
            if let Some((groups, view, took)) = read {
                this.links.reporter.do_send(Happening::CloudRead { took, has_failed: groups.is_err() });
                this.take_reading(groups, &revisions, &view, ctx);
            }
            let pause = match this.refreshing.take() {
                Some(true) => Duration::ZERO,
                _ if this.api.is_some() && (this.ledger.is_busy() || this.is_awaited()) => {
                    BUSY_REFRESH.min(this.env.settings.scan_interval)
                }
                _ => this.env.settings.scan_interval,
            };
            if let Some(timer) = this.next_refresh.replace(ctx.run_later(pause, Self::refresh)) {
                ctx.cancel_future(timer);
            }
        }));
    }

    fn take_reading(
        &mut self,
        groups: Result<Inventory, CloudError>,
        revisions: &Revisions,
        view: &View,
        ctx: &mut Context<Self>,
    ) {
        self.failures_in_a_row = if groups.is_ok() { 0 } else { self.failures_in_a_row.saturating_add(1) };
        match groups {
            Ok(groups) => {
                if self.failure.take().is_some() {
                    tracing::info!("the cloud can be read again");
                }
                self.failure_logged = None;
                self.ledger.observe(groups, revisions, view, (self.env.clock)());
                self.pacing.forget_old(&view.snapshot, (self.env.clock)());
                if view.doubt.is_none() {
                    self.clean_up(ctx);
                    self.lift_orphaned_taints(&view.snapshot, ctx);
                }
            }
            Err(error) => {
                let failure = format!("cannot read the cloud's node groups: {error}");
                if self.failure_logged.is_none_or(|at| at.elapsed() >= REMINDER) {
                    self.failure_logged = Some(Instant::now());
                    tracing::warn!(cause = ?error.to_string(), "cannot read the cloud's node groups; nothing is scaled meanwhile");
                }
                self.failure = Some(failure);
            }
        }
        self.publish();
    }

    /// Whether the cloud has failed only lately. A long failure is not hammered at.
    fn is_awaited(&self) -> bool {
        self.failure.is_some() && self.failures_in_a_row < 15
    }

    /// Makes a call that changes a group. Readings that overlap it are not believed.
    fn change<F>(
        &mut self,
        group: Str,
        call: impl FnOnce(Arc<dyn CloudProvider>, Str) -> F,
        record: impl FnOnce(&mut Self, &Str, &Result<(), CloudError>) + 'static,
    ) -> ResponseActFuture<Self, Result<(), CloudError>>
    where
        F: Future<Output = Result<(), CloudError>> + 'static,
    {
        self.ledger.begin_call(&group);
        let (call, authority) = (
            with_deadline(self.links.provider.deadline(), call(self.links.provider.clone(), group.clone())),
            self.links.authority.clone(),
        );
        let call = async move {
            if authority.holds() { call.await } else { Err(CloudError::Refused("the lease is lost".into())) }
        };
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
    type Result = Vec<ScaleUp>;

    fn handle(&mut self, Grow { epoch, snapshot, mut scale_ups }: Grow, ctx: &mut Context<Self>) -> Vec<ScaleUp> {
        // A plan made before the last purchase would buy the same nodes again.
        if scale_ups.is_empty() || self.api.is_none() || epoch.growths != self.epoch.growths || self.failure.is_some() {
            return Vec::new();
        }
        let (now, mut allowance) = ((self.env.clock)(), self.env.settings.growth.max_nodes_per_scale_up);
        scale_ups.retain_mut(|wanted| {
            let Some(order) = self.ledger.reserve(wanted, allowance, now) else { return false };
            allowance -= order.delta;
            self.epoch.growths += 1;
            wanted.nodes.truncate(order.delta as usize);
            let pods: Vec<_> = wanted
                .nodes
                .iter()
                .flat_map(|node| &node.pods)
                .filter_map(|key| snapshot.unbound_pods.get(key))
                .cloned()
                .collect();
            self.pacing.note_purchase(&pods, &self.env.settings.pace, now);
            let (group, from, to) = (wanted.node_group.clone(), order.from, order.from + order.delta);
            tracing::info!(?group, from, to, pods = pods.len(), "growing a group");
            let max = self.ledger.group(&group).map_or(to, |it| it.max_size);
            self.links.reporter.do_send(Happening::GrowthAsked { group, from, to, max, pods });
            self.place_order(wanted, order, ctx);
            true
        });
        self.publish();
        scale_ups
    }
}

impl CloudActuator {
    fn place_order(&mut self, wanted: &ScaleUp, Order { from, delta, zones }: Order, ctx: &mut Context<Self>) {
        let (recipe, reporter) = (wanted.create.clone(), self.links.reporter.clone());
        let call = async move |provider: Arc<dyn CloudProvider>, group: Str| {
            if let Some(recipe) = &recipe {
                tracing::info!(?group, machine_type = ?recipe.machine_type, "creating a group");
                provider.create_group(recipe).await?;
                reporter.do_send(Happening::GroupCreated);
            }
            provider.grow(&group, delta, &zones).await
        };
        let grown = self.change(wanted.node_group.clone(), call, move |this, group, outcome| {
            let (now, pace) = ((this.env.clock)(), &this.env.settings.pace);
            this.ledger.settle(group, from, delta, outcome, now);
            if !matches!(outcome, Err(CloudError::Refused(_))) {
                this.pacing.cool_down(group, pace.delay_after_add, pace, now);
            }
        });
        ctx.spawn(grown.map(|_, _, _| ()));
    }
}

impl Handler<IsCalling> for CloudActuator {
    type Result = bool;

    fn handle(&mut self, _: IsCalling, _: &mut Context<Self>) -> bool {
        self.ledger.is_calling()
    }
}

impl Handler<Stalled> for CloudActuator {
    type Result = ();

    fn handle(&mut self, Stalled { group, cause }: Stalled, _: &mut Context<Self>) {
        self.ledger.back_off(&group, crate::happening::Setback::TimedOut, &cause, (self.env.clock)());
        self.publish();
    }
}
