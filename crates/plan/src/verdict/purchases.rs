//! Compares the nodes that Bellows would have launched for pending pods with those that the other autoscaler launched.
//!
//! A shadow asks for the same nodes in every plan, so its purchase is kept by pod: each has a [`Share`] of the node that
//! was planned for it. The other's purchases are rises of target sizes, and each is put down to the pods that it makes room for.

use super::{Member, Round};
use crate::{LaunchLimits, admit_launches};
use bellows_model::{
    HourlyPrice, ObjectKey, Pod, PodRole, PricedNodes, Str, Timestamp, Verdict, after, elapsed, estimated_price,
    total_price, younger_than,
};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A pod can be bound to the other's node before an inventory shows that purchase, so its share stays open for this long.
const OPEN_AFTER_PENDING: Duration = Duration::from_secs(30);

/// With the uid, since a StatefulSet's pods reuse their names.
type PodIdentity = (ObjectKey, Str);

fn identity(pod: &Pod) -> PodIdentity {
    (pod.key.clone(), pod.uid.clone())
}

/// What a pod weighs where one purchase is for several. It is above zero even for a pod without requests.
fn weight(pod: &Pod) -> f64 {
    estimated_price(&pod.shape.requests).max(1e-6)
}

/// Nodes and their price, in fractions.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    nodes: f64,
    price: HourlyPrice,
}

impl Tally {
    fn of(nodes: f64, each: HourlyPrice) -> Self {
        Self { nodes, price: HourlyPrice { per_hour: nodes * each.per_hour, ..each } }
    }

    /// It does not round, as a sum of prices does, since the error would grow with each pod.
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.price.per_hour += other.price.per_hour;
        self.price.is_estimate |= other.price.is_estimate;
    }

    /// A part of a node counts as a node.
    fn rounded(self) -> PricedNodes {
        let price = HourlyPrice { per_hour: total_price([self.price.per_hour]), ..self.price };
        PricedNodes::new(total_price([self.nodes]).ceil() as usize, price)
    }
}

/// One pod's part of the node that Bellows would have launched for it.
#[derive(Debug)]
struct Share {
    part: Tally,
    weight: f64,
    /// `None` once it has been compared with the other's time.
    first_asked: Option<Timestamp>,
    last_pending: Timestamp,
    /// Later plans no longer change `part`, since they are for only some of the pods that were packed together.
    is_final: bool,
    /// The other has launched a node for it.
    is_matched: bool,
}

/// A group as the last input showed it.
#[derive(Debug, Default)]
struct GroupRecord {
    target_size: u32,
    members: BTreeSet<Str>,
    /// The other's purchases that have not registered, and that it may yet take back. The latest is last.
    unregistered: Vec<Purchase>,
}

#[derive(Debug)]
struct Purchase {
    nodes: u32,
    each: HourlyPrice,
    is_planned: bool,
}

#[derive(Debug, Default)]
pub(super) struct Purchases {
    shares: BTreeMap<PodIdentity, Share>,
    /// The shares of pods that are no longer pending, and the part of those that was never matched.
    closed: Tally,
    closed_alone: Tally,
    groups: BTreeMap<Str, GroupRecord>,
    other_planned: Tally,
    other_unplanned: Tally,
    /// Pending pods without a share that a purchase of the other has been put down to.
    unplanned_pods: BTreeSet<PodIdentity>,
    /// By the seconds by which Bellows was sooner: the number of pods.
    leads: BTreeMap<i64, u64>,
}

impl Purchases {
    pub fn observe(&mut self, round: &Round, last_scale_up: &BTreeMap<Str, Timestamp>) {
        // This plan was made after what the other has done, so it must not change any share before that is counted.
        self.count_purchases_of_other(round, last_scale_up);
        self.update_groups(round);
        self.update_shares(round);
        self.close_old_shares(round);
    }

    fn count_purchases_of_other(&mut self, round: &Round, last_scale_up: &BTreeMap<Str, Timestamp>) {
        let mut rises = Vec::new();
        for group in &round.input.fleet.groups {
            let Some(record) = self.groups.get(&group.name) else { continue };
            if group.target_size > record.target_size {
                rises.push((&group.name, group.target_size - record.target_size));
            }
        }
        let times = rises.iter().map(|(group, _)| last_scale_up.get(*group).copied().unwrap_or(round.input.now));
        let Some(asked_at) = times.min() else { return };
        let planned_part = self.match_pods(round, asked_at);
        for (group, nodes) in rises {
            let each = round.new_node_price(group).unwrap_or(HourlyPrice { per_hour: 0.0, is_estimate: true });
            let planned = (f64::from(nodes) * planned_part).round() as u32;
            for (nodes, is_planned) in [(nodes - planned, false), (planned, true)] {
                if nodes > 0 {
                    self.tally_of_other(is_planned).add(Tally::of(nodes.into(), each));
                    let purchase = Purchase { nodes, each, is_planned };
                    self.groups.entry(group.clone()).or_default().unregistered.push(purchase);
                }
            }
        }
    }

