//! The file that `bellows snapshot` writes: one JSON object, with the cluster's objects in `items`.
//!
//! It stores the model's types under their serde names, so a change to one of them must leave
//! `crates/bellows/tests/fixtures/snapshot-v1.json` readable.

use crate::ExplainInput;
use crate::input::groups_with_node_names;
use bellows_decode::files::saved::{API_VERSION, KIND, without_scheme, write_items};
use bellows_model::{DisruptionStatus, Hold, NodeGroup, ObjectKey, ReplacementStatus, Snapshot, Str, Timestamp};
use bellows_plan::{LearnedTemplate, NodeGroupsState, Nomination, PlanningInput, PodOverride, UnneededNodes};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Planning allocates a simulated node for each unit of a group's size, so a damaged size would exhaust memory.
const MAX_GROUP_SIZE: u32 = 1_000_000;
/// Likewise, it allocates a simulated volume for each local disk of each new node.
const MAX_DISKS_PER_NODE: u32 = 1000;

/// Everything in the file besides `items`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    api_version: String,
    kind: String,
    #[serde(default)]
    written_by: String,
    taken_at: Timestamp,
    flags: Vec<String>,
    live: bool,
    #[serde(rename = "fleet")]
    node_groups: NodeGroupsState,
    #[serde(default)]
    seed: u64,
    #[serde(default, rename = "learned")]
    learned_templates: BTreeMap<Str, LearnedTemplate>,
    #[serde(default, rename = "expected")]
    nominations: Vec<Nomination>,
    #[serde(default, rename = "treatments")]
    pod_overrides: BTreeMap<ObjectKey, PodOverride>,
    #[serde(default, rename = "seniority")]
    unneeded_nodes: UnneededNodes,
    #[serde(default)]
    due: BTreeMap<Str, Timestamp>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    not_before: BTreeMap<Str, Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    holds: Vec<Hold>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    timer_holds: Vec<Hold>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    disruptions: Vec<DisruptionStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replacements: Vec<ReplacementStatus>,
}

/// `flags` are the command-line arguments that the input's options came from.
pub fn write(input: &ExplainInput, flags: &[String], out: &mut impl Write) -> io::Result<()> {
    let planning = &input.world;
    let mut header = serde_json::to_vec(&Header {
        api_version: API_VERSION.into(),
        kind: KIND.into(),
        written_by: format!("bellows {}", env!("CARGO_PKG_VERSION")),
        taken_at: planning.now,
        flags: flags.to_vec(),
        live: planning.live,
        node_groups: redacted_node_groups(planning),
        seed: planning.seed,
        learned_templates: planning.memory.clone(),
        nominations: planning.expected.clone(),
        pod_overrides: planning.treatments.clone(),
        unneeded_nodes: input.seniority.clone(),
        due: input.due.clone(),
        not_before: input.not_before.clone(),
        holds: input.holds.clone(),
        timer_holds: input.timer_holds.clone(),
        disruptions: input.disruptions.clone(),
        replacements: input.replacements.clone(),
    })?;
    // The items are streamed into the same JSON object, so the header's closing brace has to go.
    header.pop();
    out.write_all(&header)?;
    out.write_all(b",\n\"items\":[")?;
    write_items(&planning.snapshot, out)?;
    out.write_all(b"\n]}\n")
}

/// Cuts instance ids down to their last part, since the rest can name an account or a project.
pub fn redacted_node_groups(planning: &PlanningInput) -> NodeGroupsState {
    // What is left of an id may no longer be unique, so each instance names its node.
    let mut node_groups = NodeGroupsState { groups: groups_with_node_names(planning), ..planning.fleet.clone() };
    for instance in node_groups.groups.iter_mut().flat_map(|group| &mut group.instances) {
        instance.id = without_scheme(&instance.id);
    }
    for launch in &mut node_groups.launches {
        launch.instance = launch.instance.as_deref().map(without_scheme);
    }
    node_groups
}

/// Returns the saved input, and the flags from which the caller sets its `options` and `max_nodes_per_scale_up`.
pub fn open(header: &[u8], snapshot: Snapshot) -> Result<(ExplainInput, Vec<String>), String> {
    let header = parse_header(header).map_err(|cause| format!("the snapshot is damaged: {cause}"))?;
    let planning = PlanningInput {
        snapshot,
        fleet: header.node_groups,
        now: header.taken_at,
        live: header.live,
        seed: header.seed,
        memory: header.learned_templates,
        expected: header.nominations,
        treatments: header.pod_overrides,
    };
    let input = ExplainInput {
        world: planning,
        options: Default::default(),
        max_nodes_per_scale_up: None,
        seniority: header.unneeded_nodes,
        due: header.due,
        not_before: header.not_before,
        holds: header.holds,
        timer_holds: header.timer_holds,
        disruptions: header.disruptions,
        replacements: header.replacements,
    };
    Ok((input, header.flags))
}

fn parse_header(json: &[u8]) -> Result<Header, String> {
    let header: Header = match serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)) {
        Ok(header) => header,
        Err(error) => {
            // The line and column are those of the extracted header, not of the user's file, so they are left out.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _position)| cause);
            return Err(cause.into());
        }
    };
    header.node_groups.groups.iter().try_for_each(check_size)?;
    Ok(header)
}

/// Refuses a stored group that planning would run out of memory on.
pub fn check_size(group: &NodeGroup) -> Result<(), String> {
    let has_too_many_disks = group.template.disks().iter().any(|disks| disks.count > MAX_DISKS_PER_NODE);
    if group.target_size.max(group.min_size) > MAX_GROUP_SIZE || has_too_many_disks {
        return Err(format!("group {} has an impossible size", group.name));
    }
    Ok(())
}
