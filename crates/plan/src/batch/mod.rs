//! ProvisioningRequests and CapacityBuffers: room that is asked for ahead of the pods that will use it.
//!
//! Both become *simulated pods* (`simulated_pods`), which exist only in a plan. [`BatchDemand`] reads how many of which
//! are wanted (`requests`, `buffers`), scale-up places them after every real pod (`up::reservations`), and the outcome
//! decides the status that each object should have (`request_status`, `buffer_status`).
//!
//! Nothing is remembered between rounds but what the objects' statuses say.

mod buffer_status;
mod buffers;
mod conditions;
mod consumers;
mod quotas;
mod request_status;
mod requests;
mod scalable;
mod simulated_pods;

pub(crate) use buffers::Buffer;
pub(crate) use consumers::{ConsumerRule, Consumers};
pub(crate) use request_status::is_failure;
pub(crate) use requests::{Request, RequestPhase};
pub(crate) use simulated_pods::{PodAllowance, PodRun, SIMULATED_ORIGIN};

use crate::PlanningInput;
use bellows_model::{Kind, Pod, Str};
use std::sync::Arc;

/// Which ProvisioningRequests and CapacityBuffers Bellows serves.
#[derive(Clone, Debug, Default)]
pub struct BatchOptions {
    pub serves_requests: bool,
    /// `--check-capacity-processor-instance`, or empty.
    pub processor_instance: Str,
    /// Whether it works out each buffer's pods from its spec, and writes that to its status.
    pub controls_buffers: bool,
    /// Whether it keeps room for buffers.
    pub injects_buffers: bool,
}

impl BatchOptions {
    /// Whether a kind is read only for something that is switched off.
    pub fn ignores(&self, kind: Kind) -> bool {
        let reads_buffers = self.controls_buffers || self.injects_buffers;
        match kind {
            Kind::ProvisioningRequest => !self.serves_requests,
            Kind::CapacityBuffer => !reads_buffers,
            Kind::PodTemplate => !self.serves_requests && !reads_buffers,
            Kind::ResourceQuota => !self.controls_buffers,
            _ => false,
        }
    }
}

/// The requests and buffers that are Bellows' to serve, oldest first.
#[derive(Debug, Default)]
pub(crate) struct BatchDemand {
    pub requests: Vec<Request>,
    pub buffers: Vec<Buffer>,
}

impl BatchDemand {
    pub fn read(input: &PlanningInput, options: &BatchOptions) -> Self {
        Self {
            requests: requests::read(&input.snapshot, options, input.now),
            buffers: buffers::read(&input.snapshot, options),
        }
    }

    /// One of each kind of simulated pod that may get new nodes.
    pub fn sample_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let scaling_up = self.requests.iter().filter(|request| request.may_scale_up());
        let of_requests = scaling_up.flat_map(|request| request.pods.iter().flatten());
        let of_buffers = self.buffers.iter().filter_map(Buffer::pods_to_inject);
        of_requests.chain(of_buffers).map(|run| &run.pod)
    }
}
