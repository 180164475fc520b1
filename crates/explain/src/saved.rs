//! The file that `bellows snapshot` writes: one JSON object, with the cluster's objects in `items`.
//!
//! Its fields are those of the model's types, so a change to one of them must leave the fixture readable.

use crate::ExplainInput;
use bellows_decode::files::saved::{API_VERSION, KIND, without_scheme, write_items};
use bellows_model::{NodesByInstance, ObjectKey, Snapshot, Str, Timestamp};
use bellows_plan::{LearnedTemplate, NodeGroupsState, Nomination, PlanningInput, PodOverride, UnneededNodes};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Planning makes something for each of these, so a damaged figure must not get that far.
const MAX_GROUP_SIZE: u32 = 1_000_000;
const MAX_DISKS_PER_NODE: u32 = 1000;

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
    fleet: NodeGroupsState,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    learned: BTreeMap<Str, LearnedTemplate>,
    #[serde(default)]
    expected: Vec<Nomination>,
    #[serde(default)]
    treatments: BTreeMap<ObjectKey, PodOverride>,
    #[serde(default)]
    seniority: UnneededNodes,
    #[serde(default)]
    due: BTreeMap<Str, Timestamp>,
}

/// `flags` are the words of the command line that the situation's options came from.
pub fn write(situation: &ExplainInput, flags: &[String], out: &mut impl Write) -> io::Result<()> {
    let PlanningInput { snapshot, fleet, now, live, seed, memory, expected, treatments } = &situation.world;
    let (mut fleet, finder) = (fleet.clone(), NodesByInstance::new(snapshot.nodes.values()));
    for instance in fleet.groups.iter_mut().flat_map(|group| &mut group.instances) {
        // What is left of an id may no longer be unique, so each instance names its node.
        instance.node = finder.node_of(instance).map(|node| node.name.clone()).or(instance.node.take());
        instance.id = without_scheme(&instance.id);
    }
    let mut header = serde_json::to_vec(&Header {
        api_version: API_VERSION.into(),
        kind: KIND.into(),
        written_by: format!("bellows {}", env!("CARGO_PKG_VERSION")),
        taken_at: *now,
        flags: flags.to_vec(),
        live: *live,
        fleet,
        seed: *seed,
        learned: memory.clone(),
        expected: expected.clone(),
        treatments: treatments.clone(),
        seniority: situation.seniority.clone(),
        due: situation.due.clone(),
    })?;
    header.pop();
    out.write_all(&header)?;
    out.write_all(b",\n\"items\":[")?;
    write_items(snapshot, out)?;
    out.write_all(b"\n]}\n")
}

/// The situation, with default options, and the flags to make its options from.
pub fn open(header: &[u8], snapshot: Snapshot) -> Result<(ExplainInput, Vec<String>), String> {
    let header: Header =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(header)).map_err(|error| {
            let cause = error.to_string();
            format!("the snapshot is damaged: {}", cause.rsplit_once(" at line ").map_or(&*cause, |it| it.0))
        })?;
    for group in &header.fleet.groups {
        let has_too_many_disks = group.template.disks().iter().any(|disks| disks.count > MAX_DISKS_PER_NODE);
        if group.target_size.max(group.min_size) > MAX_GROUP_SIZE || has_too_many_disks {
            return Err(format!("the snapshot is damaged: group {} has an impossible size", group.name));
        }
    }
    let Header {
        taken_at: now, flags, live, fleet, seed, learned: memory, expected, treatments, seniority, due, ..
    } = header;
    let world = PlanningInput { snapshot, fleet, now, live, seed, memory, expected, treatments };
    Ok((ExplainInput { world, seniority, due, ..ExplainInput::default() }, flags))
}
