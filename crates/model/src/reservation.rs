//! What a plan says of a ProvisioningRequest or a CapacityBuffer.

use crate::{ObjectKey, Pod, Reason, Str};
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The room that one ProvisioningRequest or CapacityBuffer asks for, and how much of it there is.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub object: ObjectKey,
    pub state: ReservationState,
    /// How many simulated pods it has. For a request, that leaves out those whose real pods have a node.
    pub pods: u32,
    /// By ready node: how many of them have room there.
    pub ready: BTreeMap<Str, u32>,
    /// How many have room on nodes that are planned, upcoming or starting.
    pub upcoming: u32,
    pub message: String,
    /// Why `unplaced_pod` gets no node.
    #[serde(skip_serializing_if = "<[Reason]>::is_empty")]
    pub reasons: Arc<[Reason]>,
    /// One of the pods that have no room.
    #[serde(skip)]
    pub unplaced_pod: Option<Arc<Pod>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ReservationState {
    /// Every pod has room on a ready node.
    Ready,
    /// Every pod has room, and some have it on nodes that are still to come.
    WaitingForNodes,
    /// Some pod has no room, and gets no node.
    NoRoom,
    /// Its pods cannot be built, as when its template is missing.
    Invalid,
}

impl Reservation {
    pub fn ready_pods(&self) -> u32 {
        self.ready.values().sum()
    }

    pub fn pods_without_room(&self) -> u32 {
        self.pods.saturating_sub(self.ready_pods() + self.upcoming)
    }
}
