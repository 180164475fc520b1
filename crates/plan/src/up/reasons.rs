//! Says why the pods that a packing leaves unplaced get no node.

use super::demand::ScaleUpEligibility;
use super::greedy::has_first_csi_node;
use super::ids::{PodGroupId, TemplateId};
use super::limits::ScaleUpRefusal;
use super::state::PackingState;
use super::trials::WithheldTrials;
use crate::groups::GroupId;
use crate::obstacles::{Distance, LaunchObstacle, UnknownLabels, obstacles};
use bellows_fit::{FilterFailure, NodeId, PodId, PreFilterFailure};
use bellows_model::{LimitReached, Pod, Reason, Unschedulable, UnschedulableReason};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Debug, Default)]
pub(crate) struct Unplaced {
    pub pods: Vec<Unschedulable>,
    /// The limits on the cluster's totals that are among those pods' reasons.
    pub limits_reached: BTreeSet<LimitReached>,
}

impl Unplaced {
    pub fn extend(&mut self, other: Self) {
        self.pods.extend(other.pods);
        self.limits_reached.extend(other.limits_reached);
    }
}

/// How close a pod came to getting a node of one template. Of a group's zones, the closest is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    WrongZone,
    FailsFilters,
    /// It would fit, but the node may not be added.
    Fits,
}

#[derive(Clone)]
struct TemplateAnswer {
    closeness: Closeness,
    distance: Distance,
    refusal: ScaleUpRefusal,
}

impl TemplateAnswer {
    fn is_closer_than(&self, other: &Self) -> bool {
        other.closeness.cmp(&self.closeness).then(self.distance.compare(&other.distance)).is_lt()
    }
}

/// The closest answer of each node group to one pod group.
struct GroupAnswers {
    pod_group: PodGroupId,
    unknown_labels: UnknownLabels,
    by_node_group: Vec<Option<TemplateAnswer>>,
}

/// For a cause that lies with the pod, and so names no node group.
pub(super) fn unschedulable_pod(pod: &Pod, failure: PreFilterFailure) -> Unschedulable {
    let reason = Reason { node_group: None, code: failure.code, message: failure.message };
    Unschedulable { pod: pod.key.clone(), reasons: [reason].into() }
}

/// The state is left as it was.
pub(super) fn explain_unplaced(state: &mut PackingState, withheld: &WithheldTrials) -> Unplaced {
    let mut unplaced = Unplaced::default();
    let mut all_answers = Vec::new();
    for pod_group in state.unplaced_groups().map(|group| group.id) {
        if let Some(failure) = cause_in_pod(state, pod_group) {
            for &pod in state.unplaced(pod_group) {
                unplaced.pods.push(unschedulable_pod(state.sim().pod(pod), failure.clone()));
            }
        } else {
            all_answers.push(GroupAnswers {
                pod_group,
                unknown_labels: UnknownLabels::of(state.context(), state.unplaced(pod_group)[0]),
                by_node_group: vec![None; state.context().groups.len()],
            });
        }
    }
    if all_answers.is_empty() {
        return unplaced;
    }

    for template in state.context().template_ids() {
        ask_template(state, template, &mut all_answers);
    }
    for answers in all_answers {
        let pods = state.unplaced(answers.pod_group);
        let reasons = list_reasons(state, answers, withheld, &mut unplaced.limits_reached);
        for &pod in pods {
            unplaced.pods.push(Unschedulable { pod: state.sim().pod(pod).key.clone(), reasons: reasons.clone() });
        }
    }
    unplaced
}

/// A cause that is the same for every node group.
fn cause_in_pod(state: &PackingState, pod_group: PodGroupId) -> Option<PreFilterFailure> {
    if let ScaleUpEligibility::ExistingCapacityOnly { code, message } = &state.pod_group(pod_group).eligibility {
        return Some(PreFilterFailure { code: *code, message: message.clone() });
    }
    if let Some(failure) = state.sim().pre_filter(state.unplaced(pod_group)[0]) {
        return Some(failure);
    }
    if has_first_csi_node(state, pod_group) {
        let message = "its claim will be provisioned once the first node with its CSI driver is up".into();
        return Some(PreFilterFailure { code: UnschedulableReason::ClaimUnbound, message });
    }
    if state.context().groups.is_empty() {
        let message = "it fits no existing node, and there is no node group".into();
        return Some(PreFilterFailure { code: UnschedulableReason::NoNodeGroup, message });
    }
    None
}

/// Tries each pod group on one trial node of the template, and keeps the answer if it is the node group's closest.
fn ask_template(state: &mut PackingState, template: TemplateId, all_answers: &mut [GroupAnswers]) {
    let node_group = state.context().template_nodes[template].group;
    let before = state.sim().checkpoint();
    let node = state.context_mut().build_node(template);
    for answers in all_answers {
        let pod = state.unplaced(answers.pod_group)[0];
        let (closeness, refusal) = match state.context_mut().sim.check(pod, node) {
            Err(failure) => describe_filter_failure(state, pod, template, node, failure),
            Ok(()) => (Closeness::Fits, why_not_planned(state, answers.pod_group, template)),
        };
        let obstacles = obstacles(state.context_mut(), pod, &answers.unknown_labels, node);
        let template_node = &state.context().template_nodes[template];
        let to_launch = LaunchObstacle::find(state.context(), template_node, refusal.code, &refusal.message);
        let distance = Distance::new(&state.sim().pod(pod).shape.node_rules, template_node, &obstacles, to_launch);
        let answer = TemplateAnswer { closeness, distance, refusal };
        let closest = &mut answers.by_node_group[node_group];
        if closest.as_ref().is_none_or(|closest| answer.is_closer_than(closest)) {
            *closest = Some(answer);
        }
    }
    state.context_mut().sim.rollback(before);
}

