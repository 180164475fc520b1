//! Which nodes are due for age, drift, repair or an interruption, and how each is replaced.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::DisruptionReason::*;
use bellows_model::DueAction::*;
use bellows_model::{
    DisruptionReason, DueAction, Instance, InstanceState, InterruptionNotice, NodeGroup, NoticeKind, Plan, Timestamp,
    after,
};
use bellows_plan::{
    ConsolidationState, FatalCondition, MaintenanceOptions, Options, PlanningOutput, RepairOptions, StartedReplacement,
};
use serde_json::{Value, json};
use std::time::Duration;

/// The group `web` of four-core nodes, each of which one pod of three cores fills, with every kind of maintenance on.
struct Cluster {
    nodes: Vec<Value>,
    pods: Vec<Value>,
    others: Vec<Value>,
    groups: Vec<NodeGroup>,
    state: ConsolidationState,
    options: Options,
}

fn now() -> Timestamp {
    planning_input(&[], Vec::new()).now
}

impl Cluster {
    fn of(size: usize) -> Self {
        let names: Vec<String> = (0..size).map(|index| format!("n{index}")).collect();
        let web = with_members(group("web", 4), &names.iter().map(String::as_str).collect::<Vec<_>>());
        let maintenance = MaintenanceOptions {
            replaces_drifted_nodes: true,
            repair: Some(RepairOptions { after: Duration::from_mins(10), conditions: Vec::new() }),
            handles_interruptions: true,
            ..MaintenanceOptions::default()
        };
        Self {
            nodes: names.iter().map(|name| node(name, 4, OLD)).collect(),
            pods: names.iter().flat_map(|name| running(&format!("on-{name}"), 1, 3, name)).collect(),
            others: Vec::new(),
            groups: vec![NodeGroup { revision: Some("2".into()), ..web }],
            state: ConsolidationState::default(),
            options: Options { maintenance, ..Options::default() },
        }
    }

    fn drift(&mut self, node: &str) {
        self.groups[0].drifted.insert(node.into(), "its template is older".into());
    }

    fn notify(&mut self, node: &str, kind: NoticeKind) {
        self.groups[0].notices.push(InterruptionNotice::new(node, kind, now()));
    }

    fn set_condition(&mut self, node: usize, name: &str, status: &str, since: &str) {
        let condition = json!({"type": name, "status": status, "lastTransitionTime": since});
        let conditions = self.nodes[node]["status"]["conditions"].as_array_mut().unwrap();
        conditions.retain(|other| other["type"] != name);
        conditions.push(condition);
    }

    /// Gives the first pod a bound claim, whose volume is tied to this label's value.
    fn add_volume(&mut self, key: &str, value: &str, source: Value) {
        let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
        let mut spec = source;
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": terms}});
        spec["claimRef"] = json!({"namespace": "default", "name": "data"});
        let claim = json!({"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        self.pods[0]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        self.others.extend([
            json!({"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": spec, "status": {"phase": "Bound"}}),
            json!({"kind": "PersistentVolumeClaim", "metadata": claim, "spec": {"volumeName": "pv", "accessModes": ["ReadWriteOnce"]}}),
        ]);
    }

    fn add_local_volume(&mut self) {
        self.add_volume("kubernetes.io/hostname", "n0", json!({"local": {"path": "/mnt/disk"}}));
    }

    fn add_budget_that_allows_nothing(&mut self, selector: Value) {
        let spec = json!({"selector": {"matchLabels": selector}});
        self.others.push(json!({"kind": "PodDisruptionBudget", "metadata": {"name": "strict"}, "spec": spec, "status": {"disruptionsAllowed": 0}}));
    }

    fn start_step_without_launches(&mut self, node: &str, reason: DisruptionReason) {
        let (id, awaited, registered) = Default::default();
        self.state.replacements.push(StartedReplacement { id, reason, remove: vec![node.into()], awaited, registered });
    }

    fn output(&self) -> PlanningOutput {
        let objects = [&self.nodes[..], &self.pods, &self.others].concat();
        let mut input = planning_input(&objects, self.groups.clone());
        input.fleet.consolidation = self.state.clone();
        decide(&input, &self.options)
    }

