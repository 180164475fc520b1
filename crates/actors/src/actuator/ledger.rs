//! What the cloud was last seen to have, amended by what has been asked of it since.

use super::account::{Account, Fate, Launches};
use super::backoff::Backoff;
use crate::ScaleUpSettings;
use crate::happening::{Happening, Setback, gpu_of};
use crate::messages::View;
use bellows_cloud::CloudError;
use bellows_model::text::duration;
use bellows_model::{
    Instance, InstanceState, Inventory, Node, NodeGroup, NodeGroupSpec, NodeTemplate, NodesByInstance, Origin,
    ProviderInfo, ScaleUp, Str, Timestamp, after,
};
use bellows_plan::{NodeGroupsState, Options};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const CLEANUP_RETRY: Duration = Duration::from_secs(30);

/// By group: how many calls had begun or ended when a reading started.
pub(crate) struct Revisions(BTreeMap<Str, u64>);

/// A request to grow that has been counted.
pub(crate) struct Order {
    pub from: u32,
    pub delta: u32,
    pub zones: Vec<Str>,
}

/// What a group has that will never become a node.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Leftovers {
    pub group: Str,
    pub machines: Vec<(Str, Fate)>,
    pub unfilled: u32,
}

pub(crate) struct Ledger {
    settings: ScaleUpSettings,
    planning: Arc<Options>,
    /// `None` until the provider has answered once. In the provider's order.
    accounts: Option<Vec<Account>>,
    pub terms: ProviderInfo,
    /// Its `launches` are an earlier leader's, until the first reading takes them over.
    stored: LedgerState,
    news: Vec<Happening>,
}

/// By group. It is stored in the cluster, and outlasts a group that is deleted or missing from a reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LedgerState {
    backoffs: BTreeMap<Str, Backoff>,
    /// Since when its machines have not come up.
    on_trial: BTreeMap<Str, Timestamp>,
    pub launches: BTreeMap<Str, Launches>,
}

impl Ledger {
    pub fn new(settings: ScaleUpSettings, planning: Arc<Options>, stored: LedgerState) -> Self {
        Self { settings, planning, accounts: None, terms: ProviderInfo::default(), stored, news: Vec::new() }
    }

    pub fn state(&self) -> LedgerState {
        let mut state = self.stored.clone();
        state.launches.extend(self.all().filter_map(|it| Some((it.group.name.clone(), it.launches()?))));
        state
    }

    pub fn take_news(&mut self) -> Vec<Happening> {
        std::mem::take(&mut self.news)
    }

