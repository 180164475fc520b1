//! `removalBudgets` in `--config`: what is refused, and the holds in plans, explanations and saved snapshots.

use crate::{DEMO_CLOUD, NOW, assert_refused, items, plan, printed};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// Its plan removes general-3 and general-6, which have one pod each.
const SHOP: &str = include_str!("../fixtures/shop.yaml");
const STDIN: &str = "--snapshot=-";
/// `NOW` is a Thursday, at 13:00 in Berlin.
const THURSDAY_NIGHT: &str =
    "{name: nights, timeZone: Europe/Berlin, windows: [{days: [Thu], start: 22:00, end: 06:00}]}";
const IN_THE_WINDOW: &str = "--now=2026-01-02T04:59:59Z";
const AFTER_THE_WINDOW: &str = "--now=2026-01-02T05:00:00Z";

struct Config {
    file: NamedTempFile,
    flag: String,
}

impl Config {
    /// The budget is on the second line.
    fn with(budget: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("removalBudgets:\n- {budget}\n")).unwrap();
        Self { flag: format!("--config={}", file.path().display()), file }
    }

    fn args<'a>(&'a self, first: &[&'a str]) -> Vec<&'a str> {
        [first, &[STDIN, DEMO_CLOUD[0], DEMO_CLOUD[1], &self.flag, "--max-drain-parallelism=5"]].concat()
    }
}

/// Each hold's node, reason and end.
fn holds(plan: &Value) -> Value {
    items(&plan["holds"]).map(|hold| json!([hold["node"], hold["reason"], hold["until"]])).collect()
}

fn both_held(reason: &str, until: Option<&str>) -> Value {
    json!([["general-3", reason, until], ["general-6", reason, until]])
}

#[test]
fn a_bad_budget_is_refused_with_its_file_line_and_key() {
    let windows = |window: &str| format!("{{timeZone: UTC, windows: [{window}]}}");
    let bad_windows = [
        (windows(""), "windows may not be empty"),
        (windows("{start: 22:00}"), "windows: missing field `end`"),
        (windows("{start: 22:00, end: }"), "end: "),
        (windows("{start: 22:00, end: 06:00, day: Mon}"), "unknown field `day`"),
        (windows("{start: 25:00, end: 06:00}"), "start: \"25:00\" is not a time of day"),
        (windows("{start: 22:00, end: 6pm}"), "end: \"6pm\" is not a time of day"),
        (windows("{start: 24:00, end: 06:00}"), "start must be before 24:00"),
        (windows("{start: 06:00, end: 6:00}"), "end must differ from start"),
        (
            windows("{start: 22:00, end: 06:00, days: [Monday]}"),
            "days: unknown variant `Monday`, expected one of `Mon`",
        ),
        (windows("{start: 22:00, end: 06:00, days: Mon}"), "days: expected a list"),
    ];
    let others = [
        ("{name: a, timeZone: UTC}", "a budget needs maxNodes, maxEvictionsPerHour or windows"),
        ("{maxnodes: 1}", "unknown field `maxnodes`"),
        ("{maxNodes: -1}", "maxNodes: \"-1\" is not"),
        ("{maxNodes: 1.5}", "maxNodes: \"1.5\" is not"),
        ("{maxNodes: 101%}", "maxNodes: \"101%\" is not"),
        ("{maxNodes: -5%}", "maxNodes: \"-5%\" is not"),
        ("{maxNodes: [1]}", "maxNodes: expected"),
        ("{maxEvictionsPerHour: -1}", "maxEvictionsPerHour: \"-1\" is not"),
        ("{maxEvictionsPerHour: 10%}", "maxEvictionsPerHour: \"10%\" is not"),
        ("{maxEvictionsPerHour: 99999999999999999999}", "maxEvictionsPerHour: \"99999999999999999999\" is not"),
        ("{maxNodes: 1, reasons: [Stale]}", "reasons: unknown variant `Stale`, expected one of `Empty`"),
        ("{maxNodes: 1, reasons: []}", "reasons may not be empty"),
        ("{maxNodes: 1, nodeGroups: []}", "nodeGroups may not be empty"),
        ("{maxNodes: 1, nodeGroups: web}", "nodeGroups: expected a list"),
        ("{windows: [{start: 22:00, end: 06:00}]}", "timeZone is required with windows"),
        ("{maxNodes: 1, timeZone: Berlin}", "timeZone: \"Berlin\" is not an IANA time zone"),
    ];
    for (budget, cause) in bad_windows.iter().map(|(budget, cause)| (budget.as_str(), *cause)).chain(others) {
        let config = Config::with(budget);
        for expected in [&format!("{}:2:", config.file.path().display()), cause] {
            assert_refused(&config.args(&["--dry-run"]), SHOP, expected);
        }
    }
}

