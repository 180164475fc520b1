//! The protocol of `--cloud-provider=grpc`. `Cleanup` is never sent, since its servers answer it by deleting their machines.

mod config;
mod session;

pub use config::{BridgeSettings, DeclaredGroup, Revision};

use crate::link::{CallError, Fault, Link};
use crate::messages::{BRIDGE_PACKAGE, bridge as wire, kubernetes};
use crate::remote::{Protocol, Reported, optional};
use crate::template::{self, identity_json, strings};
use crate::{Remote, options};
use async_trait::async_trait;
use bellows_cloud::config::ConfigError;
use bellows_model::{
    GroupOptions, Labels, MachineType, Node, NodeGroup, NodeGroupSpec, Origin, ProviderInfo, Str, Timestamp, keys,
};
use prost::Message;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const PROVIDER: &str = "CloudProviderService";
const GROUP: &str = "NodeGroupService";
const TERMS_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Default)]
struct State {
    connected_at: Option<Instant>,
    terms: Option<(Instant, ProviderInfo)>,
    /// The labels of groups created in this run. Not every server gives them back.
    created: HashMap<Str, Labels>,
    /// Declared groups that a dry run shows, though it did not have the server create them.
    imagined: HashSet<Str>,
}

pub struct Bridge {
    file: config::File,
    settings: BridgeSettings,
    is_connected: AtomicBool,
    state: Mutex<State>,
}

/// An answer that may carry a failure under the status OK.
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

fn path(service: &str, method: &str) -> String {
    format!("{BRIDGE_PACKAGE}{service}/{method}")
}

fn clarify(mut error: CallError) -> CallError {
    if error.message.contains("doesn't match with target server") {
        error.message = "the provider rejects the secret in --cloud-config; it must equal the provider's own".into();
    }
    error
}

impl Bridge {
    /// From the text of `--cloud-config`. Nothing is connected to yet.
    pub fn provider(config: &str, settings: BridgeSettings) -> Result<Remote<Self>, ConfigError> {
        let (file, defaults, acts) = (config::File::parse(config)?, settings.defaults, settings.acts);
        Ok(Remote::over(
            Self { file, settings, is_connected: AtomicBool::new(false), state: Mutex::default() },
            defaults,
            acts,
        ))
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

    async fn call<R: Reply>(&self, service: &str, method: &str, request: impl Message) -> Result<R, CallError> {
        self.check(method, self.file.link.call(&path(service, method), request).await)
    }

    fn check<R: Reply>(&self, method: &str, answer: Result<R, CallError>) -> Result<R, CallError> {
        if answer.as_ref().is_err_and(CallError::is_outage) {
            self.is_connected.store(false, Ordering::Relaxed);
        }
        let reply = answer.map_err(clarify)?;
        match reply.failure() {
            Some(failure) => Err(self.file.link.error(Fault::Refused, method, &failure.reason)),
            None => Ok(reply),
        }
    }

    fn declared(&self, name: &str) -> Option<&DeclaredGroup> {
        self.settings.groups.iter().find(|group| group.name == name)
    }

    async fn terms(&self) -> Result<ProviderInfo, CallError> {
        if let Some((_, terms)) = self.state().terms.as_ref().filter(|(at, _)| at.elapsed() < TERMS_LIFETIME) {
            return Ok(terms.clone());
        }
        let limits = optional(self.call::<wire::FoundLimits>(PROVIDER, "GetResourceLimiter", self.query()).await)?;
        let limits = limits.and_then(|it| it.limits).unwrap_or_default();
        let most = |key: &str| limits.most.get(key).copied().filter(|&most| most > 0);
        let range = |key: &str| Some(limits.least.get(key).copied().unwrap_or(0)..=most(key).unwrap_or(i64::MAX));
        let mut terms = ProviderInfo {
            cores: range("cpu"),
            memory: range("memory"),
            max_nodes: most("nodes").and_then(|most| most.try_into().ok()),
            // A deletion blocks until the machine is gone, and calls take turns.
            max_removals: Some(1),
            ..ProviderInfo::default()
        };
        if self.settings.autoprovisions {
            let offered = optional(
                self.call::<wire::FoundMachineTypes>(PROVIDER, "GetAvailableMachineTypes", self.query()).await,
            )?;
            let mut names = offered.and_then(|it| it.list).unwrap_or_default().names;
            names.sort();
            terms.machine_types =
                names.into_iter().map(|name| MachineType { name: name.into(), ..MachineType::default() }).collect();
        }
        self.state().terms = Some((Instant::now(), terms.clone()));
        Ok(terms)
    }

    async fn listed_group(&self, name: Str) -> Result<NodeGroup, CallError> {
        let mut group = NodeGroup { name, ..NodeGroup::default() };
        for (method, bound) in [("MinSize", &mut group.min_size), ("MaxSize", &mut group.max_size)] {
            match self.call::<wire::Bound>(GROUP, method, self.about(&group.name)).await {
                Ok(answer) => *bound = answer.size.max(0).unsigned_abs(),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => {
                    (group.no_growth, group.no_removal) =
                        (Some(error.message.as_str().into()), Some(error.message.into()))
                }
            }
        }
        // The server keeps the bounds that it first had, so the flag's may be tighter.
        if let Some(declared) = self.declared(&group.name) {
            (group.min_size, group.max_size) =
                (group.min_size.max(*declared.bounds.start()), group.max_size.min(*declared.bounds.end()));
            group.template.labels = declared.labels.clone();
        } else if group.name.starts_with(NodeGroupSpec::PREFIX) {
            // The server's own word is no guide: it calls the declared groups autoprovisioned.
            group.origin = Origin::Autoprovisioned;
            group.template.labels = self.state().created.get(&group.name).cloned().unwrap_or_default();
        }
        Ok(group)
    }

    fn is_imagined(&self, group: &str) -> bool {
        self.state().imagined.contains(group)
    }
}

#[async_trait]
impl Protocol for Bridge {
    fn link(&self) -> &Link {
        &self.file.link
    }

