//! Compares Bellows' filters with the real scheduler's, pod by node, on seeded random clusters.
//!
//! The scheduler tells an extender which nodes passed its filters. This one notes them and refuses
//! them all, so that no pod is ever placed and every verdict is about the same cluster.

use anyhow::Result;
use bellows_check::random::{self, Purpose};
use bellows_cluster::live::{ClusterApi, KubeApi, ListScope};
use bellows_e2e::{Cluster, eventually, name_of};
use bellows_fit::{FilterFailure, NodeId, NodeSpec, PodOrigin, Simulation, VolumeIndex, per_node_keys};
use bellows_model::{InTreePlugin, Kind, Object, ObjectKey, Snapshot, Store};
use bellows_testbed::{ControlPlane, Programs, Setup};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

pub const NAMESPACES: [&str; 2] = ["red", "blue"];

/// The feature gates that bear on the filters, each with the minor versions in which it exists and is off by default.
const FEATURE_GATES: [(&str, RangeInclusive<u32>); 9] = [
    ("CSIMigrationPortworx", 30..=30),
    ("MatchLabelKeysInPodAffinity", 30..=30),
    ("InPlacePodVerticalScaling", 30..=32),
    ("VolumeAttributesClass", 31..=33),
    ("PodLevelResources", 32..=33),
    ("NodeDeclaredFeatures", 35..=35),
    ("RestartAllContainersOnContainerExits", 35..=35),
    ("InPlacePodLevelResourcesVerticalScaling", 35..=35),
    ("TaintTolerationComparisonOperators", 35..=36),
];

/// By pod uid, the nodes that the scheduler would accept.
type Feasible = Arc<Mutex<HashMap<String, Vec<String>>>>;

/// Starts the extender, and returns the flag that makes a scheduler use it.
async fn start_extender(control_plane: &ControlPlane, feasible: Feasible) -> Result<String> {
    let note_and_refuse = move |uid, nodes| {
        feasible.lock().unwrap().insert(uid, nodes);
        Vec::new()
    };
    start_extender_with(control_plane, note_and_refuse).await
}

/// `filter` gets a pod's uid and the nodes that passed the scheduler's filters, and returns those that it may have.
pub async fn start_extender_with(
    control_plane: &ControlPlane,
    filter: impl Fn(String, Vec<String>) -> Vec<String> + Clone + Send + Sync + 'static,
) -> Result<String> {
    let note = async move |axum::Json(call): axum::Json<Value>| {
        let uid = call["Pod"]["metadata"]["uid"].as_str().unwrap().into();
        axum::Json(json!({"NodeNames": filter(uid, serde_json::from_value(call["NodeNames"].clone()).unwrap())}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": control_plane.kubeconfig(), "qps": 500, "burst": 1000},
        "percentageOfNodesToScore": 100,
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": [{"urlPrefix": format!("http://{}", listener.local_addr()?), "filterVerb": "filter", "nodeCacheCapable": true}],
    });
    std::fs::write(control_plane.folder().join("scheduler.json"), config.to_string())?;
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/filter", axum::routing::post(note))).into_future());
    Ok("--config=scheduler.json".into())
}

pub async fn load(cluster: &Cluster, mut objects: Vec<Value>) -> Result<()> {
    // Claims name their pods by uid, which only the server can give.
    objects.sort_by_key(|object| object["kind"] == "PersistentVolumeClaim" || object["kind"] == "ResourceClaim");
    let mut uids: HashMap<Value, Value> = HashMap::new();
    for mut object in objects.into_iter().filter(|object| object["kind"] != "Namespace") {
        let kind = object["kind"].as_str().unwrap().to_owned();
        let name = name_of(&object).to_owned();
        let cluster = cluster.within(object["metadata"]["namespace"].as_str().unwrap_or_default());
        if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0/uid") {
            *owner = uids.get(owner).unwrap_or(owner).clone();
        }
        for user in object.pointer_mut("/status/reservedFor").and_then(Value::as_array_mut).into_iter().flatten() {
            user["uid"] = uids[&user["uid"]].clone();
        }
        let created = cluster.create(object.clone()).await?;
        if kind == "Pod" {
            uids.insert(json!(name), created["metadata"]["uid"].clone());
        }
        if object["status"].is_object() {
            cluster.patch(&kind, &format!("{name}/status"), json!({"status": object["status"]})).await?;
        }
        if object["metadata"]["deletionTimestamp"].is_string() {
            cluster.delete(&kind, &name, 3600).await?;
        }
    }
    Ok(())
}

pub async fn clear(cluster: &Cluster) -> Result<()> {
    let namespaced =
        ["Pod", "PersistentVolumeClaim", "CSIStorageCapacity", "ReplicaSet", "ReplicationController", "StatefulSet"];
    let global =
        ["PersistentVolume", "Node", "CSINode", "VolumeAttachment", "StorageClass", "CSIDriver", "RuntimeClass"];
    for namespace in NAMESPACES {
        for kind in namespaced.iter().chain(&global) {
            cluster.within(namespace).delete_all(kind, "").await?;
        }
    }
    Ok(())
}

