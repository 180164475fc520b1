use crate::context::PlanningContext;
use bellows_fit::InFlightBinding;

/// The simulated cluster as a plan leaves it. A plan gives one reason for each pod and node; this finds the rest.
#[derive(Debug)]
pub struct Diagnostics {
    pub(crate) context: PlanningContext,
    pub(crate) bindings: Vec<InFlightBinding>,
}
