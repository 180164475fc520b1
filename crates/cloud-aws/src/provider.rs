//! The AWS [`CloudProvider`], and the state that it keeps between calls.

use crate::catalog::Catalog;
use crate::compat::UntrackedCalls;
use crate::details::Details;
use crate::inventory::InventoryCache;
use crate::prices::Prices;
use crate::recent_writes::RecentWrites;
use crate::withdrawal::Withdrawal;
use crate::writes::{AtMinSize, GroupLocks};
use crate::{Clients, Discovery, InterruptionQueue};
use async_trait::async_trait;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use bellows_cloud::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition, Unconditional};
use bellows_model::{InterruptionNotice, Inventory, Node, PowerState, Str, Timestamp};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// What makes an optional write fail, such as an IAM policy without it, is rarely fixed sooner.
const OPTIONAL_WRITE_BACKOFF: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub struct Settings {
    pub discovery: Discovery,
    /// `--aws-use-static-instance-list`.
    pub uses_static_instance_list: bool,
    /// `--aws-respect-scale-in-protection`.
    pub respects_protection: bool,
    pub looks_up_prices: bool,
}

pub struct Aws {
    pub(crate) clients: Arc<Clients>,
    pub(crate) settings: Settings,
    pub(crate) catalog: Catalog,
    pub(crate) prices: Option<Prices>,
    pub(crate) queue: Option<InterruptionQueue>,
    pub(crate) inventory_cache: tokio::sync::Mutex<InventoryCache>,
    /// Never locked across a call to AWS.
    groups: Mutex<HashMap<String, GroupState>>,
}

/// What is kept about one group. Only the holder of its write lock changes `writes`.
#[derive(Debug, Default)]
pub(crate) struct GroupState {
    pub locks: GroupLocks,
    pub writes: RecentWrites,
    /// When desired capacity was last raised, or was first seen to be unfulfilled. Older launch failures are ignored.
    pub unfulfilled_since: Option<Timestamp>,
    /// Goes up as each write ends, and when a message says that one of its instances has changed.
    pub change_count: u64,
    pub withdrawal: Option<Withdrawal>,
    /// When instances were last released from the protection that a withdrawal gave them.
    pub last_release: Option<Instant>,
    pub launch_instances: OptionalWrite,
    pub protection: OptionalWrite,
    /// When a lookup of its managed node group first failed.
    pub managed_group_unknown_since: Option<Instant>,
    pub last_details: Option<Details>,
    pub untracked_calls: Option<UntrackedCalls>,
    /// By id of each of its instances: when that was first listed.
    pub first_seen: HashMap<String, Instant>,
}

impl GroupState {
    pub fn note_instances(&mut self, group: &AutoScalingGroup) {
        let now = Instant::now();
        let ids = group.instances().iter().filter_map(|instance| instance.instance_id());
        self.first_seen = ids.map(|id| (id.to_owned(), self.first_seen.get(id).copied().unwrap_or(now))).collect();
    }
}

/// A kind of write that Bellows can do without, and when it last turned out not to work for a group.
#[derive(Debug, Default)]
pub(crate) struct OptionalWrite(Option<Instant>);

impl OptionalWrite {
    pub fn may_be_tried(&self) -> bool {
        self.0.is_none_or(|at| at.elapsed() > OPTIONAL_WRITE_BACKOFF)
    }

    pub fn give_up(&mut self) {
        self.0 = Some(Instant::now());
    }
}

impl Aws {
    pub fn new(clients: Clients, settings: Settings) -> Self {
        let clients = Arc::new(clients);
        Self {
            catalog: Catalog::new(clients.clone(), settings.uses_static_instance_list),
            prices: settings.looks_up_prices.then(|| Prices::new(clients.clone())),
            queue: None,
            inventory_cache: Default::default(),
            groups: Mutex::default(),
            clients,
            settings,
        }
    }

    pub fn with_interruption_queue(self, queue: Option<InterruptionQueue>) -> Self {
        Self { queue, ..self }
    }

    /// For prices that no flag asks for. They are hardly waited for, and are marked so that plans only report them.
    pub fn with_unasked_prices(mut self) -> Self {
        if let Some(prices) = &mut self.prices {
            prices.are_unasked = true;
        }
        self
    }

    /// Has the next inventory read the instance's group again.
    pub(crate) fn note_change_of(&self, instance: &str) {
        for state in self.groups().values_mut().filter(|state| state.first_seen.contains_key(instance)) {
            state.change_count += 1;
        }
    }

    fn groups(&self) -> MutexGuard<'_, HashMap<String, GroupState>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn group_state<T>(&self, group: &str, access: impl FnOnce(&mut GroupState) -> T) -> T {
        access(self.groups().entry(group.into()).or_default())
    }

    pub(crate) fn change_counts(&self) -> HashMap<String, u64> {
        self.groups().iter().map(|(name, state)| (name.clone(), state.change_count)).collect()
    }
}

#[async_trait]
impl CloudProvider for Aws {
    async fn inventory(&self, _: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        Ok(Box::pin(self.take_inventory()).await?)
    }

    async fn uncached_inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        self.expire_listing().await;
        self.inventory(nodes).await
    }

    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        let results = self.increase_size(group, delta, zones).await;
        self.group_state(group, |state| state.untracked_calls.get_or_insert_default().summarize(results, zones))
    }

    async fn increase_size(&self, group: &str, delta: u32, zones: &[Str]) -> Vec<LaunchResult> {
        let writer = self.lock_group(group).await;
        Box::pin(writer.scale_up(delta, zones)).await
    }

    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        self.group_state(group, |state| {
            state.untracked_calls.get_or_insert_default();
        });
        self.delete_instance(group, instance, &Unconditional).await.map_err(|failure| failure.error)
    }

    async fn delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        Box::pin(self.queue_termination(group, instance, AtMinSize::Fail, precondition)).await
    }

    async fn force_delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        Box::pin(self.queue_termination(group, instance, AtMinSize::Replace, precondition)).await
    }

    async fn interruption_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        Box::pin(self.receive_notices()).await
    }

    async fn power_states(&self, instances: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        Box::pin(self.read_power_states(instances)).await
    }

    async fn complete_lifecycle_hook(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        Box::pin(self.complete_hook(group, instance)).await
    }

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        let writer = self.lock_group(group).await;
        Box::pin(writer.withdraw(count)).await.map_err(|failure| failure.error)
    }
}
