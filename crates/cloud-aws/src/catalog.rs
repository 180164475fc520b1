//! Looks up and caches what an Auto Scaling group refers to: launch templates, images, instance types and zones.

use crate::clients::{AwsError, Clients, Fault};
use crate::instance_type::{self, InstanceType};
use crate::launch::{Image, Launch, System};
use crate::requirements;
use crate::template::Variant;
use crate::ttl_cache::TtlCache;
use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateSpecification};
use aws_sdk_ec2::types::{ArchitectureType, InstanceRequirementsRequest, VirtualizationType};
use aws_sdk_eks::types::Nodegroup;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// For what an operator may change at any time.
const SHORT_TTL: Duration = Duration::from_mins(2);
/// For what is immutable, or changes only when AWS releases something new.
const LONG_TTL: Duration = Duration::from_hours(24);
/// Keeps the filter of one DescribeInstanceTypes call within a page of results.
const TYPES_PER_CALL: usize = 100;

pub(crate) struct Catalog {
    clients: Arc<Clients>,
    uses_table_only: bool,
    /// Launch templates referred to as `$Latest` or `$Default`.
    moving_templates: TtlCache<Launch>,
    /// Numbered launch template versions and launch configurations, which are immutable.
    fixed_launches: TtlCache<Launch>,
    images: TtlCache<Image>,
    /// The names of the instance types that meet a set of instance requirements.
    matches: TtlCache<Vec<String>>,
    types: TtlCache<Vec<InstanceType>>,
    node_groups: TtlCache<Arc<Nodegroup>>,
    zone_ids: TtlCache<BTreeMap<String, String>>,
    refreshes: TtlCache<bool>,
}

impl Catalog {
    pub fn new(clients: Arc<Clients>, uses_table_only: bool) -> Self {
        Self {
            clients,
            uses_table_only,
            moving_templates: TtlCache::new(SHORT_TTL),
            fixed_launches: TtlCache::new(LONG_TTL),
            images: TtlCache::new(LONG_TTL),
            matches: TtlCache::new(LONG_TTL),
            types: TtlCache::new(LONG_TTL),
            node_groups: TtlCache::new(SHORT_TTL),
            zone_ids: TtlCache::new(LONG_TTL),
            refreshes: TtlCache::new(SHORT_TTL),
        }
    }

    /// Every kind of instance that the group may launch. `hints` are the instance types to use if nothing else names one.
    pub async fn variants(
        &self,
        group: &AutoScalingGroup,
        managed: Option<&Nodegroup>,
        hints: &[String],
    ) -> Result<Vec<Variant>, String> {
        let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
        let shared = mixed.and_then(|mixed| mixed.launch_template_specification()).or(group.launch_template());
        let mut launches = Vec::new();
        for entry in mixed.iter().flat_map(|mixed| mixed.overrides()) {
            let mut launch = self.launch(group, entry.launch_template_specification().or(shared)).await?;
            if entry.instance_type.is_some() || entry.instance_requirements.is_some() {
                launch.instance_type = entry.instance_type.clone();
                launch.requirements = entry.instance_requirements().map(requirements::of_override);
            }
            launch.image_id = entry.image_id.clone().or(launch.image_id);
            launches.push(launch);
        }
        if launches.is_empty() {
            launches.push(self.launch(group, shared).await?);
        }

        let ami_type = managed
            .and_then(|managed| managed.ami_type())
            .map(|ami_type| ami_type.as_str())
            .filter(|name| *name != "CUSTOM");
        let mut variants = Vec::new();
        for launch in launches {
            let mut image = self.image(launch.image_id.as_deref()).await;
            if let Some(ami_type) = ami_type {
                image.system = System::named(ami_type, false);
                image.is_arm = ami_type.contains("ARM_64");
            }
            let types = match (&launch.instance_type, &launch.requirements) {
                (Some(name), _) => self.types(std::slice::from_ref(name)).await,
                (None, Some(wanted)) => self.matching(wanted, &image).await?,
                (None, None) => self.types(hints).await,
            };
            variants.extend(types.into_iter().map(|instance_type| Variant {
                instance_type,
                launch: launch.clone(),
                image: image.clone(),
            }));
        }
        Ok(variants)
    }

