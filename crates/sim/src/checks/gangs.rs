//! A gang's nodes are asked for in one go, a part of them is given back, and a running gang is left alone.

use super::LONGEST_VIEW_LAG;
use crate::cloud::{CloudInstance, ScaleUpRequest};
use crate::process::PROVISION_TIMEOUT;
use crate::scenario::{FAULT_PHASE, GANG_SIZE, SHORT_GROUP, SHORTAGE, WorkloadKind};
use crate::world::World;
use bellows_model::{Pod, Str};
use std::time::Duration;

/// A failure can take the provision timeout to show. This is still well under the scenario's unneeded time.
const TIME_TO_GIVE_BACK: Duration = Duration::from_mins(5);
/// The backoff doubles from 20 s to 2 minutes, which allows ten. The rest are for throttling and for what restarts forget.
const MAX_REQUESTS_IN_SHORTAGE: u32 = 14;

#[derive(Default)]
pub(crate) struct GangRecord {
    requests_in_shortage: u32,
}

impl World {
    /// To be called before the request's instances exist.
    pub fn check_gang_scale_up(&mut self, request: &ScaleUpRequest) {
        let spec = self.groups[&request.group].spec.clone();
        if spec.pool != WorkloadKind::Gang {
            return;
        }
        // Bellows may count on an instance whose end it has yet to see, and on a launch that the cloud lost.
        let unseen_for = self.scenario.provider.inventory_lag + LONGEST_VIEW_LAG;
        let may_count = |instance: &&CloudInstance| {
            instance.milestones.removed_from_target.is_none_or(|removed| removed + unseen_for >= request.called)
        };
        let nodes = request.delta + self.instances.values().filter(may_count).count() as u32;
        let may_count_on_lost_launch = !self.scenario.faults.is_empty() && request.called < FAULT_PHASE + unseen_for;
        if nodes * self.slots_per_node(&spec) < GANG_SIZE && !may_count_on_lost_launch {
            self.violate(format!("gang: {} is scaled up by {}, for only part of the gang", spec.name, request.delta));
        }

        if spec.name == SHORT_GROUP && self.age() < SHORTAGE {
            self.gang.requests_in_shortage += 1;
            if self.gang.requests_in_shortage > MAX_REQUESTS_IN_SHORTAGE {
                self.violate(format!("gang: {SHORT_GROUP} is scaled up again and again while it is short"));
            }
        }
    }

    /// To be called with the instances of one request. If the cloud does not launch them all, the others have to go.
    pub fn expect_whole_or_given_back(&mut self, instances: Vec<Str>, requested: u32) {
        let is_undisturbed = self.scenario.faults.is_empty() || self.age() > FAULT_PHASE + PROVISION_TIMEOUT;
        if self.scenario.gang.is_none() || !is_undisturbed {
            return;
        }
        self.after(TIME_TO_GIVE_BACK, move |world| {
            let requested_instances = || instances.iter().map(|id| &world.instances[id]);
            let is_idle = |instance: &&CloudInstance| {
                !instance.has_ended() && !instance.was_unfilled && world.cluster().pods_on(&instance.id).is_empty()
            };
            let was_partial =
                requested_instances().filter(|instance| instance.has_registered).count() < requested as usize;
            if was_partial && let Some(idle) = requested_instances().find(is_idle) {
                let id = idle.id.clone();
                world.violate(format!("gang: {id} is left over from a partial launch, and has not been given back"));
            }
        });
    }

    pub fn check_gang_eviction(&mut self, pod: &Pod, node: &Str) {
        if self.workload_of(pod) == Some(WorkloadKind::Gang) && !self.instances[node].has_been_unhealthy {
            self.violate(format!("gang: its member {} is evicted from {node}, which is healthy", pod.key));
        }
    }

    /// Whether Bellows may rightly have stopped counting on an instance, since a launch beside it has failed.
    pub(super) fn may_be_given_back(&self, instance: &CloudInstance) -> bool {
        instance.pool == WorkloadKind::Gang && self.groups[&instance.group].has_failed_launch
    }
}
