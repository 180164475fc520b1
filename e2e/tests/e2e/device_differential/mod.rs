//! Compares Bellows' device allocation with the real scheduler's, on seeded random clusters.
//!
//! First an extender refuses every node, so that each pod's verdicts are about the same cluster. Then gated pods are
//! released one by one and bound, while one simulation follows, and the devices that they get are compared too.

mod padding;
mod tally;

use crate::differential::{NAMESPACES, all_pods, clear, load, read, simulate, start_extender_with};
use anyhow::{Context, Result, ensure};
use bellows_check::random::{self, DeviceFeatures, Purpose};
use bellows_e2e::{Cluster, eventually};
use bellows_fit::PodOrigin;
use bellows_model::{Allocation, Kind, Object, Pod, PodDeviceClaim, Snapshot, Timestamp};
use bellows_testbed::{ControlPlane, Programs, Setup};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tally::{Outcome, Tally};

/// The first version that serves `resource.k8s.io/v1`.
const FIRST_MINOR_VERSION: u32 = 34;

/// The later features' gates, each with the minor versions in which it exists and is off by default.
const FEATURE_GATES: [(&str, RangeInclusive<u32>); 6] = [
    ("DRAConsumableCapacity", 34..=35),
    ("DRADeviceBindingConditions", 34..=35),
    ("DRADeviceTaints", 34..=35),
    ("DRADeviceTaintRules", 35..=36),
    ("DRAExtendedResource", 34..=35),
    ("DRAPartitionableDevices", 34..=35),
];

/// What the extender has seen, and is to do.
#[derive(Default)]
struct Extender {
    /// By pod uid, the nodes that passed the scheduler's filters.
    feasible: HashMap<String, Vec<String>>,
    /// The uid of the one pod that may be bound.
    turn: String,
}

impl Extender {
    /// The pod whose turn it is gets the first node by name, so that pods come to compete for its devices.
    fn filter(&mut self, uid: String, nodes: Vec<String>) -> Vec<String> {
        let chosen = if uid == self.turn { nodes.iter().min().cloned() } else { None };
        self.feasible.insert(uid, nodes);
        chosen.into_iter().collect()
    }

    /// What the scheduler made of a pod that it has tried.
    fn outcome(&self, pod: &Value) -> Outcome {
        let condition = &pod["status"]["conditions"][0];
        if condition["reason"] == "SchedulerError" {
            return Outcome::Error(condition["message"].to_string());
        }
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        Outcome::Feasible(self.feasible.get(uid).cloned().unwrap_or_default())
    }
}

fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].is_array()
}

fn has_been_tried(pod: &Value) -> bool {
    let reason = pod["status"]["conditions"][0]["reason"].as_str();
    pod["spec"]["nodeName"].is_string() || reason.is_some_and(|reason| reason != "SchedulingGated")
}

struct Comparison {
    cluster: Cluster,
    extender: Arc<Mutex<Extender>>,
    tally: Tally,
}

impl Comparison {
    async fn judge_pending_pods(&mut self, snapshot: &Snapshot) -> Result<()> {
        let cluster = &self.cluster;
        let are_all_tried =
            async || Ok(all_pods(cluster).await?.iter().all(|pod| is_gated(pod) || has_been_tried(pod)));
        eventually("the scheduler has tried every pod", are_all_tried).await?;
        let (mut sim, nodes) = simulate(snapshot);
        for object in all_pods(cluster).await?.iter().filter(|pod| !is_gated(pod)) {
            if let Some(pod) = snapshot.unbound_pods.values().find(|pod| object["metadata"]["uid"] == pod.uid.as_str())
            {
                let id = sim.prepare(pod, PodOrigin::Pending);
                self.tally.compare_verdicts(&mut sim, id, &nodes, &self.extender.lock().unwrap().outcome(object));
            }
        }
        Ok(())
    }

    async fn bind_gated_pods(&mut self, first: &Snapshot) -> Result<()> {
        let mut waiting = first.unbound_pods.values().filter(|pod| pod.key.name.starts_with("gated-")).peekable();
        let mut snapshot = first.clone();
        while waiting.peek().is_some() {
            let (mut sim, nodes) = simulate(&snapshot);
            for pod in waiting.by_ref() {
                let object = self.release(pod).await?;
                let id = sim.prepare(pod, PodOrigin::Pending);
                self.tally.compare_verdicts(&mut sim, id, &nodes, &self.extender.lock().unwrap().outcome(&object));
                let Some(node) = object["spec"]["nodeName"].as_str() else { continue };
                sim.place(id, nodes[node]);
                let theirs = self.allocations_of(&object).await?;
                if !self.tally.compare_devices(&snapshot, pod, node, &sim.device_allocations(id), &theirs) {
                    break;
                }
            }
            // The scheduler took other devices than the simulation, which therefore starts again from the cluster.
            snapshot = read(&self.cluster, Kind::ALL).await?;
        }
        Ok(())
    }

