//! The expander chain as a cost for each machine.

use crate::Expander;
use crate::up::market::TemplateNodeId;
use crate::up::packer::Packer;
use bellows_model::Resources;

#[derive(Clone, Copy)]
pub(super) struct Objective {
    /// The first expander that weighs a packing.
    measure: Expander,
    /// The priority expander comes before it.
    by_priority: bool,
}

impl Objective {
    /// `None` where the chain picks groups by something that a packing cannot improve.
    pub fn of(packer: &Packer) -> Option<Self> {
        let has_prices = packer.context.groups.iter().any(|group| group.spec.price_per_hour.is_some());
        let mut by_priority = false;
        for &measure in &packer.context.options.expanders {
            match measure {
                Expander::Random | Expander::MostPods => return None,
                Expander::Priority => by_priority = true,
                Expander::Price if !has_prices => {}
                Expander::Price | Expander::LeastWaste | Expander::LeastNodes => {
                    return Some(Self { measure, by_priority });
                }
            }
        }
        Some(Self { measure: Expander::LeastWaste, by_priority })
    }

    /// Those of the offers that the chain leaves to be weighed.
    pub fn preferred(self, packer: &Packer, mut offers: Vec<TemplateNodeId>) -> Vec<TemplateNodeId> {
        let group = |id: &TemplateNodeId| packer.context.template_nodes[*id].group;
        if self.by_priority {
            let best = offers.iter().map(|id| packer.demerit(group(id))).fold(f64::INFINITY, f64::min);
            offers.retain(|id| packer.demerit(group(id)) <= best);
        }
        if self.measure == Expander::Price {
            offers.retain(|id| packer.context.groups[group(id)].spec.price_per_hour.is_some());
        }
        offers
    }

    /// By blueprint. All are above zero.
    pub fn costs(self, packer: &Packer) -> Vec<f64> {
        let wanted = |of: fn(&Resources) -> i64| {
            let in_line = packer.market.classes.iter().zip(&packer.queues).filter(|(it, _)| it.suits.contains(&true));
            in_line.map(|(it, queue)| of(&it.class.shape.requests) as f64 * queue.pods.len() as f64).sum::<f64>()
        };
        let (cpu, memory) = (wanted(|it| it.cpu), wanted(|it| it.memory));
        let per = |capacity: i64, wanted: f64| if wanted > 0.0 { capacity as f64 / wanted } else { 0.0 };
        let costs = packer.context.template_nodes.iter().map(|template_node| match self.measure {
            Expander::Price => packer.context.groups[template_node.group].spec.price_per_hour.unwrap_or_default(),
            Expander::LeastNodes => 1.0,
            // To a first order, the idle fractions of CPU and memory grow with this.
            _ => {
                per(template_node.node_spec.node.capacity.cpu, cpu)
                    + per(template_node.node_spec.node.capacity.memory, memory)
            }
        });
        costs.map(|cost| cost.max(1e-9)).collect()
    }
}
