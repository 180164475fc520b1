//! What a launch template, a launch configuration and an image say about the instance that they start.

use crate::requirements;
use aws_sdk_autoscaling::types::LaunchConfiguration;
use aws_sdk_ec2::types::{InstanceRequirementsRequest, LaunchTemplateVersion, MarketType, PlatformValues};
use base64::Engine;
use std::collections::BTreeMap;

/// The EBS volumes present at boot, by device, with their sizes in GiB where given.
pub(crate) type Mappings = BTreeMap<String, Option<i32>>;

/// A launch template's version, or a launch configuration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    /// It changes whenever the launch template or configuration does.
    pub revision: String,
    pub instance_type: Option<String>,
    pub requirements: Option<InstanceRequirementsRequest>,
    pub image_id: Option<String>,
    pub mappings: Mappings,
    /// Set where CPU options override the instance type's count.
    pub vcpus: Option<u32>,
    pub efa_interfaces: usize,
    pub is_spot: bool,
    pub bootstrap: Bootstrap,
}

/// What user data sets. The text itself is dropped, since it often holds secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bootstrap {
    pub max_pods: Option<u32>,
    /// The instance store disks are joined in a RAID 0 array that holds the kubelet's files.
    pub raids_disks: bool,
}

impl Bootstrap {
    fn read(encoded: Option<&str>) -> Self {
        let bytes = base64::prelude::BASE64_STANDARD.decode(encoded.unwrap_or_default()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let number_after = |rest: &str| {
            let rest = rest.trim_start_matches(['"', '\'', ' ', '=', ':']);
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let settings =
            lines().flat_map(|line| ["max-pods", "maxPods"].into_iter().flat_map(|key| line.split(key).skip(1)));
        Self {
            max_pods: settings.filter_map(number_after).last(),
            raids_disks: lines()
                .any(|line| ["--local-disks raid0", "strategy: RAID0"].iter().any(|setting| line.contains(setting))),
        }
    }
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
    pub root_device: Option<String>,
    pub mappings: Mappings,
}

impl Image {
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
            root_device: image.root_device_name.clone(),
            mappings: ebs.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn max_pods_is_found_in_each_dialect_of_user_data() {
        for (text, expected) in [
            ("/etc/eks/bootstrap.sh c --use-max-pods false --kubelet-extra-args '--max-pods=110'", Some(110)),
            ("spec:\n  kubelet:\n    config:\n      maxPods: 58\n", Some(58)),
            ("[settings.kubernetes]\n\"max-pods\" = 35\n", Some(35)),
            ("# --max-pods=1\n--max-pods=$PODS", None),
        ] {
            assert_eq!(
                Bootstrap::read(Some(&base64::prelude::BASE64_STANDARD.encode(text))).max_pods,
                expected,
                "{text}"
            );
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