    pub fn is_calling(&self) -> bool {
        self.all().any(|account| account.calls_under_way > 0)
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

    pub fn fleet(&self, draining: BTreeSet<Str>, now: Timestamp) -> Option<NodeGroupsState> {
        let accounts = self.accounts.as_ref()?;

        Some(NodeGroupsState {
            groups: accounts.iter().map(|account| account.group.clone()).collect(),
            terms: self.terms.clone(),
            on_trial: self.stored.on_trial.keys().cloned().collect(),
            backed_off: self
                .stored
                .backoffs
                .iter()
                .filter_map(|(group, it)| Some((group.clone(), it.reason(now)?)))
                .collect(),
            abandoned: accounts.iter().map(|it| (it.group.name.clone(), it.abandoned)).collect(),
            draining,
            ..NodeGroupsState::default()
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

    /// Those of `nodes` that belong to a group and are not being deleted.
    pub fn members_among<'a>(&self, nodes: impl Iterator<Item = &'a Arc<Node>>) -> Vec<&'a Arc<Node>> {
        let nodes: Vec<&Arc<Node>> = nodes.collect();
        let finder = NodesByInstance::new(nodes.iter().copied());
        let accounts = self.all().filter(|_| !nodes.is_empty());
        let instances =
            accounts.flat_map(|account| &account.group.instances).filter(|it| it.state != InstanceState::Deleting);
        instances.filter_map(|instance| finder.node_of(instance)).collect()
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

    /// Counts nodes as bought before the cloud is asked, up to `most` of them.
    pub fn reserve(&mut self, wanted: &ScaleUp, most: u32, now: Timestamp) -> Option<Order> {
        let name = &wanted.node_group;
        if most == 0 || self.stored.backoffs.get(name).is_some_and(|it| it.reason(now).is_some()) {
            return None;
        }
        if let Some(recipe) = wanted.create.as_ref().filter(|_| self.group(name).is_none()) {
            let template = NodeTemplate { labels: recipe.labels.clone(), ..NodeTemplate::default() };
            let (name, max_size) = (name.clone(), NodeGroupSpec::MAX_SIZE);
            let group = NodeGroup { name, max_size, template, origin: Origin::Autoprovisioned, ..NodeGroup::default() };
            self.accounts.as_mut()?.push(Account { group, ..Account::default() });
        }
        let account = self.account(name).filter(|it| it.group.target_size < it.group.effective_max_size())?;
        let group = &mut account.group;
        let from = group.target_size;
        let delta = wanted.delta.min(most).min(group.effective_max_size() - from);
        let chosen = wanted.nodes.iter().take(delta as usize).filter(|_| group.zone_is_choosable);
        let zones: Vec<Str> = chosen.filter_map(|node| node.zone.clone()).collect();
        group.target_size += delta;
        // Until the next reading, these stand for the machines, so that plans know their zones.
        group.instances.extend(zones.iter().map(|zone| Instance { zone: Some(zone.clone()), ..Instance::default() }));
        (account.unfilled_since, account.ordered) = (Some(now), Some(now));
        Some(Order { from, delta, zones })
    }

    /// Whether a group may be deleted now. If so, nothing more is bought in it.
    pub fn retire(&mut self, group: &str, now: Timestamp) -> bool {
        let is_idle = |it: &&mut Account| {
            it.calls_under_way == 0 && it.unconfirmed.is_none() && it.next_cleanup.is_none_or(|at| at <= now)
        };
        let Some(Account { group, next_cleanup, .. }) = self.account(group).filter(is_idle) else { return false };
        if group.origin != Origin::Autoprovisioned || group.target_size > 0 || !group.instances.is_empty() {
            return false;
        }
        (group.max_size, *next_cleanup) = (0, Some(after(now, CLEANUP_RETRY)));
        true
    }

    /// Records how a request to grow ended.
    pub fn settle(&mut self, group: &str, from: u32, delta: u32, outcome: &Result<(), CloudError>, now: Timestamp) {
        let Some(account) = self.account(group) else { return };
        match outcome {
            Ok(()) => {
                let gpu = gpu_of(account.group.template.allocatable.as_ref(), &account.group.template.labels);
                self.news.push(Happening::Grown { group: group.into(), to: from + delta, delta, gpu });
            }
            Err(CloudError::Unknown(cause)) => {
                tracing::warn!(?group, ?cause, "a request to grow may or may not have taken effect; reading back");
                account.unconfirmed = Some((from + delta, cause.clone()));
            }
            Err(CloudError::Refused(cause)) => {
                account.group.target_size = account.group.target_size.saturating_sub(delta);
                self.back_off(group, Setback::Refused, cause, now);
            }
        }
    }

    pub fn back_off(&mut self, group: &str, setback: Setback, cause: &str, now: Timestamp) {
        let account = self.account(group);
        let ordered = account.as_ref().and_then(|it| it.ordered);
        let gpu = account
            .map(|it| gpu_of(it.group.template.allocatable.as_ref(), &it.group.template.labels))
            .unwrap_or_default();
        self.news.push(Happening::GrowthFailed { group: group.into(), setback, cause: cause.into(), gpu });
        // Pods that fell back to this group move on to the next, not back to one that failed them before.
        for (_, earlier) in self.stored.backoffs.iter_mut().filter(|(other, _)| *other != group) {
            ordered.iter().for_each(|ordered| earlier.outlast(*ordered, now));
        }
        if setback == Setback::TimedOut {
            self.stored.on_trial.insert(group.into(), now);
        }
        let backoff = Backoff::after_failure(self.stored.backoffs.get(group), cause, &self.settings, now);
        tracing::warn!(?group, ?cause, pause = %duration(backoff.length), "backing a group off");
        self.stored.backoffs.insert(group.into(), backoff);
        self.account(group).into_iter().for_each(|account| account.next_cleanup = None);
    }

    /// Records a request to delete that the cloud did not refuse.
    pub fn record_deletion(&mut self, group: &str, instance: &Str, now: Timestamp) {
        if let Some(account) = self.account(group) {
            account.deleted.insert(instance.clone(), now);
            account.unconfirmed.iter_mut().for_each(|(expected, _)| *expected = expected.saturating_sub(1));
            account.apply_deletions(now);
        }
    }

    pub fn observe(
        &mut self,
        Inventory { groups, terms }: Inventory,
        revisions: &Revisions,
        view: &View,
        now: Timestamp,
    ) {
        let known = self.accounts.take().into_iter().flatten();
        let mut known: BTreeMap<Str, Account> = known.map(|account| (account.group.name.clone(), account)).collect();
        let finder = NodesByInstance::new(view.snapshot.nodes.values());
        // A reading that overlaps a call may show the group before it or after it.
        let is_believed = |name: &Str, it: &Account| {
            it.calls_under_way == 0 && revisions.0.get(name).copied().unwrap_or(0) == it.revision
        };
        let (mut failures, mut resumed) = (Vec::new(), std::mem::take(&mut self.stored.launches));
        let update = |group: NodeGroup| {
            let mut account = known
                .remove(&group.name)
                .unwrap_or_else(|| Account::resumed(resumed.remove(&group.name).unwrap_or_default()));
            if is_believed(&group.name, &account) {
                for node in account.vanished(&group, &finder) {
                    tracing::warn!(group = ?group.name, ?node, "a machine has ended without Bellows asking");
                    self.news.push(Happening::Vanished { group: group.name.clone(), node });
                }
                account.group = group;
                account.apply_deletions(now);
                let failure = account.judge_launches(&finder, view.doubt.is_none(), &self.settings, now);
                failures.extend(failure.map(|cause| (account.group.name.clone(), cause)));
            }
            account
        };
        let mut accounts: Vec<Account> = groups.into_iter().map(update).collect();
        for (name, missing) in known {
            if is_believed(&name, &missing) {
                failures.extend(missing.unconfirmed.map(|(_, cause)| (name, (Setback::Refused, cause))));
            } else {
                accounts.push(missing);
            }
        }
        (self.accounts, self.terms) = (Some(accounts), terms);
        self.stored.backoffs.retain(|_, it| !it.is_forgotten(&self.settings, now));
        self.end_trials(&finder, now);
        failures.iter().for_each(|(group, (setback, cause))| self.back_off(group, *setback, cause, now));
    }

    fn end_trials(&mut self, nodes: &NodesByInstance, now: Timestamp) {
        let (accounts, settings, planning) = (&self.accounts, &self.settings, &self.planning);
        self.stored.on_trial.retain(|group, since| {
            let instances =
                accounts.iter().flatten().filter(|it| it.group.name == *group).flat_map(|it| &it.group.instances);
            let has_started = |node: &Arc<Node>| {
                node.ready && !node.taints.iter().any(|taint| bellows_plan::is_startup_taint(taint, planning))
            };
            let has_passed = instances
                .filter_map(|it| nodes.node_of(it))
                .any(|node| node.created >= Some(*since) && has_started(node));
            !has_passed && now < after(*since, settings.backoff_reset)
        });
    }

    /// What is due to be cleared away, as far as each group's minimum size allows.
    pub fn take_leftovers(&mut self, now: Timestamp) -> Vec<Leftovers> {
        let due = self.accounts.iter_mut().flatten().filter(|it| {
            it.calls_under_way == 0 && it.group.no_removal.is_none() && it.next_cleanup.is_none_or(|at| at <= now)
        });
        let leftovers = due.filter_map(|account| {
            let spare = account.group.target_size.saturating_sub(account.group.min_size);
            let unfilled = if account.group.keeps_requests { 0 } else { account.abandoned.min(spare) };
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
