//! A shadow's verdict, over real plans of a cluster that the test scales as another autoscaler would.

use crate::objects::{OLD, group, node, pods, running, with_members};
use crate::{decide, planning_input};
use bellows_model::{Hold, HoldReason, NodeGroup, Plan, PricedNodes, Str, Timestamp, Verdict, after, keys};
use bellows_plan::{Expander, LaunchLimits, OpenBatch, Options, RunningVerdict, admit_launches};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

const SMALL: usize = 0;
const LARGE: usize = 1;

struct Shadow {
    running: RunningVerdict,
    objects: Vec<Value>,
    /// `small` has 4 cores at 0.20/h, and `large` 8 at 0.60/h.
    groups: Vec<NodeGroup>,
    options: Options,
    limits: LaunchLimits,
    /// The nodes whose unneeded time has yet to pass.
    held: Vec<&'static str>,
    last_scale_up: BTreeMap<Str, Timestamp>,
    now: Timestamp,
    plan: Plan,
}

impl Shadow {
    /// It has made its first plan, with these nodes in `large`.
    fn with_nodes(nodes: &[&'static str]) -> Self {
        let small = NodeGroup { price_per_hour: Some(0.2), ..group("small", 4) };
        let large = NodeGroup { price_per_hour: Some(0.6), ..with_members(group("large", 8), nodes) };
        let mut shadow = Self {
            running: RunningVerdict::new(Duration::from_secs(10)),
            objects: nodes.iter().map(|name| node(name, 8, OLD)).collect(),
            groups: vec![small, large],
            options: Options { expanders: vec![Expander::Price], ..Options::default() },
            limits: LaunchLimits::default(),
            held: nodes.to_vec(),
            last_scale_up: BTreeMap::new(),
            now: "2026-01-01T12:00:00Z".parse().unwrap(),
            plan: Plan::default(),
        };
        shadow.plan_after(0);
        shadow
    }

    fn new() -> Self {
        Self::with_nodes(&[])
    }

    fn plan_after(&mut self, seconds: u64) -> Verdict {
        self.now = after(self.now, Duration::from_secs(seconds));
        let mut input = planning_input(&self.objects, self.groups.clone());
        input.now = self.now;
        input.fleet.has_other_autoscaler = true;
        self.plan = decide(&input, &self.options).plan;
        self.plan.holds = admit_launches(&self.plan.scale_up, &input.snapshot, &self.limits).holds;
        self.plan.holds.extend(self.held.iter().map(|&node| Hold {
            node_group: "large".into(),
            node: Some(node.into()),
            launches: None,
            reason: HoldReason::UnneededTime,
            message: String::new(),
            until: None,
            flag: None,
        }));
        self.running.observe(&self.plan, &input, &self.last_scale_up)
    }

    /// One plan every ten seconds.
    fn run_for(&mut self, seconds: u64) -> Verdict {
        (0..seconds / 10).map(|_| self.plan_after(10)).last().unwrap()
    }

    /// The other autoscaler asks for nodes this many seconds after the last plan.
    fn raise(&mut self, group: usize, nodes: u32, seconds: u64) {
        self.groups[group].target_size += nodes;
        self.last_scale_up.insert(self.groups[group].name.clone(), after(self.now, Duration::from_secs(seconds)));
    }

    fn delete(&mut self, prefix: &str) {
        self.objects.retain(|object| !object["metadata"]["name"].as_str().unwrap().starts_with(prefix));
    }

    fn set_tainted(&mut self, name: &str, is_tainted: bool) {
        let taints =
            if is_tainted { json!([{"key": keys::DELETION_TAINT, "effect": "NoSchedule"}]) } else { json!([]) };
        let node = self.objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap();
        node["spec"] = json!({"taints": taints});
    }

    fn remove_node(&mut self, name: &str) {
        self.delete(name);
        self.groups[LARGE].instances.retain(|instance| instance.id != name);
        self.groups[LARGE].target_size -= 1;
    }
}

fn nodes(nodes: usize, per_hour: f64) -> PricedNodes {
    PricedNodes { nodes, per_hour, estimated: false }
}

const NONE: PricedNodes = PricedNodes { nodes: 0, per_hour: 0.0, estimated: false };

/// Bellows', the other's for the same pods, and the other's besides.
fn bought(verdict: &Verdict) -> [PricedNodes; 3] {
    [verdict.bellows_bought, verdict.other_bought, verdict.other_bought_unplanned]
}

#[test]
fn one_need_is_counted_once_over_many_plans_and_several_rises() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("web", 6, 2));
    shadow.run_for(20);
    shadow.raise(LARGE, 1, 4);
    shadow.run_for(10);
    assert_eq!(shadow.plan.scale_up[0].delta, 1, "the shadow asks for the rest");
    shadow.raise(SMALL, 1, 4);
    let verdict = shadow.run_for(20);
    assert_eq!(bought(&verdict), [nodes(3, 0.6), nodes(2, 0.8), NONE]);
    // Four pods got their node 14 seconds after Bellows asked, and two after 24.
    assert_eq!((verdict.sooner_seconds, verdict.timed_pods, verdict.bellows_bought_alone), (Some(14), 6, NONE));

    shadow.delete("web");
    assert_eq!(bought(&shadow.run_for(60)), bought(&verdict));
}

