//! Whether a node group can scale up, what its next node would be, and what the plan does with it.

use crate::ExplainInput;
use crate::devices::describe_devices;
use crate::folding::{NAMES_PER_LINE, add_section, group_in_order};
use crate::input::new_node_price;
use crate::progress::{describe_hold, describe_launch};
use bellows_model::text::{count, hourly, some_of};
use bellows_model::{
    EPHEMERAL_STORAGE, Hold, HourlyPrice, Kept, Labels, Launch, NewNode, NodeGroup, ObjectKey, Plan, Resources, Str,
    Taint, UnremovableReason, UnschedulableReason,
};
use bellows_plan::GroupFindings;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupExplanation {
    node_group: Str,
    display_name: Option<Str>,
    min_size: u32,
    max_size: u32,
    target_size: u32,
    price_per_hour: Option<f64>,
    /// The same, or else an estimate.
    #[serde(skip)]
    price: Option<HourlyPrice>,
    nodes: Vec<Str>,
    zones: Vec<Str>,
    /// Whether it could add a node beyond those of the plan, in some zone.
    can_scale_up: bool,
    refusals: Vec<Refusal>,
    new_node: NewNodeFacts,
    /// The nodes that the plan adds for pending pods.
    scale_up: Vec<NewNode>,
    /// How many it adds to replace other nodes.
    replacement_nodes: usize,
    holds: Vec<Hold>,
    launches: Vec<Launch>,
    /// Its reason for each pod that gets no node. Those for which it is the nearest group come first.
    refused_pods: Vec<RefusedPods>,
    scale_down: Vec<Str>,
    kept: Vec<Kept>,
}

/// Why the group may not add a node in these zones.
#[derive(Debug, Serialize)]
struct Refusal {
    code: UnschedulableReason,
    message: String,
    zones: Vec<Str>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct NewNodeFacts {
    /// What DaemonSet pods leave free, as quantities. `None` where the size of its nodes is unknown.
    free: Option<BTreeMap<String, String>>,
    labels: Labels,
    taints: Vec<Taint>,
    /// Its CSI drivers and local disks, in words.
    storage: Vec<String>,
    /// In words, for each driver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    template_mismatches: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct RefusedPods {
    code: UnschedulableReason,
    message: String,
    is_nearest_group: bool,
    pods: Vec<ObjectKey>,
}

impl GroupExplanation {
    pub(crate) fn new(input: &ExplainInput, group: &NodeGroup) -> Self {
        let (plan, diagnostics) = input.plan();
        let name = &group.name;
        let findings = diagnostics.group(name).unwrap_or_default();
        let members: BTreeSet<&Str> = findings.nodes.iter().collect();
        let scale_ups = plan.scale_up.iter().filter(|entry| entry.node_group == *name);
        let added = plan.replace.iter().flat_map(|entry| &entry.add);
        let removals = plan.scale_down.iter().filter(|entry| entry.node_group == *name);
        Self {
            node_group: name.clone(),
            display_name: group.display_name.clone(),
            min_size: group.min_size,
            max_size: group.max_size,
            target_size: group.target_size,
            price_per_hour: group.price_per_hour,
            price: new_node_price(&plan, name),
            zones: findings.zones.iter().filter_map(|zone| zone.name.clone()).collect(),
            can_scale_up: findings.zones.iter().any(|zone| zone.refusal.is_none()),
            refusals: refusals(&findings),
            new_node: NewNodeFacts::new(&findings),
            scale_up: scale_ups.flat_map(|entry| entry.nodes.clone()).collect(),
            replacement_nodes: added.filter(|added| added.node_group == *name).count(),
            holds: plan.holds.iter().filter(|hold| hold.node_group == *name).cloned().collect(),
            launches: plan.launches.iter().filter(|launch| launch.group == *name).cloned().collect(),
            refused_pods: refused_pods(&plan, name),
            scale_down: removals.map(|entry| entry.node.clone()).collect(),
            kept: plan.kept.iter().filter(|kept| members.contains(&kept.node)).cloned().collect(),
            nodes: findings.nodes,
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline(), self.describe_plan()];
        let further = if self.scale_up.is_empty() { "" } else { " further" };
        if self.can_scale_up {
            lines.push(format!("It can scale up{further}."));
            let by_zone = self.refusals.iter().map(Refusal::with_zones);
            add_section(&mut lines, "Not in every zone:", by_zone);
        } else {
            let refusals = self.refusals.iter().map(|refusal| format!("{:?}: {}", refusal.code, refusal.message));
            add_section(&mut lines, &format!("It cannot scale up{further}:"), refusals);
        }
        add_section(&mut lines, "A new node:", self.new_node.lines(&self.zones, self.price));
        add_section(&mut lines, "Held:", self.holds.iter().map(describe_own_hold));
        add_section(&mut lines, "Launches under way:", self.launches.iter().map(describe_launch));
        let refused = self.refused_pods.iter().map(|refused| {
            format!("{} ({:?}): {}", some_of(&refused.pods, NAMES_PER_LINE), refused.code, refused.message)
        });
        add_section(&mut lines, "Pending pods that it cannot take:", refused);
        add_section(&mut lines, "Its nodes that stay:", self.describe_kept());
        lines
    }

