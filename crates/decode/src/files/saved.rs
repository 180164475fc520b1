//! Writes and reads the objects of a saved snapshot. They are the model's values and not the original manifests, so
//! the file cannot leak what was never decoded, such as environment variables.

use super::document::ItemError;
use crate::wire::{Parsed, first_value, without_position};
use bellows_model::{DaemonSet, Object, Pod, PodShape, Resources, Snapshot, Store, Str};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::sync::Arc;

pub const KIND: &str = "Snapshot";
pub const API_VERSION: &str = "bellows.dev/v1";
/// Keeps an item well below `MAX_OBJECT_BYTES`, the most that the file reader accepts.
const PODS_PER_ITEM: usize = 500;

/// One element of `items`. These names are a stored format. Pods that share a shape are written with one copy of it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Item {
    Pods { shape: Arc<PodShape>, pods: Vec<Arc<Pod>> },
    DaemonSet { shape: Arc<PodShape>, set: Box<DaemonSet> },
    Object(Box<Object>),
}

/// What follows a provider ID's last slash. Old servers of the `grpc` protocol start their IDs with the shared secret,
/// and a snapshot is meant to be passed on.
pub fn without_scheme(id: &str) -> Str {
    id.rsplit('/').next().unwrap_or_default().into()
}

/// Writes the elements of `items`, one to a line.
pub fn write_items(snapshot: &Snapshot, out: &mut impl Write) -> io::Result<()> {
    let pods_by_shape = group_by_shape(snapshot);
    let chunks = pods_by_shape.iter().flat_map(|pods| pods.chunks(PODS_PER_ITEM));
    let pods = chunks.map(|pods| Item::Pods { shape: pods[0].shape.clone(), pods: pods.to_vec() });
    let others = snapshot.objects_besides_pods().map(|object| match object {
        Object::DaemonSet(set) => Item::DaemonSet { shape: set.pod.shape.clone(), set },
        Object::Node(mut node) => {
            node.provider_id = without_scheme(&node.provider_id);
            Item::Object(Box::new(Object::Node(node)))
        }
        other => Item::Object(Box::new(other)),
    });
    for (index, item) in others.chain(pods).enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &item)?;
    }
    Ok(())
}

/// In the order in which each shape first occurs, so that the same snapshot gives the same file.
fn group_by_shape(snapshot: &Snapshot) -> Vec<Vec<Arc<Pod>>> {
    let mut groups: Vec<Vec<Arc<Pod>>> = Vec::new();
    let mut index_by_shape = FxHashMap::default();
    for pod in snapshot.pods().chain(snapshot.finished_pods.values()) {
        // The store interns shapes, so equal shapes have the same address.
        let index = *index_by_shape.entry(Arc::as_ptr(&pod.shape)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(pod.clone());
    }
    groups
}

pub(super) fn check_version(version: Option<&str>) -> Result<(), String> {
    match version.unwrap_or_default() {
        API_VERSION => Ok(()),
        other => Err(format!("this snapshot's format is {other}, and this release of Bellows reads {API_VERSION}")),
    }
}

/// Loads the item at the start of `json`, and returns its length.
pub(super) fn load_item(json: &[u8], store: &mut Store) -> Result<usize, ItemError> {
    let Parsed { value: item, length } = first_value::<Item>(json).map_err(describe_error)?;
    match item {
        Item::Pods { shape, pods } => {
            check_not_negative(&shape.requests).map_err(|cause| damaged(&cause))?;
            for pod in pods {
                store.apply(Object::Pod(Pod { shape: shape.clone(), ..Arc::unwrap_or_clone(pod) }));
            }
        }
        Item::DaemonSet { shape, mut set } => {
            set.pod.shape = shape;
            store.apply(Object::DaemonSet(set));
        }
        Item::Object(object) => {
            if let Object::Node(node) = &*object {
                check_not_negative(&node.allocatable).map_err(|cause| damaged(&cause))?;
            }
            store.apply(*object);
        }
    }
    Ok(length)
}

fn describe_error(error: serde_json::Error) -> ItemError {
    if !error.is_data() {
        return ItemError::Syntax(error);
    }
    // The YAML reader turns every scalar into a string, so this is what a snapshot converted to YAML gives.
    if error.to_string().starts_with("invalid type: string") {
        return damaged("it has text in place of a value; it must stay JSON");
    }
    damaged(&without_position(&error))
}

/// Quantities in manifests are checked as they are parsed, but a saved snapshot has plain numbers.
pub fn check_not_negative(amounts: &Resources) -> Result<(), String> {
    match amounts.iter().find(|(_, amount)| *amount < 0) {
        Some((name, _)) => Err(format!("an amount of {name} is negative")),
        None => Ok(()),
    }
}

fn damaged(cause: &str) -> ItemError {
    ItemError::Invalid(format!("the snapshot is damaged: {cause}"))
}
