//! Pods outside the workloads: the DaemonSet's, those that tolerate every taint, and objects that cannot be decoded.

use super::{namespaced, resources};
use crate::world::World;
use bellows_model::{
    DaemonSet, Kind, NodeConstraints, Object, ObjectKey, Owner, Phase, Pod, PodRole, PodShape, RequestSpec, Str,
    Toleration, keys,
};
use std::sync::Arc;
use std::time::Duration;

const DAEMON_SET: &str = "agent";

impl World {
    pub fn create_daemon_set(&mut self) {
        let millicores = self.scenario.daemon_millicores;
        if millicores == 0 {
            return;
        }
        let shape = PodShape {
            owner: Some(Owner { kind: "DaemonSet".into(), name: DAEMON_SET.into() }),
            role: PodRole::Daemon,
            requests: resources(millicores, 1),
            ..PodShape::default()
        };
        let container = vec![("cpu".into(), millicores), ("memory".into(), shape.requests.get("memory"))];
        let requests =
            RequestSpec { containers: vec![(bellows_model::ContainerRole::Main, container)], ..RequestSpec::default() };
        let pod = Pod { key: namespaced(DAEMON_SET), shape: Arc::new(shape), ..Pod::default() };
        self.put(Object::DaemonSet(Box::new(DaemonSet { pod, requests, runtime_class: None })));
    }

    /// The DaemonSet does not tolerate the deletion taint, so an evicted pod comes back only after a rollback.
    pub fn reconcile_daemon_set(&mut self) {
        let cluster = self.cluster();
        let Some(set) = cluster.daemon_sets.values().next().cloned() else { return };
        let mut lacking = Vec::new();
        for node in cluster.nodes.values() {
            let has_pod = cluster.pods_on(&node.name).iter().any(|pod| pod.shape.role == PodRole::Daemon);
            if !has_pod && node.ready && !node.has_taint(keys::DELETION_TAINT) {
                lacking.push(node.name.clone());
            }
        }
        for node in lacking {
            let pod = self.new_extra_pod(DAEMON_SET, set.pod.shape.clone(), Some(node));
            self.put(Object::Pod(pod));
        }
    }

    fn new_extra_pod(&mut self, stem: &str, shape: Arc<PodShape>, node: Option<Str>) -> Pod {
        let name = self.unique_name(stem);
        Pod {
            key: namespaced(name.clone()),
            uid: name,
            created: Some(self.now()),
            shape,
            ready: node.is_some(),
            phase: if node.is_some() { Phase::Running } else { Phase::Pending },
            node,
            ..Pod::default()
        }
    }

    /// It requests no CPU, so it takes no capacity from the workloads. Nothing replaces it.
    fn new_tolerant_pod(&mut self, node: Option<Str>) -> Pod {
        let tolerations = vec![Toleration { key: None, value: None, effect: None }];
        let shape = PodShape {
            owner: Some(Owner { kind: "Job".into(), name: "tolerant".into() }),
            requests: resources(0, 1),
            node_rules: NodeConstraints { tolerations, ..NodeConstraints::default() },
            ..PodShape::default()
        };
        self.new_extra_pod("tolerant", Arc::new(shape), node)
    }

    /// Binds a pod to `node` whatever its taints, as `spec.nodeName` does. It runs for `lifetime`, or else for good.
    pub fn bind_tolerant_pod(&mut self, node: &Str, lifetime: Option<Duration>) {
        let pod = self.new_tolerant_pod(Some(node.clone()));
        self.run_tolerant_pod(pod, node, lifetime);
    }

    fn run_tolerant_pod(&mut self, pod: Pod, node: &Str, lifetime: Option<Duration>) {
        self.note(format_args!("{} is bound to {node}", pod.key));
        self.note_binding_to(node);
        self.instance_mut(node).has_had_tolerant_pod = true;
        self.put(Object::Pod(pod.clone()));
        if let Some(lifetime) = lifetime {
            self.after(lifetime, move |world| {
                if world.api.pod(&pod.key).is_some() {
                    world.remove_pod(&pod);
                }
            });
        }
    }

    /// Binds a pod that no cache will ever show, so that its node can seem empty. Returns the node.
    fn bind_undecodable_pod(&mut self, lifetime: Option<Duration>) -> Option<Str> {
        let untainted =
            self.cluster().nodes.values().filter(|node| node.ready && !node.has_taint(keys::DELETION_TAINT));
        let names: Vec<Str> = untainted.map(|node| node.name.clone()).collect();
        let node = self.rng.choice(names)?;
        let pod = self.new_tolerant_pod(Some(node.clone()));
        self.mark_undecodable(Kind::Pod, &pod.key);
        self.run_tolerant_pod(pod, &node, lifetime);
        Some(node)
    }

    fn mark_undecodable(&mut self, kind: Kind, key: &ObjectKey) {
        self.note(format_args!("{kind:?} {key} cannot be decoded"));
        self.api.set_undecodable(kind, key, true);
    }

    pub fn make_object_undecodable_briefly(&mut self) {
        let length = self.up_to_secs(40);
        if self.rng.bool() {
            self.bind_undecodable_pod(Some(length));
            return;
        }
        let volumes: Vec<Str> = self.cluster().volumes.keys().cloned().collect();
        let Some(name) = self.rng.choice(volumes) else { return };
        let key = ObjectKey::global(name);
        self.mark_undecodable(Kind::PersistentVolume, &key);
        self.rewrite_volume(&key.name);
        self.after(length, move |world| {
            world.note(format_args!("PersistentVolume {key} can be decoded again"));
            world.api.set_undecodable(Kind::PersistentVolume, &key, false);
            world.rewrite_volume(&key.name);
        });
    }

    fn rewrite_volume(&mut self, name: &str) {
        if let Some(volume) = self.cluster().volumes.get(name) {
            self.put(Object::Volume(volume.as_ref().clone()));
        }
    }

    /// The claim and the unbound pod must hold up nothing, and the bound pod only its own node.
    pub fn add_undecodable_objects(&mut self) {
        let claim = namespaced("undecodable");
        self.mark_undecodable(Kind::PersistentVolumeClaim, &claim);
        self.ensure_claim(&claim, "zonal");

        let unbound = Pod { gated: true, ..self.new_tolerant_pod(None) };
        self.mark_undecodable(Kind::Pod, &unbound.key);
        self.put(Object::Pod(unbound));

        if let Some(node) = self.bind_undecodable_pod(None) {
            self.instance_mut(&node).has_undecodable_pod = true;
        }
    }
}
