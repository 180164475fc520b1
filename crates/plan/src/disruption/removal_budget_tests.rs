//! Admits removals under the budgets of `--config`.

use super::tests::{key, policy, removal, second};
use super::*;
use crate::{DrainGraph, NodeGroupsState};
use bellows_model::DisruptionReason::{Cheaper, Empty, Underutilized};
use bellows_model::HoldReason::{Budget, Window};
use bellows_model::{Hold, HoldReason, Instance, InstanceState, NodeGroup, RemovalBudget};
use serde_json::{Value, json};

const HOUR: u64 = 3600;

/// Groups `web`, `db-a` and `db-b` with ten nodes each, in which only the budgets hold anything back.
struct Cluster {
    groups: NodeGroupsState,
    cooldowns: ScaleDownCooldowns,
    in_flight: Vec<Disruption>,
}

impl Cluster {
    /// The budgets are in their stored form.
    fn with(budgets: Value) -> Self {
        let group = |name: &str| NodeGroup {
            name: name.into(),
            target_size: 10,
            instances: (0..10).map(|n| Instance { id: format!("{name}-{n}").into(), ..Instance::default() }).collect(),
            ..NodeGroup::default()
        };
        let mut groups = NodeGroupsState { groups: ["web", "db-a", "db-b"].map(group).into(), ..Default::default() };
        groups.terms.removal_budgets = serde_json::from_value(budgets).unwrap();
        Self { groups, cooldowns: ScaleDownCooldowns::default(), in_flight: Vec::new() }
    }

    fn start(&mut self, removal: Removal) {
        self.in_flight.push(Disruption::start(DisruptionId(1), removal, "i-1".into(), false, second(0)));
    }

    fn in_state<T>(&self, read: impl FnOnce(&AdmissionState) -> T) -> T {
        let in_flight: Vec<&Disruption> = self.in_flight.iter().collect();
        read(&AdmissionState { in_flight: &in_flight, groups: &self.groups, cooldowns: &self.cooldowns })
    }

    /// The first hold of each removal.
    fn admit(&self, removals: &[Removal], at: u64) -> Vec<Option<Hold>> {
        let proposal = Proposal {
            removals,
            graph: &DrainGraph::default(),
            unneeded_since: &BTreeMap::new(),
            known_disruptions: &self.in_flight.iter().map(|disruption| disruption.node().clone()).collect(),
            stale_reason: None,
        };
        let mut policy = DisruptionPolicy { timers_count_as_elapsed: true, ..policy() };
        (policy.scale_down.max_removals, policy.scale_down.max_drains) = (100, 100);
        let first_hold = |admission| match admission {
            Admission::Wait(mut holds) => Some(holds.remove(0)),
            _ => None,
        };
        self.in_state(|state| admit(&proposal, state, &policy, second(at))).into_iter().map(first_hold).collect()
    }

    fn starts(&self, removals: &[Removal], at: u64) -> Vec<bool> {
        self.admit(removals, at).iter().map(Option::is_none).collect()
    }

    fn step_holds(&self, removals: &[Removal], minutes: u64, at: u64) -> Vec<(String, HoldReason, Option<Timestamp>)> {
        let holds =
            self.in_state(|state| removal_budget_holds(removals, Duration::from_mins(minutes), state, second(at)));
        holds.into_iter().map(|hold| (hold.node.unwrap().into(), hold.reason, hold.until)).collect()
    }
}

fn node(group: &str, name: &str, pods: usize) -> Removal {
    let pods = (0..pods).map(|n| (key(&format!("{name}-{n}")), Str::default())).collect();
    Removal { group: group.into(), pods, ..removal(name, &[]) }
}

fn from_two_to_four() -> Value {
    json!({"timeZone": "UTC", "windows": [{"start": "02:00", "end": "04:00"}]})
}

#[test]
fn max_nodes_is_for_the_matching_groups_together_and_every_budget_holds() {
    let removals = [node("db-a", "a", 1), node("db-b", "b", 0), node("web", "c", 1), node("web", "d", 0)];
    let cluster =
        Cluster::with(json!([{"nodeGroups": ["db-*"], "maxNodes": {"Count": 1}}, {"maxNodes": {"Count": 2}}]));
    assert_eq!(cluster.starts(&removals, 0), [true, false, true, false]);
    let cluster = Cluster::with(json!([{"reasons": ["Empty"], "maxNodes": {"Count": 0}}]));
    assert_eq!(cluster.starts(&removals, 0), [true, false, true, false]);
}

