//! Node groups, their faults, and the inventory that shows them late.

use super::CloudInstance;
use crate::Safeguard;
use crate::cluster::{CSI_DRIVER, DISKS_PER_NODE, resources};
use crate::scenario::{FAULT_PHASE, GroupSpec, Revision, WorkloadKind};
use crate::world::World;
use bellows_cloud::{CloudError, Overlay};
use bellows_model::{
    AccessMode, CloudErrorKind, Inventory, Labels, LocalVolumes, NodeDriver, NodeGroup, NodeTemplate, Str, VolumeMode,
};
use std::time::Duration;

pub(crate) struct ZoneOutage {
    pub zone: Str,
    pub until: Duration,
}

pub(crate) struct Group {
    pub spec: GroupSpec,
    pub template: NodeTemplate,
    pub zone_outage: Option<ZoneOutage>,
    /// Until then an inventory reports a `read_failure` for it. `Duration::MAX` for good.
    pub unreadable_until: Duration,
    /// Until then the whole inventory fails, as when the provider is down.
    pub fails_inventory_until: Duration,
    /// Whether a launch has ever truly failed in it, which earns a backoff.
    pub has_failed_launch: bool,
    /// Whether a deletion in it has ever taken the Node first.
    pub has_lost_node_before_instance: bool,
    /// Scale-ups that wait in the provider's queue, or that were dropped there when their process stopped leading.
    pub unsent_scale_ups: u32,
    pub last_vanished: Option<Duration>,
    /// Each change of its launch template, with the time. The oldest is first.
    pub revisions: Vec<(Duration, Revision)>,
}

impl Group {
    fn revisions_at(&self, time: Duration) -> &[(Duration, Revision)] {
        &self.revisions[..self.revisions.partition_point(|(at, _)| *at <= time)]
    }

    pub fn is_unreadable_for_good(&self) -> bool {
        self.unreadable_until == Duration::MAX
    }
}

fn template(spec: &GroupSpec) -> NodeTemplate {
    let mut local_volumes = Vec::new();
    if spec.pool == WorkloadKind::LocalDisk {
        local_volumes.push(LocalVolumes {
            storage_class: "local".into(),
            count: DISKS_PER_NODE,
            size: 1 << 30,
            volume_mode: VolumeMode::Filesystem,
            access_modes: vec![AccessMode::ReadWriteOnce],
            labels: Labels::default(),
        });
    }
    let driver = NodeDriver { name: CSI_DRIVER.into(), attach_limit: Some(8), topology_keys: Vec::new() };
    NodeTemplate {
        allocatable: Some(resources(spec.cores * 1000, 110)),
        labels: [("pool", spec.pool.name())].into_iter().collect(),
        csi_drivers: Some(vec![driver]),
        local_volumes: Some(local_volumes),
        ..NodeTemplate::default()
    }
}

impl World {
    pub fn create_groups(&mut self) {
        for spec in self.scenario.groups.clone() {
            let group = Group {
                spec: spec.clone(),
                template: template(&spec),
                zone_outage: None,
                unreadable_until: Duration::ZERO,
                fails_inventory_until: Duration::ZERO,
                has_failed_launch: false,
                has_lost_node_before_instance: false,

                unsent_scale_ups: 0,
                last_vanished: None,
                revisions: Vec::new(),
            };
            self.groups.insert(spec.name.clone(), group);
            for _ in 0..spec.initial_size {
                self.add_initial_node(&spec.name);
            }
        }
    }

    pub fn group_mut(&mut self, name: &str) -> &mut Group {
        self.groups.get_mut(name).expect("Bellows names only the groups of an inventory")
    }

    pub fn instances_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a CloudInstance> {
        self.instances.values().filter(move |instance| instance.group == group)
    }

    pub fn target_size(&self, group: &str) -> u32 {
        let age = self.age();
        self.instances_of(group).filter(|instance| instance.is_in_target_size_at(age)).count() as u32
    }

    pub fn revise_group(&mut self, name: &Str, revision: Revision) {
        self.note(format_args!("group {name} gets a new launch template: {revision:?}"));
        let age = self.age();
        self.group_mut(name).revisions.push((age, revision));
        if revision == Revision::Broken {
            let name = name.clone();
            self.after(FAULT_PHASE - age, move |world| world.revise_group(&name, Revision::Sound));
        }
    }

