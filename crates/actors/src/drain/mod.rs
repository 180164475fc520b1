//! Removes one node: taint, let the scheduler see it, look, evict, wait, look twice more, delete.

mod eviction;
mod look;

use crate::Env;
use crate::actuator::CloudActuator;
use crate::cache::ClusterCache;
use crate::happening::Happening;
use crate::messages::{Abort, DeleteMachine, DrainEnded, DrainOutcome, Guard, Unguard};
use crate::reporter::Reporter;
use actix::prelude::*;
use bellows_cloud::CloudError;
use bellows_cluster::live::{ClusterApi, NodeEdit};
use bellows_model::{Kind, ObjectKey, keys};
use bellows_plan::{DrainStatus, Removal};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// A binding leaves no trace for up to a second, so one clean look proves nothing.
const BETWEEN_LAST_LOOKS: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);
const TAINT_ECHO_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_ATTEMPTS: u32 = 3;
/// A node that is found with a deletion taint may be one whose machine an earlier leader has just asked to delete.
pub(crate) const ORPHAN_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Job {
    pub removal: Removal,
    pub was_tainted: bool,
    pub env: Env,
    pub reporter: Addr<Reporter>,
    pub api: Arc<dyn ClusterApi>,
    pub cache: Addr<ClusterCache>,
    pub actuator: Addr<CloudActuator>,
}

/// Anything but `Ok` ends the removal.
type Step<T> = Result<T, DrainOutcome>;

pub(crate) struct Drain {
    job: Option<Job>,
    abort: watch::Sender<Option<Abort>>,
}

impl Drain {
    pub fn new(job: Job) -> Self {
        Self { job: Some(job), abort: watch::Sender::new(None) }
    }
}

impl Actor for Drain {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let (Some(job), abort) = (self.job.take(), self.abort.subscribe()) else { return };
        ctx.spawn(job.run(abort).into_actor(self).map(|(), _, ctx| ctx.stop()));
    }
}

impl Handler<Abort> for Drain {
    type Result = ();

    fn handle(&mut self, abort: Abort, _: &mut Context<Self>) {
        self.abort.send_replace(Some(abort));
    }
}

/// Runs a step unless it is overtaken by one of the aborts that it `heeds`.
async fn unless_aborted<T>(
    abort: &mut watch::Receiver<Option<Abort>>,
    heeds: &[Abort],
    step: impl Future<Output = Step<T>>,
) -> Step<T> {
    tokio::select! {
        biased;
        Ok(abort) = abort.wait_for(|abort| abort.is_some_and(|abort| heeds.contains(&abort))) => {
            let why = if *abort == Some(Abort::NeededAgain) { "the node is needed again" } else { "Bellows is shutting down" };
            Err(DrainOutcome::Aborted(why.into()))
        }
        outcome = step => outcome,
    }
}

impl Job {
    async fn run(self, abort: watch::Receiver<Option<Abort>>) {
        let (node, started) = (self.removal.node.clone(), Instant::now());
        let outcome = match self.remove(abort).await {
            Ok(()) => DrainOutcome::Deleted,
            // The actuator lifts that taint once it is safe to.
            Err(outcome) if self.was_tainted && started.elapsed() < ORPHAN_PATIENCE => outcome,
            Err(outcome) => {
                // If this fails too, the actuator lifts the taint once it sees that no drain is behind it.
                persist("reopen a node", async || self.api.edit_node(&node, &self.removal.uid, NodeEdit::Reopen).await)
                    .await;
                outcome
            }
        };
        self.cache.do_send(Unguard(node.clone()));
        self.actuator.do_send(DrainEnded { node, outcome });
    }

