//! The objects by which schedulers know that pods belong together, and how a pod names one.

use crate::{AtomicSetId, Kind, ObjectKey, Pod, Snapshot, Str};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A PodGroup of Kubernetes, of coscheduling or of Volcano, or a Workload of Kubernetes 1.35.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGroup {
    pub key: ObjectKey,
    pub uid: Str,
    /// How many of its pods have to be placed before any is bound. Zero where they are scheduled one by one.
    pub min_members: u32,
    /// A Workload has several pod groups, and this in place of `min_members`, by their names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub min_members_by_part: BTreeMap<Str, u32>,
    /// Volcano's `minTaskMember`: how many of those pods each task must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub min_members_by_task: BTreeMap<Str, u32>,
    /// Volcano counts the pods that have succeeded towards the minimum.
    pub succeeded: u32,
    /// Volcano has yet to admit it to its queue.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_admission: bool,
    /// All its pods have to run on nodes with one value of this label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_key: Option<Str>,
    /// Its `disruptionMode` says that its pods are disrupted only together.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_disrupted_whole: bool,
    /// Coscheduling's `scheduleTimeoutSeconds`: how long a member that has a node waits for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_timeout: Option<Duration>,
}

/// The pod group that a pod names, in its own namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupRef {
    pub kind: Kind,
    pub name: Str,
    /// Which of a Workload's pod groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Str>,
    /// `podGroupReplicaKey`. The pods of each replica are a gang of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<Str>,
    /// The pod's task in a Volcano job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Str>,
}

impl Pod {
    /// Equal for the pods of one pod group.
    pub fn pod_group_id(&self) -> Option<AtomicSetId> {
        let reference = self.shape.pod_group.as_deref()?;
        let mut name = reference.name.clone();
        for suffix in reference.part.iter().chain(&reference.replica) {
            name = smol_str::format_smolstr!("{name}/{suffix}");
        }
        let kind = smol_str::format_smolstr!("{:?}", reference.kind);
        Some(AtomicSetId::new(kind, ObjectKey::new(self.key.namespace.clone(), name)))
    }
}

impl Snapshot {
    /// The object that the pod names as its pod group.
    pub fn pod_group_of(&self, pod: &Pod) -> Option<&PodGroup> {
        let reference = pod.shape.pod_group.as_deref()?;
        let key = pod.key.sibling(&reference.name);
        Some(self.pod_groups.get(&reference.kind)?.get(&key)?)
    }
}
