//! The calls that change a group. Each starts from a fresh read, and one runs at a time for each group.

use crate::clients::{AwsError, Fault};
use crate::group::{why_no_growth, why_no_removal};
use crate::size::Size;
use crate::{Aws, activities, discovery};
use aws_sdk_autoscaling::types::AutoScalingGroup;
use bellows_cloud::CloudError;
use bellows_model::{InstanceState, Str};
use std::collections::BTreeMap;
use std::time::Duration;

const BUSY_ATTEMPTS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(400);
const MAX_LAUNCH: usize = 100;

/// Repeats a write while AWS says that it is busy. One of unknown outcome is repeated only if it
/// `is_idempotent`, and stays unknown unless a later attempt succeeds.
async fn persist<T, F: Future<Output = Result<T, AwsError>>>(
    is_idempotent: bool,
    write: impl Fn() -> F,
) -> Result<T, AwsError> {
    let (mut attempt, mut unknown) = (1, None);
    loop {
        let error = match write().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        match error.fault {
            Fault::Busy if attempt < BUSY_ATTEMPTS => {}
            Fault::Internal | Fault::NoAnswer if is_idempotent && unknown.is_none() => unknown = Some(error),
            _ => return Err(unknown.unwrap_or(error)),
        }
        tokio::time::sleep(FIRST_PAUSE.mul_f64(f64::from(1 << (attempt - 1)) * (0.5 + fastrand::f64()))).await;
        attempt += 1;
    }
}

impl Aws {
    async fn read(&self, name: &str) -> Result<(AutoScalingGroup, Size), CloudError> {
        let groups = discovery::describe(&self.clients, Some(vec![name.into()]), None).await;
        let group = groups.map_err(|error| CloudError::Refused(error.to_string()))?.remove(name);
        let group = group.ok_or_else(|| CloudError::Refused(format!("AWS has no Auto Scaling group {name}")))?;
        let size = self.history(name, |history| history.amend(Size::of(&group)));
        Ok((group, size))
    }

    async fn resize(&self, name: &str, from: u32, to: u32) -> Result<(), CloudError> {
        let request = self.clients.writer.set_desired_capacity().auto_scaling_group_name(name).honor_cooldown(false);
        let write =
            || self.clients.call("autoscaling:SetDesiredCapacity", request.clone().desired_capacity(to as i32).send());
        let outcome = persist(true, write).await.map(drop).map_err(CloudError::from);
        // A raise of unknown outcome is believed for a while, so that a stale read buys nothing twice.
        if outcome.is_ok() || (to > from && matches!(outcome, Err(CloudError::Unknown(_)))) {
            self.history(name, |history| history.record_resize(from, to));
        }
        outcome
    }

    pub(crate) async fn add_machines(&self, name: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        let (group, size) = self.read(name).await?;
        if let Some(cause) = why_no_growth(&group) {
            return Err(CloudError::Refused(cause));
        }
        if zones.is_empty() {
            // If the figure read was stale, the sum could be below what runs.
            return self.resize(name, size.desired, size.desired.saturating_add(delta).max(size.count())).await;
        }
        let mut counts: BTreeMap<&Str, usize> = BTreeMap::new();
        zones.iter().for_each(|zone| *counts.entry(zone).or_default() += 1);
        let mut desired = size.desired;
        for (zone, count) in counts {
            for batch in (0..count).step_by(MAX_LAUNCH).map(|done| MAX_LAUNCH.min(count - done)) {
                match self.launch(name, zone, batch, desired).await {
                    Ok(launched) => desired += launched,
                    Err(error) if matches!(error.fault, Fault::NoAnswer | Fault::Busy) => {
                        // Earlier batches may have launched, and so may this one.
                        return Err(CloudError::Unknown(error.to_string()));
                    }
                    // The plan counted on these zones, so it is made again rather than filled at random.
                    Err(error) => {
                        tracing::info!(group = ?name, cause = ?error.to_string(), "zones cannot be chosen; using SetDesiredCapacity");
                        self.history(name, |history| history.give_up_on_launch_instances());
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns how many launched. A zone that fell short is closed for a while.
    async fn launch(&self, name: &str, zone: &Str, count: usize, desired: u32) -> Result<u32, AwsError> {
        let token = format!("bellows-{:032x}", fastrand::u128(..));
        let request = self.clients.writer.launch_instances().auto_scaling_group_name(name).client_token(token);
        let request = request.availability_zones(zone.as_str()).requested_capacity(count as i32);
        let answer = persist(true, || self.clients.call("autoscaling:LaunchInstances", request.clone().send())).await?;
        let ids: Vec<&String> = answer.instances().iter().flat_map(|it| it.instance_ids()).collect();
        self.history(name, |history| {
            history.record_launches(desired, zone, &ids);
            if ids.len() < count {
                let error = answer
                    .errors()
                    .first()
                    .map(|it| [it.error_code(), it.error_message()].map(Option::unwrap_or_default).join(": "));
                let cause =
                    activities::explain(error.as_deref().unwrap_or("fewer machines launched than were asked for"));
                tracing::warn!(group = ?name, ?zone, ?cause, "backing a zone off");
                history.close_zone(zone, &cause);
            }
        });
        Ok(ids.len() as u32)
    }

    pub(crate) async fn terminate(&self, name: &str, id: &Str) -> Result<(), CloudError> {
        let (group, size) = self.read(name).await?;
        match size.machines.iter().find(|machine| machine.instance.id == *id).map(|machine| &machine.instance.state) {
            // A second call might lower desired capacity again.
            Some(InstanceState::Deleting) => return Ok(()),
            Some(InstanceState::Alive) => {}
            _ => return Err(CloudError::Refused(format!("{id} is no longer in service in {name}"))),
        }
        if let Some(cause) = why_no_removal(&group, &size) {
            return Err(CloudError::Refused(cause));
        }
        let request = self.clients.writer.terminate_instance_in_auto_scaling_group().instance_id(id.as_str());
        let request = request.should_decrement_desired_capacity(true);
        persist(false, || self.clients.call("autoscaling:TerminateInstanceInAutoScalingGroup", request.clone().send()))
            .await?;
        self.history(name, |history| history.record_termination(size.desired, id));
        Ok(())
    }

    pub(crate) async fn lower(&self, name: &str, count: u32) -> Result<(), CloudError> {
        let (group, size) = self.read(name).await?;
        let unsafe_now =
            || (!size.can_be_lowered()).then(|| "lowering desired capacity could let AWS end a running machine".into());
        if let Some(cause) = why_no_removal(&group, &size).or_else(unsafe_now) {
            return Err(CloudError::Refused(cause));
        }
        let to = size.desired.saturating_sub(count).max(size.count());
        if to < size.desired { self.resize(name, size.desired, to).await } else { Ok(()) }
    }
}
