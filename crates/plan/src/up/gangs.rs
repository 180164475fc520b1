//! Turns the pending members of each gang into an all-or-nothing set.
//!
//! The set has the members that the gang still needs for its minimum. Its other members are the set's extra pods.

use super::demand::{DemandPod, PodSet, ScaleUpEligibility};
use super::domains::confine_to_domain;
use super::limits::ScaleUpLimits;
use super::reasons::unschedulable_pod;
use super::sim_node::SimNode;
use crate::context::PlanningContext;
use crate::down::Utilization;
use crate::gang::{Gang, GangMembership};
use bellows_fit::{NodeId, PodId, PreFilterFailure};
use bellows_model::{AtomicSetId, Kind, Pod, PodShape, Snapshot, Str, Unschedulable, UnschedulableReason, Warning};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The gangs of which the scheduler has refused a member. Their other members need room too, though Volcano marks
/// those that fit as `Schedulable`, and other schedulers leave them unmarked.
pub(super) struct GangsWithRejectedMember(FxHashSet<AtomicSetId>);

impl GangsWithRejectedMember {
    pub fn new(snapshot: &Snapshot) -> Self {
        let rejected = snapshot.unbound_pods.values().filter(|pod| pod.marked_unschedulable && pod.awaits_binding());
        let members = rejected.filter(|pod| GangMembership::of(pod, snapshot).is_some());
        Self(members.filter_map(|pod| pod.pod_group_id()).collect())
    }

    pub fn includes(&self, pod: &Pod) -> bool {
        !self.0.is_empty() && pod.pod_group_id().is_some_and(|id| self.0.contains(&id))
    }
}

/// A gang that has pending members, as later rounds need to know it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PendingGang {
    pub id: AtomicSetId,
    /// Changes when the gang is created anew, is admitted to its queue, or gains or loses a bound member.
    pub state: Str,
    /// Its members fit ready nodes, and some of those are not above the utilization threshold without them.
    pub holds_idle_nodes: bool,
}

#[derive(Default)]
pub(super) struct GangDemand {
    /// By priority, and then the oldest first.
    pub pod_sets: Vec<PodSet>,
    pub unschedulable: Vec<Unschedulable>,
    pub pending: Vec<PendingGang>,
}

#[derive(Default)]
struct Members {
    /// Never empty.
    pending: Vec<DemandPod>,
    /// Those that are bound or are being bound, each with its node.
    placed: Vec<(Arc<Pod>, NodeId)>,
}

