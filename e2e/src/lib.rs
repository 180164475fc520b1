//! Drives the built `bellows` binary against a real API server and scheduler.

mod bellows;
mod cluster;
mod endpoints;
mod intercept;
pub mod manifests;
pub mod provider_proxy;
mod proxy;
mod scenario;
mod tunnel;
mod waiting;

pub use bellows::Bellows;
pub use cluster::{Cluster, has_taint, is_running, name_of, status_of};
pub use endpoints::{Endpoints, HttpResponse, http_request, sum_of_series};
pub use intercept::{Hold, Outage};
pub use proxy::{Proxy, Seen};
pub use scenario::Scenario;
pub use tunnel::Tunnel;
pub use waiting::{eventually, throughout, while_repeating};
