//! Why a pod is pending, and what would help.

use crate::ExplainInput;
use crate::folding::add_section;
use crate::input::new_node_price;
use crate::launch_holds::LaunchHolds;
use crate::progress::{describe_hold, describe_launch};
use crate::unbound_claims::UnboundClaim;
use bellows_model::text::{count, hourly, some_of};
use bellows_model::{
    Hold, HourlyPrice, Launch, LaunchId, NewNode, ObjectKey, PODS, Plan, Pod, PodRole, Reason, Resources, SharedReason,
    Str, UnremovableReason, UnschedulableReason, Waiting,
};
use bellows_plan::{Diagnostics, Nomination, Suggestion};
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A line of text names this many groups and counts the rest. JSON has them all.
const GROUPS_PER_LINE: usize = 6;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodExplanation {
    pod: ObjectKey,
    status: Status,
    /// The rest of a sentence that starts with the pod's name.
    summary: String,
    requests: BTreeMap<String, String>,
    #[serde(rename = "verdicts")]
    causes: Vec<SharedReason>,
    smallest_change: Option<Suggestion>,
    /// Why the launch of its new node does not start yet.
    hold: Option<Hold>,
    /// The launch that will become its upcoming node, if that is known.
    awaited_launch: Option<LaunchId>,
    /// The launches under way in the group of its new or upcoming node, or in all groups if that one is not known.
    launches: Vec<Launch>,
    /// The claims that it waits for. Those that only wait for the pod to get a node are left out.
    unbound_claims: Vec<UnboundClaim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Status {
    Bound,
    /// It fits a node that exists or is upcoming.
    Waiting,
    /// The plan adds a node for it.
    ScaleUp,
    Unschedulable,
    NotPending,
}

impl PodExplanation {
    pub(crate) fn new(input: &ExplainInput, pod: &Arc<Pod>) -> Self {
        let (plan, mut diagnostics) = input.plan();
        Self::in_plan(input, &plan, &mut diagnostics, pod)
    }

    /// `plan` and `diagnostics` are those of `input`.
    pub(crate) fn in_plan(input: &ExplainInput, plan: &Plan, diagnostics: &mut Diagnostics, pod: &Arc<Pod>) -> Self {
        let mut claims = UnboundClaim::all_of(pod, &input.world.snapshot, input.world.now);
        if let Some(unschedulable) = plan.unschedulable.iter().find(|entry| entry.pod == pod.key) {
            let reasons = &unschedulable.reasons;
            claims.retain(UnboundClaim::is_requested);
            return Self {
                unbound_claims: claims,
                causes: merge_reasons(reasons),
                smallest_change: diagnostics.remedy(pod, reasons).or_else(|| advice_for_pod(reasons)),
                ..Self::with_status(pod, Status::Unschedulable, "is pending, and no node will be added for it".into())
            };
        }
        if let Some(node) = &pod.node {
            return Self::with_status(pod, Status::Bound, describe_bound(plan, pod, node));
        }
        if let Some(waiting) = plan.waiting.iter().find(|entry| entry.pod == pod.key) {
            let mut explanation = Self::with_status(pod, Status::Waiting, describe_waiting(plan, waiting));
            if waiting.node.is_none() {
                explanation.add_awaited_launch(input, plan);
            } else {
                explanation.add_unbound_claims(claims);
            }
            return explanation;
        }
        for (index, scale_up) in plan.scale_up.iter().enumerate() {
            let Some(position) = scale_up.nodes.iter().position(|node| node.pods.contains(&pod.key)) else { continue };
            let group = &scale_up.node_group;
            let summary = describe_new_node(group, &scale_up.nodes[position], new_node_price(plan, group));
            return Self {
                hold: LaunchHolds::new(plan, &input.world.snapshot).hold_on(index, position).cloned(),
                launches: upcoming_launches(plan, Some(group)),
                ..Self::with_status(pod, Status::ScaleUp, summary)
            };
        }
        Self::with_status(pod, Status::NotPending, format!("triggers no scale-up: {}", why_not_pending(pod)))
    }

    fn with_status(pod: &Pod, status: Status, summary: String) -> Self {
        let mut requests = BTreeMap::new();
        for (name, amount) in pod.shape.requests.iter() {
            // Every pod takes one pod slot, so that says nothing about this one.
            if name != PODS {
                requests.insert(name.into(), Resources::format_amount(name, amount));
            }
        }
        Self {
            pod: pod.key.clone(),
            status,
            summary,
            requests,
            causes: Vec::new(),
            smallest_change: None,
            hold: None,
            awaited_launch: None,
            launches: Vec::new(),
            unbound_claims: Vec::new(),
        }
    }

    /// For a pod that has room on a node. Once a volume has been requested, that is what the pod waits for.
    fn add_unbound_claims(&mut self, claims: Vec<UnboundClaim>) {
        if let Some(claim) = claims.iter().find(|claim| claim.is_requested()) {
            self.summary += &format!(", but its {}", claim.describe_wait());
        }
        let changes: Vec<String> = claims.iter().filter_map(UnboundClaim::advice).collect();
        if !changes.is_empty() {
            self.smallest_change = Some(Suggestion { node_group: None, changes });
        }
        self.unbound_claims = claims;
    }

    /// For a pod whose node has not registered. The previous round's nomination says which launch that is.
    fn add_awaited_launch(&mut self, input: &ExplainInput, plan: &Plan) {
        let nomination = input.world.expected.iter().find(|nomination| *nomination.pod() == self.pod);
        let id = nomination.and_then(Nomination::launch);
        let awaited = plan.launches.iter().find(|launch| Some(launch.id) == id && launch.is_upcoming());
        self.launches = upcoming_launches(plan, awaited.map(|launch| &launch.group));
        if let Some(launch) = awaited {
            self.awaited_launch = Some(launch.id);
            self.summary += &format!(", from {}", launch.id);
            // Its own launch comes first, so that the text never leaves it out.
            self.launches.sort_by_key(|other| other.id != launch.id);
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("Pod {} {}.", self.pod, self.summary)];
        if self.status == Status::Unschedulable && !self.requests.is_empty() {
            let requests: Vec<String> = self.requests.iter().map(|(name, amount)| format!("{amount} {name}")).collect();
            lines.push(format!("It requests {}.", requests.join(", ")));
        }
        add_causes(&mut lines, &self.causes);
        if let Some(hold) = &self.hold {
            lines.extend([
                String::new(),
                "The launch of that node is held:".into(),
                format!("  {}", describe_hold(hold)),
            ]);
        }
        add_section(&mut lines, "Launches under way:", self.launches.iter().map(describe_launch));
        add_section(&mut lines, "Unbound claims:", self.unbound_claims.iter().map(UnboundClaim::describe));
        add_suggestion(&mut lines, self.smallest_change.as_ref());
        lines
    }
}

pub(crate) fn add_causes(lines: &mut Vec<String>, causes: &[SharedReason]) {
    for same_code in causes.chunk_by(|a, b| a.code == b.code) {
        lines.extend([String::new(), format!("{:?}", same_code[0].code)]);
        for cause in same_code {
            lines.push(match cause.node_groups.as_slice() {
                [] => format!("  {}", cause.message),
                groups => format!("  {}: {}", some_of(groups, GROUPS_PER_LINE), cause.message),
            });
        }
    }
}

pub(crate) fn add_suggestion(lines: &mut Vec<String>, suggestion: Option<&Suggestion>) {
    let Some(suggestion) = suggestion else { return };
    lines.push(String::new());
    lines.push(match &suggestion.node_group {
        Some(group) => format!("Smallest change that would help, with group {group}:"),
        None => "Smallest change that would help:".into(),
    });
    lines.extend(suggestion.changes.iter().map(|change| format!("  - {change}")));
}

/// Those of one group, or with `None` of every group.
fn upcoming_launches(plan: &Plan, group: Option<&Str>) -> Vec<Launch> {
    let is_in_group = |launch: &Launch| group.is_none_or(|group| launch.group == *group);
    plan.launches.iter().filter(|launch| launch.is_upcoming() && is_in_group(launch)).cloned().collect()
}

/// Those of one code stand together. The codes, and the reasons of each, are in the order of their nearest groups.
pub(crate) fn merge_reasons(reasons: &[Reason]) -> Vec<SharedReason> {
    let mut merged = SharedReason::merge(reasons);
    merged.sort_by_cached_key(|merged| reasons.iter().position(|reason| reason.code == merged.code));
    merged
}

fn describe_bound(plan: &Plan, pod: &Pod, node: &Str) -> String {
    let Some(removal) = plan.scale_down.iter().find(|removal| removal.node == *node) else {
        return format!("is bound to node {node}");
    };
    match removal.moves.iter().find(|pod_move| pod_move.pod == pod.key) {
        Some(pod_move) => {
            format!("is bound to node {node}, which the plan removes; the pod would move to {}", pod_move.to)
        }
        None => format!("is bound to node {node}, which the plan removes"),
    }
}

fn describe_waiting(plan: &Plan, waiting: &Waiting) -> String {
    let Some(node) = &waiting.node else {
        return "is pending, and fits an upcoming node".into();
    };
    match plan.kept.iter().find(|kept| kept.node == *node && kept.code == UnremovableReason::Starting) {
        Some(starting) => format!("is pending, and fits node {node}, which is starting: {}", starting.message),
        None => format!("is pending, and fits node {node}"),
    }
}

fn describe_new_node(group: &str, node: &NewNode, price: Option<HourlyPrice>) -> String {
    let mut summary = format!("is pending, and gets a new node of group {group}");
    if let Some(zone) = &node.zone {
        summary += &format!(" in {zone}");
    }
    if let Some(price) = price {
        summary += &format!(" at {}{}", if price.is_estimate { "an estimated " } else { "" }, hourly(price.per_hour));
    }
    if node.pods.len() > 1 {
        summary += &format!(", shared with {}", count(node.pods.len() - 1, "other pod"));
    }
    if let Some(set) = node.atomic_sets.first() {
        summary += &format!(", launched together with the other nodes for {set}");
    }
    summary
}

fn why_not_pending(pod: &Pod) -> &'static str {
    if pod.deletion.is_some() {
        return "it is being deleted";
    }
    if pod.gated {
        return "it has a scheduling gate";
    }
    match pod.shape.role {
        PodRole::Daemon | PodRole::Mirror => "it belongs to one node, so another would not help",
        PodRole::Workload => "the scheduler has not marked it unschedulable yet",
    }
}

