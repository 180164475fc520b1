//! The `CloudProvider` through which Bellows reads and changes the simulated cloud.

use super::world::SharedWorld;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_model::{InterruptionNotice, Inventory, Node, PowerState, Str};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

const LATENCY: Duration = Duration::from_millis(50);
/// As long as a queue's long poll.
const NOTICE_WAIT: Duration = Duration::from_secs(20);

pub(super) struct SimulatedProvider(pub SharedWorld);

#[async_trait]
impl CloudProvider for SimulatedProvider {
    async fn inventory(&self, _: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        sleep(LATENCY).await;
        Ok(self.0.lock().cloud.inventory())
    }

    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        sleep(LATENCY).await;
        self.0.change(|world| world.launch(group, delta as usize, zones)).map_err(CloudError::Refused)
    }

    async fn delete(&self, _: &str, instance: &Str) -> Result<(), CloudError> {
        sleep(LATENCY).await;
        self.0.change(|world| world.terminate_instance(instance));
        Ok(())
    }

    /// Every request gets an instance at once, so there is none to withdraw.
    async fn withdraw(&self, _: &str, _: u32) -> Result<(), CloudError> {
        Ok(())
    }

    async fn interruption_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        sleep(NOTICE_WAIT).await;
        Ok(Vec::new())
    }

    async fn power_states(&self, _: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        Ok(BTreeMap::new())
    }
}
