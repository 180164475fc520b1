//! Goes through a recording's frames, cuts them into periods, and passes each change to what follows its kind.

use super::budgets::BudgetReader;
use super::claims::ClaimReader;
use super::incidents::IncidentFinder;
use super::nodes::NodeReader;
use super::pods::PodReader;
use super::{Event, History, Period};
use crate::ledger::Span;
use bellows_model::text::digest;
use bellows_model::{
    Inventory, Kind, NodeAccess, NodeGroup, Object, ObjectChange, ObjectKey, Origin, PodRole, ProviderInfo,
    ResourceSlice, Snapshot, Store, Str, Timestamp, elapsed,
};
use bellows_recording::{Entry, Groups};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// Over a shorter gap, such as a restart, the cluster is taken to have stood still. Over a longer one the replay would
/// go on saving money on workloads that it knows nothing of, so it starts again.
const LONGEST_GAP: Duration = Duration::from_mins(5);
/// A recorder that keeps going writes a frame well within this time.
const SHORTEST_GAP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Reading {
    history: History,
    /// The recorded cluster as of the latest frame.
    store: Store,
    inventory: Inventory,
    /// `None` while frames repeat a time that has been read.
    open: Option<OpenPeriod>,
    /// The latest time of any frame.
    reached: Timestamp,
}

struct OpenPeriod {
    period: Period,
    /// As of the latest [`Event::Groups`].
    definitions: Inventory,
    pods: PodReader,
    nodes: NodeReader,
    budgets: BudgetReader,
    claims: ClaimReader,
    incidents: IncidentFinder,
}

impl Reading {
    pub fn add(&mut self, entry: Entry) {
        let Entry { at, source, mut changes, groups } = entry;
        let is_full = source.is_some();
        if let Some(source) = source {
            changes = self.changes_to_reach(changes);
            if self.history.sources.last() != Some(&source) {
                self.history.sources.push(source);
            }
        }
        let have_groups_changed = groups.is_some();
        if let Some(groups) = groups {
            self.note_groups(groups);
        }
        // A clock may be set back a little. Otherwise an earlier time is that of a second copy, joined to the first.
        let is_repeated =
            at < self.reached && (is_full || self.open.is_none() || elapsed(at, self.reached) > LONGEST_GAP);
        let gap = elapsed(self.reached, at);
        let is_continued = !is_repeated && gap <= LONGEST_GAP;
        if is_continued && is_full && gap > SHORTEST_GAP {
            self.history.bridged += gap;
        }
        self.reached = self.reached.max(at);
        self.history.has_overlap |= is_repeated;
        match self.open.take() {
            Some(mut open) if is_continued => {
                open.period.span.to = self.reached;
                self.continue_period(&mut open, changes, have_groups_changed);
                self.open = Some(open);
            }
            ended => {
                self.close_period(ended);
                for change in changes {
                    change.apply_to(&mut self.store);
                }
                if !is_repeated {
                    self.open = Some(self.open_period(at));
                }
            }
        }
    }

    pub fn finish(mut self) -> History {
        let last = self.open.take();
        self.close_period(last);
        self.history
    }

    /// What has to change for the cluster to have these objects and no others.
    fn changes_to_reach(&self, objects: Vec<ObjectChange>) -> Vec<ObjectChange> {
        let mut complete = Store::default();
        for object in objects {
            object.apply_to(&mut complete);
        }
        complete.snapshot().changes_since(self.store.snapshot())
    }

    fn note_groups(&mut self, mut groups: Groups) {
        for group in &groups.inventory.groups {
            let earlier_price = self.history.groups.get(&group.name).and_then(|earlier| earlier.price_per_hour);
            let price_per_hour = group.price_per_hour.or(earlier_price);
            self.history.groups.insert(group.name.clone(), NodeGroup { price_per_hour, ..definition_of(group) });
            if let Some(learned) = groups.learned.remove(&group.name)
                && learned.has_seen_a_node()
            {
                self.history.learned.insert((group.name.clone(), digest(&group.template)), learned);
            }
        }
        self.inventory = groups.inventory;
    }

    fn open_period(&mut self, at: Timestamp) -> OpenPeriod {
        let snapshot = self.store.snapshot();
        let mut pods = PodReader::default();
        let first_demands = pods.start(at, snapshot, &mut self.history);
        let mut budgets = BudgetReader::default();
        for budget in snapshot.budgets.values() {
            budgets.note(at, budget);
        }
        let mut claims = ClaimReader::default();
        for claim in snapshot.claims.values() {
            claims.note(at, claim, &mut self.history);
        }
        OpenPeriod {
            period: Period {
                span: Span { from: at, to: at },
                snapshot: snapshot.clone(),
                inventory: self.inventory.clone(),
                first_demands,
                events: Vec::new(),
            },
            definitions: definitions_of(&self.inventory),
            pods,
            nodes: NodeReader::start(at, snapshot, &self.inventory, &mut self.history),
            budgets,
            claims,
            incidents: IncidentFinder::start(snapshot),
        }
    }

