//! Upstream's Events, under its reasons and in the forms that tools match.

use super::{PlanReport, outbox};
use crate::Settings;
use crate::happening::{Happening, Setback};
use crate::messages::DrainOutcome;
use bellows_cluster::live::Event;
use bellows_model::{Kind, ObjectKey, Pod, Reason, Str, UnschedulableReason, keys};

type Subject = Option<(Kind, ObjectKey, Str)>;

fn pod(pod: &Pod) -> Subject {
    Some((Kind::Pod, pod.key.clone(), pod.uid.clone()))
}

fn node(name: &Str, uid: &Str) -> Subject {
    Some((Kind::Node, ObjectKey::global(name.clone()), uid.clone()))
}

fn status(settings: &Settings) -> Subject {
    Some((Kind::ConfigMap, settings.state_config_map.clone()?, Str::default()))
}

fn normal(subject: Subject, reason: &'static str, message: impl Into<String>) -> Option<Event> {
    subject.map(|(kind, object, uid)| Event { kind, object, uid, is_warning: false, reason, message: message.into() })
}

fn warning(subject: Subject, reason: &'static str, message: impl Into<String>) -> Option<Event> {
    normal(subject, reason, message).map(|event| Event { is_warning: true, ..event })
}

pub(super) fn of_happening(happening: &Happening, settings: &Settings) -> Vec<Event> {
    let status = || status(settings);
    let events = match happening {
        Happening::GrowthAsked { group, from, to, max, pods } => {
            let triggered = format!("pod triggered scale-up: [{{{group} {from}->{to} (max: {max})}}]");
            let asked = normal(
                status(),
                "ScaledUpGroup",
                format!("Scale-up: setting group {group} size to {to} instead of {from} (max: {max})"),
            );
            pods.iter()
                .take(outbox::CAPACITY)
                .map(|it| normal(pod(it), "TriggeredScaleUp", &triggered))
                .chain([asked])
                .collect()
        }
        Happening::Grown { group, to, .. } => {
            vec![normal(status(), "ScaledUpGroup", format!("Scale-up: group {group} size set to {to}"))]
        }
        Happening::GrowthFailed { group, setback, cause, .. } => {
            let reason = match setback {
                Setback::Refused => "FailedToScaleUpGroup",
                Setback::LaunchFailed => "ScaleUpFailed",
                Setback::TimedOut => "ScaleUpTimedOut",
            };
            vec![warning(status(), reason, format!("group {group} did not grow: {cause}"))]
        }
        Happening::WithdrawalFailed { group, cause } => {
            vec![warning(status(), "FailedToRevertScaleUp", format!("group {group}: {cause}"))]
        }
        Happening::UnregisteredDeleted { machine, failure: None } => {
            vec![normal(status(), "DeleteUnregistered", format!("deleted {machine}, which never became a node"))]
        }
        Happening::UnregisteredDeleted { machine, failure: Some(cause) } => {
            vec![warning(status(), "DeleteUnregisteredFailed", format!("{machine}: {cause}"))]
        }
        Happening::Vanished { group, node } => vec![warning(
            status(),
            "MachineVanished",
            format!("the machine of node {node} in group {group} ended without Bellows asking"),
        )],
        Happening::DrainStarted { node: it, pods } => vec![
            normal(node(&it.name, &it.uid), "ScaleDown", "the node is unneeded, and is being closed to new pods"),
            match pods {
                0 => normal(status(), "ScaleDownEmpty", format!("Scale-down: removing empty node {:?}", it.name)),
                _ => normal(
                    status(),
                    "ScaleDown",
                    format!("Scale-down: removing node {}, with {pods} pods to move", it.name),
                ),
            },
        ],
        Happening::Evicted { pod: it, refusal: None } => {
            vec![normal(pod(it), "ScaleDown", "evicted, since its node is being removed")]
        }
        Happening::Evicted { pod: it, refusal: Some(cause) } => {
            vec![warning(pod(it), "ScaleDownFailed", format!("it could not be evicted: {cause}"))]
        }
        Happening::StillAttached { node: name, uid } => vec![warning(
            node(name, uid),
            "VolumesStillAttached",
            "its volumes did not detach within --volume-detach-timeout",
        )],
        Happening::DrainEnded { node: it, outcome, .. } => vec![match outcome {
            DrainOutcome::Deleted => normal(node(&it.name, &it.uid), "ScaleDown", "its machine has been deleted"),
            DrainOutcome::Aborted(why) => normal(
                node(&it.name, &it.uid),
                "ClusterAutoscalerCleanup",
                format!("its removal was called off: {why}"),
            ),
            DrainOutcome::Undone(why) | DrainOutcome::Failed(why) => {
                warning(node(&it.name, &it.uid), "ScaleDownFailed", format!("its removal was undone: {why}"))
            }
        }],
        Happening::TaintLifted { node: it } => vec![normal(
            node(&it.name, &it.uid),
            "ClusterAutoscalerCleanup",
            "lifting a deletion taint that no drain is behind",
        )],
        Happening::GroupCreated | Happening::GroupDeleted | Happening::CloudRead { .. } => Vec::new(),
    };
    events.into_iter().flatten().collect()
}

