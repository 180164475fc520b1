//! The running cluster: connecting, watching, and the few writes that Bellows makes.

mod api;
mod connect;
mod kube_api;
mod node_edit;
mod records;
mod requests;
mod watch;

pub use api::{ApiError, ClusterApi, Eviction};
pub use connect::{ConnectError, Target, connect};
pub use kube_api::KubeApi;
pub use node_edit::NodeEdit;
pub use records::{Event, Lease};
pub use requests::Scope;
pub use watch::{Change, watch};
