//! Runs the filters for one prepared pod on one node.

use crate::ids::ConstraintsId;
use crate::{FilterFailure, NodeClassId, NodeId, NodeSpec, PodId, Simulation};
use bellows_model::NodeConstraints;
use rustc_hash::FxHashMap;

/// The result of NodeUnschedulable, TaintToleration, NodeAffinity and NodeDeclaredFeatures. Unlike a [`FilterFailure`]
/// it takes one byte, which matters in a table with a cell for every node.
#[derive(Clone, Copy, Debug)]
enum CachedNodeFilter {
    Passes,
    Cordoned,
    Tainted,
    NotSelected,
    LacksFeature,
}

impl CachedNodeFilter {
    fn run(constraints: &NodeConstraints, avoids_cordoned_nodes: bool, spec: &NodeSpec) -> Self {
        if spec.node.cordoned && avoids_cordoned_nodes {
            Self::Cordoned
        } else if constraints.untolerated(&spec.node).is_some() {
            Self::Tainted
        } else if spec.not_selected_by(constraints).is_some() {
            Self::NotSelected
        } else if constraints.undeclared_feature(&spec.node).is_some() {
            Self::LacksFeature
        } else {
            Self::Passes
        }
    }
}

/// The results of the filters that read only a node's labels, taints and declared features.
///
/// Invariant: a result never goes stale, since a node whose labels or taints change gets a new class.
#[derive(Debug, Default)]
pub(crate) struct NodeFilterCache {
    /// By the constraints, and whether a cordon keeps the pod off a node.
    ids: FxHashMap<(NodeConstraints, bool), ConstraintsId>,
    /// Indexed by [`ConstraintsId`], then by [`NodeClassId`].
    results: Vec<Vec<Option<CachedNodeFilter>>>,
}

impl NodeFilterCache {
    pub fn id_of(&mut self, constraints: &NodeConstraints, avoids_cordoned_nodes: bool) -> ConstraintsId {
        *self.ids.entry((constraints.clone(), avoids_cordoned_nodes)).or_insert_with(|| {
            self.results.push(Vec::new());
            ConstraintsId::at(self.results.len() - 1)
        })
    }

    #[inline]
    fn cell(&mut self, constraints: ConstraintsId, class: NodeClassId) -> &mut Option<CachedNodeFilter> {
        let by_class = &mut self.results[constraints.index()];
        if by_class.len() <= class.index() {
            by_class.resize(class.index() + 1, None);
        }
        &mut by_class[class.index()]
    }
}

impl Simulation {
    /// Runs every filter.
    pub fn check(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.run_node_filters(pod, node)?;
        self.run_topology_filters(pod, node)
    }

    /// Runs PodTopologySpread and InterPodAffinity.
    pub fn run_topology_filters(&self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        let prepared = &self.prepared[pod.index()];
        self.topology.check(&prepared.pod.shape, &prepared.rules.topology, prepared.label_group, node, Err)
    }

    /// Runs all other filters. Placing more pods never turns one of their failures into a fit.
    pub fn run_node_filters(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.check_node_rules(pod, node)?;
        self.check_capacity(pod, node, Err)
    }

    /// Every failure of the filters that [`Self::check_node_rules`] does not run, where [`Self::check`] stops at the
    /// first. Of the pod's claims, only the first that fails is listed.
    pub fn failures_besides_node_rules(&mut self, pod: PodId, node: NodeId) -> Vec<FilterFailure> {
        let mut failures = Vec::new();
        let mut note = |failure| {
            failures.push(failure);
            Ok(())
        };
        // Neither call can fail, since `note` never does.
        let _ = self.check_capacity(pod, node, &mut note);
        let prepared = &self.prepared[pod.index()];
        let _ = self.topology.check(&prepared.pod.shape, &prepared.rules.topology, prepared.label_group, node, note);
        failures
    }

    /// Runs the filters of host ports, resources, volumes and devices. It gives each failure to `on_failure`, and stops if that
    /// returns an error.
    fn check_capacity(
        &mut self,
        pod: PodId,
        node: NodeId,
        mut on_failure: impl FnMut(FilterFailure) -> Result<(), FilterFailure>,
    ) -> Result<(), FilterFailure> {
        let prepared = &self.prepared[pod.index()];
        let shape = &prepared.pod.shape;
        let shapes_on_node = || self.pods_on(node).map(|pod| &pod.shape);
        for (index, port) in shape.host_ports.iter().enumerate() {
            if shapes_on_node().flat_map(|other| &other.host_ports).any(|other| other.clashes_with(port)) {
                on_failure(FilterFailure::HostPort(index))?;
            }
        }
        if !self.free(node).covers(&shape.requests) {
            on_failure(FilterFailure::Resources)?;
        }
        for (index, disk) in shape.inline_disks.iter().enumerate() {
            if prepared.rules.checks_inline_disks
                && shapes_on_node().flat_map(|other| &other.inline_disks).any(|other| other.clashes_with(disk))
            {
                on_failure(FilterFailure::InlineDisk(index))?;
            }
        }
        if self.missing_inline_driver(shape, node).is_some() {
            return on_failure(FilterFailure::InlineDriverMissing);
        }
        match &prepared.volumes {
            Ok(None) => {}
            Ok(Some(needs)) => self.check_volumes(&needs.clone(), node).or_else(&mut on_failure)?,
            Err(_) => return on_failure(FilterFailure::Fault),
        }
        self.check_devices(pod, node).or_else(on_failure)
    }

    /// A cheap first test. False only if the node would refuse the pod whatever became of other nodes and their pods.
    #[inline]
    pub fn might_take(&mut self, pod: PodId, node: NodeId) -> bool {
        if self.check_node_rules(pod, node).is_err() {
            return false;
        }
        let prepared = &self.prepared[pod.index()];
        self.free(node).covers(&prepared.pod.shape.requests)
            && !self.topology.violates_host_anti_affinity(&prepared.rules.topology, prepared.label_group, node)
            && !self.lacks_own_devices(pod, node)
    }

    /// Runs the filters that read only the node's name, labels, taints and declared features.
    pub fn check_node_rules(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.checks += 1;
        let prepared = &self.prepared[pod.index()];
        let info = &self.nodes[node.index()];
        if info.is_removed {
            return Err(FilterFailure::Retired);
        }
        let cell = self.node_filter_cache.cell(prepared.rules.constraints, info.class);
        let run =
            || CachedNodeFilter::run(&prepared.pod.shape.node_rules, prepared.rules.avoids_cordoned_nodes, &info.spec);
        match cell.get_or_insert_with(run) {
            CachedNodeFilter::Passes => Ok(()),
            CachedNodeFilter::Cordoned => Err(FilterFailure::Cordoned),
            CachedNodeFilter::Tainted => Err(FilterFailure::Taint),
            CachedNodeFilter::NotSelected => Err(FilterFailure::NodeAffinity),
            CachedNodeFilter::LacksFeature => Err(FilterFailure::NodeFeature),
        }
    }
}