    fn tally_of_other(&mut self, is_planned: bool) -> &mut Tally {
        if is_planned { &mut self.other_planned } else { &mut self.other_unplanned }
    }

    /// Finds the pods that a purchase at `asked_at` was for. Returns the part of it, from 0 to 1, that was for pods
    /// with a share.
    fn match_pods(&mut self, round: &Round, asked_at: Timestamp) -> f64 {
        let on_new_capacity = self.pods_on_new_capacity(round);
        if on_new_capacity.is_empty() {
            return 0.0;
        }
        let mut unplanned = 0.0;
        for &pod in &on_new_capacity {
            if !self.shares.contains_key(&identity(pod)) && self.unplanned_pods.insert(identity(pod)) {
                unplanned += weight(pod);
            }
        }

        // The scheduler may have bound a pod to the node of an earlier purchase, in place of the sibling planned for it.
        let is_recent = |member: &&Member| younger_than(member.node.created, OPEN_AFTER_PENDING, round.input.now);
        let recent_nodes = round.members.values().filter(is_recent);
        let on_recent_nodes = recent_nodes.flat_map(|member| round.input.snapshot.pods_on(&member.node.name));
        let with_room: BTreeSet<PodIdentity> =
            on_new_capacity.into_iter().chain(on_recent_nodes.map(|pod| &**pod)).map(identity).collect();
        let mut planned = 0.0;
        // A second node for a matched pod makes up for the scheduler's packing, which Bellows might have had to do too.
        for (_, share) in self.shares.iter_mut().filter(|(pod, share)| !share.is_matched && with_room.contains(pod)) {
            share.is_matched = true;
            planned += share.weight;
            if let Some(first_asked) = share.first_asked.take()
                && round.watched.is_some()
            {
                let lead = asked_at.duration_since(first_asked).as_secs_f64();
                *self.leads.entry(lead.round() as i64).or_default() += 1;
            }
        }
        if planned == 0.0 {
            return 0.0;
        }
        self.finalize_shares();
        planned / (planned + unplanned)
    }

