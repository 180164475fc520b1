//! The flags that choose the cloud provider and its node groups.

use super::values::Switch;
use clap::builder::NonEmptyStringValueParser;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProviderName {
    Aws,
    Grpc,
    Externalgrpc,
    Fake,
}

#[derive(Debug, clap::Args)]
pub struct CloudFlags {
    /// The cloud provider. A saved snapshot needs none
    #[arg(long, value_name = "NAME", required_unless_present = "snapshot")]
    pub cloud_provider: Option<ProviderName>,

    /// The provider's configuration file
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<PathBuf>,

    /// Bellows' own file of removal budgets, of templates and prices that override the provider's, and of kinds and groups for a what-if
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// A node group: MIN:MAX:NAME for aws, MIN:MAX:INCLUDE_EXISTING/NAME|label=value;... for grpc (repeatable)
    #[arg(long, value_name = "SPEC")]
    pub nodes: Vec<String>,

    /// Find Auto Scaling groups by their tags: asg:tag=KEY,KEY=VALUE (repeatable)
    #[arg(long, value_name = "RULE")]
    pub node_group_auto_discovery: Vec<String>,

    /// Take the groups that match any discovery rule, not only those that match all
    #[arg(long, default_value = "false")]
    pub aws_discovery_union: Switch,

    /// Take instance types from the built-in table alone
    #[arg(long, default_value = "false")]
    pub aws_use_static_instance_list: Switch,

    /// Keep instances that are protected from scale-in
    #[arg(long, default_value = "false")]
    pub aws_respect_scale_in_protection: Switch,

    /// With true, AWS prices also break ties and order removals. With false, only the price expander reads them [default: read for reports and --consolidate]
    #[arg(long)]
    pub aws_prices: Option<Switch>,

    /// The SQS queue, by name or URL, that gets this cluster's Spot warnings and other notices about instances
    #[arg(long, value_name = "QUEUE", value_parser = NonEmptyStringValueParser::new())]
    pub interruption_queue: Option<String>,
    /// The lifecycle hook for which Bellows drains a terminating instance's node, and which it then completes
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub aws_lifecycle_hook: Option<String>,
    /// Create the groups of --nodes, and further groups for pods that fit none (for grpc, with --grpc-create-groups)
    #[arg(long, default_value = "false")]
    pub node_autoprovisioning_enabled: Switch,

    /// The most groups that are created for such pods
    #[arg(long, value_name = "N", default_value_t = 15)]
    pub max_autoprovisioned_node_group_count: u32,

    /// Let --node-autoprovisioning-enabled create groups beyond --nodes on a grpc provider. It crashes the vSphere server
    #[arg(long, default_value = "false")]
    pub grpc_create_groups: Switch,

    /// The revision of the grpc protocol [default: ask the provider]
    #[arg(long, value_name = "a|b")]
    pub grpc_revision: Option<bellows_cloud_grpc::Revision>,
}

impl CloudFlags {
    /// `None` if Bellows may not create groups.
    pub fn max_autoprovisioned_groups(&self) -> Option<u32> {
        self.node_autoprovisioning_enabled.is_on().then_some(self.max_autoprovisioned_node_group_count)
    }

    /// `handles_interruptions` is the value of that flag, if it was given.
    pub fn validate(&self, handles_interruptions: Option<bool>) -> Result<(), &'static str> {
        if self.interruption_queue.is_some() {
            return Ok(());
        }
        if self.aws_lifecycle_hook.is_some() {
            return Err("--aws-lifecycle-hook needs --interruption-queue");
        }
        if handles_interruptions == Some(true) && self.cloud_provider == Some(ProviderName::Aws) {
            return Err("--handle-interruptions needs --interruption-queue with --cloud-provider=aws");
        }
        Ok(())
    }

    pub fn log_notes(&self) {
        use ProviderName::{Aws, Fake, Grpc};
        if !self.nodes.is_empty() {
            self.warn_unless_provider_is(&[Aws, Grpc], "--nodes");
        }
        if !self.node_group_auto_discovery.is_empty() {
            self.warn_unless_provider_is(&[Aws], "--node-group-auto-discovery");
        }
        if self.interruption_queue.is_some() {
            self.warn_unless_provider_is(&[Aws], "--interruption-queue");
        }
        if self.node_autoprovisioning_enabled.is_on() {
            self.warn_unless_provider_is(&[Grpc, Fake], "--node-autoprovisioning-enabled");
        }
        if self.grpc_create_groups.is_on() {
            self.warn_unless_provider_is(&[Grpc], "--grpc-create-groups");
            if !self.node_autoprovisioning_enabled.is_on() {
                tracing::warn!("--grpc-create-groups has no effect without --node-autoprovisioning-enabled");
            }
        } else if self.node_autoprovisioning_enabled.is_on() && self.cloud_provider == Some(Grpc) {
            tracing::info!("only the groups of --nodes are created; further groups need --grpc-create-groups");
        }
        if self.grpc_revision.is_some() {
            self.warn_unless_provider_is(&[Grpc], "--grpc-revision");
        }
    }

    fn warn_unless_provider_is(&self, providers: &[ProviderName], flag: &str) {
        if !self.cloud_provider.is_some_and(|provider| providers.contains(&provider)) {
            tracing::warn!("{flag} has no effect with this --cloud-provider");
        }
    }
}
