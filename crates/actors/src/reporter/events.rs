//! Upstream's Events, under its reasons and in the forms that tools match.

use super::PlanReport;
use super::outbox::{self, Outbox};
use crate::Settings;
use crate::actuation::{ActuationEvent, NodeRef, ObjectRef, ScaleUpFailure};
use bellows_cluster::live::Event;
use bellows_model::text::{count, hourly, some_of};
use bellows_model::{
    DueAction, DueNode, Kind, LimitReached, ObjectKey, Pod, Reason, ReplacementStatus, ReservationState, SharedReason,
    Str, UnschedulableReason, Warning, keys,
};
use bellows_plan::disruption::{Outcome, ReplacementOutcome, ReplacementResult};

/// An Event's message is limited to a kilobyte.
const MOST_NAMES: usize = 5;

impl ObjectRef {
    fn pod(pod: &Pod) -> Self {
        Self { kind: Kind::Pod, key: pod.key.clone(), uid: pod.uid.clone() }
    }

    fn node(node: &NodeRef) -> Self {
        Self { kind: Kind::Node, key: ObjectKey::global(node.name.clone()), uid: node.uid.clone() }
    }

    fn config_map(key: ObjectKey) -> Self {
        Self { kind: Kind::ConfigMap, key, uid: Str::default() }
    }

