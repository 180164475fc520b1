//! Auto Scaling groups and EKS managed node groups.

mod activities;
mod catalog;
mod clients;
mod discovery;
mod endpoints;
mod group;
mod instance_type;
mod launch;
mod prices;
mod provider;
mod requirements;
mod size;
mod template;
mod ttl_cache;
mod writes;

pub use clients::{Clients, Observer, load_sdk_config};
pub use discovery::Discovery;
pub use endpoints::Endpoints;
pub use instance_type::instance_table;
pub use provider::{Aws, Settings};
