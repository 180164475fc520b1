//! A new node's capacity and allocatable resources, computed by the same rules as the EKS images use.

use super::Variant;
use crate::launch::System;
use aws_sdk_eks::types::Nodegroup;
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
/// The kubelet's default for `maxPods`.
pub(super) const KUBELET_MAX_PODS: i64 = 110;
/// The root volume of the EKS images for Linux. It is assumed when nothing gives a size.
const USUAL_DISK_GIB: i32 = 20;

pub(super) struct NodeResources {
    pub capacity: Resources,
    pub allocatable: Resources,
}

impl Variant {
    pub(super) fn resources(&self, managed: Option<&Nodegroup>) -> NodeResources {
        let instance_type = &self.instance_type;
        let vcpus = i64::from(self.launch.vcpus.unwrap_or(instance_type.vcpus));
        // The hypervisor and the kernel take about 7.5%, and on Graviton 64 MiB more.
        let graviton_mib = if instance_type.arch == "arm64" { 64 } else { 0 };
        let memory = (i64::from(instance_type.memory_mib) - graviton_mib) * 925 / 1000;
        // The VPC CNI gives pods all but one address of each interface, and two more pods use the host network.
        let addresses = i64::from(instance_type.addresses_per_interface) - 1;
        let pods_by_network = if instance_type.interfaces > 0 {
            i64::from(instance_type.interfaces).saturating_mul(addresses) + 2
        } else {
            KUBELET_MAX_PODS
        };
        let pods = match (self.launch.bootstrap.max_pods, self.image.system) {
            (Some(given), _) => given.into(),
            (None, System::Windows(_)) => KUBELET_MAX_PODS,
            // EKS caps `maxPods` in a managed node group.
            (None, _) if managed.is_some() => pods_by_network.min(if vcpus < 30 { 110 } else { 250 }),
            (None, _) => pods_by_network,
        };
        let disk = self.disk_bytes(managed);

        let mut capacity: Resources =
            [(CPU, vcpus * 1000), (MEMORY, memory * MIB), (PODS, pods), (EPHEMERAL_STORAGE, disk)]
                .into_iter()
                .collect();
        let gpu = match instance_type.gpu_maker.to_ascii_lowercase().as_str() {
            "amd" => "amd.com/gpu",
            "habana" => "habana.ai/gaudi",
            _ => "nvidia.com/gpu",
        };
        capacity.set(gpu, instance_type.gpus.into());
        capacity.set("aws.amazon.com/neuron", instance_type.neuron_devices.into());
        capacity.set("aws.amazon.com/neuroncore", instance_type.neuron_cores.into());
        capacity.set("vpc.amazonaws.com/efa", self.launch.efa_interfaces as i64);
        if matches!(self.image.system, System::Windows(_)) {
            capacity.set("vpc.amazonaws.com/PrivateIPv4Address", addresses.max(0));
        }

        // kube-reserved is 255 MiB plus 11 MiB a pod, and the eviction threshold is 100 MiB. Amazon Linux counts the pods
        // that the network allows, even where `maxPods` is set.
        let reserved_for =
            if self.image.system == System::Linux && instance_type.interfaces > 0 { pods_by_network } else { pods };
        let reserved_mib = (255 + reserved_for.saturating_mul(11) + 100).min(memory);
        let mut allocatable = capacity.clone();
        allocatable.cpu -= reserved_millicores(vcpus);
        allocatable.memory -= reserved_mib * MIB;
        // kube-reserved is 1 GiB, and the eviction threshold is 10%.
        allocatable.ephemeral_storage = (disk - GIB - disk / 10).max(0);
        NodeResources { capacity, allocatable }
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

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(vcpus: i64) -> i64 {
    let cores_past = |first: i64, most: i64| (vcpus - first).clamp(0, most);
    cores_past(0, 1) * 60 + cores_past(1, 1) * 10 + cores_past(2, 2) * 5 + cores_past(4, i64::from(u32::MAX)) * 25 / 10
}
