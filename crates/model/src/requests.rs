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

/// What a pod asks for, container by container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestSpec {
    /// Init containers and sidecars stand in their start order.
    pub containers: Vec<(ContainerRole, ResourceList)>,
    pub pod_requests: ResourceList,
    pub pod_limits: ResourceList,
    pub overhead: Resources,
}

impl RequestSpec {
    /// What the scheduler sets aside for the pod, its slot included.
    pub fn total(&self) -> Resources {
        let (mut total, mut sidecars, mut init_peak) = <(Resources, Resources, Resources)>::default();
        for (role, list) in &self.containers {
            let mut requests: Resources = list.iter().map(|(name, amount)| (name, *amount)).collect();
            match role {
                ContainerRole::Main => total.add(&requests),
                ContainerRole::Sidecar => sidecars.add(&requests),
                ContainerRole::Init => {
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
