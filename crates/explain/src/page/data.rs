//! What the page shows. The types in script.js describe the same.

use crate::situation::{members, price_of};
use bellows_model::{
    Node, NodeGroup, ObjectKey, Plan, Pod, PodRole, Prices, Resources, Snapshot, Str, UnremovableReason,
    UnschedulableReason, WhatIf,
};
use bellows_plan::PlanningInput;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    time: String,
    groups: Vec<Group<'a>>,
    nodes: Vec<Tile<'a>>,
    causes: Vec<Cause<'a>>,
    prices: &'a Option<Prices>,
    what_if: &'a Option<WhatIf>,
    what_if_summary: Option<String>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Group<'a> {
    name: &'a Str,
    zones: &'a [Str],
    bounds: Option<[u32; 2]>,
    price: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Fate {
    Stays,
    Comes,
    Goes,
}

#[derive(Serialize)]
struct Tile<'a> {
    name: Str,
    group: Option<&'a Str>,
    zone: Option<&'a Str>,
    fate: Fate,
    code: Option<UnremovableReason>,
    why: &'a str,
    /// Of CPU, memory and volume slots: what is used, and what there is. The latter is 0 where it is not known.
    bars: [[i64; 2]; 3],
    pods: Vec<String>,
}

#[derive(Serialize)]
struct Cause<'a> {
    title: String,
    details: Vec<String>,
    pods: Vec<&'a ObjectKey>,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, world: &'a PlanningInput) -> Self {
        let known = world.fleet.groups.iter().map(|it| Group {
            name: &it.name,
            zones: &it.zones,
            bounds: Some([it.min_size, it.max_size]),
            price: it.price_per_hour,
        });
        let created = plan.scale_up.iter().filter(|it| it.create.is_some());
        let created = created.map(|it| Group {
            name: &it.node_group,
            zones: &[],
            bounds: None,
            price: price_of(world, plan, &it.node_group),
        });
        Self {
            time: world.now.strftime("%F %T UTC").to_string(),
            groups: known.chain(created).collect(),
            nodes: tiles(plan, world),
            causes: causes(plan),
            prices: &plan.prices,
            what_if: &plan.what_if,
            what_if_summary: plan.what_if.as_ref().map(WhatIf::summary),
            warnings: &plan.warnings,
        }
    }
}

fn tiles<'a>(plan: &'a Plan, world: &'a PlanningInput) -> Vec<Tile<'a>> {
    let (snapshot, members) = (&world.snapshot, members(world));
    let limits_of = |node: &str| snapshot.csi_nodes.get(node).map(|csi| csi.drivers.as_slice());
    let existing = |node: &'a Arc<Node>, fate| {
        let (pods, group) = (snapshot.pods_on(&node.name), members.get(&node.name).map(|it| it.1));
        let drivers = limits_of(&node.name).or(group.map(|it| it.template.drivers())).unwrap_or_default();
        Tile {
            name: node.name.clone(),
            group: group.map(|it| &it.name),
            zone: node.zone(),
            fate,
            code: None,
            why: "",
            bars: bars(pods.iter(), &node.allocatable, drivers, snapshot),
            pods: pods
                .iter()
                .filter(|pod| pod.shape.role == PodRole::Workload)
                .map(|pod| pod.key.to_string())
                .collect(),
        }
    };
    let mut tiles = Vec::new();
    for entry in &plan.scale_up {
        let group: Option<&NodeGroup> = world.fleet.groups.iter().find(|it| it.name == entry.node_group);
        let machine = entry
            .create
            .as_ref()
            .and_then(|recipe| world.fleet.terms.machine_types.iter().find(|it| it.name == recipe.machine_type));
        let template = group.map(|it| &it.template).or(machine.map(|it| &it.template));
        let sample = members.values().find(|it| it.1.name == entry.node_group).map(|it| it.0);
        let size =
            sample.map(|node| node.allocatable.clone()).or_else(|| template?.allocatable.clone()).unwrap_or_default();
        let drivers =
            sample.and_then(|node| limits_of(&node.name)).or(template.map(|it| it.drivers())).unwrap_or_default();
        tiles.extend(entry.nodes.iter().enumerate().map(|(index, node)| Tile {
            name: format!("new node {}", index + 1).into(),
            group: Some(&entry.node_group),
            zone: node.zone.as_ref(),
            fate: Fate::Comes,
            code: None,
            why: "",
            bars: bars(node.pods.iter().filter_map(|key| snapshot.unbound_pods.get(key)), &size, drivers, snapshot),
            pods: node.pods.iter().map(ToString::to_string).collect(),
        }));
    }
    tiles.extend(plan.scale_down.iter().filter_map(|entry| {
        let pods = entry.moves.iter().map(|it| format!("{} → {}", it.pod, it.to)).collect();
        Some(Tile { pods, ..existing(snapshot.nodes.get(&entry.node)?, Fate::Goes) })
    }));
    tiles.extend(plan.kept.iter().filter_map(|kept| {
        Some(Tile {
            code: Some(kept.code),
            why: &kept.message,
            ..existing(snapshot.nodes.get(&kept.node)?, Fate::Stays)
        })
    }));
    tiles
}

