//! Reads a recording into what the workloads asked for, and what the autoscaler of the time made of it.

mod budgets;
mod claims;
mod incidents;
mod nodes;
mod pods;
mod reading;
mod timings;

pub(crate) use incidents::LONG_WAIT;
pub use incidents::{Incident, IncidentKind};
pub(crate) use nodes::is_users_taint;
pub(crate) use pods::{has_own_name, is_replicated};
pub(crate) use reading::definitions_of;
pub(crate) use timings::ASSUMED_BOOT_TIME;

use crate::ledger::{Ledger, Span};
use bellows_model::{Inventory, Node, NodeGroup, ObjectChange, ObjectKey, Pod, Snapshot, Str, Timestamp};
use bellows_plan::LearnedTemplate;
use bellows_recording::Source;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use timings::Timings;

/// A position in [`History::demands`].
pub(crate) type DemandId = usize;

/// A workload's need for one pod. It outlasts an eviction, since the successor meets the same need.
#[derive(Debug)]
pub(crate) struct Demand {
    /// The first pod that met it.
    pub pod: Arc<Pod>,
    /// From its binding until it was ready.
    pub startup_time: Option<Duration>,
    /// Set for a pod that ran to completion: from its binding until then. It has no [`Event::DemandEnds`].
    pub run_time: Option<Duration>,
    /// Of its pods that were taken for evicted and may have completed. `run_time` is no less, so that no work is lost.
    pub longest_earlier_run: Duration,
}

/// Something that would have happened under any autoscaler.
#[derive(Debug)]
pub(crate) enum Event {
    DemandStarts(DemandId),
    DemandEnds(DemandId),
    /// Its pod's labels, annotations or requests were changed.
    PodChanges(DemandId, Arc<Pod>),
    /// Never a workload's pod, nor a group's node or what belongs to that.
    Object(ObjectChange),
    /// The groups' definitions have changed. They come without instances.
    Groups(Arc<Inventory>),
    /// Someone other than the autoscaler has changed a group's node.
    NodeEdited {
        group: Str,
        before: Box<Node>,
        after: Box<Node>,
    },
    /// A group's node went that no autoscaler had drained, as at a Spot interruption or an upgrade.
    NodeLost {
        group: Str,
        node: Box<Node>,
    },
}

/// A part of the recording without a long gap. Each is replayed by itself, from the cluster as it was at its start.
#[derive(Debug)]
pub(crate) struct Period {
    pub span: Span,
    pub snapshot: Snapshot,
    pub inventory: Inventory,
    /// Those that the pods of `snapshot` meet.
    pub first_demands: Vec<DemandId>,
    /// In order of time.
    pub events: Vec<(Timestamp, Event)>,
}

#[derive(Debug, Default)]
pub struct History {
    pub(crate) periods: Vec<Period>,
    pub(crate) demands: Vec<Demand>,
    pub(crate) timings: Timings,
    /// By group and the digest of its template: the last that its nodes showed.
    pub(crate) learned: BTreeMap<(Str, String), LearnedTemplate>,
    /// Each as it was last recorded, with the last price that it had.
    pub(crate) groups: BTreeMap<Str, NodeGroup>,
    /// By claim that waited long for its provisioner: when it was bound or deleted, or its period ended.
    pub(crate) slow_claims: BTreeMap<ObjectKey, Timestamp>,
    pub(crate) recorded: Ledger,
    pub(crate) incidents: Vec<Incident>,
    /// Each Bellows that wrote a part, in order and without repeats. There is at least one.
    pub(crate) sources: Vec<Source>,
    /// How many nodes belonged to no group.
    pub(crate) ungrouped_nodes: usize,
    /// The sum of the gaps that are too short to end a period.
    pub(crate) bridged: Duration,
    /// Some time is in the file twice.
    pub(crate) has_overlap: bool,
    /// What could not be read.
    pub(crate) warnings: Vec<String>,
}

impl History {
    /// `on_progress` gets the number of bytes read so far. An error is a sentence about "it".
    pub fn read(bytes: &[u8], on_progress: impl Fn(usize)) -> Result<Self, String> {
        let mut reading = reading::Reading::default();
        let warnings = bellows_recording::read(bytes, |entry, offset| {
            reading.add(entry);
            on_progress(offset);
        })?;
        Ok(Self { warnings, ..reading.finish() })
    }

    /// The Bellows that wrote the last part.
    pub fn source(&self) -> Option<&Source> {
        self.sources.last()
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The sum of the times for which the recorded nodes ran.
    pub fn node_time(&self) -> Duration {
        self.recorded.nodes.iter().map(|life| life.span.length()).sum()
    }

    /// The time that is replayed, without the gaps.
    pub fn length(&self) -> Duration {
        self.periods.iter().map(|period| period.span.length()).sum()
    }
}
