//! The promises, checked against the truth at the moment of each act, and how things must end.

use crate::Safeguard;
use crate::api::Connection;
use crate::cloud::InstancePhase;
use crate::replica::PROVISION_TIME;
use crate::scheduler::is_on;
use crate::workloads::WorkloadKind;
use crate::world::World;
use bellows_model::{Str, keys};
use std::time::Duration;

/// For a pod that no node helps: one for each of its two groups or its dispute, and some for lost machines and restarts.
const MAX_FUTILE_NODES: u32 = 8;

impl World {
    fn has_local_data(&self, id: &str) -> bool {
        let cluster = self.cluster();
        cluster
            .nodes
            .get(id)
            .is_some_and(|node| cluster.volumes.values().any(|volume| is_on(volume, node) && volume.claim.is_some()))
    }

    pub fn check_deletion(&mut self, id: &Str) {
        let binding = self
            .bindings
            .iter()
            .find(|binding| binding.node == *id)
            .map(|it| format!("pod {} was being bound to it", it.pod));
        let pod = self.cluster().pods_on(id).first().map(|pod| format!("pod {} was on it", pod.key));
        if let Some(harm) = binding.or(pod).or(self.has_local_data(id).then(|| "it held a bound local volume".into())) {
            self.violate(format!("promise 1 or 2: {id} was deleted while {harm}"));
        }
    }

    fn total_size(&self) -> u32 {
        (0..self.groups.len()).map(|group| self.target_size(group)).sum()
    }

    pub fn check_scale_up(&mut self, group: usize, delta: u32) {
        let (pool, name) = (self.groups[group].pool, self.groups[group].spec.name.clone());
        if self.target_size(group) + delta > self.groups[group].spec.max_size
            || self.total_size() - self.given_up() + delta > self.max_nodes
        {
            self.violate(format!("promise 6: growing {name} by {delta} passes a limit"));
        }
        // A request that was filled late may have been given up on, rightly.
        let is_upcoming =
            |life: InstancePhase| matches!(life, InstancePhase::Booting(_) | InstancePhase::NeverRegisters);
        let is_recent = |since: Duration| self.age() - since < PROVISION_TIME / 2;
        let instances = self.instances.values().filter(|it| {
            self.groups[it.group].pool == pool && is_upcoming(it.life) && is_recent(it.launched) && !it.came_late
        });
        let upcoming = instances.count() as u32 + delta;
        let workload = &mut self.workloads[pool];
        let needed = workload.recent_need.front().map_or(0, |(_, pods)| pods.div_ceil(workload.kind.pods_per_node()));
        workload.nodes_launched += delta;
        if upcoming > needed {
            self.violate(format!(
                "promise 4: growing {name} by {delta} makes {upcoming} on their way, for a need of {needed}"
            ));
        } else if !workload.kind.can_run() && workload.nodes_launched > MAX_FUTILE_NODES {
            self.violate(format!("promise 5: {name} is bought again and again for a pod that it does not help"));
        }
    }

    /// Machines and requests that Bellows may rightly take for lost.
    fn given_up(&self) -> u32 {
        let is_old = |since: &Duration| self.age() - *since >= PROVISION_TIME / 2;
        let is_lost = |it: &&crate::cloud::CloudInstance| {
            it.life == InstancePhase::Failed
                || it.deletion_due.is_some()
                || it.came_late
                || (it.life == InstancePhase::NeverRegisters && is_old(&it.launched))
        };
        let instances =
            self.instances.values().filter(|it| !matches!(it.life, InstancePhase::Terminating(_))).filter(is_lost);
        (instances.count() + self.groups.iter().flat_map(|group| &group.unfilled).filter(|since| is_old(since)).count())
            as u32
    }

    /// What is still not as it should be once the faults have stopped.
    pub fn unsettled(&self) -> Option<String> {
        if self.instances.values().any(|it| it.life != InstancePhase::Running)
            || self.groups.iter().any(|it| !it.unfilled.is_empty())
        {
            return Some("a machine is neither a node nor gone".into());
        }
        let cluster = self.cluster();
        if let Some(node) = cluster
            .nodes
            .values()
            .find(|node| node.has_taint(keys::DELETION_TAINT) || node.has_taint(keys::CANDIDATE_TAINT))
        {
            return Some(format!("{} is still tainted", node.name));
        }
        self.workloads.iter().enumerate().find_map(|(pool, workload)| {
            let is_below_max = |(index, group): (usize, &crate::cloud::Group)| {
                group.pool == pool && !group.is_broken && self.target_size(index) < group.spec.max_size
            };
            let could_run = workload.kind.can_run()
                && self.total_size() < self.max_nodes
                && self.groups.iter().enumerate().any(is_below_max);
            let pending = cluster.unbound_pods.values().find(|pod| could_run && pod.workload().name == workload.name);
            let mut idle = cluster.nodes.values().filter(|it| {
                it.labels.get("pool") == Some(&workload.name)
                    && cluster.pods_on(&it.name).is_empty()
                    && !self.has_local_data(&it.name)
            });
            // The cursed pod seems to have room on one node, which stays for it.
            let idle = idle.nth((workload.kind == WorkloadKind::AlwaysRejected).into());
            pending
                .map(|pod| format!("pod {} does not run", pod.key))
                .or(idle.map(|node| format!("{} is idle", node.name)))
        })
    }
}

impl Connection {
    /// `is_the_clouds` tells a call to the cloud from a write to the cluster.
    pub fn check_authority(&self, what: &str, is_the_clouds: bool) {
        let (mut world, link) = (self.world.lock(), self.link());
        let has_lease = world
            .lease
            .as_ref()
            .is_some_and(|(lease, at)| lease.holder == self.name && world.age() - *at < lease.duration);
        // The news of a failure needs a moment to reach a drain that has had its last look.
        let has_failing_watch = link.failing_since.values().any(|since| world.age() - *since > Duration::from_secs(2));
        if link.is_dead {
            return;
        }
        if self.is_dry_run {
            world.violate(format!("promise 9: a dry run tried to {what}"));
        } else if !has_lease && world.without != Some(Safeguard::Lease) {
            world.violate(format!("promise 7: {} tried to {what} without the lease", self.name));
        } else if is_the_clouds && what.starts_with("delete") && has_failing_watch {
            world.violate(format!("promise 7: {} tried to {what} while a watch was failing", self.name));
        }
    }
}
