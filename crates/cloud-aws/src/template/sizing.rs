//! What a machine has, and what the kubelet leaves of it, by the EKS images' own rules.

use super::Variant;
use crate::launch::System;
use aws_sdk_eks::types::Nodegroup;
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const KUBELET_MAX_PODS: i64 = 110;
/// The disk of the EKS images for Linux, for when nothing tells.
const USUAL_DISK_GIB: i32 = 20;

impl Variant {
    /// Capacity and allocatable.
    pub(super) fn resources(&self, managed: Option<&Nodegroup>) -> (Resources, Resources) {
        let machine = &self.machine;
        let vcpus = i64::from(self.launch.vcpus.unwrap_or(machine.vcpus));
        // The hypervisor and the kernel take about 7.5%, and on Graviton 64 MiB more.
        let memory = (i64::from(machine.memory_mib) - if machine.arch == "arm64" { 64 } else { 0 }) * 925 / 1000;
        let addresses = i64::from(machine.addresses_per_interface) - 1;
        let by_network = if machine.interfaces > 0 {
            i64::from(machine.interfaces).saturating_mul(addresses) + 2
        } else {
            KUBELET_MAX_PODS
        };
        let pods = match (self.launch.bootstrap.max_pods, self.image.system) {
            (Some(given), _) => given.into(),
            (None, System::Windows(_)) => KUBELET_MAX_PODS,
            (None, _) if managed.is_some() => by_network.min(if vcpus < 30 { 110 } else { 250 }),
            (None, _) => by_network,
        };
        let disk = self.disk_bytes(managed);

        let mut capacity: Resources =
            [(CPU, vcpus * 1000), (MEMORY, memory * MIB), (PODS, pods), (EPHEMERAL_STORAGE, disk)]
                .into_iter()
                .collect();
        let gpu = match machine.gpu_maker.to_ascii_lowercase().as_str() {
            "amd" => "amd.com/gpu",
            "habana" => "habana.ai/gaudi",
            _ => "nvidia.com/gpu",
        };
        capacity.set(gpu, machine.gpus.into());
        capacity.set("aws.amazon.com/neuron", machine.neuron_devices.into());
        capacity.set("aws.amazon.com/neuroncore", machine.neuron_cores.into());
        capacity.set("vpc.amazonaws.com/efa", self.launch.efa_interfaces as i64);
        if matches!(self.image.system, System::Windows(_)) {
            capacity.set("vpc.amazonaws.com/PrivateIPv4Address", addresses.max(0));
        }

        let reserved_for = if self.image.system == System::Linux && machine.interfaces > 0 { by_network } else { pods };
        let reserved_mib = (255 + reserved_for.saturating_mul(11) + 100).min(memory);
        let mut allocatable = capacity.clone();
        allocatable.cpu -= reserved_millicores(vcpus);
        allocatable.memory -= reserved_mib * MIB;
        allocatable.ephemeral_storage = (disk - GIB - disk / 10).max(0);
        (capacity, allocatable)
    }

    fn disk_bytes(&self, managed: Option<&Nodegroup>) -> i64 {
        if self.launch.bootstrap.raids_disks && self.machine.disks > 0 {
            return i64::from(self.machine.disks.saturating_mul(self.machine.disk_gb)) * 1_000_000_000;
        }
        let device = self.data_device();
        let size = |mappings: &crate::launch::Mappings| mappings.get(device).copied().flatten();
        let gibibytes =
            size(&self.launch.mappings).or(managed.and_then(|it| it.disk_size)).or(size(&self.image.mappings));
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