/// Fixed advice for a cause that lies with the pod. For a group's causes, the planner finds a change by simulation.
pub(crate) fn advice_for_pod(reasons: &[Reason]) -> Option<Suggestion> {
    let reason = reasons.iter().find(|reason| reason.node_group.is_none())?;
    let advice = match reason.code {
        UnschedulableReason::ClaimMissing => "create the claim, or correct its name in the pod",
        UnschedulableReason::ClaimUnbound => {
            "check the claim's provisioner or volume, or use a class with volumeBindingMode WaitForFirstConsumer"
        }
        UnschedulableReason::ClaimInUse => "stop the pod that uses the claim, or give this pod a claim of its own",
        UnschedulableReason::VolumeNodeGone => {
            "bring the node back, or delete the claim and the pod to start again without its data"
        }
        UnschedulableReason::Expendable => "give the pod a higher priority, or lower --expendable-pods-priority-cutoff",
        UnschedulableReason::ScaleUpDelayed => {
            "wait, or shorten --new-pod-scale-up-delay or the pod's pod-scale-up-delay annotation"
        }
        UnschedulableReason::OtherScheduler => "add its scheduler to --allowed-scheduler-names",
        UnschedulableReason::DynamicResources => {
            "let Bellows list and watch the kinds of resource.k8s.io/v1, and leave --enable-dynamic-resource-allocation on"
        }
        UnschedulableReason::NoDevice => "correct the resource claim or its device class",
        UnschedulableReason::GangIncomplete => "create the pod group and all its pods, or lower its minimum",
        UnschedulableReason::NodesDidNotHelp => {
            "find what the scheduler objects to in `kubectl describe pod`, and correct the group's template"
        }
        UnschedulableReason::ProvisioningRequest => {
            "wait for room, or ask for it with a new ProvisioningRequest of the class best-effort-atomic-scale-up"
        }
        UnschedulableReason::NoNodeGroup => "name a group with --nodes, --node-group-auto-discovery or --cloud-config",
        _ => return None,
    };
    Some(Suggestion { node_group: None, changes: vec![advice.into()] })
}
