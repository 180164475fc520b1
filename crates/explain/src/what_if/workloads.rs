//! Does what a workload's controller would: makes, replaces and deletes pods until they match the manifest.

use super::Draft;
use super::admission::{Priorities, decoded, scalar};
use bellows_decode::files::Manifest;
use bellows_model::text::count;
use bellows_model::{Kind, Object, ObjectKey, Owner, PersistentVolumeClaim, Phase, Pod, PodShape, Str};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Kubernetes supports no more in a whole cluster.
const MAX_PODS: u64 = 150_000;
const TEMPLATE_HASH: &str = "pod-template-hash";

impl Draft {
    pub(super) fn apply_workload(
        &mut self,
        key: &ObjectKey,
        manifest: &Manifest,
        priorities: &Priorities,
    ) -> Result<(), String> {
        let (kind, spec) = (manifest["kind"].as_str().unwrap_or_default(), &manifest["spec"]);
        let pods = self.store.snapshot().pods().filter(|pod| pod.deletion.is_none() && belongs_to(pod, kind, key));
        let mut existing: Vec<Arc<Pod>> = pods.cloned().collect();
        // Controllers delete pods that have no node first, and then the youngest.
        existing.sort_by_key(|pod| (pod.node.is_none(), pod.created));
        let (had, wanted) = (existing.len(), wanted(kind, spec, existing.len())?);
        if self.asked_for.len() as u64 + wanted > MAX_PODS {
            return Err(format!(
                "the manifests ask for more than {MAX_PODS} pods, which is the most that a cluster can have"
            ));
        }
        let mut template = if kind == "Pod" { manifest } else { &spec["template"] }.clone();
        let owner = match kind {
            "Pod" => None,
            "Deployment" => Some(Owner { kind: "ReplicaSet".into(), name: format!("{}-new", key.name).into() }),
            _ => Some(Owner { kind: kind.into(), name: key.name.clone() }),
        };
        // Rules may select on the hash, so it must be the running pods' for the two to compare equal.
        let sibling = existing.first().cloned();
        if let Some(labels) =
            template.pointer_mut("/metadata/labels").and_then(Manifest::as_object_mut).filter(|_| kind == "Deployment")
        {
            let hash = sibling.as_ref().and_then(|pod| pod.labels.get(TEMPLATE_HASH));
            labels.insert(TEMPLATE_HASH.into(), hash.map_or("new", Str::as_str).into());
        }
        let model = self.admit(key, &template, owner, priorities, sibling.as_deref())?;
        let claims =
            claim_templates(key, if kind == "StatefulSet" { &spec["volumeClaimTemplates"] } else { &Manifest::Null })?;

        let is_current = |pod: &Arc<Pod>| matches!(kind, "Pod" | "Job") || schedules_alike(&pod.shape, &model.shape);
        let replaced = existing.iter().filter(|pod| !is_current(pod)).count();
        let mut kept: BTreeSet<Str> =
            existing.iter().filter(|pod| is_current(pod)).map(|pod| pod.key.name.clone()).collect();
        let names: Vec<Str> = match kind {
            "Pod" => vec![key.name.clone()],
            "StatefulSet" => {
                let first = number(&spec["ordinals"], "start")?.unwrap_or(0);
                (first..first + wanted).map(|ordinal| format!("{}-{ordinal}", key.name).into()).collect()
            }
            _ => {
                let fresh = (1..).map(|number| Str::from(format!("{}-new-{number}", key.name)));
                let fresh =
                    fresh.filter(|name| self.store.pod(&ObjectKey::new(key.namespace.clone(), name.clone())).is_none());
                existing
                    .iter()
                    .map(|pod| pod.key.name.clone())
                    .filter(|name| kept.contains(name))
                    .chain(fresh)
                    .take(wanted as usize)
                    .collect()
            }
        };
        kept = names.iter().filter(|name| kept.contains(*name)).cloned().collect();
        existing.iter().filter(|pod| !kept.contains(&pod.key.name)).for_each(|pod| self.delete_pod(pod));
        for name in names {
            let key = ObjectKey::new(key.namespace.clone(), name);
            self.asked_for.insert(key.clone());
            if !kept.contains(&key.name) {
                self.create(Pod { key, ..model.clone() }, &claims);
            }
        }
        let size = count(wanted as usize, "pod");
        let change = match had {
            0 => format!("new, with {size}"),
            _ if had as u64 == wanted => format!("stays at {size}"),
            _ => format!("from {had} to {size}"),
        };
        let rollout =
            if replaced > 0 { format!("; {replaced} replaced, since the template differs") } else { String::new() };
        self.report.changes.push(format!("{kind} {key}: {change}{rollout}"));
        Ok(())
    }

    fn create(&mut self, mut pod: Pod, templates: &[PersistentVolumeClaim]) {
        let mut claims = std::mem::take(&mut pod.claims).into_vec();
        for template in templates {
            let key = ObjectKey::new(pod.key.namespace.clone(), format!("{}-{}", template.key.name, pod.key.name));
            claims.push(key.name.clone());
            self.add_claim(PersistentVolumeClaim { key, ..template.clone() });
        }
        pod.claims = claims.into();
        if pod.node.is_some() { self.store.apply(Object::Pod(pod)) } else { self.add_pending(pod) }
    }

