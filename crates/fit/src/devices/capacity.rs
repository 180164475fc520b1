//! Consumable capacity: how much of a device a request takes.

use bellows_model::{Device, DeviceCapacity, Milli, Str, ValidRange};
use std::collections::BTreeMap;

/// What a request takes of each of the device's capacities, in the order of their names. `None` if even the unused
/// device cannot serve it. A device that allows one allocation is taken whole, so there the amounts are only a minimum.
pub(super) fn amounts_taken(device: &Device, requested: &BTreeMap<Str, Milli>) -> Option<Vec<Milli>> {
    if requested.keys().any(|name| !device.capacity.contains_key(name)) {
        return None;
    }
    let mut amounts = Vec::with_capacity(device.capacity.len());
    for (name, capacity) in &device.capacity {
        let amount = amount_taken(capacity, requested.get(name).copied())?;
        if amount > capacity.value {
            return None;
        }
        amounts.push(amount);
    }
    Some(amounts)
}

/// `None` if the capacity's policy allows no amount that is large enough.
fn amount_taken(capacity: &DeviceCapacity, requested: Option<Milli>) -> Option<Milli> {
    let Some(policy) = &capacity.request_policy else { return Some(requested.unwrap_or(capacity.value)) };
    let Some(requested) = requested else { return Some(policy.default.unwrap_or(capacity.value)) };
    if let Some(range) = &policy.valid_range {
        round_up(requested, range)
    } else if policy.valid_values.is_empty() {
        Some(requested)
    } else {
        policy.valid_values.iter().copied().find(|&value| value >= requested)
    }
}

fn round_up(requested: Milli, range: &ValidRange) -> Option<Milli> {
    let mut amount = requested.max(range.min);
    if let Some(step) = range.step
        && step > 0
    {
        let past_last_step = amount.saturating_sub(range.min) % step;
        if past_last_step > 0 {
            amount = amount.saturating_add(step - past_last_step);
        }
    }
    if range.max.is_some_and(|max| amount > max) { None } else { Some(amount) }
}
