//! What must hold when a request to delete an instance leaves the provider, and again when it takes effect.

use super::LONGEST_VIEW_LAG;
use crate::cloud::InstancePhase;
use crate::process::LONGEST_ONE_WAY;
use crate::world::World;
use bellows_model::{Node, Pod, PodRole, Str, elapsed};
use std::time::Duration;

/// No client can know of a pod that is bound while its last check is in flight: while the answer to the list of
/// the node's pods is on its way back. Tokio's timers can add a millisecond to that.
const LAST_CHECK_FLIGHT: Duration = LONGEST_ONE_WAY.saturating_add(Duration::from_millis(1));
/// A watch's report of its failure needs a step of the simulation to reach the cache.
const FAILURE_REPORT_TIME: Duration = Duration::from_secs(1);

fn tolerates_every_taint(pod: &Pod) -> bool {
    pod.shape.node_rules.tolerations.iter().any(|toleration| toleration.key.is_none())
}

impl World {
    pub fn check_deletion_request(&mut self, process: &Str, id: &Str) {
        self.reads.removal_attempts += 1;
        self.check_may_write(process, "delete an instance");
        let failing_since = self.processes[process].watch_failing_since();
        if failing_since.is_some_and(|since| self.age() - since > FAILURE_REPORT_TIME) {
            self.violate(format!("promise 7: {process} asked to delete {id} while a watch was failing"));
        }
        self.check_min_size(id);
        self.check_deletion_against_budget(process, id);
        self.check_node_is_empty_when_sent(id);
    }

    /// It ends the instance, like a deletion. One that waits for no hook is not harmed by it.
    pub fn check_hook_completion(&mut self, process: &Str, id: &Str) {
        self.reads.removal_attempts += 1;
        self.check_may_write(process, "complete a lifecycle hook");
        if self.instances[id].awaits_hook {
            self.check_node_is_empty_when_sent(id);
        }
    }

    fn check_node_is_empty_when_sent(&mut self, id: &Str) {
        let now = self.now();
        let is_too_new_to_see = |pod: &Pod| {
            tolerates_every_taint(pod) && pod.created.is_some_and(|bound| elapsed(bound, now) <= LAST_CHECK_FLIGHT)
        };
        self.check_node_is_empty(id, "was sent", is_too_new_to_see);
    }

    /// Once the request has left, only the taint protects the node. So Bellows must not lift it, and cannot be
    /// blamed for a pod that tolerates it.
    pub fn check_deletion_effect(&mut self, id: &Str) {
        self.check_node_is_empty(id, "took effect", tolerates_every_taint);
    }

    fn check_node_is_empty(&mut self, id: &Str, moment: &str, is_excused: impl Fn(&Pod) -> bool) {
        let Some(node) = self.cluster().nodes.get(id).cloned() else { return };
        if let Some(harm) = self.harm_to_pods(&node, is_excused) {
            self.violate(format!("promise 1: the deletion of {id} {moment} while {harm}"));
        } else if self.has_local_data(&node) {
            self.violate(format!("promise 2: the deletion of {id} {moment} while it held a bound local volume"));
        }
    }

    fn harm_to_pods(&self, node: &Node, is_excused: impl Fn(&Pod) -> bool) -> Option<String> {
        if let Some((pod, _)) = self.bindings.iter().find(|(_, binding)| binding.node == node.name) {
            return Some(format!("pod {pod} was being bound to it"));
        }
        for pod in self.cluster().pods_on(&node.name) {
            let is_stuck_under_dead_kubelet = pod.deletion.is_some() && !node.ready;
            if pod.shape.role == PodRole::Workload && !is_stuck_under_dead_kubelet && !is_excused(pod) {
                return Some(format!("pod {} was on it", pod.key));
            }
        }
        None
    }

    /// The size that counts is the one after every call that has left has taken effect.
    fn check_min_size(&mut self, id: &Str) {
        let instance = &self.instances[id];
        let group = &self.groups[&instance.group];
        let unseen_for = self.scenario.provider.inventory_lag + LONGEST_VIEW_LAG;
        if instance.is_deletion_sent || group.last_vanished.is_some_and(|time| self.age() - time < unseen_for) {
            return;
        }
        let members = self.instances_of(&group.spec.name);
        let staying = members.filter(|member| !member.has_ended() && !member.is_deletion_sent).count() as u32;
        if staying <= group.spec.min_size && instance.phase != InstancePhase::Gone {
            self.violate(format!("promise 6: deleting {id} takes {} under its minimum size", group.spec.name));
        }
    }
}
