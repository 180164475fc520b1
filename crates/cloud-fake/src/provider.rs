use crate::machines::{Life, Machine, Machines, OWN_LABEL, State, strikes};
use crate::paper::instance_for;
use crate::{Config, players};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::{Instance, InstanceState, Inventory, Node, NodeGroup, NodeGroupSpec, Str};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A cloud whose machines are Node objects. They outlive the process, and the next one adopts them.
pub struct FakeCloud {
    config: Config,
    machines: Machines,
    has_adopted: AtomicBool,
}

impl FakeCloud {
    /// The cloud, and the task that plays its machines. Nothing boots unless that is run.
    pub fn new(config: Config, client: kube::Client) -> (Self, impl Future<Output = ()> + use<>) {
        let machines = Machines::default();
        let play = players::play(client, machines.clone());
        (Self { config, machines, has_adopted: AtomicBool::new(false) }, play)
    }

    /// Returns how long the answer is to take.
    fn launch(&self, group: &str, delta: u32) -> Result<Duration, CloudError> {
        let mut state = self.machines.lock();
        let index = state.index_of(group)?;
        if strikes(&mut state.groups[index].faults.grow_errors) {
            return Err(CloudError::Refused("the cloud refused the request (faults.growErrors)".into()));
        }
        if state.of_group(index).count() + delta as usize > state.groups[index].config.group.max_size as usize {
            return Err(CloudError::Refused("the group would pass its maximum size".into()));
        }
        (0..delta).for_each(|_| state.launch(index));
        if strikes(&mut state.groups[index].faults.grow_timeouts) {
            return Err(CloudError::Unknown("the request timed out (faults.growTimeouts)".into()));
        }
        Ok(state.groups[index].config.delays.answer.0)
    }

    /// Creates a group unless it exists, and takes over those of `nodes` that an earlier run made for it.
    pub fn add_group(
        &self,
        name: &str,
        bounds: RangeInclusive<u32>,
        recipe: &NodeGroupSpec,
        nodes: &[Arc<Node>],
    ) -> Result<(), CloudError> {
        let mut state = self.machines.lock();
        if state.index_of(name).is_err() {
            let unknown = || CloudError::Refused(format!("there is no machine type {}", recipe.machine_type));
            let mut config = self.config.group_of(name.into(), recipe).ok_or_else(unknown)?;
            (config.group.min_size, config.group.max_size) = bounds.into_inner();
            let index = state.add_group(config);
            adopt(&mut state, index, &nodes.iter().collect::<Vec<_>>());
        }
        Ok(())
    }
}

fn is_own(node: &Node) -> bool {
    node.labels.get(OWN_LABEL).is_some() && node.provider_id.starts_with("bellows-fake://")
}

/// Takes over the nodes of an earlier run, and launches what the file's target size still lacks.
fn adopt(state: &mut State, group: usize, members: &[&Arc<Node>]) {
    let config = state.groups[group].config.clone();
    for node in members.iter().filter(|node| is_own(node)) {
        let now = Instant::now();
        let age =
            node.created.map(|created| bellows_model::elapsed(created, jiff::Timestamp::now())).unwrap_or_default();
        let life = Life::Registered(now.checked_sub(age).unwrap_or(now));
        let machine = Machine {
            name: node.name.clone(),
            config: config.clone(),
            zone: node.zone().cloned(),
            launched: now,
            life,
        };
        if machine.provider_id() == node.provider_id {
            state.machines.insert(node.name.clone(), machine);
        }
    }
    (members.len()..config.target_size.unwrap_or(0) as usize).for_each(|_| state.launch(group));
}

#[async_trait]
impl CloudProvider for FakeCloud {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let mut state = self.machines.lock();
        if !self.has_adopted.swap(true, Ordering::Relaxed) {
            let config = self.config.with_created_groups(nodes);
            for (group, members) in config.groups.iter().zip(config.members(nodes)) {
                let index = state.add_group(group.clone());
                adopt(&mut state, index, &members);
            }
        }
        // Groups that were created come after the file's, and have no members but their own machines.
        let members = self.config.members(nodes).into_iter().chain(std::iter::repeat(Vec::new()));
        let instance = |machine: &Machine| Instance {
            id: machine.provider_id(),
            node: None,
            zone: None,
            state: match machine.life {
                Life::NoCapacity => InstanceState::Failed("the cloud has no capacity for this group".into()),
                Life::Ending => InstanceState::Deleting,
                _ => InstanceState::Alive,
            },
        };
        let groups = state.groups.iter().zip(members).map(|(group, members)| {
            let own = state.machines.values().filter(|machine| Arc::ptr_eq(&machine.config, &group.config));
            let protected = || InstanceState::Protected("the fake cloud deletes only nodes that it made".into());
            let foreign = members.into_iter().filter(|node| !is_own(node)).map(|node| instance_for(node, protected()));
            let instances: Vec<Instance> = own.map(instance).chain(foreign).collect();
            let target_size = instances.iter().filter(|it| it.state != InstanceState::Deleting).count() as u32;
            NodeGroup { target_size, instances, ..group.config.group.clone() }
        });
        Ok(Inventory { groups: groups.collect(), terms: self.config.terms() })
    }

    async fn grow(&self, group: &str, delta: u32, _: &[Str]) -> Result<(), CloudError> {
        let delay = self.launch(group, delta)?;
        tokio::time::sleep(delay).await;
        Ok(())
    }

    async fn delete(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        let mut state = self.machines.lock();
        let index = state.index_of(group)?;
        if strikes(&mut state.groups[index].faults.delete_errors) {
            return Err(CloudError::Refused("the cloud refused the request (faults.deleteErrors)".into()));
        }
        let is_it = |machine: &&mut Machine| machine.config.group.name == group && machine.provider_id() == *instance;
        let machine = state.machines.values_mut().find(is_it);
        machine.ok_or_else(|| CloudError::Refused(format!("the fake cloud has no machine {instance}")))?.life =
            Life::Ending;
        Ok(())
    }

    /// Every request here gets a machine at once, if only a failed one, so there is nothing to withdraw.
    async fn withdraw(&self, group: &str, _: u32) -> Result<(), CloudError> {
        self.machines.lock().index_of(group).map(drop)
    }

    async fn create_group(&self, recipe: &NodeGroupSpec) -> Result<(), CloudError> {
        self.add_group(&recipe.group_name(), 0..=NodeGroupSpec::MAX_SIZE, recipe, &[])
    }

    async fn delete_group(&self, group: &str) -> Result<(), CloudError> {
        let mut state = self.machines.lock();
        let index = state.index_of(group)?;
        if index < self.config.groups.len() || state.of_group(index).next().is_some() {
            return Err(CloudError::Refused(format!("group {group} is declared in the file, or is not empty")));
        }
        state.groups.remove(index);
        Ok(())
    }
}
