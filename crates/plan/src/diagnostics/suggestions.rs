//! The smallest change that would get a pending pod a node: every obstacle of its nearest group, in words.

use crate::Diagnostics;
use crate::batch::SIMULATED_ORIGIN;
use crate::context::PlanningContext;
use crate::obstacles::{Distance, LaunchObstacle, Obstacle, UnknownLabels, obstacles};
use bellows_fit::{DeviceFailure, FilterFailure, NodeId, PodId, PodOrigin};
use bellows_model::{Pod, Reason, Requirement, Resources, Snapshot, Str};
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_group: Option<Str>,
    /// All of them are needed.
    pub changes: Vec<String>,
}

impl Diagnostics {
    /// The changes for the first group that some change would help. `reasons` are the plan's for this pod, which has
    /// the nearest group first.
    pub fn remedy(&mut self, pod: &Arc<Pod>, reasons: &[Reason]) -> Option<Suggestion> {
        let origin = if pod.is_simulated() { SIMULATED_ORIGIN } else { PodOrigin::Pending };
        let pod = self.context.sim.prepare(pod, origin);
        reasons.iter().find_map(|reason| suggestion_for(&mut self.context, pod, reason))
    }
}

/// The changes for the nearest zone of the reason's group.
fn suggestion_for(context: &mut PlanningContext, pod: PodId, reason: &Reason) -> Option<Suggestion> {
    let unknown_labels = UnknownLabels::of(context, pod);
    let mut by_zone = Vec::new();
    for id in context.template_ids() {
        if Some(&context.group_of_template(id).spec.name) != reason.node_group.as_ref() {
            continue;
        }
        let checkpoint = context.sim.checkpoint();
        let node = context.build_node(id);
        let obstacles = obstacles(context, pod, &unknown_labels, node);
        let template = &context.template_nodes[id];
        let to_launch = LaunchObstacle::find(context, template, reason.code, &reason.message);
        let distance = Distance::new(&context.sim.pod(pod).shape.node_rules, template, &obstacles, to_launch);
        let changes: Option<Vec<String>> =
            obstacles.iter().map(|obstacle| change_for(context, pod, node, obstacle)).collect();
        if let Some(mut changes) = changes {
            changes.extend(to_launch.map(|obstacle| change_to_launch(obstacle, context.sim.pod(pod))));
            if !changes.is_empty() {
                by_zone.push((distance, changes));
            }
        }
        context.sim.rollback(checkpoint);
    }
    let (_, changes) = by_zone.into_iter().min_by(|(a, _), (b, _)| a.compare(b))?;
    Some(Suggestion { node_group: reason.node_group.clone(), changes })
}

fn change_to_launch(obstacle: LaunchObstacle, pod: &Pod) -> String {
    match obstacle {
        LaunchObstacle::ClosedZone { zone, why } => format!("wait until it can launch in {zone} again ({why})"),
        LaunchObstacle::BackedOff(why) => format!("wait for its backoff to end, or cure the cause ({why})"),
        LaunchObstacle::Unhealthy(why) => format!("repair the group ({why})"),
        LaunchObstacle::ClusterLimit(why) => format!("lift the cluster's limit ({why})"),
        LaunchObstacle::TemplateUnknown => "describe its nodes in --config".into(),
        LaunchObstacle::AtMax(max_size) if pod.is_simulated() || pod.shape.pod_group.is_some() => {
            format!("raise its maximum size from {max_size} by enough for all the pods that lack room")
        }
        LaunchObstacle::AtMax(max_size) => format!("raise its maximum size above {max_size}"),
    }
}

/// `None` where the obstacle has nothing to do with the group.
fn change_for(context: &PlanningContext, pod: PodId, node: NodeId, obstacle: &Obstacle) -> Option<String> {
    let label = |wanted: &Requirement| format!("{}={}", wanted.key, wanted.values.join(","));
    Some(match obstacle {
        Obstacle::Taint(taint) => format!("let the pod tolerate {taint}"),
        Obstacle::Misspelled { wanted: (key, value), actual: (actual_key, actual_value) } => {
            format!("let the pod select {actual_key}={actual_value}, since no group has {key}={value}")
        }
        Obstacle::SelectorVaries(wanted) => {
            format!("drop {} from the pod's nodeSelector, since its instance types differ in that", label(wanted))
        }
        Obstacle::Selector(wanted, Some(value)) => {
            format!("change the pod's nodeSelector from {} to {}={value}", label(wanted), wanted.key)
        }
        Obstacle::Selector(wanted, None) => {
            format!("drop {} from the pod's nodeSelector, or give its nodes that label", label(wanted))
        }
        Obstacle::NodeAffinity => "widen the pod's required node affinity to take in its nodes".into(),
        Obstacle::Feature(feature) => format!("give its nodes a kubelet that declares {feature}"),
        Obstacle::Request { resource, requested, available } => {
            let [from, to] = Resources::format_shortfall(resource, *requested, *available);
            if *available == 0 {
                format!("give its nodes free capacity for {from} {resource}")
            } else {
                format!("lower the pod's {resource} request from {from} to {to}")
            }
        }
        Obstacle::Filter(failure) => change_for_filter(context, pod, node, *failure)?,
    })
}

