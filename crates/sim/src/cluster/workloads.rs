//! The ReplicaSet, StatefulSet and disruption controllers, and the start and end of their pods.

use super::{namespaced, resources};
use crate::scenario::{Fault, WorkloadKind, WorkloadSpec};
use crate::world::World;
use bellows_model::{
    EvictionSettings, Kind, LabelSelector, NodeConstraints, Object, ObjectKey, Owner, Phase, Pod, PodDisruptionBudget,
    PodShape, Requirement, Str, after, keys,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const GRACE_SECONDS: u32 = 30;
/// Under a live kubelet a pod ends well within its grace period.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(8);

/// How many pods were unbound from a time on.
struct PendingCount {
    since: Duration,
    pods: u32,
}

/// Invariant: `pods` names exactly the workload's pods that exist, terminating ones too.
pub(crate) struct Workload {
    pub spec: WorkloadSpec,
    pub replicas: u32,
    /// The most replicas that it has had, and when their number last fell.
    pub peak_replicas: u32,
    pub last_scale_in: Option<Duration>,
    shape: Arc<PodShape>,
    pods: BTreeSet<ObjectKey>,
    /// Oldest first.
    pending_history: Vec<PendingCount>,
    pub new_pods_never_ready: bool,
    /// By pod that is ready.
    pub ready_since: BTreeMap<ObjectKey, Duration>,
    /// When its replicas last rose or its pool lost a node, either of which can take the capacity that a drain counted on.
    pub last_capacity_loss: Option<Duration>,
    /// When its budget last went from allowing no eviction to allowing one.
    pub budget_refilled: Duration,
}

impl Workload {
    /// The most pods that were unbound at any time from `start` on.
    pub fn peak_pending_since(&self, start: Duration) -> u32 {
        let mut peak = 0;
        for count in self.pending_history.iter().rev() {
            peak = peak.max(count.pods);
            if count.since <= start {
                break;
            }
        }
        peak
    }
}

fn pod_shape(kind: WorkloadKind, wants_surge: bool) -> PodShape {
    let owner_kind = if kind.is_stateful_set() { "StatefulSet" } else { "ReplicaSet" };
    PodShape {
        owner: Some(Owner { kind: owner_kind.into(), name: kind.name().into() }),
        requests: resources(kind.millicores(), 1),
        pod_group: super::gang::pod_group_of(kind),
        node_rules: NodeConstraints {
            selector: LabelSelector(vec![Requirement::equals("pool".into(), kind.name().into())]),
            ..NodeConstraints::default()
        },
        eviction: EvictionSettings { grace_seconds: GRACE_SECONDS, wants_surge, ..EvictionSettings::default() },
        ..PodShape::default()
    }
}

impl World {
    pub fn create_workloads(&mut self) {
        for spec in self.scenario.workloads.clone() {
            let workload = Workload {
                spec,
                replicas: spec.initial_replicas,
                peak_replicas: spec.initial_replicas,
                last_scale_in: None,
                shape: Arc::new(pod_shape(spec.kind, self.wants_surge(spec.kind))),
                pods: BTreeSet::new(),
                pending_history: Vec::new(),
                new_pods_never_ready: false,
                ready_since: BTreeMap::new(),
                last_capacity_loss: None,
                budget_refilled: Duration::ZERO,
            };
            self.workloads.insert(spec.kind, workload);
        }
    }

    pub fn workload_mut(&mut self, kind: WorkloadKind) -> &mut Workload {
        self.workloads.get_mut(&kind).expect("only the scenario's workloads have pods and groups")
    }

    /// `None` for a DaemonSet's pod and for the other extra pods.
    pub fn workload_of(&self, pod: &Pod) -> Option<WorkloadKind> {
        let owner = pod.shape.owner.as_ref()?;
        self.workloads.keys().copied().find(|kind| kind.name() == owner.name)
    }

    pub fn pods_of(&self, kind: WorkloadKind) -> impl Iterator<Item = &Arc<Pod>> {
        self.workloads[&kind].pods.iter().filter_map(|key| self.api.pod(key))
    }

    pub fn set_replicas(&mut self, kind: WorkloadKind, replicas: u32) {
        self.note(format_args!("{} wants {replicas} replicas", kind.name()));
        if replicas > self.workloads[&kind].replicas {
            self.note_capacity_loss(kind);
        }
        let now = self.age();
        let workload = self.workload_mut(kind);
        if replicas < workload.replicas {
            workload.last_scale_in = Some(now);
        }
        workload.peak_replicas = workload.peak_replicas.max(replicas);
        workload.replicas = replicas;
        self.request_reconcile();
    }

    pub fn add_replicas(&mut self, kind: WorkloadKind, count: u32) {
        self.set_replicas(kind, self.workloads[&kind].replicas + count);
    }

    pub fn note_capacity_loss(&mut self, kind: WorkloadKind) {
        self.workload_mut(kind).last_capacity_loss = Some(self.age());
    }

    pub fn break_new_pods(&mut self) {
        let with_budget = self.workloads.values().filter(|workload| workload.spec.has_budget);
        let kinds: Vec<WorkloadKind> = with_budget.map(|workload| workload.spec.kind).collect();
        if let Some(kind) = self.rng.choice(kinds) {
            self.note(format_args!("new pods of {} never turn ready", kind.name()));
            self.workload_mut(kind).new_pods_never_ready = true;
        }
    }

    fn healthy_pods(&self, kind: WorkloadKind) -> u32 {
        self.pods_of(kind).filter(|pod| pod.ready && pod.deletion.is_none()).count() as u32
    }

    /// `None` without a budget.
    pub fn disruptions_allowed(&self, kind: WorkloadKind) -> Option<u32> {
        let workload = &self.workloads[&kind];
        workload.spec.has_budget.then(|| (self.healthy_pods(kind) + 1).saturating_sub(workload.replicas))
    }

    /// As the Eviction API judges by default: a pod that is not ready may go while the others meet the budget.
    pub fn budget_allows_eviction(&self, pod: &Pod) -> bool {
        let Some(kind) = self.workload_of(pod) else { return true };
        let workload = &self.workloads[&kind];
        if !workload.spec.has_budget {
            return true;
        }
        let healthy_afterwards = self.healthy_pods(kind) - u32::from(pod.ready);
        healthy_afterwards + 1 >= workload.replicas
    }

    pub fn reconcile_workload(&mut self, kind: WorkloadKind) {
        if kind.is_stateful_set() {
            self.reconcile_stateful_set(kind);
        } else {
            self.reconcile_replica_set(kind);
        }
        self.record_pending_count(kind);
        self.reconcile_budget(kind);
        if self.wants_surge(kind) {
            let since = |pod: &Arc<Pod>| self.workloads[&kind].ready_since.get(&pod.key).copied().unwrap_or(self.age());
            let ready = self.pods_of(kind).filter(|pod| pod.ready).map(|pod| (pod.key.clone(), since(pod))).collect();
            self.workload_mut(kind).ready_since = ready;
        }
    }

    /// A terminating pod is replaced at once, under a new name. Pods that are not ready are the first to be deleted.
    fn reconcile_replica_set(&mut self, kind: WorkloadKind) {
        let replicas = self.workloads[&kind].replicas as usize;
        self.publish_replica_set(kind);
        let is_active = |pod: &&Arc<Pod>| pod.deletion.is_none() && !pod.is_released();
        let mut active: Vec<Arc<Pod>> = self.pods_of(kind).filter(is_active).cloned().collect();
        for _ in active.len()..replicas {
            let name = self.unique_name(kind.name());
            self.create_pod(kind, namespaced(name));
        }
        if active.len() > replicas {
            self.rng.shuffle(&mut active);
            active.sort_by_key(|pod| std::cmp::Reverse(u8::from(pod.node.is_some()) + u8::from(pod.ready)));
            for pod in &active[replicas..] {
                self.terminate_pod(pod);
            }
        }
    }

    /// A pod is replaced only once it has gone, under the same name.
    fn reconcile_stateful_set(&mut self, kind: WorkloadKind) {
        let replicas = self.workloads[&kind].replicas;
        let wanted: BTreeSet<ObjectKey> =
            (0..replicas).map(|ordinal| namespaced(format!("{}-{ordinal}", kind.name()))).collect();
        let is_surplus = |pod: &&Arc<Pod>| pod.deletion.is_none() && !wanted.contains(&pod.key);
        for pod in self.pods_of(kind).filter(is_surplus).cloned().collect::<Vec<_>>() {
            self.terminate_pod(&pod);
        }
        for key in wanted {
            if self.api.pod(&key).is_none() {
                self.create_pod(kind, key);
            }
        }
    }

    fn record_pending_count(&mut self, kind: WorkloadKind) {
        let pods = self.pods_of(kind).filter(|pod| pod.node.is_none()).count() as u32;
        let since = self.age();
        let history = &mut self.workload_mut(kind).pending_history;
        if history.last().is_none_or(|last| last.pods != pods) {
            history.push(PendingCount { since, pods });
        }
    }

    fn reconcile_budget(&mut self, kind: WorkloadKind) {
        let Some(disruptions_allowed) = self.disruptions_allowed(kind) else { return };
        let key = namespaced(kind.name());
        let published = self.cluster().budgets.get(&key).map(|budget| budget.disruptions_allowed);
        if published == Some(disruptions_allowed) {
            return;
        }
        if published == Some(0) {
            self.workload_mut(kind).budget_refilled = self.age();
        }
        let selector = Some(LabelSelector(vec![Requirement::equals("app".into(), kind.name().into())]));
        self.put(Object::Budget(PodDisruptionBudget { key, selector, disruptions_allowed, waives_unhealthy: false }));
    }

    /// A pod with a volume has one claim, of its own name.
    fn create_pod(&mut self, kind: WorkloadKind, key: ObjectKey) {
        let mut claims: Vec<Str> = Vec::new();
        if let Some(class) = kind.storage_class() {
            self.ensure_claim(&key, class);
            claims.push(key.name.clone());
        }
        self.workload_mut(kind).pods.insert(key.clone());
        let pod = Pod {
            key,
            uid: self.unique_name("pod"),
            created: Some(self.now()),
            labels: [("app", kind.name()), (keys::POD_TEMPLATE_HASH, "1")].into_iter().collect(),
            shape: self.workloads[&kind].shape.clone(),
            claims: claims.into(),
            phase: Phase::Pending,
            ..Pod::default()
        };
        self.put(Object::Pod(pod));
    }

    /// Binds a pod, which turns ready after its startup time.
    pub fn start_pod(&mut self, kind: WorkloadKind, pod: &Pod, node: Str) {
        let startup = self.up_to(self.workloads[&kind].spec.longest_startup);
        self.note_pod_start(kind, pod);
        let turns_ready = !self.workloads[&kind].new_pods_never_ready;
        let ready = turns_ready && startup.is_zero() && self.is_node_ready(&node);
        let bound = Pod { node: Some(node), phase: Phase::Running, ready, marked_unschedulable: false, ..pod.clone() };
        self.put(Object::Pod(bound.clone()));
        if turns_ready && !ready {
            self.after(startup, move |world| {
                if let Some(pod) = world.pod_under_live_kubelet(&bound) {
                    world.put(Object::Pod(Pod { ready: true, ..pod }));
                }
            });
        }
    }

    /// The present state of a pod, if it still exists and its node is ready.
    fn pod_under_live_kubelet(&self, earlier: &Pod) -> Option<Pod> {
        let pod = self.api.pod(&earlier.key)?;
        (pod.uid == earlier.uid && self.is_node_ready(pod.node.as_ref()?)).then(|| Pod::clone(pod))
    }

    /// Deletes a pod gracefully. Under a dead kubelet it stays terminating.
    pub fn terminate_pod(&mut self, pod: &Pod) {
        if pod.node.is_none() {
            self.remove_pod(pod);
            return;
        }
        let deadline = after(self.now(), Duration::from_secs(GRACE_SECONDS.into()));
        let terminating = Pod { deletion: Some(deadline), ..pod.clone() };
        self.put(Object::Pod(terminating.clone()));
        let shutdown = self.up_to(LONGEST_SHUTDOWN);
        self.after(shutdown, move |world| {
            if let Some(pod) = world.pod_under_live_kubelet(&terminating) {
                world.remove_pod(&pod);
            }
        });
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        self.bindings.remove(&pod.key);
        self.remove(Kind::Pod, &pod.key);
        if let Some(kind) = self.workload_of(pod) {
            self.workload_mut(kind).pods.remove(&pod.key);
        }
        // A script keeps its claims. Otherwise most are deleted some time after a scale-in, so that their nodes can go.
        if pod.has_claims() && self.scenario.script.is_none() && self.chance(0.8) {
            let claim = pod.key.clone();
            let delay = self.up_to_secs(30);
            self.after(delay, move |world| world.delete_claim_if_unused(&claim));
        }
    }

    /// Now and then a pod is created just as a node of its pool is tainted.
    pub fn race_with_taint(&mut self, kind: WorkloadKind) {
        if kind.can_run() && self.inject(Fault::PodRacesTaint, 0.4) {
            self.add_replicas(kind, 1);
        }
    }
}
