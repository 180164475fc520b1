//! The `ClusterApi` through which Bellows reads and changes the simulated cluster.

use super::world::SharedWorld;
use async_trait::async_trait;
use bellows_cluster::live::{
    ApiError, ClusterApi, Event, Eviction, Lease, ListScope, NodeEdit, PodRelease, StatusWrite, WatchEvent,
};
use bellows_model::{Kind, Node, Object, ObjectKey, Pod, StatusUpdate, Timestamp};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

/// If calls took no time, a loop of retries would never let the virtual clock move.
const LATENCY: Duration = Duration::from_millis(20);
/// The real call is a watch that the server ends after this long.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);

pub(super) struct ApiClient(pub SharedWorld);

fn unsupported(action: &str) -> ApiError {
    ApiError { action: action.into(), cause: "a backtest does not simulate that".into(), status: None }
}

#[async_trait]
impl ClusterApi for ApiClient {
    async fn list(&self, scope: &ListScope) -> Result<Vec<Object>, ApiError> {
        sleep(LATENCY).await;
        let world = self.0.lock();
        let cluster = world.cluster();
        let as_pod = |pod: &Arc<Pod>| Object::Pod(Pod::clone(pod));
        let as_node = |node: &Arc<Node>| Object::Node(Node::clone(node));
        Ok(match (scope.kind, &scope.field) {
            (Kind::Pod, Some(("spec.nodeName", node))) => cluster.pods_on(node).iter().map(as_pod).collect(),
            (Kind::Pod, Some(("metadata.name", name))) => {
                let key = ObjectKey::new(scope.namespace.clone().unwrap_or_default(), name.clone());
                world.api.pod(&key).into_iter().map(as_pod).collect()
            }
            (Kind::Node, Some(("metadata.name", name))) => cluster.nodes.get(name).into_iter().map(as_node).collect(),
            (Kind::Node, None) => cluster.nodes.values().map(as_node).collect(),
            _ => return Err(unsupported("list these objects")),
        })
    }

    async fn changes_since(&self, kind: Kind, version: &str) -> Result<Vec<WatchEvent>, ApiError> {
        sleep(CATCH_UP_TIME).await;
        Ok(self.0.lock().api.changes_since(kind, version.parse().unwrap_or_default()))
    }

    async fn edit_node(&self, name: &str, _: &str, edit: NodeEdit) -> Result<(), ApiError> {
        sleep(LATENCY).await;
        if matches!(edit, NodeEdit::MarkOutOfService { .. }) {
            return Err(unsupported("mark a node as out of service"));
        }
        self.0.change(|world| world.edit_node(name, edit));
        Ok(())
    }

    async fn evict(&self, pod: &Pod, grace_seconds: u32) -> Result<Eviction, ApiError> {
        sleep(LATENCY).await;
        Ok(self.0.change(|world| world.evict(&pod.key, &pod.uid, Duration::from_secs(grace_seconds.into()))))
    }

    async fn release_pod(&self, pod: &Pod) -> Result<PodRelease, ApiError> {
        sleep(LATENCY).await;
        self.0.change(|world| world.release_pod(&pod.key, &pod.uid));
        Ok(PodRelease::Released)
    }

    async fn restore_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        sleep(LATENCY).await;
        self.0.change(|world| world.restore_pod(&pod.key, &pod.uid));
        Ok(())
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        sleep(LATENCY).await;
        self.0.change(|world| match kind {
            Kind::PersistentVolumeClaim => world.recreate_claim(key, uid),
            _ => world.remove(kind, key),
        });
        Ok(())
    }

    /// Plans read a buffer's spec, or the status that was recorded.
    async fn write_status(&self, _: &StatusUpdate) -> Result<StatusWrite, ApiError> {
        Ok(StatusWrite::Outdated)
    }

    async fn read_config(&self, _: &ObjectKey) -> Result<BTreeMap<String, String>, ApiError> {
        Ok(BTreeMap::new())
    }

    async fn write_config(&self, _: &ObjectKey, _: &[(&str, &str)], _: Timestamp) -> Result<(), ApiError> {
        Ok(())
    }

    async fn post_event(&self, _: &Event, _: Timestamp) -> Result<(), ApiError> {
        Ok(())
    }

    async fn read_lease(&self, _: &ObjectKey) -> Result<Option<Lease>, ApiError> {
        Err(unsupported("read a Lease"))
    }

    async fn write_lease(&self, _: &ObjectKey, _: &Lease) -> Result<(), ApiError> {
        Err(unsupported("write a Lease"))
    }
}