    /// The pods that wait for an upcoming node, and those that wait for or run on a node that has just joined its group.
    fn pods_on_new_capacity<'a>(&self, round: &Round<'a>) -> Vec<&'a Pod> {
        let snapshot = &round.input.snapshot;
        let is_new = |node: &Str| {
            let Some(member) = round.members.get(node) else { return false };
            self.groups.get(&member.group.name).is_some_and(|record| !record.members.contains(node))
        };
        let waiting = round.plan.waiting.iter().filter(|entry| entry.node.as_ref().is_none_or(is_new));
        let waiting = waiting.filter_map(|entry| snapshot.unbound_pods.get(&entry.pod));
        let bound = round.members.keys().filter(|node| is_new(node)).flat_map(|node| snapshot.pods_on(node));
        waiting.chain(bound).filter(|pod| pod.shape.role == PodRole::Workload).map(|pod| &**pod).collect()
    }

    fn finalize_shares(&mut self) {
        for share in self.shares.values_mut() {
            share.is_final = true;
        }
    }

    /// A target size that falls by more than the nodes that go takes back purchases, as after a failed launch.
    fn update_groups(&mut self, round: &Round) {
        let mut members: BTreeMap<&Str, BTreeSet<Str>> = BTreeMap::new();
        for (&node, member) in &round.members {
            members.entry(&member.group.name).or_default().insert(node.clone());
        }
        let mut records = std::mem::take(&mut self.groups);
        for group in &round.input.fleet.groups {
            let mut record = records.remove(&group.name).unwrap_or_default();
            // Its size may be that of no read at all, and the first real one would look like a purchase.
            if group.read_failure.is_some() && record.members.is_empty() && group.target_size == 0 {
                continue;
            }
            let members = members.remove(&group.name).unwrap_or_default();
            let is_going = |node: &&Str| !members.contains(*node) || round.plan.removals_by_other.contains(*node);
            let going = record.members.iter().filter(is_going).count() as u32;
            let mut withdrawn = record.target_size.saturating_sub(group.target_size).saturating_sub(going);
            let mut still_to_come = group.target_size.saturating_sub(members.len() as u32);
            for purchase in record.unregistered.iter_mut().rev() {
                let taken_back = purchase.nodes.min(withdrawn);
                self.tally_of_other(purchase.is_planned).add(Tally::of(-f64::from(taken_back), purchase.each));
                if taken_back > 0 && purchase.is_planned {
                    self.unmatch_pods_without_room(round);
                }
                withdrawn -= taken_back;
                purchase.nodes = (purchase.nodes - taken_back).min(still_to_come);
                still_to_come -= purchase.nodes;
            }
            record.unregistered.retain(|purchase| purchase.nodes > 0);
            self.groups.insert(group.name.clone(), GroupRecord { target_size: group.target_size, members, ..record });
        }
    }

    fn update_shares(&mut self, round: &Round) {
        let Round { plan, input, .. } = round;
        let asked = parts_asked_for(round);
        let has_lost_pods = self.shares.iter().any(|(pod, share)| !share.is_final && !asked.contains_key(pod));
        if has_lost_pods {
            // Bellows would have launched their nodes by now, and a plan for the pods that are left would count those again.
            self.finalize_shares();
        }
        // A request could not have been sent before the plan was complete.
        let planning_time = Duration::try_from_secs_f64(plan.stats.plan_ms / 1000.0).unwrap_or_default();
        for (id, (pod, part)) in asked {
            let share = self.shares.entry(id).or_insert_with(|| Share {
                part,
                weight: weight(pod),
                first_asked: Some(after(input.now, planning_time)),
                last_pending: input.now,
                is_final: false,
                is_matched: false,
            });
            if !share.is_final {
                share.part = part;
            }
        }
    }

    /// After a purchase has been taken back, the pods that need a node again wait for the other's next.
    fn unmatch_pods_without_room(&mut self, round: &Round) {
        let new_nodes = round.plan.scale_up.iter().flat_map(|entry| &entry.nodes);
        let without_room: BTreeSet<&ObjectKey> = new_nodes.flat_map(|node| &node.pods).collect();
        for ((key, _), share) in &mut self.shares {
            if without_room.contains(key) {
                share.is_matched = false;
            }
        }
    }

    fn close_old_shares(&mut self, round: &Round) {
        let (unbound, now) = (&round.input.snapshot.unbound_pods, round.input.now);
        let is_pending = |(key, uid): &PodIdentity| unbound.get(key).is_some_and(|pod| pod.uid == *uid);
        self.unplanned_pods.retain(is_pending);
        self.shares.retain(|pod, share| {
            if is_pending(pod) {
                share.last_pending = now;
            }
            if elapsed(share.last_pending, now) < OPEN_AFTER_PENDING {
                return true;
            }
            self.closed.add(share.part);
            if !share.is_matched {
                self.closed_alone.add(share.part);
            }
            false
        });
    }

    pub fn describe(&self, verdict: &mut Verdict) {
        let (mut bought, mut alone) = (self.closed, self.closed_alone);
        for share in self.shares.values() {
            bought.add(share.part);
            if !share.is_matched {
                alone.add(share.part);
            }
        }
        verdict.bellows_bought = bought.rounded();
        verdict.bellows_bought_alone = alone.rounded();
        verdict.other_bought = self.other_planned.rounded();
        verdict.other_bought_unplanned = self.other_unplanned.rounded();
        verdict.timed_pods = self.leads.values().sum();
        verdict.sooner_seconds = lower_median(&self.leads);
    }
}

/// The pods of the plan's new nodes that no hold keeps back, each with an equal part of its node.
fn parts_asked_for<'a>(round: &Round<'a>) -> BTreeMap<PodIdentity, (&'a Pod, Tally)> {
    let (plan, snapshot) = (round.plan, &round.input.snapshot);
    let admission = admit_launches(&plan.scale_up, snapshot, &LaunchLimits::behind(&plan.holds, &plan.scale_up));
    let mut parts = BTreeMap::new();
    for (scale_up, positions) in plan.scale_up.iter().zip(admission.admitted) {
        for position in positions {
            let keys = &scale_up.nodes[position].pods;
            let pods: Vec<&Pod> = keys.iter().filter_map(|key| Some(&**snapshot.unbound_pods.get(key)?)).collect();
            // A node of unknown size is at least as large as its pods.
            let price = round.new_node_price(&scale_up.node_group);
            let price =
                price.unwrap_or_else(|| pods.iter().map(|pod| HourlyPrice::new(None, &pod.shape.requests)).sum());
            for &pod in &pods {
                parts.insert(identity(pod), (pod, Tally::of(1.0 / pods.len() as f64, price)));
            }
        }
    }
    parts
}

/// `counts` says how often each value occurs.
fn lower_median(counts: &BTreeMap<i64, u64>) -> Option<i64> {
    let half = counts.values().sum::<u64>().div_ceil(2);
    let mut seen = 0;
    for (&value, count) in counts {
        seen += count;
        if seen >= half {
            return Some(value);
        }
    }
    None
}
