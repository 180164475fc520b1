//! Tells an impaired zone from a sick group: several groups fail there, and some other zone is well.

use super::{Group, RuleContext, is_ready};
use bellows_model::Str;
use std::collections::BTreeMap;

#[derive(Default)]
struct Zone {
    nodes: usize,
    unready: usize,
    /// Groups of which most nodes here are not ready.
    ailing_groups: usize,
    /// Groups that are only here, and are backed off since their machines did not come up.
    barren_groups: usize,
}

/// Each with the evidence.
pub(crate) fn impaired_zones(groups: &[Group], rules: RuleContext) -> BTreeMap<Str, String> {
    let mut zones: BTreeMap<&Str, Zone> = BTreeMap::new();
    for group in groups {
        for name in &group.resolved.zones {
            let here = || group.members.iter().filter(|node| node.zone() == Some(name));
            let unready = here()
                .filter(|node| !is_ready(node, rules.options) && !rules.of(&group.spec).is_within_startup_time(node))
                .count();
            let (zone, nodes) = (zones.entry(name).or_default(), here().count());
            (zone.nodes, zone.unready) = (zone.nodes + nodes, zone.unready + unready);
            zone.ailing_groups += usize::from(unready * 2 > nodes);
            zone.barren_groups += usize::from(
                group.probe_allowance.is_some() && group.scale_up_blocked.is_some() && group.resolved.zones.len() == 1,
            );
        }
    }
    let evidence = |zone: &Zone| match zone {
        Zone { ailing_groups: 2.., nodes, unready, .. } if rules.options.too_many_unready(*unready, *nodes) => {
            Some(format!("{unready} of its {nodes} managed nodes are not ready"))
        }
        Zone { barren_groups: count @ 2.., .. } => {
            Some(format!("new machines of {count} groups did not come up there"))
        }
        _ => None,
    };
    let impaired: BTreeMap<Str, String> =
        zones.iter().filter_map(|(&name, zone)| Some((name.clone(), evidence(zone)?))).collect();
    if impaired.len() < zones.len() { impaired } else { BTreeMap::new() }
}
