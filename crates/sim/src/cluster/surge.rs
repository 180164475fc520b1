//! The ReplicaSets that a surge reads, and the release of a pod from one.

use super::namespaced;
use crate::scenario::WorkloadKind;
use crate::world::World;
use bellows_model::{Controller, Kind, Object, Pod, PodShape, Release, Str};
use std::sync::Arc;

impl World {
    pub fn wants_surge(&self, kind: WorkloadKind) -> bool {
        self.scenario.maintenance.surges && kind == WorkloadKind::Web
    }

    /// Without surges there are no ReplicaSets, and Bellows takes every pod's controller to exist.
    pub fn publish_replica_set(&mut self, kind: WorkloadKind) {
        let key = namespaced(kind.name());
        let replicas = Some(self.workloads[&kind].replicas);
        let published = self.cluster().controllers.get(&Kind::ReplicaSet).and_then(|sets| sets.get(&key));
        if self.scenario.maintenance.surges && published.is_none_or(|set| set.replicas != replicas) {
            let owner = (replicas != Some(0)).then(|| kind.name().into());
            self.put(Object::Controller(
                Kind::ReplicaSet,
                Controller { key, replicas, owner, ..Controller::default() },
            ));
        }
    }

    /// Does nothing if the pod has gone.
    pub fn set_released(&mut self, process: &Str, pod: &Pod, is_released: bool) {
        let Some(current) = self.api.pod(&pod.key).filter(|current| current.uid == pod.uid).cloned() else { return };
        self.note(format_args!("{process} {} {}", if is_released { "releases" } else { "restores" }, pod.key));
        let mut shape = PodShape::clone(&current.shape);
        let release =
            Release { replica_set: pod.workload().name, template_hash: "1".into(), deployment_uid: "1".into() };
        shape.eviction.release = is_released.then(|| Box::new(release));
        self.put(Object::Pod(Pod { shape: Arc::new(shape), ..Pod::clone(&current) }));
    }
}
