//! The attach limit that the EBS CSI driver will report.

use crate::instance_type::InstanceType;

pub(super) const DRIVER: &str = "ebs.csi.aws.com";
pub(crate) const ZONE_KEY: &str = "topology.ebs.csi.aws.com/zone";

/// The families that the driver's own table, as of its release 1.64, gives more than its default.
const FAMILIES_ABOVE_DEFAULT: &str = include_str!("../../data/ebs-driver-families.txt");

/// The driver's limit for a type that its table lacks, and for all Xen instances.
const DEFAULT_LIMIT: u32 = 27;
const XEN_LIMIT: u32 = 39;
/// Bounds the search in `planned_limit`, whatever the API reports.
const MAX_LIMIT: u32 = 1000;

/// The driver's formula. `at_boot` counts the EBS volumes that the instance starts with, the root included.
pub(super) fn attach_limit(instance_type: &InstanceType, at_boot: u32, interfaces: u32) -> Option<u32> {
    // EC2's limit already excludes the slots of instance store disks, GPUs and the first network interface.
    let mut limit = instance_type.ebs_attachments;
    let mut is_shared = instance_type.ebs_is_shared && !instance_type.name.contains(".metal-");
    let family = instance_type.name.split('.').next();
    if limit == 0 {
        return None;
    } else if instance_type.is_xen {
        limit = XEN_LIMIT;
        is_shared = false;
    } else if !FAMILIES_ABOVE_DEFAULT.split_whitespace().any(|known| Some(known) == family) {
        limit = limit.min(DEFAULT_LIMIT);
        is_shared = true;
    }
    let further_interfaces = if is_shared { interfaces.saturating_sub(1) } else { 0 };
    Some(limit.saturating_sub(at_boot).saturating_sub(further_interfaces).max(1))
}

/// The most pods with a volume each that fit, counting the interfaces that those pods need and the
/// spare one that the VPC CNI keeps.
pub(super) fn planned_limit(instance_type: &InstanceType, at_boot: u32) -> Option<u32> {
    let interfaces_for = |pods: u32| {
        (pods.div_ceil(instance_type.addresses_per_interface.saturating_sub(1).max(1)) + 1)
            .min(instance_type.interfaces.max(1))
    };
    (1..=attach_limit(instance_type, at_boot, 1)?.min(MAX_LIMIT))
        .rev()
        .find(|&pods| Some(pods) <= attach_limit(instance_type, at_boot, interfaces_for(pods)))
}
