//! What one round learns and the next one uses.
//!
//! [`PlannerState`] is pure: it reads no clock and does no I/O. A round calls, in this order,
//! [`input`](PlannerState::input), [`estimate`](crate::estimate), [`observe`](PlannerState::observe) and
//! [`record_launches`](PlannerState::record_launches).
//!
//! Five mechanisms keep Bellows from repeating a scale-up that does not help, from the most specific to the least:
//!
//! | Observation | Reaction | Module |
//! |---|---|---|
//! | A new node differs from its group's template | The template is corrected | `groups::learning` |
//! | A new node never turns ready | A [`StartupTimeout`], for which the caller backs the group off | `startup` |
//! | The scheduler refuses a pod that seems to fit an existing node | One new node is tried | `disagreements` |
//! | The scheduler refuses a gang that has its nodes | The gang is backed off | `refused_gangs` |
//! | Nodes launched for a pod start, and it stays pending | The pod is backed off | `futile` |

mod disagreements;
mod futile;
mod refused_gangs;
mod startup;
mod storage;
mod unneeded;

pub use startup::StartupTimeout;
pub use storage::{DroppedState, StoredPart};

use crate::{Estimate, LaunchAssignment, LearnedTemplate, NodeGroupsState, Nomination, PlanningInput};
use bellows_model::{LaunchId, ObjectKey, Snapshot, Str, Timestamp, elapsed};
use disagreements::SchedulerDisagreements;
use futile::FutileScaleUpBackoff;
use refused_gangs::RefusedGangs;
use serde::{Deserialize, Serialize};
use startup::StartupTracker;
use std::collections::BTreeMap;
use std::time::Duration;

/// A group can be missing from a few inventories without having been deleted, and what was learned of a group at size
/// zero cannot be learned again. After this long it is taken to be gone.
const FORGET_MISSING_GROUP_AFTER: Duration = Duration::from_hours(1);

/// What becomes of the plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    /// They are carried out.
    Acting,
    /// They are made for a running cluster, and only reported.
    DryRun,
    /// One is made from files.
    Offline,
}

#[derive(Clone, Copy, Debug)]
pub struct HistorySettings {
    pub mode: RunMode,
    /// `--scheduler-disagreement-timeout`
    pub disagreement_timeout: Duration,
    /// [`HoldOptions::futile_scale_up_backoff`](crate::HoldOptions::futile_scale_up_backoff)
    pub futile_scale_up_backoff: Duration,
}

/// A launch that was started for one of a plan's new nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartedLaunch {
    pub launch: LaunchId,
    pub group: Str,
    /// The node's position in that group's [`ScaleUp::nodes`](bellows_model::ScaleUp::nodes), as planned.
    pub node_index: usize,
    /// The pods that the plan put on the node.
    pub pods: Vec<ObjectKey>,
}

/// All that scale-up carries from round to round. Its serde names are part of the stored format `bellows.v1`.
///
/// Invariants: `nominations` come from the latest observed plan, or from the store before the first one.
/// Every key of `missing_since` is a key of `learned`. Losing any part costs at most time or a spare node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannerState {
    /// By group.
    #[serde(rename = "groups")]
    learned: BTreeMap<Str, LearnedTemplate>,
    /// By group: since when the provider has not listed it.
    #[serde(skip)]
    missing_since: BTreeMap<Str, Timestamp>,
    #[serde(rename = "expected", with = "storage::nomination_runs")]
    nominations: Vec<Nomination>,
    #[serde(rename = "brake")]
    futile: FutileScaleUpBackoff,
    #[serde(rename = "refusedGangs", skip_serializing_if = "RefusedGangs::is_empty")]
    refused_gangs: RefusedGangs,
    #[serde(rename = "initialized", skip_serializing_if = "StartupTracker::has_nothing_to_store")]
    startup: StartupTracker,
    #[serde(skip)]
    disagreements: SchedulerDisagreements,
    /// The time of the latest observed plan.
    #[serde(skip)]
    planned_at: Timestamp,
}

impl PlannerState {
    /// The input of the next plan. `groups` must already show every launch that has been recorded.
    pub fn input(
        &mut self,
        snapshot: Snapshot,
        mut groups: NodeGroupsState,
        now: Timestamp,
        settings: &HistorySettings,
    ) -> PlanningInput {
        self.futile.observe_launches(&snapshot, &groups);
        groups.backed_off_gangs = self.refused_gangs.backed_off(now);
        groups.initialized = self.startup.initialized().clone();
        PlanningInput {
            snapshot,
            fleet: groups,
            now,
            live: settings.mode != RunMode::Offline,
            // A dry run must give the same plan for the same cluster.
            seed: if settings.mode == RunMode::Acting { now.as_millisecond().unsigned_abs() } else { 0 },
            memory: self.learned.clone(),
            expected: self.nominations.clone(),
            // A backoff comes second, so that it wins where a pod has both.
            treatments: self.disagreements.overrides().chain(self.futile.overrides(now)).collect(),
        }
    }

    /// Learns from the estimate that was made from `input`. It takes the estimate's `memory` and `expected`, and adds
    /// to its warnings. Each node that has run out of startup time is returned once.
    pub fn observe(
        &mut self,
        estimate: &mut Estimate,
        input: &PlanningInput,
        settings: &HistorySettings,
    ) -> Vec<StartupTimeout> {
        self.planned_at = input.now;
        let timeouts = self.startup.observe(&estimate.context);
        self.futile.observe_simulated_pods(&estimate.reservations.pending);
        self.futile.observe_nodes(estimate.node_states(), &input.fleet, &timeouts);
        self.update_learned(std::mem::take(&mut estimate.memory), input.now);

        self.nominations = std::mem::take(&mut estimate.expected);
        if settings.mode != RunMode::Acting {
            // The nodes that they name are never launched.
            self.nominations.clear();
        }

        self.refused_gangs.observe(&estimate.pending_gangs, settings, input.now);
        self.disagreements.observe(&estimate.doubted, &input.snapshot, settings.disagreement_timeout, input.now);
        for warning in self.disagreements.warnings() {
            estimate.warn(warning);
        }
        timeouts
    }

    /// Records the launches that were started for the latest observed plan, whose snapshot `snapshot` is.
    pub fn record_launches(
        &mut self,
        launches: &[StartedLaunch],
        snapshot: &Snapshot,
        now: Timestamp,
        settings: &HistorySettings,
    ) {
        if launches.is_empty() {
            return;
        }
        let mut assignments = Vec::with_capacity(launches.len());
        for started in launches {
            let group = started.group.clone();
            assignments.push(LaunchAssignment { group, node_index: started.node_index, launch: started.launch });
            for pod in started.pods.iter().filter_map(|key| snapshot.unbound_pods.get(key)) {
                self.disagreements.record_launch(pod);
            }
        }
        Nomination::assign_launches(&mut self.nominations, &assignments);
        self.futile.record_launches(launches, snapshot, self.planned_at, now, settings.futile_scale_up_backoff);
    }

    fn update_learned(&mut self, current: BTreeMap<Str, LearnedTemplate>, now: Timestamp) {
        let earlier = std::mem::replace(&mut self.learned, current);
        let missing_since = std::mem::take(&mut self.missing_since);
        for (group, template) in earlier {
            let since = missing_since.get(&group).copied().unwrap_or(now);
            if !self.learned.contains_key(&group) && elapsed(since, now) < FORGET_MISSING_GROUP_AFTER {
                self.missing_since.insert(group.clone(), since);
                self.learned.insert(group, template);
            }
        }
    }
}
