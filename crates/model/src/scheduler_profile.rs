//! The settings of a KubeSchedulerConfiguration that change which nodes a pod fits.

use crate::{NodeSelector, PodShape, SpreadConstraint, Str};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Empty for the default scheduler. Its serde names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchedulerProfiles(pub Vec<Arc<SchedulerProfile>>);

impl SchedulerProfiles {
    /// A single profile judges every pod, as in upstream. Of several, a pod gets the one that it names, if any.
    pub fn of(&self, shape: &PodShape) -> Option<&Arc<SchedulerProfile>> {
        match self.0.as_slice() {
            [only] => Some(only),
            all => all.iter().find(|profile| shape.is_scheduled_by_one_of(std::slice::from_ref(&profile.name))),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulerProfile {
    pub name: Str,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub disabled_filters: BTreeSet<FilterPlugin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_resources: Vec<Str>,
    /// The parts of resources' names before the slash.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_resource_groups: Vec<Str>,
    /// Required of a node besides the pod's own affinity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_affinity: Option<NodeSelector>,
    /// The `DoNotSchedule` constraints for pods that have no constraint of their own. They have no selectors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub default_spread: Vec<SpreadConstraint>,
}

impl SchedulerProfile {
    pub fn disables(&self, filter: FilterPlugin) -> bool {
        self.disabled_filters.contains(&filter)
    }

    /// Only an extended resource can be ignored, and those under `kubernetes.io` are not extended.
    pub fn ignores(&self, resource: &str) -> bool {
        let Some((group, _)) = resource.split_once('/') else { return false };
        let is_listed = self.ignored_resources.iter().any(|ignored| ignored == resource)
            || self.ignored_resource_groups.iter().any(|ignored| ignored == group);
        is_listed && !resource.contains("kubernetes.io/")
    }
}

/// The filters that Bellows can leave out, under the names of their plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FilterPlugin {
    NodeUnschedulable,
    TaintToleration,
    NodeAffinity,
    NodeDeclaredFeatures,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
}

impl FilterPlugin {
    pub const ALL: [Self; 11] = [
        Self::NodeUnschedulable,
        Self::TaintToleration,
        Self::NodeAffinity,
        Self::NodeDeclaredFeatures,
        Self::NodePorts,
        Self::NodeResourcesFit,
        Self::VolumeRestrictions,
        Self::NodeVolumeLimits,
        Self::VolumeZone,
        Self::PodTopologySpread,
        Self::InterPodAffinity,
    ];
}
