//! The smallest change that would get a pod a node. For each group, whatever refuses the pod is eased and the
//! filters run again, so a remedy names every obstacle and not only the first.

use crate::Diagnostics;
use crate::context::PlanningContext;
use bellows_fit::{FilterFailure, NodeId, PodId, PodOrigin};
use bellows_model::{Pod, Reason, Resources, Str, Toleration, UnschedulableReason};
use serde::Serialize;
use std::sync::Arc;

/// A pod has only so many rules. This bounds the search all the same.
const MAX_STEPS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_group: Option<Str>,
    /// All of them are needed.
    pub changes: Vec<String>,
}

/// A change and how drastic it is. Raising a limit is 1, and moving data is 6.
type Step = (f64, String);

impl Diagnostics {
    /// `reasons` are the plan's for this pod.
    pub fn remedy(&mut self, pod: &Arc<Pod>, reasons: &[Reason]) -> Option<Suggestion> {
        let mut best: Option<(f64, Suggestion)> = None;
        for template_node in 0..self.context.template_nodes.len() {
            let group = &self.context.groups[self.context.template_nodes[template_node].group];
            let Some(reason) = reasons.iter().find(|it| it.node_group.as_ref() == Some(&group.spec.name)) else {
                continue;
            };
            let limit = limit(&self.context, template_node, reason);
            let Some(mut steps) = steps_to_fit(&mut self.context, template_node, pod) else { continue };
            steps.extend(limit);
            let weight: f64 = steps.iter().map(|step| step.0).sum();
            if !steps.is_empty() && best.as_ref().is_none_or(|best| weight < best.0) {
                let changes = steps.into_iter().map(|step| step.1).collect();
                best = Some((weight, Suggestion { node_group: reason.node_group.clone(), changes }));
            }
        }
        best.map(|best| best.1)
    }
}

/// What keeps the group from growing, even for a pod that fits.
fn limit(context: &PlanningContext, template_node: usize, reason: &Reason) -> Option<Step> {
    let template_node = &context.template_nodes[template_node];
    let group = &context.groups[template_node.group];
    let (code, why) =
        group.scale_up_blocked.as_ref().map_or((reason.code, &reason.message), |(code, why)| (*code, why));
    if let Some((zone, why)) = template_node.zone.as_ref().and_then(|zone| group.spec.closed_zones.get_key_value(zone))
    {
        return Some((7.0, format!("wait until it can launch in {zone} again ({why})")));
    }
    Some(match code {
        UnschedulableReason::GroupBackedOff => (1.5, format!("wait for its backoff to end, or cure the cause ({why})")),
        UnschedulableReason::GroupUnhealthy => (3.0, format!("repair the group ({why})")),
        UnschedulableReason::ClusterLimit => (1.2, format!("lift the cluster's limit ({why})")),
        UnschedulableReason::TemplateUnknown => (2.0, "describe its nodes in --config".into()),
        _ if code == UnschedulableReason::GroupAtMax || group.spec.target_size >= group.spec.max_size => {
            (1.0, format!("raise its maximum size above {}", group.spec.max_size))
        }
        _ => return None,
    })
}

fn steps_to_fit(context: &mut PlanningContext, template_node: usize, pod: &Arc<Pod>) -> Option<Vec<Step>> {
    let (mut steps, mut pod) = (Vec::new(), pod.clone());
    for _ in 0..MAX_STEPS {
        let id = context.sim.prepare(&pod, PodOrigin::Pending);
        let before = context.sim.checkpoint();
        let node = context.template_nodes[template_node].build(&mut context.sim);
        let step =
            context.sim.check(id, node).err().map(|misfit| ease(context, id, node, misfit, Arc::make_mut(&mut pod)));
        context.sim.rollback(before);
        match step {
            Some(step) => steps.push(step?),
            None => return Some(steps),
        }
    }
    None
}

