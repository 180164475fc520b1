//! Follows replacements from their admission to their result.

use super::tests::{key, policy, removal, second};
use super::*;
use crate::{DrainGraph, MaintenanceFindings, NodeGroupsState, NodeRequest, PlannedLaunch, PlannedReplacement};
use bellows_model::HoldReason::{Budget, ConsolidationBackoff, EarlierStep, Parallelism, UnneededTime, Window};
use bellows_model::ReplacementPhase::{Draining, Launching, Settling};
use bellows_model::*;
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

const DRIVER: &str = "ebs.csi.aws.com";
const LAUNCH: LaunchId = LaunchId(7);

/// Replaces the node, at 0.4/h, with one at 0.1/h.
fn step(node: &str) -> PlannedReplacement {
    let request = NodeRequest { group: "small".into(), zone: None };
    PlannedReplacement {
        id: None,
        reason: DisruptionReason::Cheaper,
        removals: vec![Removal { under_consolidation: true, ..removal(node, &["web-1"]) }],
        launches: vec![PlannedLaunch { request, drivers: [DRIVER.into()].into() }],
        saves_per_hour: 0.3,
        needs_earlier_step: false,
        spare_launches: Vec::new(),
    }
}

fn web_pod() -> Pod {
    let owner = Some(Owner { kind: "ReplicaSet".into(), name: "web".into() });
    Pod { key: key("web-2"), shape: Arc::new(PodShape { owner, ..PodShape::default() }), ..Pod::default() }
}

struct Cluster {
    replacements: Replacements,
    policy: DisruptionPolicy,
    store: Store,
    groups: NodeGroupsState,
    registered: Vec<ReplacementNode>,
    initialized: BTreeSet<Str>,
    progressing: BTreeSet<Str>,
    findings: MaintenanceFindings,
}

impl Cluster {
    fn new() -> Self {
        let group = |(name, price): (&str, f64)| NodeGroup {
            name: name.into(),
            price_per_hour: Some(price),
            revision: Some("1".into()),
            ..Default::default()
        };
        let mut policy = policy();
        Arc::make_mut(&mut policy.options).consolidation.enabled = true;
        Self {
            replacements: Replacements::default(),
            policy,
            store: Store::default(),
            groups: NodeGroupsState { groups: [("web", 0.4), ("small", 0.1)].map(group).into(), ..Default::default() },
            registered: Vec::new(),
            initialized: BTreeSet::new(),
            progressing: BTreeSet::new(),
            findings: MaintenanceFindings::default(),
        }
    }

    fn launching() -> Self {
        let mut cluster = Self::new();
        let id = cluster.replacements.start(&step("old"), &cluster.groups, second(0)).id;
        cluster.replacements.record_launches(id, &[LAUNCH]);
        cluster.set_launch(LaunchState::Launched);
        cluster
    }

    fn draining() -> Self {
        let mut cluster = Self::launching();
        cluster.register();
        cluster.start_driver();
        cluster.observe(60);
        cluster
    }

    fn set_launch(&mut self, state: LaunchState) {
        let (group, purpose) = ("small".into(), LaunchPurpose::Replacement);
        self.groups.launches =
            vec![Launch { id: LAUNCH, group, zone: None, purpose, state, since: second(0), instance: None }];
    }

    fn register(&mut self) {
        self.groups.launches.clear();
        self.registered.push(ReplacementNode { launch: LAUNCH, name: "new".into(), registered: second(30) });
        self.initialized.insert("new".into());
    }

    fn start_driver(&mut self) {
        let drivers = vec![NodeDriver { name: DRIVER.into(), attach_limit: None, topology_keys: Vec::new() }];
        self.store.apply(Object::CsiNode(CsiNode { name: "new".into(), drivers, ..CsiNode::default() }));
    }

    fn drain(&mut self, at: u64) {
        self.replacements.record_eviction("old", &web_pod(), second(at));
        self.replacements.record_disruption_end(&step("old").removals[0], &Outcome::Deleted, second(at));
        assert_eq!((self.observe(at), self.phase()), (None, Settling));
    }