    fn states_are_reliable(&self) -> bool {
        false
    }

    async fn list(&self, acts: bool) -> Result<(Vec<NodeGroup>, ProviderInfo), CallError> {
        let mut names = self.group_names(acts).await?;
        names.sort();
        let (mut groups, mut terms, mut imagined) = (Vec::new(), self.terms().await?, HashSet::new());
        for name in &names {
            groups.push(self.listed_group(name.into()).await?);
        }
        for absent in self.settings.groups.iter().filter(|group| names.iter().all(|name| *name != group.name)) {
            if acts || !self.settings.autoprovisions {
                let hint = if self.settings.autoprovisions {
                    ""
                } else {
                    "; it creates groups only under --node-autoprovisioning-enabled"
                };
                terms.warnings.push(format!("--nodes names {}, which the provider does not have{hint}", absent.name));
                continue;
            }
            let mut group = NodeGroup {
                name: absent.name.clone(),
                min_size: *absent.bounds.start(),
                max_size: *absent.bounds.end(),
                ..NodeGroup::default()
            };
            group.template.labels = absent.labels.clone();
            imagined.insert(absent.name.clone());
            groups.push(group);
        }
        self.state().imagined = imagined;
        Ok((groups, terms))
    }

    async fn target_size(&self, group: &str) -> Result<i32, CallError> {
        if self.is_imagined(group) {
            return Ok(0);
        }
        Ok(self.call::<wire::Size>(GROUP, "TargetSize", self.about(group)).await?.target)
    }

    async fn instances(&self, group: &str) -> Result<Vec<Reported>, CallError> {
        if self.is_imagined(group) {
            return Ok(Vec::new());
        }
        let reported = |instance: wire::Instance| {
            let wire::InstanceStatus { state, error } = instance.status.unwrap_or_default();
            let failure = error.filter(|it| !it.code.is_empty()).map(|it| format!("{}: {}", it.code, it.message));
            // Servers number their states in three ways, which agree only that 0 is not there yet and 3 is not running.
            Reported { id: instance.id, may_be_running: !matches!(state, 0 | 3), is_deleting: state == 3, failure }
        };
        let answer: wire::FoundInstances = self.call(GROUP, "Nodes", self.about(group)).await?;
        Ok(answer.list.unwrap_or_default().items.into_iter().map(reported).collect())
    }

