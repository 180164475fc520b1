//! Tells an impaired zone from unhealthy groups, by the nodes that are in it.
//!
//! Failed launches are no evidence: a used-up Spot pool or a bad image fails several groups of a healthy zone.

use super::GroupId;
use crate::Options;
use crate::context::ExistingNode;
use bellows_model::Str;
use std::collections::BTreeMap;

/// One unready group may have a fault of its own, so it takes two to blame their zone.
const MIN_UNREADY_GROUPS: usize = 2;

#[derive(Clone, Copy, Default)]
struct Readiness {
    nodes: usize,
    unready: usize,
}

/// A zone's nodes by group, with those of no group under `None`.
type ZoneNodes = BTreeMap<Option<GroupId>, Readiness>;

/// Each impaired zone, with the evidence.
pub(crate) fn impaired_zones(nodes: &[ExistingNode], options: &Options) -> BTreeMap<Str, String> {
    let mut zones: BTreeMap<&Str, ZoneNodes> = BTreeMap::new();
    // A node that is still starting has yet to show anything.
    for existing in nodes.iter().filter(|existing| existing.ready || existing.counts_as_unready()) {
        let Some(zone) = existing.node.zone() else { continue };
        let group = existing.membership.as_ref().map(|membership| membership.group);
        let readiness = zones.entry(zone).or_default().entry(group).or_default();
        readiness.nodes += 1;
        readiness.unready += usize::from(!existing.ready);
    }
    let mut impaired = BTreeMap::new();
    for (&name, zone) in &zones {
        if let Some(evidence) = why_impaired(zone, options) {
            impaired.insert(name.clone(), evidence);
        }
    }
    // If every zone fails, the cause is not in any one of them.
    if impaired.len() < zones.len() { impaired } else { BTreeMap::new() }
}

/// A single group that is mostly ready shows that the zone works.
fn why_impaired(zone: &ZoneNodes, options: &Options) -> Option<String> {
    let nodes: usize = zone.values().map(|group| group.nodes).sum();
    let unready: usize = zone.values().map(|group| group.unready).sum();
    let is_impaired = zone.keys().flatten().count() >= MIN_UNREADY_GROUPS
        && zone.values().all(|group| group.unready * 2 > group.nodes)
        && options.too_many_unready(unready, nodes);
    is_impaired.then(|| format!("{unready} of its {nodes} nodes are not ready, across all its groups"))
}
