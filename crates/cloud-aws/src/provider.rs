use crate::catalog::Catalog;
use crate::group::rebalances_zones;
use crate::prices::Prices;
use crate::size::History;
use crate::{Clients, Discovery};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::{Inventory, Node, NodeGroup, NodesByInstance, Str};
use futures::StreamExt;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a reading serves while nothing is happening. Every cluster of an account shares one allowance of calls.
const IDLE_LIFETIME: Duration = Duration::from_secs(30);
const PARALLEL_GROUPS: usize = 8;

#[derive(Debug)]
pub struct Settings {
    pub discovery: Discovery,
    pub uses_static_instance_list: bool,
    pub respects_protection: bool,
    pub looks_up_prices: bool,
}

#[derive(Default)]
struct State {
    histories: HashMap<String, History>,
    turns: HashMap<String, Arc<tokio::sync::Mutex<()>>>,
    zone_ids: BTreeMap<String, String>,
    last: Option<(Instant, Inventory)>,
    /// Counts writes as they end, so that a reading that overlapped one is not served again.
    writes: u64,
}

pub struct Aws {
    pub(crate) clients: Arc<Clients>,
    pub(crate) settings: Settings,
    pub(crate) catalog: Catalog,
    pub(crate) prices: Option<Prices>,
    state: Mutex<State>,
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

    pub(crate) fn history<T>(&self, group: &str, with: impl FnOnce(&mut History) -> T) -> T {
        with(self.state().histories.entry(group.into()).or_default())
    }

    /// Desired capacity is written whole, so two writes to a group must not interleave.
    async fn in_turn(
        &self,
        group: &str,
        write: impl Future<Output = Result<(), CloudError>>,
    ) -> Result<(), CloudError> {
        let turn = self.state().turns.entry(group.into()).or_default().clone();
        let _turn = turn.lock().await;
        let outcome = Box::pin(write).await;
        let mut state = self.state();
        (state.last, state.writes) = (None, state.writes + 1);
        outcome
    }

    /// The last reading, if it is recent and the cluster shows no sign that anything has changed since.
    fn still_current(&self, nodes: &[Arc<Node>]) -> Option<Inventory> {
        let (state, finder) = (self.state(), NodesByInstance::new(nodes.iter()));
        let is_settled = |group: &NodeGroup| {
            let is_filled = group.instances.len() == group.target_size as usize || group.launch_failure.is_some();
            is_filled && group.instances.iter().all(|instance| finder.node_of(instance).is_some())
        };
        let (_, last) = state.last.as_ref().filter(|(at, _)| at.elapsed() < IDLE_LIFETIME)?;
        (last.groups.iter().all(is_settled) && !state.histories.values().any(History::is_recent)).then(|| last.clone())
    }
}

#[async_trait]
impl CloudProvider for Aws {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        if let Some(inventory) = self.still_current(nodes) {
            return Ok(inventory);
        }
        let writes = self.state().writes;
        let listed = self.settings.discovery.list(&self.clients).await?;
        let described = self.catalog.zone_ids().await;
        let zone_ids = {
            let instances = listed.values().flat_map(|group| group.instances());
            let seen = instances.filter_map(|it| it.availability_zone.clone().zip(it.availability_zone_id.clone()));
            let known = &mut self.state().zone_ids;
            known.extend(seen.chain(described));
            known.clone()
        };

        let groups: Vec<_> =
            listed.iter().map(|(name, group)| Box::pin(self.node_group(name, group, &zone_ids))).collect();
        let mut inventory = Inventory::default();
        for (group, problems) in futures::stream::iter(groups).buffered(PARALLEL_GROUPS).collect::<Vec<_>>().await {
            inventory.terms.warnings.extend(problems.iter().map(|problem| format!("group {}: {problem}", group.name)));
            inventory.groups.push(group);
        }
        for name in self.settings.discovery.named.keys().filter(|name| !listed.contains_key(*name)) {
            let cause =
                format!("--nodes names {name}, but AWS has no such Auto Scaling group in {}", self.clients.region);
            inventory.groups.push(NodeGroup {
                name: name.into(),
                no_growth: Some(cause.as_str().into()),
                ..NodeGroup::default()
            });
            inventory.terms.warnings.push(cause);
        }
        let rebalancing: Vec<&str> =
            listed.iter().filter(|(_, group)| rebalances_zones(group)).map(|(name, _)| name.as_str()).collect();
        if !rebalancing.is_empty() {
            let names = rebalancing.join(", ");
            inventory.terms.warnings.push(format!(
                "AZRebalance is on in {names}: AWS may end machines there, undrained, to even out zones"
            ));
        }
        if listed.is_empty() {
            inventory
                .terms
                .warnings
                .push(format!("no Auto Scaling group in {} matches the flags", self.clients.region));
        }

        let mut state = self.state();
        state.last = (state.writes == writes).then(|| (Instant::now(), inventory.clone()));
        Ok(inventory)
    }

    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        self.in_turn(group, self.add_machines(group, delta, zones)).await
    }

    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        self.in_turn(group, self.terminate(group, instance)).await
    }

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        self.in_turn(group, self.lower(group, count)).await
    }
}
