//! The client of the Kubernetes API: connecting, watches, reads and writes.

mod compat;
pub mod live;

#[allow(deprecated)]
pub use compat::{DecodeError, decode, files};
