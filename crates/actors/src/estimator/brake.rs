//! Stops buying for a pod that new nodes do not help.

use bellows_model::{ObjectKey, Pod, PodRole, Snapshot, Str, Timestamp, after, keys};
use bellows_plan::PodOverride;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A node that came and stayed empty is a clear miss. One that other pods filled may only be bad luck.
const CLEAR_MISS: u32 = 3;
const LIMIT: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_mins(30);
const MAX_DOUBLINGS: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Purchases {
    uid: Str,
    count: u32,
    misses: u32,
    /// Of the latest.
    group: Str,
    at: Timestamp,
    pauses: u32,
    /// While its node may still be on the way: how many of the group's nodes were ordered later.
    #[serde(skip)]
    orders_behind: Option<u32>,
}

/// By pod. It is stored in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Brake(BTreeMap<ObjectKey, Purchases>);

impl Purchases {
    fn paused_until(&self) -> Option<Timestamp> {
        (self.misses >= LIMIT)
            .then(|| after(self.at, FIRST_PAUSE * 2u32.pow(self.pauses.saturating_sub(1).min(MAX_DOUBLINGS))))
    }
}

impl Brake {
    /// Forgets pods that have been placed, and purchases that the cloud did not deliver.
    pub fn update(&mut self, snapshot: &Snapshot, has_failed: impl Fn(&Str) -> bool) {
        self.0.retain(|key, it| snapshot.unbound_pods.get(key).is_some_and(|pod| pod.uid == it.uid));
        for purchases in self.0.values_mut().filter(|it| !it.group.is_empty() && has_failed(&it.group)) {
            (purchases.group, purchases.orders_behind) = (Str::default(), None);
            purchases.count = purchases.count.saturating_sub(1);
            purchases.misses = purchases.misses.min(LIMIT - 1);
        }
    }

    /// Nodes are taken to come in the order of purchase.
    pub fn note_arrivals(&mut self, on_their_way: &BTreeMap<Str, u32>) {
        for Purchases { group, orders_behind, .. } in self.0.values_mut() {
            *orders_behind = orders_behind.filter(|behind| on_their_way.get(group).is_some_and(|all| all > behind));
        }
    }

    pub fn note_order(&mut self, group: &Str, nodes: u32) {
        let waiting = self.0.values_mut().filter(|it| it.group == *group).filter_map(|it| it.orders_behind.as_mut());
        waiting.for_each(|behind| *behind = behind.saturating_add(nodes));
    }

    pub fn record<'a>(
        &mut self,
        bought: impl Iterator<Item = (&'a Pod, &'a Str)>,
        snapshot: &Snapshot,
        now: Timestamp,
    ) {
        let is_used = |name: &Str| snapshot.pods_on(name).iter().any(|pod| pod.shape.role == PodRole::Workload);
        let open = snapshot.nodes.values().filter(|node| !node.has_taint(keys::DELETION_TAINT));
        let newest_in_use = open.filter(|node| is_used(&node.name)).filter_map(|node| node.created).max();
        for (pod, group) in bought {
            let first = Purchases { uid: pod.uid.clone(), ..Purchases::default() };
            let purchases = self.0.entry(pod.key.clone()).or_insert(first);
            // A later plan gave its place to another pod. The node has had no chance to help.
            if purchases.orders_behind.is_some() {
                continue;
            }
            purchases.orders_behind = Some(0);
            if !purchases.group.is_empty() {
                // Creation times are in whole seconds.
                let helped_others =
                    newest_in_use.is_some_and(|created| created.as_second() >= purchases.at.as_second());
                purchases.misses = purchases.misses.saturating_add(if helped_others { 1 } else { CLEAR_MISS });
            }
            purchases.pauses = purchases.pauses.saturating_add((purchases.misses >= LIMIT).into());
            (purchases.count, purchases.group, purchases.at) = (purchases.count.saturating_add(1), group.clone(), now);
        }
    }

    pub fn treatments(&self, now: Timestamp) -> impl Iterator<Item = (ObjectKey, PodOverride)> {
        self.0.iter().filter_map(move |(pod, it)| {
            let until = it.paused_until().filter(|until| now < *until)?.strftime("%FT%TZ");
            let why = format!(
                "{} nodes were added for it and none took it, the last in group {}; no more until {until}",
                it.count, it.group
            );
            Some((pod.clone(), PodOverride::NoMoreNodes(why)))
        })
    }

    /// The part worth storing: a first purchase is the usual case, and there may be thousands.
    pub fn misses(&self) -> Self {
        let missed = self.0.iter().filter(|(_, it)| it.misses > 0);
        Self(missed.map(|(pod, it)| (pod.clone(), Purchases { orders_behind: None, ..it.clone() })).collect())
    }
}
