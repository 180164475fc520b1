//! Writes the snapshots that the offline benchmarks read.

use crate::apps::{App, Constraint, Demand, storage, storage_class};
use crate::groups::{DRIVER, Group, ZONE, ZONES, cloud_file};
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

/// Where a pod is bound.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub node: &'a str,
    pub zone: &'a str,
}

impl Input {
    pub fn new(groups: &[Group]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("cloud.yaml"), cloud_file(groups))?;
        let mut list = BufWriter::new(File::create(folder.path().join("cluster.json"))?);
        write!(list, r#"{{"apiVersion":"v1","kind":"List","items":[{}"#, storage_class())?;
        Ok(Self { folder, list, pods: 0 })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn add(&mut self, object: &Value) -> Result<()> {
        self.list.write_all(b",\n")?;
        Ok(serde_json::to_writer(&mut self.list, object)?)
    }

    pub fn add_node(&mut self, group: &Group, name: &str) -> Result<()> {
        self.add(&group.node(name))?;
        let drivers = json!([{"name": DRIVER, "nodeID": name, "topologyKeys": [ZONE], "allocatable": {"count": 25}}]);
        self.add(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}))
    }

    /// Without a placement the pod is pending.
    fn add_pod(&mut self, app: &App, placement: Option<Placement>) -> Result<()> {
        self.add_edited_pod(app, placement, |_| {})
    }

    pub fn add_edited_pod(
        &mut self,
        app: &App,
        placement: Option<Placement>,
        edit: impl FnOnce(&mut Value),
    ) -> Result<()> {
        self.pods += 1;
        if app.constraint == Constraint::HasVolume {
            for object in storage(self.pods, placement.map(|placement| placement.zone)) {
                self.add(&object)?;
            }
        }
        let mut pod = app.stored_pod(self.pods, placement.map(|placement| placement.node));
        edit(&mut pod);
        self.add(&pod)
    }

    pub fn finish(mut self) -> Result<Self> {
        self.list.write_all(b"]}")?;
        self.list.flush()?;
        Ok(self)
    }
}

/// A cluster with no nodes, in which all of `demands` is pending.
pub fn pending(groups: &[Group], demands: &[Demand]) -> Result<Input> {
    let mut input = Input::new(groups)?;
    for demand in demands {
        for _ in 0..demand.replicas {
            input.add_pod(&demand.app, None)?;
        }
    }
    input.finish()
}

/// About thirty pods on each node, and two pending for each. One node in six is nearly idle.
pub fn busy(nodes: usize, seed: u64) -> Result<Input> {
    let mut rng = Rng::with_seed(seed);
    let [services, batch] = ["services", "batch"].map(|pool| Group::catalog(pool, &[8, 16, 32], &ZONES));
    let mut input = Input::new(&[services.as_slice(), &batch].concat())?;
    let app = |name: String, sizes: &[u32], rng: &mut Rng| App::random(name, sizes, rng).with_random_constraint(rng);
    let running: Vec<App> =
        (0..nodes.max(50)).map(|number| app(format!("web-{number}"), &[100, 250, 500, 750], &mut rng)).collect();
    for (number, group) in services.iter().cycle().take(nodes).enumerate() {
        let name = format!("node-{number}");
        input.add_node(group, &name)?;
        let percent = if number % 6 == 0 { 20 } else { 90 };
        let mut free = group.percent_of_a_node(percent);
        for app in rng.choose_multiple(&running, 48) {
            if free.reserve(app) {
                input.add_pod(app, Some(Placement { node: &name, zone: group.zone }))?;
            }
        }
    }
    for app in running.iter().step_by(4) {
        let mut budget = app.disruption_budget(2);
        budget["status"] = json!({"disruptionsAllowed": 2});
        input.add(&budget)?;
    }
    for number in 0..nodes / 50 {
        let job = app(format!("job-{number}"), &[1000, 1500, 2000, 3000, 4000, 6000], &mut rng);
        let job = App { pool: (number % 4 > 0).then_some("batch"), ..job };
        for _ in 0..100 {
            input.add_pod(&job, None)?;
        }
    }
    input.finish()
}
