//! The status that a CapacityBuffer should have, under upstream's names and reasons.

use super::buffers::{Buffer, READY_FOR_PROVISIONING, Resolved};
use super::conditions::Conditions;
use bellows_model::text::count;
use bellows_model::{Kind, Reservation, ReservationState, StatusUpdate, Timestamp};

impl Buffer {
    /// `reservation` is what the plan found for it, if it keeps room for it. `None` if its status is as it should be.
    pub fn status_update(&self, reservation: Option<&Reservation>, now: Timestamp) -> Option<StatusUpdate> {
        let object = &self.object;
        let mut conditions = Conditions::new(&object.conditions, &object.version, now);
        if let Some(resolved) = &self.resolved {
            self.set_as_controller(resolved, &mut conditions);
        }
        if let Some(reservation) = reservation {
            let (is_true, reason) = match &self.pods {
                Err(error) => (false, error.reason),
                Ok(run) if run.count == 0 => (false, "BufferIsEmpty"),
                Ok(_) if reservation.state == ReservationState::Invalid => (false, "FailedToMakeFakePods"),
                Ok(_) => (true, "FakePodsInjected"),
            };
            conditions.set("Provisioning", is_true, reason, &reservation.message);
        }

        let buffer = self.resolved.as_ref().map(|resolved| resolved.status.clone());
        if conditions.list == object.conditions && buffer.as_ref().is_none_or(|status| *status == object.status) {
            return None;
        }
        Some(StatusUpdate {
            kind: Kind::CapacityBuffer,
            key: object.key.clone(),
            version: object.version.clone(),
            conditions: conditions.list,
            buffer,
        })
    }

    fn set_as_controller(&self, resolved: &Resolved, conditions: &mut Conditions) {
        match &self.pods {
            Ok(run) => {
                let message = format!("it stands for {}", count(run.count as usize, "pod"));
                conditions.set(READY_FOR_PROVISIONING, true, "AttributesSetSuccessfully", &message);
            }
            Err(error) => conditions.set(READY_FOR_PROVISIONING, false, "FailedToSetAttributes", &error.message),
        }
        let message = resolved.quota_cut.as_ref().map(ToString::to_string).unwrap_or_default();
        conditions.set("LimitedByQuotas", resolved.quota_cut.is_some(), "ResourceQuotasAllocated", &message);
    }
}