    async fn launch(
        &self,
        group: &AutoScalingGroup,
        template: Option<&LaunchTemplateSpecification>,
    ) -> Result<Launch, String> {
        let found = match (template, group.launch_configuration_name()) {
            (Some(template), _) => {
                let version = template.version().unwrap_or("$Default");
                let cache = if version.starts_with('$') { &self.moving_templates } else { &self.fixed_launches };
                let key = format!("{:?} {version}", template.launch_template_id().or(template.launch_template_name()));
                cache.get(&key, self.fetch_template(template, version)).await
            }
            (None, Some(name)) => self.fixed_launches.get(name, self.fetch_configuration(name)).await,
            (None, None) => Ok(Launch::default()),
        };
        match found {
            Err(error) if error.fault != Fault::Denied => Err(error.to_string()),
            found => {
                Ok(self.clients.optional(found, "templates use only the group itself and its tags").unwrap_or_default())
            }
        }
    }

    async fn fetch_template(&self, template: &LaunchTemplateSpecification, version: &str) -> Result<Launch, AwsError> {
        const ACTION: &str = "ec2:DescribeLaunchTemplateVersions";
        let fetch = |resolves_alias: bool| async move {
            let request = self.clients.ec2.describe_launch_template_versions().versions(version);
            let request = match template.launch_template_id() {
                Some(id) => request.launch_template_id(id),
                None => request.set_launch_template_name(template.launch_template_name.clone()),
            };
            let answer =
                self.clients.look_up(ACTION, request.set_resolve_alias(resolves_alias.then_some(true)).send()).await?;
            answer
                .launch_template_versions()
                .first()
                .and_then(Launch::of_template)
                .ok_or_else(|| AwsError::missing(ACTION, "its launch template"))
        };
        let launch = fetch(false).await?;
        // Resolving an SSM alias for the image needs a further permission, so it is tried only if there is one.
        let has_alias = launch.image_id.as_ref().is_some_and(|id| id.starts_with("resolve:"));
        Ok(if has_alias { fetch(true).await.unwrap_or(launch) } else { launch })
    }

    async fn fetch_configuration(&self, name: &str) -> Result<Launch, AwsError> {
        const ACTION: &str = "autoscaling:DescribeLaunchConfigurations";
        let answer = self
            .clients
            .look_up(
                ACTION,
                self.clients.scaling.describe_launch_configurations().launch_configuration_names(name).send(),
            )
            .await?;
        answer
            .launch_configurations()
            .first()
            .map(Launch::of_configuration)
            .ok_or_else(|| AwsError::missing(ACTION, name))
    }

    async fn image(&self, id: Option<&str>) -> Image {
        const ACTION: &str = "ec2:DescribeImages";
        let Some(id) = id.filter(|id| id.starts_with("ami-")) else { return Image::default() };
        let fetch = async {
            let answer = self.clients.look_up(ACTION, self.clients.ec2.describe_images().image_ids(id).send()).await?;
            answer.images().first().map(Image::from_api).ok_or_else(|| AwsError::missing(ACTION, id))
        };
        self.clients
            .optional(self.images.get(id, fetch).await, "the image is taken to be Amazon Linux")
            .unwrap_or_default()
    }

