//! What Bellows needs to know about an EC2 instance type, from the API or from the built-in table.

use crate::clients::{AwsError, Clients};
use crate::size::unsigned;
use aws_sdk_ec2::types::{AttachmentLimitType, Filter, InstanceTypeHypervisor, InstanceTypeInfo};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InstanceType {
    pub name: String,
    pub arch: String,
    pub vcpus: u32,
    pub memory_mib: u32,
    pub is_xen: bool,
    /// The most network interfaces on the default network card, which is the only card that the VPC CNI uses.
    pub interfaces: u32,
    pub addresses_per_interface: u32,
    /// The most EBS volumes that can be attached. Zero if it is unknown.
    pub ebs_attachments: u32,
    /// Whether network interfaces count against that limit.
    pub ebs_is_shared: bool,
    pub gpu_maker: String,
    pub gpus: u32,
    pub neuron_devices: u32,
    pub neuron_cores: u32,
    /// The number of instance store disks.
    pub disks: u32,
    /// The size of one disk in decimal gigabytes, as EC2 counts them.
    pub disk_gb: u32,
}

impl InstanceType {
    pub fn built_in(name: &str) -> Option<Self> {
        static TABLE: LazyLock<BTreeMap<String, InstanceType>> = LazyLock::new(|| {
            let rows = csv::Reader::from_reader(&include_bytes!("../data/instance-types.csv")[..]).into_deserialize();
            rows.flatten().map(|row: InstanceType| (row.name.clone(), row)).collect()
        });
        TABLE.get(name).cloned()
    }

    fn from_api(info: &InstanceTypeInfo) -> Option<Self> {
        let network = info.network_info();
        let default_card = network.and_then(|network| {
            network.network_cards().iter().find(|card| card.network_card_index == network.default_network_card_index)
        });
        let gpu = info.gpu_info().and_then(|gpus| gpus.gpus().first());
        let neuron = info.neuron_info().and_then(|neuron| neuron.neuron_devices().first());
        let disks = info.instance_storage_info().map_or(&[][..], |storage| storage.disks());
        let is_arm = info.processor_info()?.supported_architectures().first()?.as_str().starts_with("arm64");
        Some(Self {
            name: info.instance_type()?.as_str().into(),
            arch: if is_arm { "arm64" } else { "amd64" }.into(),
            vcpus: unsigned(info.v_cpu_info()?.default_v_cpus),
            memory_mib: info.memory_info()?.size_in_mib?.try_into().ok()?,
            is_xen: info.hypervisor == Some(InstanceTypeHypervisor::Xen),
            interfaces: unsigned(
                default_card
                    .and_then(|card| card.maximum_network_interfaces)
                    .or(network.and_then(|network| network.maximum_network_interfaces)),
            ),
            addresses_per_interface: unsigned(network.and_then(|network| network.ipv4_addresses_per_interface)),
            ebs_attachments: unsigned(info.ebs_info().and_then(|ebs| ebs.maximum_ebs_attachments)),
            ebs_is_shared: info
                .ebs_info()
                .is_some_and(|ebs| ebs.attachment_limit_type != Some(AttachmentLimitType::Dedicated)),
            gpu_maker: gpu.and_then(|gpu| gpu.manufacturer()).unwrap_or_default().into(),
            // A fraction of a GPU has a count of zero.
            gpus: gpu.map_or(0, |gpu| unsigned(gpu.count).max(unsigned(gpu.logical_gpu_count))),
            neuron_devices: neuron.map_or(0, |neuron| unsigned(neuron.count)),
            neuron_cores: neuron.map_or(0, |neuron| {
                unsigned(neuron.count).saturating_mul(unsigned(neuron.core_info().and_then(|core| core.count)))
            }),
            disks: disks.iter().map(|disk| unsigned(disk.count)).fold(0, u32::saturating_add),
            disk_gb: disks.iter().filter_map(|disk| disk.size_in_gb?.try_into().ok()).min().unwrap_or(0),
        })
    }
}

/// Describes the types in `names`, or every type in the region if that is `None`.
pub(crate) async fn describe(clients: &Clients, names: Option<&[String]>) -> Result<Vec<InstanceType>, AwsError> {
    // In a list of names, one unknown type would fail the whole call. A filter leaves it out.
    let filters =
        names.map(|names| vec![Filter::builder().name("instance-type").set_values(Some(names.into())).build()]);
    let pages = clients
        .ec2
        .describe_instance_types()
        .set_filters(filters)
        .max_results(100)
        .into_paginator()
        .items()
        .send()
        .try_collect();
    const ACTION: &str = "ec2:DescribeInstanceTypes";
    // The whole region takes many pages, and no inventory waits for it.
    let described =
        if names.is_some() { clients.look_up(ACTION, pages).await } else { clients.call(ACTION, pages).await };
    Ok(described?.iter().filter_map(InstanceType::from_api).collect())
}

/// The text of the built-in table, generated from DescribeInstanceTypes.
pub async fn instance_table(clients: &Clients) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut types = describe(clients, None).await.map_err(|error| error.to_string())?;
    types.sort_by(|a, b| a.name.cmp(&b.name));
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in &types {
        writer.serialize(row)?;
    }
    Ok(writer.into_inner()?)
}
