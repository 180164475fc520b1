//! Devices and their claims in a replay.

use crate::script::{MINUTE, Script, pod};
use crate::{assert_minutes, assert_seconds, has_warning};
use bellows_model::{Kind, Object, ObjectKey, TemplateDevices};
use serde_json::{Value, json};

const DRIVER: &str = "gpu.example.com";
/// No node boots in these recordings.
const BOOT_SECONDS: f64 = 90.0;

fn claim_spec() -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}})
}

/// The recorded autoscaler never grows the group, whose nodes have two devices.
fn with_devices() -> Script {
    let mut script = Script::recorded_with(&[], false);
    script.group.template.devices =
        Some(vec![TemplateDevices { driver: DRIVER.into(), count: 2, ..Default::default() }]);
    script.apply(json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "example.com/gpu"}}));
    script.apply(json!({"kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"}, "spec": {"spec": claim_spec()}}));
    script
}

/// `field` names the claim `gpu` or its template.
fn claiming(name: &str, field: &str) -> Value {
    let mut pod = pod(name, "ReplicaSet/train", 1);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", field: "gpu"}]);
    pod
}

fn requesting(name: &str) -> Value {
    let mut pod = pod(name, "ReplicaSet/train", 1);
    pod["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = json!("1");
    pod
}

#[test]
fn each_pod_takes_a_device_of_the_replays_own_nodes_and_frees_it_for_the_next() {
    let templated = |name: &str| claiming(name, "resourceClaimTemplateName");
    for make_pod in [&templated as &dyn Fn(&str) -> Value, &requesting] {
        let mut script = with_devices();
        script.wait(MINUTE);
        // By CPU they would fit one node.
        for name in ["a", "b", "c", "d"] {
            script.apply(make_pod(name));
        }
        script.wait(5 * MINUTE);
        script.finish_pod("a");
        script.wait(1);
        script.apply(make_pod("e"));
        script.wait(5 * MINUTE);

        let report = script.backtest(&[]);
        assert_minutes(&report["simulated"]["nodeHours"], 20.0);
        assert_seconds(&report["simulated"]["pendingPodSeconds"], 4.0 * BOOT_SECONDS + 2.0);
        assert!(!has_warning(&report, "resource claims"), "{}", report["warnings"]);
    }
}

#[test]
fn pods_that_name_one_claim_share_its_device_and_the_recorded_allocation_is_not_followed() {
    let mut script = with_devices();
    script.wait(MINUTE);
    let results = json!([{"request": "gpu", "driver": DRIVER, "pool": "elsewhere", "device": "gpu-0"}]);
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["elsewhere"]}]}]);
    let status = json!({"allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}}});
    script.apply(json!({"kind": "ResourceClaim", "metadata": {"name": "gpu"}, "spec": claim_spec(), "status": status}));
    for name in ["a", "b", "c"] {
        script.apply(claiming(name, "resourceClaimName"));
    }
    script.wait(10 * MINUTE);

    let report = script.backtest(&[]);
    assert_minutes(&report["simulated"]["nodeHours"], 10.0);
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 3.0 * BOOT_SECONDS + 2.0);
}

#[test]
fn a_recorded_node_keeps_its_devices_when_the_recorded_autoscaler_removes_it() {
    let mut script = with_devices();
    script.add_node("a", []);
    let pool = json!({"name": "a", "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": "a", "pool": pool, "devices": [{"name": "gpu-0"}]});
    script.apply(json!({"kind": "ResourceSlice", "metadata": {"name": "a"}, "spec": spec}));
    script.wait(MINUTE);
    script.taint("a");
    script.delete_node("a");
    script.store.remove(Kind::ResourceSlice, &ObjectKey::global("a"));
    script.wait(MINUTE);
    script.apply(claiming("late", "resourceClaimTemplateName"));
    script.wait(3 * MINUTE);

    let report = script.backtest(&[]);
    assert_minutes(&report["simulated"]["nodeHours"], 5.0);
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 0.0);
}

#[test]
fn claims_that_were_not_recorded_are_ignored_with_a_warning() {
    let mut script = with_devices();
    script.store.apply(Object::Unavailable(Kind::ResourceClaimTemplate));
    script.add_node("a", []);
    script.wait(MINUTE);
    script.apply(claiming("train", "resourceClaimTemplateName"));
    script.wait(3 * MINUTE);

    let report = script.backtest(&[]);
    assert!(has_warning(&report, "ignores the resource claims of shop/train"), "{}", report["warnings"]);
    assert_seconds(&report["simulated"]["pendingPodSeconds"], 0.0);
}
