//! The [`CloudProvider`] that the `grpc` and `externalgrpc` protocols share: which calls it makes, and how it handles
//! one that fails.
//!
//! The connection carries one call at a time. A [`Turn`] is the lock on it, so no other call from Bellows comes between
//! those of one turn.

use crate::call_error::{CallError, CallResult, Fault};
use crate::connection::{Queue, Turn};
use crate::details::DetailsCache;
use crate::membership::{Members, Membership};
use crate::protocol::{ListedInstance, ListedState, Protocol, is_placeholder_id, signed, unsigned};
use crate::size::SizeReconciler;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition, Unconditional};
use bellows_model::{GroupOptions, Inventory, Node, NodeGroup, NodeGroupSpec, Str};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Every call has its own timeout, so the deadline is only a backstop. It has to cover the many calls of an inventory,
/// and their waits for a turn.
const DEADLINE_IN_TIMEOUTS: u32 = 20;
const MIN_DEADLINE: Duration = Duration::from_mins(10);

const STILL_LAUNCHING: &str = "the provider is still carrying out an earlier scale-up";

pub struct GrpcProvider<P> {
    pub(crate) protocol: P,
    /// False in a dry run, where nothing is sent that could change the server.
    may_write: bool,
    /// Locked for the whole of an inventory, so inventories do not overlap. Writes never lock it.
    cache: tokio::sync::Mutex<InventoryCache>,
    /// Shared between inventories and writes, and never locked across a call.
    groups: Mutex<HashMap<Str, GroupState>>,
}

struct InventoryCache {
    /// Each group's instances as the server last listed them. A group that cannot be read keeps its entry.
    listed: HashMap<Str, Vec<ListedInstance>>,
    membership: Membership,
    details: DetailsCache,
}

#[derive(Default)]
struct GroupState {
    size: SizeReconciler,
    /// For each instance of the last inventory, the Node to send in a request to delete it.
    nodes_for_deletion: HashMap<Str, Arc<Node>>,
    /// The server may still be running an increase that got no answer, or that an earlier leader sent.
    /// See [`Protocol::launches_within_the_call`].
    is_increase_running: bool,
}

struct ListedSize {
    target: u32,
    instances: Vec<ListedInstance>,
}

impl ListedSize {
    /// Servers leave out the instances that they have yet to launch, or list them without an id.
    fn has_instances_to_launch(&self) -> bool {
        let is_unstarted =
            |instance: &ListedInstance| instance.state == ListedState::Creating && is_placeholder_id(&instance.id);
        self.target as usize > self.instances.len() || self.instances.iter().any(is_unstarted)
    }
}

impl<P: Protocol> GrpcProvider<P> {
    pub(crate) fn new(protocol: P, defaults: GroupOptions, may_write: bool) -> Self {
        let cache = InventoryCache {
            listed: HashMap::new(),
            membership: Membership::default(),
            details: DetailsCache::new(defaults),
        };
        Self { protocol, may_write, cache: cache.into(), groups: Mutex::default() }
    }

