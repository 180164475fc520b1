//! How far each group, and the cluster, may shrink.

use super::Stay;
use super::candidates::Candidate;
use crate::gpus;
use crate::groups::count_unready;
use crate::stage::{Seat, Stage, cores_and_memory};
use bellows_model::NodeCode;
use bellows_model::quantity::format_bytes;
use rustc_hash::FxHashSet;

/// What would be left.
#[derive(Clone, Debug)]
pub(super) struct Floors {
    by_group: Vec<u32>,
    cores: i64,
    memory: i64,
    gpus: Vec<i64>,
    /// Set when so many nodes are unready that the cause may be the control plane or the network.
    outage: Option<String>,
    gone: FxHashSet<bellows_model::Str>,
}

impl Floors {
    pub fn new(stage: &Stage) -> Self {
        let unready: usize =
            stage.groups.iter().map(|group| count_unready(&group.members, stage.around().of(&group.spec))).sum();
        let managed: usize = stage.groups.iter().map(|group| group.members.len()).sum();
        let outage = stage
            .options
            .too_many_unready(unready, managed)
            .then(|| format!("{unready} of {managed} managed nodes are not ready, so none is removed"));
        // Machines that failed to launch are in the target size, but hold nothing up.
        let by_group = stage.groups.iter().map(|it| it.spec.target_size.min(it.members.len() as u32 + it.upcoming));
        let mut floors = Self {
            by_group: by_group.collect(),
            cores: 0,
            memory: 0,
            gpus: Vec::new(),
            outage,
            gone: FxHashSet::default(),
        };
        for seat in &stage.seats {
            if seat.is_being_deleted() {
                floors.gone.insert(seat.node.name.clone());
                continue;
            }
            let (cores, memory) = cores_and_memory(&seat.node);
            gpus::add(&mut floors.gpus, &seat.node, 1, &stage.options);
            floors.cores = floors.cores.saturating_add(cores);
            floors.memory = floors.memory.saturating_add(memory);
        }
        stage.seats.iter().filter(|seat| seat.draining).for_each(|seat| floors.remove(seat, stage));
        floors
    }

    pub fn remove(&mut self, seat: &Seat, stage: &Stage) {
        if !self.gone.insert(seat.node.name.clone()) {
            return;
        }
        let (cores, memory) = cores_and_memory(&seat.node);
        gpus::add(&mut self.gpus, &seat.node, -1, &stage.options);
        self.cores = self.cores.saturating_sub(cores);
        self.memory = self.memory.saturating_sub(memory);
        if let Some(membership) = &seat.membership {
            self.by_group[membership.group] = self.by_group[membership.group].saturating_sub(1);
        }
    }

    pub fn refusal(&self, stage: &Stage, candidate: &Candidate) -> Option<Stay> {
        let seat = &stage.seats[candidate.node.index()];
        if seat.draining {
            return None;
        }
        // A volume that several nodes hold is local to none of them, until only one is left.
        for volume in stage.volumes.tied_to(&seat.node.name) {
            let homes = stage.volumes.homes(volume).unwrap_or_default();
            let is_last =
                homes.len() > 1 && homes.iter().all(|home| *home == seat.node.name || self.gone.contains(home));
            if let Some(claim) = stage.snapshot.claim_bound_to(volume).filter(|_| is_last) {
                return Some((
                    NodeCode::LocalVolume,
                    format!("it is the last node that holds the volume of claim {claim}"),
                ));
            }
        }
        let (group, options) = (&stage.groups[candidate.group].spec, &stage.options);
        if self.by_group[candidate.group] <= group.min_size {
            return Some((
                NodeCode::MinSize,
                format!("group {} is at its minimum size of {}", group.name, group.min_size),
            ));
        }
        let (cores, memory) = cores_and_memory(&seat.node);
        let limit = if self.cores.saturating_sub(cores) < *options.cores_total.start() {
            format!("--cores-total of {}", options.cores_total.start())
        } else if self.memory.saturating_sub(memory) < *options.memory_total.start() {
            format!("--memory-total of {}", format_bytes(*options.memory_total.start()))
        } else if let Some(limit) = gpus::broken_limit(&self.gpus, &seat.node, -1, options) {
            limit
        } else {
            let impairment = stage
                .impaired_zone
                .as_ref()
                .filter(|_| seat.ready)
                .map(|zone| format!("no ready node is removed while zone {zone} is impaired"));
            return self.outage.clone().or(impairment).map(|message| (NodeCode::ClusterLimit, message));
        };
        Some((NodeCode::ClusterLimit, format!("the cluster would fall below the minimum {limit}")))
    }
}
