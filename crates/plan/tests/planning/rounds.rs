//! What `PlannerState` carries from round to round, on a clock that the tests set.

use crate::objects::*;
use bellows_model::{
    Instance, InstanceState, Launch, LaunchFailure, LaunchId, LaunchPurpose, LaunchState, NodeGroup, Plan, Timestamp,
    UnschedulableReason, after,
};
use bellows_plan::{
    HistorySettings, NodeGroupsState, NodePhase, NodeState, PlannerState, PlanningInput, PodOverride, Removal, RunMode,
    StartedLaunch, StartupTimeout, StoredPart, UnneededNodes, estimate,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

fn minute(count: u64) -> Timestamp {
    after("2026-01-01T12:00:00Z".parse().unwrap(), Duration::from_mins(count))
}

/// A ready node of four cores.
fn node_at(name: &str, created: u64) -> Value {
    let mut node = node(name, 4, &minute(created).to_string());
    node["metadata"]["uid"] = json!(format!("{name}-{created}"));
    node
}

fn not_ready(mut node: Value) -> Value {
    node["status"]["conditions"][0]["status"] = json!("False");
    node["spec"]["taints"] = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
    node
}

/// A cluster with one group, `web`, whose cloud and nodes do what a test tells them.
struct Cluster {
    state: PlannerState,
    settings: HistorySettings,
    objects: Vec<Value>,
    groups: NodeGroupsState,
    launch_count: u64,
}

struct Round {
    input: PlanningInput,
    plan: Plan,
    states: Vec<NodeState>,
    timeouts: Vec<StartupTimeout>,
}

impl Round {
    fn phase_of(&self, name: &str) -> NodePhase {
        self.states.iter().find(|state| state.node.as_ref().is_some_and(|node| node.name == name)).unwrap().phase
    }

    fn launches_one(&self) -> bool {
        self.plan.scale_up.iter().map(|scale_up| scale_up.delta).sum::<u32>() == 1
    }

    fn is_backed_off(&self) -> bool {
        self.input.treatments.values().any(|treatment| matches!(treatment, PodOverride::NoMoreNodes(_)))
    }
}

impl Cluster {
    fn new(objects: Vec<Value>, web: NodeGroup) -> Self {
        let settings = HistorySettings {
            mode: RunMode::Acting,
            disagreement_timeout: Duration::from_mins(3),
            futile_scale_up_backoff: Duration::from_mins(30),
        };
        let groups = NodeGroupsState { groups: vec![web], ..NodeGroupsState::default() };
        Self { state: PlannerState::default(), settings, objects, groups, launch_count: 0 }
    }

    fn with_one_pod() -> Self {
        Self::new(refused("web", 1, 3), group("web", 4))
    }

    fn with_one_node(node: Value) -> Self {
        Self::new(vec![node], with_members(group("web", 4), &["a"]))
    }

    /// Plans, and starts a launch for each new node if it is acting.
    fn round(&mut self, at: u64) -> Round {
        let snapshot = crate::planning_input(&self.objects, Vec::new()).snapshot;
        let input = self.state.input(snapshot, self.groups.clone(), minute(at), &self.settings);
        let mut estimate = estimate(&input, &Arc::new(crate::buffers::buffering()));
        let timeouts = self.state.observe(&mut estimate, &input, &self.settings);
        let states = estimate.node_states().to_vec();
        let plan = estimate.plan_scale_down(&UnneededNodes::default()).plan;
        if self.settings.mode == RunMode::Acting {
            let mut started = Vec::new();
            for (node_index, node) in plan.scale_up.iter().flat_map(|scale_up| &scale_up.nodes).enumerate() {
                let launch = self.start_launch(at);
                started.push(StartedLaunch { launch, group: "web".into(), node_index, pods: node.pods.clone() });
            }
            self.state.record_launches(&started, &input.snapshot, minute(at), &self.settings);
        }
        Round { input, plan, states, timeouts }
    }

    fn start_launch(&mut self, at: u64) -> LaunchId {
        self.launch_count += 1;
        self.groups.groups[0].target_size += 1;
        self.groups.launches.push(Launch {
            id: LaunchId(self.launch_count),
            group: "web".into(),
            zone: None,
            purpose: LaunchPurpose::PendingPods,
            state: LaunchState::Accepted,
            since: minute(at),
            instance: None,
        });
        LaunchId(self.launch_count)
    }

    /// The oldest launch registers as a node, which is cordoned so that it takes no pod. Returns that Node's object.
    fn register_useless_node(&mut self, at: u64) -> &mut Value {
        let name = self.groups.launches.remove(0).id.to_string();
        let instance = Instance { id: name.as_str().into(), node: Some(name.as_str().into()), ..Instance::default() };
        self.groups.groups[0].instances.push(instance);
        let mut node = node_at(&name, at);
        node["spec"] = json!({"unschedulable": true});
        self.objects.push(node);
        self.objects.last_mut().unwrap()
    }

    fn drop_launch(&mut self) {
        self.groups.launches.remove(0);
        self.groups.groups[0].target_size -= 1;
    }

    fn restart(&mut self) {
        self.state = serde_json::from_str(&self.stored()).unwrap();
    }

    fn stored(&self) -> String {
        serde_json::to_string(&self.state.to_stored()).unwrap()
    }

    /// Three launches, in minutes 0 to 2, of which the first two have started in vain.
    fn launch_three_in_vain(&mut self) {
        assert!(self.round(0).launches_one());
        for at in [1, 2] {
            self.register_useless_node(at);
            assert!(self.round(at).launches_one());
        }
    }
}

#[test]
fn three_nodes_that_stay_empty_back_the_pod_off_for_longer_each_time() {
    let mut cluster = Cluster::with_one_pod();
    cluster.launch_three_in_vain();
    cluster.register_useless_node(3);
    assert_eq!(refusals(&cluster.round(3).plan), [UnschedulableReason::NodesDidNotHelp]);
    assert!(cluster.round(31).is_backed_off());
    assert!(cluster.round(32).launches_one());
    cluster.register_useless_node(33);
    assert!(cluster.round(91).is_backed_off());
    assert!(cluster.round(92).launches_one());
}

#[test]
fn a_buffer_is_backed_off_like_a_pod_but_not_for_refilling() {
    let mut cluster = Cluster::new(crate::buffers::buffer(1, 3), group("web", 4));
    cluster.launch_three_in_vain();
    cluster.register_useless_node(3);
    assert_eq!(cluster.round(3).plan.capacity_buffers[0].reasons[0].code, UnschedulableReason::NodesDidNotHelp);

    let mut cluster = Cluster::new(crate::buffers::buffer(1, 3), group("web", 4));
    for at in 0..10 {
        assert!(cluster.round(at).launches_one(), "minute {at}");
        let node = cluster.register_useless_node(at);
        node["spec"] = json!({});
        let name = node["metadata"]["name"].as_str().unwrap().to_owned();
        assert_eq!(cluster.round(at).plan.capacity_buffers[0].ready_pods(), 1);
        cluster.objects.extend(running(&name, 1, 3, &name));
    }
}

#[test]
fn a_pod_backoff_has_the_length_of_its_flag_and_outlasts_a_restart() {
    let mut cluster = Cluster::with_one_pod();
    cluster.settings.futile_scale_up_backoff = Duration::from_mins(5);
    cluster.launch_three_in_vain();
    cluster.restart();
    cluster.register_useless_node(3);
    assert!(cluster.round(6).is_backed_off());
    assert!(cluster.round(7).launches_one());
    cluster.restart();
    cluster.register_useless_node(8);
    assert!(cluster.round(16).is_backed_off());
    assert!(cluster.round(17).launches_one());
}

#[test]
fn a_node_that_other_pods_filled_counts_for_less() {
    let mut cluster = Cluster::with_one_pod();
    for at in 0..7 {
        assert!(cluster.round(at).launches_one(), "minute {at}");
        let mut other = pods(&format!("other-{at}"), 1, 3).remove(0);
        other["spec"]["nodeName"] = cluster.register_useless_node(at + 1)["metadata"]["name"].clone();
        cluster.objects.push(other);
    }
    assert!(cluster.round(7).is_backed_off());
}

#[test]
fn launches_that_bring_no_node_never_count_against_the_pod() {
    let mut cluster = Cluster::with_one_pod();
    // Refused, with a backoff that is over before the next round.
    for at in 0..5 {
        assert!(cluster.round(at).launches_one());
        cluster.drop_launch();
    }
    // Refused, with the group backed off.
    for at in [10, 12, 14, 16] {
        assert!(cluster.round(at).launches_one());
        cluster.drop_launch();
        cluster.groups.backed_off.insert("web".into(), "no capacity".into());
        assert!(!cluster.round(at + 1).is_backed_off());
        cluster.groups.backed_off.clear();
    }
    // Registered, and never ready.
    for at in [20, 40, 60] {
        assert!(cluster.round(at).launches_one());
        let node = cluster.register_useless_node(at + 1);
        *node = not_ready(node.take());
        node["spec"]["unschedulable"] = json!(false);
        assert_eq!(cluster.round(at + 1).plan.waiting.len(), 1);
    }
    assert!(cluster.round(80).launches_one());
    assert_eq!(json!(cluster.state.to_stored())["brake"], json!({}));
}

#[test]
fn a_backoff_is_lifted_if_the_launch_that_began_it_fails() {
    let mut cluster = Cluster::with_one_pod();
    cluster.launch_three_in_vain();
    assert!(cluster.round(3).is_backed_off());
    cluster.groups.launches[0].state = LaunchState::Failed { failure: LaunchFailure::TimedOut, cause: "late".into() };
    cluster.groups.abandoned.insert("web".into(), 1);
    assert!(cluster.round(4).launches_one());
}

#[test]
fn a_launch_counts_against_a_pod_only_once_its_node_has_started() {
    let mut cluster = Cluster::with_one_pod();
    let snapshot = crate::planning_input(&cluster.objects, Vec::new()).snapshot;
    // As when later plans give the pod's place to other pods.
    let launch_again = |cluster: &mut Cluster, at: u64| {
        cluster.round(at);
        let pods = snapshot.unbound_pods.keys().cloned().collect();
        let started = StartedLaunch { launch: cluster.start_launch(at), group: "web".into(), node_index: 0, pods };
        cluster.state.record_launches(&[started], &snapshot, minute(at), &cluster.settings);
        json!(cluster.state.to_stored())["brake"]["default/web-0"]["misses"].as_u64()
    };
    for at in 0..5 {
        assert_eq!(launch_again(&mut cluster, at), None);
    }
    let node = cluster.register_useless_node(5);
    let ready = node.clone();
    *node = not_ready(ready.clone());
    for at in 5..10 {
        assert_eq!(launch_again(&mut cluster, at), None);
    }
    *cluster.objects.last_mut().unwrap() = ready;
    assert_eq!(launch_again(&mut cluster, 10), Some(3));
}

#[test]
fn a_launch_is_followed_to_its_own_instance_while_a_zone_is_backed_off() {
    let mut cluster = Cluster::with_one_pod();
    cluster.groups.groups[0].closed_zones.insert("zone-b".into(), "no capacity".into());
    for at in [0, 2, 4] {
        assert!(cluster.round(at).launches_one());
        let launch = &mut cluster.groups.launches[0];
        launch.state = LaunchState::Launched;
        launch.instance = Some(launch.id.to_string().into());
        cluster.round(at + 1);
        cluster.register_useless_node(at + 2);
    }
    assert!(cluster.round(6).is_backed_off());
}

#[test]
fn a_pod_that_the_scheduler_keeps_refusing_gets_one_new_node() {
    let mut cluster = Cluster::new([refused("web", 2, 1), vec![node("other", 4, OLD)]].concat(), group("web", 4));
    for at in [0, 2] {
        let plan = cluster.round(at).plan;
        assert!(plan.scale_up.is_empty() && plan.warnings.is_empty());
    }
    assert_eq!(cluster.round(3).plan.warnings.len(), 1);
    assert!(cluster.round(4).launches_one());
    cluster.register_useless_node(5);
    let round = cluster.round(60);
    assert!(round.input.treatments.is_empty() && round.plan.scale_up.is_empty());
    assert_eq!(round.plan.warnings.len(), 1);
    assert!(round.plan.warnings[0].starts_with("the scheduler keeps refusing pod default/web-"));
}

#[test]
fn a_node_that_never_turns_ready_times_out_once() {
    let mut cluster = Cluster::with_one_node(not_ready(node_at("a", 0)));
    let round = cluster.round(14);
    assert_eq!(round.phase_of("a"), NodePhase::Registered);
    assert_eq!(round.timeouts, []);
    let cause = "node a did not start in time: it is not Ready".into();
    assert_eq!(cluster.round(15).timeouts, [StartupTimeout { group: "web".into(), node: "a".into(), cause }]);
    assert_eq!(cluster.round(16).timeouts, []);
}

#[test]
fn a_node_that_started_well_and_turns_not_ready_is_unready_across_a_restart() {
    let mut cluster = Cluster::with_one_node(node_at("a", 0));
    assert_eq!(cluster.round(1).phase_of("a"), NodePhase::Initialized);
    cluster.restart();
    cluster.objects = vec![not_ready(node_at("a", 0))];
    for at in [10, 14, 15, 16] {
        let round = cluster.round(at);
        assert_eq!(round.phase_of("a"), NodePhase::Unready);
        assert_eq!(round.timeouts, []);
    }
    assert_eq!(json!(cluster.state.to_stored()).get("initialized"), None);
}

#[test]
fn a_node_that_turned_not_ready_before_any_round_saw_it_does_not_time_out() {
    for (changed_at, timeouts) in [(0, 1), (5, 0)] {
        let mut node = not_ready(node_at("a", 0));
        node["status"]["conditions"][0]["lastTransitionTime"] = json!(minute(changed_at));
        let mut cluster = Cluster::with_one_node(node);
        cluster.round(10);
        assert_eq!(cluster.round(15).timeouts.len(), timeouts);
    }
}

#[test]
fn a_new_node_with_the_name_of_an_initialized_one_starts_afresh() {
    let mut cluster = Cluster::with_one_node(node_at("a", 0));
    cluster.round(1);
    cluster.objects = vec![not_ready(node_at("a", 2))];
    assert_eq!(cluster.round(2).phase_of("a"), NodePhase::Registered);
}

#[test]
fn a_ready_node_that_lacks_its_driver_is_not_initialized() {
    let mut cluster = Cluster::with_one_node(node_at("a", 0));
    cluster.groups.groups[0].template.csi_drivers = ebs(25);
    cluster.objects.push(csi_node("a", None));
    assert_eq!(cluster.round(1).phase_of("a"), NodePhase::Registered);
    cluster.objects[0] = not_ready(node_at("a", 0));
    assert_eq!(cluster.round(14).phase_of("a"), NodePhase::Registered);
    assert_eq!(cluster.round(15).timeouts.len(), 1);
}

#[test]
fn a_node_whose_csi_node_is_seen_to_go_first_teaches_its_group_nothing() {
    for (objects, is_driver_missing) in [(vec![csi_node("a", None)], true), (vec![], false)] {
        let mut cluster = Cluster::with_one_node(node_at("a", 0));
        cluster.groups.groups[0].template.csi_drivers = ebs(25);
        cluster.objects.push(csi_node("other", None));
        cluster.objects.extend(objects);
        cluster.round(60);
        assert_eq!(json!(cluster.state.to_stored())["groups"]["web"]["undelivered"] != json!([]), is_driver_missing);
    }
}

#[test]
fn a_node_that_is_being_removed_is_neither_starting_nor_timed_out() {
    for phase in [NodePhase::Disrupting, NodePhase::Deleting] {
        let mut cluster = Cluster::with_one_node(not_ready(node_at("a", 0)));
        cluster.round(1);
        cluster.groups.draining.insert("a".into());
        if phase == NodePhase::Deleting {
            cluster.groups.groups[0].instances[0].state = InstanceState::Deleting;
        }
        for at in [14, 15] {
            let round = cluster.round(at);
            assert_eq!(round.phase_of("a"), phase);
            assert_eq!(round.timeouts, []);
        }
    }
}

#[test]
fn every_part_of_a_target_size_has_a_phase() {
    let mut web = NodeGroup { target_size: 7, ..with_members(group("web", 4), &["a", "booting", "failed", "going"]) };
    web.instances[2].state = InstanceState::Failed("no capacity".into());
    web.instances[3].state = InstanceState::Deleting;
    let mut cluster = Cluster::new(vec![node_at("a", 0)], web);
    cluster.groups.abandoned.insert("web".into(), 1);
    let round = cluster.round(1);
    let count = |phase| round.states.iter().filter(|state| state.phase == phase).map(|state| state.count).sum::<u32>();
    use NodePhase::*;
    assert_eq!([Requested, Launched, Initialized, Deleting, Failed].map(count), [3, 1, 1, 1, 2]);
}

#[test]
fn nominations_name_their_launches_and_a_dry_run_keeps_none() {
    let mut acting = Cluster::with_one_pod();
    acting.round(0);
    assert_eq!(acting.round(1).input.expected[0].launch(), Some(LaunchId(1)));

    let mut dry_run = Cluster::with_one_pod();
    dry_run.settings.mode = RunMode::DryRun;
    assert!(dry_run.round(0).launches_one());
    assert_eq!(dry_run.round(1).input.expected, []);
}

#[test]
fn what_was_learned_of_a_missing_group_is_kept_for_an_hour() {
    let mut cluster = Cluster::with_one_node(node_at("a", 0));
    cluster.round(1);
    cluster.groups.groups.clear();
    for (at, is_known) in [(2, true), (61, true), (62, false)] {
        cluster.round(at);
        assert_eq!(json!(cluster.state.to_stored())["groups"].get("web").is_some(), is_known, "minute {at}");
    }
}

#[test]
fn a_timer_runs_only_while_each_plan_removes_its_node() {
    let removals = |nodes: &[&str]| -> Vec<Removal> {
        nodes.iter().map(|node| Removal { node: (*node).into(), ..Removal::default() }).collect()
    };
    let mut unneeded = UnneededNodes::default();
    unneeded.observe(&removals(&["a", "b"]), minute(0));
    unneeded.observe(&removals(&["a"]), minute(1));
    unneeded.observe(&removals(&["a", "b"]), minute(2));
    assert_eq!(unneeded.unneeded_since, [("a".into(), minute(0)), ("b".into(), minute(2))].into());
}

const VERSION_1: &str = include_str!("../../../actors/fixtures/state-v1.json");

#[test]
fn version_1_opens_whole_as_part_of_a_larger_object() {
    #[derive(Serialize, Deserialize)]
    struct Stored {
        #[serde(flatten)]
        planner: PlannerState,
    }
    let stored: Stored = serde_json::from_str(VERSION_1).unwrap();
    let fixture: Value = serde_json::from_str(VERSION_1).unwrap();
    assert_eq!(
        json!(Stored { planner: stored.planner.to_stored() }),
        json!({"groups": fixture["groups"], "expected": fixture["expected"], "brake": fixture["brake"]})
    );

    let mut odd = refused("odd", 1, 3);
    odd[0]["metadata"] = json!({"name": "odd", "uid": "7c1f"});
    let mut cluster = Cluster { state: stored.planner, ..Cluster::new(odd, group("web", 4)) };
    assert!(cluster.round(19).is_backed_off());
    assert!(cluster.round(20).launches_one());
}

/// A state in which `pods` pods of one Deployment wait for nodes, thirty for each.
fn with_nominations(pods: usize) -> PlannerState {
    let nomination = |index: usize| {
        let pod = format!("default/web-5d8f7c9b64-{index:05}");
        json!({"pod": pod, "place": ["web", index / 30], "launch": index / 30})
    };
    serde_json::from_value(json!({"expected": (0..pods).map(nomination).collect::<Value>()})).unwrap()
}

#[test]
fn a_burst_is_stored_whole_in_few_bytes_and_a_larger_one_in_no_more() {
    let burst = with_nominations(3000);
    let text = serde_json::to_string(&burst.to_stored()).unwrap();
    assert!(text.len() < 35_000, "{} bytes", text.len());
    assert_eq!(serde_json::from_str::<PlannerState>(&text).unwrap(), burst);

    let text = serde_json::to_string(&with_nominations(20_000).to_stored()).unwrap();
    assert!((50_000..=64_000).contains(&text.len()), "{} bytes", text.len());
}

#[test]
fn shedding_goes_from_the_least_important_part_and_says_what_it_dropped() {
    let mut fixture: Value = serde_json::from_str(VERSION_1).unwrap();
    fixture["initialized"] = json!(["uid"]);
    let mut state: PlannerState = serde_json::from_value(fixture).unwrap();
    assert_eq!(state.shed().unwrap().to_string(), "1 of 2 nominations of pending pods");
    let parts: Vec<StoredPart> = std::iter::from_fn(|| state.shed()).map(|dropped| dropped.part).collect();
    use StoredPart::*;
    assert_eq!(parts, [Nominations, InitializedNodes, PodBackoffs, LearnedTemplates]);
    assert_eq!(state, PlannerState::default());
}
