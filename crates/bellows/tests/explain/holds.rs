//! Holds, launches and disruptions in plans, explanations, snapshots and the page.

use crate::page::{HOSTILE, in_chromium};
use crate::{DEMO_CLOUD, NOW, assert_golden, items, plan, printed};
use serde_json::{Value, json};

const STDIN: &str = "--snapshot=-";
const FROM_FILES: [&str; 4] = [STDIN, NOW, DEMO_CLOUD[0], DEMO_CLOUD[1]];

fn at(time_of_day: &str) -> String {
    format!("2026-01-01T{time_of_day}:00Z")
}

fn explanation(subject: &str, args: &[&str], input: &str) -> Value {
    serde_json::from_str(&printed(&[&["explain", subject, "-ojson"], args].concat(), input)).unwrap()
}

/// A pending pod that needs a node of the demo's group `general` to itself.
fn large_pod(name: &str, priority: i32) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": 3}}});
    json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"priority": priority, "containers": [container]}})
}

/// The demo cluster at 12:00, as a busy controller serves it. The removal of general-3 has two holds, general-6 is
/// being drained, and the launch for db-4 waits for a batch. Group db-b has a launch under way, which db-3 waits for,
/// and one that failed.
fn busy_snapshot() -> Value {
    let mut saved: Value = serde_json::from_str(include_str!("../../../../config/demo/snapshot.json")).unwrap();
    saved["seniority"]["unneededSince"] = json!({"general-3": at("11:56"), "general-6": at("11:40")});
    saved["due"] = json!({"general-3": at("12:08")});
    saved["notBefore"] = saved["due"].clone();
    saved["timerHolds"] = json!([]);
    saved["holds"] = json!([
        {
            "nodeGroup": "db-a", "launches": 1, "reason": "Batching",
            "message": "many pods are still arriving, and cost less if they are packed together",
            "until": at("12:01"), "flag": "--large-batch-max-duration",
        },
        {
            "nodeGroup": "general", "node": "general-3", "reason": "UnneededTime",
            "message": "it has been unneeded for less than 10m",
            "until": at("12:06"), "flag": "--scale-down-unneeded-time",
        },
        {
            "nodeGroup": "general", "node": "general-3", "reason": "Cooldown",
            "message": "scale-down is in cooldown after a scale-up",
            "until": at("12:08"), "flag": "--scale-down-delay-after-add",
        },
    ]);
    saved["disruptions"] = json!([{
        "id": 7, "node": "general-6", "nodeGroup": "general", "reason": "Underutilized", "phase": "Detaching",
        "since": at("11:59"), "waitingFor": "2 volumes to detach", "until": at("12:01"), "flag": "--volume-detach-timeout",
    }]);
    saved["fleet"]["draining"] = json!(["general-6"]);
    let db_b = &mut saved["fleet"]["groups"][2];
    assert_eq!(db_b["name"], "db-b");
    db_b["targetSize"] = json!(3);
    saved["fleet"]["launches"] = json!([
        {
            "id": 3, "group": "db-b", "zone": "zone-b", "purpose": "PendingPods", "state": "Launched",
            "since": at("11:58"), "instance": "i-3",
        },
        {
            "id": 4, "group": "db-b", "purpose": "PendingPods", "since": at("11:59"),
            "state": {"Failed": {"failure": {"Cloud": "InsufficientCapacity"}, "cause": "no capacity"}},
        },
    ]);
    saved["expected"] = json!([{"pod": "shop/db-3", "place": ["db-b", 0], "launch": 3}]);
    saved
}

#[test]
fn the_table_and_explanations_say_what_waits_and_what_is_under_way() {
    let saved = busy_snapshot().to_string();
    let mut texts = vec![printed(&["--dry-run", STDIN], &saved)];
    for subject in ["node/general-3", "node/general-6", "pod/shop/db-4", "pod/shop/db-3"] {
        texts.push(printed(&["explain", subject, STDIN], &saved));
    }
    assert_golden("tests/fixtures/holds.txt", &texts.join("\n========\n"));
}

