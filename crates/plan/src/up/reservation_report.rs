//! Reads off the simulation where the pods of a ProvisioningRequest or CapacityBuffer have room, and puts that in words.

use super::SimNode;
use crate::batch::{Buffer, Request, RequestPhase};
use crate::context::{ExistingNode, PlanningContext};
use bellows_fit::PodId;
use bellows_model::text::{count, some_of};
use bellows_model::{ObjectKey, Reason, Reservation, ReservationState, SharedReason, SimulatedOwner, Str};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MAX_GROUPS_NAMED: usize = 3;

/// For an object whose pods cannot be built.
pub(super) fn invalid(owner: &SimulatedOwner, message: String) -> Reservation {
    Reservation { state: ReservationState::Invalid, message, ..empty(owner) }
}

fn empty(owner: &SimulatedOwner) -> Reservation {
    Reservation {
        object: owner.key.clone(),
        state: ReservationState::Ready,
        pods: 0,
        ready: BTreeMap::new(),
        upcoming: 0,
        message: String::new(),
        reasons: Arc::default(),
        unplaced_pod: None,
    }
}

/// The pod's node, if the scheduler could bind such a pod to it now.
pub(super) fn ready_node_of(context: &PlanningContext, pod: PodId) -> Option<&ExistingNode> {
    match context.sim_node_of(pod)? {
        SimNode::Existing(existing) if existing.ready && existing.starting.is_none() => Some(existing),
        _ => None,
    }
}

pub(super) struct PlacedObject {
    /// Without its message.
    reservation: Reservation,
    /// The groups whose nodes it waits for.
    awaited_groups: BTreeSet<Str>,
}

impl PlacedObject {
    pub fn read(
        context: &PlanningContext,
        owner: &SimulatedOwner,
        pods: &[PodId],
        reasons: &FxHashMap<ObjectKey, Arc<[Reason]>>,
    ) -> Self {
        let mut reservation = Reservation { pods: pods.len() as u32, ..empty(owner) };
        let mut awaited_groups = BTreeSet::new();
        for &id in pods {
            let pod = context.sim.pod(id);
            if let Some(existing) = ready_node_of(context, id) {
                *reservation.ready.entry(existing.node.name.clone()).or_default() += 1;
            } else if let Some(node) = context.sim_node_of(id) {
                reservation.upcoming += 1;
                awaited_groups.extend(match node {
                    SimNode::Existing(existing) => context.group_name_of(existing),
                    SimNode::Upcoming(future) | SimNode::Planned(future) => {
                        Some(context.group_of_template(future.template).spec.name.clone())
                    }
                });
            } else if let Some(reasons) = reasons.get(&pod.key) {
                reservation.reasons = reasons.clone();
                reservation.unplaced_pod = Some(pod.clone());
            }
        }
        if reservation.pods_without_room() > 0 {
            reservation.state = ReservationState::NoRoom;
        } else if reservation.upcoming > 0 {
            reservation.state = ReservationState::WaitingForNodes;
        }
        Self { reservation, awaited_groups }
    }

    pub fn of_request(mut self, request: &Request) -> Reservation {
        let shortfall = self.take_shortfall(&request.owner);
        let message = match request.phase {
            RequestPhase::Booked { until } if self.reservation.pods == 0 => {
                format!("it is booked until {}, and its real pods have room", until.strftime("%FT%TZ"))
            }
            RequestPhase::Booked { until } => {
                format!("it is booked until {}; {}", until.strftime("%FT%TZ"), self.describe())
            }
            _ if self.reservation.pods == 0 => "its real pods have nodes already".into(),
            _ if self.reservation.state == ReservationState::NoRoom && request.may_scale_up() => {
                format!("no node is added{shortfall}: {}", self.summarize_reasons())
            }
            _ => self.describe(),
        };
        Reservation { message, ..self.reservation }
    }

    /// Each reason of a rejected set starts with the set's name and how short it falls. This takes that off them, so that a
    /// message says it once, and returns it as a clause.
    fn take_shortfall(&mut self, owner: &SimulatedOwner) -> String {
        let name = format!("{} ", owner.atomic_set());
        let mut shortfall = String::new();
        let mut reasons = self.reservation.reasons.to_vec();
        for reason in &mut reasons {
            if let Some((clause, cause)) = reason.message.strip_prefix(&name).and_then(|rest| rest.split_once(": ")) {
                shortfall = format!(", since it {clause}");
                reason.message = cause.into();
            }
        }
        self.reservation.reasons = reasons.into();
        shortfall
    }

    pub fn of_buffer(self, buffer: &Buffer) -> Reservation {
        let mut message = if self.reservation.pods == 0 { "it stands for no pods".into() } else { self.describe() };
        if let Some(why) = buffer.why_smaller() {
            message += &format!("; {why}");
        }
        Reservation { message, ..self.reservation }
    }

    /// "ready nodes have room for 2 of 8 pods, and new nodes of group gpu will for 6"
    fn describe(&self) -> String {
        let reservation = &self.reservation;
        let all = count(reservation.pods as usize, "pod");
        let mut text = format!("ready nodes have room for {} of {all}", reservation.ready_pods());
        if reservation.upcoming > 0 {
            let groups: Vec<&Str> = self.awaited_groups.iter().collect();
            let nodes = match groups.len() {
                0 => "nodes that are not ready".to_owned(),
                1 => format!("new nodes of group {}", groups[0]),
                _ => format!("new nodes of groups {}", some_of(&groups, MAX_GROUPS_NAMED)),
            };
            text += &format!(", and {nodes} will have room for {}", reservation.upcoming);
        }
        if reservation.pods_without_room() > 0 {
            text += &format!("; no room for {}: {}", reservation.pods_without_room(), self.summarize_reasons());
        }
        text
    }

    fn summarize_reasons(&self) -> String {
        let reasons: Vec<String> =
            SharedReason::summarize(&self.reservation.reasons).iter().map(ToString::to_string).collect();
        reasons.join("; ")
    }
}
