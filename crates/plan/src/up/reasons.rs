//! Says why the pods that are left over get no node, and what a plan had to assume.

use super::demand::{Entitlement, refusal};
use super::market::{ClassId, TemplateNodeId};
use super::packer::Packer;
use bellows_fit::{FilterFailure, NodeId, PreFilterFailure};
use bellows_model::{Reason, Unschedulable, UnschedulableReason, Warning, keys};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A group's answer to a class, and how close the class came: the closest of its zones is reported.
type Answer = (u8, UnschedulableReason, String);

impl Packer<'_> {
    pub fn explain_leftovers(&mut self) -> Vec<Unschedulable> {
        let mut explained = Vec::new();
        let mut asked: Vec<(ClassId, Vec<Option<Answer>>)> = Vec::new();
        for (class, queue) in self.queues.iter().enumerate().filter(|(_, queue)| !queue.pods.is_empty()) {
            match self.own_fault(class) {
                Some(fault) => {
                    explained.extend(queue.pods.iter().map(|&pod| refusal(self.context.sim.pod(pod), fault.clone())))
                }
                None => asked.push((class, vec![None; self.context.groups.len()])),
            }
        }
        for id in (0..self.context.template_nodes.len()).filter(|_| !asked.is_empty()).collect::<Vec<_>>() {
            let before = self.context.sim.checkpoint();
            let node = self.context.template_nodes[id].build(&mut self.context.sim);
            for (class, answers) in &mut asked {
                let (answer, known) =
                    (self.answer(*class, id, node), &mut answers[self.context.template_nodes[id].group]);
                if known.as_ref().is_none_or(|known| known.0 < answer.0) {
                    *known = Some(answer);
                }
            }
            self.context.sim.rollback(before);
        }
        for (class, answers) in asked {
            let suited =
                self.context.template_nodes.iter().zip(&self.market.classes[class].suits).filter(|(_, suits)| **suits);
            let suited: Vec<usize> = suited.map(|(template_node, _)| template_node.group).collect();
            let reasons = self.context.groups.iter().zip(answers).enumerate().filter_map(|(id, (group, answer))| {
                // A group that does not exist is worth a word only if it would have helped, or if no other exists.
                let is_relevant = !group.is_proposed() || suited.contains(&id) || self.context.groups[0].is_proposed();
                let (_, code, message) = answer.filter(|_| is_relevant)?;
                Some(Reason { node_group: Some(group.spec.name.clone()), code, message })
            });
            let unbound =
                matches!(self.market.classes[class].class.entitlement, Entitlement::FirstNode(_)).then(|| {
                    let message = "its claim cannot be provisioned until some node runs its CSI driver".into();
                    Reason { node_group: None, code: UnschedulableReason::ClaimUnbound, message }
                });
            let reasons: Arc<[Reason]> = unbound.into_iter().chain(reasons).collect();
            let pods = self.queues[class].pods.iter().map(|&pod| self.context.sim.pod(pod).key.clone());
            explained.extend(pods.map(|pod| Unschedulable { pod, reasons: reasons.clone() }));
        }
        explained
    }

    /// A cause that lies with the pod, and so is the same for every group.
    fn own_fault(&self, class: ClassId) -> Option<PreFilterFailure> {
        let details = &self.market.classes[class].class;
        let (code, message) = if let Entitlement::Withheld(code, why) = &details.entitlement {
            (*code, why.as_str())
        } else if let Some(fault) = self.context.sim.pre_filter(self.queues[class].pods[0]) {
            return Some(fault);
        } else if self.has_its_first_node(class) {
            (
                UnschedulableReason::ClaimUnbound,
                "its claim will be provisioned once the first node with its CSI driver is up",
            )
        } else if self.context.groups.is_empty() {
            (UnschedulableReason::NoNodeGroup, "no node has room, and there is no node group")
        } else {
            return None;
        };
        Some(PreFilterFailure { code, message: message.into() })
    }

    fn answer(&mut self, class: ClassId, id: TemplateNodeId, node: NodeId) -> Answer {
        let pod = self.queues[class].pods[0];
        let checked = self.context.sim.check(pod, node);
        let template_node = &self.context.template_nodes[id];
        if let Err(misfit) = checked {
            let (code, mut message) = self.context.sim.describe(pod, node, misfit);
            let may_be_promised = matches!(
                code,
                UnschedulableReason::NoLocalVolume
                    | UnschedulableReason::CsiDriverMissing
                    | UnschedulableReason::StorageCapacity
                    | UnschedulableReason::InsufficientResources
                    | UnschedulableReason::NodeAffinity
                    | UnschedulableReason::Taint
            );
            for broken in
                self.context.groups[template_node.group].resolved.template_mismatches().filter(|_| may_be_promised)
            {
                message = format!("{message} ({broken})");
            }
            let is_wrong_zone = matches!(
                misfit,
                FilterFailure::NodeAffinity | FilterFailure::VolumeZone(_) | FilterFailure::ClassTopology(_)
            );
            return (u8::from(!is_wrong_zone), code, message);
        }
        let (code, message) = self.totals.refusal(self.context, template_node).unwrap_or_else(|| {
            if !self.market.classes[class].zone_bound.contains(&template_node.group) {
                return (
                    UnschedulableReason::TopologySpread,
                    "a new node would unseat as many spread pods as it helps".into(),
                );
            }
            let code = if self.context.sim.pod(pod).has_claims() {
                UnschedulableReason::VolumeZone
            } else {
                UnschedulableReason::NodeAffinity
            };
            (code, "the cloud picks the zone of this group's nodes, so they are tried one at a time".into())
        });
        (2, code, message)
    }

    pub fn warnings(&self) -> BTreeSet<Warning> {
        let sim = &self.context.sim;
        let mut warnings = BTreeSet::new();
        for purchase in self.upcoming.iter().chain(&self.bought) {
            let template_node = &self.context.template_nodes[purchase.template_node];
            let group = &self.context.groups[template_node.group];
            let name = &group.spec.name;
            if group.has_unknown_capacity() {
                warnings.insert(Warning::UnknownNodeSize { group: name.clone() });
            }
            for pod in sim.placed_on(purchase.node) {
                if let Some(driver) = sim.drivers_needed(pod).next().filter(|_| template_node.node_spec.csi.is_none()) {
                    warnings.insert(Warning::UnknownCsiDrivers { group: name.clone(), driver: driver.clone() });
                }
                if self.market.classes[self.class_of[&pod]].zone_bound.contains(&template_node.group) {
                    let zone = template_node.zone.as_deref().unwrap_or_default();
                    warnings.insert(Warning::SpeculativeZone { group: name.clone(), zone: zone.into() });
                } else if group.spans_zones()
                    && sim.pod(pod).shape.spread.iter().any(|it| it.topology_key != keys::HOSTNAME)
                {
                    warnings.insert(Warning::AssumedZoneSpread { group: name.clone() });
                }
            }
        }
        warnings
    }
}
