//! Decodes the four kinds of pod group, and the ways in which a pod names one.

use super::common::{Meta, converts, wire_structs};
use super::scalars::{ByName, List, Number, OrEmpty, Text};
use bellows_model::{Kind, Object, PodGroup, PodGroupRef, Str, keys};
use serde::de::IgnoredAny;
use std::time::Duration;

wire_structs! {
    pub(super) struct SchedulingGroupWire { pod_group_name: Text }
    pub(super) struct WorkloadRefWire { name: Text, pod_group: Text, pod_group_replica_key: Text }

    pub(super) struct WorkloadWire { metadata: Meta, spec: OrEmpty<WorkloadSpec> }
    struct WorkloadSpec { pod_groups: List<WorkloadPart> }
    struct WorkloadPart { name: Text, policy: OrEmpty<Policy> }
    struct Policy { gang: OrEmpty<GangPolicy> }
    struct GangPolicy { min_count: Number<u32> }

    pub(super) struct PodGroupWire { metadata: Meta, spec: OrEmpty<PodGroupSpec> }
    struct PodGroupSpec {
        scheduling_policy: OrEmpty<Policy>,
        scheduling_constraints: OrEmpty<Constraints>,
        disruption_mode: Option<DisruptionMode>,
    }
    struct Constraints { topology: List<TopologyConstraint> }
    struct TopologyConstraint { key: Text }

    pub(super) struct CoschedulingWire { metadata: Meta, spec: OrEmpty<CoschedulingSpec> }
    struct CoschedulingSpec { min_member: Number<u32>, schedule_timeout_seconds: Number<i32> }

    pub(super) struct VolcanoWire { metadata: Meta, spec: OrEmpty<VolcanoSpec>, status: OrEmpty<VolcanoStatus> }
    struct VolcanoSpec { min_member: Number<u32>, min_task_member: ByName<Number<u32>> }
    struct VolcanoStatus { phase: Text, succeeded: Number<u32> }
}

/// A name in Kubernetes 1.36, and a mapping with one key from 1.37.
#[derive(Debug, serde::Deserialize)]
#[serde(untagged, expecting = "a name, or a mapping with `all` or `single`")]
enum DisruptionMode {
    Named(Str),
    Keyed { all: Option<IgnoredAny> },
}

fn named_by(metadata: &Meta) -> PodGroup {
    PodGroup { key: metadata.key(), uid: metadata.uid.0.clone(), ..PodGroup::default() }
}

impl Policy {
    fn min_members(&self) -> u32 {
        self.gang.min_count.0.unwrap_or(0)
    }
}

converts!(WorkloadWire, |workload, kind| {
    let parts = workload.spec.pod_groups.iter().map(|part| (part.name.0.clone(), part.policy.min_members()));
    Some(Object::PodGroup(kind, PodGroup { min_members_by_part: parts.collect(), ..named_by(&workload.metadata) }))
});

converts!(PodGroupWire, |group, kind| {
    let spec = &group.spec;
    let group = PodGroup {
        min_members: spec.scheduling_policy.min_members(),
        // The API server allows at most one.
        topology_key: spec.scheduling_constraints.topology.iter().find_map(|topology| topology.key.clone().non_empty()),
        is_disrupted_whole: match &spec.disruption_mode {
            Some(DisruptionMode::Named(name)) => name == "PodGroup",
            Some(DisruptionMode::Keyed { all }) => all.is_some(),
            None => false,
        },
        ..named_by(&group.metadata)
    };
    Some(Object::PodGroup(kind, group))
});

converts!(CoschedulingWire, |group, kind| {
    let min_members = group.spec.min_member.0.unwrap_or(0);
    let seconds = group.spec.schedule_timeout_seconds.0.and_then(|seconds| u64::try_from(seconds).ok());
    let schedule_timeout = seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs);
    Some(Object::PodGroup(kind, PodGroup { min_members, schedule_timeout, ..named_by(&group.metadata) }))
});

converts!(VolcanoWire, |group, kind| {
    let min_members = group.spec.min_member.0.unwrap_or(0);
    let mut by_task = group.spec.min_task_member.convert(|count| count.0.unwrap_or(0));
    // Volcano ignores the tasks' minimums if together they exceed the group's.
    if by_task.values().copied().fold(0, u32::saturating_add) > min_members {
        by_task.clear();
    }
    let group = PodGroup {
        min_members,
        min_members_by_task: by_task,
        succeeded: group.status.succeeded.0.unwrap_or(0),
        awaits_admission: &*group.status.phase == "Pending",
        ..named_by(&group.metadata)
    };
    Some(Object::PodGroup(kind, group))
});

/// If a pod names several groups, a field of its spec wins over the annotation, and that over the label.
pub(super) fn pod_group_ref(
    metadata: &Meta,
    scheduling_group: &SchedulingGroupWire,
    workload: &WorkloadRefWire,
) -> Option<PodGroupRef> {
    let to = |kind: Kind, name: Str| PodGroupRef { kind, name, part: None, replica: None, task: None };
    let annotation = |key: &str| metadata.annotation(key).filter(|value| !value.is_empty()).map(Str::from);
    let label = |key: &str| {
        let entry = metadata.labels.0.iter().find(|(name, value)| name == key && !value.is_empty());
        entry.map(|(_, value)| value.clone())
    };

    if let Some(name) = scheduling_group.pod_group_name.clone().non_empty() {
        return Some(to(Kind::PodGroup, name));
    }
    if let Some(name) = workload.name.clone().non_empty() {
        let (part, replica) = (Some(workload.pod_group.0.clone()), workload.pod_group_replica_key.clone().non_empty());
        return Some(PodGroupRef { part, replica, ..to(Kind::Workload, name) });
    }
    if let Some(name) = annotation(keys::VOLCANO_POD_GROUP) {
        let task = annotation(keys::VOLCANO_TASK).or_else(|| label(keys::VOLCANO_TASK));
        return Some(PodGroupRef { task, ..to(Kind::VolcanoPodGroup, name) });
    }
    label(keys::COSCHEDULING_POD_GROUP).map(|name| to(Kind::CoschedulingPodGroup, name))
}
