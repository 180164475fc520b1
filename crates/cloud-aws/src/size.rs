//! A group's desired capacity and machines: as AWS shows them, and as Bellows' own writes amend that.

use aws_sdk_autoscaling::types::AutoScalingGroup;
use bellows_model::{Instance, InstanceState, Str, Timestamp};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long a read may still show a group as it was before a write.
const STALENESS: Duration = Duration::from_secs(30);
const ZONE_PAUSE: Duration = Duration::from_mins(3);
const LAUNCH_PAUSE: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub(crate) struct Size {
    pub desired: u32,
    /// Without those on standby, detached or warm, which are somebody else's and count for nothing.
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub instance: Instance,
    pub is_protected_from_scale_in: bool,
}

impl Size {
    pub fn of(group: &AutoScalingGroup) -> Self {
        let machine = |it: &aws_sdk_autoscaling::types::Instance| {
            let lifecycle = it.lifecycle_state().map_or("", |state| state.as_str());
            let state = match lifecycle.split(':').next().unwrap_or_default() {
                "Pending" | "InService" => InstanceState::Alive,
                "EnteringStandby" | "Standby" | "Detaching" | "Detached" | "Warmed" => return None,
                "Terminating" | "Terminated" => InstanceState::Deleting,
                _ => InstanceState::Protected(format!("its instance is in the state {lifecycle}").into()),
            };
            let instance = Instance {
                id: it.instance_id()?.into(),
                node: None,
                state,
                zone: it.availability_zone().map(Str::from),
            };
            Some(Machine { instance, is_protected_from_scale_in: it.protected_from_scale_in == Some(true) })
        };
        Self {
            desired: group.desired_capacity.unwrap_or(0).max(0).unsigned_abs(),
            machines: group.instances().iter().filter_map(machine).collect(),
        }
    }

    fn living(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.instance.state != InstanceState::Deleting)
    }

    pub fn count(&self) -> u32 {
        self.living().count() as u32
    }

    /// If a launch lands just as desired capacity is lowered, AWS ends a machine of its own choice.
    /// That is harmless only if it can choose none that is there now.
    pub fn can_be_lowered(&self) -> bool {
        self.living().all(|machine| machine.is_protected_from_scale_in)
    }
}

/// What Bellows has lately done to a group, and what came of it.
#[derive(Debug, Default)]
pub(crate) struct History {
    last_write: Option<Instant>,
    desired: u32,
    /// Desired capacities that the recent writes replaced.
    superseded: Vec<u32>,
    launched: Vec<Machine>,
    terminated: Vec<Str>,
    /// When desired capacity was last raised, or was first seen to be unfilled.
    pub waiting_since: Option<Timestamp>,
    failed_zones: BTreeMap<Str, (Instant, Str)>,
    launch_refused: Option<Instant>,
}

impl History {
    pub fn is_recent(&self) -> bool {
        self.last_write.is_some_and(|at| at.elapsed() < STALENESS)
    }

    pub fn amend(&self, mut size: Size) -> Size {
        if !self.is_recent() {
            return size;
        }
        // Any other figure is somebody else's later write.
        if self.superseded.contains(&size.desired) {
            size.desired = self.desired;
        }
        let unseen: Vec<_> = self
            .launched
            .iter()
            .filter(|it| size.machines.iter().all(|seen| seen.instance.id != it.instance.id))
            .cloned()
            .collect();
        size.machines.extend(unseen);
        for machine in size.machines.iter_mut().filter(|it| self.terminated.contains(&it.instance.id)) {
            machine.instance.state = InstanceState::Deleting;
        }
        size
    }

    pub fn record_resize(&mut self, from: u32, to: u32) {
        if !self.is_recent() {
            (self.superseded, self.launched, self.terminated) = Default::default();
        }
        self.superseded.retain(|&figure| figure != to);
        self.superseded.push(from);
        (self.desired, self.last_write) = (to, Some(Instant::now()));
        if to > from {
            self.waiting_since = Some(Timestamp::now());
        }
    }

    pub fn record_launches(&mut self, from: u32, zone: &Str, ids: &[&String]) {
        self.record_resize(from, from + ids.len() as u32);
        let instance = |id: &&String| Instance { id: (*id).into(), zone: Some(zone.clone()), ..Instance::default() };
        self.launched
            .extend(ids.iter().map(|id| Machine { instance: instance(id), is_protected_from_scale_in: false }));
    }

    pub fn record_termination(&mut self, from: u32, id: &Str) {
        self.record_resize(from, from.saturating_sub(1));
        self.terminated.push(id.clone());
    }

    pub fn close_zone(&mut self, zone: &Str, cause: &str) {
        self.failed_zones.insert(zone.clone(), (Instant::now(), cause.into()));
    }

    pub fn closed_zones(&self) -> BTreeMap<Str, Str> {
        let recent = self.failed_zones.iter().filter(|(_, (at, _))| at.elapsed() < ZONE_PAUSE);
        recent.map(|(zone, (_, cause))| (zone.clone(), cause.clone())).collect()
    }

    pub fn give_up_on_launch_instances(&mut self) {
        self.launch_refused = Some(Instant::now());
    }

    pub fn may_try_launch_instances(&self) -> bool {
        self.launch_refused.is_none_or(|at| at.elapsed() > LAUNCH_PAUSE)
    }
}
