//! The fake cloud's [`CloudProvider`]. It only changes the shared record, which the controllers then make real.

use crate::events::{DRIFT, Event};
use crate::instances::{FakeInstance, Phase, SharedState, is_own_node, take_fault};
use crate::offline::instance_for;
use crate::{Config, controllers};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider, LaunchResult};
use bellows_model::{
    CloudErrorKind, Instance, InstanceState, InterruptionNotice, Inventory, Node, NodeGroup, NodeGroupSpec, PowerState,
    Str,
};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The longest that a notice takes to arrive.
const NOTICE_DELAY: Duration = Duration::from_millis(200);

/// A cloud whose instances are Node objects. They outlive the process, and the next one adopts them.
pub struct FakeCloud {
    config: Config,
    state: SharedState,
    /// Set by the first inventory, which is the first call that is given the cluster's nodes.
    has_adopted_nodes: AtomicBool,
}

/// An increase that has taken effect.
struct Increase {
    instance_ids: Vec<Str>,
    answer_delay: Duration,
}

impl FakeCloud {
    /// Returns the cloud, and the task that runs its controllers. No instance registers unless that task is run.
    pub fn new(config: Config, client: kube::Client) -> (Self, impl Future<Output = ()> + use<>) {
        let cloud = Self::without_controllers(config);
        let controllers = controllers::run(client, cloud.state.clone());
        (cloud, controllers)
    }

    fn without_controllers(config: Config) -> Self {
        Self { config, state: SharedState::default(), has_adopted_nodes: AtomicBool::new(false) }
    }

    /// Creates a group unless it exists, and adopts those of `nodes` that an earlier process created for it.
    pub fn add_group(
        &self,
        name: &str,
        bounds: RangeInclusive<u32>,
        spec: &NodeGroupSpec,
        nodes: &[Arc<Node>],
    ) -> Result<(), CloudError> {
        let mut state = self.state.lock();
        if state.group_mut(name).is_ok() {
            return Ok(());
        }
        let Some(mut config) = self.config.autoprovisioned_group(name.into(), spec) else {
            return Err(CloudError::Refused(format!("there is no machine type {}", spec.machine_type)));
        };
        config.group.min_size = *bounds.start();
        config.group.max_size = *bounds.end();
        let config = state.add_group(config);
        state.adopt(&config, &nodes.iter().collect::<Vec<_>>());
        Ok(())
    }

    /// Launches instances and returns their ids, after `delays.answer`.
    async fn launch(&self, group: &str, delta: u32) -> Result<Vec<Str>, CloudError> {
        let increase = self.apply_increase(group, delta)?;
        tokio::time::sleep(increase.answer_delay).await;
        Ok(increase.instance_ids)
    }

    fn apply_increase(&self, name: &str, delta: u32) -> Result<Increase, CloudError> {
        let mut state = self.state.lock();
        let group = state.group_mut(name)?;
        if take_fault(&mut group.remaining_faults.grow_errors) {
            return Err(CloudError::Refused("the cloud refused the request (faults.growErrors)".into()));
        }
        let config = group.config.clone();
        if state.target_size(&config) + delta as usize > config.group.max_size as usize {
            return Err(CloudError::Refused("the group would pass its maximum size".into()));
        }
        let instance_ids = (0..delta).map(|_| state.launch(&config)).collect();
        if take_fault(&mut state.group_mut(name)?.remaining_faults.grow_timeouts) {
            return Err(CloudError::Unknown("the request timed out (faults.growTimeouts)".into()));
        }
        Ok(Increase { instance_ids, answer_delay: config.delays.answer.0 })
    }
}

fn describe(instance: &FakeInstance) -> Instance {
    let state = match instance.phase {
        Phase::NoCapacity => InstanceState::Failed("the cloud has no capacity for this group".into()),
        Phase::Deleting | Phase::Terminated(_) => InstanceState::Deleting,
        Phase::Booting | Phase::Registered(_) | Phase::NeverRegisters => InstanceState::Alive,
    };
    Instance { id: instance.provider_id(), node: None, zone: None, state }
}

#[async_trait]
impl CloudProvider for FakeCloud {
    async fn inventory(&self, nodes: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let mut state = self.state.lock();
        if !self.has_adopted_nodes.swap(true, Ordering::Relaxed) {
            let file = self.config.with_created_groups(nodes);
            let mut members = file.members(nodes);
            for config in &file.groups {
                let config = state.add_group(config.clone());
                state.adopt(&config, &members.remove(&config.group.name).unwrap_or_default());
            }
        }

        let mut members = self.config.members(nodes);
        let mut groups = Vec::new();
        for config in state.groups.iter().map(|group| &group.config) {
            let mut group = NodeGroup { target_size: state.target_size(config) as u32, ..config.group.clone() };
            for instance in state.instances_of(config) {
                group.instances.push(describe(instance));
                if instance.is_launched_drifted || instance.has_event(Event::Drift) {
                    group.drifted.insert(instance.provider_id(), DRIFT.into());
                }
                if instance.phase == Phase::NoCapacity {
                    group.launch_failure_kind = Some(CloudErrorKind::InsufficientCapacity);
                }
            }
            for node in members.remove(&group.name).unwrap_or_default() {
                if !is_own_node(node) {
                    let protected = InstanceState::Protected("the fake cloud deletes only nodes that it made".into());
                    group.instances.push(instance_for(node, protected));
                    group.target_size += 1;
                }
            }
            groups.push(group);
        }
        Ok(Inventory { groups, terms: self.config.provider_info(nodes) })
    }

    async fn grow(&self, group: &str, delta: u32, _zones: &[Str]) -> Result<(), CloudError> {
        self.launch(group, delta).await?;
        Ok(())
    }

