//! One pod's life: it waits, is bound, turns ready, and completes or is deleted.

use super::devices::claims_of_new_pod;
use super::world::{Timer, World};
use crate::history::Period;
use crate::ledger::{Span, Wait, WaitEnd};
use bellows_cluster::live::Eviction;
use bellows_model::{Kind, Object, ObjectKey, Phase, Pod, PodRole, Str, after, elapsed};
use std::sync::Arc;
use std::time::Duration;

impl World {
    /// The pods are where the recording had them.
    pub fn start_pods(&mut self, period: &Period) {
        for pod in period.snapshot.pods().filter(|pod| pod.shape.role != PodRole::Workload) {
            if pod.node.is_some() && pod.deletion.is_none() {
                self.api.put(Object::Pod(Pod::clone(pod)));
            }
        }
        // The replay leaves out the pods that are terminating, so nothing else would free their devices.
        for pod in period.snapshot.pods().filter(|pod| pod.deletion.is_some()) {
            self.release_device_claims(pod);
        }
        for &demand in &period.first_demands {
            let pod = self.history.demands[demand].pod.clone();
            self.workloads.activate(demand, &pod);
            self.workloads.assign(demand, pod.key.clone());
            if pod.node.is_none() {
                self.budgets.note_unhealthy(demand, &pod);
                self.release_device_claims(&pod);
                let untried = Pod {
                    device_claims: claims_of_new_pod(&pod),
                    nominated_node: None,
                    marked_unschedulable: false,
                    ready: false,
                    ..Pod::clone(&pod)
                };
                self.add_unbound_pod(untried);
                continue;
            }
            self.use_claims(&pod);
            self.api.put(Object::Pod(Pod::clone(&pod)));
            self.set_run_timers(&pod, Duration::ZERO);
        }
    }

    pub fn pod_with_uid(&self, key: &ObjectKey, uid: &str) -> Option<Arc<Pod>> {
        self.api.pod(key).filter(|pod| pod.uid == uid).cloned()
    }

    pub fn add_unbound_pod(&mut self, pod: Pod) {
        self.use_claims(&pod);
        self.workloads.waiting_since.insert(pod.key.clone(), self.now);
        let provisioned = pod.claim_keys().filter_map(|(claim, _)| self.history.slow_claims.get(&claim).copied()).max();
        match provisioned {
            Some(at) if at > self.now => {
                self.set_timer(elapsed(self.now, at), Timer::ProvisionerWorks(pod.key.clone()))
            }
            _ => self.scheduler.enqueue(pod.key.clone()),
        }
        self.put(Object::Pod(pod));
    }

    /// The pod takes its place at once, as it does in the scheduler's cache. The time that a binding took in the recording
    /// counts as part of its wait all the same, and delays its start.
    pub fn bind_pod(&mut self, pod: &Pod, node: &Str) {
        let binding_time = self.history.timings.binding(pod);
        if let Some(mut wait) = self.take_wait(&pod.key, WaitEnd::Bound) {
            wait.span.to = after(wait.span.to, binding_time);
            self.ledger.waits.push(wait);
        }
        let bound = Pod { node: Some(node.clone()), marked_unschedulable: false, ..pod.clone() };
        self.set_run_timers(&bound, binding_time);
        self.api.put(Object::Pod(bound));
    }

    fn set_run_timers(&mut self, pod: &Pod, delay: Duration) {
        let Some(demand) = self.workloads.demand_of(&pod.key) else { return };
        let demand = &self.history.demands[demand];
        let (startup_time, run_time) =
            (demand.startup_time.unwrap_or(self.history.timings.pod_startup.get()), demand.run_time);
        if pod.phase == Phase::Pending || !pod.ready {
            self.set_timer(delay + startup_time, Timer::PodIsReady { pod: pod.key.clone(), uid: pod.uid.clone() });
        }
        if let Some(run_time) = run_time {
            self.set_timer(delay + run_time, Timer::PodCompletes { pod: pod.key.clone(), uid: pod.uid.clone() });
        }
    }

    pub fn make_ready(&mut self, key: &ObjectKey, uid: &str) {
        let (Some(pod), Some(demand)) = (self.pod_with_uid(key, uid), self.workloads.demand_of(key)) else { return };
        self.budgets.note_healthy(demand);
        self.workloads.ready_since.insert(key.clone(), self.now);
        self.put(Object::Pod(Pod { phase: Phase::Running, ready: true, ..Pod::clone(&pod) }));
    }

    pub fn complete_pod(&mut self, key: &ObjectKey, uid: &str) {
        let (Some(pod), Some(demand)) = (self.pod_with_uid(key, uid), self.workloads.demand_of(key)) else { return };
        self.deactivate(demand);
        self.remove_pod(&pod);
    }

    pub fn evict(&mut self, key: &ObjectKey, uid: &str, grace: Duration) -> Eviction {
        let Some(pod) = self.pod_with_uid(key, uid).filter(|pod| pod.deletion.is_none()) else {
            return Eviction::Granted;
        };
        if let Some(budget) = self.budget_that_forbids_eviction(&pod) {
            return Eviction::Refused(format!("budget {budget} allows no disruption"));
        }
        if pod.shape.role == PodRole::Workload {
            self.ledger.evictions.push(self.now);
        }
        self.terminate_pod(&pod, Some(grace));
        self.replace_pod(&pod);
        Eviction::Granted
    }

    /// Deletes the pod, which takes as long to stop as the recorded ones did. `grace` overrides its own grace period.
    pub fn terminate_pod(&mut self, pod: &Pod, grace: Option<Duration>) {
        if pod.node.is_none() {
            return self.remove_pod(pod);
        }
        let grace = grace.unwrap_or(Duration::from_secs(pod.shape.eviction.grace_seconds.into()));
        let stop_time = self.history.timings.pod_stop.get().min(grace);
        self.set_timer(stop_time, Timer::PodHasStopped { pod: pod.key.clone(), uid: pod.uid.clone() });
        self.put(Object::Pod(Pod { deletion: Some(after(self.now, grace)), ..pod.clone() }));
    }

    pub fn finish_termination(&mut self, key: &ObjectKey, uid: &str) {
        if let Some(pod) = self.pod_with_uid(key, uid) {
            self.remove_pod(&pod);
        }
    }

    /// For a pod that is preempted, or whose node has gone.
    pub fn remove_and_replace_pod(&mut self, pod: &Pod) {
        self.replace_pod(pod);
        self.remove_pod(pod);
    }

    fn remove_pod(&mut self, pod: &Pod) {
        self.remove(Kind::Pod, &pod.key);
        self.release_claims(pod);
        self.release_device_claims(pod);
        self.note_pod_has_gone(&pod.key);
    }

    fn take_wait(&mut self, pod: &ObjectKey, end: WaitEnd) -> Option<Wait> {
        let from = self.workloads.waiting_since.remove(pod)?;
        Some(Wait { demand: self.workloads.demand_of(pod)?, span: Span { from, to: self.now }, end })
    }

    /// It does nothing if the pod was bound.
    pub fn give_up_wait(&mut self, pod: &ObjectKey, end: WaitEnd) {
        let wait = self.take_wait(pod, end);
        self.ledger.waits.extend(wait);
    }

    pub fn end_waits(&mut self) {
        for pod in self.workloads.waiting_since.keys().cloned().collect::<Vec<_>>() {
            self.give_up_wait(&pod, WaitEnd::RecordingEnded);
        }
    }
}
