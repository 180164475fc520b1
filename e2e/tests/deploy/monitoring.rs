//! The alerts and the dashboard.

use crate::helm::{everything, find, items, render};
use anyhow::Result;
use bellows_actors::Metrics;
use bellows_e2e::eventually;
use bellows_testbed::{Process, Tool, free_port};
use serde_json::{Value, json};

fn queries(objects: &[Value]) -> Result<Vec<String>> {
    let dashboard = find(objects, "ConfigMap", "bellows-dashboard")["data"]["bellows.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(dashboard)?;
    let panels = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let rules = items(&find(objects, "PrometheusRule", "bellows")["spec"]["groups"][0]["rules"]);
    Ok(panels.chain(rules).map(|query| query["expr"].as_str().unwrap().replace("$__rate_interval", "5m")).collect())
}

/// The labels of a series that Bellows exports.
fn labels_of(series: &str) -> Option<Vec<String>> {
    // From the Prometheus library's collector, which the catalog does not list.
    if series == "process_resident_memory_bytes" {
        return Some(Vec::new());
    }
    Metrics::reference().lines().find_map(|row| {
        let [_, name, kind, labels, ..] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else { return None };
        let suffix = if kind == "histogram" { "_bucket" } else { "" };
        (format!("{}{suffix}", name.trim_matches('`')) == series).then(|| labels.split(", ").map(Into::into).collect())
    })
}

#[test]
fn every_metric_and_label_that_is_named_exists() -> Result<()> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    for query in queries(&render(&everything())?)? {
        let pieces: Vec<_> = query.split('{').collect();
        assert!(pieces.len() > 1, "{query} selects no series");
        for pair in pieces.windows(2) {
            let series = pair[0].rsplit(|letter| !is_in_name(letter)).next().unwrap();
            let known = labels_of(series).unwrap_or_else(|| panic!("{series} is not exported"));
            let matchers = pair[1].split('}').next().unwrap().split(',');
            let selected = matchers.map(|matcher| matcher.split(['=', '!']).next().unwrap());
            let groupings = pair[0].split("by (").skip(1).flat_map(|rest| rest.split(')').next().unwrap().split(", "));
            for label in selected.chain(groupings).filter(|label| !["job", "namespace", "le"].contains(label)) {
                assert!(known.iter().any(|known| known == label), "{series} has no label {label}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn prometheus_takes_every_alert_and_query() -> Result<()> {
    let objects = render(&everything())?;
    let folder = tempfile::tempdir()?;
    let write = |name: &str, content: &Value| std::fs::write(folder.path().join(name), content.to_string());
    let rules: Vec<_> = queries(&objects)?.iter().map(|query| json!({"record": "query", "expr": query})).collect();
    write("queries.json", &json!({"groups": [{"name": "queries", "rules": rules}]}))?;
    write("alerts.json", &find(&objects, "PrometheusRule", "bellows")["spec"])?;
    write("prometheus.yml", &json!({"rule_files": ["queries.json", "alerts.json"]}))?;

    // It ends at once if a rule is not valid.
    let mut command = Tool::PROMETHEUS.command()?;
    command.current_dir(&folder).arg(format!("--web.listen-address=127.0.0.1:{}", free_port()));
    let mut server = Process::spawn(&mut command, &folder.path().join("prometheus.log"))?;
    let is_ready = |server: &Process| server.log().contains("Server is ready to receive web requests");
    eventually("Prometheus has read the rules", async || Ok(is_ready(&server) || server.exit_status()?.is_some()))
        .await?;
    assert!(is_ready(&server), "{}", server.log());
    Ok(())
}
