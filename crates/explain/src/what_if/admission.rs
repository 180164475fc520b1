//! Makes pods from templates, with what the API server and its built-in admission plugins would fill in.

use super::SimulatedCluster;
use super::manifests::{decode_manifest, parse_scalar};
use bellows_decode::files::Manifest;
use bellows_model::{DaemonSet, Effect, Kind, Object, ObjectKey, Owner, Pod, PodShape, Toleration};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The values of the built-in PriorityClasses and of those among the manifests. Bellows does not read the cluster's.
pub(super) struct PriorityClasses {
    by_name: BTreeMap<String, i32>,
    global_default: Option<i32>,
}

impl PriorityClasses {
    pub(super) fn new<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> Self {
        let built_in =
            [("system-cluster-critical".into(), 2_000_000_000), ("system-node-critical".into(), 2_000_001_000)];
        let mut classes = Self { by_name: built_in.into(), global_default: None };
        for class in manifests.filter(|manifest| manifest["kind"] == "PriorityClass") {
            let Some(value) = parse_scalar(&class["value"]) else { continue };
            if let Some(name) = class["metadata"]["name"].as_str() {
                classes.by_name.insert(name.into(), value);
            }
            if parse_scalar(&class["globalDefault"]).unwrap_or(false) {
                classes.global_default = Some(value);
            }
        }
        classes
    }

    fn priority(&self, class_name: &str) -> Option<i32> {
        if class_name.is_empty() { self.global_default } else { self.by_name.get(class_name).copied() }
    }
}

/// Decodes a pod template as a DaemonSet's. That is the one decoded kind that keeps its requests container by
/// container, which a LimitRange's defaults need.
pub(super) fn decode_as_daemon_set(key: &ObjectKey, template: &Manifest) -> Result<DaemonSet, String> {
    let manifest = json!({"metadata": {"name": key.name, "namespace": key.namespace}, "spec": {"template": template}});
    let Some(Object::DaemonSet(daemon_set)) = decode_manifest(Kind::DaemonSet, &manifest)? else {
        return Err("it has no pod template".into());
    };
    if daemon_set.requests.containers.is_empty() {
        return Err("its pods have no containers".into());
    }
    Ok(*daemon_set)
}

fn decode_as_pod(key: &ObjectKey, template: &Manifest) -> Result<Pod, String> {
    let metadata = json!({
        "name": key.name,
        "namespace": key.namespace,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
    });
    match decode_manifest(Kind::Pod, &json!({"metadata": metadata, "spec": template["spec"]}))? {
        Some(Object::Pod(pod)) => Ok(pod),
        _ => Err("it has no pod template".into()),
    }
}

/// As the DefaultTolerationSeconds plugin does.
fn add_default_tolerations(shape: &mut PodShape) {
    let tolerations = &mut shape.node_rules.tolerations;
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let toleration = Toleration { key: Some(key.into()), value: None, effect: Some(Effect::NoExecute) };
        if !tolerations.contains(&toleration) {
            tolerations.push(toleration);
        }
    }
}

impl SimulatedCluster {
    /// The pod that a template becomes. `sibling` is an existing pod of the same workload, whose priority stands in
    /// for a PriorityClass that is not among the manifests.
    pub(super) fn admit_pod(
        &mut self,
        key: &ObjectKey,
        template: &Manifest,
        owner: Option<Owner>,
        priority_classes: &PriorityClasses,
        sibling: Option<&Pod>,
    ) -> Result<Pod, String> {
        let DaemonSet { requests, runtime_class, .. } = decode_as_daemon_set(key, template)?;
        let mut pod = decode_as_pod(key, template)?;

        let snapshot = self.store.snapshot();
        let requests = snapshot.admitted_requests(&key.namespace, &requests, runtime_class.as_ref());
        if let Some(name) = runtime_class.filter(|name| !snapshot.runtime_classes.contains_key(name)) {
            self.warnings.insert(format!("{key} names RuntimeClass {name}, which was not found"));
        }

        let shape = Arc::make_mut(&mut pod.shape);
        shape.set_requests(&requests);
        shape.owner = owner;
        // A controller or a webhook usually adds the pod group, so the template does not show it.
        if shape.pod_group.is_none() {
            shape.pod_group = sibling.and_then(|pod| pod.shape.pod_group.clone());
        }
        if shape.scheduler.is_empty() {
            shape.scheduler = "default-scheduler".into();
        }
        add_default_tolerations(shape);

        let class = template["spec"]["priorityClassName"].as_str().unwrap_or_default();
        if let Some(priority) = priority_classes.priority(class).or(sibling.map(|pod| pod.shape.priority)) {
            shape.priority = priority;
        } else if !class.is_empty() {
            let priority = shape.priority;
            self.warnings
                .insert(format!("PriorityClass {class} is not among the manifests, so it counts as {priority}"));
        }
        for volume in &mut shape.ephemeral_volumes {
            self.fill_default_class(Arc::make_mut(&mut volume.claim));
        }
        Ok(pod)
    }
}
