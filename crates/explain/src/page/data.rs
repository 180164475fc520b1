//! The data that the page shows. The typedefs in script.js describe the same JSON.

use super::pending_pods::{self, PendingPods};
use super::progress_cards::{self, ProgressCard};
use super::usage::NodeUsage;
use crate::GroupNames;
use crate::devices::describe_devices;
use crate::input::{Member, find_group, machine_type_to_create, members, new_node_price};
use crate::launch_holds::LaunchHolds;
use crate::progress::describe_hold;
use bellows_model::text::count;
use bellows_model::{
    Hold, Node, NodeDriver, NodeTemplate, ObjectKey, Plan, Pod, PodRole, Prices, ScaleUp, SimulatedOwner, Str,
    UnremovableReason, WhatIf,
};
use bellows_plan::DeviceUsage;
use bellows_plan::PlanningInput;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    time: String,
    groups: Vec<Group<'a>>,
    nodes: Vec<NodeTile<'a>>,
    pending_pods: Vec<PendingPods<'a>>,
    verdict: Vec<ProgressCard>,
    reservations: Vec<ProgressCard>,
    replace: Vec<ProgressCard>,
    due: Vec<ProgressCard>,
    replacements: Vec<ProgressCard>,
    holds: Vec<ProgressCard>,
    launches: Vec<ProgressCard>,
    disruptions: Vec<ProgressCard>,
    prices: &'a Option<Prices>,
    cost_summary: Option<String>,
    what_if: &'a Option<WhatIf>,
    what_if_summary: Option<String>,
    warnings: &'a [String],
    preview: Option<&'a str>,
}

#[derive(Serialize)]
struct Group<'a> {
    name: &'a Str,
    /// Its short name, or else `name`. The script shows it wherever a text has `name`.
    label: String,
    zones: &'a [Str],
    /// `None` for a group that the plan creates.
    size: Option<SizeLimits>,
    /// As text, which marks an estimate.
    price: Option<String>,
}

#[derive(Serialize)]
struct SizeLimits {
    min: u32,
    max: u32,
}

/// What the plan does with a node.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Kept,
    Added,
    Removed,
}

#[derive(Serialize)]
struct NodeTile<'a> {
    name: Str,
    group: Option<&'a Str>,
    zone: Option<&'a Str>,
    outcome: Outcome,
    /// Why a kept node stays, as a code and in words. A replaced node has only the words.
    code: Option<UnremovableReason>,
    why: &'a str,
    /// `None` unless its launch or removal is held, or its removal is under way.
    progress: Option<Progress>,
    usage: NodeUsage,
    /// A line for each pool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    /// Whole sentences, such as on the all-or-nothing launch that it is part of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// One line for each pod. On a removed node, it also says where the pod moves.
    pods: Vec<String>,
}

#[derive(Clone, Serialize)]
struct Progress {
    /// For the tile: "held", or the disruption's phase.
    caption: String,
    /// For the dialog.
    lines: Vec<String>,
}

impl Progress {
    fn held(holds: &[&Hold]) -> Self {
        Self { caption: "held".into(), lines: holds.iter().map(|hold| describe_hold(hold)).collect() }
    }
}

/// The progress of each existing node that has holds or a disruption.
fn progress_by_node(plan: &Plan) -> BTreeMap<&Str, Progress> {
    let mut holds_by_node: BTreeMap<&Str, Vec<&Hold>> = BTreeMap::new();
    for hold in &plan.holds {
        if let Some(node) = &hold.node {
            holds_by_node.entry(node).or_default().push(hold);
        }
    }
    let mut by_node = BTreeMap::new();
    for (node, holds) in holds_by_node {
        by_node.insert(node, Progress::held(&holds));
    }
    for disruption in &plan.disruptions {
        let caption = format!("{:?}", disruption.phase);
        by_node.insert(&disruption.node, Progress { caption, lines: progress_cards::disruption_lines(disruption) });
    }
    for node in &plan.removals_by_other {
        let lines = vec!["The other autoscaler is removing it.".into()];
        by_node.insert(node, Progress { caption: "by other".into(), lines });
    }
    by_node
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, input: &'a PlanningInput, preview: Option<&'a str>) -> Self {
        Self {
            preview,
            verdict: progress_cards::verdict(plan),
            reservations: progress_cards::reservations(plan),
            replace: progress_cards::steps(plan),
            due: progress_cards::due(plan),
            replacements: progress_cards::replacements(plan),
            time: input.now.strftime("%F %T UTC").to_string(),
            groups: groups(plan, input),
            nodes: TileBuilder::new(plan, input).all_tiles(plan),
            pending_pods: pending_pods::by_cause(plan),
            holds: progress_cards::holds(plan),
            launches: progress_cards::launches(plan),
            disruptions: progress_cards::disruptions(plan),
            prices: &plan.prices,
            cost_summary: plan.prices.as_ref().map(|prices| prices.summary(plan.what_if.is_some())),
            what_if: &plan.what_if,
            what_if_summary: plan.what_if.as_ref().map(WhatIf::summary),
            warnings: &plan.warnings,
        }
    }
}

