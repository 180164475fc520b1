//! The baseline: the least that any reader of a snapshot has to do.

use anyhow::Result;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

#[derive(Deserialize)]
struct List {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default)]
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    resources: Requirements,
}

#[derive(Default, Deserialize)]
struct Requirements {
    #[serde(default)]
    requests: BTreeMap<String, String>,
}

/// How long serde_json takes to pick names, labels and requests out of a file.
pub fn seconds(file: &Path) -> Result<f64> {
    let started = Instant::now();
    let text = std::fs::read(file)?;
    let list: List = serde_json::from_slice(&text)?;
    let seconds = started.elapsed().as_secs_f64();
    for Item { metadata, spec } in &list.items {
        std::hint::black_box((
            &metadata.name,
            &metadata.labels,
            spec.containers.first().map(|container| &container.resources.requests),
        ));
    }
    Ok(seconds)
}
