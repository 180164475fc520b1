//! Each test runs the built binary against a real API server, scheduler and controller manager.
#![cfg(test)]

mod api_client;
mod api_faults;
mod aws;
mod batch;
mod bindings;
mod budgets;
mod connection;
mod consolidation;
mod device_bindings;
mod device_differential;
mod devices;
mod differential;
mod drains;
mod dry_run;
mod failover;
mod fixtures;
mod gangs;
mod grpc;
mod interruptions;
mod maintenance;
mod production;
mod questions;
mod recording;
mod scale_up;
mod scheduler_config;
mod scores;
mod shadow;
mod slow_cloud;
mod storage;
mod surges;

use bellows_e2e::{DELETION_TAINT, Seen};

/// What Bellows logs for each request to scale a group up.
const SCALING_UP: &str = "scaling up a group";
/// What Bellows logs once an inventory shows that a node's instance is gone.
const REMOVED: &str = "removed a node";
/// The message of the node's Event at that moment.
const DELETED_EVENT: &str = "its instance has been deleted";
/// What Bellows logs once it has lifted the taint of a node whose removal was blocked or failed.
const ROLLED_BACK: &str = "rolled back a removal";
/// What a new leader logs for each stored disruption.
const RESUMING: &str = "resuming a removal";
const LOCAL: &str = "kubernetes.io/no-provisioner";

fn is_deletion_taint(request: &Seen) -> bool {
    request.method == "PUT" && request.body.contains(&format!("\"key\":\"{DELETION_TAINT}\""))
}
