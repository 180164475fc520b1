//! The encoding of upstream's `externalgrpc` protocol.

use crate::*;
use bellows_cloud::{CloudError, CloudProvider};
use bellows_cloud_grpc::External;
use bellows_model::InstanceState;

const MINUTE: i64 = 60_000_000_000;

pub fn instance(id: &str, state: i64) -> Vec<u8> {
    message(1, [text(1, id), message(2, [int(1, state)])])
}

pub async fn server(tls: Option<ServerTlsConfig>) -> Server {
    let failed = message(
        1,
        [text(1, "x://3"), message(2, [int(1, 2), message(2, [text(1, "Stockout"), text(2, "none left"), int(3, 1)])])],
    );
    let answers = [
        ("Refresh", vec![]),
        ("NodeGroups", message(1, [text(1, "web"), int(2, 1), int(3, 9), text(4, "debug")])),
        ("NodeGroupTargetSize", int(1, 3)),
        ("NodeGroupNodes", [instance("x://1", 1), instance("x://2", 3), failed].concat()),
        ("NodeGroupIncreaseSize", vec![]),
        ("NodeGroupDecreaseTargetSize", vec![]),
        ("NodeGroupDeleteNodes", vec![]),
        ("PricingNodePrice", double(1, 0.25)),
    ];
    Server::start(tls, answers).await
}

pub fn client(server: &Server, more: &str, may_write: bool) -> impl CloudProvider + use<> {
    External::provider(&format!("address: {}\nunknown: key\n{more}", server.address), defaults(), may_write).unwrap()
}

#[tokio::test]
async fn either_revisions_answers_are_read_and_requests_suit_both() {
    let amounts = |field, cpu: &str| {
        [
            entry(field, "cpu", text(1, cpu)),
            entry(field, "memory", text(1, "16Gi")),
            entry(field, "pods", text(1, "58")),
        ]
        .concat()
    };
    let metadata =
        message(1, [text(1, "random-name"), entry(11, "kubernetes.io/hostname", "other"), entry(11, "pool", "db")]);
    let template = [
        metadata,
        message(2, [message(5, [text(1, "k"), text(2, "v"), text(3, "NoExecute")])]),
        message(3, [amounts(1, "4"), amounts(2, "3900m")]),
    ]
    .concat();
    for (template_field, unneeded) in [(1, message(3, [int(1, 3 * MINUTE)])), (2, message(8, [int(1, 180)]))] {
        let server = server(None).await;
        server.answer("NodeGroupTemplateNodeInfo", text(template_field, &template));
        // With the faulty echo of the GPU threshold and of the unneeded time.
        server.answer(
            "NodeGroupGetOptions",
            message(1, [double(1, 0.25), unneeded, message(4, [int(1, 10 * MINUTE)]), int(6, 1), int(7, 1)]),
        );
        let group = client(&server, "", true).inventory(&[node("n", "x://1")]).await.unwrap().groups.remove(0);

        assert_eq!((group.min_size, group.max_size, group.target_size, group.price_per_hour), (1, 9, 3, Some(0.25)));
        let states: Vec<_> = group.instances.into_iter().map(|instance| instance.state).collect();
        assert_eq!(
            states,
            [InstanceState::Alive, InstanceState::Deleting, InstanceState::Failed("Stockout: none left".into())]
        );
        assert_eq!((group.template.capacity.unwrap().cpu, group.template.allocatable.unwrap().cpu), (4000, 3900));
        assert_eq!(
            (group.template.labels, group.template.taints[0].to_string()),
            ([("pool", "db")].into_iter().collect(), "k=v:NoExecute".into())
        );
        assert_eq!(
            group.options,
            GroupOptions {
                unneeded_time: Some(Duration::from_mins(3)),
                ignore_daemon_utilization: Some(true),
                zero_or_max: true,
                ..Default::default()
            }
        );

        let old =
            [(3, 10), (4, 20), (5, 15)].map(|(field, minutes)| message(field, [int(1, minutes * MINUTE)])).concat();
        let new = [(8, 600), (9, 1200), (10, 900)].map(|(field, seconds)| message(field, [int(1, seconds)])).concat();
        assert_eq!(
            server.requests("NodeGroupGetOptions"),
            [[text(1, "web"), message(2, [double(1, 0.5), double(2, 0.25), old, new])].concat()]
        );
    }
}

