//! Drives disruptions through their steps against a cluster and a clock that the test controls.

use super::*;
use crate::{DrainGraph, NodeGroupsState, Options, validate_removal};
use bellows_model::*;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) fn policy() -> DisruptionPolicy {
    DisruptionPolicy {
        scale_down: ScaleDownSettings {
            unneeded_time: Duration::from_mins(10),
            unready_time: Duration::from_mins(20),
            delay_after_add: Duration::from_mins(10),
            delay_after_delete: Duration::ZERO,
            delay_after_failure: Duration::from_mins(3),
            delays_are_local: true,
            max_removals: 3,
            max_drains: 1,
            max_soft_taints: 10,
        },
        drain: DrainSettings {
            cordon: true,
            delay_after_taint: Duration::from_secs(5),
            max_eviction_time: Duration::from_mins(2),
            awaits_daemons: false,
            load_balancer_time: Duration::from_secs(30),
            detach_timeout: Duration::from_mins(2),
            deletion_delay_timeout: Duration::from_mins(2),
            evict_daemons_of_empty: false,
            evict_daemons_of_occupied: true,
        },
        options: Arc::new(Options::default()),
        timers_count_as_elapsed: false,
    }
}

pub(super) fn second(count: u64) -> Timestamp {
    after(Timestamp::UNIX_EPOCH, Duration::from_secs(count))
}

pub(super) fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

/// A pod of the ReplicaSet `web`.
pub(super) fn pod(name: &str, node: Option<&str>) -> Pod {
    let owner = Some(Owner { kind: "ReplicaSet".into(), name: "web".into() });
    let shape = Arc::new(PodShape { owner, ..PodShape::default() });
    Pod {
        key: key(name),
        uid: name.into(),
        node: node.map(Str::from),
        phase: Phase::Running,
        ready: true,
        shape,
        ..Pod::default()
    }
}

pub(super) fn removal(node: &str, pods: &[&str]) -> Removal {
    Removal {
        node: node.into(),
        group: "web".into(),
        ready: true,
        pods: pods.iter().map(|name| (key(name), (*name).into())).collect(),
        workloads: pods.iter().map(|_| key("web")).collect(),
        ..Removal::default()
    }
}

/// One node's drain. Every action works at once, and evicted pods stop at once.
pub(super) struct Drain {
    pub disruption: Disruption,
    policy: DisruptionPolicy,
    pub cluster: Store,
    turns: BudgetTurns,
    stale_reason: Option<&'static str>,
    evidence: Option<&'static str>,
    instance: InstanceStatus,
    deletion_result: DeletionResult,
    seconds: u64,
    /// Each action and ending, with its second.
    log: Vec<(u64, String)>,
}

impl Drain {
    pub fn of(pods: &[&str]) -> Self {
        let mut cluster = Store::default();
        cluster.apply(Object::Node(Node { name: "node".into(), ready: true, ..Node::default() }));
        for name in pods {
            cluster.apply(Object::Pod(pod(name, Some("node"))));
        }
        Self {
            disruption: Disruption::start(DisruptionId(1), removal("node", pods), "i-1".into(), false, second(0)),
            policy: policy(),
            cluster,
            turns: BudgetTurns::default(),
            stale_reason: None,
            evidence: None,
            instance: InstanceStatus::Running,
            deletion_result: DeletionResult::Accepted,
            seconds: 0,
            log: Vec::new(),
        }
    }

    pub fn under_budget(pods: &[&str]) -> Self {
        let mut drain = Self::of(pods);
        drain.disruption.removal.budgets = pods.iter().map(|name| (key(name), key("web"))).collect();
        drain.allow(1);
        drain
    }

    fn allow(&mut self, disruptions_allowed: u32) {
        let budget =
            PodDisruptionBudget { key: key("web"), selector: None, disruptions_allowed, waives_unhealthy: false };
        self.cluster.apply(Object::Budget(budget));
    }

    fn set_taints(&mut self, taints: Vec<Taint>) {
        self.cluster.apply(Object::Node(Node { name: "node".into(), ready: true, taints, ..Node::default() }));
    }

    pub fn fail_over(&mut self) {
        self.disruption = serde_json::from_str(&serde_json::to_string(&self.disruption).unwrap()).unwrap();
        self.disruption.resume(&self.policy, second(self.seconds));
        self.disruption.record_verdict(PlanVerdict::Removes);
    }