    /// A launch beyond `faults.capacity` is accepted too. As in a real cloud, the next inventory shows that it failed.
    async fn increase_size(&self, group: &str, delta: u32, _zones: &[Str]) -> Vec<LaunchResult> {
        match self.launch(group, delta).await {
            Ok(ids) => ids.into_iter().map(|id| LaunchResult::Accepted { instance: Some(id) }).collect(),
            Err(error) => vec![LaunchResult::Failed(error.into()); delta as usize],
        }
    }

    /// It never waits, so the default `delete_instance` deletes right after its precondition.
    async fn delete(&self, group: &str, id: &Str) -> Result<(), CloudError> {
        let mut state = self.state.lock();
        if take_fault(&mut state.group_mut(group)?.remaining_faults.delete_errors) {
            return Err(CloudError::Refused("the cloud refused the request (faults.deleteErrors)".into()));
        }
        for instance in state.instances.values_mut() {
            if instance.config.group.name == group && instance.provider_id() == *id {
                if instance.is_counted() {
                    instance.phase = Phase::Deleting;
                }
                return Ok(());
            }
        }
        Err(CloudError::Refused(format!("the fake cloud has no instance {id}")))
    }

    /// Every request gets an instance at once, even if it is a failed one, so there is never anything to cancel.
    async fn withdraw(&self, group: &str, _count: u32) -> Result<(), CloudError> {
        self.state.lock().group_mut(group)?;
        Ok(())
    }

    async fn interruption_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        tokio::time::sleep(NOTICE_DELAY).await;
        Ok(std::mem::take(&mut self.state.lock().notices))
    }

    async fn power_states(&self, ids: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        let state = self.state.lock();
        let known = state.instances.values().filter(|instance| ids.contains(&instance.provider_id()));
        let power_state = |instance: &FakeInstance| match instance.phase {
            Phase::Terminated(_) => PowerState::Terminated,
            Phase::Deleting | Phase::NoCapacity => PowerState::Stopped,
            Phase::Booting | Phase::Registered(_) | Phase::NeverRegisters => PowerState::Running,
        };
        Ok(known.map(|instance| (instance.provider_id(), power_state(instance))).collect())
    }

    async fn create_group(&self, spec: &NodeGroupSpec) -> Result<(), CloudError> {
        self.add_group(&spec.group_name(), 0..=NodeGroupSpec::MAX_SIZE, spec, &[])
    }

    async fn delete_group(&self, name: &str) -> Result<(), CloudError> {
        let mut state = self.state.lock();
        let config = state.group_mut(name)?.config.clone();
        if self.config.has_group(name) || state.target_size(&config) > 0 {
            return Err(CloudError::Refused(format!("group {name} is declared in the file, or is not empty")));
        }
        state.groups.retain(|group| group.config.group.name != name);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bellows_cloud::{CloudFailure, Precondition, Unconditional};

    async fn cloud(faults: &str) -> FakeCloud {
        let file = format!("nodeGroups: [{{name: web, maxSize: 9, faults: {{{faults}}}}}]");
        let cloud = FakeCloud::without_controllers(Config::parse(&file).unwrap());
        cloud.inventory(&[]).await.unwrap();
        cloud
    }

    async fn group(cloud: &FakeCloud) -> NodeGroup {
        cloud.inventory(&[]).await.unwrap().groups.remove(0)
    }

    #[tokio::test]
    async fn an_increase_returns_ids_and_a_stock_out_has_its_kind() {
        let cloud = cloud("capacity: 2").await;
        let results = cloud.increase_size("web", 2, &[]).await;
        let launched = group(&cloud).await;
        assert_eq!((results.len(), launched.instances.len(), launched.launch_failure_kind), (2, 2, None));
        for instance in launched.instances {
            assert!(results.contains(&LaunchResult::Accepted { instance: Some(instance.id) }));
        }

        cloud.increase_size("web", 1, &[]).await;
        assert_eq!(group(&cloud).await.launch_failure_kind, Some(CloudErrorKind::InsufficientCapacity));
    }

    #[tokio::test]
    async fn a_refused_increase_launches_nothing_and_a_timed_out_one_launches_everything() {
        let cloud = cloud("growErrors: 1, growTimeouts: 1").await;
        let refused = cloud.increase_size("web", 1, &[]).await;
        assert!(matches!(refused[..], [LaunchResult::Failed(CloudFailure { error: CloudError::Refused(_), .. })]));
        assert_eq!(group(&cloud).await.target_size, 0);

        let timed_out = cloud.increase_size("web", 1, &[]).await;
        assert!(matches!(timed_out[..], [LaunchResult::Failed(CloudFailure { error: CloudError::Unknown(_), .. })]));
        assert_eq!(group(&cloud).await.target_size, 1);
    }

    struct PodWasBound;

    #[async_trait]
    impl Precondition for PodWasBound {
        async fn check(&self) -> Result<(), String> {
            Err("a pod was bound".into())
        }
    }

    #[tokio::test]
    async fn an_instance_is_deleted_only_if_the_precondition_holds() {
        let cloud = cloud("").await;
        cloud.grow("web", 1, &[]).await.unwrap();
        let id = group(&cloud).await.instances.remove(0).id;

        let failure = cloud.delete_instance("web", &id, &PodWasBound).await.unwrap_err();
        assert_eq!(failure.error, CloudError::Refused("a pod was bound".into()));
        assert_eq!(group(&cloud).await.target_size, 1);

        cloud.delete_instance("web", &id, &Unconditional).await.unwrap();
        let group = group(&cloud).await;
        assert_eq!((group.target_size, &group.instances[0].state), (0, &InstanceState::Deleting));
    }
}
