//! What is measured on each side: how long each node ran, how long each pod waited, and each eviction.

use crate::history::DemandId;
use bellows_model::{HourlyPrice, Node, Str, Timestamp, elapsed};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Span {
    pub fn length(self) -> Duration {
        elapsed(self.from, self.to)
    }
}

/// From the launch of an instance until its deletion.
#[derive(Clone, Debug)]
pub(crate) struct NodeLife {
    pub span: Span,
    group: Option<Str>,
    /// For when its group has no price.
    estimate: HourlyPrice,
}

impl NodeLife {
    pub fn new(span: Span, node: &Node, group: Option<Str>) -> Self {
        Self { span, group, estimate: HourlyPrice::of_node(node, None) }
    }

    pub fn price(&self, group_prices: &BTreeMap<Str, f64>) -> HourlyPrice {
        let real = self.group.as_ref().and_then(|group| group_prices.get(group));
        real.map_or(self.estimate, |&per_hour| HourlyPrice::real(per_hour))
    }
}

/// From when the scheduler may bind a pod, until it does or the pod is deleted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub demand: DemandId,
    pub span: Span,
    pub end: WaitEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitEnd {
    Bound,
    Deleted,
    RecordingEnded,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) nodes: Vec<NodeLife>,
    pub(crate) waits: Vec<Wait>,
    /// Those of DaemonSet pods are left out.
    pub(crate) evictions: Vec<Timestamp>,
}