    fn continue_period(&mut self, open: &mut OpenPeriod, changes: Vec<ObjectChange>, have_groups_changed: bool) {
        let at = open.period.span.to;
        let events = &mut open.period.events;
        let history = &mut self.history;
        let has_node_changed = open.nodes.note(at, &changes, self.store.snapshot(), events, history);
        open.incidents.note(at, &changes, open.nodes.just_removed(), self.store.snapshot(), history);
        let mut pod_changes = Vec::new();
        for change in changes {
            match &change {
                ObjectChange::Applied(object) => match &**object {
                    Object::Pod(pod) if pod.shape.role == PodRole::Workload => pod_changes.push(change.clone()),
                    Object::Budget(budget) => open.budgets.note(at, budget),
                    // A replay does not simulate attaching and detaching.
                    Object::VolumeAttachment(_) => {}
                    // A replay makes its pods' own claims.
                    Object::ResourceClaim(claim) if claim.owner_pod.is_some() => {}
                    Object::Claim(claim) => {
                        open.claims.note(at, claim, history);
                        events.push((at, Event::Object(change.clone())));
                    }
                    _ => events.push((at, Event::Object(change.clone()))),
                },
                ObjectChange::Removed(Kind::Pod, key) if open.pods.follows(key) => pod_changes.push(change.clone()),
                ObjectChange::Removed(Kind::VolumeAttachment, _) => {}
                // A replay's pods may start later than the recorded ones, and would get no node without their group.
                ObjectChange::Removed(kind, key) if is_pod_group(self.store.snapshot(), *kind, key) => {}
                // A pod that starts later in a replay still needs them. An empty name says that the kind has become available.
                ObjectChange::Removed(Kind::ResourceClaim | Kind::ResourceClaimTemplate, key)
                    if !key.name.is_empty() => {}
                ObjectChange::Removed(Kind::PersistentVolumeClaim, key) => {
                    open.claims.end_wait(at, key, history);
                    events.push((at, Event::Object(change.clone())));
                }
                ObjectChange::Removed(..) => events.push((at, Event::Object(change.clone()))),
            }
            change.apply_to(&mut self.store);
        }
        let snapshot = self.store.snapshot();
        let history = &mut self.history;
        open.pods.note(at, &pod_changes, &open.nodes, snapshot, history);
        open.incidents.check_waits(at, &open.pods, snapshot, history);
        if have_groups_changed || has_node_changed {
            open.nodes.join(at, snapshot, &self.inventory, history);
        }
        if have_groups_changed {
            let definitions = definitions_of(&self.inventory);
            if definitions != open.definitions {
                events.push((at, Event::Groups(Arc::new(definitions.clone()))));
                open.definitions = definitions;
            }
        }
    }

    fn close_period(&mut self, open: Option<OpenPeriod>) {
        let Some(OpenPeriod { mut period, pods, nodes, budgets, claims, .. }) = open else { return };
        claims.finish(period.span.to, &mut self.history);
        let grouped_nodes = nodes.finish(period.span.to, &mut self.history);
        period.events.retain(|(_, event)| !is_about_one_of(&grouped_nodes, event));
        let pod_events = pods.finish(period.span.to, &mut self.history);
        period.events.extend(pod_events);
        period.events.extend(budgets.finish());
        period.events.sort_by_key(|(at, _)| *at);
        self.history.periods.push(period);
    }
}

fn is_pod_group(snapshot: &Snapshot, kind: Kind, key: &ObjectKey) -> bool {
    snapshot.pod_groups.get(&kind).is_some_and(|groups| groups.contains_key(key))
}

/// The groups' nodes are the autoscaler's doing, so a replay has its own.
fn is_about_one_of(nodes: &BTreeSet<Str>, event: &Event) -> bool {
    let node = match event {
        Event::Object(ObjectChange::Applied(object)) => match &**object {
            Object::Node(node) => Some(&node.name),
            Object::CsiNode(csi_node) => Some(&csi_node.name),
            Object::Pod(pod) => pod.node.as_ref(),
            Object::ResourceSlice(ResourceSlice { nodes: NodeAccess::Named(node), .. }) => Some(node),
            _ => None,
        },
        Event::Object(ObjectChange::Removed(Kind::Node | Kind::CSINode, key)) => Some(&key.name),
        _ => None,
    };
    node.is_some_and(|node| nodes.contains(node))
}

pub(crate) fn definitions_of(inventory: &Inventory) -> Inventory {
    Inventory {
        groups: inventory.groups.iter().map(definition_of).collect(),
        terms: ProviderInfo { machine_types: Vec::new(), warnings: Vec::new(), ..inventory.terms.clone() },
    }
}

/// The group without what an autoscaler's requests and the cloud's answers made of it.
fn definition_of(group: &NodeGroup) -> NodeGroup {
    NodeGroup {
        target_size: 0,
        lingering: 0,
        instances: Vec::new(),
        closed_zones: Default::default(),
        launch_failure: None,
        launch_failure_kind: None,
        read_failure: None,
        is_launching: false,
        origin: Origin::Declared,
        drifted: Default::default(),
        notices: Vec::new(),
        interrupted_zones: Default::default(),
        ..group.clone()
    }
}
