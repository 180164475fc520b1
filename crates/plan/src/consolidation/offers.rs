//! The nodes that consolidation may launch.

use super::state::NodeRequest;
use crate::Expander;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use crate::limits::ClusterTotals;
use crate::up::{ScaleUpLimits, TemplateId, group_priorities};
use bellows_fit::{FilterFailure, NodeId, PodId};
use bellows_model::{Node, Str, elapsed};

/// A launch counts as this much dearer than it is, so that no node is swapped for one of the same price.
const LAUNCH_SURCHARGE: f64 = 1.01;

/// A node that a group with a price would launch.
#[derive(Clone, Debug)]
pub(super) struct NodeOffer {
    pub group: GroupId,
    pub request: NodeRequest,
    /// One, or one for each zone where the cloud picks among several. A pod has to fit them all.
    pub templates: Vec<TemplateId>,
    pub price: f64,
    /// Whether the group may launch it now.
    pub is_available: bool,
}

impl NodeOffer {
    /// Adds it to the simulation. Where the cloud picks the zone, it has none of the labels that depend on that, so that
    /// no pod which needs a zone counts on it.
    pub fn build(&self, context: &mut PlanningContext) -> NodeId {
        let id = context.build_node(self.templates[0]);
        if self.templates.len() > 1 {
            let in_zone = |template: TemplateId| &context.template_nodes[template].node_spec.node.labels;
            let first = in_zone(self.templates[0]);
            let is_certain = |key: &Str| self.templates.iter().all(|&other| in_zone(other).get(key) == first.get(key));
            let mut node = Node::clone(context.sim.node(id));
            node.labels = node.labels.iter().filter(|(key, _)| is_certain(key)).cloned().collect();
            context.sim.replace_node(id, node);
        }
        id
    }

    /// A quick test, without the filters that depend on other pods.
    pub fn could_take(&self, pod: PodId, context: &mut PlanningContext) -> bool {
        if !context.template_nodes[self.templates[0]].free.covers(&context.sim.pod(pod).shape.requests) {
            return false;
        }
        let before = context.sim.checkpoint();
        let node = self.build(context);
        // The pod that it replaces is still on its node at this point, and may hold its claim.
        let fits = matches!(context.sim.run_node_filters(pod, node), Ok(()) | Err(FilterFailure::ClaimInUse(_)));
        context.sim.rollback(before);
        fits
    }

    /// What launching it weighs against the gains of the nodes that it replaces.
    pub fn cost(&self) -> f64 {
        self.price * LAUNCH_SURCHARGE
    }
}

#[derive(Debug)]
pub(super) struct Offers {
    /// The cheapest first.
    pub all: Vec<NodeOffer>,
    /// By group, as the priority expander sees it. All `None` without that expander.
    pub priorities: Vec<Option<i64>>,
    /// By group: how many nodes one search may launch. Old nodes go only afterwards, so they make no room.
    pub launches_by_group: Vec<u32>,
    pub total_launches: u32,
}

impl Offers {
    pub fn new(context: &PlanningContext) -> Self {
        let limits = ScaleUpLimits::new(context);
        let launches_by_group: Vec<u32> =
            GroupId::all(context.groups.len()).map(|group| launch_allowance(context, &limits, group)).collect();
        let mut all = Vec::new();
        for (id, group) in GroupId::all(context.groups.len()).zip(&context.groups) {
            let Some(price) = group.spec.price_per_hour else { continue };
            if group.is_proposed() || group.has_unknown_capacity() {
                continue;
            }
            let templates = context.templates_of(id);
            let zones_in_an_offer = if group.spans_zones() { templates.len() } else { 1 };
            for templates in templates.chunks(zones_in_an_offer) {
                let zone = context.template_nodes[templates[0]].zone.clone().filter(|_| !group.spans_zones());
                let is_refused = |&template: &TemplateId| limits.refusal(context, template).is_some();
                all.push(NodeOffer {
                    group: id,
                    request: NodeRequest { group: group.spec.name.clone(), zone },
                    templates: templates.to_vec(),
                    price,
                    is_available: launches_by_group[id] > 0 && !templates.iter().any(is_refused),
                });
            }
        }
        all.sort_by(|a, b| a.price.total_cmp(&b.price));

        let mut priorities = vec![None; context.groups.len()];
        if context.options.expanders.contains(&Expander::Priority) {
            // Scale-up has warned of whatever is wrong with the ConfigMap.
            priorities = group_priorities(context, &mut Vec::new());
        }
        let total_launches = ClusterTotals::for_scale_up(context).nodes_to_spare(&context.options);
        Self { all, priorities, launches_by_group, total_launches }
    }

    pub fn available(&self) -> impl Iterator<Item = &NodeOffer> {
        self.all.iter().filter(|offer| offer.is_available)
    }

    pub fn find(&self, request: &NodeRequest) -> Option<&NodeOffer> {
        self.all.iter().find(|offer| offer.request == *request)
    }
}

/// A group that has just run out of capacity may do so again. So it gets no node for `--consolidate-after`, and then
/// one for each search, for as long as its backoff is remembered.
fn launch_allowance(context: &PlanningContext, limits: &ScaleUpLimits, id: GroupId) -> u32 {
    let group = &context.groups[id];
    let below_max = group.spec.effective_max_size().saturating_sub(limits.group_size(id));
    let after_backoff = match context.consolidation.last_backed_off.get(&group.spec.name) {
        Some(&at) if elapsed(at, context.now) < context.options.consolidation.quiet_time => 0,
        Some(_) => 1,
        None => u32::MAX,
    };
    below_max.min(after_backoff).min(group.probe_allowance.unwrap_or(u32::MAX))
}
