//! Compares Bellows' filters with the real scheduler's, pod by node, on seeded random clusters.
//!
//! The scheduler tells an extender which nodes passed its filters. This one notes them and refuses
//! them all, so that no pod is ever placed and every verdict is about the same cluster.

use anyhow::Result;
use bellows_check::random::{self, Purpose};
use bellows_cluster::live::{ClusterApi, KubeApi, ListScope};
use bellows_e2e::{Cluster, eventually, name_of};
use bellows_fit::{FilterFailure, NodeSpec, PodOrigin, Simulation, VolumeIndex, per_node_keys};
use bellows_model::{Kind, Snapshot, Store};
use bellows_testbed::{ControlPlane, Setup};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

const NAMESPACES: [&str; 2] = ["red", "blue"];

/// By pod uid, the nodes that the scheduler would accept.
type Feasible = Arc<Mutex<HashMap<String, Vec<String>>>>;

/// Starts the extender, and returns the flag that makes a scheduler use it.
async fn start_extender(control_plane: &ControlPlane, feasible: Feasible) -> Result<String> {
    let note = async move |axum::Json(call): axum::Json<Value>| {
        let uid = call["Pod"]["metadata"]["uid"].as_str().unwrap().into();
        feasible.lock().unwrap().insert(uid, serde_json::from_value(call["NodeNames"].clone()).unwrap());
        axum::Json(json!({"NodeNames": []}))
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

async fn load(cluster: &Cluster, mut objects: Vec<Value>) -> Result<()> {
    // Claims name their pods by uid, which only the server can give.
    objects.sort_by_key(|object| object["kind"] == "PersistentVolumeClaim");
    let mut uids = HashMap::new();
    for mut object in objects.into_iter().filter(|object| object["kind"] != "Namespace") {
        let kind = object["kind"].as_str().unwrap().to_owned();
        let name = name_of(&object).to_owned();
        let cluster = cluster.within(object["metadata"]["namespace"].as_str().unwrap_or_default());
        if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0/uid") {
            *owner = uids.get(owner).unwrap_or(owner).clone();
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

async fn clear(cluster: &Cluster) -> Result<()> {
    let namespaced = ["Pod", "PersistentVolumeClaim", "CSIStorageCapacity"];
    let global =
        ["PersistentVolume", "Node", "CSINode", "VolumeAttachment", "StorageClass", "CSIDriver", "RuntimeClass"];
    for namespace in NAMESPACES {
        for kind in namespaced.iter().chain(&global) {
            cluster.within(namespace).delete_all(kind, "").await?;
        }
    }
    Ok(())
}

async fn read(cluster: &Cluster, kinds: &[Kind]) -> Result<Snapshot> {
    let mut store = Store::default();
    for &kind in kinds {
        for object in KubeApi(cluster.client.clone()).list(&ListScope::all(kind)).await? {
            store.apply(object);
        }
    }
    Ok(store.snapshot().clone())
}

#[derive(Debug, Default)]
struct Tally {
    fits: usize,
    refusals: BTreeMap<String, usize>,
    /// Bellows refuses a node that lacks the volume's driver, where the scheduler binds a pod that can never start.
    deliberate: usize,
    disagreements: Vec<String>,
}

impl Tally {
    fn compare(&mut self, seed: u64, snapshot: &Snapshot, feasible: &HashMap<String, Vec<String>>) {
        let volumes = Arc::new(VolumeIndex::new(snapshot, per_node_keys(snapshot, std::iter::empty())));
        let mut sim = Simulation::new(snapshot.clone(), volumes, []);
        let mut nodes = Vec::new();
        for (name, node) in snapshot.nodes.iter() {
            let spec =
                NodeSpec { node: node.clone(), csi: snapshot.csi_nodes.get(name).cloned(), ..NodeSpec::default() };
            let class = sim.new_node_class();
            nodes.push((name, sim.add_node(spec, class, snapshot.pods_on(name))));
        }
        for pod in snapshot.unbound_pods.values() {
            let id = sim.prepare(pod, PodOrigin::Pending);
            for &(name, node) in &nodes {
                let is_accepted =
                    feasible.get(pod.uid.as_str()).is_some_and(|nodes| nodes.iter().any(|node| node == name));
                match (sim.check(id, node), is_accepted) {
                    (Ok(()), true) => self.fits += 1,
                    (Err(failure), false) => {
                        *self
                            .refusals
                            .entry(format!("{failure:?}").split(['(', ' ']).next().unwrap().into())
                            .or_default() += 1
                    }
                    (Err(FilterFailure::DriverMissing(_) | FilterFailure::ProvisionerMissing(_)), true) => {
                        self.deliberate += 1
                    }
                    (ours, _) => {
                        self.disagreements.push(format!("seed {seed}: {} on {name}: Bellows says {ours:?}", pod.key))
                    }
                }
            }
        }
    }
}

/// `BELLOWS_SEEDS=FROM..TO` runs other seeds.
#[tokio::test]
async fn fit_verdicts_are_the_real_schedulers() -> Result<()> {
    let control_plane = ControlPlane::start(Setup { bare: true, ..Setup::default() })?;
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
        load(&cluster, random::cluster(seed, Purpose::Scheduling).objects).await?;
        let snapshot = read(&cluster, Kind::ALL).await?;
        // A new scheduler lists everything before it starts, so none of its caches can lag.
        let scheduler = control_plane.start_scheduler(&flags)?;
        let are_all_tried = async || {
            let pods = [
                cluster.within(NAMESPACES[0]).list("Pod", "").await?,
                cluster.within(NAMESPACES[1]).list("Pod", "").await?,
            ];
            Ok(pods.iter().flatten().all(|pod| pod["status"]["conditions"].is_array()))
        };
        eventually("the scheduler has tried every pod", are_all_tried).await?;
        drop(scheduler);
        tally.compare(seed, &snapshot, &feasible.lock().unwrap());
        clear(&cluster).await?;
    }
    let refusals: usize = tally.refusals.values().sum();
    println!("{} fit, {refusals} refused {:?}, {} refused on purpose", tally.fits, tally.refusals, tally.deliberate);
    assert!(tally.disagreements.is_empty(), "{}", tally.disagreements.join("\n"));
    assert!(tally.fits.min(refusals) * 6 > tally.fits + refusals, "one answer is too rare");
    Ok(())
}
