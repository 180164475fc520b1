//! A cloud with the recorded groups, which always has capacity. An instance takes as long to boot as recorded ones did.

use super::world::{Timer, World};
use crate::history::{ASSUMED_BOOT_TIME, Period, definitions_of};
use crate::ledger::{NodeLife, Span};
use bellows_model::text::digest;
use bellows_model::{
    Instance, InstanceState, Inventory, Node, NodeGroup, NodesByInstance, Str, Timestamp, younger_than,
};
use bellows_plan::{ExpectedNode, NodeGroupsState, PlanningInput, expected_nodes, is_ready};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A recording can give any size, and each launch takes memory.
const MAX_UNASKED_LAUNCHES: usize = 1000;

pub(super) struct SimulatedInstance {
    pub group: Str,
    pub zone: Option<Str>,
    state: InstanceState,
    launched: Timestamp,
    /// Its Node, or what that is made from.
    node: Arc<Node>,
    /// Set until it registers.
    pub booting: Option<ExpectedNode>,
}

#[derive(Default)]
pub(super) struct Cloud {
    definitions: Inventory,
    /// By the name of its Node, which is also its id.
    pub instances: BTreeMap<Str, SimulatedInstance>,
    /// By recorded node that was edited: the instance that takes its part.
    counterparts: BTreeMap<Str, Str>,
    /// By node that is in no group: since when it has existed.
    pub ungrouped_since: BTreeMap<Str, Timestamp>,
}

impl Cloud {
    pub fn inventory(&self) -> Inventory {
        let mut inventory = self.definitions.clone();
        let mut groups: BTreeMap<Str, &mut NodeGroup> =
            inventory.groups.iter_mut().map(|group| (group.name.clone(), group)).collect();
        for (name, instance) in &self.instances {
            let Some(group) = groups.get_mut(&instance.group) else { continue };
            group.target_size += 1;
            let (state, zone) = (instance.state.clone(), instance.zone.clone());
            group.instances.push(Instance { id: name.clone(), node: Some(name.clone()), state, zone });
        }
        inventory
    }

    fn members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a Str, &'a SimulatedInstance)> {
        self.instances.iter().filter(move |(_, instance)| instance.group == group)
    }
}

impl World {
    /// The recorded members go on running. Those that were still booting are launched again.
    pub fn start_cloud(&mut self, period: &Period) {
        self.cloud.definitions = definitions_of(&period.inventory);
        self.cloud.ungrouped_since = period.snapshot.nodes.keys().map(|name| (name.clone(), self.now)).collect();
        let nodes = NodesByInstance::new(period.snapshot.nodes.values());
        for group in &period.inventory.groups {
            let mut booting = 0;
            for instance in &group.instances {
                let node = nodes.node_of(instance);
                let has_booted = node.is_some_and(|node| self.has_booted(node));
                let is_running = !matches!(instance.state, InstanceState::Deleting | InstanceState::Failed(_));
                if is_running && !has_booted {
                    booting += 1;
                }
                let Some(node) = node else { continue };
                self.cloud.ungrouped_since.remove(&node.name);
                if is_running && has_booted {
                    self.adopt(&group.name, instance, node);
                } else {
                    self.remove_node(&node.name);
                }
            }
            let mut missing = (group.target_size as usize).saturating_sub(self.cloud.members(&group.name).count());
            if group.launch_failure.is_some() {
                missing = missing.min(booting);
            }
            self.launch_unasked(&group.name, missing, &[]);
        }
    }

    fn has_booted(&self, node: &Node) -> bool {
        let is_young = younger_than(node.created, self.options.max_node_startup_time, self.now);
        is_ready(node, &self.options) || node.has_turned_unready || !is_young
    }

    fn adopt(&mut self, group: &Str, instance: &Instance, node: &Arc<Node>) {
        let adopted = SimulatedInstance {
            group: group.clone(),
            zone: node.zone().cloned(),
            state: instance.state.clone(),
            launched: self.now,
            node: node.clone(),
            booting: None,
        };
        self.cloud.instances.insert(node.name.clone(), adopted);
        self.lift_recorded_taints(&node.name);
    }

    pub fn define_groups(&mut self, definitions: &Inventory) {
        let earlier = std::mem::replace(&mut self.cloud.definitions, definitions.clone());
        for mut group in earlier.groups {
            let now_defined = definitions.groups.iter().find(|defined| defined.name == group.name);
            let size = self.cloud.members(&group.name).count();
            match now_defined {
                // As an Auto Scaling group does when its minimum is raised.
                Some(defined) if defined.min_size > group.min_size => {
                    self.launch_unasked(&group.name, (defined.min_size as usize).saturating_sub(size), &[]);
                }
                None if size > 0 => {
                    group.min_size = 0;
                    group.no_growth = Some("the recording no longer has it".into());
                    self.cloud.definitions.groups.push(group);
                }
                _ => {}
            }
        }
    }

