//! Prepares a pod for the filters, as kube-scheduler's PreFilter step does, and answers questions that need no node.

use crate::claims::{ClaimResolver, VolumeNeeds};
use crate::devices::{DeviceClaimKey, DeviceNeeds};
use crate::ids::{ConstraintsId, LabelGroupId};
use crate::profiles::AppliedProfile;
use crate::topology::{CounterId, TopologyRules};
use crate::{NodeId, PodId, PodOrigin, PreFilterFailure, Simulation};
use bellows_model::{FilterPlugin, ObjectKey, Pod, StorageClass, Str, Taint, UnschedulableReason, keys};
use std::sync::Arc;

#[derive(Debug)]
pub(crate) struct PreparedPod {
    pub pod: Arc<Pod>,
    pub label_group: LabelGroupId,
    pub rules: Arc<ShapeRules>,
    /// `Ok(None)` for a pod with no claim or disk.
    pub volumes: Result<Option<Arc<VolumeNeeds>>, PreFilterFailure>,
    /// `Ok(None)` for a pod that needs no device.
    pub devices: Result<Option<Arc<DeviceNeeds>>, PreFilterFailure>,
    /// Where it is placed.
    pub node: Option<NodeId>,
}

impl PreparedPod {
    /// Why its claims rule out every node, if they do.
    pub fn fault(&self) -> Option<&PreFilterFailure> {
        self.volumes.as_ref().err().or(self.devices.as_ref().err())
    }
}

/// What the pods of one shape in one namespace share.
#[derive(Debug)]
pub(crate) struct ShapeRules {
    pub constraints: ConstraintsId,
    pub topology: TopologyRules,
    pub avoids_cordoned_nodes: bool,
    pub checks_inline_disks: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ShapeKey {
    namespace: Str,
    /// Prepared pods are never dropped, so no other shape can come to have this address.
    shape_address: usize,
}

/// Equal for pods that fit the same nodes. Equal values are shared once decoded, so an address stands for a value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceKey {
    rules_address: usize,
    counted_by: Vec<CounterId>,
    excluded_by: Vec<CounterId>,
    claims: Vec<ClaimKey>,
    /// `None` if no node can take the pod.
    device_claims: Option<Vec<DeviceClaimKey>>,
}

/// What decides the nodes that a claim allows.
#[derive(Debug, PartialEq, Eq, Hash)]
enum ClaimKey {
    Bound {
        affinity_address: Option<usize>,
        labels_address: usize,
        driver: Option<Str>,
        in_tree: bool,
    },
    Unbound {
        spec_address: usize,
    },
    /// No other claim is equivalent to it.
    Unique(ObjectKey),
}

impl Simulation {
    /// Resolves the pod's claims and builds the counters that its rules need. The pod is not placed.
    pub fn prepare(&mut self, pod: &Arc<Pod>, origin: PodOrigin) -> PodId {
        self.expand_pods();
        let profile = self.profiles.apply(pod, origin, &self.snapshot);
        let pod = &match &profile {
            Some(applied) => Arc::new(Pod { shape: applied.shape.clone(), ..Pod::clone(pod) }),
            None => pod.clone(),
        };
        let resolver = ClaimResolver { snapshot: &self.snapshot, volumes: &self.volumes };
        let volumes = if pod.has_claims() || !pod.shape.inline_disks.is_empty() {
            resolver.needs(pod, origin).map(|mut needs| {
                if let Some(applied) = &profile {
                    applied.relax(&mut needs);
                }
                Some(Arc::new(needs))
            })
        } else {
            Ok(None)
        };
        let label_group = self.topology.label_group(pod);
        let rules = self.rules_of(pod, profile.as_ref());
        self.prepared.push(PreparedPod {
            pod: pod.clone(),
            label_group,
            rules,
            volumes,
            devices: Ok(None),
            node: None,
        });
        let id = PodId::at(self.prepared.len() - 1);
        self.prepare_devices(id, origin);
        id
    }

    fn rules_of(&mut self, pod: &Pod, profile: Option<&AppliedProfile>) -> Arc<ShapeRules> {
        let key = ShapeKey { namespace: pod.key.namespace.clone(), shape_address: Arc::as_ptr(&pod.shape) as usize };
        if let Some(rules) = self.shape_rules.get(&key) {
            return rules.clone();
        }
        let runs = |filter| profile.is_none_or(|applied| !applied.profile.disables(filter));
        // What a profile adds to a pod's affinity and tolerations plays no part in these other filters.
        let own = &profile.map_or(&pod.shape, |applied| &applied.original).node_rules;
        let avoids_cordoned_nodes = runs(FilterPlugin::NodeUnschedulable)
            && Taint::no_schedule(keys::UNSCHEDULABLE_TAINT).is_not_tolerated_by(&own.tolerations);
        let mut topology = self.topology.rules(pod, own);
        topology.ignores_others_anti_affinity = !runs(FilterPlugin::InterPodAffinity);
        let rules = Arc::new(ShapeRules {
            constraints: self.node_filter_cache.id_of(&pod.shape.node_rules, avoids_cordoned_nodes),
            topology,
            avoids_cordoned_nodes,
            checks_inline_disks: runs(FilterPlugin::VolumeRestrictions),
        });
        self.shape_rules.insert(key, rules.clone());
        rules
    }