    async fn group_of(&self, node: &Node) -> Result<Option<Str>, CallError> {
        let answer: wire::Named = self
            .call(PROVIDER, "NodeGroupForNode", wire::AboutNode { secret: self.secret(), node: identity_json(node) })
            .await?;
        Ok(answer.name.map(|name| Str::from(name.id)).filter(|id| !id.is_empty()))
    }

    async fn template(&self, group: &str) -> Result<Option<kubernetes::Node>, CallError> {
        let answer: wire::FoundTemplate = self.call(GROUP, "TemplateNodeInfo", self.about(group)).await?;
        Ok(answer.info.and_then(|info| template::from_json(&info.node).ok()))
    }

    async fn options(
        &self,
        group: &str,
        defaults: &GroupOptions,
    ) -> Result<Option<kubernetes::GroupOptions>, CallError> {
        let query = wire::OptionsQuery {
            secret: self.secret(),
            id: group.into(),
            defaults: Some(options::defaults_message(defaults, false)),
        };
        Ok(self.call::<wire::FoundOptions>(GROUP, "GetOptions", query).await?.options)
    }

    async fn hourly_price(&self, node: &Node) -> Result<f64, CallError> {
        self.call::<wire::Named>(PROVIDER, "Pricing", self.query()).await?;
        let start = Timestamp::now().as_second();
        let query = wire::PriceQuery { secret: self.secret(), node: identity_json(node), start, end: start + 3600 };
        Ok(self.call::<wire::Price>("PricingModelService", "NodePrice", query).await?.amount)
    }

    async fn resize(&self, group: &str, delta: i32) -> Result<(), CallError> {
        let method = if delta > 0 { "IncreaseSize" } else { "DecreaseTargetSize" };
        self.call::<wire::Done>(GROUP, method, wire::Resize { secret: self.secret(), id: group.into(), delta })
            .await
            .map(drop)
    }

    async fn delete(&self, group: &str, node: &Node) -> Result<(), CallError> {
        let deletion = wire::Deletion { secret: self.secret(), id: group.into(), nodes: vec![identity_json(node)] };
        self.check::<wire::Done>(
            "DeleteNodes",
            self.file.link.call_promptly(&path(GROUP, "DeleteNodes"), deletion).await,
        )
        .map(drop)
    }

    async fn create_group(&self, recipe: &NodeGroupSpec) -> Result<(), CallError> {
        let name = recipe.group_name();
        // NewNodeGroup registers the name, and fails the second time.
        if !self.call::<wire::Existence>(GROUP, "Exist", self.about(&name)).await?.exists {
            let request = wire::NewGroup {
                secret: self.secret(),
                machine_type: recipe.machine_type.to_string(),
                id: name.to_string(),
                min_size: 0,
                max_size: NodeGroupSpec::MAX_SIZE as i32,
                labels: strings(&recipe.labels),
                system_labels: [(keys::INSTANCE_TYPE.into(), recipe.machine_type.to_string())].into(),
            };
            self.call::<wire::Named>(PROVIDER, "NewNodeGroup", request).await?;
        }
        self.state().created.insert(name.clone(), recipe.labels.clone());
        self.call::<wire::Named>(GROUP, "Create", self.about(&name)).await.map(drop)
    }

    async fn delete_group(&self, group: &str) -> Result<(), CallError> {
        if self.declared(group).is_some() || !group.starts_with(NodeGroupSpec::PREFIX) {
            return Err(self.file.link.error(Fault::Refused, "Delete", "Bellows did not create this group"));
        }
        self.call::<wire::Done>(GROUP, "Delete", self.about(group)).await?;
        self.state().created.remove(group);
        Ok(())
    }
}
