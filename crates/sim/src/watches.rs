//! Watches that lag, fall silent, fail and lose events until they list again.

use crate::Safeguard;
use crate::api::{Connection, failure};
use crate::world::World;
use bellows_cluster::live::WatchEvent;
use bellows_model::{Kind, Object, ObjectKey, Snapshot};
use std::time::Duration;

pub(crate) const KINDS: [Kind; 7] = [
    Kind::Pod,
    Kind::Node,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::CSINode,
    Kind::StorageClass,
    Kind::PodDisruptionBudget,
];

pub(crate) fn identify(object: &Object) -> (Kind, ObjectKey) {
    let global = |name: &bellows_model::Str| ObjectKey::global(name.clone());
    match object {
        Object::Pod(it) => (Kind::Pod, it.key.clone()),
        Object::Claim(it) => (Kind::PersistentVolumeClaim, it.key.clone()),
        Object::Budget(it) => (Kind::PodDisruptionBudget, it.key.clone()),
        Object::Node(it) => (Kind::Node, global(&it.name)),
        Object::Volume(it) => (Kind::PersistentVolume, global(&it.name)),
        Object::CsiNode(it) => (Kind::CSINode, global(&it.name)),
        Object::StorageClass(it) => (Kind::StorageClass, global(&it.name)),
        other => unreachable!("the simulation makes no {other:?}"),
    }
}

pub(crate) fn objects_of(cluster: &Snapshot, kind: Kind) -> Vec<Object> {
    fn all<'a, T: Clone + 'a>(
        values: impl Iterator<Item = &'a std::sync::Arc<T>>,
        wrap: fn(T) -> Object,
    ) -> Vec<Object> {
        values.map(|value| wrap(T::clone(value))).collect()
    }
    match kind {
        Kind::Pod => all(
            cluster.unbound_pods.values().chain(cluster.bound_pods.values().flat_map(|pods| pods.iter())),
            Object::Pod,
        ),
        Kind::Node => all(cluster.nodes.values(), Object::Node),
        Kind::PersistentVolumeClaim => all(cluster.claims.values(), Object::Claim),
        Kind::PersistentVolume => all(cluster.volumes.values(), Object::Volume),
        Kind::CSINode => all(cluster.csi_nodes.values(), Object::CsiNode),
        Kind::StorageClass => all(cluster.storage_classes.values(), Object::StorageClass),
        _ => all(cluster.budgets.values(), Object::Budget),
    }
}

pub(crate) struct Watch {
    pub kind: Kind,
    /// How much of the log has been delivered. `None` calls for a list.
    position: Option<usize>,
    silent_until: Duration,
}

impl Watch {
    pub fn new(kind: Kind, world: &mut World) -> Self {
        Self { kind, position: None, silent_until: world.within(3.0) }
    }

    /// What arrives in this step.
    pub fn poll(&mut self, world: &mut World, connection: &Connection) -> Vec<WatchEvent> {
        let (kind, age, mut link) = (self.kind, world.age(), connection.link());
        if age < self.silent_until {
            return Vec::new();
        }
        if self.position.is_some() && world.inject_fault(0.0003) {
            (self.position, self.silent_until) = (None, world.within(25.0));
            world.note(format!("{}'s watch of {kind:?} fails", connection.name));
            link.failing_since.insert(kind, age);
            return if world.without == Some(Safeguard::WatchFailures) {
                Vec::new()
            } else {
                vec![WatchEvent::Failed(failure("gone"))]
            };
        }
        if world.inject_fault(0.002) {
            self.silent_until = world.within(20.0);
            // Its events are lost, and only a list brings back what they said.
            self.position = self.position.filter(|_| world.chance(0.7));
            world.note(format!(
                "{}'s watch of {kind:?} falls silent until {:.1}",
                connection.name,
                self.silent_until.as_secs_f64()
            ));
            return Vec::new();
        }

        let is_garbled = kind == Kind::Pod && world.inject_fault(0.001);
        let log = world.logs.get(&kind).map_or(&[][..], Vec::as_slice);
        let mut changes: Vec<WatchEvent> = match self.position.replace(log.len()) {
            Some(position) => log[position..]
                .iter()
                .map(|it| {
                    it.object.clone().map_or(WatchEvent::Deleted(it.key.clone()), |object| {
                        WatchEvent::Applied(it.key.clone(), Box::new(object))
                    })
                })
                .collect(),
            None => {
                link.failing_since.remove(&kind);
                let objects = objects_of(world.cluster(), kind);
                let end = [
                    WatchEvent::Listed(objects.iter().map(|object| identify(object).1).collect()),
                    WatchEvent::Current,
                ];
                objects
                    .into_iter()
                    .map(|object| WatchEvent::Applied(identify(&object).1, Box::new(object)))
                    .chain(end)
                    .collect()
            }
        };
        changes.extend(is_garbled.then(|| WatchEvent::Unreadable(crate::workloads::key("odd"), "garbled".into())));
        if world.without == Some(Safeguard::FreshLooks) {
            changes.iter().for_each(|change| change.clone().apply_to(kind, &mut link.delivered));
        }
        changes
    }
}
