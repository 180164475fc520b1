//! The running cluster: connecting, watching, reading, and the few writes that Bellows makes.

mod api;
mod changes;
mod connect;
mod event;
mod kube_api;
mod kubeconfig;
mod lease;
mod list;
#[cfg(test)]
mod mock_server;
mod node_edit;
mod proxy;
mod requests;
mod scope;
mod status;
mod surge;
mod transport;
mod watch;
mod watch_event;
mod watch_stream;

#[allow(deprecated)]
pub use crate::compat::{Change, Scope};
pub use api::{ApiError, ClusterApi, Eviction, PodRelease, StatusWrite};
pub use connect::{ConnectError, Target, connect};
pub use event::{Event, EventSeries};
pub use kube_api::KubeApi;
pub use lease::Lease;
pub use node_edit::NodeEdit;
pub use scope::ListScope;
pub use watch::watch;
pub use watch_event::WatchEvent;
