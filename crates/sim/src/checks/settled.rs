//! How the cluster must end once the faults have stopped. A group or an object that stays bad is left out, and all
//! the rest must settle in spite of it (promise 8).

use crate::cloud::{Group, InstancePhase};
use crate::scenario::{Fault, WorkloadKind};
use crate::world::World;
use bellows_model::{Node, Pod, keys};

impl World {
    /// Bellows has launched or deleted this instance, or evicted a pod from it.
    pub fn record_action(&mut self, instance: &str) {
        self.last_action = self.age();
        let group = &self.groups[&self.instances[instance].group].spec;
        if group.pool.can_run() && !group.is_broken {
            self.last_useful_action = self.last_action;
        }
    }

    /// The first thing that is not yet as it should be.
    pub fn why_unsettled(&self) -> Option<String> {
        for &pool in self.workloads.keys() {
            // Pods may rightly wait for what such a group was launching, and nothing may be removed from it.
            if self.groups_of(pool).any(Group::is_unreadable_for_good) {
                continue;
            }
            let why =
                self.unfinished_launch(pool).or_else(|| self.stranded_pod(pool)).or_else(|| self.surplus_node(pool));
            if why.is_some() {
                return why;
            }
        }
        self.stray_pod()
    }

    pub fn report_unsettled(&mut self, why: &str) {
        if self.scenario.has(Fault::ObjectUndecodableForGood) || self.groups.values().any(Group::is_unreadable_for_good)
        {
            self.violate(format!("promise 8: with only one group or a few objects still bad, {why}"));
        } else {
            self.violate(format!("not settled: long after the faults, {why}"));
        }
    }

    fn groups_of(&self, pool: WorkloadKind) -> impl Iterator<Item = &Group> {
        self.groups.values().filter(move |group| group.spec.pool == pool)
    }

    fn is_above_min_size(&self, group: &str) -> bool {
        self.target_size(group) > self.groups[group].spec.min_size
    }

    pub(super) fn can_scale_up(&self, group: &Group) -> bool {
        let cluster_size = self.instances.values().filter(|instance| !instance.has_ended()).count() as u32;
        !group.spec.is_broken
            && self.target_size(&group.spec.name) < group.spec.max_size
            && self.scenario.max_nodes_total.is_none_or(|limit| cluster_size < limit)
    }

    fn unfinished_launch(&self, pool: WorkloadKind) -> Option<String> {
        for instance in self.instances.values().filter(|instance| instance.pool == pool) {
            let is_finished = match instance.phase {
                InstancePhase::Running { .. } | InstancePhase::Gone => true,
                // Clearing it away would take the group under its minimum size.
                InstancePhase::Unfilled | InstancePhase::Failed | InstancePhase::NeverRegisters => {
                    !self.is_above_min_size(&instance.group)
                }
                _ => false,
            };
            if !is_finished {
                return Some(format!("{} is neither a node nor gone: {:?}", instance.id, instance.phase));
            }
        }
        if !self.scenario.enforces_min_size {
            return None;
        }
        let is_too_small = |group: &&Group| self.target_size(&group.spec.name) < group.spec.min_size;
        let group = self.groups_of(pool).filter(is_too_small).find(|group| self.can_scale_up(group))?;
        Some(format!("{} is under its minimum size", group.spec.name))
    }

    fn stranded_pod(&self, pool: WorkloadKind) -> Option<String> {
        if !pool.can_run() {
            return None;
        }
        let could_get_node = |pod: &Pod| {
            let zone = self.volume_zone(pod);
            let is_in_zone = |group: &&Group| zone.as_ref().is_none_or(|zone| group.spec.zones.contains(zone));
            self.groups_of(pool).filter(is_in_zone).any(|group| self.can_scale_up(group))
        };
        let pod = self.pods_of(pool).find(|pod| pod.node.is_none() && could_get_node(pod))?;
        Some(format!("pod {} does not run", pod.key))
    }

