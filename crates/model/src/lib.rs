//! The types that all other crates share: decoded Kubernetes objects, node groups and plans.
//! Nothing here does I/O or reads a clock.
//!
//! # Stored formats
//!
//! The serde names of fields and variants in this crate are file formats, which later releases have to read:
//!
//! - A saved snapshot or a recording holds each [`Object`] and [`PodShape`], the [`NodeGroup`]s and the [`ProviderInfo`].
//! - The status ConfigMap holds learned [`NodeTemplate`]s, and work in progress such as a [`Launch`].
//! - The JSON of a [`NodeGroupSpec`] is hashed into the name of an autoprovisioned group.
//! - A [`Plan`] is never read back, but its JSON is a public format.
//!
//! So a renamed field or variant keeps its old name with `#[serde(rename)]`, and a new field needs a default.
//! `stored_format.rs` pins the names of objects, groups and templates.

mod atomic_launch;
mod capacity_buffer;
mod changes;
mod cloud_error;
mod compat;
mod device;
mod device_claim;
mod due;
mod expression;
mod group;
mod interruption;
mod inventory;
pub mod keys;
mod labels;
mod launch;
mod node;
mod node_pods;
mod object;
mod object_status;
mod plan;
mod plan_changes;
mod pod;
mod pod_group;
mod pod_template;
mod preferences;
mod prices;
mod progress;
mod provisioning_request;
pub mod quantity;
mod reason_text;
mod removal_budget;
mod replacement;
mod requests;
mod reservation;
mod resources;
mod schedule;
mod scheduler_profile;
mod selector_index;
mod snapshot;
mod storage;
mod store;
#[cfg(test)]
mod stored_format;
mod taint;
mod template;
pub mod text;
mod verdict;
mod warning;
mod what_if;
mod workload;
mod workload_kind;

pub use atomic_launch::*;
pub use capacity_buffer::*;
pub use changes::*;
pub use cloud_error::*;
pub use compat::*;
pub use device::*;
pub use device_claim::*;
pub use due::*;
pub use expression::*;
pub use group::*;
pub use interruption::*;
pub use inventory::*;
pub use jiff::Timestamp;
pub use labels::*;
pub use launch::*;
pub use node::*;
pub use node_pods::*;
pub use object::*;
pub use object_status::*;
pub use plan::*;
pub use plan_changes::*;
pub use pod::*;
pub use pod_group::*;
pub use pod_template::*;
pub use preferences::*;
pub use prices::*;
pub use progress::*;
pub use provisioning_request::*;
pub use reason_text::*;
pub use removal_budget::*;
pub use replacement::*;
pub use requests::*;
pub use reservation::*;
pub use resources::*;
pub use schedule::*;
pub use scheduler_profile::*;
pub use selector_index::*;
pub use snapshot::*;
pub use storage::*;
pub use store::*;
pub use taint::*;
pub use template::*;
pub use verdict::*;
pub use warning::*;
pub use what_if::*;
pub use workload::*;
pub use workload_kind::*;

/// A string that is cheap to clone and needs no allocation when short.
pub type Str = smol_str::SmolStr;

/// The time from `since` to `now`, or zero if `since` is still to come.
pub fn elapsed(since: Timestamp, now: Timestamp) -> std::time::Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

/// `start + span`, or the end of time if that cannot be represented.
pub fn after(start: Timestamp, span: std::time::Duration) -> Timestamp {
    start.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Whether something created at `created` is younger than `age`. With no creation time it is old.
pub fn younger_than(created: Option<Timestamp>, age: std::time::Duration, now: Timestamp) -> bool {
    created.is_some_and(|created| elapsed(created, now) < age)
}
