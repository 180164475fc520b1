//! The `CloudProvider` through which Bellows reads and changes the simulated cloud.

use super::world::SharedWorld;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider, Overlay};
use bellows_model::{InterruptionNotice, Inventory, Node, PowerState, Str};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

const LATENCY: Duration = Duration::from_millis(50);
/// As long as a queue's long poll.
const NOTICE_WAIT: Duration = Duration::from_secs(20);

pub(super) struct SimulatedProvider {
    pub world: SharedWorld,
    /// From the backtest's own `--config`.
    pub overlay: Overlay,
}

#[async_trait]
impl CloudProvider for SimulatedProvider {
    async fn inventory(&self, _: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        sleep(LATENCY).await;
        let mut inventory = self.world.lock().cloud.inventory();
        let recorded_budgets = std::mem::take(&mut inventory.terms.removal_budgets);
        self.overlay.apply(&mut inventory);
        if inventory.terms.removal_budgets.is_empty() {
            inventory.terms.removal_budgets = recorded_budgets;
        }
        Ok(inventory)
    }

    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        sleep(LATENCY).await;
        self.world.change(|world| world.launch(group, delta as usize, zones)).map_err(CloudError::Refused)
    }

    async fn delete(&self, _: &str, instance: &Str) -> Result<(), CloudError> {
        sleep(LATENCY).await;
        self.world.change(|world| world.terminate_instance(instance));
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