#[test]
fn the_latest_plan_before_the_other_acts_is_the_one_that_counts() {
    let mut shadow = Shadow::new();
    for count in [1, 2, 4] {
        shadow.objects = pods("web", count, 1);
        shadow.plan_after(1);
    }
    shadow.raise(LARGE, 1, 1);
    assert_eq!(bought(&shadow.plan_after(2)), [nodes(1, 0.2), nodes(1, 0.6), NONE]);
}

#[test]
fn bellows_pays_for_pods_that_the_other_never_buys_for_and_only_once_as_they_go() {
    let mut shadow = Shadow::new();
    for count in (0..=8).rev() {
        shadow.objects = pods("job", count, 1);
        shadow.run_for(20);
    }
    let verdict = shadow.run_for(60);
    assert_eq!(bought(&verdict), [nodes(2, 0.4), NONE, NONE]);
    assert_eq!((verdict.bellows_bought_alone, verdict.sooner_seconds), (nodes(2, 0.4), None));
}

#[test]
fn a_pod_that_is_created_again_under_its_name_is_another_pod() {
    let mut shadow = Shadow::new();
    for uid in ["first", "second"] {
        shadow.objects = pods("db", 1, 4);
        shadow.objects[0]["metadata"]["uid"] = json!(uid);
        shadow.plan_after(1);
    }
    assert_eq!(shadow.plan_after(1).bellows_bought, nodes(2, 0.4));
}

#[test]
fn a_held_scale_up_is_not_asked_for_yet() {
    let mut shadow = Shadow::new();
    shadow.limits.batch = Some(OpenBatch { priority: 0, until: Timestamp::MAX });
    shadow.objects.extend(pods("web", 2, 4));
    assert_eq!(shadow.run_for(20).bellows_bought, NONE);
    shadow.limits = LaunchLimits { max_nodes: Some(1), ..LaunchLimits::default() };
    assert_eq!(shadow.run_for(10).bellows_bought, nodes(1, 0.2));
    shadow.raise(SMALL, 2, 3);
    let verdict = shadow.run_for(10);
    assert_eq!((bought(&verdict), verdict.sooner_seconds), ([nodes(1, 0.2); 3], Some(3)));
}

#[test]
fn what_the_other_buys_before_bellows_has_a_plan_is_set_apart() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("first", 1, 4));
    shadow.plan_after(1);
    shadow.objects.extend(pods("burst", 9, 4));
    shadow.raise(SMALL, 10, 1);
    let verdict = shadow.plan_after(2);
    assert_eq!((bought(&verdict), verdict.timed_pods), ([nodes(1, 0.2), nodes(1, 0.2), nodes(9, 1.8)], 1));

    // No pod needs these.
    shadow.raise(LARGE, 2, 1);
    assert_eq!(bought(&shadow.plan_after(2)), [nodes(1, 0.2), nodes(1, 0.2), nodes(11, 3.0)]);
}

#[test]
fn a_rise_that_makes_no_room_for_the_pods_is_not_their_purchase() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("big", 1, 6));
    shadow.plan_after(1);
    shadow.raise(SMALL, 5, 1);
    let verdict = shadow.plan_after(2);
    assert_eq!((bought(&verdict), verdict.sooner_seconds), ([nodes(1, 0.6), NONE, nodes(5, 1.0)], None));
}

#[test]
fn a_request_from_before_bellows_plan_makes_bellows_the_later_one() {
    let mut shadow = Shadow::new();
    let asked_at = shadow.now;
    shadow.objects.extend(pods("web", 1, 4));
    shadow.plan_after(3);
    shadow.raise(SMALL, 1, 0);
    shadow.last_scale_up.insert("small".into(), asked_at);
    assert_eq!(shadow.plan_after(1).sooner_seconds, Some(-3));
}

#[test]
fn a_purchase_that_the_other_takes_back_does_not_count_against_it() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("web", 2, 4));
    shadow.plan_after(1);
    shadow.raise(LARGE, 1, 5);
    shadow.run_for(120);
    shadow.groups[LARGE].target_size = 0;
    shadow.run_for(10);
    shadow.raise(SMALL, 2, 5);
    let verdict = shadow.run_for(10);
    assert_eq!((bought(&verdict), verdict.sooner_seconds), ([nodes(2, 0.4), nodes(2, 0.4), NONE], Some(5)));
}

