//! Installs and runs a real Kubernetes control plane, and stand-ins for AWS, on loopback.

mod control_plane;
mod download;
pub mod fake_aws;
mod installer;
mod moto;
mod process;
mod programs;
mod releases;
mod tools;

pub use control_plane::{ControlPlane, Setup};
pub use moto::{Moto, isolate_aws};
pub use process::{Process, free_port, output_of};
pub use programs::Programs;
pub use tools::Tool;
pub use xtask::{run, target_dir};
