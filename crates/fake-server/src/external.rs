//! All that a provider has to answer in upstream's protocol.

use crate::{Server, decode, status};
use bellows_cloud::CloudProvider;
use bellows_cloud_grpc::messages::{EXTERNAL_SERVICE, external as wire};
use bellows_cloud_grpc::template;
use bellows_model::{NodeGroup, keys};
use prost::Message;
use tonic::Status;

fn described(group: &NodeGroup) -> wire::Group {
    wire::Group {
        id: group.name.to_string(),
        min_size: group.min_size as i32,
        max_size: group.max_size.try_into().unwrap_or(i32::MAX),
    }
}

impl Server {
    pub(crate) async fn answer_external(&self, path: &str, request: &[u8], is_old: bool) -> Result<Vec<u8>, Status> {
        let asked_group = async || self.group(&decode::<wire::AboutGroup>(request)?.id).await;
        Ok(match path.strip_prefix(EXTERNAL_SERVICE).unwrap_or_default() {
            "Refresh" | "Cleanup" | "GPULabel" | "GetAvailableGPUTypes" | "NodeGroupGetOptions" => Vec::new(),
            "NodeGroups" => {
                wire::Groups { groups: self.inventory().await?.groups.iter().map(described).collect() }.encode_to_vec()
            }
            "NodeGroupForNode" => {
                let node = decode::<wire::AboutNode>(request)?.node.unwrap_or_default();
                wire::FoundGroup { group: self.group_of(&node.provider_id, None).await?.as_ref().map(described) }
                    .encode_to_vec()
            }
            "NodeGroupTargetSize" => wire::Size { target: asked_group().await?.target_size as i32 }.encode_to_vec(),
            "NodeGroupNodes" => {
                let instances = self.states(&asked_group().await?).into_iter().map(|(id, state, failure)| {
                    let error =
                        failure.map(|message| wire::InstanceError { code: "OutOfResource".into(), message, class: 1 });
                    wire::Instance { id, status: Some(wire::InstanceStatus { state, error }) }
                });
                wire::Instances { instances: instances.collect() }.encode_to_vec()
            }
            "NodeGroupTemplateNodeInfo" => {
                let node = Some(template::write(&crate::template(&asked_group().await?)));
                if is_old {
                    wire::Template { old_node: node, node: None }
                } else {
                    wire::Template { old_node: None, node }
                }
                .encode_to_vec()
            }
            "PricingNodePrice" => {
                let query: wire::PriceQuery = decode(request)?;
                let period = if is_old { query.old_start.zip(query.old_end) } else { query.start.zip(query.end) };
                let (start, end) = period.ok_or_else(|| Status::invalid_argument("the period is missing"))?;
                let node = query.node.unwrap_or_default();
                let group =
                    self.group_of(&node.provider_id, node.labels.get(keys::NODE_GROUP).map(String::as_str)).await?;
                let price = group
                    .and_then(|group| group.price_per_hour)
                    .ok_or_else(|| Status::unimplemented("the group has no price"))?;
                wire::Price { amount: price * (end.seconds.saturating_sub(start.seconds) as f64 / 3600.0) }
                    .encode_to_vec()
            }
            "NodeGroupIncreaseSize" => {
                let wire::Resize { id, delta } = decode(request)?;
                self.cloud.grow(&id, delta.max(0).unsigned_abs(), &[]).await.map(|()| Vec::new()).map_err(status)?
            }
            "NodeGroupDecreaseTargetSize" => {
                let wire::Resize { id, delta } = decode(request)?;
                self.cloud.withdraw(&id, delta.unsigned_abs()).await.map(|()| Vec::new()).map_err(status)?
            }
            "NodeGroupDeleteNodes" => {
                let wire::Deletion { id, nodes } = decode(request)?;
                for node in nodes {
                    self.cloud.delete(&id, &node.provider_id.into()).await.map_err(status)?;
                }
                Vec::new()
            }
            _ => return Err(Status::unimplemented(path)),
        })
    }
}
