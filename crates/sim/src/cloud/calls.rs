//! What the cloud does with a request once it has left the provider, and what it answers.

use super::InstancePhase;
use super::instances::LaunchOrigin;
use crate::scenario::{Fault, Trigger};
use crate::world::World;
use bellows_cloud::{CloudError, CloudFailure, LaunchResult};
use bellows_model::{CloudErrorKind, Str};
use std::collections::BTreeSet;
use std::time::Duration;

/// How long the provider waits for an answer that does not come.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How late a call that timed out can take effect. With the longest inventory lag it is under `--cloud-lag-timeout`.
const LONGEST_LATE_EFFECT: Duration = Duration::from_secs(20);
/// How long an accepted deletion can take. Bellows repeats it twice in that time, and gives up only later.
const LONGEST_LATE_DELETION: Duration = Duration::from_secs(150);

pub(crate) struct ScaleUpRequest {
    pub process: Str,
    pub group: Str,
    pub delta: u32,
    /// One for each instance, or none where the cloud picks.
    pub zones: Vec<Str>,
    pub called: Duration,
}

/// The answer to a call, and how long it takes to arrive.
pub(super) struct Reply<T> {
    pub value: T,
    pub latency: Duration,
}

/// What becomes of one call. An answer of success does not imply an effect, nor an error the lack of one.
struct Outcome {
    answer: Result<(), CloudFailure>,
    latency: Duration,
    /// `None` where it never takes effect.
    effect_after: Option<Duration>,
}

fn refusal(kind: CloudErrorKind, cause: &str) -> CloudFailure {
    CloudFailure { kind, error: CloudError::Refused(cause.into()) }
}

impl Outcome {
    fn timeout(effect_after: Option<Duration>) -> Self {
        Self { answer: Err(CloudError::Unknown("no answer".into()).into()), latency: CALL_TIMEOUT, effect_after }
    }

    fn is_refused_as(&self, kind: CloudErrorKind) -> bool {
        self.answer.as_ref().is_err_and(|failure| failure.kind == kind)
    }

    fn describe(&self) -> String {
        let answer = self.answer.as_ref().map_or_else(ToString::to_string, |()| "accepted".into());
        match self.effect_after {
            Some(delay) => format!("{answer}, takes effect in {:.1}s", delay.as_secs_f64()),
            None => format!("{answer}, has no effect"),
        }
    }
}

impl World {
    pub(super) fn cloud_latency(&mut self) -> Duration {
        let half = self.scenario.provider.latency / 2;
        half + self.up_to(half)
    }

    fn draw_outcome(&mut self) -> Outcome {
        if let Some(delay) = self.next_call_acts_late.take() {
            return Outcome::timeout(Some(delay));
        }
        let latency = self.cloud_latency();
        let without_effect = |answer| Outcome { answer, latency, effect_after: None };
        if self.inject(Fault::CloudThrottles, 0.2) {
            without_effect(Err(refusal(CloudErrorKind::Throttled, "rate exceeded")))
        } else if self.inject(Fault::CloudRefuses, 0.1) {
            without_effect(Err(refusal(CloudErrorKind::Denied, "access denied")))
        } else if self.inject(Fault::CloudAcceptsThenDoesNothing, 0.1) {
            without_effect(Ok(()))
        } else if self.inject(Fault::CloudTimesOut, 0.1) {
            Outcome::timeout(None)
        } else if self.inject(Fault::CloudTimesOutThenActs, 0.3) {
            Outcome::timeout(Some(self.up_to(LONGEST_LATE_EFFECT)))
        } else {
            Outcome { answer: Ok(()), latency, effect_after: Some(self.up_to(latency)) }
        }
    }

    pub(super) fn send_scale_up(&mut self, request: &ScaleUpRequest) -> Reply<Vec<LaunchResult>> {
        let ScaleUpRequest { process, group, delta, zones, .. } = request;
        let mut outcome = self.draw_outcome();
        if self.groups[group].spec.is_broken && !self.scenario.has(Fault::InstanceDropped) {
            outcome.answer = Err(refusal(CloudErrorKind::Denied, "its launch template is invalid"));
            outcome.effect_after = None;
        }
        self.note(format_args!("{process} asks to scale up {group} by {delta} {zones:?}: {}", outcome.describe()));
        let is_for_due_node = self.check_scale_up(request);
        if outcome.effect_after.is_none() && !outcome.is_refused_as(CloudErrorKind::Throttled) {
            self.group_mut(group).has_failed_launch = true;
        }
        let mut results = Vec::new();
        let earlier: BTreeSet<Str> = self.instances.keys().cloned().collect();
        for index in 0..*delta as usize {
            let result = self.request_instance(request, zones.get(index), &outcome, is_for_due_node);
            if matches!(result, LaunchResult::Accepted { .. }) && outcome.effect_after.is_none() {
                self.process_mut(process).tally.launches_accepted_in_vain += 1;
            }
            results.push(result);
        }
        let requested = self.instances.keys().filter(|id| !earlier.contains(*id)).cloned().collect();
        self.expect_whole_or_given_back(requested, *delta);
        self.fire(Trigger::ScaleUpSent);
        Reply { value: results, latency: outcome.latency }
    }