    fn plan(&self) -> Plan {
        self.output().plan
    }

    fn due(&self) -> Vec<(DisruptionReason, DueAction)> {
        self.plan().due.iter().map(|due| (due.reason, due.action)).collect()
    }

    #[track_caller]
    fn assert_stays(&self, action: DueAction, why: &str) {
        let plan = self.plan();
        let detail = plan.due[0].detail.clone().unwrap_or_default();
        assert!(plan.due[0].action == action && detail.contains(why), "{:?}", plan.due);
        assert!(plan.replace.is_empty() && plan.scale_down.is_empty() && plan.scale_up.is_empty());
    }
}

#[test]
fn a_drifted_node_gets_a_new_one_of_its_own_group_and_only_under_the_flag() {
    let mut cluster = Cluster::of(2);
    cluster.groups.push(NodeGroup { price_per_hour: Some(0.01), ..group("cheap", 4) });
    cluster.drift("n0");
    assert_eq!(
        json!(cluster.plan().replace),
        json!([{
            "reason": "Drifted",
            "remove": ["n0"],
            "add": [{"name": "new-1", "nodeGroup": "web", "zone": "zone-a"}],
            "moves": [{"pod": "default/on-n0-0", "to": "new-1"}],
            "savesPerHour": 0.0,
        }])
    );
    assert_eq!(cluster.due(), [(Drifted, Replace)]);

    cluster.options = Options::default();
    assert!(cluster.plan().due.is_empty() && cluster.plan().replace.is_empty());
}

#[test]
fn free_room_is_used_before_a_launch_but_not_that_of_another_due_node() {
    let mut cluster = Cluster::of(2);
    cluster.pods = [running("web", 1, 2, "n0"), running("api", 1, 2, "n1")].concat();
    cluster.drift("n0");
    assert_eq!((added_groups(&cluster.plan()), cluster.plan().replace[0].moves[0].to.as_str()), (vec![], "n1"));

    cluster.drift("n1");
    let plan = cluster.plan();
    assert!(plan.replace.iter().flat_map(|entry| &entry.moves).all(|moved| moved.to == "new-1"), "{:?}", plan.replace);

    // Only a group that can launch nothing falls back on that, and the drain then has to work too.
    cluster.groups[0].max_size = 2;
    assert_eq!(cluster.plan().replace[0].moves[0].to, "n1");
    cluster.start_step_without_launches("n0", Drifted);
    assert_eq!(cluster.plan().scale_down[0].moves[0].to, "n1");
}

#[test]
fn a_group_at_its_maximum_says_so_or_uses_another_group() {
    let mut cluster = Cluster::of(1);
    cluster.drift("n0");
    cluster.groups[0].max_size = 1;
    cluster.assert_stays(Blocked, "its group can launch no node");
    cluster.groups.push(group("other", 4));
    assert_eq!(added_groups(&cluster.plan()), ["other"]);
}

#[test]
fn a_group_at_its_minimum_gets_its_new_node_even_for_no_pods() {
    let mut cluster = Cluster::of(1);
    cluster.drift("n0");
    (cluster.groups[0].min_size, cluster.pods) = (1, Vec::new());
    assert_eq!(added_groups(&cluster.plan()), ["web"]);
}

#[test]
fn a_failed_instance_in_a_group_at_its_minimum_is_made_up_for_too() {
    let mut cluster = Cluster::of(1);
    cluster.drift("n0");
    let failed =
        Instance { id: "i-1".into(), state: InstanceState::Failed("no capacity".into()), ..Instance::default() };
    cluster.groups[0].instances.push(failed);
    (cluster.groups[0].min_size, cluster.groups[0].target_size) = (2, 2);
    assert_eq!(added_groups(&cluster.plan()), ["web", "web"]);
}

#[test]
fn a_node_whose_replacement_has_failed_too_often_is_left_to_scale_down() {
    let mut cluster = Cluster::of(1);
    cluster.set_condition(0, "Ready", "Unknown", OLD);
    cluster.pods.clear();
    assert_eq!(cluster.plan().scale_down.len(), 0);
    cluster.state.not_replaced_until.insert("n0".into(), after(now(), Duration::from_hours(1)));
    assert_eq!(cluster.plan().scale_down.len(), 1);
}

