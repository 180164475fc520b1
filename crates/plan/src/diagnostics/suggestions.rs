//! The smallest change that would get a pending pod a node.
//!
//! For each group, the constraint that refuses the pod is relaxed and the filters run again until the pod fits, so a
//! suggestion names every obstacle and not only the first.

use crate::Diagnostics;
use crate::context::PlanningContext;
use crate::groups::TemplateNodeInfo;
use bellows_fit::{FilterFailure, NodeId, NodeSpec, PodId, PodOrigin};
use bellows_model::{Node, Pod, PodShape, Reason, Resources, Snapshot, Str, Toleration, UnschedulableReason};
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Each change removes one of the pod's constraints, so the search ends by itself. This guards against one that does not.
const MAX_CHANGES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_group: Option<Str>,
    /// All of them are needed.
    pub changes: Vec<String>,
}

struct Change {
    /// How drastic it is. The figures only rank changes: raising a limit is 1, editing the pod about 3, moving data 6,
    /// and waiting for a zone to recover 7.
    effort: f64,
    text: String,
}

impl Change {
    fn new(effort: f64, text: impl Into<String>) -> Self {
        Self { effort, text: text.into() }
    }
}

impl Diagnostics {
    /// The suggestion that takes the least effort. `reasons` are the plan's for this pod.
    pub fn remedy(&mut self, pod: &Arc<Pod>, reasons: &[Reason]) -> Option<Suggestion> {
        let mut best = None;
        let mut least_effort = f64::INFINITY;
        for index in 0..self.context.template_nodes.len() {
            let template = &self.context.template_nodes[index];
            let group = &self.context.groups[template.group].spec.name;
            let Some(reason) = reasons.iter().find(|reason| reason.node_group.as_ref() == Some(group)) else {
                continue;
            };
            let to_scale_up = change_to_scale_up(&self.context, template, reason);
            let Some(mut changes) = changes_to_fit(&mut self.context, index, pod) else { continue };
            changes.extend(to_scale_up);
            let effort: f64 = changes.iter().map(|change| change.effort).sum();
            if !changes.is_empty() && effort < least_effort {
                least_effort = effort;
                let changes = changes.into_iter().map(|change| change.text).collect();
                best = Some(Suggestion { node_group: reason.node_group.clone(), changes });
            }
        }
        best
    }
}

/// What the group needs before it may scale up, even for a pod that fits.
fn change_to_scale_up(context: &PlanningContext, template: &TemplateNodeInfo, reason: &Reason) -> Option<Change> {
    let group = &context.groups[template.group];
    if let Some(zone) = &template.zone
        && let Some(why) = group.spec.closed_zones.get(zone)
    {
        return Some(Change::new(7.0, format!("wait until it can launch in {zone} again ({why})")));
    }
    let (code, why) = match &group.scale_up_blocked {
        Some((code, why)) => (*code, why),
        None => (reason.code, &reason.message),
    };
    let is_at_max = code == UnschedulableReason::GroupAtMax || group.spec.target_size >= group.spec.max_size;
    Some(match code {
        UnschedulableReason::GroupBackedOff => {
            Change::new(1.5, format!("wait for its backoff to end, or cure the cause ({why})"))
        }
        UnschedulableReason::GroupUnhealthy => Change::new(3.0, format!("repair the group ({why})")),
        UnschedulableReason::ClusterLimit => Change::new(1.2, format!("lift the cluster's limit ({why})")),
        UnschedulableReason::TemplateUnknown => Change::new(2.0, "describe its nodes in --config"),
        _ if is_at_max => Change::new(1.0, format!("raise its maximum size above {}", group.spec.max_size)),
        _ => return None,
    })
}

/// What the pod needs to fit a new node of the template node at this index. `None` if nothing would make it fit.
fn changes_to_fit(context: &mut PlanningContext, template_index: usize, pod: &Arc<Pod>) -> Option<Vec<Change>> {
    let mut changes = Vec::new();
    let mut pod = pod.clone();
    for _ in 0..MAX_CHANGES {
        let id = context.sim.prepare(&pod, PodOrigin::Pending);
        let checkpoint = context.sim.checkpoint();
        let node = context.template_nodes[template_index].build(&mut context.sim);
        let Err(failure) = context.sim.check(id, node) else {
            context.sim.rollback(checkpoint);
            return Some(changes);
        };
        let change = relax_constraint(context, id, node, failure, Arc::make_mut(&mut pod));
        context.sim.rollback(checkpoint);
        changes.push(change?);
    }
    None
}