    fn surplus_node(&self, pool: WorkloadKind) -> Option<String> {
        // The rejected pod seems to fit on one node, which stays for it.
        let mut allowed_idle = u32::from(pool == WorkloadKind::AlwaysRejected);
        // Bellows cannot tell that such a node is in use. It may go on trying to remove it, and count on its capacity.
        let has_undecodable_pod = |node: &Node| self.instances[&node.name].has_undecodable_pod;
        // Where nodes are replaced, each attempt may launch a node, and keeps the others at their group's minimum size.
        let replaces_nodes = self.scenario.consolidates || self.scenario.maintenance.replaces_nodes();
        if replaces_nodes && self.nodes_of(pool).any(|node| has_undecodable_pod(node)) {
            return None;
        }
        // Every surge then times out, and is tried again after a backoff.
        if self.wants_surge(pool) && self.workloads[&pool].new_pods_never_ready {
            return None;
        }
        for node in self.nodes_of(pool).filter(|node| !has_undecodable_pod(node)) {
            if self.may_wait_for_eviction_limit(node) {
                continue;
            }
            if node.has_taint(keys::DELETION_TAINT)
                || (node.has_taint(keys::CANDIDATE_TAINT) && !self.may_be_avoided(node))
            {
                return Some(format!("{} is still tainted", node.name));
            }
            if let Some(why) = self.unreplaced_due_node(node) {
                return Some(why);
            }
            if !self.is_above_min_size(&self.instances[&node.name].group) || self.has_local_data(node) {
                continue;
            }
            let pods = self.cluster().pods_on(&node.name).iter();
            let running = pods.filter(|pod| self.workload_of(pod).is_some() && pod.deletion.is_none()).count() as u32;
            if running > 0 {
                if self.could_be_drained(node, running) {
                    return Some(format!("{} is underutilized, and its pods fit elsewhere", node.name));
                }
                if self.could_be_replaced(node) {
                    return Some(format!("{} could be replaced with a cheaper node", node.name));
                }
            } else if allowed_idle > 0 {
                allowed_idle -= 1;
            } else {
                return Some(format!("{} is idle", node.name));
            }
        }
        None
    }

    fn may_be_avoided(&self, node: &Node) -> bool {
        let instance = &self.instances[&node.name];
        instance.is_at_risk || self.may_be_due(instance)
    }

    /// Only a script runs for the hours that it can take to drain every node under `maxEvictionsPerHour`.
    fn may_wait_for_eviction_limit(&self, node: &Node) -> bool {
        let budget = self.scenario.removal_budget.filter(|budget| budget.covers(self.instances[&node.name].pool));
        self.scenario.script.is_none()
            && budget.is_some_and(|budget| budget.max_evictions_per_hour.is_some())
            && !node.has_taint(keys::DELETION_TAINT)
            && self.cluster().pods_on(&node.name).iter().any(|pod| self.workload_of(pod).is_some())
    }

    /// Judged only for the web pods, which fit on any node of their pool. A budget that refills keeps no node.
    fn could_be_drained(&self, node: &Node, pods: u32) -> bool {
        let pool = self.instances[&node.name].pool;
        if pool != WorkloadKind::Web {
            return false;
        }
        let requested = i64::from(pods) * pool.millicores() + self.scenario.daemon_millicores;
        let is_underutilized = requested * 2 < node.allocatable.cpu;
        let others = self.nodes_of(pool).filter(|other| other.name != node.name && other.ready);
        let usable =
            others.filter(|other| !self.instances[&other.name].has_undecodable_pod && !self.may_be_avoided(other));
        let free_slots: u32 = usable.map(|other| self.free_slots(other, |_| true)).sum();
        is_underutilized && self.budget_refills(pool) && free_slots >= pods
    }

    pub(super) fn budget_refills(&self, pool: WorkloadKind) -> bool {
        self.disruptions_allowed(pool) != Some(0) && !self.workloads[&pool].new_pods_never_ready
    }
}
