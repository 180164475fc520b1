//! The chart, the plain manifests and the image.
#![cfg(test)]

mod helm;
mod image;
mod in_cluster;
mod installs;
mod monitoring;
mod plain;
mod values;

use std::path::{Path, PathBuf};

/// A path under `deploy/`.
fn deploy(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}
