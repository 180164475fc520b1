//! Builds the cloud provider that the flags ask for. Its files are read first, so that a mistake in them shows
//! before any connection is made.

use crate::failure::Failure;
use crate::flags::{Flags, ProviderName};
use actix::Arbiter;
use bellows_actors::{Metrics, Mode, Settings};
use bellows_cloud::{CloudProvider, Overlay, OverlayProvider};
use bellows_cloud_fake::{FakeCloud, OfflineProvider};
use bellows_cloud_grpc::{Bridge, BridgeSettings, External};
use bellows_decode::files::read_text;
use bellows_model::{Snapshot, WorkloadKind};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

pub const NO_PROVIDER: &str =
    "--cloud-provider is needed, since no --snapshot is one that `bellows snapshot` saved with its groups";

enum Backend {
    /// Only its configuration, since the fake cloud needs the cluster's client to be built.
    Fake(bellows_cloud_fake::Config),
    Real(Arc<dyn CloudProvider>),
}

/// A provider whose configuration has been read.
pub struct Cloud {
    backend: Backend,
    /// From `--config`.
    overlay: Overlay,
    pub metrics: Metrics,
}

/// An error from `parse` follows "PATH:", so it must start with its line and column, or else with a space.
pub fn read_file<T, E: Display>(path: &Path, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Failure> {
    parse(&read_text(path).map_err(Failure::input)?)
        .map_err(|error| Failure::Input(format!("{}:{error}", path.display())))
}

/// With `creates_nodes`, the file must also say enough about each group to create its nodes.
pub fn read_fake_config(path: &Path, creates_nodes: bool) -> Result<bellows_cloud_fake::Config, Failure> {
    read_file(path, |text| {
        let config = bellows_cloud_fake::Config::parse(text)?;
        if creates_nodes { config.check_buildable().map(|()| config) } else { Ok(config) }
    })
}

fn required_cloud_config(flags: &Flags) -> Result<&Path, Failure> {
    flags.cloud.cloud_config.as_deref().ok_or_else(|| Failure::input("this --cloud-provider needs --cloud-config"))
}

fn external_grpc_provider(flags: &Flags, settings: &Settings) -> Result<Arc<dyn CloudProvider>, Failure> {
    let acts = settings.mode == Mode::Act;
    let path = required_cloud_config(flags)?;
    Ok(Arc::new(read_file(path, |text| External::provider(text, settings.group_defaults(), acts))?))
}

fn grpc_provider(flags: &Flags, settings: &Settings) -> Result<Arc<dyn CloudProvider>, Failure> {
    let cloud = &flags.cloud;
    let groups: Result<_, _> = cloud.nodes.iter().map(|spec| spec.parse()).collect();
    let bridge_settings = BridgeSettings {
        groups: groups.map_err(Failure::Input)?,
        autoprovisions: cloud.node_autoprovisioning_enabled.is_on(),
        revision: cloud.grpc_revision,
        cores: settings.planning.cores_total.clone(),
        memory: settings.planning.memory_total.clone(),
        defaults: settings.group_defaults(),
        acts: settings.mode == Mode::Act,
    };
    let path = required_cloud_config(flags)?;
    let provider = read_file(path, |text| Bridge::provider(text, bridge_settings))?;
    Ok(Arc::new(provider.with_group_creation(cloud.grpc_create_groups.is_on())))
}

impl Cloud {
    pub async fn new(flags: &Flags, settings: &Settings, metrics: Metrics) -> Result<Self, Failure> {
        let overlay = match &flags.cloud.config {
            Some(path) => read_file(path, Overlay::parse_for_provider)?,
            None => Overlay::default(),
        };
        let backend = match flags.cloud.cloud_provider.ok_or_else(|| Failure::input(NO_PROVIDER))? {
            ProviderName::Fake => {
                let config = read_fake_config(required_cloud_config(flags)?, settings.mode == Mode::Act)?;
                Backend::Fake(if settings.mode == Mode::DryRun { config.without_target_sizes() } else { config })
            }
            ProviderName::Aws => Backend::Real(aws_provider(flags, settings, metrics.clone()).await?),
            ProviderName::Externalgrpc => Backend::Real(external_grpc_provider(flags, settings)?),
            ProviderName::Grpc => Backend::Real(grpc_provider(flags, settings)?),
        };
        Ok(Self { backend, overlay, metrics })
    }

    pub fn workload_kinds(&self) -> &[WorkloadKind] {
        self.overlay.workload_kinds()
    }

    /// What the provider's file says that the cluster's objects contradict.
    pub fn warnings(&self, snapshot: &Snapshot) -> Vec<String> {
        if let Backend::Fake(config) = &self.backend { config.absent_members(snapshot) } else { Vec::new() }
    }

    /// The fake cloud creates its nodes in `cluster`. Without one it is read-only.
    pub fn into_provider(self, cluster: Option<kube::Client>) -> Arc<dyn CloudProvider> {
        let provider: Arc<dyn CloudProvider> = match (self.backend, cluster) {
            (Backend::Real(provider), _) => provider,
            (Backend::Fake(config), None) => Arc::new(OfflineProvider(config)),
            (Backend::Fake(config), Some(client)) => {
                let (provider, controllers) = FakeCloud::new(config, client);
                Arbiter::new().spawn(controllers);
                Arc::new(provider)
            }
        };
        Arc::new(OverlayProvider(provider, self.overlay))
    }
}

#[cfg(feature = "aws")]
async fn aws_provider(flags: &Flags, settings: &Settings, metrics: Metrics) -> Result<Arc<dyn CloudProvider>, Failure> {
    use bellows_cloud_aws::{Aws, Clients, Discovery, Endpoints, InterruptionQueue, load_sdk_config};
    let cloud = &flags.cloud;
    let discovery = Discovery::parse(&cloud.nodes, &cloud.node_group_auto_discovery, cloud.aws_discovery_union.is_on())
        .map_err(Failure::Input)?;
    let endpoints = match &cloud.cloud_config {
        Some(path) => read_file(path, Endpoints::parse)?,
        None => Endpoints::default(),
    };
    let sdk_config = load_sdk_config().await;

    let are_prices_asked_for = cloud.aws_prices.is_some_and(|switch| switch.is_on())
        || settings.planning.expanders.contains(&bellows_plan::Expander::Price);
    let mut looks_up_prices = are_prices_asked_for || cloud.aws_prices.is_none();
    // Whoever points Bellows at endpoints of their own does not expect it to call a public one unasked.
    if looks_up_prices
        && !are_prices_asked_for
        && endpoints.leave_out_pricing(&sdk_config, |name| std::env::var_os(name).is_some())
    {
        tracing::info!(
            "costs are estimated from node sizes, since the endpoint of autoscaling is overridden and that of pricing is not; \
             --aws-prices=true reads prices all the same"
        );
        looks_up_prices = false;
    }
    let settings = bellows_cloud_aws::Settings {
        discovery,
        uses_static_instance_list: cloud.aws_use_static_instance_list.is_on(),
        respects_protection: cloud.aws_respect_scale_in_protection.is_on(),
        looks_up_prices,
    };
    let clients = Clients::new(
        &sdk_config,
        &endpoints,
        Arc::new(move |action, status, took| metrics.observe_aws_call(action, status, took)),
    )
    .map_err(Failure::Input)?;
    let queue =
        cloud.interruption_queue.clone().map(|queue| InterruptionQueue::new(queue, cloud.aws_lifecycle_hook.clone()));
    let aws = Aws::new(clients, settings).with_interruption_queue(queue);
    Ok(Arc::new(if are_prices_asked_for { aws } else { aws.with_unasked_prices() }))
}

#[cfg(not(feature = "aws"))]
async fn aws_provider(_: &Flags, _: &Settings, _: Metrics) -> Result<Arc<dyn CloudProvider>, Failure> {
    Err(Failure::input("--cloud-provider=aws: this binary was built without the feature `aws`"))
}
