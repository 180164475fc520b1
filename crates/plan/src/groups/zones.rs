//! Tells an impaired zone from an unhealthy group: several groups fail there, and some other zone is healthy.

use super::Group;
use crate::Options;
use crate::context::ExistingNode;
use bellows_model::Str;
use std::collections::BTreeMap;

/// One failing group may have a fault of its own, so it takes two to blame their zone.
const MIN_FAILING_GROUPS: usize = 2;

#[derive(Clone, Copy, Default)]
struct Readiness {
    nodes: usize,
    unready: usize,
}

#[derive(Default)]
struct ZoneHealth {
    readiness: Readiness,
    /// Groups of which most nodes in this zone are not ready.
    mostly_unready_groups: usize,
    /// Groups that have no other zone, and are backed off because their instances did not become nodes.
    launch_failing_groups: usize,
}

impl ZoneHealth {
    fn why_impaired(&self, options: &Options) -> Option<String> {
        let Readiness { nodes, unready } = self.readiness;
        if self.mostly_unready_groups >= MIN_FAILING_GROUPS && options.too_many_unready(unready, nodes) {
            Some(format!("{unready} of its {nodes} managed nodes are not ready"))
        } else if self.launch_failing_groups >= MIN_FAILING_GROUPS {
            Some(format!("new instances of {} groups did not come up there", self.launch_failing_groups))
        } else {
            None
        }
    }
}

/// Each impaired zone, with the evidence.
pub(crate) fn impaired_zones(groups: &[Group], nodes: &[ExistingNode], options: &Options) -> BTreeMap<Str, String> {
    let mut by_group_and_zone: Vec<BTreeMap<&Str, Readiness>> = vec![BTreeMap::new(); groups.len()];
    for existing in nodes.iter().filter(|existing| !existing.is_being_deleted()) {
        let Some(membership) = &existing.membership else { continue };
        let Some(zone) = existing.node.zone() else { continue };
        let readiness = by_group_and_zone[membership.group].entry(zone).or_default();
        readiness.nodes += 1;
        if existing.counts_as_unready() {
            readiness.unready += 1;
        }
    }

    let mut zones: BTreeMap<&Str, ZoneHealth> = BTreeMap::new();
    for (group, by_zone) in groups.iter().zip(&by_group_and_zone) {
        let is_failing_to_launch = group.probe_allowance.is_some() && group.scale_up_blocked.is_some();
        for name in &group.resolved.zones {
            let of_group = by_zone.get(name).copied().unwrap_or_default();
            let zone = zones.entry(name).or_default();
            zone.readiness.nodes += of_group.nodes;
            zone.readiness.unready += of_group.unready;
            if of_group.unready * 2 > of_group.nodes {
                zone.mostly_unready_groups += 1;
            }
            if is_failing_to_launch && group.resolved.zones.len() == 1 {
                zone.launch_failing_groups += 1;
            }
        }
    }

    let mut impaired = BTreeMap::new();
    for (&name, zone) in &zones {
        if let Some(evidence) = zone.why_impaired(options) {
            impaired.insert(name.clone(), evidence);
        }
    }
    // If every zone fails, the cause is not in any one of them.
    if impaired.len() < zones.len() { impaired } else { BTreeMap::new() }
}
