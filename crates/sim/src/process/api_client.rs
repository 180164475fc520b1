//! One process's `ClusterApi`. Its calls take time, are throttled, and are lost before or after they take effect.

use super::Role;
use crate::Safeguard;
use crate::cluster::{StoredLease, objects_of};
use crate::scenario::{Fault, Trigger};
use crate::world::{SharedWorld, World};
use async_trait::async_trait;
use bellows_cluster::live::{
    ApiError, ClusterApi, Event, Eviction, Lease, ListScope, NodeEdit, PodRelease, WatchEvent,
};
use bellows_model::{Kind, Object, ObjectKey, Pod, Snapshot, Str, Timestamp, keys};
use std::collections::BTreeMap;
use std::time::Duration;

/// The longest that a request, or its answer, is on its way.
pub(crate) const LONGEST_ONE_WAY: Duration = Duration::from_millis(30);
/// The key of the status ConfigMap under which Bellows stores its state.
const STATE_KEY: &str = "bellows.v1";

pub(super) struct ApiClient {
    world: SharedWorld,
    process: Str,
}

fn error(status: Option<u16>, cause: &str) -> ApiError {
    ApiError { action: "call the API server".into(), cause: cause.into(), status }
}

impl ApiClient {
    pub fn new(world: &SharedWorld, process: &Str) -> Self {
        Self { world: world.clone(), process: process.clone() }
    }

    /// The way to the server, or back.
    async fn travel(&self) -> Result<(), ApiError> {
        let delay;
        let is_lost;
        {
            let mut world = self.world.lock();
            delay = world.up_to(LONGEST_ONE_WAY);
            is_lost = world.processes[&self.process].is_killed() || world.inject(Fault::ApiCallLost, 0.02);
        }
        tokio::time::sleep(delay).await;
        if is_lost { Err(error(None, "the connection broke")) } else { Ok(()) }
    }

    async fn round_trip<T>(&self, serve: impl FnOnce(&mut World) -> Result<T, ApiError>) -> Result<T, ApiError> {
        self.travel().await?;
        let answer = serve(&mut self.world.lock());
        self.travel().await?;
        answer
    }

    async fn call<T>(&self, serve: impl FnOnce(&mut World) -> Result<T, ApiError>) -> Result<T, ApiError> {
        self.round_trip(|world| {
            if world.age() < world.api.throttled_until || world.inject(Fault::ApiThrottled, 0.03) {
                return Err(error(Some(429), "too many requests"));
            }
            serve(world)
        })
        .await
    }

    async fn write<T>(&self, what: &str, serve: impl FnOnce(&mut World) -> T) -> Result<T, ApiError> {
        self.world.lock().check_may_write(&self.process, what);
        self.call(|world| Ok(serve(world))).await
    }

    /// Leader election has a priority level of its own in the API server, so it is not throttled.
    async fn lease_call<T>(&self, serve: impl FnOnce(&mut World) -> Result<T, ApiError>) -> Result<T, ApiError> {
        self.round_trip(|world| {
            if world.age() < world.processes[&self.process].lease_unreachable_until {
                return Err(error(None, "the Lease is out of reach"));
            }
            serve(world)
        })
        .await
    }
}

fn objects_in(cluster: &Snapshot, scope: &ListScope) -> Vec<Object> {
    let as_object = |pod: &std::sync::Arc<Pod>| Object::Pod(Pod::clone(pod));
    match &scope.field {
        None => objects_of(cluster, scope.kind),
        Some(("spec.nodeName", node)) if node.is_empty() => cluster.unbound_pods.values().map(as_object).collect(),
        Some(("spec.nodeName", node)) => cluster.pods_on(node).iter().map(as_object).collect(),
        Some(("metadata.name", name)) => {
            let mut objects = objects_of(cluster, scope.kind);
            objects.retain(|object| object.key().name == *name);
            objects
        }
        Some((field, _)) => unreachable!("the simulation cannot select by {field}"),
    }
}