    async fn matching(&self, wanted: &InstanceRequirementsRequest, image: &Image) -> Result<Vec<InstanceType>, String> {
        let arch = if image.is_arm { ArchitectureType::Arm64 } else { ArchitectureType::X8664 };
        let label = if image.is_arm { "arm64" } else { "amd64" };
        let fetch = async {
            let request =
                self.clients.ec2.get_instance_types_from_instance_requirements().instance_requirements(wanted.clone());
            let request = request.architecture_types(arch).virtualization_types(VirtualizationType::Hvm);
            let found = self.clients.look_up(
                "ec2:GetInstanceTypesFromInstanceRequirements",
                request.into_paginator().items().send().try_collect(),
            );
            Ok(found.await?.into_iter().filter_map(|matched| matched.instance_type).collect())
        };
        let names = self.matches.get(&format!("{label} {wanted:?}"), fetch).await;
        match self.clients.optional(names, "instance requirements count at their minimums") {
            Some(names) if names.is_empty() => Err("no instance type meets its requirements".into()),
            Some(names) => Ok(self.types(&names).await),
            None => Ok(vec![requirements::smallest_allowed(wanted, label)]),
        }
    }

    /// The known types among `names`. If none is known, the first is returned with its name and no resources.
    async fn types(&self, names: &[String]) -> Vec<InstanceType> {
        let described = if self.uses_table_only { Vec::new() } else { self.describe_types(names).await };
        let find = |name: &String| {
            described.iter().find(|known| known.name == *name).cloned().or_else(|| InstanceType::built_in(name))
        };
        let types: Vec<InstanceType> = names.iter().filter_map(find).collect();
        match names.first() {
            Some(name) if types.is_empty() => vec![InstanceType { name: name.clone(), ..InstanceType::default() }],
            _ => types,
        }
    }

    async fn describe_types(&self, names: &[String]) -> Vec<InstanceType> {
        let mut described = Vec::new();
        for batch in names.chunks(TYPES_PER_CALL) {
            let answer = self.types.get(&batch.join(" "), instance_type::describe(&self.clients, Some(batch))).await;
            if let Some(types) = self.clients.optional(answer, "the built-in table of instance types is used") {
                described.extend(types);
            }
        }
        described
    }

    pub async fn node_group(&self, cluster: &str, name: &str) -> Result<Arc<Nodegroup>, AwsError> {
        const ACTION: &str = "eks:DescribeNodegroup";
        let fetch = async {
            let answer = self
                .clients
                .look_up(
                    ACTION,
                    self.clients.eks.describe_nodegroup().cluster_name(cluster).nodegroup_name(name).send(),
                )
                .await?;
            answer.nodegroup.map(Arc::new).ok_or_else(|| AwsError::missing(ACTION, name))
        };
        self.node_groups.get(&format!("{cluster} {name}"), fetch).await
    }

    /// Zone ids by zone name. The mapping differs between accounts, so it cannot be built in.
    pub async fn zone_ids(&self) -> BTreeMap<String, String> {
        let fetch = async {
            let answer = self
                .clients
                .look_up("ec2:DescribeAvailabilityZones", self.clients.ec2.describe_availability_zones().send())
                .await?;
            Ok(answer
                .availability_zones()
                .iter()
                .filter_map(|zone| zone.zone_name.clone().zip(zone.zone_id.clone()))
                .collect())
        };
        self.clients
            .optional(self.zone_ids.get("", fetch).await, "zone ids are learned from instances")
            .unwrap_or_default()
    }

    /// Whether an instance refresh is replacing the group's instances.
    pub async fn is_refreshing(&self, group: &str) -> bool {
        const ACTIVE: [&str; 5] = ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];
        let fetch = async {
            // This uses the client that does not retry, because a later inventory asks again anyway.
            let request =
                self.clients.writer.describe_instance_refreshes().auto_scaling_group_name(group).max_records(5);
            let answer = self.clients.look_up("autoscaling:DescribeInstanceRefreshes", request.send()).await?;
            Ok(answer
                .instance_refreshes()
                .iter()
                .filter_map(|refresh| refresh.status())
                .any(|status| ACTIVE.contains(&status.as_str())))
        };
        let consequence = "an instance refresh is noticed only while it adds instances";
        self.clients.optional(self.refreshes.get(group, fetch).await, consequence).unwrap_or(false)
    }
}
