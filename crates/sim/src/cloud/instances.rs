//! The life of an instance, from the request for it until it is gone.

use crate::scenario::{Fault, MAX_NODE_AGE, Revision, WorkloadKind};
use crate::world::World;
use bellows_model::{Instance, InstanceState, NoticeKind, Str};
use std::time::Duration;

const LONGEST_BOOT: Duration = Duration::from_secs(25);
/// How long after the Node its CSI driver and local volumes may appear.
const LONGEST_STORAGE_SETUP: Duration = Duration::from_secs(10);
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(15);
/// Longer than the provision timeout, so that a request can be filled just as Bellows withdraws it.
const LONGEST_LATE_FILL: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstancePhase {
    /// The call has left the provider, and will take effect.
    Requested,
    /// It is part of the target size, and the cloud has not launched it.
    Unfilled,
    Booting,
    /// It is a Node, whose CSI driver and local volumes are still to appear.
    Starting,
    Running {
        since: Duration,
    },
    NeverRegisters,
    /// It never turns ready, and the cloud is about to remove it without a word.
    ToBeDropped,
    /// The cloud reports that it will never run.
    Failed,
    Terminating,
    Gone,
}

/// The call that asked for an instance.
#[derive(Clone, Debug)]
pub(crate) struct LaunchOrigin {
    pub process: Str,
    /// When Bellows called the provider, which may be long before the call left its queue.
    pub called: Duration,
    pub has_timed_out: bool,
    /// Nothing but the replacement of a due node can have called for it.
    pub is_for_due_node: bool,
}

/// When each change that an inventory shows took place. They let it show the cloud as it was at any earlier time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Milestones {
    pub added_to_target: Option<Duration>,
    pub launched: Option<Duration>,
    pub removed_from_target: Option<Duration>,
    pub gone: Option<Duration>,
}

/// One unit of a group's target size, whether or not the cloud has launched it.
///
/// Invariant: `phase` only moves down its list, and each milestone is set once.
pub(crate) struct CloudInstance {
    pub id: Str,
    pub group: Str,
    pub pool: WorkloadKind,
    pub zone: Str,
    pub phase: InstancePhase,
    pub milestones: Milestones,
    /// `None` for one that was there at the start, or that the cloud launched by itself.
    pub origin: Option<LaunchOrigin>,
    /// An inventory says that it failed, or while it is unfilled, that the group's launches fail.
    pub is_failure_reported: bool,
    pub was_unfilled: bool,
    pub has_registered: bool,
    pub has_vanished: bool,
    /// A request to delete it has left the provider, and has taken effect or will.
    pub is_deletion_sent: bool,
    /// Its deletion waits in a provider's queue, or did when that process stopped leading.
    pub is_deletion_queued: bool,
    /// The process that last lifted its node's taint, and when.
    pub last_rollback: Option<(Str, Duration)>,
    /// Its node holds a pod that can never be decoded, so it can never be shown to be empty.
    pub has_undecodable_pod: bool,
    /// Such a pod fits a node of any pool.
    pub has_had_tolerant_pod: bool,
    /// How many revisions its group had had when it was launched.
    pub revision: usize,
    /// Its node has been unready, or has had a fatal condition.
    pub has_been_unhealthy: bool,
    /// Since when the cloud or a termination handler has said that it is about to end.
    pub interrupted: Option<Duration>,
    pub awaits_hook: bool,
    /// It has had a rebalance recommendation.
    pub is_at_risk: bool,
    pub has_scheduled_change: bool,
    pub is_change_imminent: bool,
}

fn has_passed(milestone: Option<Duration>, time: Duration) -> bool {
    milestone.is_some_and(|reached| reached <= time)
}

impl CloudInstance {
    pub fn is_in_target_size_at(&self, time: Duration) -> bool {
        has_passed(self.milestones.added_to_target, time) && !has_passed(self.milestones.removed_from_target, time)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, InstancePhase::Terminating | InstancePhase::Gone)
    }

    /// `None` where an inventory of that time does not list it.
    pub fn describe_at(&self, time: Duration) -> Option<Instance> {
        if !has_passed(self.milestones.launched, time) || has_passed(self.milestones.gone, time) {
            return None;
        }
        let state = if has_passed(self.milestones.removed_from_target, time) {
            InstanceState::Deleting
        } else if self.is_failure_reported && !self.was_unfilled {
            InstanceState::Failed("it could not be started".into())
        } else {
            InstanceState::Alive
        };
        Some(Instance { id: self.id.clone(), state, zone: Some(self.zone.clone()), ..Instance::default() })
    }
}

