//! Does what a workload's controller would: creates, replaces and deletes pods until they match the manifest.

use super::SimulatedCluster;
use super::admission::PriorityClasses;
use super::manifests::{decode_manifest, parse_scalar};
use bellows_decode::files::Manifest;
use bellows_model::text::count;
use bellows_model::{Kind, Object, ObjectKey, Owner, PersistentVolumeClaim, Pod, PodShape, Str, Toleration};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The most pods that Kubernetes supports in a cluster. The limit keeps a mistyped count from exhausting memory.
const MAX_PODS: usize = 150_000;
const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// The manifest of a Pod, Deployment, ReplicaSet, ReplicationController, StatefulSet or Job.
struct Workload<'a> {
    kind: &'a str,
    key: &'a ObjectKey,
    manifest: &'a Manifest,
}

impl SimulatedCluster {
    pub(super) fn apply_workload(
        &mut self,
        key: &ObjectKey,
        manifest: &Manifest,
        priority_classes: &PriorityClasses,
    ) -> Result<(), String> {
        let workload = Workload { kind: manifest["kind"].as_str().unwrap_or_default(), key, manifest };
        let existing = self.existing_pods(&workload);
        let replicas = workload.replicas(existing.len())?;
        if self.desired_pods.len() + replicas > MAX_PODS {
            return Err(format!(
                "the manifests ask for more than {MAX_PODS} pods, which is the most that a cluster can have"
            ));
        }
        let sibling = existing.first().map(Arc::as_ref);
        let template = workload.pod_template(sibling);
        let new_pod = self.admit_pod(key, &template, workload.owner_reference(), priority_classes, sibling)?;
        let claim_templates = workload.claim_templates()?;

        let mut up_to_date = Vec::new();
        for pod in &existing {
            if !workload.rolls_out_changes() || has_same_scheduling_needs(&pod.shape, &new_pod.shape) {
                up_to_date.push(pod.key.name.clone());
            }
        }
        let replaced = existing.len() - up_to_date.len();
        let names = self.desired_pod_names(&workload, replicas, &up_to_date)?;
        let up_to_date = BTreeSet::from_iter(up_to_date);
        let kept: BTreeSet<&Str> = names.iter().filter(|name| up_to_date.contains(*name)).collect();
        for pod in &existing {
            if !kept.contains(&pod.key.name) {
                self.delete_pod(pod);
            }
        }
        for name in &names {
            let pod_key = ObjectKey::new(key.namespace.clone(), name.clone());
            self.desired_pods.insert(pod_key.clone());
            if !kept.contains(name) {
                self.create_pod(Pod { key: pod_key, ..new_pod.clone() }, &claim_templates);
            }
        }

        let mut change = format!("{} {key}: {}", workload.kind, describe_resize(existing.len(), replicas));
        if replaced > 0 {
            change += &format!("; {replaced} replaced, since the template differs");
        }
        self.report.changes.push(change);
        Ok(())
    }

    /// In the order in which a controller keeps them when it scales down: bound pods first, and the oldest first.
    fn existing_pods(&self, workload: &Workload) -> Vec<Arc<Pod>> {
        let all_pods = self.store.snapshot().pods();
        let mut pods: Vec<Arc<Pod>> =
            all_pods.filter(|pod| pod.deletion.is_none() && workload.owns(pod)).cloned().collect();
        pods.sort_by_key(|pod| (pod.node.is_none(), pod.created));
        pods
    }

    /// The names of the pods that the workload ends up with. `up_to_date` are existing pods that it may keep.
    fn desired_pod_names(&self, workload: &Workload, replicas: usize, up_to_date: &[Str]) -> Result<Vec<Str>, String> {
        let key = workload.key;
        match workload.kind {
            "Pod" => Ok(vec![key.name.clone()]),
            "StatefulSet" => {
                let start = parse_count(&workload.spec()["ordinals"], "start")?.unwrap_or(0);
                Ok((start..start + replicas).map(|ordinal| format!("{}-{ordinal}", key.name).into()).collect())
            }
            _ => {
                let mut names: Vec<Str> = up_to_date.iter().take(replicas).cloned().collect();
                let mut suffix = 0;
                while names.len() < replicas {
                    suffix += 1;
                    let candidate = ObjectKey::new(key.namespace.clone(), format!("{}-new-{suffix}", key.name));
                    if self.store.pod(&candidate).is_none() {
                        names.push(candidate.name);
                    }
                }
                Ok(names)
            }
        }
    }
}

