//! The scheduler's search for the devices of one pod on one node.
//!
//! It is depth first: claims in the pod's order, then requests, alternatives and devices as they are listed, and the first
//! whole answer wins. This search finds the same answer with less work. It tries sets of devices where the scheduler may
//! try their orders, and skips a device if one just like it has failed in its place.

use super::capacity::amounts_taken;
use super::failure::DeviceFailure;
use super::holding::Pick;
use super::needs::MAX_DEVICES_PER_CLAIM;
use super::selection::{CriteriaId, Selection, Verdict};
use super::usage::{DeviceRef, PoolUsage};
use crate::counts::Direction;
use bellows_model::{
    AttributeRule, AttributeValue, DeviceAlternative, DeviceConstraint, DeviceCount, DeviceRequest, ResourceClaimSpec,
    Str,
};

/// The most devices that one pod may get, which bounds the depth of the recursion.
const MAX_DEVICES_PER_POD: usize = 256;

/// A claim that has to be allocated.
#[derive(Clone, Copy)]
pub(super) struct OpenClaim<'a> {
    /// Its position among the pod's.
    pub position: usize,
    pub spec: &'a ResourceClaimSpec,
    pub criteria: &'a [Vec<CriteriaId>],
}

/// One alternative of one request.
#[derive(Clone, Copy)]
struct Slot<'a> {
    /// Positions in `claims`, and in that claim's requests.
    claim: usize,
    request_index: usize,
    request: &'a DeviceRequest,
    alternative: &'a DeviceAlternative,
    criteria: CriteriaId,
}

impl Slot<'_> {
    fn is_under(&self, constraint: &DeviceConstraint) -> bool {
        let names_it = |name: &Str| match name.split_once('/') {
            Some((request, alternative)) => request == self.request.name && alternative == self.alternative.name,
            None => *name == self.request.name,
        };
        constraint.requests.is_empty() || constraint.requests.iter().any(names_it)
    }

    fn name(&self) -> Str {
        if self.alternative.name.is_empty() {
            self.request.name.clone()
        } else {
            format!("{}/{}", self.request.name, self.alternative.name).into()
        }
    }
}

/// How a node's devices measure against one slot.
#[derive(Clone, Copy, Default)]
struct Tally {
    suiting: u32,
    tainted: u32,
    /// No fewer than the slot could get. It may be more, since partitions exclude each other.
    free: u32,
    has_fault: bool,
}

/// `Ok(false)` lets the search go on, and an error ends it, as an error ends the scheduler's.
type Found = Result<bool, DeviceFailure>;

pub(super) struct Search<'a> {
    claims: &'a [OpenClaim<'a>],
    /// The node's devices that may be allocated, in order. `selection` has judged their pools.
    devices: &'a [DeviceRef],
    /// The node has a pool that is incomplete or invalid, so it is not known what all of its devices are.
    has_unsettled_pool: bool,
    selection: &'a Selection,
    /// It includes `chosen` while the search runs.
    pools: &'a mut [PoolUsage],
    chosen: Vec<(Slot<'a>, Pick)>,
    /// How many more devices it may look at.
    steps_left: u32,
}

