//! Controllers, their pods and their disruption budgets. Each workload has a pool of groups to itself.

use crate::world::World;
use bellows_model::{
    AccessMode, ClaimSpec, EvictionSettings, Kind, LabelSelector, NodeConstraints, Object, ObjectKey, Owner,
    PersistentVolume, PersistentVolumeClaim, Phase, Pod, PodDisruptionBudget, PodShape, Requirement, StorageClass, Str,
    VolumePhase, keys,
};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub(crate) const DRIVER: &str = "disk.csi.example";
/// Longer than any view of the cluster lags.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkloadKind {
    Web,
    /// A volume is provisioned for each pod, slowly.
    Database,
    LocalDisk,
    /// Its groups' templates promise more than their nodes have, and its pod needs the difference.
    Oversized,
    /// The scheduler refuses its pod for a reason that Bellows cannot see.
    AlwaysRejected,
}

pub(crate) struct Workload {
    pub name: Str,
    pub kind: WorkloadKind,
    pub replicas: u32,
    has_budget: bool,
    /// How many of its pods were unbound at each recent step.
    pub recent_need: VecDeque<(Duration, u32)>,
    pub nodes_launched: u32,
}

impl WorkloadKind {
    pub fn millicores(self) -> i64 {
        match self {
            Self::Web | Self::LocalDisk => 1000,
            Self::Database | Self::AlwaysRejected => 2000,
            Self::Oversized => 3500,
        }
    }

    pub fn pods_per_node(self) -> u32 {
        if self == Self::LocalDisk { 2 } else { (4000 / self.millicores()) as u32 }
    }

    pub fn can_run(self) -> bool {
        !matches!(self, Self::Oversized | Self::AlwaysRejected)
    }

    pub fn class(self) -> Option<&'static str> {
        match self {
            Self::Database => Some("zonal"),
            Self::LocalDisk => Some("local"),
            _ => None,
        }
    }
}

pub(crate) fn key(name: impl Into<Str>) -> ObjectKey {
    ObjectKey::new("default", name)
}

impl World {
    pub fn add_workloads(&mut self) {
        for (name, provisioner) in [("zonal", DRIVER), ("local", keys::NO_PROVISIONER)] {
            self.put(Object::StorageClass(StorageClass {
                name: name.into(),
                provisioner: provisioner.into(),
                waits_for_consumer: true,
                ..Default::default()
            }));
        }
        use WorkloadKind::*;
        for (kind, odds) in [(Web, 1.0), (Database, 0.7), (LocalDisk, 0.5), (Oversized, 0.2), (AlwaysRejected, 0.2)] {
            if self.chance(odds) {
                let (name, has_budget) = (format!("{kind:?}").to_lowercase().into(), self.chance(0.4));
                self.workloads.push(Workload {
                    name,
                    kind,
                    replicas: 1,
                    has_budget,
                    recent_need: VecDeque::new(),
                    nodes_launched: 0,
                });
            }
        }
    }

    pub fn pods_of(&self, workload: &str) -> Vec<Arc<Pod>> {
        let cluster = self.cluster();
        let all = cluster.unbound_pods.values().chain(cluster.bound_pods.values().flat_map(|pods| pods.iter()));
        all.filter(|pod| pod.workload().name == workload).cloned().collect()
    }

    pub fn disruptions_allowed(&self, workload: &str) -> Option<u32> {
        let workload = self.workloads.iter().find(|it| it.name == workload && it.has_budget)?;
        let healthy =
            self.pods_of(&workload.name).iter().filter(|pod| pod.ready && pod.deletion.is_none()).count() as u32;
        Some((healthy + 1).saturating_sub(workload.replicas))
    }

    pub fn stop_pod(&mut self, mut pod: Pod) {
        if pod.node.is_none() {
            self.bindings.retain(|binding| binding.pod != pod.key);
            return self.remove(Kind::Pod, &pod.key);
        }
        pod.deletion = Some(bellows_model::after(self.now(), Duration::from_secs(30)));
        let stopped = self.within(8.0);
        self.stopping.entry(pod.key.clone()).or_insert(stopped);
        self.put(Object::Pod(pod));
    }

    /// Now and then a pod arrives just as a node of its pool is closed.
    pub fn race_with_taint(&mut self, node: &str) {
        let pool = self.groups[self.instances[node].group].pool;
        if self.workloads[pool].kind.can_run() && self.inject_fault(0.3) {
            self.workloads[pool].replicas = (self.workloads[pool].replicas + 1).min(8);
        }
    }