impl World {
    pub fn instance_mut(&mut self, id: &str) -> &mut CloudInstance {
        self.instances.get_mut(id).expect("instances are never removed")
    }

    /// Returns its id. It is `Requested`, and no inventory shows it yet.
    pub fn add_instance(&mut self, group: &Str, zone: Str, origin: Option<LaunchOrigin>) -> Str {
        let id = self.unique_name(group);
        let instance = CloudInstance {
            id: id.clone(),
            group: group.clone(),
            pool: self.groups[group].spec.pool,
            zone,
            phase: InstancePhase::Requested,
            milestones: Milestones::default(),
            origin,
            is_failure_reported: false,
            was_unfilled: false,
            has_registered: false,
            has_vanished: false,
            is_deletion_sent: false,
            is_deletion_queued: false,
            last_rollback: None,
            has_undecodable_pod: false,
            has_had_tolerant_pod: false,
            revision: 0,
            has_been_unhealthy: false,
            interrupted: None,
            awaits_hook: false,
            is_at_risk: false,
            has_scheduled_change: false,
            is_change_imminent: false,
        };
        self.instances.insert(id.clone(), instance);
        id
    }

    pub fn random_zone(&mut self, group: &str) -> Str {
        let zones = &self.groups[group].spec.zones;
        zones[self.rng.usize(..zones.len())].clone()
    }

    /// A node that has been running for an hour when the run starts, or for about `--max-node-age`.
    pub fn add_initial_node(&mut self, group: &Str) {
        let zone = self.random_zone(group);
        let id = self.add_instance(group, zone, None);
        let instance = self.instance_mut(&id);
        instance.phase = InstancePhase::Running { since: Duration::ZERO };
        instance.has_registered = true;
        instance.milestones.added_to_target = Some(Duration::ZERO);
        instance.milestones.launched = Some(Duration::ZERO);
        let is_old = self.scenario.maintenance.expires && self.chance(0.7);
        let age = if is_old { MAX_NODE_AGE.mul_f64(0.95 + self.rng.f64() * 0.2) } else { Duration::from_hours(1) };
        self.register_node(&id, self.now() - age);
        self.publish_storage(&id);
    }

    /// The request for an instance takes effect. A cloud that has told its id has launched it.
    pub fn add_to_target_size(&mut self, id: &Str) {
        self.instance_mut(id).milestones.added_to_target = Some(self.age());
        let instance = &self.instances[id];
        let has_no_capacity =
            self.is_zone_out(&instance.group, &instance.zone) || self.is_out_of_capacity(&instance.group);
        if !self.scenario.provider.returns_instance_ids && (has_no_capacity || self.inject(Fault::PartialLaunch, 0.15))
        {
            self.leave_unfilled(id);
        } else {
            self.launch(id);
        }
    }

    fn leave_unfilled(&mut self, id: &Str) {
        let is_failure_reported = self.rng.bool();
        self.note(format_args!(
            "{id} is left unfilled, {}",
            if is_failure_reported { "with an error" } else { "silently" }
        ));
        self.record_failed_launch(id, InstancePhase::Unfilled);
        let instance = self.instance_mut(id);
        instance.was_unfilled = true;
        instance.is_failure_reported = is_failure_reported;
        if self.rng.bool() {
            let id = id.clone();
            let delay = self.up_to(LONGEST_LATE_FILL);
            self.after(delay, move |world| {
                let instance = &world.instances[&id];
                if instance.phase == InstancePhase::Unfilled && !world.is_out_of_capacity(&instance.group) {
                    world.launch(&id);
                }
            });
        }
    }

    fn record_failed_launch(&mut self, id: &Str, phase: InstancePhase) {
        let instance = self.instance_mut(id);
        instance.phase = phase;
        let group = instance.group.clone();
        self.group_mut(&group).has_failed_launch = true;
    }

    fn launch(&mut self, id: &Str) {
        self.instance_mut(id).milestones.launched = Some(self.age());
        let revisions = self.groups[&self.instances[id].group].revisions.clone();
        self.instance_mut(id).revision = revisions.len();
        if revisions.last().is_some_and(|(_, revision)| *revision == Revision::Broken)
            && !self.instances[id].was_unfilled
        {
            self.record_failed_launch(id, InstancePhase::NeverRegisters);
        } else if self.groups[&self.instances[id].group].spec.is_broken || self.inject(Fault::InstanceDropped, 0.1) {
            self.record_failed_launch(id, InstancePhase::ToBeDropped);
            let boot = self.up_to(LONGEST_BOOT);
            let step = if self.rng.bool() { Self::drop_instance } else { Self::register_and_drop };
            self.advance_after(boot, id, step);
        } else if !self.instances[id].was_unfilled && self.inject(Fault::BadInstance, 0.2) {
            let is_failure_reported = self.rng.bool();
            self.instance_mut(id).is_failure_reported = is_failure_reported;
            let phase = if is_failure_reported { InstancePhase::Failed } else { InstancePhase::NeverRegisters };
            self.record_failed_launch(id, phase);
        } else {
            self.instance_mut(id).phase = InstancePhase::Booting;
            let boot = self.up_to(LONGEST_BOOT);
            self.advance_after(boot, id, Self::finish_boot);
        }
        let CloudInstance { zone, phase, .. } = &self.instances[id];
        self.note(format!("{id} is launched in {zone}: {phase:?}"));
    }

