//! Each test runs the built binary against a real API server, scheduler and controller manager.
#![cfg(test)]

mod api_client;
mod aws;
mod bindings;
mod differential;
mod drains;
mod dry_run;
mod grpc;
mod production;
mod questions;
mod scale_up;
mod storage;

use bellows_e2e::Seen;

const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// What Bellows logs for each request to scale a group up.
const SCALING_UP: &str = "growing a group";
const LOCAL: &str = "kubernetes.io/no-provisioner";

fn is_deletion_taint(request: &Seen) -> bool {
    request.method == "PUT" && request.body.contains(&format!("\"key\":\"{DELETION_TAINT}\""))
}
