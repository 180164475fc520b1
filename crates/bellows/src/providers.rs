//! Makes the provider that the flags ask for. Its files are read before anything is connected to.

use crate::failure::Failure;
use crate::flags::{Flags, ProviderName};
use actix::Arbiter;
use bellows_actors::{Metrics, Mode, Settings};
use bellows_cloud::{CloudProvider, Overlay, OverlayProvider};
use bellows_cloud_fake::{FakeCloud, PaperCloud};
use bellows_cloud_grpc::{Bridge, BridgeSettings, External};
use bellows_decode::files::read_text;
use bellows_model::Snapshot;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

pub const NO_PROVIDER: &str =
    "--cloud-provider is needed, since no --snapshot is one that `bellows snapshot` saved with its groups";

enum Source {
    Fake(bellows_cloud_fake::Config),
    Real(Arc<dyn CloudProvider>),
}

pub struct Cloud {
    source: Source,
    overlay: Overlay,
    pub metrics: Metrics,
}

/// `parse` gives errors that start with their place, or with a space.
pub fn read_file<T, E: Display>(path: &Path, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Failure> {
    parse(&read_text(path).map_err(Failure::input)?)
        .map_err(|error| Failure::Input(format!("{}:{error}", path.display())))
}

pub fn read_fake(path: &Path, builds: bool) -> Result<bellows_cloud_fake::Config, Failure> {
    read_file(path, |text| {
        let config = bellows_cloud_fake::Config::parse(text)?;
        if builds { config.check_buildable().map(|()| config) } else { Ok(config) }
    })
}

impl Cloud {
    pub async fn new(flags: &Flags, settings: &Settings, metrics: Metrics) -> Result<Self, Failure> {
        let (cloud, acts) = (&flags.cloud, settings.mode == Mode::Act);
        let file = || {
            cloud.cloud_config.as_deref().ok_or_else(|| Failure::input("this --cloud-provider needs --cloud-config"))
        };
        let overlay =
            cloud.config.as_deref().map(|path| read_file(path, Overlay::parse)).transpose()?.unwrap_or_default();
        let source = match cloud.cloud_provider.ok_or_else(|| Failure::input(NO_PROVIDER))? {
            ProviderName::Fake => Source::Fake(read_fake(file()?, acts)?),
            ProviderName::Aws => Source::Real(aws(flags, settings, metrics.clone()).await?),
            ProviderName::Externalgrpc => Source::Real(Arc::new(read_file(file()?, |text| {
                External::provider(text, settings.group_defaults(), acts)
            })?)),
            ProviderName::Grpc => {
                let settings = BridgeSettings {
                    groups: cloud
                        .nodes
                        .iter()
                        .map(|spec| spec.parse())
                        .collect::<Result<_, _>>()
                        .map_err(Failure::Input)?,
                    autoprovisions: cloud.node_autoprovisioning_enabled.0,
                    revision: cloud.grpc_revision,
                    cores: settings.planning.cores_total.clone(),
                    memory: settings.planning.memory_total.clone(),
                    defaults: settings.group_defaults(),
                    acts,
                };
                Source::Real(Arc::new(read_file(file()?, |text| Bridge::provider(text, settings))?))
            }
        };
        Ok(Self { source, overlay, metrics })
    }

    pub fn warnings(&self, snapshot: &Snapshot) -> Vec<String> {
        if let Source::Fake(config) = &self.source { config.absent_members(snapshot) } else { Vec::new() }
    }

    /// The fake cloud makes its nodes in `cluster`. Without one it only answers questions.
    pub fn provider(self, cluster: Option<kube::Client>) -> Arc<dyn CloudProvider> {
        let provider: Arc<dyn CloudProvider> = match (self.source, cluster) {
            (Source::Real(provider), _) => provider,
            (Source::Fake(config), None) => Arc::new(PaperCloud(config)),
            (Source::Fake(config), Some(client)) => {
                let (provider, machines) = FakeCloud::new(config, client);
                Arbiter::new().spawn(machines);
                Arc::new(provider)
            }
        };
        Arc::new(OverlayProvider(provider, self.overlay))
    }
}

#[cfg(feature = "aws")]
async fn aws(flags: &Flags, settings: &Settings, metrics: Metrics) -> Result<Arc<dyn CloudProvider>, Failure> {
    use bellows_cloud_aws::{Aws, Clients, Discovery, Endpoints, load_sdk_config};
    let cloud = &flags.cloud;
    let settings = bellows_cloud_aws::Settings {
        discovery: Discovery::parse(&cloud.nodes, &cloud.node_group_auto_discovery, cloud.aws_discovery_union.0)
            .map_err(Failure::Input)?,
        uses_static_instance_list: cloud.aws_use_static_instance_list.0,
        respects_protection: cloud.aws_respect_scale_in_protection.0,
        looks_up_prices: cloud.aws_prices.0 || settings.planning.expanders.contains(&bellows_plan::Expander::Price),
    };
    let endpoints =
        cloud.cloud_config.as_deref().map(|path| read_file(path, Endpoints::parse)).transpose()?.unwrap_or_default();
    let clients = Clients::new(
        &load_sdk_config().await,
        &endpoints,
        Arc::new(move |action, status, took| metrics.observe_aws_call(action, status, took)),
    )
    .map_err(Failure::Input)?;
    Ok(Arc::new(Aws::new(clients, settings)))
}

#[cfg(not(feature = "aws"))]
async fn aws(_: &Flags, _: &Settings, _: Metrics) -> Result<Arc<dyn CloudProvider>, Failure> {
    Err(Failure::input("--cloud-provider=aws: this binary was built without the feature `aws`"))
}
