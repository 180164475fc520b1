//! Sorts manifests by what applying them does.

use super::Draft;
use super::admission::{Priorities, decoded, priorities};
use bellows_decode::files::Manifest;
use bellows_model::{Kind, Namespace, Object, ObjectKey, VolumePhase};
use std::collections::BTreeMap;

/// In the order of applying: what admission reads comes before what it admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Setting(Kind),
    Claim,
    Workload,
    DaemonSet,
}

fn role(manifest: &Manifest) -> Option<Role> {
    let kind = manifest["kind"].as_str()?;
    let group = manifest["apiVersion"].as_str().map(|version| version.split_once('/').map_or("", |it| it.0));
    // Custom resources reuse names such as StatefulSet.
    if kind == "Deployment" && group.is_none_or(|group| group == "apps") {
        return Some(Role::Workload);
    }
    match Kind::named(kind).filter(|kind| group.is_none_or(|group| group == kind.api().group))? {
        Kind::Pod | Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
            Some(Role::Workload)
        }
        Kind::DaemonSet => Some(Role::DaemonSet),
        Kind::PersistentVolumeClaim => Some(Role::Claim),
        // A budget means nothing until its controller has given it a status.
        Kind::PodDisruptionBudget => None,
        other => Some(Role::Setting(other)),
    }
}

impl Draft {
    pub(super) fn apply(&mut self, manifests: &[(String, Manifest)], namespace: &str) -> Result<(), String> {
        let priorities = priorities(manifests.iter().map(|it| &it.1));
        // Of two with one name the later wins.
        let mut sorted = BTreeMap::new();
        for (file, manifest) in manifests {
            let kind = manifest["kind"].as_str().unwrap_or_default();
            let text = |field: &str| manifest["metadata"][field].as_str().filter(|text| !text.is_empty());
            let name = text("name").or(text("generateName").map(|stem| stem.trim_end_matches('-')));
            let key = name.map(|name| ObjectKey::new(text("namespace").unwrap_or(namespace), name));
            match (role(manifest), key) {
                (Some(role), Some(key)) => drop(sorted.insert((role, kind, key), (file, manifest))),
                (Some(_), None) => return Err(format!("{file}: a {kind}: metadata.name is missing, or is not text")),
                (None, key) if makes_pods(manifest) => {
                    self.warnings.insert(format!(
                        "{kind} {} is not simulated, so its pods are left out",
                        key.unwrap_or_default()
                    ));
                }
                (None, _) => {}
            }
        }
        for ((role, kind, key), (file, manifest)) in sorted {
            self.apply_one(role, &key, manifest, &priorities)
                .map_err(|cause| format!("{file}: {kind} {key}: {cause}"))?;
        }
        if !manifests.is_empty() && self.report.changes.is_empty() {
            self.warnings.insert("the manifests hold no workload".into());
        }
        Ok(())
    }

    fn apply_one(
        &mut self,
        role: Role,
        key: &ObjectKey,
        manifest: &Manifest,
        priorities: &Priorities,
    ) -> Result<(), String> {
        let mut manifest = manifest.clone();
        manifest["metadata"]["name"] = key.name.as_str().into();
        manifest["metadata"]["namespace"] = key.namespace.as_str().into();
        let kind = match role {
            Role::Workload => return self.ensure_namespace(key).apply_workload(key, &manifest, priorities),
            Role::DaemonSet => return self.apply_daemon_set(key, &manifest, priorities),
            Role::Claim => Kind::PersistentVolumeClaim,
            Role::Setting(kind) => kind,
        };
        match decoded(kind, &manifest)? {
            Some(Object::Claim(claim)) => self.add_claim(claim),
            Some(Object::Volume(volume)) if self.store.snapshot().volumes.contains_key(&volume.name) => {}
            Some(Object::Volume(volume)) => self
                .store
                .apply(Object::Volume(bellows_model::PersistentVolume { phase: VolumePhase::Available, ..volume })),
            Some(object) => self.store.apply(object),
            None => {}
        }
        Ok(())
    }

    fn ensure_namespace(&mut self, key: &ObjectKey) -> &mut Self {
        let known = &self.store.snapshot().namespaces;
        if !known.is_empty() && !known.contains_key(&key.namespace) {
            let labels = [("kubernetes.io/metadata.name", key.namespace.clone())].into_iter().collect();
            self.store.apply(Object::Namespace(Namespace { name: key.namespace.clone(), labels }));
        }
        self
    }
}

fn makes_pods(manifest: &Manifest) -> bool {
    ["template", "jobTemplate", "replicas", "instances", "minReplicas"]
        .iter()
        .any(|field| !manifest["spec"][field].is_null())
}
