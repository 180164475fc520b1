//! What `cargo xtask e2e` tells the programs that it starts.

use anyhow::{Context, Result};

pub fn xtask_variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name}: run this through `cargo xtask e2e`"))
}
