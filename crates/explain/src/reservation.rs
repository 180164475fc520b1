//! Whether a ProvisioningRequest or a CapacityBuffer has its room, and if not, what would help.

use crate::ExplainInput;
use crate::folding::add_section;
use crate::pod::{add_causes, add_suggestion, advice_for_pod, merge_reasons};
use crate::progress::describe_hold;
use bellows_model::text::count;
use bellows_model::{
    Hold, Kind, ObjectKey, Plan, Reservation, ReservationState, SharedReason, SimulatedOwner, StatusCondition, Str,
};
use bellows_plan::Suggestion;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationExplanation {
    object_kind: Kind,
    object: ObjectKey,
    /// The rest of a sentence that starts with the object's name.
    summary: String,
    /// `None` if the plan holds no room for it.
    reservation: Option<Reservation>,
    /// By group: the nodes that the plan adds and that have one of its pods.
    new_nodes: BTreeMap<Str, usize>,
    /// The holds on launches in those groups.
    holds: Vec<Hold>,
    #[serde(rename = "verdicts")]
    causes: Vec<SharedReason>,
    smallest_change: Option<Suggestion>,
    /// Those of its status, which may be a round behind the plan.
    conditions: Vec<StatusCondition>,
}

impl ReservationExplanation {
    /// Fails, with a message for the user, if there is no such object.
    pub(crate) fn new(input: &ExplainInput, owner: &SimulatedOwner) -> Result<Self, String> {
        let (conditions, why_left_out) = read_object(input, owner)?;
        let (plan, mut diagnostics) = input.plan();
        let reservation = plan.reservations().find(|(other, _)| other == owner).map(|(_, entry)| entry.clone());
        let new_nodes = new_nodes_for(&plan, owner);
        let is_own_hold = |hold: &&Hold| hold.launches.is_some() && new_nodes.contains_key(&hold.node_group);
        let mut explanation = Self {
            object_kind: owner.kind,
            object: owner.key.clone(),
            summary: format!("holds no room: {why_left_out}"),
            reservation: None,
            holds: plan.holds.iter().filter(is_own_hold).cloned().collect(),
            new_nodes,
            causes: Vec::new(),
            smallest_change: None,
            conditions,
        };
        if let Some(reservation) = reservation {
            explanation.summary = summarize(&reservation);
            explanation.causes = merge_reasons(&reservation.reasons);
            if let Some(pod) = &reservation.unplaced_pod {
                let reasons = &reservation.reasons;
                explanation.smallest_change = diagnostics.remedy(pod, reasons).or_else(|| advice_for_pod(reasons));
            }
            explanation.reservation = Some(reservation);
        }
        Ok(explanation)
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{} {} {}.", self.object_kind.api().kind, self.object, self.summary)];
        add_causes(&mut lines, &self.causes);
        let ready = self.reservation.iter().flat_map(|reservation| &reservation.ready);
        let room = ready.map(|(node, pods)| format!("{node}: {}", count(*pods as usize, "pod")));
        add_section(&mut lines, "Room on ready nodes:", room);
        let new_nodes = self.new_nodes.iter().map(|(group, nodes)| format!("{} in {group}", count(*nodes, "node")));
        add_section(&mut lines, "The plan adds for it:", new_nodes);
        add_section(&mut lines, "Launches there are held:", self.holds.iter().map(describe_hold));
        add_section(&mut lines, "Its status says:", self.conditions.iter().map(describe_condition));
        add_suggestion(&mut lines, self.smallest_change.as_ref());
        lines
    }
}

/// The object's conditions, and what it means if the plan leaves the object out.
fn read_object(input: &ExplainInput, owner: &SimulatedOwner) -> Result<(Vec<StatusCondition>, String), String> {
    let (snapshot, options) = (&input.world.snapshot, &input.options.batch);
    let found = if owner.kind == Kind::ProvisioningRequest {
        snapshot.provisioning_requests.get(&owner.key).map(|request| {
            let why = options.why_not_served(request).unwrap_or("it has failed, or its booking is over".into());
            (request.conditions.clone(), why)
        })
    } else {
        let buffer = snapshot.capacity_buffers.get(&owner.key);
        buffer.map(|buffer| (buffer.conditions.clone(), options.why_not_injected(buffer).unwrap_or_default()))
    };
    found.ok_or_else(|| {
        if snapshot.is_unavailable(owner.kind) {
            format!("there is no {owner}: the server lacks that kind, or Bellows may not read it")
        } else if options.ignores(owner.kind) {
            let flag = match owner.kind {
                Kind::CapacityBuffer => "--capacity-buffer-pod-injection-enabled",
                _ => "--enable-provisioning-requests",
            };
            format!("there is no {owner}: without {flag}, Bellows does not read that kind from a cluster")
        } else {
            format!("there is no {owner}")
        }
    })
}

fn new_nodes_for(plan: &Plan, owner: &SimulatedOwner) -> BTreeMap<Str, usize> {
    let mut by_group = BTreeMap::new();
    for scale_up in &plan.scale_up {
        for node in &scale_up.nodes {
            if node.pods.iter().any(|pod| SimulatedOwner::of(pod).as_ref() == Some(owner)) {
                *by_group.entry(scale_up.node_group.clone()).or_default() += 1;
            }
        }
    }
    by_group
}

/// Where there are reasons, they get a section of their own, and the plan's message would repeat them.
fn summarize(reservation: &Reservation) -> String {
    let Reservation { message, pods, .. } = reservation;
    match reservation.state {
        ReservationState::Ready => format!("has its room: {message}"),
        ReservationState::WaitingForNodes => format!("waits for nodes: {message}"),
        ReservationState::NoRoom => {
            format!("gets no room for {} of {}", reservation.pods_without_room(), count(*pods as usize, "pod"))
        }
        ReservationState::Invalid => format!("cannot be simulated: {message}"),
    }
}

fn describe_condition(condition: &StatusCondition) -> String {
    let StatusCondition { name, status, reason, message, .. } = condition;
    let separator = if message.is_empty() { "" } else { ": " };
    format!("{name}={status} ({reason}){separator}{message}")
}
