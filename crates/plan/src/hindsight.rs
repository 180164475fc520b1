use crate::stage::Stage;
use bellows_fit::Binding;

/// The simulated cluster as a plan leaves it. A plan gives one reason for each pod and node; this finds the rest.
#[derive(Debug)]
pub struct Hindsight {
    pub(crate) stage: Stage,
    pub(crate) bindings: Vec<Binding>,
}
