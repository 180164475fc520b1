//! The values that every other crate speaks in. Nothing here does I/O or reads a clock.

mod cloud_error;
mod compat;
mod contents;
mod group;
mod inventory;
pub mod keys;
mod labels;
mod launch;
mod node;
mod object;
mod plan;
mod pod;
mod prices;
mod progress;
pub mod quantity;
mod requests;
mod resources;
mod selector_index;
mod snapshot;
mod storage;
mod store;
mod taint;
mod template;
mod tenants;
pub mod text;
mod warning;
mod what_if;
mod workload;

pub use cloud_error::*;
pub use compat::*;
pub use group::*;
pub use inventory::*;
pub use jiff::Timestamp;
pub use labels::*;
pub use launch::*;
pub use node::*;
pub use object::*;
pub use plan::*;
pub use pod::*;
pub use prices::*;
pub use progress::*;
pub use requests::*;
pub use resources::*;
pub use selector_index::*;
pub use snapshot::*;
pub use storage::*;
pub use store::*;
pub use taint::*;
pub use template::*;
pub use tenants::*;
pub use warning::*;
pub use what_if::*;
pub use workload::*;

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
