//! The actor that renders plans and actuation events as logs, Events, metrics and the status.

mod events;
mod logs;
mod metrics;
mod outbox;
mod status;

pub use metrics::Metrics;

use crate::Mode;
use crate::actuation::ActuationEvent;
use crate::messages::stop_when_leadership_is_lost;
use crate::runtime::Runtime;
use crate::state::{Persist, StateWriter};
use actix::prelude::*;
use bellows_cluster::live::{ClusterApi, Event};
use bellows_model::{CloudErrorKind, Hold, Plan, Str, Timestamp};
use bellows_plan::{ClusterStatus, PlanningInput, RunningVerdict, UnneededNodes};
use outbox::Outbox;
use status::StatusDocument;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// At most twenty Events a second reach the API server.
const BETWEEN_EVENTS: Duration = Duration::from_millis(50);

/// A plan, with what it was made from.
#[derive(Debug, Default)]
pub struct PlanReport {
    pub plan: Plan,
    /// The planning input.
    pub world: PlanningInput,
    /// The counts of nodes and the health of groups.
    pub census: ClusterStatus,
    /// Since when each node had been unneeded before this plan, which decides the order of removals.
    pub seniority: UnneededNodes,
    /// By node: when its unneeded time, cooldowns and backoffs have all passed.
    pub due: BTreeMap<Str, Timestamp>,
    /// The holds that a plan from files or `--once` leaves out, since it counts timers as elapsed.
    /// An explanation still tells them.
    pub timer_holds: Vec<Hold>,
}

/// The end of a round.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Report {
    pub span: tracing::Span,
    pub report: PlanReport,
    pub timings: RoundTimings,
    pub is_cooling_down: bool,
    /// The kind of error behind the backoff of each group, where that is known.
    pub backoff_kinds: BTreeMap<Str, CloudErrorKind>,
    /// [`crate::messages::CloudView::last_scale_up`], as it was when the round began.
    pub last_scale_up: BTreeMap<Str, Timestamp>,
}

#[derive(Clone, Copy)]
pub(crate) struct RoundTimings {
    pub scale_up: Duration,
    pub scale_down: Duration,
}

impl RoundTimings {
    pub fn total(self) -> Duration {
        self.scale_up + self.scale_down
    }
}

pub(crate) struct Reporter {
    runtime: Runtime,
    /// `None` in a dry run, which prints its plans and writes nothing.
    api: Option<Arc<dyn ClusterApi>>,
    metrics: Metrics,
    state_writer: Addr<StateWriter>,
    reports: watch::Sender<Option<Arc<PlanReport>>>,
    outbox: Outbox,
    is_posting: bool,
    /// So that a run of failures is logged once.
    has_last_post_failed: bool,
    status: StatusDocument,
    /// Only a shadow has one.
    verdict: Option<RunningVerdict>,
}

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.metrics.set_leading(true);
        self.state_writer.do_send(Persist::Status(status::initializing(self.runtime.now())));
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.metrics.set_leading(false);
    }
}

stop_when_leadership_is_lost!(Reporter);

impl Reporter {
    pub fn new(
        runtime: Runtime,
        api: Option<Arc<dyn ClusterApi>>,
        metrics: Metrics,
        state_writer: Addr<StateWriter>,
        reports: watch::Sender<Option<Arc<PlanReport>>>,
    ) -> Self {
        let settings = &runtime.settings;
        let verdict =
            if settings.mode == Mode::DryRun { Some(RunningVerdict::new(settings.scan_interval)) } else { None };
        Self {
            verdict,
            runtime,
            api,
            metrics,
            state_writer,
            reports,
            outbox: Outbox::default(),
            is_posting: false,
            has_last_post_failed: false,
            status: StatusDocument::default(),
        }
    }

    fn post(&mut self, events: Vec<Event>, ctx: &mut Context<Self>) {
        if self.api.is_some() {
            self.outbox.add(events, self.runtime.now());
            self.post_next(ctx);
        }
    }

    fn post_next(&mut self, ctx: &mut Context<Self>) {
        if self.is_posting {
            return;
        }
        let (Some(api), Some(event)) = (self.api.clone(), self.outbox.take()) else { return };
        self.is_posting = true;
        let now = self.runtime.now();
        let series = self.outbox.count(&event, now);
        let posted = async move {
            let post =
                if series.count == 1 { api.post_event(&event, now) } else { api.repeat_event(&event, series, now) };
            let (result, ()) = tokio::join!(post, tokio::time::sleep(BETWEEN_EVENTS));
            result
        };
        ctx.spawn(posted.into_actor(self).map(|result, this, ctx| {
            if let Err(error) = &result
                && !this.has_last_post_failed
            {
                tracing::warn!(cause = ?error.to_string(), "Events are being lost");
            }
            this.has_last_post_failed = result.is_err();
            this.is_posting = false;
            this.post_next(ctx);
        }));
    }
}

impl Handler<Report> for Reporter {
    type Result = ();

    fn handle(&mut self, round: Report, ctx: &mut Context<Self>) {
        let _entered = round.span.enter();
        let mut report = round.report;
        if let Some(verdict) = &mut self.verdict {
            report.plan.verdict = Some(verdict.observe(&report.plan, &report.world, &round.last_scale_up));
        }
        let report = Arc::new(report);
        let settings = self.runtime.settings.clone();
        self.metrics.record_round(&report, &settings, round.timings, round.is_cooling_down);
        let previous = self.reports.send_replace(Some(report.clone())).unwrap_or_default();
        if self.api.is_none() {
            return;
        }
        logs::log_changes(&report.plan, &previous.plan);
        if settings.state_config_map.is_some()
            && let Some(text) = self.status.update(&report, &round.backoff_kinds)
        {
            self.state_writer.do_send(Persist::Status(text));
        }
        let events = events::of_round(&report, &settings, &self.outbox);
        self.post(events, ctx);
    }
}

impl Handler<ActuationEvent> for Reporter {
    type Result = ();

    fn handle(&mut self, event: ActuationEvent, ctx: &mut Context<Self>) {
        self.metrics.record(&event, self.runtime.now());
        self.post(events::of_actuation(&event, &self.runtime.settings), ctx);
    }
}
