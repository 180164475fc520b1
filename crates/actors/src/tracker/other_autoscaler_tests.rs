//! A shadow's tracker, while another autoscaler changes the group.

use super::fixture::{Fixture, group};
use crate::actuation::ActuationEvent;
use bellows_model::{Inventory, Node, Object, Str, Taint, elapsed, keys};
use std::time::Duration;

/// The group `web` with the nodes `a` and `b`.
fn shadow() -> Fixture {
    let mut fixture = Fixture::with_nodes(&["a", "b"]);
    fixture.tracker.has_other_autoscaler = true;
    fixture.web(2, &["a", "b"]);
    fixture
}

fn set_tainted(fixture: &mut Fixture, name: &str, is_tainted: bool) {
    let taints = if is_tainted { vec![Taint::no_schedule(keys::DELETION_TAINT)] } else { Vec::new() };
    let node = Node { taints, ..Node::clone(&fixture.cluster.snapshot().nodes[name]) };
    fixture.cluster.apply(Object::Node(node));
}

fn vanished(fixture: &mut Fixture) -> Vec<Str> {
    let mut nodes = Vec::new();
    for event in fixture.tracker.take_events() {
        if let ActuationEvent::InstanceVanished { node, .. } = event {
            nodes.push(node);
        }
    }
    nodes
}

#[test]
fn a_tainted_node_does_not_vanish_even_if_the_target_size_falls_later() {
    let mut fixture = shadow();
    set_tainted(&mut fixture, "b", true);
    fixture.wait(10).web(2, &["a", "b"]);
    fixture.remove_node("b");
    fixture.wait(10).web(2, &["a"]);
    assert_eq!(fixture.wait(10).web(1, &["a"]), 1);
    assert!(vanished(&mut fixture).is_empty());
    assert_eq!(fixture.view().groups.launches, []);
}

#[test]
fn an_instance_that_ends_as_the_target_size_falls_does_not_vanish() {
    let mut fixture = shadow();
    fixture.remove_node("b");
    assert_eq!(fixture.wait(10).web(1, &["a"]), 1);
    assert!(vanished(&mut fixture).is_empty());
}

#[test]
fn an_instance_that_nobody_removed_still_vanishes() {
    let mut fixture = shadow();
    for is_tainted in [true, false] {
        set_tainted(&mut fixture, "a", is_tainted);
        fixture.wait(10).web(2, &["a", "b"]);
    }
    set_tainted(&mut fixture, "b", true);
    fixture.wait(10).web(1, &[]);
    assert_eq!(vanished(&mut fixture), ["a"]);
}

#[test]
fn an_instance_that_outlives_its_tainted_node_is_no_upcoming_node() {
    let mut fixture = shadow();
    set_tainted(&mut fixture, "b", true);
    fixture.wait(10).web(2, &["a", "b"]);
    fixture.remove_node("b");
    for _ in 0..3 {
        assert_eq!(fixture.wait(100).web(2, &["a", "b"]), 1);
        assert_eq!(fixture.view().groups.launches, []);
    }
    fixture.wait(10).web(1, &["a"]);
    assert!(vanished(&mut fixture).is_empty());
}

#[test]
fn a_scale_up_is_dated_halfway_between_two_inventories_less_the_providers_delay() {
    let age_of_scale_up = |fixture: &Fixture| elapsed(fixture.view().last_scale_up["web"], fixture.now).as_secs();
    let mut fixture = shadow();
    fixture.wait(10).web(2, &["a", "b"]);
    assert!(fixture.view().last_scale_up.is_empty());
    fixture.wait(8).web(3, &["a", "b"]);
    assert_eq!(age_of_scale_up(&fixture), 4);

    let mut inventory = Inventory::from(vec![group("web", 4, &["a", "b"])]);
    inventory.terms.target_size_delays.insert("web".into(), Duration::from_secs(20));
    fixture.wait(2).inventory(inventory);
    assert_eq!(age_of_scale_up(&fixture), 21);
}
