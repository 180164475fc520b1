//! The simulated cluster and cloud as one value, and the events and timers that move it on.

use super::api_server::ApiServer;
use super::budgets::Budgets;
use super::cloud::Cloud;
use super::scheduler::Scheduler;
use super::storage::Storage;
use super::workloads::Workloads;
use crate::history::{DemandId, Event, History};
use crate::ledger::Ledger;
use bellows_actors::Clock;
use bellows_model::{Kind, Object, ObjectChange, ObjectKey, Snapshot, Str, Timestamp, after};
use bellows_plan::Options;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;

/// A pod's timer does nothing to a later pod of the same name.
pub(super) enum Timer {
    PodIsReady {
        pod: ObjectKey,
        uid: Str,
    },
    PodCompletes {
        pod: ObjectKey,
        uid: Str,
    },
    PodHasStopped {
        pod: ObjectKey,
        uid: Str,
    },
    /// For a pod whose claim waited long for its volume in the recording.
    ProvisionerWorks(ObjectKey),
    NodeRegisters(Str),
}

/// Invariant: all randomness comes from `rng`, and no result depends on the order of a hash map, so a replay repeats exactly.
pub(super) struct World {
    pub history: Arc<History>,
    pub options: Arc<Options>,
    /// The time of the step or the call that is under way.
    pub now: Timestamp,
    pub rng: fastrand::Rng,
    /// Wakes the main loop after Bellows has changed something.
    pub changed: Arc<Notify>,

    pub api: ApiServer,
    pub cloud: Cloud,
    pub scheduler: Scheduler,
    pub workloads: Workloads,
    pub storage: Storage,
    pub budgets: Budgets,
    pub ledger: Ledger,

    clock: Clock,
    period: usize,
    next_event: usize,
    /// By when they are due, and then in the order in which they were set.
    timers: BTreeMap<(Timestamp, u64), Timer>,
    serial: u64,
}

/// The lock is never held across an `await`.
#[derive(Clone)]
pub(super) struct SharedWorld(Arc<Mutex<World>>);

impl SharedWorld {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a change that Bellows asks for, and has the controllers react to it.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.lock();
        world.now = (world.clock)();
        world.changed.notify_one();
        change(&mut world)
    }
}

impl World {
    pub fn new(
        history: Arc<History>,
        period: usize,
        options: Arc<Options>,
        clock: Clock,
        seed: u64,
        ledger: Ledger,
    ) -> Self {
        let mut world = Self {
            history: history.clone(),
            options,
            now: history.periods[period].span.from,
            rng: fastrand::Rng::with_seed(seed),
            changed: Arc::default(),
            api: ApiServer::default(),
            cloud: Cloud::default(),
            scheduler: Scheduler::default(),
            workloads: Workloads::default(),
            storage: Storage::default(),
            budgets: Budgets::default(),
            ledger,
            clock,
            period,
            next_event: 0,
            timers: BTreeMap::new(),
            serial: 0,
        };
        let period = &history.periods[period];
        for object in period.snapshot.objects_besides_pods() {
            match object {
                Object::Budget(budget) => world.define_budget(budget),
                Object::VolumeAttachment(_) => {}
                other => world.api.put(other),
            }
        }
        world.start_pods(period);
        world.start_cloud(period);
        world.api.finish_first_lists();
        world
    }

    pub fn cluster(&self) -> &Snapshot {
        self.api.snapshot()
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn set_timer(&mut self, delay: Duration, timer: Timer) {
        let key = (after(self.now, delay), self.next_serial());
        self.timers.insert(key, timer);
    }

    /// When something next happens by itself.
    pub fn next_step(&self) -> Option<Timestamp> {
        let event = self.history.periods[self.period].events.get(self.next_event).map(|(at, _)| *at);
        let timer = self.timers.first_key_value().map(|((due, _), _)| *due);
        [event, timer, self.scheduler.next_retry()].into_iter().flatten().min()
    }

    pub fn step(&mut self, now: Timestamp) {
        self.now = now;
        self.apply_due_events();
        self.run_due_timers();
        self.schedule_pods();
        // A pod can take no time to start.
        self.run_due_timers();
        self.update_budgets();
    }

    fn run_due_timers(&mut self) {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= self.now) {
            match timer.remove() {
                Timer::PodIsReady { pod, uid } => self.make_ready(&pod, &uid),
                Timer::PodCompletes { pod, uid } => self.complete_pod(&pod, &uid),
                Timer::PodHasStopped { pod, uid } => self.finish_termination(&pod, &uid),
                Timer::ProvisionerWorks(pod) => self.scheduler.enqueue(pod),
                Timer::NodeRegisters(name) => self.register_node(&name),
            }
        }
    }

