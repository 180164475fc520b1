//! The running cluster: connecting, watching, and the few writes that Bellows makes.

mod api;
mod connect;
mod kube_api;
mod node_edit;
mod records;
mod requests;
mod watch;

#[allow(deprecated)]
pub use crate::compat::{Change, Scope};
pub use api::{ApiError, ClusterApi, Eviction};
pub use connect::{ConnectError, Target, connect};
pub use kube_api::KubeApi;
pub use node_edit::NodeEdit;
pub use records::{Event, Lease};
pub use requests::ListScope;
pub use watch::{WatchEvent, watch};
