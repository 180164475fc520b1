//! Tells whether a pod is in a gang: a pod group that its scheduler places, or disrupts, as a whole.

use bellows_model::{Kind, Pod, PodGroup, Snapshot};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gang<'a> {
    pub object: &'a PodGroup,
    pub min_members: u32,
}

/// What is known of the pod group that a pod names.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GangMembership<'a> {
    Member(Gang<'a>),
    /// The snapshot does not have the group. It may not exist yet, be malformed, or be of a kind that cannot be read.
    Unknown(Kind),
}

impl<'a> GangMembership<'a> {
    /// `None` for a pod that is scheduled by itself. It may still name a group: Volcano makes one for every workload.
    pub fn of(pod: &Pod, snapshot: &'a Snapshot) -> Option<Self> {
        let reference = pod.shape.pod_group.as_deref()?;
        let Some(object) = snapshot.pod_group_of(pod) else { return Some(Self::Unknown(reference.kind)) };
        let min_members = match &reference.part {
            Some(part) => object.min_members_by_part.get(part).copied(),
            None => Some(object.min_members),
        };
        let Some(min_members) = min_members else { return Some(Self::Unknown(reference.kind)) };
        let is_gang = min_members > 1 || object.topology_key.is_some() || object.is_disrupted_whole;
        is_gang.then_some(Self::Member(Gang { object, min_members }))
    }
}