    fn fail_over(&mut self, at: u64) {
        self.replacements = serde_json::from_str(&serde_json::to_string(&self.replacements).unwrap()).unwrap();
        self.replacements.resume(&self.policy, second(at));
    }

    fn observe(&mut self, at: u64) -> Option<ReplacementResult> {
        let observation = ReplacementObservation {
            snapshot: self.store.snapshot(),
            groups: &self.groups,
            last_launch: LAUNCH,
            replacement_nodes: &self.registered,
            initialized: &self.initialized,
            progressing: &self.progressing,
        };
        let result = self.replacements.observe(&observation, &self.policy, second(at)).pop();
        self.replacements.observe_maintenance(&self.findings, &observation, |_| false, &self.policy, second(at));
        result
    }

    fn phase(&self) -> ReplacementPhase {
        self.replacements.active()[0].phase()
    }

    /// The first hold of each step, whose old nodes have been unneeded since second 0.
    fn holds(&self, steps: &[PlannedReplacement], at: u64) -> Vec<Option<HoldReason>> {
        let unneeded_since = steps.iter().map(|step| (step.removals[0].node.clone(), second(0))).collect();
        let proposal = Proposal {
            removals: &[],
            graph: &DrainGraph::default(),
            unneeded_since: &unneeded_since,
            known_disruptions: &BTreeSet::new(),
            stale_reason: None,
        };
        let cooldowns = &ScaleDownCooldowns::default();
        let state = AdmissionState { in_flight: &[], groups: &self.groups, cooldowns };
        let first_hold = |admission| match admission {
            Admission::Wait(holds) => Some(holds[0].reason),
            _ => None,
        };
        admit_replacements(steps, &[], &proposal, &state, &self.replacements, &self.policy, second(at))
            .into_iter()
            .map(first_hold)
            .collect()
    }
}

#[test]
fn a_step_waits_for_its_unneeded_time_and_its_turn() {
    let steps = [step("a"), step("b"), PlannedReplacement { needs_earlier_step: true, ..step("c") }];
    assert_eq!(Cluster::new().holds(&steps, 599), [Some(UnneededTime); 3]);
    assert_eq!(Cluster::new().holds(&steps, 600), [None, Some(Parallelism), Some(EarlierStep)]);
    assert_eq!(Cluster::launching().holds(&steps[..1], 600), [Some(Parallelism)]);
}

#[test]
fn a_node_is_replaced_in_vain_three_times_a_day_at_most() {
    const HOUR: u64 = 3600;
    let mut cluster = Cluster::new();
    for (hour, hold) in [(0, None), (1, None), (2, Some(HoldReason::NodeBackoff))] {
        let (old, at) = (&step("a").removals[0], second(hour * HOUR));
        let id = cluster.replacements.start(&step("a"), &cluster.groups, at).id;
        cluster.replacements.record_disruption_end(old, &Outcome::Blocked("a webhook refused".into()), at);
        cluster.replacements.cancel(id);
        cluster.fail_over(hour * HOUR);
        assert_eq!(cluster.holds(&[step("a")], (hour + 1) * HOUR), [hold]);
    }
    assert_eq!(cluster.holds(&[step("a"), step("b")], 23 * HOUR), [Some(HoldReason::NodeBackoff), None]);
    assert_eq!(cluster.holds(&[step("a")], 24 * HOUR), [None]);
}

#[test]
fn nothing_is_launched_for_drains_that_a_budget_would_hold() {
    let under = |budget, at| {
        let mut cluster = Cluster::new();
        cluster.groups.terms.removal_budgets = serde_json::from_value(json!([budget])).unwrap();
        cluster.holds(&[step("a")], at)[0]
    };
    assert_eq!(under(json!({"name": "none", "maxEvictionsPerHour": 0}), 600), Some(Budget));
    let first_hour =
        json!({"name": "early", "schedule": {"timeZone": "UTC", "windows": [{"start": "00:00", "end": "01:00"}]}});
    assert_eq!(under(first_hour.clone(), 49 * 60), None);
    assert_eq!(under(first_hour, 51 * 60), Some(Window), "the window closes before the drain could start");
}

