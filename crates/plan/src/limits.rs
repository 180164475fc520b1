//! The cluster's totals of nodes, cores, memory and GPUs, and the flags that bound them in both directions.

use crate::Options;
use crate::context::PlanningContext;
use crate::groups::RuleContext;
use bellows_fit::NodeId;
use bellows_model::quantity::format_bytes;
use bellows_model::{LimitReached, Node, ResourceSlice, Resources, keys};

/// What one node adds to the cluster's totals.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeSize {
    /// Whole cores, rounded up.
    pub cores: i64,
    /// In bytes.
    pub memory: i64,
    /// For each `--gpu-total`, in order, how many GPUs of its type the node has.
    gpus: Vec<i64>,
}

impl NodeSize {
    pub fn of(node: &Node, rules: RuleContext) -> Self {
        Self::with_future_devices(node, &[], rules)
    }

    /// A starting node counts as the node that it will become.
    pub fn of_simulated(id: NodeId, context: &PlanningContext) -> Self {
        let spec = context.sim.node_spec(id);
        Self::with_future_devices(&spec.node, &spec.future_devices, context.rules())
    }

    pub fn with_future_devices(node: &Node, future: &[ResourceSlice], rules: RuleContext) -> Self {
        if rules.options.gpu_total.is_empty() || node.allocatable.gpu().is_some() {
            return Self::new(node, &node.allocatable, rules.options);
        }
        Self::new(node, &rules.pools.resources_with(&node.name, future), rules.options)
    }

    /// The node's GPUs are those in `offered`.
    fn new(node: &Node, offered: &Resources, options: &Options) -> Self {
        // A virtual node advertises huge amounts that no machine stands behind.
        if node.is_virtual() {
            return Self::default();
        }
        let millicores = node.capacity.cpu.max(node.allocatable.cpu);
        Self {
            cores: millicores.saturating_add(999) / 1000,
            memory: node.capacity.memory.max(node.allocatable.memory),
            gpus: options.gpu_total.iter().map(|(gpu_type, _)| gpus_of_type(node, offered, gpu_type)).collect(),
        }
    }

    /// Stands for a node whose size is unknown: only a limit that is already used up refuses it.
    pub fn smallest() -> Self {
        Self { cores: 1, memory: 1, gpus: Vec::new() }
    }
}

/// `gpu_type` is a resource name, or the value of one of the labels in which clouds name the GPU model.
fn gpus_of_type(node: &Node, offered: &Resources, gpu_type: &str) -> i64 {
    let Some((resource, count)) = offered.gpu() else { return 0 };
    let has_type_label = keys::GPU_TYPES.iter().any(|key| node.labels.get(key).is_some_and(|value| value == gpu_type));
    if resource == gpu_type || has_type_label { count } else { 0 }
}

/// A limit that adding or removing a node would break.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LimitViolation {
    pub limit: LimitReached,
    /// The whole reason, as the plan gives it under the code `ClusterLimit`.
    pub message: String,
}

impl LimitViolation {
    fn above(limit: LimitReached, flag: String) -> Self {
        Self { limit, message: format!("another node would pass the {flag}") }
    }

    fn below(limit: LimitReached, flag: String) -> Self {
        Self { limit, message: format!("the cluster would fall below the minimum {flag}") }
    }
}

/// The sum of some nodes' sizes.
///
/// Invariant: every size added was made with the same options, so `gpus` is in the order of `--gpu-total`.
/// Sums saturate, since nodes and providers can report any figure.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterTotals {
    pub nodes: i64,
    pub cores: i64,
    pub memory: i64,
    gpus: Vec<i64>,
}

impl ClusterTotals {
    /// What counts against the maximums: every node that exists or is upcoming. A starting node counts as the node that
    /// it will become. A request that has failed and cannot be withdrawn does not count, since it may stand for good
    /// and would keep every other group from taking its pods. One that is only slow does count.
    pub fn for_scale_up(context: &PlanningContext) -> Self {
        let mut totals = Self::default();
        for existing in &context.existing_nodes {
            totals.add(&NodeSize::of_simulated(existing.id, context), 1);
        }
        // A group's template nodes differ only in their zone, so the first stands for all.
        for template_nodes in context.template_nodes.chunk_by(|a, b| a.group == b.group) {
            let group = &context.groups[template_nodes[0].group];
            let overdue = if group.spec.is_launching { group.uncancellable_unfulfilled } else { 0 };
            totals.add(&template_nodes[0].size, i64::from(group.upcoming) + i64::from(overdue));
        }
        totals
    }

    /// What counts toward the minimums: the nodes that exist and whose instances are not being deleted.
    /// Nodes that are being drained are still in it.
    pub fn for_scale_down(context: &PlanningContext) -> Self {
        let mut totals = Self::default();
        for existing in context.existing_nodes.iter().filter(|existing| !existing.is_being_deleted()) {
            totals.add(&NodeSize::of(&existing.node, context.rules()), 1);
        }
        totals
    }

    /// A negative `count` takes nodes away.
    pub fn add(&mut self, size: &NodeSize, count: i64) {
        let add_to = |total: &mut i64, each: i64| *total = total.saturating_add(each.saturating_mul(count));
        add_to(&mut self.nodes, 1);
        add_to(&mut self.cores, size.cores);
        add_to(&mut self.memory, size.memory);
        if self.gpus.len() < size.gpus.len() {
            self.gpus.resize(size.gpus.len(), 0);
        }
        for (total, &each) in self.gpus.iter_mut().zip(&size.gpus) {
            add_to(total, each);
        }
    }