    fn apply_due_events(&mut self) {
        let history = self.history.clone();
        let remaining = &history.periods[self.period].events[self.next_event..];
        let due = &remaining[..remaining.partition_point(|(at, _)| *at <= self.now)];
        self.next_event += due.len();

        let mut starting: Vec<DemandId> = Vec::new();
        let mut ending: Vec<DemandId> = Vec::new();
        for (_, event) in due {
            match event {
                Event::DemandStarts(demand) => starting.push(*demand),
                Event::DemandEnds(demand) => ending.push(*demand),
                Event::PodChanges(demand, pod) => self.change_demand(*demand, pod),
                Event::Object(change) => self.follow(change.clone()),
                Event::Groups(definitions) => self.define_groups(definitions),
                Event::NodeEdited { group, before, after } => self.follow_edit(group, before, after),
                Event::NodeLost { group, node } => self.lose_node(group, node),
            }
        }
        self.end_demands(&ending);
        for demand in starting.into_iter().filter(|demand| !ending.contains(demand)) {
            self.start_demand(demand);
        }
    }

    /// Makes a recorded change, as far as it is not the scheduler's or the autoscaler's doing.
    fn follow(&mut self, change: ObjectChange) {
        match change {
            ObjectChange::Applied(object) => match *object {
                Object::Node(node) => self.follow_ungrouped_node(node),
                Object::Pod(pod) => self.put_daemon_pod(pod),
                Object::DaemonSet(set) => self.follow_daemon_set(*set),
                Object::Claim(claim) => self.follow_claim(claim.key.clone(), Some(claim)),
                Object::Volume(volume) => self.follow_volume(volume),
                Object::StorageCapacity(capacity) => self.follow_capacity(capacity),
                Object::Budget(budget) => self.define_budget(budget),
                Object::ResourceClaim(claim) => self.follow_device_claim(claim),
                other => self.put(other),
            },
            ObjectChange::Removed(Kind::Node, key) => self.remove_ungrouped_node(&key.name),
            ObjectChange::Removed(Kind::Pod, key) => self.remove_daemon_pod(&key),
            ObjectChange::Removed(Kind::DaemonSet, key) => self.remove_daemon_set(&key),
            ObjectChange::Removed(Kind::PersistentVolumeClaim, key) => self.follow_claim(key, None),
            ObjectChange::Removed(Kind::PersistentVolume, key) => self.follow_volume_removal(&key),
            ObjectChange::Removed(Kind::CSIStorageCapacity, key) => self.follow_capacity_removal(&key),
            ObjectChange::Removed(Kind::PodDisruptionBudget, key) => self.remove_budget(&key),
            ObjectChange::Removed(Kind::ResourceSlice, key) => self.follow_slice_removal(&key),
            ObjectChange::Removed(kind, key) => self.remove(kind, &key),
        }
    }

    /// Creates or replaces an object.
    pub fn put(&mut self, object: Object) {
        self.scheduler.note_update(&object, &self.api);
        self.api.put(object);
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        self.scheduler.note_removal(kind, key, &self.api);
        self.api.remove(kind, key);
    }

    /// Ends every node's life and every pod's wait.
    pub fn close_ledger(&mut self, now: Timestamp) -> Ledger {
        self.now = now;
        self.end_node_lives();
        self.end_waits();
        std::mem::take(&mut self.ledger)
    }
}
