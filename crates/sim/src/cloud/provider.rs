//! One process's `CloudProvider`. Like a real one that has a single connection, it may make its calls one at a time.

use super::ScaleUpRequest;
use super::calls::Reply;
use crate::Safeguard;
use crate::scenario::{FAULT_PHASE, Fault};
use crate::world::{SharedWorld, World};
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudFailure, CloudProvider, LaunchResult, Precondition};
use bellows_model::{InterruptionNotice, Inventory, Node, PowerState, Str};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard};

const SHORT_POLL: Duration = Duration::from_secs(1);
const LONG_POLL: Duration = Duration::from_secs(20);

pub(crate) struct SimulatedProvider {
    world: SharedWorld,
    process: Str,
    /// Tokio's mutex is fair, so calls get their turns in order.
    queue: Mutex<()>,
}

/// The precondition of a plain `delete`.
struct Always;

#[async_trait]
impl Precondition for Always {
    async fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

impl SimulatedProvider {
    pub fn new(world: &SharedWorld, process: &Str) -> Self {
        Self { world: world.clone(), process: process.clone(), queue: Mutex::new(()) }
    }

    async fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let queues_calls = self.world.lock().scenario.provider.queues_calls;
        if queues_calls { Some(self.queue.lock().await) } else { None }
    }

    /// Sends a request and waits for its answer. A process that has been killed sends nothing and hears nothing.
    async fn send<T>(&self, request: impl FnOnce(&mut World) -> Reply<T>) -> T {
        let is_killed = self.world.lock().processes[&self.process].is_killed();
        if is_killed {
            return std::future::pending().await;
        }
        let reply = request(&mut self.world.lock());
        tokio::time::sleep(reply.latency).await;
        // An effect that is due must not come after its answer.
        self.world.lock().run_due_timers();
        reply.value
    }
}

#[async_trait]
impl CloudProvider for SimulatedProvider {
    async fn inventory(&self, _: &[Arc<Node>]) -> Result<Inventory, CloudError> {
        let _turn = self.take_turn().await;
        self.send(|world| Reply { value: world.read_inventory(&self.process), latency: world.cloud_latency() }).await
    }

    async fn increase_size(&self, group: &str, delta: u32, zones: &[Str]) -> Vec<LaunchResult> {
        let request = {
            let mut world = self.world.lock();
            world.check_may_write(&self.process, "scale up");
            world.group_mut(group).unsent_scale_ups += 1;
            let process = self.process.clone();
            ScaleUpRequest { process, group: group.into(), delta, zones: zones.to_vec(), called: world.age() }
        };
        let _turn = self.take_turn().await;
        self.send(|world| {
            world.group_mut(group).unsent_scale_ups -= 1;
            world.send_scale_up(&request)
        })
        .await
    }

    async fn delete_instance(&self, _: &str, id: &Str, precondition: &dyn Precondition) -> Result<(), CloudFailure> {
        let checks_before_queue = {
            let mut world = self.world.lock();
            race_with_deletion(&mut world, id);
            world.lacks(Safeguard::PreconditionAfterQueue)
        };
        if checks_before_queue {
            precondition.check().await.map_err(CloudError::Refused)?;
        }
        self.world.lock().instance_mut(id).is_deletion_queued = true;
        let _turn = self.take_turn().await;
        let is_killed = self.world.lock().processes[&self.process].is_killed();
        self.world.lock().instance_mut(id).is_deletion_queued = is_killed;
        if !checks_before_queue {
            precondition.check().await.map_err(CloudError::Refused)?;
        }
        self.send(|world| world.send_deletion(&self.process, id)).await
    }

    async fn withdraw(&self, group: &str, count: u32) -> Result<(), CloudError> {
        self.world.lock().check_may_write(&self.process, "lower a target size");
        let _turn = self.take_turn().await;
        self.send(|world| world.send_withdrawal(&self.process, &group.into(), count)).await
    }

    /// The queue is a service of its own, so this waits for no other call.
    async fn interruption_notices(&self) -> Result<Vec<InterruptionNotice>, CloudError> {
        let process = &self.process;
        let acknowledged = self.send(|world| {
            let is_refused = world.inject(Fault::CloudRefuses, 0.2);
            if !is_refused {
                world.acknowledge_messages(process);
            }
            // Messages are rare once the faults have stopped, and each poll costs the run time.
            let poll = if world.age() < FAULT_PHASE * 2 { SHORT_POLL } else { LONG_POLL };
            Reply { value: !is_refused, latency: poll }
        });
        if !acknowledged.await {
            return Err(CloudError::Refused("the queue is unavailable".into()));
        }
        Ok(self.send(|world| Reply { value: world.receive_messages(process), latency: Duration::ZERO }).await)
    }

    async fn power_states(&self, ids: &[Str]) -> Result<BTreeMap<Str, PowerState>, CloudError> {
        self.send(|world| {
            let states = ids.iter().filter_map(|id| Some((id.clone(), world.power_state(id)?))).collect();
            let is_refused = world.inject(Fault::CloudThrottles, 0.2);
            let value = if is_refused { Err(CloudError::Refused("rate exceeded".into())) } else { Ok(states) };
            Reply { value, latency: world.cloud_latency() }
        })
        .await
    }

    async fn complete_lifecycle_hook(&self, _: &str, id: &Str) -> Result<(), CloudError> {
        self.send(|world| world.send_hook_completion(&self.process, id)).await
    }

    async fn grow(&self, group: &str, delta: u32, zones: &[Str]) -> Result<(), CloudError> {
        let mut outcome = Ok(());
        for result in self.increase_size(group, delta, zones).await {
            match result {
                LaunchResult::Accepted { .. } => return Ok(()),
                LaunchResult::Failed(failure) => outcome = Err(failure.error),
                LaunchResult::ZoneFailed { cause, .. } | LaunchResult::NotAttempted { cause } => {
                    outcome = Err(CloudError::Refused(cause));
                }
            }
        }
        outcome
    }

    async fn delete(&self, group: &str, id: &Str) -> Result<(), CloudError> {
        self.delete_instance(group, id, &Always).await.map_err(|failure| failure.error)
    }
}

/// Now and then a pod that tolerates every taint is bound to a node soon after Bellows asks for its deletion,
/// unless the request has left by then and nothing could save the pod.
fn race_with_deletion(world: &mut World, id: &Str) {
    if !world.inject(Fault::TolerantPod, 0.4) {
        return;
    }
    let node = id.clone();
    let delay = world.up_to(world.scenario.provider.latency);
    world.after(delay, move |world| {
        if world.is_node_ready(&node) && !world.instances[&node].is_deletion_sent {
            let lifetime = Duration::from_secs(10) + world.up_to_secs(30);
            world.bind_tolerant_pod(&node, Some(lifetime));
        }
    });
}