#[async_trait]
impl ClusterApi for ApiClient {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        self.call(|world| {
            if world.lacks(Safeguard::FreshLooks) {
                return Ok(objects_in(world.processes[&self.process].delivered.snapshot(), scope));
            }
            let objects = objects_in(world.cluster(), scope);
            world.count_read(objects.len());
            match objects.iter().find(|object| world.api.is_undecodable(scope.kind, &object.key())) {
                Some(object) => Err(error(None, &format!("{} cannot be decoded", object.key()))),
                None => Ok(objects),
            }
        })
        .await
    }

    async fn changes_since(&self, kind: Kind, version: &str) -> Result<Vec<WatchEvent>, ApiError> {
        self.call(|world| {
            if world.lacks(Safeguard::FreshLooks) {
                return Ok(Vec::new());
            }
            let version = match version.parse() {
                Ok(version) if !world.lacks(Safeguard::IncrementalReads) => version,
                _ => {
                    let events = world.api.list_as_events(kind);
                    world.count_read(events.len());
                    return Ok(events);
                }
            };
            let mut events;
            if world.api.has_history_since(kind, version) {
                events = world.api.events_since(kind, version);
                world.count_read(events.len());
            } else {
                // Bellows has no cheaper way then, so this counts as one read.
                events = world.api.list_as_events(kind);
                world.count_read(1);
            }
            events.push(WatchEvent::Progress(world.api.version(kind).to_string()));
            Ok(events)
        })
        .await
    }

    async fn edit_node(&self, name: &str, _: &str, edit: NodeEdit) -> Result<(), ApiError> {
        let serve = |world: &mut World| {
            world.edit_node(&self.process, name, edit);
            let is_out_of_service =
                world.cluster().nodes.get(name).is_some_and(|node| node.has_taint(keys::OUT_OF_SERVICE_TAINT));
            if matches!(edit, NodeEdit::MarkOutOfService { .. }) && !is_out_of_service {
                return Err(error(None, "the node is Ready, or has been deleted"));
            }
            Ok(())
        };
        self.write("edit a node", serve).await?
    }

    async fn evict(&self, pod: &Pod, _: u32) -> Result<Eviction, ApiError> {
        self.write("evict a pod", |world| {
            if let Some(current) = world.api.pod(&pod.key).cloned()
                && current.uid == pod.uid
                && current.deletion.is_none()
            {
                if !world.budget_allows_eviction(&current) {
                    return Eviction::Refused("its budget allows no disruption".into());
                }
                let node = current.node.as_deref().unwrap_or_default();
                world.note(format_args!("{} evicts {} from {node}", self.process, current.key));
                world.check_eviction(&current);
                world.terminate_pod(&current);
                world.fire(Trigger::PodEvicted);
            }
            world.process_mut(&self.process).tally.evictions_granted += 1;
            Eviction::Granted
        })
        .await
    }

    /// It takes several reads and a write, each as slow as any other call.
    async fn release_pod(&self, pod: &Pod) -> Result<PodRelease, ApiError> {
        self.call(|_| Ok(())).await?;
        self.write("release a pod", |world| world.set_released(&self.process, pod, true)).await?;
        Ok(PodRelease::Released)
    }

    async fn restore_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        self.write("restore a pod", |world| world.set_released(&self.process, pod, false)).await
    }

    /// No workload has opted in to losing its data, so there is nothing that Bellows may delete.
    async fn delete(&self, kind: Kind, key: &ObjectKey, _: &str) -> Result<(), ApiError> {
        let promise = if kind == Kind::Pod { 3 } else { 2 };
        self.world.lock().violate(format!("promise {promise}: {kind:?} {key} was deleted outright"));
        Ok(())
    }

    async fn read_config(&self, _: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        self.call(|world| {
            if world.age() < world.api.config_unreadable_until || world.inject(Fault::ConfigMapUnreadable, 0.3) {
                world.note(format_args!("{} fails to read the status ConfigMap", self.process));
                return Err(error(Some(500), "etcd timed out"));
            }
            if world.api.lease.is_some() && world.processes[&self.process].role == Role::Acting {
                let now = world.age();
                for process in world.processes.values_mut() {
                    process.note_state_read(now);
                }
                world.processes.entry(self.process.clone()).and_modify(|process| process.term_start = now);
            }
            Ok(if world.lacks(Safeguard::StoredState) { BTreeMap::new() } else { world.api.config_map.clone() })
        })
        .await
    }

    async fn write_config(&self, _: &ObjectKey, values: &[(&str, &str)], _: Timestamp) -> Result<(), ApiError> {
        let sent = self.world.lock().age();
        if values.iter().any(|(key, _)| *key == STATE_KEY) {
            self.world.lock().process_mut(&self.process).state_write_sent = Some(sent);
        }
        self.write("write the status ConfigMap", |world| {
            for (key, value) in values {
                world.api.config_map.insert(key.to_string(), value.to_string());
                if *key == STATE_KEY {
                    world.process_mut(&self.process).state_write_landed = Some(sent);
                }
            }
        })
        .await
    }

    async fn post_event(&self, event: &Event, _: Timestamp) -> Result<(), ApiError> {
        self.write("post an Event", |world| world.check_event(&self.process, event)).await
    }

    async fn read_lease(&self, _: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        self.lease_call(|world| Ok(world.api.lease.as_ref().map(|stored| stored.lease.clone()))).await
    }

    async fn write_lease(&self, _: &ObjectKey, lease: &Lease) -> Result<(), ApiError> {
        self.world.lock().check_is_not_dry_run(&self.process, "write the Lease");
        self.lease_call(|world| {
            let current = world.api.lease.as_ref().map(|stored| &stored.lease);
            if current.map_or("", |current| &current.version) != lease.version {
                return Err(error(Some(409), "conflict"));
            }
            if !lease.holder.is_empty() && current.is_none_or(|current| current.holder != lease.holder) {
                let deleting = world.instances.values().filter(|instance| instance.is_deletion_sent);
                let in_flight = deleting.filter(|instance| !instance.has_ended()).count();
                world.note(format_args!("{} takes the Lease; deletions in flight: {in_flight}", lease.holder));
            }
            let lease = Lease { version: world.unique_name("version").into(), ..lease.clone() };
            world.api.lease = Some(StoredLease { lease, written: world.age() });
            Ok(())
        })
        .await
    }
}
