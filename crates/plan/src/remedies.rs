//! The smallest change that would get a pod a node. For each group, whatever refuses the pod is eased and the
//! filters run again, so a remedy names every obstacle and not only the first.

use crate::Hindsight;
use crate::stage::Stage;
use bellows_fit::{Arrival, Misfit, NodeId, PodId};
use bellows_model::{Pod, PodCode, Reason, Resources, Str, Toleration};
use serde::Serialize;
use std::sync::Arc;

/// A pod has only so many rules. This bounds the search all the same.
const MAX_STEPS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remedy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_group: Option<Str>,
    /// All of them are needed.
    pub changes: Vec<String>,
}

/// A change and how drastic it is. Raising a limit is 1, and moving data is 6.
type Step = (f64, String);

impl Hindsight {
    /// `reasons` are the plan's for this pod.
    pub fn remedy(&mut self, pod: &Arc<Pod>, reasons: &[Reason]) -> Option<Remedy> {
        let mut best: Option<(f64, Remedy)> = None;
        for blueprint in 0..self.stage.blueprints.len() {
            let group = &self.stage.groups[self.stage.blueprints[blueprint].group];
            let Some(reason) = reasons.iter().find(|it| it.node_group.as_ref() == Some(&group.spec.name)) else {
                continue;
            };
            let limit = limit(&self.stage, blueprint, reason);
            let Some(mut steps) = steps_to_fit(&mut self.stage, blueprint, pod) else { continue };
            steps.extend(limit);
            let weight: f64 = steps.iter().map(|step| step.0).sum();
            if !steps.is_empty() && best.as_ref().is_none_or(|best| weight < best.0) {
                let changes = steps.into_iter().map(|step| step.1).collect();
                best = Some((weight, Remedy { node_group: reason.node_group.clone(), changes }));
            }
        }
        best.map(|best| best.1)
    }
}

/// What keeps the group from growing, even for a pod that fits.
fn limit(stage: &Stage, blueprint: usize, reason: &Reason) -> Option<Step> {
    let blueprint = &stage.blueprints[blueprint];
    let group = &stage.groups[blueprint.group];
    let (code, why) = group.barred.as_ref().map_or((reason.code, &reason.message), |(code, why)| (*code, why));
    if let Some((zone, why)) = blueprint.zone.as_ref().and_then(|zone| group.spec.closed_zones.get_key_value(zone)) {
        return Some((7.0, format!("wait until it can launch in {zone} again ({why})")));
    }
    Some(match code {
        PodCode::GroupBackedOff => (1.5, format!("wait for its backoff to end, or cure the cause ({why})")),
        PodCode::GroupUnhealthy => (3.0, format!("repair the group ({why})")),
        PodCode::ClusterLimit => (1.2, format!("lift the cluster's limit ({why})")),
        PodCode::TemplateUnknown => (2.0, "describe its nodes in --config".into()),
        _ if code == PodCode::GroupAtMax || group.spec.target_size >= group.spec.max_size => {
            (1.0, format!("raise its maximum size above {}", group.spec.max_size))
        }
        _ => return None,
    })
}

fn steps_to_fit(stage: &mut Stage, blueprint: usize, pod: &Arc<Pod>) -> Option<Vec<Step>> {
    let (mut steps, mut pod) = (Vec::new(), pod.clone());
    for _ in 0..MAX_STEPS {
        let id = stage.sim.prepare(&pod, Arrival::Pending);
        let before = stage.sim.checkpoint();
        let node = stage.blueprints[blueprint].build(&mut stage.sim);
        let step = stage.sim.check(id, node).err().map(|misfit| ease(stage, id, node, misfit, Arc::make_mut(&mut pod)));
        stage.sim.rollback(before);
        match step {
            Some(step) => steps.push(step?),
            None => return Some(steps),
        }
    }
    None
}