/// At the first of the kind's versions that is served.
async fn list(cluster: &Cluster, kind: Kind) -> Result<Vec<Object>> {
    for &version in kind.versions() {
        match KubeApi(cluster.client.clone()).list(&ListScope { version, ..ListScope::all(kind) }).await {
            Err(error) if error.makes_unavailable(kind) => {}
            listed => return Ok(listed?),
        }
    }
    Ok(vec![Object::Unavailable(kind)])
}

pub async fn read(cluster: &Cluster, kinds: &[Kind]) -> Result<Snapshot> {
    let mut store = Store::default();
    for &kind in kinds {
        for object in list(cluster, kind).await? {
            store.apply(object);
        }
    }
    Ok(store.snapshot().clone())
}

/// Which scheduler is being compared with.
#[derive(Clone, Copy)]
struct Version {
    minor: u32,
    has_default_gates: bool,
}

impl Version {
    fn feature_gates(self) -> Vec<String> {
        let off = FEATURE_GATES.iter().filter(|(_, versions)| versions.contains(&self.minor));
        if self.has_default_gates { Vec::new() } else { off.map(|(gate, _)| gate.to_string()).collect() }
    }

    fn random_objects(self, seed: u64) -> Vec<Value> {
        let mut objects = random::cluster_for_version(seed, Purpose::Scheduling, self.minor).objects;
        if self.has_default_gates && self.minor < 33 {
            // With its gate off no kubelet reports a resize, though the API server may accept such a status.
            for status in objects.iter_mut().filter_map(|object| object.get_mut("status")?.as_object_mut()) {
                status.retain(|field, _| field != "containerStatuses" && field != "resize");
            }
        }
        objects
    }

    /// The snapshot without what Bellows counts in every version and this scheduler does not count yet.
    async fn view_of(self, cluster: &Cluster, snapshot: &Snapshot) -> Result<Snapshot> {
        let mut store = Store::from(snapshot);
        if self.minor < 32 {
            store.retain(Kind::VolumeAttachment, |_| false);
        }
        if self.minor < 31 && self.has_default_gates {
            for csi_node in snapshot.csi_nodes.values() {
                let mut csi_node = (**csi_node).clone();
                for driver in csi_node.drivers.iter_mut().filter(|driver| driver.name == InTreePlugin::PORTWORX.driver)
                {
                    driver.attach_limit = None;
                }
                store.apply(Object::CsiNode(csi_node));
            }
        }
        for mut pod in all_pods(cluster).await? {
            self.remove_uncounted(&mut pod);
            store.apply(bellows_decode::decode(Kind::Pod, pod.to_string().as_bytes())?.unwrap());
        }
        Ok(store.snapshot().clone())
    }

    fn remove_uncounted(self, pod: &mut Value) {
        if self.minor < 34 {
            for container in pod["spec"]["initContainers"].as_array_mut().into_iter().flatten() {
                container["ports"].take();
            }
        }
        // During a resize, each of these versions reads only one of the two amounts in a container's status.
        for status in pod["status"]["containerStatuses"].as_array_mut().into_iter().flatten() {
            if self.minor < 32 {
                status["resources"].take();
            } else if self.minor == 32 {
                status["allocatedResources"].take();
            }
        }
    }
}

pub async fn all_pods(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut pods = Vec::new();
    for namespace in NAMESPACES {
        pods.extend(cluster.within(namespace).list("Pod", "").await?);
    }
    Ok(pods)
}

/// A simulation with the snapshot's nodes and bound pods, and the id of each node by its name.
pub fn simulate(snapshot: &Snapshot) -> (Simulation, BTreeMap<&str, NodeId>) {
    let volumes = Arc::new(VolumeIndex::new(snapshot, per_node_keys(snapshot, std::iter::empty())));
    let mut sim = Simulation::new(snapshot.clone(), volumes, []);
    let mut nodes = BTreeMap::new();
    for (name, node) in snapshot.nodes.iter() {
        let spec = NodeSpec { node: node.clone(), csi: snapshot.csi_nodes.get(name).cloned(), ..NodeSpec::default() };
        let class = sim.new_node_class();
        nodes.insert(name.as_str(), sim.add_node(spec, class, snapshot.pods_on(name)));
    }
    (sim, nodes)
}

