//! What a launch template, a launch configuration and an image say about the instance that they start.

use crate::requirements;
use crate::user_data::Bootstrap;
use aws_sdk_autoscaling::types::LaunchConfiguration;
use aws_sdk_ec2::types::{InstanceRequirementsRequest, LaunchTemplateVersion, MarketType, PlatformValues};
use std::collections::BTreeMap;
use tokio::time::Instant;

/// The EBS volumes present at boot, by device, with their sizes in GiB where given.
pub(crate) type Mappings = BTreeMap<String, Option<i32>>;

/// A launch template's version, or a launch configuration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    /// It changes whenever the launch template or configuration does.
    pub revision: String,
    /// When `$Latest` or `$Default` was resolved to that revision. `None` where the group names it itself.
    pub resolved_at: Option<Instant>,
    pub instance_type: Option<String>,
    pub requirements: Option<InstanceRequirementsRequest>,
    pub image_id: Option<String>,
    /// The SSM parameter that names the image, as `resolve:ssm:PATH`.
    pub image_alias: Option<String>,
    pub mappings: Mappings,
    /// Set where CPU options override the instance type's count.
    pub vcpus: Option<u32>,
    pub efa_interfaces: usize,
    pub is_spot: bool,
    pub bootstrap: Bootstrap,
}

impl Launch {
    pub fn of_template(version: &LaunchTemplateVersion) -> Option<Self> {
        let data = version.launch_template_data()?;
        let ebs = data
            .block_device_mappings()
            .iter()
            .filter_map(|mapping| Some((mapping.device_name.clone()?, mapping.ebs()?.volume_size)));
        let threads =
            data.cpu_options().and_then(|cpu| cpu.core_count?.checked_mul(cpu.threads_per_core?)?.try_into().ok());
        Some(Self {
            revision: format!(
                "{}:{}",
                version.launch_template_id().unwrap_or_default(),
                version.version_number.unwrap_or(0)
            ),
            instance_type: data.instance_type().map(|instance_type| instance_type.as_str().into()),
            requirements: data.instance_requirements().map(requirements::of_launch_template),
            image_id: data.image_id.clone(),
            resolved_at: None,
            image_alias: None,
            mappings: ebs.collect(),
            vcpus: threads,
            efa_interfaces: data
                .network_interfaces()
                .iter()
                .filter(|interface| interface.interface_type().is_some_and(|kind| kind.starts_with("efa")))
                .count(),
            is_spot: data.instance_market_options().is_some_and(|market| market.market_type == Some(MarketType::Spot)),
            bootstrap: Bootstrap::read(data.user_data()),
        })
    }

    pub fn of_configuration(config: &LaunchConfiguration) -> Self {
        let ebs = config
            .block_device_mappings()
            .iter()
            .filter_map(|mapping| Some((mapping.device_name.clone()?, mapping.ebs()?.volume_size)));
        Self {
            revision: config.launch_configuration_name.clone().unwrap_or_default(),
            instance_type: config.instance_type.clone(),
            image_id: config.image_id.clone(),
            mappings: ebs.collect(),
            is_spot: config.spot_price().is_some_and(|price| !price.is_empty()),
            bootstrap: Bootstrap::read(config.user_data()),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum System {
    #[default]
    Linux,
    Bottlerocket,
    /// With its build number, if the image's name gives its release.
    Windows(Option<&'static str>),
}

impl System {
    /// From an image's name or a managed group's AMI type.
    pub fn named(name: &str, is_windows: bool) -> Self {
        let name = name.to_ascii_lowercase();
        let builds = [("2019", "10.0.17763"), ("2022", "10.0.20348"), ("2025", "10.0.26100")];
        if is_windows || name.starts_with("windows") {
            // The release comes before the date that an image's name ends in.
            let found = builds.into_iter().filter_map(|(year, build)| Some((name.find(year)?, build)));
            Self::Windows(found.min().map(|(_, build)| build))
        } else if name.contains("bottlerocket") {
            Self::Bottlerocket
        } else {
            Self::Linux
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Image {
    pub is_arm: bool,
    pub system: System,
    /// Whether its name is that of an image made for EKS. `None` if its name is unknown.
    pub is_from_eks: Option<bool>,
    pub root_device: Option<String>,
    pub mappings: Mappings,
}

fn is_eks_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "eks" || word == "bottlerocket")
}

impl Image {
    /// What the path of an SSM parameter tells, as in `/aws/service/bottlerocket/aws-k8s-1.33/arm64/latest/image_id`.
    pub fn from_alias(alias: &str) -> Self {
        Self {
            is_arm: alias.contains("arm64"),
            system: System::named(alias, alias.to_ascii_lowercase().contains("windows")),
            // A parameter of the user's own may have any name.
            is_from_eks: alias.contains("/aws/service/").then(|| is_eks_name(alias)),
            ..Self::default()
        }
    }

    pub fn arch(&self) -> &'static str {
        if self.is_arm { "arm64" } else { "amd64" }
    }

    pub fn from_api(image: &aws_sdk_ec2::types::Image) -> Self {
        let ebs = image
            .block_device_mappings()
            .iter()
            .filter_map(|mapping| Some((mapping.device_name.clone()?, mapping.ebs()?.volume_size)));
        let is_windows = image
            .platform()
            .is_some_and(|platform| platform.as_str().eq_ignore_ascii_case(PlatformValues::Windows.as_str()));
        Self {
            is_arm: image.architecture().is_some_and(|architecture| architecture.as_str().starts_with("arm64")),
            system: System::named(image.name().unwrap_or_default(), is_windows),
            is_from_eks: image.name().map(is_eks_name),
            root_device: image.root_device_name.clone(),
            mappings: ebs.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_an_ssm_parameter_tells_the_image() {
        for (path, system, is_arm, is_from_eks) in [
            ("/aws/service/bottlerocket/aws-k8s-1.33/arm64/latest/image_id", System::Bottlerocket, true, Some(true)),
            ("/aws/service/eks/optimized-ami/1.33/amazon-linux-2023/x86_64", System::Linux, false, Some(true)),
            ("/aws/service/canonical/ubuntu/server/24.04/stable/current/arm64", System::Linux, true, Some(false)),
            (
                "/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.33/image_id",
                System::Windows(Some("10.0.20348")),
                false,
                Some(true),
            ),
            ("/golden-image", System::Linux, false, None),
        ] {
            let image = Image::from_alias(&format!("resolve:ssm:{path}"));
            assert_eq!((image.system, image.is_arm, image.is_from_eks), (system, is_arm, is_from_eks), "{path}");
        }
    }

    #[test]
    fn the_windows_release_is_not_mistaken_for_the_images_date() {
        assert_eq!(
            System::named("Windows_Server-2022-English-Core-EKS_Optimized-1.33-2025.06.13", true),
            System::Windows(Some("10.0.20348"))
        );
        assert_eq!(System::named("WINDOWS_CORE_2019_x86_64", false), System::Windows(Some("10.0.17763")));
    }
}
