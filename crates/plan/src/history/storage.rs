//! Keeps the stored form of the [`PlannerState`] small, since it shares a ConfigMap that is rewritten often.

use super::PlannerState;
use crate::{LearnedTemplate, Nomination};
use bellows_model::{Str, TemplateDevices};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// Roughly the most JSON that nominations take. Those beyond it are packed from scratch after a restart.
const MAX_NOMINATION_BYTES: usize = 64_000;
/// An allowance for a run's JSON besides its pods' names: the keys, a node's or group's name, and a launch id.
const BYTES_PER_RUN: usize = 90;
/// The quotes and the comma around a suffix.
const BYTES_PER_SUFFIX: usize = 3;
/// An entry takes about 200 bytes, so these take no more of the ConfigMap than the nominations do.
const MAX_POD_BACKOFFS: usize = 300;
/// Roughly the most JSON that the learned devices of all groups take. A node with partitions can have hundreds.
const MAX_DEVICE_BYTES: usize = 200_000;
/// An allowance for an entry of devices, and for each of its attributes, capacities and counters.
const BYTES_PER_DEVICE_FIELD: usize = 50;

/// The parts of the stored state, from the one whose loss costs least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredPart {
    /// Without them, pending pods are packed from scratch, which can take a spare node.
    Nominations,
    /// Without them, a new node that turns NotReady counts as starting.
    InitializedNodes,
    /// Without them, a pod that new nodes do not help gets a few more.
    PodBackoffs,
    /// Without them, a group at size zero is planned from its declared template alone.
    LearnedTemplates,
}

/// What [`PlannerState::shed`] dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DroppedState {
    pub part: StoredPart,
    pub dropped: usize,
    pub kept: usize,
}

impl fmt::Display for DroppedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = match self.part {
            StoredPart::Nominations => "nominations of pending pods",
            StoredPart::InitializedNodes => "records of initialized nodes",
            StoredPart::PodBackoffs => "records of scale-ups that did not help a pod",
            StoredPart::LearnedTemplates => "learned node templates",
        };
        write!(f, "{} of {} {part}", self.dropped, self.dropped + self.kept)
    }
}

impl PlannerState {
    /// The part that a restart needs. Its size does not grow with the number of pending pods beyond a fixed bound.
    pub fn to_stored(&self) -> Self {
        Self {
            learned: with_storable_devices(self.learned.clone()),
            nominations: self.nominations[..storable_count(&self.nominations)].to_vec(),
            futile: self.futile.worst(MAX_POD_BACKOFFS),
            refused_gangs: self.refused_gangs.truncated(MAX_POD_BACKOFFS),
            startup: self.startup.to_stored(),
            ..Self::default()
        }
    }

    /// Halves the least important part that has anything in it, for a stored copy that is too large.
    /// `None` once nothing is left.
    pub fn shed(&mut self) -> Option<DroppedState> {
        let sizes = [
            (StoredPart::Nominations, self.nominations.len()),
            (StoredPart::InitializedNodes, self.startup.initialized().len()),
            (StoredPart::PodBackoffs, self.futile.pod_count() + self.refused_gangs.len()),
            (StoredPart::LearnedTemplates, self.learned.len()),
        ];
        let (part, size) = sizes.into_iter().find(|&(_, size)| size > 0)?;
        let mut kept = size / 2;
        match part {
            StoredPart::Nominations => self.nominations.truncate(kept),
            StoredPart::InitializedNodes => {
                let initialized = self.startup.initialized_mut();
                *initialized = std::mem::take(initialized).into_iter().take(kept).collect();
            }
            StoredPart::PodBackoffs => {
                self.futile = self.futile.worst(self.futile.pod_count() / 2);
                self.refused_gangs = self.refused_gangs.truncated(self.refused_gangs.len() / 2);
                kept = self.futile.pod_count() + self.refused_gangs.len();
            }
            StoredPart::LearnedTemplates => {
                self.learned = std::mem::take(&mut self.learned).into_iter().take(kept).collect();
                self.missing_since.retain(|group, _| self.learned.contains_key(group));
            }
        }
        Some(DroppedState { part, dropped: size - kept, kept })
    }
}

