//! The target size leaves out deleted instances, in whichever order a server updates its size and its instances.

use crate::*;
use bellows_cloud::CloudProvider;
use bellows_model::InstanceState::{self, Alive, Deleting};

/// Has the server report `target` and instances in `states`, and returns what the client makes of it.
async fn read(server: &Server, client: &impl CloudProvider, target: i64, states: &[i64]) -> (u32, Vec<InstanceState>) {
    let instances = states.iter().enumerate().map(|(index, state)| external::instance(&format!("x://{index}"), *state));
    server.answer("NodeGroupTargetSize", int(1, target));
    server.answer("NodeGroupNodes", instances.collect::<Vec<_>>().concat());
    let group = client.inventory(&[]).await.unwrap().groups.remove(0);
    (group.target_size, group.instances.into_iter().map(|instance| instance.state).collect())
}

/// A group of two running instances and `unfulfilled` requests, whose second instance has just been deleted.
async fn after_a_deletion(unfulfilled: u32) -> (Server, impl CloudProvider) {
    let server = external::server(None).await;
    let client = external::client(&server, "", true);
    read(&server, &client, 2 + i64::from(unfulfilled), &[RUNNING, RUNNING]).await;
    client.delete("web", &"x://1".into()).await.unwrap();
    (server, client)
}

#[tokio::test]
async fn every_order_of_updates_gives_the_same_target_size() {
    for unfulfilled in [0, 2] {
        let lowered = 1 + i64::from(unfulfilled);
        for (target, state) in [(lowered, DELETING), (lowered + 1, DELETING), (lowered, RUNNING)] {
            let (server, client) = after_a_deletion(unfulfilled).await;
            for _ in 0..2 {
                let size = read(&server, &client, target, &[RUNNING, state]).await;
                assert_eq!(size, (1 + unfulfilled, vec![Alive, Deleting]), "target {target}, state {state}");
            }
            assert_eq!(read(&server, &client, lowered, &[RUNNING]).await, (1 + unfulfilled, vec![Alive]));
        }
    }
}

#[tokio::test]
async fn a_deletion_of_which_the_server_shows_no_sign_is_not_reported() {
    for unfulfilled in [0, 2] {
        let (server, client) = after_a_deletion(unfulfilled).await;
        let size = read(&server, &client, 2 + i64::from(unfulfilled), &[RUNNING, RUNNING]).await;
        assert_eq!(size, (2 + unfulfilled, vec![Alive, Alive]));
    }
}

#[tokio::test]
async fn a_cancelled_request_is_not_taken_for_a_deletion() {
    let (server, client) = after_a_deletion(2).await;
    client.withdraw("web", 2).await.unwrap();
    assert_eq!(read(&server, &client, 2, &[RUNNING, RUNNING]).await, (2, vec![Alive, Alive]));
}

#[tokio::test]
async fn an_instance_that_goes_between_the_two_calls_of_a_read_leaves_no_unfulfilled_request() {
    let (server, client) = after_a_deletion(0).await;
    assert_eq!(read(&server, &client, 2, &[RUNNING]).await, (1, vec![Alive]));
    assert_eq!(read(&server, &client, 1, &[RUNNING]).await, (1, vec![Alive]));
}

#[tokio::test]
async fn an_increase_that_shows_late_is_not_taken_for_a_deleted_instance() {
    let (server, client) = after_a_deletion(0).await;
    client.grow("web", 1, &[]).await.unwrap();
    assert_eq!(read(&server, &client, 2, &[RUNNING, DELETING]).await.0, 2);
    assert_eq!(read(&server, &client, 2, &[RUNNING, DELETING, CREATING]).await.0, 2);

    let (server, client) = after_a_deletion(0).await;
    client.grow("web", 1, &[]).await.unwrap();
    assert_eq!(read(&server, &client, 1, &[RUNNING, DELETING]).await.0, 1);
    assert_eq!(read(&server, &client, 2, &[RUNNING, DELETING]).await.0, 2);
}
