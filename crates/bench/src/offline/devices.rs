//! A cluster of nodes with devices, in which many pods with resource claims are pending.

use super::REPEATS;
use super::clusters::{Input, Placement};
use super::dry_run::dry_run;
use crate::apps::App;
use crate::groups::{Group, ZONES};
use crate::print_heading;
use crate::usage::median;
use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use std::path::Path;

const DRIVER: &str = "gpu.bellows.dev";
const DEVICES_PER_NODE: usize = 8;
const PENDING_PER_NODE: usize = 5;
/// Each with its memory.
const MODELS: [(&str, &str); 3] = [("l4", "24Gi"), ("a100", "40Gi"), ("h100", "80Gi")];

pub fn devices(binary: &Path, nodes: usize, seed: u64) -> Result<()> {
    let title = format!("{nodes} nodes of {DEVICES_PER_NODE} devices, {} pending claims", nodes * PENDING_PER_NODE);
    print_heading(&title, &["Whole dry run", "Planning", "Nodes added", "Nodes removed"]);
    let cases: [(&str, usize, usize, &[&str]); 4] = [
        ("50 workloads", 50, nodes * PENDING_PER_NODE, &[]),
        ("500 workloads", 500, nodes * PENDING_PER_NODE, &[]),
        ("None pending", 50, 0, &[]),
        ("None pending, with --consolidate", 50, 0, &["--consolidate"]),
    ];
    for (title, workloads, pending, flags) in cases {
        let input = cluster(nodes, workloads, pending, seed)?;
        let runs = (0..REPEATS).map(|_| dry_run(binary, input.folder(), flags)).collect::<Result<Vec<_>>>()?;
        let plan = &runs[0].result;
        ensure!(plan.unschedulable.is_empty(), "{} pods got no node", plan.unschedulable.len());
        println!(
            "| {title} | {:.2} s | {:.0} ms | {} | {} |",
            median(runs.iter().map(|run| run.seconds).collect()),
            median(runs.iter().map(|run| run.result.stats.plan_ms).collect()),
            plan.nodes_added(),
            plan.nodes_removed(),
        );
    }
    Ok(())
}

/// The nodes use from one to all of their devices. Their groups declare none, so new nodes' devices are learned.
fn cluster(nodes: usize, workloads: usize, pending: usize, seed: u64) -> Result<Input> {
    let mut rng = Rng::with_seed(seed);
    let groups = Group::catalog("gpu", &[64], &ZONES);
    let mut input = Input::new(&groups)?;
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]);
    input.add(&object("DeviceClass", "gpu", json!({"selectors": selectors})))?;

    let mut claims = 0..;
    for (number, (index, group)) in groups.iter().enumerate().cycle().take(nodes).enumerate() {
        let name = format!("node-{number}");
        let model = index / ZONES.len();
        input.add_node(group, &name)?;
        input.add(&slice(&name, model))?;
        let app = App::random(format!("serving-{}", number % 100), &[1000, 2000], &mut rng);
        for (device, claim) in (0..rng.usize(1..=DEVICES_PER_NODE)).zip(&mut claims) {
            let placement = Placement { node: &name, zone: group.zone };
            add_pod(&mut input, &app, claim, &of_model(model, 1), Some((placement, device)))?;
        }
    }
    for number in 0..workloads {
        let app = App::random(format!("job-{number}"), &[1000, 2000, 4000], &mut rng);
        let devices = random_request(&mut rng);
        for claim in (&mut claims).take(pending / workloads) {
            add_pod(&mut input, &app, claim, &devices, None)?;
        }
    }
    input.finish()
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn slice(node: &str, model: usize) -> Value {
    let (name, memory) = MODELS[model];
    let device = |index: usize| {
        let attributes = json!({
            "model": {"string": name}, "type": {"string": "gpu"}, "driverVersion": {"version": "580.65.6"},
            "uuid": {"string": format!("GPU-{node}-{index}")},
            "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{}", index / 4)},
        });
        json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": memory}}})
    };
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let devices: Vec<Value> = (0..DEVICES_PER_NODE).map(device).collect();
    object("ResourceSlice", node, json!({"driver": DRIVER, "pool": pool, "nodeName": node, "devices": devices}))
}

fn selecting(expression: String, count: usize) -> Value {
    json!({"deviceClassName": "gpu", "count": count, "selectors": [{"cel": {"expression": expression}}]})
}

fn with_model(model: usize, count: usize) -> Value {
    selecting(format!("device.attributes['{DRIVER}'].model == '{}'", MODELS[model].0), count)
}

fn of_model(model: usize, count: usize) -> Value {
    json!({"requests": [{"name": "gpu", "exactly": with_model(model, count)}]})
}

/// A claim's `spec.devices`: by model, by memory, with alternatives, or under one PCIe root.
fn random_request(rng: &mut Rng) -> Value {
    let count = [1, 1, 2, 4][rng.usize(..4)];
    match rng.usize(..4) {
        0 => of_model(rng.usize(..MODELS.len()), count),
        1 => {
            let least = rng.usize(8..=80);
            let expression = format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('{least}Gi')) >= 0");
            json!({"requests": [{"name": "gpu", "exactly": selecting(expression, count)}]})
        }
        2 => {
            let [mut large, mut small] = [with_model(2, count), with_model(1, count * 2)];
            large["name"] = "large".into();
            small["name"] = "small".into();
            json!({"requests": [{"name": "gpu", "firstAvailable": [large, small]}]})
        }
        _ => {
            let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]);
            json!({"requests": requests, "constraints": [{"matchAttribute": "resource.kubernetes.io/pcieRoot"}]})
        }
    }
}

/// Adds a pod and its claim. A bound pod comes with the number of its device.
fn add_pod(
    input: &mut Input,
    app: &App,
    number: usize,
    devices: &Value,
    bound: Option<(Placement, usize)>,
) -> Result<()> {
    let name = format!("claim-{number}");
    let mut claim = object("ResourceClaim", &name, json!({"devices": devices}));
    input.add_edited_pod(app, bound.map(|(placement, _)| placement), |pod| {
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": app.name}]);
        pod["status"]["resourceClaimStatuses"] = json!([{"name": "gpu", "resourceClaimName": name}]);
        claim["metadata"]["namespace"] = pod["metadata"]["namespace"].clone();
        if let Some((Placement { node, .. }, device)) = bound {
            let results =
                json!([{"request": "gpu", "driver": DRIVER, "pool": node, "device": format!("gpu-{device}")}]);
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
            claim["status"] = json!({
                "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}},
                "reservedFor": [{"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}],
            });
        }
    })?;
    input.add(&claim)
}
