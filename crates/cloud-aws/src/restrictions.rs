//! The settings and states of an Auto Scaling group that limit what Bellows may do with it.

use crate::size::Size;
use aws_sdk_autoscaling::types::AutoScalingGroup;

fn is_suspended(group: &AutoScalingGroup, process: &str) -> bool {
    group.suspended_processes().iter().any(|suspended| suspended.process_name() == Some(process))
}

/// Whether AWS may terminate the group's instances to even out its zones.
pub(crate) fn rebalances_zones(group: &AutoScalingGroup) -> bool {
    group.availability_zones().len() > 1 && !is_suspended(group, "AZRebalance")
}

/// Why Bellows may not change the group at all.
fn unsupported_reason(group: &AutoScalingGroup) -> Option<String> {
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let overrides = mixed.map(|mixed| mixed.overrides()).unwrap_or_default();
    let is_weighted = overrides.iter().any(|entry| entry.weighted_capacity().is_some_and(|weight| weight != "1"));
    if is_weighted || group.desired_capacity_type().is_some_and(|unit| unit != "units") {
        return Some("its capacity is counted in weights, vCPUs or memory, not in instances".into());
    }
    if let Some(principal) = group.operator().and_then(|operator| operator.principal()) {
        return Some(format!("only {principal} may change it"));
    }
    // A group has a status only while it is being deleted.
    group.status().map(|status| format!("its status is {status}"))
}

pub(crate) fn why_no_scale_up(group: &AutoScalingGroup) -> Option<String> {
    if let Some(reason) = unsupported_reason(group) {
        Some(reason)
    } else if is_suspended(group, "Launch") {
        Some("its Launch process is suspended".into())
    } else {
        None
    }
}

pub(crate) fn why_no_scale_down(group: &AutoScalingGroup, size: &Size) -> Option<String> {
    if let Some(reason) = unsupported_reason(group) {
        Some(reason)
    } else if is_suspended(group, "Terminate") {
        Some("its Terminate process is suspended".into())
    } else if size.active_count() > size.desired {
        Some("AWS is replacing or removing instances of its group".into())
    } else {
        None
    }
}
