//! The Docker network of a real node's pods.

use anyhow::{Context, Result};
use bellows_testbed::output_of;
use std::net::Ipv4Addr;
use std::process::Command;

/// A Docker network with no way out. Dropping this removes it.
pub struct InternalNetwork {
    /// Also the name of its bridge.
    pub name: String,
}

impl InternalNetwork {
    pub fn create() -> Result<Self> {
        let name = format!("bellows-{:06x}", fastrand::u32(..1 << 24));
        let bridge = format!("--opt=com.docker.network.bridge.name={name}");
        output_of(Command::new("docker").args(["network", "create", "--internal", &bridge, &name]))?;
        Ok(Self { name })
    }

    /// This host's address on it, which is the first of its subnet.
    pub fn gateway(&self) -> Result<Ipv4Addr> {
        let format = "--format={{(index .IPAM.Config 0).Gateway}}";
        let printed = output_of(Command::new("docker").args(["network", "inspect", format, &self.name]))?;
        printed.trim().parse().with_context(|| format!("{} has no IPv4 gateway, but {printed:?}", self.name))
    }
}

impl Drop for InternalNetwork {
    fn drop(&mut self) {
        if let Err(error) = output_of(Command::new("docker").args(["network", "rm", &self.name])) {
            eprintln!("{error:#}");
        }
    }
}
