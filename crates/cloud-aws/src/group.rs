//! Turns an Auto Scaling group into a node group.

use crate::Aws;
use crate::compat::UntrackedCalls;
use crate::details::{Details, display_name, managed_group_name};
use crate::restrictions::{rebalances_zones, why_no_scale_down, why_no_scale_up};
use crate::size::{Size, unsigned};
use crate::template::ebs;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use bellows_model::{Instance, InstanceState, Labels, NodeGroup, Str, keys};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use tokio::time::{Instant, timeout_at};

pub(crate) struct DescribedGroup {
    pub group: NodeGroup,
    pub warnings: Vec<String>,
    pub rebalances_undrained: bool,
    /// It is about to change, so the next inventory reads it again. An instance that is booting does not count, since
    /// its Node shows in the watch.
    pub is_changing: bool,
    /// The group's count of writes when the read began.
    pub change_count: u64,
}

impl DescribedGroup {
    /// The group as it was last read, for an inventory that could not read it.
    pub fn unread(mut self, cause: &str) -> Self {
        self.group.read_failure = Some(cause.into());
        self.group.no_growth = Some(cause.into());
        self.group.no_removal = Some(cause.into());
        self
    }
}

impl Aws {
    /// If the group's details are not read by `deadline`, the last known ones are used.
    pub(crate) async fn describe_group(
        &self,
        name: &str,
        scaling_group: &AutoScalingGroup,
        zone_ids: &BTreeMap<String, String>,
        deadline: Instant,
    ) -> DescribedGroup {
        let mut size = self.reported_size(name, scaling_group);
        let scale_down_blocked = why_no_scale_down(scaling_group, &size);
        let scale_up_blocked = why_no_scale_up(scaling_group);
        if scale_up_blocked.is_some() {
            // Its desired capacity is not counted in instances, or AWS will not launch what is missing.
            size.desired = size.active_count();
        }

        let details = self.details_by(deadline, name, scaling_group, &size).await;
        let mut warnings = details.warnings;
        let scale_up_blocked = scale_up_blocked.or(details.scale_up_blocked);
        if let Some(cause) = &scale_up_blocked {
            warnings.push(format!("it is not scaled up: {cause}"));
        }
        if let Some(failure) = &details.launch_failure {
            warnings.push(format!("launches are failing: {}", failure.cause));
        }
        let limits = self.size_limits(name, scaling_group, &mut warnings);
        let may_try_launch_instances = self.group_state(name, |state| state.launch_instances.may_be_tried());
        let no_zone_choice = if !details.supports_launch_instances {
            None
        } else if rebalances_zones(scaling_group) {
            // AWS would launch further instances in the other zones, and terminate those in the chosen one.
            Some("its AZRebalance process is not suspended")
        } else {
            (!may_try_launch_instances).then_some("LaunchInstances has failed for it")
        };
        let shows_all_writes = self.group_state(name, |state| state.writes.are_shown_by(&Size::of(scaling_group)));
        let is_withdrawing = self.group_state(name, |state| state.withdrawal.is_some());
        let awaits_instances = size.active_count() != size.desired && details.launch_failure.is_none();
        let backed_off_zones =
            self.group_state(name, |state| state.untracked_calls.as_ref().map(UntrackedCalls::backed_off_zones));

        let group = NodeGroup {
            name: name.into(),
            display_name: display_name(scaling_group).map(Str::from),
            min_size: *limits.start(),
            max_size: *limits.end(),
            target_size: size.desired,
            keeps_requests: size.is_unfulfilled() && !self.can_withdraw(name, &size),
            instances: self.instances(size),
            zones: scaling_group.availability_zones().iter().map(Str::from).collect(),
            zone_is_choosable: details.supports_launch_instances && no_zone_choice.is_none(),
            no_zone_choice: no_zone_choice.map(Str::from),
            zone_labels: zone_labels(scaling_group, zone_ids),
            closed_zones: backed_off_zones.unwrap_or_default(),
            price_per_hour: details.price_per_hour,
            price_is_unasked: details.price_is_unasked,
            template: details.template,
            options: details.options,
            no_growth: scale_up_blocked.map(Str::from),
            no_removal: scale_down_blocked.or(details.scale_down_blocked).map(Str::from),
            launch_failure_kind: details.launch_failure.as_ref().map(|failure| failure.kind),
            launch_failure: details.launch_failure.map(|failure| failure.cause.into()),
            revision: details.drift.revision,
            drifted: details.drift.drifted,
            ..NodeGroup::default()
        };
        DescribedGroup {
            group,
            warnings,
            // EKS drains a managed node group's instances before they end.
            rebalances_undrained: rebalances_zones(scaling_group) && managed_group_name(scaling_group).is_none(),
            is_changing: awaits_instances || is_withdrawing || !shows_all_writes || details.is_provisional,
            change_count: 0,
        }
    }

    /// The size as AWS shows it. It is the caller that allows for writes that it does not show yet.
    fn reported_size(&self, name: &str, group: &AutoScalingGroup) -> Size {
        let mut size = Size::of(group);
        self.group_state(name, |state| {
            if state.untracked_calls.is_some() {
                state.writes.apply_to(&mut size);
            }
            state.writes.explain_surplus(&mut size);
        });
        size
    }

    async fn details_by(&self, deadline: Instant, name: &str, group: &AutoScalingGroup, size: &Size) -> Details {
        if let Ok(details) = timeout_at(deadline, Box::pin(self.details(name, group, size))).await {
            self.group_state(name, |state| state.last_details = Some(details.clone()));
            return details;
        }
        let Some(mut details) = self.group_state(name, |state| state.last_details.clone()) else {
            return Details::unavailable();
        };
        details.warnings.push("AWS did not answer in time, so its last known template and price are used".into());
        // That failure may belong to an earlier request.
        details.launch_failure = None;
        details
    }

    fn instances(&self, size: Size) -> Vec<Instance> {
        let mut instances = Vec::new();
        for member in size.members {
            let mut instance = member.instance;
            if self.settings.respects_protection
                && member.is_protected_from_scale_in
                && instance.state == InstanceState::Alive
            {
                instance.state = InstanceState::Protected("its instance is protected from scale-in".into());
            }
            instances.push(instance);
        }
        instances
    }

    /// The Auto Scaling group's own limits, narrowed by those in `--nodes`.
    fn size_limits(&self, name: &str, group: &AutoScalingGroup, warnings: &mut Vec<String>) -> RangeInclusive<u32> {
        let min = unsigned(group.min_size);
        let max = unsigned(group.max_size);
        let Some(given) = self.settings.discovery.named.get(name) else { return min..=max };
        if *given.start() < min || *given.end() > max {
            warnings.push(format!(
                "--nodes asks for {} to {} instances, but AWS allows only {min} to {max}",
                given.start(),
                given.end()
            ));
        }
        min.max(*given.start())..=max.min(*given.end())
    }
}

fn zone_labels(group: &AutoScalingGroup, zone_ids: &BTreeMap<String, String>) -> BTreeMap<Str, Labels> {
    let mut by_zone = BTreeMap::new();
    for zone in group.availability_zones() {
        let mut labels = vec![(keys::BETA_ZONE, zone), (ebs::ZONE_KEY, zone)];
        if let Some(id) = zone_ids.get(zone) {
            labels.push(("topology.k8s.aws/zone-id", id));
        }
        by_zone.insert(zone.into(), labels.into_iter().collect());
    }
    by_zone
}
