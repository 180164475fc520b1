//! Serves the cloud over externalgrpc, to clients of either revision.

use super::cloud::{Cloud, GroupIndex};
use crate::groups::GROUP;
use bellows_cloud_grpc::messages::{EXTERNAL_SERVICE, external as wire, kubernetes};
use bellows_cloud_grpc::template;
use bellows_cloud_grpc::transport::{self, Address};
use bellows_model::{CPU, MEMORY, NodeTemplate, PODS, Resources};
use prost::Message;
use std::collections::HashMap;
use std::sync::Arc;
use tonic::Status;

/// The protocol's number for that state of an instance.
const RUNNING: i32 = 1;

/// Upstream's price expander also asks for the price of pods. These messages decode only a pod's requests.
#[derive(Message)]
struct PodPriceQuery {
    #[prost(message, optional, tag = "1")]
    pod: Option<Pod>,
}

#[derive(Message)]
struct Pod {
    #[prost(message, optional, tag = "2")]
    spec: Option<PodSpec>,
}

#[derive(Message)]
struct PodSpec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(message, optional, tag = "8")]
    resources: Option<Requirements>,
}

#[derive(Message)]
struct Requirements {
    #[prost(map = "string, message", tag = "2")]
    requests: HashMap<String, kubernetes::Quantity>,
}

pub async fn serve(cloud: Arc<Cloud>, address: Address) {
    let handle = move |path: String, request: prost::bytes::Bytes| {
        let cloud = cloud.clone();
        async move { answer(cloud, path.trim_start_matches(EXTERNAL_SERVICE), &request).await }
    };
    if let Err(error) = transport::serve(&address, None, handle).await {
        eprintln!("the cloud cannot serve on {address}: {error}");
    }
}

fn decode<M: Message + Default>(request: &[u8]) -> Result<M, Status> {
    M::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// Both autoscalers ask for the price of one hour.
async fn answer(cloud: Arc<Cloud>, method: &str, request: &[u8]) -> Result<Vec<u8>, Status> {
    let find = |name: &str| {
        cloud.group_indexes().find(|&index| cloud.group(index).name == name).ok_or_else(|| Status::not_found(name))
    };
    let asked_group = || find(&decode::<wire::AboutGroup>(request)?.id);
    let described =
        |group: GroupIndex| wire::Group { id: cloud.group(group).name.clone(), min_size: 0, max_size: 20_000 };
    let name_of = |node: &wire::Node| node.provider_id.trim_start_matches("bench://").to_owned();
    Ok(match method {
        "Refresh" | "Cleanup" | "GPULabel" | "GetAvailableGPUTypes" | "NodeGroupGetOptions" => Vec::new(),
        "NodeGroups" => wire::Groups { groups: cloud.group_indexes().map(described).collect() }.encode_to_vec(),
        "NodeGroupForNode" => {
            let node = decode::<wire::AboutNode>(request)?.node.unwrap_or_default();
            wire::FoundGroup { group: Some(cloud.group_of(&name_of(&node)).map(described).unwrap_or_default()) }
                .encode_to_vec()
        }
        "NodeGroupTargetSize" => wire::Size { target: cloud.members(asked_group()?).len() as i32 }.encode_to_vec(),
        "NodeGroupNodes" => {
            let status = Some(wire::InstanceStatus { state: RUNNING, error: None });
            let instance = |name: String| wire::Instance { id: format!("bench://{name}"), status: status.clone() };
            wire::Instances { instances: cloud.members(asked_group()?).into_iter().map(instance).collect() }
                .encode_to_vec()
        }
        "NodeGroupTemplateNodeInfo" => {
            let group = cloud.group(asked_group()?);
            let amounts = [(CPU, i64::from(group.millicores)), (MEMORY, i64::from(group.mebibytes) << 20), (PODS, 110)];
            let resources: Option<Resources> = Some(amounts.into_iter().collect());
            let labels = serde_json::from_value(group.labels()).map_err(|error| Status::internal(error.to_string()))?;
            let node = template::write(&NodeTemplate {
                allocatable: resources.clone(),
                capacity: resources,
                labels,
                ..NodeTemplate::default()
            });
            wire::Template { old_node: Some(node.clone()), node: Some(node) }.encode_to_vec()
        }
        "PricingNodePrice" => {
            let node = decode::<wire::PriceQuery>(request)?.node.unwrap_or_default();
            wire::Price { amount: cloud.group(find(node.labels.get(GROUP).map_or("", String::as_str))?).price }
                .encode_to_vec()
        }
        "PricingPodPrice" => {
            let spec = decode::<PodPriceQuery>(request)?.pod.and_then(|pod| pod.spec).unwrap_or_default();
            let requests = spec
                .containers
                .into_iter()
                .filter_map(|container| container.resources)
                .flat_map(|resources| resources.requests);
            let price_of = |(name, quantity): (String, kubernetes::Quantity)| {
                let amount = Resources::parse_amount(&name, &quantity.text).unwrap_or_default() as f64;
                crate::groups::price(
                    if name == CPU { amount / 1000.0 } else { 0.0 },
                    if name == MEMORY { amount / f64::from(1 << 30) } else { 0.0 },
                )
            };
            wire::Price { amount: requests.map(price_of).sum() }.encode_to_vec()
        }
        "NodeGroupIncreaseSize" => {
            let wire::Resize { id, delta } = decode(request)?;
            cloud.clone().increase_size(find(&id)?, delta.max(0) as usize);
            Vec::new()
        }
        "NodeGroupDeleteNodes" => {
            for node in decode::<wire::Deletion>(request)?.nodes {
                cloud.delete(&name_of(&node)).await.map_err(|error| Status::internal(error.to_string()))?;
            }
            Vec::new()
        }
        _ => return Err(Status::unimplemented(method)),
    })
}
