//! The simulated cloud, and the provider through which Bellows reaches it.

mod calls;
mod groups;
mod instances;
mod interruptions;
mod provider;

pub(crate) use calls::ScaleUpRequest;
pub(crate) use groups::Group;
pub(crate) use instances::{CloudInstance, InstancePhase};
pub(crate) use interruptions::Message;
pub(crate) use provider::SimulatedProvider;
