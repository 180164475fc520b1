//! Which ProvisioningRequests are Bellows' to serve, how far each has come, and which pods it asks room for.

use super::BatchOptions;
use super::simulated_pods::{MAX_PODS_PER_OBJECT, PodRun, admitted_pod, find_template};
use bellows_model::{Kind, ProvisioningRequest, SimulatedOwner, Snapshot, Timestamp, after, elapsed};
use std::sync::Arc;
use std::time::Duration;

pub(super) const PROVISIONED: &str = "Provisioned";
pub(super) const FAILED: &str = "Failed";
pub(super) const BOOKING_EXPIRED: &str = "BookingExpired";
const CAPACITY_REVOKED: &str = "CapacityRevoked";

/// How long room is held once a request is provisioned. Upstream's is the same, and Kueue counts on it.
pub(super) const BOOKING_TIME: Duration = Duration::from_mins(10);
/// A request that is still not provisioned at this age fails, as it does under upstream.
pub(super) const MAX_WAIT: Duration = Duration::from_hours(7 * 24);
/// How long an object that another refers to may be missing. Each kind has its own watch, so a PodTemplate can show
/// later than its request, and a request later than its pods.
pub(super) const MISSING_OBJECT_GRACE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestPhase {
    /// It is not provisioned yet.
    Waiting,
    /// It is provisioned, and its room is held until then.
    Booked { until: Timestamp },
    /// Its booking has run out, and its status does not say so yet.
    BookingOver,
    /// It has waited for too long, and its status does not say so yet.
    WaitedTooLong,
    /// Its status says that its booking is over.
    Released,
    /// Its status says that it has failed.
    Failed,
}

impl RequestPhase {
    pub(super) fn of(request: &ProvisioningRequest, now: Timestamp) -> Self {
        if request.true_condition(FAILED).is_some() || request.true_condition(CAPACITY_REVOKED).is_some() {
            return Self::Failed;
        }
        if request.true_condition(BOOKING_EXPIRED).is_some() {
            return Self::Released;
        }
        if let Some(provisioned) = request.true_condition(PROVISIONED) {
            let since = provisioned.last_transition_time.or(request.created).unwrap_or(now);
            let until = after(since, BOOKING_TIME);
            return if now < until { Self::Booked { until } } else { Self::BookingOver };
        }
        if request.created.is_some_and(|created| elapsed(created, now) >= MAX_WAIT) {
            return Self::WaitedTooLong;
        }
        Self::Waiting
    }
}

/// A request whose status is not final.
#[derive(Debug)]
pub(crate) struct Request {
    pub object: Arc<ProvisioningRequest>,
    pub owner: SimulatedOwner,
    pub phase: RequestPhase,
    /// One run for each of its pod sets, or why they cannot be built.
    pub pods: Result<Vec<PodRun>, String>,
}

impl Request {
    pub fn is_atomic_scale_up(&self) -> bool {
        self.object.class == ProvisioningRequest::ATOMIC_SCALE_UP
    }

    pub fn may_scale_up(&self) -> bool {
        self.phase == RequestPhase::Waiting && self.is_atomic_scale_up()
    }
}

impl BatchOptions {
    /// `None` for a request that Bellows serves. As under upstream, an autoscaler with an instance name serves only the
    /// checks that name it.
    pub fn why_not_served(&self, request: &ProvisioningRequest) -> Option<String> {
        if !self.serves_requests {
            return Some("--enable-provisioning-requests is false".into());
        }
        let instance = match request.class.as_str() {
            ProvisioningRequest::CHECK_CAPACITY => request.processor_instance.as_str(),
            ProvisioningRequest::ATOMIC_SCALE_UP => "",
            other => return Some(format!("its class {other} is another autoscaler's")),
        };
        match instance {
            _ if instance == self.processor_instance => None,
            "" => Some("it is for an autoscaler without --check-capacity-processor-instance".into()),
            _ => Some(format!("it is for an autoscaler whose --check-capacity-processor-instance is {instance:?}")),
        }
    }

    pub(super) fn serves(&self, request: &ProvisioningRequest) -> bool {
        self.why_not_served(request).is_none()
    }
}

pub(super) fn read(snapshot: &Snapshot, options: &BatchOptions, now: Timestamp) -> Vec<Request> {
    let mut requests = Vec::new();
    for object in snapshot.provisioning_requests.values().filter(|object| options.serves(object)) {
        let phase = RequestPhase::of(object, now);
        if !matches!(phase, RequestPhase::Released | RequestPhase::Failed) {
            let owner = SimulatedOwner { kind: Kind::ProvisioningRequest, key: object.key.clone() };
            requests.push(Request { pods: pod_runs(object, &owner, snapshot), object: object.clone(), owner, phase });
        }
    }
    requests.sort_by_key(|request| request.object.created);
    requests
}

fn pod_runs(request: &ProvisioningRequest, owner: &SimulatedOwner, snapshot: &Snapshot) -> Result<Vec<PodRun>, String> {
    let total: u64 = request.pod_sets.iter().map(|set| u64::from(set.count)).sum();
    if total == 0 {
        return Err("its podSets ask for no pods".into());
    }
    if total > u64::from(MAX_PODS_PER_OBJECT) {
        return Err(format!("it asks for {total} pods, and Bellows simulates at most {MAX_PODS_PER_OBJECT}"));
    }
    let mut runs = Vec::new();
    for set in &request.pod_sets {
        let template = find_template(snapshot, &request.key, &set.template)?;
        runs.push(PodRun::new(owner, request.created, &admitted_pod(template, snapshot), set.count));
    }
    Ok(runs)
}
