//! Scales a group up: with LaunchInstances where zones are given, and otherwise with SetDesiredCapacity.

use crate::clients::{AwsError, Fault};
use crate::launch_error::LaunchError;
use crate::recent_writes::Change;
use crate::restrictions::{rebalances_zones, why_no_scale_up};
use crate::retry;
use crate::size::Size;
use crate::writes::{DESIRED_CAPACITY_UNKNOWN, GroupWriter};
use aws_sdk_autoscaling::types::AutoScalingGroup;
use bellows_cloud::{CloudError, CloudFailure, LaunchResult};
use bellows_model::{CloudErrorKind, Str, Timestamp};
use std::collections::BTreeMap;
use tokio::time::Instant;

/// The most instances that one LaunchInstances call may request.
const MAX_INSTANCES_PER_LAUNCH: usize = 100;

/// The answer to one LaunchInstances call.
struct Launched {
    ids: Vec<Str>,
    /// Why there are fewer ids than were requested.
    shortfall: Option<LaunchError>,
}

impl GroupWriter<'_> {
    /// Returns exactly `delta` results.
    pub async fn scale_up(&self, delta: u32, zones: &[Str]) -> Vec<LaunchResult> {
        let result = match self.read_for_scale_up().await {
            Err(failure) => LaunchResult::Failed(failure),
            Ok((_, size)) if zones.is_empty() => self.raise_desired_capacity(&size, delta).await,
            Ok((group, _)) if rebalances_zones(&group) => {
                LaunchResult::NotAttempted { cause: "zones cannot be chosen while AZRebalance is on".into() }
            }
            Ok((_, size)) => return self.launch_in_zones(size.desired, delta as usize, zones).await,
        };
        vec![result; delta as usize]
    }

    async fn read_for_scale_up(&self) -> Result<(AutoScalingGroup, Size), CloudFailure> {
        let (group, size) = self.read().await?;
        match why_no_scale_up(&group) {
            Some(cause) => Err(CloudError::Refused(cause).into()),
            None => Ok((group, size)),
        }
    }

    async fn raise_desired_capacity(&self, size: &Size, delta: u32) -> LaunchResult {
        if self.state(|state| state.writes.has_unconfirmed_write()) {
            return LaunchResult::NotAttempted { cause: DESIRED_CAPACITY_UNKNOWN.into() };
        }
        // It is never set below the number of instances, which would make AWS terminate some.
        let desired = size.desired.saturating_add(delta).max(size.active_count());
        self.state(|state| state.unfulfilled_since = Some(Timestamp::now()));
        match self.set_desired_capacity(size.desired, desired).await {
            Ok(()) => LaunchResult::Accepted { instance: None },
            Err(error) => LaunchResult::Failed(error.into()),
        }
    }

    async fn launch_in_zones(&self, mut desired: u32, delta: usize, zones: &[Str]) -> Vec<LaunchResult> {
        let mut results = vec![LaunchResult::NotAttempted { cause: "no zone was given for it".into() }; delta];
        let mut positions_by_zone: BTreeMap<&Str, Vec<usize>> = BTreeMap::new();
        for (position, zone) in zones.iter().take(delta).enumerate() {
            positions_by_zone.entry(zone).or_default().push(position);
        }

        // Once one of these is set, it is the result of every remaining instance of the request, or of the zone.
        let mut rest_of_request: Option<LaunchResult> = None;
        for (zone, positions) in positions_by_zone {
            let mut rest_of_zone: Option<LaunchResult> = None;
            for batch in positions.chunks(MAX_INSTANCES_PER_LAUNCH) {
                let mut batch_results = Vec::new();
                if rest_of_request.is_none() && Instant::now() > self.last_attempt_by {
                    let cause = "earlier calls have used up the time for this request".into();
                    rest_of_request = Some(LaunchResult::NotAttempted { cause });
                }
                if rest_of_request.is_none() && rest_of_zone.is_none() {
                    match self.launch_instances(zone, batch.len(), desired).await {
                        Ok(Launched { ids, shortfall }) => {
                            desired += ids.len() as u32;
                            batch_results
                                .extend(ids.into_iter().map(|id| LaunchResult::Accepted { instance: Some(id) }));
                            rest_of_zone = shortfall.map(shortfall_result);
                        }
                        Err(error) if error.is_outcome_unknown() => {
                            let cause = format!("an earlier call of this request has an unknown outcome: {error}");
                            rest_of_request = Some(LaunchResult::NotAttempted { cause });
                            batch_results = vec![LaunchResult::Failed(error.into()); batch.len()];
                        }
                        Err(error) if error.kind == CloudErrorKind::InsufficientCapacity => {
                            rest_of_zone = Some(shortfall_result(LaunchError::from_message(&error.cause)));
                        }
                        Err(error) => rest_of_request = Some(refusal_result(error)),
                    }
                }
                if let Some(rest) = rest_of_zone.as_ref().or(rest_of_request.as_ref()) {
                    batch_results.resize(batch.len(), rest.clone());
                }
                for (&position, result) in batch.iter().zip(batch_results) {
                    results[position] = result;
                }
            }
        }
        results
    }

    async fn launch_instances(&self, zone: &Str, count: usize, desired: u32) -> Result<Launched, AwsError> {
        let clients = &self.aws.clients;
        // The token makes a repeated request launch nothing more.
        let token = format!("bellows-{:032x}", fastrand::u128(..));
        let request = clients.writer.launch_instances().auto_scaling_group_name(self.name).client_token(token);
        let request = request.availability_zones(zone.as_str()).requested_capacity(count as i32);
        let desired_after = desired.saturating_add(count as u32);
        let attempt = || {
            self.state(|state| state.writes.begin_attempt(Change::DesiredCapacity(desired_after), desired));
            clients.call("autoscaling:LaunchInstances", request.clone().send())
        };
        let result = retry::idempotent(self.last_attempt_by, attempt).await;
        self.state(|state| state.writes.end_attempt(&Change::DesiredCapacity(desired_after)));

        let answer = match result {
            Ok(answer) => answer,
            Err(error) => {
                // It is taken to have launched them, so that no later write sets desired capacity below them.
                if error.is_outcome_unknown() {
                    self.state(|state| state.writes.record_resize(desired, desired_after));
                }
                if makes_launch_instances_unusable(&error) {
                    tracing::info!(group = ?self.name, cause = ?error.to_string(), "zones cannot be chosen; using SetDesiredCapacity");
                    self.state(|state| state.launch_instances.give_up());
                }
                return Err(error);
            }
        };

        let ids: Vec<Str> =
            answer.instances().iter().flat_map(|launched| launched.instance_ids()).map(Str::from).collect();
        self.state(|state| state.writes.record_launches(desired, zone, &ids));
        if ids.len() >= count {
            return Ok(Launched { ids, shortfall: None });
        }
        let message = match answer.errors().first() {
            Some(error) => {
                format!("{}: {}", error.error_code().unwrap_or_default(), error.error_message().unwrap_or_default())
            }
            None => "fewer instances were launched than requested".into(),
        };
        Ok(Launched { ids, shortfall: Some(LaunchError::from_message(&message)) })
    }
}

/// Whether the fault may lie with LaunchInstances itself, so that SetDesiredCapacity could work where it did not.
fn makes_launch_instances_unusable(error: &AwsError) -> bool {
    match error.fault {
        Fault::Denied | Fault::Internal => true,
        Fault::Rejected => error.kind == CloudErrorKind::Other,
        Fault::Busy | Fault::NoAnswer | Fault::StillRunning => false,
    }
}

fn refusal_result(error: AwsError) -> LaunchResult {
    if makes_launch_instances_unusable(&error) {
        // The plan depends on its zones, so it is made again. Falling back here would let AWS pick any zone.
        LaunchResult::NotAttempted { cause: error.to_string() }
    } else {
        LaunchResult::Failed(error.into())
    }
}

fn shortfall_result(LaunchError { kind, cause }: LaunchError) -> LaunchResult {
    match kind {
        CloudErrorKind::InsufficientCapacity | CloudErrorKind::Other => LaunchResult::ZoneFailed { kind, cause },
        // These hold for the whole account or region, so another zone would fail too.
        CloudErrorKind::Quota | CloudErrorKind::Throttled | CloudErrorKind::Denied => {
            LaunchResult::Failed(CloudFailure { kind, error: CloudError::Refused(cause) })
        }
    }
}
