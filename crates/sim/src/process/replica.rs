//! One replica of Bellows: it starts the real actors, feeds their watches, and starts them again after an exit.

use super::api_client::ApiClient;
use super::settings::settings;
use super::{Exit, Role};
use crate::cloud::SimulatedProvider;
use crate::scenario::FAULT_PHASE;
use crate::world::{SharedWorld, wall_time};
use bellows_actors::{Autoscaler, Dependencies, Env, Metrics};
use bellows_model::{Store, Str};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;

const LONGEST_DOWNTIME: Duration = Duration::from_secs(20);
/// Rendering the metrics is dear, so they are checked only this often during the faults, and when a process ends.
const BETWEEN_METRIC_CHECKS: Duration = Duration::from_secs(45);

struct RunningProcess {
    name: Str,
    autoscaler: Autoscaler,
    metrics: Metrics,
    next_metric_check: Duration,
    plan_checker: JoinHandle<()>,
}

pub(crate) struct Replica {
    world: SharedWorld,
    role: Role,
    running: Option<RunningProcess>,
    down_until: Duration,
}

impl Replica {
    pub fn new(world: &SharedWorld, role: Role) -> Self {
        Self { world: world.clone(), role, running: None, down_until: Duration::ZERO }
    }

    pub async fn step(&mut self) {
        self.stop_if_ended();
        let age = self.world.lock().age();
        if self.running.is_none() && age >= self.down_until {
            self.running = Some(self.start());
        }
        let Some(running) = &mut self.running else { return };
        if age >= running.next_metric_check && age < FAULT_PHASE {
            running.next_metric_check = age + BETWEEN_METRIC_CHECKS;
            running.check_metrics(&self.world);
        }
        let kinds = self.world.lock().scenario.watched_kinds();
        for kind in kinds {
            let events = self.world.lock().poll_watch(&running.name, kind);
            if !events.is_empty() {
                running.autoscaler.feed().deliver(kind, events).await;
            }
        }
    }

    pub fn check_final_metrics(&self) {
        if let Some(running) = &self.running {
            let metrics = running.metrics.render();
            let mut world = self.world.lock();
            world.check_nothing_overcounted(&running.name, &metrics);
            world.check_nothing_undercounted(&running.name, &metrics);
        }
    }

    fn stop_if_ended(&mut self) {
        let exit = self.running.as_ref().and_then(|running| self.world.lock().processes[&running.name].exit);
        let Some(exit) = exit else { return };
        let Some(running) = self.running.take() else { return };
        running.check_metrics(&self.world);
        running.plan_checker.abort();
        // Otherwise it is dropped, which stops the actors where they stand.
        if exit == Exit::Terminated {
            actix::spawn(running.autoscaler.shut_down());
        }
        let mut world = self.world.lock();
        // In a script the standby takes over, not this replica.
        let downtime = if world.scenario.script.is_some() { LONGEST_DOWNTIME } else { world.up_to(LONGEST_DOWNTIME) };
        self.down_until = world.age() + downtime;
        world.wake_after(downtime);
    }

    fn start(&self) -> RunningProcess {
        let mut world = self.world.lock();
        let name = world.add_process(self.role);
        let start = world.start;
        let env = Env {
            settings: Arc::new(settings(&world, &name, self.role)),
            clock: Arc::new(move || wall_time(start.elapsed())),
            has_threads: false,
        };
        let next_metric_check = world.age() + BETWEEN_METRIC_CHECKS;
        drop(world);

        let metrics = Metrics::new(true);
        let watched = self.world.lock().scenario.watched_kinds();
        let dependencies = Dependencies {
            env,
            provider: Arc::new(SimulatedProvider::new(&self.world, &name)),
            api: Some(Arc::new(ApiClient::new(&self.world, &name))),
            metrics: metrics.clone(),
            store: Store::default(),
            watched,
            cache_arbiter: actix::Arbiter::current(),
        };
        let world = self.world.clone();
        let planning_delay = move || {
            let mut world = world.lock();
            let longest = world.scenario.longest_planning;
            world.up_to(longest)
        };
        let autoscaler = Autoscaler::start_with_planning_delay(dependencies, Arc::new(planning_delay));
        let plan_checker = self.spawn_plan_checker(&name, &autoscaler);
        RunningProcess { name, autoscaler, metrics, next_metric_check, plan_checker }
    }

    fn spawn_plan_checker(&self, name: &Str, autoscaler: &Autoscaler) -> JoinHandle<()> {
        let world = self.world.clone();
        let name = name.clone();
        let mut observer = autoscaler.observer();
        actix::spawn(async move {
            while let Some(report) = observer.next().await {
                world.lock().check_plan(&name, &report);
            }
        })
    }
}

impl RunningProcess {
    fn check_metrics(&self, world: &SharedWorld) {
        let metrics = self.metrics.render();
        world.lock().check_nothing_overcounted(&self.name, &metrics);
    }
}
