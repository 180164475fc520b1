//! A step is one entry of a plan's `replace`: it launches some nodes and then drains others. Consolidation and
//! maintenance each choose their own steps, and both simulate and describe them here.

mod offer;
mod output;
mod simulator;

pub use output::{PlannedLaunch, PlannedReplacement};

pub(crate) use offer::NodeOffer;
pub(crate) use output::describe_step;
pub(crate) use simulator::StepSimulator;

use crate::NodeRequest;
use crate::down::RemovedNode;
use bellows_fit::NodeId;
use bellows_model::{DisruptionReason, ReplacementId};

/// A step as the simulation holds it.
pub(crate) struct SimulatedStep<'a> {
    pub id: Option<ReplacementId>,
    pub reason: DisruptionReason,
    pub added: Vec<(NodeId, NodeRequest)>,
    pub removed: Vec<RemovedNode<'a>>,
    pub saves_per_hour: f64,
}
