//! The cluster of a generated week, under a simple autoscaler: a pod goes to the first node with room, a node is
//! launched for a pod that finds none, and an empty node is deleted.

use super::demand::{Change, Demand};
use crate::apps::{App, Constraint};
use crate::groups::{DRIVER, Group, HOSTNAME, ZONE, ZONES};
use bellows_decode::decode_first;
use bellows_model::{
    Instance, Kind, Node, NodeGroup, NodeTemplate, Object, ObjectKey, Owner, Phase, Pod, PodRole, PodShape, Resources,
    Store, Str, Timestamp,
};
use bellows_recording::{Groups, Moment};
use serde_json::{Value, json};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// 2026-01-05T00:00:00Z, a Monday.
const START: i64 = 1_767_571_200;
const BOOT_SECONDS: u32 = 60;
const EMPTY_CHECK_SECONDS: u32 = 600;

struct Machine {
    group: usize,
    free: Resources,
    /// The app of each pod that is on it or is meant for it.
    apps: Vec<usize>,
}

/// The second at which something is done, and the number of its node or pod.
type Due = VecDeque<(u32, usize)>;

struct PlacedPod {
    pod: Pod,
    app: usize,
    machine: usize,
    /// The number of its claim, which its successor takes over.
    claim: Option<usize>,
}

pub struct Cluster<'a> {
    demand: &'a Demand,
    groups: Vec<Group>,
    store: Store,
    recorded_groups: Arc<Groups>,
    second: u32,
    serial: usize,
    machines: BTreeMap<usize, Machine>,
    pods: BTreeMap<usize, PlacedPod>,
    /// By app: its pods, oldest first.
    pods_of: Vec<VecDeque<usize>>,
    /// By app: the claims whose pods have stopped.
    free_claims: Vec<Vec<usize>>,
    booting: Due,
    unbound: Vec<usize>,
    starting: Due,
    daemon: Pod,
}

fn decode(kind: Kind, json: &Value) -> Object {
    let decoded = decode_first(kind, json.to_string().as_bytes()).ok().and_then(|decoded| decoded.object);
    decoded.expect("the generator writes valid objects")
}

fn node_name(machine: usize) -> Str {
    format!("node-{machine}").into()
}

impl<'a> Cluster<'a> {
    pub fn new(demand: &'a Demand) -> Self {
        let mut store = Store::default();
        let daemon_set = decode(Kind::DaemonSet, &App::plain("agent".into(), 100, 128).daemon_set());
        let Object::DaemonSet(set) = &daemon_set else { unreachable!("it was decoded as one") };
        let daemon = set.pod.clone();
        store.apply(daemon_set);
        store.apply(decode(Kind::StorageClass, &crate::apps::storage_class()));
        let mut cluster = Self {
            demand,
            groups: Group::catalog("general", &[16], &ZONES),
            store,
            recorded_groups: Arc::default(),
            second: 0,
            serial: 0,
            machines: BTreeMap::new(),
            pods: BTreeMap::new(),
            pods_of: vec![VecDeque::new(); demand.apps.len()],
            free_claims: vec![Vec::new(); demand.apps.len()],
            booting: Due::new(),
            unbound: Vec::new(),
            starting: Due::new(),
            daemon,
        };
        for (index, &replicas) in demand.first_replicas.iter().enumerate() {
            cluster.add_service(&demand.apps[index], replicas, index % 3 == 0);
        }
        // In turns, so that each service is spread over the nodes as in a cluster that has run for a while.
        for turn in 0..demand.first_replicas.iter().copied().max().unwrap_or(0) {
            for (app, _) in demand.first_replicas.iter().enumerate().filter(|(_, replicas)| turn < **replicas) {
                cluster.start_pod(app);
            }
        }
        cluster.settle(BOOT_SECONDS);
        cluster.settle(u32::MAX);
        cluster
    }

