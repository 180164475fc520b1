//! A node is removed only if the server confirms that it is in the group that lists its instance.

use crate::*;
use bellows_cloud::CloudProvider;
use bellows_model::InstanceState::{self, Alive, Protected};

const LOOKUP: &str = "NodeGroupForNode";

async fn state_of(client: &impl CloudProvider, node: &Arc<Node>) -> InstanceState {
    client.inventory(std::slice::from_ref(node)).await.unwrap().groups.remove(0).instances.remove(0).state
}

#[tokio::test]
async fn a_listed_node_is_kept_until_the_server_confirms_its_group() {
    for (answer, cause) in [
        (Answer::from(vec![]), "in no group"),
        (message(1, []).into(), "in no group"),
        (Status::unknown("not mine").into(), "in no group"),
        (message(1, [text(1, "db")]).into(), "says that it is in db"),
        (Status::internal("broken").into(), "broken"),
    ] {
        let server = external::server(None).await;
        let client = external::client(&server, "", true);
        let node = node("n", "x://1");
        server.answer(LOOKUP, answer);
        let state = state_of(&client, &node).await;
        assert!(matches!(&state, Protected(why) if why.contains(cause)), "{state:?}");

        server.answer(LOOKUP, message(1, [text(1, "web")]));
        advance_clock(Duration::from_secs(20)).await;
        assert_eq!(state_of(&client, &node).await, Alive);
    }
}

#[tokio::test]
async fn a_confirmation_lasts_until_the_node_changes_or_ten_minutes_have_passed() {
    let server = external::server(None).await;
    let client = external::client(&server, "", true);
    let node = node("n", "x://1");
    server.answer(LOOKUP, message(1, [text(1, "web")]));
    server.answer_about(LOOKUP, "example.com/pinned", vec![]);
    assert_eq!([state_of(&client, &node).await, state_of(&client, &node).await], [Alive, Alive]);
    assert_eq!(server.requests(LOOKUP).len(), 1);

    let annotations = [("example.com/pinned", "true")].into_iter().collect();
    let pinned = Arc::new(Node { annotations, ..Node::clone(&node) });
    assert!(matches!(state_of(&client, &pinned).await, Protected(_)));
    assert_eq!(state_of(&client, &node).await, Alive);

    server.answer(LOOKUP, vec![]);
    advance_clock(Duration::from_mins(10)).await;
    assert!(matches!(state_of(&client, &node).await, Protected(_)));
}

#[tokio::test]
async fn a_node_that_reuses_a_name_does_not_inherit_its_confirmation() {
    let server = external::server(None).await;
    let client = external::client(&server, "", true);
    let node = node("n", "x://1");
    server.answer(LOOKUP, message(1, [text(1, "web")]));
    assert_eq!(state_of(&client, &node).await, Alive);
    server.answer(LOOKUP, Status::internal("broken"));
    let successor = Arc::new(Node { uid: "another".into(), ..Node::clone(&node) });
    assert!(matches!(state_of(&client, &successor).await, Protected(_)));
}

#[tokio::test]
async fn while_lookups_fail_a_confirmation_covers_only_the_unchanged_node_and_only_for_twenty_minutes() {
    let server = external::server(None).await;
    let client = external::client(&server, "", true);
    let node = node("n", "x://1");
    server.answer(LOOKUP, message(1, [text(1, "web")]));
    assert_eq!(state_of(&client, &node).await, Alive);
    server.answer(LOOKUP, Status::internal("broken"));

    let annotations = [("example.com/pinned", "true")].into_iter().collect();
    assert!(matches!(state_of(&client, &Arc::new(Node { annotations, ..Node::clone(&node) })).await, Protected(_)));
    advance_clock(Duration::from_mins(10)).await;
    assert_eq!(state_of(&client, &node).await, Alive);
    advance_clock(Duration::from_mins(10)).await;
    assert!(matches!(state_of(&client, &node).await, Protected(why) if why.contains("broken")));
}

#[tokio::test]
async fn a_server_without_the_method_is_taken_at_its_instance_ids() {
    let server = external::server(None).await;
    assert_eq!(state_of(&external::client(&server, "", true), &node("n", "x://1")).await, Alive);
}

#[tokio::test]
async fn slow_confirmations_are_spread_over_inventories_except_in_a_dry_run() {
    for (may_write, expected) in [(true, 1), (false, 2)] {
        let server = external::server(None).await;
        server.answer("NodeGroupNodes", ["x://1", "x://2"].map(|id| external::instance(id, RUNNING)).concat());
        server.answer(LOOKUP, Answer::Never);
        let client = external::client(&server, "grpc_timeout: 2s", may_write);
        client.inventory(&[node("a", "x://1"), node("b", "x://2")]).await.unwrap();
        assert_eq!(server.requests(LOOKUP).len(), expected);
    }
}

#[tokio::test]
async fn a_slow_server_that_answers_confirms_several_nodes_in_one_inventory() {
    let ids = ["x://1", "x://2", "x://3", "x://4", "x://5", "x://6"];
    let server = external::server(None).await;
    server.answer("NodeGroupNodes", ids.map(|id| external::instance(id, RUNNING)).concat());
    server.answer(LOOKUP, Answer::Late(Duration::from_millis(500), message(1, [text(1, "web")])));
    let client = external::client(&server, "", true);
    client.inventory(&ids.map(|id| node(&id[4..], id))).await.unwrap();
    assert_eq!(server.requests(LOOKUP).len(), 5);
}
