//! Turns an Auto Scaling group into a node group, or sets it aside with the reason.

use crate::size::Size;
use crate::template::{Source, Tags, Variant, ebs, template};
use crate::{Aws, activities};
use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_sdk_eks::types::{CapacityTypes, Nodegroup, NodegroupStatus};
use bellows_model::{InstanceState, Labels, NodeGroup, Str, Timestamp, keys};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A group that is found unfilled may have been so for a while, and AWS retries about this often.
const LOOK_BACK: jiff::SignedDuration = jiff::SignedDuration::from_mins(3);

fn tag<'a>(group: &'a AutoScalingGroup, key: &str) -> Option<&'a str> {
    group.tags().iter().find(|tag| tag.key() == Some(key))?.value().filter(|value| !value.is_empty())
}

fn managed_name(group: &AutoScalingGroup) -> Option<(&str, &str)> {
    tag(group, "eks:cluster-name").zip(tag(group, "eks:nodegroup-name"))
}

fn is_suspended(group: &AutoScalingGroup, process: &str) -> bool {
    group.suspended_processes().iter().any(|it| it.process_name() == Some(process))
}

pub(crate) fn rebalances_zones(group: &AutoScalingGroup) -> bool {
    group.availability_zones().len() > 1 && !is_suspended(group, "AZRebalance")
}

/// Why Bellows may not change the group at all.
fn set_aside(group: &AutoScalingGroup) -> Option<String> {
    let overrides =
        group.mixed_instances_policy().and_then(|it| it.launch_template()).map_or(&[][..], |it| it.overrides());
    let is_weighted = overrides.iter().any(|it| it.weighted_capacity().is_some_and(|weight| weight != "1"));
    if is_weighted || group.desired_capacity_type().is_some_and(|unit| unit != "units") {
        Some("its capacity is counted in weights, vCPUs or memory, not in machines".into())
    } else if let Some(operator) = group.operator().and_then(|it| it.principal()) {
        Some(format!("only {operator} may change it"))
    } else {
        group.status().map(|status| format!("its status is {status}"))
    }
}

pub(crate) fn why_no_growth(group: &AutoScalingGroup) -> Option<String> {
    set_aside(group).or_else(|| is_suspended(group, "Launch").then(|| "its Launch process is suspended".into()))
}

pub(crate) fn why_no_removal(group: &AutoScalingGroup, size: &Size) -> Option<String> {
    set_aside(group)
        .or_else(|| is_suspended(group, "Terminate").then(|| "its Terminate process is suspended".into()))
        .or_else(|| (size.count() > size.desired).then(|| "AWS is replacing or removing machines of its group".into()))
}

/// The share of new machines that are Spot.
fn spot_share(group: &AutoScalingGroup, managed: Option<&Nodegroup>, variants: &[Variant]) -> f64 {
    let distribution = group.mixed_instances_policy().and_then(|it| it.instances_distribution());
    match distribution.and_then(|it| it.on_demand_percentage_above_base_capacity) {
        _ if managed.is_some_and(|it| it.capacity_type == Some(CapacityTypes::Spot)) => 1.0,
        Some(on_demand) => f64::from(100 - on_demand.clamp(0, 100)) / 100.0,
        None => variants.iter().any(|it| it.launch.is_spot).into(),
    }
}

/// Whether LaunchInstances is meant to work for a group like this. EKS does not say that it does for its own.
fn suits_launch_instances(group: &AutoScalingGroup, spot_share: f64) -> bool {
    let base = group.mixed_instances_policy().and_then(|it| it.instances_distribution()?.on_demand_base_capacity);
    let has_one_market = spot_share == 0.0 || (spot_share == 1.0 && base.unwrap_or(0) == 0);
    group.availability_zones().len() > 1
        && has_one_market
        && group.launch_configuration_name.is_none()
        && group.warm_pool_configuration.is_none()
        && managed_name(group).is_none()
}

fn zone_labels(group: &AutoScalingGroup, ids: &BTreeMap<String, String>) -> BTreeMap<Str, Labels> {
    let labels = |zone: &String| {
        let named = [keys::BETA_ZONE, ebs::ZONE_KEY].map(|key| (key, zone));
        (zone.into(), named.into_iter().chain(ids.get(zone).map(|id| ("topology.k8s.aws/zone-id", id))).collect())
    };
    group.availability_zones().iter().map(labels).collect()
}

