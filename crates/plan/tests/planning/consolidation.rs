//! What `--consolidate` replaces, what it leaves alone, and how it goes on from round to round.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::UnremovableReason::*;
use bellows_model::{
    DisruptionReason, HourlyPrice, Launch, LaunchId, LaunchPurpose, LaunchState, NodeGroup, Plan, ReplacementId,
    UnremovableReason, after,
};
use bellows_plan::{
    ConsolidationOptions, Expander, NodeRequest, Options, PlanningInput, PlanningOutput, StartedReplacement,
    UnneededNodes, estimate,
};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

pub fn consolidating() -> Options {
    Options { consolidation: ConsolidationOptions { enabled: true, ..Default::default() }, ..Options::default() }
}

fn priced(name: &str, cores: i64, price: f64, members: &[&str]) -> NodeGroup {
    NodeGroup { price_per_hour: Some(price), ..with_members(group(name, cores), members) }
}

/// One pod of one core on the node `big`, which costs 1.00 where a node for 0.10 would do.
struct Cluster {
    node: Value,
    pod: Value,
    others: Vec<Value>,
    groups: Vec<NodeGroup>,
    options: Options,
}

impl Cluster {
    fn new() -> Self {
        Self {
            node: node("big", 16, OLD),
            pod: running("web", 1, 1, "big").remove(0),
            others: Vec::new(),
            groups: vec![priced("large", 16, 1.0, &["big"]), priced("small", 2, 0.1, &[])],
            options: consolidating(),
        }
    }