    /// Returns what happened up to that second, or up to the end of the disruption.
    pub fn run_until(&mut self, end: u64) -> Vec<(u64, String)> {
        while self.seconds < end && !self.log.last().is_some_and(|(_, entry)| entry.starts_with("finish")) {
            if !self.step() {
                self.seconds += 1;
            }
        }
        std::mem::take(&mut self.log)
    }

    /// Returns whether it did anything.
    fn step(&mut self) -> bool {
        let now = second(self.seconds);
        let observation = NodeObservation {
            snapshot: self.cluster.snapshot(),
            stale_reason: self.stale_reason,
            binding_evidence: self.evidence,
            instance: self.instance.clone(),
            budget_turns: &self.turns,
        };
        self.disruption.observe(&observation, now);
        match next_step(&self.disruption, &observation, &self.policy, now) {
            Step::Wait(wait) => {
                self.disruption.record_wait(wait, now);
                return false;
            }
            Step::Pause(wait) => {
                self.disruption.record_pause(wait, now);
                return false;
            }
            Step::Advance(phase) => self.disruption.advance(phase, now),
            Step::StopWaiting { .. } => self.disruption.advance(DisruptionPhase::Verifying, now),
            Step::RollBack(outcome) => self.disruption.roll_back(outcome, now),
            Step::GiveUpEvicting { cause, unrecovered } => {
                self.note(format!("back off {}", unrecovered.first().unwrap()));
                self.disruption.roll_back(Outcome::Blocked(cause), now);
            }
            Step::Finish(outcome) => self.note(format!("finish {outcome:?}")),
            Step::Act(action) => self.act(action, now),
        }
        true
    }

    fn note(&mut self, entry: impl Into<String>) {
        self.log.push((self.seconds, entry.into()));
    }

    fn act(&mut self, action: Action, now: Timestamp) {
        match action {
            Action::Taint => {
                self.note("taint");
                self.set_taints(vec![Taint::no_schedule(keys::DELETION_TAINT)]);
                self.disruption.record_taint();
            }
            Action::Untaint => {
                self.note("untaint");
                self.set_taints(Vec::new());
                self.disruption.record_untaint();
            }
            Action::LiveCheck => {
                self.note("check");
                let status =
                    validate_removal(self.cluster.snapshot(), &self.disruption.removal, &self.policy.options, now);
                self.disruption.record_live_check(status.unwrap(), now, &self.policy, now).unwrap();
            }
            Action::Evict(pods) => {
                for pod in pods {
                    self.evict(&pod, now);
                }
            }
            Action::DeleteInstance => {
                self.note("delete");
                let result = self.deletion_result.clone();
                if let Some(outcome) = self.disruption.record_deletion_result(result, &self.policy, now) {
                    self.disruption.roll_back(outcome, now);
                }
            }
            other => panic!("these nodes call for no {other:?}"),
        }
    }

    fn evict(&mut self, pod: &Pod, now: Timestamp) {
        if let Some(budget) = self.cluster.snapshot().budgets.get(&key("web")).cloned() {
            self.turns.record_attempt(&budget.key, now);
            if budget.disruptions_allowed == 0 {
                return self.disruption.record_refusal(&pod.key, "the budget".into(), now);
            }
            self.allow(budget.disruptions_allowed - 1);
            self.turns.record_eviction(&budget.key, now);
        }
        self.note(format!("evict {}", pod.key.name));
        self.cluster.remove(Kind::Pod, &pod.key);
        self.disruption.record_eviction(&pod.key, now);
    }
}

#[track_caller]
pub(super) fn assert_log(actual: Vec<(u64, String)>, expected: &[(u64, &str)]) {
    assert_eq!(Vec::from_iter(actual.iter().map(|(at, entry)| (*at, entry.as_str()))), expected);
}

pub(super) fn without_checks(mut log: Vec<(u64, String)>) -> Vec<(u64, String)> {
    log.retain(|(_, entry)| entry != "check");
    log
}