#[test]
fn explanations_in_json_have_the_plans_own_values() {
    let saved = busy_snapshot();
    let explain = |subject| explanation(subject, &[STDIN], &saved.to_string());
    let held = explain("node/general-3");
    assert_eq!(held["holds"], json!([saved["holds"][1], saved["holds"][2]]));
    assert_eq!(held["removableAt"], at("12:08"));
    assert_eq!(explain("node/general-6")["disruption"], saved["disruptions"][0]);
    assert_eq!(explain("pod/shop/db-4")["hold"], saved["holds"][0]);
    let waiting = explain("pod/shop/db-3");
    assert_eq!(waiting["awaitedLaunch"], 3);
    assert_eq!(waiting["launches"], json!([saved["fleet"]["launches"][0]]));
}

#[test]
fn a_replay_has_the_holds_and_times_of_the_original_plan_however_often_it_is_saved() {
    let saved = busy_snapshot();
    let saved_again = printed(&["snapshot", STDIN], &saved.to_string());
    for text in [saved.to_string(), saved_again] {
        let replay = plan(&[STDIN], &text);
        assert_eq!(replay["holds"], saved["holds"]);
        assert_eq!(replay["disruptions"], saved["disruptions"]);
        assert_eq!(replay["launches"], saved["fleet"]["launches"]);
        let held = items(&replay["scaleDown"]).find(|removal| removal["node"] == "general-3").unwrap();
        assert_eq!(held["notBefore"], at("12:08"));
    }
}

#[test]
fn a_replay_drops_what_no_longer_applies() {
    let saved = busy_snapshot();
    let replay = |flag: &str| plan(&[STDIN, flag], &saved.to_string());
    assert_eq!(replay("--scale-down-enabled=false")["holds"], json!([saved["holds"][0]]));
    assert_eq!(replay(&format!("--now={}", at("12:07")))["holds"], json!([saved["holds"][2]]));

    let later = replay(&format!("--now={}", at("12:08")));
    assert_eq!(later["holds"], Value::Null);
    assert!(items(&later["scaleDown"]).all(|removal| removal["notBefore"].is_null()), "{later}");

    assert_eq!(replay("--what-if-lose=node/general-6")["disruptions"], Value::Null);
    assert_eq!(replay("--what-if-lose=zone/zone-b")["launches"], Value::Null);
}

#[test]
fn a_launchs_instance_id_is_saved_without_its_account() {
    let mut saved = busy_snapshot();
    saved["fleet"]["launches"][0]["instance"] = json!("cloud://hunter2/zone-b/i-3");
    let saved_again = printed(&["snapshot", STDIN], &saved.to_string());
    assert!(saved_again.contains("\"i-3\"") && !saved_again.contains("hunter2"));
}

