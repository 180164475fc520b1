//! The simulated Kubernetes cluster.

mod api_server;
mod extra_pods;
mod gang;
mod nodes;
mod scheduler;
mod surge;
mod volumes;
mod workloads;

pub(crate) use api_server::{ApiServer, StoredLease, objects_of};
pub(crate) use gang::POD_GROUP_KIND;
pub(crate) use scheduler::Binding;
pub(crate) use volumes::{CSI_DRIVER, DISKS_PER_NODE};
pub(crate) use workloads::Workload;

use bellows_model::{ObjectKey, Resources, Str};

fn namespaced(name: impl Into<Str>) -> ObjectKey {
    ObjectKey::new("default", name)
}

/// Pods and nodes all have 4 GiB for each core, so CPU alone decides what fits.
pub(crate) fn resources(millicores: i64, pods: i64) -> Resources {
    [("cpu", millicores), ("memory", millicores * (4 << 20)), ("pods", pods)].into_iter().collect()
}