    fn groups(&self) -> MutexGuard<'_, HashMap<Str, GroupState>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check_may_write(&self) -> CallResult<()> {
        if self.may_write { Ok(()) } else { Err(CallError::new(Fault::Refused, "a dry run changes nothing")) }
    }

    async fn turn_to_write(&self, queue: Queue) -> CallResult<Turn<'_>> {
        self.check_may_write()?;
        Ok(self.protocol.connection().turn(queue).await)
    }

    /// Both calls are made in one turn, so that no write from Bellows comes between the size and the instances.
    async fn read_size(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<ListedSize> {
        let target = unsigned(self.protocol.target_size(turn, group).await?);
        let size = ListedSize { target, instances: self.protocol.instances(turn, group).await? };
        let mut groups = self.groups();
        let state = groups.entry(group.into()).or_insert_with(|| GroupState {
            is_increase_running: self.may_write && self.protocol.launches_within_the_call(),
            ..GroupState::default()
        });
        state.is_increase_running &= size.has_instances_to_launch();
        Ok(size)
    }

    /// If the read fails, the write that depends on it is not sent, so the outcome is never unknown.
    async fn read_size_before_write(&self, turn: &mut Turn<'_>, group: &str) -> Result<ListedSize, CloudError> {
        self.read_size(turn, group).await.map_err(|error| CloudError::Refused(error.message))
    }

    /// Sets a group's size and instances: to those just read, or to the last known if any part of the read failed.
    fn set_size(&self, group: &mut NodeGroup, target: Option<u32>, mut members: Members) {
        let mut groups = self.groups();
        let state = groups.entry(group.name.clone()).or_default();
        group.read_failure = group.read_failure.take().or(members.lookup_failure.map(Str::from));
        let size = match target {
            // With no earlier read to fall back on, a partial one is better than a size of zero.
            Some(target) if group.read_failure.is_none() || !state.size.has_been_read() => {
                state.nodes_for_deletion = members.nodes_for_deletion;
                state.size.believe_own_deletions(&mut members.instances, members.listed_as_deleting);
                state.size.reconcile(target, members.instances)
            }
            _ => state.size.last(),
        };
        group.target_size = size.target;
        group.lingering = size.terminating;
        group.instances = size.instances;
        group.launch_failure_kind = members.launch_failure_kind;
        group.keeps_requests = self.protocol.launches_within_the_call();
        group.is_launching = state.is_increase_running;
        if state.is_increase_running {
            group.no_growth = Some(STILL_LAUNCHING.into());
        }
    }

    async fn send_increase(&self, group: &str, delta: u32) -> CallResult<()> {
        // The protocols have no increase by zero.
        if delta == 0 {
            return Ok(());
        }
        let mut turn = self.turn_to_write(Queue::ScaleUp).await?;
        if self.groups().get(group).is_some_and(|state| state.is_increase_running) {
            return Err(CallError::new(Fault::NotSent, STILL_LAUNCHING));
        }
        let result = self.protocol.resize(&mut turn, group, signed(delta)).await;
        if may_have_taken_effect(&result) {
            let mut groups = self.groups();
            let state = groups.entry(group.into()).or_default();
            state.size.record_increase(delta);
            state.is_increase_running = result.is_err() && self.protocol.launches_within_the_call();
        }
        result
    }
}

fn may_have_taken_effect(result: &CallResult<()>) -> bool {
    match result {
        Ok(()) => true,
        Err(error) => !error.is_declined() && error.fault != Fault::NotSent,
    }
}

#[async_trait]
impl<P: Protocol> CloudProvider for GrpcProvider<P> {
    /// Fails only if the transport does, or if the server cannot list its groups.
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let cache = &mut *self.cache.lock().await;
        let mut inventory = self.protocol.list_groups(self.may_write).await?;
        let mut names = HashSet::new();
        inventory.groups.retain(|group| !group.name.is_empty() && names.insert(group.name.clone()));
        cache.listed.retain(|name, _| names.contains(name));
        self.groups().retain(|name, _| names.contains(name));

        let mut targets = HashMap::new();
        for group in &mut inventory.groups {
            let mut turn = self.protocol.connection().turn(Queue::Read).await;
            match self.read_size(&mut turn, &group.name).await {
                Ok(size) => {
                    targets.insert(group.name.clone(), size.target);
                    cache.listed.insert(group.name.clone(), size.instances);
                }
                Err(error) if error.is_outage() => return Err(error.into()),
                Err(error) => group.read_failure = Some(error.message.into()),
            }
        }

        let warnings = &mut inventory.terms.warnings;
        let mut members =
            cache.membership.resolve(&self.protocol, &cache.listed, nodes, !self.may_write, warnings).await?;
        for group in &mut inventory.groups {
            let target = targets.get(&group.name).copied();
            self.set_size(group, target, members.remove(&group.name).unwrap_or_default());
            if let Some(cause) = &group.read_failure {
                warnings.push(format!("group {} is left alone: {cause}", group.name));
                group.no_growth = Some(cause.clone());
                group.no_removal = Some(cause.clone());
            }
        }