/// `is_due` says whether a pod may have an Event of a reason, so that no other is even worded.
pub(super) fn of_round(
    PlanReport { plan, world, census, .. }: &PlanReport,
    settings: &Settings,
    is_due: impl Fn(&ObjectKey, &'static str) -> bool,
) -> Vec<Event> {
    const REFUSED: &str = "NotTriggerScaleUp";
    let is_owed = |reasons: &[Reason]| {
        !reasons.iter().any(|it| {
            matches!(
                it.code,
                UnschedulableReason::Expendable
                    | UnschedulableReason::ScaleUpDelayed
                    | UnschedulableReason::OtherScheduler
            )
        })
    };
    let refused =
        plan.unschedulable.iter().filter(|it| is_owed(&it.reasons) && is_due(&it.pod, REFUSED)).take(outbox::CAPACITY);
    let refused = refused.map(|it| {
        normal(world.snapshot.unbound_pods.get(&it.pod).and_then(|it| pod(it)), REFUSED, refusal(&it.reasons))
    });

    let mut reasons = plan.unschedulable.iter().flat_map(|it| it.reasons.iter());
    let at_limit =
        reasons.find(|it| it.code == UnschedulableReason::ClusterLimit && it.message.contains("--max-nodes-total"));
    let priorities = Some((
        Kind::ConfigMap,
        ObjectKey::new(settings.planning.namespace.clone(), keys::PRIORITY_CONFIG_MAP),
        Str::default(),
    ));
    let about_priorities = plan.warnings.iter().filter_map(|text| {
        let reason = match text.strip_prefix("the priority expander ")? {
            rest if rest.starts_with("has no effect: ConfigMap") => "PriorityConfigMapInvalid",
            rest if rest.starts_with("has no effect") => "PriorityConfigMapNoGroupMatched",
            _ => "PriorityConfigMapNotMatchedGroup",
        };
        warning(priorities.clone(), reason, text)
    });
    let general = [
        at_limit.and_then(|it| warning(status(settings), "MaxNodesTotalReached", &it.message)),
        warning(
            status(settings).filter(|_| !census.is_healthy),
            "ClusterUnhealthy",
            "too many nodes are not ready, so none is removed",
        ),
    ];
    refused.chain(general).flatten().chain(about_priorities).collect()
}

/// Each cause with the number of groups that gave it.
fn refusal(reasons: &[Reason]) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for reason in reasons {
        let text = match reason.code {
            UnschedulableReason::GroupAtMax => "max node group size reached",
            UnschedulableReason::GroupBackedOff => "in backoff after failed scale-up",
            UnschedulableReason::GroupUnhealthy => "not ready for scale-up",
            _ => &reason.message,
        };
        match counts.iter_mut().find(|(known, _)| *known == text) {
            Some((_, count)) => *count += 1,
            None => counts.push((text, 1)),
        }
    }
    format!(
        "pod didn't trigger scale-up: {}",
        counts.iter().map(|(text, count)| format!("{count} {text}")).collect::<Vec<_>>().join(", ")
    )
}