    fn add_volume_in_zone_a(&mut self) {
        let zone = json!([{"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["zone-a"]}]}]);
        let spec = json!({"csi": {"driver": EBS, "volumeHandle": "v"}, "nodeAffinity": {"required": {"nodeSelectorTerms": zone}}});
        let bound = json!({"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        self.pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        self.others.extend([
            csi_node("big", Some(25)),
            json!({"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": spec}),
            json!({"kind": "PersistentVolumeClaim", "metadata": bound, "spec": {"volumeName": "pv"}}),
        ]);
    }

    fn input(&self) -> PlanningInput {
        planning_input(&[vec![self.node.clone(), self.pod.clone()], self.others.clone()].concat(), self.groups.clone())
    }

    fn plan(&self) -> Plan {
        decide(&self.input(), &self.options).plan
    }

    /// The code of `big`, which is the same from files and in a running cluster.
    #[track_caller]
    fn code(&self) -> UnremovableReason {
        let code = |plan: Plan| plan.kept.iter().find(|kept| kept.node == "big").unwrap().code;
        let live = decide(&PlanningInput { live: true, ..self.input() }, &self.options).plan;
        assert_eq!(code(live), code(self.plan()));
        code(self.plan())
    }

    fn round(&self, input: &PlanningInput, unneeded: &mut UnneededNodes) -> PlanningOutput {
        let input = PlanningInput { live: true, ..input.clone() };
        let output = estimate(&input, &Arc::new(self.options.clone())).plan_scale_down(unneeded);
        unneeded.observe_plan(&output, input.now);
        // As a saved snapshot would carry it.
        *unneeded = serde_json::from_str(&serde_json::to_string(unneeded).unwrap()).unwrap();
        output
    }
}

#[test]
fn a_small_pod_does_not_hold_a_dear_node() {
    let mut cluster = Cluster::new();
    let plan = cluster.plan();
    assert_eq!(
        json!(plan.replace),
        json!([{
            "reason": "Cheaper", "remove": ["big"], "add": [{"name": "new-1", "nodeGroup": "small", "zone": "zone-a"}],
            "moves": [{"pod": "default/web-0", "to": "new-1"}], "savesPerHour": 0.9,
        }])
    );
    assert_eq!(cluster.code(), Replaced);
    let prices = plan.prices.unwrap();
    assert_eq!((prices.replace_per_hour, prices.cluster_per_hour, prices.lower_bound_per_hour), (0.9, 1.0, 0.05));
    assert!(plan.scale_up.is_empty() && plan.scale_down.is_empty());

    cluster.options = Options::default();
    assert_eq!(cluster.code(), NoPlaceToMove);
}

#[test]
fn one_node_becomes_several_and_utilization_plays_no_part() {
    let mut cluster = Cluster::new();
    cluster.others = running("api", 7, 2, "big");
    assert_eq!(added_groups(&cluster.plan()), ["small"; 8]);
}

#[test]
fn a_small_saving_moves_nothing_and_a_stateful_pod_needs_a_larger_one() {
    let with_saving = |saving: f64, owner: &str| {
        let mut cluster = Cluster::new();
        cluster.groups[0].price_per_hour = Some(0.1 + saving);
        cluster.pod["metadata"]["ownerReferences"][0]["kind"] = json!(owner);
        cluster.code()
    };
    assert_eq!(with_saving(0.005, "ReplicaSet"), NoPlaceToMove);
    assert_eq!(with_saving(0.02, "ReplicaSet"), Replaced);
    for owner in ["StatefulSet", "Job"] {
        assert_eq!(with_saving(0.02, owner), NoPlaceToMove);
        assert_eq!(with_saving(0.04, owner), Replaced);
    }
}

#[test]
fn the_flag_and_the_annotation_raise_the_cost_of_an_eviction() {
    let mut cluster = Cluster::new();
    cluster.others = vec![node("spare", 4, OLD)];
    assert_eq!(cluster.plan().scale_down[0].node, "big");
    cluster.options.consolidation.eviction_cost = 1.5;
    assert_eq!(cluster.code(), SavingTooSmall);

    for (value, flag, code) in
        [("1.5", 0.0075, SavingTooSmall), ("0", 1.5, SavingTooSmall), ("lots", 0.0075, NotSafeToEvict)]
    {
        cluster.options.consolidation.eviction_cost = flag;
        cluster.pod["metadata"]["annotations"] = json!({"bellows.dev/eviction-cost": value});
        assert_eq!(cluster.code(), code, "{value}");
        assert!(cluster.plan().kept[0].message.contains("default/web-0 has"), "{value}");
    }
}

#[test]
fn karpenters_annotation_keeps_a_node_for_good_or_for_a_while() {
    let annotation = |value: &str| json!({"karpenter.sh/do-not-disrupt": value});
    let mut cluster = Cluster::new();
    cluster.node["metadata"]["annotations"] = annotation("true");
    assert_eq!(cluster.code(), Disabled);

    for (value, code) in [("true", NotSafeToEvict), ("2h", NotSafeToEvict), ("30m", Replaced), ("false", Replaced)] {
        let mut cluster = Cluster::new();
        cluster.pod["metadata"]["annotations"] = annotation(value);
        cluster.pod["metadata"]["creationTimestamp"] = json!(OLD);
        cluster.pod["status"] = json!({"startTime": "2026-01-01T11:00:00Z"});
        assert_eq!(cluster.code(), code, "{value}");
    }
}

#[test]
fn what_has_just_changed_is_left_alone() {
    fn replica_set(name: &str, replicas: u32) -> Value {
        let owners = json!([{"kind": "Deployment", "name": "shop", "controller": true}]);
        json!({"kind": "ReplicaSet", "metadata": {"name": name, "ownerReferences": owners}, "spec": {"replicas": replicas}})
    }
    type Change = fn(&mut Cluster);
    let changes: [(Change, &str); 4] = [
        (|cluster| cluster.node = node("big", 16, YOUNG), "it is younger than --consolidate-after=10m"),
        (|cluster| cluster.pod["metadata"]["creationTimestamp"] = json!(YOUNG), "pod default/web-0 is younger than"),
        (|cluster| cluster.others = vec![replica_set("web", 1), replica_set("next", 1)], "in the middle of a rollout"),
        (|cluster| cluster.others = refused("web", 2, 1).split_off(1), "workload default/web is being scaled up"),
    ];
    for (change, message) in changes {
        let mut cluster = Cluster::new();
        change(&mut cluster);
        assert_eq!(cluster.code(), RecentlyChanged, "{message}");
        assert!(cluster.plan().kept[0].message.contains(message), "{:?}", cluster.plan().kept);
    }

    let mut cluster = Cluster::new();
    cluster.others = vec![replica_set("web", 1), replica_set("earlier", 0)];
    assert_eq!(cluster.code(), Replaced);
}

#[test]
fn a_replacement_is_in_the_zone_of_its_pods_volumes_and_runs_their_driver() {
    let mut cluster = Cluster::new();
    cluster.add_volume_in_zone_a();
    cluster.groups.pop();
    for (name, price, zones, drivers) in [
        ("other-zone", 0.05, &["zone-b"][..], ebs(25)),
        ("any-zone", 0.06, &["zone-a", "zone-b"], ebs(25)),
        ("no-driver", 0.07, &["zone-a"], Some(Vec::new())),
        ("right", 0.3, &["zone-a"], ebs(25)),
    ] {
        let mut group =
            NodeGroup { zones: zones.iter().map(|zone| (*zone).into()).collect(), ..priced(name, 2, price, &[]) };
        group.template.csi_drivers = drivers;
        cluster.groups.push(group);
    }
    assert_eq!(added_groups(&cluster.plan()), ["right"]);
    let live = cluster.round(&cluster.input(), &mut UnneededNodes::default());
    assert_eq!(added_groups(&live.plan), ["right"]);
    assert_eq!(live.replacements[0].launches[0].drivers, [EBS.into()].into());
}

#[test]
fn limits_count_the_new_nodes_while_the_old_ones_are_still_there() {
    let changes: [fn(&mut Cluster); 4] = [
        |cluster| cluster.groups[1].max_size = 0,
        |cluster| cluster.groups[0].min_size = 1,
        |cluster| cluster.options.max_nodes_total = Some(1),
        |cluster| cluster.options.cores_total = 0..=17,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut cluster = Cluster::new();
        change(&mut cluster);
        assert_ne!(cluster.code(), Replaced, "change {index}");
    }
}

#[test]
fn without_prices_it_says_so_and_only_deletes() {
    let mut objects = vec![node("a", 4, OLD), node("b", 8, OLD)];
    objects.extend([running("web", 3, 1, "a"), running("api", 5, 1, "b")].concat());
    let groups = vec![with_members(group("four", 4), &["a"]), with_members(group("eight", 8), &["b"]), group("one", 1)];
    let plan = decide(&planning_input(&objects, groups), &consolidating()).plan;
    assert_eq!((plan.scale_down.len(), plan.scale_down[0].node.as_str(), plan.replace.len()), (1, "a", 0));
    assert!(plan.warnings[0].contains("--consolidate only deletes"), "{:?}", plan.warnings);

    let mut cluster = Cluster::new();
    cluster.groups[0].price_per_hour = None;
    assert_eq!(cluster.code(), NoPlaceToMove);
    assert_eq!(cluster.plan().warnings, ["--consolidate only deletes the nodes of groups that have no price: large"]);
}

#[test]
fn prices_that_the_provider_read_by_default_serve_consolidation() {
    let mut cluster = Cluster::new();
    cluster.groups.iter_mut().for_each(|group| group.price_is_unasked = true);
    assert_eq!(cluster.code(), Replaced);
    assert_eq!(cluster.plan().prices.unwrap().cluster_after_per_hour, 0.1);
}

#[test]
fn no_node_is_replaced_on_an_estimate() {
    for unpriced in [&[0][..], &[1], &[0, 1]] {
        let mut cluster = Cluster::new();
        for &index in unpriced {
            cluster.groups[index].price_per_hour = None;
        }
        let [large, small] = [0, 1].map(|index| HourlyPrice::of_group(&cluster.groups[index]).unwrap().per_hour);
        assert!(large > 4.0 * small, "the estimates promise a saving");
        assert_eq!((cluster.code(), cluster.plan().replace.len()), (NoPlaceToMove, 0), "{unpriced:?}");
    }
}

#[test]
fn an_empty_node_takes_the_pods_in_place_of_a_new_one_unless_they_have_to_wait() {
    let mut cluster = Cluster::new();
    cluster.others = vec![node("idle", 2, OLD)];
    cluster.groups[1] = priced("small", 2, 0.1, &["idle"]);
    let removed = |plan: &Plan| plan.scale_down.iter().map(|entry| entry.node.to_string()).collect::<Vec<_>>();
    let mut unneeded = UnneededNodes::default();
    for _ in 0..2 {
        let plan = cluster.round(&cluster.input(), &mut unneeded).plan;
        assert_eq!((removed(&plan), plan.replace.len()), (vec!["big".to_owned()], 0));
    }
    unneeded.deferred.insert("big".into());
    assert_eq!(removed(&cluster.round(&cluster.input(), &mut unneeded).plan), ["idle"]);
}

#[test]
fn pods_return_to_a_preferred_group_of_the_same_price_and_leave_it_for_no_other() {
    let mut cluster = Cluster::new();
    let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
    cluster.others =
        vec![json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": "1: ['.*']\n9: [reserved]"}})];
    cluster.options.expanders = vec![Expander::Priority];
    cluster.groups.push(priced("reserved", 16, 1.0, &[]));
    let plan = cluster.plan();
    assert_eq!((added_groups(&plan), plan.replace[0].reason), (vec!["reserved"], DisruptionReason::Preferred));

    cluster.groups[0] = priced("large", 16, 1.0, &[]);
    cluster.groups[2] = priced("reserved", 16, 1.0, &["big"]);
    assert_eq!(cluster.code(), NoPlaceToMove);
}

#[test]
fn a_group_that_was_backed_off_gets_no_node_at_first_and_then_one_at_a_time() {
    let mut cluster = Cluster::new();
    cluster.others = vec![node("big-2", 16, OLD)];
    cluster.others.extend([running("api", 1, 1, "big"), running("db", 1, 2, "big-2")].concat());
    cluster.node["spec"] = json!({"unschedulable": true});
    cluster.others[0]["spec"] = json!({"unschedulable": true});
    cluster.groups[0] = priced("large", 16, 1.0, &["big", "big-2"]);
    cluster.groups[0].max_size = 2;
    for (backed_off, launches) in [(None, 2), (Some(YOUNG), 0), (Some("2026-01-01T11:30:00Z"), 1)] {
        let mut input = cluster.input();
        input.fleet.consolidation.last_backed_off.extend(backed_off.map(|at| ("small".into(), at.parse().unwrap())));
        assert_eq!(added_groups(&cluster.round(&input, &mut UnneededNodes::default()).plan).len(), launches);
    }
}

#[test]
fn the_target_keeps_its_nodes_until_a_later_search_finds_a_clearly_better_one() {
    let mut cluster = Cluster::new();
    let mut unneeded = UnneededNodes::default();
    let mut removed_at = |cluster: &Cluster, minutes: u64| {
        let mut input = cluster.input();
        input.now = after(input.now, Duration::from_mins(minutes));
        let plan = cluster.round(&input, &mut unneeded).plan;
        plan.scale_down.len() + plan.replace.iter().map(|entry| entry.remove.len()).sum::<usize>()
    };
    // Its pod fits no other node, and its group is no dearer than any other that would do.
    cluster.others = [vec![node("second", 16, OLD)], running("api", 1, 16, "second")].concat();
    cluster.groups[0] = priced("large", 16, 1.0, &["big", "second"]);
    assert_eq!(removed_at(&cluster, 0), 1);
    cluster.groups.push(priced("cheaper", 16, 0.5, &[]));
    assert_eq!(removed_at(&cluster, 5), 1);
    assert_eq!(removed_at(&cluster, 31), 2);
}

#[test]
fn a_target_that_was_chosen_from_few_nodes_is_chosen_again_once_more_are_eligible() {
    let mut cluster = Cluster::new();
    cluster.others = [vec![node("second", 16, OLD)], running("api", 1, 1, "second")].concat();
    cluster.others[1]["metadata"]["creationTimestamp"] = json!(YOUNG);
    cluster.others[0]["spec"] = json!({"unschedulable": true});
    cluster.groups[0] = priced("large", 16, 1.0, &["big", "second"]);
    let mut unneeded = UnneededNodes::default();
    let mut removed_at = |minutes: u64| {
        let mut input = cluster.input();
        input.now = after(input.now, Duration::from_mins(minutes));
        let plan = cluster.round(&input, &mut unneeded).plan;
        plan.scale_down.len() + plan.replace.iter().map(|entry| entry.remove.len()).sum::<usize>()
    };
    assert_eq!([0, 11].map(&mut removed_at), [1, 2]);
}

#[test]
fn no_node_is_launched_in_place_of_an_equal_one_that_could_stay() {
    let mut cluster = Cluster::new();
    cluster.others = [vec![node("little", 2, OLD)], running("api", 1, 2, "little")].concat();
    cluster.groups[1] = NodeGroup { max_size: 1, ..priced("small", 2, 0.1, &["little"]) };
    let plan = cluster.plan();
    assert_eq!((plan.scale_down[0].node.as_str(), plan.replace.len()), ("little", 0));
}

#[test]
fn a_preference_moves_no_pod_that_would_stay_in_its_own_group() {
    let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
    let priorities =
        json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": "1: ['.*']\n9: [reserved]"}});
    let mut cluster = Cluster::new();
    cluster.options.expanders = vec![Expander::Priority];
    cluster.groups[1] = NodeGroup { zones: vec!["zone-b".into()], ..priced("reserved", 16, 1.0, &[]) };
    cluster.groups[1].template.csi_drivers = ebs(25);
    cluster.groups[0].template.csi_drivers = ebs(25);
    cluster.others = vec![priorities];
    cluster.add_volume_in_zone_a();
    assert_eq!(cluster.code(), NoPlaceToMove);
}

#[test]
fn an_empty_node_is_not_kept_for_a_step_whose_window_is_closed() {
    let mut cluster = Cluster::new();
    cluster.others = [vec![node("idle", 2, OLD)], running("api", 1, 2, "big")].concat();
    cluster.groups[1] = priced("small", 2, 0.1, &["idle"]);
    let deleted_under = |budgets: Value| {
        let mut input = cluster.input();
        input.fleet.terms.removal_budgets = serde_json::from_value(budgets).unwrap();
        cluster.round(&input, &mut UnneededNodes::default()).plan.scale_down.len()
    };
    assert_eq!(deleted_under(json!([])), 0);
    let nights = json!({"timeZone": "UTC", "windows": [{"start": "02:00", "end": "04:00"}]});
    assert_eq!(deleted_under(json!([{"reasons": ["Cheaper"], "schedule": nights}])), 1);
}

#[test]
fn a_node_says_which_cheaper_group_is_closed_and_a_mistyped_protection_is_named() {
    let mut cluster = Cluster::new();
    cluster.pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "1d"});
    let warnings = cluster.plan().warnings.join("; ");
    assert!(warnings.contains(r#"default/web-0 is not protected by karpenter.sh/do-not-disrupt="1d""#), "{warnings}");
    cluster.groups[1].max_size = 0;
    assert!(cluster.plan().kept[0].message.ends_with("at a maximum or a limit, or backed off: small"));
}

#[test]
fn an_old_node_is_drained_only_once_the_new_one_is_ready_which_is_kept_meanwhile() {
    let mut cluster = Cluster::new();
    cluster.others = vec![node("fresh", 2, YOUNG)];
    cluster.groups[1] = priced("small", 2, 0.1, &["fresh"]);
    let plan_while = |awaited: &[NodeRequest], registered: &[&str]| {
        let mut input = cluster.input();
        input.fleet.consolidation.replacement_nodes = ["fresh".into()].into();
        input.fleet.consolidation.replacements = vec![StartedReplacement {
            id: ReplacementId(7),
            reason: DisruptionReason::Cheaper,
            remove: vec!["big".into()],
            awaited: awaited.to_vec(),
            registered: registered.iter().map(|name| (*name).into()).collect(),
        }];
        cluster.round(&input, &mut UnneededNodes::default())
    };
    let awaited = [NodeRequest { group: "small".into(), zone: Some("zone-a".into()) }];
    for launching in [plan_while(&awaited, &[]), plan_while(&awaited, &["fresh"])] {
        assert_eq!((launching.removals.len(), launching.plan.replace[0].id), (0, Some(ReplacementId(7))));
    }

    let draining = plan_while(&[], &["fresh"]);
    // In either phase the step's new node counts once.
    for plan in [&draining.plan, &plan_while(&awaited, &["fresh"]).plan] {
        assert_eq!(plan.prices.as_ref().unwrap().cluster_after_per_hour, 0.1);
    }
    assert_eq!((draining.removals.len(), draining.removals[0].reason()), (1, DisruptionReason::Cheaper));
    assert_eq!(draining.plan.scale_down[0].moves[0].to, "fresh");
}

/// The pods of `old` fit if the large one takes the larger gap. The scheduler gives it the node that is emptier by share.
#[test]
fn in_a_running_cluster_a_drain_has_to_work_as_the_scheduler_would_place_its_pods() {
    let mut objects = vec![node("old", 16, OLD), node("tight", 7, OLD), node("wide", 24, OLD)];
    objects.extend([running("a", 1, 4, "old"), running("b", 2, 3, "old")].concat());
    objects.extend([running("c", 1, 1, "tight"), running("d", 1, 20, "wide")].concat());
    let input = planning_input(&objects, vec![NodeGroup { max_size: 1, ..priced("web", 16, 1.0, &["old"]) }]);
    let plan = decide(&input, &consolidating()).plan;
    assert_eq!(plan.scale_down[0].moves[0].to, "wide");
    assert_eq!(decide(&PlanningInput { live: true, ..input }, &consolidating()).plan.scale_down, []);
}

#[test]
fn no_other_drain_takes_the_node_that_has_just_registered_for_a_step() {
    let mut cluster = Cluster::new();
    cluster.pod = running("web", 1, 2, "big").remove(0);
    cluster.node = node("big", 3, OLD);
    cluster.others = [vec![node("second", 3, OLD)], running("api", 1, 2, "second")].concat();
    cluster.groups[0] = priced("large", 3, 1.0, &["big", "second"]);
    let mut unneeded = UnneededNodes::default();
    let first = cluster.round(&cluster.input(), &mut unneeded).replacements.remove(0);

    cluster.others.push(node("fresh", 2, YOUNG));
    cluster.groups[1] = priced("small", 2, 0.1, &["fresh"]);
    let mut input = cluster.input();
    input.fleet.consolidation.replacement_nodes = ["fresh".into()].into();
    input.fleet.consolidation.replacements = vec![StartedReplacement {
        id: ReplacementId(1),
        reason: first.reason,
        remove: vec![first.removals[0].node.clone()],
        awaited: vec![first.launches[0].request.clone()],
        registered: Vec::new(),
    }];
    assert_eq!(cluster.round(&input, &mut unneeded).plan.scale_down, []);
}

#[test]
fn near_its_lower_bound_a_running_cluster_moves_pods_only_for_a_larger_saving() {
    let plan_at = |price: f64, cores: u32| {
        let mut cluster = Cluster::new();
        cluster.others = running("api", 3, cores, "big");
        cluster.pod = running("web", 1, cores, "big").remove(0);
        cluster.groups[1] = priced("cheaper", 16, price, &[]);
        cluster.round(&cluster.input(), &mut UnneededNodes::default()).plan
    };
    // Four evictions cost 0.03. With the node a quarter full, the bound is far below any price.
    assert_eq!(added_groups(&plan_at(0.9, 1)), ["cheaper"]);
    let full = plan_at(0.9, 4);
    assert!(full.replace.is_empty() && full.kept[0].message.contains("near its lower bound"), "{:?}", full.kept);
    assert_eq!(added_groups(&plan_at(0.8, 4)), ["cheaper"]);
}

#[test]
fn near_its_lower_bound_a_deletion_that_saves_little_stays_out_of_every_plan() {
    let mut cluster = Cluster::new();
    cluster.pod = running("web", 1, 14, "big").remove(0);
    cluster.others = [vec![node("little", 2, OLD)], running("api", 2, 1, "little")].concat();
    cluster.groups[1] = NodeGroup { max_size: 1, ..priced("small", 2, 0.125, &["little"]) };
    cluster.options.consolidation.eviction_cost = 0.02;
    assert_eq!(cluster.plan().scale_down[0].node, "little");
    let mut unneeded = UnneededNodes::default();
    for _ in 0..2 {
        let plan = cluster.round(&cluster.input(), &mut unneeded).plan;
        let kept = plan.kept.iter().find(|kept| kept.node == "little").unwrap();
        assert!(kept.code == SavingTooSmall && kept.message.contains("near its lower bound"), "{kept:?}");
    }
}

#[test]
fn a_node_that_no_window_lets_be_replaced_is_left_out_while_others_can_be() {
    let mut cluster = Cluster::new();
    cluster.node["spec"] = json!({"unschedulable": true});
    cluster.others = [vec![node("second", 16, OLD)], running("api", 1, 2, "second")].concat();
    cluster.others[0]["spec"] = json!({"unschedulable": true});
    cluster.groups.push(priced("other", 16, 0.9, &["second"]));
    let mut input = cluster.input();
    let nights = json!({"timeZone": "UTC", "windows": [{"start": "02:00", "end": "04:00"}]});
    let budgets = json!([{"nodeGroups": ["large"], "reasons": ["Cheaper"], "schedule": nights}]);
    input.fleet.terms.removal_budgets = serde_json::from_value(budgets).unwrap();
    let plan = cluster.round(&input, &mut UnneededNodes::default()).plan;
    assert_eq!(plan.replace.iter().flat_map(|step| &step.remove).collect::<Vec<_>>(), ["second"]);
}

#[test]
fn a_new_node_is_kept_while_no_inventory_has_ended_its_launch() {
    let mut cluster = Cluster::new();
    cluster.pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    cluster.others = vec![node("fresh", 2, YOUNG)];
    cluster.others[0]["spec"] = json!({"providerID": "i-1"});
    cluster.groups[1] = priced("small", 2, 0.1, &["fresh"]);
    let mut input = cluster.input();
    assert_eq!(cluster.round(&input, &mut UnneededNodes::default()).plan.scale_down[0].node, "fresh");
    input.fleet.launches = vec![Launch {
        id: LaunchId(1),
        group: "small".into(),
        zone: None,
        purpose: LaunchPurpose::Replacement,
        state: LaunchState::Launched,
        since: input.now,
        instance: Some("i-1".into()),
    }];
    assert_eq!(cluster.round(&input, &mut UnneededNodes::default()).plan.scale_down, []);
}
