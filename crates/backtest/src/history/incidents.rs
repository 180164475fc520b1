//! Finds where the recorded autoscaler mishandled storage.

use super::pods::PodReader;
use super::{DemandId, History};
use crate::scheduler_view::{simulation_of, volume_index};
use bellows_fit::{FilterFailure, PodOrigin, VolumeIndex, binding_in_progress};
use bellows_model::text::{count, duration};
use bellows_model::{Kind, Object, ObjectChange, ObjectKey, Pod, Snapshot, Str, Timestamp, elapsed};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeSet;
use std::time::Duration;

/// Longer than a node takes to boot, so that a pod for which one was launched is not counted.
pub(crate) const LONG_WAIT: Duration = Duration::from_mins(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum IncidentKind {
    /// A node was removed with a bound local volume.
    LocalVolumeLost,
    /// A node was removed while the scheduler was binding a pod to it.
    BindingInterrupted,
    /// A node was removed before its volumes had detached.
    VolumesStillAttached,
    /// A pod waited long for a local disk, storage capacity or an attachment slot.
    WaitedForStorage,
}

#[derive(Clone, Debug, Serialize)]
pub struct Incident {
    pub at: Timestamp,
    pub kind: IncidentKind,
    pub message: String,
    /// For a wait.
    #[serde(skip)]
    pub(crate) demand: Option<DemandId>,
}

#[derive(Default)]
pub(super) struct IncidentFinder {
    /// The claims of generic ephemeral volumes, whose data is meant to go with their pods.
    ephemeral_claims: FxHashSet<ObjectKey>,
    checked_waits: FxHashSet<DemandId>,
    last_check: Timestamp,
}

impl IncidentFinder {
    pub fn start(snapshot: &Snapshot) -> Self {
        let mut finder = Self::default();
        for pod in snapshot.pods().chain(snapshot.finished_pods.values()) {
            finder.note_ephemeral_claims(pod);
        }
        finder
    }

    fn note_ephemeral_claims(&mut self, pod: &Pod) {
        let ephemeral = pod.claim_keys().filter(|(_, template)| template.is_some());
        self.ephemeral_claims.extend(ephemeral.map(|(key, _)| key));
    }

    /// `drained` are the nodes that the autoscaler has removed. `before` does not have the changes yet.
    pub fn note(
        &mut self,
        at: Timestamp,
        changes: &[ObjectChange],
        drained: &BTreeSet<Str>,
        before: &Snapshot,
        history: &mut History,
    ) {
        if !drained.is_empty() {
            let volumes = volume_index(before);
            for node in drained {
                for (kind, message) in self.harm_of_removing(node, before, &volumes) {
                    history.incidents.push(Incident { at, kind, message, demand: None });
                }
            }
        }
        for change in changes {
            if let ObjectChange::Removed(Kind::PersistentVolumeClaim, key) = change {
                self.ephemeral_claims.remove(key);
            } else if let ObjectChange::Applied(object) = change
                && let Object::Pod(pod) = &**object
            {
                self.note_ephemeral_claims(pod);
            }
        }
    }

    fn harm_of_removing(&self, node: &Str, snapshot: &Snapshot, volumes: &VolumeIndex) -> Vec<(IncidentKind, String)> {
        let mut harms = Vec::new();
        for volume in volumes.local_to(node) {
            if let Some(claim) = snapshot.claim_bound_to(volume)
                && snapshot.claims.get(claim).is_some_and(|claim| !claim.deleting)
                && !snapshot.is_disposable(volume)
                && !self.ephemeral_claims.contains(claim)
            {
                let message = format!("node {node} was removed with the local volume of claim {claim}");
                harms.push((IncidentKind::LocalVolumeLost, message));
            }
        }
        for pod in snapshot.unbound_pods.values() {
            if binding_in_progress(snapshot, volumes, pod).iter().any(|binding| binding.node == *node) {
                let message = format!("node {node} was removed while pod {} was being bound to it", pod.key);
                harms.push((IncidentKind::BindingInterrupted, message));
            }
        }
        let attached = snapshot.attachments.values().filter(|attachment| attachment.node == *node).count();
        if attached > 0 {
            let message = format!("node {node} was removed with {} attached", count(attached, "volume"));
            harms.push((IncidentKind::VolumesStillAttached, message));
        }
        harms
    }

    /// Asks once of each pod that has waited long whether storage alone keeps it off a node.
    pub fn check_waits(&mut self, at: Timestamp, pods: &PodReader, snapshot: &Snapshot, history: &mut History) {
        if elapsed(self.last_check, at) < CHECK_INTERVAL {
            return;
        }
        self.last_check = at;
        let mut cluster = None;
        for pod in snapshot.unbound_pods.values().filter(|pod| pod.has_claims()) {
            let Some((demand, since)) = pods.wait_of(&pod.key) else { continue };
            if elapsed(since, at) < LONG_WAIT || !self.checked_waits.insert(demand) {
                continue;
            }
            let (simulation, nodes) = cluster.get_or_insert_with(|| simulation_of(snapshot));
            let prepared = simulation.prepare(pod, PodOrigin::Pending);
            if let Some(lack) = nodes.iter().find_map(|&node| storage_lacking(simulation.check(prepared, node).err()?))
            {
                let message = format!("pod {} waited more than {} for {lack}", pod.key, duration(LONG_WAIT));
                let kind = IncidentKind::WaitedForStorage;
                history.incidents.push(Incident { at: since, kind, message, demand: Some(demand) });
            }
        }
    }
}

/// The volume filters run after those for labels, taints and resources, so the node suits the pod in these.
fn storage_lacking(failure: FilterFailure) -> Option<&'static str> {
    match failure {
        FilterFailure::NoLocalVolume(_) => Some("a local disk"),
        FilterFailure::StorageCapacity(_) => Some("storage capacity"),
        FilterFailure::VolumeLimit { .. } => Some("a node that could attach its volumes"),
        _ => None,
    }
}
