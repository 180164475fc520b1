//! `--record` on a running cluster, and the backtest of what it wrote.

use crate::REMOVED;
use anyhow::{Context, Result, ensure};
use bellows_e2e::manifests::merged;
use bellows_e2e::{Bellows, Endpoints, Scenario, eventually};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

const SECRET: &str = "hunter2";

fn backtest(recording: &Path) -> Result<Value> {
    let output = Bellows::command()?.args(["backtest", "--output=json"]).arg(recording).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn figure(report: &Value, side: &str, name: &str) -> Result<f64> {
    report[side][name].as_f64().with_context(|| format!("no {side}.{name} in {report}"))
}

#[tokio::test]
async fn a_run_that_is_killed_replays_as_it_went() -> Result<()> {
    Scenario::run(async |s| {
        let path = s.folder().join("recording.gz");
        let group = s.group("web", json!({"pricePerHour": 3600, "delays": {"boot": "8s"}}));
        let bellows = s.bellows(&[group], &[&format!("--record={}", path.display())])?;
        bellows.logs("recording").await?;
        let container = json!({"name": "main", "image": "app", "env": [{"name": "PASSWORD", "value": SECRET}], "resources": {"requests": {"cpu": "3"}}});
        let template = json!({"metadata": {"annotations": {"token": SECRET}}, "spec": {"containers": [container]}});
        s.create(merged(s.deployment("web", 2, "3"), json!({"spec": {"template": template}}))).await?;
        s.until_running("web", 2).await?;
        s.cluster.scale("Deployment", "web", 0).await?;
        eventually("both nodes are removed", async || Ok(bellows.logged(REMOVED).len() == 2)).await?;
        let is_in_file = async || {
            let text = String::from_utf8(Command::new("gzip").arg("-dc").arg(&path).output()?.stdout)?;
            ensure!(!text.contains(SECRET), "the recording holds a secret");
            Ok(text.matches(r#"["Node","#).count() >= 2)
        };
        eventually("the removals are written", is_in_file).await?;
        bellows.0.signal("KILL")?;

        // Each node costs one a second. The bounds leave time for a busy host, and none for a third node or boot.
        let report = backtest(&path)?;
        for name in ["cost", "pendingPodSeconds"] {
            let (recorded, simulated) = (figure(&report, "recorded", name)?, figure(&report, "simulated", name)?);
            assert!(recorded >= 14.0 && (0.6..1.4).contains(&(simulated / recorded)), "{name}: {report}");
        }
        assert_eq!((&report["recorded"]["evictions"], &report["simulated"]["evictions"]), (&json!(0), &json!(0)));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_full_disk_stops_the_recording_and_nothing_else() -> Result<()> {
    Scenario::run(async |s| {
        let endpoints = Endpoints::on_free_port();
        let mut bellows = s.bellows(&[s.group("web", json!({}))], &["--record=/dev/full", &endpoints.flag()])?;
        bellows.logs("the recording has stopped").await?;
        s.create(s.deployment("web", 1, "3")).await?;
        s.until_running("web", 1).await?;
        assert_eq!(endpoints.metric("bellows_recording_failures_total").await?, 1.0);
        assert!(bellows.terminate().await?.success());
        let errors = bellows.logged("ERROR");
        assert!(
            errors.len() == 1 && errors[0].contains("/dev/full") && errors[0].contains("No space left"),
            "{errors:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_path_that_cannot_be_a_recording_is_refused_at_the_start() -> Result<()> {
    Scenario::run(async |s| {
        let other = s.new_file("notes.txt", "mine")?;
        for (path, cause) in [(other.clone(), "is not a recording"), (s.folder().join("missing/file"), "No such file")]
        {
            let flag = format!("--record={}", path.display());
            let mut bellows = s.bellows(&[s.group("web", json!({}))], &[&flag])?;
            assert_eq!(bellows.exit_status().await?.code(), Some(2));
            assert!(bellows.logged(&flag).iter().any(|line| line.contains(cause)), "{}", bellows.0.log());
        }
        assert_eq!(std::fs::read_to_string(other)?, "mine");
        Ok(())
    })
    .await
}
