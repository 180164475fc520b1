//! Expresses the expander chain as one cost for each template, which is what the search minimises.

use crate::Expander;
use crate::context::PlanningContext;
use crate::groups::TemplateNodeInfo;
use crate::up::ids::TemplateId;
use crate::up::state::PackingState;

/// The search divides by costs, so none may be zero.
const MIN_COST: f64 = 1e-9;

#[derive(Clone, Copy)]
pub(super) struct Objective {
    measure: Measure,
    /// The priority expander comes before the measure in the chain.
    priority_first: bool,
}

/// The first expander of the chain that can judge a whole packing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Measure {
    Price,
    Waste,
    NodeCount,
}

impl Objective {
    /// `None` where the chain picks groups by something that a better packing cannot improve.
    pub fn of(context: &PlanningContext) -> Option<Self> {
        let has_prices = context.groups.iter().any(|group| group.spec.price_per_hour.is_some());
        let mut priority_first = false;
        for expander in &context.options.expanders {
            match expander {
                Expander::Random | Expander::MostPods => return None,
                Expander::Priority => priority_first = true,
                Expander::Price if !has_prices => {}
                Expander::Price => return Some(Self { measure: Measure::Price, priority_first }),
                Expander::LeastWaste => return Some(Self { measure: Measure::Waste, priority_first }),
                Expander::LeastNodes => return Some(Self { measure: Measure::NodeCount, priority_first }),
            }
        }
        Some(Self { measure: Measure::Waste, priority_first })
    }

    /// Those of the templates that the chain leaves for the measure to choose among.
    pub fn preferred(self, state: &PackingState, mut templates: Vec<TemplateId>) -> Vec<TemplateId> {
        let context = state.context();
        if self.priority_first {
            let cost =
                |template: TemplateId| state.problem().ranking.priority_cost(context.template_nodes[template].group);
            let lowest = templates.iter().copied().map(cost).fold(f64::INFINITY, f64::min);
            templates.retain(|&template| cost(template) <= lowest);
        }
        templates.retain(|&template| self.knows_cost(context, template));
        templates
    }

    pub fn knows_cost(self, context: &PlanningContext, template: TemplateId) -> bool {
        let group = context.group_of_template(template);
        !group.has_unknown_capacity() && (self.measure != Measure::Price || group.spec.price_per_hour.is_some())
    }

    /// By template, the cost of one node. All are above zero.
    pub fn template_costs(self, state: &PackingState) -> Vec<f64> {
        let mut requested_cpu = 0.0;
        let mut requested_memory = 0.0;
        for unplaced in state.unplaced_groups().filter(|unplaced| unplaced.pod_group.fits_some_template()) {
            requested_cpu += unplaced.pod_group.shape.requests.cpu as f64 * unplaced.count as f64;
            requested_memory += unplaced.pod_group.shape.requests.memory as f64 * unplaced.count as f64;
        }
        let ratio = |capacity: i64, requested: f64| if requested > 0.0 { capacity as f64 / requested } else { 0.0 };

        let context = state.context();
        let cost = |template: &TemplateNodeInfo| match self.measure {
            Measure::Price => context.groups[template.group].spec.price_per_hour.unwrap_or_default(),
            Measure::NodeCount => 1.0,
            // Waste is not a sum over nodes, but to a first order it rises with capacity as a part of what is
            // requested.
            Measure::Waste => {
                let capacity = &template.node_spec.node.capacity;
                ratio(capacity.cpu, requested_cpu) + ratio(capacity.memory, requested_memory)
            }
        };
        context.template_nodes.iter().map(|template| cost(template).max(MIN_COST)).collect()
    }
}
