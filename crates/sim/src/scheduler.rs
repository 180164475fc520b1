//! A scheduler that sees taints late, and leaves no trace of a binding for up to a second at each end of it.

use crate::workloads::{DRIVER, WorkloadKind};
use crate::world::World;
use bellows_model::{
    ClaimRef, DiskId, Node, Object, ObjectKey, PersistentVolume, PersistentVolumeClaim, Phase, Pod, Str, VolumePhase,
    keys,
};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
enum BindingStage {
    Assumed,
    Provisioning,
    VolumesBound,
}

#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub pod: ObjectKey,
    pub node: Str,
    disk: Option<Str>,
    stage: BindingStage,
    due: Duration,
}

pub(crate) fn is_on(volume: &PersistentVolume, node: &Node) -> bool {
    volume.affinity.as_ref().is_some_and(|affinity| affinity.matches_labels(&node.labels))
}

impl World {
    pub fn run_scheduler(&mut self) {
        let age = self.age();
        for binding in self.bindings.extract_if(.., |binding| binding.due <= age).collect::<Vec<_>>() {
            self.advance(binding);
        }
        // The provisioner finishes a volume even if the pod that it was for has gone.
        let is_orphan = |claim: &&Arc<PersistentVolumeClaim>| {
            claim.volume.is_none()
                && claim.selected_node.is_some()
                && self.bindings.iter().all(|it| it.pod != claim.key)
        };
        if let Some(claim) = self.cluster().claims.values().find(is_orphan).cloned().filter(|_| self.chance(0.005)) {
            self.bind(PersistentVolumeClaim::clone(&claim), None);
        }
        for pod in self.cluster().unbound_pods.clone().values() {
            if self.bindings.iter().any(|binding| binding.pod == pod.key) {
                continue;
            }
            let choices: Vec<(Str, Option<Str>)> = self
                .cluster()
                .nodes
                .values()
                .filter_map(|node| Some((node.name.clone(), self.fit(pod, node)?)))
                .collect();
            match self.rng.choice(choices) {
                Some((node, disk)) => {
                    let (stage, due) = (BindingStage::Assumed, self.within(0.5));
                    self.bindings.push(Binding { pod: pod.key.clone(), node, disk, stage, due });
                }
                None if !pod.marked_unschedulable => {
                    self.put(Object::Pod(Pod { marked_unschedulable: true, ..Pod::clone(pod) }))
                }
                None => {}
            }
        }
    }

    /// If the pod fits: the free disk that it would take, if any.
    fn fit(&self, pod: &Pod, node: &Node) -> Option<Option<Str>> {
        let (cluster, workload) =
            (self.cluster(), self.workloads.iter().find(|it| Some(&it.name) == node.labels.get("pool"))?);
        let is_tainted = node.has_taint(keys::DELETION_TAINT)
            && self.taint_seen.get(&node.name).is_none_or(|seen| *seen <= self.age());
        if workload.name != pod.workload().name
            || workload.kind == WorkloadKind::AlwaysRejected
            || is_tainted
            || !node.ready
        {
            return None;
        }
        let pod_count = cluster.pods_on(&node.name).len()
            + self.bindings.iter().filter(|binding| binding.node == node.name).count();
        let claim = cluster.claims.get(&pod.key);
        let is_elsewhere = claim.is_some_and(|it| {
            it.volume.is_none() && it.selected_node.as_ref().is_some_and(|chosen| *chosen != node.name)
        });
        if (pod_count as i64 + 1) * workload.kind.millicores() > node.allocatable.cpu || is_elsewhere {
            return None;
        }
        if workload.kind != WorkloadKind::LocalDisk {
            return Some(None);
        }
        let mut volumes = cluster.volumes.values();
        if let Some(own) = volumes.clone().find(|it| it.claim.as_ref().is_some_and(|it| it.key == pod.key)) {
            return is_on(own, node).then(|| Some(own.name.clone()));
        }
        let is_free = |it: &&Arc<PersistentVolume>| {
            it.claim.is_none() && self.bindings.iter().all(|binding| binding.disk.as_ref() != Some(&it.name))
        };
        volumes.find(|it| is_on(it, node) && is_free(it)).map(|volume| Some(volume.name.clone()))
    }

    fn advance(&mut self, binding: Binding) {
        let Some(pod) = self.pod(&binding.pod) else { return };
        let unbound_claim = self
            .cluster()
            .claims
            .get(&pod.key)
            .filter(|claim| claim.volume.is_none())
            .map(|claim| PersistentVolumeClaim::clone(claim));
        let (stage, due) = match (binding.stage, unbound_claim) {
            (BindingStage::Assumed, Some(claim)) => {
                match self.disk_of(&binding, &claim) {
                    Some(disk) => self.put(Object::Volume(disk)),
                    None => self.put(Object::Claim(PersistentVolumeClaim {
                        selected_node: Some(binding.node.clone()),
                        ..claim
                    })),
                }
                let seconds = if binding.disk.is_none() && self.inject_fault(0.5) { 60.0 } else { 1.0 };
                (BindingStage::Provisioning, self.within(seconds))
            }
            (BindingStage::Provisioning, Some(claim)) => {
                let disk = self.disk_of(&binding, &claim);
                self.bind(claim, disk);
                (BindingStage::VolumesBound, self.within(0.5))
            }
            _ => {
                return self.put(Object::Pod(Pod {
                    node: Some(binding.node),
                    phase: Phase::Running,
                    ready: true,
                    marked_unschedulable: false,
                    ..pod
                }));
            }
        };
        self.bindings.push(Binding { stage, due, ..binding });
    }

    /// To its local disk, or else to a new volume.
    fn bind(&mut self, claim: PersistentVolumeClaim, disk: Option<PersistentVolume>) {
        let volume = disk.unwrap_or_else(|| PersistentVolume {
            name: claim.uid.clone(),
            claim: Some(ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() }),
            disk: Some(DiskId { driver: DRIVER.into(), handle: claim.uid.clone() }),
            ..PersistentVolume::default()
        });
        self.put(Object::Volume(PersistentVolume { phase: VolumePhase::Bound, ..volume.clone() }));
        self.put(Object::Claim(PersistentVolumeClaim { volume: Some(volume.name), bind_completed: true, ..claim }));
    }

    /// The binding's local disk, reserved for the claim.
    fn disk_of(&self, binding: &Binding, claim: &PersistentVolumeClaim) -> Option<PersistentVolume> {
        let disk = self.cluster().volumes.get(binding.disk.as_ref()?)?;
        Some(PersistentVolume {
            claim: Some(ClaimRef { key: claim.key.clone(), uid: claim.uid.clone() }),
            ..PersistentVolume::clone(disk)
        })
    }
}
