//! The true state of the cluster and the cloud, with the clock, the random numbers and the timers that move it on.

use crate::Safeguard;
use crate::checks::{BudgetUse, ConsolidationRecord, Drain, GangRecord, MaintenanceRecord, ReadCounts};
use crate::cloud::{CloudInstance, Group, Message};
use crate::cluster::{ApiServer, Binding, Workload};
use crate::process::Process;
use crate::scenario::{FAULT_PHASE, Fault, Scenario, Trigger, WorkloadKind};
use bellows_model::{ObjectKey, Snapshot, Str, Timestamp, after};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// 2026-01-01T00:00:00Z, the wall time at which every run starts.
const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);

type Action = Box<dyn FnOnce(&mut World) + Send>;

/// Timers run in order of time, and those of one time in the order in which they were set.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TimerKey {
    due: Duration,
    serial: u64,
}

pub(crate) struct Violation {
    pub at: Duration,
    pub message: String,
}

/// Every point in time here is a `Duration` since the start of the run.
///
/// Invariants: all randomness comes from `rng`, and every collection is ordered, so a run repeats exactly.
/// Nothing is ever removed from `groups`, `instances`, `workloads` or `processes`. A Node has its instance's id as its name.
pub(crate) struct World {
    pub scenario: Scenario,
    pub without: Option<Safeguard>,
    pub rng: fastrand::Rng,
    pub start: Instant,
    serial: u64,
    timers: BTreeMap<TimerKey, Action>,
    hooks: BTreeMap<Trigger, Action>,
    /// Wakes the main loop, which then runs the controllers and feeds the watches.
    pub changed: Arc<Notify>,
    needs_reconcile: bool,

    pub api: ApiServer,
    pub workloads: BTreeMap<WorkloadKind, Workload>,
    /// By pod.
    pub bindings: BTreeMap<ObjectKey, Binding>,
    pub groups: BTreeMap<Str, Group>,
    pub instances: BTreeMap<Str, CloudInstance>,
    /// The interruption queue.
    pub queue: Vec<Message>,
    /// Set by a script: the next call that changes the cloud times out, and takes effect this much later.
    pub next_call_acts_late: Option<Duration>,
    pub processes: BTreeMap<Str, Process>,

    /// By node, for each that has the deletion taint.
    pub drains: BTreeMap<Str, Drain>,
    pub budget_use: BudgetUse,
    pub consolidation: ConsolidationRecord,
    pub maintenance: MaintenanceRecord,
    pub gang: GangRecord,
    pub reads: ReadCounts,
    /// When Bellows last launched, evicted or deleted something.
    pub last_action: Duration,
    /// The same, leaving out broken groups, and the pools whose pods can never run.
    pub last_useful_action: Duration,
    pub journal: Vec<String>,
    pub violation: Option<Violation>,
}

/// The lock is never held across an `await`, nor while Bellows' own code runs.
#[derive(Clone)]
pub(crate) struct SharedWorld(Arc<Mutex<World>>);

impl SharedWorld {
    pub fn new(scenario: Scenario, rng: fastrand::Rng, without: Option<Safeguard>) -> Self {
        let mut world = World {
            journal: scenario.describe(),
            scenario,
            without,
            rng,
            start: Instant::now(),
            serial: 0,
            timers: BTreeMap::new(),
            hooks: BTreeMap::new(),
            changed: Arc::default(),
            needs_reconcile: true,
            api: ApiServer::default(),
            workloads: BTreeMap::new(),
            bindings: BTreeMap::new(),
            groups: BTreeMap::new(),
            instances: BTreeMap::new(),
            queue: Vec::new(),
            next_call_acts_late: None,
            processes: BTreeMap::new(),
            drains: BTreeMap::new(),
            budget_use: BudgetUse::new(),
            consolidation: ConsolidationRecord::default(),
            maintenance: MaintenanceRecord::default(),
            gang: GangRecord::default(),
            reads: ReadCounts::default(),
            last_action: Duration::ZERO,
            last_useful_action: Duration::ZERO,
            violation: None,
        };
        world.create_storage();
        world.create_daemon_set();
        world.create_workloads();
        world.create_groups();
        world.schedule_faults();
        world.schedule_maintenance();
        if let Some(script) = world.scenario.script {
            script.schedule(&mut world);
        }
        if let Some(gang) = world.scenario.gang {
            gang.schedule(&mut world);
        }
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn wall_time(age: Duration) -> Timestamp {
    after(EPOCH, age)
}

impl World {
    pub fn age(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        wall_time(self.age())
    }

    pub fn cluster(&self) -> &Snapshot {
        self.api.snapshot()
    }

    pub fn lacks(&self, safeguard: Safeguard) -> bool {
        self.without == Some(safeguard)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Like `chance`, but only for a fault that the scenario has, and only during the fault phase.
    pub fn inject(&mut self, fault: Fault, probability: f64) -> bool {
        self.scenario.has(fault) && self.age() < FAULT_PHASE && self.chance(probability)
    }

    /// A random length of time, up to `longest`.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    pub fn up_to_secs(&mut self, seconds: u64) -> Duration {
        self.up_to(Duration::from_secs(seconds))
    }

    pub fn unique_name(&mut self, stem: &str) -> Str {
        self.serial += 1;
        format!("{stem}-{}", self.serial).into()
    }

    pub fn note(&mut self, what: impl Display) {
        self.journal.push(format!("{:>9.3} {what}", self.age().as_secs_f64()));
    }

    pub fn violate(&mut self, message: String) {
        self.note(format_args!("VIOLATION {message}"));
        let at = self.age();
        self.violation.get_or_insert(Violation { at, message });
    }

    /// Sets a timer.
    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut World) + Send + 'static) {
        self.serial += 1;
        self.timers.insert(TimerKey { due: self.age() + delay, serial: self.serial }, Box::new(action));
        self.changed.notify_one();
    }

    /// Makes sure that there is a step after `delay`.
    pub fn wake_after(&mut self, delay: Duration) {
        self.after(delay, |_| {});
    }

    /// Runs `action` the first time that `trigger` fires.
    pub fn on(&mut self, trigger: Trigger, action: impl FnOnce(&mut World) + Send + 'static) {
        self.hooks.insert(trigger, Box::new(action));
    }

    pub fn fire(&mut self, trigger: Trigger) {
        if let Some(action) = self.hooks.remove(&trigger) {
            action(self);
        }
    }

    pub fn time_to_next_timer(&self) -> Duration {
        self.timers.first_key_value().map_or(Duration::MAX, |(key, _)| key.due.saturating_sub(self.age()))
    }

    pub fn run_due_timers(&mut self) {
        while self.time_to_next_timer().is_zero() {
            if let Some((_, action)) = self.timers.pop_first() {
                action(self);
            }
        }
    }

    /// Has the controllers and the scheduler run at the next step.
    pub fn request_reconcile(&mut self) {
        self.needs_reconcile = true;
        self.changed.notify_one();
    }

    pub fn step(&mut self) {
        self.run_due_timers();
        if !std::mem::take(&mut self.needs_reconcile) {
            return;
        }
        self.reconcile_daemon_set();
        for kind in self.workloads.keys().copied().collect::<Vec<_>>() {
            self.reconcile_workload(kind);
            self.schedule_pods(kind);
        }
    }
}
