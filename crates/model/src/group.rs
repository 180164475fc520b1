//! Node groups and their instances, as a cloud provider reports them.

use crate::{InterruptionNotice, Labels, Node, NodeTemplate, Str};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A set of similar instances that is scaled as one, such as an Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeGroup {
    pub name: Str,
    /// The name that its owner gave it, where `name` is generated. It is only shown, and need not be unique.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_name: Option<Str>,
    pub min_size: u32,
    pub max_size: u32,
    /// How many instances the cloud is running or launching. Those being deleted are not counted.
    pub target_size: u32,
    /// What the cloud may count against `max_size` besides `target_size`, such as terminating instances.
    #[serde(skip_serializing_if = "is_zero")]
    pub lingering: u32,
    /// With several, the cloud picks each new node's zone, unless `zone_is_choosable`.
    pub zones: Vec<Str>,
    /// Never an estimate, since plans decide by it. [`crate::HourlyPrice`] is the price to report.
    pub price_per_hour: Option<f64>,
    /// The provider looked the price up unasked. Only the price expander and consolidation then decide by it, so that
    /// other flags have the effect that they have without prices.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub price_is_unasked: bool,
    pub template: NodeTemplate,
    pub instances: Vec<Instance>,
    /// The provider supports launching in a given zone.
    pub zone_is_choosable: bool,
    /// What keeps the provider from launching in a given zone, where the user can change that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_zone_choice: Option<Str>,
    /// Labels that differ by zone, such as a zone id.
    pub zone_labels: BTreeMap<Str, Labels>,
    /// Zones that are backed off or otherwise cannot launch instances for now, each with the reason.
    pub closed_zones: BTreeMap<Str, Str>,
    pub options: GroupOptions,
    /// If scale-up is blocked, the reason.
    pub no_growth: Option<Str>,
    /// If scale-down is blocked, the reason. No instance may then be deleted, nor the target size decreased.
    pub no_removal: Option<Str>,
    /// Why the cloud fails to launch the unfulfilled part of the target size, which has no instances yet.
    pub launch_failure: Option<Str>,
    /// The kind of `launch_failure` and of the failed instances, where the provider can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_failure_kind: Option<crate::CloudErrorKind>,
    /// Set where this inventory could not read the group. Its size and instances are then the last that were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_failure: Option<Str>,
    /// The target size cannot safely be decreased to cancel its unfulfilled part, so the cloud keeps trying.
    pub keeps_requests: bool,
    /// The provider is known to be at work on the unfulfilled part of the target size, however long that takes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_launching: bool,
    pub origin: Origin,
    /// Changes whenever the group would launch another kind of instance. `None` where the provider cannot tell drift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Str>,
    /// By instance id: how it differs from what the group would launch now, as a clause in which "it" is the node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub drifted: BTreeMap<Str, Str>,
    /// What the cloud has announced about its instances.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<InterruptionNotice>,
    /// Zones in which one of its Spot instances was interrupted lately. An empty name stands for an unknown zone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub interrupted_zones: BTreeSet<Str>,
}

impl NodeGroup {
    /// The highest that the target size may be for now.
    pub fn effective_max_size(&self) -> u32 {
        self.max_size.saturating_sub(self.lingering)
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// Who created a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// The user did.
    #[default]
    Declared,
    /// Bellows created it, and deletes it once it is empty.
    Autoprovisioned,
    /// A candidate for autoprovisioning: it does not exist, but could be created.
    Proposed(NodeGroupSpec),
}

/// What an autoprovisioned group is created from. Its JSON is hashed into the group's name, so it must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeGroupSpec {
    pub machine_type: Str,
    pub labels: Labels,
}

/// With these two, a group's name stays within the 63 characters of a label value. Existing groups are recognised
/// by their names, so neither may change.
const NAME_DIGEST_CHARS: usize = 6;
const NAME_MACHINE_TYPE_CHARS: usize = 30;

impl NodeGroupSpec {
    /// Only groups with such a name are ever deleted.
    pub const PREFIX: &str = "bellows-auto-";
    /// Deliberately high, so that the cluster-wide limits are what bounds such a group.
    pub const MAX_SIZE: u32 = 1000;

    /// The same for equal specs, so that a restart does not create a group twice.
    pub fn group_name(&self) -> Str {
        let digest = crate::text::digest(self);
        let suffix = &digest[digest.len() - NAME_DIGEST_CHARS..];
        format!("{}{suffix}", Self::stem(&self.machine_type)).into()
    }

    /// Whether a group's name is one that a spec with this machine type gets.
    pub fn is_name_for(group: &str, machine_type: &str) -> bool {
        group.strip_prefix(&Self::stem(machine_type)).is_some_and(|digest| digest.len() == NAME_DIGEST_CHARS)
    }

    fn stem(machine_type: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        format!(
            "{}{}-",
            Self::PREFIX,
            machine_type.chars().map(plain).take(NAME_MACHINE_TYPE_CHARS).collect::<String>()
        )
    }
}

/// Per-group overrides of flags. `None` leaves the flag in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupOptions {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub ignore_daemon_utilization: Option<bool>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub max_provision_time: Option<Duration>,
    pub max_startup_time: Option<Duration>,
    /// `zeroOrMaxNodeScaling`, which has no flag: the group grows only to its maximum size, and shrinks only to zero.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub zero_or_max: bool,
}

/// A cloud VM in a group. It may not have registered as a Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Instance {
    /// Its Node's `spec.providerID` or the last part of that, unless `node` is set.
    pub id: Str,
    /// Its Node's name, where the provider knows members by name.
    pub node: Option<Str>,
    pub state: InstanceState,
    pub zone: Option<Str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum InstanceState {
    /// Launching or running.
    #[default]
    Alive,
    /// Running, but the provider will not delete it, for the reason given.
    Protected(Str),
    /// It will never become a node, for the reason given. It still counts toward the target size.
    Failed(Str),
    Deleting,
}

/// Finds the Node that an instance has registered as.
pub struct NodesByInstance<'a> {
    by_name: FxHashMap<&'a str, &'a Arc<Node>>,
    by_provider_id: FxHashMap<&'a str, &'a Arc<Node>>,
}

impl<'a> NodesByInstance<'a> {
    pub fn new(nodes: impl Iterator<Item = &'a Arc<Node>> + Clone) -> Self {
        let mut by_provider_id = FxHashMap::default();
        by_provider_id.reserve(nodes.size_hint().0 * 2);
        for node in nodes.clone() {
            let provider_id = node.provider_id.as_str();
            if provider_id.is_empty() {
                continue;
            }
            by_provider_id.insert(provider_id, node);
            // Some providers know an instance by the last part alone, as `i-0abc` in `aws:///us-east-1a/i-0abc`.
            if let Some((_, last_part)) = provider_id.rsplit_once('/')
                && !last_part.is_empty()
            {
                by_provider_id.insert(last_part, node);
            }
        }
        let by_name = nodes.map(|node| (node.name.as_str(), node)).collect();
        Self { by_name, by_provider_id }
    }

    pub fn node_of(&self, instance: &Instance) -> Option<&'a Arc<Node>> {
        match &instance.node {
            Some(name) => self.by_name.get(name.as_str()).copied(),
            None => self.by_provider_id.get(instance.id.as_str()).copied(),
        }
    }
}
