//! Holds the cluster, and decides when a planning round is due.

mod batch;
mod freshness;

use crate::actuator::CloudActuator;
use crate::estimator::ScaleUpEstimator;
use crate::messages::{
    Attach, FleetView, GetStatus, GetView, Guard, LeaseTrouble, Observed, Refresh, Round, Status, Unguard, View,
};
use crate::{Env, Mode};
use actix::prelude::*;
use batch::{Batch, QUIET};
use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, Object, Pod, Store, Str};
use bellows_plan::Removal;
use freshness::Freshness;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

#[derive(PartialEq)]
enum Trigger {
    /// A pod has come to need a node.
    Arrival,
    Other,
}

pub(crate) struct ClusterCache {
    store: Store,
    freshness: Freshness,
    objects_seen: u64,
    fleet: Arc<FleetView>,
    guards: HashMap<Str, (Removal, Option<String>)>,
    next_round: Option<(Batch, SpawnHandle)>,
    backstop: Option<SpawnHandle>,
    /// While a round is under way: whether another has fallen due meanwhile.
    planning: Option<bool>,
    env: Env,
    /// `None` on a standby, which only keeps the cache warm.
    term: Option<(Addr<ScaleUpEstimator>, Addr<CloudActuator>)>,
    lease_trouble: Option<String>,
    pulse: Pulse,
}

#[derive(Default)]
struct Pulse {
    term_began: Option<Instant>,
    last_attempt: Option<Instant>,
    last_plan: Option<Instant>,
}

impl ClusterCache {
    pub fn new(store: Store, watched: &[Kind], env: Env) -> Self {
        Self {
            store,
            freshness: Freshness::new(watched),
            objects_seen: 0,
            fleet: Arc::default(),
            guards: HashMap::new(),
            next_round: None,
            backstop: None,
            planning: None,
            env,
            term: None,
            lease_trouble: None,
            pulse: Pulse::default(),
        }
    }

    /// Returns why the change calls for a round, if it does.
    fn apply(&mut self, object: Object) -> Option<Trigger> {
        for (removal, trace) in self.guards.values_mut().filter(|(_, trace)| trace.is_none()) {
            *trace = removal.trace_in(&object, &self.store);
        }
        let snapshot = self.store.snapshot();
        let trigger = match &object {
            Object::Pod(pod) => {
                let bypassed = &self.env.settings.planning.bypassed_schedulers;
                let needs_a_node = |pod: &Pod| {
                    pod.marked_unschedulable || (pod.awaits_binding() && pod.shape.is_scheduled_by_one_of(bypassed))
                };
                // When one that had to wait is bound, it may have taken the room that the plan had for another.
                let needed_one = self.store.pod(&pod.key).is_some_and(|it| needs_a_node(it));
                if pod.node.is_some() {
                    (needed_one && snapshot.unbound_pods.len() > 1).then_some(Trigger::Other)
                } else {
                    (needs_a_node(pod) && !needed_one).then_some(Trigger::Arrival)
                }
            }
            // A claim that appears or binds can turn a pod that no node would help into one that needs a node.
            Object::Claim(claim) => (!snapshot.unbound_pods.is_empty()
                && claim.selected_node.is_none()
                && snapshot.claims.get(&claim.key).is_none_or(|it| it.bind_completed != claim.bind_completed))
            .then_some(Trigger::Other),
            _ => None,
        };
        self.store.apply(object);
        trigger
    }

    fn plan_after(&mut self, delay: Duration, arrivals: usize, ctx: &mut Context<Self>) {
        let now = Instant::now();
        let mut batch = self.next_round.take().map_or(Batch::new(now), |(batch, timer)| {
            ctx.cancel_future(timer);
            batch
        });
        batch.add(arrivals, now);
        let timer = ctx.run_later(batch.due(now + delay).saturating_duration_since(now), |this, ctx| {
            this.next_round = None;
            this.start_round(ctx);
        });
        self.next_round = Some((batch, timer));
    }

    fn start_round(&mut self, ctx: &mut Context<Self>) {
        if let Some(is_due_again) = &mut self.planning {
            *is_due_again = true;
            return;
        }
        let backstop = ctx.run_later(self.env.settings.scan_interval, |this, ctx| {
            if this.next_round.is_none() {
                this.start_round(ctx);
            }
        });
        if let Some(timer) = self.backstop.replace(backstop) {
            ctx.cancel_future(timer);
        }
        self.pulse.last_attempt = Some(Instant::now());
        let Some((estimator, _)) = self.term.clone() else { return };
        if self.fleet.fleet.is_none() || self.trouble().is_some() || !self.freshness.is_synced() {
            return;
        }
        self.planning = Some(false);
        let round = Round {
            snapshot: self.store.snapshot().clone(),
            fleet: self.fleet.clone(),
            now: (self.env.clock)(),
            doubt: self.freshness.doubt(),
        };
        let planned = estimator.send(round).into_actor(self).map(|_, this, ctx| {
            this.pulse.last_plan = Some(Instant::now());
            // A single plan leaves the round open for good.
            if matches!(this.env.settings.mode, Mode::Act | Mode::DryRun) && this.planning.take() == Some(true) {
                this.start_round(ctx);
            }
        });
        ctx.spawn(planned);
    }

