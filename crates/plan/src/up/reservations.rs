//! Places the simulated pods of ProvisioningRequests and CapacityBuffers, once every real pod has had its turn.
//!
//! Bookings come first, then the requests that wait, and buffers last. Each takes only room that those before it leave.

use super::Nomination;
use super::demand::{Demand, DemandPod, PodSet, PodSource, ScaleUpEligibility};
use super::pending::check_supported;
use super::provision::{Provisioning, provision};
use super::reasons::unschedulable_pod;
use super::reservation_report::{self as report, PlacedObject};
use crate::batch::{BatchDemand, Buffer, Consumers, PodAllowance, PodRun, Request, RequestPhase, SIMULATED_ORIGIN};
use crate::context::PlanningContext;
use crate::{PlanningInput, PodOverride};
use bellows_fit::PodId;
use bellows_model::{ObjectKey, Pod, Reason, Reservation, ScaleUp, SimulatedOwner, StatusUpdate, UnschedulableReason};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// What became of the requests and buffers. The simulation has their pods on their nodes.
#[derive(Debug, Default)]
pub(crate) struct Reservations {
    pub requests: Vec<Reservation>,
    pub buffers: Vec<Reservation>,
    pub status_updates: Vec<StatusUpdate>,
    /// The nodes to launch for them, on top of those for real pods.
    pub scale_up: Vec<ScaleUp>,
    /// The pods that have a node, in an order that the scheduler could follow.
    pub placed: Vec<PodId>,
    /// The pods that have no room on a ready node.
    pub pending: FxHashSet<ObjectKey>,
}

/// `real_pods` are the unbound pods that the plan has placed.
pub(super) fn reserve(context: &mut PlanningContext, input: &PlanningInput, real_pods: &[PodId]) -> Reservations {
    let BatchDemand { requests, buffers } = std::mem::take(&mut context.batch);
    if requests.is_empty() && buffers.is_empty() {
        return Reservations::default();
    }
    let mut nominations: FxHashMap<SimulatedOwner, Vec<Nomination>> = FxHashMap::default();
    for nomination in &input.expected {
        if let Some(owner) = SimulatedOwner::of(nomination.pod()) {
            nominations.entry(owner).or_default().push(nomination.clone());
        }
    }
    let mut placer = Placer {
        context,
        input,
        nominations,
        provisioning: Provisioning::default(),
        reasons: FxHashMap::default(),
        result: Reservations::default(),
    };
    placer.place_requests(requests, real_pods);
    placer.place_buffers(&buffers);
    placer.finish()
}

struct Placer<'a> {
    context: &'a mut PlanningContext,
    input: &'a PlanningInput,
    nominations: FxHashMap<SimulatedOwner, Vec<Nomination>>,
    /// Of all the objects so far.
    provisioning: Provisioning,
    /// For each pod that has no node.
    reasons: FxHashMap<ObjectKey, Arc<[Reason]>>,
    result: Reservations,
}

/// The simulated pods of one object.
struct PreparedPods {
    all: Vec<PodId>,
    /// Without those that scale-up ignores.
    supported: Vec<DemandPod>,
}