#[test]
fn draining_starts_only_once_the_new_node_runs_its_driver_even_across_a_restart() {
    let mut cluster = Cluster::launching();
    assert_eq!((cluster.observe(10), cluster.phase()), (None, Launching));
    cluster.register();
    cluster.fail_over(40);
    assert_eq!((cluster.observe(40), cluster.phase()), (None, Launching));
    assert_eq!(cluster.replacements.for_planning().replacements[0].awaited.len(), 1);
    cluster.start_driver();
    assert_eq!((cluster.observe(50), cluster.phase()), (None, Draining));
    assert_eq!(cluster.replacements.for_planning().replacements[0].awaited, []);
}

#[test]
fn a_failed_launch_cancels_the_step_and_slows_its_group() {
    let mut cluster = Cluster::launching();
    cluster.set_launch(LaunchState::Failed { failure: LaunchFailure::TimedOut, cause: "no capacity".into() });
    let result = cluster.observe(20).unwrap();
    assert_eq!(result.outcome, ReplacementOutcome::Cancelled);
    assert_eq!(result.setback.unwrap(), "a launch in group small failed: no capacity");
    assert_eq!(cluster.replacements.for_planning().last_backed_off, [("small".into(), second(20))].into());
    assert_eq!(cluster.holds(&[step("a")], 600), [None]);
}

#[test]
fn a_node_that_never_runs_its_driver_ends_the_step() {
    let mut cluster = Cluster::launching();
    cluster.register();
    let limit = 30 + cluster.policy.options.max_node_startup_time.as_secs();
    assert_eq!((cluster.observe(limit - 1), cluster.phase()), (None, Launching));
    cluster.observe(limit);
    assert_eq!(cluster.replacements.for_planning().replacements, []);
    let result = cluster.observe(limit + 10).unwrap();
    assert_eq!((result.outcome, result.real_saving), (ReplacementOutcome::Missed, -0.1));
    assert!(result.setback.unwrap().contains(DRIVER));
}

#[test]
fn the_saving_is_known_once_the_evicted_pods_are_bound() {
    let mut cluster = Cluster::draining();
    cluster.store.apply(Object::Pod(web_pod()));
    cluster.drain(100);
    assert_eq!(cluster.observe(200), None);
    cluster.store.remove(Kind::Pod, &web_pod().key);
    let result = cluster.observe(201).unwrap();
    assert_eq!((result.outcome, result.real_saving), (ReplacementOutcome::Saved, 0.3));
    assert_eq!(cluster.holds(&[step("a")], 600), [None]);
}

#[test]
fn a_step_whose_pods_needed_another_node_backs_consolidation_off_even_across_a_restart() {
    let mut cluster = Cluster::draining();
    cluster.drain(100);
    cluster.replacements.record_node_launched_for(&key("another"), 5.0);
    cluster.replacements.record_node_launched_for(&key("web"), 0.2);
    let result = cluster.observe(110).unwrap();
    assert_eq!((result.outcome, result.real_saving), (ReplacementOutcome::Missed, 0.1));
    cluster.fail_over(120);
    assert_eq!(cluster.holds(&[step("a")], 709), [Some(ConsolidationBackoff)]);
    assert_eq!(cluster.holds(&[step("a")], 710), [None]);
}

#[test]
fn an_old_node_that_stays_out_of_the_plan_is_given_up() {
    let mut cluster = Cluster::draining();
    cluster.progressing.insert("old".into());
    assert_eq!((cluster.observe(5000), cluster.phase()), (None, Draining));
    cluster.progressing.clear();
    assert_eq!((cluster.observe(5001), cluster.phase()), (None, Draining));
    assert_eq!((cluster.observe(5601), cluster.phase()), (None, Settling));
    assert_eq!(cluster.observe(5611).unwrap().setback.unwrap(), "node old can no longer be drained");
}

