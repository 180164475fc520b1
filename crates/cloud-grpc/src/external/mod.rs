//! Upstream's `externalgrpc` protocol. Requests carry the fields of both its revisions, and either is read.

mod config;

use crate::call_error::CallResult;
use crate::connection::{Connection, Queue, Turn};
use crate::messages::{EXTERNAL_SERVICE, external as wire, kubernetes};
use crate::protocol::{InstanceError, ListedInstance, ListedState, Protocol, refresh_warning, unsigned};
use crate::template::string_map;
use crate::{GrpcProvider, options};
use async_trait::async_trait;
use bellows_cloud::config::ConfigError;
use bellows_model::{GroupOptions, Inventory, Node, NodeGroup, Str, Timestamp};
use prost::Message;

const STATE_UNSPECIFIED: i32 = 0;
const STATE_CREATING: i32 = 2;
const STATE_DELETING: i32 = 3;

pub struct External {
    connection: Connection,
}

impl External {
    /// `config` is the text of `--cloud-config`, and `may_write` is false for a dry run. It does not connect yet.
    pub fn provider(config: &str, defaults: GroupOptions, may_write: bool) -> Result<GrpcProvider<Self>, ConfigError> {
        Ok(GrpcProvider::new(Self { connection: config::connection(config)? }, defaults, may_write))
    }

    /// Makes one call in a turn of its own.
    async fn read<R: Message + Default>(&self, method: &str, request: impl Message) -> CallResult<R> {
        self.connection.turn(Queue::Read).await.call(&path(method), request).await
    }
}

fn path(method: &str) -> String {
    format!("{EXTERNAL_SERVICE}{method}")
}

fn about(group: &str) -> wire::AboutGroup {
    wire::AboutGroup { id: group.into() }
}

fn wire_node(node: &Node) -> wire::Node {
    wire::Node {
        provider_id: node.provider_id.to_string(),
        name: node.name.to_string(),
        labels: string_map(&node.labels),
        annotations: string_map(&node.annotations),
    }
}

fn listed_instance(instance: wire::Instance) -> ListedInstance {
    let status = instance.status.unwrap_or_default();
    let state = match status.state {
        STATE_CREATING => ListedState::Creating,
        STATE_DELETING => ListedState::Deleting,
        _ => ListedState::MayBeRunning,
    };
    let error = match status.error {
        // Upstream ignores the error of an instance that has no state.
        Some(error) if status.state != STATE_UNSPECIFIED => {
            InstanceError::from_wire(error.class, &error.code, &error.message)
        }
        _ => None,
    };
    ListedInstance { id: instance.id, state, error }
}

#[async_trait]
impl Protocol for External {
    fn connection(&self) -> &Connection {
        &self.connection
    }

    fn states_are_reliable(&self) -> bool {
        true
    }

    fn launches_within_the_call(&self) -> bool {
        false
    }

    async fn list_groups(&self, may_write: bool) -> CallResult<Inventory> {
        let mut inventory = Inventory::from(Vec::new());
        if may_write {
            inventory.terms.warnings.extend(refresh_warning(self.read::<()>("Refresh", ()).await)?);
        }
        for group in self.read::<wire::Groups>("NodeGroups", ()).await?.groups {
            inventory.groups.push(NodeGroup {
                name: group.id.into(),
                min_size: unsigned(group.min_size),
                max_size: unsigned(group.max_size),
                ..NodeGroup::default()
            });
        }
        Ok(inventory)
    }

    async fn target_size(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<i32> {
        let answer: wire::Size = turn.call(&path("NodeGroupTargetSize"), about(group)).await?;
        Ok(answer.target)
    }

    async fn instances(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<Vec<ListedInstance>> {
        let answer: wire::Instances = turn.call(&path("NodeGroupNodes"), about(group)).await?;
        Ok(answer.instances.into_iter().map(listed_instance).collect())
    }

    async fn group_of(&self, node: &Node) -> CallResult<Option<Str>> {
        let request = wire::AboutNode { node: Some(wire_node(node)) };
        let answer: wire::FoundGroup = self.read("NodeGroupForNode", request).await?;
        Ok(answer.group.map(|group| Str::from(group.id)).filter(|id| !id.is_empty()))
    }

    async fn template(&self, group: &str) -> CallResult<Option<kubernetes::Node>> {
        let answer: wire::Template = self.read("NodeGroupTemplateNodeInfo", about(group)).await?;
        Ok(answer.node.filter(|node| *node != kubernetes::Node::default()).or(answer.old_node))
    }

    async fn options(&self, group: &str, defaults: &GroupOptions) -> CallResult<Option<kubernetes::GroupOptions>> {
        let request = wire::OptionsQuery { id: group.into(), defaults: Some(options::in_both_revisions(defaults)) };
        let answer: wire::FoundOptions = self.read("NodeGroupGetOptions", request).await?;
        Ok(answer.options)
    }

    async fn hourly_price(&self, node: &Node) -> CallResult<f64> {
        let now = Timestamp::now().as_second();
        let start = Some(kubernetes::Seconds { seconds: now, nanos: 0 });
        let end = Some(kubernetes::Seconds { seconds: now + 3600, nanos: 0 });
        let request = wire::PriceQuery { node: Some(wire_node(node)), old_start: start, old_end: end, start, end };
        let answer: wire::Price = self.read("PricingNodePrice", request).await?;
        Ok(answer.amount)
    }

    async fn resize(&self, turn: &mut Turn<'_>, group: &str, delta: i32) -> CallResult<()> {
        let method = if delta > 0 { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
        turn.call(&path(method), wire::Resize { delta, id: group.into() }).await
    }

    async fn delete_node(&self, turn: &mut Turn<'_>, group: &str, node: &Node) -> CallResult<()> {
        let request = wire::Deletion { nodes: vec![wire_node(node)], id: group.into() };
        turn.call(&path("NodeGroupDeleteNodes"), request).await
    }
}