#[test]
fn a_percentage_is_of_the_matching_groups_nodes_rounded_up() {
    let removals: Vec<Removal> = (0..5).map(|n| node("db-a", &n.to_string(), 0)).collect();
    let started = |percent: u8, deleting: usize| {
        let mut cluster = Cluster::with(json!([{"nodeGroups": ["db-*"], "maxNodes": {"Percent": percent}}]));
        for instance in &mut cluster.groups.groups[2].instances[..deleting] {
            instance.state = InstanceState::Deleting;
        }
        cluster.starts(&removals, 0).into_iter().filter(|starts| *starts).count()
    };
    assert_eq!([started(0, 0), started(1, 0), started(10, 0), started(11, 0), started(10, 10)], [0, 1, 2, 3, 1]);
}

#[test]
fn a_node_counts_until_its_disruption_only_awaits_the_cloud() {
    let mut cluster = Cluster::with(json!([{"maxNodes": {"Count": 1}}]));
    cluster.start(node("web", "a", 1));
    cluster.in_flight[0].advance(DisruptionPhase::Deleting, second(0));
    assert_eq!(cluster.starts(&[node("web", "b", 0)], 0), [false]);
    cluster.in_flight[0].record_deletion_result(DeletionResult::Accepted, &policy(), second(0));
    assert_eq!(cluster.starts(&[node("web", "b", 0)], 0), [true]);
}

#[test]
fn a_drain_needs_room_beside_past_evictions_and_those_still_to_be_made() {
    let mut cluster = Cluster::with(json!([{"nodeGroups": ["web"], "maxEvictionsPerHour": 10}]));
    cluster.cooldowns.evictions.record(&"web".into(), Underutilized, 2, second(59));
    cluster.cooldowns.evictions.record(&"db-a".into(), Underutilized, 50, second(59));
    cluster.start(node("web", "a", 4));
    cluster.in_flight[0].record_eviction(&key("a-0"), second(600));
    cluster.cooldowns.evictions.record(&"web".into(), Underutilized, 1, second(600));

    let removals = [node("web", "b", 3), node("web", "c", 2), node("web", "d", 1), node("web", "e", 0)];
    assert_eq!(cluster.starts(&removals, 600), [true, false, true, true]);
    let until = |pods, at| cluster.admit(&[node("web", "b", pods)], at).remove(0).map(|hold| hold.until);
    assert_eq!(until(6, 59 + HOUR), Some(Some(second(60 + HOUR))));
    assert_eq!(until(6, 60 + HOUR), None);
    assert_eq!(until(7, 600), Some(Some(second(660 + HOUR))));
    assert_eq!(until(8, 600), Some(None));
}

#[test]
fn a_node_with_more_pods_than_the_limit_can_never_go() {
    let cluster = Cluster::with(json!([{"name": "calm", "maxEvictionsPerHour": 2}]));
    let hold = cluster.admit(&[node("web", "a", 3)], 0).remove(0).unwrap();
    let message =
        "removal budget calm allows 2 evictions an hour and the node needs 3, so it can never go under this budget";
    assert_eq!((hold.reason, hold.message.as_str(), hold.until), (Budget, message, None));
}

#[test]
fn an_eviction_without_an_answer_counts_once_and_a_refused_one_does_not() {
    let mut drain = Disruption::start(DisruptionId(1), node("web", "a", 5), "i-1".into(), false, second(0));
    for pod in ["a-0", "a-0", "a-1", "a-1", "a-2", "a-3", "a-3"] {
        drain.record_eviction_sent(&key(pod));
    }
    drain.record_eviction(&key("a-1"), second(1));
    drain.record_refusal(&key("a-2"), String::new(), second(1));
    drain.record_refusal(&key("a-3"), String::new(), second(1));
    let mut resumed: Disruption = serde_json::from_str(&serde_json::to_string(&drain).unwrap()).unwrap();
    assert_eq!([drain.take_unanswered_evictions(), drain.take_unanswered_evictions()], [2, 0]);

    resumed.resume(&policy(), second(2));
    assert_eq!(resumed.take_unanswered_evictions(), 4, "the last leader may have evicted any of the others");
}

