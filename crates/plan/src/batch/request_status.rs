//! The conditions that a ProvisioningRequest should have, under upstream's names and reasons.

use super::conditions::Conditions;
use super::requests::{
    BOOKING_EXPIRED, BOOKING_TIME, FAILED, MAX_WAIT, MISSING_OBJECT_GRACE, PROVISIONED, Request, RequestPhase,
};
use bellows_model::text::duration;
use bellows_model::{Kind, Reservation, ReservationState, Snapshot, StatusUpdate, Timestamp, younger_than};

/// Upstream has no such reason, since it calls a request provisioned as soon as the cloud has taken its call.
const WAITING_FOR_NODES: &str = "WaitingForNodes";
const CANNOT_CHECK: &str = "FailedToCheckCapacity";

/// Whether an update declares a failure, which cannot be taken back.
pub(crate) fn is_failure(update: &StatusUpdate) -> bool {
    update.conditions.iter().any(|condition| condition.name == FAILED && condition.is_true())
}

impl Request {
    /// `reservation` is what the plan found for it, and `is_used_up` says that all its real pods are bound.
    /// `None` if its status is as it should be.
    pub fn status_update(
        &self,
        reservation: Option<&Reservation>,
        is_used_up: bool,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> Option<StatusUpdate> {
        let object = &self.object;
        let mut conditions = Conditions::new(&object.conditions, &object.version, now);
        match (self.phase, reservation) {
            (RequestPhase::Waiting, Some(reservation)) => {
                if object.true_condition("Accepted").is_none() {
                    conditions.set("Accepted", true, "Accepted", "Bellows serves this request");
                }
                self.answer(reservation, snapshot, now, &mut conditions);
            }
            (RequestPhase::Booked { .. }, _) if is_used_up => {
                conditions.set(BOOKING_EXPIRED, true, "CapacityBookingConsumed", "all its pods are bound");
            }
            (RequestPhase::BookingOver, _) => {
                let message = format!("its room was held for {}", duration(BOOKING_TIME));
                conditions.set(BOOKING_EXPIRED, true, "CapacityReservationTimeExpired", &message);
            }
            (RequestPhase::WaitedTooLong, _) => {
                let message = format!("it was not provisioned within {}", duration(MAX_WAIT));
                conditions.set(FAILED, true, "Expired", &message);
            }
            _ => {}
        }
        if conditions.list == object.conditions {
            return None;
        }
        Some(StatusUpdate {
            kind: Kind::ProvisioningRequest,
            key: object.key.clone(),
            version: object.version.clone(),
            conditions: conditions.list,
            buffer: None,
        })
    }

    fn answer(&self, reservation: &Reservation, snapshot: &Snapshot, now: Timestamp, conditions: &mut Conditions) {
        let object = &self.object;
        let has_waited_for_nodes = object.condition(PROVISIONED).is_some_and(|known| known.reason == WAITING_FOR_NODES);
        let invalid_since = match object.condition(PROVISIONED) {
            Some(known) if known.reason == CANNOT_CHECK => known.last_transition_time.or(object.created),
            _ => Some(now),
        };
        // A failure is final, so it is not declared for what may be the fault of a watch or of Bellows' role.
        let may_become_valid = self.pods.is_ok()
            || snapshot.is_unavailable(Kind::PodTemplate)
            || younger_than(invalid_since, MISSING_OBJECT_GRACE, now);
        let (name, is_true, reason) = match reservation.state {
            ReservationState::Ready if has_waited_for_nodes => (PROVISIONED, true, "CapacityIsProvisioned"),
            ReservationState::Ready => (PROVISIONED, true, "CapacityIsFound"),
            ReservationState::WaitingForNodes => (PROVISIONED, false, WAITING_FOR_NODES),
            ReservationState::NoRoom if object.no_retry && !self.is_atomic_scale_up() => {
                (FAILED, true, "CapacityIsNotFound")
            }
            ReservationState::NoRoom => (PROVISIONED, false, "CapacityIsNotFound"),
            ReservationState::Invalid if may_become_valid => (PROVISIONED, false, CANNOT_CHECK),
            ReservationState::Invalid => (FAILED, true, "FailedToCreatePods"),
        };
        conditions.set(name, is_true, reason, &reservation.message);
    }
}
