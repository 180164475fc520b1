use crate::{NodeGroup, NodeTemplate, Str};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// One reading of a cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Inventory {
    pub groups: Vec<NodeGroup>,
    pub terms: ProviderInfo,
}

/// What a cloud says that is about no one group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderInfo {
    /// What new groups can be made of.
    pub machine_types: Vec<MachineType>,
    /// These three narrow the flags' limits.
    pub cores: Option<RangeInclusive<i64>>,
    pub memory: Option<RangeInclusive<i64>>,
    pub max_nodes: Option<u32>,
    /// How many machines it can delete at a time.
    pub max_removals: Option<usize>,
    pub warnings: Vec<String>,
}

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