/// Changes `pod` so that this misfit is gone. `None` where nothing about this group would help.
fn ease(stage: &Stage, id: PodId, node: NodeId, misfit: Misfit, pod: &mut Pod) -> Option<Step> {
    let (host, shape) = (stage.sim.node(node), Arc::make_mut(&mut pod.shape));
    let why = stage.sim.describe(id, node, misfit).1;
    let storage = match misfit {
        Misfit::Taint => {
            let taint = shape.node_rules.untolerated(host)?.clone();
            let toleration = Toleration {
                key: Some(taint.key.clone()),
                value: Some(taint.value.clone()),
                effect: Some(taint.effect),
            };
            shape.node_rules.tolerations.push(toleration);
            return Some((2.5, format!("let the pod tolerate {taint}")));
        }
        Misfit::NodeAffinity => {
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
        Misfit::Resources => {
            let free = stage.sim.free(node);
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
        Misfit::HostPort(index) => {
            let port = shape.host_ports.remove(index).port;
            return Some((2.5, format!("use another host port than {port}, which a DaemonSet takes")));
        }
        Misfit::SpreadKeyMissing(index) => {
            return Some((2.5, format!("give its nodes the label {}", shape.spread.remove(index).topology_key)));
        }
        Misfit::Skew(index) => {
            let key = shape.spread.remove(index).topology_key;
            return Some((3.0, format!("raise the pod's maxSkew over {key}, or make that constraint ScheduleAnyway")));
        }
        Misfit::Affinity(index) => {
            let key = shape.affinity.remove(index).topology_key;
            return Some((
                3.0,
                format!("start the pod that it must share a {key} with, or make that affinity preferred"),
            ));
        }
        Misfit::AntiAffinity(index) => {
            let key = shape.anti_affinity.remove(index).topology_key;
            return Some((3.0, format!("make the pod's anti-affinity over {key} preferred")));
        }
        Misfit::Repelled => {
            pod.labels = Default::default();
            return Some((3.5, "relax the anti-affinity of the pods that keep it away".into()));
        }
        Misfit::VolumeLimit { new, free, .. } => {
            (3.0, format!("mount at most {free} of the pod's {new} volumes, or use machines that attach {new}"))
        }
        Misfit::DriverMissing(_) | Misfit::ProvisionerMissing(_) => {
            let drivers: std::collections::BTreeSet<&str> = stage.sim.drivers_needed(id).map(Str::as_str).collect();
            (3.0, format!("run {} on its nodes", Vec::from_iter(drivers).join(" and ")))
        }
        Misfit::NoLocalVolume(_) | Misfit::StorageCapacity(_) => {
            (4.0, format!("ask for less storage, or give its nodes more ({why})"))
        }
        Misfit::ClassTopology(_) => (4.0, format!("widen the class's allowedTopologies ({why})")),
        Misfit::VolumeZone(_) => {
            (6.0, format!("let it launch nodes where the pod's volume is{}", volume_zones(stage, pod)))
        }
        Misfit::Fault
        | Misfit::Retired
        | Misfit::Cordoned
        | Misfit::InlineDisk(_)
        | Misfit::ClaimInUse(_)
        | Misfit::ClaimElsewhere(_) => return None,
    };
    let shape = Arc::make_mut(&mut pod.shape);
    shape.ephemeral_volumes.clear();
    shape.inline_disks.clear();
    pod.claims = Box::default();
    Some(storage)
}

fn volume_zones(stage: &Stage, pod: &Pod) -> String {
    let snapshot = &stage.snapshot;
    let volumes =
        pod.claim_keys().filter_map(|(key, _)| snapshot.volumes.get(snapshot.claims.get(&key)?.volume.as_ref()?));
    let terms = volumes.flat_map(|volume| volume.affinity.iter().flat_map(|affinity| &affinity.0));
    let values = terms.flat_map(|term| term.labels.enumerations()).flat_map(|it| &it.values);
    let places: std::collections::BTreeSet<&str> = values.map(Str::as_str).collect();
    if places.is_empty() { String::new() } else { format!(" ({})", Vec::from_iter(places).join(", ")) }
}
