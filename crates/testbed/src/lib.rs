//! Installs and runs a real Kubernetes control plane, and stand-ins for AWS, on loopback.

mod control_plane;
mod download;
pub mod fake_aws;
mod moto;
mod process;
mod programs;

pub use control_plane::{ControlPlane, Setup};
pub use moto::{Moto, isolate_aws};
pub use process::{Process, free_port};
pub use programs::{Programs, target_dir};
