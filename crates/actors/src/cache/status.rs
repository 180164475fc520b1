//! What the health and readiness probes are answered from.

use super::ClusterCache;
use actix::prelude::*;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Debug, Default, MessageResponse)]
pub struct Status {
    pub objects_seen: u64,
    /// What keeps Bellows from planning.
    pub trouble: Option<String>,
    /// Why this replica could not do all its work, were it leading.
    pub unready: Option<String>,
    /// `None` on a standby.
    pub leading_for: Option<Duration>,
    /// Since a round was last due, whether or not it could run.
    pub since_attempt: Option<Duration>,
    pub since_plan: Option<Duration>,
}

/// All `None` on a standby.
#[derive(Default)]
pub(super) struct Liveness {
    pub leading_since: Option<Instant>,
    pub last_attempt: Option<Instant>,
    pub last_plan: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProblemSource {
    StoredState,
    Cloud,
    Lease,
}

/// Sets or clears a problem outside the cache, so that the probes can name it.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct ReportProblem {
    pub source: ProblemSource,
    pub cause: Option<String>,
}

impl Handler<ReportProblem> for ClusterCache {
    type Result = ();

    fn handle(&mut self, ReportProblem { source, cause }: ReportProblem, _: &mut Context<Self>) {
        match cause {
            Some(cause) => self.problems.insert(source, cause),
            None => self.problems.remove(&source),
        };
    }
}

#[derive(Message)]
#[rtype("Status")]
pub(crate) struct GetStatus;

impl Handler<GetStatus> for ClusterCache {
    type Result = Status;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Status {
        let problem = |source: ProblemSource| self.problems.get(&source).cloned();
        let trouble =
            self.watches.blocked_reason().or(problem(ProblemSource::StoredState)).or(problem(ProblemSource::Cloud));
        Status {
            objects_seen: self.objects_seen,
            unready: trouble.clone().or(self.watches.stale_reason()).or(problem(ProblemSource::Lease)),
            trouble,
            leading_for: self.liveness.leading_since.map(|at| at.elapsed()),
            since_attempt: self.liveness.last_attempt.map(|at| at.elapsed()),
            since_plan: self.liveness.last_plan.map(|at| at.elapsed()),
        }
    }
}
