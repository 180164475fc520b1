//! A failed call about one group, detail or node costs only that, in both protocols.

use crate::*;
use bellows_cloud::{CloudError, CloudFailure, CloudProvider, LaunchResult, Unconditional};
use bellows_model::{CloudErrorKind, InstanceState, Inventory};

/// Every way in which one call can fail while the connection works, except a timeout.
fn server_errors() -> [Answer; 5] {
    [
        Answer::Status(Status::internal("broken")),
        Answer::Status(Status::unavailable("broken")),
        Answer::Status(Status::cancelled("broken")),
        Answer::Bytes(vec![0xff; 3]),
        Answer::Crash,
    ]
}

async fn external_server_with_two_groups() -> Server {
    let server = external::server(None).await;
    server.answer("NodeGroups", ["web", "bad"].map(|name| message(1, [text(1, name), int(3, 9)])).concat());
    server.answer_about("NodeGroupTargetSize", "bad", int(1, 1));
    server.answer_about("NodeGroupNodes", "bad", external::instance("x://b", RUNNING));
    server
}

async fn bridge_server_with_two_groups() -> Server {
    let server = bridge::server().await;
    server.answer("NodeGroups", ["web", "bad"].map(|name| message(1, [text(1, name)])).concat());
    server.answer_about("Nodes", "bad", message(2, [external::instance("x://b", RUNNING)]));
    server
}

fn group<'a>(inventory: &'a Inventory, name: &str) -> &'a NodeGroup {
    inventory.groups.iter().find(|group| group.name == name).unwrap()
}

fn is_usable(group: &NodeGroup) -> bool {
    group.read_failure.is_none() && group.no_growth.is_none() && group.no_removal.is_none()
}

async fn assert_only_the_bad_group_fails(
    server: &Server,
    client: &impl CloudProvider,
    method: &'static str,
    failure: Answer,
) {
    let nodes = [node("b", "x://b")];
    let before = client.inventory(&nodes).await.unwrap();
    let working = server.answer_about(method, "bad", failure);
    let_caches_expire().await;
    let during = client.inventory(&nodes).await.unwrap();

    assert_eq!(group(&during, "web"), group(&before, "web"), "{method}");
    let bad = group(&during, "bad");
    assert!(bad.read_failure.is_some() && bad.no_growth.is_some() && bad.no_removal.is_some(), "{method}");
    assert_eq!((bad.target_size, bad.max_size, &bad.instances), (1, 9, &group(&before, "bad").instances));

    server.answer_about(method, "bad", working);
    assert!(is_usable(group(&client.inventory(&nodes).await.unwrap(), "bad")), "{method}");
}

#[tokio::test]
async fn a_group_that_cannot_be_read_keeps_its_last_size_and_stops_no_other() {
    let server = external_server_with_two_groups().await;
    let client = external::client(&server, "", true);
    for method in ["NodeGroupTargetSize", "NodeGroupNodes"] {
        for failure in server_errors() {
            assert_only_the_bad_group_fails(&server, &client, method, failure).await;
        }
    }
    let client = external::client(&server, "grpc_timeout: 2s", true);
    assert_only_the_bad_group_fails(&server, &client, "NodeGroupNodes", Answer::Never).await;
}

#[tokio::test]
async fn a_bridge_group_that_cannot_be_read_stops_no_other_and_causes_no_second_connect() {
    let server = bridge_server_with_two_groups().await;
    let client = bridge::client(&server, None, true);
    for method in ["MinSize", "MaxSize", "TargetSize", "Nodes"] {
        for failure in server_errors() {
            assert_only_the_bad_group_fails(&server, &client, method, failure).await;
        }
    }
    assert_eq!(server.requests("Connect").len(), 1);
}

