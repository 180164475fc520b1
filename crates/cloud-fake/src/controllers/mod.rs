//! Simulates the kubelet, the device drivers and the storage controllers for the fake cloud's instances.
//!
//! Each tick compares the cluster with what should exist by now and queues the writes that are missing, so a lost
//! request or a restart only causes a delay.

mod attacher;
mod cache;
mod devices;
mod events;
mod kubelet;
mod local_volumes;
mod node_lifecycle;
mod provisioner;
mod work_queue;

use crate::instances::{FakeInstance, SharedState};
use bellows_model::Str;
use cache::Cache;
use std::collections::BTreeMap;
use std::time::Duration;
use work_queue::WorkQueue;

/// The time between two ticks, and so the precision of every delay in the file.
const TICK: Duration = Duration::from_millis(200);

/// What the controllers read in one tick.
struct Context<'a> {
    cache: &'a Cache,
    instances: &'a BTreeMap<Str, FakeInstance>,
}

impl Context<'_> {
    /// The instance behind a node, if it is the fake cloud's own and is not being deleted.
    fn registered_instance(&self, node: &str) -> Option<&FakeInstance> {
        self.instances.get(node).filter(|instance| instance.is_registered())
    }

    fn registered_instances(&self) -> impl Iterator<Item = &FakeInstance> {
        self.instances.values().filter(|instance| instance.is_registered())
    }
}

pub(crate) async fn run(client: kube::Client, state: SharedState) {
    let (cache, watches) = Cache::new(&client);
    let reconcile = async {
        cache.synced().await;
        let mut queue = WorkQueue::new(client);
        loop {
            events::reconcile(&cache, &state);
            let instances = state.lock().instances.clone();
            let ctx = Context { cache: &cache, instances: &instances };
            node_lifecycle::reconcile(&ctx, &state, &mut queue);
            devices::reconcile(&ctx, &mut queue);
            local_volumes::reconcile(&ctx, &mut queue);
            provisioner::reconcile(&ctx, &mut queue);
            let mountable_pods = attacher::reconcile(&ctx, &mut queue);
            kubelet::reconcile(&ctx, &mountable_pods, &mut queue);
            queue.flush().await;
            tokio::time::sleep(TICK).await;
        }
    };
    tokio::join!(watches, reconcile);
}