    fn add_service(&mut self, app: &App, replicas: usize, has_budget: bool) {
        let in_namespace = |mut object: Value| {
            object["metadata"]["namespace"] = "default".into();
            object
        };
        let kind = if app.constraint == Constraint::HasVolume { Kind::StatefulSet } else { Kind::ReplicaSet };
        self.store.apply(decode(kind, &in_namespace(app.replica_set(replicas))));
        if has_budget {
            let mut budget = in_namespace(app.disruption_budget(1));
            budget["status"] = json!({"disruptionsAllowed": 1});
            self.store.apply(decode(Kind::PodDisruptionBudget, &budget));
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::constant(START + i64::from(self.second), 0)
    }

    fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    pub fn apply(&mut self, change: Change) {
        let stopped = match change {
            Change::Start(app) => return self.start_pod(app),
            Change::StopNewest(app) => self.pods_of[app].pop_back(),
            Change::StopOldest(app) => self.pods_of[app].pop_front(),
        };
        let Some(PlacedPod { pod, app, machine, claim }) = stopped.and_then(|number| self.pods.remove(&number)) else {
            return;
        };
        self.store.remove(Kind::Pod, &pod.key);
        self.free_claims[app].extend(claim);
        if let Some(machine) = self.machines.get_mut(&machine) {
            machine.free.add(&pod.shape.requests);
            if let Some(position) = machine.apps.iter().position(|other| *other == app) {
                machine.apps.swap_remove(position);
            }
        }
        if app >= self.demand.first_replicas.len() && self.pods_of[app].is_empty() {
            self.store.remove(Kind::Job, &pod.workload());
        }
    }

    fn start_pod(&mut self, index: usize) {
        let app = &self.demand.apps[index];
        let has_volume = app.constraint == Constraint::HasVolume;
        let number = self.free_claims[index].pop().unwrap_or_else(|| self.next_serial());
        let Object::Pod(mut pod) = decode(Kind::Pod, &app.stored_pod(number, None)) else {
            unreachable!("it was decoded as one")
        };
        pod.created = Some(self.now());
        pod.uid = self.next_serial().to_string().into();
        if index >= self.demand.first_replicas.len() {
            let owner = Some(Owner { kind: "Job".into(), name: app.name.as_str().into() });
            pod.shape = Arc::new(PodShape { owner, ..PodShape::clone(&pod.shape) });
            self.store.apply(decode(Kind::Job, &json!({"metadata": {"name": app.name, "namespace": "default"}})));
        }
        let zone = match app.constraint {
            Constraint::HasVolume => Some(ZONES[number % ZONES.len()]),
            Constraint::SpreadsOverZones => ZONES.into_iter().min_by_key(|zone| self.pods_in_zone(index, zone)),
            Constraint::None | Constraint::OnePerNode => None,
        };
        if has_volume {
            for (kind, mut object) in [Kind::PersistentVolumeClaim, Kind::PersistentVolume]
                .into_iter()
                .zip(crate::apps::storage(number, zone))
            {
                object["metadata"]["namespace"] = "default".into();
                self.store.apply(decode(kind, &object));
            }
        }
        let machine = self.reserve(index, &pod.shape.requests, zone);
        self.store.apply(Object::Pod(pod.clone()));
        self.pods.insert(number, PlacedPod { pod, app: index, machine, claim: has_volume.then_some(number) });
        self.pods_of[index].push_back(number);
        self.unbound.push(number);
    }

    fn pods_in_zone(&self, app: usize, zone: &str) -> usize {
        let zone_of = |number: &usize| self.groups[self.machines[&self.pods[number].machine].group].zone;
        self.pods_of[app].iter().filter(|number| zone_of(number) == zone).count()
    }

    /// Returns the machine that the pod is meant for, which may have just been launched.
    fn reserve(&mut self, app: usize, requests: &Resources, zone: Option<&str>) -> usize {
        let is_one_per_node = self.demand.apps[app].constraint == Constraint::OnePerNode;
        let suits = |machine: &Machine| {
            machine.free.covers(requests)
                && zone.is_none_or(|zone| self.groups[machine.group].zone == zone)
                && !(is_one_per_node && machine.apps.contains(&app))
        };
        let found = self.machines.iter().find(|(_, machine)| suits(machine)).map(|(number, _)| *number);
        let number = found.unwrap_or_else(|| self.launch(zone));
        self.machines.entry(number).and_modify(|machine| {
            machine.free.subtract(requests);
            machine.apps.push(app);
        });
        number
    }

    /// Of the family with the most memory, which any pod fits, or of the general one.
    fn launch(&mut self, zone: Option<&str>) -> usize {
        let number = self.next_serial();
        let zone = ZONES.iter().position(|other| Some(*other) == zone).unwrap_or(number % ZONES.len());
        let group = ZONES.len() * (1 + self.machines.len() % 2) + zone;
        let mut free = self.node(number, group).allocatable;
        free.subtract(&self.daemon.shape.requests);
        self.machines.insert(number, Machine { group, free, apps: Vec::new() });
        self.booting.push_back((self.second + BOOT_SECONDS, number));
        self.record_groups();
        number
    }

    fn node(&self, machine: usize, group: usize) -> Node {
        let Object::Node(node) = decode(Kind::Node, &self.groups[group].node(&node_name(machine))) else {
            unreachable!("it was decoded as one")
        };
        Node { created: Some(self.now()), uid: node.name.clone(), ..node }
    }

    fn daemon_key(machine: usize) -> ObjectKey {
        ObjectKey::new("default", format!("agent-{machine}"))
    }

    fn register(&mut self, machine: usize) {
        let Some(group) = self.machines.get(&machine).map(|machine| machine.group) else { return };
        let name = node_name(machine);
        let drivers = json!([{"name": DRIVER, "nodeID": name, "allocatable": {"count": 25}, "topologyKeys": [ZONE]}]);
        self.store.apply(decode(Kind::CSINode, &json!({"metadata": {"name": name}, "spec": {"drivers": drivers}})));
        self.store.apply(Object::Node(self.node(machine, group)));
        let shape = Arc::new(PodShape { role: PodRole::Daemon, ..PodShape::clone(&self.daemon.shape) });
        let daemon =
            Pod { key: Self::daemon_key(machine), node: Some(name), shape, ready: true, ..self.daemon.clone() };
        self.store.apply(Object::Pod(Pod { phase: Phase::Running, ..daemon }));
    }

    /// Does all that is due by that second.
    fn settle(&mut self, second: u32) {
        while let Some((_, number)) = self.starting.pop_front_if(|(due, _)| *due <= second) {
            if let Some(placed) = self.pods.get_mut(&number).filter(|placed| placed.pod.node.is_some()) {
                placed.pod.phase = Phase::Running;
                placed.pod.ready = true;
                self.store.apply(Object::Pod(placed.pod.clone()));
            }
        }
        while let Some((_, machine)) = self.booting.pop_front_if(|(due, _)| *due <= second) {
            self.register(machine);
        }
        for number in std::mem::take(&mut self.unbound) {
            let Some(placed) = self.pods.get_mut(&number) else { continue };
            let node = node_name(placed.machine);
            if !self.store.snapshot().nodes.contains_key(&node) {
                self.unbound.push(number);
                continue;
            }
            placed.pod = Pod { node: Some(node), marked_unschedulable: false, ready: false, ..placed.pod.clone() };
            self.store.apply(Object::Pod(placed.pod.clone()));
            self.starting.push_back((second + 5, number));
        }
    }

    pub fn step(&mut self, second: u32) -> Moment {
        self.second = second;
        self.settle(second);
        if second.is_multiple_of(EMPTY_CHECK_SECONDS) {
            self.delete_empty_nodes();
        }
        Moment { at: self.now(), snapshot: self.store.snapshot().clone(), groups: self.recorded_groups.clone() }
    }

    fn delete_empty_nodes(&mut self) {
        for (machine, _) in self.machines.extract_if(.., |_, machine| machine.apps.is_empty()) {
            let key = ObjectKey::global(node_name(machine));
            self.store.remove(Kind::Pod, &Self::daemon_key(machine));
            self.store.remove(Kind::CSINode, &key);
            self.store.remove(Kind::Node, &key);
        }
        self.record_groups();
    }

    fn record_groups(&mut self) {
        let mut groups = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            let node = self.node(0, index);
            let members = self.machines.iter().filter(|(_, machine)| machine.group == index);
            let instances: Vec<Instance> =
                members.map(|(&number, _)| Instance { id: node_name(number), ..Instance::default() }).collect();
            let labels = node.labels.iter().filter(|(key, _)| key != HOSTNAME).cloned().collect();
            groups.push(NodeGroup {
                name: group.name.as_str().into(),
                max_size: 20_000,
                target_size: instances.len() as u32,
                zones: vec![group.zone.into()],
                price_per_hour: Some(group.price),
                template: NodeTemplate { allocatable: Some(node.allocatable), labels, ..NodeTemplate::default() },
                instances,
                ..NodeGroup::default()
            });
        }
        self.recorded_groups = Arc::new(Groups { inventory: groups.into(), ..Groups::default() });
    }
}
