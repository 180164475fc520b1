//! Warns of what a packing had to assume about nodes that do not exist yet.

use super::equivalence::spreads_over_zones;
use super::state::PackingState;
use bellows_model::Warning;
use std::collections::BTreeSet;

pub(super) fn assumptions(state: &PackingState) -> BTreeSet<Warning> {
    let context = state.context();
    let mut warnings = BTreeSet::new();
    for node in context.future_nodes.upcoming.iter().chain(state.planned()) {
        let template = &context.template_nodes[node.template];
        let group = &context.groups[template.group];
        let name = &group.spec.name;
        if group.has_unknown_capacity() {
            warnings.insert(Warning::UnknownNodeSize { group: name.clone() });
        }
        for pod in context.sim.placed_on(node.id) {
            let Some(pod_group) = state.problem().pod_group_of(pod) else { continue };
            if context.sim.node_spec(node.id).csi.is_none()
                && let Some(driver) = context.sim.all_drivers_needed(pod).next()
            {
                warnings.insert(Warning::UnknownCsiDrivers { group: name.clone(), driver: driver.clone() });
            }
            if pod_group.is_zone_sensitive_in(template.group) {
                let zone = template.zone.clone().unwrap_or_default();
                warnings.insert(Warning::SpeculativeZone { group: name.clone(), zone });
            } else if group.spans_zones() && spreads_over_zones(&pod_group.shape) {
                warnings.insert(Warning::AssumedZoneSpread { group: name.clone() });
            }
        }
    }
    warnings
}