/// The groups that exist, and then those that the plan creates.
fn groups<'a>(plan: &'a Plan, input: &'a PlanningInput) -> Vec<Group<'a>> {
    let price_of = |group: &str| new_node_price(plan, group).map(|price| price.to_string());
    let names = GroupNames::new(&input.fleet.groups);
    let mut groups = Vec::new();
    for group in &input.fleet.groups {
        let size = Some(SizeLimits { min: group.min_size, max: group.max_size });
        groups.push(Group {
            name: &group.name,
            label: names.of(&group.name).into(),
            zones: &group.zones,
            size,
            price: price_of(&group.name),
        });
    }
    for scale_up in plan.scale_up.iter().filter(|scale_up| scale_up.create.is_some()) {
        let name = &scale_up.node_group;
        groups.push(Group { name, label: name.to_string(), zones: &[], size: None, price: price_of(name) });
    }
    groups
}

struct TileBuilder<'a> {
    input: &'a PlanningInput,
    members: BTreeMap<&'a Str, Member<'a>>,
    /// By group.
    first_members: BTreeMap<&'a Str, &'a Node>,
    progress_by_node: BTreeMap<&'a Str, Progress>,
    launch_holds: LaunchHolds<'a>,
    devices: DeviceUsage<'a>,
}

impl<'a> TileBuilder<'a> {
    fn new(plan: &'a Plan, input: &'a PlanningInput) -> Self {
        let members = members(input);
        Self {
            input,
            first_members: members.values().rev().map(|member| (&member.group.name, &**member.node)).collect(),
            members,
            progress_by_node: progress_by_node(plan),
            launch_holds: LaunchHolds::new(plan, &input.snapshot),
            devices: DeviceUsage::new(&input.snapshot),
        }
    }

