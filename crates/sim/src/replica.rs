//! One Bellows process, which is killed, restarted and cut off from its lease.

use crate::Safeguard;
use crate::api::Connection;
use crate::watches::{KINDS, Watch};
use crate::world::{Shared, World};
use bellows_actors::*;
use bellows_model::{ObjectKey, Store};
use bellows_plan::Options;
use std::sync::Arc;
use std::time::Duration;

pub(crate) const PROVISION_TIME: Duration = Duration::from_secs(90);

struct Process {
    autoscaler: Autoscaler,
    connection: Arc<Connection>,
    watches: Vec<Watch>,
}

pub(crate) struct Replica {
    world: Shared,
    is_dry_run: bool,
    process: Option<Process>,
    down_until: Duration,
}

fn settings(world: &World, identity: &str, is_dry_run: bool) -> Settings {
    let seconds = Duration::from_secs;
    let lease = LeaseSettings {
        key: ObjectKey::global("lease"),
        identity: identity.into(),
        duration: seconds(15),
        renew_deadline: seconds(10),
        retry_period: seconds(2),
    };
    Settings {
        mode: if is_dry_run { Mode::DryRun } else { Mode::Act },
        planning: Arc::new(Options {
            max_nodes_total: Some(world.max_nodes),
            max_node_startup_time: seconds(120),
            ..Options::default()
        }),
        scan_interval: seconds(5),
        state_config_map: Some(ObjectKey::global("status")),
        lease: (world.without != Some(Safeguard::Lease)).then_some(lease),
        growth: ScaleUpSettings {
            disagreement_timeout: seconds(120),
            max_nodes_per_scale_up: 100,
            max_provision_time: PROVISION_TIME,
            initial_backoff: seconds(20),
            max_backoff: seconds(120),
            backoff_reset: seconds(900),
        },
        pace: ScaleDownSettings {
            unneeded_time: seconds(10),
            unready_time: seconds(60),
            delay_after_add: seconds(10),
            delay_after_delete: Duration::ZERO,
            delay_after_failure: seconds(10),
            delays_are_local: true,
            max_removals: 10,
            max_drains: 3,
            max_soft_taints: 10,
        },
        drain: DrainSettings {
            cordon: true,
            delay_after_taint: seconds(2),
            max_eviction_time: seconds(30),
            awaits_daemons: false,
            load_balancer_time: seconds(30),
            detach_timeout: seconds(30),
            deletion_delay_timeout: seconds(30),
            evict_daemons_of_empty: false,
            evict_daemons_of_occupied: true,
        },
    }
}

impl Replica {
    pub fn new(world: &Shared, is_dry_run: bool) -> Self {
        Self { world: world.clone(), is_dry_run, process: None, down_until: Duration::ZERO }
    }

    fn start(&self, world: &mut World) -> Process {
        let (name, clock) = (world.fresh_name("bellows"), self.world.clone());
        world.note(format!("{name} starts"));
        let env = Env {
            settings: Arc::new(settings(world, &name, self.is_dry_run)),
            clock: Arc::new(move || clock.lock().now()),
            has_threads: false,
        };
        let connection = Arc::new(Connection {
            name,
            is_dry_run: self.is_dry_run,
            world: self.world.clone(),
            link: Default::default(),
        });
        let autoscaler = Autoscaler::start(Dependencies {
            env,
            provider: connection.clone(),
            api: Some(connection.clone()),
            metrics: Metrics::new(true),
            store: Store::default(),
            watched: KINDS.into(),
            cache_arbiter: actix::Arbiter::current(),
        });
        Process { autoscaler, connection, watches: KINDS.into_iter().map(|kind| Watch::new(kind, world)).collect() }
    }

    pub async fn step(&mut self) {
        let (feed, deliveries) = {
            let shared = self.world.clone();
            let world = &mut *shared.lock();
            if let Some(process) = self.process.take_if(|_| world.inject_fault(0.0005)) {
                self.down_until = world.within(20.0);
                let is_killed = world.chance(0.7);
                world.note(format!(
                    "{} is {}",
                    process.connection.name,
                    if is_killed { "killed" } else { "told to stop" }
                ));
                process.connection.link().is_dead = is_killed;
                if !is_killed {
                    actix::spawn(process.autoscaler.shut_down());
                }
            }
            if self.process.is_none() && world.age() >= self.down_until {
                self.process = Some(self.start(world));
            }
            let Some(Process { autoscaler, connection, watches }) = &mut self.process else { return };
            if world.inject_fault(0.0005) {
                connection.link().lease_cut_until = world.within(40.0);
                world.note(format!("{} is cut off from the lease", connection.name));
            }
            (
                autoscaler.feed(),
                watches.iter_mut().map(|watch| (watch.kind, watch.poll(world, connection))).collect::<Vec<_>>(),
            )
        };
        for (kind, changes) in deliveries.into_iter().filter(|(_, changes)| !changes.is_empty()) {
            feed.deliver(kind, changes).await;
        }
    }
}
