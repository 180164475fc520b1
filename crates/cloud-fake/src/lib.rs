//! A cloud described by a file.
//!
//! [`OfflineProvider`] only reports the file's groups, for dry runs. [`FakeCloud`] creates real Node objects and
//! simulates their kubelets and storage drivers.

mod compat;
mod config;
mod controllers;
mod events;
mod instances;
mod offline;
mod provider;

pub use compat::*;
pub use config::Config;
pub use offline::OfflineProvider;
pub use provider::FakeCloud;
