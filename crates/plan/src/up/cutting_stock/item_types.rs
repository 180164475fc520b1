//! Merges pod batches into a few item types, which are all that the search sees of the pods.

use super::batches::{Needs, PodBatch};
use super::knapsack::{Item, Shares};
use crate::groups::TemplateNodeInfo;
use crate::up::ids::{ItemTypeId, PodGroupId, TemplateId};
use crate::up::state::PackingState;
use crate::up::tuning::TUNING;
use bellows_model::{CPU, MEMORY, PODS, Resources, Str};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;

/// Pods with equal needs, and requests that are equal or nearly so.
pub(super) struct ItemType {
    /// Never empty. The largest is first.
    pub batches: Vec<PodBatch>,
    pub mean_requests: Resources,
    /// The number of pods.
    pub demand: u32,
}

/// Empty if the batches differ too much to make few enough item types.
pub(super) fn item_types(state: &PackingState, batches: Vec<PodBatch>) -> Vec<ItemType> {
    let mut numbered_needs = FxHashMap::default();
    let needs_numbers: Vec<usize> = batches.iter().map(|batch| number(&mut numbered_needs, &batch.needs)).collect();
    let classify = |size_ratio| classify(state, &batches, &needs_numbers, size_ratio);
    let Some(ids) = TUNING.size_ratios.into_iter().find_map(classify) else { return Vec::new() };

    let mut by_item_type: Vec<Vec<PodBatch>> = Vec::new();
    for (id, batch) in ids.into_iter().zip(batches) {
        if id.0 == by_item_type.len() {
            by_item_type.push(Vec::new());
        }
        by_item_type[id].push(batch);
    }
    by_item_type.into_iter().map(|batches| ItemType::new(state, batches)).collect()
}

/// Each batch's item type, where requests within `size_ratio` count as equal. `None` if that makes too many.
fn classify(
    state: &PackingState,
    batches: &[PodBatch],
    needs_numbers: &[usize],
    size_ratio: f64,
) -> Option<Vec<ItemTypeId>> {
    let size_class = |amount: i64| if size_ratio > 1.0 { (amount as f64).log(size_ratio) as i64 } else { amount };
    let mut numbered = FxHashMap::default();
    let mut ids = Vec::new();
    for (batch, &needs) in batches.iter().zip(needs_numbers) {
        let requests = &state.pod_group(batch.pod_group).size;
        let sizes: Vec<_> = requests.iter().map(|(resource, amount)| (resource, size_class(amount))).collect();
        ids.push(ItemTypeId(number(&mut numbered, (needs, sizes))));
        if numbered.len() > TUNING.max_item_types {
            return None;
        }
    }
    Some(ids)
}

/// Numbers keys in the order in which they first appear.
fn number<K: Hash + Eq>(numbers: &mut FxHashMap<K, usize>, key: K) -> usize {
    let next = numbers.len();
    *numbers.entry(key).or_insert(next)
}

impl ItemType {
    fn new(state: &PackingState, mut batches: Vec<PodBatch>) -> Self {
        batches.sort_by_key(|batch| Reverse(batch.pods.len()));
        let demand: usize = batches.iter().map(|batch| batch.pods.len()).sum();
        let requests_of = |batch: &PodBatch| &state.pod_group(batch.pod_group).size;
        let mean = |resource: &str| {
            let total = |batch: &PodBatch| i128::from(requests_of(batch).get(resource)) * batch.pods.len() as i128;
            (batches.iter().map(total).sum::<i128>() / demand as i128) as i64
        };
        let mean_requests = requests_of(&batches[0]).iter().map(|(resource, _)| (resource, mean(resource))).collect();
        Self { batches, mean_requests, demand: demand as u32 }
    }

    /// The equivalence group of its largest batch.
    pub fn main_pod_group(&self) -> PodGroupId {
        self.batches[0].pod_group
    }

    fn needs(&self) -> &Needs {
        &self.batches[0].needs
    }

    /// Sorted.
    pub fn templates(&self) -> &[TemplateId] {
        &self.needs().templates
    }

    /// The part of an empty node that one pod takes.
    pub fn shares_of(&self, template: &TemplateNodeInfo) -> Shares {
        let share = |resource: &str| {
            self.mean_requests.get(resource) as f64 / template.free_with_devices.get(resource).max(1) as f64
        };
        let resources = self.mean_requests.iter().map(|(resource, _)| resource);
        let others =
            resources.filter(|resource| ![CPU, MEMORY, PODS].contains(resource)).map(share).fold(0.0, f64::max);
        // The filters have shown that one pod fits, whatever these ratios say.
        [share(CPU), share(MEMORY), share(PODS), others, self.volume_share(template)].map(|share| share.clamp(0.0, 1.0))
    }

    /// The largest part that one pod takes of any driver's attach limit, or of any class's local volumes.
    fn volume_share(&self, template: &TemplateNodeInfo) -> f64 {
        let needs = self.needs();
        let spec = &template.node_spec;
        let occurrences = |names: &[Str], name: &Str| names.iter().filter(|other| *other == name).count() as f64;
        let mut largest: f64 = 0.0;
        for driver in &needs.drivers {
            if let Some(limit) = spec.csi.as_ref().and_then(|csi| csi.driver(driver)?.attach_limit) {
                largest = largest.max(occurrences(&needs.drivers, driver) / f64::from(limit));
            }
        }
        for class in &needs.local_volumes {
            let published = spec.future_volumes.iter().filter(|volume| volume.class == *class).count();
            largest = largest.max(occurrences(&needs.local_volumes, class) / published as f64);
        }
        largest
    }

    /// This item type as the knapsack search sees it on one template. `id` is its own.
    pub fn item_on(&self, id: ItemTypeId, template: &TemplateNodeInfo) -> Item {
        let shares = self.shares_of(template);
        let largest_share = shares.iter().copied().fold(0.0, f64::max);
        // The margin keeps an exact fit from being rounded down.
        let fitting = (1.0 / largest_share + 1e-9) as u32;
        // With one pod of a group to a node, the largest batch needs a node for each pod, and the rest share those.
        let min_nodes = if self.needs().one_per_node { self.batches[0].pods.len() as u32 } else { 1 };
        Item { item_type: id, shares, max_count: fitting.min(self.demand / min_nodes) }
    }
}