#[tokio::test]
async fn mutations_put_the_delta_first_and_name_the_whole_node() {
    let server = server(None).await;
    let client = client(&server, "", true);
    client.inventory(&[node("n", "x://1")]).await.unwrap();
    client.grow("web", 2, &[]).await.unwrap();
    client.withdraw("web", 1).await.unwrap();
    client.delete("web", &"x://1".into()).await.unwrap();
    client.delete("web", &"x://3".into()).await.unwrap();

    let service = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
    assert_eq!(server.requests(&format!("{service}NodeGroupIncreaseSize")), [[int(1, 2), text(2, "web")].concat()]);
    assert_eq!(server.requests("NodeGroupDecreaseTargetSize"), [[int(1, -1), text(2, "web")].concat()]);
    let registered = message(
        1,
        [text(1, "x://1"), text(2, "n"), entry(3, "a", "b"), entry(4, "cluster.autoscaler.nodegroup/name", "web")],
    );
    let placeholder = message(
        1,
        [text(1, "x://3"), text(2, "x://3"), entry(4, "k8s.io/cluster-autoscaler/fake-node-reason", "unregistered")],
    );
    assert_eq!(
        server.requests("NodeGroupDeleteNodes"),
        [registered, placeholder].map(|node| [node, text(2, "web")].concat())
    );
    assert!(server.requests("Cleanup").is_empty());
}

#[tokio::test]
async fn unusable_ids_cause_one_lookup_for_each_node_and_are_never_used_to_delete() {
    let server = server(None).await;
    server.answer("NodeGroupNodes", [instance("vsphere://", 1), instance("vsphere://", 1), instance("", 2)].concat());
    server.answer("NodeGroupForNode", message(1, [text(1, "web")]));
    let client = client(&server, "", true);
    let nodes = [node("a", "vsphere://"), node("b", "vsphere://")];
    client.inventory(&nodes).await.unwrap();
    let instances = client.inventory(&nodes).await.unwrap().groups.remove(0).instances;
    assert_eq!(instances.iter().map(|instance| instance.node.as_deref().unwrap()).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(server.requests("NodeGroupForNode").len(), 2);

    assert!(client.delete("web", &"vsphere://".into()).await.is_err());
    client.delete("web", &instances[1].id).await.unwrap();
    let [deletion] = &server.requests("NodeGroupDeleteNodes")[..] else { panic!() };
    assert!(contains(deletion, &text(2, "b")) && !contains(deletion, b"vsphere"));
}

#[tokio::test]
async fn each_failure_says_what_may_be_concluded() {
    let server = server(None).await;
    let client = client(&server, "grpc_timeout: 2s", true);
    server.answer("NodeGroupIncreaseSize", Answer::Never);
    assert!(
        matches!(client.grow("web", 1, &[]).await, Err(CloudError::Unknown(cause)) if cause.contains("no answer within 2s"))
    );
    server.answer("NodeGroupIncreaseSize", Status::invalid_argument("too many"));
    assert!(matches!(client.grow("web", 1, &[]).await, Err(CloudError::Refused(cause)) if cause.ends_with("too many")));
    assert_eq!(server.requests("NodeGroupIncreaseSize").len(), 2);

    server.answer("NodeGroupTargetSize", Status::unknown("broken"));
    assert!(client.inventory(&[]).await.unwrap().groups[0].no_removal.is_some());
    let absent = External::provider("address: unix:/nonexistent/socket", defaults(), true).unwrap();
    assert!(matches!(absent.grow("web", 1, &[]).await, Err(CloudError::Refused(_))));
}

#[tokio::test]
async fn a_dry_run_does_not_even_refresh() {
    let server = server(None).await;
    let client = client(&server, "", false);
    assert_eq!(client.inventory(&[]).await.unwrap().groups.len(), 1);
    assert!(client.grow("web", 1, &[]).await.is_err());
    assert!(server.requests("Refresh").is_empty() && server.requests("IncreaseSize").is_empty());
}