#[test]
fn a_new_leader_gives_up_a_step_that_it_cannot_or_may_not_resume() {
    let mut without_launches = Cluster::new();
    without_launches.replacements.start(&step("old"), &without_launches.groups, second(0));
    let mut without_flag = Cluster::draining();
    without_flag.policy = policy();
    for mut cluster in [without_launches, without_flag] {
        cluster.fail_over(70);
        assert_eq!((cluster.phase(), cluster.replacements.for_planning().replacements), (Settling, Vec::new()));
    }
}

#[test]
fn a_launch_that_goes_on_after_another_has_failed_counts_as_a_miss() {
    let mut cluster = Cluster::new();
    let mut two_nodes = step("old");
    two_nodes.launches.push(two_nodes.launches[0].clone());
    let id = cluster.replacements.start(&two_nodes, &cluster.groups, second(0)).id;
    cluster.replacements.record_launches(id, &[LaunchId(6), LAUNCH]);
    cluster.set_launch(LaunchState::Launched);
    assert_eq!((cluster.observe(10), cluster.phase()), (None, Settling));
    let result = cluster.observe(20).unwrap();
    assert_eq!((result.outcome, result.real_saving), (ReplacementOutcome::Missed, -0.1));
}

#[test]
fn a_drain_that_a_budget_holds_with_no_end_is_not_imminent() {
    let held = |reason| Admission::Wait(vec![removal_hold(&removal("old", &[]), reason, String::new(), None, None)]);
    assert!(!held(Budget).is_imminent() && held(Parallelism).is_imminent());
}

#[test]
fn a_drifted_node_that_consolidation_launched_stops_its_groups_drift_until_the_group_changes() {
    let mut cluster = Cluster::launching();
    Arc::make_mut(&mut cluster.policy.options).maintenance.replaces_drifted_nodes = true;
    cluster.register();
    cluster.findings.drifted_replacement_nodes.insert("new".into());
    cluster.observe(40);
    cluster.fail_over(50);
    assert!(cluster.replacements.for_planning_at(second(100_000)).drift_stops["small"].contains("new node new"));

    cluster.groups.groups[1].revision = Some("2".into());
    cluster.observe(60);
    assert!(cluster.replacements.for_planning_at(second(60)).drift_stops.is_empty());
}

#[test]
fn a_step_waits_for_a_node_that_is_on_its_way_for_nothing() {
    let steps = [PlannedReplacement { spare_launches: vec![LAUNCH], ..step("other") }];
    let mut cluster = Cluster::launching();
    cluster.policy.scale_down.max_drains = 2;
    assert_eq!(cluster.holds(&steps, 600), [None]);
    cluster.replacements = Replacements::default();
    assert_eq!(cluster.holds(&steps, 600), [Some(EarlierStep)]);
}

#[test]
fn a_drift_replacement_has_failed_if_no_pod_turns_ready_on_its_new_node() {
    let mut cluster = Cluster::new();
    Arc::make_mut(&mut cluster.policy.options).maintenance.replaces_drifted_nodes = true;
    cluster.findings.replaceable.insert("old".into());
    let drifted = PlannedReplacement { reason: DisruptionReason::Drifted, ..step("old") };
    let id = cluster.replacements.start(&drifted, &cluster.groups, second(0)).id;
    cluster.replacements.record_launches(id, &[LAUNCH]);
    cluster.register();
    cluster.start_driver();
    cluster.observe(60);
    cluster.store.apply(Object::Pod(Pod { node: Some("new".into()), ready: false, ..web_pod() }));
    cluster.drain(100);
    assert_eq!(cluster.observe(399), None);
    assert_eq!(cluster.observe(400).unwrap().setback.unwrap(), "no pod has turned ready on its new node new");
}
