//! Attribute-based instance selection. Auto Scaling and EC2 each have their own types for it.

use crate::instance_type::InstanceType;
use crate::size::unsigned;
use aws_sdk_ec2::types as ec2;

/// Copies every field into EC2's request type. Both sources name their fields alike.
macro_rules! to_request {
    ($from:expr) => {{
        let from = $from;
        macro_rules! range {
            ($field:ident, $to:ident) => {
                from.$field.as_ref().map(|range| ec2::$to::builder().set_min(range.min).set_max(range.max).build())
            };
        }
        macro_rules! names {
            ($field:ident) => {
                from.$field.as_ref().map(|names| names.iter().map(|name| name.as_str().into()).collect())
            };
        }
        let baseline = from.baseline_performance_factors().and_then(|factors| factors.cpu()).map(|cpu| {
            let families = cpu.references().iter().map(|reference| reference.instance_family.clone());
            let references = families
                .map(|family| ec2::PerformanceFactorReferenceRequest::builder().set_instance_family(family).build());
            let cpu = ec2::CpuPerformanceFactorRequest::builder().set_references(Some(references.collect())).build();
            ec2::BaselinePerformanceFactorsRequest::builder().cpu(cpu).build()
        });
        ec2::InstanceRequirementsRequest::builder()
            .set_v_cpu_count(range!(v_cpu_count, VCpuCountRangeRequest))
            .set_memory_mib(range!(memory_mib, MemoryMiBRequest))
            .set_memory_gib_per_v_cpu(range!(memory_gib_per_v_cpu, MemoryGiBPerVCpuRequest))
            .set_network_interface_count(range!(network_interface_count, NetworkInterfaceCountRequest))
            .set_total_local_storage_gb(range!(total_local_storage_gb, TotalLocalStorageGbRequest))
            .set_baseline_ebs_bandwidth_mbps(range!(baseline_ebs_bandwidth_mbps, BaselineEbsBandwidthMbpsRequest))
            .set_accelerator_count(range!(accelerator_count, AcceleratorCountRequest))
            .set_accelerator_total_memory_mib(range!(accelerator_total_memory_mib, AcceleratorTotalMemoryMiBRequest))
            .set_network_bandwidth_gbps(range!(network_bandwidth_gbps, NetworkBandwidthGbpsRequest))
            .set_cpu_manufacturers(names!(cpu_manufacturers))
            .set_instance_generations(names!(instance_generations))
            .set_local_storage_types(names!(local_storage_types))
            .set_accelerator_types(names!(accelerator_types))
            .set_accelerator_manufacturers(names!(accelerator_manufacturers))
            .set_accelerator_names(names!(accelerator_names))
            .set_allowed_instance_types(names!(allowed_instance_types))
            .set_excluded_instance_types(names!(excluded_instance_types))
            .set_bare_metal(from.bare_metal().map(|value| value.as_str().into()))
            .set_burstable_performance(from.burstable_performance().map(|value| value.as_str().into()))
            .set_local_storage(from.local_storage().map(|value| value.as_str().into()))
            .set_require_hibernate_support(from.require_hibernate_support)
            .set_spot_max_price_percentage_over_lowest_price(from.spot_max_price_percentage_over_lowest_price)
            .set_max_spot_price_as_percentage_of_optimal_on_demand_price(
                from.max_spot_price_as_percentage_of_optimal_on_demand_price,
            )
            .set_on_demand_max_price_percentage_over_lowest_price(from.on_demand_max_price_percentage_over_lowest_price)
            .set_baseline_performance_factors(baseline)
    }};
}

pub(crate) fn of_override(from: &aws_sdk_autoscaling::types::InstanceRequirements) -> ec2::InstanceRequirementsRequest {
    to_request!(from).build()
}

pub(crate) fn of_launch_template(from: &ec2::InstanceRequirements) -> ec2::InstanceRequirementsRequest {
    to_request!(from).set_require_encryption_in_transit(from.require_encryption_in_transit).build()
}

/// The smallest instance type that the requirements allow. It is used when EC2 cannot be asked which types match.
pub(crate) fn smallest_allowed(wanted: &ec2::InstanceRequirementsRequest, arch: &str) -> InstanceType {
    let is_gpu = wanted.accelerator_types() == [ec2::AcceleratorType::Gpu];
    InstanceType {
        arch: arch.into(),
        vcpus: unsigned(wanted.v_cpu_count().and_then(|range| range.min)).max(1),
        memory_mib: unsigned(wanted.memory_mib().and_then(|range| range.min)).max(1024),
        gpus: if is_gpu { unsigned(wanted.accelerator_count().and_then(|range| range.min)) } else { 0 },
        gpu_maker: wanted.accelerator_manufacturers().first().map_or("nvidia", |maker| maker.as_str()).into(),
        ..Default::default()
    }
}
