//! Saving snapshots, and replaying them.

use crate::{DEMO, DEMO_CLOUD, NOW, assert_golden, assert_refused, items, plan, printed};
use serde_json::{Value, json};

const SHOP: &str = "--snapshot=tests/fixtures/shop.yaml";

fn save(args: &[&str], input: &str) -> String {
    printed(&[&["snapshot", NOW], args].concat(), input)
}

#[test]
fn every_case_replays_to_its_plan() {
    let folders: Vec<_> = std::fs::read_dir("tests/cases").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(folders.len() > 50);
    for folder in folders {
        let case: Value = serde_saphyr::from_str(&std::fs::read_to_string(folder.join("case.yaml")).unwrap()).unwrap();
        let files = [("snapshot", "cluster"), ("cloud-config", "cloud")]
            .map(|(flag, file)| format!("--{flag}={}/{file}.yaml", folder.display()));
        let mut args = vec![NOW, "--cloud-provider=fake", &files[0], &files[1]];
        args.extend(items(&case["flags"]).map(|flag| flag.as_str().unwrap()));
        assert_eq!(plan(&["--snapshot=-"], &save(&args, "")), plan(&args, ""), "{}", folder.display());
    }
}

/// The fixture is never rewritten: it stands for the files that users have kept.
#[test]
fn version_1_opens_whole() {
    let fixture = include_str!("../fixtures/snapshot-v1.json");
    fn contains(new: &Value, old: &Value) -> bool {
        match old {
            Value::Object(fields) => fields.iter().all(|(key, old)| key == "writtenBy" || contains(&new[key], old)),
            Value::Array(all) => {
                items(new).count() == all.len() && items(new).zip(all).all(|(new, old)| contains(new, old))
            }
            _ => new == old,
        }
    }
    let rewritten = serde_json::from_str(&printed(&["snapshot", "--snapshot=-"], fixture)).unwrap();
    assert!(contains(&rewritten, &serde_json::from_str(fixture).unwrap()));
    assert!(
        items(&plan(&["--snapshot=-"], fixture)["kept"])
            .any(|kept| kept["node"] == "nvme-1" && kept["code"] == "LocalVolume")
    );
}

#[test]
fn the_demo_snapshot_is_current() {
    assert_golden("../../config/demo/snapshot.json", &save(&[SHOP, DEMO_CLOUD[0], DEMO_CLOUD[1]], ""));
}

#[test]
fn it_contains_no_secret() {
    let cluster = r#"
kind: Node
metadata: {name: a, labels: {bellows.dev/node-group: general}, annotations: {note: hunter2}}
spec: {providerID: "hunter2://zone/instance-1"}
---
kind: Pod
metadata: {name: app, annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2}}
spec: {containers: [{name: main, image: hunter2, args: [hunter2], env: [{name: KEY, value: hunter2}]}]}
---
{kind: Secret, metadata: {name: s}, stringData: {key: hunter2}}
---
{kind: ConfigMap, metadata: {name: c}, data: {key: hunter2}}
"#;
    let saved =
        save(&["--snapshot=-", DEMO_CLOUD[0], DEMO_CLOUD[1], "--kubernetes=https://hunter2@localhost"], cluster);
    assert!(saved.contains("default/app") && saved.contains("\"instance-1\"") && !saved.contains("hunter2"), "{saved}");
}

#[test]
fn its_flags_apply_until_others_are_given() {
    let saved = save(&[SHOP, DEMO_CLOUD[0], DEMO_CLOUD[1], "--scale-down-enabled=false", "--max-nodes-total=11"], "");
    let sizes = |flags: &[&str]| {
        let plan = plan(&[&["--snapshot=-"], flags].concat(), &saved);
        (plan["scaleUp"][0]["delta"].clone(), items(&plan["scaleDown"]).count())
    };
    assert_eq!(sizes(&[]), (json!(1), 0));
    assert_eq!(sizes(&["--scale-down-enabled"]), (json!(1), 2));
    assert_eq!(sizes(&[DEMO_CLOUD[0], DEMO_CLOUD[1], "--max-nodes-total=0"]), (json!(2), 0));
}

#[test]
fn it_opens_after_other_tools_and_says_what_is_wrong_otherwise() {
    let text = include_str!("../../../../config/demo/snapshot.json");
    let value: Value = serde_json::from_str(text).unwrap();
    // As `jq --sort-keys` leaves it, with the items before the kind.
    let fields: std::collections::BTreeMap<_, _> = value.as_object().unwrap().iter().collect();
    assert_eq!(plan(&["--snapshot=-"], &serde_json::to_string_pretty(&fields).unwrap()), plan(&[DEMO], ""));
    for (input, cause) in [
        (text.replacen("bellows.dev/v1", "bellows.dev/v2", 1), "format is bellows.dev/v2"),
        (serde_saphyr::to_string(&value).unwrap(), "it must stay JSON"),
        (text[..text.len() / 2].to_owned(), "standard input:"),
        (text.replacen("\"maxSize\":10", "\"maxSize\":-1", 1), "fleet.groups[0].maxSize"),
        (text.replacen("\"targetSize\":6", "\"targetSize\":4000000000", 1), "impossible size"),
        (text.replacen("\"cpu\":900", "\"cpu\":-900", 1), "cpu is negative"),
        (text.replacen("\"flags\":[]", "\"flags\":[\"--kubeconfig=x\"]", 1), "saved with --kubeconfig"),
    ] {
        assert_refused(&["--dry-run", "--snapshot=-"], &input, cause);
    }
    assert_refused(&["--dry-run", DEMO, DEMO], "", "only one saved snapshot");
    assert_refused(&["--dry-run", SHOP], "", "--cloud-provider is needed");
}