/// Takes the members of gangs out of `pending`. `backed_off` is [`crate::NodeGroupsState::backed_off_gangs`].
pub(super) fn take_gangs(
    context: &mut PlanningContext,
    pending: &mut PodSet,
    backed_off: &BTreeMap<AtomicSetId, String>,
) -> GangDemand {
    let snapshot = context.snapshot.clone();
    let mut demand = GangDemand::default();
    let mut gangs: BTreeMap<AtomicSetId, (Gang, Members)> = BTreeMap::new();
    let mut unreadable = BTreeMap::new();
    pending.pods.retain(|member| {
        let pod = context.sim.pod(member.id);
        let (Some(membership), Some(id)) = (GangMembership::of(pod, &snapshot), pod.pod_group_id()) else {
            return true;
        };
        match membership {
            GangMembership::Member(gang) => {
                gangs.entry(id).or_insert((gang, Members::default())).1.pending.push(member.clone());
            }
            // Otherwise such pods would never get a node.
            GangMembership::Unknown(kind) if is_kind_unknown(context, kind) => {
                unreadable.entry(kind).or_insert(id);
                return true;
            }
            GangMembership::Unknown(_) => {
                let message = format!("it is in {id}, which does not exist or is malformed");
                demand.unschedulable.push(unschedulable_pod(pod, incomplete(message)));
            }
        }
        false
    });
    context.warnings.extend(unreadable.into_values().map(|example| Warning::PodGroupsUnknown { example }));
    if gangs.is_empty() {
        return demand;
    }

    for node in context.existing_nodes.iter().map(|existing| existing.id) {
        for pod in context.sim.pods_on(node).filter(|pod| pod.deletion.is_none()) {
            if let Some((_, members)) = pod.pod_group_id().and_then(|id| gangs.get_mut(&id)) {
                members.placed.push((pod.clone(), node));
            }
        }
    }
    let mut gangs: Vec<_> = gangs.into_iter().collect();
    gangs.sort_by_cached_key(|(_, (_, members))| {
        let pods = || members.pending.iter().map(|member| context.sim.pod(member.id));
        (Reverse(pods().map(|pod| pod.shape.priority).max()), pods().map(|pod| pod.created).min())
    });

    let mut chooser = MinimumChooser { limits: ScaleUpLimits::new(context), can_be_placed: FxHashMap::default() };
    for (id, (gang, members)) in gangs {
        let state = format!("{} {} {}", gang.object.uid, gang.object.awaits_admission, members.placed.len()).into();
        let set = match backed_off.get(&id) {
            Some(why) => Err(PreFilterFailure { code: UnschedulableReason::NodesDidNotHelp, message: why.clone() }),
            None => pod_set(context, &id, gang, &members, &mut chooser),
        };
        match set {
            Ok(set) => demand.pod_sets.push(set),
            Err(failure) => {
                let pods = members.pending.iter().map(|member| context.sim.pod(member.id));
                demand.unschedulable.extend(pods.map(|pod| unschedulable_pod(pod, failure.clone())));
            }
        }
        demand.pending.push(PendingGang { id, state, holds_idle_nodes: false });
    }
    demand
}

fn incomplete(message: String) -> PreFilterFailure {
    PreFilterFailure { code: UnschedulableReason::GangIncomplete, message }
}

fn is_kind_unknown(context: &PlanningContext, kind: Kind) -> bool {
    let has_no_object = context.snapshot.pod_groups.get(&kind).is_none_or(|table| table.is_empty());
    context.snapshot.is_unavailable(kind) || (has_no_object && !context.mode.absent_object_does_not_exist)
}

fn pod_set(
    context: &mut PlanningContext,
    id: &AtomicSetId,
    gang: Gang,
    members: &Members,
    chooser: &mut MinimumChooser,
) -> Result<PodSet, PreFilterFailure> {
    let (pods, extra_pods) = chooser.split(context, id, gang, members)?;
    let mut set = if pods.is_empty() {
        PodSet { pods: extra_pods, ..PodSet::default() }
    } else {
        PodSet { pods, extra_pods, all_or_nothing: true, id: Some(id.clone()), ..PodSet::default() }
    };
    let Some(key) = &gang.object.topology_key else { return Ok(set) };
    match members.placed.iter().find_map(|(_, node)| context.sim.node(*node).labels.get(key)).cloned() {
        Some(domain) => set = confine_to_domain(context, &set, key, &domain),
        None if set.all_or_nothing => set.topology_key = Some(key.clone()),
        None => {}
    }
    Ok(set)
}

/// Chooses the members that make up a gang's minimum, where it has more than that.
struct MinimumChooser {
    limits: ScaleUpLimits,
    /// The shapes of prepared pods are never dropped, so an address stands for one.
    can_be_placed: FxHashMap<*const PodShape, bool>,
}

