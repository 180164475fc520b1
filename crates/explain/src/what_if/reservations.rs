//! ProvisioningRequests and CapacityBuffers in a what-if.

use super::SimulatedCluster;
use bellows_model::{Kind, LeftOut, ObjectKey, Plan, Reservation, ReservationState, SimulatedOwner, StrandedPod};
use bellows_plan::BatchOptions;
use std::collections::BTreeMap;

impl SimulatedCluster {
    /// For a request or buffer that has just been applied from a manifest.
    pub(super) fn note_reservation(&mut self, kind: Kind, key: ObjectKey) {
        let owner = SimulatedOwner { kind, key };
        self.report.changes.push(format!("{owner} is applied"));
        self.desired_reservations.insert(owner);
    }

    /// Reports the manifests' requests and buffers that the plan has left out, and counts as stranded one pod of each
    /// that lacks room. One that lacks as much in the actual cluster is left out, unless the manifests have it.
    pub(super) fn report_reservations(&mut self, options: &BatchOptions, actual_plan: &Plan, plan: &Plan) {
        let before: BTreeMap<SimulatedOwner, &Reservation> = actual_plan.reservations().collect();
        let snapshot = self.store.snapshot();
        for owner in &self.desired_reservations {
            let why_left_out = match owner.kind {
                Kind::CapacityBuffer => {
                    snapshot.capacity_buffers.get(&owner.key).and_then(|buffer| options.why_not_injected(buffer))
                }
                _ => snapshot.provisioning_requests.get(&owner.key).and_then(|request| options.why_not_served(request)),
            };
            self.report.left_out.extend(why_left_out.map(|message| LeftOut { object: owner.to_string(), message }));
        }
        for (owner, reservation) in plan.reservations() {
            let is_desired = self.desired_reservations.contains(&owner);
            let lacked_before = before.get(&owner).map_or(0, |earlier| earlier.pods_without_room());
            if reservation.state == ReservationState::Invalid && is_desired {
                self.report.left_out.push(LeftOut { object: owner.to_string(), message: reservation.message.clone() });
            } else if let Some(pod) = &reservation.unplaced_pod
                && (is_desired || reservation.pods_without_room() > lacked_before)
            {
                self.report
                    .stranded_pods
                    .push(StrandedPod { pod: pod.key.clone(), message: reservation.message.clone() });
            }
        }
    }
}
