//! Adds a pod's container requests up as the scheduler does.

use crate::{CPU, CpuAndMemory, DefaultRequests, MEMORY, Resources, Str};
use serde::{Deserialize, Serialize};

/// What the NodeResourcesFit score counts for a container that has no request. An explicit zero stays zero.
const DEFAULT_CPU_REQUEST: i64 = 100;
const DEFAULT_MEMORY_REQUEST: i64 = 200 << 20;

/// Amounts as a manifest lists them, where an explicit zero differs from an absent entry.
pub type ResourceList = Vec<(Str, i64)>;

/// Adds the entries of `defaults` that `list` does not name.
pub fn fill_missing(list: &mut ResourceList, defaults: &[(Str, i64)]) {
    for (name, amount) in defaults {
        if !names(list, name) {
            list.push((name.clone(), *amount));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ContainerRole {
    Init,
    /// An init container that keeps running.
    Sidecar,
    Main,
}

/// What a pod requests, container by container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestSpec {
    /// Init containers and sidecars are in their start order.
    pub containers: Vec<(ContainerRole, ResourceList)>,
    /// The name of each of `containers`. Empty where they need not be told apart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub container_names: Vec<Str>,
    /// What its dynamic resource claims were allocated out of the node's own resources, such as CPUs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claimed: ResourceList,
    /// The pod-level `spec.resources`, which override the sum over the containers.
    pub pod_requests: ResourceList,
    pub pod_limits: ResourceList,
    pub overhead: Resources,
}

impl RequestSpec {
    /// The pod's effective requests, including one of the node's `pods`.
    pub fn total(&self) -> Resources {
        let mut total = self.container_total(&Resources::default());

        // The API server takes a pod-level limit as the request where no container has one, and always for huge pages.
        for (name, limit) in &self.pod_limits {
            if is_huge_pages(name) || (is_resizable(name) && total.get(name) == 0) {
                total.set(name, *limit);
            }
        }
        let is_pod_level = |name: &str| is_resizable(name) || is_huge_pages(name);
        for (name, request) in self.pod_requests.iter().filter(|(name, _)| is_pod_level(name)) {
            total.set(name, *request);
        }
        total.add(&self.overhead);
        total.pods = 1;
        total
    }

    /// The most that the containers and claims take at once, with `defaults` for what a container does not name.
    fn container_total(&self, defaults: &Resources) -> Resources {
        let mut total = Resources::default();
        let mut sidecars = Resources::default();
        let mut init_peak = Resources::default();
        for (role, list) in &self.containers {
            let mut requests = defaults.clone();
            for (name, amount) in list {
                requests.set(name, *amount);
            }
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
        for (name, amount) in &self.claimed {
            total.set(name, total.get(name).saturating_add(*amount));
        }
        total
    }

    /// What the NodeResourcesFit score adds to [`Self::total`].
    pub fn default_requests(&self) -> DefaultRequests {
        let has_pod_level = !self.pod_requests.is_empty() || !self.pod_limits.is_empty();
        if !has_pod_level && self.containers.iter().all(|(_, list)| names(list, CPU) && names(list, MEMORY)) {
            return DefaultRequests::default();
        }
        let defaults = [(CPU, DEFAULT_CPU_REQUEST), (MEMORY, DEFAULT_MEMORY_REQUEST)].into_iter().collect();
        let mut added = self.container_total(&defaults);
        added.add(&self.overhead);
        added.subtract(&self.total());
        let once_bound =
            |resource| if has_pod_level && self.names_anywhere(resource) { 0 } else { added.get(resource) };
        DefaultRequests {
            incoming: CpuAndMemory { cpu: added.cpu, memory: added.memory },
            bound: CpuAndMemory { cpu: once_bound(CPU), memory: once_bound(MEMORY) },
        }
    }

    fn names_anywhere(&self, resource: &str) -> bool {
        let mut lists = self.containers.iter().map(|(_, list)| list).chain([&self.pod_requests, &self.pod_limits]);
        lists.any(|list| names(list, resource)) || self.overhead.get(resource) != 0
    }

    fn container(&self, name: &Str) -> Option<&ResourceList> {
        let index = self.container_names.iter().position(|listed| listed == name)?;
        self.containers.get(index).map(|(_, requests)| requests)
    }
}

fn names(list: &ResourceList, resource: &str) -> bool {
    list.iter().any(|(name, _)| name == resource)
}

/// Only these can be resized in place.
fn is_resizable(resource: &str) -> bool {
    resource == CPU || resource == MEMORY
}

fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

/// What is needed to undo a pod's in-place resize.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InPlaceResize {
    /// What the pod's spec requests now.
    pub spec: RequestSpec,
    /// False where an admission webhook may be why the pod differs from its template, and may change a replacement too.
    pub follows_template: bool,
}

impl InPlaceResize {
    /// What a new pod from the controller's `template` will request. Whatever the template does not name is taken from
    /// this pod, since admission will add it again: injected containers, LimitRange defaults and overhead.
    pub fn replacement_requests(&self, template: &RequestSpec) -> Resources {
        let mut spec = self.spec.clone();
        for (name, (_, requests)) in self.spec.container_names.iter().zip(&mut spec.containers) {
            let Some(original) = template.container(name) else { continue };
            let mut restored: ResourceList =
                original.iter().filter(|(resource, _)| is_resizable(resource)).cloned().collect();
            fill_missing(&mut restored, requests);
            *requests = restored;
        }
        for (resource, amount) in &mut spec.pod_requests {
            if template.pod_requests.iter().chain(&template.pod_limits).any(|(named, _)| named == resource) {
                *amount = template.total().get(resource);
            }
        }
        let mut requests = spec.total();
        if !self.follows_template {
            // The replacement may get either amount, so both have to fit.
            requests.raise_to(&self.spec.total());
        }
        requests
    }
}
