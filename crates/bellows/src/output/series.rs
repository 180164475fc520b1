//! Decides which plans of a live dry run are printed.

use bellows_model::{Plan, Stats, Timestamp};

#[derive(Default)]
pub struct PlanSeries {
    /// Without its times.
    last: Option<Plan>,
}

impl PlanSeries {
    /// Records the plan, and says whether it differs from the previous one in more than its times.
    pub fn is_new(&mut self, plan: &Plan) -> bool {
        let plan = Some(without_times(plan));
        let is_new = self.last != plan;
        self.last = plan;
        is_new
    }
}

/// A deadline can move in every round, as when a batch keeps growing, while the plan says nothing new.
/// Whether there is a time at all still counts.
fn without_times(plan: &Plan) -> Plan {
    fn erase(time: &mut Option<Timestamp>) {
        if time.is_some() {
            *time = Some(Timestamp::UNIX_EPOCH);
        }
    }
    let mut plan = Plan { stats: Stats::default(), ..plan.clone() };
    for removal in &mut plan.scale_down {
        erase(&mut removal.not_before);
    }
    for hold in &mut plan.holds {
        erase(&mut hold.until);
    }
    for launch in &mut plan.launches {
        launch.since = Timestamp::UNIX_EPOCH;
    }
    for disruption in &mut plan.disruptions {
        disruption.since = Timestamp::UNIX_EPOCH;
        erase(&mut disruption.until);
    }
    for replacement in &mut plan.replacements {
        replacement.since = Timestamp::UNIX_EPOCH;
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_model::{DisruptionPhase, HoldReason, LaunchState, ScaleDown};
    use serde_json::{from_value, json};

    /// A plan with one of everything that has a time, and every time at this second.
    fn plan_at(second: i64) -> Plan {
        let time = Timestamp::from_second(second).unwrap();
        let hold = json!({"nodeGroup": "web", "node": "a", "reason": "Cooldown", "message": "", "until": time});
        let launch = json!({"id": 1, "group": "web", "purpose": "Adopted", "state": "Launched", "since": time});
        let disruption = json!({
            "id": 1, "node": "b", "nodeGroup": "web", "reason": "Empty", "phase": "Tainting", "since": time, "until": time,
        });
        Plan {
            scale_down: vec![ScaleDown {
                node: "a".into(),
                node_group: "web".into(),
                moves: Vec::new(),
                released_claims: Vec::new(),
                not_before: Some(time),
            }],
            holds: vec![from_value(hold).unwrap()],
            launches: vec![from_value(launch).unwrap()],
            disruptions: vec![from_value(disruption).unwrap()],
            stats: Stats { load_ms: 0.0, plan_ms: second as f64 },
            ..Plan::default()
        }
    }

    #[test]
    fn a_plan_whose_times_moved_is_not_printed_again() {
        let mut series = PlanSeries::default();
        assert!(series.is_new(&plan_at(10)));
        assert!(!series.is_new(&plan_at(20)));
    }

    #[test]
    fn any_other_change_in_what_waits_or_is_under_way_is_printed() {
        let changes: [fn(&mut Plan); 5] = [
            |plan| plan.holds.clear(),
            |plan| plan.holds[0].reason = HoldReason::NodeBackoff,
            |plan| plan.scale_down[0].not_before = None,
            |plan| plan.launches[0].state = LaunchState::Accepted,
            |plan| plan.disruptions[0].phase = DisruptionPhase::Evicting,
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let mut series = PlanSeries::default();
            let mut plan = plan_at(10);
            series.is_new(&plan);
            change(&mut plan);
            assert!(series.is_new(&plan), "change {index}");
        }
    }
}