#[test]
fn a_node_is_tainted_checked_drained_checked_and_reported_only_once_the_cloud_shows_it() {
    let mut drain = Drain::of(&["a"]);
    assert_log(drain.run_until(30), &[(0, "taint"), (5, "check"), (5, "evict a"), (5, "check"), (7, "delete")]);
    assert_eq!(drain.disruption.status().waiting_for.unwrap(), "the cloud to show the deletion");
    drain.instance = InstanceStatus::Gone;
    assert_log(drain.run_until(31), &[(30, "finish Deleted")]);
}

#[test]
fn a_passing_fault_pauses_a_drain_and_everything_is_checked_again_after_it() {
    let mut drain = Drain::of(&["a"]);
    drain.run_until(6);
    drain.stale_reason = Some("the watch of jobs is failing");
    assert_log(drain.run_until(200), &[]);
    assert_eq!(drain.disruption.status().until, Some(second(306)));
    drain.stale_reason = None;
    assert_log(drain.run_until(210), &[(200, "check"), (202, "delete")]);
}

#[test]
fn a_fault_that_does_not_pass_ends_in_a_rollback() {
    let mut drain = Drain::of(&["a"]);
    drain.run_until(6);
    drain.instance = InstanceStatus::Unknown("unreachable".into());
    assert_log(drain.run_until(1000), &[(306, "untaint"), (306, "finish Failed(\"unreachable\")")]);
}

#[test]
fn evidence_of_a_binding_rolls_back_even_during_a_pause() {
    let mut drain = Drain::of(&[]);
    drain.run_until(6);
    drain.stale_reason = Some("a watch is failing");
    drain.evidence = Some("a claim selected it");
    assert_log(drain.run_until(10), &[(6, "untaint"), (6, "finish Blocked(\"a claim selected it\")")]);
}

#[test]
fn pods_under_one_budget_are_evicted_as_it_refills() {
    let mut drain = Drain::under_budget(&["a", "b", "c"]);
    assert_log(without_checks(drain.run_until(100)), &[(0, "taint"), (5, "evict a")]);
    drain.allow(1);
    // The refused pods take turns, and b was the last to be refused.
    assert_log(without_checks(drain.run_until(200)), &[(100, "evict c")]);
    drain.allow(1);
    assert_log(without_checks(drain.run_until(210)), &[(200, "evict b"), (202, "delete")]);
}

#[test]
fn a_workload_whose_replacement_never_turns_ready_loses_one_pod() {
    let log = without_checks(Drain::under_budget(&["a", "b"]).run_until(1000));
    let blocked = "finish Blocked(\"budget default/web did not refill within 2m of an eviction\")";
    assert_log(log, &[(0, "taint"), (5, "evict a"), (125, "back off default/web"), (125, "untaint"), (125, blocked)]);
}

#[test]
fn no_more_pods_are_evicted_while_the_plan_has_no_capacity_for_them() {
    let mut drain = Drain::under_budget(&["a", "b"]);
    drain.run_until(6);
    drain.allow(1);
    drain
        .disruption
        .record_verdict(PlanVerdict::Keeps { code: UnremovableReason::NoPlaceToMove, message: "full".into() });
    assert_log(drain.run_until(100), &[]);
    drain.disruption.record_verdict(PlanVerdict::Removes);
    assert_log(without_checks(drain.run_until(101)), &[(100, "evict b")]);
}

#[test]
fn a_deletion_in_doubt_is_repeated_only_after_the_lag_timeout_and_keeps_the_taint_long_after_the_last() {
    let mut drain = Drain::of(&[]);
    drain.deletion_result = DeletionResult::Unknown("INTERNAL".into());
    let failed = "finish Failed(\"the cloud did not delete its instance after 3 requests\")";
    let expected = [(0, "taint"), (7, "delete"), (69, "delete"), (131, "delete"), (431, "untaint"), (431, failed)];
    assert_log(without_checks(drain.run_until(1000)), &expected);
}

#[test]
fn a_refused_deletion_rolls_an_empty_node_back_and_is_tried_again_for_a_drained_one() {
    let refused = DeletionResult::Refused { kind: CloudErrorKind::Other, cause: "no".into() };
    for (pods, next) in [(&[][..], (7, "untaint")), (&["a"], (19, "delete"))] {
        let mut drain = Drain::of(pods);
        drain.deletion_result = refused.clone();
        drain.run_until(7);
        assert_log(without_checks(drain.run_until(20))[..2].to_vec(), &[(7, "delete"), next]);
    }
}

