//! The Auto Scaling actions.

use super::{Account, Parameters};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// Small, so that every test pages.
const PAGE: usize = 2;

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub zone: &'static str,
    pub state: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub min: usize,
    pub desired: usize,
    pub zones: Vec<&'static str>,
    pub instances: Vec<Instance>,
    /// The XML of its one override, without the `member` around it.
    pub machine: String,
    pub tags: Vec<(String, String)>,
    pub on_demand_percentage: Option<u32>,
    pub further_xml: String,
    pub suspended: Vec<&'static str>,
    /// The instances that are protected from scale-in.
    pub protected: BTreeSet<String>,
    /// If set, a retried launch succeeds just before desired capacity is next lowered, and AWS acts on the surplus
    /// only at the next `reconcile`.
    pub launches_late: bool,
    /// Launches in these fail.
    pub full_zones: Vec<&'static str>,
    pub failures: Vec<String>,
    /// Instances that AWS terminated by its own choice, since desired capacity fell below them.
    pub victims: Vec<String>,
    /// By client token: the answer to `LaunchInstances`, which a repeated call gets again.
    launches: BTreeMap<String, String>,
}

fn tag(name: &str, content: impl Display) -> String {
    format!("<{name}>{content}</{name}>")
}

fn list(name: &str, members: impl IntoIterator<Item = impl Display>) -> String {
    tag(name, members.into_iter().map(|member| tag("member", member)).collect::<String>())
}