    fn headline(&self) -> String {
        let name = match &self.display_name {
            Some(short) if *short != self.node_group => format!("{short} ({})", self.node_group),
            _ => self.node_group.to_string(),
        };
        let Self { min_size, max_size, target_size, .. } = self;
        let nodes = count(self.nodes.len(), "node");
        format!("Group {name} has {nodes}. Its target size is {target_size}, and may be from {min_size} to {max_size}.")
    }

    fn describe_plan(&self) -> String {
        let mut changes = Vec::new();
        if !self.scale_up.is_empty() {
            let pods: Vec<&ObjectKey> = self.scale_up.iter().flat_map(|node| &node.pods).collect();
            let purpose = if pods.is_empty() { "its minimum size".into() } else { some_of(&pods, NAMES_PER_LINE) };
            changes.push(format!("adds {} for {purpose}", count(self.scale_up.len(), "node")));
        }
        if self.replacement_nodes > 0 {
            changes.push(format!("adds {} in place of others", count(self.replacement_nodes, "node")));
        }
        if !self.scale_down.is_empty() {
            changes.push(format!("removes {}", some_of(&self.scale_down, NAMES_PER_LINE)));
        }
        let replaced = self.kept.iter().filter(|kept| kept.code == UnremovableReason::Replaced);
        let replaced: Vec<&Str> = replaced.map(|kept| &kept.node).collect();
        if !replaced.is_empty() {
            changes.push(format!("replaces {}", some_of(&replaced, NAMES_PER_LINE)));
        }
        if changes.is_empty() {
            "The plan leaves it as it is.".into()
        } else {
            format!("The plan {}.", changes.join("; "))
        }
    }

    /// One line for each code, with the message of its first node.
    fn describe_kept(&self) -> Vec<String> {
        let staying = self.kept.iter().filter(|kept| kept.code != UnremovableReason::Replaced);
        let mut lines = Vec::new();
        for (code, same) in group_in_order(staying, |kept| kept.code) {
            let nodes: Vec<&Str> = same.iter().map(|kept| &kept.node).collect();
            let mut message = same[0].message.clone();
            if same.iter().any(|kept| kept.message != message) {
                message = format!("for the first, {message}");
            }
            lines.push(format!("{} ({code:?}): {message}", some_of(&nodes, NAMES_PER_LINE)));
        }
        lines
    }
}

impl Refusal {
    /// Its message, after those of its zones that the message does not name.
    fn with_zones(&self) -> String {
        if self.zones.iter().all(|zone| self.message.contains(zone.as_str())) {
            return self.message.clone();
        }
        format!("{}: {}", self.zones.join(", "), self.message)
    }
}

fn describe_own_hold(hold: &Hold) -> String {
    match &hold.node {
        Some(node) => format!("the removal of {node}, {}", describe_hold(hold)),
        None => format!("{}, {}", count(hold.launches.unwrap_or(0) as usize, "new node"), describe_hold(hold)),
    }
}

fn refusals(findings: &GroupFindings) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    for (refusal, zones) in group_in_order(findings.zones.iter(), |zone| zone.refusal.clone()) {
        if let Some((code, message)) = refusal {
            refusals.push(Refusal {
                code,
                message,
                zones: zones.iter().filter_map(|zone| zone.name.clone()).collect(),
            });
        }
    }
    refusals
}

