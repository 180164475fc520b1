//! Installs the programs that the tests run, where its progress can be seen. The argument `kind` or `kubelet` adds
//! those of that cluster.

use anyhow::{Result, bail};
use bellows_testbed::{Moto, Programs, Tool};

fn main() -> Result<()> {
    let for_the_cluster: &[Tool] = match std::env::args().nth(1).as_deref() {
        None => &[],
        Some("kind") => &[Tool::KIND],
        Some("kubelet") => &[Tool::KUBELET, Tool::COREDNS],
        Some(other) => bail!("unknown cluster {other}"),
    };
    Programs::get()?;
    for tool in Tool::FOR_THE_CHART.iter().chain(for_the_cluster) {
        tool.path()?;
    }
    Moto::install()?;
    Ok(())
}
