//! Learns from a group's members which devices its next node will publish.

use super::capabilities::NodeCapability;
use super::learning::{LearnedTemplate, ObservedMember};
use super::pools::{NodePools, Pool};
use bellows_model::{AttributeValue, Counters, Device, Node, NodeTemplate, Str, TemplateDevices, keys};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// With a number after it, this stands for a value that only the real node can show, such as a GPU's UUID. Devices that
/// share a value share the number, so `matchAttribute` and `distinctAttribute` work as they do on the real node.
pub const PER_NODE_VALUE: &str = "per-node value ";
/// Attributes whose names end like this, in any case, identify one piece of hardware.
const IDENTIFIER_SUFFIXES: [&str; 6] = ["uuid", "guid", "serial", "serialnumber", "macaddress", "instanceid"];
const IDENTIFIER_NAMES: [&str; 3] = ["mac", "ipv4", "ipv6"];
/// How many other members are compared with the one that is learned from.
const MAX_PEERS: usize = 4;

impl LearnedTemplate {
    /// A driver that one ready member has is expected on the others, though the template does not declare it.
    pub(super) fn learn_undeclared_drivers(
        &mut self,
        declared: &NodeTemplate,
        observed: &[ObservedMember],
        pools: &NodePools,
    ) {
        if declares_no_devices(declared) {
            return;
        }
        for member in observed {
            for published in member.actual.devices.iter().flatten() {
                let driver = NodeCapability::Devices(published.driver.clone());
                if driver.count_in(declared) == 0 && driver.count_in(&self.learned) == 0 {
                    driver.copy(&self.devices_like(member.node, &[], pools), &mut self.learned);
                }
            }
        }
    }

    /// All drivers' devices come from one member, since a claim can require that devices of two drivers match.
    pub(super) fn learn_devices(&mut self, declared: &NodeTemplate, healthy: &[&ObservedMember], pools: &NodePools) {
        if declares_no_devices(declared) {
            return;
        }
        let Some(sample) = sample_among(healthy) else { return };
        let is_peer = |member: &&&ObservedMember| {
            member.node.name != sample.node.name
                && instance_type(member) == instance_type(sample)
                && device_count(member) == device_count(sample)
        };
        let peers: Vec<&Node> = healthy.iter().filter(is_peer).take(MAX_PEERS).map(|member| member.node).collect();
        // A driver that the sample lacks stays promised, so that it is reported as missing and retried.
        let seen = self.devices_like(sample.node, &peers, pools);
        let is_later_launch = sample.node.created > self.devices_seen_up_to;
        if !is_later_launch && self.devices_seen_up_to.is_some() && self.has_more_of_the_same(&seen) {
            // The member has lost devices to a fault, which says nothing about the next node.
            return;
        }
        for driver in NodeCapability::all_of(&seen) {
            driver.copy(&seen, &mut self.learned);
        }
        let newest = healthy.iter().filter_map(|member| member.node.created).max();
        self.devices_seen_up_to = self.devices_seen_up_to.max(newest);
    }

    /// Whether some driver has fewer devices in `seen` than were learned, and none of a new size, as repartitioning gives.
    fn has_more_of_the_same(&self, seen: &NodeTemplate) -> bool {
        let is_known_size = |entry: &TemplateDevices| {
            self.devices()
                .iter()
                .any(|known| known.driver == entry.driver && known.device.capacity == entry.device.capacity)
        };
        let has_fewer = |driver: &NodeCapability| driver.count_in(seen) < driver.count_in(&self.learned);
        NodeCapability::all_of(seen).iter().any(has_fewer) && seen.devices.iter().flatten().all(is_known_size)
    }

    /// A template with nothing but the devices of a node like this one, all free and without taints.
    fn devices_like(&self, node: &Node, peers: &[&Node], pools: &NodePools) -> NodeTemplate {
        let mut numbers = FxHashMap::default();
        let mut entries = Vec::new();
        for of_driver in pools.published_on(&node.name) {
            let per_node = self.per_node_attributes(node, of_driver, peers, pools);
            let mut of_this_driver: Vec<TemplateDevices> = Vec::new();
            let mut counter_sets = Counters::new();
            for pool in of_driver {
                let set_names = add_counter_sets(pool, &mut counter_sets);
                for device in pool.devices() {
                    let device = generalized(device, &per_node, &mut numbers, &set_names);
                    match of_this_driver.last_mut() {
                        Some(last) if last.device == device => last.count += 1,
                        _ => of_this_driver.push(TemplateDevices {
                            driver: pool.driver.clone(),
                            count: 1,
                            device,
                            shared_counters: Counters::new(),
                        }),
                    }
                }
            }
            if let Some(first) = of_this_driver.first_mut() {
                first.shared_counters = counter_sets;
            }
            entries.append(&mut of_this_driver);
        }
        NodeTemplate { devices: Some(entries), ..NodeTemplate::default() }
    }