    /// As the scheduler leaves a pod for which it found no node, and old enough to be owed one.
    pub(super) fn add_pending(&mut self, pod: Pod) {
        let uid = Str::from(format!("supposed {}", pod.key));
        for (key, spec) in pod.claim_keys().filter_map(|(key, spec)| Some((key, spec?.clone()))) {
            self.add_claim(PersistentVolumeClaim {
                key,
                spec,
                owner_uid: Some(uid.clone()),
                ..PersistentVolumeClaim::default()
            });
        }
        let pod = Pod {
            uid,
            created: None,
            node: None,
            nominated_node: None,
            phase: Phase::Pending,
            ready: false,
            marked_unschedulable: true,
            ..pod
        };
        self.store.apply(Object::Pod(pod));
    }

    pub(super) fn delete_pod(&mut self, pod: &Pod) {
        self.store.remove(Kind::Pod, &pod.key);
        for (key, _) in pod.claim_keys().filter(|(_, template)| template.is_some()) {
            if let Some(volume) = self.store.snapshot().claims.get(&key).and_then(|claim| claim.volume.clone()) {
                self.store.remove(Kind::PersistentVolume, &ObjectKey::global(volume));
            }
            self.store.remove(Kind::PersistentVolumeClaim, &key);
        }
    }
}

fn belongs_to(pod: &Pod, kind: &str, workload: &ObjectKey) -> bool {
    match (kind, &pod.shape.owner) {
        _ if pod.key.namespace != workload.namespace => false,
        ("Pod", _) => pod.key.name == workload.name,
        // A Deployment's ReplicaSets have its name and then a hash, in which there is no dash.
        ("Deployment", Some(owner)) => {
            let (stem, hash) = owner.name.rsplit_once('-').unwrap_or_default();
            owner.kind == "ReplicaSet"
                && stem == workload.name
                && pod.labels.get(TEMPLATE_HASH).is_none_or(|it| it == hash)
        }
        (_, owner) => owner.as_ref().is_some_and(|owner| owner.kind == kind && owner.name == workload.name),
    }
}

fn number(parent: &Manifest, field: &str) -> Result<Option<u64>, String> {
    let value = &parent[field];
    let number = scalar::<u64>(value).filter(|number| *number <= i32::MAX as u64);
    if value.is_null() || number.is_some() { Ok(number) } else { Err(format!("{field}: {value} is not a count")) }
}

fn wanted(kind: &str, spec: &Manifest, running: usize) -> Result<u64, String> {
    Ok(match kind {
        "Pod" => 1,
        "Job" if scalar(&spec["suspend"]) == Some(true) => 0,
        "Job" => number(spec, "parallelism")?.unwrap_or(1).min(number(spec, "completions")?.unwrap_or(u64::MAX)),
        // Charts leave the count out where something else scales the workload, and applying them keeps it.
        _ => number(spec, "replicas")?.unwrap_or(running.max(1) as u64),
    })
}

fn claim_templates(workload: &ObjectKey, templates: &Manifest) -> Result<Vec<PersistentVolumeClaim>, String> {
    if !templates.is_array() && !templates.is_null() {
        return Err("spec.volumeClaimTemplates is not a list".into());
    }
    let read = |(index, template): (usize, &Manifest)| {
        let meta = &template["metadata"];
        let meta = json!({"name": meta["name"], "namespace": workload.namespace, "annotations": meta["annotations"]});
        match decoded(Kind::PersistentVolumeClaim, &json!({"metadata": meta, "spec": template["spec"]})) {
            Ok(Some(Object::Claim(claim))) => Ok(claim),
            other => Err(format!("spec.volumeClaimTemplates[{index}]: {}", other.err().unwrap_or_default())),
        }
    };
    templates.as_array().into_iter().flatten().enumerate().map(read).collect()
}

/// Whether a rollout from one to the other would leave every pod's needs as they are.
fn schedules_alike(running: &PodShape, wanted: &PodShape) -> bool {
    let (had, rules) = (&running.node_rules, &wanted.node_rules);
    let is_default = |key: &Option<Str>| key.as_ref().is_some_and(|key| key.starts_with("node.kubernetes.io/"));
    running.requests == wanted.requests
        && (&had.selector, &had.affinity) == (&rules.selector, &rules.affinity)
        && rules.tolerations.iter().all(|it| is_default(&it.key) || had.tolerations.contains(it))
        && (&running.affinity, &running.anti_affinity, &running.spread)
            == (&wanted.affinity, &wanted.anti_affinity, &wanted.spread)
        && running.host_ports == wanted.host_ports
        && running
            .ephemeral_volumes
            .iter()
            .map(|it| it.claim.size)
            .eq(wanted.ephemeral_volumes.iter().map(|it| it.claim.size))
}