#[test]
fn a_repair_needs_no_room_for_a_terminating_pod_that_has_its_successor() {
    let mut cluster = Cluster::of(1);
    cluster.set_condition(0, "Ready", "Unknown", OLD);
    cluster.pods[0]["metadata"]["deletionTimestamp"] = json!(now());
    assert_eq!(added_groups(&cluster.plan()), [""; 0]);

    cluster.start_step_without_launches("n0", Unhealthy);
    assert_eq!(cluster.plan().scale_down.len(), 1);
}

#[test]
fn a_stateful_pod_that_is_stuck_on_a_dead_node_gets_a_new_one_first_unless_its_group_is_full() {
    let mut cluster = Cluster::of(1);
    cluster.set_condition(0, "Ready", "Unknown", OLD);
    cluster.pods[0]["metadata"]["deletionTimestamp"] = json!(OLD);
    cluster.pods[0]["metadata"]["ownerReferences"][0]["kind"] = json!("StatefulSet");
    assert_eq!(added_groups(&cluster.plan()), ["web"]);
    cluster.groups[0].max_size = 1;
    assert_eq!((added_groups(&cluster.plan()), cluster.due()), (vec![], vec![(Unhealthy, Replace)]));
}

#[test]
fn age_is_no_way_round_a_stop_of_drift_or_the_wait_for_an_unready_node() {
    let mut cluster = Cluster::of(1);
    cluster.options.maintenance.max_node_age = Some(Duration::from_hours(1));
    cluster.state.drift_stops.insert("web".into(), "until it changes".into());
    assert_eq!(cluster.due(), [(Expired, Replace)]);
    cluster.drift("n0");
    cluster.assert_stays(Stopped, "until it changes");

    cluster.state.drift_stops.clear();
    cluster.set_condition(0, "Ready", "Unknown", YOUNG);
    cluster.assert_stays(Postponed, "it is not ready");
}

#[test]
fn a_node_that_has_just_replaced_another_is_not_repaired_yet() {
    let mut cluster = Cluster::of(1);
    cluster.set_condition(0, "KernelDeadlock", "True", OLD);
    cluster.state.replacement_nodes.insert("n0".into());
    cluster.assert_stays(Postponed, "less than an hour ago");
}

#[test]
fn a_warning_is_left_to_a_handler_only_if_that_is_sure_to_drain() {
    for (taint, action) in [("spot-itn", MakeRoom), ("rebalance-recommendation", Drain)] {
        let mut cluster = Cluster::of(1);
        let key = format!("aws-node-termination-handler/{taint}");
        cluster.nodes[0]["spec"] = json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
        cluster.notify("n0", NoticeKind::SpotWarning);
        assert_eq!(cluster.due(), [(Interrupted, action)]);
    }
}

#[test]
fn no_drifted_node_is_replaced_with_one_of_a_stopped_group() {
    let mut cluster = Cluster::of(1);
    cluster.drift("n0");
    cluster.groups[0].max_size = 1;
    cluster.groups.push(group("other", 4));
    cluster.state.drift_stops.insert("other".into(), "until it changes".into());
    cluster.assert_stays(Blocked, "its group can launch no node");
    cluster.state.drift_stops.insert("web".into(), "until it changes".into());
    cluster.assert_stays(Stopped, "until it changes");
}

#[test]
fn nodes_born_together_expire_over_the_last_tenth_of_their_time() {
    let mut cluster = Cluster::of(40);
    let mut expired_at = |percent_of_limit: u64| {
        cluster.options.maintenance.max_node_age =
            Some(Duration::from_hours(365 * 24 + 12) * 100 / percent_of_limit as u32);
        assert!(cluster.due().iter().all(|due| *due == (Expired, Replace)));
        cluster.due().len()
    };
    assert_eq!((expired_at(89), expired_at(100)), (0, 40));
    assert!((10..=30).contains(&expired_at(95)));
}