impl Group {
    pub fn new(instance_type: &str, zones: &[&'static str], size: usize) -> Self {
        let mut group =
            Self { desired: size, zones: zones.into(), machine: tag("InstanceType", instance_type), ..Self::default() };
        group.tags.push(("cluster".into(), "ours".into()));
        group.reconcile();
        group
    }

    fn launch(&mut self, zone: &'static str) -> String {
        let id = format!("i-{:017x}", fastrand::u64(..));
        self.instances.push(Instance { id: id.clone(), zone, state: "InService" });
        id
    }

    /// Brings the instances in line with desired capacity, as AWS does.
    pub fn reconcile(&mut self) {
        let in_service = |group: &Self| group.instances.iter().filter(|instance| instance.state == "InService").count();
        while in_service(self) > self.desired {
            let is_eligible =
                |instance: &Instance| instance.state == "InService" && !self.protected.contains(&instance.id);
            let Some(oldest) = self.instances.iter().position(is_eligible) else { break };
            self.victims.push(self.instances.remove(oldest).id);
        }
        while in_service(self) < self.desired {
            let Some(&zone) = self.zones.iter().find(|zone| !self.full_zones.contains(zone)) else {
                let fields = [
                    tag("Description", "Launching a new EC2 instance"),
                    tag("StartTime", jiff::Timestamp::now()),
                    tag("StatusCode", "Failed"),
                    tag(
                        "StatusMessage",
                        "We currently do not have sufficient capacity in the Availability Zone you requested",
                    ),
                ];
                return self.failures.push(fields.concat());
            };
            self.launch(zone);
        }
    }

    fn xml(&self, name: &str) -> String {
        let instance = |instance: &Instance| {
            tag("InstanceId", &instance.id)
                + &tag("AvailabilityZone", instance.zone)
                + &tag("LifecycleState", instance.state)
                + &tag("ProtectedFromScaleIn", self.protected.contains(&instance.id))
        };
        let market = self
            .on_demand_percentage
            .map(|percent| tag("InstancesDistribution", tag("OnDemandPercentageAboveBaseCapacity", percent)));
        let template =
            tag("LaunchTemplateSpecification", tag("LaunchTemplateName", name)) + &list("Overrides", [&self.machine]);
        [
            tag("AutoScalingGroupName", name),
            tag("MinSize", self.min),
            tag("MaxSize", 1000),
            tag("DesiredCapacity", self.desired),
            list("AvailabilityZones", &self.zones),
            list("Instances", self.instances.iter().map(instance)),
            list("Tags", self.tags.iter().map(|(key, value)| tag("Key", key) + &tag("Value", value))),
            tag("MixedInstancesPolicy", tag("LaunchTemplate", template) + &market.unwrap_or_default()),
            list("SuspendedProcesses", self.suspended.iter().map(|process| tag("ProcessName", process))),
            self.further_xml.clone(),
        ]
        .concat()
    }

    fn launch_instances(&mut self, parameters: &Parameters) -> Option<String> {
        let token = parameters.get("ClientToken")?;
        if let Some(answer) = self.launches.get(token) {
            return Some(answer.clone());
        }
        let asked_zone = parameters.get("AvailabilityZones.member.1")?;
        let zone = *self.zones.iter().find(|zone| *zone == asked_zone)?;
        let answer = if self.full_zones.contains(&zone) {
            list("Errors", [tag("ErrorCode", "InsufficientInstanceCapacity") + &tag("ErrorMessage", "none left")])
        } else {
            let count: usize = parameters.get("RequestedCapacity")?.parse().ok()?;
            self.desired += count;
            list("Instances", [list("InstanceIds", (0..count).map(|_| self.launch(zone)).collect::<Vec<_>>())])
        };
        self.launches.insert(token.clone(), answer.clone());
        Some(answer)
    }
}

impl Account {
    /// `None` for an action that is not allowed.
    pub(super) fn perform(&mut self, action: &str, parameters: &Parameters) -> Option<String> {
        let named = parameters.get("AutoScalingGroupName").and_then(|name| self.groups.get_mut(name));
        let result = match action {
            "DescribeAutoScalingGroups" => self.describe(parameters),
            "DescribeScalingActivities" => list("Activities", &named?.failures),
            "LaunchInstances" => named?.launch_instances(parameters)?,
            "SetDesiredCapacity" => {
                let group = named?;
                let before = std::mem::replace(&mut group.desired, parameters.get("DesiredCapacity")?.parse().ok()?);
                if group.desired < before && std::mem::take(&mut group.launches_late) {
                    group.launch(group.zones.first()?);
                } else {
                    group.reconcile();
                }
                String::new()
            }
            "SetInstanceProtection" if self.allows_protection => {
                let group = named?;
                for (_, id) in parameters.iter().filter(|(key, _)| key.starts_with("InstanceIds.")) {
                    if parameters.get("ProtectedFromScaleIn")? == "true" {
                        group.protected.insert(id.clone());
                    } else {
                        group.protected.remove(id);
                    }
                }
                group.reconcile();
                String::new()
            }
            "TerminateInstanceInAutoScalingGroup" => {
                for group in self.groups.values_mut() {
                    for instance in
                        group.instances.iter_mut().filter(|instance| Some(&instance.id) == parameters.get("InstanceId"))
                    {
                        instance.state = "Terminating";
                        group.desired = group
                            .desired
                            .saturating_sub((parameters.get("ShouldDecrementDesiredCapacity")? == "true").into());
                    }
                    group.reconcile();
                }
                String::new()
            }
            _ => return None,
        };
        Some(tag(&format!("{action}Response"), tag(&format!("{action}Result"), result)))
    }

    fn describe(&self, parameters: &Parameters) -> String {
        let names: Vec<&String> = parameters
            .iter()
            .filter(|(key, _)| key.starts_with("AutoScalingGroupNames."))
            .map(|(_, name)| name)
            .collect();
        let filter = parameters.get("Filters.member.1.Name").zip(parameters.get("Filters.member.1.Values.member.1"));
        let is_wanted = |(name, group): &(&String, &Group)| match filter {
            Some((key, value)) => group
                .tags
                .iter()
                .any(|(tag_key, tag_value)| key.strip_prefix("tag:") == Some(tag_key) && value == tag_value),
            None => names.is_empty() || names.contains(name),
        };
        let found: Vec<_> = self.stale.as_ref().unwrap_or(&self.groups).iter().filter(is_wanted).collect();
        let start: usize = parameters.get("NextToken").and_then(|token| token.parse().ok()).unwrap_or(0);
        let next = (start + PAGE < found.len()).then(|| tag("NextToken", start + PAGE));
        list("AutoScalingGroups", found.iter().skip(start).take(PAGE).map(|(name, group)| group.xml(name)))
            + &next.unwrap_or_default()
    }
}