/// Edits `pod`, a copy of the simulation's pod `id`, so that it no longer fails in this way. `None` where the failure
/// has nothing to do with the group.
fn relax_constraint(
    context: &PlanningContext,
    id: PodId,
    node: NodeId,
    failure: FilterFailure,
    pod: &mut Pod,
) -> Option<Change> {
    let shape = Arc::make_mut(&mut pod.shape);
    Some(match failure {
        FilterFailure::Taint => {
            let taint = shape.node_rules.untolerated(context.sim.node(node))?.clone();
            let toleration = Toleration {
                key: Some(taint.key.clone()),
                value: Some(taint.value.clone()),
                effect: Some(taint.effect),
            };
            shape.node_rules.tolerations.push(toleration);
            Change::new(2.5, format!("let the pod tolerate {taint}"))
        }
        FilterFailure::NodeAffinity => {
            let spec = context.sim.node_spec(node);
            relax_node_affinity(shape, spec.not_selected_by(&shape.node_rules)?.as_ref(), spec)
        }
        FilterFailure::NodeFeature => {
            let feature = shape.node_rules.undeclared_feature(context.sim.node(node))?.clone();
            shape.node_rules.required_features.retain(|required| *required != feature);
            Change::new(4.0, format!("give its nodes a kubelet that declares {feature}"))
        }
        FilterFailure::Resources => lower_request(shape, context.sim.free(node))?,
        FilterFailure::HostPort(index) => {
            let port = shape.host_ports.remove(index).port;
            Change::new(2.5, format!("use another host port than {port}, which a DaemonSet takes"))
        }
        FilterFailure::SpreadKeyMissing(index) => {
            Change::new(2.5, format!("give its nodes the label {}", shape.spread.remove(index).topology_key))
        }
        FilterFailure::Skew(index) => {
            let key = shape.spread.remove(index).topology_key;
            Change::new(3.0, format!("raise the pod's maxSkew over {key}, or make that constraint ScheduleAnyway"))
        }
        FilterFailure::Affinity(index) => {
            let key = shape.affinity.remove(index).topology_key;
            Change::new(3.0, format!("start the pod that it must share a {key} with, or make that affinity preferred"))
        }
        FilterFailure::AntiAffinity(index) => {
            let key = shape.anti_affinity.remove(index).topology_key;
            Change::new(3.0, format!("make the pod's anti-affinity over {key} preferred"))
        }
        FilterFailure::Repelled => {
            // Without labels, the pod is not what the other pods' anti-affinity selects.
            pod.labels = Default::default();
            Change::new(3.5, "relax the anti-affinity of the pods that keep it away")
        }
        FilterFailure::VolumeLimit { new, free, .. } => {
            remove_volumes(pod);
            Change::new(
                3.0,
                format!("mount at most {free} of the pod's {new} volumes, or use an instance type that attaches {new}"),
            )
        }
        FilterFailure::DriverMissing(_) | FilterFailure::ProvisionerMissing(_) | FilterFailure::InlineDriverMissing => {
            let drivers: BTreeSet<&str> = context.sim.all_drivers_needed(id).map(Str::as_str).collect();
            remove_volumes(pod);
            Change::new(3.0, format!("run {} on its nodes", Vec::from_iter(drivers).join(" and ")))
        }
        FilterFailure::NoLocalVolume(_) | FilterFailure::StorageCapacity(_) => {
            let (_, why) = context.sim.describe(id, node, failure);
            remove_volumes(pod);
            Change::new(4.0, format!("ask for less storage, or give its nodes more ({why})"))
        }
        FilterFailure::ClassTopology(_) => {
            let (_, why) = context.sim.describe(id, node, failure);
            remove_volumes(pod);
            Change::new(4.0, format!("widen the class's allowedTopologies ({why})"))
        }
        FilterFailure::VolumeZone(_) => {
            let zones = volume_zones(&context.snapshot, pod);
            remove_volumes(pod);
            Change::new(6.0, format!("let it launch nodes where the pod's volume is{zones}"))
        }
        FilterFailure::Fault
        | FilterFailure::Retired
        | FilterFailure::Cordoned
        | FilterFailure::InlineDisk(_)
        | FilterFailure::ClaimInUse(_)
        | FilterFailure::ClaimElsewhere(_) => return None,
    })
}

/// Drops the first nodeSelector entry that the node fails, or else the required node affinity.
fn relax_node_affinity(shape: &mut PodShape, node: &Node, spec: &NodeSpec) -> Change {
    let selector = &mut shape.node_rules.selector.0;
    let Some(index) = selector.iter().position(|requirement| !requirement.matches(&node.labels)) else {
        shape.node_rules.affinity = None;
        return Change::new(3.0, "widen the pod's required node affinity to take in its nodes");
    };
    let wanted = selector.remove(index);
    let label = format!("{}={}", wanted.key, wanted.values.join(","));
    if spec.label_variants.iter().any(|variant| variant.get(&wanted.key).is_some()) {
        return Change::new(
            2.6,
            format!("drop {label} from the pod's nodeSelector, since its instance types differ in that"),
        );
    }
    match node.labels.get(&wanted.key) {
        Some(value) => {
            Change::new(2.8, format!("change the pod's nodeSelector from {label} to {}={value}", wanted.key))
        }
        None => Change::new(3.0, format!("drop {label} from the pod's nodeSelector, or give its nodes that label")),
    }
}

/// Lowers the first request that is too large to what is free.
fn lower_request(shape: &mut PodShape, free: &Resources) -> Option<Change> {
    let (resource, requested) = shape.requests.iter().find(|(resource, requested)| *requested > free.get(resource))?;
    let resource = resource.to_owned();
    let available = free.get(&resource).max(0);
    shape.requests.set(&resource, available);
    let from = Resources::format_amount(&resource, requested);
    if available == 0 {
        return Some(Change::new(6.0, format!("give its nodes free capacity for {from} {resource}")));
    }
    let to = Resources::format_amount(&resource, available);
    // From 1.5 for a slight cut to 5 for a cut to almost nothing.
    let effort = 5.0 - 3.5 * available as f64 / requested as f64;
    Some(Change::new(effort, format!("lower the pod's {resource} request from {from} to {to}")))
}

/// One change is suggested for storage. After it the search goes on as if the pod had no volumes.
fn remove_volumes(pod: &mut Pod) {
    let shape = Arc::make_mut(&mut pod.shape);
    shape.ephemeral_volumes.clear();
    shape.inline_disks.clear();
    shape.inline_drivers.clear();
    pod.claims = Box::default();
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
