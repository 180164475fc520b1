//! Labels, label selectors and node selectors.

use crate::Str;
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An immutable label set, sorted by key. Clones share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Str, Str>", into = "BTreeMap<Str, Str>")]
pub struct Labels(pub(crate) Arc<[(Str, Str)]>);

impl Labels {
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, (Str, Str)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A copy with `changes` added or replaced.
    pub fn with(&self, changes: impl IntoIterator<Item = (Str, Str)>) -> Self {
        self.iter().cloned().chain(changes).collect()
    }

    /// The address of its storage, as a cheap cache key. Clones and interned copies have the same one while they live.
    #[inline]
    pub fn identity(&self) -> usize {
        self.0.as_ptr() as usize
    }
}

/// Of two values for one key, the later wins.
impl<K: Into<Str>, V: Into<Str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Str, Str)> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        // The sort is stable and `dedup_by` keeps the first of a run, so reversing makes the later value win.
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Self(pairs.into())
    }
}

impl From<BTreeMap<Str, Str>> for Labels {
    fn from(map: BTreeMap<Str, Str>) -> Self {
        map.into_iter().collect()
    }
}

impl From<Labels> for BTreeMap<Str, Str> {
    fn from(labels: Labels) -> Self {
        labels.iter().cloned().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// One entry of `matchExpressions`. An entry of `matchLabels` becomes an `In` with one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub key: Str,
    pub operator: Operator,
    pub values: Vec<Str>,
}

impl Requirement {
    pub fn equals(key: Str, value: Str) -> Self {
        Self { key, operator: Operator::In, values: vec![value] }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    fn accepts(&self, value: Option<&Str>) -> bool {
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => self.compare_with_bound(value) == Some(Ordering::Greater),
            Operator::Lt => self.compare_with_bound(value) == Some(Ordering::Less),
        }
    }

    /// `None` unless the label's value and the requirement's only value are both integers.
    fn compare_with_bound(&self, value: Option<&Str>) -> Option<Ordering> {
        let [bound] = self.values.as_slice() else { return None };
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = bound.parse().ok()?;
        Some(value.cmp(&bound))
    }
}

/// Requirements that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LabelSelector(pub Vec<Requirement>);

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// The requirements with the operator `In`.
    pub fn in_requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().filter(|requirement| requirement.operator == Operator::In)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSelectorTerm {
    pub labels: LabelSelector,
    /// `matchFields`, which can only test the node's name.
    pub name: Vec<Requirement>,
}

impl NodeSelectorTerm {
    /// An empty term matches nothing.
    pub fn matches(&self, name: &Str, labels: &Labels) -> bool {
        self.matches_labels(labels) && self.name.iter().all(|field| field.accepts(Some(name)))
    }

    fn matches_labels(&self, labels: &Labels) -> bool {
        !(self.labels.0.is_empty() && self.name.is_empty()) && self.labels.matches(labels)
    }
}

/// Terms of which one must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeSelector(pub Vec<NodeSelectorTerm>);

impl NodeSelector {
    /// Matches the nodes that both match.
    pub fn and(&self, other: &Self) -> Self {
        // An empty term matches nothing, and must not be filled with the other side's requirements.
        let can_match = |term: &&NodeSelectorTerm| **term != NodeSelectorTerm::default();
        let mut terms = Vec::new();
        for own in self.0.iter().filter(can_match) {
            for added in other.0.iter().filter(can_match) {
                let labels = LabelSelector([&own.labels.0[..], &added.labels.0].concat());
                terms.push(NodeSelectorTerm { labels, name: [&own.name[..], &added.name].concat() });
            }
        }
        Self(terms)
    }

    pub fn matches(&self, name: &Str, labels: &Labels) -> bool {
        self.0.iter().any(|term| term.matches(name, labels))
    }

    /// As the scheduler reads a volume's affinity: it ignores `matchFields` there.
    pub fn matches_labels(&self, labels: &Labels) -> bool {
        self.0.iter().any(|term| term.matches_labels(labels))
    }
}