    pub fn remove(&mut self, size: &NodeSize) {
        self.add(size, -1);
    }

    /// How many nodes `--max-nodes-total` still allows.
    pub fn nodes_to_spare(&self, options: &Options) -> u32 {
        let nodes = u32::try_from(self.nodes).unwrap_or(0);
        options.max_nodes_total.map_or(u32::MAX, |max| max.saturating_sub(nodes))
    }

    /// The first maximum that one more node of this size would pass.
    pub fn check_add(&self, size: &NodeSize, options: &Options) -> Result<(), LimitViolation> {
        if let Some(max) = options.max_nodes_total
            && self.nodes >= i64::from(max)
        {
            return Err(LimitViolation::above(LimitReached::MaxNodes(max), format!("--max-nodes-total of {max}")));
        }
        let max = *options.cores_total.end();
        if self.cores.saturating_add(size.cores) > max {
            return Err(LimitViolation::above(LimitReached::MaxCores, format!("--cores-total of {max}")));
        }
        let max = *options.memory_total.end();
        if self.memory.saturating_add(size.memory) > max {
            let flag = format!("--memory-total of {}", format_bytes(max));
            return Err(LimitViolation::above(LimitReached::MaxMemory, flag));
        }
        for (index, ((gpu_type, bounds), &count)) in options.gpu_total.iter().zip(&size.gpus).enumerate() {
            if count > 0 && self.gpus_at(index).saturating_add(count) > *bounds.end() {
                let flag = format!("--gpu-total of {} {gpu_type}", bounds.end());
                return Err(LimitViolation::above(LimitReached::MaxGpus, flag));
            }
        }
        Ok(())
    }

    /// The same for `count` such nodes.
    pub fn check_add_many(&self, size: &NodeSize, count: i64, options: &Options) -> Result<(), LimitViolation> {
        match count {
            0 => Ok(()),
            1 => self.check_add(size, options),
            _ => {
                let mut without_last = self.clone();
                without_last.add(size, count - 1);
                without_last.check_add(size, options)
            }
        }
    }

    /// The first minimum that the cluster would fall below without one node of this size.
    pub fn check_remove(&self, size: &NodeSize, options: &Options) -> Result<(), LimitViolation> {
        let min = *options.cores_total.start();
        if self.cores.saturating_sub(size.cores) < min {
            return Err(LimitViolation::below(LimitReached::MinCores, format!("--cores-total of {min}")));
        }
        let min = *options.memory_total.start();
        if self.memory.saturating_sub(size.memory) < min {
            let flag = format!("--memory-total of {}", format_bytes(min));
            return Err(LimitViolation::below(LimitReached::MinMemory, flag));
        }
        for (index, ((gpu_type, bounds), &count)) in options.gpu_total.iter().zip(&size.gpus).enumerate() {
            if count > 0 && self.gpus_at(index).saturating_sub(count) < *bounds.start() {
                let flag = format!("--gpu-total of {} {gpu_type}", bounds.start());
                return Err(LimitViolation::below(LimitReached::MinGpus, flag));
            }
        }
        Ok(())
    }

    fn gpus_at(&self, index: usize) -> i64 {
        self.gpus.get(index).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(options: &Options) -> NodeSize {
        let allocatable = [("cpu", 3920), ("memory", 16 << 30), ("nvidia.com/gpu", 2)].into_iter().collect();
        let node = Node { allocatable, ..Node::default() };
        NodeSize::new(&node, &node.allocatable, options)
    }

    fn totals(nodes: i64, options: &Options) -> ClusterTotals {
        let mut totals = ClusterTotals::default();
        totals.add(&size(options), nodes);
        totals
    }

    #[test]
    fn each_limit_is_reached_exactly_and_named_in_both_directions() {
        let cores = Options { cores_total: 8..=12, ..Options::default() };
        let memory = Options { memory_total: 32 << 30..=48 << 30, ..Options::default() };
        let gpus = Options { gpu_total: vec![("nvidia.com/gpu".into(), 4..=6)], ..Options::default() };
        for (options, min, max) in [
            (cores, LimitReached::MinCores, LimitReached::MaxCores),
            (memory, LimitReached::MinMemory, LimitReached::MaxMemory),
            (gpus, LimitReached::MinGpus, LimitReached::MaxGpus),
        ] {
            let node = size(&options);
            assert_eq!(totals(2, &options).check_add(&node, &options), Ok(()));
            assert_eq!(totals(3, &options).check_add(&node, &options).unwrap_err().limit, max);
            assert_eq!(totals(3, &options).check_remove(&node, &options), Ok(()));
            assert_eq!(totals(2, &options).check_remove(&node, &options).unwrap_err().limit, min);
        }
    }

    #[test]
    fn the_node_limit_gives_its_flag_and_value() {
        let options = Options { max_nodes_total: Some(3), ..Options::default() };
        let violation = totals(3, &options).check_add(&size(&options), &options).unwrap_err();
        assert_eq!(violation.limit, LimitReached::MaxNodes(3));
        assert_eq!(violation.message, "another node would pass the --max-nodes-total of 3");
    }

    #[test]
    fn a_gpu_limit_ignores_nodes_without_that_gpu() {
        let options = Options { gpu_total: vec![("a100".into(), 1..=1)], ..Options::default() };
        assert_eq!(totals(3, &options).check_add(&size(&options), &options), Ok(()));
        assert_eq!(totals(3, &options).check_remove(&size(&options), &options), Ok(()));
    }
}