/// Keeps the devices that fit in [`MAX_DEVICE_BYTES`]. Empty groups come first, since the others learn theirs again at once.
fn with_storable_devices(mut learned: BTreeMap<Str, LearnedTemplate>) -> BTreeMap<Str, LearnedTemplate> {
    let size = |template: &LearnedTemplate| template.devices().iter().map(device_bytes).sum::<usize>();
    let mut templates: Vec<&mut LearnedTemplate> = learned.values_mut().collect();
    templates.sort_by_cached_key(|template| (!template.is_empty_group(), size(template)));
    let mut room = MAX_DEVICE_BYTES;
    for template in templates {
        match room.checked_sub(size(template)) {
            Some(left) => room = left,
            None => template.forget_devices(),
        }
    }
    learned
}

fn device_bytes(entry: &TemplateDevices) -> usize {
    let device = &entry.device;
    let counters: usize =
        entry.shared_counters.values().chain(device.consumes_counters.values()).map(BTreeMap::len).sum();
    (1 + device.attributes.len() + device.capacity.len() + counters) * BYTES_PER_DEVICE_FIELD
}

/// Consecutive nominations that differ only in the end of the pod's name, as a workload's pods on one node do.
///
/// With no suffixes it is a single nomination, written as that alone. Otherwise `shared` has the common start of the
/// names as its pod, which is the name of no pod, so a release that does not know `suffixes` ignores the run.
#[derive(Serialize, Deserialize)]
struct NominationRun {
    #[serde(flatten)]
    shared: Nomination,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    suffixes: Vec<Str>,
}

/// Splits a pod's name after its last dash, where a controller puts the part that differs between its pods.
fn split_name(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('-').map_or(0, |dash| dash + 1))
}

fn with_pod_name(nomination: &Nomination, name: &str) -> Nomination {
    let mut renamed = nomination.clone();
    renamed.pod.name = name.into();
    renamed
}

fn without_suffix(nomination: &Nomination) -> Nomination {
    with_pod_name(nomination, split_name(&nomination.pod.name).0)
}

fn runs(nominations: &[Nomination]) -> impl Iterator<Item = &[Nomination]> {
    nominations.chunk_by(|a, b| a.pod.name.contains('-') && without_suffix(a) == without_suffix(b))
}

/// How many of the first nominations fit in [`MAX_NOMINATION_BYTES`].
fn storable_count(nominations: &[Nomination]) -> usize {
    let mut bytes = 0;
    let mut count = 0;
    for run in runs(nominations) {
        let first = &run[0].pod;
        bytes += BYTES_PER_RUN + first.namespace.len() + split_name(&first.name).0.len();
        for nomination in run {
            bytes += BYTES_PER_SUFFIX + split_name(&nomination.pod.name).1.len();
            if bytes > MAX_NOMINATION_BYTES {
                return count;
            }
            count += 1;
        }
    }
    count
}

/// Reads and writes nominations as [`NominationRun`]s, in the same order.
pub(super) mod nomination_runs {
    use super::{Nomination, NominationRun, runs, split_name, with_pod_name, without_suffix};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(nominations: &[Nomination], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(runs(nominations).map(|run| match run {
            [only] => NominationRun { shared: only.clone(), suffixes: Vec::new() },
            _ => NominationRun {
                shared: without_suffix(&run[0]),
                suffixes: run.iter().map(|nomination| split_name(&nomination.pod.name).1.into()).collect(),
            },
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Nomination>, D::Error> {
        let mut nominations = Vec::new();
        for NominationRun { shared, suffixes } in Vec::<NominationRun>::deserialize(deserializer)? {
            for suffix in &suffixes {
                nominations.push(with_pod_name(&shared, &format!("{}{suffix}", shared.pod.name)));
            }
            if suffixes.is_empty() {
                nominations.push(shared);
            }
        }
        Ok(nominations)
    }
}
