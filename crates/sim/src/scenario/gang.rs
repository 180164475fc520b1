//! A gang whose cheapest group has room in the cloud for only part of it.

use super::random::{draw_faults, draw_provider};
use super::scripts::{empty_scenario, group, kill_leader, workload};
use super::{GroupSpec, Scenario, Trigger, WorkloadKind};
use crate::cloud::CloudInstance;
use crate::process::Role;
use crate::world::World;
use bellows_plan::Expander;
use fastrand::Rng;
use std::time::Duration;

/// Two pods fit a node, so the gang needs four nodes. One member is alone on its node, which is then underutilized.
pub(crate) const GANG_SIZE: u32 = 7;
pub(crate) const SHORT_GROUP: &str = "gang-short";
/// How many instances the short group can have while the shortage lasts.
pub(crate) const SHORT_CAPACITY: usize = 3;
pub(crate) const SHORTAGE: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GangCase {
    /// Without another group, the gang has to wait for the shortage to end.
    pub has_other_group: bool,
    /// With none of the random faults, the leader is killed just after its first request instead.
    pub has_random_faults: bool,
}

impl GangCase {
    pub(crate) fn scenario(self, rng: &mut Rng) -> Scenario {
        let group = |name: &str| GroupSpec { max_size: 30, ..group(name, WorkloadKind::Gang, 0) };
        let mut scenario = Scenario {
            gang: Some(self),
            workloads: vec![workload(WorkloadKind::Gang, GANG_SIZE)],
            groups: vec![GroupSpec { is_discounted: true, ..group(SHORT_GROUP) }],
            provider: draw_provider(rng),
            replicas: vec![Role::Acting; 2],
            expander: Expander::Price,
            ..empty_scenario()
        };
        if self.has_other_group {
            scenario.groups.push(group("gang-other"));
        }
        if self.has_random_faults {
            scenario.faults = draw_faults(rng);
            scenario.faults.retain(|fault| !fault.is_lasting());
        }
        scenario
    }

    pub(crate) fn kills_leader(self) -> bool {
        !self.has_random_faults
    }

    pub(crate) fn schedule(self, world: &mut World) {
        world.create_pod_group();
        if self.kills_leader() {
            world.on(Trigger::ScaleUpSent, |world| world.after(Duration::from_millis(50), kill_leader));
        }
    }
}

impl World {
    /// Whether the cloud has no capacity for one more instance of the group.
    pub fn is_out_of_capacity(&self, group: &str) -> bool {
        // A cloud that tells an instance's id has set its capacity aside by then.
        let takes_capacity = |instance: &&CloudInstance| {
            !instance.has_ended()
                && (instance.milestones.launched.is_some() || self.scenario.provider.returns_instance_ids)
        };
        let running = self.instances_of(group).filter(takes_capacity);
        group == SHORT_GROUP && self.age() < SHORTAGE && running.count() >= SHORT_CAPACITY
    }
}