    fn all_tiles(&self, plan: &'a Plan) -> Vec<NodeTile<'a>> {
        let nodes = &self.input.snapshot.nodes;
        let mut tiles = Vec::new();
        for (index, scale_up) in plan.scale_up.iter().enumerate() {
            tiles.extend(self.new_nodes(index, scale_up));
        }
        for removal in &plan.scale_down {
            let Some(node) = nodes.get(&removal.node) else { continue };
            let pods = removal.moves.iter().map(|pod_move| format!("{} → {}", pod_move.pod, pod_move.to)).collect();
            let sets = removal.given_back_by.iter();
            let notes = sets.map(|set| format!("It is given back, since {set} did not get all its nodes.")).collect();
            tiles.push(NodeTile { pods, notes, ..self.existing_node(node, Outcome::Removed) });
        }
        tiles.extend(self.replacement_tiles(plan));
        for kept in plan.kept.iter().filter(|kept| kept.code != UnremovableReason::Replaced) {
            let Some(node) = nodes.get(&kept.node) else { continue };
            tiles.push(NodeTile {
                code: Some(kept.code),
                why: &kept.message,
                ..self.existing_node(node, Outcome::Kept)
            });
        }
        tiles
    }

    /// The nodes that the plan's `replace` removes and adds.
    fn replacement_tiles(&self, plan: &'a Plan) -> Vec<NodeTile<'a>> {
        let snapshot = &self.input.snapshot;
        let moves = plan.replace.iter().flat_map(|entry| &entry.moves);
        let targets: BTreeMap<&ObjectKey, &Str> = moves.map(|pod_move| (&pod_move.pod, &pod_move.to)).collect();
        let mut arriving: BTreeMap<&Str, Vec<&Arc<Pod>>> = BTreeMap::new();
        let mut tiles = Vec::new();
        for kept in plan.kept.iter().filter(|kept| kept.code == UnremovableReason::Replaced) {
            let Some(node) = snapshot.nodes.get(&kept.node) else { continue };
            let mut pods = Vec::new();
            for pod in snapshot.pods_on(&node.name) {
                if let Some(&target) = targets.get(&pod.key) {
                    pods.push(format!("{} → {target}", pod.key));
                    arriving.entry(target).or_default().push(pod);
                }
            }
            tiles.push(NodeTile { pods, why: &kept.message, ..self.existing_node(node, Outcome::Removed) });
        }
        for added in plan.replace.iter().flat_map(|entry| &entry.add) {
            let template = find_group(self.input, &added.node_group).map(|group| &group.template);
            let pods = arriving.remove(&added.name).unwrap_or_default();
            tiles.push(NodeTile {
                zone: added.zone.as_ref(),
                ..self.new_node(added.name.clone(), &added.node_group, template, &pods)
            });
        }
        tiles
    }

    /// The drivers that the node's CSINode lists, if it has one.
    fn registered_drivers(&self, node: &Node) -> Option<&'a [NodeDriver]> {
        self.input.snapshot.csi_nodes.get(&node.name).map(|csi_node| csi_node.drivers.as_slice())
    }

    fn existing_node(&self, node: &'a Node, outcome: Outcome) -> NodeTile<'a> {
        let snapshot = &self.input.snapshot;
        let pods = snapshot.pods_on(&node.name);
        let group = self.members.get(&node.name).map(|member| member.group);
        let template_drivers = group.map(|group| group.template.drivers());
        let drivers = self.registered_drivers(node).or(template_drivers).unwrap_or_default();
        let workload_pods = pods.iter().filter(|pod| pod.shape.role == PodRole::Workload);
        let pools = self.devices.on(&node.name);
        NodeTile {
            name: node.name.clone(),
            group: group.map(|group| &group.name),
            zone: node.zone(),
            outcome,
            code: None,
            why: "",
            progress: self.progress_by_node.get(&node.name).cloned(),
            usage: NodeUsage::new(pods.iter(), &node.allocatable, drivers, snapshot).with_devices(&pools),
            notes: Vec::new(),
            devices: pools.iter().map(ToString::to_string).collect(),
            pods: workload_pods.map(|pod| pod.key.to_string()).collect(),
        }
    }

    fn new_nodes(&self, scale_up_index: usize, scale_up: &'a ScaleUp) -> Vec<NodeTile<'a>> {
        let template = match find_group(self.input, &scale_up.node_group) {
            Some(group) => Some(&group.template),
            None => machine_type_to_create(self.input, scale_up).map(|machine_type| &machine_type.template),
        };
        let mut tiles = Vec::new();
        for (position, node) in scale_up.nodes.iter().enumerate() {
            let pods: Vec<_> = node.pods.iter().filter_map(|key| self.input.snapshot.unbound_pods.get(key)).collect();
            let mut tile = NodeTile {
                zone: node.zone.as_ref(),
                notes: node
                    .atomic_sets
                    .iter()
                    .map(|set| format!("It is launched together with the other nodes for {set}."))
                    .collect(),
                progress: self.launch_holds.hold_on(scale_up_index, position).map(|hold| Progress::held(&[hold])),
                ..self.new_node(format!("new node {}", position + 1).into(), &scale_up.node_group, template, &pods)
            };
            tile.pods.extend(node.pods.iter().filter_map(SimulatedOwner::of).map(|owner| format!("room for {owner}")));
            tiles.push(tile);
        }
        tiles
    }

    /// The plan does not say which devices its pods get, so these are only listed.
    fn devices_of_new_node(&self, group: &Str, template: Option<&NodeTemplate>) -> Vec<String> {
        let pools = self.first_members.get(group).map(|member| self.devices.on(&member.name)).unwrap_or_default();
        if !pools.is_empty() {
            return pools
                .iter()
                .map(|pool| format!("{} of {}", count(pool.devices as usize, "device"), pool.driver))
                .collect();
        }
        match (template, self.input.memory.get(group)) {
            (Some(template), Some(learned)) => describe_devices(&learned.merged_with(template)),
            (Some(template), None) => describe_devices(template),
            (None, _) => Vec::new(),
        }
    }

    /// A new node is drawn with the size of a member of its group, or failing that of the group's template.
    fn new_node(&self, name: Str, group: &'a Str, template: Option<&NodeTemplate>, pods: &[&Arc<Pod>]) -> NodeTile<'a> {
        let member = self.first_members.get(group);
        let allocatable = match member {
            Some(member) => member.allocatable.clone(),
            None => template.and_then(|template| template.allocatable.clone()).unwrap_or_default(),
        };
        let member_drivers = member.and_then(|member| self.registered_drivers(member));
        let drivers = member_drivers.or(template.map(|template| template.drivers())).unwrap_or_default();
        NodeTile {
            name,
            group: Some(group),
            zone: None,
            outcome: Outcome::Added,
            code: None,
            why: "",
            progress: None,
            usage: NodeUsage::new(pods.iter().copied(), &allocatable, drivers, &self.input.snapshot),
            notes: Vec::new(),
            devices: self.devices_of_new_node(group, template),
            pods: pods.iter().map(|pod| pod.key.to_string()).collect(),
        }
    }
}
