//! A node that a step could launch.

use crate::NodeRequest;
use crate::context::PlanningContext;
use crate::groups::GroupId;
use crate::up::TemplateId;
use bellows_fit::{DeviceFailure, FilterFailure, NodeId, PodId};
use bellows_model::{Node, Str};

/// A node that a group would launch.
#[derive(Clone, Debug)]
pub(crate) struct NodeOffer {
    pub group: GroupId,
    pub request: NodeRequest,
    /// One, or one for each zone where the cloud picks among several. A pod has to fit them all.
    pub templates: Vec<TemplateId>,
    /// Infinite where it is unknown.
    pub price: f64,
}

impl NodeOffer {
    /// One for each zone that the group can be asked for. There is none where its nodes' size is unknown, or
    /// where it cannot grow by one node.
    pub fn of_group(context: &PlanningContext, id: GroupId) -> Vec<Self> {
        let group = &context.groups[id];
        if group.is_proposed() || group.has_unknown_capacity() || group.is_zero_or_max() {
            return Vec::new();
        }
        let templates = context.templates_of(id);
        let zones_in_an_offer = if group.spans_zones() { templates.len() } else { 1 };
        let offer = |templates: &[TemplateId]| Self {
            group: id,
            request: context.node_request(templates[0]),
            templates: templates.to_vec(),
            price: group.ranking_price.unwrap_or(f64::INFINITY),
        };
        templates.chunks(zones_in_an_offer).map(offer).collect()
    }

    /// The same request, simulated as if the cloud picked this zone. `None` unless that is one of several that it may pick.
    pub fn assuming_zone(&self, context: &PlanningContext, zone: Option<&Str>) -> Option<Self> {
        if self.templates.len() <= 1 {
            return None;
        }
        let mut templates = self.templates.iter();
        let template = templates.find(|&&template| context.template_nodes[template].zone.as_ref() == zone)?;
        Some(Self { templates: vec![*template], ..self.clone() })
    }

    /// Adds it to the simulation. Where the cloud picks the zone, it has none of the labels that depend on that, so that
    /// no pod which needs a zone counts on it.
    pub fn build(&self, context: &mut PlanningContext) -> NodeId {
        let id = context.build_node(self.templates[0]);
        if self.templates.len() > 1 {
            let in_zone = |template: TemplateId| &context.template_nodes[template].node_spec.node.labels;
            let first = in_zone(self.templates[0]);
            let is_certain = |key: &Str| self.templates.iter().all(|&other| in_zone(other).get(key) == first.get(key));
            let mut node = Node::clone(context.sim.node(id));
            node.labels = node.labels.iter().filter(|(key, _)| is_certain(key)).cloned().collect();
            context.sim.replace_node(id, node);
        }
        id
    }

    /// A quick test, without the filters that depend on other pods.
    pub fn could_take(&self, pod: PodId, context: &mut PlanningContext) -> bool {
        if !context.template_nodes[self.templates[0]].free_with_devices.covers(&context.sim.pod(pod).shape.requests) {
            return false;
        }
        let before = context.sim.checkpoint();
        let node = self.build(context);
        // The pod that it replaces is still on its node at this point, and may hold its claim.
        let fits = matches!(
            context.sim.run_node_filters(pod, node),
            Ok(())
                | Err(FilterFailure::ClaimInUse(_) | FilterFailure::Devices(DeviceFailure::AllocatedElsewhere { .. }))
        );
        context.sim.rollback(before);
        fits
    }
}
