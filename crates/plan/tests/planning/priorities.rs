//! How the priority expander's ConfigMap is read.

use crate::objects::*;
use crate::{decide, planning_input};
use bellows_model::Plan;
use bellows_plan::{Expander, Options};
use serde_json::json;

/// Without priorities, `exact` wins.
fn plan_with(priorities: &str) -> Plan {
    let metadata = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
    let config = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"priorities": priorities}});
    let groups = vec![group("exact", 4), group("m5.large", 5), group("a{b}", 6)];
    let options = Options { expanders: vec![Expander::Priority], ..Options::default() };
    decide(&planning_input(&[pods("web", 1, 4), vec![config]].concat(), groups), &options).plan
}

#[test]
fn priorities_and_patterns_are_read_as_upstream_reads_them() {
    for (priorities, winner) in [
        ("1: ['.*']\n010: [large]\n7: [exact]", "m5.large"),
        ("1: ['.*']\n010: [large]\n9: [exact]", "exact"),
        ("1: ['.*']\n'20': [large]", "m5.large"),
        ("1: ['.*']\n20: ['\\Qm5.large\\E']", "m5.large"),
        ("1: ['.*']\n20: ['a{b}']", "a{b}"),
        ("1: ['.*']\n20: [5]", "m5.large"),
        ("1: ['.*']\n20: [exact]\n20: [large]", "m5.large"),
    ] {
        let plan = plan_with(priorities);
        assert_eq!((scale_up_deltas(&plan), &plan.warnings), (vec![(winner, 1)], &vec![]), "{priorities}");
    }
}

#[test]
fn a_bad_entry_costs_only_itself() {
    for (entry, cause) in [
        ("30: ['(']", "the pattern \"(\" at priority 30 is not a regular expression"),
        ("high: [exact]", "the priority \"high\" is not a whole number"),
        ("30: exact", "priority 30 has no list of patterns"),
        ("30: [{a: b}]", "a pattern at priority 30 is not text; put it in quotes"),
    ] {
        let plan = plan_with(&format!("1: ['.*']\n20: [large]\n{entry}"));
        assert_eq!(scale_up_deltas(&plan), [("m5.large", 1)], "{entry}");
        assert!(plan.warnings.len() == 1 && plan.warnings[0].ends_with(cause), "{:?}", plan.warnings);
    }
}
