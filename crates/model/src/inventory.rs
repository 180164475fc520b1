//! What a cloud provider reports at each refresh.

use crate::{NodeGroup, NodeTemplate, RemovalBudget, Str};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

/// The state of a cloud's node groups at one refresh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Inventory {
    pub groups: Vec<NodeGroup>,
    /// The provider's limits, machine types and warnings.
    pub terms: ProviderInfo,
}

/// What a provider reports that is not about any one group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderInfo {
    /// The machine types available for autoprovisioning.
    pub machine_types: Vec<MachineType>,
    /// The cluster's total cores. Like `memory` and `max_nodes`, it can only narrow the limit that the flags set.
    pub cores: Option<RangeInclusive<i64>>,
    /// The cluster's total memory, in bytes.
    pub memory: Option<RangeInclusive<i64>>,
    /// The cluster's total number of nodes. No built-in provider sets it.
    pub max_nodes: Option<u32>,
    /// How many instances the provider can delete at a time.
    pub max_removals: Option<usize>,
    /// From `--config`. No provider sets them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removal_budgets: Vec<RemovalBudget>,
    /// By group: how long its target size takes to show another process's request, where the provider knows of a delay.
    #[serde(skip)]
    pub target_size_delays: BTreeMap<Str, Duration>,
    pub warnings: Vec<String>,
}

/// An instance type from which a group can be autoprovisioned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineType {
    pub name: Str,
    pub price_per_hour: Option<f64>,
    pub template: NodeTemplate,
}

impl From<Vec<NodeGroup>> for Inventory {
    fn from(groups: Vec<NodeGroup>) -> Self {
        Self { groups, terms: ProviderInfo::default() }
    }
}
