//! Sorts manifests into the order in which they are applied, and hands each to the code for its kind.

use super::admission::PriorityClasses;
use super::autoscalers::{Autoscaler, Autoscalers};
use super::kinds::{KindTable, full_name};
use super::operators::OperatorObject;
use super::{SimulatedCluster, WhatIfInput};
use bellows_decode::files::Manifest;
use bellows_decode::{DecodeError, decode};
use bellows_model::{Kind, LeftOut, Namespace, Object, ObjectKey, Timestamp, VolumePhase, WorkloadKind};
use std::collections::BTreeMap;
use std::str::FromStr;

/// The Helm hooks that neither an install nor an upgrade runs.
const UNUSED_HOOKS: [&str; 7] =
    ["test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"];

/// The variants are in the order of applying: the objects that admission reads come before those that it admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    /// An object that is only stored, such as a StorageClass or a LimitRange.
    Stored(Kind),
    Claim,
    Workload,
    /// Any other kind. The table of kinds says what pods it makes.
    Other,
    DaemonSet,
}

/// Identifies a manifest, and sorts it into the order of applying.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ManifestId<'a> {
    category: Category,
    kind: &'a str,
    /// Set only in the category `Other`, where two operators may have a kind of one name.
    group: Option<&'a str>,
    key: ObjectKey,
}

struct ManifestInFile<'a> {
    file: &'a str,
    /// With its name and namespace filled in.
    manifest: Manifest,
    /// Set in the category `Other`, and only there.
    rule: Option<&'a WorkloadKind>,
}

type SortedManifests<'a> = BTreeMap<ManifestId<'a>, ManifestInFile<'a>>;

/// What applying one manifest needs to know of the others.
pub(super) struct ManifestContext {
    pub priority_classes: PriorityClasses,
    pub autoscalers: Autoscalers,
}

impl ManifestInFile<'_> {
    fn error(&self, id: &ManifestId, cause: &str) -> String {
        format!("{}: {} {}: {cause}", self.file, id.kind, id.key)
    }
}

impl Category {
    fn of(kind: &str, group: Option<&str>) -> Self {
        // The API group is checked because custom resources reuse names such as StatefulSet.
        let is_in_group = |expected: &str| group.is_none_or(|group| group == expected);
        if kind == "Deployment" && is_in_group("apps") {
            return Self::Workload;
        }
        let is_its_kind = |known: &Kind| known.api().kind == kind && is_in_group(known.api().group);
        let Some(kind) = Kind::ALL.iter().copied().find(is_its_kind) else { return Self::Other };
        match kind {
            Kind::Pod | Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
                Self::Workload
            }
            Kind::DaemonSet => Self::DaemonSet,
            Kind::PersistentVolumeClaim => Self::Claim,
            // Evictions go by a budget's status, which a manifest does not have.
            Kind::PodDisruptionBudget => Self::Other,
            other => Self::Stored(other),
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

/// `helm template` prints hooks like any other object.
fn is_unused_hook(manifest: &Manifest) -> bool {
    let Some(hooks) = manifest["metadata"]["annotations"]["helm.sh/hook"].as_str() else { return false };
    hooks.split(',').all(|hook| UNUSED_HOOKS.contains(&hook.trim().to_lowercase().as_str()))
}

/// `None` outside the category `Other`.
fn operator_object<'a>(
    id: &'a ManifestId,
    entry: &'a ManifestInFile,
    all: &'a SortedManifests,
) -> Result<Option<OperatorObject<'a>>, String> {
    let Some(rule) = entry.rule else { return Ok(None) };
    let mut object = OperatorObject { rule, key: &id.key, manifest: &entry.manifest, related: &Manifest::Null };
    if let Some(reference) = &rule.related
        && let Some(kind) = reference.kind.text(&object.scope())?
        && let Some(name) = reference.name.text(&object.scope())?
    {
        let key = ObjectKey::new(id.key.namespace.clone(), name);
        if let Some((_, related)) = all.iter().find(|(other, _)| other.kind == kind && other.key == key) {
            object.related = &related.manifest;
        }
    }
    Ok(Some(object))
}

