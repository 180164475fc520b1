//! Machines that the scheduler can fill, though it does not follow the plan.
//!
//! On paper it pays to put lean pods on one kind of machine and memory-hungry ones on another. In a
//! burst the scheduler deals each node much the same blend of pods, and each kind is then left with
//! room of the wrong sort. So a live burst gets the machines that hold that blend most cheaply.

use crate::groups::TemplateNodeInfo;
use crate::up::market::TemplateNodeId;
use crate::up::packer::Packer;
use bellows_model::{PodShape, Resources};

/// With fewer pending pods, each node's share is too lumpy to be a blend.
const BURST: usize = 200;
/// Kinds that cost up to this much more for the blend stay on offer, for pods that pack badly on the best.
const TOLERANCE: f64 = 1.1;

/// By blueprint: the cost of a unit of the pending pods that it is for.
pub(super) struct BlendCosts(Vec<f64>);

impl BlendCosts {
    pub fn new(packer: &Packer, costs: &[f64]) -> Self {
        let mut blends = vec![[0.0; 3]; costs.len()];
        let mut all = [0.0; 3];
        for buyer in packer.market.classes.iter().filter(|buyer| buyer.suits.contains(&true)) {
            let wanted = amounts(&buyer.class.shape.requests).map(|it| it * buyer.class.pods.len() as f64);
            // A small machine that took only the pods that fit it would leave the others a worse blend.
            let counts = |id: TemplateNodeId| {
                buyer.suits[id] || is_only_too_large(&buyer.class.shape, &packer.context.template_nodes[id])
            };
            let suited = blends.iter_mut().enumerate().filter(|(id, _)| counts(*id)).map(|(_, blend)| blend);
            suited.chain([&mut all]).for_each(|blend| *blend = std::array::from_fn(|it| blend[it] + wanted[it]));
        }
        let per_unit = |id: TemplateNodeId| {
            let (blend, free) = (blends[id], amounts(&packer.context.template_nodes[id].free));
            let nodes = (0..3).map(|it| blend[it] / free[it].max(1.0)).fold(0.0, f64::max);
            costs[id] * nodes / (0..3).map(|it| blend[it] / all[it].max(1.0)).sum::<f64>().max(f64::MIN_POSITIVE)
        };
        Self((0..costs.len()).map(per_unit).collect())
    }

    pub fn narrow(&self, offers: &mut Vec<TemplateNodeId>) {
        let best = offers.iter().map(|&id| self.0[id]).fold(f64::INFINITY, f64::min);
        offers.retain(|&id| self.0[id] <= best * TOLERANCE);
    }
}

fn is_only_too_large(shape: &PodShape, TemplateNodeInfo { free, node_spec, .. }: &TemplateNodeInfo) -> bool {
    (shape.requests.cpu > free.cpu || shape.requests.memory > free.memory)
        && shape.requests.extended().all(|(name, _)| free.get(name) > 0)
        && shape.node_rules.selects(&node_spec.node)
        && shape.node_rules.untolerated(&node_spec.node).is_none()
}

fn amounts(resources: &Resources) -> [f64; 3] {
    [resources.cpu, resources.memory, resources.pods].map(|amount| amount as f64)
}

impl Packer<'_> {
    pub fn is_live_burst(&self) -> bool {
        self.context.mode.expect_scheduler_to_repack && self.class_of.len() >= BURST
    }
}
