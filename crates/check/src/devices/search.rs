//! Finds devices for a pod's claims on one node, by trying every choice in the order of Kubernetes 1.36.

use crate::cluster::NodeInfo;
use bellows_model::{
    AllocatedDevice, Allocation, AttributeRule, Device, DeviceAlternative, DeviceCapacity, DeviceCount, DeviceRequest,
    LabelSelector, Milli, NodeAccess, NodeSelector, NodeSelectorTerm, Requirement, ResourceClaimSpec, ResourceSlice,
    Snapshot, Str,
};
use bellows_selector::Selector;
use std::collections::BTreeMap;

const MAX_DEVICES_IN_CLAIM: usize = 32;

#[derive(Clone, Copy)]
struct Candidate<'a> {
    slice: &'a ResourceSlice,
    device: &'a Device,
}

impl Candidate<'_> {
    fn is(&self, allocated: &AllocatedDevice) -> bool {
        (&self.slice.driver, &self.slice.pool, &self.device.name)
            == (&allocated.driver, &allocated.pool, &allocated.device)
    }

    fn access(&self) -> &NodeAccess {
        self.device.nodes.as_ref().unwrap_or(&self.slice.nodes)
    }

    fn is_in_pool_of(&self, slice: &ResourceSlice) -> bool {
        (&self.slice.driver, &self.slice.pool) == (&slice.driver, &slice.pool)
    }
}

/// A device that the search has given to a request.
struct Pick<'a> {
    /// The claim's position among the pod's.
    claim: usize,
    candidate: Candidate<'a>,
    result: AllocatedDevice,
}

struct Search<'a> {
    snapshot: &'a Snapshot,
    info: &'a NodeInfo,
    /// Those of the complete pools, at their highest generation.
    slices: Vec<&'a ResourceSlice>,
    in_use: &'a [&'a AllocatedDevice],
    claims: &'a [&'a ResourceClaimSpec],
    picks: Vec<Pick<'a>>,
}

/// A request with the position of its claim.
type Step<'a> = (usize, &'a DeviceRequest);

/// One allocation for each claim. A selector that cannot be evaluated on some device rules out its alternative.
pub(super) fn first_allocation(
    snapshot: &Snapshot,
    info: &NodeInfo,
    in_use: &[&AllocatedDevice],
    claims: &[&ResourceClaimSpec],
) -> Option<Vec<Allocation>> {
    let steps: Vec<Step> = (claims.iter().enumerate())
        .flat_map(|(claim, spec)| spec.requests.iter().map(move |request| (claim, request)))
        .collect();
    let mut alternatives = steps.iter().flat_map(|(_, request)| &request.alternatives);
    if alternatives.any(|alternative| !snapshot.device_classes.contains_key(&alternative.class)) {
        return None;
    }
    let mut search =
        Search { snapshot, info, slices: usable_slices(snapshot, info), in_use, claims, picks: Vec::new() };
    if !search.satisfy(&steps) {
        return None;
    }
    Some((0..claims.len()).map(|claim| search.allocation(claim)).collect())
}

fn usable_slices<'a>(snapshot: &'a Snapshot, info: &'a NodeInfo) -> Vec<&'a ResourceSlice> {
    let mut pools: BTreeMap<(&Str, &Str), Vec<&ResourceSlice>> = BTreeMap::new();
    for slice in snapshot.resource_slices.values().map(|slice| &**slice).chain(&info.future_slices) {
        pools.entry((&slice.driver, &slice.pool)).or_default().push(slice);
    }
    let mut pools: Vec<Vec<&ResourceSlice>> = pools.into_values().collect();
    for pool in &mut pools {
        let highest = pool.iter().map(|slice| slice.generation).max();
        pool.retain(|slice| Some(slice.generation) == highest);
    }
    pools.retain(|pool| pool.iter().all(|slice| slice.slice_count as usize == pool.len()));
    pools.sort_by_key(|pool| pool.iter().flat_map(|slice| &slice.devices).any(|device| device.has_binding_conditions));
    pools.concat()
}