impl Placer<'_> {
    fn place_requests(&mut self, mut requests: Vec<Request>, real_pods: &[PodId]) {
        if requests.is_empty() {
            return;
        }
        let snapshot = &self.input.snapshot;
        let consumers = Consumers::new(snapshot);
        let placed: FxHashSet<ObjectKey> = real_pods.iter().map(|&pod| self.context.sim.pod(pod).key.clone()).collect();
        // A request that the last plan had placed goes before older ones, or they would take the nodes launched for it.
        requests.sort_by_key(|request| {
            (request.phase == RequestPhase::Waiting, !self.nominations.contains_key(&request.owner))
        });

        let refusals = over_allowance(&requests);
        for request in &requests {
            let is_used_up = consumers.have_used_up(request);
            let needs_room = match request.phase {
                RequestPhase::Waiting => true,
                RequestPhase::Booked { .. } => !is_used_up,
                _ => false,
            };
            let mut reservation = None;
            if needs_room {
                let remaining =
                    |runs: &Vec<PodRun>| consumers.subtract_from(request, runs, |pod| placed.contains(&pod.key));
                let runs = request.pods.as_ref().map(remaining).map_err(String::clone);
                reservation = Some(match (runs, refusals.get(&request.owner)) {
                    (Err(cause), _) => report::invalid(&request.owner, cause),
                    (_, Some(cause)) => report::invalid(&request.owner, cause.clone()),
                    (Ok(runs), None) => self.place_request(request, &runs),
                });
            }
            let update = request.status_update(reservation.as_ref(), is_used_up, snapshot, self.context.now);
            self.result.status_updates.extend(update);
            self.result.requests.extend(reservation);
        }
    }

    fn place_request(&mut self, request: &Request, runs: &[PodRun]) -> Reservation {
        let PreparedPods { all, supported } = self.prepare(&request.owner, runs);
        let is_whole = supported.len() == all.len();
        let mut set = PodSet { pods: supported, ..PodSet::default() };
        if request.may_scale_up() {
            set.all_or_nothing = true;
            set.id = Some(request.owner.atomic_set());
        } else if request.phase == RequestPhase::Waiting {
            forbid_scale_up(&mut set, "its class only checks capacity, and adds no node");
            // Such pods may use only nodes that are ready.
            set.source = PodSource::Displaced;
        } else {
            forbid_scale_up(&mut set, "a booking adds no node");
        }

        let before = self.context.checkpoint();
        let mut provisioning = Provisioning::default();
        if is_whole {
            provisioning = self.provision(set, [&request.owner]);
        }
        let placed = PlacedObject::read(self.context, &request.owner, &all, &self.reasons);
        let reservation = placed.of_request(request);
        if request.phase == RequestPhase::Waiting && reservation.pods_without_room() > 0 {
            // Part of what it needs is of no use to it, so it leaves that to others.
            self.context.rollback(before);
        } else {
            self.provisioning.append(provisioning, self.context);
        }
        self.note_pending(&all);
        reservation
    }

    /// All buffers are packed together, since they may share new nodes.
    fn place_buffers(&mut self, buffers: &[Buffer]) {
        let mut allowance = PodAllowance::default();
        let mut set = PodSet::default();
        let mut pods_by_buffer: Vec<Result<Vec<PodId>, String>> = Vec::new();
        for buffer in buffers {
            let mut pods = buffer.pods.as_ref().map(|_| Vec::new()).map_err(|error| error.message.clone());
            if let Some(run) = buffer.pods_to_inject() {
                pods = allowance.take(run.count).map(|()| {
                    let prepared = self.prepare(&buffer.owner, std::slice::from_ref(run));
                    set.pods.extend(prepared.supported);
                    prepared.all
                });
            }
            pods_by_buffer.push(pods);
        }
        let provisioning = self.provision(set, buffers.iter().map(|buffer| &buffer.owner));
        self.provisioning.append(provisioning, self.context);

        for (buffer, pods) in buffers.iter().zip(pods_by_buffer) {
            let reservation = match pods {
                _ if !buffer.is_injected => None,
                Err(cause) => Some(report::invalid(&buffer.owner, cause)),
                Ok(pods) => {
                    self.note_pending(&pods);
                    Some(PlacedObject::read(self.context, &buffer.owner, &pods, &self.reasons).of_buffer(buffer))
                }
            };
            self.result.status_updates.extend(buffer.status_update(reservation.as_ref(), self.context.now));
            self.result.buffers.extend(reservation);
        }
    }

    fn prepare(&mut self, owner: &SimulatedOwner, runs: &[PodRun]) -> PreparedPods {
        let mut prepared = PreparedPods { all: Vec::new(), supported: Vec::new() };
        for (number, run) in (0..).zip(runs.iter().flat_map(|run| std::iter::repeat_n(run, run.count as usize))) {
            let pod = Arc::new(Pod { key: owner.pod_key(number), ..Pod::clone(&run.pod) });
            let id = self.context.sim.prepare(&pod, SIMULATED_ORIGIN);
            prepared.all.push(id);
            if let Err(failure) = check_supported(self.context, &pod) {
                self.reasons.insert(pod.key.clone(), unschedulable_pod(&pod, failure).reasons);
                continue;
            }
            let eligibility = match self.input.treatments.get(&pod.key) {
                Some(PodOverride::NoMoreNodes(why)) => ScaleUpEligibility::ExistingCapacityOnly {
                    code: UnschedulableReason::NodesDidNotHelp,
                    message: why.clone(),
                },
                _ => ScaleUpEligibility::Eligible,
            };
            prepared.supported.push(DemandPod { id, eligibility });
        }
        prepared
    }

    fn provision<'o>(&mut self, set: PodSet, owners: impl IntoIterator<Item = &'o SimulatedOwner>) -> Provisioning {
        if set.pods.is_empty() {
            return Provisioning::default();
        }
        let nominations: Vec<Nomination> =
            owners.into_iter().filter_map(|owner| self.nominations.remove(owner)).flatten().collect();
        let demand = Demand { pod_sets: vec![set], nominations: &nominations, ..Demand::default() };
        let mut provisioning = provision(self.context, &demand);
        self.reasons.extend(provisioning.unplaced.pods.drain(..).map(|entry| (entry.pod, entry.reasons)));
        provisioning
    }

    fn note_pending(&mut self, pods: &[PodId]) {
        for &pod in pods.iter().filter(|&&pod| report::ready_node_of(self.context, pod).is_none()) {
            self.result.pending.insert(self.context.sim.pod(pod).key.clone());
        }
    }

    fn finish(self) -> Reservations {
        let Self { context, provisioning, mut result, .. } = self;
        result.scale_up = provisioning.scale_ups(context);
        result.placed = [provisioning.on_free_capacity.as_slice(), &provisioning.after_scale_up()].concat();
        context.warn_once(provisioning.warnings);
        result.requests.sort_by(|a, b| a.object.cmp(&b.object));
        result.buffers.sort_by(|a, b| a.object.cmp(&b.object));
        result
    }
}

/// The requests that this round does not simulate, each with the cause. Of those that wait they are the largest, so that
/// a few which can never fit do not hold up all the others.
fn over_allowance(requests: &[Request]) -> FxHashMap<SimulatedOwner, String> {
    let pod_count = |request: &Request| request.pods.iter().flatten().map(|run| run.count).sum::<u32>();
    let mut in_turn: Vec<&Request> = requests.iter().collect();
    in_turn.sort_by_key(|request| (request.phase == RequestPhase::Waiting, pod_count(request)));
    let mut allowance = PodAllowance::default();
    let mut refusals = FxHashMap::default();
    for request in in_turn {
        if let Err(cause) = allowance.take(pod_count(request)) {
            refusals.insert(request.owner.clone(), cause);
        }
    }
    refusals
}

fn forbid_scale_up(set: &mut PodSet, why: &str) {
    for pod in &mut set.pods {
        pod.eligibility = ScaleUpEligibility::ExistingCapacityOnly {
            code: UnschedulableReason::ProvisioningRequest,
            message: why.into(),
        };
    }
}
