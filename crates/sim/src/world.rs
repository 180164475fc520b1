//! The truth: what the cluster and the cloud really are.

use crate::Safeguard;
use crate::cloud::{CloudInstance, Group};
use crate::scheduler::Binding;
use crate::workloads::Workload;
use bellows_cluster::live::Lease;
use bellows_model::{Kind, Object, ObjectKey, Snapshot, Store, Str, Timestamp, after};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// One change, as a watch will report it.
pub(crate) struct Entry {
    pub key: ObjectKey,
    pub object: Option<Object>,
}

pub(crate) struct World {
    pub rng: fastrand::Rng,
    pub without: Option<Safeguard>,
    start: Instant,
    pub is_fault_phase: bool,
    store: Store,
    pub logs: BTreeMap<Kind, Vec<Entry>>,
    pub config: BTreeMap<String, String>,
    /// With when it was written.
    pub lease: Option<(Lease, Duration)>,
    pub groups: Vec<Group>,
    pub instances: BTreeMap<Str, CloudInstance>,
    pub max_nodes: u32,
    pub workloads: Vec<Workload>,
    pub bindings: Vec<Binding>,
    /// By node: when the scheduler will have seen its taint.
    pub taint_seen: BTreeMap<Str, Duration>,
    /// By pod: when it will have stopped.
    pub stopping: BTreeMap<ObjectKey, Duration>,
    serial: u32,
    /// Counts what Bellows has done to machines and pods.
    pub acts: u32,
    pub journal: Vec<String>,
    pub violation: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(seed: u64, without: Option<Safeguard>) -> Self {
        let mut world = World {
            rng: fastrand::Rng::with_seed(seed),
            without,
            start: Instant::now(),
            is_fault_phase: true,
            store: Store::default(),
            logs: BTreeMap::new(),
            config: BTreeMap::new(),
            lease: None,
            groups: Vec::new(),
            instances: BTreeMap::new(),
            max_nodes: 0,
            workloads: Vec::new(),
            bindings: Vec::new(),
            taint_seen: BTreeMap::new(),
            stopping: BTreeMap::new(),
            serial: 0,
            acts: 0,
            journal: Vec::new(),
            violation: None,
        };
        world.max_nodes = if world.chance(0.25) { 6 } else { 60 };
        world.add_workloads();
        world.add_groups();
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    pub fn age(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        after(Timestamp::constant(1_767_225_600, 0), self.age())
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Like `chance`, but never once the storm is over.
    pub fn inject_fault(&mut self, probability: f64) -> bool {
        self.is_fault_phase && self.chance(probability)
    }

    /// A moment within the next `seconds`.
    pub fn within(&mut self, seconds: f64) -> Duration {
        self.age() + Duration::from_secs_f64(self.rng.f64() * seconds)
    }

    pub fn fresh_name(&mut self, stem: &str) -> Str {
        self.serial += 1;
        format!("{stem}-{}", self.serial).into()
    }

    pub fn note(&mut self, what: impl std::fmt::Display) {
        self.journal.push(format!("{:>9.3} {what}", self.age().as_secs_f64()));
    }

    pub fn violate(&mut self, what: String) {
        self.note(&what);
        self.violation.get_or_insert(what);
    }

    pub fn cluster(&self) -> &Snapshot {
        self.store.snapshot()
    }

    pub fn pod(&self, key: &ObjectKey) -> Option<bellows_model::Pod> {
        self.store.pod(key).map(|pod| (**pod).clone())
    }

    pub fn put(&mut self, object: Object) {
        let (kind, key) = crate::watches::identify(&object);
        let entry = Entry { key, object: Some(object.clone()) };
        self.logs.entry(kind).or_default().push(entry);
        self.store.apply(object);
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        let entry = Entry { key: key.clone(), object: None };
        self.logs.entry(kind).or_default().push(entry);
        self.store.remove(kind, key);
    }

    pub fn step(&mut self) {
        self.run_instances();
        self.run_workloads();
        self.run_scheduler();
    }
}
