//! A launch is the request for one instance, from the call to the cloud until the instance is a Node or has failed.

use crate::{CloudErrorKind, Str, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Launches are numbered in the order in which they were requested. The counter is stored, so it outlasts a leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaunchId(pub u64);

impl fmt::Display for LaunchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "launch-{}", self.0)
    }
}

/// One instance that has been asked for and has not registered as a Node. Its serde names are a stored format.
///
/// Invariant: `instance` is set if the state is `Launched`, and no two launches name the same instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub id: LaunchId,
    pub group: Str,
    /// `None` while the cloud is still to pick one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Str>,
    pub purpose: LaunchPurpose,
    pub state: LaunchState,
    /// When it entered this state.
    pub since: Timestamp,
    /// Where a cloud only has a size, new instances are matched to launches in the order of their ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaunchPurpose {
    PendingPods,
    /// `--enforce-node-group-min-size`.
    MinSize,
    /// To take the pods of nodes that are to be removed.
    Replacement,
    /// Found in the cloud with no record of a request: someone else raised the target size, or the record was lost.
    Adopted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LaunchState {
    /// The call to the cloud has not returned.
    Requested,
    /// The call failed in a way that may have taken effect, and no inventory shows it yet.
    Unknown { cause: Str },
    /// The cloud said yes, and no inventory shows it yet.
    Accepted,
    /// The group's target size includes it, but it has no instance.
    AwaitingInstance,
    /// It has an instance, which has not registered.
    Launched,
    /// It will not become a Node. It stays listed while the cloud still counts it.
    Failed { failure: LaunchFailure, cause: Str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaunchFailure {
    /// The cloud says that it could not launch the instance.
    Cloud(CloudErrorKind),
    /// `--max-node-provision-time` has passed. Its instance, if it has one, may well be running.
    TimedOut,
}

impl Launch {
    /// Whether it may still become a Node.
    pub fn is_upcoming(&self) -> bool {
        !matches!(self.state, LaunchState::Failed { .. })
    }
}
