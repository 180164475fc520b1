//! The calls for instances that end without Bellows asking: notices, power states and the lifecycle hook.

use crate::Aws;
use crate::messages::is_instance_id;
use aws_sdk_ec2::types::{Filter, InstanceStateName};
use bellows_cloud::CloudError;
use bellows_model::{InterruptionNotice, NoticeKind, PowerState, Str};
use std::collections::BTreeMap;

/// The most values that a filter of DescribeInstances takes.
const IDS_PER_CALL: usize = 200;

impl Aws {
    pub(crate) async fn receive_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        let queue = self.queue.as_ref().ok_or(CloudError::Refused("on AWS that needs --interruption-queue".into()))?;
        let notices = queue.receive(&self.clients).await?;
        for notice in &notices {
            if matches!(
                notice.kind,
                NoticeKind::StateChange | NoticeKind::LifecycleHook | NoticeKind::ForeignLifecycleHook
            ) {
                self.note_change_of(&notice.instance);
            }
        }
        Ok(notices)
    }

    pub(crate) async fn read_power_states(&self, instances: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        let asked: Vec<(&Str, &str)> =
            instances.iter().filter_map(|given| Some((given, instance_id(given)?))).collect();
        let mut states = BTreeMap::new();
        for batch in asked.chunks(IDS_PER_CALL) {
            // A filter leaves out an id that AWS does not know, where a list of ids would fail the call.
            let ids = Filter::builder()
                .name("instance-id")
                .set_values(Some(batch.iter().map(|(_, id)| (*id).into()).collect()));
            let pages = self.clients.ec2.describe_instances().filters(ids.build()).into_paginator().items().send();
            let reservations = self.clients.look_up("ec2:DescribeInstances", pages.try_collect()).await?;
            for instance in reservations.iter().flat_map(|reservation| reservation.instances()) {
                let Some(state) = instance.state().and_then(|state| power_state(state.name()?)) else { continue };
                let keys = batch.iter().filter(|(_, id)| instance.instance_id() == Some(id));
                states.extend(keys.map(|(given, _)| ((*given).clone(), state)));
            }
        }
        Ok(states)
    }

    pub(crate) async fn complete_hook(&self, group: &str, instance: &Str) -> Result<(), CloudError> {
        let hook = self.queue.as_ref().and_then(|queue| queue.lifecycle_hook.as_ref());
        let hook = hook.ok_or(CloudError::Refused("--aws-lifecycle-hook is not set".into()))?;
        // The client that does not retry, since the node has to be checked again before another attempt.
        let request =
            self.clients.writer.complete_lifecycle_action().auto_scaling_group_name(group).lifecycle_hook_name(hook);
        let request = request.instance_id(instance.as_str()).lifecycle_action_result("CONTINUE");
        match self.clients.call("autoscaling:CompleteLifecycleAction", request.send()).await {
            // It has timed out, or an earlier call has completed it.
            Err(error) if !error.cause.contains("No active Lifecycle Action") => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// From `i-0abc` or `aws:///us-east-1a/i-0abc`. A Fargate or hybrid node has neither form.
fn instance_id(given: &str) -> Option<&str> {
    let id = given.strip_prefix("aws://").map_or(Some(given), |path| path.rsplit('/').next())?;
    is_instance_id(id).then_some(id)
}

fn power_state(name: &InstanceStateName) -> Option<PowerState> {
    match name {
        InstanceStateName::Pending | InstanceStateName::Running => Some(PowerState::Running),
        InstanceStateName::Stopping | InstanceStateName::Stopped | InstanceStateName::ShuttingDown => {
            Some(PowerState::Stopped)
        }
        InstanceStateName::Terminated => Some(PowerState::Terminated),
        _ => None,
    }
}