    fn trouble(&self) -> Option<String> {
        self.freshness.blocker().or_else(|| self.fleet.failure.clone())
    }
}

impl Actor for ClusterCache {
    type Context = Context<Self>;
}

impl Handler<Observed> for ClusterCache {
    type Result = bool;

    fn handle(&mut self, Observed { kind, changes }: Observed, ctx: &mut Context<Self>) -> bool {
        let was_usable = self.freshness.is_synced() && self.freshness.blocker().is_none();
        let (mut is_urgent, mut arrivals) = (false, 0);
        for change in changes {
            self.freshness.note(kind, &change);
            match change {
                WatchEvent::Applied(_, object) => {
                    self.objects_seen += 1;
                    let trigger = self.apply(*object);
                    is_urgent |= trigger.is_some();
                    // Pods in the first list have arrived already.
                    arrivals += usize::from(was_usable && trigger == Some(Trigger::Arrival));
                }
                other => other.apply_to(kind, &mut self.store),
            }
        }
        if !was_usable && self.freshness.is_synced() && self.freshness.blocker().is_none() {
            tracing::info!(nodes = self.store.snapshot().nodes.len(), "the cache is in sync");
            self.term.iter().for_each(|(_, actuator)| actuator.do_send(Refresh));
            is_urgent = true;
        }
        if is_urgent && self.fleet.fleet.is_some() {
            self.plan_after(QUIET, arrivals, ctx);
        }
        self.freshness.is_watched(kind)
    }
}

impl Handler<FleetView> for ClusterCache {
    type Result = ();

    fn handle(&mut self, fleet: FleetView, ctx: &mut Context<Self>) {
        let is_first = self.fleet.fleet.is_none();
        self.fleet = Arc::new(fleet);
        // A burst that is still arriving keeps its wait.
        if self.next_round.is_none() {
            self.plan_after(if is_first { Duration::ZERO } else { QUIET }, 0, ctx);
        }
    }
}

impl Handler<GetView> for ClusterCache {
    type Result = View;

    fn handle(&mut self, GetView(guarded): GetView, _: &mut Context<Self>) -> View {
        View {
            snapshot: self.store.snapshot().clone(),
            synced: self.freshness.is_synced(),
            doubt: self.freshness.doubt(),
            trace: guarded.and_then(|node| self.guards.get(&node)?.1.clone()),
        }
    }
}

impl Handler<GetStatus> for ClusterCache {
    type Result = Status;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Status {
        let Pulse { term_began, last_attempt, last_plan } = self.pulse;
        let [leading_for, since_attempt, since_plan] =
            [term_began, last_attempt, last_plan].map(|at| at.map(|at| at.elapsed()));
        let unready = self.trouble().or_else(|| self.freshness.doubt()).or_else(|| self.lease_trouble.clone());
        Status {
            objects_seen: self.objects_seen,
            trouble: self.trouble(),
            unready,
            leading_for,
            since_attempt,
            since_plan,
        }
    }
}

impl Handler<Guard> for ClusterCache {
    type Result = ();

    fn handle(&mut self, Guard(removal): Guard, _: &mut Context<Self>) {
        self.guards.insert(removal.node.clone(), (removal, None));
    }
}

impl Handler<Unguard> for ClusterCache {
    type Result = ();

    fn handle(&mut self, Unguard(node): Unguard, _: &mut Context<Self>) {
        self.guards.remove(&node);
    }
}

impl Handler<Attach> for ClusterCache {
    type Result = ();

    fn handle(&mut self, Attach(term): Attach, _: &mut Context<Self>) {
        term.iter().for_each(|(_, actuator)| actuator.do_send(Refresh));
        self.pulse = Pulse { term_began: term.as_ref().map(|_| Instant::now()), ..Pulse::default() };
        (self.term, self.fleet) = (term, Arc::default());
        self.guards.clear();
    }
}

impl Handler<LeaseTrouble> for ClusterCache {
    type Result = ();

    fn handle(&mut self, LeaseTrouble(trouble): LeaseTrouble, _: &mut Context<Self>) {
        self.lease_trouble = trouble;
    }
}