    /// Why no node could take the pod as things stand, if that is so.
    pub fn pre_filter(&self, pod: PodId) -> Option<PreFilterFailure> {
        if let Some(failure) = self.prepared[pod.index()].fault() {
            return Some(failure.clone());
        }
        let claim = self.needs(pod)?.single_pod_claims.iter().find(|claim| self.is_claim_in_use(claim))?;
        let message = format!("claim {claim} is ReadWriteOncePod and another pod uses it");
        Some(PreFilterFailure { code: UnschedulableReason::ClaimInUse, message })
    }

    pub(crate) fn needs(&self, pod: PodId) -> Option<&VolumeNeeds> {
        self.prepared[pod.index()].volumes.as_ref().ok()?.as_deref()
    }

    /// The classes of the pod's claims that have no volume yet.
    pub fn waiting_classes(&self, pod: PodId) -> impl Iterator<Item = &Arc<StorageClass>> {
        self.needs(pod).into_iter().flat_map(|needs| &needs.unbound).map(|claim| &claim.class)
    }

    /// The CSI driver of each of the pod's volumes that takes an attach slot.
    pub fn drivers_needed(&self, pod: PodId) -> impl Iterator<Item = &Str> {
        let drivers = self.needs(pod).into_iter().flat_map(|needs| &needs.disks).map(|disk| &disk.driver);
        drivers.filter(|driver| self.is_csi_driver(driver))
    }

    /// Those, and the drivers of its inline CSI volumes.
    pub fn all_drivers_needed(&self, pod: PodId) -> impl Iterator<Item = &Str> {
        self.drivers_needed(pod).chain(&self.pod(pod).shape.inline_drivers)
    }

    /// Whether the order of placements can matter to the pod, or its place to other prepared pods.
    pub fn is_order_dependent(&self, pod: PodId) -> bool {
        let prepared = &self.prepared[pod.index()];
        prepared.pod.shape.has_topology_rules()
            || !self.topology.counted_by(prepared.label_group).is_empty()
            || self.waiting_classes(pod).next().is_some()
            || self.shares_device_claim(pod)
    }

    /// Whether the pod's anti-affinity selects pods like itself.
    pub fn has_self_anti_affinity(&self, pod: PodId) -> bool {
        let prepared = &self.prepared[pod.index()];
        let counted_by = self.topology.counted_by(prepared.label_group);
        prepared.rules.topology.anti_affinity().iter().any(|counter| counted_by.contains(counter))
    }

    /// The ids of the pod's required affinity terms, and the ids of all rules that select the pod.
    /// Pod A depends on pod B if an id in A's first list is in B's second.
    pub fn affinity_dependencies(&self, pod: PodId) -> (&[usize], &[usize]) {
        let prepared = &self.prepared[pod.index()];
        (prepared.rules.topology.affinity(), self.topology.counted_by(prepared.label_group))
    }

    /// Keys can be compared only if all of their pods were prepared first, since a later pod's rules can tell earlier
    /// pods apart. `is_shared` says which claims several pods use: such a claim takes no further attachment beside
    /// another of its users.
    pub fn equivalence_key(&self, pod: PodId, is_shared: impl Fn(&ObjectKey) -> bool) -> EquivalenceKey {
        let prepared = &self.prepared[pod.index()];
        let sorted = |counters: &[CounterId]| {
            let mut counters = counters.to_vec();
            counters.sort_unstable();
            counters
        };
        EquivalenceKey {
            rules_address: Arc::as_ptr(&prepared.rules) as usize,
            counted_by: sorted(self.topology.counted_by(prepared.label_group)),
            excluded_by: sorted(self.topology.excluded_by(prepared.label_group)),
            claims: self.needs(pod).map(|needs| claim_keys(needs, is_shared)).unwrap_or_default(),
            device_claims: prepared
                .devices
                .as_ref()
                .ok()
                .map(|needs| needs.iter().flat_map(|needs| needs.keys()).collect()),
        }
    }
}

fn claim_keys(needs: &VolumeNeeds, is_shared: impl Fn(&ObjectKey) -> bool) -> Vec<ClaimKey> {
    let mut keys = Vec::with_capacity(needs.bound.len() + needs.unbound.len());
    for claim in &needs.bound {
        let volume = &claim.volume;
        keys.push(if is_shared(&claim.key) {
            ClaimKey::Unique(claim.key.clone())
        } else {
            ClaimKey::Bound {
                affinity_address: volume.affinity.as_ref().map(|affinity| Arc::as_ptr(affinity) as usize),
                labels_address: volume.labels.identity(),
                driver: volume.disk.as_ref().map(|disk| disk.driver.clone()),
                in_tree: volume.in_tree.is_some(),
            }
        });
    }
    for claim in &needs.unbound {
        keys.push(if is_shared(&claim.key) || claim.reserved.is_some() || claim.selected_node.is_some() {
            ClaimKey::Unique(claim.key.clone())
        } else {
            ClaimKey::Unbound { spec_address: Arc::as_ptr(&claim.spec) as usize }
        });
    }
    keys
}