    pub fn run_workloads(&mut self) {
        let age = self.age();
        for (pod, _) in self.stopping.extract_if(.., |_, at| *at <= age).collect::<Vec<_>>() {
            self.remove(Kind::Pod, &pod);
        }
        for index in 0..self.workloads.len() {
            if self.workloads[index].kind.can_run() && self.inject_fault(0.004) {
                self.workloads[index].replicas = self.rng.u32(0..=9).saturating_sub(2);
                self.note(format!("{} wants {}", self.workloads[index].name, self.workloads[index].replicas));
            }
            self.reconcile(index);
        }
    }

    fn reconcile(&mut self, index: usize) {
        let Workload { name, kind, replicas, .. } = &self.workloads[index];
        let (name, kind, replicas, age) = (name.clone(), *kind, *replicas, self.age());
        let pods = self.pods_of(&name);
        for ordinal in 0..8 {
            let pod_key = key(format!("{name}-{ordinal}"));
            match pods.iter().find(|pod| pod.key == pod_key) {
                None if ordinal < replicas => self.add_pod(pod_key, &name, kind),
                None if self.inject_fault(0.01) => self.release_claim(&pod_key),
                Some(pod) if ordinal >= replicas && pod.deletion.is_none() => self.stop_pod(Pod::clone(pod)),
                _ => {}
            }
        }
        let need = self.pods_of(&name).iter().filter(|pod| pod.node.is_none()).count() as u32;
        let recent = &mut self.workloads[index].recent_need;
        while recent.back().is_some_and(|(_, earlier)| *earlier <= need) {
            recent.pop_back();
        }
        recent.push_back((age, need));
        recent.retain(|(at, _)| age - *at <= MEMORY);

        if let Some(disruptions_allowed) = self.disruptions_allowed(&name) {
            let selector = Some(LabelSelector(vec![Requirement::equals("app".into(), name.clone())]));
            let budget = PodDisruptionBudget { key: key(name), selector, disruptions_allowed, waives_unhealthy: false };
            if self.cluster().budgets.get(&budget.key).is_none_or(|known| **known != budget) {
                self.put(Object::Budget(budget));
            }
        }
    }

    fn add_pod(&mut self, pod_key: ObjectKey, workload: &Str, kind: WorkloadKind) {
        if let Some(class) = kind.class().filter(|_| !self.cluster().claims.contains_key(&pod_key)) {
            let spec = ClaimSpec {
                class: Some(class.into()),
                size: 1 << 30,
                access_modes: vec![AccessMode::ReadWriteOnce],
                ..ClaimSpec::default()
            };
            let claim = PersistentVolumeClaim {
                key: pod_key.clone(),
                uid: self.fresh_name("claim"),
                spec: Arc::new(spec),
                ..PersistentVolumeClaim::default()
            };
            self.put(Object::Claim(claim));
        }
        let shape = PodShape {
            owner: Some(Owner { kind: "StatefulSet".into(), name: workload.clone() }),
            requests: [("cpu", kind.millicores()), ("pods", 1)].into_iter().collect(),
            node_rules: NodeConstraints {
                selector: LabelSelector(vec![Requirement::equals("pool".into(), workload.clone())]),
                ..NodeConstraints::default()
            },
            eviction: EvictionSettings { grace_seconds: 30, ..EvictionSettings::default() },
            ..PodShape::default()
        };
        let pod = Pod {
            uid: self.fresh_name("pod"),
            created: Some(self.now()),
            labels: [("app", workload.clone())].into_iter().collect(),
            shape: Arc::new(shape),
            claims: kind.class().iter().map(|_| pod_key.name.clone()).collect(),
            phase: Phase::Pending,
            key: pod_key,
            ..Pod::default()
        };
        self.put(Object::Pod(pod));
    }

    /// A claim has its pod's name. Its local disk is wiped and published again.
    fn release_claim(&mut self, claim: &ObjectKey) {
        if !self.cluster().claims.contains_key(claim) {
            return;
        }
        self.remove(Kind::PersistentVolumeClaim, claim);
        match self.cluster().volumes.values().find(|it| it.claim.as_ref().is_some_and(|it| it.key == *claim)).cloned() {
            Some(volume) if volume.disk.is_some() => {
                self.remove(Kind::PersistentVolume, &ObjectKey::global(volume.name.clone()))
            }
            Some(volume) => self.put(Object::Volume(PersistentVolume {
                claim: None,
                phase: VolumePhase::Available,
                ..PersistentVolume::clone(&volume)
            })),
            None => {}
        }
    }
}