#[test]
fn a_node_with_local_data_is_due_and_stays_whatever_the_reason() {
    let causes: [fn(&mut Cluster); 3] = [
        |cluster| cluster.drift("n0"),
        |cluster| cluster.options.maintenance.max_node_age = Some(Duration::from_hours(1)),
        |cluster| cluster.set_condition(0, "Ready", "Unknown", OLD),
    ];
    for cause in causes {
        let mut cluster = Cluster::of(1);
        cluster.add_local_volume();
        cause(&mut cluster);
        cluster.assert_stays(Blocked, "its owner has to copy or give up that data");
    }
}

#[test]
fn a_zonal_volume_gets_its_new_node_in_its_zone() {
    let mut cluster = Cluster::of(1);
    cluster.groups[0].zones = vec!["zone-0".into(), "zone-a".into()];
    cluster.groups[0].zone_is_choosable = true;
    cluster.add_volume("topology.kubernetes.io/zone", "zone-a", json!({"nfs": {"server": "s", "path": "/"}}));
    cluster.drift("n0");
    assert_eq!(cluster.plan().replace[0].add[0].zone.as_deref(), Some("zone-a"));
}

#[test]
fn what_keeps_a_node_from_scale_down_keeps_a_due_one() {
    let annotations =
        [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), ("karpenter.sh/do-not-disrupt", "true")];
    for (key, value) in annotations {
        let mut cluster = Cluster::of(1);
        cluster.drift("n0");
        cluster.pods[0]["metadata"]["annotations"] = json!({key: value});
        cluster.assert_stays(Blocked, "on-n0-0");
    }
    let mut cluster = Cluster::of(1);
    cluster.drift("n0");
    cluster.add_budget_that_allows_nothing(json!({"app": "on-n0"}));
    cluster.assert_stays(Blocked, "strict");
}

