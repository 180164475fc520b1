//! Makes pods from templates, with what the API server and its built-in admission would fill in.

use super::Draft;
use bellows_decode::files::Manifest;
use bellows_decode::{DecodeError, decode};
use bellows_model::{DaemonSet, Effect, Kind, Object, ObjectKey, Owner, Pod, Toleration, fill_missing};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The values of the PriorityClasses among the manifests. The default class is under the empty name.
pub(super) type Priorities = BTreeMap<String, i32>;

/// A number or a boolean, which comes as text from a YAML file.
pub(super) fn scalar<T: std::str::FromStr>(value: &Manifest) -> Option<T> {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase()).parse().ok()
}

pub(super) fn priorities<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> Priorities {
    let mut values = Priorities::from([
        ("system-cluster-critical".into(), 2_000_000_000),
        ("system-node-critical".into(), 2_000_001_000),
    ]);
    for class in manifests.filter(|it| it["kind"] == "PriorityClass") {
        let Some(value) = scalar(&class["value"]) else { continue };
        let names = [class["metadata"]["name"].as_str(), (scalar(&class["globalDefault"]) == Some(true)).then_some("")];
        values.extend(names.into_iter().flatten().map(|name| (name.into(), value)));
    }
    values
}

/// The cause alone, since the caller names the object as its file does.
pub(super) fn decoded(kind: Kind, manifest: &Manifest) -> Result<Option<Object>, String> {
    decode(kind, manifest.to_string().as_bytes()).map_err(|error| match error {
        DecodeError::Invalid { cause, .. } => cause,
        DecodeError::Syntax(error) => error.to_string(),
    })
}

/// A template as a DaemonSet, which is the one kind that keeps its requests container by container.
pub(super) fn as_daemon_set(key: &ObjectKey, template: &Manifest) -> Result<DaemonSet, String> {
    let manifest = json!({"metadata": {"name": key.name, "namespace": key.namespace}, "spec": {"template": template}});
    let Some(Object::DaemonSet(set)) = decoded(Kind::DaemonSet, &manifest)? else {
        return Err("it has no pod template".into());
    };
    if set.requests.containers.is_empty() { Err("its pods have no containers".into()) } else { Ok(*set) }
}

impl Draft {
    /// `sibling` is a pod of the same workload that exists already.
    pub(super) fn admit(
        &mut self,
        key: &ObjectKey,
        template: &Manifest,
        owner: Option<Owner>,
        priorities: &Priorities,
        sibling: Option<&Pod>,
    ) -> Result<Pod, String> {
        let DaemonSet { mut requests, runtime_class, .. } = as_daemon_set(key, template)?;
        let meta = &template["metadata"];
        let meta = json!({"name": key.name, "namespace": key.namespace, "labels": meta["labels"], "annotations": meta["annotations"]});
        let Some(Object::Pod(mut pod)) = decoded(Kind::Pod, &json!({"metadata": meta, "spec": template["spec"]}))?
        else {
            return Err("it has no pod template".into());
        };
        let snapshot = self.store.snapshot();
        for range in snapshot.limit_ranges.values().filter(|range| range.key.namespace == key.namespace) {
            requests.containers.iter_mut().for_each(|(_, own)| fill_missing(own, &range.default_requests));
        }
        if let Some(name) = runtime_class {
            match snapshot.runtime_classes.get(&name) {
                Some(class) => requests.overhead = class.overhead.clone(),
                None => drop(self.warnings.insert(format!("{key} names RuntimeClass {name}, which was not found"))),
            }
        }
        let shape = Arc::make_mut(&mut pod.shape);
        (shape.requests, shape.owner) = (requests.total(), owner);
        if shape.scheduler.is_empty() {
            shape.scheduler = "default-scheduler".into();
        }
        for name in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
            let toleration = Toleration { key: Some(name.into()), value: None, effect: Some(Effect::NoExecute) };
            let tolerations = &mut shape.node_rules.tolerations;
            tolerations.extend((!tolerations.contains(&toleration)).then_some(toleration));
        }
        let class = template["spec"]["priorityClassName"].as_str().unwrap_or_default();
        match priorities.get(class).copied().or(sibling.map(|it| it.shape.priority)) {
            Some(priority) => shape.priority = priority,
            None if class.is_empty() => {}
            None => drop(self.warnings.insert(format!(
                "PriorityClass {class} is not among the manifests, so it counts as {}",
                shape.priority
            ))),
        }
        for volume in &mut shape.ephemeral_volumes {
            self.fill_class(Arc::make_mut(&mut volume.claim));
        }
        Ok(pod)
    }
}
