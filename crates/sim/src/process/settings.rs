//! The flags that Bellows runs with. Its timers are shortened so that a few minutes hold several rounds of each,
//! and each timeout stays longer than anything that the simulation does without a fault.

use super::Role;
use crate::Safeguard;
use crate::world::World;
use bellows_actors::{DrainSettings, LeaseSettings, Mode, ScaleDownSettings, ScaleUpSettings, Settings};
use bellows_model::ObjectKey;
use bellows_plan::{ConsolidationOptions, HoldOptions, Options};
use std::sync::Arc;
use std::time::Duration;

/// Longer than a late call, a boot and a silent watch together.
pub(crate) const PROVISION_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than a pod takes to end and its replacement to turn ready.
pub(crate) const MAX_EVICTION_TIME: Duration = Duration::from_secs(60);
/// Longer than the fault phase, so no passing fault lasts long enough to justify a rollback.
pub(crate) const MAX_DRAIN_PAUSE: Duration = Duration::from_mins(5);

pub(super) fn settings(world: &World, identity: &str, role: Role) -> Settings {
    let seconds = Duration::from_secs;
    let lease = LeaseSettings {
        key: ObjectKey::global("lease"),
        identity: identity.into(),
        duration: seconds(15),
        renew_deadline: seconds(10),
        retry_period: seconds(2),
    };
    let mut holds = HoldOptions { max_drain_pause: MAX_DRAIN_PAUSE, ..HoldOptions::default() };
    if world.lacks(Safeguard::CloudLagTimeout) {
        holds.cloud_lag_timeout = Duration::ZERO;
    }
    if world.lacks(Safeguard::DrainPause) {
        holds.max_drain_pause = seconds(1);
    }
    // A gang is larger than a round's cap, and ordinary scale-down must be too slow to pass for giving nodes back.
    let (max_nodes_per_scale_up, idle_time) =
        if world.scenario.gang.is_some() { (2, seconds(600)) } else { (100, seconds(10)) };
    Settings {
        mode: if role == Role::DryRun { Mode::DryRun } else { Mode::Act },
        planning: Arc::new(Options {
            expanders: vec![world.scenario.expander],
            max_nodes_total: world.scenario.max_nodes_total,
            enforce_min_size: world.scenario.enforces_min_size,
            max_node_startup_time: seconds(120),
            consolidation: ConsolidationOptions {
                enabled: world.scenario.consolidates,
                quiet_time: seconds(10),
                ..ConsolidationOptions::default()
            },
            maintenance: world.scenario.maintenance.options(),
            holds,
            ..Options::default()
        }),
        scan_interval: seconds(10),
        state_config_map: Some(ObjectKey::global("status")),
        lease: if world.lacks(Safeguard::Lease) { None } else { Some(lease) },
        growth: ScaleUpSettings {
            disagreement_timeout: seconds(120),
            max_nodes_per_scale_up,
            max_provision_time: PROVISION_TIMEOUT,
            initial_backoff: seconds(20),
            max_backoff: seconds(120),
            backoff_reset: seconds(900),
        },
        pace: ScaleDownSettings {
            unneeded_time: idle_time,
            unready_time: seconds(60),
            delay_after_add: idle_time,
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
            max_eviction_time: MAX_EVICTION_TIME,
            awaits_daemons: false,
            load_balancer_time: seconds(30),
            detach_timeout: seconds(30),
            deletion_delay_timeout: seconds(30),
            evict_daemons_of_empty: false,
            evict_daemons_of_occupied: true,
        },
    }
}
