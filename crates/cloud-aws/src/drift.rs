//! Finds the instances that their Auto Scaling group would no longer launch. What is unknown has not drifted.

use crate::launch::Launch;
use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance};
use bellows_model::Str;
use bellows_model::text::digest;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use tokio::time::Instant;

#[derive(Clone, Debug, Default)]
pub(crate) struct Drift {
    /// `None` if the group's launch template or configuration could not be read.
    pub revision: Option<Str>,
    pub drifted: BTreeMap<Str, Str>,
}

impl Drift {
    /// `launches` has one entry for each instance type. `first_seen` says when each instance was first listed.
    pub fn of(group: &AutoScalingGroup, launches: &[&Launch], first_seen: &HashMap<String, Instant>) -> Self {
        if launches.is_empty() || launches.iter().any(|launch| launch.revision.is_empty()) {
            return Self::default();
        }
        let settings: BTreeSet<_> = launches.iter().map(|launch| (&launch.revision, &launch.instance_type)).collect();
        let zones: BTreeSet<&String> = group.availability_zones().iter().collect();
        let mut drifted = BTreeMap::new();
        for instance in group.instances() {
            let Some(id) = instance.instance_id() else { continue };
            let difference = other_source(group, instance, launches, first_seen.get(id).copied())
                .or_else(|| other_type(instance, launches))
                .or_else(|| other_zone(instance, group));
            drifted.extend(difference.map(|difference| (id.into(), difference.into())));
        }
        Self { revision: Some(digest(&(settings, zones)).into()), drifted }
    }
}

fn other_source(
    group: &AutoScalingGroup,
    instance: &Instance,
    launches: &[&Launch],
    first_seen: Option<Instant>,
) -> Option<String> {
    if let Some(wanted) = group.launch_configuration_name() {
        let is_from_another =
            instance.launch_configuration_name().map_or(instance.launch_template.is_some(), |own| own != wanted);
        return is_from_another.then(|| format!("it was not launched from its group's launch configuration {wanted}"));
    }
    let Some(template) = instance.launch_template() else {
        let own = instance.launch_configuration_name()?;
        return Some(format!(
            "it was launched from launch configuration {own}, and its group now has a launch template"
        ));
    };
    let (id, version) = (template.launch_template_id()?, template.version()?.parse::<i64>().ok()?);
    let own = format!("{id}:{version}");
    if launches.iter().any(|launch| launch.revision == own || may_postdate(launch, id, version, first_seen)) {
        return None;
    }
    Some(format!("it was launched from launch template {own}, and its group now has {}", launches[0].revision))
}

/// `$Latest` and `$Default` are resolved from a cache. An instance that came since may rightly have a higher version.
fn may_postdate(launch: &Launch, id: &str, version: i64, first_seen: Option<Instant>) -> bool {
    let resolved = launch.revision.strip_prefix(id).and_then(|rest| rest.strip_prefix(':')?.parse::<i64>().ok());
    resolved.is_some_and(|resolved| resolved < version)
        && launch.resolved_at.is_some_and(|at| first_seen.is_none_or(|seen| at < seen))
}

/// Under instance requirements, AWS's choice of types changes over time, so no type counts as drifted.
fn other_type(instance: &Instance, launches: &[&Launch]) -> Option<String> {
    let own = instance.instance_type()?;
    let types: Vec<&str> = launches.iter().map(|launch| launch.instance_type.as_deref()).collect::<Option<_>>()?;
    (!types.contains(&own)).then(|| format!("its group no longer has its instance type {own}"))
}

fn other_zone(instance: &Instance, group: &AutoScalingGroup) -> Option<String> {
    let (own, zones) = (instance.availability_zone()?, group.availability_zones());
    (!zones.is_empty() && zones.iter().all(|zone| zone != own))
        .then(|| format!("its group no longer has its zone {own}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use aws_sdk_autoscaling::types::LaunchTemplateSpecification;
    use std::time::Duration;

    fn launch(revision: &str, instance_type: Option<&str>) -> Launch {
        Launch { revision: revision.into(), instance_type: instance_type.map(Into::into), ..Launch::default() }
    }

    fn group(template: &str, version: &str, instance_type: &str, zone: &str) -> AutoScalingGroup {
        let template = LaunchTemplateSpecification::builder().launch_template_id(template).version(version).build();
        let instance = Instance::builder().instance_id("i-1").launch_template(template);
        let instance = instance.instance_type(instance_type).availability_zone(zone).build();
        AutoScalingGroup::builder().availability_zones("a").instances(instance).build()
    }

    fn drift(group: &AutoScalingGroup, launches: &[&Launch]) -> String {
        let first_seen = HashMap::from([("i-1".into(), Instant::now())]);
        Drift::of(group, launches, &first_seen).drifted.remove("i-1").unwrap_or_default().to_string()
    }

    #[test]
    fn an_instance_drifts_by_template_type_or_zone() {
        let launches = [&launch("lt-1:2", Some("m5.large")), &launch("lt-arm:7", Some("m6g.large"))];
        assert_eq!(drift(&group("lt-1", "2", "m5.large", "a"), &launches), "");
        assert_eq!(drift(&group("lt-arm", "7", "m6g.large", "a"), &launches), "");
        assert!(drift(&group("lt-1", "1", "m5.large", "a"), &launches).contains("lt-1:1"));
        assert!(drift(&group("lt-1", "2", "c5.large", "a"), &launches).contains("type c5.large"));
        assert!(drift(&group("lt-1", "2", "m5.large", "b"), &launches).contains("zone b"));

        let mut with_configuration = group("lt-1", "2", "m5.large", "a");
        with_configuration.launch_configuration_name = Some("old".into());
        assert!(drift(&with_configuration, &[&launch("old", Some("m5.large"))]).contains("launch configuration old"));
    }

    #[test]
    fn what_is_unknown_has_not_drifted() {
        assert_eq!(drift(&group("lt-1", "$Latest", "m5.large", "a"), &[&launch("lt-1:2", Some("m5.large"))]), "");
        assert_eq!(drift(&group("lt-1", "2", "c5.large", "a"), &[&launch("lt-1:2", None)]), "");
        let unread = Drift::of(&group("lt-1", "1", "m5.large", "b"), &[&launch("", None)], &HashMap::new());
        assert!(unread.revision.is_none() && unread.drifted.is_empty());
    }

    #[test]
    fn a_higher_version_drifts_only_if_the_groups_was_resolved_after_the_instance_came() {
        let resolved = |at| Launch { resolved_at: Some(at), ..launch("lt-1:2", None) };
        let (before, since) = (Instant::now() - Duration::from_secs(1), Instant::now() + Duration::from_secs(60));
        assert_eq!(drift(&group("lt-1", "3", "m5.large", "a"), &[&resolved(before)]), "");
        assert_ne!(drift(&group("lt-1", "3", "m5.large", "a"), &[&resolved(since)]), "");
        assert_ne!(drift(&group("lt-1", "1", "m5.large", "a"), &[&resolved(before)]), "");
    }
}
