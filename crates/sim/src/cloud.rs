//! A cloud that times out, launches in part, and lies about its machines.

use crate::api::Connection;
use crate::scheduler::is_on;
use crate::workloads::{DRIVER, WorkloadKind};
use crate::world::World;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::*;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Group {
    pub spec: NodeGroup,
    pub pool: usize,
    /// Every call to grow it fails.
    pub is_broken: bool,
    /// When each request was made that has no machine.
    pub unfilled: Vec<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstancePhase {
    /// Until then.
    Booting(Duration),
    /// Its disks and driver come then.
    Starting(Duration),
    Running,
    NeverRegisters,
    Failed,
    Terminating(Duration),
}

pub(crate) struct CloudInstance {
    pub group: usize,
    pub launched: Duration,
    pub life: InstancePhase,
    /// A deletion that timed out takes effect then.
    pub deletion_due: Option<Duration>,
    /// Its request had been left unfilled.
    pub came_late: bool,
}

impl World {
    pub fn add_groups(&mut self) {
        for pool in 0..self.workloads.len() {
            let (name, kind) = (self.workloads[pool].name.clone(), self.workloads[pool].kind);
            let disks = LocalVolumes {
                storage_class: "local".into(),
                count: 2,
                size: 1 << 30,
                volume_mode: VolumeMode::Filesystem,
                access_modes: vec![AccessMode::ReadWriteOnce],
                labels: Labels::default(),
            };
            let template = NodeTemplate {
                allocatable: Some([("cpu", 4000), ("memory", 1 << 34), ("pods", 30)].into_iter().collect()),
                labels: [("pool", name.clone())].into_iter().collect(),
                csi_drivers: Some(vec![NodeDriver {
                    name: DRIVER.into(),
                    attach_limit: Some(8),
                    topology_keys: Vec::new(),
                }]),
                local_volumes: Some(if kind == WorkloadKind::LocalDisk { vec![disks] } else { Vec::new() }),
                ..NodeTemplate::default()
            };
            for index in 0..self.rng.u8(1..=2) {
                let (max_size, is_broken) = (self.rng.u32(2..=8), index > 0 && self.chance(0.2));
                let spec = NodeGroup {
                    name: format!("{name}-{}", 2 - index).into(),
                    max_size,
                    template: template.clone(),
                    ..NodeGroup::default()
                };
                self.groups.push(Group { spec, pool, is_broken, unfilled: Vec::new() });
            }
        }
    }

    pub fn target_size(&self, group: usize) -> u32 {
        let instances =
            self.instances.values().filter(|it| it.group == group && !matches!(it.life, InstancePhase::Terminating(_)));
        (instances.count() + self.groups[group].unfilled.len()) as u32
    }

    fn launch(&mut self, group: usize, came_late: bool) {
        let (name, boot) = (self.groups[group].spec.name.clone(), self.within(25.0));
        let life = if self.inject_fault(0.05) {
            InstancePhase::NeverRegisters
        } else if self.inject_fault(0.05) {
            InstancePhase::Failed
        } else {
            InstancePhase::Booting(boot)
        };
        let id = self.fresh_name(&name);
        self.note(format!("{id} launches: {life:?}"));
        self.instances.insert(id, CloudInstance { group, launched: self.age(), life, deletion_due: None, came_late });
    }

    pub fn run_instances(&mut self) {
        let age = self.age();
        for group in 0..self.groups.len() {
            // What was left unfilled can land at any moment, such as just when it is withdrawn.
            if !self.groups[group].unfilled.is_empty() && self.chance(0.002) {
                self.groups[group].unfilled.remove(0);
                self.launch(group, true);
            }
        }
        for (id, life, deletion_due) in
            self.instances.iter().map(|(id, it)| (id.clone(), it.life, it.deletion_due)).collect::<Vec<_>>()
        {
            let life = match life {
                InstancePhase::Terminating(at) if at <= age => {
                    self.remove_instance(&id);
                    continue;
                }
                _ if deletion_due.is_some_and(|at| at <= age) => self.end(&id),
                InstancePhase::Booting(at) if at <= age => self.register(&id),
                InstancePhase::Starting(at) if at <= age => self.publish_storage(&id),
                _ => continue,
            };
            self.instances.entry(id).and_modify(|cloud_instance| {
                (cloud_instance.life, cloud_instance.deletion_due) = (life, deletion_due.filter(|at| *at > age))
            });
        }
    }

    fn register(&mut self, id: &Str) -> InstancePhase {
        let group = &self.groups[self.instances[id].group];
        let mut allocatable = group.spec.template.allocatable.clone().unwrap_or_default();
        allocatable.cpu -= if self.workloads[group.pool].kind == WorkloadKind::Oversized { 1000 } else { 0 };
        let labels = group.spec.template.labels.with([(keys::HOSTNAME.into(), id.clone())]);
        let (name, created) = (id.clone(), Some(self.now()));
        self.put(Object::Node(Node {
            name,
            uid: id.clone(),
            provider_id: id.clone(),
            created,
            labels,
            allocatable,
            ready: true,
            ..Node::default()
        }));
        InstancePhase::Starting(self.within(10.0))
    }

    fn publish_storage(&mut self, id: &Str) -> InstancePhase {
        let template = self.groups[self.instances[id].group].spec.template.clone();
        self.put(Object::CsiNode(CsiNode {
            name: id.clone(),
            drivers: template.drivers().into(),
            ..CsiNode::default()
        }));
        let here = NodeSelectorTerm {
            labels: LabelSelector(vec![Requirement::equals(keys::HOSTNAME.into(), id.clone())]),
            name: Vec::new(),
        };
        for disk in template.disks().iter().flat_map(|disks| std::iter::repeat_n(disks, disks.count as usize)) {
            let volume = PersistentVolume {
                name: self.fresh_name(id),
                affinity: Some(Arc::new(NodeSelector(vec![here.clone()]))),
                ..disk.volume()
            };
            self.put(Object::Volume(volume));
        }
        InstancePhase::Running
    }

    fn end(&mut self, id: &Str) -> InstancePhase {
        self.check_deletion(id);
        InstancePhase::Terminating(self.within(5.0))
    }

    fn remove_instance(&mut self, id: &Str) {
        self.instances.remove(id);
        let Some(node) = self.cluster().nodes.get(id).cloned() else { return };
        self.remove(Kind::Node, &ObjectKey::global(id.clone()));
        self.remove(Kind::CSINode, &ObjectKey::global(id.clone()));
        for disk in self.cluster().volumes.clone().values().filter(|volume| is_on(volume, &node)) {
            self.remove(Kind::PersistentVolume, &ObjectKey::global(disk.name.clone()));
        }
    }

    fn group_index(&self, name: &str) -> Result<usize, CloudError> {
        self.groups
            .iter()
            .position(|group| group.spec.name == name)
            .ok_or_else(|| CloudError::Refused("no such group".into()))
    }
}

impl Connection {
    /// Makes a change, which may be refused, or time out before or after it takes effect.
    async fn change(
        &self,
        what: String,
        effect: impl FnOnce(&mut World) -> Result<(), CloudError>,
    ) -> Result<(), CloudError> {
        self.check_authority(&what, true);
        self.travel().await.map_err(|error| CloudError::Refused(error.cause))?;
        let outcome = {
            let mut world = self.world.lock();
            let outcome = if world.inject_fault(0.05) {
                Err(CloudError::Refused("throttled".into()))
            } else if world.inject_fault(0.05) {
                Err(CloudError::Unknown("timed out before the write".into()))
            } else {
                effect(&mut world).and_then(|()| {
                    if world.inject_fault(0.15) {
                        Err(CloudError::Unknown("timed out after the write".into()))
                    } else {
                        Ok(())
                    }
                })
            };
            // Asking a broken group again after each backoff changes nothing.
            world.acts += u32::from(!matches!(outcome, Err(CloudError::Refused(_))));
            world.note(format!("{} asks to {what}: {outcome:?}", self.name));
            outcome
        };
        let is_timeout = matches!(outcome, Err(CloudError::Unknown(_)));
        tokio::time::sleep(Duration::from_millis(if is_timeout { 5000 } else { 200 })).await;
        outcome
    }
}

#[async_trait]
impl CloudProvider for Connection {
    async fn inventory(&self, _: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        self.travel().await.map_err(|error| CloudError::Refused(error.cause))?;
        let groups: Vec<NodeGroup> = {
            let world = self.world.lock();
            let instance = |(id, cloud_instance): (&Str, &CloudInstance)| {
                let state = match cloud_instance.life {
                    InstancePhase::Failed => InstanceState::Failed("no capacity".into()),
                    InstancePhase::Terminating(_) => InstanceState::Deleting,
                    _ => InstanceState::Alive,
                };
                Instance { id: id.clone(), state, ..Instance::default() }
            };
            let group = |(index, group): (usize, &Group)| NodeGroup {
                target_size: world.target_size(index),
                instances: world.instances.iter().filter(|(_, it)| it.group == index).map(instance).collect(),
                ..group.spec.clone()
            };
            world.groups.iter().enumerate().map(group).collect()
        };
        self.travel().await.map(|()| groups.into()).map_err(|error| CloudError::Refused(error.cause))
    }

    async fn grow(&self, group: &str, delta: u32, _: &[Str]) -> Result<(), CloudError> {
        let effect = |world: &mut World| {
            let index = world
                .group_index(group)
                .ok()
                .filter(|&it| !world.groups[it].is_broken)
                .ok_or(CloudError::Refused("broken".into()))?;
            world.check_scale_up(index, delta);
            for _ in 0..delta {
                let age = world.age();
                if world.inject_fault(0.1) {
                    world.groups[index].unfilled.push(age)
                } else {
                    world.launch(index, false)
                }
            }
            Ok(())
        };
        self.change(format!("grow {group} by {delta}"), effect).await
    }

    async fn delete(&self, _: &str, id: &Str) -> Result<(), CloudError> {
        let effect = |world: &mut World| {
            world
                .instances
                .get(id)
                .filter(|it| !matches!(it.life, InstancePhase::Terminating(_)))
                .ok_or(CloudError::Refused("no such machine".into()))?;
            // A machine that is given up on has no taint to keep pods off while a late deletion is on its way.
            if world.cluster().nodes.contains_key(id) && world.inject_fault(0.1) {
                let deletion_due = Some(world.within(20.0));
                world
                    .instances
                    .entry(id.clone())
                    .and_modify(|cloud_instance| cloud_instance.deletion_due = deletion_due);
                return Err(CloudError::Unknown("timed out, and takes effect later".into()));
            }
            let life = world.end(id);
            world.instances.entry(id.clone()).and_modify(|cloud_instance| cloud_instance.life = life);
            Ok(())
        };
        self.change(format!("delete {id}"), effect).await
    }

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        let effect = |world: &mut World| {
            let index = world.group_index(group)?;
            let unfilled = &mut world.groups[index].unfilled;
            unfilled.drain(..unfilled.len().min(count as usize));
            Ok(())
        };
        self.change(format!("withdraw {count} from {group}"), effect).await
    }
}