impl<'a> Search<'a> {
    /// Leaves `picks` as it was if it fails.
    fn satisfy(&mut self, steps: &[Step<'a>]) -> bool {
        let Some((&(_, request), _)) = steps.split_first() else { return true };
        for alternative in &request.alternatives {
            let Some(candidates) = self.candidates(alternative) else { continue };
            let count = match alternative.count {
                DeviceCount::Exactly(count) => count as usize,
                DeviceCount::All => candidates.len().max(1),
            };
            if self.choose(steps, alternative, &candidates, count) {
                return true;
            }
        }
        false
    }

    /// Gives `count` of the candidates to the first step, and then satisfies the others.
    fn choose(
        &mut self,
        steps: &[Step<'a>],
        alternative: &DeviceAlternative,
        candidates: &[Candidate<'a>],
        count: usize,
    ) -> bool {
        if count == 0 {
            return self.satisfy(&steps[1..]);
        }
        if candidates.len() < count {
            return false;
        }
        let (claim, request) = steps[0];
        let pick = Pick { claim, candidate: candidates[0], result: result_for(request, alternative, candidates[0]) };
        if self.allows(&pick, alternative) {
            self.picks.push(pick);
            if self.choose(steps, alternative, &candidates[1..], count - 1) {
                return true;
            }
            self.picks.pop();
        }
        self.choose(steps, alternative, &candidates[1..], count)
    }

    fn devices(&self) -> impl Iterator<Item = Candidate<'a>> {
        self.slices.iter().flat_map(|&slice| slice.devices.iter().map(move |device| Candidate { slice, device }))
    }

    /// The devices that the node reaches and that suit the alternative, whether or not they are free.
    fn candidates(&self, alternative: &DeviceAlternative) -> Option<Vec<Candidate<'a>>> {
        let class = &self.snapshot.device_classes[&alternative.class];
        let mut candidates = Vec::new();
        for candidate in self.devices().filter(|candidate| candidate.access().includes(&self.info.node)) {
            if passes(class.selectors.iter().chain(&alternative.selectors), candidate)?
                && self.has_capacity(alternative, candidate)
            {
                candidates.push(candidate);
            }
        }
        Some(candidates)
    }

    /// What other claims hold, and what the search has picked.
    fn holdings(&self) -> impl Iterator<Item = &AllocatedDevice> {
        let of_others = self.in_use.iter().copied().filter(|allocated| !allocated.admin_access);
        of_others.chain(self.picks.iter().map(|pick| &pick.result))
    }

    fn has_capacity(&self, alternative: &DeviceAlternative, candidate: Candidate) -> bool {
        let capacities = &candidate.device.capacity;
        let shares: Vec<_> =
            self.holdings().filter(|held| candidate.is(held)).filter_map(|held| held.share.as_ref()).collect();
        let fits = |(name, capacity): (&Str, &DeviceCapacity)| {
            let used: Milli = shares.iter().filter_map(|share| share.get(name)).sum();
            draw(alternative.capacity.get(name), capacity).is_some_and(|amount| used + amount <= capacity.value)
        };
        alternative.capacity.keys().all(|name| capacities.contains_key(name)) && capacities.iter().all(fits)
    }

    fn allows(&self, pick: &Pick, alternative: &DeviceAlternative) -> bool {
        let candidate = pick.candidate;
        let in_claim: Vec<&Pick> = self.picks.iter().filter(|earlier| earlier.claim == pick.claim).collect();
        let is_free = if alternative.admin_access {
            !in_claim.iter().any(|earlier| candidate.is(&earlier.result) && earlier.result.share.is_none())
        } else {
            !self.holdings().any(|held| candidate.is(held) && held.share.is_none())
        };
        is_free
            && in_claim.len() < MAX_DEVICES_IN_CLAIM
            && self.tolerates(alternative, candidate)
            && self.counters_cover(candidate)
            && self.meets_constraints(pick, &in_claim)
    }

    fn tolerates(&self, alternative: &DeviceAlternative, candidate: Candidate) -> bool {
        let Candidate { slice, device } = candidate;
        let rules = self.snapshot.device_taint_rules.values().filter(|rule| {
            [(&rule.driver, &slice.driver), (&rule.pool, &slice.pool), (&rule.device, &device.name)]
                .iter()
                .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
        });
        let mut taints = device.taints.iter().chain(rules.map(|rule| &rule.taint));
        !taints.any(|taint| taint.is_not_tolerated_by(&alternative.tolerations))
    }

    fn counters_cover(&self, candidate: Candidate) -> bool {
        let pool = || self.slices.iter().filter(|slice| candidate.is_in_pool_of(slice));
        for (set, counters) in &candidate.device.consumes_counters {
            for (name, wanted) in counters {
                let amount = |counters: &bellows_model::Counters| counters.get(set)?.get(name).copied();
                let mut left: Milli = pool().filter_map(|slice| amount(&slice.shared_counters)).sum();
                for other in self.devices().filter(|other| candidate.is_in_pool_of(other.slice)) {
                    // The shares of one device draw on the counters once.
                    let is_shared =
                        other.device.name == candidate.device.name && other.device.allows_multiple_allocations;
                    if !is_shared && self.holdings().any(|held| other.is(held)) {
                        left -= amount(&other.device.consumes_counters).unwrap_or(0);
                    }
                }
                if left < *wanted {
                    return false;
                }
            }
        }
        true
    }

    fn meets_constraints(&self, pick: &Pick, in_claim: &[&Pick]) -> bool {
        self.claims[pick.claim].constraints.iter().all(|constraint| {
            let applies_to = |pick: &Pick| {
                let request = pick.result.request.as_str();
                let parent = request.split('/').next().unwrap_or(request);
                constraint.requests.is_empty()
                    || constraint.requests.iter().any(|name| name == request || name == parent)
            };
            if !applies_to(pick) {
                return true;
            }
            let value_of = |pick: &Pick| {
                pick.candidate.device.attribute(&pick.candidate.slice.driver, &constraint.attribute).cloned()
            };
            let Some(value) = value_of(pick) else { return false };
            let mut others = in_claim.iter().filter(|other| applies_to(other)).filter_map(|other| value_of(other));
            match constraint.rule {
                AttributeRule::Match => others.all(|other| other == value),
                AttributeRule::Distinct => others.all(|other| other != value),
            }
        })
    }

    fn allocation(&self, claim: usize) -> Allocation {
        let picks: Vec<&Pick> = self.picks.iter().filter(|pick| pick.claim == claim).collect();
        let mut is_tied = false;
        let mut labels = Vec::new();
        for Pick { candidate, .. } in &picks {
            is_tied |= candidate.device.binds_to_node || matches!(candidate.access(), NodeAccess::Named(_));
            if let NodeAccess::Selected(selector) = candidate.access() {
                labels.extend(selector.0.iter().flat_map(|term| term.labels.0.clone()));
            }
        }
        let term = if is_tied {
            let name = Requirement::equals("metadata.name".into(), self.info.node.name.clone());
            Some(NodeSelectorTerm { labels: LabelSelector(Vec::new()), name: vec![name] })
        } else if labels.is_empty() {
            None
        } else {
            Some(NodeSelectorTerm { labels: LabelSelector(labels), name: Vec::new() })
        };
        Allocation {
            devices: picks.iter().map(|pick| pick.result.clone()).collect(),
            nodes: term.map(|term| NodeSelector(vec![term])),
        }
    }
}

/// `None` if a selector that is reached has no answer.
fn passes<'s>(selectors: impl Iterator<Item = &'s Str>, candidate: Candidate) -> Option<bool> {
    for text in selectors {
        if !Selector::compile(text).ok()?.matches(&candidate.slice.driver, candidate.device).ok()? {
            return Some(false);
        }
    }
    Some(true)
}

