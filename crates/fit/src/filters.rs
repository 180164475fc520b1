//! The questions that planners ask of a prepared pod.

use crate::claims::VolumeNeeds;
use crate::topology::{CounterId, TopologyRules};
use crate::{FilterFailure, NodeId, PodId, PreFilterFailure, Simulation};
use bellows_model::{ObjectKey, Pod, StorageClass, Str, UnschedulableReason};
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct ShapeRules {
    node_rules: usize,
    topology: TopologyRules,
}

/// The remembered result of the filters that read only a node's labels and taints.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Admits,
    Cordoned,
    Tainted,
    NotSelected,
}

/// Equal for pods that fit the same nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceKey {
    rules: usize,
    counted_by: Vec<CounterId>,
    repelled_by: Vec<CounterId>,
    claims: Vec<ClaimSignature>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum ClaimSignature {
    Bound { affinity: Option<usize>, labels: usize, driver: Option<Str>, in_tree: bool },
    Waiting { spec: usize },
    Particular(ObjectKey),
}

impl Simulation {
    pub(crate) fn rules_of(&mut self, pod: &Pod) -> Arc<ShapeRules> {
        // Candidates are never dropped, so the shape's address stays its own.
        let identity = (pod.key.namespace.clone(), Arc::as_ptr(&pod.shape) as usize);
        if let Some(rules) = self.shape_rules.get(&identity) {
            return rules.clone();
        }
        let node_rules = *self.node_rule_ids.entry(pod.shape.node_rules.clone()).or_insert_with(|| {
            self.verdicts.push(Vec::new());
            self.verdicts.len() - 1
        });
        let rules = Arc::new(ShapeRules { node_rules, topology: self.topology.rules(pod) });
        self.shape_rules.insert(identity, rules.clone());
        rules
    }

    /// Runs every filter.
    pub fn check(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.run_node_filters(pod, node)?;
        self.run_topology_filters(pod, node)
    }

    /// Runs affinity and spread.
    pub fn run_topology_filters(&self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        let candidate = &self.candidates[pod.index()];
        self.topology.check(&candidate.pod.shape, &candidate.rules.topology, candidate.cohort, node)
    }

    /// Runs the filters that do not depend on the pods of other nodes. Placing more pods never
    /// turns one of their refusals into a fit.
    pub fn run_node_filters(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.check_node_rules(pod, node)?;
        let candidate = &self.candidates[pod.index()];
        let shape = &candidate.pod.shape;
        let neighbours = || self.pods_on(node).map(|pod| &pod.shape);
        for (index, port) in shape.host_ports.iter().enumerate() {
            if neighbours().flat_map(|other| &other.host_ports).any(|other| other.clashes_with(port)) {
                return Err(FilterFailure::HostPort(index));
            }
        }
        if !self.free(node).covers(&shape.requests) {
            return Err(FilterFailure::Resources);
        }
        for (index, disk) in shape.inline_disks.iter().enumerate() {
            if neighbours().flat_map(|other| &other.inline_disks).any(|other| other.clashes_with(disk)) {
                return Err(FilterFailure::InlineDisk(index));
            }
        }
        match &candidate.volumes {
            Ok(None) => Ok(()),
            Ok(Some(needs)) => self.check_volumes(&needs.clone(), node),
            Err(_) => Err(FilterFailure::Fault),
        }
    }

    /// False only if the node would refuse the pod whatever became of the other nodes and their pods.
    #[inline]
    pub fn might_take(&mut self, pod: PodId, node: NodeId) -> bool {
        self.check_node_rules(pod, node).is_ok() && {
            let candidate = &self.candidates[pod.index()];
            self.free(node).covers(&candidate.pod.shape.requests)
                && !self.topology.is_kept_off(&candidate.rules.topology, candidate.cohort, node)
        }
    }

    /// Runs the filters that read only the node's name, labels and taints.
    pub fn check_node_rules(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.checks += 1;
        let (candidate, slot) = (&self.candidates[pod.index()], &self.slots[node.index()]);
        if slot.retired {
            return Err(FilterFailure::Retired);
        }
        let verdicts = &mut self.verdicts[candidate.rules.node_rules];
        if verdicts.len() <= slot.profile.index() {
            verdicts.resize(slot.profile.index() + 1, None);
        }
        let verdict = verdicts[slot.profile.index()].get_or_insert_with(|| {
            let (rules, node) = (&candidate.pod.shape.node_rules, &slot.host.node);
            if rules.is_cordoned_off(node) {
                Verdict::Cordoned
            } else if rules.untolerated(node).is_some() {
                Verdict::Tainted
            } else if rules.selects(node) {
                Verdict::Admits
            } else {
                Verdict::NotSelected
            }
        });
        match verdict {
            Verdict::Admits => Ok(()),
            Verdict::Cordoned => Err(FilterFailure::Cordoned),
            Verdict::Tainted => Err(FilterFailure::Taint),
            Verdict::NotSelected => Err(FilterFailure::NodeAffinity),
        }
    }

