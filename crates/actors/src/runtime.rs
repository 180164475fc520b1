//! What every actor runs with: the settings, the wall clock, and a way to compute off its own thread.

use crate::{Clock, Env, Settings};
use bellows_model::Timestamp;
use std::sync::Arc;
use std::time::Duration;

/// Says how long the next plan should seem to take. In virtual time a plan would otherwise take none.
pub type PlanningDelay = Arc<dyn Fn() -> Duration + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Runtime {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    use_blocking_pool: bool,
    planning_delay: Option<PlanningDelay>,
}

impl Runtime {
    pub fn new(env: Env, planning_delay: Option<PlanningDelay>) -> Self {
        Self { settings: env.settings, clock: env.clock, use_blocking_pool: env.has_threads, planning_delay }
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Runs a long computation without holding up the actors.
    pub fn offload<T, F>(&self, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let use_blocking_pool = self.use_blocking_pool;
        async move {
            if !use_blocking_pool {
                return work();
            }
            match tokio::task::spawn_blocking(work).await {
                Ok(result) => result,
                // It panicked or the runtime is shutting down, and either way the process is ending.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Like [`Self::offload`], for one half of a plan.
    pub fn plan<T, F>(&self, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let delay = self.planning_delay.as_ref().map(|delay| delay());
        let work = self.offload(work);
        async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            work.await
        }
    }
}
