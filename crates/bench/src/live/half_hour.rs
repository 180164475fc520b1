//! A varied workload that is the same in every run: services that follow a load curve, a rollout, batch jobs, and a
//! database with zonal volumes.

use super::SMALL_PODS;
use super::harness::Harness;
use super::kubelet::RUN_SECONDS;
use crate::apps::{App, Constraint};
use crate::groups::{ZONE, ZONES};
use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const SERVICES: [&str; 12] =
    ["web", "api", "search", "cart", "checkout", "auth", "images", "feed", "mail", "ads", "pricing", "gateway"];
const DATABASE: &str = "database";
const VOLUMES_PER_ZONE: usize = 6;
/// The share of each service's peak replicas, at equal steps through the run.
const LOAD: [f64; 15] = [0.5, 0.7, 1.0, 0.9, 0.55, 0.4, 0.35, 0.6, 0.95, 1.0, 0.7, 0.45, 0.3, 0.3, 0.35];
const JOBS: usize = 14;

enum Action {
    Create(Value),
    Patch { kind: &'static str, name: String, patch: Value },
}

/// Each action has its share of the run's length.
pub struct Workload(Vec<(f64, Action)>);

impl Workload {
    pub fn new(length: Duration, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut workload = Self(Vec::new());
        for (index, name) in SERVICES.into_iter().enumerate() {
            let constraint = match index {
                0..3 => Constraint::SpreadsOverZones,
                3 => Constraint::OnePerNode,
                _ => Constraint::None,
            };
            workload.add_service(&App { constraint, ..App::random(name.into(), &SMALL_PODS, &mut rng) }, &mut rng);
        }
        workload.add_rollout();
        workload.add_database();
        for number in 0..JOBS {
            let app = App::random(format!("batch-{number}"), &[1000, 2000, 3000], &mut rng);
            let run_time = length.mul_f64(0.03 + 0.12 * rng.f64());
            workload.0.push((0.85 * rng.f64(), Action::Create(job(&app, rng.u32(5..30), run_time))));
        }
        workload.0.sort_by(|a, b| a.0.total_cmp(&b.0));
        workload
    }

    fn scale(&mut self, at: f64, kind: &'static str, name: &str, replicas: u32) {
        self.0.push((at, Action::Patch { kind, name: name.into(), patch: json!({"spec": {"replicas": replicas}}) }));
    }

    fn add_service(&mut self, app: &App, rng: &mut Rng) {
        let peak = if app.constraint == Constraint::OnePerNode { 12.0 } else { f64::from(rng.u32(30..90)) };
        self.0.push((0.0, Action::Create(deployment(app, 0))));
        if rng.bool() {
            self.0.push((0.0, Action::Create(app.disruption_budget(2))));
        }
        for (step, load) in LOAD.into_iter().enumerate() {
            let at = (step as f64 + 0.5 * rng.f64()) / LOAD.len() as f64;
            self.scale(at, "Deployment", &app.name, (peak * load * (0.85 + 0.3 * rng.f64())) as u32);
        }
    }

    /// To a version that requests more.
    fn add_rollout(&mut self) {
        const NAME: &str = "orders";
        self.0.push((0.0, Action::Create(deployment(&App::plain(NAME.into(), 500, 1024), 30))));
        let patch = json!({"spec": {"template": App::plain(NAME.into(), 750, 2048).template()}});
        self.0.push((0.45, Action::Patch { kind: "Deployment", name: NAME.into(), patch }));
    }

    fn add_database(&mut self) {
        let class = json!({
            "kind": "StorageClass", "metadata": {"name": DATABASE},
            "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
        });
        self.0.push((0.0, Action::Create(class)));
        let size = json!({"storage": "100Gi"});
        for zone in ZONES {
            for number in 0..VOLUMES_PER_ZONE {
                let name = format!("{zone}-{number}");
                let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
                let spec = json!({
                    "storageClassName": DATABASE, "capacity": size, "accessModes": ["ReadWriteOnce"],
                    "hostPath": {"path": format!("/disks/{name}")}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
                });
                let volume = json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
                self.0.push((0.0, Action::Create(volume)));
            }
        }
        let mut set = App::plain(DATABASE.into(), 1000, 6144).replica_set(6);
        set["kind"] = "StatefulSet".into();
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        let claim =
            json!({"storageClassName": DATABASE, "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}});
        set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        self.0.push((0.01, Action::Create(set)));
        self.scale(0.3, "StatefulSet", DATABASE, 12);
        self.scale(0.7, "StatefulSet", DATABASE, 9);
    }

    pub async fn play(&self, harness: &Harness, length: Duration) -> Result<()> {
        let started = Instant::now();
        for (at, action) in &self.0 {
            sleep_until(started + length.mul_f64(*at)).await;
            match action {
                Action::Create(object) => harness.create_all([object.clone()]).await?,
                Action::Patch { kind, name, patch } => {
                    harness.cluster.patch(kind, name, patch.clone()).await?;
                }
            }
        }
        sleep_until(started + length).await;
        Ok(())
    }
}

fn deployment(app: &App, replicas: usize) -> Value {
    let mut deployment = app.replica_set(replicas);
    deployment["kind"] = "Deployment".into();
    deployment
}

fn job(app: &App, pods: u32, run_time: Duration) -> Value {
    let mut template = app.template();
    template["metadata"]["labels"][RUN_SECONDS] = run_time.as_secs().to_string().into();
    template["spec"]["restartPolicy"] = "Never".into();
    // Otherwise a few evictions would fail the Job.
    let ignore_evictions = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    let spec =
        json!({"parallelism": pods, "completions": pods, "podFailurePolicy": ignore_evictions, "template": template});
    json!({"kind": "Job", "metadata": {"name": app.name}, "spec": spec})
}