fn change_for_filter(context: &PlanningContext, id: PodId, node: NodeId, failure: FilterFailure) -> Option<String> {
    let pod = context.sim.pod(id);
    let shape = &pod.shape;
    let why = || context.sim.describe(id, node, failure).1;
    Some(match failure {
        FilterFailure::HostPort(index) => {
            format!("use another host port than {}, which a DaemonSet takes", shape.host_ports[index].port)
        }
        FilterFailure::SpreadKeyMissing(index) => {
            format!("give its nodes the label {}", shape.spread[index].topology_key)
        }
        FilterFailure::Skew(index) => {
            let key = &shape.spread[index].topology_key;
            format!("raise the pod's maxSkew over {key}, or make that constraint ScheduleAnyway")
        }
        FilterFailure::Affinity(index) => {
            let key = &shape.affinity[index].topology_key;
            format!("start the pod that it must share a {key} with, or make that affinity preferred")
        }
        FilterFailure::AntiAffinity(index) => {
            format!("make the pod's anti-affinity over {} preferred", shape.anti_affinity[index].topology_key)
        }
        FilterFailure::Repelled => "relax the anti-affinity of the pods that keep it away".into(),
        FilterFailure::VolumeLimit { new, free, .. } => {
            format!("mount at most {free} of the pod's {new} volumes, or use an instance type that attaches {new}")
        }
        FilterFailure::DriverMissing(_) | FilterFailure::ProvisionerMissing(_) | FilterFailure::InlineDriverMissing => {
            let drivers: BTreeSet<&str> = context.sim.all_drivers_needed(id).map(Str::as_str).collect();
            format!("run {} on its nodes", Vec::from_iter(drivers).join(" and "))
        }
        FilterFailure::NoLocalVolume(_) | FilterFailure::StorageCapacity(_) => {
            format!("ask for less storage, or give its nodes more ({})", why())
        }
        FilterFailure::Devices(DeviceFailure::AllocatedElsewhere { .. } | DeviceFailure::TooManyUsers { .. }) => {
            format!("give the pod a resource claim of its own ({})", why())
        }
        FilterFailure::Devices(DeviceFailure::TooFew { matching: 0, .. }) => {
            format!("correct the pod's selectors, or the devices that the group declares ({})", why())
        }
        FilterFailure::Devices(DeviceFailure::Selector(fault)) if fault.is_scheduler_error => {
            format!("correct the selector, or declare what it reads for the group's devices ({})", why())
        }
        FilterFailure::Devices(_) => format!("change the pod's resource claims ({})", why()),
        FilterFailure::ClassTopology(_) => format!("widen the class's allowedTopologies ({})", why()),
        FilterFailure::VolumeZone(_) => {
            format!("let it launch nodes where the pod's volume is{}", volume_zones(&context.snapshot, pod))
        }
        // These are obstacles of other kinds.
        FilterFailure::Taint | FilterFailure::NodeAffinity | FilterFailure::NodeFeature | FilterFailure::Resources => {
            return None;
        }
        FilterFailure::Fault
        | FilterFailure::Retired
        | FilterFailure::Cordoned
        | FilterFailure::InlineDisk(_)
        | FilterFailure::ClaimInUse(_)
        | FilterFailure::ClaimElsewhere(_) => return None,
    })
}

/// The values that the node affinity of the pod's bound volumes names, in brackets. Empty if there are none.
fn volume_zones(snapshot: &Snapshot, pod: &Pod) -> String {
    let volumes =
        pod.claim_keys().filter_map(|(key, _)| snapshot.volumes.get(snapshot.claims.get(&key)?.volume.as_ref()?));
    let mut zones: BTreeSet<&str> = BTreeSet::new();
    for affinity in volumes.filter_map(|volume| volume.affinity.as_ref()) {
        for requirement in affinity.0.iter().flat_map(|term| term.labels.in_requirements()) {
            zones.extend(requirement.values.iter().map(Str::as_str));
        }
    }
    if zones.is_empty() { String::new() } else { format!(" ({})", Vec::from_iter(zones).join(", ")) }
}
