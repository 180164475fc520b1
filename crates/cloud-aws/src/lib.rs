//! The cloud provider for AWS Auto Scaling groups, including those of EKS managed node groups.

mod activities;
mod catalog;
mod clients;
mod compat;
mod details;
mod discovery;
mod drift;
mod endpoints;
mod group;
mod instance_type;
mod interruptions;
mod inventory;
mod launch;
mod launch_error;
mod lookups;
mod messages;
mod prices;
mod provider;
mod queue;
mod recent_writes;
mod requirements;
mod restrictions;
mod retry;
mod scale_up;
mod size;
mod template;
mod ttl_cache;
mod user_data;
mod withdrawal;
mod writes;

pub use clients::{Clients, Observer, load_sdk_config};
pub use discovery::Discovery;
pub use endpoints::Endpoints;
pub use instance_type::instance_table;
pub use provider::{Aws, Settings};
pub use queue::InterruptionQueue;