    /// Lets the scheduler try a gated pod, and returns it as it is afterwards.
    async fn release(&self, pod: &Pod) -> Result<Value> {
        self.extender.lock().unwrap().turn = pod.uid.to_string();
        let cluster = self.cluster.within(&pod.key.namespace);
        cluster.patch("Pod", &pod.key.name, json!({"spec": {"schedulingGates": null}})).await?;
        // With so many pods in turn, `eventually` would spend most of the test asleep.
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let object = cluster.get("Pod", &pod.key.name).await?;
            if has_been_tried(&object) {
                self.extender.lock().unwrap().turn.clear();
                return Ok(object);
            }
            ensure!(Instant::now() < deadline, "the scheduler did not try {}", pod.key);
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    }

    async fn allocations_of(&self, pod: &Value) -> Result<Vec<Allocation>> {
        let Some(Object::Pod(pod)) = bellows_decode::decode(Kind::Pod, pod.to_string().as_bytes())? else {
            anyhow::bail!("not a pod: {pod}")
        };
        let mut allocations = Vec::new();
        for name in pod.device_claims.iter().filter_map(PodDeviceClaim::claim_name) {
            let claim = self.cluster.within(&pod.key.namespace).get("ResourceClaim", name).await?;
            if let Some(Object::ResourceClaim(claim)) =
                bellows_decode::decode(Kind::ResourceClaim, claim.to_string().as_bytes())?
            {
                allocations.push(claim.allocation.context("a bound pod's claim is not allocated")?);
            }
        }
        Ok(allocations)
    }
}

async fn clear_devices(cluster: &Cluster, features: DeviceFeatures) -> Result<()> {
    for namespace in NAMESPACES {
        let cluster = cluster.within(namespace);
        for claim in cluster.list("ResourceClaim", "").await? {
            if claim["metadata"]["finalizers"].is_array() {
                let no_finalizers = json!({"metadata": {"finalizers": null}});
                cluster.patch("ResourceClaim", bellows_e2e::name_of(&claim), no_finalizers).await?;
            }
        }
        for kind in ["ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass"] {
            cluster.delete_all(kind, "").await?;
        }
    }
    if features == DeviceFeatures::All {
        cluster.delete_all("DeviceTaintRule", "").await?;
    }
    clear(cluster).await
}

/// With binding conditions on, the scheduler dates each allocation. It cannot reserve a claim whose allocation has no date.
fn date_allocations(objects: &mut [Value]) {
    for allocation in objects.iter_mut().filter_map(|object| object.pointer_mut("/status/allocation")) {
        allocation["allocationTimestamp"] = json!(Timestamp::now());
    }
}

/// `BELLOWS_SEEDS=FROM..TO` runs other seeds.
async fn compare(features: DeviceFeatures) -> Result<()> {
    let minor = Programs::get()?.minor_version()?;
    if minor < FIRST_MINOR_VERSION {
        println!("skipped: Kubernetes 1.{minor} does not serve resource.k8s.io/v1");
        return Ok(());
    }
    let mut setup = Setup { bare: true, ..Setup::default() };
    if features == DeviceFeatures::All {
        let off = FEATURE_GATES.iter().filter(|(_, versions)| versions.contains(&minor));
        setup.feature_gates = off.map(|(gate, _)| gate.to_string()).collect();
        setup.api_versions = vec!["resource.k8s.io/v1alpha3".into()];
    }
    println!("Kubernetes 1.{minor} with the gates {:?}", setup.feature_gates);
    let control_plane = ControlPlane::start(setup)?;
    let cluster = Cluster::connect(&control_plane.kubeconfig(), "default").await?;
    let extender = Arc::<Mutex<Extender>>::default();
    let mut comparison = Comparison { cluster: cluster.clone(), extender: extender.clone(), tally: Tally::default() };
    let filter = move |uid, nodes| extender.lock().unwrap().filter(uid, nodes);
    let flags = [start_extender_with(&control_plane, filter).await?];

    let objects_of =
        |seed| random::cluster_with_devices_for_version(seed, Purpose::Scheduling, features, minor).objects;
    for namespace in objects_of(0).into_iter().filter(|object| object["kind"] == "Namespace") {
        cluster.create(namespace).await?;
    }
    for seed in random::seeds(0..3) {
        let mut objects = objects_of(seed);
        if features == DeviceFeatures::All && minor == 34 {
            padding::pad_slices(&mut objects);
        }
        if features == DeviceFeatures::All {
            date_allocations(&mut objects);
        }
        comparison.tally.seed = seed;
        load(&cluster, objects).await.with_context(|| format!("seed {seed}"))?;
        let snapshot = read(&cluster, Kind::ALL).await?;
        let scheduler = control_plane.start_scheduler(&flags)?;
        comparison.judge_pending_pods(&snapshot).await.with_context(|| format!("seed {seed}"))?;
        comparison.bind_gated_pods(&snapshot).await.with_context(|| format!("seed {seed}"))?;
        drop(scheduler);
        clear_devices(&cluster, features).await?;
    }
    comparison.tally.conclude();
    Ok(())
}

#[tokio::test]
async fn device_verdicts_are_the_real_schedulers_with_default_gates() -> Result<()> {
    compare(DeviceFeatures::Basic).await
}

#[tokio::test]
async fn device_verdicts_are_the_real_schedulers_with_later_features() -> Result<()> {
    compare(DeviceFeatures::All).await
}