/// Changes `pod` so that this misfit is gone. `None` where nothing about this group would help.
fn ease(context: &PlanningContext, id: PodId, node: NodeId, misfit: FilterFailure, pod: &mut Pod) -> Option<Step> {
    let (host, shape) = (context.sim.node(node), Arc::make_mut(&mut pod.shape));
    let why = context.sim.describe(id, node, misfit).1;
    let storage = match misfit {
        FilterFailure::Taint => {
            let taint = shape.node_rules.untolerated(host)?.clone();
            let toleration = Toleration {
                key: Some(taint.key.clone()),
                value: Some(taint.value.clone()),
                effect: Some(taint.effect),
            };
            shape.node_rules.tolerations.push(toleration);
            return Some((2.5, format!("let the pod tolerate {taint}")));
        }
        FilterFailure::NodeAffinity => {
            let Some(index) = shape.node_rules.selector.0.iter().position(|it| !it.matches(&host.labels)) else {
                shape.node_rules.affinity = None;
                return Some((3.0, "widen the pod's required node affinity to take in its nodes".into()));
            };
            let wanted = shape.node_rules.selector.0.remove(index);
            let label = format!("{}={}", wanted.key, wanted.values.join(","));
            return Some(match host.labels.get(&wanted.key) {
                Some(value) => (2.8, format!("change the pod's nodeSelector from {label} to {}={value}", wanted.key)),
                None => (3.0, format!("drop {label} from the pod's nodeSelector, or give its nodes that label")),
            });
        }
        FilterFailure::Resources => {
            let free = context.sim.free(node);
            let (name, wanted) = shape.requests.iter().find(|(name, wanted)| *wanted > free.get(name))?;
            let (name, room) = (name.to_owned(), free.get(name).max(0));
            shape.requests.set(&name, room);
            let [from, to] = [wanted, room].map(|amount| Resources::format_amount(&name, amount));
            return Some(match room {
                0 => (6.0, format!("give its nodes room for {from} {name}")),
                _ => (
                    5.0 - 3.5 * room as f64 / wanted as f64,
                    format!("lower the pod's {name} request from {from} to {to}"),
                ),
            });
        }
        FilterFailure::HostPort(index) => {
            let port = shape.host_ports.remove(index).port;
            return Some((2.5, format!("use another host port than {port}, which a DaemonSet takes")));
        }
        FilterFailure::SpreadKeyMissing(index) => {
            return Some((2.5, format!("give its nodes the label {}", shape.spread.remove(index).topology_key)));
        }
        FilterFailure::Skew(index) => {
            let key = shape.spread.remove(index).topology_key;
            return Some((3.0, format!("raise the pod's maxSkew over {key}, or make that constraint ScheduleAnyway")));
        }
        FilterFailure::Affinity(index) => {
            let key = shape.affinity.remove(index).topology_key;
            return Some((
                3.0,
                format!("start the pod that it must share a {key} with, or make that affinity preferred"),
            ));
        }
        FilterFailure::AntiAffinity(index) => {
            let key = shape.anti_affinity.remove(index).topology_key;
            return Some((3.0, format!("make the pod's anti-affinity over {key} preferred")));
        }
        FilterFailure::Repelled => {
            pod.labels = Default::default();
            return Some((3.5, "relax the anti-affinity of the pods that keep it away".into()));
        }
        FilterFailure::VolumeLimit { new, free, .. } => {
            (3.0, format!("mount at most {free} of the pod's {new} volumes, or use machines that attach {new}"))
        }
        FilterFailure::DriverMissing(_) | FilterFailure::ProvisionerMissing(_) => {
            let drivers: std::collections::BTreeSet<&str> = context.sim.drivers_needed(id).map(Str::as_str).collect();
            (3.0, format!("run {} on its nodes", Vec::from_iter(drivers).join(" and ")))
        }
        FilterFailure::NoLocalVolume(_) | FilterFailure::StorageCapacity(_) => {
            (4.0, format!("ask for less storage, or give its nodes more ({why})"))
        }
        FilterFailure::ClassTopology(_) => (4.0, format!("widen the class's allowedTopologies ({why})")),
        FilterFailure::VolumeZone(_) => {
            (6.0, format!("let it launch nodes where the pod's volume is{}", volume_zones(context, pod)))
        }
        FilterFailure::Fault
        | FilterFailure::Retired
        | FilterFailure::Cordoned
        | FilterFailure::InlineDisk(_)
        | FilterFailure::ClaimInUse(_)
        | FilterFailure::ClaimElsewhere(_) => return None,
    };
    let shape = Arc::make_mut(&mut pod.shape);
    shape.ephemeral_volumes.clear();
    shape.inline_disks.clear();
    pod.claims = Box::default();
    Some(storage)
}

fn volume_zones(context: &PlanningContext, pod: &Pod) -> String {
    let snapshot = &context.snapshot;
    let volumes =
        pod.claim_keys().filter_map(|(key, _)| snapshot.volumes.get(snapshot.claims.get(&key)?.volume.as_ref()?));
    let terms = volumes.flat_map(|volume| volume.affinity.iter().flat_map(|affinity| &affinity.0));
    let values = terms.flat_map(|term| term.labels.in_requirements()).flat_map(|it| &it.values);
    let places: std::collections::BTreeSet<&str> = values.map(Str::as_str).collect();
    if places.is_empty() { String::new() } else { format!(" ({})", Vec::from_iter(places).join(", ")) }
}
