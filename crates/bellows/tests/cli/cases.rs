//! Runs each folder of `tests/cases`. docs/testing.md gives the format.

use crate::{case_folder, dry_run, items, objects_of, plan_of};
use serde_json::{Map, Value, json};
use std::path::Path;

fn sorted_names<'a>(entries: impl Iterator<Item = &'a Value>) -> Vec<&'a str> {
    let mut names: Vec<&str> = entries.map(|name| name.as_str().unwrap()).collect();
    names.sort();
    names
}

/// What the plan says for one key of `expect`. For codes, that is the expected one wherever the plan has it.
fn actual(plan: &Value, key: &str, expected: &Value) -> Value {
    let new_nodes = || items(&plan["scaleUp"]).flat_map(|entry| items(&entry["nodes"]));
    let coded = |name: &Value, codes: Vec<&Value>| {
        let wanted = &expected[name.as_str().unwrap()];
        (
            name.as_str().unwrap().to_owned(),
            if wanted.is_null() || codes.contains(&wanted) { wanted.clone() } else { json!(codes) },
        )
    };
    match key {
        "scaleUp" => {
            items(&plan["scaleUp"]).map(|it| (it["nodeGroup"].as_str().unwrap(), it["delta"].clone())).collect()
        }
        "scaleUpTotal" => json!(new_nodes().count()),
        "zones" => {
            let count = |zone: &Value| new_nodes().filter(|node| node["zone"] == *zone).count();
            new_nodes().map(|node| (node["zone"].as_str().unwrap_or("null"), count(&node["zone"]))).collect()
        }
        "unschedulable" => {
            let entry = |it: &Value| coded(&it["pod"], items(&it["reasons"]).map(|reason| &reason["code"]).collect());
            items(&plan["unschedulable"]).map(entry).collect::<Map<_, _>>().into()
        }
        "unschedulableCount" => json!(items(&plan["unschedulable"]).count()),
        "scaleDown" => json!(sorted_names(items(&plan["scaleDown"]).map(|it| &it["node"]))),
        "scaleDownCount" => json!(items(&plan["scaleDown"]).count()),
        "kept" => {
            let kept = items(&plan["kept"]).map(|it| coded(&it["node"], vec![&it["code"]]));
            kept.filter(|(node, _)| expected.get(node).is_some()).collect::<Map<_, _>>().into()
        }
        _ => panic!("unknown expectation {key}"),
    }
}

fn faults(folder: &Path) -> Vec<String> {
    let case = objects_of(&folder.join("case.yaml")).remove(0);
    let mut command = dry_run(&folder.join("cluster.yaml"), &folder.join("cloud.yaml"));
    command
        .args(case["now"].as_str().map(|now| format!("--now={now}")))
        .args(items(&case["flags"]).map(|it| it.as_str().unwrap()));
    let plan = plan_of(command.output().unwrap());

    let objects = objects_of(&folder.join("cluster.yaml"));
    let nodes = objects.iter().filter(|it| it["kind"] == "Node").map(|it| &it["metadata"]["name"]);
    let judged = items(&plan["scaleDown"]).chain(items(&plan["kept"])).map(|it| &it["node"]);
    assert_eq!(sorted_names(judged), sorted_names(nodes), "{}", folder.display());

    let mismatch = |(key, expected): (&String, &Value)| {
        let expected = if expected.is_array() { json!(sorted_names(items(expected))) } else { expected.clone() };
        let actual = actual(&plan, key, &expected);
        (actual != expected).then(|| format!("{}: {key} is {actual}, not {expected}", folder.display()))
    };
    case["expect"].as_object().unwrap().iter().filter_map(mismatch).collect()
}

#[test]
fn every_case_gets_its_plan() {
    let folders: Vec<_> = std::fs::read_dir(case_folder("")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(folders.len() > 50);
    let faults: Vec<String> = folders.iter().flat_map(|folder| faults(folder)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
