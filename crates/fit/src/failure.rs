//! Why a pod does not fit a node, as a value and in words.

use crate::claims::VolumeNeeds;
use crate::{DeviceFailure, NodeId, PodId, Simulation};
use bellows_model::quantity::format_bytes;
use bellows_model::text::count;
use bellows_model::{Resources, UnschedulableReason};

/// The first filter that refuses a pod on a node. Numbers index the pod's rules or claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterFailure {
    /// No node can take it: see [`Simulation::pre_filter`].
    Fault,
    /// The node has been removed from the simulation.
    Retired,
    Cordoned,
    Taint,
    NodeAffinity,
    /// The node does not declare a feature that the pod requires.
    NodeFeature,
    HostPort(usize),
    Resources,
    InlineDisk(usize),
    /// The node lacks the driver of a volume in the pod's own spec.
    InlineDriverMissing,
    ClaimInUse(usize),
    /// The node lacks the driver of a bound claim's volume.
    DriverMissing(usize),
    VolumeZone(usize),
    /// An unbound claim is already tied to another node.
    ClaimElsewhere(usize),
    NoLocalVolume(usize),
    /// The node lacks the driver of an unbound claim's class.
    ProvisionerMissing(usize),
    ClassTopology(usize),
    StorageCapacity(usize),
    VolumeLimit {
        driver_index: usize,
        new: usize,
        free: usize,
    },
    Devices(DeviceFailure),
    SpreadKeyMissing(usize),
    Skew(usize),
    Affinity(usize),
    AntiAffinity(usize),
    /// The anti-affinity of a pod that is already placed.
    Repelled,
}

impl FilterFailure {
    pub fn is_about_devices(self) -> bool {
        matches!(self, Self::Devices(_))
    }
}

