//! Writes a recording step by step. The test plays the workloads, the scheduler and the recorded autoscaler.

use bellows_cloud::Overlay;
use bellows_model::{
    Instance, Kind, Node, NodeGroup, NodeTemplate, Object, ObjectKey, Phase, Pod, Resources, Store, Taint, Timestamp,
    keys,
};
use bellows_recording::{Groups, Moment, Source, Writer};
use serde_json::{Value, json};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

pub const MINUTE: i64 = 60;

pub struct Script {
    /// Its nodes have four cores, and cost 1.00 an hour.
    pub group: NodeGroup,
    /// The recording process's `--config`.
    pub overlay: Overlay,
    pub store: Store,
    now: Timestamp,
    file: tempfile::NamedTempFile,
    writer: Writer,
}

fn node_size() -> Resources {
    [("cpu", 4000), ("memory", 16 << 30), ("pods", 110)].into_iter().collect()
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("shop", name)
}

/// A pending pod of the controller `KIND/NAME`, whose name is also its label `app`.
pub fn pod(name: &str, controller: &str, cpu: u32) -> Value {
    let (kind, owner) = controller.split_once('/').unwrap();
    let owners = json!([{"kind": kind, "name": owner, "controller": true}]);
    json!({
        "kind": "Pod",
        "metadata": {"name": name, "uid": name, "labels": {"app": owner}, "ownerReferences": owners},
        "spec": {"containers": [{"resources": {"requests": {"cpu": cpu.to_string()}}}]},
        "status": {"phase": "Pending"},
    })
}

impl Script {
    pub fn new() -> Self {
        Self::recorded_with(&[], true)
    }

    pub fn recorded_with(flags: &[&str], acts: bool) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let flags = flags.iter().map(ToString::to_string).collect();
        // With no scan interval, a shadow sees a request at once.
        let source = Source { written_by: "a test".into(), flags, scan_interval: Duration::ZERO, acts };
        let group = NodeGroup {
            name: "web".into(),
            max_size: 10,
            zones: vec!["zone-a".into()],
            price_per_hour: Some(1.0),
            template: NodeTemplate { allocatable: Some(node_size()), ..NodeTemplate::default() },
            ..NodeGroup::default()
        };
        let writer = Writer::new(file.path(), source, 1 << 30).unwrap();
        Self {
            group,
            overlay: Overlay::default(),
            store: Store::default(),
            now: "2026-01-01T00:00:00Z".parse().unwrap(),
            file,
            writer,
        }
    }

    pub fn apply(&mut self, mut object: Value) {
        let kind = Kind::named(object["kind"].as_str().unwrap()).unwrap();
        if kind.api().namespaced {
            object["metadata"]["namespace"] = "shop".into();
        }
        self.store.apply(bellows_decode::decode_first(kind, object.to_string().as_bytes()).unwrap().object.unwrap());
    }

    pub fn launch(&mut self, node: &str) {
        self.group.instances.push(Instance { id: node.into(), node: Some(node.into()), ..Instance::default() });
        self.group.target_size += 1;
    }

    pub fn register(&mut self, name: &str) {
        let labels = [(keys::HOSTNAME, name), (keys::ZONE, "zone-a")].into_iter().collect();
        let (allocatable, capacity) = (node_size(), node_size());
        let node =
            Node { name: name.into(), uid: name.into(), labels, allocatable, capacity, ready: true, ..Node::default() };
        self.store.apply(Object::Node(node));
    }

    /// A node that runs already, with these pods.
    pub fn add_node(&mut self, node: &str, pods: impl IntoIterator<Item = Value>) {
        self.launch(node);
        self.register(node);
        for pod in pods {
            self.run_on(node, pod);
        }
    }

    pub fn run_on(&mut self, node: &str, pod: Value) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.apply(pod);
        self.bind(&name, node);
    }

    pub fn bind(&mut self, pod: &str, node: &str) {
        self.edit_pod(pod, |pod| Pod { node: Some(node.into()), phase: Phase::Running, ready: true, ..pod });
    }

    /// Deletes the pod, which takes a second to stop.
    pub fn delete_pod(&mut self, pod: &str) {
        let now = self.now;
        self.edit_pod(pod, |pod| Pod { deletion: Some(now), ..pod });
        self.wait(1);
        self.finish_pod(pod);
    }

    pub fn finish_pod(&mut self, pod: &str) {
        self.store.remove(Kind::Pod, &key(pod));
    }

    fn edit_pod(&mut self, pod: &str, edit: impl FnOnce(Pod) -> Pod) {
        let pod = Pod::clone(self.store.pod(&key(pod)).unwrap());
        self.store.apply(Object::Pod(edit(pod)));
    }

    pub fn edit_node(&mut self, node: &str, edit: impl FnOnce(Node) -> Node) {
        let node = Node::clone(&self.store.snapshot().nodes[node]);
        self.store.apply(Object::Node(edit(node)));
    }

    pub fn taint(&mut self, node: &str) {
        self.edit_node(node, |node| Node { taints: vec![Taint::no_schedule(keys::DELETION_TAINT)], ..node });
        self.wait(1);
    }

    pub fn delete_node(&mut self, node: &str) {
        self.group.instances.retain(|instance| instance.id != node);
        self.group.target_size -= 1;
        self.store.remove(Kind::Node, &ObjectKey::global(node));
    }

    /// Records the cluster as it is for this many seconds.
    pub fn wait(&mut self, seconds: i64) {
        let end = self.now + jiff::SignedDuration::from_secs(seconds);
        while self.now < end {
            self.record();
            self.now = end.min(self.now + Duration::from_secs(30));
        }
    }

    /// Records nothing for this many seconds, as when the process is down.
    pub fn skip(&mut self, seconds: u64) {
        self.record();
        self.writer.pause().unwrap();
        self.now += Duration::from_secs(seconds);
    }

    fn record(&mut self) {
        let mut inventory = vec![self.group.clone()].into();
        self.overlay.apply(&mut inventory);
        let groups = Arc::new(Groups { inventory, ..Groups::default() });
        self.writer.record(&Moment { at: self.now, snapshot: self.store.snapshot().clone(), groups }).unwrap();
    }

    pub fn path(&mut self) -> &Path {
        self.skip(0);
        self.file.path()
    }

    pub fn run(&mut self, flags: &[&str]) -> Output {
        Command::new(env!("CARGO_BIN_EXE_bellows"))
            .args(["backtest", "--replays=1"])
            .arg(self.path())
            .args(flags)
            .output()
            .unwrap()
    }

    #[track_caller]
    pub fn backtest(&mut self, flags: &[&str]) -> Value {
        let output = self.run(&[flags, &["--output=json"]].concat());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }
}
