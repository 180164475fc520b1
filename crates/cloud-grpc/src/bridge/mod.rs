//! The protocol of `--cloud-provider=grpc`, called the bridge here.
//!
//! `Cleanup` is never sent, because its servers answer it by deleting their instances.

mod config;
mod groups;
mod session;

pub use config::{BridgeSettings, DeclaredGroup, Revision};

use crate::call_error::{CallError, CallResult, Fault};
use crate::connection::{Connection, Queue, Turn};
use crate::messages::{BRIDGE_PACKAGE, bridge as wire, kubernetes};
use crate::protocol::{InstanceError, ListedInstance, ListedState, Protocol, signed};
use crate::template::{self, identity_json, string_map};
use crate::{GrpcProvider, options};
use async_trait::async_trait;
use bellows_cloud::config::ConfigError;
use bellows_model::{CloudErrorKind, GroupOptions, Inventory, Labels, Node, NodeGroupSpec, Str, Timestamp, keys};
use groups::LimitsCache;
use prost::Message;
use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tokio::time::Instant;

const PROVIDER_SERVICE: &str = "CloudProviderService";
const GROUP_SERVICE: &str = "NodeGroupService";
const PRICING_SERVICE: &str = "PricingModelService";

/// Servers number instance states in three different ways. They agree only that 0 is not created yet, and that 3 is
/// not running: deleted on some, and stopped on others.
const STATE_NOT_CREATED: i32 = 0;
const STATE_DELETED_OR_STOPPED: i32 = 3;

#[derive(Default)]
struct State {
    /// When `Connect` last succeeded. `None` before that, and after an outage, since the server may have restarted.
    connected_at: Option<Instant>,
    limits: LimitsCache,
    /// The labels of the groups that this process created. Not every server returns them.
    created_groups: HashMap<Str, Labels>,
    /// Groups from `--nodes` that the server lacks. A dry run shows them as empty, because a real run would create them.
    dry_run_groups: HashSet<Str>,
}

pub struct Bridge {
    file: config::File,
    settings: BridgeSettings,
    /// Whether plans are offered the server's machine types, from which they propose groups beyond `--nodes`.
    offers_machine_types: bool,
    /// Never locked across a call.
    state: Mutex<State>,
}

/// An answer. Most can carry a failure even though the call's status is OK.
trait Reply: Message + Default {
    fn failure(&self) -> Option<&wire::Failure> {
        None
    }
}

macro_rules! fallible_replies {
    ($($reply:ident)*) => {$(
        impl Reply for wire::$reply {
            fn failure(&self) -> Option<&wire::Failure> {
                self.failure.as_ref()
            }
        }
    )*};
}

fallible_replies!(Done YesOrNo Named Size FoundLimits FoundMachineTypes FoundInstances FoundTemplate FoundOptions Price);
impl Reply for wire::Groups {}
impl Reply for wire::Bound {}
impl Reply for wire::Existence {}
impl Reply for () {}

impl Bridge {
    /// `config` is the text of `--cloud-config`. It does not connect yet.
    pub fn provider(config: &str, settings: BridgeSettings) -> Result<GrpcProvider<Self>, ConfigError> {
        let defaults = settings.defaults;
        let may_write = settings.acts;
        let bridge =
            Self { file: config::File::parse(config)?, settings, offers_machine_types: false, state: Mutex::default() };
        Ok(GrpcProvider::new(bridge, defaults, may_write))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn secret(&self) -> String {
        self.file.secret.clone()
    }

    fn query(&self) -> wire::Query {
        wire::Query { secret: self.secret() }
    }

    fn about(&self, group: &str) -> wire::AboutGroup {
        wire::AboutGroup { secret: self.secret(), id: group.into() }
    }

    /// Makes one call in a turn of its own.
    async fn read<R: Reply>(&self, service: &str, method: &str, request: impl Message) -> CallResult<R> {
        self.call(&mut self.connection().turn(Queue::Read).await, service, method, request).await
    }

    async fn call<R: Reply>(
        &self,
        turn: &mut Turn<'_>,
        service: &str,
        method: &str,
        request: impl Message,
    ) -> CallResult<R> {
        let reply: R = match turn.call(&format!("{BRIDGE_PACKAGE}{service}/{method}"), request).await {
            Ok(reply) => reply,
            Err(error) => {
                if error.is_outage() {
                    self.state().connected_at = None;
                }
                return Err(explain_wrong_secret(error));
            }
        };
        match reply.failure() {
            Some(failure) => Err(self.connection().error(Fault::Refused, method, &failure.reason)),
            None => Ok(reply),
        }
    }

    fn declared_group(&self, name: &str) -> Option<&DeclaredGroup> {
        self.settings.groups.iter().find(|group| group.name == name)
    }

    fn is_dry_run_group(&self, group: &str) -> bool {
        self.state().dry_run_groups.contains(group)
    }
}

impl GrpcProvider<Bridge> {
    /// Lets Bellows create groups for pods that fit none, if [`BridgeSettings::autoprovisions`] is set too.
    ///
    /// It is off by default, because the vSphere server crashes when such a group is scaled up.
    pub fn with_group_creation(mut self, is_allowed: bool) -> Self {
        self.protocol.offers_machine_types = is_allowed;
        self
    }
}

/// Servers report a wrong secret with the code UNKNOWN, so only their text identifies it.
fn explain_wrong_secret(mut error: CallError) -> CallError {
    if error.message.contains("doesn't match with target server") {
        error.message = "the provider rejects the secret in --cloud-config; it must equal the provider's own".into();
        error.kind = CloudErrorKind::Denied;
    }
    error
}

fn listed_instance(instance: wire::Instance) -> ListedInstance {
    let status = instance.status.unwrap_or_default();
    let state = match status.state {
        STATE_NOT_CREATED => ListedState::Creating,
        STATE_DELETED_OR_STOPPED => ListedState::Deleting,
        _ => ListedState::MayBeRunning,
    };
    let error = status.error.and_then(|error| InstanceError::from_wire(error.class, &error.code, &error.message));
    ListedInstance { id: instance.id, state, error }
}

#[async_trait]
impl Protocol for Bridge {
    fn connection(&self) -> &Connection {
        &self.file.connection
    }

