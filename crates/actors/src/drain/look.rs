//! The ways in which a drain checks on its node.

use super::{Job, Step};
use crate::messages::{DrainOutcome, GetView};
use bellows_cluster::live::ListScope;
use bellows_model::{Kind, ObjectKey, Snapshot, Store};
use bellows_plan::{DrainStatus, validate_removal};

impl Job {
    /// The cache's view, provided that it is current and has seen no binding to the node.
    pub(super) async fn view(&self) -> Step<Snapshot> {
        let view = self.cache.send(GetView(Some(self.removal.node.clone()))).await;
        let view = view.map_err(|error| DrainOutcome::Failed(error.to_string()))?;
        match (view.trace, view.doubt) {
            (Some(trace), _) => Err(DrainOutcome::Undone(trace)),
            (None, Some(doubt)) => Err(DrainOutcome::Aborted(doubt)),
            (None, None) => Ok(view.snapshot),
        }
    }

    /// Judges the node by the cache. That is good enough to wait by, but not to act on.
    pub(super) async fn glance(&self) -> Step<DrainStatus> {
        self.judge(self.view().await?).await
    }

    /// Judges the node by what the API server says now, since a watch can lag without showing it.
    pub(super) async fn look(&self) -> Step<DrainStatus> {
        let node = &self.removal.node;
        self.glance().await?;
        let mut fresh = Store::default();
        // A binding shows on the pod, then on its claims and volumes, and last on the node. Reading
        // in that order, one that is under way cannot slip between two reads.
        self.read(&ListScope::pods_on(""), &mut fresh).await?;
        // Even if the cache has no volume on the node, since that is just what a lagging watch would hide.
        self.read(&ListScope::all(Kind::PersistentVolumeClaim), &mut fresh).await?;
        self.read(&ListScope::all(Kind::PersistentVolume), &mut fresh).await?;
        self.read(&ListScope::pods_on(node), &mut fresh).await?;
        self.read(&ListScope::one(Kind::Node, &ObjectKey::global(node.clone())), &mut fresh).await?;

        let (fresh, mut snapshot) = (fresh.snapshot().clone(), self.view().await?);
        let nodes = std::sync::Arc::make_mut(&mut snapshot.nodes);
        nodes.remove(node);
        nodes.extend(fresh.nodes.iter().map(|(name, node)| (name.clone(), node.clone())));
        (snapshot.bound_pods, snapshot.unbound_pods) = (fresh.bound_pods, fresh.unbound_pods);
        (snapshot.claims, snapshot.volumes) = (fresh.claims, fresh.volumes);
        self.judge(snapshot).await
    }

    /// A look that must find the node empty.
    pub(super) async fn clean_look(&self) -> Step<DrainStatus> {
        let inspection = self.look().await?;
        match self.still_there(&inspection).next() {
            Some(pod) => Err(DrainOutcome::Undone(format!("pod {} is still on it", pod.key))),
            None => Ok(()),
        }?;
        Ok(inspection)
    }

    async fn read(&self, scope: &ListScope, store: &mut Store) -> Step<()> {
        let objects = self.api.list(scope).await.map_err(|error| DrainOutcome::Undone(error.to_string()))?;
        objects.into_iter().for_each(|object| store.apply(object));
        Ok(())
    }

    async fn judge(&self, snapshot: Snapshot) -> Step<DrainStatus> {
        let (removal, options, now) = (self.removal.clone(), self.env.settings.planning.clone(), (self.env.clock)());
        self.env
            .offload(move || validate_removal(&snapshot, &removal, &options, now))
            .await
            .map_err(DrainOutcome::Undone)
    }
}
