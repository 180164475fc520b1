//! A new node's capacity and allocatable resources, computed by the same rules as its image uses.

use super::Variant;
use crate::launch::System;
use crate::user_data::{KUBELET_MAX_PODS, Network, Threshold};
use aws_sdk_eks::types::Nodegroup;
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
/// The root volume of the EKS images for Linux. It is assumed when nothing gives a size.
const USUAL_DISK_GIB: i32 = 20;
/// The kubelet's default hard eviction thresholds, which the EKS images keep.
const MEMORY_EVICTION: Threshold = Threshold::Bytes(100 * MIB);
const DISK_EVICTION: Threshold = Threshold::Percent(10.0);
const NEURON: &str = "aws.amazon.com/neuron";

pub(super) struct NodeResources {
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The most that a real node's allocatable could be.
    pub max_allocatable: Resources,
}

impl Variant {
    pub(super) fn resources(&self, managed: Option<&Nodegroup>) -> NodeResources {
        let capacity = self.capacity(managed);
        let image_reserved = self.reserved_by_image(&capacity);
        let allocatable = self.allocatable(&capacity, &image_reserved);

        // No node has more than the nominal memory, and images differ in how much of it they reserve.
        let nominal = Resources::from_iter(capacity.iter().chain([(MEMORY, self.nominal_mib() * MIB)]));
        let mut max_allocatable = self.allocatable(&nominal, &Resources::default());
        let is_reservation_known = self.image.is_from_eks == Some(true) && self.launch.bootstrap.unread.is_empty();
        if is_reservation_known {
            max_allocatable.cpu = allocatable.cpu;
            max_allocatable.ephemeral_storage = allocatable.ephemeral_storage;
        }
        NodeResources { capacity, allocatable, max_allocatable }
    }

    fn nominal_mib(&self) -> i64 {
        self.instance_type.memory_mib.into()
    }

    fn capacity(&self, managed: Option<&Nodegroup>) -> Resources {
        let instance_type = &self.instance_type;
        let vcpus = i64::from(self.launch.vcpus.unwrap_or(instance_type.vcpus));
        let mut capacity = Resources::from_iter([
            (CPU, vcpus * 1000),
            (MEMORY, usable_mib(self.nominal_mib()) * MIB),
            (PODS, self.max_pods(vcpus, managed.is_some())),
            (EPHEMERAL_STORAGE, self.disk_bytes(managed)),
            (NEURON, instance_type.neuron_devices.into()),
            ("aws.amazon.com/neuroncore", instance_type.neuron_cores.into()),
            ("vpc.amazonaws.com/efa", self.launch.efa_interfaces as i64),
        ]);
        if let Some(resource) = accelerator_resource(&instance_type.gpu_maker) {
            capacity.set(resource, capacity.get(resource).max(instance_type.gpus.into()));
        }
        if matches!(self.image.system, System::Windows(_)) {
            let addresses = instance_type.addresses_per_interface.saturating_sub(1);
            capacity.set("vpc.amazonaws.com/PrivateIPv4Address", addresses.into());
        }
        capacity
    }

    /// An image of unknown name is taken to be EKS's. Any other leaves the kubelet's defaults in force.
    fn follows_eks_rules(&self) -> bool {
        self.image.is_from_eks != Some(false) || self.launch.bootstrap.is_for_eks_image
    }

    /// The `maxPods` that the image works out from the instance type's network interfaces, if it does.
    fn pods_by_network(&self) -> Option<i64> {
        let network = Network {
            interfaces: self.instance_type.interfaces.into(),
            addresses_per_interface: self.instance_type.addresses_per_interface.into(),
        };
        if network.interfaces == 0 || !self.follows_eks_rules() || matches!(self.image.system, System::Windows(_)) {
            return None;
        }
        let expression = self.launch.bootstrap.max_pods_expression.as_ref();
        Some(expression.and_then(|expression| expression.max_pods(network)).unwrap_or(network.max_pods()))
    }

    fn max_pods(&self, vcpus: i64, is_managed: bool) -> i64 {
        match (self.launch.bootstrap.max_pods, self.pods_by_network()) {
            (Some(given), _) => given.into(),
            (None, None) => KUBELET_MAX_PODS.into(),
            // EKS caps `maxPods` in a managed node group.
            (None, Some(pods)) if is_managed => pods.min(if vcpus < 30 { 110 } else { 250 }),
            (None, Some(pods)) => pods,
        }
    }