    pub fn has_drifted_at(&self, instance: &CloudInstance, time: Duration) -> bool {
        let revisions = self.groups[&instance.group].revisions_at(time);
        instance.revision < revisions.len()
            || revisions.last().is_some_and(|(_, revision)| *revision == Revision::AlwaysDrifted)
    }

    pub fn fail_a_zone(&mut self) {
        let zones: Vec<Str> = self.groups.values().flat_map(|group| group.spec.zones.clone()).collect();
        let Some(zone) = self.rng.choice(zones) else { return };
        let until = self.begin_outage(&format!("{zone} has no capacity"), 120);
        for group in self.groups.values_mut() {
            group.zone_outage = Some(ZoneOutage { zone: zone.clone(), until });
        }
    }

    pub fn is_zone_out(&self, group: &str, zone: &str) -> bool {
        self.groups[group].zone_outage.as_ref().is_some_and(|outage| outage.zone == zone && self.age() < outage.until)
    }

    pub fn make_a_group_unreadable(&mut self, is_for_good: bool) {
        let names: Vec<Str> = self.groups.keys().cloned().collect();
        let Some(name) = self.rng.choice(names) else { return };
        if is_for_good {
            self.make_group_unreadable_for_good(&name);
            return;
        }
        let until = self.begin_outage(&format!("group {name} cannot be read"), 40);
        let group = self.group_mut(&name);
        group.unreadable_until = group.unreadable_until.max(until);
    }

    pub fn make_group_unreadable_for_good(&mut self, name: &str) {
        self.note(format_args!("group {name} can never be read again"));
        self.group_mut(name).unreadable_until = Duration::MAX;
    }

    /// The groups as they were `inventory_lag` ago. One that cannot be read is as this process last read it.
    pub fn read_inventory(&mut self, process: &str) -> Result<Inventory, CloudError> {
        let age = self.age();
        let shown_time = age.saturating_sub(self.scenario.provider.inventory_lag);
        let mut groups = Vec::new();
        for (name, group) in &self.groups {
            let is_unreadable = age < group.unreadable_until;
            if age < group.fails_inventory_until || (is_unreadable && self.lacks(Safeguard::GroupIsolation)) {
                return Err(CloudError::Refused("the provider is unavailable".into()));
            }
            if is_unreadable {
                let last_read = self.processes[process].group_read_at.get(name);
                let known = last_read.map_or_else(|| describe_empty(group), |time| self.describe_at(group, *time));
                groups.push(NodeGroup { read_failure: Some("its instances cannot be listed".into()), ..known });
            } else {
                groups.push(self.describe_at(group, shown_time));
            }
        }
        let group_read_at = &mut self.process_mut(process).group_read_at;
        for group in groups.iter().filter(|group| group.read_failure.is_none()) {
            group_read_at.insert(group.name.clone(), shown_time);
        }
        let mut inventory = Inventory::from(groups);
        if let Some(budget) = self.scenario.removal_budget.filter(|_| !self.lacks(Safeguard::RemovalBudget)) {
            Overlay::parse(&budget.config_file()).expect("a valid budget").apply(&mut inventory);
        }
        Ok(inventory)
    }

    fn describe_at(&self, group: &Group, time: Duration) -> NodeGroup {
        let mut described = describe_empty(group);
        described.revision = Some(group.revisions_at(time).len().to_string().into());
        for instance in self.instances_of(&group.spec.name) {
            if instance.describe_at(time).is_some() && self.has_drifted_at(instance, time) {
                described.drifted.insert(instance.id.clone(), "its group has another launch template".into());
            }
            let is_in_target_size = instance.is_in_target_size_at(time);
            described.target_size += u32::from(is_in_target_size);
            match instance.describe_at(time) {
                Some(listed) => described.instances.push(listed),
                None if is_in_target_size && instance.is_failure_reported => {
                    described.launch_failure = Some("the cloud has no capacity".into());
                    described.launch_failure_kind = Some(CloudErrorKind::InsufficientCapacity);
                }
                None => {}
            }
        }
        described
    }
}

fn describe_empty(group: &Group) -> NodeGroup {
    NodeGroup {
        name: group.spec.name.clone(),
        min_size: group.spec.min_size,
        max_size: group.spec.max_size,
        zones: group.spec.zones.clone(),
        zone_is_choosable: group.spec.zone_is_choosable,
        price_per_hour: Some(group.spec.price_per_hour()),
        template: group.template.clone(),
        ..NodeGroup::default()
    }
}
