//! How a plan for a hypothetical cluster differs from the plan for the cluster as it is.

use crate::{ObjectKey, Str};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WhatIf {
    /// The hypothetical changes, in words.
    pub changes: Vec<String>,
    /// How many more nodes the cluster ends up with than under the plan without the changes.
    pub nodes: i64,
    /// `None` if a group that differs has neither a price nor a known size.
    pub price_per_hour: Option<f64>,
    /// Whether any part of `price_per_hour` is an estimate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    pub groups: Vec<GroupDifference>,
    /// The nodes that the changes assume to have failed.
    pub lost_nodes: Vec<Str>,
    pub stranded_pods: Vec<StrandedPod>,
    pub stranded_volumes: Vec<StrandedVolume>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupDifference {
    /// `None` for lost nodes that were in no group.
    pub node_group: Option<Str>,
    /// `bought - removed - lost`.
    pub nodes: i64,
    /// How many more nodes are launched than without the changes.
    pub bought: i64,
    /// How many more nodes are scaled down than without the changes.
    pub removed: i64,
    /// How many of the group's nodes are assumed to have failed.
    pub lost: i64,
    pub price_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

/// A pod that could not run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StrandedPod {
    pub pod: ObjectKey,
    pub message: String,
}

/// A bound volume that no node can reach any more.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StrandedVolume {
    pub volume: Str,
    pub claim: ObjectKey,
}

impl WhatIf {
    /// "+3 nodes, +0.57/h; no pod is stranded".
    pub fn summary(&self) -> String {
        use crate::text::{count, hourly};
        let nodes = format!("{:+} node{}", self.nodes, if self.nodes.abs() == 1 { "" } else { "s" });
        let price = match self.price_per_hour {
            Some(price) if self.estimated => format!(", ~{}{}", if price < 0.0 { "" } else { "+" }, hourly(price)),
            Some(price) if price < 0.0 => format!(", {}", hourly(price)),
            Some(price) => format!(", +{}", hourly(price)),
            None => String::new(),
        };
        let outcome = match (self.stranded_pods.len(), self.stranded_volumes.len()) {
            (0, 0) => "no pod is stranded".into(),
            (pods, 0) => format!("{} could not run", count(pods, "pod")),
            (pods, volumes) => format!("{} could not run, {} stranded", count(pods, "pod"), count(volumes, "volume")),
        };
        format!("{nodes}{price}; {outcome}")
    }
}