        cache.details.fill_in(&self.protocol, &mut inventory, nodes).await?;
        Ok(inventory)
    }

    async fn grow(&self, group: &str, delta: u32, _zones: &[Str]) -> Result<(), CloudError> {
        Ok(self.send_increase(group, delta).await?)
    }

    /// Both protocols accept or fail an increase as a whole, and return no instance ids.
    async fn increase_size(&self, group: &str, delta: u32, _zones: &[Str]) -> Vec<LaunchResult> {
        let result = match self.send_increase(group, delta).await {
            Ok(()) => LaunchResult::Accepted { instance: None },
            Err(error) if error.fault == Fault::NotSent => LaunchResult::NotAttempted { cause: error.message },
            Err(error) => LaunchResult::Failed(error.into()),
        };
        vec![result; delta as usize]
    }

    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        self.delete_instance(group, instance, &Unconditional).await.map_err(|failure| failure.error)
    }

    async fn delete_instance(
        &self,
        group: &str,
        instance: &Str,
        precondition: &dyn Precondition,
    ) -> Result<(), CloudFailure> {
        // Everything that can take time comes before the precondition: the wait for a turn, and connecting.
        let mut turn = self.turn_to_write(Queue::ScaleDown).await?;
        turn.connect("DeleteNodes").await?;
        let node = self.groups().get(group).and_then(|state| state.nodes_for_deletion.get(instance).cloned());
        let node = node.ok_or_else(|| CloudError::Refused(format!("the provider no longer lists {instance}")))?;

        precondition.check().await.map_err(CloudError::Refused)?;
        let result = self.protocol.delete_node(&mut turn, group, &node).await;

        if may_have_taken_effect(&result)
            && let Some(state) = self.groups().get_mut(group)
        {
            state.size.record_deletion(instance, result.is_ok());
        }
        Ok(result?)
    }

    /// Upstream's `DecreaseTargetSize`. `externalgrpc` forbids a server to delete an instance to lower the size.
    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        if self.protocol.launches_within_the_call() {
            return Err(CloudError::Refused("this provider could delete running instances to lower a size".into()));
        }
        let mut turn = self.turn_to_write(Queue::ScaleDown).await?;
        let size = self.read_size_before_write(&mut turn, group).await?;
        let running = size.instances.iter().filter(|instance| instance.state == ListedState::MayBeRunning).count();
        let decrease = count.min(size.target.saturating_sub(running as u32));
        if decrease == 0 {
            return Ok(());
        }
        let result = self.protocol.resize(&mut turn, group, -signed(decrease)).await;
        if may_have_taken_effect(&result)
            && let Some(state) = self.groups().get_mut(group)
        {
            state.size.record_decrease(decrease);
        }
        Ok(result?)
    }

    async fn create_group(&self, spec: &NodeGroupSpec) -> Result<(), CloudError> {
        self.check_may_write()?;
        Ok(self.protocol.create_group(spec).await?)
    }

    async fn delete_group(&self, group: &str) -> Result<(), CloudError> {
        // The server would delete the group's instances with it, so the check and the call share a turn.
        let mut turn = self.turn_to_write(Queue::ScaleDown).await?;
        let size = self.read_size_before_write(&mut turn, group).await?;
        if size.target > 0 || !size.instances.is_empty() {
            return Err(CloudError::Refused(format!("group {group} is not empty")));
        }
        Ok(self.protocol.delete_group(&mut turn, group).await?)
    }

    fn deadline(&self) -> Duration {
        self.protocol.connection().timeout.saturating_mul(DEADLINE_IN_TIMEOUTS).max(MIN_DEADLINE)
    }
}