    fn event(self, severity: Severity, reason: &'static str, message: impl Into<String>) -> Event {
        let is_warning = severity == Severity::Warning;
        Event { kind: self.kind, object: self.key, uid: self.uid, is_warning, reason, message: message.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    Normal,
    Warning,
}

/// Collects Events. Those about the whole cluster go to the status ConfigMap, and are dropped if there is none.
struct Events {
    all: Vec<Event>,
    status: Option<ObjectRef>,
}

impl Events {
    fn new(settings: &Settings) -> Self {
        Self { all: Vec::new(), status: settings.state_config_map.clone().map(ObjectRef::config_map) }
    }

    fn add(&mut self, subject: ObjectRef, severity: Severity, reason: &'static str, message: impl Into<String>) {
        self.all.push(subject.event(severity, reason, message));
    }

    fn add_general(&mut self, severity: Severity, reason: &'static str, message: impl Into<String>) {
        if let Some(status) = self.status.clone() {
            self.add(status, severity, reason, message);
        }
    }
}

pub(super) fn of_actuation(event: &ActuationEvent, settings: &Settings) -> Vec<Event> {
    use Severity::{Normal, Warning};
    let mut events = Events::new(settings);
    match event {
        ActuationEvent::ScaleUpRequested { group, from, to, max, pods } => {
            let triggered = format!("pod triggered scale-up: [{{{group} {from}->{to} (max: {max})}}]");
            for pod in pods.iter().take(outbox::CAPACITY) {
                events.add(ObjectRef::pod(pod), Normal, "TriggeredScaleUp", &triggered);
            }
            let message = format!("Scale-up: setting group {group} size to {to} instead of {from} (max: {max})");
            events.add_general(Normal, "ScaledUpGroup", message);
        }
        ActuationEvent::ScaleUpReserved { group, objects } => {
            for (object, nodes) in objects {
                let message = format!("it triggered a scale-up of group {group} by {}", count(*nodes, "node"));
                events.add(object.clone(), Normal, "TriggeredScaleUp", message);
            }
        }
        ActuationEvent::StatusNotWritten { object, cause } => {
            events.add(object.clone(), Warning, "StatusNotWritten", cause);
        }
        ActuationEvent::ScaledUp { group, to, .. } => {
            events.add_general(Normal, "ScaledUpGroup", format!("Scale-up: group {group} size set to {to}"));
        }
        ActuationEvent::ScaleUpInDoubt { group, cause } => {
            events.add_general(
                Warning,
                "ScaleUpUnconfirmed",
                format!("group {group} may or may not have been scaled up: {cause}"),
            );
        }
        ActuationEvent::ScaleUpFailed { group, failure, cause, .. } => {
            let reason = match failure {
                ScaleUpFailure::Refused(_) => "FailedToScaleUpGroup",
                ScaleUpFailure::LaunchFailed(_) => "ScaleUpFailed",
                ScaleUpFailure::TimedOut => "ScaleUpTimedOut",
            };
            events.add_general(Warning, reason, format!("a scale-up of group {group} failed: {cause}"));
        }
        ActuationEvent::PartialScaleUp { set, group, cause, launches } => {
            let others = count(*launches, "node");
            let message = format!("{set} gives back up to {others}, since a launch in group {group} failed: {cause}");
            events.add_general(Warning, "PartialScaleUp", message);
        }
        ActuationEvent::DecreaseFailed { group, cause } => {
            events.add_general(Warning, "FailedToRevertScaleUp", format!("group {group}: {cause}"));
        }
        ActuationEvent::UnregisteredDeleted { instance } => {
            events.add_general(Normal, "DeleteUnregistered", format!("deleted {instance}, which never became a node"));
        }
        ActuationEvent::UnregisteredNotDeleted { instance, cause } => {
            events.add_general(Warning, "DeleteUnregisteredFailed", format!("{instance}: {cause}"));
        }
        ActuationEvent::InstanceVanished { group, node } => {
            let message = format!("the instance of node {node} in group {group} ended without Bellows asking");
            events.add_general(Warning, "MachineVanished", message);
        }
        ActuationEvent::DisruptionStarted { node, reason, pods } => {
            let state = if reason.is_maintenance() { format!("{reason:?}").to_lowercase() } else { "unneeded".into() };
            let message = format!("the node is {state}, and is being tainted for deletion");
            events.add(ObjectRef::node(node), Normal, "ScaleDown", message);
            if *pods == 0 {
                events.add_general(
                    Normal,
                    "ScaleDownEmpty",
                    format!("Scale-down: removing empty node {:?}", node.name),
                );
            } else {
                events.add_general(
                    Normal,
                    "ScaleDown",
                    format!("Scale-down: removing node {}, with {pods} pods to move", node.name),
                );
            }
        }
        ActuationEvent::Evicted { pod } => {
            events.add(ObjectRef::pod(pod), Normal, "ScaleDown", "evicted, since its node is being removed");
        }
        ActuationEvent::EvictionFailed { pod, uid, cause } => {
            let subject = ObjectRef { kind: Kind::Pod, key: pod.clone(), uid: uid.clone() };
            events.add(subject, Warning, "ScaleDownFailed", format!("it could not be evicted: {cause}"));
        }
        ActuationEvent::VolumesStillAttached { node } => {
            let message = "its volumes did not detach within --volume-detach-timeout";
            events.add(ObjectRef::node(node), Warning, "VolumesStillAttached", message);
        }
        ActuationEvent::DeletionFailed { node, cause, may_have_happened: true } => {
            let message = format!("the cloud did not confirm the deletion of its instance: {cause}");
            events.add(ObjectRef::node(node), Warning, "ScaleDownUnconfirmed", message);
        }
        ActuationEvent::DeletionFailed { node, cause, may_have_happened: false } => {
            events.add(
                ObjectRef::node(node),
                Warning,
                "ScaleDownFailed",
                format!("the cloud refused to delete its instance: {cause}"),
            );
        }
        ActuationEvent::DisruptionEnded { node, outcome, .. } => {
            let (severity, reason, message) = match outcome {
                Outcome::Deleted => (Normal, "ScaleDown", "its instance has been deleted".to_owned()),
                Outcome::Reclaimed => (Normal, "Reclaimed", "the cloud has ended its instance".to_owned()),
                Outcome::Cancelled(why) => {
                    (Normal, "ClusterAutoscalerCleanup", format!("its removal was cancelled: {why}"))
                }
                Outcome::Blocked(why) | Outcome::Failed(why) => {
                    (Warning, "ScaleDownFailed", format!("its removal was rolled back: {why}"))
                }
            };
            events.add(ObjectRef::node(node), severity, reason, message);
        }
        ActuationEvent::ReplacementStarted { status, old_nodes } => {
            let message = describe_start(status);
            for node in old_nodes {
                events.add(ObjectRef::node(node), Normal, "Replacing", &message);
            }
            events.add_general(Normal, "Replacing", message);
        }
        ActuationEvent::ReplacementEnded(ReplacementResult { id, reason, setback, .. }) if reason.is_maintenance() => {
            match setback {
                None => events.add_general(Normal, "Replaced", format!("{id} ({reason:?}) has replaced its node")),
                Some(why) => {
                    events.add_general(Warning, "ReplacementFailed", format!("{id} ({reason:?}) has failed: {why}"))
                }
            }
        }
        ActuationEvent::ReplacementEnded(result) => {
            let (id, real, planned) = (result.id, hourly(result.real_saving), hourly(result.planned_saving));
            let (severity, reason, text) = match result.outcome {
                ReplacementOutcome::Saved => {
                    (Normal, "Consolidated", format!("{id} saves {real}, of {planned} planned"))
                }
                ReplacementOutcome::Missed => {
                    (Warning, "ConsolidationMissed", format!("{id} saves {real}, not {planned}"))
                }
                ReplacementOutcome::Cancelled => (Normal, "ConsolidationCancelled", format!("{id} evicted nothing")),
            };
            let setback = result.setback.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            events.add_general(severity, reason, text + &setback);
        }
        ActuationEvent::OrphanedTaintLifted { node } => {
            let message = "lifted a deletion taint that had no removal behind it";
            events.add(ObjectRef::node(node), Normal, "ClusterAutoscalerCleanup", message);
        }
        ActuationEvent::OutOfServiceTaintSet { node } => {
            let message =
                "its instance has terminated, so it gets the out-of-service taint, which releases its pods and volumes";
            events.add(ObjectRef::node(node), Normal, "OutOfService", message);
        }
        ActuationEvent::SurgeStarted { pod } => {
            let message = "released from its ReplicaSet; it is evicted once its successor is ready";
            events.add(ObjectRef::pod(pod), Normal, "SurgeStarted", message);
        }
        ActuationEvent::SurgeRefused { pod, why } => {
            events.add(ObjectRef::pod(pod), Warning, "SurgeRefused", format!("it is not moved, since {why}"));
        }
        ActuationEvent::GroupCreated
        | ActuationEvent::GroupDeleted
        | ActuationEvent::InventoryRead { .. }
        | ActuationEvent::NoticeReceived(_)
        | ActuationEvent::OptionalCallFailed(_) => {}
    }
    events.all
}

fn describe_start(status: &ReplacementStatus) -> String {
    let ReplacementStatus { id, reason, .. } = status;
    let (launched, old) = (some_of(&status.launched, MOST_NAMES), some_of(&status.remove, MOST_NAMES));
    if !reason.is_maintenance() {
        format!(
            "{id} launches nodes in {launched} to replace {old}, which is to save {}",
            hourly(status.saves_per_hour)
        )
    } else if status.launched.is_empty() {
        format!("{id} ({reason:?}) moves the pods of {old} to nodes that exist")
    } else {
        format!("{id} ({reason:?}) launches nodes in {launched} to replace {old}")
    }
}

/// A node that only waits for its turn gets its Event when its replacement starts.
fn of_due_node(due: &DueNode) -> Option<(Severity, &'static str, String)> {
    let (severity, reason) = match due.action {
        DueAction::Drain | DueAction::MakeRoom => (Severity::Warning, "Interrupted"),
        DueAction::Avoid => (Severity::Normal, "InterruptionLikely"),
        DueAction::Stopped => (Severity::Warning, "ReplacementStopped"),
        DueAction::Blocked => (Severity::Warning, "ReplacementBlocked"),
        DueAction::Replace | DueAction::Postponed => return None,
    };
    let detail = due.detail.as_ref().filter(|_| matches!(due.action, DueAction::Stopped | DueAction::Blocked));
    let detail = detail.map(|detail| format!(", but {detail}")).unwrap_or_default();
    // For a notice, the Event's own reason says enough.
    let prefix = if detail.is_empty() { String::new() } else { format!("{:?}: ", due.reason) };
    Some((severity, reason, format!("{prefix}{}{detail}", due.cause)))
}

/// It asks `outbox` which pods are due an Event, so that no message is built only to be dropped as a repeat.
pub(super) fn of_round(report: &PlanReport, settings: &Settings, outbox: &Outbox) -> Vec<Event> {
    const NO_SCALE_UP: &str = "NotTriggerScaleUp";
    let PlanReport { plan, world: input, census: status, .. } = report;
    let mut events = Events::new(settings);

    let unhelped = plan.unschedulable.iter().filter(|entry| is_owed_a_node(&entry.reasons));
    for entry in unhelped.filter(|entry| outbox.is_due(&entry.pod, NO_SCALE_UP, input.now)).take(outbox::CAPACITY) {
        if let Some(pod) = input.snapshot.unbound_pods.get(&entry.pod) {
            events.add(ObjectRef::pod(pod), Severity::Normal, NO_SCALE_UP, summarize(&entry.reasons));
        }
    }
    for (owner, reservation) in plan.reservations().filter(|(_, entry)| entry.state == ReservationState::NoRoom) {
        if let Some(subject) = ObjectRef::of_owner(owner, &input.snapshot) {
            events.add(subject, Severity::Normal, NO_SCALE_UP, &reservation.message);
        }
    }
    for due in &plan.due {
        if let Some(node) = input.snapshot.nodes.get(&due.node)
            && let Some((severity, reason, message)) = of_due_node(due)
        {
            events.add(
                ObjectRef::node(&NodeRef { name: node.name.clone(), uid: node.uid.clone() }),
                severity,
                reason,
                message,
            );
        }
    }
    for limit in &plan.limits_reached {
        if let LimitReached::MaxNodes(max) = limit {
            let message = format!("another node would pass the --max-nodes-total of {max}");
            events.add_general(Severity::Warning, "MaxNodesTotalReached", message);
        }
    }
    if !status.is_healthy {
        events.add_general(Severity::Warning, "ClusterUnhealthy", "too many nodes are not ready, so none is removed");
    }
    for warning in &plan.typed_warnings {
        let reason = match warning {
            Warning::PriorityConfigInvalid { .. } | Warning::PriorityEntrySkipped { .. } => "PriorityConfigMapInvalid",
            Warning::PriorityMatchesNoGroup => "PriorityConfigMapNoGroupMatched",
            Warning::GroupsWithoutPriority(_) => "PriorityConfigMapNotMatchedGroup",
            _ => continue,
        };
        let priorities = ObjectKey::new(settings.planning.namespace.clone(), keys::PRIORITY_CONFIG_MAP);
        events.add(ObjectRef::config_map(priorities), Severity::Warning, reason, warning.to_string());
    }
    events.all
}

/// Upstream sends no Event for a pod that it leaves out on purpose.
fn is_owed_a_node(reasons: &[Reason]) -> bool {
    use UnschedulableReason::{Expendable, OtherScheduler, ScaleUpDelayed};
    !reasons.iter().any(|reason| matches!(reason.code, Expendable | ScaleUpDelayed | OtherScheduler))
}

/// The nearest group comes first. Three causes have upstream's words and its count of groups, since alerts match those.
fn summarize(reasons: &[Reason]) -> String {
    let mut causes = Vec::new();
    for reason in SharedReason::summarize(reasons) {
        let upstream_words = match reason.code {
            UnschedulableReason::GroupAtMax => Some("max node group size reached"),
            UnschedulableReason::GroupBackedOff => Some("in backoff after failed scale-up"),
            UnschedulableReason::GroupUnhealthy => Some("not ready for scale-up"),
            _ => None,
        };
        causes.push(match upstream_words {
            Some(words) => format!("{} {words} ({reason})", reason.node_groups.len()),
            None => reason.to_string(),
        });
    }
    format!("pod didn't trigger scale-up: {}", causes.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message_for(reasons: &[(&str, UnschedulableReason, &str)]) -> String {
        let reason = |&(group, code, message): &(&str, _, &str)| Reason {
            node_group: Some(group.into()),
            code,
            message: message.into(),
        };
        summarize(&Vec::from_iter(reasons.iter().map(reason)))
    }

    #[test]
    fn a_pods_event_leads_with_the_nearest_group() {
        let message = message_for(&[
            ("gpu", UnschedulableReason::InsufficientResources, "needs 8 nvidia.com/gpu, a new node has 4"),
            ("web", UnschedulableReason::InsufficientResources, "needs 8 nvidia.com/gpu, a new node has 0"),
            ("api", UnschedulableReason::InsufficientResources, "needs 8 nvidia.com/gpu, a new node has 0"),
        ]);
        let expected = "pod didn't trigger scale-up: group gpu: needs 8 nvidia.com/gpu, a new node has 4; \
            groups web, api: needs 8 nvidia.com/gpu, a new node has 0";
        assert_eq!(message, expected);
    }

    #[test]
    fn a_full_group_is_reported_in_upstreams_words() {
        let message = message_for(&[("web", UnschedulableReason::GroupAtMax, "it is full")]);
        assert_eq!(message, "pod didn't trigger scale-up: 1 max node group size reached (group web: it is full)");
    }
}
