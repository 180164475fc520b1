//! Everything that reads or writes Kubernetes objects: decoding, snapshot files and the live API.

mod compat;
pub mod files;
pub mod live;
mod wire;

pub use wire::{DecodeError, decode};