#[test]
fn a_capped_scale_up_stays_whole_and_its_lowest_priorities_wait() {
    let cloud = tempfile::NamedTempFile::new().unwrap();
    let template = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 58}});
    std::fs::write(&cloud, json!({"nodeGroups": [{"name": "web", "maxSize": 50, "template": template}]}).to_string())
        .unwrap();
    let pods: Vec<Value> = (0..20).map(|priority| large_pod(&format!("priority-{priority}"), priority)).collect();
    let cluster = json!({"kind": "List", "items": pods}).to_string();
    let cloud_config = format!("--cloud-config={}", cloud.path().display());
    let args = [STDIN, NOW, "--cloud-provider=fake", &cloud_config, "--max-nodes-per-scaleup=5"];

    let original = plan(&args, &cluster);
    assert_eq!(original["scaleUp"][0]["delta"], 20);
    let [hold] = original["holds"].as_array().unwrap().as_slice() else { panic!("{original}") };
    assert_eq!(hold["launches"], 15);
    assert_eq!(hold["reason"], "MaxNodesPerScaleUp");
    assert_eq!(hold["flag"], "--max-nodes-per-scaleup");
    let table = printed(&[&["--dry-run"], &args[..]].concat(), &cluster);
    assert!(table.contains("15 new in web") && table.contains("Held for now: 15 new nodes."), "{table}");
    assert_eq!(explanation("pod/priority-15", &args, &cluster)["hold"], Value::Null);
    assert_eq!(explanation("pod/priority-14", &args, &cluster)["hold"], *hold);

    let saved = printed(&[&["snapshot"], &args[..]].concat(), &cluster);
    assert_eq!(plan(&[STDIN], &saved), original);
    assert_eq!(plan(&[STDIN, "--max-nodes-per-scaleup=18"], &saved)["holds"][0]["launches"], 2);
    assert_eq!(plan(&[STDIN, "--max-nodes-per-scaleup=0"], &saved)["holds"], Value::Null);
}

#[test]
fn each_pod_is_told_the_hold_on_its_own_node() {
    let pods = [large_pod("urgent", 100), large_pod("important", 50), large_pod("batch-1", 0), large_pod("batch-2", 0)];
    let cluster = json!({"kind": "List", "items": pods}).to_string();
    let mut saved: Value =
        serde_json::from_str(&printed(&[&["snapshot"], &FROM_FILES[..]].concat(), &cluster)).unwrap();
    let reason = |pod, saved: &Value| {
        explanation(pod, &[STDIN, "--max-nodes-per-scaleup=1"], &saved.to_string())["hold"]["reason"].take()
    };
    assert_eq!(reason("pod/urgent", &saved), Value::Null);
    assert_eq!(reason("pod/important", &saved), "MaxNodesPerScaleUp");

    saved["holds"] =
        json!([{"nodeGroup": "general", "launches": 4, "reason": "Batching", "message": "", "until": at("12:01")}]);
    assert_eq!([reason("pod/urgent", &saved), reason("pod/batch-2", &saved)], ["Batching", "Batching"]);

    saved["holds"] =
        json!([{"nodeGroup": "general", "launches": 4, "reason": "Throttled", "message": "", "until": at("12:01")}]);
    assert_eq!(reason("pod/urgent", &saved), "Throttled");
}

#[test]
fn a_single_plan_has_parallelism_holds_and_leaves_timers_to_explanations() {
    let cluster = include_str!("../fixtures/shop.yaml");
    let args = [&FROM_FILES[..], &["--max-scale-down-parallelism=1"]].concat();
    let original = plan(&args, cluster);
    assert_eq!(items(&original["scaleDown"]).count(), 2);
    assert!(items(&original["scaleDown"]).all(|removal| removal["notBefore"].is_null()));
    let [hold] = original["holds"].as_array().unwrap().as_slice() else { panic!("{original}") };
    assert_eq!(hold["reason"], "Parallelism");
    assert_eq!(hold["flag"], "--max-scale-down-parallelism");

    let saved = printed(&[&["snapshot"], &args[..]].concat(), cluster);
    assert_eq!(plan(&[STDIN], &saved), original);

    let subject = format!("node/{}", hold["node"].as_str().unwrap());
    let explained = explanation(&subject, &args, cluster);
    let reasons: Vec<&Value> = items(&explained["holds"]).map(|hold| &hold["reason"]).collect();
    assert_eq!(reasons, ["UnneededTime", "Parallelism"]);
    assert_eq!(explained["holds"][0]["until"], at("12:10"));
    assert!(explained["when"].as_str().unwrap().contains("at the earliest"), "{explained}");
    assert_eq!(explanation(&subject, &[STDIN], &saved), explained);
}