#[test]
fn evictions_are_kept_by_the_minute_and_only_while_a_budget_needs_them() {
    let mut history = EvictionHistory::default();
    for (group, reason, at) in
        [("web", Cheaper, 0), ("web", Cheaper, 59), ("web", Underutilized, 0), ("db", Cheaper, 0)]
    {
        history.record(&group.into(), reason, 1, second(at));
    }
    let budgets =
        json!([{"nodeGroups": ["web"], "reasons": ["Cheaper"], "maxEvictionsPerHour": 5}, {"maxNodes": {"Count": 1}}]);
    let budgets: Vec<RemovalBudget> = serde_json::from_value(budgets).unwrap();
    history.forget_unneeded(&budgets, second(HOUR));
    assert_eq!(json!(history), json!([{"minute": second(0), "group": "web", "reason": "Cheaper", "count": 2}]));
    history.forget_unneeded(&budgets, second(HOUR + 60));
    assert!(history.is_empty());
}

#[test]
fn only_removals_that_evict_wait_for_a_window() {
    let cluster = Cluster::with(json!([{"schedule": from_two_to_four()}]));
    let removals = [node("web", "a", 1), node("web", "b", 0), Removal { ready: false, ..node("web", "c", 0) }];
    for (at, is_open) in [(2 * HOUR - 1, false), (2 * HOUR, true), (4 * HOUR - 1, true), (4 * HOUR, false)] {
        assert_eq!(cluster.starts(&removals, at), [is_open, true, true], "{at}");
    }
    let hold = cluster.admit(&removals, 4 * HOUR).remove(0).unwrap();
    assert_eq!((hold.reason, hold.until), (Window, Some(second(26 * HOUR))));
}

#[test]
fn a_step_needs_its_window_to_stay_open_for_at_most_half_its_length() {
    let cluster = Cluster::with(json!([{"schedule": from_two_to_four()}]));
    let step = [node("web", "a", 1), node("web", "b", 0)];
    let closing = [("a".to_owned(), Window, Some(second(26 * HOUR)))];
    assert_eq!(cluster.step_holds(&step, 15, 4 * HOUR - 900), []);
    assert_eq!(cluster.step_holds(&step, 15, 4 * HOUR - 899), closing);
    assert_eq!(cluster.step_holds(&step, 600, 3 * HOUR), []);
    assert_eq!(cluster.step_holds(&step, 600, 3 * HOUR + 1), closing);

    let always = json!({"timeZone": "UTC", "windows": [{"start": "00:00", "end": "24:00"}]});
    assert_eq!(Cluster::with(json!([{"schedule": always}])).step_holds(&step, 1 << 40, 24 * HOUR - 1), []);
}

#[test]
fn a_step_needs_room_for_all_its_evictions_but_not_for_all_its_nodes_at_once() {
    let mut cluster =
        Cluster::with(json!([{"nodeGroups": ["web"], "maxNodes": {"Count": 1}, "maxEvictionsPerHour": 5}]));
    let step = [node("web", "a", 3), node("web", "b", 2), node("db-a", "c", 9)];
    assert_eq!(cluster.step_holds(&step, 0, 0), []);
    cluster.cooldowns.evictions.record(&"web".into(), Underutilized, 1, second(0));
    let held = |name: &str| (name.to_owned(), Budget, Some(second(HOUR + 60)));
    assert_eq!(cluster.step_holds(&step, 0, 0), [held("a"), held("b")]);
    cluster.start(step[0].clone());
    assert_eq!(cluster.step_holds(&step, 0, 0), [held("b")]);
    assert_eq!(cluster.step_holds(&step, 0, HOUR + 60), []);

    let stopped = Cluster::with(json!([{"nodeGroups": ["db-a"], "maxNodes": {"Percent": 0}}]));
    assert_eq!(stopped.step_holds(&step, 0, 0), [("c".to_owned(), Budget, None)]);
}

#[test]
fn the_planner_is_told_the_tightest_eviction_limit() {
    let cluster = Cluster::with(json!([
        {"nodeGroups": ["db-*"], "maxEvictionsPerHour": 50},
        {"nodeGroups": ["db-a"], "reasons": ["Cheaper"], "maxEvictionsPerHour": 5},
        {"reasons": ["Empty"], "maxNodes": {"Count": 0}},
        {"maxNodes": {"Count": 1}},
    ]));
    let asked = [("db-a", Cheaper), ("db-a", Underutilized), ("db-a", Empty), ("web", Cheaper)];
    let limits = asked.map(|(group, reason)| most_evictions_an_hour(&cluster.groups.terms, group, reason));
    assert_eq!(limits, [Some(5), Some(50), Some(0), None]);
}
