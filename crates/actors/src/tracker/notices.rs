//! The cloud's notices about instances. They may repeat, come out of order, or be about instances of other clusters.

use super::NodeGroupTracker;
use super::group::TrackedGroup;
use crate::actuation::ActuationEvent;
use bellows_model::{
    Instance, InstanceState, InterruptionNotice, NodeGroup, NoticeKind, PowerState, Str, Timestamp, after, elapsed,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A notice can overtake the inventory that first lists its instance. One that no inventory matches for this long, or that is
/// pushed out by this many others, is about another cluster.
const UNMATCHED_LIFETIME: Duration = Duration::from_mins(5);
const MAX_UNMATCHED: usize = 2000;

/// A notice from further in the future than this has a wrong time, and could otherwise outlast any other.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(5);

/// Its serde names are a stored format.
///
/// Invariant: no two of `listed` have the same instance, kind and event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Notices {
    /// Those about the groups' instances, each with its group.
    listed: Vec<ListedNotice>,
    /// By group and then zone: until when new nodes go elsewhere if they can.
    interrupted_zones: BTreeMap<Str, BTreeMap<Str, Timestamp>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListedNotice {
    pub group: Str,
    #[serde(flatten)]
    pub notice: InterruptionNotice,
}

impl Notices {
    pub fn has_nothing_to_store(&self) -> bool {
        self.listed.is_empty() && self.interrupted_zones.is_empty()
    }

    /// Returns whether it says something new.
    fn insert(&mut self, new: ListedNotice) -> bool {
        let key = |notice: &InterruptionNotice| (notice.instance.clone(), notice.kind, notice.event.clone());
        match self.listed.iter_mut().find(|known| key(&known.notice) == key(&new.notice)) {
            Some(known) if (known.notice.sent, known.notice.is_closed) >= (new.notice.sent, new.notice.is_closed) => {
                return false;
            }
            Some(known) => *known = new,
            None => self.listed.push(new),
        }
        true
    }
}

impl TrackedGroup {
    fn listed_instance(&self, id: &str) -> Option<&Instance> {
        self.observed.instances.iter().find(|instance| instance.id == id)
    }

    fn has_asked_to_delete(&self, id: &str) -> bool {
        self.deletions.contains_key(id) || self.terminating.contains_key(id)
    }
}

impl NodeGroupTracker {
    /// Returns whether any of them is new, and about an instance of these groups.
    pub fn record_notices(&mut self, notices: Vec<InterruptionNotice>, now: Timestamp) -> bool {
        let plausible = notices.into_iter().filter(|notice| notice.sent <= after(now, MAX_CLOCK_SKEW));
        self.unmatched_notices.extend(plausible.map(|notice| (now, notice)));
        let has_news = self.match_notices(now);
        let unmatched = &mut self.unmatched_notices;
        unmatched.drain(..unmatched.len().saturating_sub(MAX_UNMATCHED));
        has_news
    }

    fn match_notices(&mut self, now: Timestamp) -> bool {
        let unmatched = std::mem::take(&mut self.unmatched_notices);
        if unmatched.is_empty() {
            return false;
        }
        let mut placed: BTreeMap<Str, (Str, Option<Str>)> = BTreeMap::new();
        for group in self.all().map(|tracked| &tracked.observed) {
            let instances = group.instances.iter();
            placed.extend(instances.map(|instance| (instance.id.clone(), (group.name.clone(), instance.zone.clone()))));
        }
        let mut has_news = false;
        for (received, notice) in unmatched.into_iter().filter(|(_, notice)| now < notice.expires()) {
            match placed.get(&notice.instance) {
                Some((group, zone)) => has_news |= self.add_notice(group, zone.as_ref(), notice),
                None if elapsed(received, now) < UNMATCHED_LIFETIME => {
                    self.unmatched_notices.push((received, notice));
                }
                None => {}
            }
        }
        has_news
    }

    fn add_notice(&mut self, group: &Str, zone: Option<&Str>, notice: InterruptionNotice) -> bool {
        let InterruptionNotice { instance, kind, sent, deadline, is_closed, .. } = notice.clone();
        if !self.stored.notices.insert(ListedNotice { group: group.clone(), notice }) {
            return false;
        }
        if kind == NoticeKind::SpotWarning {
            let zones = self.stored.notices.interrupted_zones.entry(group.clone()).or_default();
            let until = zones.entry(zone.cloned().unwrap_or_default()).or_insert(sent);
            *until = after(sent, self.options.maintenance.interruption_backoff).max(*until);
        }
        let is_own_doing = self.tracked(group).is_some_and(|tracked| tracked.has_asked_to_delete(&instance));
        if kind != NoticeKind::StateChange && !is_closed && !is_own_doing {
            let deadline = deadline.map(|deadline| deadline.strftime("%FT%TZ").to_string());
            tracing::info!(?group, ?instance, ?kind, deadline, "the cloud has sent a notice");
            self.pending_events.push(ActuationEvent::NoticeReceived(kind));
        }
        true
    }

    /// Call it after each inventory.
    pub(super) fn update_notices(&mut self, now: Timestamp) {
        self.match_notices(now);
        let mut listed = std::mem::take(&mut self.stored.notices.listed);
        listed.retain(|ListedNotice { group, notice }| {
            let has_gone = self.tracked(group).is_some_and(|tracked| {
                tracked.observed.read_failure.is_none() && tracked.listed_instance(&notice.instance).is_none()
            });
            // An inventory that lags can leave out an instance that is still there.
            now < notice.expires() && !(has_gone && elapsed(notice.sent, now) > UNMATCHED_LIFETIME)
        });
        self.stored.notices.listed = listed;
        self.stored.notices.interrupted_zones.retain(|_, zones| {
            zones.retain(|_, until| now < *until);
            !zones.is_empty()
        });
    }

    /// Adds what plans go by. Bellows' own deletion of an instance is no interruption.
    pub(super) fn add_notices_to(&self, group: &mut NodeGroup, tracked: &TrackedGroup, now: Timestamp) {
        let open =
            self.stored.notices.listed.iter().filter(|listed| listed.group == group.name).map(|listed| &listed.notice);
        let relevant = open.filter(|notice| {
            notice.is_open(now)
                && notice.kind != NoticeKind::StateChange
                && !tracked.has_asked_to_delete(&notice.instance)
        });
        let relevant: Vec<InterruptionNotice> = relevant.cloned().collect();
        group.notices.extend(relevant);
        let zones = self.stored.notices.interrupted_zones.get(&group.name).into_iter().flatten();
        group.interrupted_zones.extend(zones.filter(|(_, until)| now < **until).map(|(zone, _)| zone.clone()));
    }

    fn open_notices(&self, kind: NoticeKind, now: Timestamp) -> impl Iterator<Item = &ListedNotice> {
        self.stored.notices.listed.iter().filter(move |listed| listed.notice.kind == kind && listed.notice.is_open(now))
    }

    /// The state changes that have yet to be checked against the cloud itself.
    pub fn unchecked_state_changes(&self, now: Timestamp) -> Vec<ListedNotice> {
        let is_own_doing = |listed: &&ListedNotice| {
            self.tracked(&listed.group).is_some_and(|tracked| tracked.has_asked_to_delete(&listed.notice.instance))
        };
        self.open_notices(NoticeKind::StateChange, now).filter(|listed| !is_own_doing(listed)).cloned().collect()
    }

    /// `state` is what a read that began after the state change had come says of its instance.
    pub fn record_power_state(&mut self, change: ListedNotice, state: Option<PowerState>, now: Timestamp) {
        if let Some(state) = state {
            let stopped = InterruptionNotice::new(change.notice.instance.clone(), NoticeKind::Stopped, now);
            self.add_notice(
                &change.group,
                None,
                InterruptionNotice { is_closed: state == PowerState::Running, ..stopped },
            );
        }
        self.close_notice(change);
    }

    pub fn close_notice(&mut self, mut listed: ListedNotice) {
        listed.notice.is_closed = true;
        self.stored.notices.insert(listed);
    }

    /// The instances that the cloud shows as terminating and that wait for Bellows' lifecycle hook.
    pub fn open_hooks(&self, now: Timestamp) -> Vec<OpenHook> {
        let open_hook = |listed: &ListedNotice| {
            let tracked = self.tracked(&listed.group)?;
            let instance = tracked.listed_instance(&listed.notice.instance)?;
            (instance.state == InstanceState::Deleting).then(|| OpenHook {
                listed: listed.clone(),
                instance: instance.clone(),
                is_own_deletion: tracked.has_asked_to_delete(&instance.id),
            })
        };
        self.open_notices(NoticeKind::LifecycleHook, now).filter_map(open_hook).collect()
    }
}

pub(crate) struct OpenHook {
    pub listed: ListedNotice,
    pub instance: Instance,
    /// Bellows asked for the termination, so it has drained the node already.
    pub is_own_deletion: bool,
}