fn describe_filter_failure(
    state: &mut PackingState,
    pod: PodId,
    template: TemplateId,
    node: NodeId,
    failure: FilterFailure,
) -> (Closeness, ScaleUpRefusal) {
    let (code, mut message) = state.context_mut().sim.describe(pod, node, failure);
    // The pod may fail only because the group's real nodes lacked something that its template promised.
    let may_be_due_to_mismatch = matches!(
        code,
        UnschedulableReason::NoLocalVolume
            | UnschedulableReason::CsiDriverMissing
            | UnschedulableReason::StorageCapacity
            | UnschedulableReason::InsufficientResources
            | UnschedulableReason::NodeAffinity
            | UnschedulableReason::Taint
    );
    if may_be_due_to_mismatch {
        for mismatch in state.context().group_of_template(template).resolved.template_mismatches() {
            message = format!("{message} ({mismatch})");
        }
    }
    let closeness = match failure {
        FilterFailure::NodeAffinity | FilterFailure::VolumeZone(_) | FilterFailure::ClassTopology(_) => {
            Closeness::WrongZone
        }
        _ => Closeness::FailsFilters,
    };
    (closeness, ScaleUpRefusal::new(code, message))
}

/// For pods that fit an empty node of the template.
fn why_not_planned(state: &PackingState, pod_group: PodGroupId, template: TemplateId) -> ScaleUpRefusal {
    if let Some(refusal) = state.refusal(template) {
        return refusal;
    }
    if state.context().is_in_impaired_zone(template) {
        let message = "its zone is impaired, and the pod fits a group in another";
        return ScaleUpRefusal::new(UnschedulableReason::GroupBackedOff, message);
    }
    if state.pod_group(pod_group).needs_known_size()
        && state.context().group_of_template(template).has_unknown_capacity()
    {
        let message = "the size of its nodes is unknown, so they cannot be counted; give it a template in --config";
        return ScaleUpRefusal::new(UnschedulableReason::TemplateUnknown, message);
    }
    if state.pod_group(pod_group).is_zone_sensitive_in(state.context().template_nodes[template].group) {
        let has_claims = state.sim().pod(state.unplaced(pod_group)[0]).has_claims();
        let code = if has_claims { UnschedulableReason::VolumeZone } else { UnschedulableReason::NodeAffinity };
        let message = if state.pod_group(pod_group).is_confined {
            "the cloud picks the zone of this group's nodes, so they may not be in one domain"
        } else {
            "the cloud picks the zone of this group's nodes, so they are tried one at a time"
        };
        return match &state.context().group_of_template(template).spec.no_zone_choice {
            Some(cause) => ScaleUpRefusal::new(code, format!("{message} ({cause})")),
            None => ScaleUpRefusal::new(code, message),
        };
    }
    // Nothing forbids the node, so the greedy strategy planned it and dropped it again.
    let message = "a new node would break the spread constraints of as many pods as it helps";
    ScaleUpRefusal::new(UnschedulableReason::TopologySpread, message)
}

fn list_reasons(
    state: &PackingState,
    answers: GroupAnswers,
    withheld: &WithheldTrials,
    limits_reached: &mut BTreeSet<LimitReached>,
) -> Arc<[Reason]> {
    let context = state.context();
    let pod_group = state.pod_group(answers.pod_group);
    let mut reasons = Vec::new();
    if let ScaleUpEligibility::FirstCsiNode { .. } = pod_group.eligibility {
        let message = "its claim cannot be provisioned until some node runs its CSI driver".into();
        reasons.push(Reason { node_group: None, code: UnschedulableReason::ClaimUnbound, message });
    }

    let fitting_groups: Vec<_> =
        pod_group.fitting_templates().map(|template| context.template_nodes[template].group).collect();
    let no_group_exists = context.groups.iter().all(|group| group.is_proposed());
    let with_ids = GroupId::all(context.groups.len()).zip(answers.by_node_group);
    let mut by_node_group: Vec<_> = with_ids.filter_map(|(id, answer)| Some((id, answer?))).collect();
    // A group whose real nodes might suit the pod is nearer than any that is known not to.
    let cannot_suit = |id: &GroupId, answer: &TemplateAnswer| {
        answer.closeness != Closeness::Fits && !withheld.contains_key(&(answers.pod_group, *id))
    };
    by_node_group.sort_by(|(a_id, a), (b_id, b)| {
        cannot_suit(a_id, a).cmp(&cannot_suit(b_id, b)).then(a.distance.compare(&b.distance))
    });
    for (id, TemplateAnswer { refusal, .. }) in by_node_group {
        let group = &context.groups[id];
        // A group that would have to be created is mentioned only if it would have helped, or if there is no other.
        let is_relevant = !group.is_proposed() || fitting_groups.contains(&id) || no_group_exists;
        if is_relevant {
            limits_reached.extend(refusal.limit);
            let node_group = Some(group.spec.name.clone());
            let message = match withheld.get(&(answers.pod_group, id)) {
                Some(why) => format!("{}; {why}", refusal.message),
                None => refusal.message,
            };
            reasons.push(Reason { node_group, code: refusal.code, message });
        }
    }
    reasons.into()
}
