//! Nodes that look empty while the scheduler waits for a pod's device to be attached.

use crate::drains::tainted_nodes;
use crate::{REMOVED, ROLLED_BACK, is_deletion_taint};
use anyhow::Result;
use bellows_e2e::manifests::merged;
use bellows_e2e::{Scenario, eventually};
use bellows_testbed::Setup;
use serde_json::json;

async fn is_allocated(s: &Scenario) -> Result<bool> {
    Ok(s.cluster.get("ResourceClaim", "fabric").await?["status"]["allocation"].is_object())
}

/// The scheduler allocates a device that has binding conditions, and binds the pod only once they are true. Here they
/// never are. The taint is held back until the claim is allocated, and no watch shows that.
#[tokio::test]
async fn a_claim_that_is_allocated_just_before_the_taint_rolls_the_removal_back() -> Result<()> {
    // Without a nomination, the claim is the only evidence.
    let setup = Setup {
        feature_gates: vec!["DRADeviceBindingConditions".into()],
        scheduler_flags: vec!["--feature-gates=NominatedNodeNameForExpectation=false".into()],
        ..Setup::default()
    };
    Scenario::run_on_own(setup, async |s| {
        let device =
            json!({"name": "gpu", "bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]});
        let pool = json!({"name": "fabric", "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "fabric.bellows.dev", "pool": pool, "allNodes": true, "devices": [device]});
        s.create(json!({"kind": "ResourceSlice", "metadata": {"name": "fabric"}, "spec": spec})).await?;
        s.create(json!({"kind": "DeviceClass", "metadata": {"name": "fabric"}, "spec": {}})).await?;
        let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "fabric"}}]}});
        s.create(json!({"kind": "ResourceClaim", "metadata": {"name": "fabric"}, "spec": spec})).await?;

        let mut taint = s.proxy.hold(is_deletion_taint);
        let group = s.group("general", json!({"targetSize": 1}));
        let bellows = s.bellows(&[group], &["--node-delete-delay-after-taint=0s"])?;
        taint.reached().await?;
        s.proxy.freeze_watches(&["pods", "resourceclaims"]);
        let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "fabric"}]});
        s.create(merged(s.deployment("train", 1, "100m"), json!({"spec": {"template": {"spec": claims}}}))).await?;
        eventually("the claim is allocated", async || is_allocated(s).await).await?;
        drop(taint);

        let has_ended = || !(bellows.logged(ROLLED_BACK).is_empty() && bellows.logged(REMOVED).is_empty());
        eventually("the removal ends", async || Ok(has_ended())).await?;
        s.proxy.freeze_watches(&[]);
        assert!(bellows.logged(REMOVED).is_empty());
        assert!(bellows.logged(ROLLED_BACK)[0].to_string().contains("/fabric was allocated for it"));
        eventually("the taint is off", async || Ok(tainted_nodes(s).await? == 0)).await?;
        assert!(s.pods("train").await?[0]["spec"]["nodeName"].is_null());
        Ok(())
    })
    .await
}
