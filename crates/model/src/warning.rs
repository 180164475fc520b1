//! What a plan warns of. Events and metrics go by the variant, and people read its text.

use crate::{ObjectKey, Str};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// From the provider or the input files, in their own words.
    Input(String),
    NodeInTwoGroups {
        node: Str,
        first: Str,
        second: Str,
    },
    ImpairedZone {
        zone: Str,
        cause: String,
    },
    TemplateMismatch {
        group: Str,
        mismatch: String,
    },
    UnknownMachineTypeSize {
        machine_type: Str,
    },
    UnknownNodeSize {
        group: Str,
    },
    UnknownCsiDrivers {
        group: Str,
        driver: Str,
    },
    /// A pod needs one zone of a group whose cloud picks the zone.
    SpeculativeZone {
        group: Str,
        zone: Str,
    },
    /// A pod may fit the group's next node, and only a real one can show that.
    TrialNode {
        group: Str,
        doubt: String,
    },
    /// Two groups in different zones could take the same pods, and do not count as similar.
    NotBalanced {
        group: Str,
        other: Str,
        difference: String,
    },
    AssumedZoneSpread {
        group: Str,
    },
    AttachLimitExceeded {
        pod: ObjectKey,
        node: Str,
        driver: Str,
        used: usize,
        limit: u32,
    },
    PriorityConfigInvalid {
        config_map: ObjectKey,
        cause: String,
    },
    PriorityEntrySkipped {
        config_map: ObjectKey,
        cause: String,
    },
    PriorityMatchesNoGroup,
    GroupsWithoutPriority(Vec<Str>),
    NoGroupHasPrice,
    GroupsWithoutPrice(Vec<Str>),
    /// A pod that the plan evicts has Karpenter's annotation, with a value that means nothing.
    UnknownDoNotDisrupt {
        pod: ObjectKey,
        value: Str,
    },
    ConsolidationWithoutPrices,
    /// Under `--consolidate`, these have no price.
    GroupsNotReplaced(Vec<Str>),
    /// Under `--replace-drifted-nodes`, the provider reports no revision for these.
    DriftUnknown(Vec<Str>),
    /// A pod that the plan evicts asks for a surge, and `--surge-before-eviction` is off.
    SurgeDisabled {
        pod: ObjectKey,
    },
    GracePeriodCut {
        pod: ObjectKey,
        asked: u32,
        granted: u32,
    },
    /// Pending pods name pod groups of a kind that the snapshot lacks.
    PodGroupsUnknown {
        example: crate::AtomicSetId,
    },
    SchedulerDisagrees {
        pod: ObjectKey,
    },
    ScaleDownPaused {
        cause: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(text) => f.write_str(text),
            Self::NodeInTwoGroups { node, first, second } => {
                write!(f, "node {node} is claimed by both {first} and {second}")
            }
            Self::ImpairedZone { zone, cause } => {
                write!(f, "zone {zone} is impaired: {cause}; new nodes avoid it, and no ready node is removed")
            }
            Self::TemplateMismatch { group, mismatch } => {
                write!(f, "{mismatch}, so group {group} is not scaled up for pods that this would fail")
            }
            Self::UnknownMachineTypeSize { machine_type } => {
                write!(
                    f,
                    "no group is created of machine type {machine_type}: its size is unknown; give it in --config"
                )
            }
            Self::UnknownNodeSize { group } => {
                write!(f, "the size of group {group}'s nodes is unknown, so one is added to learn from")
            }
            Self::UnknownCsiDrivers { group, driver } => write!(
                f,
                "the CSI drivers of group {group} are unknown; its nodes are assumed to run {driver} with no attach limit"
            ),
            Self::SpeculativeZone { group, zone } => write!(
                f,
                "a pod needs zone {zone}, but the cloud picks the zone in group {group}; one node is tried at a time"
            ),
            Self::TrialNode { group, doubt } => write!(f, "group {group} gets one trial node, since {doubt}"),
            Self::NotBalanced { group, other, difference } => {
                write!(f, "groups {group} and {other} are not balanced, since they differ in {difference}")
            }
            Self::AssumedZoneSpread { group } => {
                write!(f, "the cloud picks the zone in group {group}, and is assumed to spread its nodes evenly")
            }
            Self::AttachLimitExceeded { pod, node, driver, used, limit } => write!(
                f,
                "pod {pod} may be stuck: node {node} has pods with {used} volumes of {driver}, and attaches {limit}"
            ),
            Self::PriorityConfigInvalid { config_map, cause } => {
                write!(f, "the priority expander has no effect: ConfigMap {config_map} {cause}")
            }
            Self::PriorityEntrySkipped { config_map, cause } => {
                write!(f, "the priority expander skips an entry of ConfigMap {config_map}: {cause}")
            }
            Self::PriorityMatchesNoGroup => {
                f.write_str("the priority expander has no effect: its patterns match no group")
            }
            Self::GroupsWithoutPriority(groups) => {
                write!(f, "the priority expander puts groups that no pattern matches last: {}", groups.join(", "))
            }
            Self::NoGroupHasPrice => {
                f.write_str("no node group has a price, so the price expander falls back to least waste")
            }
            Self::GroupsWithoutPrice(groups) => {
                write!(f, "the price expander puts groups with no price last: {}", groups.join(", "))
            }
            Self::UnknownDoNotDisrupt { pod, value } => write!(
                f,
                "pod {pod} is not protected by {}={value:?}, which is neither true nor a duration such as 24h",
                crate::keys::DO_NOT_DISRUPT
            ),
            Self::ConsolidationWithoutPrices => f.write_str(
                "no node group has a price, so --consolidate only deletes nodes; give prices in --config to replace them",
            ),
            Self::GroupsNotReplaced(groups) => {
                write!(f, "--consolidate only deletes the nodes of groups that have no price: {}", groups.join(", "))
            }
            Self::DriftUnknown(groups) => write!(
                f,
                "--replace-drifted-nodes has no effect on groups whose drift the provider cannot tell (AWS needs \
                 ec2:DescribeLaunchTemplateVersions): {}",
                groups.join(", ")
            ),
            Self::SurgeDisabled { pod } => write!(
                f,
                "pod {pod} has the annotation {}, which has no effect without --surge-before-eviction",
                crate::keys::SURGE
            ),
            Self::GracePeriodCut { pod, asked, granted } => {
                write!(f, "pod {pod} asks for {asked}s to stop, and its eviction will give it {granted}s")
            }
            Self::PodGroupsUnknown { example } => write!(
                f,
                "no object of the kind of {example} could be read, so the pods of such groups get nodes one by one"
            ),
            Self::SchedulerDisagrees { pod } => write!(
                f,
                "the scheduler keeps refusing pod {pod}, though it seems to fit a node; one new node is tried, and no more"
            ),
            Self::ScaleDownPaused { cause } => write!(f, "no node is removed for now: {cause}"),
        }
    }
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        Self::Input(text)
    }
}

/// A limit on the whole cluster that keeps a pod pending or a node in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitReached {
    MaxNodes(u32),
    MaxCores,
    MaxMemory,
    MaxGpus,
    MinCores,
    MinMemory,
    MinGpus,
}
