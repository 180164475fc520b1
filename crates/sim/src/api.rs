//! One replica's way to the API server: slow, unreliable, and at times cut off.

use crate::Safeguard;
use crate::watches::objects_of;
use crate::world::{Shared, World};
use async_trait::async_trait;
use bellows_cluster::live::{ApiError, ClusterApi, Event, Eviction, Lease, ListScope, NodeEdit};
use bellows_model::{Effect, Kind, Node, Object, ObjectKey, Pod, Store, Str, Taint, Timestamp, keys};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Link {
    pub is_dead: bool,
    pub lease_cut_until: Duration,
    pub failing_since: BTreeMap<Kind, Duration>,
    /// What its watches have delivered.
    pub delivered: Store,
}

pub(crate) struct Connection {
    pub name: Str,
    pub is_dry_run: bool,
    pub world: Shared,
    pub link: Mutex<Link>,
}

pub(crate) fn failure(cause: &str) -> ApiError {
    ApiError { action: "call".into(), cause: cause.into(), status: None }
}

impl Connection {
    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn travel(&self) -> Result<(), ApiError> {
        let (delay, is_lost) = {
            let mut world = self.world.lock();
            (Duration::from_millis(world.rng.u64(2..60)), world.inject_fault(0.01))
        };
        let was_dead = self.link().is_dead;
        tokio::time::sleep(delay).await;
        if is_lost || was_dead { Err(failure("the connection broke")) } else { Ok(()) }
    }

    /// The answer can be lost after the call took effect.
    async fn call<T>(&self, effect: impl FnOnce(&mut World) -> Result<T, ApiError>) -> Result<T, ApiError> {
        self.travel().await?;
        let outcome = effect(&mut self.world.lock());
        self.travel().await.and(outcome)
    }

    fn reach_lease(&self, world: &World) -> Result<(), ApiError> {
        if world.age() < self.link().lease_cut_until { Err(failure("the lease is out of reach")) } else { Ok(()) }
    }
}

#[async_trait]
impl ClusterApi for Connection {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        self.call(|world| {
            let link = self.link();
            let source =
                if world.without == Some(Safeguard::FreshLooks) { link.delivered.snapshot() } else { world.cluster() };
            let is_in_scope = |object: &Object| match (object, &scope.field) {
                (Object::Pod(pod), Some((_, node))) => pod.node.as_deref().unwrap_or_default() == node,
                (Object::Node(node), Some((_, name))) => node.name == *name,
                _ => true,
            };
            Ok(objects_of(source, scope.kind).into_iter().filter(is_in_scope).collect())
        })
        .await
    }

    async fn edit_node(&self, name: &str, _: &str, edit: NodeEdit) -> Result<(), ApiError> {
        self.check_authority("edit a node", false);
        self.call(|world| {
            let Some(mut node) = world.cluster().nodes.get(name).map(|node| Node::clone(node)) else { return Ok(()) };
            let (key, effect) = match edit {
                NodeEdit::Close { .. } => (keys::DELETION_TAINT, Some(Effect::NoSchedule)),
                NodeEdit::Reopen => (keys::DELETION_TAINT, None),
                NodeEdit::MarkCandidate { .. } => (keys::CANDIDATE_TAINT, Some(Effect::PreferNoSchedule)),
                NodeEdit::UnmarkCandidate => (keys::CANDIDATE_TAINT, None),
            };
            if key == keys::DELETION_TAINT {
                if !node.has_taint(key) {
                    let seen = world.within(0.8);
                    world.taint_seen.insert(name.into(), seen);
                }
                world.note(format!("{} {} {name}", self.name, if effect.is_some() { "closes" } else { "reopens" }));
                world.race_with_taint(name);
            }
            node.taints.retain(|taint| taint.key != key);
            node.taints.extend(effect.map(|effect| Taint { effect, ..Taint::no_schedule(key) }));
            world.put(Object::Node(node));
            Ok(())
        })
        .await
    }

    async fn evict(&self, pod: &Pod, _: u32) -> Result<Eviction, ApiError> {
        self.check_authority("evict", false);
        self.call(|world| {
            let Some(pod) = world.pod(&pod.key).filter(|it| it.uid == pod.uid && it.deletion.is_none()) else {
                return Ok(Eviction::Granted);
            };
            if world.disruptions_allowed(&pod.workload().name) == Some(0) {
                return Ok(Eviction::Refused("its budget".into()));
            }
            world.acts += 1;
            world.note(format!("{} evicts {}", self.name, pod.key));
            world.stop_pod(pod);
            Ok(Eviction::Granted)
        })
        .await
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, _: &str) -> Result<(), ApiError> {
        self.world.lock().violate(format!("promise 2 or 3: {kind:?} {key} was deleted outright"));
        Ok(())
    }

    async fn read_config(&self, _: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        self.call(|world| Ok(world.config.clone())).await
    }

    async fn write_config(&self, _: &ObjectKey, values: &[(&str, &str)], _: Timestamp) -> Result<(), ApiError> {
        self.check_authority("write the status", false);
        self.call(|world| {
            world.config.extend(values.iter().map(|(key, value)| (key.to_string(), value.to_string())));
            Ok(())
        })
        .await
    }

    async fn post_event(&self, _: &Event, _: Timestamp) -> Result<(), ApiError> {
        self.check_authority("post an event", false);
        self.call(|_| Ok(())).await
    }

    async fn read_lease(&self, _: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        self.call(|world| self.reach_lease(world).map(|()| world.lease.clone().map(|(lease, _)| lease))).await
    }

    async fn write_lease(&self, _: &ObjectKey, lease: &Lease) -> Result<(), ApiError> {
        self.call(|world| {
            self.reach_lease(world)?;
            if world.lease.as_ref().map_or("", |(known, _)| &known.version) != lease.version {
                return Err(ApiError { status: Some(409), ..failure("conflict") });
            }
            world.lease = Some((Lease { version: world.fresh_name("version").into(), ..lease.clone() }, world.age()));
            Ok(())
        })
        .await
    }
}
