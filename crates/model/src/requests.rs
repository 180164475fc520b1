//! Adds a pod's container requests up as the scheduler does.

use crate::{CPU, MEMORY, Resources, Str};
use serde::{Deserialize, Serialize};

/// Amounts as a manifest lists them, where an explicit zero differs from an absent entry.
pub type ResourceList = Vec<(Str, i64)>;

/// Adds the entries of `defaults` that `list` does not name.
pub fn fill_missing(list: &mut ResourceList, defaults: &[(Str, i64)]) {
    for (name, amount) in defaults {
        if !list.iter().any(|(present, _)| present == name) {
            list.push((name.clone(), *amount));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContainerRole {
    Init,
    /// An init container that keeps running.
    Sidecar,
    Main,
}

/// What a pod requests, container by container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestSpec {
    /// Init containers and sidecars are in their start order.
    pub containers: Vec<(ContainerRole, ResourceList)>,
    /// The pod-level `spec.resources`, which override the sum over the containers.
    pub pod_requests: ResourceList,
    pub pod_limits: ResourceList,
    pub overhead: Resources,
}

impl RequestSpec {
    /// The pod's effective requests, including one of the node's `pods`.
    pub fn total(&self) -> Resources {
        let mut total = Resources::default();
        let mut sidecars = Resources::default();
        let mut init_peak = Resources::default();
        for (role, list) in &self.containers {
            let mut requests: Resources = list.iter().map(|(name, amount)| (name, *amount)).collect();
            match role {
                ContainerRole::Main => total.add(&requests),
                ContainerRole::Sidecar => sidecars.add(&requests),
                ContainerRole::Init => {
                    // An init container runs alongside the sidecars that started before it.
                    requests.add(&sidecars);
                    init_peak.raise_to(&requests);
                }
            }
        }
        total.add(&sidecars);
        total.raise_to(&init_peak);

        let is_pod_level = |name: &str| name == CPU || name == MEMORY || name.starts_with("hugepages-");
        // The API server takes a pod-level limit as the request only where no container has one.
        for (name, limit) in &self.pod_limits {
            if is_pod_level(name) && total.get(name) == 0 {
                total.set(name, *limit);
            }
        }
        for (name, request) in self.pod_requests.iter().filter(|(name, _)| is_pod_level(name)) {
            total.set(name, *request);
        }
        total.add(&self.overhead);
        total.pods = 1;
        total
    }
}
