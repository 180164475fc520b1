//! Writes the snapshots that the offline benchmarks read.

use crate::apps::{App, Habit, storage, storage_class};
use crate::machines::{DRIVER, Group, ZONE, ZONES, cloud_file};
use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use tempfile::TempDir;

/// A folder with cluster.json and cloud.yaml.
pub struct Input {
    folder: TempDir,
    list: BufWriter<File>,
    pods: usize,
}

impl Input {
    fn new(groups: &[Group]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("cloud.yaml"), cloud_file(groups))?;
        let mut list = BufWriter::new(File::create(folder.path().join("cluster.json"))?);
        write!(list, r#"{{"apiVersion":"v1","kind":"List","items":[{}"#, storage_class())?;
        Ok(Self { folder, list, pods: 0 })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn add(&mut self, object: &Value) -> Result<()> {
        self.list.write_all(b",\n")?;
        Ok(serde_json::to_writer(&mut self.list, object)?)
    }

    /// `home` is a node and its zone.
    fn add_pod(&mut self, app: &App, home: Option<(&str, &str)>) -> Result<()> {
        self.pods += 1;
        if app.habit == Habit::HasVolume {
            storage(self.pods, home.map(|it| it.1)).iter().try_for_each(|object| self.add(object))?;
        }
        self.add(&app.stored_pod(self.pods, home.map(|it| it.0)))
    }

    fn finish(mut self) -> Result<Self> {
        self.list.write_all(b"]}")?;
        self.list.flush()?;
        Ok(self)
    }
}

/// No nodes, and so many pods of each app.
pub fn pending(groups: &[Group], demand: &[(App, usize)]) -> Result<Input> {
    let mut input = Input::new(groups)?;
    for (app, pods) in demand {
        (0..*pods).try_for_each(|_| input.add_pod(app, None))?;
    }
    input.finish()
}

/// About thirty pods on each node, and two pending for each. One node in six is nearly idle.
pub fn busy(nodes: usize, seed: u64) -> Result<Input> {
    let mut rng = Rng::with_seed(seed);
    let [services, batch] = ["services", "batch"].map(|pool| Group::catalog(pool, &[8, 16, 32], &ZONES));
    let mut input = Input::new(&[services.as_slice(), &batch].concat())?;
    let app = |name: String, sizes: &[u32], rng: &mut Rng| App::random(name, sizes, rng).with_random_habit(rng);
    let running: Vec<App> =
        (0..nodes.max(50)).map(|it| app(format!("web-{it}"), &[100, 250, 500, 750], &mut rng)).collect();
    for (number, group) in services.iter().cycle().take(nodes).enumerate() {
        let name = format!("node-{number}");
        input.add(&group.node(&name))?;
        let drivers = json!([{"name": DRIVER, "nodeID": name, "topologyKeys": [ZONE], "allocatable": {"count": 25}}]);
        input.add(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}))?;
        let percent = if number % 6 == 0 { 20 } else { 90 };
        let mut room = (group.millicores * percent / 100, group.mebibytes * percent / 100);
        for app in rng.choose_multiple(&running, 48) {
            if let Some(left) = room.0.checked_sub(app.millicores).zip(room.1.checked_sub(app.mebibytes)) {
                room = left;
                input.add_pod(app, Some((&name, group.zone)))?;
            }
        }
    }
    for app in running.iter().step_by(4) {
        input.add(&json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app.name},
            "spec": {"selector": app.selector(), "maxUnavailable": 2}, "status": {"disruptionsAllowed": 2},
        }))?;
    }
    for number in 0..nodes / 50 {
        let job = app(format!("job-{number}"), &[1000, 1500, 2000, 3000, 4000, 6000], &mut rng);
        let job = App { pool: (number % 4 > 0).then_some("batch"), ..job };
        (0..100).try_for_each(|_| input.add_pod(&job, None))?;
    }
    input.finish()
}
