//! Drives the built `bellows` binary against a real API server and scheduler.

mod bellows;
mod cluster;
mod endpoints;
mod environment;
mod intercept;
pub mod manifests;
pub mod provider_proxy;
mod proxy;
mod scenario;
mod tunnel;
mod waiting;

pub use bellows::Bellows;
pub use cluster::{Cluster, DELETION_TAINT, has_taint, is_running, name_of, status_of};
pub use endpoints::{Endpoints, HttpResponse, http_request, sum_of_series};
pub use environment::xtask_variable;
pub use intercept::{Hold, Outage};
pub use proxy::{Proxy, Seen};
pub use scenario::Scenario;
pub use tunnel::Tunnel;
pub use waiting::{eventually, throughout, while_repeating};
