//! A tracker for tests, with a cluster and a clock that the test turns.

use super::{IncreaseRequest, MinSize, NodeGroupTracker, TrackerState};
use crate::ScaleUpSettings;
use crate::actuation::ActuationEvent;
use crate::messages::{CloudView, ClusterView};
use bellows_cloud::LaunchResult;
use bellows_model::*;
use std::sync::Arc;
use std::time::Duration;

pub(super) fn group(name: &str, target_size: u32, instances: &[&str]) -> NodeGroup {
    let instances = instances.iter().map(|id| Instance { id: (*id).into(), ..Instance::default() }).collect();
    NodeGroup { name: name.into(), max_size: 10, target_size, instances, ..NodeGroup::default() }
}

pub(super) struct Fixture {
    pub tracker: NodeGroupTracker,
    pub cluster: Store,
    pub now: Timestamp,
}

impl Fixture {
    pub fn resuming(stored: TrackerState, now: Timestamp) -> Self {
        let settings = ScaleUpSettings {
            disagreement_timeout: Duration::from_mins(3),
            max_nodes_per_scale_up: 100,
            max_provision_time: Duration::from_mins(15),
            initial_backoff: Duration::from_mins(5),
            max_backoff: Duration::from_mins(30),
            backoff_reset: Duration::from_hours(3),
        };
        Self { tracker: NodeGroupTracker::new(settings, Arc::default(), stored), cluster: Store::default(), now }
    }

    /// The group `web`, whose instances have all registered.
    pub fn with_nodes(nodes: &[&str]) -> Self {
        let mut fixture = Self::resuming(TrackerState::default(), Timestamp::UNIX_EPOCH);
        for node in nodes {
            fixture.register(node);
        }
        fixture.wait(3600).web(nodes.len() as u32, nodes);
        fixture
    }

    pub fn restart(&mut self) {
        let stored = serde_json::to_string(&self.tracker.to_stored(self.now)).unwrap();
        self.tracker = Self::resuming(serde_json::from_str(&stored).unwrap(), self.now).tracker;
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now = after(self.now, Duration::from_secs(seconds));
        self
    }

    pub fn register(&mut self, name: &str) {
        self.register_as(name, true);
    }

    pub fn remove_node(&mut self, name: &str) {
        self.cluster.remove(Kind::Node, &ObjectKey::global(name));
    }

    pub fn register_as(&mut self, name: &str, ready: bool) {
        let node =
            Node { name: name.into(), provider_id: name.into(), ready, created: Some(self.now), ..Node::default() };
        self.cluster.apply(Object::Node(node));
    }

    pub fn inventory(&mut self, inventory: impl Into<Inventory>) {
        let cluster =
            ClusterView { snapshot: self.cluster.snapshot().clone(), is_synced: true, ..ClusterView::default() };
        self.tracker.observe(inventory.into(), &cluster, self.now, self.now);
    }

    /// Takes an inventory of `web` alone, and returns the target size that a plan would go by.
    pub fn web(&mut self, target_size: u32, instances: &[&str]) -> u32 {
        self.inventory(vec![group("web", target_size, instances)]);
        self.view().groups.groups[0].target_size
    }

    pub fn view(&self) -> CloudView {
        self.tracker.view(self.now).unwrap()
    }

    pub fn reserve(&mut self, group: &str, zones: &[Option<&str>]) -> Option<IncreaseRequest> {
        let nodes = zones.iter().map(|zone| NewNode { zone: zone.map(Str::from), ..NewNode::default() }).collect();
        let scale_up = ScaleUp { node_group: group.into(), delta: zones.len() as u32, nodes, create: None };
        self.tracker.reserve(&scale_up, &Vec::from_iter(0..zones.len()), self.now)
    }

    pub fn launch(&mut self, result: LaunchResult) {
        let request = self.reserve("web", &[None]).unwrap();
        self.tracker.record_results(&request, vec![result], self.now);
    }

    pub fn delete(&mut self, instance: &str) {
        self.tracker.begin_deletion("web", &instance.into(), MinSize::Respect).unwrap();
        self.tracker.end_deletion("web", &instance.into(), true, self.now);
    }

    pub fn backed_off(&self) -> Vec<Str> {
        self.view().groups.backed_off.into_keys().collect()
    }

    /// How many launches have been reported as successes since the last call.
    pub fn reported_launches(&mut self) -> u32 {
        let events = self.tracker.take_events();
        events.iter().map(|event| if let ActuationEvent::ScaledUp { delta, .. } = event { *delta } else { 0 }).sum()
    }
}