#[test]
fn a_new_leader_finishes_a_disruption_from_any_second_and_evicts_nothing_twice() {
    for killed_at in 0..10 {
        let mut drain = Drain::of(&["a"]);
        let mut log = drain.run_until(killed_at);
        drain.fail_over();
        let resumed = drain.run_until(killed_at + 65);
        let count = |log: &[(u64, String)], entry: &str| log.iter().filter(|(_, logged)| logged == entry).count();
        if let Some((deleted_at, _)) = resumed.iter().find(|(_, entry)| entry == "delete") {
            assert!(resumed.contains(&(deleted_at - 2, "check".into())), "{resumed:?}");
        }
        log.extend(resumed);
        assert_eq!((count(&log, "evict a"), count(&log, "untaint")), (1, 0), "{log:?}");
        assert!(count(&log, "delete") >= 1, "{log:?}");
    }
}

/// The reasons that hold each removal back. The group has ten nodes and a minimum of `min_size`.
fn holds(removals: &[Removal], cooldowns: &ScaleDownCooldowns, min_size: u32, now: Timestamp) -> Vec<Vec<HoldReason>> {
    holds_in(NodeGroup { min_size, ..NodeGroup::default() }, &[], removals, cooldowns, now)
}

fn holds_in(
    group: NodeGroup,
    budgets: &[RemovalBudget],
    removals: &[Removal],
    cooldowns: &ScaleDownCooldowns,
    now: Timestamp,
) -> Vec<Vec<HoldReason>> {
    let unneeded_since = removals.iter().map(|removal| (removal.node.clone(), second(0))).collect();
    let proposal = Proposal {
        removals,
        graph: &DrainGraph::default(),
        unneeded_since: &unneeded_since,
        known_disruptions: &BTreeSet::new(),
        stale_reason: None,
    };
    let group = NodeGroup { name: "web".into(), target_size: 10, ..group };
    let mut groups = NodeGroupsState { groups: vec![group], ..NodeGroupsState::default() };
    groups.terms.removal_budgets = budgets.into();
    let admissions = admit(&proposal, &AdmissionState { in_flight: &[], groups: &groups, cooldowns }, &policy(), now);
    let reasons = |admission| match admission {
        Admission::Wait(holds) => holds.iter().map(|hold: &Hold| hold.reason).collect(),
        _ => Vec::new(),
    };
    admissions.into_iter().map(reasons).collect()
}

#[test]
fn each_removal_that_may_not_start_says_why() {
    use HoldReason::*;
    let removals =
        [removal("a", &["x"]), removal("b", &["y"]), removal("c", &[]), removal("d", &[]), removal("e", &[])];
    let mut cooldowns = ScaleDownCooldowns::default();
    let due = second(600);
    assert_eq!(holds(&removals, &cooldowns, 0, due), [vec![], vec![Parallelism], vec![], vec![], vec![Parallelism]]);
    assert_eq!(holds(&removals[2..], &cooldowns, 9, due), [vec![], vec![MinSize], vec![MinSize]]);

    cooldowns.start_cooldown(&"web".into(), CooldownCause::ScaleUp, second(0), &policy());
    cooldowns.back_off_node(&"a".into(), "a pod landed", &policy(), second(500));
    cooldowns.back_off_workload(&key("web"), "not ready", &policy(), second(500));
    assert_eq!(
        holds(&removals[..1], &cooldowns, 0, second(599)),
        [[UnneededTime, Cooldown, NodeBackoff, WorkloadBackoff]]
    );
}

#[test]
fn a_node_that_is_given_back_waits_only_after_a_removal_that_failed() {
    let removals = [Removal { is_given_back: true, ..removal("a", &[]) }];
    let mut cooldowns = ScaleDownCooldowns::default();
    cooldowns.start_cooldown(&"web".into(), CooldownCause::ScaleUp, second(0), &policy());
    assert_eq!(holds(&removals, &cooldowns, 0, second(1)), [[]]);
    cooldowns.back_off_node(&"a".into(), "a pod landed", &policy(), second(1));
    assert_eq!(holds(&removals, &cooldowns, 0, second(2)), [[HoldReason::NodeBackoff]]);
}