#[test]
fn a_plan_shows_what_each_limit_holds() {
    let second_held = json!([["general-6", "Budget", null]]);
    for (budget, expected) in [
        ("{maxNodes: 2, maxEvictionsPerHour: 2}", json!([])),
        ("{maxNodes: 0, reasons: [Empty, Cheaper]}", json!([])),
        ("{maxNodes: 0, nodeGroups: ['db-*']}", json!([])),
        ("{maxNodes: 0, nodeGroups: ['gen*'], reasons: [Underutilized]}", both_held("Budget", None)),
        ("{maxNodes: 1}", second_held.clone()),
        ("{maxNodes: 10%, nodeGroups: [general]}", second_held.clone()),
        ("{maxEvictionsPerHour: 1}", second_held),
        ("{maxEvictionsPerHour: 0}", both_held("Budget", None)),
    ] {
        assert_eq!(holds(&plan(&Config::with(budget).args(&[NOW]), SHOP)), expected, "{budget}");
    }
}

#[test]
fn now_decides_the_window_in_a_plan_and_in_a_replay() {
    let config = Config::with(THURSDAY_NIGHT);
    let times = [
        (NOW, both_held("Window", Some("2026-01-01T21:00:00Z"))),
        (IN_THE_WINDOW, json!([])),
        (AFTER_THE_WINDOW, both_held("Window", Some("2026-01-08T21:00:00Z"))),
    ];
    for (taken_at, expected) in &times {
        let original = plan(&config.args(&[taken_at]), SHOP);
        assert_eq!(holds(&original), *expected, "{taken_at}");
        let saved = printed(&config.args(&["snapshot", taken_at]), SHOP);
        assert_eq!(plan(&[STDIN], &saved), original);
        for (now, expected) in &times {
            assert_eq!(holds(&plan(&[STDIN, now], &saved)), *expected, "{taken_at}, then {now}");
        }
    }
}

#[test]
fn the_table_and_an_explanation_say_when_the_window_opens() {
    let config = Config::with(THURSDAY_NIGHT);
    let table = printed(&config.args(&["--dry-run", NOW]), SHOP);
    assert!(table.contains("removal budget nights has no open window in Europe/Berlin"), "{table}");
    let explained = printed(&config.args(&["explain", "node/general-3", "-ojson", NOW]), SHOP);
    assert_eq!(serde_json::from_str::<Value>(&explained).unwrap()["removableAt"], "2026-01-01T21:00:00Z");
}

#[test]
fn an_empty_node_is_not_kept_for_the_pods_of_a_node_that_may_not_go() {
    let allocatable = json!({"cpu": 4, "memory": "16Gi", "pods": 58});
    let group = |name: &str, price: f64| json!({"name": name, "maxSize": 1, "nodes": [name], "pricePerHour": price, "template": {"allocatable": allocatable}});
    let cloud = NamedTempFile::new().unwrap();
    std::fs::write(&cloud, json!({"nodeGroups": [group("costly", 9.0), group("empty", 1.0)]}).to_string()).unwrap();
    let cloud = format!("--cloud-config={}", cloud.path().display());

    let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
    let node = |name: &str| json!({"kind": "Node", "metadata": {"name": name}, "status": status});
    let pod = json!({
        "kind": "Pod",
        "metadata": {"name": "web", "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": true}]},
        "spec": {"nodeName": "costly", "containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]},
    });
    let cluster = json!({"kind": "List", "items": [node("costly"), node("empty"), pod]}).to_string();

    for (budget, now, removed) in [
        (THURSDAY_NIGHT, IN_THE_WINDOW, "costly"),
        (THURSDAY_NIGHT, NOW, "empty"),
        ("{maxEvictionsPerHour: 0}", NOW, "empty"),
    ] {
        let plan = plan(&[STDIN, now, DEMO_CLOUD[0], &cloud, &Config::with(budget).flag], &cluster);
        assert_eq!((&plan["scaleDown"][0]["node"], holds(&plan)), (&json!(removed), json!([])), "{budget} {now}");
    }
}

#[test]
fn groups_that_do_not_exist_get_a_warning() {
    let warnings = |groups: &str| {
        let config = Config::with(&format!("{{maxNodes: 1, nodeGroups: {groups}}}"));
        items(&plan(&config.args(&[NOW]), SHOP)["warnings"]).cloned().collect::<Vec<_>>()
    };
    assert_eq!(warnings("['gpu-*']"), ["removal budget #1 in --config names gpu-*, which matches no group"]);
    assert_eq!(
        warnings("['gpu-*', 'db-*', typo]"),
        ["removal budget #1 in --config names typo, which matches no group"]
    );
}
