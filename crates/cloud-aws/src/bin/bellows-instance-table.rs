//! Writes the built-in table of instance types to the file named. `cargo xtask instance-table` runs it.

use bellows_cloud_aws::{Clients, Endpoints, instance_table, load_sdk_config};
use std::sync::Arc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name the file to write")?;
    let clients = Clients::new(&load_sdk_config().await, &Endpoints::default(), Arc::new(|_, _, _| {}))?;
    Ok(std::fs::write(path, instance_table(&clients).await?)?)
}
