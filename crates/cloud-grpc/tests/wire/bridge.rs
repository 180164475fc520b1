//! The encoding of the `--cloud-provider=grpc` protocol, its `Connect` call and its secret.

use crate::*;
use bellows_cloud::{CloudProvider, LaunchResult};
use bellows_cloud_grpc::{Bridge, BridgeSettings, GrpcProvider, Revision};
use bellows_model::{InstanceState, NodeGroupSpec, Origin};

const SECRET: &str = "hunter2";
const TOKEN: &str = "abcdef.0123456789abcdef";
const OLD_ID: &str = "hunter2://web/object?type=node&name=n";

pub async fn server() -> Server {
    let limits = [message(2, [text(1, "cpu"), int(2, 8)]), message(2, [text(1, "nodes"), int(2, 5)])];
    let answers = [
        ("Connect", int(2, 1)),
        ("Refresh", vec![]),
        ("NodeGroups", message(1, [text(1, "web")])),
        ("MinSize", vec![]),
        ("MaxSize", int(1, 9)),
        ("TargetSize", int(2, 1)),
        // An old server's number for a stopped instance.
        ("Nodes", message(2, [message(1, [text(1, OLD_ID), message(2, [int(1, 3)])])])),
        (
            "TemplateNodeInfo",
            message(2, [text(1, r#"{"metadata": {"labels": {"own": "label"}}, "spec": {}, "status": {}}"#)]),
        ),
        ("GetResourceLimiter", message(2, limits)),
        ("GetAvailableMachineTypes", message(2, [text(1, "small"), text(1, "large")])),
        ("Pricing", message(2, [text(1, SECRET)])),
        ("NodePrice", double(2, 0.5)),
    ];
    Server::start(
        None,
        answers.into_iter().chain(
            ["IncreaseSize", "DeleteNodes", "Exist", "NewNodeGroup", "Create", "Delete"].map(|method| (method, vec![])),
        ),
    )
    .await
}

pub fn client(server: &Server, revision: Option<Revision>, may_write: bool) -> GrpcProvider<Bridge> {
    client_with_default_settings(server, revision, may_write).with_group_creation(true)
}

fn client_with_default_settings(server: &Server, revision: Option<Revision>, may_write: bool) -> GrpcProvider<Bridge> {
    let join = serde_json::json!({"kubeAdmAddress": "10.0.0.1:6443", "kubeAdmToken": TOKEN, "kubeAdmCACert": "sha256:1", "kubeAdmExtraArguments": ["--a"]});
    let config = serde_json::json!({"address": server.address, "secret": SECRET, "timeout": 30, "config": join});
    let groups = vec!["1:3:true/web|tier=data;z=1".parse().unwrap()];
    let settings = BridgeSettings {
        groups,
        autoprovisions: true,
        revision,
        cores: 0..=16,
        memory: 1..=24 << 30,
        defaults: defaults(),
        acts: may_write,
    };
    Bridge::provider(&config.to_string(), settings).unwrap()
}

#[tokio::test]
async fn connect_takes_the_layout_of_the_servers_revision() {
    let bound = |field, key, value| message(field, [text(1, key), int(2, value)]);
    let start =
        [text(1, SECRET), message(2, [bound(1, "memory", 1), bound(2, "cpu", 16), bound(2, "memory", 24 << 30)])]
            .concat();
    let group = |field| {
        message(field, [text(1, "web"), int(2, 1), int(3, 3), int(5, 1), entry(6, "tier", "data"), entry(6, "z", "1")])
    };
    let a = [
        start.clone(),
        message(3, [text(1, "10.0.0.1:6443"), text(2, TOKEN), text(3, "sha256:1"), text(4, "--a")]),
        group(4),
        int(5, 1),
    ]
    .concat();
    let b = [start, group(3), int(4, 1)].concat();
    for (has_options, given, expected) in
        [(false, None, &a), (true, None, &b), (true, Some(Revision::A), &a), (false, Some(Revision::B), &b)]
    {
        let server = server().await;
        if has_options {
            server.answer("GetOptions", message(1, [text(1, "cloudProviderError"), text(2, "not found")]));
        }
        let client = client(&server, given, true);
        client.inventory(&[]).await.unwrap();
        client.inventory(&[]).await.unwrap();
        assert_eq!(server.requests("/grpccloudprovider.CloudProviderService/Connect"), std::slice::from_ref(expected));
    }
}

#[tokio::test]
async fn a_group_is_read_with_its_declared_labels_and_the_servers_limits() {
    let server = server().await;
    let client = client(&server, None, true);
    let inventory = client.inventory(&[node("n", OLD_ID)]).await.unwrap();
    let group = &inventory.groups[0];
    let info = &inventory.terms;
    assert_eq!((group.min_size, group.max_size, group.target_size, group.price_per_hour), (1, 3, 1, Some(0.5)));
    assert_eq!(group.template.labels, [("own", "label"), ("tier", "data"), ("z", "1")].into_iter().collect());
    assert_eq!(
        (&group.template.allocatable, &group.origin, &group.instances[0].state),
        (&None, &Origin::Declared, &InstanceState::Alive)
    );
    assert_eq!(
        (info.cores.clone(), info.max_nodes, info.machine_types[0].name.as_str()),
        (Some(0..=8), None, "large"),
        "the server's limit `nodes` is no limit on the cluster"
    );
    assert_eq!(info.warnings, ["the provider lowers the maximum of --cores-total to 8"]);
    assert!(!format!("{inventory:?}").contains(SECRET));

    client.grow("web", 2, &[]).await.unwrap();
    client.delete("web", &group.instances[0].id).await.unwrap();
    assert_eq!(
        server.requests("/grpccloudprovider.NodeGroupService/IncreaseSize"),
        [[text(1, SECRET), text(2, "web"), int(3, 2)].concat()]
    );
    let metadata = serde_json::json!({"name": "n", "labels": {"a": "b"}, "annotations": {"cluster.autoscaler.nodegroup/name": "web"}});
    let json = serde_json::json!({"metadata": metadata, "spec": {"providerID": OLD_ID}}).to_string();
    assert_eq!(server.requests("DeleteNodes"), [[text(1, SECRET), text(2, "web"), text(3, json)].concat()]);
}

#[tokio::test]
async fn only_an_empty_group_that_bellows_made_is_deleted() {
    let server = server().await;
    let client = client(&server, None, true);
    let spec = NodeGroupSpec { machine_type: "large".into(), labels: [("a", "b")].into_iter().collect() };
    let name = spec.group_name();
    client.create_group(&spec).await.unwrap();
    let fields = [
        text(1, SECRET),
        text(2, "large"),
        text(3, &*name),
        int(5, 1000),
        entry(6, "a", "b"),
        entry(7, "node.kubernetes.io/instance-type", "large"),
    ];
    assert_eq!((server.requests("NewNodeGroup"), server.requests("Create").len()), (vec![fields.concat()], 1));

    assert!(client.delete_group(&name).await.is_err());
    server.answer("TargetSize", vec![]);
    server.answer("Nodes", vec![]);
    assert!(client.delete_group("web").await.is_err());
    client.delete_group(&name).await.unwrap();
    assert_eq!(server.requests("/Delete"), [[text(1, SECRET), text(2, &*name)].concat()]);
}

#[tokio::test]
async fn no_error_holds_the_secret_or_the_token_and_a_wrong_secret_is_called_so() {
    let server = server().await;
    let client = client(&server, None, true);
    server.answer(
        "IncreaseSize",
        message(
            1,
            [text(1, "cloudProviderError"), text(2, format!("kubeadm join --token {TOKEN} as {SECRET} failed"))],
        ),
    );
    assert!(
        client
            .grow("web", 1, &[])
            .await
            .unwrap_err()
            .to_string()
            .ends_with("kubeadm join --token [secret] as [secret] failed")
    );

    server.answer("GetOptions", Status::unknown("secret doesn't match with target server"));
    assert!(client.inventory(&[]).await.unwrap_err().to_string().starts_with("the provider rejects the secret"));
    assert!(server.requests("Connect").is_empty());
}

#[tokio::test]
async fn a_dry_run_neither_connects_nor_refreshes_and_shows_the_groups_that_would_be_made() {
    let server = server().await;
    server.answer("NodeGroups", vec![]);
    let group = client(&server, None, false).inventory(&[]).await.unwrap().groups.remove(0);
    assert_eq!((group.name.as_str(), group.target_size, group.no_growth), ("web", 0, None));
    assert!(server.requests("Connect").is_empty() && server.requests("Refresh").is_empty());
}

#[tokio::test]
async fn no_further_group_is_proposed_unless_that_is_asked_for() {
    let server = server().await;
    let inventory = client_with_default_settings(&server, None, true).inventory(&[]).await.unwrap();
    assert_eq!((inventory.groups.len(), inventory.terms.machine_types.len()), (1, 0));
}

#[tokio::test]
async fn a_minimum_that_the_server_sets_is_named_since_it_keeps_the_last_node() {
    let server = server().await;
    let minimums = [message(1, [text(1, "cpu"), int(2, 2)]), message(1, [text(1, "memory"), int(2, 1 << 30)])];
    server.answer("GetResourceLimiter", message(2, minimums));
    assert_eq!(
        client(&server, None, true).inventory(&[]).await.unwrap().terms.warnings,
        [
            "the provider raises the minimum of --cores-total to 2",
            "the provider raises the minimum of --memory-total to 1024Mi"
        ]
    );
}

#[tokio::test]
async fn the_target_size_is_never_lowered() {
    let server = server().await;
    server.answer("TargetSize", int(2, 3));
    let client = client(&server, None, true);
    assert!(client.inventory(&[]).await.unwrap().groups[0].keeps_requests);
    assert!(client.withdraw("web", 2).await.is_err());
    assert!(server.requests("DecreaseTargetSize").is_empty());
}

#[tokio::test]
async fn no_increase_is_sent_while_the_server_still_runs_one_that_got_no_answer() {
    let running = external::instance("x://1", RUNNING);
    let unstarted = external::instance("vsphere://", 0);
    for during in [running.clone(), [running.clone(), unstarted].concat()] {
        let server = server().await;
        let client = client(&server, None, true);
        client.inventory(&[]).await.unwrap();
        server.answer("IncreaseSize", Status::deadline_exceeded(""));
        client.increase_size("web", 1, &[]).await;

        server.answer("IncreaseSize", vec![]);
        server.answer("TargetSize", int(2, 2));
        server.answer("Nodes", text(2, during));
        let group = client.inventory(&[]).await.unwrap().groups.remove(0);
        assert!(group.no_growth.is_some() && group.is_launching);
        assert!(matches!(client.increase_size("web", 1, &[]).await[..], [LaunchResult::NotAttempted { .. }]));
        assert_eq!(server.requests("IncreaseSize").len(), 1);

        server.answer("Nodes", message(2, [running.clone(), external::instance("x://2", RUNNING)]));
        assert_eq!(client.inventory(&[]).await.unwrap().groups[0].no_growth, None);
        assert_eq!(client.increase_size("web", 1, &[]).await, [LaunchResult::Accepted { instance: None }]);
    }
}

#[tokio::test]
async fn a_new_leader_sends_no_increase_while_the_server_still_runs_the_last_ones() {
    let server = server().await;
    let finished = server.answer("TargetSize", int(2, 3));
    let client = client(&server, None, true);
    assert!(client.inventory(&[]).await.unwrap().groups[0].no_growth.is_some());
    assert!(matches!(client.increase_size("web", 1, &[]).await[..], [LaunchResult::NotAttempted { .. }]));

    server.answer("TargetSize", finished);
    assert_eq!(client.inventory(&[]).await.unwrap().groups[0].no_growth, None);
}
