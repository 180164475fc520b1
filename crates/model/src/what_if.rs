//! How a plan for a hypothetical cluster differs from the plan for the cluster as it is.

use crate::text::{count, hourly};
use crate::{ObjectKey, Str};
use serde::Serialize;
use std::collections::BTreeSet;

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
    /// Set if nodes are lost. The other fields tell of the time after their Node objects have been deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub while_nodes_exist: Option<WhileNodesExist>,
    /// What could not be simulated. The answer is complete only if this is empty.
    pub left_out: Vec<LeftOut>,
}

/// The pods that run again only once the lost nodes' Node objects have been deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WhileNodesExist {
    /// Those that are pending, and get no node.
    pub stranded_pods: Vec<StrandedPod>,
    /// Those that stay on their lost node, so that their controller makes no successor.
    pub unreplaced_pods: Vec<StrandedPod>,
}

/// An object among the manifests that is missing from the answer, in whole or in part.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeftOut {
    /// Its kind, namespace and name.
    pub object: String,
    pub message: String,
}

impl WhileNodesExist {
    pub fn pods(&self) -> impl Iterator<Item = &StrandedPod> {
        self.stranded_pods.iter().chain(&self.unreplaced_pods)
    }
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
        let nodes = format!("{:+} node{}", self.nodes, if self.nodes.abs() == 1 { "" } else { "s" });
        let price = match self.price_per_hour {
            Some(price) if self.estimated => format!(", ~{}{}", if price < 0.0 { "" } else { "+" }, hourly(price)),
            Some(price) if price < 0.0 => format!(", {}", hourly(price)),
            Some(price) => format!(", +{}", hourly(price)),
            None => String::new(),
        };
        let mut outcome = match (self.stranded_pods.len(), self.stranded_volumes.len()) {
            (0, 0) => "no pod is stranded".into(),
            (pods, 0) => format!("{} could not run", count(pods, "pod")),
            (pods, volumes) => format!("{} could not run, {} stranded", count(pods, "pod"), count(volumes, "volume")),
        };
        let delayed = self.while_nodes_exist.iter().flat_map(WhileNodesExist::pods).count();
        if delayed > 0 {
            let noun = if self.stranded_pods.is_empty() { "pod" } else { "more pod" };
            outcome += &format!(" once the lost Nodes are deleted; until then {} could not run", count(delayed, noun));
        }
        if self.left_out.is_empty() {
            return format!("{nodes}{price}; {outcome}");
        }
        format!("incomplete, with {} left out; for the rest, {nodes}{price}; {outcome}", self.objects_left_out())
    }

    /// Why `--fail-on-unschedulable` fails, if it does. Unreplaced pods do not count, since every StatefulSet has them
    /// and no node would help.
    pub fn failure(&self) -> Option<String> {
        let mut causes = Vec::new();
        if !self.stranded_pods.is_empty() {
            causes.push(format!("{} could not run", count(self.stranded_pods.len(), "pod")));
        }
        let delayed = self.while_nodes_exist.as_ref().map_or(0, |phase| phase.stranded_pods.len());
        if delayed > 0 {
            causes.push(format!("{} could not run while the lost Nodes exist", count(delayed, "pod")));
        }
        if !self.left_out.is_empty() {
            causes.push(format!("the answer is incomplete, with {} left out", self.objects_left_out()));
        }
        if causes.is_empty() { None } else { Some(causes.join("; ")) }
    }

    /// "2 objects". One object can have several entries.
    fn objects_left_out(&self) -> String {
        let objects: BTreeSet<&String> = self.left_out.iter().map(|entry| &entry.object).collect();
        count(objects.len(), "object")
    }
}
