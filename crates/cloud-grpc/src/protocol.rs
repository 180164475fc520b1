//! The calls that [`GrpcProvider`](crate::GrpcProvider) needs from a protocol.

use crate::call_error::{CallError, CallResult, Fault};
use crate::connection::{Connection, Turn};
use crate::messages::kubernetes;
use async_trait::async_trait;
use bellows_model::{CloudErrorKind, GroupOptions, Inventory, Node, NodeGroupSpec, Str};

/// The error class that both protocols use for a launch that the cloud had no resources for.
const OUT_OF_RESOURCES: i32 = 1;

/// An instance as a server lists it.
#[derive(Clone, Debug)]
pub struct ListedInstance {
    /// Meant to equal its Node's `spec.providerID`, but some servers leave it empty or repeat it.
    pub id: String,
    pub state: ListedState,
    pub error: Option<InstanceError>,
}

/// Whether a server gave this for want of an id: nothing at all, or a bare scheme such as `vsphere://`.
pub fn is_placeholder_id(id: &str) -> bool {
    id.is_empty() || id.ends_with("://")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListedState {
    Creating,
    /// Running, or in a state that does not rule that out.
    MayBeRunning,
    Deleting,
}

/// Why an instance failed to launch.
#[derive(Clone, Debug)]
pub struct InstanceError {
    pub kind: CloudErrorKind,
    pub message: String,
}

impl InstanceError {
    /// `None` if `code` is empty, which is how both protocols say that there is no error.
    pub fn from_wire(class: i32, code: &str, message: &str) -> Option<Self> {
        if code.is_empty() {
            return None;
        }
        // The class covers quotas as well as stock-outs. Only the code, such as QUOTA_EXCEEDED, tells them apart.
        let upper_case = code.to_ascii_uppercase();
        let kind = if upper_case.contains("QUOTA") {
            CloudErrorKind::Quota
        } else if class == OUT_OF_RESOURCES {
            CloudErrorKind::InsufficientCapacity
        } else if upper_case.contains("PERMISSION") {
            CloudErrorKind::Denied
        } else {
            CloudErrorKind::Other
        };
        Some(Self { kind, message: format!("{code}: {message}") })
    }
}

/// A method that takes a [`Turn`] makes its calls in that turn. The others wait for a turn of their own for each call.
#[async_trait]
pub trait Protocol: Send + Sync {
    fn connection(&self) -> &Connection;

    /// Whether an instance that is listed as being deleted really is, even though it has a Node.
    fn states_are_reliable(&self) -> bool;

    /// Whether servers boot the instances within the call that raises the target size, with the group locked.
    ///
    /// Such a server works out a new size when a call comes, and waits for the lock. If the group has grown past that
    /// size by then, it deletes running instances. So no decrease is sent, and no increase while an earlier one runs.
    fn launches_within_the_call(&self) -> bool;

    /// The groups, with their size limits but no target sizes, instances or details.
    /// Unless `may_write`, it sends nothing that could change the server.
    async fn list_groups(&self, may_write: bool) -> CallResult<Inventory>;

    async fn target_size(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<i32>;

    async fn instances(&self, turn: &mut Turn<'_>, group: &str) -> CallResult<Vec<ListedInstance>>;

    async fn group_of(&self, node: &Node) -> CallResult<Option<Str>>;

    async fn template(&self, group: &str) -> CallResult<Option<kubernetes::Node>>;

    async fn options(&self, group: &str, defaults: &GroupOptions) -> CallResult<Option<kubernetes::GroupOptions>>;

    async fn hourly_price(&self, node: &Node) -> CallResult<f64>;

    /// Raises the target size, or lowers it if `delta` is negative.
    async fn resize(&self, turn: &mut Turn<'_>, group: &str, delta: i32) -> CallResult<()>;

    /// Sends the deletion as its first and only call.
    async fn delete_node(&self, turn: &mut Turn<'_>, group: &str, node: &Node) -> CallResult<()>;

    async fn create_group(&self, _spec: &NodeGroupSpec) -> CallResult<()> {
        Err(CallError::new(Fault::Unimplemented, "this protocol cannot create groups"))
    }

    async fn delete_group(&self, _turn: &mut Turn<'_>, _group: &str) -> CallResult<()> {
        Err(CallError::new(Fault::Unimplemented, "this protocol cannot delete groups"))
    }
}

/// A size from the wire, where it is signed.
pub fn unsigned(size: i32) -> u32 {
    size.try_into().unwrap_or(0)
}

/// A size for the wire.
pub fn signed(size: u32) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

/// Turns a failed `Refresh` into a warning, unless it is an outage. One broken group can fail a server's `Refresh`,
/// and the other groups can still be read.
pub fn refresh_warning<T>(result: CallResult<T>) -> CallResult<Option<String>> {
    match result {
        Ok(_) => Ok(None),
        Err(error) if error.is_outage() => Err(error),
        Err(error) => Ok(Some(format!("the provider's answers may be out of date: {}", error.message))),
    }
}
