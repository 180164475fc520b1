//! The AWS [`CloudProvider`], the state that it keeps between calls, and how it builds an inventory.

use crate::catalog::Catalog;
use crate::compat::UntrackedCalls;
use crate::details::Details;
use crate::discovery::Listing;
use crate::prices::Prices;
use crate::recent_writes::RecentWrites;
use crate::restrictions::rebalances_zones;
use crate::writes::GroupLocks;
use crate::{Clients, Discovery};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition, Unconditional};
use bellows_model::{Inventory, Node, NodeGroup, NodesByInstance, Str, Timestamp};
use futures::StreamExt;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// How long an inventory is reused while nothing is changing. All the clusters of an account share one rate limit.
const IDLE_INVENTORY_TTL: Duration = Duration::from_secs(30);
/// How many groups' details are read at once. It is kept low for the same reason.
const CONCURRENT_GROUPS: usize = 8;
/// The time that one inventory may spend on details. It keeps slow lookups for some groups from taking the whole
/// inventory past its deadline of two minutes.
const DETAILS_BUDGET: Duration = Duration::from_secs(30);
/// What makes LaunchInstances fail, such as an IAM policy without it, is rarely fixed sooner.
const LAUNCH_INSTANCES_BACKOFF: Duration = Duration::from_hours(1);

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
    /// Never locked across a call to AWS.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    groups: HashMap<String, GroupState>,
    /// By zone name. Entries are never removed, since a zone keeps its id.
    zone_ids: BTreeMap<String, String>,
    last_inventory: Option<LastInventory>,
    /// Goes up as each write ends.
    write_count: u64,
}

struct LastInventory {
    inventory: Inventory,
    read_at: Instant,
    /// `State::write_count` when the read began. If that has gone up since, the inventory is out of date.
    write_count: u64,
}

/// What is kept about one group. Only the holder of its write lock changes `writes`.
#[derive(Debug, Default)]
pub(crate) struct GroupState {
    pub locks: GroupLocks,
    pub writes: RecentWrites,
    /// When desired capacity was last raised, or was first seen to be unfulfilled. Older launch failures are ignored.
    pub unfulfilled_since: Option<Timestamp>,
    /// When LaunchInstances last turned out not to work for it.
    pub launch_instances_failed: Option<Instant>,
    pub last_details: Option<Details>,
    pub untracked_calls: Option<UntrackedCalls>,
}

impl GroupState {
    pub fn may_try_launch_instances(&self) -> bool {
        self.launch_instances_failed.is_none_or(|at| at.elapsed() > LAUNCH_INSTANCES_BACKOFF)
    }
}

