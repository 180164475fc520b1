//! A cloud that answers at once at any size, and notes when it is asked to change.

use crate::machines::Group;
use anyhow::Result;
use bellows_e2e::Cluster;
use futures::{StreamExt, TryStreamExt};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub struct Cloud {
    pub groups: Vec<Group>,
    cluster: Cluster,
    boot: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By name, which sorts in the order of launch, with their groups.
    machines: BTreeMap<String, usize>,
    launched: usize,
    growths: Vec<Instant>,
    last_deletion: Option<Instant>,
}

impl Cloud {
    pub fn new(groups: Vec<Group>, cluster: Cluster, boot: Duration) -> Self {
        Self { groups, cluster, boot, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn members(&self, group: usize) -> Vec<String> {
        self.state().machines.iter().filter(|(_, of)| **of == group).map(|(name, _)| name.clone()).collect()
    }

    pub fn group_of(&self, node: &str) -> Option<usize> {
        self.state().machines.get(node).copied()
    }

    pub fn size(&self) -> usize {
        self.state().machines.len()
    }

    pub fn price(&self) -> f64 {
        self.state().machines.values().map(|&group| self.groups[group].price).sum()
    }

    pub fn newest_node(&self) -> Option<String> {
        self.state().machines.keys().next_back().cloned()
    }

    pub fn first_growth(&self, since: Instant) -> Option<Instant> {
        self.state().growths.iter().copied().find(|at| *at >= since)
    }

    pub fn last_deletion(&self) -> Option<Instant> {
        self.state().last_deletion
    }

    fn launch(&self, group: usize, count: usize) -> Vec<String> {
        let mut state = self.state();
        let names: Vec<String> = (state.launched..).take(count).map(|number| format!("node-{number:06}")).collect();
        state.launched += count;
        state.machines.extend(names.iter().map(|name| (name.clone(), group)));
        names
    }

    async fn register(&self, group: usize, names: Vec<String>) -> Result<()> {
        let creations = futures::stream::iter(names).map(|name| self.cluster.create(self.groups[group].node(&name)));
        creations.buffer_unordered(8).try_for_each(|_| std::future::ready(Ok(()))).await
    }

    /// Nodes that are there from the start.
    pub async fn add_members(&self, group: usize, count: usize) -> Result<Vec<String>> {
        let names = self.launch(group, count);
        self.register(group, names.clone()).await.map(|()| names)
    }

    pub fn grow(self: Arc<Self>, group: usize, count: usize) {
        let names = self.launch(group, count);
        self.state().growths.push(Instant::now());
        tokio::spawn(async move {
            tokio::time::sleep(self.boot).await;
            // It fails only when the run is over and the control plane has gone.
            let _ = self.register(group, names).await;
        });
    }

    pub async fn delete(&self, node: &str) -> Result<()> {
        self.cluster.delete("Node", node, 0).await?;
        let mut state = self.state();
        state.machines.remove(node);
        state.last_deletion = Some(Instant::now());
        Ok(())
    }
}
