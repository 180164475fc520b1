//! The gang's PodGroup, and the rule by which its scheduler binds all of its minimum or none.

use super::namespaced;
use crate::scenario::{GANG_SIZE, WorkloadKind};
use crate::world::World;
use bellows_model::{Kind, Object, PodGroup, PodGroupRef};

pub(crate) const POD_GROUP_KIND: Kind = Kind::CoschedulingPodGroup;

pub(super) fn pod_group_of(kind: WorkloadKind) -> Option<Box<PodGroupRef>> {
    if kind != WorkloadKind::Gang {
        return None;
    }
    Some(Box::new(PodGroupRef {
        kind: POD_GROUP_KIND,
        name: kind.name().into(),
        part: None,
        replica: None,
        task: None,
    }))
}

impl World {
    pub fn create_pod_group(&mut self) {
        let key = namespaced(WorkloadKind::Gang.name());
        self.put(Object::PodGroup(POD_GROUP_KIND, PodGroup { key, min_members: GANG_SIZE, ..PodGroup::default() }));
    }

    /// Whether the gang would still be short of its minimum with `more` further members bound.
    pub(super) fn is_gang_short(&self, more: u32) -> bool {
        let members = self.pods_of(WorkloadKind::Gang).filter(|pod| pod.deletion.is_none());
        let placed = members.filter(|pod| pod.node.is_some() || self.bindings.contains_key(&pod.key)).count();
        placed as u32 + more < GANG_SIZE
    }
}
