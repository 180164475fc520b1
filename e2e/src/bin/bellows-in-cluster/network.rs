//! The network of an offline kind node.

use anyhow::{Context, Result};
use bellows_testbed::output_of;
use std::net::Ipv4Addr;
use std::process::Command;
use xtask::Engine;

/// A container network with no way out. Dropping this removes it.
pub struct InternalNetwork {
    engine: Engine,
    pub name: String,
}

impl InternalNetwork {
    pub fn create(engine: Engine, name: &str) -> Result<Self> {
        output_of(engine.command().args(["network", "create", "--internal", name]))?;
        Ok(Self { engine, name: name.into() })
    }

    /// Lets this process reach a container of the network, and returns the container's address.
    pub fn reach(&self, container: &str) -> Result<Ipv4Addr> {
        let address =
            self.inspect("container", container, "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")?;
        let address: Ipv4Addr = address.parse().with_context(|| format!("{container} has the address {address:?}"))?;
        // Docker gives the bridge of an internal network an address, and Podman does not. Its subnets are /24.
        if self.engine == Engine::Podman {
            let bridge = self.inspect("network", &self.name, "{{.NetworkInterface}}")?;
            let [a, b, c, _] = address.octets();
            output_of(Command::new("ip").args(["address", "replace", &format!("{a}.{b}.{c}.1/24"), "dev", &bridge]))?;
        }
        Ok(address)
    }

    fn inspect(&self, kind: &str, name: &str, format: &str) -> Result<String> {
        Ok(output_of(self.engine.command().args([kind, "inspect", "--format", format, name]))?.trim().into())
    }
}

impl Drop for InternalNetwork {
    fn drop(&mut self) {
        if let Err(error) = output_of(self.engine.command().args(["network", "rm", &self.name])) {
            eprintln!("{error:#}");
        }
    }
}
