//! Sorts the unbound pods into those that are being bound, those that no node would help, and those that need a node.

use super::demand::{DemandPod, PodSet, PodSource, ScaleUpEligibility};
use super::gangs::GangsWithRejectedMember;
use super::reasons::unschedulable_pod;
use crate::batch::ConsumerRule;
use crate::context::{ExistingNode, PlanningContext};
use crate::groups::Group;
use crate::{PlanningInput, PodOverride};
use bellows_fit::{InFlightBinding, NodeId, PodId, PodOrigin, PreFilterFailure, binding_in_progress};
use bellows_model::text::duration;
use bellows_model::{Pod, PodRole, PodShape, Str, Unschedulable, UnschedulableReason, elapsed, younger_than};
use rustc_hash::FxHashSet;
use std::sync::Arc;
use std::time::Duration;

/// How long after the end of its grace period a terminating pod is no longer expected to free its node.
const STUCK_AFTER: Duration = Duration::from_mins(10);

pub(super) struct UnboundPods {
    /// The pods that need a node.
    pub pending: PodSet,
    /// Every binding that is in progress, DaemonSet pods' too.
    pub bindings: Vec<InFlightBinding>,
    /// Workload pods that are being bound. The simulation has them on their nodes.
    pub in_flight: Vec<PodId>,
    /// Pods that no node would help, or that may not have one.
    pub unschedulable: Vec<Unschedulable>,
}

/// Equal for pods of one template in one namespace, which the scheduler treats alike.
#[derive(PartialEq, Eq, Hash)]
struct SiblingKey {
    namespace: Str,
    shape: *const PodShape,
}

impl SiblingKey {
    fn of(pod: &Pod) -> Self {
        Self { namespace: pod.key.namespace.clone(), shape: Arc::as_ptr(&pod.shape) }
    }
}

pub(super) fn classify_unbound_pods(context: &mut PlanningContext, input: &PlanningInput) -> UnboundPods {
    let unbound = context.snapshot.unbound_pods.clone();
    // A pod that has found room by preemption is no sign that its siblings will find none.
    let rejected = unbound.values().filter(|pod| pod.marked_unschedulable && pod.nominated_node.is_none());
    let rejected_by_scheduler: FxHashSet<SiblingKey> = rejected.map(|pod| SiblingKey::of(pod)).collect();
    let rejected_gangs = GangsWithRejectedMember::new(&context.snapshot);

    let mut pending = Vec::new();
    let mut bindings = Vec::new();
    let mut in_flight = Vec::new();
    let mut unschedulable = Vec::new();
    for pod in unbound.values().filter(|pod| pod.awaits_binding()) {
        let pod_bindings = binding_in_progress(&context.snapshot, &context.volumes, pod);
        if pod.shape.role != PodRole::Workload {
            bindings.extend(pod_bindings);
        } else if let Some(binding) = pod_bindings.first() {
            let id = context.sim.prepare(pod, PodOrigin::Pending);
            let node = context.node_ids[&binding.node];
            // A claim that is pinned to a vanished node fails the binding, whichever node the pod nominates.
            if context.sim.pre_filter(id).is_some_and(|failure| failure.code == UnschedulableReason::VolumeNodeGone) {
                pending.push(pod);
            } else if binding.is_nomination() && is_blocked_by_stuck_pod(context, id, node) {
                pending.push(pod);
                // The scheduler binds the pod there if the stuck one does go, so the node has to stay.
                bindings.extend(pod_bindings);
            } else if binding.is_revocable() && context.sim.check(id, node).is_err() {
                pending.push(pod);
                bindings.extend(pod_bindings);
            } else {
                context.sim.place(id, node);
                in_flight.push(id);
                bindings.extend(pod_bindings);
            }
        } else if !context.mode.wait_for_scheduler_refusal
            || pod.marked_unschedulable
            || (rejected_by_scheduler.contains(&SiblingKey::of(pod)) && !pod.held_by_scheduler)
            || rejected_gangs.includes(pod)
            || pod.shape.is_scheduled_by_one_of(&context.options.bypassed_schedulers)
        {
            pending.push(pod);
        } else if let Some(failure) = device_error(context, pod) {
            unschedulable.push(unschedulable_pod(pod, failure));
        }
    }

    let mut pods = Vec::new();
    for pod in pending {
        free_useless_claims(context, pod);
        match admit(context, pod, input.treatments.get(&pod.key)) {
            Ok(admitted) => pods.push(admitted),
            Err(failure) => unschedulable.push(unschedulable_pod(pod, failure)),
        }
    }
    let pending = PodSet { pods, source: PodSource::Pending, ..PodSet::default() };
    UnboundPods { pending, bindings, in_flight, unschedulable }
}

/// The scheduler marks a pod whose selector fails `SchedulerError`, and never `Unschedulable`. It needs its reason all the same.
fn device_error(context: &mut PlanningContext, pod: &Arc<Pod>) -> Option<PreFilterFailure> {
    if !pod.held_by_scheduler || context.snapshot.device_classes.is_empty() {
        return None;
    }
    let id = context.sim.prepare(pod, PodOrigin::Pending);
    context.sim.pre_filter(id).filter(|failure| failure.code == UnschedulableReason::NoDevice)
}

