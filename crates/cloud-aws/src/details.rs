//! What takes further calls to learn about a group: its template, options and price, and why its launches fail.

use crate::clients::AwsError;
use crate::drift::Drift;
use crate::launch_error::LaunchError;
use crate::size::Size;
use crate::template::{Source, Tags, Variant, template};
use crate::{Aws, activities};
use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_eks::types::{CapacityTypes, Nodegroup, NodegroupStatus};
use bellows_model::{GroupOptions, NodeTemplate, Timestamp, keys};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::Instant;

/// A group that is first seen unfulfilled may have been so for a while, and AWS retries a launch about this often.
const LAUNCH_RETRY_INTERVAL: jiff::SignedDuration = jiff::SignedDuration::from_mins(3);
/// A lookup that fails for longer than this is taken to fail for good, as in a private cluster that cannot reach EKS.
const MANAGED_GROUP_WAIT: Duration = Duration::from_mins(3);

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub template: NodeTemplate,
    pub options: GroupOptions,
    pub price_per_hour: Option<f64>,
    pub price_is_unasked: bool,
    pub supports_launch_instances: bool,
    pub scale_up_blocked: Option<String>,
    pub scale_down_blocked: Option<String>,
    pub launch_failure: Option<LaunchError>,
    pub drift: Drift,
    pub warnings: Vec<String>,
    /// Scale-up waits for a lookup that may work in a moment.
    pub is_provisional: bool,
}

impl Details {
    /// For a group whose details have never been read.
    pub fn unavailable() -> Self {
        let cause = "AWS has not answered in time about its launch template and related settings";
        Self { scale_up_blocked: Some(cause.into()), scale_down_blocked: Some(cause.into()), ..Self::default() }
    }
}

impl Aws {
    pub(crate) async fn details(&self, name: &str, group: &AutoScalingGroup, size: &Size) -> Details {
        let mut details = Details::default();
        self.group_state(name, |state| state.note_instances(group));
        let mut managed = None;
        if let Some((cluster, node_group)) = managed_group_name(group) {
            match self.catalog.node_group(cluster, node_group).await {
                Ok(found) => managed = Some(found),
                Err(error) => {
                    let cause = format!("the labels, taints and tags of its managed node group are unknown: {error}");
                    // With no node to show its taints either, it would be grown for pods that they keep away.
                    if self.is_worth_waiting_for(name, &error) && size.active_count() == 0 {
                        details.scale_up_blocked = Some(cause);
                        details.is_provisional = true;
                    } else {
                        details.warnings.push(cause);
                    }
                }
            }
        }
        let managed = managed.as_deref();
        let status = managed.and_then(Nodegroup::status);
        let mut tags = read_tags(group, managed);
        details.warnings.append(&mut tags.problems);

        let variants = match self.catalog.variants(group, managed, &type_hints(managed, &tags)).await {
            Ok(variants) => variants,
            Err(cause) => {
                details.scale_up_blocked = Some(cause);
                Vec::new()
            }
        };
        details.warnings.extend(unread_user_data(&variants));
        if status == Some(&NodegroupStatus::Deleting) {
            details.scale_up_blocked = Some("its managed node group is being deleted".into());
        }
        if size.active_count() > 0
            && (status == Some(&NodegroupStatus::Updating) || self.catalog.is_refreshing(name).await)
        {
            details.scale_down_blocked = Some("an update or instance refresh of its group is under way".into());
        }
        let launches: Vec<_> = variants.iter().map(|variant| &variant.launch).collect();
        details.drift = self.group_state(name, |state| Drift::of(group, &launches, &state.first_seen));
        if details.scale_down_blocked.is_some() {
            // The update or the refresh is replacing the drifted instances already.
            details.drift.drifted.clear();
        }
        details.launch_failure = self.launch_failure(name, size).await;

        let spot_share = spot_share(group, managed, &variants);
        details.price_per_hour = tags.price_per_hour;
        if let Some(prices) = &self.prices
            && tags.price_per_hour.is_none()
        {
            details.price_per_hour = prices.of_group(&variants, group.availability_zones(), spot_share).await;
            details.price_is_unasked = prices.are_unasked && details.price_per_hour.is_some();
        }
        details.supports_launch_instances = supports_launch_instances(group, spot_share);
        details.template = template(&variants, &tags, managed, &self.clients.region);
        details.options = tags.options;
        details
    }

