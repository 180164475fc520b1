//! Support for callers of `grow` and `delete`. Bellows itself calls `increase_size` and `delete_instance`.
//!
//! Those callers get one result for a whole request and keep no record of it. So for them alone, inventories include
//! the writes that AWS does not show yet, and a zone in which a launch failed is backed off here.

use bellows_cloud::{CloudError, LaunchResult};
use bellows_model::Str;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// About how often AWS itself retries a failed launch.
const ZONE_BACKOFF: Duration = Duration::from_mins(3);

#[derive(Debug)]
struct ZoneFailure {
    at: Instant,
    cause: Str,
}

/// It exists only for a group on which `grow` or `delete` has been called.
#[derive(Debug, Default)]
pub(crate) struct UntrackedCalls {
    failed_zones: BTreeMap<Str, ZoneFailure>,
}

impl UntrackedCalls {
    /// The result of `grow`. Instances that were not attempted, or whose zone failed, are no error: the next inventory
    /// shows what was launched, and which zones can still be chosen.
    pub fn summarize(&mut self, results: Vec<LaunchResult>, zones: &[Str]) -> Result<(), CloudError> {
        let mut has_launched = false;
        let mut first_error = None;
        for (position, result) in results.into_iter().enumerate() {
            match result {
                LaunchResult::Accepted { .. } => has_launched = true,
                LaunchResult::Failed(failure) => first_error = first_error.or(Some(failure.error)),
                LaunchResult::ZoneFailed { cause, .. } => {
                    if let Some(zone) = zones.get(position) {
                        self.failed_zones.insert(zone.clone(), ZoneFailure { at: Instant::now(), cause: cause.into() });
                    }
                }
                // With no zones, nothing in the next inventory would say why nothing was launched.
                LaunchResult::NotAttempted { cause } if zones.is_empty() => return Err(CloudError::Refused(cause)),
                LaunchResult::NotAttempted { .. } => {}
            }
        }
        match first_error {
            None => Ok(()),
            // A refusal would promise that nothing has changed.
            Some(error) if has_launched => Err(CloudError::Unknown(error.to_string())),
            Some(error) => Err(error),
        }
    }

    pub fn backed_off_zones(&self) -> BTreeMap<Str, Str> {
        let recent = self.failed_zones.iter().filter(|(_, failure)| failure.at.elapsed() < ZONE_BACKOFF);
        recent.map(|(zone, failure)| (zone.clone(), failure.cause.clone())).collect()
    }
}
