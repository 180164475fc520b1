//! Instances that the cloud takes away, and the queue that tells of it late, twice, out of order and sometimes wrongly.

use super::InstancePhase;
use crate::scenario::WorkloadKind;
use crate::world::World;
use bellows_model::{InterruptionNotice, NoticeKind, PowerState, SPOT_WARNING_TIME, Str, after};
use std::time::Duration;

/// A message that was received and not acknowledged comes again after this long.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(10);
const HOOK_TIMEOUT: Duration = Duration::from_secs(150);
/// How long the Node of an instance that has ended may stay.
const LONGEST_NODE_DELETION: Duration = Duration::from_secs(90);

pub(crate) struct Message {
    notice: InterruptionNotice,
    visible_from: Duration,
    /// The process that has it, and whose next call acknowledges it.
    received_by: Option<Str>,
}

impl World {
    fn send(&mut self, notice: InterruptionNotice) {
        for longest_delay in [1, 40] {
            let visible_from = self.age() + self.up_to_secs(longest_delay);
            self.queue.push(Message { notice: notice.clone(), visible_from, received_by: None });
            if self.rng.bool() {
                break;
            }
        }
    }

    fn send_now(&mut self, id: &Str, kind: NoticeKind) {
        if self.scenario.maintenance.handles_interruptions {
            self.send(InterruptionNotice::new(id.clone(), kind, self.now()));
        }
    }

    pub fn acknowledge_messages(&mut self, process: &Str) {
        self.queue.retain(|message| message.received_by.as_ref() != Some(process));
    }

    pub fn receive_messages(&mut self, process: &Str) -> Vec<InterruptionNotice> {
        let age = self.age();
        let mut notices = Vec::new();
        for message in self.queue.iter_mut().filter(|message| message.visible_from <= age) {
            message.visible_from = age + VISIBILITY_TIMEOUT;
            message.received_by = Some(process.clone());
            notices.push(message.notice.clone());
        }
        self.rng.shuffle(&mut notices);
        notices
    }

    /// Those with local volumes are spared, since their pods could run nowhere else.
    fn pick_instance_to_end(&mut self) -> Option<Str> {
        let mut candidates = self.established_nodes();
        candidates.retain(|id| {
            let instance = &self.instances[id];
            instance.pool != WorkloadKind::LocalDisk && !instance.is_deletion_sent && instance.interrupted.is_none()
        });
        self.rng.choice(candidates)
    }

    pub fn announce_something(&mut self) {
        let Some(any) = self.rng.choice(self.established_nodes()) else { return };
        match self.rng.u32(..8) {
            0 | 1 => self.warn_and_reclaim(),
            2 => {
                self.note(format_args!("{any} is warned, and runs on"));
                self.mark_interrupted(&any);
                self.send_now(&any, NoticeKind::SpotWarning);
            }
            3 => {
                self.note(format_args!("{any} gets a rebalance recommendation"));
                self.instance_mut(&any).is_at_risk = true;
                self.send_now(&any, NoticeKind::RebalanceRecommendation);
            }
            4 => self.schedule_change(&any),
            5 => self.terminate_under_hook(),
            6 => self.kill_an_instance(),
            _ => {
                self.note(format_args!("stale and foreign messages are sent, some about {any}"));
                let long_ago = self.now() - Duration::from_mins(20);
                self.send(InterruptionNotice::new(any.clone(), NoticeKind::SpotWarning, long_ago));
                self.send_now(&any, NoticeKind::StateChange);
                self.send_now(&any, NoticeKind::LifecycleHook);
                self.send_now(&"another-cluster".into(), NoticeKind::SpotWarning);
            }
        }
    }

    fn mark_interrupted(&mut self, id: &Str) {
        let age = self.age();
        self.instance_mut(id).interrupted.get_or_insert(age);
        self.note_capacity_loss(self.instances[id].pool);
        self.allow_rollback(id);
    }

