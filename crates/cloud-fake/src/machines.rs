//! The fake cloud's own record of its machines.

use crate::config::{Faults, GroupConfig};
use bellows_cloud::CloudError;
use bellows_model::{Labels, Str, keys};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// On every object that the fake cloud makes. It touches no other node.
pub(crate) const OWN_LABEL: &str = "bellows.dev/fake-cloud";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Booting,
    /// Its Node was created then.
    Registered(Instant),
    NeverJoins,
    NoCapacity,
    Ending,
}

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub name: Str,
    pub config: Arc<GroupConfig>,
    pub zone: Option<Str>,
    pub launched: Instant,
    pub life: Life,
}

impl Machine {
    pub fn provider_id(&self) -> Str {
        format!("bellows-fake://{}/{}", self.config.group.name, self.name).into()
    }

    /// The labels that its CSI drivers add when they register.
    pub fn driver_labels(&self) -> Labels {
        let given = self.config.machine.node_labels(self.zone.as_ref());
        let topology_keys = self.config.machine.drivers().iter().flat_map(|driver| &driver.topology_keys);
        let value = |key: &Str| {
            let names_the_node = key == keys::HOSTNAME || key.ends_with("/node") || key.ends_with("/nodename");
            if names_the_node { Some(self.name.clone()) } else { given.get(key).or(self.zone.as_ref()).cloned() }
        };
        topology_keys.filter_map(|key| Some((key.clone(), value(key)?))).collect()
    }
}

pub(crate) struct GroupState {
    pub config: Arc<GroupConfig>,
    /// What is left of the faults that strike only so many times.
    pub faults: Faults,
}

#[derive(Default)]
pub(crate) struct State {
    pub groups: Vec<GroupState>,
    pub machines: BTreeMap<Str, Machine>,
}

#[derive(Clone, Default)]
pub(crate) struct Machines(Arc<Mutex<State>>);

impl Machines {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts down a fault that strikes so many times, and says whether it strikes now.
pub(crate) fn strikes(times_left: &mut u32) -> bool {
    let strikes = *times_left > 0;
    *times_left = times_left.saturating_sub(1);
    strikes
}

impl State {
    pub fn add_group(&mut self, config: GroupConfig) -> usize {
        self.groups.push(GroupState { faults: config.faults.clone(), config: Arc::new(config) });
        self.groups.len() - 1
    }

    pub fn index_of(&self, group: &str) -> Result<usize, CloudError> {
        let index = self.groups.iter().position(|it| it.config.group.name == group);
        index.ok_or_else(|| CloudError::Refused(format!("there is no group {group}")))
    }

    /// The machines that count toward a group's target size.
    pub fn of_group(&self, group: usize) -> impl Iterator<Item = &Machine> {
        let config = &self.groups[group].config;
        self.machines
            .values()
            .filter(move |machine| Arc::ptr_eq(&machine.config, config) && machine.life != Life::Ending)
    }

    pub fn launch(&mut self, group: usize) {
        let config = self.groups[group].config.clone();
        let running = || self.of_group(group).filter(|machine| machine.life != Life::NoCapacity);
        let population = |zone: &&Str| running().filter(|machine| machine.zone.as_ref() == Some(*zone)).count();
        let zone = config.group.zones.iter().min_by_key(population).or(config.machine.labels.get(keys::ZONE)).cloned();
        let life = if config.faults.capacity.is_some_and(|capacity| running().count() >= capacity as usize) {
            Life::NoCapacity
        } else if strikes(&mut self.groups[group].faults.never_join) {
            Life::NeverJoins
        } else {
            Life::Booting
        };
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(7).collect();
        let name = Str::from(format!("{}-{suffix}", config.group.name));
        self.machines.insert(name.clone(), Machine { name, config, zone, launched: Instant::now(), life });
    }
}