    /// Runs `step` after `delay`, unless the instance has changed phase by then.
    fn advance_after(&mut self, delay: Duration, id: &Str, step: fn(&mut Self, &Str)) {
        let id = id.clone();
        let phase = self.instances[&id].phase;
        self.after(delay, move |world| {
            if world.instances[&id].phase == phase {
                step(world, &id);
            }
        });
    }

    fn finish_boot(&mut self, id: &Str) {
        self.note(format_args!("{id} registers"));
        let instance = self.instance_mut(id);
        instance.phase = InstancePhase::Starting;
        instance.has_registered = true;
        self.register_node(id, self.now());
        let setup = self.up_to(LONGEST_STORAGE_SETUP);
        self.advance_after(setup, id, |world, id| {
            world.instance_mut(id).phase = InstancePhase::Running { since: world.age() };
            world.publish_storage(id);
        });
    }

    fn register_and_drop(&mut self, id: &Str) {
        self.note(format_args!("{id} registers, and never turns ready"));
        self.instance_mut(id).has_registered = true;
        self.register_unready_node(id);
        let wait = self.up_to(LONGEST_BOOT);
        self.advance_after(wait, id, Self::drop_instance);
    }

    fn drop_instance(&mut self, id: &Str) {
        self.note(format_args!("{id} is dropped silently"));
        self.vanish(id);
    }

    fn vanish(&mut self, id: &Str) {
        self.mark_vanished(id);
        self.remove_instance(id);
    }

    pub fn mark_vanished(&mut self, id: &Str) {
        let instance = self.instance_mut(id);
        instance.has_vanished = true;
        let group = instance.group.clone();
        self.group_mut(&group).last_vanished = Some(self.age());
    }

    /// Lowers the target size and shuts the instance down, after its lifecycle hook if it has one.
    pub fn terminate_instance(&mut self, id: &Str) {
        if self.scenario.maintenance.has_hook {
            self.note(format_args!("{id} waits for its hook"));
            self.await_hook(id, NoticeKind::LifecycleHook);
        } else {
            self.shut_down(id);
        }
    }

    /// Its Node is not ready while that lasts.
    pub fn shut_down(&mut self, id: &Str) {
        self.note(format_args!("{id} terminates"));
        let age = self.age();
        let instance = self.instance_mut(id);
        instance.phase = InstancePhase::Terminating;
        instance.milestones.removed_from_target.get_or_insert(age);
        self.set_node_ready(id, false);
        let shutdown = self.up_to(LONGEST_SHUTDOWN);
        self.advance_after(shutdown, id, Self::remove_instance);
    }

    pub fn remove_instance(&mut self, id: &Str) {
        self.mark_gone(id);
        self.remove_node(id);
    }

    pub fn mark_gone(&mut self, id: &Str) {
        let age = self.age();
        let instance = self.instance_mut(id);
        instance.phase = InstancePhase::Gone;
        instance.milestones.removed_from_target.get_or_insert(age);
        instance.milestones.gone = Some(age);
    }

    /// An instance ends without Bellows asking. Half of the time the cloud keeps the target size and replaces it.
    /// Those with local volumes are spared, since their pods could run nowhere else.
    pub fn lose_an_instance(&mut self) {
        let mut candidates = self.established_nodes();
        candidates
            .retain(|id| self.instances[id].pool != WorkloadKind::LocalDisk && !self.instances[id].is_deletion_sent);
        let Some(id) = self.rng.choice(candidates) else { return };
        self.note_capacity_loss(self.instances[&id].pool);
        self.note(format_args!("{id} vanishes"));
        self.vanish(&id);
        if self.rng.bool() {
            self.launch_unasked_in_place_of(&id);
        }
    }

    pub fn launch_unasked_in_place_of(&mut self, id: &Str) {
        let (group, zone) = (self.instances[id].group.clone(), self.instances[id].zone.clone());
        let replacement = self.add_instance(&group, zone, None);
        self.add_to_target_size(&replacement);
    }
}