impl Simulation {
    /// The code and message for what [`Simulation::check`] just returned.
    /// A message names no claim that is the pod's alone, so that equivalent pods can share it.
    pub fn describe(&self, pod: PodId, node: NodeId, failure: FilterFailure) -> (UnschedulableReason, String) {
        let prepared = &self.prepared[pod.index()];
        let shape = &prepared.pod.shape;
        let spec = self.node_spec(node);
        let the_node = if self.snapshot.nodes.contains_key(&spec.node.name) { "the node" } else { "a new node" };
        let no_volumes = VolumeNeeds::default();
        if let Some(fault) = prepared.fault() {
            return (fault.code, fault.message.clone());
        }
        let needs = self.needs(pod).unwrap_or(&no_volumes);
        let claim = |index: usize| {
            let claim = &needs.unbound[index];
            format!("a {} claim of class {}", format_bytes(claim.spec.size), claim.class.name)
        };
        let missing = |driver: &str| {
            (UnschedulableReason::CsiDriverMissing, format!("the node does not run the CSI driver {driver}"))
        };
        match failure {
            FilterFailure::Fault | FilterFailure::Retired => {
                (UnschedulableReason::NodeAffinity, "the node is gone".into())
            }
            FilterFailure::Cordoned => (UnschedulableReason::Taint, "the node is cordoned".into()),
            FilterFailure::Taint => {
                let taint = shape.node_rules.untolerated(&spec.node).map(ToString::to_string).unwrap_or_default();
                (UnschedulableReason::Taint, format!("the pod does not tolerate the taint {taint}"))
            }
            FilterFailure::NodeAffinity => {
                let node = spec.not_selected_by(&shape.node_rules).unwrap_or_else(|| spec.node.clone());
                let message = match shape.node_rules.selector.0.iter().find(|wanted| !wanted.matches(&node.labels)) {
                    Some(wanted) => format!("the pod selects {}={}", wanted.key, wanted.values.join(",")),
                    None => "the node does not match the pod's node affinity".into(),
                };
                (UnschedulableReason::NodeAffinity, message)
            }
            FilterFailure::NodeFeature => {
                let feature = shape.node_rules.undeclared_feature(&spec.node).map_or("", |feature| feature);
                (UnschedulableReason::NodeAffinity, format!("the node does not declare the feature {feature}"))
            }
            FilterFailure::InlineDriverMissing => {
                missing(self.missing_inline_driver(shape, node).map_or("", |driver| driver))
            }
            FilterFailure::HostPort(index) => {
                let port = &shape.host_ports[index];
                (UnschedulableReason::HostPort, format!("host port {}/{} is taken", port.port, port.protocol))
            }
            FilterFailure::Resources => {
                (UnschedulableReason::InsufficientResources, shortfall(&shape.requests, self.free(node), the_node))
            }
            FilterFailure::InlineDisk(index) => (
                UnschedulableReason::ClaimInUse,
                format!("another pod there uses disk {}", shape.inline_disks[index].id.handle),
            ),
            FilterFailure::ClaimInUse(index) => {
                let claim = &needs.single_pod_claims[index];
                (UnschedulableReason::ClaimInUse, format!("claim {claim} is ReadWriteOncePod and another pod uses it"))
            }
            FilterFailure::DriverMissing(index) => {
                missing(needs.bound[index].volume.disk.as_ref().map_or("", |disk| &disk.driver))
            }
            FilterFailure::ProvisionerMissing(index) => missing(&needs.unbound[index].driver),
            FilterFailure::VolumeZone(_) => {
                let place = spec.node.zone().map_or("the node".into(), |zone| format!("a node in {zone}"));
                (UnschedulableReason::VolumeZone, format!("the pod's volume cannot be reached from {place}"))
            }
            FilterFailure::ClaimElsewhere(index) => {
                (UnschedulableReason::VolumeZone, format!("{} is tied to another node", claim(index)))
            }
            FilterFailure::NoLocalVolume(index) => {
                (UnschedulableReason::NoLocalVolume, format!("no free volume suits {}", claim(index)))
            }
            FilterFailure::ClassTopology(index) => {
                let class = &needs.unbound[index].class.name;
                (
                    UnschedulableReason::VolumeZone,
                    format!("the node is outside the allowed topologies of class {class}"),
                )
            }
            FilterFailure::StorageCapacity(index) => {
                (UnschedulableReason::StorageCapacity, format!("the driver has no free capacity for {}", claim(index)))
            }
            FilterFailure::VolumeLimit { driver_index, new, free } => {
                let driver = spec.csi.as_ref().map_or("", |csi| &csi.drivers[driver_index].name);
                (
                    UnschedulableReason::VolumeLimit,
                    format!("needs {} of {driver}, {the_node} has {free}", count(new, "attachment")),
                )
            }
            FilterFailure::Devices(failure) => match self.device_needs(pod) {
                Some(needs) => self.devices.describe(needs, failure, the_node),
                None => (UnschedulableReason::NoDevice, "its devices cannot be allocated".into()),
            },
            FilterFailure::SpreadKeyMissing(index) => {
                let key = &shape.spread[index].topology_key;
                (
                    UnschedulableReason::TopologySpread,
                    format!("the node lacks the label {key}, over which the pod spreads"),
                )
            }
            FilterFailure::Skew(index) => {
                let rule = &shape.spread[index];
                (
                    UnschedulableReason::TopologySpread,
                    format!("the skew over {} would exceed {}", rule.topology_key, rule.max_skew),
                )
            }
            FilterFailure::Affinity(index) => {
                let key = &shape.affinity[index].topology_key;
                (UnschedulableReason::PodAffinity, format!("no pod that it must be near shares the node's {key}"))
            }
            FilterFailure::AntiAffinity(index) => {
                let key = &shape.anti_affinity[index].topology_key;
                (UnschedulableReason::PodAffinity, format!("a pod that it must avoid shares the node's {key}"))
            }
            FilterFailure::Repelled => {
                (UnschedulableReason::PodAffinity, "another pod's anti-affinity keeps it away".into())
            }
        }
    }
}

/// Each resource that is short, with both amounts.
fn shortfall(requests: &Resources, free: &Resources, the_node: &str) -> String {
    let describe = |(name, wanted): (&str, i64)| {
        let [wanted, available] = Resources::format_shortfall(name, wanted, free.get(name).max(0));
        format!("needs {wanted} {name}, {the_node} has {available}")
    };
    requests.iter().filter(|(name, wanted)| *wanted > free.get(name)).map(describe).collect::<Vec<_>>().join("; ")
}
