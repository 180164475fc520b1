//! The simulated cluster and the changes that can be made to it and undone.

use crate::claims::{PodOrigin, PreFilterFailure, Resolver, VolumeNeeds};
use crate::filters::ShapeRules;
use crate::matching::{Match, Taken};
use crate::topology::{Change, CohortId, Topology, step};
use crate::volume_filters::Attached;
use crate::{FilterFailure, VolumeIndex};
use bellows_model::{
    AccessMode, ClassCapacity, CsiNode, DiskId, Node, NodeConstraints, NodePods, ObjectKey, PersistentVolume, Pod,
    Resources, Snapshot, Str,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

macro_rules! index_type {
    ($(#[$doc:meta] $name:ident)*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            pub(crate) fn at(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

index_type! {
    /// A node of the simulation. Ids count up from zero, and a rollback frees those added since.
    NodeId
    /// A pod that has been made ready for placing.
    PodId
    /// Shared by nodes that no selector or toleration can tell apart, so that those are tested once.
    NodeClassId
}

/// A node as the filters see it.
#[derive(Clone, Debug, Default)]
pub struct NodeSpec {
    pub node: Arc<Node>,
    /// `None` where its drivers are unknown: then any volume is assumed to attach.
    pub csi: Option<Arc<CsiNode>>,
    /// Local volumes that it has yet to publish.
    pub future_volumes: Arc<[PersistentVolume]>,
    pub future_capacity: Arc<[ClassCapacity]>,
}

#[derive(Debug)]
pub(crate) struct Slot {
    pub host: NodeSpec,
    pub profile: NodeClassId,
    pub retired: bool,
    pub residents: Vec<Resident>,
    /// Pods whose room is counted, and that are not residents yet.
    pub unlisted: Option<Arc<NodePods>>,
    /// Worked out when first needed, and dropped when the residents change.
    pub attached: Option<Attached>,
}

#[derive(Clone, Debug)]
pub(crate) struct Resident {
    pub pod: Arc<Pod>,
    cohort: CohortId,
    /// Set where the simulation placed it.
    pub booking: Option<PodId>,
    matches: Box<[(ObjectKey, Match)]>,
}

#[derive(Debug)]
pub(crate) struct Candidate {
    pub pod: Arc<Pod>,
    pub cohort: CohortId,
    pub rules: Arc<ShapeRules>,
    pub volumes: Result<Option<Arc<VolumeNeeds>>, PreFilterFailure>,
    node: Option<NodeId>,
}

#[derive(Debug)]
enum Undo {
    Arrived(NodeId),
    Left(NodeId, usize, Resident),
    Added,
    Replaced(NodeId, Arc<Node>, NodeClassId, bool),
}

#[derive(Clone, Copy, Debug)]
pub struct Checkpoint(usize);

#[derive(Debug)]
pub struct Simulation {
    pub(crate) snapshot: Snapshot,
    pub(crate) volumes: Arc<VolumeIndex>,
    pub(crate) slots: Vec<Slot>,
    /// Apart from the slots, since a search for room reads little else.
    free: Vec<Resources>,
    profiles: usize,
    pub(crate) candidates: Vec<Candidate>,
    pub(crate) topology: Topology,
    pub(crate) shape_rules: FxHashMap<(Str, usize), Arc<ShapeRules>>,
    pub(crate) node_rule_ids: FxHashMap<NodeConstraints, usize>,
    /// By node rules, then by profile.
    pub(crate) verdicts: Vec<Vec<Option<crate::filters::Verdict>>>,
    pub(crate) known_drivers: FxHashSet<Str>,
    pub(crate) attachments: FxHashMap<Str, Vec<DiskId>>,
    single_pod_claims: FxHashSet<ObjectKey>,
    single_pod_users: FxHashMap<ObjectKey, u32>,
    /// What placed pods' waiting claims got, and how many of those pods share it.
    pub(crate) matches: FxHashMap<ObjectKey, (Match, u32)>,
    pub(crate) taken: FxHashSet<Taken>,
    pub(crate) checks: u64,
    has_unlisted: bool,
    journal: Vec<Undo>,
}

impl Simulation {
    /// A simulation with no nodes yet. `drivers` names CSI drivers beyond those that the snapshot shows.
    pub fn new(snapshot: Snapshot, volumes: Arc<VolumeIndex>, drivers: impl IntoIterator<Item = Str>) -> Self {
        let running = snapshot.csi_nodes.values().flat_map(|csi| &csi.drivers).map(|driver| &driver.name);
        let used = snapshot.volumes.values().filter_map(|volume| volume.disk.as_ref()).map(|disk| &disk.driver);
        let mut known_drivers: FxHashSet<Str> = drivers.into_iter().collect();
        known_drivers.extend(running.chain(used).chain(snapshot.csi_drivers.keys()).cloned());

        let mut attachments: FxHashMap<Str, Vec<DiskId>> = FxHashMap::default();
        for attachment in snapshot.attachments.values() {
            let volume = attachment.volume.as_ref().and_then(|name| snapshot.volumes.get(name));
            if let Some(disk) = volume.filter(|volume| volume.in_tree.is_none()).and_then(|it| it.disk.as_ref()) {
                let disk = DiskId { driver: attachment.attacher.clone(), handle: disk.handle.clone() };
                attachments.entry(attachment.node.clone()).or_default().push(disk);
            }
        }
        let claims = snapshot.claims.values();
        let single_pod = claims.filter(|claim| claim.spec.access_modes.contains(&AccessMode::ReadWriteOncePod));
        Self {
            single_pod_claims: single_pod.map(|claim| claim.key.clone()).collect(),
            topology: Topology::new(snapshot.namespaces.clone()),
            snapshot,
            volumes,
            known_drivers,
            attachments,
            slots: Vec::new(),
            free: Vec::new(),
            profiles: 0,
            candidates: Vec::new(),
            shape_rules: FxHashMap::default(),
            node_rule_ids: FxHashMap::default(),
            verdicts: Vec::new(),
            single_pod_users: FxHashMap::default(),
            matches: FxHashMap::default(),
            taken: FxHashSet::default(),
            checks: 0,
            has_unlisted: false,
            journal: Vec::new(),
        }
    }

    pub fn node_spec(&self, node: NodeId) -> &NodeSpec {
        &self.slots[node.index()].host
    }

    pub fn node(&self, node: NodeId) -> &Arc<Node> {
        &self.node_spec(node).node
    }

    pub fn node_count(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn free(&self, node: NodeId) -> &Resources {
        &self.free[node.index()]
    }

    pub fn pod(&self, pod: PodId) -> &Arc<Pod> {
        &self.candidates[pod.index()].pod
    }

    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.candidates[pod.index()].node
    }

    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
        let slot = &self.slots[node.index()];
        slot.unlisted.iter().flat_map(|pods| pods.iter()).chain(slot.residents.iter().map(|resident| &resident.pod))
    }

    /// The pods that the simulation placed on a node, in order.
    pub fn placed_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.slots[node.index()].residents.iter().filter_map(|resident| resident.booking)
    }

    /// How many times a pod has been tried on a node: a measure of work that needs no clock.
    pub fn work(&self) -> u64 {
        self.checks
    }

    /// Rises whenever a spread constraint gains a domain, which can unseat pods that were placed before.
    pub fn domain_generation(&self) -> u64 {
        self.topology.domain_generation()
    }

    pub(crate) fn is_claim_in_use(&self, claim: &ObjectKey) -> bool {
        self.single_pod_users.contains_key(claim)
    }

    pub fn new_node_class(&mut self) -> NodeClassId {
        self.profiles += 1;
        NodeClassId::at(self.profiles - 1)
    }

    /// Adds a node with the pods that it already has.
    pub fn add_node(&mut self, host: NodeSpec, profile: NodeClassId, pods: &[Arc<Pod>]) -> NodeId {
        let id = NodeId::at(self.slots.len());
        self.topology.set_node(id, Some(&host.node));
        self.free.push(host.node.allocatable.clone());
        self.slots.push(Slot { host, profile, retired: false, residents: Vec::new(), unlisted: None, attached: None });
        self.move_in(id, pods);
        self.journal.push(Undo::Added);
        id
    }

    /// Adds a node with the pods that the snapshot has on it. They are not read one by one until some pod
    /// is prepared, which in a round with nothing to place is never.
    pub fn add_real_node(&mut self, host: NodeSpec, profile: NodeClassId) -> NodeId {
        let tenants = self.snapshot.bound_pods.get(&host.node.name).cloned();
        let id = self.add_node(host, profile, &[]);
        tenants.iter().for_each(|it| self.free[id.index()].subtract(&it.summary().requests));
        (self.slots[id.index()].unlisted, self.has_unlisted) = (tenants, true);
        id
    }

    fn list_residents(&mut self) {
        for index in 0..if std::mem::take(&mut self.has_unlisted) { self.slots.len() } else { 0 } {
            let Some(tenants) = self.slots[index].unlisted.take() else { continue };
            self.free[index].add(&tenants.summary().requests);
            self.move_in(NodeId::at(index), &tenants);
        }
    }

    fn move_in(&mut self, node: NodeId, pods: &[Arc<Pod>]) {
        self.slots[node.index()].residents.reserve_exact(pods.len());
        for pod in pods {
            let cohort = self.topology.cohort(pod);
            self.push_resident(node, Resident { pod: pod.clone(), cohort, booking: None, matches: Box::default() });
        }
    }

    /// Changes a node's labels or taints. Its pods stay.
    pub fn replace_node(&mut self, id: NodeId, node: Node) {
        let profile = self.new_node_class();
        let undo = self.swap_node(id, Arc::new(node), profile, false);
        self.journal.push(undo);
    }

    /// Takes a node out of the cluster: it makes no domain, and its pods count for nothing.
    pub fn remove_node(&mut self, id: NodeId) {
        let undo = self.swap_node(id, self.node(id).clone(), self.slots[id.index()].profile, true);
        self.journal.push(undo);
    }

    pub fn prepare(&mut self, pod: &Arc<Pod>, arrival: PodOrigin) -> PodId {
        self.list_residents();
        let resolver = Resolver { snapshot: &self.snapshot, volumes: &self.volumes };
        let volumes = if pod.has_claims() || !pod.shape.inline_disks.is_empty() {
            resolver.needs(pod, arrival).map(|needs| Some(Arc::new(needs)))
        } else {
            Ok(None)
        };
        let (cohort, rules) = (self.topology.cohort(pod), self.rules_of(pod));
        self.candidates.push(Candidate { pod: pod.clone(), cohort, rules, volumes, node: None });
        PodId::at(self.candidates.len() - 1)
    }

    /// Places a pod if it fits.
    pub fn try_place(&mut self, pod: PodId, node: NodeId) -> Result<(), FilterFailure> {
        self.check(pod, node)?;
        self.place(pod, node);
        Ok(())
    }

    /// Places a pod whether or not it fits, as when the scheduler has already chosen the node.
    pub fn place(&mut self, pod: PodId, node: NodeId) {
        let candidate = &self.candidates[pod.index()];
        let matches = match &candidate.volumes {
            Ok(Some(needs)) => self.match_claims(&needs.waiting, node).unwrap_or_default(),
            _ => Vec::new(),
        };
        let resident = Resident {
            pod: candidate.pod.clone(),
            cohort: candidate.cohort,
            booking: Some(pod),
            matches: matches.into(),
        };
        self.push_resident(node, resident);
        self.journal.push(Undo::Arrived(node));
    }

    /// Takes back a placement.
    pub fn unplace(&mut self, pod: PodId) {
        if let Some(node) = self.node_of(pod) {
            self.remove_where(node, |resident| resident.booking == Some(pod));
        }
    }

    /// Takes a pod that the node came with off it.
    pub fn evict(&mut self, node: NodeId, pod: &Arc<Pod>) {
        self.list_residents();
        self.remove_where(node, |resident| resident.booking.is_none() && Arc::ptr_eq(&resident.pod, pod));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.journal.len())
    }

    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        while self.journal.len() > checkpoint.0 {
            match self.journal.pop() {
                Some(Undo::Arrived(node)) => self.pop_resident(node),
                Some(Undo::Left(node, position, resident)) => {
                    self.account(node, &resident, true);
                    self.slots[node.index()].residents.insert(position, resident);
                }
                Some(Undo::Replaced(id, node, profile, retired)) => drop(self.swap_node(id, node, profile, retired)),
                Some(Undo::Added) | None => self.pop_node(),
            }
        }
    }

    fn pop_node(&mut self) {
        let id = NodeId::at(self.slots.len() - 1);
        while !self.slots[id.index()].residents.is_empty() {
            self.pop_resident(id);
        }
        self.topology.set_node(id, None);
        self.slots.pop();
        self.free.pop();
    }

    fn swap_node(&mut self, id: NodeId, node: Arc<Node>, profile: NodeClassId, retired: bool) -> Undo {
        let slot = &mut self.slots[id.index()];
        for resident in slot.residents.iter().rev() {
            self.topology.record(resident.cohort, &resident.pod.shape, resident.change(id, false));
        }
        self.topology.set_node(id, Some(&node).filter(|_| !retired));
        for resident in &slot.residents {
            self.topology.record(resident.cohort, &resident.pod.shape, resident.change(id, true));
        }
        use std::mem::replace;
        Undo::Replaced(
            id,
            replace(&mut slot.host.node, node),
            replace(&mut slot.profile, profile),
            replace(&mut slot.retired, retired),
        )
    }

    fn push_resident(&mut self, node: NodeId, resident: Resident) {
        self.account(node, &resident, true);
        self.slots[node.index()].residents.push(resident);
    }

    fn pop_resident(&mut self, node: NodeId) {
        if let Some(resident) = self.slots[node.index()].residents.pop() {
            self.account(node, &resident, false);
        }
    }

    fn remove_where(&mut self, node: NodeId, is_it: impl Fn(&Resident) -> bool) {
        let residents = &mut self.slots[node.index()].residents;
        if let Some(position) = residents.iter().rposition(is_it) {
            let resident = residents.remove(position);
            self.account(node, &resident, false);
            self.journal.push(Undo::Left(node, position, resident));
        }
    }

    /// Takes up, or gives back, everything that a pod holds.
    fn account(&mut self, node: NodeId, resident: &Resident, arrives: bool) {
        let (pod, free) = (&resident.pod, &mut self.free[node.index()]);
        if arrives {
            free.subtract(&pod.shape.requests)
        } else {
            free.add(&pod.shape.requests)
        }
        self.topology.record(resident.cohort, &pod.shape, resident.change(node, arrives));
        if let Some(booking) = resident.booking {
            self.candidates[booking.index()].node = arrives.then_some(node);
        }
        if pod.has_claims() || !pod.shape.inline_disks.is_empty() {
            self.slots[node.index()].attached = None;
        }
        if !self.single_pod_claims.is_empty() {
            for (claim, _) in pod.claim_keys().filter(|(claim, _)| self.single_pod_claims.contains(claim)) {
                step(&mut self.single_pod_users, claim, arrives);
            }
        }
        for (claim, found) in &resident.matches {
            let (_, users) = self.matches.entry(claim.clone()).or_insert((found.clone(), 0));
            *users = if arrives { *users + 1 } else { users.saturating_sub(1) };
            if *users > 0 {
                self.taken.extend(found.taken());
            } else {
                self.matches.remove(claim);
                found.taken().map(|taken| self.taken.remove(&taken));
            }
        }
    }
}

impl Resident {
    fn change(&self, node: NodeId, arrives: bool) -> Change {
        // What the simulation places is a successor, even of a terminating pod.
        Change { node, arrives, terminating: self.booking.is_none() && self.pod.deletion.is_some() }
    }
}
