//! What each group's next node is expected to be, for a caller that simulates the cloud.

use crate::context::PlanningContext;
use crate::{Options, PlanningInput};
use bellows_fit::NodeSpec;
use bellows_model::{Pod, Str};
use std::sync::Arc;

/// A group's next node in one of its zones, once it has started.
#[derive(Clone, Debug)]
pub struct ExpectedNode {
    pub group: Str,
    pub zone: Option<Str>,
    /// The node has a placeholder name, which is also the value of each label that names the node.
    pub spec: NodeSpec,
    /// Its DaemonSet and mirror pods.
    pub daemons: Vec<Arc<Pod>>,
}

/// Leaves out the groups whose size is unknown.
pub fn expected_nodes(input: &PlanningInput, options: &Arc<Options>) -> Vec<ExpectedNode> {
    let context = PlanningContext::new(input, options.clone());
    let mut expected = Vec::new();
    for template in context.template_nodes {
        let group = &context.groups[template.group];
        if group.resolved.template.allocatable.is_some() {
            let group = group.spec.name.clone();
            expected.push(ExpectedNode {
                group,
                zone: template.zone,
                spec: template.node_spec,
                daemons: template.daemons,
            });
        }
    }
    expected
}
