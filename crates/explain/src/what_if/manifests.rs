//! Sorts manifests into the order in which they are applied, and hands each to the code for its kind.

use super::SimulatedCluster;
use super::admission::PriorityClasses;
use bellows_decode::files::Manifest;
use bellows_decode::{DecodeError, decode};
use bellows_model::{Kind, Namespace, Object, ObjectKey, VolumePhase};
use std::collections::BTreeMap;
use std::str::FromStr;

/// The variants are in the order of applying: the objects that admission reads come before those that it admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    /// An object that is only stored, such as a StorageClass or a LimitRange.
    Stored(Kind),
    Claim,
    Workload,
    DaemonSet,
}

/// Identifies a manifest, and sorts it into the order of applying.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ManifestId<'a> {
    category: Category,
    kind: &'a str,
    key: ObjectKey,
}

struct ManifestInFile<'a> {
    file: &'a str,
    manifest: &'a Manifest,
}

impl Category {
    /// `None` for a manifest that is not simulated.
    fn of(manifest: &Manifest) -> Option<Self> {
        let kind = manifest["kind"].as_str()?;
        // The API group is checked because custom resources reuse names such as StatefulSet.
        let api_group = manifest["apiVersion"].as_str().map(api_group);
        let is_in_group = |expected: &str| api_group.is_none_or(|group| group == expected);
        if kind == "Deployment" && is_in_group("apps") {
            return Some(Self::Workload);
        }
        let kind = Kind::named(kind)?;
        if !is_in_group(kind.api().group) {
            return None;
        }
        match kind {
            Kind::Pod | Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
                Some(Self::Workload)
            }
            Kind::DaemonSet => Some(Self::DaemonSet),
            Kind::PersistentVolumeClaim => Some(Self::Claim),
            // Evictions go by a budget's status, which a manifest does not have.
            Kind::PodDisruptionBudget => None,
            other => Some(Self::Stored(other)),
        }
    }
}

fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _version)| group)
}

/// `None` if the manifest has neither a name nor a `generateName`.
fn object_key(manifest: &Manifest, default_namespace: &str) -> Option<ObjectKey> {
    let metadata = |field: &str| manifest["metadata"][field].as_str().filter(|text| !text.is_empty());
    let name = metadata("name").or(metadata("generateName").map(|prefix| prefix.trim_end_matches('-')))?;
    Some(ObjectKey::new(metadata("namespace").unwrap_or(default_namespace), name))
}

/// Guesses from its fields whether an object of an unknown kind leads to pods.
fn seems_to_create_pods(manifest: &Manifest) -> bool {
    let fields = ["template", "jobTemplate", "replicas", "instances", "minReplicas"];
    fields.iter().any(|field| !manifest["spec"][field].is_null())
}

/// Reads a number or a boolean. A scalar from a YAML file arrives as a string.
pub(super) fn parse_scalar<T: FromStr>(value: &Manifest) -> Option<T> {
    let text = match value.as_str() {
        Some(text) => text.trim().to_lowercase(),
        None => value.to_string(),
    };
    text.parse().ok()
}

/// The error is the cause alone, since the caller names the file and the object.
pub(super) fn decode_manifest(kind: Kind, manifest: &Manifest) -> Result<Option<Object>, String> {
    decode(kind, manifest.to_string().as_bytes()).map_err(|error| match error {
        DecodeError::Invalid { cause, .. } => cause,
        DecodeError::Syntax(error) => error.to_string(),
    })
}

impl SimulatedCluster {
    pub(super) fn apply_manifests(&mut self, manifests: &[(String, Manifest)], namespace: &str) -> Result<(), String> {
        let priority_classes = PriorityClasses::new(manifests.iter().map(|(_file, manifest)| manifest));
        let mut sorted = BTreeMap::new();
        for (file, manifest) in manifests {
            let kind = manifest["kind"].as_str().unwrap_or_default();
            let key = object_key(manifest, namespace);
            let Some(category) = Category::of(manifest) else {
                if seems_to_create_pods(manifest) {
                    let key = key.unwrap_or_default();
                    self.warnings.insert(format!("{kind} {key} is not simulated, so its pods are left out"));
                }
                continue;
            };
            let key = key.ok_or_else(|| format!("{file}: a {kind}: metadata.name is missing, or is not text"))?;
            // Of two manifests for one object, the later replaces the earlier.
            sorted.insert(ManifestId { category, kind, key }, ManifestInFile { file, manifest });
        }
        for (id, ManifestInFile { file, manifest }) in sorted {
            self.apply_manifest(&id, manifest, &priority_classes)
                .map_err(|cause| format!("{file}: {} {}: {cause}", id.kind, id.key))?;
        }
        if !manifests.is_empty() && self.report.changes.is_empty() {
            self.warnings.insert("the manifests hold no workload".into());
        }
        Ok(())
    }

    fn apply_manifest(
        &mut self,
        id: &ManifestId,
        manifest: &Manifest,
        priority_classes: &PriorityClasses,
    ) -> Result<(), String> {
        let key = &id.key;
        let mut manifest = manifest.clone();
        manifest["metadata"]["name"] = key.name.as_str().into();
        manifest["metadata"]["namespace"] = key.namespace.as_str().into();
        match id.category {
            Category::Stored(kind) => self.apply_object(kind, &manifest),
            Category::Claim => self.apply_object(Kind::PersistentVolumeClaim, &manifest),
            Category::Workload => {
                self.ensure_namespace(key);
                self.apply_workload(key, &manifest, priority_classes)
            }
            Category::DaemonSet => self.apply_daemon_set(key, &manifest, priority_classes),
        }
    }

    fn apply_object(&mut self, kind: Kind, manifest: &Manifest) -> Result<(), String> {
        match decode_manifest(kind, manifest)? {
            Some(Object::Claim(claim)) => self.add_claim(claim),
            // A volume that exists keeps its binding, which the manifest does not have.
            Some(Object::Volume(volume)) if self.store.snapshot().volumes.contains_key(&volume.name) => {}
            Some(Object::Volume(mut volume)) => {
                volume.phase = VolumePhase::Available;
                self.store.apply(Object::Volume(volume));
            }
            Some(object) => self.store.apply(object),
            None => {}
        }
        Ok(())
    }

    /// Creates the object's namespace for namespace selectors to match, unless the snapshot leaves namespaces out.
    fn ensure_namespace(&mut self, key: &ObjectKey) {
        let namespaces = &self.store.snapshot().namespaces;
        if !namespaces.is_empty() && !namespaces.contains_key(&key.namespace) {
            let labels = [("kubernetes.io/metadata.name", key.namespace.clone())].into_iter().collect();
            self.store.apply(Object::Namespace(Namespace { name: key.namespace.clone(), labels }));
        }
    }
}
