//! The real pods that use a ProvisioningRequest's room: whether they may get nodes of their own, and which of its
//! simulated pods they replace.

use super::requests::{MISSING_OBJECT_GRACE, Request, RequestPhase};
use super::simulated_pods::PodRun;
use crate::context::PlanningContext;
use bellows_model::{Kind, ObjectKey, Pod, ProvisioningRequest, Snapshot, younger_than};
use rustc_hash::FxHashMap;

/// How a request restricts a pending pod that consumes it. Each text is a clause in which "it" is the pod.
pub(crate) enum ConsumerRule {
    /// The request's simulated pods stand in for it, so placing it too would count its room twice.
    StoodInFor(String),
    /// It may use the room that there is.
    NoScaleUp(String),
}

impl ConsumerRule {
    /// `None` for a pod that is treated like any other. That includes one whose atomic scale-up is done, expired or
    /// gone: if its node is lost or its room is taken, nothing else would ever get it another.
    pub fn for_pod(pod: &Pod, context: &PlanningContext) -> Option<Self> {
        let consumed = pod.shape.consumes.as_ref()?;
        let options = &context.options.batch;
        if !options.serves_requests || context.snapshot.is_unavailable(Kind::ProvisioningRequest) {
            return None;
        }
        let key = pod.key.sibling(&consumed.name);
        let no_scale_up = |why: &str| Some(Self::NoScaleUp(format!("it consumes ProvisioningRequest {key}, {why}")));
        let adds_no_nodes = "whose class only checks capacity";
        let is_not_served = "which is another autoscaler's to serve";

        let Some(request) = context.snapshot.provisioning_requests.get(&key) else {
            return match consumed.class.as_deref() {
                Some(ProvisioningRequest::CHECK_CAPACITY) => no_scale_up(adds_no_nodes),
                Some(class) if class != ProvisioningRequest::ATOMIC_SCALE_UP => no_scale_up(is_not_served),
                _ if younger_than(pod.created, MISSING_OBJECT_GRACE, context.now) => {
                    no_scale_up("which does not exist, and may be about to")
                }
                _ => None,
            };
        };
        if !options.serves(request) {
            return no_scale_up(is_not_served);
        }
        match RequestPhase::of(request, context.now) {
            RequestPhase::Waiting => {
                Some(Self::StoodInFor(format!("it waits for ProvisioningRequest {key} to be provisioned")))
            }
            RequestPhase::Failed | RequestPhase::WaitedTooLong => no_scale_up("which has failed"),
            _ if request.class == ProvisioningRequest::CHECK_CAPACITY => no_scale_up(adds_no_nodes),
            _ => None,
        }
    }
}

/// By request: the pods that consume it and are not terminating.
pub(crate) struct Consumers<'a>(FxHashMap<ObjectKey, Vec<&'a Pod>>);

impl<'a> Consumers<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut by_request: FxHashMap<ObjectKey, Vec<&Pod>> = FxHashMap::default();
        for pod in snapshot.pods().filter(|pod| pod.deletion.is_none()) {
            if let Some(consumed) = &pod.shape.consumes {
                let request = pod.key.sibling(&consumed.name);
                by_request.entry(request).or_default().push(pod);
            }
        }
        Self(by_request)
    }

    fn of(&self, request: &Request) -> &[&'a Pod] {
        self.0.get(&request.object.key).map_or(&[], Vec::as_slice)
    }

    /// Whether as many are bound as the request asked room for.
    pub fn have_used_up(&self, request: &Request) -> bool {
        let asked: u64 = request.object.pod_sets.iter().map(|set| u64::from(set.count)).sum();
        self.of(request).iter().filter(|pod| pod.node.is_some()).count() as u64 >= asked
    }

    /// The request's `runs`, less one pod for each consumer that is bound or that the plan has placed.
    pub fn subtract_from(&self, request: &Request, runs: &[PodRun], is_placed: impl Fn(&Pod) -> bool) -> Vec<PodRun> {
        let mut runs = runs.to_vec();
        for pod in self.of(request).iter().filter(|pod| pod.node.is_some() || is_placed(pod)) {
            let open_runs = runs.iter_mut().filter(|run| run.count > 0);
            if let Some(run) = open_runs.max_by_key(|run| likeness(pod, &run.pod)) {
                run.count -= 1;
            }
        }
        runs
    }
}

/// Nothing on a pod names its pod set. Controllers and webhooks add labels and containers to a template, so neither
/// test alone is sure.
fn likeness(pod: &Pod, template: &Pod) -> (bool, bool) {
    let has_labels = template.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value));
    (has_labels, pod.shape.requests == template.shape.requests)
}
