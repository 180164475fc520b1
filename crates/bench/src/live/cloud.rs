//! A cloud that answers at once at any size, and notes when it is asked to change.

use crate::groups::Group;
use anyhow::Result;
use bellows_e2e::Cluster;
use futures::{StreamExt, TryStreamExt};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A position in the list of groups that a [`Cloud`] was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupIndex(pub usize);

pub struct Cloud {
    groups: Vec<Group>,
    cluster: Cluster,
    /// From an instance's launch until its Node is created.
    boot: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The group of each instance, by its node's name. Names sort in the order of launch.
    instances: BTreeMap<String, GroupIndex>,
    /// Counts deleted instances too, so that no name is used twice.
    launched: usize,
    scale_ups: Vec<Instant>,
    last_deletion: Option<Instant>,
}

impl Cloud {
    pub fn new(groups: Vec<Group>, cluster: Cluster, boot: Duration) -> Self {
        Self { groups, cluster, boot, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn group(&self, index: GroupIndex) -> &Group {
        &self.groups[index.0]
    }

    pub fn group_indexes(&self) -> impl Iterator<Item = GroupIndex> {
        (0..self.groups.len()).map(GroupIndex)
    }

    pub fn members(&self, group: GroupIndex) -> Vec<String> {
        self.state().instances.iter().filter(|(_, owner)| **owner == group).map(|(name, _)| name.clone()).collect()
    }

    pub fn group_of(&self, node: &str) -> Option<GroupIndex> {
        self.state().instances.get(node).copied()
    }

    pub fn instances(&self) -> BTreeSet<String> {
        self.state().instances.keys().cloned().collect()
    }

    /// For an autoscaler that launches and deletes instances without calling this cloud.
    pub fn set_instances(&self, instances: BTreeMap<String, GroupIndex>) {
        self.state().instances = instances;
    }

    pub fn size(&self) -> usize {
        self.state().instances.len()
    }

    pub fn price(&self) -> f64 {
        self.state().instances.values().map(|&group| self.group(group).price).sum()
    }

    pub fn newest_node(&self) -> Option<String> {
        self.state().instances.keys().next_back().cloned()
    }

    pub fn first_scale_up(&self, since: Instant) -> Option<Instant> {
        self.state().scale_ups.iter().copied().find(|at| *at >= since)
    }

    pub fn last_deletion(&self) -> Option<Instant> {
        self.state().last_deletion
    }

    fn launch(&self, group: GroupIndex, count: usize) -> Vec<String> {
        let mut state = self.state();
        let names: Vec<String> = (state.launched..).take(count).map(|number| format!("node-{number:06}")).collect();
        state.launched += count;
        state.instances.extend(names.iter().map(|name| (name.clone(), group)));
        names
    }

    async fn register(&self, group: GroupIndex, names: Vec<String>) -> Result<()> {
        let creations = futures::stream::iter(names).map(|name| self.cluster.create(self.group(group).node(&name)));
        creations.buffer_unordered(8).try_for_each(|_| std::future::ready(Ok(()))).await
    }

    /// Adds nodes that exist before the autoscaler starts, and returns their names.
    pub async fn add_members(&self, group: GroupIndex, count: usize) -> Result<Vec<String>> {
        let names = self.launch(group, count);
        self.register(group, names.clone()).await?;
        Ok(names)
    }

    pub fn increase_size(self: Arc<Self>, group: GroupIndex, count: usize) {
        let names = self.launch(group, count);
        self.state().scale_ups.push(Instant::now());
        tokio::spawn(async move {
            tokio::time::sleep(self.boot).await;
            // It fails only when the run is over and the control plane has gone.
            let _ = self.register(group, names).await;
        });
    }

    pub async fn delete(&self, node: &str) -> Result<()> {
        self.cluster.delete("Node", node, 0).await?;
        let mut state = self.state();
        state.instances.remove(node);
        state.last_deletion = Some(Instant::now());
        Ok(())
    }
}
