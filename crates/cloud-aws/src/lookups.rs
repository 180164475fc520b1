//! The calls behind the catalog. They own their arguments, since they may run in the background.

use crate::clients::{AwsError, Clients};
use crate::launch::{Image, Launch};
use aws_sdk_autoscaling::types::LaunchTemplateSpecification;
use aws_sdk_ec2::types::{ArchitectureType, InstanceRequirementsRequest, VirtualizationType};
use aws_sdk_eks::types::Nodegroup;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::time::Instant;

pub(crate) async fn launch_template(
    clients: Arc<Clients>,
    template: LaunchTemplateSpecification,
    version: String,
) -> Result<Launch, AwsError> {
    let launch = template_version(&clients, &template, &version, false).await?;
    // Resolving an SSM alias for the image needs a further permission, so it is tried only if there is one.
    let Some(alias) = launch.image_id.clone().filter(|id| id.starts_with("resolve:")) else { return Ok(launch) };
    let resolved = template_version(&clients, &template, &version, true).await;
    let resolved = resolved.map_err(|error| AwsError { action: "ssm:GetParameters", ..error });
    let launch = clients.optional(resolved, "an image is judged by the name of its SSM parameter").unwrap_or(launch);
    Ok(Launch { image_alias: Some(alias), ..launch })
}

async fn template_version(
    clients: &Clients,
    template: &LaunchTemplateSpecification,
    version: &str,
    resolves_alias: bool,
) -> Result<Launch, AwsError> {
    const ACTION: &str = "ec2:DescribeLaunchTemplateVersions";
    let resolved_at = version.starts_with('$').then(Instant::now);
    let request = clients.ec2.describe_launch_template_versions().versions(version);
    let request = match template.launch_template_id() {
        Some(id) => request.launch_template_id(id),
        None => request.set_launch_template_name(template.launch_template_name.clone()),
    };
    let answer = clients.look_up(ACTION, request.set_resolve_alias(resolves_alias.then_some(true)).send()).await?;
    let launch = answer.launch_template_versions().first().and_then(Launch::of_template);
    launch
        .map(|launch| Launch { resolved_at, ..launch })
        .ok_or_else(|| AwsError::missing(ACTION, "its launch template"))
}

pub(crate) async fn launch_configuration(clients: Arc<Clients>, name: String) -> Result<Launch, AwsError> {
    const ACTION: &str = "autoscaling:DescribeLaunchConfigurations";
    let request = clients.scaling.describe_launch_configurations().launch_configuration_names(&name);
    let answer = clients.look_up(ACTION, request.send()).await?;
    answer.launch_configurations().first().map(Launch::of_configuration).ok_or_else(|| AwsError::missing(ACTION, &name))
}

pub(crate) async fn image(clients: Arc<Clients>, id: String) -> Result<Image, AwsError> {
    const ACTION: &str = "ec2:DescribeImages";
    let answer = clients.look_up(ACTION, clients.ec2.describe_images().image_ids(&id).send()).await?;
    answer.images().first().map(Image::from_api).ok_or_else(|| AwsError::missing(ACTION, &id))
}

/// The names of the instance types that meet the requirements.
pub(crate) async fn matching_types(
    clients: Arc<Clients>,
    wanted: InstanceRequirementsRequest,
    is_arm: bool,
) -> Result<Vec<String>, AwsError> {
    let arch = if is_arm { ArchitectureType::Arm64 } else { ArchitectureType::X8664 };
    let request = clients.ec2.get_instance_types_from_instance_requirements().instance_requirements(wanted);
    let request = request.architecture_types(arch).virtualization_types(VirtualizationType::Hvm);
    let pages = request.into_paginator().items().send().try_collect();
    let found = clients.look_up("ec2:GetInstanceTypesFromInstanceRequirements", pages).await?;
    Ok(found.into_iter().filter_map(|matched| matched.instance_type).collect())
}

pub(crate) async fn node_group(
    clients: Arc<Clients>,
    cluster: String,
    name: String,
) -> Result<Arc<Nodegroup>, AwsError> {
    const ACTION: &str = "eks:DescribeNodegroup";
    let request = clients.eks.describe_nodegroup().cluster_name(cluster).nodegroup_name(&name);
    let answer = clients.look_up(ACTION, request.send()).await?;
    answer.nodegroup.map(Arc::new).ok_or_else(|| AwsError::missing(ACTION, &name))
}

pub(crate) async fn zone_ids(clients: Arc<Clients>) -> Result<BTreeMap<String, String>, AwsError> {
    let request = clients.ec2.describe_availability_zones();
    let answer = clients.look_up("ec2:DescribeAvailabilityZones", request.send()).await?;
    let zones = answer.availability_zones().iter();
    Ok(zones.filter_map(|zone| zone.zone_name.clone().zip(zone.zone_id.clone())).collect())
}

pub(crate) async fn is_refreshing(clients: Arc<Clients>, group: String) -> Result<bool, AwsError> {
    const ACTIVE: [&str; 5] = ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];
    // This uses the client that does not retry, because a later inventory asks again anyway.
    let request = clients.writer.describe_instance_refreshes().auto_scaling_group_name(group).max_records(5);
    let answer = clients.look_up("autoscaling:DescribeInstanceRefreshes", request.send()).await?;
    let mut statuses = answer.instance_refreshes().iter().filter_map(|refresh| refresh.status());
    Ok(statuses.any(|status| ACTIVE.contains(&status.as_str())))
}