    fn states_are_reliable(&self) -> bool {
        false
    }

    fn launches_within_the_call(&self) -> bool {
        true
    }

    async fn list_groups(&self, may_write: bool) -> CallResult<Inventory> {
        self.read_groups(may_write).await
    }

    async fn target_size(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<i32> {
        if self.is_dry_run_group(group) {
            return Ok(0);
        }
        let answer: wire::Size = self.call(turn, GROUP_SERVICE, "TargetSize", self.about(group)).await?;
        Ok(answer.target)
    }

    async fn instances(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<Vec<ListedInstance>> {
        if self.is_dry_run_group(group) {
            return Ok(Vec::new());
        }
        let answer: wire::FoundInstances = self.call(turn, GROUP_SERVICE, "Nodes", self.about(group)).await?;
        Ok(answer.list.unwrap_or_default().items.into_iter().map(listed_instance).collect())
    }

    async fn group_of(&self, node: &Node) -> CallResult<Option<Str>> {
        let request = wire::AboutNode { secret: self.secret(), node: identity_json(node) };
        let answer: wire::Named = self.read(PROVIDER_SERVICE, "NodeGroupForNode", request).await?;
        Ok(answer.name.map(|name| Str::from(name.id)).filter(|id| !id.is_empty()))
    }

    async fn template(&self, group: &str) -> CallResult<Option<kubernetes::Node>> {
        let answer: wire::FoundTemplate = self.read(GROUP_SERVICE, "TemplateNodeInfo", self.about(group)).await?;
        let json = answer.info.unwrap_or_default().node;
        if json.is_empty() {
            return Ok(None);
        }
        match template::from_json(&json) {
            Ok(node) => Ok(Some(node)),
            Err(cause) => Err(self.connection().error(Fault::ServerError, "TemplateNodeInfo", &cause)),
        }
    }

    async fn options(&self, group: &str, defaults: &GroupOptions) -> CallResult<Option<kubernetes::GroupOptions>> {
        let defaults = Some(options::in_old_revision(defaults));
        let request = wire::OptionsQuery { secret: self.secret(), id: group.into(), defaults };
        let answer: wire::FoundOptions = self.read(GROUP_SERVICE, "GetOptions", request).await?;
        Ok(answer.options)
    }

    async fn hourly_price(&self, node: &Node) -> CallResult<f64> {
        // This is the call that a server refuses if its pricing is switched off.
        self.read::<wire::Named>(PROVIDER_SERVICE, "Pricing", self.query()).await?;
        let start = Timestamp::now().as_second();
        let request = wire::PriceQuery { secret: self.secret(), node: identity_json(node), start, end: start + 3600 };
        let answer: wire::Price = self.read(PRICING_SERVICE, "NodePrice", request).await?;
        Ok(answer.amount)
    }

    async fn resize(&self, turn: &mut Turn<'_>, group: &str, delta: i32) -> CallResult<()> {
        let method = if delta > 0 { "IncreaseSize" } else { "DecreaseTargetSize" };
        let request = wire::Resize { secret: self.secret(), id: group.into(), delta };
        self.call::<wire::Done>(turn, GROUP_SERVICE, method, request).await?;
        Ok(())
    }

    async fn delete_node(&self, turn: &mut Turn<'_>, group: &str, node: &Node) -> CallResult<()> {
        let request = wire::Deletion { secret: self.secret(), id: group.into(), nodes: vec![identity_json(node)] };
        self.call::<wire::Done>(turn, GROUP_SERVICE, "DeleteNodes", request).await?;
        Ok(())
    }

    async fn create_group(&self, spec: &NodeGroupSpec) -> CallResult<()> {
        let name = spec.group_name();
        let turn = &mut self.connection().turn(Queue::ScaleUp).await;
        // `NewNodeGroup` registers the name, and fails if it is called for it a second time.
        let existence: wire::Existence = self.call(turn, GROUP_SERVICE, "Exist", self.about(&name)).await?;
        if !existence.exists {
            let request = wire::NewGroup {
                secret: self.secret(),
                machine_type: spec.machine_type.to_string(),
                id: name.to_string(),
                min_size: 0,
                max_size: signed(NodeGroupSpec::MAX_SIZE),
                labels: string_map(&spec.labels),
                system_labels: [(keys::INSTANCE_TYPE.into(), spec.machine_type.to_string())].into(),
            };
            self.call::<wire::Named>(turn, PROVIDER_SERVICE, "NewNodeGroup", request).await?;
        }
        self.state().created_groups.insert(name.clone(), spec.labels.clone());
        self.call::<wire::Named>(turn, GROUP_SERVICE, "Create", self.about(&name)).await?;
        Ok(())
    }

    async fn delete_group(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<()> {
        if self.declared_group(group).is_some() || !group.starts_with(NodeGroupSpec::PREFIX) {
            return Err(self.connection().error(Fault::Refused, "Delete", "Bellows did not create this group"));
        }
        self.call::<wire::Done>(turn, GROUP_SERVICE, "Delete", self.about(group)).await?;
        self.state().created_groups.remove(group);
        Ok(())
    }
}
