//! Looks up and caches what an Auto Scaling group refers to: launch templates, images, instance types and zones.

use crate::clients::{AwsError, Clients, Fault};
use crate::instance_type::{self, InstanceType};
use crate::launch::{Image, Launch, System};
use crate::template::Variant;
use crate::ttl_cache::TtlCache;
use crate::{lookups, requirements};
use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateSpecification};
use aws_sdk_ec2::types::InstanceRequirementsRequest;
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
            if entry.image_id.is_some() {
                launch.image_id = entry.image_id.clone();
                launch.image_alias = entry.image_id.clone().filter(|id| id.starts_with("resolve:"));
            }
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
            let mut image = self.image(&launch).await;
            if let Some(ami_type) = ami_type {
                image.system = System::named(ami_type, false);
                image.is_arm = ami_type.contains("ARM_64");
                image.is_from_eks = Some(true);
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
                cache
                    .get(&key, || lookups::launch_template(self.clients.clone(), template.clone(), version.into()))
                    .await
            }
            (None, Some(name)) => {
                self.fixed_launches.get(name, || lookups::launch_configuration(self.clients.clone(), name.into())).await
            }
            (None, None) => Ok(Launch::default()),
        };
        match found {
            Err(error) if error.fault != Fault::Denied => Err(error.to_string()),
            found => {
                Ok(self.clients.optional(found, "templates use only the group itself and its tags").unwrap_or_default())
            }
        }
    }

    async fn image(&self, launch: &Launch) -> Image {
        let by_alias = || launch.image_alias.as_deref().map(Image::from_alias).unwrap_or_default();
        let Some(id) = launch.image_id.as_deref().filter(|id| id.starts_with("ami-")) else { return by_alias() };
        let image = self.images.get(id, || lookups::image(self.clients.clone(), id.into())).await;
        self.clients.optional(image, "the image is taken to be EKS's Amazon Linux").unwrap_or_else(by_alias)
    }

    async fn matching(&self, wanted: &InstanceRequirementsRequest, image: &Image) -> Result<Vec<InstanceType>, String> {
        let label = image.arch();
        let fetch = || lookups::matching_types(self.clients.clone(), wanted.clone(), image.is_arm);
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
            let fetch = || {
                let (clients, batch) = (self.clients.clone(), batch.to_vec());
                async move { instance_type::describe(&clients, Some(&batch)).await }
            };
            let answer = self.types.get(&batch.join(" "), fetch).await;
            if let Some(types) = self.clients.optional(answer, "the built-in table of instance types is used") {
                described.extend(types);
            }
        }
        described
    }

    pub async fn node_group(&self, cluster: &str, name: &str) -> Result<Arc<Nodegroup>, AwsError> {
        let fetch = || lookups::node_group(self.clients.clone(), cluster.into(), name.into());
        self.node_groups.get(&format!("{cluster} {name}"), fetch).await
    }

    /// Zone ids by zone name. The mapping differs between accounts, so it cannot be built in.
    pub async fn zone_ids(&self) -> BTreeMap<String, String> {
        let fetch = || lookups::zone_ids(self.clients.clone());
        self.clients
            .optional(self.zone_ids.get("", fetch).await, "zone ids are learned from instances")
            .unwrap_or_default()
    }

    /// Whether an instance refresh is replacing the group's instances.
    pub async fn is_refreshing(&self, group: &str) -> bool {
        let fetch = || lookups::is_refreshing(self.clients.clone(), group.into());
        let consequence = "an instance refresh is noticed only while it adds instances";
        self.clients.optional(self.refreshes.get(group, fetch).await, consequence).unwrap_or(false)
    }
}
