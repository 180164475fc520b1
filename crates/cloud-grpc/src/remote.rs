//! The provider that both protocols share: what to ask how often, and what one failed answer costs.

use crate::link::{CallError, Fault, Link};
use crate::membership::Membership;
use crate::messages::kubernetes;
use crate::{options, template};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::{GroupOptions, Inventory, Node, NodeGroup, NodeGroupSpec, NodeTemplate, ProviderInfo, Str};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

/// How long templates, options and prices are kept.
const DETAILS_LIFETIME: Duration = Duration::from_mins(2);

/// A machine as a server lists it.
#[derive(Clone, Debug, Default)]
pub struct Reported {
    pub id: String,
    pub may_be_running: bool,
    pub is_deleting: bool,
    pub failure: Option<String>,
}

type Answer<T> = Result<T, CallError>;

/// One protocol's way of asking each question.
#[async_trait]
pub trait Protocol: Send + Sync {
    fn link(&self) -> &Link;
    fn states_are_reliable(&self) -> bool;
    /// The groups, with their bounds and whatever else is known without asking about each.
    async fn list(&self, acts: bool) -> Answer<(Vec<NodeGroup>, ProviderInfo)>;
    async fn target_size(&self, group: &str) -> Answer<i32>;
    async fn instances(&self, group: &str) -> Answer<Vec<Reported>>;
    async fn group_of(&self, node: &Node) -> Answer<Option<Str>>;
    async fn template(&self, group: &str) -> Answer<Option<kubernetes::Node>>;
    async fn options(&self, group: &str, defaults: &GroupOptions) -> Answer<Option<kubernetes::GroupOptions>>;
    async fn hourly_price(&self, node: &Node) -> Answer<f64>;
    /// Raises the target size, or withdraws from it if `delta` is negative.
    async fn resize(&self, group: &str, delta: i32) -> Answer<()>;
    async fn delete(&self, group: &str, node: &Node) -> Answer<()>;

    async fn create_group(&self, _recipe: &NodeGroupSpec) -> Answer<()> {
        Err(CallError { fault: Fault::Unimplemented, message: "this protocol cannot create groups".into() })
    }

    async fn delete_group(&self, _group: &str) -> Answer<()> {
        Err(CallError { fault: Fault::Unimplemented, message: "this protocol cannot delete groups".into() })
    }
}

#[derive(Clone, Default)]
struct Details {
    template: NodeTemplate,
    options: GroupOptions,
    price_per_hour: Option<f64>,
    /// Why the group cannot be scaled node by node.
    obstacle: Option<Str>,
    warning: Option<String>,
}

#[derive(Default)]
struct Known {
    details: HashMap<Str, (Instant, Details)>,
    sizes: HashMap<Str, (u32, Vec<Reported>)>,
}

pub struct Remote<P> {
    protocol: P,
    defaults: GroupOptions,
    /// Without it, nothing is sent that could change the server.
    acts: bool,
    known: Mutex<Known>,
    membership: Mutex<Membership>,
}

/// An optional call's answer. Only an outage is an error.
pub(crate) fn optional<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(error) if error.is_outage() => Err(error),
        answer => Ok(answer.ok()),
    }
}

impl<P: Protocol> Remote<P> {
    pub(crate) fn over(protocol: P, defaults: GroupOptions, acts: bool) -> Self {
        Self { protocol, defaults, acts, known: Mutex::default(), membership: Mutex::default() }
    }

    /// `last` stands in for any answer that does not come.
    async fn details(&self, group: &NodeGroup, member: Option<Arc<Node>>, mut last: Details) -> Answer<Details> {
        last.warning = None;
        match optional(self.protocol.template(&group.name).await)?.flatten().map(template::read) {
            Some(Ok(template)) => last.template = template,
            Some(Err(cause)) => {
                last.warning = Some(format!("its template is not used: {}", self.protocol.link().scrub(&cause)))
            }
            None => {}
        }
        if let Some(answer) = optional(self.protocol.options(&group.name, &self.defaults).await)? {
            last.options = answer.as_ref().map(|it| options::overrides(it, &self.defaults)).unwrap_or_default();
            last.obstacle = answer
                .filter(|it| it.all_or_nothing)
                .map(|_| "it asks for zeroOrMaxNodeScaling, which Bellows does not do".into());
        }
        let labels = last.template.labels.with(group.template.labels.iter().cloned());
        let node = member.unwrap_or_else(|| {
            Arc::new(Node { name: format!("{}-template", group.name).into(), labels, ..Node::default() })
        });
        let price = optional(self.protocol.hourly_price(&node).await)?;
        last.price_per_hour = price.filter(|price| price.is_finite() && *price > 0.0).or(last.price_per_hour);
        Ok(last)
    }