    /// The `kubeReserved` that the image sets.
    fn reserved_by_image(&self, capacity: &Resources) -> Resources {
        if !self.follows_eks_rules() {
            return Resources::default();
        }
        // Amazon Linux counts the pods that the network allows, even where `maxPods` is set.
        let pods = self.pods_by_network().filter(|_| self.image.system == System::Linux).unwrap_or(capacity.pods);
        let memory = pods.saturating_mul(11).saturating_add(255).saturating_mul(MIB);
        Resources::from_iter([
            (CPU, reserved_millicores(capacity.cpu / 1000)),
            (MEMORY, memory),
            (EPHEMERAL_STORAGE, GIB),
        ])
    }

    fn allocatable(&self, capacity: &Resources, image_reserved: &Resources) -> Resources {
        let bootstrap = &self.launch.bootstrap;
        let mut allocatable = capacity.clone();
        for (name, eviction) in [
            (CPU, Threshold::Bytes(0)),
            (MEMORY, bootstrap.memory_eviction.unwrap_or(MEMORY_EVICTION)),
            (EPHEMERAL_STORAGE, bootstrap.disk_eviction.unwrap_or(DISK_EVICTION)),
        ] {
            let total = capacity.get(name);
            let withheld = [
                bootstrap.kube_reserved.get(name).copied().unwrap_or(image_reserved.get(name)),
                bootstrap.system_reserved.get(name).copied().unwrap_or(0),
                eviction.of(total),
            ];
            allocatable.set(name, withheld.into_iter().fold(total, i64::saturating_sub).max(0));
        }
        allocatable
    }

    fn disk_bytes(&self, managed: Option<&Nodegroup>) -> i64 {
        if self.launch.bootstrap.raids_disks && self.instance_type.disks > 0 {
            return i64::from(self.instance_type.disks.saturating_mul(self.instance_type.disk_gb)) * 1_000_000_000;
        }
        let device = self.data_device();
        let size = |mappings: &crate::launch::Mappings| mappings.get(device).copied().flatten();
        let gibibytes = size(&self.launch.mappings)
            .or(managed.and_then(|managed| managed.disk_size))
            .or(size(&self.image.mappings));
        i64::from(gibibytes.unwrap_or(USUAL_DISK_GIB)) * GIB
    }

    fn root_device(&self) -> &str {
        let usual = if matches!(self.image.system, System::Windows(_)) { "/dev/sda1" } else { "/dev/xvda" };
        self.image.root_device.as_deref().unwrap_or(usual)
    }

    /// Where the kubelet keeps its files.
    fn data_device(&self) -> &str {
        if self.image.system == System::Bottlerocket { "/dev/xvdb" } else { self.root_device() }
    }

    pub(super) fn volumes_at_boot(&self) -> u32 {
        let mapped = self.launch.mappings.keys().chain(self.image.mappings.keys()).map(String::as_str);
        mapped.chain([self.root_device(), self.data_device()]).collect::<std::collections::BTreeSet<_>>().len() as u32
    }
}

/// What the hypervisor and the kernel leave. It is fitted to the measurements that docs/aws.md cites, and errs low.
fn usable_mib(nominal: i64) -> i64 {
    (nominal * 955 / 1000 - (40 + nominal / 16).min(300)).max(0)
}

/// The resource under which a device plugin offers what EC2 lists as GPUs of this maker.
fn accelerator_resource(maker: &str) -> Option<&'static str> {
    match maker.to_ascii_lowercase().as_str() {
        "nvidia" => Some("nvidia.com/gpu"),
        "amd" => Some("amd.com/gpu"),
        "habana" => Some("habana.ai/gaudi"),
        "annapurna" | "amazon-web-services" => Some(NEURON),
        _ => None,
    }
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(vcpus: i64) -> i64 {
    let cores_past = |first: i64, most: i64| (vcpus - first).clamp(0, most);
    cores_past(0, 1) * 60 + cores_past(1, 1) * 10 + cores_past(2, 2) * 5 + cores_past(4, i64::from(u32::MAX)) * 25 / 10
}
