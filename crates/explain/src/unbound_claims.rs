//! The claims that keep a pod pending though it may have room: what each waits for, and for how long.

use bellows_model::text::duration;
use bellows_model::{ObjectKey, PersistentVolumeClaim, Pod, Snapshot, Str, Timestamp, elapsed, keys, younger_than};
use serde::Serialize;
use std::time::Duration;

/// A provisioner takes seconds, so a claim that has waited this long has a fault behind it.
const OVERDUE_AFTER: Duration = Duration::from_mins(2);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct UnboundClaim {
    claim: ObjectKey,
    storage_class: Option<Str>,
    /// The node for which the scheduler has asked for its volume.
    selected_node: Option<Str>,
    /// The later of the claim's creation and the pod's. Kubernetes does not record when a node was selected.
    since: Option<Timestamp>,
    /// The rest of a sentence that starts with "it waits for".
    waiting_for: String,
    /// Whether it waits for the storage system, and not for the scheduler.
    #[serde(skip)]
    is_requested: bool,
    #[serde(skip)]
    waited: Option<Duration>,
    #[serde(skip)]
    is_overdue: bool,
}

impl UnboundClaim {
    pub fn all_of(pod: &Pod, snapshot: &Snapshot, now: Timestamp) -> Vec<Self> {
        let claims = pod.claim_keys().filter_map(|(key, _)| snapshot.claims.get(&key));
        claims
            .filter(|claim| claim.bound_volume().is_none())
            .map(|claim| Self::new(claim, pod, snapshot, now))
            .collect()
    }

    fn new(claim: &PersistentVolumeClaim, pod: &Pod, snapshot: &Snapshot, now: Timestamp) -> Self {
        let class = claim.spec.class.as_ref().and_then(|name| snapshot.storage_classes.get(name));
        let reserved = snapshot.volumes.values().find(|volume| snapshot.claim_bound_to(volume) == Some(&claim.key));
        let volume = claim.volume.as_ref().or(reserved.map(|volume| &volume.name));
        let waits_for_scheduler =
            volume.is_none() && claim.selected_node.is_none() && class.is_some_and(|class| class.waits_for_consumer);
        let waiting_for = match (volume, class) {
            (Some(volume), _) => format!("its binding to volume {volume} to complete"),
            _ if waits_for_scheduler => "the scheduler to choose a node".into(),
            (None, Some(class)) if class.provisioner != keys::NO_PROVISIONER => {
                let place = claim.selected_node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
                format!("{} to provision a volume of class {}{place}", class.provisioner, class.name)
            }
            (None, _) => "a volume that suits it".into(),
        };
        let since = claim.created.max(pod.created);
        let waited = since.map(|since| elapsed(since, now));
        // The pod may have spent that time waiting for its node, which is no fault of the provisioner.
        let node = claim.selected_node.as_ref().and_then(|name| snapshot.nodes.get(name));
        let is_node_new = node.is_some_and(|node| younger_than(node.created, OVERDUE_AFTER, now));
        Self {
            claim: claim.key.clone(),
            storage_class: claim.spec.class.clone(),
            selected_node: claim.selected_node.clone(),
            since,
            waiting_for,
            is_requested: !waits_for_scheduler,
            waited,
            is_overdue: !waits_for_scheduler && !is_node_new && waited.is_some_and(|waited| waited >= OVERDUE_AFTER),
        }
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested
    }

    /// "claim shop/data-0 has waited 12m for a volume"
    pub fn describe_wait(&self) -> String {
        match self.waited {
            Some(waited) => format!("claim {} has waited {} for a volume", self.claim, duration(waited)),
            None => format!("claim {} has no volume yet", self.claim),
        }
    }

    pub fn describe(&self) -> String {
        let so_far = self.waited.map(|waited| format!(", unbound for {},", duration(waited))).unwrap_or_default();
        format!("{}{so_far} waits for {}", self.claim, self.waiting_for)
    }

    /// Where to look, once the wait is longer than usual.
    pub fn advice(&self) -> Option<String> {
        if !self.is_overdue {
            return None;
        }
        let ObjectKey { namespace, name } = &self.claim;
        Some(format!("cure what `kubectl describe pvc {name} -n {namespace}` reports, since a new node would not help"))
    }
}
