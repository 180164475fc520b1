//! The fake cloud's record of its groups and instances, shared between the provider and the controllers.

use crate::config::{Delay, Faults, GroupConfig};
use crate::events::Event;
use crate::offline::event_of;
use bellows_cloud::CloudError;
use bellows_model::{InterruptionNotice, Labels, Node, Str, keys};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// The label on every object that the fake cloud creates. It changes no node that lacks it.
pub(crate) const OWN_LABEL: &str = "bellows.dev/fake-cloud";
const PROVIDER_ID_SCHEME: &str = "bellows-fake://";

pub(crate) fn is_own_node(node: &Node) -> bool {
    node.labels.get(OWN_LABEL).is_some() && node.provider_id.starts_with(PROVIDER_ID_SCHEME)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Booting,
    /// Its Node was created at this time.
    Registered(Instant),
    /// It runs but never registers, because of `faults.neverJoin`.
    NeverRegisters,
    /// Its launch failed, because of `faults.capacity`. It counts toward the target size until it is deleted.
    NoCapacity,
    Deleting,
    /// It was killed or interrupted at this time. Its group no longer has it, and its Node is still there.
    Terminated(Instant),
}

#[derive(Clone, Debug)]
pub(crate) struct FakeInstance {
    /// Also the name of its Node.
    pub name: Str,
    pub config: Arc<GroupConfig>,
    pub zone: Option<Str>,
    pub launched: Instant,
    pub phase: Phase,
    /// What its Node's annotation asks for, and since when.
    pub event: Option<(Event, Instant)>,
    /// Because of `faults.launchesDrifted`.
    pub is_launched_drifted: bool,
}

impl FakeInstance {
    pub fn provider_id(&self) -> Str {
        format!("{PROVIDER_ID_SCHEME}{}/{}", self.config.group.name, self.name).into()
    }

    pub fn is_registered(&self) -> bool {
        matches!(self.phase, Phase::Registered(_))
    }

    pub fn has_event(&self, event: Event) -> bool {
        self.event.is_some_and(|(own, _)| own == event)
    }

    pub fn has_live_kubelet(&self) -> bool {
        self.is_registered() && !self.has_event(Event::Hang)
    }

    /// Whether its group's target size includes it.
    pub fn is_counted(&self) -> bool {
        !matches!(self.phase, Phase::Deleting | Phase::Terminated(_))
    }

    pub fn has_been_registered_for(&self, delay: Delay) -> bool {
        matches!(self.phase, Phase::Registered(since) if since.elapsed() >= delay.0)
    }

    /// The topology labels that its CSI drivers add to its Node when they register.
    pub fn driver_labels(&self) -> Labels {
        let node_labels = self.config.actual.node_labels(self.zone.as_ref());
        let mut labels = Vec::new();
        for key in self.config.actual.drivers().iter().flat_map(|driver| &driver.topology_keys) {
            if key == keys::HOSTNAME || key.ends_with("/node") || key.ends_with("/nodename") {
                labels.push((key.clone(), self.name.clone()));
            } else if let Some(value) = node_labels.get(key).or(self.zone.as_ref()) {
                labels.push((key.clone(), value.clone()));
            }
        }
        labels.into_iter().collect()
    }
}

pub(crate) struct GroupState {
    pub config: Arc<GroupConfig>,
    /// The counted faults here go down as they are injected.
    pub remaining_faults: Faults,
}

/// Group names are unique, and `instances` is keyed by instance name. A group's target size is not stored: it is the
/// number of its instances that are not being deleted.
#[derive(Default)]
pub(crate) struct State {
    /// The file's groups, followed by those created since.
    pub groups: Vec<GroupState>,
    pub instances: BTreeMap<Str, FakeInstance>,
    /// Those that nobody has received yet.
    pub notices: Vec<InterruptionNotice>,
}

#[derive(Clone, Default)]
pub(crate) struct SharedState(Arc<Mutex<State>>);

impl SharedState {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether a counted fault is injected this time. If so, its count goes down.
pub(crate) fn take_fault(remaining: &mut u32) -> bool {
    if *remaining == 0 {
        return false;
    }
    *remaining -= 1;
    true
}

impl State {
    pub fn add_group(&mut self, config: GroupConfig) -> Arc<GroupConfig> {
        let config = Arc::new(config);
        self.groups.push(GroupState { remaining_faults: config.faults.clone(), config: config.clone() });
        config
    }

    pub fn group_mut(&mut self, name: &str) -> Result<&mut GroupState, CloudError> {
        let group = self.groups.iter_mut().find(|group| group.config.group.name == name);
        group.ok_or_else(|| CloudError::Refused(format!("there is no group {name}")))
    }

    /// It compares pointers, so that a deleted group's last instances are not taken for a new group's of the same name.
    pub fn instances_of(&self, group: &Arc<GroupConfig>) -> impl Iterator<Item = &FakeInstance> {
        self.instances.values().filter(move |instance| Arc::ptr_eq(&instance.config, group))
    }

    pub fn target_size(&self, group: &Arc<GroupConfig>) -> usize {
        self.instances_of(group).filter(|instance| instance.is_counted()).count()
    }

    /// Adds an instance in the group's emptiest zone, and returns its id.
    pub fn launch(&mut self, config: &Arc<GroupConfig>) -> Str {
        let running: Vec<&FakeInstance> = self
            .instances_of(config)
            .filter(|instance| instance.is_counted() && instance.phase != Phase::NoCapacity)
            .collect();
        let running_in = |zone: &&Str| running.iter().filter(|instance| instance.zone.as_ref() == Some(*zone)).count();
        let zone = config.group.zones.iter().min_by_key(running_in).or(config.actual.labels.get(keys::ZONE)).cloned();

        let phase = if config.faults.capacity.is_some_and(|capacity| running.len() >= capacity as usize) {
            Phase::NoCapacity
        } else if let Ok(group) = self.group_mut(&config.group.name)
            && take_fault(&mut group.remaining_faults.never_join)
        {
            Phase::NeverRegisters
        } else {
            Phase::Booting
        };

        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(7).collect();
        let name = Str::from(format!("{}-{suffix}", config.group.name));
        let instance = FakeInstance {
            name: name.clone(),
            config: config.clone(),
            zone,
            launched: Instant::now(),
            phase,
            event: None,
            is_launched_drifted: config.faults.launches_drifted,
        };
        let id = instance.provider_id();
        self.instances.insert(name, instance);
        id
    }

    /// Takes over the members that an earlier process created, and launches what the file's target size still lacks.
    pub fn adopt(&mut self, config: &Arc<GroupConfig>, members: &[&Arc<Node>]) {
        for node in members.iter().filter(|node| is_own_node(node)) {
            let now = Instant::now();
            let age =
                node.created.map(|created| bellows_model::elapsed(created, jiff::Timestamp::now())).unwrap_or_default();
            let has_ended = match event_of(node) {
                Some(Ok(Event::Kill)) => true,
                Some(Ok(Event::Interrupt)) => node.is_kubelet_unready(),
                _ => false,
            };
            let registered = Phase::Registered(now.checked_sub(age).unwrap_or(now));
            let instance = FakeInstance {
                name: node.name.clone(),
                config: config.clone(),
                zone: node.zone().cloned(),
                launched: now,
                phase: if has_ended { Phase::Terminated(now) } else { registered },
                event: None,
                is_launched_drifted: false,
            };
            if instance.provider_id() == node.provider_id {
                self.instances.insert(node.name.clone(), instance);
            }
        }
        for _ in members.len()..config.target_size.unwrap_or(0) as usize {
            self.launch(config);
        }
    }
}
