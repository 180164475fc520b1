//! Sorts the unbound pods: those being bound, those that no node would help, and classes of like pods.

use crate::context::PlanningContext;
use crate::{PlanningInput, PodOverride};
use bellows_fit::{InFlightBinding, PodId, PodOrigin, PreFilterFailure, binding_in_progress};
use bellows_model::text::duration;
use bellows_model::{ObjectKey, Pod, PodRole, PodShape, Reason, Str, Unschedulable, UnschedulableReason, younger_than};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Pending pods that fit the same nodes.
#[derive(Debug)]
pub(super) struct Class {
    pub pods: Vec<PodId>,
    pub shape: Arc<PodShape>,
    pub entitlement: Entitlement,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Entitlement {
    /// As many nodes as it takes.
    Full,
    /// Only room that is there anyway, for the reason given.
    Withheld(UnschedulableReason, String),
    /// As many nodes as it takes, and none of those that are ready.
    NewNodeOnly,
    /// One node with these drivers, without which its `Immediate` claims cannot be provisioned.
    FirstNode(Vec<Str>),
}

pub(super) struct Demand {
    pub classes: Vec<Class>,
    pub bindings: Vec<InFlightBinding>,
    pub in_flight: Vec<PodId>,
    pub unschedulable: Vec<Unschedulable>,
}

impl Demand {
    pub fn new(context: &mut PlanningContext, world: &PlanningInput) -> Self {
        let mut demand =
            Self { classes: Vec::new(), bindings: Vec::new(), in_flight: Vec::new(), unschedulable: Vec::new() };
        let unbound = context.snapshot.unbound_pods.clone();
        let family = |pod: &Pod| (pod.key.namespace.clone(), Arc::as_ptr(&pod.shape));
        let refused: FxHashSet<_> =
            unbound.values().filter(|pod| pod.marked_unschedulable).map(|pod| family(pod)).collect();

        let mut pending = Vec::new();
        for pod in unbound.values().filter(|pod| pod.awaits_binding()) {
            let bindings = binding_in_progress(&context.snapshot, &context.volumes, pod);
            let is_listed = pod.shape.role == PodRole::Workload;
            if let Some(binding) = bindings.first().filter(|_| is_listed) {
                let id = context.sim.prepare(pod, PodOrigin::Pending);
                // A claim pinned to a vanished node fails the binding, whatever the pod nominates.
                if context.sim.pre_filter(id).is_none_or(|fault| fault.code != UnschedulableReason::VolumeNodeGone) {
                    context.sim.place(id, context.node_ids[&binding.node]);
                    demand.in_flight.push(id);
                } else {
                    pending.push(pod);
                    continue;
                }
            } else if is_listed
                && (!context.mode.wait_for_scheduler_refusal
                    || refused.contains(&family(pod))
                    || pod.shape.is_scheduled_by_one_of(&context.options.bypassed_schedulers))
            {
                pending.push(pod);
            }
            demand.bindings.extend(bindings);
        }

        let mut entitled = Vec::new();
        for pod in pending {
            match admit(context, pod, world.treatments.get(&pod.key)) {
                Ok(admitted) => entitled.push(admitted),
                Err(fault) => demand.unschedulable.push(refusal(pod, fault)),
            }
        }
        demand.classes = classes(context, entitled);
        demand
    }
}

pub(super) fn refusal(pod: &Pod, fault: PreFilterFailure) -> Unschedulable {
    let reason = Reason { node_group: None, code: fault.code, message: fault.message };
    Unschedulable { pod: pod.key.clone(), reasons: [reason].into() }
}

fn admit(
    context: &mut PlanningContext,
    pod: &Arc<Pod>,
    treatment: Option<&PodOverride>,
) -> Result<(PodId, Entitlement), PreFilterFailure> {
    let (options, shape) = (&context.options, &pod.shape);
    let refuse = |code, message| Err(PreFilterFailure { code, message });
    if options.is_expendable(pod) {
        return refuse(
            UnschedulableReason::Expendable,
            format!("its priority {} is below {}", shape.priority, options.expendable_priority_cutoff),
        );
    } else if !options.allowed_schedulers.is_empty() && !shape.is_scheduled_by_one_of(&options.allowed_schedulers) {
        return refuse(
            UnschedulableReason::OtherScheduler,
            "its scheduler is not among --allowed-scheduler-names".into(),
        );
    } else if shape.claims_devices {
        return refuse(
            UnschedulableReason::DynamicResources,
            "it has dynamic resource claims, which Bellows does not simulate".into(),
        );
    }
    let delay = shape.scale_up_delay.max(options.new_pod_scale_up_delay);
    let entitlement = match treatment {
        _ if younger_than(pod.created, delay, context.now) => Entitlement::Withheld(
            UnschedulableReason::ScaleUpDelayed,
            format!("no node is added until the pod is {} old", duration(delay)),
        ),
        Some(PodOverride::NoMoreNodes(why)) => Entitlement::Withheld(UnschedulableReason::NodesDidNotHelp, why.clone()),
        Some(PodOverride::NewNodeOnly) => Entitlement::NewNodeOnly,
        None => Entitlement::Full,
    };
    let id = context.sim.prepare(pod, PodOrigin::Pending);
    match context.sim.pre_filter(id) {
        None => Ok((id, entitlement)),
        Some(fault) if fault.code == UnschedulableReason::ClaimUnbound && entitlement == Entitlement::Full => {
            first_of_its_driver(context, pod).ok_or(fault)
        }
        Some(fault) => Err(fault),
    }
}

/// With no node that runs its driver, a provisioner has no zone to put an `Immediate` volume in.
fn first_of_its_driver(context: &mut PlanningContext, pod: &Arc<Pod>) -> Option<(PodId, Entitlement)> {
    let id = context.sim.prepare(pod, PodOrigin::FirstOfItsDriver);
    let mut drivers = Vec::new();
    for class in context.sim.waiting_classes(id).filter(|class| !class.waits_for_consumer) {
        let driver = class.driver();
        if class.allowed_topologies.is_some()
            || !context.sim.is_csi_driver(&driver)
            || is_or_will_be_run(context, &driver)
        {
            return None;
        }
        drivers.push(driver);
    }
    (context.sim.pre_filter(id).is_none() && !drivers.is_empty()).then_some((id, Entitlement::FirstNode(drivers)))
}

fn is_or_will_be_run(context: &PlanningContext, driver: &str) -> bool {
    let on_a_node = context.existing_nodes.iter().any(|existing| match &context.sim.node_spec(existing.id).csi {
        Some(csi) => csi.driver(driver).is_some(),
        None => {
            existing.membership.is_some() && context.rules_for_node(existing).is_within_startup_time(&existing.node)
        }
    });
    on_a_node
        || context.groups.iter().filter(|group| group.upcoming > 0).any(|group| {
            group.resolved.template.csi_drivers.as_ref().is_none_or(|all| all.iter().any(|it| it.name == driver))
        })
}

fn classes(context: &PlanningContext, pods: Vec<(PodId, Entitlement)>) -> Vec<Class> {
    let mut users: FxHashMap<ObjectKey, u32> = FxHashMap::default();
    for (claim, _) in pods.iter().flat_map(|(pod, _)| context.sim.pod(*pod).claim_keys()) {
        *users.entry(claim).or_default() += 1;
    }
    if !users.is_empty() {
        for (claim, _) in
            context.existing_nodes.iter().flat_map(|it| context.sim.pods_on(it.id)).flat_map(|pod| pod.claim_keys())
        {
            users.entry(claim).and_modify(|count| *count += 1);
        }
    }
    let mut classes: Vec<Class> = Vec::new();
    let mut positions = FxHashMap::default();
    for (pod, entitlement) in pods {
        let signature = context.sim.equivalence_key(pod, |claim| users.get(claim).is_some_and(|&count| count > 1));
        let position = *positions.entry((signature, entitlement.clone())).or_insert_with(|| {
            classes.push(Class { pods: Vec::new(), shape: context.sim.pod(pod).shape.clone(), entitlement });
            classes.len() - 1
        });
        classes[position].pods.push(pod);
    }
    classes
}