#[test]
fn the_nodes_of_a_zero_or_max_group_wait_together_and_start_together() {
    let group =
        NodeGroup { options: GroupOptions { zero_or_max: true, ..GroupOptions::default() }, ..NodeGroup::default() };
    let removals = [removal("a", &["x"]), removal("b", &["y"]), removal("c", &[]), removal("d", &[])];
    let mut cooldowns = ScaleDownCooldowns::default();
    assert_eq!(holds_in(group.clone(), &[], &removals, &cooldowns, second(600)), [[]; 4]);
    let budget = RemovalBudget { max_evictions_per_hour: Some(1), ..RemovalBudget::default() };
    assert_eq!(holds_in(group.clone(), &[budget], &removals, &cooldowns, second(600)), [[HoldReason::Budget]; 4]);
    cooldowns.back_off_node(&"d".into(), "a pod landed", &policy(), second(599));
    assert_eq!(holds_in(group, &[], &removals, &cooldowns, second(600)), [[HoldReason::NodeBackoff]; 4]);
}

#[test]
fn a_scale_up_cools_down_only_its_own_group_unless_told_otherwise() {
    for delays_are_local in [true, false] {
        let mut policy = policy();
        policy.scale_down.delays_are_local = delays_are_local;
        let mut cooldowns = ScaleDownCooldowns::default();
        cooldowns.start_cooldown(&"busy".into(), CooldownCause::ScaleUp, second(0), &policy);
        let is_free = |group: &str, at: u64| cooldowns.cooldown(group, second(at)).is_none();
        assert_eq!([is_free("busy", 599), is_free("idle", 599), is_free("busy", 600)], [false, delays_are_local, true]);
    }
}

#[test]
fn a_launch_after_an_eviction_counts_against_a_workload_unless_that_has_been_scaled_up() {
    let with_replicas = |replicas: u32| {
        let mut cluster = Store::default();
        cluster.apply(Object::Controller(
            Kind::ReplicaSet,
            Controller { key: key("web"), replicas: Some(replicas), ..Controller::default() },
        ));
        cluster.snapshot().clone()
    };
    let pending = pod("replacement", None);
    for (replicas, seconds, counts) in [(2, 60, true), (3, 60, false), (2, 300, false)] {
        let mut cooldowns = ScaleDownCooldowns::default();
        assert!(!cooldowns.take_eviction_behind_launch(&pending, &with_replicas(2), &policy(), second(0)));
        cooldowns.record_eviction(&pod("a", Some("node")), &with_replicas(2), second(0));
        assert_eq!(
            cooldowns.take_eviction_behind_launch(&pending, &with_replicas(replicas), &policy(), second(seconds)),
            counts
        );
    }
}

#[test]
fn a_workload_is_backed_off_for_longer_each_time() {
    let mut cooldowns = ScaleDownCooldowns::default();
    for (minute, until) in [(1, 21), (101, 141), (201, 281)] {
        assert_eq!(cooldowns.back_off_workload(&key("web"), "", &policy(), second(minute * 60)), second(until * 60));
    }
}

#[test]
fn an_instance_is_not_gone_merely_because_its_group_cannot_be_read() {
    let status = |read_failure: Option<Str>| {
        let groups = vec![NodeGroup { name: "web".into(), read_failure, ..NodeGroup::default() }];
        InstanceStatus::of("web", "i-1", &NodeGroupsState { groups, ..NodeGroupsState::default() })
    };
    assert_eq!(status(None), InstanceStatus::Gone);
    assert!(matches!(status(Some("INTERNAL".into())), InstanceStatus::Unknown(_)));
}

#[test]
fn under_consolidation_the_largest_pod_is_evicted_first() {
    let mut drain = Drain::of(&["a", "b", "c"]);
    Arc::make_mut(&mut drain.policy.options).consolidation.enabled = true;
    for (name, cpu) in [("a", 100), ("b", 900), ("c", 500)] {
        let mut pod = pod(name, Some("node"));
        Arc::make_mut(&mut pod.shape).requests.cpu = cpu;
        drain.cluster.apply(Object::Pod(pod));
    }
    let log = drain.run_until(60);
    let evicted: Vec<&str> = log.iter().filter_map(|(_, entry)| entry.strip_prefix("evict ")).collect();
    assert_eq!(evicted, ["b", "c", "a"]);
}