impl<'a> Search<'a> {
    pub fn new(
        claims: &'a [OpenClaim<'a>],
        devices: &'a [DeviceRef],
        has_unsettled_pool: bool,
        selection: &'a Selection,
        pools: &'a mut [PoolUsage],
    ) -> Self {
        Self { claims, devices, has_unsettled_pool, selection, pools, chosen: Vec::new(), steps_left: 0 }
    }

    /// The devices, each with the position of its claim among those that are open. The pools are left as they were.
    pub fn run(&mut self, max_steps: u32) -> Result<Vec<(usize, Pick)>, DeviceFailure> {
        self.steps_left = max_steps;
        self.check_requests_for_all()?;
        self.check_first_request()?;
        let found = self.solve(0, 0);
        let mut picks = Vec::with_capacity(self.chosen.len());
        while let Some((slot, pick)) = self.give_back() {
            picks.push((slot.claim, Pick { request: slot.name(), ..pick }));
        }
        picks.reverse();
        if found? { Ok(picks) } else { Err(self.explain()) }
    }

    /// Of those that the last run was given.
    pub fn steps_left(&self) -> u32 {
        self.steps_left
    }

    fn slots(&self, claim: usize, request_index: usize) -> impl Iterator<Item = Slot<'a>> + use<'a> {
        let OpenClaim { spec, criteria, .. } = self.claims[claim];
        let request = &spec.requests[request_index];
        let alternatives = request.alternatives.iter().zip(&criteria[request_index]);
        alternatives.map(move |(alternative, &criteria)| Slot { claim, request_index, request, alternative, criteria })
    }

    /// Every request, as the positions of its claim and of itself.
    fn requests(&self) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        let claims = self.claims.iter().enumerate();
        claims.flat_map(|(claim, open)| (0..open.spec.requests.len()).map(move |request| (claim, request)))
    }

    fn all_slots(&self) -> impl Iterator<Item = Slot<'a>> {
        self.requests().flat_map(|(claim, request)| self.slots(claim, request))
    }

    #[inline]
    fn verdict(&self, slot: Slot, device: DeviceRef) -> Verdict {
        self.selection.verdicts(slot.criteria, &self.pools[device.usage])[device.position]
    }

    /// The scheduler lists the devices of each `All` before it starts, even for an alternative that it never gets to.
    fn check_requests_for_all(&self) -> Result<(), DeviceFailure> {
        for slot in self.all_slots().filter(|slot| slot.alternative.count == DeviceCount::All) {
            if self.has_unsettled_pool {
                return Err(DeviceFailure::UnsettledPool);
            }
            for &device in self.devices {
                if let Verdict::Fault(fault) = self.verdict(slot, device) {
                    return Err(DeviceFailure::Selector(fault));
                }
            }
        }
        Ok(())
    }

    /// Most nodes of a busy cluster have too few devices for a pod's first request. This finds that in one pass.
    fn check_first_request(&self) -> Result<(), DeviceFailure> {
        let Some((claim, request)) = self.requests().next() else { return Ok(()) };
        let mut failure = Ok(());
        for slot in self.slots(claim, request) {
            let DeviceCount::Exactly(count) = slot.alternative.count else { return Ok(()) };
            let tally = self.tally(slot);
            if tally.free >= count || tally.has_fault {
                return Ok(());
            }
            failure = Err(self.too_few(slot, tally));
        }
        failure
    }

    fn tally(&self, slot: Slot) -> Tally {
        let mut tally = Tally::default();
        for of_pool in self.devices.chunk_by(|a, b| a.usage == b.usage) {
            let verdicts = self.selection.verdicts(slot.criteria, &self.pools[of_pool[0].usage]);
            for &device in of_pool {
                match verdicts[device.position] {
                    Verdict::Suits => {
                        tally.suiting += 1;
                        tally.free += u32::from(self.is_available(slot, device));
                    }
                    Verdict::Tainted => tally.tainted += 1,
                    Verdict::Fault(_) => tally.has_fault = true,
                    Verdict::Rejected => {}
                }
            }
        }
        tally
    }

    fn too_few(&self, slot: Slot, tally: Tally) -> DeviceFailure {
        DeviceFailure::TooFew {
            claim: self.claims[slot.claim].position as u32,
            request: slot.request_index as u32,
            matching: tally.suiting + tally.tainted,
            tainted: tally.tainted,
            free: tally.free,
        }
    }

    /// Allocates this request and all that follow it.
    fn solve(&mut self, claim: usize, request: usize) -> Found {
        let Some(open) = self.claims.get(claim) else { return Ok(true) };
        if request == open.spec.requests.len() {
            return self.solve(claim + 1, 0);
        }
        for slot in self.slots(claim, request) {
            let found = match slot.alternative.count {
                DeviceCount::Exactly(count) => self.solve_exactly(slot, count)?,
                DeviceCount::All => self.solve_all(slot)?,
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn solve_exactly(&mut self, slot: Slot<'a>, count: u32) -> Found {
        if !self.may_add(slot, count)? {
            return Ok(false);
        }
        if self.tally(slot).free >= count {
            return self.choose(slot, 0, count);
        }
        // The scheduler would have tried every free device before it gave up.
        for &device in self.devices {
            if let Verdict::Fault(fault) = self.verdict(slot, device)
                && !self.is_in_use(slot, device)
            {
                return Err(DeviceFailure::Selector(fault));
            }
        }
        Ok(false)
    }

    fn solve_all(&mut self, slot: Slot<'a>) -> Found {
        let devices = self.selected_by_all(slot);
        if devices.is_empty() || !self.may_add(slot, devices.len() as u32)? {
            return Ok(false);
        }
        let before = self.chosen.len();
        for &device in &devices {
            if !self.is_available(slot, device) {
                break;
            }
            if !self.meets_constraints(slot, device) {
                return Err(DeviceFailure::ConstraintOnAll);
            }
            self.take(slot, device);
        }
        if self.chosen.len() == before + devices.len() && self.solve(slot.claim, slot.request_index + 1)? {
            return Ok(true);
        }
        while self.chosen.len() > before {
            self.give_back();
        }
        Ok(false)
    }

    /// A shared device that has no capacity left is not among them.
    fn selected_by_all(&self, slot: Slot) -> Vec<DeviceRef> {
        let is_selected = |&device: &DeviceRef| {
            matches!(self.verdict(slot, device), Verdict::Suits | Verdict::Tainted) && self.has_capacity(slot, device)
        };
        self.devices.iter().copied().filter(is_selected).collect()
    }

    /// Whether the slot's claim may hold `count` more devices.
    fn may_add(&mut self, slot: Slot, count: u32) -> Found {
        self.spend(self.devices.len())?;
        let held = self.chosen.iter().filter(|(other, _)| other.claim == slot.claim).count() as u32;
        if held.saturating_add(count) > MAX_DEVICES_PER_CLAIM {
            return Ok(false);
        }
        if self.chosen.len() + count as usize > MAX_DEVICES_PER_POD { Err(DeviceFailure::GaveUp) } else { Ok(true) }
    }

    /// Chooses `count` more devices for the slot from `first` on, and then allocates the requests that follow.
    fn choose(&mut self, slot: Slot<'a>, first: usize, count: u32) -> Found {
        if count == 0 {
            return self.solve(slot.claim, slot.request_index + 1);
        }
        let mut failed: Vec<DeviceRef> = Vec::new();
        for (index, &device) in self.devices.iter().enumerate().skip(first) {
            self.spend(1 + failed.len())?;
            if let Verdict::Fault(fault) = self.verdict(slot, device)
                && !self.is_in_use(slot, device)
            {
                return Err(DeviceFailure::Selector(fault));
            }
            if !self.is_available(slot, device)
                || !self.meets_constraints(slot, device)
                || failed.iter().any(|&other| self.are_interchangeable(device, other))
            {
                continue;
            }
            self.take(slot, device);
            // From Kubernetes 1.36, where shared devices are on by default, a request gets at most one share of each.
            if self.choose(slot, index + 1, count - 1)? {
                return Ok(true);
            }
            self.give_back();
            failed.push(device);
        }
        Ok(false)
    }

    fn spend(&mut self, steps: usize) -> Result<(), DeviceFailure> {
        self.steps_left = self.steps_left.saturating_sub(steps as u32);
        if self.steps_left == 0 { Err(DeviceFailure::GaveUp) } else { Ok(()) }
    }

    #[inline]
    fn allows_sharing(&self, device: DeviceRef) -> bool {
        device.in_pools(self.pools).device().allows_multiple_allocations
    }

    /// Admin access may have any device that its own claim does not have yet.
    #[inline]
    fn is_in_use(&self, slot: Slot, device: DeviceRef) -> bool {
        let mut chosen_whole = self.chosen.iter().filter(|(_, pick)| pick.device == device && pick.share.is_none());
        if slot.alternative.admin_access {
            chosen_whole.any(|(other, _)| other.claim == slot.claim)
        } else {
            self.pools[device.usage].is_taken_whole(device.position)
        }
    }

    /// Whether a shared device has enough left for the slot.
    fn has_capacity(&self, slot: Slot, device: DeviceRef) -> bool {
        if !self.allows_sharing(device) {
            return true;
        }
        let share = amounts_taken(device.in_pools(self.pools).device(), &slot.alternative.capacity);
        share.is_some_and(|share| self.pools[device.usage].shares_left(device.position, &share) > 0)
    }

    /// Whether the slot could have the device, constraints aside.
    #[inline]
    fn is_available(&self, slot: Slot, device: DeviceRef) -> bool {
        !self.is_in_use(slot, device)
            && self.verdict(slot, device) == Verdict::Suits
            && self.pools[device.usage].has_counters_for(device.position)
            && self.has_capacity(slot, device)
    }

    fn attribute(&self, device: DeviceRef, name: &str) -> Option<&AttributeValue> {
        let value = device.in_pools(self.pools).device().attribute(&self.pools[device.usage].pool.driver, name)?;
        if *value == AttributeValue::Unknown { None } else { Some(value) }
    }

    fn meets_constraints(&self, slot: Slot, device: DeviceRef) -> bool {
        let meets = |constraint: &DeviceConstraint| {
            let Some(value) = self.attribute(device, &constraint.attribute) else { return false };
            let others =
                self.chosen.iter().filter(|(other, _)| other.claim == slot.claim && other.is_under(constraint));
            let mut values = others.map(|(_, pick)| self.attribute(pick.device, &constraint.attribute));
            match constraint.rule {
                AttributeRule::Match => values.next().is_none_or(|other| other == Some(value)),
                AttributeRule::Distinct => values.all(|other| other != Some(value)),
            }
        };
        self.claims[slot.claim].spec.constraints.iter().filter(|constraint| slot.is_under(constraint)).all(meets)
    }

    /// Whether swapping the two in any answer gives another answer.
    fn are_interchangeable(&self, a: DeviceRef, b: DeviceRef) -> bool {
        let consumes = |device: DeviceRef| &device.in_pools(self.pools).consumes;
        let mut constraints = self.claims.iter().flat_map(|open| &open.spec.constraints);
        !self.allows_sharing(a)
            && !self.allows_sharing(b)
            && consumes(a) == consumes(b)
            && (a.usage == b.usage || consumes(a).is_empty())
            && self.all_slots().all(|slot| {
                self.verdict(slot, a) == self.verdict(slot, b) && self.is_in_use(slot, a) == self.is_in_use(slot, b)
            })
            && constraints.all(|rule| self.attribute(a, &rule.attribute) == self.attribute(b, &rule.attribute))
    }

    /// Within one pod, the scheduler counts a device with admin access as taken too.
    fn take(&mut self, slot: Slot<'a>, device: DeviceRef) {
        let mut share = None;
        if self.allows_sharing(device) {
            share = amounts_taken(device.in_pools(self.pools).device(), &slot.alternative.capacity);
        }
        self.pools[device.usage].record(device.position, share.as_deref(), Direction::Add);
        let admin_access = slot.alternative.admin_access;
        self.chosen.push((slot, Pick { device, request: Str::default(), share, admin_access }));
    }

    fn give_back(&mut self) -> Option<(Slot<'a>, Pick)> {
        let (slot, pick) = self.chosen.pop()?;
        self.pools[pick.device.usage].record(pick.device.position, pick.share.as_deref(), Direction::Remove);
        Some((slot, pick))
    }

    /// Why a search that has given everything back found nothing.
    fn explain(&self) -> DeviceFailure {
        let is_short = |slot: Slot| match slot.alternative.count {
            DeviceCount::Exactly(count) => self.tally(slot).free < count,
            DeviceCount::All => {
                let devices = self.selected_by_all(slot);
                devices.is_empty() || devices.iter().any(|&device| !self.is_available(slot, device))
            }
        };
        for (claim, request) in self.requests() {
            if self.slots(claim, request).all(is_short)
                && let Some(last) = self.slots(claim, request).last()
            {
                return self.too_few(last, self.tally(last));
            }
        }
        DeviceFailure::NoCombination
    }
}