impl Aws {
    /// The group, and what is wrong with it.
    pub(crate) async fn node_group(
        &self,
        name: &str,
        group: &AutoScalingGroup,
        zone_ids: &BTreeMap<String, String>,
    ) -> (NodeGroup, Vec<String>) {
        let mut problems = Vec::new();
        let managed = self.managed(group, &mut problems).await;
        let managed = managed.as_deref();
        let mut tags = Tags::default();
        tags.read(
            Source::ScalingGroup,
            group.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default()))),
        );
        tags.read(
            Source::ManagedGroup,
            managed.iter().flat_map(|it| it.tags.iter().flatten()).map(|(key, value)| (key.as_str(), value.as_str())),
        );
        problems.append(&mut tags.problems);

        let variants = self.catalog.variants(group, managed, &type_hints(managed, &tags)).await;
        let status = managed.and_then(|it| it.status());
        let no_growth = why_no_growth(group)
            .or_else(|| {
                (status == Some(&NodegroupStatus::Deleting)).then(|| "its managed node group is being deleted".into())
            })
            .or_else(|| variants.as_ref().err().cloned());
        problems.extend(no_growth.iter().map(|cause| format!("it is not grown: {cause}")));
        let variants = variants.unwrap_or_default();

        let mut size = self.history(name, |history| history.amend(Size::of(group)));
        let mut no_removal = why_no_removal(group, &size);
        if no_removal.is_none() && size.count() > 0 {
            let is_replacing = status == Some(&NodegroupStatus::Updating) || self.catalog.is_refreshing(name).await;
            no_removal = is_replacing.then(|| "an update or instance refresh of its group is under way".into());
        }
        if set_aside(group).is_some() || is_suspended(group, "Launch") {
            size.desired = size.count();
        }
        let launch_failure = self.launch_failure(name, &size).await;
        let keeps_requests = size.desired > size.count() && !size.can_be_lowered();
        problems.extend(launch_failure.iter().map(|cause| format!("launches are failing: {cause}")));

        let spot_share = spot_share(group, managed, &variants);
        let price_per_hour = match &self.prices {
            Some(prices) if tags.price_per_hour.is_none() => {
                prices.of_group(&variants, group.availability_zones(), spot_share).await
            }
            _ => tags.price_per_hour,
        };
        let (closed_zones, may_launch) =
            self.history(name, |history| (history.closed_zones(), history.may_try_launch_instances()));
        let (min_size, max_size) = self.bounds(name, group, &mut problems);
        for machine in
            size.machines.iter_mut().filter(|it| self.settings.respects_protection && it.is_protected_from_scale_in)
        {
            if machine.instance.state == InstanceState::Alive {
                machine.instance.state = InstanceState::Protected("its instance is protected from scale-in".into());
            }
        }
        let group = NodeGroup {
            name: name.into(),
            min_size,
            max_size,
            target_size: size.desired,
            zones: group.availability_zones().iter().map(Str::from).collect(),
            price_per_hour,
            template: template(&variants, &tags, managed, &self.clients.region),
            instances: size.machines.into_iter().map(|machine| machine.instance).collect(),
            zone_is_choosable: may_launch && suits_launch_instances(group, spot_share),
            zone_labels: zone_labels(group, zone_ids),
            closed_zones,
            options: tags.options,
            no_growth: no_growth.map(Str::from),
            no_removal: no_removal.map(Str::from),
            launch_failure,
            keeps_requests,
            ..NodeGroup::default()
        };
        (group, problems)
    }

    async fn managed(&self, group: &AutoScalingGroup, problems: &mut Vec<String>) -> Option<Arc<Nodegroup>> {
        let (cluster, name) = managed_name(group)?;
        let answer = self.catalog.node_group(cluster, name).await;
        answer
            .inspect_err(|error| {
                problems.push(format!("the labels, taints and tags of its managed node group are unknown: {error}"))
            })
            .ok()
    }

    async fn launch_failure(&self, name: &str, size: &Size) -> Option<Str> {
        let since = self.history(name, |history| {
            let earliest = history.waiting_since.unwrap_or(Timestamp::now() - LOOK_BACK);
            history.waiting_since = (size.desired > size.count()).then_some(earliest);
            history.waiting_since
        });
        activities::launch_failure(&self.clients, name, since?).await
    }

    /// `--nodes` gives the bounds, as far as AWS would let the group reach them.
    fn bounds(&self, name: &str, group: &AutoScalingGroup, problems: &mut Vec<String>) -> (u32, u32) {
        let [least, most] = [group.min_size, group.max_size].map(|bound| bound.unwrap_or(0).max(0).unsigned_abs());
        let Some(given) = self.settings.discovery.named.get(name) else { return (least, most) };
        if *given.start() < least || *given.end() > most {
            problems.push(format!(
                "--nodes asks for {} to {} machines, but AWS allows only {least} to {most}",
                given.start(),
                given.end()
            ));
        }
        (least.max(*given.start()), most.min(*given.end()))
    }
}

/// The instance types to go by when the launch template may not be read.
fn type_hints(managed: Option<&Nodegroup>, tags: &Tags) -> Vec<String> {
    match managed.map(|it| it.instance_types()).filter(|names| !names.is_empty()) {
        Some(names) => names.into(),
        None => tags.labels.get(keys::INSTANCE_TYPE).into_iter().map(Str::to_string).collect(),
    }
}
