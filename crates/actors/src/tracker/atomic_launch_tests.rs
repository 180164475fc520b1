//! The launches of an all-or-nothing set, from the request until their nodes are ready or have been given back.

use super::fixture::{Fixture, group};
use crate::actuation::ActuationEvent;
use bellows_cloud::{CloudError, CloudFailure, LaunchResult};
use bellows_model::*;

const ACCEPTED: LaunchResult = LaunchResult::Accepted { instance: None };

fn refused(kind: CloudErrorKind) -> LaunchResult {
    LaunchResult::Failed(CloudFailure { kind, error: CloudError::Refused("no".into()) })
}

impl Fixture {
    fn launch_for_gang(&mut self, results: Vec<LaunchResult>) {
        let set = AtomicSetId::new("PodGroup", ObjectKey::new("ml", "train"));
        let nodes = vec![NewNode { atomic_sets: vec![set], ..NewNode::default() }; results.len()];
        let scale_up = ScaleUp { node_group: "web".into(), delta: nodes.len() as u32, nodes, create: None };
        let request = self.tracker.reserve(&scale_up, &Vec::from_iter(0..results.len()), self.now).unwrap();
        self.tracker.record_results(&request, results, self.now);
    }

    /// For each record: whether it has failed, and each member's node, or an empty name.
    fn records(&self) -> Vec<(bool, Vec<String>)> {
        let name = |member: &AtomicMember| member.node.clone().unwrap_or_default().into();
        let records = self.view().groups.atomic_launches.into_iter();
        records.map(|atomic| (atomic.failure.is_some(), atomic.members.iter().map(name).collect())).collect()
    }

    fn partial_scale_ups(&mut self) -> usize {
        self.tracker.take_events().iter().filter(|event| matches!(event, ActuationEvent::PartialScaleUp { .. })).count()
    }
}

fn record(has_failed: bool, nodes: &[&str]) -> (bool, Vec<String>) {
    (has_failed, nodes.iter().map(ToString::to_string).collect())
}

#[test]
fn a_set_is_followed_until_all_its_nodes_are_ready() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch_for_gang(vec![ACCEPTED; 2]);
    f.register("a");
    f.register_as("b", false);
    f.wait(1).web(2, &["a", "b"]);
    assert_eq!(f.records(), [record(false, &["a", "b"])]);
    f.register("b");
    f.wait(1).web(2, &["a", "b"]);
    assert_eq!((f.records(), f.partial_scale_ups()), (vec![], 0));
}

#[test]
fn a_new_leader_gives_back_what_the_last_one_launched() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch_for_gang(vec![ACCEPTED; 3]);
    f.register("a");
    f.wait(1).web(3, &["a", "b"]);
    f.restart();
    f.wait(1).inventory(vec![NodeGroup { launch_failure: Some("no capacity".into()), ..group("web", 3, &["a", "b"]) }]);
    assert_eq!((f.records(), f.partial_scale_ups(), f.backed_off().len()), (vec![record(true, &["a", ""])], 1, 1));

    f.restart();
    f.register("b");
    f.wait(1).web(2, &["a", "b"]);
    assert_eq!((f.records(), f.partial_scale_ups()), (vec![record(true, &["a", "b"])], 0));
    f.remove_node("a");
    f.cluster.apply(Object::Pod(Pod { key: ObjectKey::new("shop", "web"), node: Some("b".into()), ..Pod::default() }));
    f.wait(1).web(1, &["b"]);
    assert_eq!(f.records(), [], "one node has gone, and the other is in use");
}

#[test]
fn a_refusal_fails_the_set_and_throttling_does_not() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch_for_gang(vec![ACCEPTED, refused(CloudErrorKind::Throttled)]);
    f.wait(5).web(1, &[]);
    f.launch_for_gang(vec![ACCEPTED]);
    assert_eq!(f.records(), [record(false, &["", ""])]);

    f.launch_for_gang(vec![refused(CloudErrorKind::InsufficientCapacity), refused(CloudErrorKind::Throttled)]);
    f.wait(1).web(2, &[]);
    assert_eq!((f.records(), f.backed_off().len()), (vec![record(true, &["", ""])], 1));
}

#[test]
fn a_request_that_is_refused_whole_leaves_nothing_to_give_back() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch_for_gang(vec![refused(CloudErrorKind::Denied); 2]);
    assert_eq!((f.records(), f.partial_scale_ups()), (vec![], 0));
}

#[test]
fn a_node_that_never_starts_fails_the_set_and_nodes_that_stay_are_forgotten() {
    let mut f = Fixture::with_nodes(&[]);
    f.launch_for_gang(vec![ACCEPTED; 2]);
    f.register("a");
    f.register_as("b", false);
    f.wait(1).web(2, &["a", "b"]);
    f.tracker.fail_atomic_launches_of_node(&"b".into(), &"web".into(), "it did not start", f.now);
    f.wait(1799).web(2, &["a", "b"]);
    assert_eq!(f.records(), [record(true, &["a"])]);
    f.wait(1).web(2, &["a", "b"]);
    assert_eq!(f.records(), []);
}
