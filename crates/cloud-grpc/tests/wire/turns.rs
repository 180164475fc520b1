//! The order in which deletions, scale-ups and inventories get to use a slow server.

use crate::*;
use async_trait::async_trait;
use bellows_cloud::{CloudError, CloudProvider, LaunchResult, Precondition};
use bellows_model::Str;
use tokio::sync::Notify;
use tokio::task::JoinSet;

const CHECK: &str = "precondition";
const DELETE: &str = "NodeGroupDeleteNodes";

/// Records itself among the server's calls, so that a test can see what came between it and the deletion.
struct RecordedCheck {
    script: Arc<Mutex<Script>>,
    result: Result<(), String>,
}

#[async_trait]
impl Precondition for RecordedCheck {
    async fn check(&self) -> Result<(), String> {
        self.script.lock().unwrap().calls.push(Call { path: CHECK.into(), request: Vec::new() });
        // A real check waits for the API server, and other callers run meanwhile.
        tokio::task::yield_now().await;
        self.result.clone()
    }
}

fn id(index: usize) -> Str {
    format!("x://{index}").into()
}

#[tokio::test]
async fn queued_deletions_wait_for_their_turn_and_starve_neither_scale_ups_nor_inventories() {
    let server = external::server(None).await;
    server.answer("NodeGroupTargetSize", int(1, 10));
    server.answer(
        "NodeGroupNodes",
        (0..10).flat_map(|index| external::instance(&id(index), RUNNING)).collect::<Vec<_>>(),
    );
    let client = Arc::new(external::client(&server, "grpc_timeout: 1h", true));
    client.inventory(&[]).await.unwrap();
    server.script.lock().unwrap().calls.clear();

    let release = Arc::new(Notify::new());
    server.answer(DELETE, Answer::EmptyAfter(release.clone()));
    let mut tasks = JoinSet::new();
    for index in 0..10 {
        let client = client.clone();
        let check = RecordedCheck { script: server.script.clone(), result: Ok(()) };
        tasks.spawn(async move { client.delete_instance("web", &id(index), &check).await.unwrap() });
    }
    while server.requests(DELETE).is_empty() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let reader = client.clone();
    tasks.spawn(async move { assert_eq!(reader.inventory(&[]).await.unwrap().groups.len(), 1) });
    tasks.spawn(async move {
        assert_eq!(client.increase_size("web", 1, &[]).await, [LaunchResult::Accepted { instance: None }]);
    });
    tokio::task::yield_now().await;

    // The first deletion takes minutes. The others neither give up nor check their nodes early.
    advance_clock(Duration::from_mins(5)).await;
    assert_eq!(server.methods_called(), [CHECK, DELETE]);
    server.answer(DELETE, Vec::new());
    release.notify_one();
    tasks.join_all().await;

    let methods = server.methods_called();
    for (position, method) in methods.iter().enumerate() {
        assert_eq!(method == CHECK, methods.get(position + 1).is_some_and(|next| next == DELETE), "{methods:?}");
    }
    let deletions_before =
        |wanted: &str| methods.iter().take_while(|method| *method != wanted).filter(|method| *method == DELETE).count();
    assert_eq!(server.requests(DELETE).len(), 10);
    assert_eq!(deletions_before("NodeGroupIncreaseSize"), 1, "{methods:?}");
    assert_eq!(deletions_before("NodeGroupTargetSize"), 3, "{methods:?}");
    assert_eq!(deletions_before("NodeGroupNodes"), 3, "{methods:?}");
}

async fn assert_a_failed_precondition_sends_nothing(server: &Server, client: impl CloudProvider) {
    let instance = client.inventory(&[]).await.unwrap().groups.remove(0).instances.remove(0).id;
    let check = RecordedCheck { script: server.script.clone(), result: Err("a pod was bound".into()) };
    let failure = client.delete_instance("web", &instance, &check).await.unwrap_err();
    assert_eq!(failure.error, CloudError::Refused("a pod was bound".into()));
    assert!(server.requests("DeleteNodes").is_empty());
}

#[tokio::test]
async fn a_failed_precondition_is_a_refusal_in_both_protocols() {
    let server = external::server(None).await;
    assert_a_failed_precondition_sends_nothing(&server, external::client(&server, "", true)).await;
    let server = bridge::server().await;
    assert_a_failed_precondition_sends_nothing(&server, bridge::client(&server, None, true)).await;
}

#[tokio::test]
async fn a_later_inventory_makes_two_calls_and_two_more_for_each_group() {
    let server = bridge::server().await;
    let client = bridge::client(&server, None, true);
    client.inventory(&[]).await.unwrap();
    server.script.lock().unwrap().calls.clear();
    client.inventory(&[]).await.unwrap();
    assert_eq!(server.methods_called(), ["Refresh", "NodeGroups", "TargetSize", "Nodes"]);
}