    fn warn_and_reclaim(&mut self) {
        let Some(id) = self.pick_instance_to_end() else { return };
        self.note(format_args!("{id} gets a Spot warning"));
        self.mark_interrupted(&id);
        self.send_now(&id, NoticeKind::SpotWarning);
        self.after(SPOT_WARNING_TIME, move |world| world.reclaim(&id));
    }

    fn schedule_change(&mut self, id: &Str) {
        let is_imminent = self.rng.bool();
        self.note(format_args!("{id} gets a scheduled change, {}", if is_imminent { "soon" } else { "in days" }));
        let instance = self.instance_mut(id);
        instance.has_scheduled_change = true;
        instance.is_change_imminent |= is_imminent;
        let deadline = Some(after(self.now(), Duration::from_mins(if is_imminent { 30 } else { 5000 })));
        self.send(InterruptionNotice {
            deadline,
            ..InterruptionNotice::new(id.clone(), NoticeKind::ScheduledChange, self.now())
        });
    }

    /// As when someone lowers the group's size.
    fn terminate_under_hook(&mut self) {
        let Some(id) = self.pick_instance_to_end() else { return };
        let kind = if self.scenario.maintenance.has_hook {
            NoticeKind::LifecycleHook
        } else {
            NoticeKind::ForeignLifecycleHook
        };
        self.note(format_args!("{id} is being terminated, and waits for a hook"));
        self.mark_interrupted(&id);
        self.mark_vanished(&id);
        self.await_hook(&id, kind);
    }

    /// The instance leaves its group's target size, and runs on until the hook is completed or times out.
    pub fn await_hook(&mut self, id: &Str, kind: NoticeKind) {
        let age = self.age();
        let instance = self.instance_mut(id);
        instance.phase = InstancePhase::Terminating;
        instance.milestones.removed_from_target = Some(age);
        instance.awaits_hook = true;
        self.send_now(id, kind);
        let id = id.clone();
        self.after(HOOK_TIMEOUT, move |world| world.end_hook(&id));
    }

    pub fn end_hook(&mut self, id: &Str) {
        if std::mem::take(&mut self.instance_mut(id).awaits_hook) {
            if self.instances[id].interrupted.is_some() {
                self.note_capacity_loss(self.instances[id].pool);
            }
            self.shut_down(id);
        }
    }

    pub fn kill_an_instance(&mut self) {
        let Some(id) = self.pick_instance_to_end() else { return };
        self.mark_interrupted(&id);
        self.reclaim(&id);
    }

    pub fn let_the_handler_drain_a_node(&mut self) {
        let Some(id) = self.pick_instance_to_end() else { return };
        self.note(format_args!("{id} is tainted by the termination handler"));
        self.mark_interrupted(&id);
        self.add_handler_taint(&id);
        let (node, delay) = (id.clone(), self.up_to_secs(60));
        self.after(delay, move |world| world.delete_workload_pods(&node));
        self.after(SPOT_WARNING_TIME, move |world| world.reclaim(&id));
    }

    /// The instance ends at once, and its Node stays for a while. Half of the time the cloud replaces it.
    fn reclaim(&mut self, id: &Str) {
        if self.instances[id].has_ended() {
            return;
        }
        self.note(format_args!("{id} is reclaimed"));
        self.note_capacity_loss(self.instances[id].pool);
        self.mark_vanished(id);
        self.mark_gone(id);
        self.set_node_ready(id, false);
        self.send_now(id, NoticeKind::StateChange);
        if !self.instances[id].is_deletion_sent && self.rng.bool() {
            self.launch_unasked_in_place_of(id);
        }
        let (id, delay) = (id.clone(), self.up_to(LONGEST_NODE_DELETION));
        self.after(delay, move |world| world.remove_node(&id));
    }

    pub fn power_state(&self, id: &str) -> Option<PowerState> {
        let instance = self.instances.get(id)?;
        Some(match instance.phase {
            InstancePhase::Gone => PowerState::Terminated,
            InstancePhase::Terminating if !instance.awaits_hook => PowerState::Stopped,
            _ => PowerState::Running,
        })
    }
}
