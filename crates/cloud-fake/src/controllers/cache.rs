//! The fake cloud's own watches. It shares no cache with the autoscaler that it is there to test.

use crate::instances::OWN_LABEL;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use std::sync::Arc;
use std::time::Duration;

pub(super) struct Cache {
    pub nodes: Store<Node>,
    pub csi_nodes: Store<CSINode>,
    pub pods: Store<Pod>,
    pub claims: Store<PersistentVolumeClaim>,
    pub volumes: Store<PersistentVolume>,
    pub classes: Store<StorageClass>,
    pub attachments: Store<VolumeAttachment>,
    pub capacities: Store<CSIStorageCapacity>,
}

pub(super) trait Kind:
    Resource<DynamicType = ()> + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + Sync + 'static> Kind
    for K
{
}

impl Cache {
    /// Returns the cache, and the task that runs its watches.
    pub fn new(client: &Client) -> (Self, impl Future<Output = ()> + use<>) {
        let mut tasks = Vec::new();
        let all = watcher::Config::default;
        let own = || all().labels(OWN_LABEL);
        let cache = Self {
            nodes: reflect(client, own(), &mut tasks),
            csi_nodes: reflect(client, own(), &mut tasks),
            pods: reflect(client, all().fields("spec.nodeName!="), &mut tasks),
            claims: reflect(client, all(), &mut tasks),
            volumes: reflect(client, all(), &mut tasks),
            classes: reflect(client, all(), &mut tasks),
            attachments: reflect(client, own(), &mut tasks),
            capacities: reflect(client, own(), &mut tasks),
        };
        (cache, join_all(tasks).map(drop))
    }

    pub async fn synced(&self) {
        // An error means that a watch's task was dropped, which happens only when the process is exiting.
        let _ = tokio::join!(
            self.nodes.wait_until_ready(),
            self.csi_nodes.wait_until_ready(),
            self.pods.wait_until_ready(),
            self.claims.wait_until_ready(),
            self.volumes.wait_until_ready(),
            self.classes.wait_until_ready(),
            self.attachments.wait_until_ready(),
            self.capacities.wait_until_ready(),
        );
    }

    pub fn runs_driver(&self, node: &str, driver: &str) -> bool {
        get(&self.csi_nodes, node).is_some_and(|csi| csi.spec.drivers.iter().any(|installed| installed.name == driver))
    }
}

/// A cluster-scoped object by name.
pub(super) fn get<K: Kind>(store: &Store<K>, name: &str) -> Option<Arc<K>> {
    store.get(&ObjectRef::new(name))
}

fn reflect<K: Kind>(client: &Client, config: watcher::Config, tasks: &mut Vec<BoxFuture<'static, ()>>) -> Store<K> {
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), config).modify(|object| object.managed_fields_mut().clear());
    let pause_on_error = |event: Result<watcher::Event<K>, watcher::Error>| async move {
        if let Err(error) = event {
            tracing::debug!(kind = %K::kind(&()), %error, "the fake cloud's watch failed");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tasks.push(events.reflect(writer).for_each(pause_on_error).boxed());
    store
}