impl Workload<'_> {
    fn spec(&self) -> &Manifest {
        &self.manifest["spec"]
    }

    fn owns(&self, pod: &Pod) -> bool {
        if pod.key.namespace != self.key.namespace {
            return false;
        }
        if self.kind == "Pod" {
            return pod.key.name == self.key.name;
        }
        let Some(owner) = &pod.shape.owner else { return false };
        if self.kind != "Deployment" {
            return owner.kind == self.kind && owner.name == self.key.name;
        }
        // A Deployment's ReplicaSets are named after it, followed by a dash and a hash that has no dash.
        let (deployment, hash) = owner.name.rsplit_once('-').unwrap_or_default();
        owner.kind == "ReplicaSet"
            && deployment == self.key.name
            && pod.labels.get(TEMPLATE_HASH_LABEL).is_none_or(|label| label == hash)
    }

    /// The controller of the pods that this workload creates.
    fn owner_reference(&self) -> Option<Owner> {
        match self.kind {
            "Pod" => None,
            "Deployment" => Some(Owner { kind: "ReplicaSet".into(), name: format!("{}-new", self.key.name).into() }),
            kind => Some(Owner { kind: kind.into(), name: self.key.name.clone() }),
        }
    }

    /// Whether a changed template replaces running pods.
    fn rolls_out_changes(&self) -> bool {
        !matches!(self.kind, "Pod" | "Job")
    }

    /// How many pods run at once.
    fn replicas(&self, running: usize) -> Result<usize, String> {
        let spec = self.spec();
        match self.kind {
            "Pod" => Ok(1),
            "Job" if parse_scalar(&spec["suspend"]).unwrap_or(false) => Ok(0),
            "Job" => {
                let parallelism = parse_count(spec, "parallelism")?.unwrap_or(1);
                let completions = parse_count(spec, "completions")?.unwrap_or(usize::MAX);
                Ok(parallelism.min(completions))
            }
            // Charts leave the count out where something else scales the workload, and applying them keeps its size.
            _ => Ok(parse_count(spec, "replicas")?.unwrap_or(running.max(1))),
        }
    }

    fn pod_template(&self, sibling: Option<&Pod>) -> Manifest {
        if self.kind == "Pod" {
            return self.manifest.clone();
        }
        let mut template = self.spec()["template"].clone();
        if self.kind == "Deployment"
            && let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Manifest::as_object_mut)
        {
            // `matchLabelKeys` can copy the hash into affinity and spread selectors. With any other hash than the
            // running pods', an unchanged template would then differ from them.
            let hash = sibling.and_then(|pod| pod.labels.get(TEMPLATE_HASH_LABEL));
            labels.insert(TEMPLATE_HASH_LABEL.into(), hash.map_or("new", Str::as_str).into());
        }
        template
    }

    /// A StatefulSet's `volumeClaimTemplates`. Other kinds have none.
    fn claim_templates(&self) -> Result<Vec<PersistentVolumeClaim>, String> {
        let templates = &self.spec()["volumeClaimTemplates"];
        if self.kind != "StatefulSet" || templates.is_null() {
            return Ok(Vec::new());
        }
        let templates = templates.as_array().ok_or("spec.volumeClaimTemplates is not a list")?;
        let mut claims = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            let metadata = json!({
                "name": template["metadata"]["name"],
                "namespace": self.key.namespace,
                "annotations": template["metadata"]["annotations"],
            });
            let manifest = json!({"metadata": metadata, "spec": template["spec"]});
            match decode_manifest(Kind::PersistentVolumeClaim, &manifest) {
                Ok(Some(Object::Claim(claim))) => claims.push(claim),
                Ok(_) => return Err(format!("spec.volumeClaimTemplates[{index}]: it is not a claim")),
                Err(cause) => return Err(format!("spec.volumeClaimTemplates[{index}]: {cause}")),
            }
        }
        Ok(claims)
    }
}

/// Reads a field that the API has as a non-negative int32. `None` if it is absent.
fn parse_count(parent: &Manifest, field: &str) -> Result<Option<usize>, String> {
    let value = &parent[field];
    if value.is_null() {
        return Ok(None);
    }
    match parse_scalar::<usize>(value) {
        Some(number) if number <= i32::MAX as usize => Ok(Some(number)),
        _ => Err(format!("{field}: {value} is not a count")),
    }
}

fn describe_resize(before: usize, after: usize) -> String {
    let pods = count(after, "pod");
    if before == 0 {
        format!("new, with {pods}")
    } else if before == after {
        format!("stays at {pods}")
    } else {
        format!("from {before} to {pods}")
    }
}

/// Whether replacing the running pod by the desired one would change nothing for the scheduler.
fn has_same_scheduling_needs(running: &PodShape, desired: &PodShape) -> bool {
    // Admission adds these, and a cluster can be configured to add different ones.
    let is_added_by_admission =
        |toleration: &Toleration| toleration.key.as_ref().is_some_and(|key| key.starts_with("node.kubernetes.io/"));
    let has_desired_tolerations = desired
        .node_rules
        .tolerations
        .iter()
        .all(|toleration| is_added_by_admission(toleration) || running.node_rules.tolerations.contains(toleration));
    let running_volume_sizes = running.ephemeral_volumes.iter().map(|volume| volume.claim.size);
    let desired_volume_sizes = desired.ephemeral_volumes.iter().map(|volume| volume.claim.size);
    running.requests == desired.requests
        && running.node_rules.selector == desired.node_rules.selector
        && running.node_rules.affinity == desired.node_rules.affinity
        && has_desired_tolerations
        && running.node_rules.numeric_tolerations == desired.node_rules.numeric_tolerations
        && running.node_rules.required_features == desired.node_rules.required_features
        && running.inline_drivers == desired.inline_drivers
        && running.affinity == desired.affinity
        && running.anti_affinity == desired.anti_affinity
        && running.spread == desired.spread
        && running.host_ports == desired.host_ports
        && running_volume_sizes.eq(desired_volume_sizes)
}
