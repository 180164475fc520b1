//! Nodes that the cloud takes away, with a warning or without.

use crate::aws::{EBS, add_group, instances, priced_group, simulate_account, simulate_kubelets, start};
use crate::fixtures::{fake_event, granted_evictions, nodes_of, until_event, until_gone, until_running_off};
use crate::{REMOVED, SCALING_UP};
use anyhow::Result;
use bellows_e2e::manifests::{DRIVER, drivers};
use bellows_e2e::{Endpoints, Scenario, eventually, has_taint, throughout, while_repeating};
use bellows_testbed::Moto;
use bellows_testbed::fake_aws::FakeAws;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const ZONE: &str = "us-east-1b";
const QUEUE: &str = "notices";
const SPOT_WARNING: &str = "EC2 Spot Instance Interruption Warning";
const STATE_CHANGE: &str = "EC2 Instance State-change Notification";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Creates the queue and its rules from the template that users get.
fn create_queue(moto: &Moto) -> Result<()> {
    let parameters = [
        ("StackName", "bellows"),
        ("TemplateBody", include_str!("../../../deploy/aws/interruption-queue.yaml")),
        ("Parameters.member.1.ParameterKey", "QueueName"),
        ("Parameters.member.1.ParameterValue", QUEUE),
    ];
    moto.query("cloudformation", "CreateStack", &parameters)?;
    Ok(())
}

fn call_queue(moto: &Moto, action: &str, mut body: Value) -> Result<Value> {
    body["QueueUrl"] = format!("{}/123456789012/{QUEUE}", moto.url).into();
    Ok(serde_json::from_str(&moto.json("sqs", &format!("AmazonSQS.{action}"), &body.to_string())?)?)
}

/// Publishes an event of EC2, which reaches the queue only if one of the template's rules matches it.
fn publish(moto: &Moto, detail_type: &str, detail: Value, time: Timestamp) -> Result<()> {
    let entry =
        json!({"Source": "aws.ec2", "DetailType": detail_type, "Detail": detail.to_string(), "Time": time.as_second()});
    moto.json("events", "AWSEvents.PutEvents", &json!({"Entries": [entry]}).to_string())?;
    Ok(())
}

async fn until_queue_is_empty(moto: &Moto) -> Result<()> {
    eventually("every message has been deleted", async || {
        let answer = call_queue(moto, "GetQueueAttributes", json!({"AttributeNames": ["All"]}))?;
        let counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
        Ok(counts.iter().all(|count| answer["Attributes"][count] == "0"))
    })
    .await
}

