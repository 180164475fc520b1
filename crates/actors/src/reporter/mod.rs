//! Renders plans and happenings as logs, Events, metrics and the status.

mod events;
mod logs;
mod metrics;
mod outbox;
mod status;

pub use metrics::Metrics;

use crate::Env;
use crate::happening::Happening;
use crate::messages::{Remember, Report};
use crate::state::StateKeeper;
use actix::prelude::*;
use bellows_cluster::live::{ClusterApi, Event};
use bellows_model::Plan;
use bellows_plan::{ClusterStatus, PlanningInput};
use outbox::Outbox;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// At most twenty Events a second reach the API server.
const BETWEEN_EVENTS: Duration = Duration::from_millis(50);

/// A plan, with what it was made from.
#[derive(Debug, Default)]
pub struct PlanReport {
    pub plan: Plan,
    pub world: PlanningInput,
    pub census: ClusterStatus,
    pub seniority: bellows_plan::UnneededNodes,
    /// By node: when its timers run out. A plan made once leaves that out, and an explanation tells it.
    pub due: std::collections::BTreeMap<bellows_model::Str, bellows_model::Timestamp>,
}

pub(crate) struct Reporter {
    env: Env,
    /// `None` in a dry run, which prints its plans and writes nothing.
    api: Option<Arc<dyn ClusterApi>>,
    metrics: Metrics,
    keeper: Addr<StateKeeper>,
    outlooks: watch::Sender<Option<Arc<PlanReport>>>,
    outbox: Outbox,
    is_posting: bool,
    has_warned: bool,
    status: status::Status,
}

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.metrics.set_leading(true);
        self.keeper.do_send(Remember::Status(status::initializing((self.env.clock)())));
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.metrics.set_leading(false);
    }
}

impl Reporter {
    pub fn new(
        env: Env,
        api: Option<Arc<dyn ClusterApi>>,
        metrics: Metrics,
        keeper: Addr<StateKeeper>,
        outlooks: watch::Sender<Option<Arc<PlanReport>>>,
    ) -> Self {
        Self {
            env,
            api,
            metrics,
            keeper,
            outlooks,
            outbox: Outbox::default(),
            is_posting: false,
            has_warned: false,
            status: Default::default(),
        }
    }

    fn post(&mut self, events: Vec<Event>, ctx: &mut Context<Self>) {
        let (Some(api), now) = (self.api.clone(), (self.env.clock)()) else { return };
        self.outbox.add(events, now);
        if self.is_posting {
            return;
        }
        let Some(event) = self.outbox.take() else { return };
        self.is_posting = true;
        let posted = async move { tokio::join!(api.post_event(&event, now), tokio::time::sleep(BETWEEN_EVENTS)).0 };
        ctx.spawn(posted.into_actor(self).map(|outcome, this, ctx| {
            if let Some(error) = outcome.as_ref().err().filter(|_| !this.has_warned) {
                tracing::warn!(cause = ?error.to_string(), "Events are being lost");
            }
            (this.is_posting, this.has_warned) = (false, outcome.is_err());
            this.post(Vec::new(), ctx);
        }));
    }
}

impl Handler<Report> for Reporter {
    type Result = ();

    fn handle(&mut self, Report { outlook, timings, draining, is_cooling_down }: Report, ctx: &mut Context<Self>) {
        let (outlook, settings) = (Arc::new(outlook), self.env.settings.clone());
        self.metrics.record_round(&outlook, &settings, timings, draining, is_cooling_down);
        let previous = self.outlooks.send_replace(Some(outlook.clone())).unwrap_or_default();
        if self.api.is_some() {
            logs::log_news(&outlook.plan, &previous.plan);
            self.status.update(&outlook).into_iter().for_each(|text| self.keeper.do_send(Remember::Status(text)));
            let events =
                events::of_round(&outlook, &settings, |pod, reason| self.outbox.is_due(pod, reason, outlook.world.now));
            self.post(events, ctx);
        }
    }
}

impl Handler<Happening> for Reporter {
    type Result = ();

    fn handle(&mut self, happening: Happening, ctx: &mut Context<Self>) {
        self.metrics.record(&happening, (self.env.clock)());
        self.post(events::of_happening(&happening, &self.env.settings), ctx);
    }
}
