//! What the cloud was last seen to have, amended by what has been asked of it since.

use super::backoff::Backoff;
use crate::GrowthSettings;
use crate::messages::View;
use bellows_cloud::CloudError;
use bellows_model::text::duration;
use bellows_model::{InstanceState, NodeFinder, NodeGroup, Snapshot, Str, Timestamp, after, elapsed};
use bellows_plan::Fleet;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How long a machine counts as deleted on the strength of the call alone. One whose deletion timed
/// out may still be about to end, and must not be reopened to pods just before it does.
const DELETION_TRUST: Duration = Duration::from_mins(5);
const CLEANUP_RETRY: Duration = Duration::from_secs(30);

/// By group: how many calls had begun or ended when a reading started.
pub(super) struct Revisions(BTreeMap<Str, u64>);

#[derive(Debug, Default)]
struct Account {
    group: NodeGroup,
    calls_under_way: u32,
    revision: u64,
    /// The target size that a call of unknown outcome should have led to, and its error.
    unconfirmed: Option<(u32, String)>,
    /// Machines without a Node, by id.
    unregistered: BTreeMap<Str, Unregistered>,
    /// When the target size began to exceed the machines, or last rose.
    unfilled_since: Option<Timestamp>,
    abandoned: u32,
    deleted: BTreeMap<Str, Timestamp>,
    next_cleanup: Option<Timestamp>,
    backoff: Option<Backoff>,
}

#[derive(Clone, Copy, Debug)]
struct Unregistered {
    since: Timestamp,
    fate: Option<Fate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The cloud says that it will never run.
    Failed,
    /// It may well be running, but has not registered in time.
    Overdue,
}

/// What a group has that will never become a node.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Leftovers {
    pub group: Str,
    pub machines: Vec<(Str, Fate)>,
    pub unfilled: u32,
}

pub(super) struct Ledger {
    settings: GrowthSettings,
    /// `None` until the provider has answered once. In the provider's order.
    accounts: Option<Vec<Account>>,
}

impl Ledger {
    pub fn new(settings: GrowthSettings) -> Self {
        Self { settings, accounts: None }
    }

    fn all(&self) -> impl Iterator<Item = &Account> {
        self.accounts.iter().flatten()
    }

    fn account(&mut self, group: &str) -> Option<&mut Account> {
        self.accounts.iter_mut().flatten().find(|account| account.group.name == group)
    }

    pub fn group_names(&self) -> impl Iterator<Item = &Str> {
        self.all().map(|account| &account.group.name)
    }

    pub fn group(&self, name: &str) -> Option<&NodeGroup> {
        self.all().map(|account| &account.group).find(|group| group.name == name)
    }

    pub fn fleet(&self, draining: BTreeSet<Str>, now: Timestamp) -> Option<Fleet> {
        let accounts = self.accounts.as_ref()?;
        let backed_off = |it: &Account| Some((it.group.name.clone(), it.backoff.as_ref()?.reason(now)?));
        Some(Fleet {
            groups: accounts.iter().map(|account| account.group.clone()).collect(),
            backed_off: accounts.iter().filter_map(backed_off).collect(),
            abandoned: accounts.iter().map(|it| (it.group.name.clone(), it.abandoned)).collect(),
            draining,
        })
    }

    /// Whether a launch is under way whose outcome is still open.
    pub fn is_busy(&self) -> bool {
        self.all().any(|it| {
            it.unconfirmed.is_some()
                || (it.unfilled_since.is_some() && it.abandoned == 0)
                || it.unregistered.values().any(|it| it.fate.is_none())
        })
    }

    /// The names of the nodes that belong to a group and are not being deleted.
    pub fn members(&self, snapshot: &Snapshot) -> BTreeSet<Str> {
        let finder = NodeFinder::new(snapshot.nodes.values());
        let instances =
            self.all().flat_map(|account| &account.group.instances).filter(|it| it.state == InstanceState::Alive);
        instances.filter_map(|instance| finder.node_of(instance)).map(|node| node.name.clone()).collect()
    }

    pub fn revisions(&self) -> Revisions {
        Revisions(self.all().map(|account| (account.group.name.clone(), account.revision)).collect())
    }

    pub fn begin_call(&mut self, group: &str) {
        if let Some(account) = self.account(group) {
            account.calls_under_way += 1;
            account.revision += 1;
        }
    }

    pub fn end_call(&mut self, group: &str) {
        if let Some(account) = self.account(group) {
            account.calls_under_way = account.calls_under_way.saturating_sub(1);
            account.revision += 1;
        }
    }

    /// Counts nodes as bought before the cloud is asked. Returns the old target size and how many may be added.
    pub fn reserve(&mut self, group: &str, wanted: u32, now: Timestamp) -> Option<(u32, u32)> {
        let account = self.account(group).filter(|it| it.backoff.as_ref().is_none_or(|it| it.reason(now).is_none()))?;
        let from = account.group.target_size;
        let delta = wanted.min(account.group.max_size.saturating_sub(from));
        account.group.target_size += delta;
        (delta > 0).then(|| {
            account.unfilled_since = Some(now);
            (from, delta)
        })
    }

