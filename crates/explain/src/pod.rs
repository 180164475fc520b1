//! Why a pod is pending, and what would help.

use crate::ExplainInput;
use crate::situation::price_of;
use bellows_model::text::{count, hourly, some_of};
use bellows_model::{ObjectKey, Plan, Pod, PodRole, Reason, Resources, Str, UnschedulableReason};
use bellows_plan::Suggestion;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_GROUPS: usize = 6;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodExplanation {
    pod: ObjectKey,
    status: Status,
    summary: String,
    requests: BTreeMap<String, String>,
    verdicts: Vec<Verdict>,
    smallest_change: Option<Suggestion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Status {
    Bound,
    Waiting,
    ScaleUp,
    Unschedulable,
    NotPending,
}

/// One cause, and the groups that have it. With no group, the cause lies with the pod.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    code: UnschedulableReason,
    message: String,
    node_groups: Vec<Str>,
}

impl PodExplanation {
    pub(crate) fn new(situation: &ExplainInput, pod: &Arc<Pod>) -> Self {
        let (plan, mut hindsight) = situation.plan();
        let reasons = plan.unschedulable.iter().find(|it| it.pod == pod.key).map(|it| &*it.reasons);
        let (status, summary) = match reasons {
            Some(_) => (Status::Unschedulable, "is pending, and no node will be added for it".into()),
            None => whereabouts(situation, &plan, pod),
        };
        let reasons = reasons.unwrap_or_default();
        let own_cause = || {
            let reason = reasons.iter().find(|reason| reason.node_group.is_none())?;
            Some(Suggestion { node_group: None, changes: vec![advice(reason.code)?.into()] })
        };
        let amounts = pod.shape.requests.iter().filter(|(name, _)| *name != bellows_model::PODS);
        Self {
            pod: pod.key.clone(),
            status,
            summary,
            requests: amounts.map(|(name, amount)| (name.into(), Resources::format_amount(name, amount))).collect(),
            verdicts: fold(reasons),
            smallest_change: hindsight.remedy(pod, reasons).or_else(own_cause),
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("Pod {} {}.", self.pod, self.summary)];
        if self.status == Status::Unschedulable && !self.requests.is_empty() {
            let requests: Vec<String> = self.requests.iter().map(|(name, amount)| format!("{amount} {name}")).collect();
            lines.push(format!("It requests {}.", requests.join(", ")));
        }
        for verdicts in self.verdicts.chunk_by(|a, b| a.code == b.code) {
            lines.extend([String::new(), format!("{:?}", verdicts[0].code)]);
            lines.extend(verdicts.iter().map(|it| match it.node_groups.as_slice() {
                [] => format!("  {}", it.message),
                groups => format!("  {}: {}", some_of(groups, MAX_GROUPS), it.message),
            }));
        }
        if let Some(Suggestion { node_group, changes }) = &self.smallest_change {
            let place = node_group.as_ref().map(|group| format!(", with group {group}")).unwrap_or_default();
            lines.extend([String::new(), format!("Smallest change that would help{place}:")]);
            lines.extend(changes.iter().map(|change| format!("  - {change}")));
        }
        lines
    }
}

fn fold(reasons: &[Reason]) -> Vec<Verdict> {
    let mut causes: BTreeMap<(UnschedulableReason, String), Vec<Str>> = BTreeMap::new();
    for Reason { node_group, code, message } in reasons {
        // A group is judged by the node that it would add.
        let message =
            if node_group.is_some() { message.replace("the node has", "a new node has") } else { message.clone() };
        causes.entry((*code, message)).or_default().extend(node_group.clone());
    }
    causes.into_iter().map(|((code, message), node_groups)| Verdict { code, message, node_groups }).collect()
}

fn whereabouts(situation: &ExplainInput, plan: &Plan, pod: &Pod) -> (Status, String) {
    if let Some(node) = &pod.node {
        let moves = plan.scale_down.iter().find(|it| it.node == *node).map(|it| &it.moves);
        let future = moves.map(|moves| match moves.iter().find(|it| it.pod == pod.key) {
            Some(planned) => format!(", which the plan removes; the pod would move to {}", planned.to),
            None => ", which the plan removes".into(),
        });
        return (Status::Bound, format!("is bound to node {node}{}", future.unwrap_or_default()));
    }
    if let Some(waiting) = plan.waiting.iter().find(|it| it.pod == pod.key) {
        let place = waiting.node.as_ref().map_or("a node that is on its way".into(), |node| format!("node {node}"));
        let kept = plan.kept.iter().find(|it| Some(&it.node) == waiting.node.as_ref());
        let delay = kept
            .filter(|it| it.code == bellows_model::UnremovableReason::Starting)
            .map(|it| format!(", which is starting: {}", it.message));
        return (Status::Waiting, format!("is pending, and has room on {place}{}", delay.unwrap_or_default()));
    }
    let mut new_nodes = plan.scale_up.iter().flat_map(|it| it.nodes.iter().map(move |node| (&it.node_group, node)));
    if let Some((group, node)) = new_nodes.find(|(_, node)| node.pods.contains(&pod.key)) {
        let zone = node.zone.as_ref().map(|zone| format!(" in {zone}"));
        let price = price_of(&situation.world, plan, group).map(|price| format!(" at {}", hourly(price)));
        let company =
            (node.pods.len() > 1).then(|| format!(", shared with {}", count(node.pods.len() - 1, "other pod")));
        let details: String = [zone, price, company].into_iter().flatten().collect();
        return (Status::ScaleUp, format!("is pending, and gets a new node of group {group}{details}"));
    }
    let why = match pod.shape.role {
        _ if pod.deletion.is_some() => "it is being deleted",
        _ if pod.gated => "it has a scheduling gate",
        PodRole::Daemon | PodRole::Mirror => "it belongs to one node, so another would not help",
        PodRole::Workload => "the scheduler has not refused it yet",
    };
    (Status::NotPending, format!("is owed no node: {why}"))
}

/// For causes that lie with the pod. A group's causes get theirs from trying changes.
fn advice(code: UnschedulableReason) -> Option<&'static str> {
    Some(match code {
        UnschedulableReason::ClaimMissing => "create the claim, or correct its name in the pod",
        UnschedulableReason::ClaimUnbound => {
            "see to the claim's provisioner or volume, or use a class with volumeBindingMode WaitForFirstConsumer"
        }
        UnschedulableReason::ClaimInUse => "stop the pod that uses the claim, or give this pod a claim of its own",
        UnschedulableReason::VolumeNodeGone => {
            "bring the node back, or delete the claim and the pod to start afresh without its data"
        }
        UnschedulableReason::Expendable => "give the pod a higher priority, or lower --expendable-pods-priority-cutoff",
        UnschedulableReason::ScaleUpDelayed => {
            "wait, or shorten --new-pod-scale-up-delay or the pod's pod-scale-up-delay annotation"
        }
        UnschedulableReason::OtherScheduler => "add its scheduler to --allowed-scheduler-names",
        UnschedulableReason::DynamicResources => {
            "ask for the device as an extended resource, or grow the group by hand"
        }
        UnschedulableReason::NodesDidNotHelp => {
            "find what the scheduler objects to in `kubectl describe pod`, and correct the group's template"
        }
        UnschedulableReason::NoNodeGroup => "name a group with --nodes, --node-group-auto-discovery or --cloud-config",
        _ => return None,
    })
}
