//! One group's page of the ledger.

use crate::ScaleUpSettings;
use crate::happening::Setback;
use bellows_model::text::duration;
use bellows_model::{InstanceState, NodeGroup, NodesByInstance, Str, Timestamp, elapsed};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// How long a machine counts as deleted on the strength of the call alone. One whose deletion timed
/// out may still be about to end, and must not be reopened to pods just before it does.
const DELETION_TRUST: Duration = Duration::from_mins(5);

/// The part of an account that is stored in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Launches {
    unfilled_since: Option<Timestamp>,
    unregistered: BTreeMap<Str, Timestamp>,
    deleted: BTreeMap<Str, Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    pub group: NodeGroup,
    pub calls_under_way: u32,
    pub revision: u64,
    /// The target size that a call of unknown outcome should have led to, and its error.
    pub unconfirmed: Option<(u32, String)>,
    /// Machines without a Node, by id.
    pub unregistered: BTreeMap<Str, Unregistered>,
    /// When the target size began to exceed the machines, or last rose.
    pub unfilled_since: Option<Timestamp>,
    pub abandoned: u32,
    pub deleted: BTreeMap<Str, Timestamp>,
    pub next_cleanup: Option<Timestamp>,
    /// When it was last asked to grow.
    pub ordered: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Unregistered {
    pub since: Timestamp,
    pub fate: Option<Fate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// The cloud says that it will never run.
    Failed,
    /// It may well be running, but has not registered in time.
    Overdue,
}

impl Account {
    pub fn resumed(Launches { unfilled_since, unregistered, deleted }: Launches) -> Self {
        let unregistered =
            unregistered.into_iter().map(|(id, since)| (id, Unregistered { since, fate: None })).collect();
        Self { unfilled_since, unregistered, deleted, ..Self::default() }
    }

    pub fn launches(&self) -> Option<Launches> {
        let unregistered = self.unregistered.iter().map(|(id, it)| (id.clone(), it.since)).collect();
        Some(Launches { unfilled_since: self.unfilled_since, unregistered, deleted: self.deleted.clone() })
            .filter(|it| *it != Launches::default())
    }

    /// The machines that ran as nodes and that `now` shows gone, though nobody asked. By node name where that is known.
    pub fn vanished(&self, now: &NodeGroup, nodes: &NodesByInstance) -> Vec<Str> {
        if self.group.instances == now.instances {
            return Vec::new();
        }
        let states: HashMap<&Str, &InstanceState> = now.instances.iter().map(|it| (&it.id, &it.state)).collect();
        let was_running = self.group.instances.iter().filter(|it| {
            it.state == InstanceState::Alive && !it.id.is_empty() && !self.unregistered.contains_key(&it.id)
        });
        let gone = was_running.filter(|it| states.get(&it.id).is_none_or(|state| **state == InstanceState::Deleting));
        gone.map(|it| nodes.node_of(it).map_or(&it.id, |node| &node.name).clone()).collect()
    }

    pub fn apply_deletions(&mut self, now: Timestamp) {
        self.deleted.retain(|_, at| elapsed(*at, now) < DELETION_TRUST);
        for instance in self.group.instances.iter_mut().filter(|it| self.deleted.contains_key(&it.id)) {
            if std::mem::replace(&mut instance.state, InstanceState::Deleting) != InstanceState::Deleting {
                self.group.target_size = self.group.target_size.saturating_sub(1);
                self.group.lingering += 1;
            }
        }
    }

    /// Returns a failure that is new. While the cache is behind, a missing Node proves nothing, and no time runs out.
    pub fn judge_launches(
        &mut self,
        nodes: &NodesByInstance,
        is_cache_current: bool,
        settings: &ScaleUpSettings,
        now: Timestamp,
    ) -> Option<(Setback, String)> {
        let limit = self.group.options.max_provision_time.unwrap_or(settings.max_provision_time);
        let is_overdue = |since: Timestamp| is_cache_current && elapsed(since, now) >= limit;
        let limit = duration(limit);
        let mut failure = self
            .unconfirmed
            .take()
            .filter(|(expected, _)| self.group.target_size < *expected)
            .map(|(_, cause)| (Setback::Refused, cause));

        let before = std::mem::take(&mut self.unregistered);
        for instance in self.group.instances.iter_mut().filter(|it| nodes.node_of(it).is_none()) {
            let mut entry = before.get(&instance.id).copied().unwrap_or(Unregistered { since: now, fate: None });
            let doom = match &instance.state {
                InstanceState::Deleting | InstanceState::Protected(_) => continue,
                InstanceState::Failed(cause) => Some((Fate::Failed, cause.to_string())),
                InstanceState::Alive => (entry.fate.is_some() || is_overdue(entry.since))
                    .then(|| (Fate::Overdue, format!("machine {} did not register within {limit}", instance.id))),
            };
            if let Some((fate, cause)) = doom {
                instance.state = InstanceState::Failed(cause.as_str().into());
                if entry.fate.replace(fate).is_none() {
                    failure =
                        Some((if fate == Fate::Failed { Setback::LaunchFailed } else { Setback::TimedOut }, cause));
                }
            }
            self.unregistered.insert(instance.id.clone(), entry);
        }

        let machines = self.group.instances.iter().filter(|it| it.state != InstanceState::Deleting).count() as u32;
        let unfilled = self.group.target_size.saturating_sub(machines);
        self.unfilled_since = (unfilled > 0).then(|| self.unfilled_since.unwrap_or(now));
        let is_hopeless = self.group.launch_failure.is_some() || self.unfilled_since.is_some_and(is_overdue);
        let abandoned = if is_hopeless { unfilled } else { self.abandoned.min(unfilled) };
        if abandoned > std::mem::replace(&mut self.abandoned, abandoned) {
            failure = Some(match &self.group.launch_failure {
                Some(cause) => (Setback::LaunchFailed, cause.to_string()),
                None => {
                    (Setback::TimedOut, format!("the cloud did not launch {unfilled} of the machines within {limit}"))
                }
            });
        }
        failure
    }
}