#[test]
fn a_fatal_condition_has_to_last() {
    let mut cluster = Cluster::of(1);
    cluster.set_condition(0, "KernelDeadlock", "True", YOUNG);
    assert_eq!(cluster.due(), []);
    cluster.set_condition(0, "KernelDeadlock", "True", OLD);
    assert_eq!(cluster.due(), [(Unhealthy, Replace)]);

    cluster.set_condition(0, "KernelDeadlock", "False", OLD);
    cluster.set_condition(0, "DiskIsFailing", "True", OLD);
    assert_eq!(cluster.due(), []);
    let fatal = FatalCondition { r#type: "DiskIsFailing".into(), status: "True".into() };
    cluster.options.maintenance.repair.as_mut().unwrap().conditions.push(fatal);
    assert_eq!(cluster.due(), [(Unhealthy, Replace)]);
}

#[test]
fn repair_stops_above_a_fifth_of_the_group_however_briefly_the_others_are_ill() {
    let mut cluster = Cluster::of(10);
    cluster.set_condition(0, "KernelDeadlock", "True", OLD);
    cluster.set_condition(1, "KernelDeadlock", "True", YOUNG);
    assert_eq!(cluster.due(), [(Unhealthy, Replace)]);
    cluster.set_condition(2, "KernelDeadlock", "True", YOUNG);
    cluster.assert_stays(Stopped, "3 of the 10 nodes of group web are unhealthy");
}

#[test]
fn a_spot_warning_buys_room_in_another_pool_and_drains_whatever_would_keep_the_node() {
    let mut cluster = Cluster::of(1);
    cluster.pods[0]["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    cluster.notify("n0", NoticeKind::SpotWarning);
    cluster.groups[0].interrupted_zones.insert("zone-a".into());
    assert_eq!(added_groups(&cluster.plan()), ["web"], "a pool that is shunned is still better than none");

    cluster.groups.push(group("wasteful", 16));
    let output = cluster.output();
    assert_eq!((added_groups(&output.plan), cluster.due()), (vec!["wasteful"], vec![(Interrupted, Drain)]));
    assert_eq!(output.plan.due[0].deadline, Some(after(now(), Duration::from_mins(2))));
    assert!(output.maintenance.interrupted[0].ignores_budgets);

    cluster.options = Options::default();
    assert_eq!(cluster.due(), []);
}

#[test]
fn a_pod_that_gets_no_room_is_explained_by_its_own_group() {
    let mut cluster = Cluster::of(1);
    cluster.notify("n0", NoticeKind::SpotWarning);
    cluster.groups[0].max_size = 1;
    cluster.groups.insert(0, group("small", 2));
    let detail = cluster.plan().due[0].detail.clone().unwrap();
    assert!(detail.contains("maximum size"), "{detail}");
}

#[test]
fn an_empty_node_that_is_due_is_removed_for_that_reason_unless_its_group_is_stopped() {
    let mut cluster = Cluster::of(2);
    cluster.pods.remove(0);
    cluster.drift("n0");
    assert_eq!(cluster.output().removals[0].reason(), Drifted);
    cluster.state.drift_stops.insert("web".into(), "for now".into());
    assert_eq!(cluster.output().removals[0].reason(), Empty);
}

#[test]
fn a_handlers_taint_makes_room_with_no_flag_and_no_drain() {
    let mut cluster = Cluster::of(1);
    cluster.options = Options::default();
    cluster.nodes[0]["spec"] = json!({"unschedulable": true});
    assert_eq!(cluster.due(), [], "a bare cordon is no notice");

    cluster.nodes[0]["spec"]["taints"] =
        json!([{"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}]);
    let output = cluster.output();
    assert_eq!((added_groups(&output.plan), cluster.due()), (vec!["web"], vec![(Interrupted, MakeRoom)]));
    assert!(output.maintenance.interrupted.is_empty() && output.plan.scale_down.is_empty());
}

#[test]
fn other_notices_do_less_than_a_warning() {
    let due_after = |kind| {
        let mut cluster = Cluster::of(1);
        cluster.notify("n0", kind);
        cluster.due()
    };
    assert_eq!(due_after(NoticeKind::RebalanceRecommendation), [(Interrupted, Avoid)]);
    assert_eq!(due_after(NoticeKind::ScheduledChange), [(Interrupted, Replace)]);
    assert_eq!(due_after(NoticeKind::StateChange), []);
    assert_eq!(due_after(NoticeKind::LifecycleHook), [], "the cloud does not show the instance as terminating");
}

/// The drifted node's pod is a Deployment's only one and asks for a surge.
fn single_replica() -> Cluster {
    let mut cluster = Cluster::of(1);
    cluster.drift("n0");
    cluster.options.maintenance.surge_timeout = Some(Duration::from_mins(5));
    cluster.pods[0]["metadata"]["annotations"] = json!({"bellows.dev/surge": "true"});
    cluster.pods[0]["metadata"]["labels"]["pod-template-hash"] = json!("abc");
    cluster
}

#[test]
fn a_surge_gets_a_single_replica_past_its_budget() {
    let mut cluster = single_replica();
    cluster.add_budget_that_allows_nothing(json!({"app": "on-n0"}));
    assert_eq!(cluster.due(), [(Drifted, Replace)]);
    cluster.options.maintenance.surge_timeout = None;
    cluster.assert_stays(Blocked, "strict");
}

#[test]
fn a_surge_that_cannot_be_safe_keeps_the_node() {
    let mut cluster = single_replica();
    cluster.pods[0]["metadata"]["ownerReferences"][0]["kind"] = json!("StatefulSet");
    cluster.assert_stays(Blocked, "only a Deployment's pod can run twice");

    let mut cluster = single_replica();
    cluster.add_volume("topology.kubernetes.io/zone", "zone-a", json!({"nfs": {"server": "s", "path": "/"}}));
    cluster.assert_stays(Blocked, "its claim default/data can be attached to only one node at a time");

    let mut cluster = single_replica();
    cluster.add_budget_that_allows_nothing(json!({"pod-template-hash": "abc"}));
    cluster.assert_stays(Blocked, "selects it by pod-template-hash");
}

#[test]
fn a_successor_has_to_fit_while_its_pod_still_runs() {
    let mut cluster = single_replica();
    let term =
        json!({"labelSelector": {"matchLabels": {"app": "on-n0"}}, "topologyKey": "topology.kubernetes.io/zone"});
    cluster.pods[0]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.assert_stays(Blocked, "on-n0-0");
    cluster.pods[0]["metadata"]["annotations"] = json!({});
    assert_eq!(cluster.due(), [(Drifted, Replace)]);
}