    fn request_instance(
        &mut self,
        request: &ScaleUpRequest,
        zone: Option<&Str>,
        outcome: &Outcome,
        is_for_due_node: bool,
    ) -> LaunchResult {
        let group = &request.group;
        let Some(effect_after) = outcome.effect_after else {
            return match &outcome.answer {
                Ok(()) => LaunchResult::Accepted { instance: None },
                Err(failure) => LaunchResult::Failed(failure.clone()),
            };
        };
        if outcome.answer.is_ok()
            && let Some(refused) = self.refuse_instance(group, zone)
        {
            self.note(format_args!("one instance of {group} is refused: {refused:?}"));
            self.group_mut(group).has_failed_launch = true;
            return refused;
        }
        let zone = zone.cloned().unwrap_or_else(|| self.random_zone(group));
        let origin = LaunchOrigin {
            process: request.process.clone(),
            called: request.called,
            has_timed_out: outcome.answer.is_err(),
            is_for_due_node,
        };
        let id = self.add_instance(group, zone, Some(origin));
        self.record_action(&id);
        let told_id = self.scenario.provider.returns_instance_ids.then(|| id.clone());
        self.after(effect_after, move |world| world.add_to_target_size(&id));
        match &outcome.answer {
            Ok(()) => LaunchResult::Accepted { instance: told_id },
            Err(failure) => LaunchResult::Failed(failure.clone()),
        }
    }

    /// The cloud can refuse a part of a request that it otherwise accepts.
    fn refuse_instance(&mut self, group: &str, zone: Option<&Str>) -> Option<LaunchResult> {
        let kind = CloudErrorKind::InsufficientCapacity;
        if zone.is_some_and(|zone| self.is_zone_out(group, zone)) {
            Some(LaunchResult::ZoneFailed { kind, cause: "the zone has no capacity".into() })
        } else if (self.scenario.provider.returns_instance_ids && self.is_out_of_capacity(group))
            || self.inject(Fault::PartialLaunch, 0.1)
        {
            Some(LaunchResult::Failed(refusal(kind, "the cloud has no more capacity")))
        } else {
            None
        }
    }

    pub(super) fn send_deletion(&mut self, process: &Str, id: &Str) -> Reply<Result<(), CloudFailure>> {
        if self.instances.get(id).is_none_or(|instance| instance.has_ended()) {
            self.note(format_args!("{process} asks again to delete {id}, which has ended"));
            let value = Err(refusal(CloudErrorKind::Other, "no such instance"));
            return Reply { value, latency: self.cloud_latency() };
        }
        let mut outcome = self.draw_outcome();
        if outcome.answer.is_ok() && outcome.effect_after.is_some() && self.inject(Fault::CloudDeletesLate, 0.4) {
            outcome.effect_after = Some(self.up_to(LONGEST_LATE_DELETION));
            if self.rng.bool() {
                self.delete_node_first(id, outcome.latency);
            }
        }
        self.note(format_args!("{process} asks to delete {id}: {}", outcome.describe()));
        self.check_deletion_request(process, id);
        if outcome.is_refused_as(CloudErrorKind::Denied) {
            self.allow_rollback(id);
        }
        if let Some(delay) = outcome.effect_after {
            self.record_action(id);
            self.instance_mut(id).is_deletion_sent = true;
            let id = id.clone();
            self.after(delay, move |world| {
                if !world.instances[&id].has_ended() {
                    world.check_deletion_effect(&id);
                    world.terminate_instance(&id);
                }
            });
        }
        self.fire(Trigger::DeletionSent);
        Reply { value: outcome.answer, latency: outcome.latency }
    }

    pub(super) fn send_hook_completion(&mut self, process: &Str, id: &Str) -> Reply<Result<(), CloudError>> {
        let outcome = self.draw_outcome();
        self.note(format_args!("{process} completes the hook of {id}: {}", outcome.describe()));
        self.check_hook_completion(process, id);
        if let Some(delay) = outcome.effect_after {
            let id = id.clone();
            self.after(delay, move |world| world.end_hook(&id));
        }
        Reply { value: outcome.answer.map_err(|failure| failure.error), latency: outcome.latency }
    }

    fn delete_node_first(&mut self, id: &Str, delay: Duration) {
        let id = id.clone();
        self.after(delay, move |world| {
            world.note(format_args!("the cloud deletes the Node of {id} before its instance"));
            world.check_deletion_effect(&id);
            world.remove_node(&id);
            let group = world.instances[&id].group.clone();
            world.group_mut(&group).has_lost_node_before_instance = true;
        });
    }

    /// It takes back only what is still unfilled when it takes effect, so it never costs a running instance.
    pub(super) fn send_withdrawal(&mut self, process: &Str, group: &Str, count: u32) -> Reply<Result<(), CloudError>> {
        let outcome = self.draw_outcome();
        self.note(format_args!("{process} asks to withdraw {count} from {group}: {}", outcome.describe()));
        if let Some(delay) = outcome.effect_after {
            let unfilled = self.instances_of(group).filter(|instance| instance.phase == InstancePhase::Unfilled);
            let mut oldest_first: Vec<_> = unfilled.collect();
            oldest_first.sort_by_key(|instance| instance.milestones.added_to_target);
            let ids: Vec<Str> = oldest_first.iter().take(count as usize).map(|instance| instance.id.clone()).collect();
            self.after(delay, move |world| {
                for id in ids {
                    if world.instances[&id].phase == InstancePhase::Unfilled {
                        world.remove_instance(&id);
                    }
                }
            });
        }
        Reply { value: outcome.answer.map_err(|failure| failure.error), latency: outcome.latency }
    }
}
