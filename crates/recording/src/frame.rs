//! One frame: the changes of one moment, as a line of JSON.

use crate::Moment;
use crate::groups::{GroupChanges, Groups};
use bellows_decode::files::saved::{check_not_negative, without_scheme};
use bellows_model::{DaemonSet, Kind, Object, ObjectChange, ObjectKey, Pod, PodShape, Snapshot, Timestamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// The Bellows that wrote a part of a recording. These names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub written_by: String,
    /// Its planning flags, each as `--name=value`.
    pub flags: Vec<String>,
    pub scan_interval: Duration,
    /// False for a dry run, beside which another autoscaler may have acted.
    pub acts: bool,
}

/// A frame as it is read.
#[derive(Debug)]
pub struct Entry {
    pub at: Timestamp,
    /// Set in a full frame. `changes` then has every object, and any other object has gone.
    pub source: Option<Source>,
    pub changes: Vec<ObjectChange>,
    /// All of them, if any has changed.
    pub groups: Option<Groups>,
}

/// These names are a stored format. A `shape` counts the `shapes` of all frames since the last full one.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Frame {
    at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<Source>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    removed: Vec<(Kind, ObjectKey)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shapes: Vec<Arc<PodShape>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    objects: Vec<Object>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    daemon_sets: Vec<Shaped<Box<DaemonSet>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pods: Vec<Shaped<Pod>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    groups: Option<GroupChanges>,
}

/// A pod's own JSON leaves out its shape.
#[derive(Serialize, Deserialize)]
struct Shaped<T> {
    shape: usize,
    object: T,
}

impl Frame {
    /// Whether it says no more than that the recording was still going.
    pub fn is_empty(&self) -> bool {
        let has_objects = !(self.objects.is_empty() && self.daemon_sets.is_empty() && self.pods.is_empty());
        !has_objects && self.removed.is_empty() && self.groups.is_none()
    }
}

/// Makes the frames from one full frame up to the next.
#[derive(Default)]
pub(crate) struct Encoder {
    snapshot: Snapshot,
    groups: Arc<Groups>,
    shapes: FxHashMap<Arc<PodShape>, usize>,
}

impl Encoder {
    /// An encoder's first frame has everything, and is the one to get a `source`.
    pub fn frame(&mut self, moment: &Moment, source: Option<Source>) -> Frame {
        let mut frame = Frame { at: moment.at, source, ..Frame::default() };
        for change in moment.snapshot.changes_since(&self.snapshot) {
            match change {
                ObjectChange::Applied(object) => self.add(*object, &mut frame),
                ObjectChange::Removed(kind, key) => frame.removed.push((kind, key)),
            }
        }
        let have_groups_changed = !Arc::ptr_eq(&self.groups, &moment.groups) && self.groups != moment.groups;
        if have_groups_changed || frame.source.is_some() {
            frame.groups = Some(GroupChanges::between(&self.groups, &moment.groups));
        }
        self.snapshot = moment.snapshot.clone();
        self.groups = moment.groups.clone();
        frame
    }

    fn add(&mut self, object: Object, frame: &mut Frame) {
        match object {
            Object::Pod(pod) => {
                let shape = self.number_of(&pod.shape, frame);
                frame.pods.push(Shaped { shape, object: pod });
            }
            Object::DaemonSet(set) => {
                let shape = self.number_of(&set.pod.shape, frame);
                frame.daemon_sets.push(Shaped { shape, object: set });
            }
            Object::Node(mut node) => {
                node.provider_id = without_scheme(&node.provider_id);
                frame.objects.push(Object::Node(node));
            }
            other => frame.objects.push(other),
        }
    }

    fn number_of(&mut self, shape: &Arc<PodShape>, frame: &mut Frame) -> usize {
        let next = self.shapes.len();
        let number = *self.shapes.entry(shape.clone()).or_insert(next);
        if number == next {
            frame.shapes.push(shape.clone());
        }
        number
    }
}

/// Reads the frames from one full frame up to the next.
#[derive(Default)]
pub(crate) struct Decoder {
    groups: Groups,
    shapes: Vec<Arc<PodShape>>,
}

impl Decoder {
    pub fn entry(&mut self, frame: Frame) -> Result<Entry, String> {
        for shape in frame.shapes {
            check_not_negative(&shape.requests)?;
            self.shapes.push(shape);
        }
        let mut changes: Vec<ObjectChange> =
            frame.removed.into_iter().map(|(kind, key)| ObjectChange::Removed(kind, key)).collect();
        for object in frame.objects {
            if let Object::Node(node) = &object {
                check_not_negative(&node.allocatable)?;
            }
            changes.push(ObjectChange::applied(object));
        }
        for Shaped { shape, object: mut set } in frame.daemon_sets {
            set.pod.shape = self.shape(shape)?;
            changes.push(ObjectChange::applied(Object::DaemonSet(set)));
        }
        for Shaped { shape, object: pod } in frame.pods {
            changes.push(ObjectChange::applied(Object::Pod(Pod { shape: self.shape(shape)?, ..pod })));
        }
        let mut groups = None;
        if let Some(group_changes) = frame.groups {
            group_changes.apply_to(&mut self.groups)?;
            groups = Some(self.groups.clone());
        }
        Ok(Entry { at: frame.at, source: frame.source, changes, groups })
    }

    fn shape(&self, number: usize) -> Result<Arc<PodShape>, String> {
        self.shapes.get(number).cloned().ok_or_else(|| format!("pod shape {number} is missing"))
    }
}