async fn assert_failures_only_warn(server: &Server, client: &impl CloudProvider, methods: &[&'static str]) {
    let mut before = client.inventory(&[]).await.unwrap();
    assert!(before.groups[0].price_per_hour.is_some() && is_usable(&before.groups[0]));
    before.terms.warnings.clear();
    for method in methods {
        for failure in server_errors() {
            let working = server.answer(method, failure);
            let_caches_expire().await;
            let mut during = client.inventory(&[]).await.unwrap();
            assert!(during.terms.warnings.iter().any(|warning| warning.contains(method)), "{method}");
            during.terms.warnings.clear();
            assert_eq!(during, before, "{method}");
            server.answer(method, working);
        }
    }
}

#[tokio::test]
async fn a_failed_refresh_template_option_price_or_limit_keeps_its_last_value() {
    let server = external::server(None).await;
    server.answer("NodeGroupTemplateNodeInfo", message(2, [message(1, [entry(11, "pool", "db")])]));
    server.answer("NodeGroupGetOptions", message(1, [int(7, 1)]));
    let methods = ["Refresh", "NodeGroupTemplateNodeInfo", "NodeGroupGetOptions", "PricingNodePrice"];
    assert_failures_only_warn(&server, &external::client(&server, "", true), &methods).await;

    let server = bridge::server().await;
    let methods = [
        "Refresh",
        "TemplateNodeInfo",
        "GetOptions",
        "Pricing",
        "NodePrice",
        "GetResourceLimiter",
        "GetAvailableMachineTypes",
    ];
    assert_failures_only_warn(&server, &bridge::client(&server, None, true), &methods).await;
}

#[tokio::test]
async fn a_failed_node_lookup_stops_only_a_group_whose_members_depend_on_it() {
    for failure in server_errors() {
        let server = external_server_with_two_groups().await;
        server.answer_about("NodeGroupNodes", "bad", external::instance("vsphere://", RUNNING));
        server.answer("NodeGroupForNode", failure);
        let client = external::client(&server, "", true);
        let nodes = [node("n", "x://1"), node("b", "vsphere://")];
        let inventory = client.inventory(&nodes).await.unwrap();
        assert!(is_usable(group(&inventory, "web")));
        assert!(group(&inventory, "bad").read_failure.as_ref().unwrap().contains("the group of node b is not known"));

        server.answer("NodeGroupForNode", message(1, [text(1, "bad")]));
        let inventory = client.inventory(&nodes).await.unwrap();
        assert!(is_usable(group(&inventory, "bad")));
        assert_eq!(group(&inventory, "bad").instances[0].node.as_deref(), Some("b"));
    }
}

#[tokio::test]
async fn an_instance_that_may_run_a_node_whose_lookup_failed_is_protected() {
    let server = external::server(None).await;
    server.answer("NodeGroupForNode", Status::internal("broken"));
    let client = external::client(&server, "", true);
    let nodes: Vec<_> = (0..10).map(|index| node(&format!("n{index}"), "")).collect();
    let web = client.inventory(&nodes).await.unwrap().groups.remove(0);
    assert!(is_usable(&web) && matches!(web.instances[0].state, InstanceState::Protected(_)));

    // Lookups that keep failing are retried a few at a time.
    client.inventory(&nodes).await.unwrap();
    assert_eq!(server.requests("NodeGroupForNode").len(), 10 + 3);
}

#[tokio::test]
async fn a_write_that_fails_in_the_server_has_an_unknown_outcome() {
    let server = external::server(None).await;
    let client = external::client(&server, "", true);
    client.inventory(&[node("n", "x://1")]).await.unwrap();
    for failure in server_errors() {
        server.answer("NodeGroupIncreaseSize", failure.clone());
        let results = client.increase_size("web", 2, &[]).await;
        assert_eq!(results.len(), 2);
        for result in results {
            assert!(matches!(result, LaunchResult::Failed(CloudFailure { error: CloudError::Unknown(_), .. })));
        }

        server.answer("NodeGroupDeleteNodes", failure);
        let failure = client.delete_instance("web", &"x://1".into(), &Unconditional).await.unwrap_err();
        assert!(matches!(failure.error, CloudError::Unknown(_)));
        let web = client.inventory(&[node("n", "x://1")]).await.unwrap().groups.remove(0);
        assert_eq!(web.instances[0].state, InstanceState::Alive);
    }
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_is_an_outage_and_no_fault_of_the_group() {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("address: unix:{}/socket", folder.path().display());
    let client = bellows_cloud_grpc::External::provider(&config, defaults(), true).unwrap();
    assert!(client.inventory(&[]).await.is_err());
    assert!(matches!(client.increase_size("web", 1, &[]).await[..], [LaunchResult::NotAttempted { .. }]));
}

#[tokio::test]
async fn status_codes_and_instance_errors_give_the_kind_of_failure() {
    let server = external::server(None).await;
    let client = external::client(&server, "", true);
    for (status, kind) in [
        (Status::resource_exhausted(""), CloudErrorKind::Quota),
        (Status::permission_denied(""), CloudErrorKind::Denied),
        (Status::unauthenticated(""), CloudErrorKind::Denied),
        (Status::unknown(""), CloudErrorKind::Other),
    ] {
        server.answer("NodeGroupIncreaseSize", status);
        let results = client.increase_size("web", 1, &[]).await;
        let [LaunchResult::Failed(failure)] = &results[..] else { panic!("{results:?}") };
        assert!(failure.kind == kind && matches!(failure.error, CloudError::Refused(_)), "{failure:?}");
    }

    for (class, code, kind) in [
        (1, "RESOURCE_POOL_EXHAUSTED", CloudErrorKind::InsufficientCapacity),
        (1, "QUOTA_EXCEEDED", CloudErrorKind::Quota),
        (99, "PERMISSIONS_ERROR", CloudErrorKind::Denied),
        (99, "OTHER", CloudErrorKind::Other),
    ] {
        let status = message(2, [int(1, CREATING), message(2, [text(1, code), int(3, class)])]);
        server.answer("NodeGroupNodes", message(1, [text(1, "x://1"), status]));
        assert_eq!(client.inventory(&[]).await.unwrap().groups[0].launch_failure_kind, Some(kind));
    }
}