    /// Records how a request to grow ended.
    pub fn settle(&mut self, group: &str, from: u32, delta: u32, outcome: &Result<(), CloudError>, now: Timestamp) {
        let Some(account) = self.account(group) else { return };
        match outcome {
            Ok(()) => {}
            Err(CloudError::Unknown(cause)) => {
                tracing::warn!(?group, ?cause, "a request to grow may or may not have taken effect; reading back");
                account.unconfirmed = Some((from + delta, cause.clone()));
            }
            Err(CloudError::Refused(cause)) => {
                account.group.target_size = account.group.target_size.saturating_sub(delta);
                self.back_off(group, cause, now);
            }
        }
    }

    pub fn back_off(&mut self, group: &str, cause: &str, now: Timestamp) {
        let settings = self.settings.clone();
        self.account(group).into_iter().for_each(|account| account.back_off(cause, &settings, now));
    }

    /// Records a request to delete that the cloud did not refuse.
    pub fn record_deletion(&mut self, group: &str, instance: &Str, now: Timestamp) {
        if let Some(account) = self.account(group) {
            account.deleted.insert(instance.clone(), now);
            account.unconfirmed.iter_mut().for_each(|(expected, _)| *expected = expected.saturating_sub(1));
            account.apply_deletions(now);
        }
    }

    pub fn observe(&mut self, groups: Vec<NodeGroup>, revisions: &Revisions, view: &View, now: Timestamp) {
        let known = self.accounts.take().into_iter().flatten();
        let mut known: BTreeMap<Str, Account> = known.map(|account| (account.group.name.clone(), account)).collect();
        let finder = NodeFinder::new(view.snapshot.nodes.values());
        let update = |group: NodeGroup| {
            let mut account = known.remove(&group.name).unwrap_or_default();
            // A reading that overlaps a call may show the group before it or after it.
            if account.calls_under_way == 0 && revisions.0.get(&group.name).copied().unwrap_or(0) == account.revision {
                account.group = group;
                account.apply_deletions(now);
                account.judge_launches(&finder, view.doubt.is_none(), &self.settings, now);
            }
            account
        };
        self.accounts = Some(groups.into_iter().map(update).collect());
    }

    /// What is due to be cleared away, as far as each group's minimum size allows.
    pub fn take_leftovers(&mut self, now: Timestamp) -> Vec<Leftovers> {
        let due = self
            .accounts
            .iter_mut()
            .flatten()
            .filter(|it| it.calls_under_way == 0 && it.next_cleanup.is_none_or(|at| at <= now));
        let leftovers = due.filter_map(|account| {
            let spare = account.group.target_size.saturating_sub(account.group.min_size);
            let unfilled = account.abandoned.min(spare);
            let doomed = account.unregistered.iter().filter_map(|(id, it)| Some((id.clone(), it.fate?)));
            let machines: Vec<_> = doomed.take((spare - unfilled) as usize).collect();
            (unfilled > 0 || !machines.is_empty()).then(|| {
                account.next_cleanup = Some(after(now, CLEANUP_RETRY));
                Leftovers { group: account.group.name.clone(), machines, unfilled }
            })
        });
        leftovers.collect()
    }
}

impl Account {
    fn back_off(&mut self, cause: &str, settings: &GrowthSettings, now: Timestamp) {
        let backoff = Backoff::after_failure(self.backoff.as_ref(), cause, settings, now);
        tracing::warn!(group = ?self.group.name, ?cause, pause = %duration(backoff.length), "backing a group off");
        self.backoff = Some(backoff);
        self.next_cleanup = None;
    }

    fn apply_deletions(&mut self, now: Timestamp) {
        self.deleted.retain(|_, at| elapsed(*at, now) < DELETION_TRUST);
        for instance in self.group.instances.iter_mut().filter(|it| self.deleted.contains_key(&it.id)) {
            if std::mem::replace(&mut instance.state, InstanceState::Deleting) != InstanceState::Deleting {
                self.group.target_size = self.group.target_size.saturating_sub(1);
            }
        }
    }

    /// While the cache is behind, a missing Node proves nothing, and no time runs out.
    fn judge_launches(
        &mut self,
        nodes: &NodeFinder,
        is_cache_current: bool,
        settings: &GrowthSettings,
        now: Timestamp,
    ) {
        let is_overdue = |since: Timestamp| is_cache_current && elapsed(since, now) >= settings.max_provision_time;
        let limit = duration(settings.max_provision_time);
        let mut failure =
            self.unconfirmed.take().filter(|(expected, _)| self.group.target_size < *expected).map(|(_, cause)| cause);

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
                    failure = Some(cause);
                }
            }
            self.unregistered.insert(instance.id.clone(), entry);
        }

        let machines = self.group.instances.iter().filter(|it| it.state != InstanceState::Deleting).count() as u32;
        let unfilled = self.group.target_size.saturating_sub(machines);
        self.unfilled_since = (unfilled > 0).then(|| self.unfilled_since.unwrap_or(now));
        let abandoned =
            if self.unfilled_since.is_some_and(is_overdue) { unfilled } else { self.abandoned.min(unfilled) };
        if abandoned > std::mem::replace(&mut self.abandoned, abandoned) {
            failure = Some(format!("the cloud did not launch {unfilled} of the machines within {limit}"));
        }
        if let Some(cause) = failure {
            self.back_off(&cause, settings, now);
        }
    }
}