impl MinimumChooser {
    /// The pending members that the minimum needs, and the others.
    fn split(
        &mut self,
        context: &mut PlanningContext,
        id: &AtomicSetId,
        gang: Gang,
        members: &Members,
    ) -> Result<(Vec<DemandPod>, Vec<DemandPod>), PreFilterFailure> {
        let succeeded = gang.object.succeeded as usize;
        let counted = members.placed.len() + succeeded;
        // A group that has a topology constraint and no minimum still needs a first pod to choose its domain.
        let needed = (gang.min_members.max(1) as usize).saturating_sub(counted);
        let mut others = members.pending.clone();
        if others.len() < needed {
            let (minimum, available) = (gang.min_members, counted + others.len());
            return Err(incomplete(format!("{id} needs {minimum} pods, and has {available} that can be scheduled")));
        }
        if others.len() > needed {
            self.sort_easiest_first(context, &mut others);
        }

        let mut minimum = Vec::new();
        for (task, &count) in &gang.object.min_members_by_task {
            let is_of_task =
                |pod: &Pod| pod.shape.pod_group.as_ref().is_some_and(|group| group.task.as_ref() == Some(task));
            // The pods that have succeeded are not in the snapshot, so they may be of any task.
            let counted = members.placed.iter().filter(|(pod, _)| is_of_task(pod)).count() + succeeded;
            let missing = (count as usize).saturating_sub(counted);
            let of_task: Vec<_> =
                others.extract_if(.., |pod| is_of_task(context.sim.pod(pod.id))).take(missing).collect();
            if of_task.len() < missing {
                let (wanted, available) = (bellows_model::text::count(count as usize, "pod"), counted + of_task.len());
                return Err(incomplete(format!(
                    "{id} needs {wanted} of task {task}, and has {available} that can be scheduled"
                )));
            }
            minimum.extend(of_task);
        }
        minimum.extend(others.drain(..needed.saturating_sub(minimum.len())));
        Ok((minimum, others))
    }

    /// Pods that fit somewhere come first, and of those the smallest. Equal pods keep their order from plan to plan.
    fn sort_easiest_first(&mut self, context: &mut PlanningContext, pods: &mut [DemandPod]) {
        let first_shape = context.sim.pod(pods[0].id).shape.clone();
        let has_one_shape = pods.iter().all(|pod| Arc::ptr_eq(&context.sim.pod(pod.id).shape, &first_shape));
        pods.sort_by_cached_key(|pod| {
            let fits_nowhere = !has_one_shape && !self.fits_somewhere(context, pod.id);
            let requests = &context.sim.pod(pod.id).shape.requests;
            let size = (requests.extended().count(), requests.cpu, requests.memory);
            (fits_nowhere, pod.eligibility != ScaleUpEligibility::Eligible, size)
        });
    }

    /// Whether a node that exists, is upcoming or may be added would take the pod by itself.
    fn fits_somewhere(&mut self, context: &mut PlanningContext, pod: PodId) -> bool {
        *self.can_be_placed.entry(Arc::as_ptr(&context.sim.pod(pod).shape)).or_insert_with(|| {
            for template in context.template_ids() {
                if context.group_of_template(template).upcoming == 0 && self.limits.refusal(context, template).is_some()
                {
                    continue;
                }
                let before = context.sim.checkpoint();
                let node = context.build_node(template);
                let fits = context.sim.run_node_filters(pod, node).is_ok();
                context.sim.rollback(before);
                if fits {
                    return true;
                }
            }
            context.existing_nodes.iter().any(|existing| context.sim.run_node_filters(pod, existing.id).is_ok())
        })
    }
}

/// Sets [`PendingGang::holds_idle_nodes`], once the pods in `placed` have their nodes.
pub(super) fn find_idle_nodes(context: &PlanningContext, gangs: &mut [PendingGang], placed: &[PodId]) {
    if gangs.is_empty() {
        return;
    }
    let mut awaits_nodes = FxHashSet::default();
    let mut is_on_idle_node = FxHashSet::default();
    for &pod in placed {
        let Some(id) = context.sim.pod(pod).pod_group_id() else { continue };
        match context.sim_node_of(pod) {
            Some(SimNode::Existing(existing)) if existing.ready && existing.starting.is_none() => {
                let utilization = Utilization::of(&existing.node, context.rules_for_node(existing));
                if existing.membership.is_some() && utilization.is_none_or(|used| !used.is_above_threshold()) {
                    is_on_idle_node.insert(id);
                }
            }
            _ => {
                awaits_nodes.insert(id);
            }
        }
    }
    for gang in gangs {
        gang.holds_idle_nodes = is_on_idle_node.contains(&gang.id) && !awaits_nodes.contains(&gang.id);
    }
}