fn bars<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    size: &Resources,
    drivers: &[bellows_model::NodeDriver],
    snapshot: &Snapshot,
) -> [[i64; 2]; 3] {
    let (mut used, mut disks) = (Resources::default(), BTreeSet::new());
    for pod in pods {
        used.add(&pod.shape.requests);
        disks.extend(
            pod.shape
                .inline_disks
                .iter()
                .map(|disk| (disk.id.driver.clone(), ObjectKey::global(disk.id.handle.clone()))),
        );
        for (key, template) in pod.claim_keys() {
            let claim = snapshot.claims.get(&key);
            let driver = match claim.and_then(|claim| snapshot.volumes.get(claim.volume.as_ref()?)) {
                Some(volume) => volume.disk.as_ref().map(|disk| disk.driver.clone()),
                None => claim
                    .map(|it| &it.spec)
                    .or(template)
                    .and_then(|spec| Some(snapshot.storage_classes.get(spec.class.as_ref()?)?.driver())),
            };
            disks.extend(driver.map(|driver| (driver, key)));
        }
    }
    // Of several drivers, the one that is nearest its limit.
    let slots = drivers.iter().filter_map(|driver| {
        Some([disks.iter().filter(|it| it.0 == driver.name).count() as i64, i64::from(driver.attach_limit?)])
    });
    let slots = slots.max_by_key(|[used, limit]| used * 1000 / limit.max(&1)).unwrap_or_default();
    [[used.cpu, size.cpu], [used.memory, size.memory], slots]
}

/// Each with its message and its group, sorted.
type Refusals<'a> = Vec<(UnschedulableReason, &'a str, Option<&'a Str>)>;

fn causes(plan: &Plan) -> Vec<Cause<'_>> {
    let mut by_reasons: BTreeMap<Refusals, Vec<&ObjectKey>> = BTreeMap::new();
    for entry in &plan.unschedulable {
        let reasons = entry.reasons.iter().map(|it| (it.code, it.message.as_str(), it.node_group.as_ref()));
        by_reasons.entry(BTreeSet::from_iter(reasons).into_iter().collect()).or_default().push(&entry.pod);
    }
    let cause = |(reasons, pods): (Refusals, _)| {
        let codes: Vec<String> = reasons.chunk_by(|a, b| a.0 == b.0).map(|alike| format!("{:?}", alike[0].0)).collect();
        let details = reasons.chunk_by(|a, b| a.1 == b.1).map(|alike| {
            let groups: Vec<&Str> = alike.iter().filter_map(|it| it.2).collect();
            if groups.is_empty() {
                alike[0].1.into()
            } else {
                format!("{}: {}", bellows_model::text::some_of(&groups, 4), alike[0].1)
            }
        });
        Cause { title: codes.join(", "), details: details.collect(), pods }
    };
    let mut causes: Vec<Cause> = by_reasons.into_iter().map(cause).collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.pods.len()));
    let bought = plan.scale_up.iter().flat_map(|it| &it.nodes).flat_map(|node| &node.pods).collect();
    for (title, pods) in
        [("Getting a new node", bought), ("Have room already", Vec::from_iter(plan.waiting.iter().map(|it| &it.pod)))]
    {
        causes.extend((!Vec::is_empty(&pods)).then(|| Cause { title: title.into(), details: Vec::new(), pods }));
    }
    causes
}