fn refused_pods(plan: &Plan, group: &Str) -> Vec<RefusedPods> {
    let mut by_reason: BTreeMap<_, Vec<ObjectKey>> = BTreeMap::new();
    for entry in &plan.unschedulable {
        if let Some(position) = entry.reasons.iter().position(|reason| reason.node_group.as_ref() == Some(group)) {
            let reason = &entry.reasons[position];
            by_reason.entry((position > 0, reason.code, &reason.message)).or_default().push(entry.pod.clone());
        }
    }
    let mut refused = Vec::new();
    for ((has_nearer_group, code, message), pods) in by_reason {
        refused.push(RefusedPods { code, message: message.clone(), is_nearest_group: !has_nearer_group, pods });
    }
    refused
}

impl NewNodeFacts {
    fn new(findings: &GroupFindings) -> Self {
        let template = &findings.template;
        let mut storage = Vec::new();
        for driver in template.drivers() {
            let limit = driver.attach_limit.map(|limit| format!(", for up to {}", count(limit as usize, "volume")));
            storage.push(format!("runs {}{}", driver.name, limit.unwrap_or_default()));
        }
        for disks in template.disks() {
            let (volumes, size) = (count(disks.count as usize, "local volume"), readable_bytes(disks.size));
            storage.push(format!("has {volumes} of {size} in class {}", disks.storage_class));
        }
        for capacity in template.capacities() {
            storage.push(format!(
                "has {} of local capacity in class {}",
                readable_bytes(capacity.size),
                capacity.storage_class
            ));
        }
        let quantities = |free: &Resources| {
            free.iter().map(|(name, amount)| (name.into(), Resources::format_available(name, amount.max(0)))).collect()
        };
        Self {
            free: findings.free.as_ref().map(quantities),
            labels: template.labels.clone(),
            taints: template.taints.clone(),
            storage,
            devices: describe_devices(template),
            template_mismatches: findings.template_mismatches.clone(),
        }
    }

    /// Each is a clause about the node.
    fn lines(&self, zones: &[Str], price: Option<HourlyPrice>) -> Vec<String> {
        let mut lines = vec![match &self.free {
            Some(free) => {
                let amounts: Vec<String> = free.iter().map(|(name, amount)| format!("{amount} {name}")).collect();
                format!("has room for {}, beside its DaemonSet pods", amounts.join(", "))
            }
            None => "is of unknown size until one is ready".into(),
        }];
        if let Some(price) = price {
            lines.push(format!(
                "costs {}{}",
                if price.is_estimate { "an estimated " } else { "" },
                hourly(price.per_hour)
            ));
        }
        if !zones.is_empty() {
            lines.push(format!("is in {}", zones.join(" or ")));
        }
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if !labels.is_empty() {
            lines.push(format!("is labelled {}", labels.join(", ")));
        }
        if !self.taints.is_empty() {
            lines.push(format!("is tainted {}", some_of(&self.taints, self.taints.len())));
        }
        lines.extend(self.devices.iter().map(|devices| format!("has {devices}")));
        lines.extend(self.storage.iter().chain(&self.template_mismatches).cloned());
        lines
    }
}

fn readable_bytes(bytes: i64) -> String {
    Resources::format_available(EPHEMERAL_STORAGE, bytes)
}