#[test]
fn the_page_shows_what_waits_and_what_is_under_way() {
    let probe = r##"const dialogOf = (query) => (find(query), all(".tile")[0].click(), all("dialog p").slice(1, 3).map((line) => line.textContent));
    return {
        sections: all("#notes h2").map((heading) => heading.textContent),
        cards: all("#notes h3").map((title) => title.firstChild.textContent).slice(3, 9),
        found: ["held", "batching", "detaching"].map(find),
        held: dialogOf("cooldown"),
        disrupted: dialogOf("disruption-7"),
    }"##;
    let expected = json!({
        "sections": ["Pending pods", "Held", "Launches under way", "Removals under way", "What keeps idle nodes"],
        "cards": [
            "Launch of 1 node in db-a", "Removal of 1 node", "Removal of 1 node", "1 node in db-b", "1 node in db-b",
            "general-6",
        ],
        "found": [2, 1, 1],
        "held": [
            "UnneededTime: it has been unneeded for less than 10m, until 2026-01-01T12:06:00Z (--scale-down-unneeded-time)",
            "Cooldown: scale-down is in cooldown after a scale-up, until 2026-01-01T12:08:00Z (--scale-down-delay-after-add)",
        ],
        "disrupted": [
            "disruption-7 (Underutilized): Detaching since 2026-01-01T11:59:00Z",
            "Waiting for 2 volumes to detach, until 2026-01-01T12:01:00Z at the latest (--volume-detach-timeout)",
        ],
    });
    let page = printed(&["--dry-run", STDIN, "-ohtml"], &busy_snapshot().to_string());
    assert_eq!(in_chromium(&page, probe), expected);
}

#[test]
fn text_from_the_cluster_or_the_cloud_stays_text() {
    let mut saved = busy_snapshot();
    saved["holds"][1]["message"] = json!(format!("hold{HOSTILE}"));
    saved["disruptions"][0]["waitingFor"] = json!(format!("wait{HOSTILE}"));
    saved["fleet"]["launches"][0]["state"] = json!({"Unknown": {"cause": format!("launch{HOSTILE}")}});
    let saved = saved.to_string();
    let escaped = HOSTILE.replace('\u{1b}', "\\u{1b}").replace('\u{202e}', "\\u{202e}");

    let probe = r##"return [all("#notes")[0].textContent, all("img").length]"##;
    let in_page = in_chromium(&printed(&["--dry-run", STDIN, "-ohtml"], &saved), probe);
    assert_eq!(in_page[1], 0);
    // The table may wrap at the space in the text.
    let table = Vec::from_iter(printed(&["--dry-run", STDIN], &saved).split_whitespace()).join(" ");
    for (field, subject) in [("hold", "node/general-3"), ("wait", "node/general-6"), ("launch", "pod/shop/db-3")] {
        let explained = printed(&["explain", subject, STDIN], &saved);
        for text in [in_page[0].as_str().unwrap(), &table, &explained] {
            assert!(text.contains(&format!("{field}{escaped}")) && !text.contains('\u{1b}'), "{field}: {text}");
        }
    }
}

/// Read from the source, so that a new reason or phase fails this test until the manual has it.
#[test]
fn the_manual_lists_every_hold_reason_phase_and_launch_state() {
    let manual = include_str!("../../../../docs/dry-run.md");
    let source =
        [include_str!("../../../model/src/progress.rs"), include_str!("../../../model/src/launch.rs")].concat();
    for name in ["HoldReason", "DisruptionReason", "DisruptionPhase", "LaunchPurpose", "LaunchState"] {
        let (_, rest) = source.split_once(&format!("pub enum {name} {{")).unwrap();
        let (body, _) = rest.split_once("\n}").unwrap();
        let variants = body.lines().map(str::trim).filter(|line| line.starts_with(char::is_uppercase));
        for variant in variants.filter_map(|line| line.split([',', ' ']).next()) {
            assert!(manual.contains(&format!("`{variant}`")), "docs/dry-run.md lacks {name}::{variant}");
        }
    }
}