    /// The string attributes of one driver's devices whose values the next node will not have.
    fn per_node_attributes<'a>(
        &self,
        node: &Node,
        of_driver: &'a [Pool],
        peers: &[&Node],
        pools: &NodePools,
    ) -> FxHashSet<&'a Str> {
        let driver = &of_driver[0].driver;
        let pools_of_peers = peers.iter().flat_map(|peer| pools.of(&peer.name));
        let on_peers = string_values(pools_of_peers.filter(|pool| pool.driver == *driver));
        let mut per_node = FxHashSet::default();
        for (name, values) in string_values(of_driver.iter()) {
            let differs_between_nodes = match on_peers.get(name) {
                Some(others) => values.is_disjoint(others),
                None => self.has_learned_as_per_node(driver, name),
            };
            let names_the_node = values.contains(&node.name)
                || node.labels.get(keys::HOSTNAME).is_some_and(|hostname| values.contains(hostname));
            if differs_between_nodes || names_the_node || is_identifier(name) {
                per_node.insert(name);
            }
        }
        per_node
    }

    fn has_learned_as_per_node(&self, driver: &Str, attribute: &Str) -> bool {
        let of_driver = self.learned.devices.iter().flatten().filter(|entry| entry.driver == *driver);
        let mut values = of_driver.filter_map(|entry| entry.device.attributes.get(attribute));
        values.any(|value| matches!(value, AttributeValue::String(text) if text.starts_with(PER_NODE_VALUE)))
    }
}

/// An empty list says that the next node is not to be counted on for devices, whatever the members have.
pub(super) fn declares_no_devices(declared: &NodeTemplate) -> bool {
    declared.devices.as_ref().is_some_and(Vec::is_empty)
}

/// The member that the next node is sure to be as good as.
///
/// Within an instance type, a new node that has all its devices shows what a launch gives now, and an older one that has
/// fewer than another has lost some to a fault. The cloud may launch any of the types, so the one with the fewest
/// devices counts.
fn sample_among<'a>(healthy: &[&'a ObservedMember<'a>]) -> Option<&'a ObservedMember<'a>> {
    let rank = |member: &ObservedMember| (!member.is_past_startup, device_count(member), member.node.created);
    let mut by_type: BTreeMap<Option<&Str>, &ObservedMember> = BTreeMap::new();
    for &member in healthy.iter().filter(|member| device_count(member) > 0) {
        let best = by_type.entry(instance_type(member)).or_insert(member);
        if rank(member) > rank(best) {
            *best = member;
        }
    }
    by_type.into_values().min_by_key(|member| (device_count(member), Reverse(member.node.created)))
}

fn instance_type<'a>(member: &ObservedMember<'a>) -> Option<&'a Str> {
    member.node.labels.get(keys::INSTANCE_TYPE)
}

fn device_count(member: &ObservedMember) -> u32 {
    member.actual.devices.iter().flatten().map(|entry| entry.count).sum()
}

/// By attribute.
fn string_values<'a>(pools: impl Iterator<Item = &'a Pool>) -> FxHashMap<&'a Str, FxHashSet<&'a Str>> {
    let mut values: FxHashMap<&Str, FxHashSet<&Str>> = FxHashMap::default();
    for (name, value) in pools.flat_map(Pool::devices).flat_map(|device| &device.attributes) {
        if let AttributeValue::String(text) = value {
            values.entry(name).or_default().insert(text);
        }
    }
    values
}

fn is_identifier(attribute: &str) -> bool {
    let name = attribute.split_once('/').map_or(attribute, |(_, name)| name).to_lowercase();
    IDENTIFIER_NAMES.contains(&name.as_str()) || IDENTIFIER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Adds the pool's counter sets under numbered names, and returns those by the names in the pool. A driver's pools become
/// one in a template, where their own names could clash.
fn add_counter_sets<'a>(pool: &'a Pool, sets: &mut Counters) -> FxHashMap<&'a Str, Str> {
    let mut names = FxHashMap::default();
    for (name, counters) in pool.slices.iter().flat_map(|slice| &slice.shared_counters) {
        let numbered = Str::from(format!("set-{}", sets.len()));
        sets.insert(numbered.clone(), counters.clone());
        names.insert(name, numbered);
    }
    names
}

/// The device without what is particular to its node. `numbers` has the per-node values that have been seen so far.
fn generalized<'a>(
    device: &'a Device,
    per_node: &FxHashSet<&Str>,
    numbers: &mut FxHashMap<&'a Str, usize>,
    set_names: &FxHashMap<&Str, Str>,
) -> Device {
    let mut general = Device { name: Str::default(), taints: Vec::new(), nodes: None, ..device.clone() };
    for (name, value) in &device.attributes {
        if let AttributeValue::String(text) = value
            && per_node.contains(name)
        {
            let next = numbers.len() + 1;
            let number = numbers.entry(text).or_insert(next);
            general.attributes.insert(name.clone(), AttributeValue::String(format!("{PER_NODE_VALUE}{number}").into()));
        }
    }
    // A counter set that is in none of the node's own slices is shared with other nodes, and cannot be predicted.
    let consumed = std::mem::take(&mut general.consumes_counters).into_iter();
    general.consumes_counters = consumed.filter_map(|(set, used)| Some((set_names.get(&set)?.clone(), used))).collect();
    general
}
