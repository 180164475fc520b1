//! The server side of upstream's `externalgrpc` protocol: every call that a provider has to answer.

use crate::{
    ERROR_CLASS_OUT_OF_RESOURCES, ERROR_CODE, InstanceStatus, Server, decode, signed, status, template_with_zone,
    unsigned,
};
use bellows_cloud::CloudProvider;
use bellows_cloud_grpc::messages::kubernetes::GroupOptions;
use bellows_cloud_grpc::messages::{EXTERNAL_SERVICE, external as wire};
use bellows_cloud_grpc::template;
use bellows_model::{NodeGroup, keys};
use prost::Message;
use tonic::Status;

fn wire_group(group: &NodeGroup) -> wire::Group {
    wire::Group { id: group.name.to_string(), min_size: signed(group.min_size), max_size: signed(group.max_size) }
}

fn wire_instance(InstanceStatus { id, state, failure }: InstanceStatus) -> wire::Instance {
    let error = failure.map(|message| wire::InstanceError {
        code: ERROR_CODE.into(),
        message,
        class: ERROR_CLASS_OUT_OF_RESOURCES,
    });
    wire::Instance { id, status: Some(wire::InstanceStatus { state, error }) }
}

impl Server {
    pub(crate) async fn answer_external(&self, path: &str, request: &[u8], is_old: bool) -> Result<Vec<u8>, Status> {
        let requested_group = async || self.group(&decode::<wire::AboutGroup>(request)?.id).await;
        Ok(match path.strip_prefix(EXTERNAL_SERVICE).unwrap_or_default() {
            "Refresh" | "Cleanup" | "GPULabel" | "GetAvailableGPUTypes" => Vec::new(),
            "NodeGroupGetOptions" => {
                let query: wire::OptionsQuery = decode(request)?;
                let mut options = None;
                if self.group(&query.id).await?.options.zero_or_max {
                    options = Some(GroupOptions { all_or_nothing: true, ..query.defaults.unwrap_or_default() });
                }
                wire::FoundOptions { options }.encode_to_vec()
            }
            "NodeGroups" => {
                let groups = self.inventory().await?.groups.iter().map(wire_group).collect();
                wire::Groups { groups }.encode_to_vec()
            }
            "NodeGroupForNode" => {
                let node = decode::<wire::AboutNode>(request)?.node.unwrap_or_default();
                let group = self.group_of(&node.provider_id, None).await?;
                wire::FoundGroup { group: group.as_ref().map(wire_group) }.encode_to_vec()
            }
            "NodeGroupTargetSize" => {
                wire::Size { target: signed(requested_group().await?.target_size) }.encode_to_vec()
            }
            "NodeGroupNodes" => {
                let statuses = self.instance_statuses(&requested_group().await?);
                wire::Instances { instances: statuses.into_iter().map(wire_instance).collect() }.encode_to_vec()
            }
            "NodeGroupTemplateNodeInfo" => {
                let node = Some(template::write(&template_with_zone(&requested_group().await?)));
                let answer = if is_old {
                    wire::Template { old_node: node, node: None }
                } else {
                    wire::Template { old_node: None, node }
                };
                answer.encode_to_vec()
            }
            "PricingNodePrice" => self.external_price(decode(request)?, is_old).await?.encode_to_vec(),
            "NodeGroupIncreaseSize" => {
                let wire::Resize { id, delta } = decode(request)?;
                self.cloud.grow(&id, unsigned(delta), &[]).await.map_err(status)?;
                Vec::new()
            }
            "NodeGroupDecreaseTargetSize" => {
                let wire::Resize { id, delta } = decode(request)?;
                self.cloud.withdraw(&id, delta.unsigned_abs()).await.map_err(status)?;
                Vec::new()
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

    async fn external_price(&self, query: wire::PriceQuery, is_old: bool) -> Result<wire::Price, Status> {
        let period = if is_old { query.old_start.zip(query.old_end) } else { query.start.zip(query.end) };
        let (start, end) = period.ok_or_else(|| Status::invalid_argument("the period is missing"))?;
        let hours = end.seconds.saturating_sub(start.seconds) as f64 / 3600.0;
        let node = query.node.unwrap_or_default();
        let group = self.group_of(&node.provider_id, node.labels.get(keys::NODE_GROUP).map(String::as_str)).await?;
        match group.and_then(|group| group.price_per_hour) {
            Some(price_per_hour) => Ok(wire::Price { amount: price_per_hour * hours }),
            None => Err(Status::unimplemented("the group has no price")),
        }
    }
}
