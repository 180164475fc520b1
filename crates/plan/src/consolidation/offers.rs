//! The nodes that consolidation may launch.

use super::state::NodeRequest;
use crate::Expander;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use crate::limits::ClusterTotals;
use crate::steps::{NodeOffer, StepSimulator};
use crate::up::{ScaleUpLimits, TemplateId, group_priorities};
use bellows_fit::NodeId;
use bellows_model::elapsed;

/// A launch counts as this much dearer than it is, so that no node is swapped for one of the same price.
const LAUNCH_SURCHARGE: f64 = 1.01;

impl NodeOffer {
    /// What launching it weighs against the gains of the nodes that it replaces.
    pub(super) fn cost(&self) -> f64 {
        self.price * LAUNCH_SURCHARGE
    }
}

#[derive(Debug)]
pub(super) struct Offers {
    /// The cheapest first.
    pub all: Vec<NodeOffer>,
    /// The first template of each that may not be launched now.
    closed: Vec<TemplateId>,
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
        let priced = GroupId::all(context.groups.len()).filter(|&id| context.groups[id].spec.price_per_hour.is_some());
        let mut all: Vec<NodeOffer> = priced.flat_map(|id| NodeOffer::of_group(context, id)).collect();
        all.sort_by(|a, b| a.price.total_cmp(&b.price));

        let is_refused = |&template: &TemplateId| {
            limits.refusal(context, template).is_some() || context.is_interrupted_pool(template)
        };
        let closed =
            all.iter().filter(|offer| launches_by_group[offer.group] == 0 || offer.templates.iter().any(is_refused));
        let closed = closed.map(|offer| offer.templates[0]).collect();
        let mut priorities = vec![None; context.groups.len()];
        if context.options.expanders.contains(&Expander::Priority) {
            // Scale-up has warned of whatever is wrong with the ConfigMap.
            priorities = group_priorities(context, &mut Vec::new());
        }
        let total_launches = ClusterTotals::for_scale_up(context).nodes_to_spare(&context.options);
        Self { all, closed, priorities, launches_by_group, total_launches }
    }

    pub fn available(&self) -> impl Iterator<Item = &NodeOffer> {
        self.all.iter().filter(|offer| self.is_available(offer))
    }

    pub fn is_available(&self, offer: &NodeOffer) -> bool {
        !self.closed.contains(&offer.templates[0])
    }

    /// Adds the node to the simulation. `None` if the group or the cluster may not grow by it in this search.
    pub fn launch(
        &self,
        offer: &NodeOffer,
        simulator: &mut StepSimulator,
        context: &mut PlanningContext,
    ) -> Option<NodeId> {
        let launched = simulator.limits.group_size(offer.group) - context.groups[offer.group].size();
        if !self.is_available(offer) || launched >= self.launches_by_group[offer.group] {
            return None;
        }
        simulator.launch(context, offer)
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