/// How much of a capacity a request takes, or `None` if the policy refuses it.
fn draw(requested: Option<&Milli>, capacity: &DeviceCapacity) -> Option<Milli> {
    let Some(policy) = &capacity.request_policy else { return Some(*requested.unwrap_or(&capacity.value)) };
    let Some(&requested) = requested else { return Some(policy.default.unwrap_or(capacity.value)) };
    if let Some(range) = policy.valid_range {
        let above_min = (requested - range.min).max(0);
        let step = range.step.unwrap_or(1);
        let amount = range.min + (above_min + step - 1) / step * step;
        return if range.max.is_some_and(|max| amount > max) { None } else { Some(amount) };
    }
    if policy.valid_values.is_empty() {
        return Some(requested);
    }
    policy.valid_values.iter().copied().find(|&valid| valid >= requested)
}

fn result_for(request: &DeviceRequest, alternative: &DeviceAlternative, candidate: Candidate) -> AllocatedDevice {
    let Candidate { slice, device } = candidate;
    let share = (device.capacity.iter())
        .map(|(name, capacity)| (name.clone(), draw(alternative.capacity.get(name), capacity).unwrap_or(0)));
    AllocatedDevice {
        request: match alternative.name.as_str() {
            "" => request.name.clone(),
            name => format!("{}/{name}", request.name).into(),
        },
        driver: slice.driver.clone(),
        pool: slice.pool.clone(),
        device: device.name.clone(),
        admin_access: alternative.admin_access,
        share: if device.allows_multiple_allocations { Some(share.collect()) } else { None },
    }
}
