//! Does what any workload's controller would: creates, replaces and deletes pods until they are as desired.

use super::SimulatedCluster;
use super::device_claims::has_same_device_claims;
use super::pods::ClaimTemplate;
use bellows_model::text::count;
use bellows_model::{ObjectKey, Pod, PodShape, Str, Toleration};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The most pods that Kubernetes supports in a cluster. The limit keeps a mistyped count from exhausting memory.
const MAX_PODS: usize = 150_000;

/// Pods that share a template, as they are and as they should be.
pub(super) struct PodSet {
    /// What the list of changes calls them, such as `Deployment shop/web`.
    pub title: String,
    /// Their namespace, and what their names start with.
    pub key: ObjectKey,
    /// From [`SimulatedCluster::existing_pods`].
    pub existing: Vec<Arc<Pod>>,
    pub count: usize,
    /// The autoscaler that decided the count, if one did.
    pub scaled_by: Option<String>,
    pub new_pod: Pod,
    pub claims: Vec<ClaimTemplate>,
    pub naming: Naming,
    /// Whether a changed template replaces running pods.
    pub rolls_out_changes: bool,
}

pub(super) enum Naming {
    /// The one pod has the name in the key.
    Exact,
    /// A new pod has a new name.
    Generated,
    /// Consecutive numbers, as in a StatefulSet.
    Ordinals { start: usize },
    /// A replaced pod keeps its name, and with it its claims. A further pod takes the lowest free number.
    Kept { start: usize },
}

impl SimulatedCluster {
    /// In the order in which a controller keeps them when it scales down: bound pods first, and the oldest first.
    /// A pod that an earlier workload among the manifests has taken is no other's.
    pub(super) fn existing_pods(&self, namespace: &str, is_owned: impl Fn(&Pod) -> bool) -> Vec<Arc<Pod>> {
        let mut pods = Vec::new();
        for pod in self.store.snapshot().pods() {
            let is_candidate = pod.key.namespace == namespace && pod.deletion.is_none();
            if is_candidate && is_owned(pod) && !self.desired_pods.contains(&pod.key) {
                pods.push(pod.clone());
            }
        }
        pods.sort_by_key(|pod| (pod.node.is_none(), pod.created));
        pods
    }

    pub(super) fn reconcile(&mut self, set: &PodSet) -> Result<(), String> {
        if self.desired_pods.len().saturating_add(set.count) > MAX_PODS {
            return Err(format!(
                "the manifests ask for more than {MAX_PODS} pods, which is the most that a cluster can have"
            ));
        }
        let mut up_to_date = Vec::new();
        for pod in &set.existing {
            let is_same =
                has_same_scheduling_needs(&pod.shape, &set.new_pod.shape) && has_same_device_claims(pod, &set.new_pod);
            if !set.rolls_out_changes || is_same {
                up_to_date.push(pod.key.name.clone());
            }
        }
        let replaced = set.existing.len() - up_to_date.len();
        let names = self.desired_pod_names(set, &up_to_date);
        let up_to_date = BTreeSet::from_iter(up_to_date);
        let kept: BTreeSet<&Str> = names.iter().filter(|name| up_to_date.contains(*name)).collect();
        for pod in &set.existing {
            if !kept.contains(&pod.key.name) {
                self.delete_pod(pod);
            }
        }
        for name in &names {
            let key = ObjectKey::new(set.key.namespace.clone(), name.clone());
            self.desired_pods.insert(key.clone());
            if !kept.contains(name) {
                self.create_pod(Pod { key, ..set.new_pod.clone() }, &set.claims);
            }
        }

        let mut change = format!("{}: {}", set.title, describe_resize(set.existing.len(), set.count));
        if let Some(autoscaler) = &set.scaled_by {
            change += &format!(", because of {autoscaler}");
        }
        if replaced > 0 {
            change += &format!("; {replaced} replaced, since the template differs");
        }
        self.report.changes.push(change);
        Ok(())
    }

    /// The names of the pods that the set ends up with. `up_to_date` are existing pods that it may keep as they are.
    fn desired_pod_names(&self, set: &PodSet, up_to_date: &[Str]) -> Vec<Str> {
        let name = &set.key.name;
        match set.naming {
            Naming::Exact => vec![name.clone()],
            Naming::Ordinals { start } => (start..start + set.count).map(|n| format!("{name}-{n}").into()).collect(),
            Naming::Generated => self.fill_up(set, up_to_date.to_vec(), &format!("{name}-new"), 1),
            Naming::Kept { start } => {
                self.fill_up(set, set.existing.iter().map(|pod| pod.key.name.clone()).collect(), name, start)
            }
        }
    }

    /// Cuts `names` to the set's count, or adds numbered names that no pod has.
    fn fill_up(&self, set: &PodSet, mut names: Vec<Str>, prefix: &str, start: usize) -> Vec<Str> {
        names.truncate(set.count);
        let mut number = start;
        while names.len() < set.count {
            let candidate = ObjectKey::new(set.key.namespace.clone(), format!("{prefix}-{number}"));
            if self.store.pod(&candidate).is_none() {
                names.push(candidate.name);
            }
            number += 1;
        }
        names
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