    /// Why no node could take the pod as things stand, if that is so.
    pub fn pre_filter(&self, pod: PodId) -> Option<PreFilterFailure> {
        if let Err(fault) = &self.candidates[pod.index()].volumes {
            return Some(fault.clone());
        }
        let claim = self.needs(pod)?.single_pod_claims.iter().find(|claim| self.is_claim_in_use(claim))?;
        let message = format!("claim {claim} is ReadWriteOncePod and another pod uses it");
        Some(PreFilterFailure { code: UnschedulableReason::ClaimInUse, message })
    }

    fn needs(&self, pod: PodId) -> Option<&VolumeNeeds> {
        self.candidates[pod.index()].volumes.as_ref().ok()?.as_deref()
    }

    /// The classes of the pod's claims that have no volume yet.
    pub fn waiting_classes(&self, pod: PodId) -> impl Iterator<Item = &Arc<StorageClass>> {
        self.needs(pod).into_iter().flat_map(|needs| &needs.waiting).map(|claim| &claim.class)
    }

    /// The CSI drivers that the pod's volumes need.
    pub fn drivers_needed(&self, pod: PodId) -> impl Iterator<Item = &Str> {
        let drivers = self.needs(pod).into_iter().flat_map(|needs| &needs.disks).map(|disk| &disk.driver);
        drivers.filter(|driver| self.is_csi_driver(driver))
    }

    /// Whether the order of placements can matter to the pod, or its place to other prepared pods.
    pub fn is_order_dependent(&self, pod: PodId) -> bool {
        let candidate = &self.candidates[pod.index()];
        candidate.pod.shape.has_topology_rules()
            || !self.topology.links(candidate.cohort).0.is_empty()
            || self.waiting_classes(pod).next().is_some()
    }

    /// Whether the pod's anti-affinity selects pods like itself.
    pub fn has_self_anti_affinity(&self, pod: PodId) -> bool {
        let candidate = &self.candidates[pod.index()];
        let (counted_by, _) = self.topology.links(candidate.cohort);
        candidate.rules.topology.anti_affinity().iter().any(|counter| counted_by.contains(counter))
    }

    /// Tokens for the pod's required affinities, and for the rules of any kind that it counts toward.
    /// A pod depends on every pod that offers a token it wants.
    pub fn affinity_dependencies(&self, pod: PodId) -> (&[usize], &[usize]) {
        let candidate = &self.candidates[pod.index()];
        (candidate.rules.topology.affinity(), self.topology.links(candidate.cohort).0)
    }

    /// Comparable only between pods that were all prepared first. `is_shared` tells which claims
    /// several pods use, since such a claim takes no further slot beside another of its users.
    pub fn equivalence_key(&self, pod: PodId, is_shared: impl Fn(&ObjectKey) -> bool) -> EquivalenceKey {
        let candidate = &self.candidates[pod.index()];
        let mut claims = Vec::new();
        if let Some(needs) = self.needs(pod) {
            claims.extend(needs.bound.iter().map(|claim| match &claim.volume {
                _ if is_shared(&claim.key) => ClaimSignature::Particular(claim.key.clone()),
                volume => ClaimSignature::Bound {
                    affinity: volume.affinity.as_ref().map(|affinity| Arc::as_ptr(affinity) as usize),
                    labels: volume.labels.identity(),
                    driver: volume.disk.as_ref().map(|disk| disk.driver.clone()),
                    in_tree: volume.in_tree.is_some(),
                },
            }));
            claims.extend(needs.waiting.iter().map(|claim| {
                if is_shared(&claim.key) || claim.reserved.is_some() || claim.selected_node.is_some() {
                    ClaimSignature::Particular(claim.key.clone())
                } else {
                    ClaimSignature::Waiting { spec: Arc::as_ptr(&claim.spec) as usize }
                }
            }));
        }
        let sorted = |counters: &[CounterId]| {
            let mut counters = counters.to_vec();
            counters.sort_unstable();
            counters
        };
        let (counted_by, repelled_by) = self.topology.links(candidate.cohort);
        let rules = Arc::as_ptr(&candidate.rules) as usize;
        EquivalenceKey { rules, counted_by: sorted(counted_by), repelled_by: sorted(repelled_by), claims }
    }
}
