//! Draws a scenario from a seed. The odds are set so that forty seeds meet every common feature several times,
//! and so that the dear ones, bursts and idle claims, take a small share of the time.

use super::{BudgetSpec, Fault, GroupSpec, MaintenanceSpec, ProviderBehavior, Scenario, WorkloadKind, WorkloadSpec};
use crate::process::Role;
use bellows_model::Str;
use bellows_plan::Expander;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::time::Duration;

const ZONES: [&str; 2] = ["zone-a", "zone-b"];

fn chance(rng: &mut Rng, probability: f64) -> bool {
    rng.f64() < probability
}

fn one_of<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> Self {
        let has_burst = chance(rng, 0.04);
        let workloads = draw_workloads(rng, has_burst);
        let zones: &[&str] = if chance(rng, 0.5) { &ZONES } else { &ZONES[..1] };
        let mut groups = Vec::new();
        for workload in &workloads {
            groups.extend(draw_groups(rng, workload.kind, zones));
        }
        let mut faults = draw_faults(rng);
        let mut max_nodes_total = None;
        if !has_burst && chance(rng, 0.2) {
            let initial_nodes: u32 = groups.iter().map(|group| group.initial_size).sum();
            max_nodes_total = Some(initial_nodes + rng.u32(1..=3));
            // Under a tight limit, a node that can never be removed would rightly keep other pools from growing.
            faults.retain(|fault| !fault.is_lasting());
        }
        let mut replicas = vec![Role::Acting; rng.usize(1..=2)];
        if chance(rng, 0.1) {
            replicas.push(Role::DryRun);
        }
        let mut scenario = Self {
            consolidates: false,
            maintenance: MaintenanceSpec::default(),
            workloads,
            groups,
            provider: draw_provider(rng),
            faults,
            script: None,
            gang: None,
            replicas,
            daemon_millicores: one_of(rng, &[0, 200]),
            idle_claims: if chance(rng, 0.05) { 600 } else { 0 },
            max_nodes_total,
            enforces_min_size: rng.bool(),
            expander: one_of(rng, &[Expander::LeastWaste, Expander::Price]),
            longest_planning: Duration::from_millis(one_of(rng, &[0, 0, 300, 3000])),
            // Drawn from a copy, so that a seed without a budget runs as it would if none were drawn.
            removal_budget: if has_burst { None } else { draw_removal_budget(&mut rng.clone()) },
        };
        let mut own_rng = rng.clone().fork();
        if !has_burst && chance(&mut own_rng, 0.3) {
            scenario.add_consolidation(&mut own_rng, zones);
        }
        if !has_burst && chance(&mut own_rng, 0.5) {
            scenario.maintenance = MaintenanceSpec::random(&mut own_rng);
        }
        scenario
    }

    fn add_consolidation(&mut self, rng: &mut Rng, zones: &[&str]) {
        self.consolidates = true;
        for workload in &self.workloads {
            let pool = workload.kind;
            if matches!(pool, WorkloadKind::Web | WorkloadKind::Database | WorkloadKind::LocalDisk) {
                self.groups.push(GroupSpec {
                    name: format!("{}-discounted", pool.name()).into(),
                    pool,
                    cores: 4,
                    zones: zones.iter().map(Str::new).collect(),
                    zone_is_choosable: zones.len() > 1 && (pool == WorkloadKind::Database || rng.bool()),
                    min_size: 0,
                    max_size: rng.u32(1..=8),
                    initial_size: 0,
                    is_broken: false,
                    is_discounted: true,
                });
            }
        }
    }
}

/// The limits are low enough for the few removals of a run to reach them.
fn draw_removal_budget(rng: &mut Rng) -> Option<BudgetSpec> {
    if !chance(rng, 0.25) {
        return None;
    }
    let max_evictions_per_hour = one_of(rng, &[None, Some(1), Some(2), Some(4)]);
    let has_max_nodes = max_evictions_per_hour.is_none() || rng.bool();
    Some(BudgetSpec {
        pool: one_of(rng, &[None, Some(WorkloadKind::Web)]),
        max_nodes: has_max_nodes.then(|| rng.u32(1..=2)),
        max_evictions_per_hour,
        window_opens: chance(rng, 0.3).then(|| Duration::from_mins(rng.u64(1..=5))),
    })
}

