//! Turns Kubernetes objects into the model's values, from the API's JSON or from files. Nothing here uses the network.

mod compat;
pub mod files;
mod wire;

pub use wire::{DecodeError, Decoded, Identity, SchedulerConfig, decode, decode_first};
