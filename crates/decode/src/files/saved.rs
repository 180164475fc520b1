//! The objects of a saved snapshot. They are the model's values, so the file cannot hold what was never decoded.

use super::document::ItemError;
use crate::wire::{first_value, without_position};
use bellows_model::{DaemonSet, Object, Pod, PodShape, Resources, Snapshot, Store, Str};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::sync::Arc;

pub const KIND: &str = "Snapshot";
pub const API_VERSION: &str = "bellows.dev/v1";
/// Keeps an item well below the limit on one object's size.
const PODS_PER_ITEM: usize = 500;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Item {
    Pods { shape: Arc<PodShape>, pods: Vec<Arc<Pod>> },
    DaemonSet { shape: Arc<PodShape>, set: Box<DaemonSet> },
    Object(Box<Object>),
}

/// Some providers put a secret in the scheme of a machine's id.
pub fn without_scheme(id: &str) -> Str {
    id.rsplit('/').next().unwrap_or_default().into()
}

/// Writes the elements of `items`, one to a line.
pub fn write_items(snapshot: &Snapshot, out: &mut impl Write) -> io::Result<()> {
    let (mut families, mut positions) = (Vec::<Vec<Arc<Pod>>>::new(), FxHashMap::default());
    for pod in snapshot.pods() {
        let position = *positions.entry(Arc::as_ptr(&pod.shape)).or_insert(families.len());
        families.resize_with(families.len().max(position + 1), Vec::new);
        families[position].push(pod.clone());
    }
    let pods = families.iter().flat_map(|family| family.chunks(PODS_PER_ITEM));
    let pods = pods.map(|pods| Item::Pods { shape: pods[0].shape.clone(), pods: pods.to_vec() });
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

pub(super) fn check_version(version: Option<&str>) -> Result<(), String> {
    match version.unwrap_or_default() {
        API_VERSION => Ok(()),
        other => Err(format!("this snapshot's format is {other}, and this release of Bellows reads {API_VERSION}")),
    }
}

/// Takes the item at the start of `json`, and returns its length.
pub(super) fn take(json: &[u8], store: &mut Store) -> Result<usize, ItemError> {
    let damaged = |cause: &str| ItemError::Invalid(format!("the snapshot is damaged: {cause}"));
    let (item, length) = first_value::<Item>(json).map_err(|error| match error.is_data() {
        true if error.to_string().starts_with("invalid type: string") => {
            damaged("it has text in place of a value; it must stay JSON")
        }
        true => damaged(&without_position(&error)),
        false => ItemError::Syntax(error),
    })?;
    let check = |amounts: &Resources| match amounts.iter().find(|(_, amount)| *amount < 0) {
        Some((name, _)) => Err(damaged(&format!("an amount of {name} is negative"))),
        None => Ok(()),
    };
    match item {
        Item::Pods { shape, pods } => {
            check(&shape.requests)?;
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
                check(&node.allocatable)?;
            }
            store.apply(*object);
        }
    }
    Ok(length)
}