/// Whether a pod will not fit the node that it nominates, even once the pods that are stopping normally have gone,
/// while a pod is stuck terminating there. The scheduler waits for such a victim without end.
fn is_blocked_by_stuck_pod(context: &mut PlanningContext, pod: PodId, node: NodeId) -> bool {
    let on_node = context.snapshot.pods_on(&context.existing_nodes[node.index()].node.name);
    let is_stuck = |other: &Pod| other.deletion.is_some_and(|deadline| elapsed(deadline, context.now) >= STUCK_AFTER);
    if !on_node.iter().any(|other| is_stuck(other)) {
        return false;
    }
    let before = context.sim.checkpoint();
    for stopping in on_node.iter().filter(|other| other.deletion.is_some() && !is_stuck(other)) {
        context.sim.evict(node, stopping);
    }
    let fits = context.sim.check(pod, node).is_ok();
    context.sim.rollback(before);
    !fits
}

/// The scheduler frees a claim that ties only this pod to nodes that it does not fit, and then allocates it anew.
fn free_useless_claims(context: &mut PlanningContext, pod: &Arc<Pod>) {
    if !context.sim.has_allocated_device_claim(pod) {
        return;
    }
    let id = context.sim.prepare(pod, PodOrigin::Pending);
    if !context.existing_nodes.iter().any(|existing| context.sim.check(id, existing.id).is_ok()) {
        context.sim.free_unused_device_claims(pod);
    }
}

/// Prepares a pending pod for placement, or says why no node is considered for it.
fn admit(
    context: &mut PlanningContext,
    pod: &Arc<Pod>,
    pod_override: Option<&PodOverride>,
) -> Result<DemandPod, PreFilterFailure> {
    check_supported(context, pod)?;
    let code = UnschedulableReason::ProvisioningRequest;
    let eligibility = match ConsumerRule::for_pod(pod, context) {
        Some(ConsumerRule::StoodInFor(message)) => return Err(PreFilterFailure { code, message }),
        Some(ConsumerRule::NoScaleUp(message)) => ScaleUpEligibility::ExistingCapacityOnly { code, message },
        None => eligibility(context, pod, pod_override),
    };
    let id = context.sim.prepare(pod, PodOrigin::Pending);
    let Some(failure) = context.sim.pre_filter(id) else { return Ok(DemandPod { id, eligibility }) };
    if failure.code == UnschedulableReason::ClaimUnbound && eligibility == ScaleUpEligibility::Eligible {
        return admit_for_first_csi_node(context, pod).ok_or(failure);
    }
    Err(failure)
}

/// Fails for the pods that scale-up ignores.
pub(super) fn check_supported(context: &PlanningContext, pod: &Pod) -> Result<(), PreFilterFailure> {
    let options = &context.options;
    if options.is_expendable(pod) {
        return Err(PreFilterFailure {
            code: UnschedulableReason::Expendable,
            message: format!("its priority {} is below {}", pod.shape.priority, options.expendable_priority_cutoff),
        });
    }
    if !options.allowed_schedulers.is_empty() && !pod.shape.is_scheduled_by_one_of(&options.allowed_schedulers) {
        return Err(PreFilterFailure {
            code: UnschedulableReason::OtherScheduler,
            message: "its scheduler is not among --allowed-scheduler-names".into(),
        });
    }
    Ok(())
}

fn eligibility(context: &PlanningContext, pod: &Pod, pod_override: Option<&PodOverride>) -> ScaleUpEligibility {
    let delay = pod.shape.scale_up_delay.max(context.options.new_pod_scale_up_delay);
    if younger_than(pod.created, delay, context.now) {
        return ScaleUpEligibility::ExistingCapacityOnly {
            code: UnschedulableReason::ScaleUpDelayed,
            message: format!("no node is added until the pod is {} old", duration(delay)),
        };
    }
    match pod_override {
        Some(PodOverride::NoMoreNodes(why)) => ScaleUpEligibility::ExistingCapacityOnly {
            code: UnschedulableReason::NodesDidNotHelp,
            message: why.clone(),
        },
        Some(PodOverride::VolumeLost(why)) => {
            ScaleUpEligibility::ExistingCapacityOnly { code: UnschedulableReason::VolumeZone, message: why.clone() }
        }
        Some(PodOverride::NewNodeOnly) => ScaleUpEligibility::NewNodeOnly,
        None => ScaleUpEligibility::Eligible,
    }
}

/// An unbound `Immediate` claim is normally not helped by a node. The exception is a driver that no node runs: its
/// provisioner then has no zone to create the volume in.
fn admit_for_first_csi_node(context: &mut PlanningContext, pod: &Arc<Pod>) -> Option<DemandPod> {
    let id = context.sim.prepare(pod, PodOrigin::FirstOfItsDriver);
    let mut drivers = Vec::new();
    for class in context.sim.waiting_classes(id).filter(|class| !class.waits_for_consumer) {
        let driver = class.driver();
        if class.allowed_topologies.is_some()
            || !context.sim.is_csi_driver(&driver)
            || some_node_will_run(context, &driver)
        {
            return None;
        }
        drivers.push(driver);
    }
    if drivers.is_empty() || context.sim.pre_filter(id).is_some() {
        return None;
    }
    Some(DemandPod { id, eligibility: ScaleUpEligibility::FirstCsiNode { drivers } })
}

/// Whether an existing or upcoming node runs the driver. A new node whose drivers are unknown is assumed to.
fn some_node_will_run(context: &PlanningContext, driver: &str) -> bool {
    let node_runs_it = |existing: &ExistingNode| match &context.sim.node_spec(existing.id).csi {
        Some(csi) => csi.driver(driver).is_some(),
        None => existing.membership.is_some() && context.is_recent_node(existing.id),
    };
    let template_runs_it = |group: &Group| match &group.resolved.template.csi_drivers {
        Some(drivers) => drivers.iter().any(|known| known.name == driver),
        None => true,
    };
    context.existing_nodes.iter().any(node_runs_it)
        || context.groups.iter().any(|group| group.upcoming > 0 && template_runs_it(group))
}
