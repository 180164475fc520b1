//! A dry run against a live cluster.

use anyhow::Result;
use bellows_e2e::{Scenario, eventually};
use serde_json::{Value, json};

#[tokio::test]
async fn a_live_dry_run_needs_only_to_read_and_attempts_no_write() -> Result<()> {
    Scenario::run(async |s| {
        let groups = crate::drains::two_idle_nodes(s, json!({})).await?;
        let groups = [bellows_e2e::manifests::merged(groups[0].clone(), json!({"targetSize": null}))];
        let user = s.grant(include_str!("../../../deploy/rbac/read-only.yaml")).await?;
        let reader = format!("--kubeconfig={}", s.proxy.kubeconfig(s.folder(), Some(&user))?.display());
        let flags = [&reader, "--dry-run", "--output=json", "--expander=priority"];
        let earlier = s.proxy.seen().len();

        let mut once = s.bellows(&groups, &[&flags[..], &["--once"]].concat())?;
        assert!(once.exit_status().await?.success());
        let plan: Value = serde_json::from_str(&once.0.output())?;
        assert_eq!(plan["scaleDown"].as_array().unwrap().len(), 1);

        let mut watching = s.bellows(&groups, &flags)?;
        let latest = || serde_json::from_str::<Value>(watching.0.output().lines().last().unwrap_or_default());
        let is_due = |entry: &Value| entry.is_object() && entry["notBefore"].is_null();
        eventually("a removal falls due", async || Ok(is_due(&latest()?["scaleDown"][0]))).await?;
        s.create(s.deployment("big", 2, "3600m")).await?;
        eventually("the plan follows the cluster", async || Ok(latest()?["scaleUp"][0]["delta"] == 2)).await?;
        assert!(watching.terminate().await?.success());

        let writes: Vec<_> =
            s.proxy.seen().into_iter().skip(earlier).filter(|request| request.method != "GET").collect();
        assert!(writes.is_empty(), "{writes:?}");
        assert_eq!(s.nodes().await?.len(), 2);
        Ok(())
    })
    .await
}
