//! The attach limit that the EBS CSI driver will report.

use crate::instance_type::InstanceType;

pub(super) const DRIVER: &str = "ebs.csi.aws.com";
pub(crate) const ZONE_KEY: &str = "topology.ebs.csi.aws.com/zone";

/// Families that are newer than the driver's own table as of its release 1.64. They get its default.
const UNKNOWN_TO_THE_DRIVER: [&str; 2] = ["i9g.", "r9g."];

/// The driver's formula. `at_boot` counts the EBS volumes that the machine starts with, the root included.
pub(super) fn attach_limit(machine: &InstanceType, at_boot: u32, interfaces: u32) -> Option<u32> {
    // The limit has already lost the slots of disks, GPUs and the first interface.
    let (limit, is_shared) = match machine.ebs_attachments {
        0 => return None,
        _ if machine.is_xen => (39, false),
        _ if UNKNOWN_TO_THE_DRIVER.iter().any(|family| machine.name.starts_with(family)) => (27, true),
        limit => (limit, machine.ebs_is_shared && !machine.name.contains(".metal-")),
    };
    let further_interfaces = if is_shared { interfaces.saturating_sub(1) } else { 0 };
    Some(limit.saturating_sub(at_boot).saturating_sub(further_interfaces).max(1))
}

/// The most pods with a volume each that fit, counting the interfaces that those pods need and the
/// spare one that the VPC CNI keeps.
pub(super) fn planned_limit(machine: &InstanceType, at_boot: u32) -> Option<u32> {
    let interfaces_for = |pods: u32| {
        (pods.div_ceil(machine.addresses_per_interface.saturating_sub(1).max(1)) + 1).min(machine.interfaces.max(1))
    };
    (1..=attach_limit(machine, at_boot, 1)?.min(1000))
        .rev()
        .find(|&pods| Some(pods) <= attach_limit(machine, at_boot, interfaces_for(pods)))
}