    /// The node that takes a recorded one's part: that node itself, or else always the same other one of its group and
    /// zone. `None` if the replay has none there.
    pub fn counterpart_of(&mut self, group: &Str, recorded: &Node) -> Option<Str> {
        let cloud = &self.cloud;
        let known = cloud.counterparts.get(&recorded.name).unwrap_or(&recorded.name);
        let mut chosen = known.clone();
        if !cloud.instances.contains_key(known) {
            let is_taken = |name: &Str| cloud.counterparts.values().any(|taken| taken == name);
            let mut alike: Vec<&Str> = Vec::new();
            for (name, instance) in cloud.members(group) {
                if instance.zone.as_ref() == recorded.zone() && instance.booting.is_none() {
                    alike.push(name);
                }
            }
            self.rng.shuffle(&mut alike);
            chosen = alike.into_iter().min_by_key(|name| is_taken(name))?.clone();
        }
        self.cloud.counterparts.insert(recorded.name.clone(), chosen.clone());
        Some(chosen)
    }

    /// The cloud replaces it.
    pub fn lose_node(&mut self, group: &Str, recorded: &Node) {
        if let Some(lost) = self.counterpart_of(group, recorded) {
            self.terminate_instance(&lost);
            self.launch_unasked(group, 1, recorded.zone().cloned().as_slice());
        }
    }

    fn launch_unasked(&mut self, group: &str, count: usize, zones: &[Str]) {
        if count > 0 {
            // It fails for a group whose nodes are unknown, and no one is waiting to be told.
            let _ = self.launch(group, count.min(MAX_UNASKED_LAUNCHES), zones);
        }
    }

    /// Where `zones` names none, an instance goes to the zone with the fewest, as in an Auto Scaling group.
    pub fn launch(&mut self, group: &str, count: usize, zones: &[Str]) -> Result<(), String> {
        let in_each_zone = self.next_nodes_of(group);
        for index in 0..count {
            let asked_for =
                in_each_zone.iter().find(|node| node.zone.is_some() && node.zone.as_ref() == zones.get(index));
            let members_beside = |node: &&ExpectedNode| {
                self.cloud.members(group).filter(|(_, instance)| instance.zone == node.zone).count()
            };
            let Some(node) = asked_for.or_else(|| in_each_zone.iter().min_by_key(members_beside)) else {
                return Err("the recording does not show what this group's nodes are like".into());
            };
            let name = Str::from(format!("replayed-{}", self.next_serial()));
            let instance = SimulatedInstance {
                group: group.into(),
                zone: node.zone.clone(),
                state: InstanceState::Alive,
                launched: self.now,
                node: node.spec.node.clone(),
                booting: Some(node.clone()),
            };
            self.cloud.instances.insert(name.clone(), instance);
            let boot_time = self.boot_time(group);
            self.set_timer(boot_time, Timer::NodeRegisters(name));
        }
        Ok(())
    }

    /// A new node is like those that the recording shows for its group, at any time, and otherwise like its template.
    fn next_nodes_of(&self, name: &str) -> Vec<ExpectedNode> {
        let mut groups = self.cloud.inventory().groups;
        groups.retain(|group| group.name == name);
        let mut memory = BTreeMap::new();
        for group in &groups {
            if let Some(learned) = self.history.learned.get(&(group.name.clone(), digest(&group.template))) {
                memory.insert(group.name.clone(), learned.clone());
            }
        }
        let fleet = NodeGroupsState { groups, ..NodeGroupsState::default() };
        let input = PlanningInput {
            snapshot: self.cluster().clone(),
            fleet,
            now: self.now,
            memory,
            ..PlanningInput::default()
        };
        let mut nodes = expected_nodes(&input, &self.options);
        nodes.retain(|node| node.group == name);
        nodes
    }

    /// One of the group's recorded boot times, or else one of any group's.
    fn boot_time(&mut self, group: &str) -> Duration {
        let boots = &self.history.timings.boots;
        let times: Vec<&Duration> = match boots.get(group) {
            Some(own) => own.iter().collect(),
            None => boots.values().flatten().collect(),
        };
        self.rng.choice(times).copied().unwrap_or(ASSUMED_BOOT_TIME)
    }

    pub fn terminate_instance(&mut self, name: &Str) {
        if let Some(instance) = self.cloud.instances.remove(name) {
            self.cloud.counterparts.retain(|_, counterpart| counterpart != name);
            self.end_life(instance);
            self.remove_node(name);
        }
    }

    fn end_life(&mut self, instance: SimulatedInstance) {
        let span = Span { from: instance.launched, to: self.now };
        self.ledger.nodes.push(NodeLife::new(span, &instance.node, Some(instance.group)));
    }

    pub fn end_ungrouped_life(&mut self, name: &Str) {
        if let Some(from) = self.cloud.ungrouped_since.remove(name)
            && let Some(node) = self.api.snapshot().nodes.get(name)
        {
            self.ledger.nodes.push(NodeLife::new(Span { from, to: self.now }, node, None));
        }
    }

    pub fn end_node_lives(&mut self) {
        for instance in std::mem::take(&mut self.cloud.instances).into_values() {
            self.end_life(instance);
        }
        for name in self.cloud.ungrouped_since.keys().cloned().collect::<Vec<_>>() {
            self.end_ungrouped_life(&name);
        }
    }
}
