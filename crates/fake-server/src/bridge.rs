//! The server side of the `--cloud-provider=grpc` protocol, with the quirks of its real servers.

use crate::{
    ERROR_CLASS_OUT_OF_RESOURCES, ERROR_CODE, InstanceStatus, Server, decode, signed, status, template_with_zone,
    unsigned,
};
use bellows_cloud::CloudProvider;
use bellows_cloud_grpc::messages::{BRIDGE_PACKAGE, bridge as wire};
use bellows_cloud_grpc::{Revision, template};
use bellows_model::{NodeGroup, NodeGroupSpec, NodeTemplate, Origin, keys};
use prost::Message;
use serde_json::Value;
use tonic::{Code, Status};

fn named(id: &str) -> Vec<u8> {
    wire::Named { failure: None, name: Some(wire::Name { id: id.into() }) }.encode_to_vec()
}

fn json(node: &str) -> Result<Value, Status> {
    serde_json::from_str(node).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn provider_id(node: &Value) -> &str {
    node["spec"]["providerID"].as_str().unwrap_or_default()
}

fn wire_instance(InstanceStatus { id, state, failure }: InstanceStatus) -> wire::Instance {
    let error = failure.map(|message| wire::InstanceError {
        class: ERROR_CLASS_OUT_OF_RESOURCES,
        code: ERROR_CODE.into(),
        message,
    });
    wire::Instance { id, status: Some(wire::InstanceStatus { state, error }) }
}

fn wire_template(group: NodeGroup) -> wire::FoundTemplate {
    // Real servers give no resources for the groups that they create.
    let template = if group.origin == Origin::Declared {
        template_with_zone(&group)
    } else {
        NodeTemplate { labels: group.template.labels, ..NodeTemplate::default() }
    };
    wire::FoundTemplate { failure: None, info: Some(wire::found_template::Info { node: template::to_json(&template) }) }
}

impl Server {
    pub(crate) async fn answer_bridge(
        &self,
        path: &str,
        request: &[u8],
        revision: Revision,
        secret: &str,
    ) -> Result<Vec<u8>, Status> {
        let method =
            path.strip_prefix(BRIDGE_PACKAGE).and_then(|rest| rest.split_once('/')).map_or("", |(_, method)| method);
        if method == "GetOptions" && revision == Revision::A {
            return Err(Status::unimplemented(path));
        }
        if decode::<wire::Query>(request)?.secret != secret {
            return Err(Status::unknown("the secret doesn't match with target server"));
        }
        match self.bridge_method(method, request, revision).await {
            // Every answer that can fail has the failure as its first field, so `Done` can stand for any of them.
            Err(failure) if matches!(failure.code(), Code::NotFound | Code::FailedPrecondition) => {
                let failure = wire::Failure { code: "cloudProviderError".into(), reason: failure.message().into() };
                Ok(wire::Done { failure: Some(failure) }.encode_to_vec())
            }
            answer => answer,
        }
    }

    async fn bridge_method(&self, method: &str, request: &[u8], revision: Revision) -> Result<Vec<u8>, Status> {
        let requested_group = async || self.group(&decode::<wire::AboutGroup>(request)?.id).await;
        Ok(match method {
            "Connect" => self.connect(request, revision).await?.encode_to_vec(),
            "Refresh" | "Cleanup" | "GetResourceLimiter" => Vec::new(),
            "GetOptions" => {
                requested_group().await?;
                Vec::new()
            }
            "Pricing" => named("fake"),
            "NodeGroups" => {
                let names =
                    self.inventory().await?.groups.into_iter().map(|group| wire::Name { id: group.name.into() });
                wire::Groups { groups: names.collect() }.encode_to_vec()
            }
            "NodeGroupForNode" => {
                let node = json(&decode::<wire::AboutNode>(request)?.node)?;
                named(&self.group_of(provider_id(&node), None).await?.unwrap_or_default().name)
            }
            // These two answers have no field for a failure, so an unknown group has limits of zero.
            "MinSize" => {
                wire::Bound { size: signed(requested_group().await.unwrap_or_default().min_size) }.encode_to_vec()
            }
            "MaxSize" => {
                wire::Bound { size: signed(requested_group().await.unwrap_or_default().max_size) }.encode_to_vec()
            }
            "Exist" => wire::Existence { exists: requested_group().await.is_ok() }.encode_to_vec(),
            "TargetSize" => {
                wire::Size { failure: None, target: signed(requested_group().await?.target_size) }.encode_to_vec()
            }
            "Nodes" => {
                let items = self.instance_statuses(&requested_group().await?).into_iter().map(wire_instance).collect();
                wire::FoundInstances { failure: None, list: Some(wire::found_instances::List { items }) }
                    .encode_to_vec()
            }
            "TemplateNodeInfo" => wire_template(requested_group().await?).encode_to_vec(),
            "NodePrice" => self.bridge_price(decode(request)?).await?.encode_to_vec(),
            "GetAvailableMachineTypes" => {
                let machine_types = self.inventory().await?.terms.machine_types;
                let names = machine_types.into_iter().map(|machine_type| machine_type.name.into()).collect();
                wire::FoundMachineTypes { failure: None, list: Some(wire::found_machine_types::List { names }) }
                    .encode_to_vec()
            }
            "NewNodeGroup" => {
                let wire::NewGroup { id, min_size, max_size, machine_type, labels, .. } = decode(request)?;
                let group = wire::DeclaredGroup { id: id.clone(), min_size, max_size, labels, include_existing: false };
                self.add_group(group, &machine_type)?;
                named(&id)
            }
            "Create" => named(&requested_group().await?.name),
            "Delete" => {
                self.cloud.delete_group(&requested_group().await?.name).await.map_err(status)?;
                Vec::new()
            }
            "IncreaseSize" => {
                let wire::Resize { id, delta, .. } = decode(request)?;
                self.cloud.grow(&id, delta.unsigned_abs(), &[]).await.map_err(status)?;
                Vec::new()
            }
            "DecreaseTargetSize" => {
                let wire::Resize { id, delta, .. } = decode(request)?;
                self.cloud.withdraw(&id, delta.unsigned_abs()).await.map_err(status)?;
                Vec::new()
            }
            "DeleteNodes" => {
                let wire::Deletion { id, nodes, .. } = decode(request)?;
                for node in nodes {
                    self.cloud.delete(&id, &provider_id(&json(&node)?).into()).await.map_err(status)?;
                }
                Vec::new()
            }
            _ => return Err(Status::unimplemented(method)),
        })
    }

    async fn bridge_price(&self, query: wire::PriceQuery) -> Result<wire::Price, Status> {
        let node = json(&query.node)?;
        let group = self.group_of(provider_id(&node), node["metadata"]["labels"][keys::NODE_GROUP].as_str()).await?;
        let price_per_hour = group.and_then(|group| group.price_per_hour).unwrap_or(0.0);
        let hours = query.end.saturating_sub(query.start) as f64 / 3600.0;
        Ok(wire::Price { failure: None, amount: price_per_hour * hours })
    }

    /// If the client asks for autoprovisioning, creates its missing groups with the file's first machine type.
    async fn connect(&self, request: &[u8], revision: Revision) -> Result<wire::YesOrNo, Status> {
        let request = match revision {
            Revision::A => {
                let wire::ConnectA { secret, limits, groups, autoprovision, .. } = decode(request)?;
                wire::ConnectB { secret, limits, groups, autoprovision }
            }
            Revision::B => decode(request)?,
        };
        let inventory = self.inventory().await?;
        for group in request.groups {
            if request.autoprovision && inventory.groups.iter().all(|existing| existing.name != group.id) {
                let Some(machine_type) = inventory.terms.machine_types.first() else {
                    return Err(Status::unknown("the fake cloud's file has no machineTypes"));
                };
                self.add_group(group, &machine_type.name)?;
            }
        }
        Ok(wire::YesOrNo { failure: None, yes: true })
    }

    fn add_group(&self, group: wire::DeclaredGroup, machine_type: &str) -> Result<(), Status> {
        let bounds = unsigned(group.min_size)..=unsigned(group.max_size);
        let spec = NodeGroupSpec { machine_type: machine_type.into(), labels: group.labels.into_iter().collect() };
        self.cloud.add_group(&group.id, bounds, &spec, &self.nodes()).map_err(status)
    }
}
