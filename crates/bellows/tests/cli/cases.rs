//! Runs each folder of `tests/cases`. docs/testing.md gives the format.

use crate::{case_folder, dry_run, items, objects_of, plan_of};
use serde_json::{Map, Value, json};
use std::path::Path;

fn sorted_names<'a>(entries: impl Iterator<Item = &'a Value>) -> Vec<&'a str> {
    let mut names: Vec<&str> = entries.map(|name| name.as_str().unwrap()).collect();
    names.sort();
    names
}

/// An entry for `unschedulable` or `kept`: the expected code if it is among `codes` or any will do, and else `codes`.
fn coded_entry(name: &Value, codes: Vec<&Value>, expected: &Value) -> (String, Value) {
    let name = name.as_str().unwrap();
    let wanted = &expected[name];
    let is_met = wanted.is_null() || codes.contains(&wanted);
    (name.to_owned(), if is_met { wanted.clone() } else { json!(codes) })
}

/// What the plan says for one key of `expect`, in the form that `expected` has.
fn actual(plan: &Value, key: &str, expected: &Value) -> Value {
    let new_nodes = || items(&plan["scaleUp"]).flat_map(|entry| items(&entry["nodes"]));
    match key {
        "scaleUp" => items(&plan["scaleUp"])
            .map(|entry| (entry["nodeGroup"].as_str().unwrap(), entry["delta"].clone()))
            .collect(),
        "scaleUpTotal" => json!(new_nodes().count()),
        "zones" => {
            let count = |zone: &Value| new_nodes().filter(|node| node["zone"] == *zone).count();
            new_nodes().map(|node| (node["zone"].as_str().unwrap_or("null"), count(&node["zone"]))).collect()
        }
        "unschedulable" => {
            let mut pods = Map::new();
            for entry in items(&plan["unschedulable"]) {
                let codes = items(&entry["reasons"]).map(|reason| &reason["code"]).collect();
                pods.extend([coded_entry(&entry["pod"], codes, expected)]);
            }
            pods.into()
        }
        "unschedulableCount" => json!(items(&plan["unschedulable"]).count()),
        "scaleDown" => json!(sorted_names(items(&plan["scaleDown"]).map(|entry| &entry["node"]))),
        "scaleDownCount" => json!(items(&plan["scaleDown"]).count()),
        "kept" => {
            let kept = items(&plan["kept"]).map(|entry| coded_entry(&entry["node"], vec![&entry["code"]], expected));
            kept.filter(|(node, _)| expected.get(node).is_some()).collect::<Map<_, _>>().into()
        }
        _ => panic!("unknown expectation {key}"),
    }
}

/// The ways in which the plan for one case differs from what the case expects.
fn mismatches(folder: &Path) -> Vec<String> {
    let case = objects_of(&folder.join("case.yaml")).remove(0);
    let mut command = dry_run(&folder.join("cluster.yaml"), &folder.join("cloud.yaml"));
    if let Some(now) = case["now"].as_str() {
        command.arg(format!("--now={now}"));
    }
    command.args(items(&case["flags"]).map(|flag| flag.as_str().unwrap()));
    let plan = plan_of(command.output().unwrap());

    let objects = objects_of(&folder.join("cluster.yaml"));
    let nodes = objects.iter().filter(|object| object["kind"] == "Node").map(|node| &node["metadata"]["name"]);
    let listed = items(&plan["scaleDown"]).chain(items(&plan["kept"])).map(|entry| &entry["node"]);
    assert_eq!(sorted_names(listed), sorted_names(nodes), "{}", folder.display());

    let mut mismatches = Vec::new();
    for (key, expected) in case["expect"].as_object().unwrap() {
        let expected = if expected.is_array() { json!(sorted_names(items(expected))) } else { expected.clone() };
        let actual = actual(&plan, key, &expected);
        if actual != expected {
            mismatches.push(format!("{}: {key} is {actual}, not {expected}", folder.display()));
        }
    }
    mismatches
}

#[test]
fn every_case_gets_its_plan() {
    let folders: Vec<_> = std::fs::read_dir(case_folder("")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(folders.len() > 50);
    let found: Vec<String> = folders.iter().flat_map(|folder| mismatches(folder)).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
}