fn send_messages_that_call_for_nothing(moto: &Moto, instance: &str) -> Result<()> {
    let now = Timestamp::now();
    for body in ["not JSON", "[]", r#"{"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning"}"#]
    {
        call_queue(moto, "SendMessage", json!({"MessageBody": body}))?;
    }
    publish(moto, SPOT_WARNING, json!({"instance-id": "i-0123456789abcdef0"}), now)?;
    publish(moto, SPOT_WARNING, json!({"instance-id": instance}), now - SignedDuration::from_hours(1))?;
    // The instance is running again by the time that this arrives.
    publish(moto, STATE_CHANGE, json!({"instance-id": instance, "state": "stopping"}), now)
}

#[tokio::test]
async fn a_spot_warning_through_sqs_buys_and_drains_at_once_and_no_other_message_costs_a_node() -> Result<()> {
    Scenario::run(async |s| {
        let moto = Moto::start()?;
        create_queue(&moto)?;
        add_group(s, &moto, "spot", ZONE, "1", &[])?;
        let old = instances(&moto, "spot")?;
        let simulate = async || simulate_kubelets(s, "spot", &instances(&moto, "spot")?, ZONE, EBS).await;
        let config = s.new_file("config.json", json!({"removalBudgets": [{"maxNodes": 0}]}))?;
        while_repeating(simulate, async {
            s.create(s.deployment("web", 2, "800m")).await?;
            s.until_running("web", 2).await?;
            // No periodic round comes within the test, so only the message itself can lead to the launch.
            let (queue, config) = (format!("--interruption-queue={QUEUE}"), format!("--config={}", config.display()));
            let bellows = start(s, &moto.url, &[&queue, &config, "--scan-interval=10m"])?;
            send_messages_that_call_for_nothing(&moto, &old[0])?;
            until_queue_is_empty(&moto).await?;
            throughout(3, "nothing is launched or evicted", async || {
                Ok(instances(&moto, "spot")? == old && granted_evictions(s).is_empty())
            })
            .await?;
            assert_eq!(bellows.logged("ignoring a malformed message").len(), 3);

            let (warned, sent) = (Instant::now(), Timestamp::now());
            let warn = || publish(&moto, SPOT_WARNING, json!({"instance-id": old[0]}), sent);
            warn()?;
            eventually("a launch is requested", async || Ok(instances(&moto, "spot")?.len() == 2)).await?;
            eprintln!("the launch was requested within {:.2?} of the warning", warned.elapsed());
            warn()?;
            until_running_off(s, "web", 2, &old).await?;
            eprintln!("the pods ran elsewhere within {:.2?} of the warning", warned.elapsed());
            assert!(warned.elapsed() < Duration::from_mins(2));

            until_gone(s, &old).await?;
            assert_eq!((instances(&moto, "spot")?.len(), bellows.logged(SCALING_UP).len()), (1, 1));
            assert_eq!(granted_evictions(s).len(), 2);
            assert!(until_event(s, &old[0], "Interrupted").await?.contains("Spot"));
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn interruptions_on_aws() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_lifecycle_hook_is_completed_once_the_node_is_empty).await;
        s.step(a_queue_that_may_not_be_read_is_named_and_scaling_goes_on).await;
        Ok(())
    })
    .await
}

const QUEUE_URL: &str = "--interruption-queue=http://127.0.0.1/123456789012/notices";

async fn a_lifecycle_hook_is_completed_once_the_node_is_empty(s: &mut Scenario) -> Result<()> {
    let aws = FakeAws::start([("web", priced_group(s, &[ZONE], 1, "0.1"))]).await?;
    aws.account().answers.extend([
        ("ReceiveMessage", "{}".into()),
        ("DeleteMessageBatch", r#"{"Successful": [], "Failed": []}"#.into()),
        (
            "CompleteLifecycleAction",
            "<CompleteLifecycleActionResponse><CompleteLifecycleActionResult/></CompleteLifecycleActionResponse>"
                .into(),
        ),
    ]);
    let ids = || aws.account().groups["web"].instances.iter().map(|instance| instance.id.clone()).collect::<Vec<_>>();
    let old = ids();
    while_repeating(async || simulate_kubelets(s, "web", &ids(), ZONE, EBS).await, async {
        s.create(s.deployment("web", 2, "800m")).await?;
        s.until_running("web", 2).await?;
        let bellows = start(s, &aws.url, &[QUEUE_URL, "--aws-lifecycle-hook=drain"])?;

        let action = json!({
            "LifecycleHookName": "drain", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
            "EC2InstanceId": old[0], "Time": Timestamp::now().to_string(),
        });
        let messages = json!({"Messages": [{"MessageId": "1", "ReceiptHandle": "1", "Body": action.to_string()}]});
        aws.account().answers.insert("ReceiveMessage", messages.to_string());
        bellows.logs("the cloud has sent a notice").await?;
        throughout(3, "a message alone evicts nothing", async || Ok(granted_evictions(s).is_empty())).await?;

        if let Some(group) = aws.account().groups.get_mut("web") {
            group.instances[0].state = "Terminating:Wait";
            group.reconcile();
        }
        bellows.logs("completed a lifecycle hook").await?;
        assert!(s.pods("web").await?.iter().all(|pod| pod["spec"]["nodeName"] != old[0]));
        until_running_off(s, "web", 2, &old).await?;
        let completed = aws.calls("CompleteLifecycleAction");
        assert_eq!((completed.len(), &completed[0]["InstanceId"], ids().len()), (1, &old[0], 2));
        assert_eq!(aws.calls("TerminateInstanceInAutoScalingGroup"), []);
        Ok(())
    })
    .await
}

async fn a_queue_that_may_not_be_read_is_named_and_scaling_goes_on(s: &mut Scenario) -> Result<()> {
    let aws = FakeAws::start([("web", priced_group(s, &[ZONE], 0, "0.1"))]).await?;
    let endpoints = Endpoints::on_free_port();
    while_repeating(async || simulate_account(s, &aws).await, async {
        let bellows = start(s, &aws.url, &[QUEUE_URL, &endpoints.flag()])?;
        bellows.logs("sqs:ReceiveMessage").await?;
        s.create(s.deployment("web", 1, "1")).await?;
        s.until_running("web", 1).await?;
        assert!(endpoints.metric("bellows_optional_calls_failed_total").await? >= 1.0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn interruptions_in_the_fake_cloud() -> Result<()> {
    Scenario::run(async |s| {
        s.step(a_termination_handlers_taint_only_makes_room).await;
        s.step(the_replacement_of_a_spot_node_comes_from_another_pool).await;
        Ok(())
    })
    .await
}

async fn a_termination_handlers_taint_only_makes_room(s: &mut Scenario) -> Result<()> {
    let bellows = s.bellows(&[s.group("handled", json!({}))], &[])?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;
    let taint = json!({"key": "aws-node-termination-handler/spot-itn", "value": "event-1", "effect": "NoSchedule"});
    s.cluster.patch("Node", &s.node_names().await?[0], json!({"spec": {"taints": [taint]}})).await?;
    s.until_nodes(2).await?;
    throughout(8, "the new node is kept, and nothing is drained", async || {
        Ok(s.nodes().await?.len() == 2 && granted_evictions(s).is_empty() && bellows.logged(REMOVED).is_empty())
    })
    .await?;
    assert_eq!(bellows.logged(SCALING_UP).len(), 2);
    Ok(())
}

async fn the_replacement_of_a_spot_node_comes_from_another_pool(s: &mut Scenario) -> Result<()> {
    let groups = [s.group("spot", json!({"pricePerHour": 0.03})), s.group("steady", json!({"pricePerHour": 0.1}))];
    let _bellows = s.bellows(&groups, &["--handle-interruptions", "--expander=price"])?;
    s.create(s.deployment("web", 1, "3")).await?;
    s.until_running("web", 1).await?;
    let old = nodes_of(s, "spot").await?;
    fake_event(s, &old[0], "interrupt").await?;
    until_running_off(s, "web", 1, &old).await?;
    until_gone(s, &old).await?;
    assert_eq!((nodes_of(s, "spot").await?.len(), nodes_of(s, "steady").await?.len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn a_stateful_pod_is_released_once_its_instance_has_terminated_and_never_before() -> Result<()> {
    Scenario::run(async |s| {
        let class = s.storage_class(DRIVER, json!({})).await?;
        let group = s.group("dying", json!({"template": {"csiDrivers": drivers(25)}}));
        let _bellows = s.bellows(&[group], &["--out-of-service-taint"])?;
        s.create(s.stateful_set("db", 1, "3", &class)).await?;
        s.until_running("db", 1).await?;
        let old = s.node_names().await?;
        let volume = s.cluster.get("PersistentVolumeClaim", "data-db-0").await?["spec"]["volumeName"].clone();

        fake_event(s, &old[0], "hang").await?;
        let node = async || s.cluster.get("Node", &old[0]).await;
        eventually("the node is unreachable", async || Ok(has_taint(&node().await?, "node.kubernetes.io/unreachable")))
            .await?;
        throughout(6, "a machine that may still write keeps its volume", async || {
            Ok(!has_taint(&node().await?, OUT_OF_SERVICE))
        })
        .await?;

        let killed = Instant::now();
        fake_event(s, &old[0], "kill").await?;
        until_running_off(s, "db", 1, &old).await?;
        eprintln!("the pod ran elsewhere within {:.2?} of its instance's end", killed.elapsed());
        assert!(has_taint(&node().await?, OUT_OF_SERVICE));
        assert_eq!(s.cluster.get("PersistentVolumeClaim", "data-db-0").await?["spec"]["volumeName"], volume);
        until_event(s, &old[0], "OutOfService").await?;
        Ok(())
    })
    .await
}
