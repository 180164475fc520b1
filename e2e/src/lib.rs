//! Drives the built `bellows` binary against a real API server and scheduler.

mod bellows;
mod cluster;
pub mod manifests;
mod proxy;
mod scenario;
mod waiting;

pub use bellows::Bellows;
pub use cluster::{Cluster, has_taint, is_running, name_of};
pub use proxy::{Hold, Proxy, Seen};
pub use scenario::Scenario;
pub use waiting::{eventually, throughout};