    fn is_worth_waiting_for(&self, name: &str, error: &AwsError) -> bool {
        let since = self.group_state(name, |state| *state.managed_group_unknown_since.get_or_insert_with(Instant::now));
        error.is_transient() && since.elapsed() < MANAGED_GROUP_WAIT
    }

    async fn launch_failure(&self, name: &str, size: &Size) -> Option<LaunchError> {
        if !size.is_unfulfilled() {
            self.group_state(name, |state| {
                // A stale read does not show the last increase, whose time is still needed.
                if !state.writes.reads_may_be_stale() {
                    state.unfulfilled_since = None;
                }
            });
            return None;
        }
        let earliest = Timestamp::now() - LAUNCH_RETRY_INTERVAL;
        let since = self.group_state(name, |state| *state.unfulfilled_since.get_or_insert(earliest));
        activities::launch_failure(&self.clients, name, since).await
    }
}

fn tag<'a>(group: &'a AutoScalingGroup, key: &str) -> Option<&'a str> {
    group.tags().iter().find(|tag| tag.key() == Some(key))?.value().filter(|value| !value.is_empty())
}

/// The names of the cluster and of the EKS managed node group that own this group, if any do.
pub(crate) fn managed_group_name(group: &AutoScalingGroup) -> Option<(&str, &str)> {
    tag(group, "eks:cluster-name").zip(tag(group, "eks:nodegroup-name"))
}

/// The node group's own name, where EKS or eksctl has generated a longer one for its Auto Scaling group.
pub(crate) fn display_name(group: &AutoScalingGroup) -> Option<&str> {
    tag(group, "eks:nodegroup-name").or(tag(group, "alpha.eksctl.io/nodegroup-name"))
}

fn read_tags(group: &AutoScalingGroup, managed: Option<&Nodegroup>) -> Tags {
    let mut tags = Tags::default();
    let own = group.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())));
    tags.read(Source::ScalingGroup, own);
    if let Some(managed_tags) = managed.and_then(Nodegroup::tags) {
        tags.read(Source::ManagedGroup, managed_tags.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    }
    tags
}

fn unread_user_data(variants: &[Variant]) -> Option<String> {
    let unread: BTreeSet<&str> =
        variants.iter().flat_map(|variant| &variant.launch.bootstrap.unread).copied().collect();
    let unread = Vec::from_iter(unread).join(", ");
    (!unread.is_empty()).then(|| {
        format!(
            "its user data could not be read in full ({unread}), so its template may be wrong until it has had a node"
        )
    })
}

/// The instance types to assume if the launch template may not be read.
fn type_hints(managed: Option<&Nodegroup>, tags: &Tags) -> Vec<String> {
    match managed.map(Nodegroup::instance_types) {
        Some(names) if !names.is_empty() => names.into(),
        _ => tags.labels.get(keys::INSTANCE_TYPE).map(|name| vec![name.to_string()]).unwrap_or_default(),
    }
}

/// The share of new instances that are Spot, from 0 to 1.
fn spot_share(group: &AutoScalingGroup, managed: Option<&Nodegroup>, variants: &[Variant]) -> f64 {
    if managed.and_then(Nodegroup::capacity_type) == Some(&CapacityTypes::Spot) {
        return 1.0;
    }
    let distribution = group.mixed_instances_policy().and_then(|policy| policy.instances_distribution());
    match distribution.and_then(|distribution| distribution.on_demand_percentage_above_base_capacity) {
        Some(on_demand) => f64::from(100 - on_demand.clamp(0, 100)) / 100.0,
        None if variants.iter().any(|variant| variant.launch.is_spot) => 1.0,
        None => 0.0,
    }
}

/// Whether AWS documents LaunchInstances for a group like this. It does not for EKS managed node groups.
fn supports_launch_instances(group: &AutoScalingGroup, spot_share: f64) -> bool {
    let distribution = group.mixed_instances_policy().and_then(|policy| policy.instances_distribution());
    let on_demand_base = distribution.and_then(|distribution| distribution.on_demand_base_capacity).unwrap_or(0);
    let has_one_capacity_type = spot_share == 0.0 || (spot_share == 1.0 && on_demand_base == 0);
    group.availability_zones().len() > 1
        && has_one_capacity_type
        && group.launch_configuration_name.is_none()
        && group.warm_pool_configuration.is_none()
        && managed_group_name(group).is_none()
}