/// Reads a field that the API has as a non-negative int32. `None` if it is absent.
pub(super) fn parse_count(field: &str, value: &Manifest) -> Result<Option<usize>, String> {
    if value.is_null() {
        return Ok(None);
    }
    match parse_scalar::<usize>(value) {
        Some(number) if number <= i32::MAX as usize => Ok(Some(number)),
        _ => Err(format!("{field}: {value} is not a count")),
    }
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
    pub(super) fn apply_manifests(&mut self, changes: &WhatIfInput) -> Result<(), String> {
        if changes.manifests.is_empty() {
            return Ok(());
        }
        let changes_before = self.report.changes.len();
        let kinds = KindTable::new(&changes.workload_kinds)?;
        let sorted = self.sort_manifests(changes, &kinds)?;

        let priority_classes = PriorityClasses::new(changes.manifests.iter().map(|(_file, manifest)| manifest));
        let mut context = ManifestContext { priority_classes, autoscalers: Autoscalers::default() };
        let mut objects = Vec::new();
        for (id, entry) in &sorted {
            let object = operator_object(id, entry, &sorted).map_err(|cause| entry.error(id, &cause))?;
            if let Some(object) = &object {
                context.autoscalers.0.extend(Autoscaler::of(object).map_err(|cause| entry.error(id, &cause))?);
            }
            objects.push(object);
        }
        for ((id, entry), object) in sorted.iter().zip(objects) {
            self.apply_manifest(id, &entry.manifest, object, &context).map_err(|cause| entry.error(id, &cause))?;
        }
        for autoscaler in &context.autoscalers.0 {
            if !sorted.keys().any(|id| id.kind == autoscaler.kind && id.key == autoscaler.target) {
                self.scale_running_workload(autoscaler).map_err(|cause| format!("{}: {cause}", autoscaler.title))?;
            }
        }
        if self.report.changes.len() == changes_before && self.report.left_out.is_empty() {
            self.warnings.insert("the manifests hold no workload".into());
        }
        Ok(())
    }

    /// Drops the manifests that change nothing, and reports those of unknown kinds as left out.
    fn sort_manifests<'a>(
        &mut self,
        changes: &'a WhatIfInput,
        kinds: &'a KindTable,
    ) -> Result<SortedManifests<'a>, String> {
        let mut sorted = BTreeMap::new();
        for (file, manifest) in &changes.manifests {
            if is_unused_hook(manifest) {
                continue;
            }
            let kind = manifest["kind"].as_str().unwrap_or_default();
            let group = manifest["apiVersion"].as_str().map(api_group);
            let key = object_key(manifest, &changes.namespace);
            let category = Category::of(kind, group);
            let mut rule = None;
            if category == Category::Other {
                rule = kinds.find(kind, group);
                let Some(rule) = rule else {
                    self.leave_out_unknown_kind(kind, group, key);
                    continue;
                };
                if rule.pods.is_empty() && rule.scales.is_none() && rule.leaves_out.is_empty() {
                    continue;
                }
            }
            let key = key.ok_or_else(|| format!("{file}: a {kind}: metadata.name is missing, or is not text"))?;
            let mut manifest = manifest.clone();
            manifest["metadata"]["name"] = key.name.as_str().into();
            manifest["metadata"]["namespace"] = key.namespace.as_str().into();
            let group = if category == Category::Other { group } else { None };
            // Of two manifests for one object, the later replaces the earlier.
            sorted.insert(ManifestId { category, kind, group, key }, ManifestInFile { file, manifest, rule });
        }
        Ok(sorted)
    }

    fn leave_out_unknown_kind(&mut self, kind: &str, group: Option<&str>, key: Option<ObjectKey>) {
        let title = key.map_or(kind.to_owned(), |key| format!("{kind} {key}"));
        let message = format!("{} may make pods; describe it under workloadKinds in --config", full_name(kind, group));
        self.leave_out(&title, message);
    }

    pub(super) fn leave_out(&mut self, object: &str, message: String) {
        self.report.left_out.push(LeftOut { object: object.into(), message });
    }

    fn apply_manifest(
        &mut self,
        id: &ManifestId,
        manifest: &Manifest,
        object: Option<OperatorObject>,
        context: &ManifestContext,
    ) -> Result<(), String> {
        let key = &id.key;
        match id.category {
            Category::Stored(kind) => self.apply_object(kind, manifest),
            Category::Claim => self.apply_object(Kind::PersistentVolumeClaim, manifest),
            Category::Workload | Category::Other => {
                self.ensure_namespace(key);
                match object {
                    Some(object) => self.apply_operator_object(&object, context),
                    None => self.apply_workload(key, manifest, context),
                }
            }
            Category::DaemonSet => self.apply_daemon_set(key, manifest, &context.priority_classes),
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
            Some(Object::StorageClass(mut class)) => {
                // The age decides among default classes. One that exists keeps its own, and a new one is the newest.
                let existing = self.store.snapshot().storage_classes.get(&class.name);
                class.created = existing.map_or(Some(Timestamp::MAX), |existing| existing.created);
                self.store.apply(Object::StorageClass(class));
            }
            // Its spec cannot be changed, and it keeps its allocation.
            Some(Object::ResourceClaim(claim)) if self.store.snapshot().resource_claims.contains_key(&claim.key) => {}
            Some(Object::DeviceClass(mut class)) => {
                // The age decides among the classes of one extended resource.
                let existing = self.store.snapshot().device_classes.get(&class.name);
                class.created = existing.map_or(Some(Timestamp::MAX), |existing| existing.created);
                self.store.apply(Object::DeviceClass(class));
            }
            Some(object @ (Object::ProvisioningRequest(_) | Object::CapacityBuffer(_))) => {
                self.note_reservation(kind, object.key());
                self.store.apply(object);
            }
            // A quota that exists keeps its use so far, which the manifest does not have.
            Some(Object::ResourceQuota(quota)) if self.store.snapshot().resource_quotas.contains_key(&quota.key) => {}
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