    async fn size(&self, group: &str) -> Answer<(u32, Vec<Reported>)> {
        Ok((self.protocol.target_size(group).await?.max(0).unsigned_abs(), self.protocol.instances(group).await?))
    }

    fn may_act(&self) -> Result<(), CloudError> {
        if self.acts { Ok(()) } else { Err(CloudError::Refused("a dry run changes nothing".into())) }
    }
}

#[async_trait]
impl<P: Protocol> CloudProvider for Remote<P> {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let mut known = self.known.lock().await;
        let (mut groups, mut terms) = self.protocol.list(self.acts).await?;
        let mut names = std::collections::HashSet::new();
        groups.retain(|group| !group.name.is_empty() && names.insert(group.name.clone()));
        known.sizes.retain(|name, _| names.contains(name));
        known.details.retain(|name, _| names.contains(name));

        let mut reports = Vec::new();
        for group in &mut groups {
            match self.size(&group.name).await {
                Ok(size) => drop(known.sizes.insert(group.name.clone(), size)),
                Err(error) if error.is_outage() => return Err(error.into()),
                Err(error) => {
                    terms.warnings.push(format!("group {} is left alone: {}", group.name, error.message));
                    (group.no_growth, group.no_removal) =
                        (Some(error.message.as_str().into()), Some(error.message.into()));
                }
            }
            let (target_size, reported) = known.sizes.get(&group.name).cloned().unwrap_or_default();
            group.target_size = target_size;
            reports.push((group.name.clone(), reported));
        }

        let resolved = self.membership.lock().await.resolve(&self.protocol, &reports, nodes).await?;
        for (group, instances) in groups.iter_mut().zip(resolved) {
            let (at, mut details) =
                known.details.get(&group.name).cloned().map_or((None, Details::default()), |(at, it)| (Some(at), it));
            if at.is_none_or(|at| at.elapsed() > DETAILS_LIFETIME) {
                let name = instances.iter().find_map(|instance| instance.node.as_ref());
                details =
                    self.details(group, nodes.iter().find(|node| Some(&node.name) == name).cloned(), details).await?;
                known.details.insert(group.name.clone(), (Instant::now(), details.clone()));
            }
            let problems = details.warning.into_iter().chain(details.obstacle.iter().map(Str::to_string));
            terms.warnings.extend(problems.map(|problem| format!("group {}: {problem}", group.name)));
            details.template.overlay(&group.template);
            group.no_growth = group.no_growth.take().or(details.obstacle.clone());
            group.no_removal = group.no_removal.take().or(details.obstacle);
            (group.template, group.options, group.price_per_hour) =
                (details.template, details.options, details.price_per_hour);
            group.instances = instances;
        }
        Ok(Inventory { groups, terms })
    }

    async fn grow(&self, group: &str, delta: u32, _: &[Str]) -> Result<(), CloudError> {
        self.may_act()?;
        Ok(self.protocol.resize(group, delta.try_into().unwrap_or(i32::MAX)).await?)
    }

    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        self.may_act()?;
        let node = self.membership.lock().await.handles.get(instance).cloned();
        self.protocol
            .delete(
                group,
                &*node.ok_or_else(|| CloudError::Refused(format!("the provider no longer lists {instance}")))?,
            )
            .await?;
        self.membership.lock().await.deleted.insert(instance.clone());
        Ok(())
    }

    /// Both protocols forbid a server to end a machine for this.
    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        self.may_act()?;
        let (target, machines) = self.size(group).await.map_err(|error| CloudError::Refused(error.message))?;
        let named = machines.iter().filter(|it| !it.is_deleting && it.may_be_running).count() as u32;
        match count.min(target.saturating_sub(named)) {
            0 => Ok(()),
            count => Ok(self.protocol.resize(group, -(count as i32)).await?),
        }
    }

    async fn create_group(&self, recipe: &NodeGroupSpec) -> Result<(), CloudError> {
        self.may_act()?;
        Ok(self.protocol.create_group(recipe).await?)
    }

    async fn delete_group(&self, group: &str) -> Result<(), CloudError> {
        self.may_act()?;
        // The server would delete the group's machines with it.
        match self.size(group).await.map_err(|error| CloudError::Refused(error.message))? {
            (0, machines) if machines.is_empty() => Ok(self.protocol.delete_group(group).await?),
            _ => Err(CloudError::Refused(format!("group {group} is not empty"))),
        }
    }

    /// Each call has its own deadline, but may wait for others' first.
    fn deadline(&self) -> Duration {
        self.protocol.link().timeout.saturating_mul(20).max(Duration::from_mins(10))
    }
}