pub(super) fn draw_faults(rng: &mut Rng) -> BTreeSet<Fault> {
    let share = one_of(rng, &[0.15, 0.4, 0.8]);
    let mut faults = BTreeSet::new();
    for fault in Fault::ALL {
        // A lasting fault takes a part of the cluster out of the checks, so it is rarer.
        if chance(rng, if fault.is_lasting() { share / 3.0 } else { share }) {
            faults.insert(fault);
        }
    }
    faults
}

/// The longest lag, added to the latest that a call can take effect, stays under `--cloud-lag-timeout`.
pub(super) fn draw_provider(rng: &mut Rng) -> ProviderBehavior {
    ProviderBehavior {
        latency: Duration::from_millis(one_of(rng, &[200, 200, 1000, 4000])),
        inventory_lag: Duration::from_secs(one_of(rng, &[0, 0, 2, 8, 30])),
        queues_calls: rng.bool(),
        returns_instance_ids: chance(rng, 0.3),
    }
}

fn draw_workloads(rng: &mut Rng, has_burst: bool) -> Vec<WorkloadSpec> {
    use WorkloadKind::*;
    let odds: &[(WorkloadKind, f64)] = if has_burst {
        &[(Burst, 1.0), (Straggler, 1.0)]
    } else {
        &[(Web, 1.0), (Database, 0.6), (LocalDisk, 0.4), (Straggler, 0.15), (Oversized, 0.1), (AlwaysRejected, 0.1)]
    };
    let mut workloads = Vec::new();
    for &(kind, probability) in odds {
        if !chance(rng, probability) {
            continue;
        }
        let initial_replicas = match kind {
            Web => rng.u32(2..=8),
            Database | LocalDisk => rng.u32(0..=3),
            Burst | Straggler | Gang => 0,
            Oversized | AlwaysRejected => 1,
        };
        workloads.push(WorkloadSpec {
            kind,
            initial_replicas,
            has_budget: kind != Burst && rng.bool(),
            longest_startup: Duration::from_secs(if kind == Burst { 0 } else { one_of(rng, &[0, 15]) }),
        });
    }
    workloads
}

fn draw_groups(rng: &mut Rng, pool: WorkloadKind, zones: &[&str]) -> Vec<GroupSpec> {
    let sizes: &[i64] = match pool {
        WorkloadKind::Burst => &[16, 64],
        WorkloadKind::Straggler => &[2, 64],
        _ => one_of(rng, &[&[4][..], &[4, 4]]),
    };
    let has_like_groups = !matches!(pool, WorkloadKind::Burst | WorkloadKind::Straggler);
    let mut groups = Vec::new();
    for (index, &cores) in sizes.iter().enumerate() {
        let spans_zones = zones.len() > 1 && rng.bool();
        let mut group = GroupSpec {
            name: format!("{}-{}", pool.name(), index + 1).into(),
            pool,
            cores,
            zones: if spans_zones { zones.iter().map(Str::new).collect() } else { vec![one_of(rng, zones).into()] },
            // Where the cloud picks the zone, a node for a pod with a zonal volume may rightly miss.
            zone_is_choosable: spans_zones && (pool == WorkloadKind::Database || rng.bool()),
            min_size: 0,
            max_size: if has_like_groups { rng.u32(3..=8) } else { 30 },
            initial_size: 0,
            // The first by name, since that one wins a tie.
            is_broken: has_like_groups && index == 0 && sizes.len() > 1 && chance(rng, 0.15),
            is_discounted: false,
        };
        if has_like_groups && pool.can_run() && !group.is_broken {
            group.min_size = one_of(rng, &[0, 0, 0, 1, 2]);
            group.initial_size = rng.u32(0..=3);
        }
        groups.push(group);
    }
    groups
}