#[test]
fn a_purchase_is_matched_even_if_its_pods_run_before_the_cloud_shows_it() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("web", 2, 4));
    shadow.plan_after(1);
    shadow.objects = [running("web", 2, 4, "new"), vec![node("new", 8, OLD)]].concat();
    shadow.plan_after(1);
    shadow.groups[LARGE] = with_members(shadow.groups[LARGE].clone(), &["new"]);
    assert_eq!(bought(&shadow.plan_after(1)), [nodes(2, 0.4), nodes(1, 0.6), NONE]);

    shadow.remove_node("new");
    assert_eq!(shadow.plan_after(1).other_bought, nodes(1, 0.6), "a removal takes no purchase back");
}

#[test]
fn a_node_that_makes_up_for_the_schedulers_packing_does_not_count_against_the_other() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("web", 2, 4));
    shadow.plan_after(1);
    shadow.raise(LARGE, 1, 1);
    shadow.plan_after(2);
    shadow.groups[LARGE] = with_members(shadow.groups[LARGE].clone(), &["new"]);
    shadow.objects[0]["spec"]["nodeName"] = json!("new");
    shadow.objects.extend([running("intruder", 1, 1, "new"), vec![node("new", 8, OLD)]].concat());
    shadow.plan_after(1);
    assert_eq!(shadow.plan.scale_up[0].delta, 1);
    shadow.raise(SMALL, 1, 1);
    assert_eq!(bought(&shadow.plan_after(2)), [nodes(2, 0.4), nodes(1, 0.6), nodes(1, 0.2)]);
}

#[test]
fn a_purchase_during_a_gap_is_not_timed() {
    let mut shadow = Shadow::new();
    shadow.objects.extend(pods("web", 1, 4));
    shadow.plan_after(1);
    shadow.raise(SMALL, 1, 300);
    let verdict = shadow.plan_after(600);
    assert_eq!((verdict.other_bought, verdict.sooner_seconds), (nodes(1, 0.2), None));
}

#[test]
fn savings_accrue_only_while_a_node_is_unheld_still_runs_and_is_watched() {
    let mut shadow = Shadow::with_nodes(&["idle", "spare"]);
    assert_eq!(shadow.run_for(600).saved.amount, 0.0);
    shadow.held = vec!["spare"];
    shadow.plan_after(0);
    let verdict = shadow.run_for(600);
    assert_eq!((verdict.saved.amount, verdict.removable), (0.1, nodes(1, 0.6)));
    assert_eq!(shadow.plan_after(3600).saved.amount, 0.1);

    shadow.set_tainted("idle", true);
    shadow.run_for(600);
    shadow.remove_node("idle");
    let verdict = shadow.plan_after(0);
    assert_eq!((verdict.saved.amount, verdict.removable, verdict.other_removed_first), (0.1, NONE, NONE));
    assert_eq!((verdict.watched_seconds, verdict.cluster_cost.amount, verdict.cluster), (1800, 0.6, nodes(1, 0.6)));
    assert!(!verdict.saved.estimated && !verdict.cluster_cost.estimated);
}

#[test]
fn a_replacement_saves_only_the_difference() {
    let mut shadow = Shadow::with_nodes(&["old"]);
    shadow.options.consolidation.enabled = true;
    shadow.objects.extend(running("web", 1, 2, "old"));
    assert_eq!(shadow.run_for(10).removable, NONE);
    shadow.held.clear();
    shadow.plan_after(0);
    let verdict = shadow.run_for(90);
    assert_eq!((verdict.removable, verdict.saved.amount), (nodes(1, 0.4), 0.01));
}

#[test]
fn a_node_that_the_other_removes_first_is_reported_once_it_has_gone() {
    let mut shadow = Shadow::with_nodes(&["gone", "spared"]);
    shadow.set_tainted("gone", true);
    shadow.set_tainted("spared", true);
    assert_eq!(shadow.run_for(20).other_removed_first, NONE);
    shadow.set_tainted("spared", false);
    shadow.remove_node("gone");
    assert_eq!(shadow.run_for(20).other_removed_first, nodes(1, 0.6));
}

#[test]
fn every_sum_with_an_estimate_in_it_is_marked() {
    let mut shadow = Shadow::with_nodes(&["idle"]);
    shadow.held.clear();
    shadow.groups[LARGE].price_per_hour = None;
    let verdict = shadow.run_for(20);
    assert!(verdict.saved.estimated && verdict.removable.estimated && verdict.cluster_cost.estimated);

    shadow.objects.extend(pods("big", 2, 8));
    shadow.plan_after(1);
    shadow.raise(LARGE, 1, 1);
    let estimate = PricedNodes { estimated: true, ..nodes(1, 0.392) };
    assert_eq!(bought(&shadow.plan_after(2)), [estimate, estimate, NONE]);
}