    async fn remove(&self, mut abort: watch::Receiver<Option<Abort>>) -> Step<()> {
        let failed = |cause: String| DrainOutcome::Failed(cause);
        self.cache.send(Guard(self.removal.clone())).await.map_err(|error| failed(error.to_string()))?;
        // This write is never abandoned half way, or the taint could land after the undo.
        let close = NodeEdit::Close { cordon: self.env.settings.drain.cordon, at: (self.env.clock)() };
        self.api
            .edit_node(&self.removal.node, &self.removal.uid, close)
            .await
            .map_err(|error| failed(error.to_string()))?;

        let closed = Instant::now();
        let first = unless_aborted(&mut abort, &[Abort::NeededAgain, Abort::Shutdown], self.settle()).await?;
        let last = unless_aborted(&mut abort, &[Abort::Shutdown], self.empty(first, closed)).await?;
        match self
            .actuator
            .send(DeleteMachine(self.removal.clone()))
            .await
            .map_err(|error| failed(error.to_string()))?
        {
            Ok(()) => self.delete_volumes(&last).await,
            Err(CloudError::Refused(cause)) => {
                return Err(failed(format!("the cloud did not delete its machine: {cause}")));
            }
            Err(CloudError::Unknown(cause)) => {
                tracing::warn!(node = ?self.removal.node, ?cause, "a deletion may not have taken effect; the node stays tainted for now");
            }
        }
        Ok(())
    }

    /// Gives the scheduler time to see the taint, and takes the first look.
    async fn settle(&self) -> Step<DrainStatus> {
        let deadline = Instant::now() + TAINT_ECHO_TIMEOUT;
        while self.view().await?.nodes.get(&self.removal.node).is_some_and(|node| !node.has_taint(keys::DELETION_TAINT))
        {
            if Instant::now() >= deadline {
                return Err(DrainOutcome::Failed("its taint never showed in the watch of nodes".into()));
            }
            sleep(POLL / 5).await;
        }
        sleep(self.env.settings.drain.delay_after_taint).await;
        self.look().await
    }

    /// Gets everything off the node, and returns the last clean look.
    async fn empty(&self, first: DrainStatus, closed: Instant) -> Step<DrainStatus> {
        let settings = &self.env.settings.drain;
        self.evict_all(first.pods).await?;
        // A dead kubelet unmounts nothing, so there would be no end to this wait.
        if !self.wait_for(settings.detach_timeout, |it| it.detaching == 0 || !it.node_ready).await? {
            tracing::warn!(node = ?self.removal.node, "volumes are still attached after --volume-detach-timeout; going on");
            self.reporter
                .do_send(Happening::StillAttached { node: self.removal.node.clone(), uid: self.removal.uid.clone() });
        }
        if !self.wait_for(settings.deletion_delay_timeout, |it| !it.deletion_delayed).await? {
            tracing::warn!(node = ?self.removal.node, "a delay-deletion annotation outlasted --node-deletion-delay-timeout; going on");
        }
        self.wait_for(settings.load_balancer_time.saturating_sub(closed.elapsed()), |it| !it.may_carry_traffic).await?;
        let drained = self.clean_look().await?;
        // Only now, since the CSI node pod is among them.
        self.evict_daemons(&drained.daemons).await?;
        for claim in &drained.claims_to_release {
            tracing::info!(claim = ?claim.key.to_string(), node = ?self.removal.node, "releasing a claim of disposable data");
            let deleted = self.api.delete(Kind::PersistentVolumeClaim, &claim.key, &claim.uid).await;
            deleted.map_err(|error| DrainOutcome::Failed(error.to_string()))?;
        }
        sleep(BETWEEN_LAST_LOOKS).await;
        self.clean_look().await
    }

    /// Watches the node until `is_done`, and says whether that came within `limit`.
    pub(super) async fn wait_for(&self, limit: Duration, is_done: impl Fn(&DrainStatus) -> bool) -> Step<bool> {
        let started = Instant::now();
        while !is_done(&self.glance().await?) {
            if started.elapsed() >= limit {
                return Ok(false);
            }
            sleep(POLL).await;
        }
        Ok(true)
    }

    async fn delete_volumes(&self, last: &DrainStatus) {
        for volume in
            last.volumes_left_behind.iter().filter(|_| self.env.settings.planning.scale_down.release_disposable_volumes)
        {
            let key = ObjectKey::global(volume.name.clone());
            persist("delete a removed node's volume", async || {
                self.api.delete(Kind::PersistentVolume, &key, &volume.uid).await
            })
            .await;
        }
    }
}

/// Tries a write a few times, and logs it if it never gets through.
async fn persist(what: &str, write: impl AsyncFn() -> Result<(), bellows_cluster::live::ApiError>) {
    for attempt in 1..=WRITE_ATTEMPTS {
        match write().await {
            Ok(()) => return,
            Err(error) if attempt == WRITE_ATTEMPTS => tracing::warn!(cause = ?error.to_string(), "could not {what}"),
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}
