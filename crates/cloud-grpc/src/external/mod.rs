//! Upstream's `externalgrpc` protocol. Requests carry both revisions' fields, and either is read.

mod config;

use crate::link::{CallError, Link};
use crate::messages::{EXTERNAL_SERVICE, external as wire, kubernetes};
use crate::remote::{Protocol, Reported};
use crate::template::strings;
use crate::{Remote, options};
use async_trait::async_trait;
use bellows_cloud::config::ConfigError;
use bellows_model::{GroupOptions, Node, NodeGroup, ProviderInfo, Str, Timestamp};
use prost::Message;

pub struct External(Link);

fn identity(node: &Node) -> wire::Node {
    wire::Node {
        provider_id: node.provider_id.to_string(),
        name: node.name.to_string(),
        labels: strings(&node.labels),
        annotations: strings(&node.annotations),
    }
}

impl External {
    /// From the text of `--cloud-config`. Nothing is connected to yet.
    pub fn provider(config: &str, defaults: GroupOptions, acts: bool) -> Result<Remote<Self>, ConfigError> {
        Ok(Remote::over(Self(config::link(config)?), defaults, acts))
    }

    async fn call<R: Message + Default>(&self, method: &str, request: impl Message) -> Result<R, CallError> {
        self.0.call(&format!("{EXTERNAL_SERVICE}{method}"), request).await
    }
}

#[async_trait]
impl Protocol for External {
    fn link(&self) -> &Link {
        &self.0
    }

    fn states_are_reliable(&self) -> bool {
        true
    }

    async fn list(&self, acts: bool) -> Result<(Vec<NodeGroup>, ProviderInfo), CallError> {
        if acts {
            self.call::<()>("Refresh", ()).await?;
        }
        let groups = self.call::<wire::Groups>("NodeGroups", ()).await?.groups.into_iter().map(|group| {
            let [min_size, max_size] = [group.min_size, group.max_size].map(|size| size.max(0).unsigned_abs());
            NodeGroup { name: group.id.into(), min_size, max_size, ..NodeGroup::default() }
        });
        Ok((groups.collect(), ProviderInfo::default()))
    }

    async fn target_size(&self, group: &str) -> Result<i32, CallError> {
        Ok(self.call::<wire::Size>("NodeGroupTargetSize", wire::AboutGroup { id: group.into() }).await?.target)
    }

    async fn instances(&self, group: &str) -> Result<Vec<Reported>, CallError> {
        let answer: wire::Instances = self.call("NodeGroupNodes", wire::AboutGroup { id: group.into() }).await?;
        let reported = |instance: wire::Instance| {
            let wire::InstanceStatus { state, error } = instance.status.unwrap_or_default();
            let failure =
                error.filter(|it| state != 0 && !it.code.is_empty()).map(|it| format!("{}: {}", it.code, it.message));
            Reported { id: instance.id, may_be_running: !matches!(state, 2 | 3), is_deleting: state == 3, failure }
        };
        Ok(answer.instances.into_iter().map(reported).collect())
    }

    async fn group_of(&self, node: &Node) -> Result<Option<Str>, CallError> {
        let answer: wire::FoundGroup =
            self.call("NodeGroupForNode", wire::AboutNode { node: Some(identity(node)) }).await?;
        Ok(answer.group.map(|group| Str::from(group.id)).filter(|id| !id.is_empty()))
    }

    async fn template(&self, group: &str) -> Result<Option<kubernetes::Node>, CallError> {
        let answer: wire::Template =
            self.call("NodeGroupTemplateNodeInfo", wire::AboutGroup { id: group.into() }).await?;
        Ok(answer.node.filter(|node| *node != kubernetes::Node::default()).or(answer.old_node))
    }

    async fn options(
        &self,
        group: &str,
        defaults: &GroupOptions,
    ) -> Result<Option<kubernetes::GroupOptions>, CallError> {
        let query = wire::OptionsQuery { id: group.into(), defaults: Some(options::defaults_message(defaults, true)) };
        Ok(self.call::<wire::FoundOptions>("NodeGroupGetOptions", query).await?.options)
    }

    async fn hourly_price(&self, node: &Node) -> Result<f64, CallError> {
        let now = Timestamp::now().as_second();
        let [start, end] = [now, now + 3600].map(|seconds| Some(kubernetes::Seconds { seconds, nanos: 0 }));
        let query = wire::PriceQuery { node: Some(identity(node)), old_start: start, old_end: end, start, end };
        Ok(self.call::<wire::Price>("PricingNodePrice", query).await?.amount)
    }

    async fn resize(&self, group: &str, delta: i32) -> Result<(), CallError> {
        let method = if delta > 0 { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
        self.call(method, wire::Resize { delta, id: group.into() }).await
    }

    async fn delete(&self, group: &str, node: &Node) -> Result<(), CallError> {
        let deletion = wire::Deletion { nodes: vec![identity(node)], id: group.into() };
        self.0.call_promptly(&format!("{EXTERNAL_SERVICE}NodeGroupDeleteNodes"), deletion).await
    }
}
