//! Reads Kubernetes' own workloads, which have controllers with rules of their own.

use super::SimulatedCluster;
use super::autoscalers::Autoscaler;
use super::controller::{Naming, PodSet};
use super::manifests::{ManifestContext, parse_count, parse_scalar};
use super::pods::{ClaimTemplate, POD_NAME};
use bellows_decode::files::Manifest;
use bellows_model::{ObjectKey, Owner, Pod, Str};
use std::sync::Arc;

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
        context: &ManifestContext,
    ) -> Result<(), String> {
        let workload = Workload { kind: manifest["kind"].as_str().unwrap_or_default(), key, manifest };
        let existing = self.existing_pods(&key.namespace, |pod| workload.owns(pod));
        let (count, scaled_by) = context.autoscalers.bound(workload.kind, key, workload.replicas(existing.len())?);
        let sibling = existing.first().map(Arc::as_ref);
        let template = workload.pod_template(sibling);
        let new_pod = self.admit_pod(key, &template, workload.owner_reference(), &context.priority_classes, sibling)?;
        self.reconcile(&PodSet {
            title: format!("{} {key}", workload.kind),
            key: key.clone(),
            existing,
            count,
            scaled_by,
            new_pod,
            claims: workload.claim_templates()?,
            naming: workload.naming()?,
            rolls_out_changes: !matches!(workload.kind, "Pod" | "Job"),
        })
    }

    /// For an autoscaler whose target is not among the manifests. The running pods stand in for its template.
    pub(super) fn scale_running_workload(&mut self, autoscaler: &Autoscaler) -> Result<(), String> {
        let Autoscaler { kind, target: key, .. } = autoscaler;
        let workload = Workload { kind, key, manifest: &Manifest::Null };
        let existing = self.existing_pods(&key.namespace, |pod| workload.owns(pod));
        let Some(sibling) = existing.first() else {
            if autoscaler.min > 0 {
                let message = format!("{kind} {key} is not among the manifests, and no pod of it was found");
                self.leave_out(&autoscaler.title, message);
            }
            return Ok(());
        };
        let count = autoscaler.bound(existing.len());
        let shares_claims = matches!(kind.as_str(), "Deployment" | "ReplicaSet" | "ReplicationController");
        if count > existing.len() && !shares_claims && !sibling.claims.is_empty() {
            let message = format!("{kind} {key} is not among the manifests, so its new pods' claims are unknown");
            self.leave_out(&autoscaler.title, message);
            return Ok(());
        }
        let new_pod = Pod { node: None, ..Pod::clone(&self.store.snapshot().replacement_of(sibling)) };
        self.reconcile(&PodSet {
            title: format!("{kind} {key}"),
            key: key.clone(),
            scaled_by: if count == existing.len() { None } else { Some(autoscaler.title.clone()) },
            existing,
            count,
            new_pod,
            claims: Vec::new(),
            naming: if shares_claims { Naming::Generated } else { Naming::Kept { start: 0 } },
            rolls_out_changes: false,
        })
    }
}

impl Workload<'_> {
    fn spec(&self) -> &Manifest {
        &self.manifest["spec"]
    }

    fn owns(&self, pod: &Pod) -> bool {
        if self.kind == "Pod" {
            return pod.key.name == self.key.name;
        }
        let Some(owner) = &pod.shape.owner else { return false };
        if self.kind != "Deployment" {
            return owner.kind == self.kind && owner.name == self.key.name;
        }
        // A Deployment's ReplicaSets are named after it, followed by a dash and a hash that has no dash.
        let (deployment, hash) = owner.name.rsplit_once('-').unwrap_or_default();
        // An Argo Rollout names its ReplicaSets in the same way, and often has the name of a Deployment.
        let is_of_a_rollout = pod.labels.get("rollouts-pod-template-hash").is_some();
        owner.kind == "ReplicaSet"
            && !is_of_a_rollout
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

    fn naming(&self) -> Result<Naming, String> {
        match self.kind {
            "Pod" => Ok(Naming::Exact),
            "StatefulSet" => {
                Ok(Naming::Ordinals { start: parse_count("start", &self.spec()["ordinals"]["start"])?.unwrap_or(0) })
            }
            _ => Ok(Naming::Generated),
        }
    }

    /// How many pods run at once.
    fn replicas(&self, running: usize) -> Result<usize, String> {
        let spec = self.spec();
        match self.kind {
            "Pod" => Ok(1),
            "Job" if parse_scalar(&spec["suspend"]).unwrap_or(false) => Ok(0),
            "Job" => {
                let parallelism = parse_count("parallelism", &spec["parallelism"])?.unwrap_or(1);
                let completions = parse_count("completions", &spec["completions"])?.unwrap_or(usize::MAX);
                Ok(parallelism.min(completions))
            }
            // Charts leave the count out where something else scales the workload, and applying them keeps its size.
            _ => Ok(parse_count("replicas", &spec["replicas"])?.unwrap_or(running.max(1))),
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
    fn claim_templates(&self) -> Result<Vec<ClaimTemplate>, String> {
        let templates = &self.spec()["volumeClaimTemplates"];
        if self.kind != "StatefulSet" || templates.is_null() {
            return Ok(Vec::new());
        }
        let templates = templates.as_array().ok_or("spec.volumeClaimTemplates is not a list")?;
        let mut claims = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            let in_template = |cause: &str| format!("spec.volumeClaimTemplates[{index}]: {cause}");
            let name = template["metadata"]["name"].as_str().ok_or_else(|| in_template("metadata.name is missing"))?;
            let claim = ClaimTemplate::new(format!("{name}-{POD_NAME}"), &template["spec"]);
            claims.push(claim.map_err(|cause| in_template(&cause))?);
        }
        Ok(claims)
    }
}
