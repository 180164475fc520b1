//! An Auto Scaling group's desired capacity and instances.

use aws_sdk_autoscaling::types::AutoScalingGroup;
use bellows_model::{Instance, InstanceState, Str};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Size {
    pub desired: u32,
    /// Instances that are on standby, detached or in a warm pool are left out. Desired capacity does not count them.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub instance: Instance,
    pub is_in_service: bool,
    pub is_protected_from_scale_in: bool,
}

impl Member {
    fn from_api(instance: &aws_sdk_autoscaling::types::Instance) -> Option<Self> {
        let lifecycle = instance.lifecycle_state().map_or("", |state| state.as_str());
        // A lifecycle hook adds a suffix, as in `Pending:Wait`.
        let state = match lifecycle.split(':').next().unwrap_or_default() {
            "Pending" | "InService" => InstanceState::Alive,
            "EnteringStandby" | "Standby" | "Detaching" | "Detached" | "Warmed" => return None,
            "Terminating" | "Terminated" => InstanceState::Deleting,
            _ => InstanceState::Protected(format!("its instance is in the state {lifecycle}").into()),
        };
        let zone = instance.availability_zone().map(Str::from);
        Some(Self {
            instance: Instance { id: instance.instance_id()?.into(), node: None, state, zone },
            is_in_service: lifecycle == "InService",
            is_protected_from_scale_in: instance.protected_from_scale_in == Some(true),
        })
    }
}

/// A count from the API, where it is signed and optional.
pub(crate) fn unsigned(count: Option<i32>) -> u32 {
    count.unwrap_or(0).try_into().unwrap_or(0)
}

impl Size {
    pub fn of(group: &AutoScalingGroup) -> Self {
        Self {
            desired: unsigned(group.desired_capacity),
            members: group.instances().iter().filter_map(Member::from_api).collect(),
        }
    }

    pub fn active(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.instance.state != InstanceState::Deleting)
    }

    /// How many instances are not terminating.
    pub fn active_count(&self) -> u32 {
        self.active().count() as u32
    }

    /// Whether part of desired capacity has no instance.
    pub fn is_unfulfilled(&self) -> bool {
        self.desired > self.active_count()
    }

    pub fn state_of(&self, id: &str) -> Option<&InstanceState> {
        self.members.iter().find(|member| member.instance.id == id).map(|member| &member.instance.state)
    }

    pub fn mark_terminating(&mut self, id: &str) {
        if let Some(member) = self.members.iter_mut().find(|member| member.instance.id == id) {
            member.instance.state = InstanceState::Deleting;
        }
    }
}