impl Aws {
    pub fn new(clients: Clients, settings: Settings) -> Self {
        let clients = Arc::new(clients);
        Self {
            catalog: Catalog::new(clients.clone(), settings.uses_static_instance_list),
            prices: settings.looks_up_prices.then(|| Prices::new(clients.clone())),
            state: Mutex::default(),
            clients,
            settings,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn group_state<T>(&self, group: &str, access: impl FnOnce(&mut GroupState) -> T) -> T {
        access(self.state().groups.entry(group.into()).or_default())
    }

    pub(crate) fn invalidate_inventory(&self) {
        self.state().write_count += 1;
    }

    /// The last inventory, if it is recent and there is no sign that anything has changed or is about to.
    fn reusable_inventory(&self, nodes: &[Arc<Node>]) -> Option<Inventory> {
        let state = self.state();
        let last = state.last_inventory.as_ref()?;
        if last.read_at.elapsed() >= IDLE_INVENTORY_TTL
            || last.write_count != state.write_count
            || state.groups.values().any(|group| group.writes.reads_may_be_stale())
        {
            return None;
        }
        let nodes = NodesByInstance::new(nodes.iter());
        let is_idle = |group: &NodeGroup| {
            let awaits_launches = group.instances.len() != group.target_size as usize && group.launch_failure.is_none();
            let all_registered = group.instances.iter().all(|instance| nodes.node_of(instance).is_some());
            group.read_failure.is_none() && !awaits_launches && all_registered
        };
        if last.inventory.groups.iter().all(is_idle) { Some(last.inventory.clone()) } else { None }
    }

    /// Instances give the ids of their own zones, which helps where DescribeAvailabilityZones is denied.
    async fn zone_ids(&self, listing: &Listing) -> BTreeMap<String, String> {
        let described = self.catalog.zone_ids().await;
        let mut state = self.state();
        for instance in listing.groups.values().flat_map(|group| group.instances()) {
            if let Some((zone, id)) = instance.availability_zone().zip(instance.availability_zone_id()) {
                state.zone_ids.insert(zone.into(), id.into());
            }
        }
        state.zone_ids.extend(described);
        state.zone_ids.clone()
    }

    async fn describe_groups(&self, listing: &Listing) -> Inventory {
        let deadline = Instant::now() + DETAILS_BUDGET;
        let zone_ids = self.zone_ids(listing).await;
        let mut reads = Vec::new();
        for (name, group) in &listing.groups {
            reads.push(Box::pin(self.describe_group(name, group, &zone_ids, deadline)));
        }
        let mut reads = futures::stream::iter(reads).buffered(CONCURRENT_GROUPS);
        let mut inventory = Inventory::default();
        while let Some(described) = reads.next().await {
            for warning in described.warnings {
                inventory.terms.warnings.push(format!("group {}: {warning}", described.group.name));
            }
            inventory.groups.push(described.group);
        }
        inventory
    }

    /// After a partial listing, a group that is missing from it may well exist. It is kept as it was last read.
    fn add_unread_groups(&self, inventory: &mut Inventory, listing: &Listing, cause: &str) {
        inventory.terms.warnings.push(format!("some groups could not be listed, and are left alone: {cause}"));
        let state = self.state();
        let Some(last) = &state.last_inventory else { return };
        for group in last.inventory.groups.iter().filter(|group| !listing.groups.contains_key(group.name.as_str())) {
            inventory.groups.push(NodeGroup {
                read_failure: Some(cause.into()),
                no_growth: Some(cause.into()),
                no_removal: Some(cause.into()),
                ..group.clone()
            });
        }
    }

    /// A group that `--nodes` names and AWS lacks is listed too, so that plans can say why it is not scaled up.
    fn add_missing_groups(&self, inventory: &mut Inventory, listing: &Listing) {
        let region = &self.clients.region;
        for name in self.settings.discovery.named.keys().filter(|name| !listing.groups.contains_key(*name)) {
            let cause = format!("--nodes names {name}, but AWS has no such Auto Scaling group in {region}");
            let no_growth = Some(cause.as_str().into());
            inventory.groups.push(NodeGroup { name: name.into(), no_growth, ..NodeGroup::default() });
            inventory.terms.warnings.push(cause);
        }
        if listing.groups.is_empty() {
            inventory.terms.warnings.push(format!("no Auto Scaling group in {region} matches the flags"));
        }
    }
}

fn rebalancing_warning(listing: &Listing) -> Option<String> {
    let rebalancing = listing.groups.iter().filter(|(_, group)| rebalances_zones(group));
    let names: Vec<&str> = rebalancing.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() {
        return None;
    }
    let names = names.join(", ");
    Some(format!("AZRebalance is on in {names}: AWS may terminate instances there, undrained, to even out zones"))
}

#[async_trait]
impl CloudProvider for Aws {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        if let Some(inventory) = self.reusable_inventory(nodes) {
            return Ok(inventory);
        }
        let write_count = self.state().write_count;
        let listing = self.settings.discovery.list(&self.clients).await?;
        let mut inventory = self.describe_groups(&listing).await;
        match &listing.failure {
            Some(error) => self.add_unread_groups(&mut inventory, &listing, &error.to_string()),
            None => self.add_missing_groups(&mut inventory, &listing),
        }
        inventory.terms.warnings.extend(rebalancing_warning(&listing));

        self.state().last_inventory =
            Some(LastInventory { inventory: inventory.clone(), read_at: Instant::now(), write_count });
        Ok(inventory)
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
        Box::pin(self.queue_termination(group, instance, precondition)).await
    }

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        let writer = self.lock_group(group).await;
        Box::pin(writer.decrease_target_size(count)).await.map_err(|failure| failure.error)
    }
}
