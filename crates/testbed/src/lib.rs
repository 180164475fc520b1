//! Installs and runs a real Kubernetes control plane on loopback.

mod control_plane;
mod download;
mod process;
mod programs;

pub use control_plane::{ControlPlane, Setup};
pub use process::{Process, free_port};
pub use programs::{Programs, target_dir};