/// Bellows' answer for each pending pod on each node, by the pod's key and the node's name.
fn verdicts(snapshot: &Snapshot) -> BTreeMap<(ObjectKey, &str), Result<(), FilterFailure>> {
    let (mut sim, nodes) = simulate(snapshot);
    let mut verdicts = BTreeMap::new();
    for pod in snapshot.unbound_pods.values() {
        let id = sim.prepare(pod, PodOrigin::Pending);
        for (&name, &node) in &nodes {
            verdicts.insert((pod.key.clone(), name), sim.check(id, node));
        }
    }
    verdicts
}

fn is_for_a_missing_driver(failure: FilterFailure) -> bool {
    matches!(
        failure,
        FilterFailure::DriverMissing(_) | FilterFailure::ProvisionerMissing(_) | FilterFailure::InlineDriverMissing
    )
}

fn count(counts: &mut BTreeMap<String, usize>, failure: FilterFailure) {
    *counts.entry(format!("{failure:?}").split(['(', ' ']).next().unwrap().into()).or_default() += 1;
}

#[derive(Debug, Default)]
struct Tally {
    fits: usize,
    refusals: BTreeMap<String, usize>,
    /// Bellows refuses a node that lacks the volume's driver, where the scheduler binds a pod that can never start.
    missing_driver: usize,
    /// Bellows refuses, and would agree with the scheduler but for something that only later versions count.
    later_rule: BTreeMap<String, usize>,
    disagreements: Vec<String>,
}

impl Tally {
    fn compare(&mut self, seed: u64, snapshot: &Snapshot, view: &Snapshot, feasible: &HashMap<String, Vec<String>>) {
        let in_view = verdicts(view);
        for (pair, ours) in verdicts(snapshot) {
            let (pod, name) = &pair;
            let accepted_nodes = feasible.get(snapshot.unbound_pods[pod].uid.as_str());
            let is_accepted = accepted_nodes.is_some_and(|nodes| nodes.iter().any(|node| node == name));
            match (ours, in_view[&pair], is_accepted) {
                (Ok(()), Ok(()), true) => self.fits += 1,
                (Err(failure), Err(_), false) => count(&mut self.refusals, failure),
                (Err(_), Err(failure), true) if is_for_a_missing_driver(failure) => self.missing_driver += 1,
                (Err(failure), Ok(()), true) => count(&mut self.later_rule, failure),
                (_, in_view, _) => self.disagreements.push(format!(
                    "seed {seed}: {pod} on {name}: Bellows says {ours:?}, and {in_view:?} by this version's rules"
                )),
            }
        }
    }
}

/// `BELLOWS_SEEDS=FROM..TO` runs other seeds, and `BELLOWS_KUBERNETES=1.30.3` another version.
/// `BELLOWS_DEFAULT_GATES=1` leaves the feature gates alone, and the API server then drops the fields behind them.
#[tokio::test]
async fn fit_verdicts_are_the_real_schedulers() -> Result<()> {
    let has_default_gates = std::env::var_os("BELLOWS_DEFAULT_GATES").is_some();
    let version = Version { minor: Programs::get()?.minor_version()?, has_default_gates };
    let control_plane =
        ControlPlane::start(Setup { bare: true, feature_gates: version.feature_gates(), ..Setup::default() })?;
    let cluster = Cluster::connect(&control_plane.kubeconfig(), "default").await?;
    let feasible = Feasible::default();
    let flags = [start_extender(&control_plane, feasible.clone()).await?];
    for namespace in
        random::cluster(0, Purpose::Scheduling).objects.into_iter().filter(|object| object["kind"] == "Namespace")
    {
        cluster.create(namespace).await?;
    }
    let mut tally = Tally::default();
    for seed in random::seeds(0..6) {
        load(&cluster, version.random_objects(seed)).await?;
        let snapshot = read(&cluster, Kind::ALL).await?;
        let view = version.view_of(&cluster, &snapshot).await?;
        // A new scheduler lists everything before it starts, so none of its caches can lag.
        let scheduler = control_plane.start_scheduler(&flags)?;
        let are_all_tried = async || {
            let pods = all_pods(&cluster).await?;
            Ok(pods.iter().all(|pod| pod["spec"]["nodeName"].is_string() || pod["status"]["conditions"].is_array()))
        };
        eventually("the scheduler has tried every pod", are_all_tried).await?;
        drop(scheduler);
        tally.compare(seed, &snapshot, &view, &feasible.lock().unwrap());
        clear(&cluster).await?;
    }
    let refusals: usize = tally.refusals.values().sum();
    println!("Kubernetes 1.{} with the gates {:?}", version.minor, version.feature_gates());
    println!("{} fit, {refusals} refused {:?}", tally.fits, tally.refusals);
    println!(
        "Bellows alone refused {} for a missing driver, and by later rules {:?}",
        tally.missing_driver, tally.later_rule
    );
    assert!(tally.disagreements.is_empty(), "{}", tally.disagreements.join("\n"));
    assert!(tally.fits.min(refusals) * 6 > tally.fits + refusals, "one answer is too rare");
    Ok(())
}
