//! The bridge protocol, answered as its real servers answer it.

use crate::{Server, decode, status};
use bellows_cloud::CloudProvider;
use bellows_cloud_grpc::messages::{BRIDGE_PACKAGE, bridge as wire};
use bellows_cloud_grpc::{Revision, template};
use bellows_model::{NodeGroupSpec, NodeTemplate, Origin, keys};
use prost::Message;
use serde_json::Value;
use std::collections::BTreeMap;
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
            // Every answer that can fail has the failure as its first field.
            Err(failure) if matches!(failure.code(), Code::NotFound | Code::FailedPrecondition) => {
                let failure = wire::Failure { code: "cloudProviderError".into(), reason: failure.message().into() };
                Ok(wire::Done { failure: Some(failure) }.encode_to_vec())
            }
            answer => answer,
        }
    }

    async fn bridge_method(&self, method: &str, request: &[u8], revision: Revision) -> Result<Vec<u8>, Status> {
        let asked_group = async || self.group(&decode::<wire::AboutGroup>(request)?.id).await;
        Ok(match method {
            "Connect" => self.connect(request, revision).await?,
            "Refresh" | "Cleanup" | "GetResourceLimiter" => Vec::new(),
            "GetOptions" => asked_group().await.map(|_| Vec::new())?,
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
            "MinSize" => wire::Bound { size: asked_group().await.map_or(0, |it| it.min_size as i32) }.encode_to_vec(),
            "MaxSize" => {
                wire::Bound { size: asked_group().await.map_or(0, |it| it.max_size.try_into().unwrap_or(i32::MAX)) }
                    .encode_to_vec()
            }
            "Exist" => wire::Existence { exists: asked_group().await.is_ok() }.encode_to_vec(),
            "TargetSize" => {
                wire::Size { failure: None, target: asked_group().await?.target_size as i32 }.encode_to_vec()
            }
            "Nodes" => {
                let items = self.states(&asked_group().await?).into_iter().map(|(id, state, failure)| {
                    let error =
                        failure.map(|message| wire::InstanceError { class: 1, code: "OutOfResource".into(), message });
                    wire::Instance { id, status: Some(wire::InstanceStatus { state, error }) }
                });
                wire::FoundInstances {
                    failure: None,
                    list: Some(wire::found_instances::List { items: items.collect() }),
                }
                .encode_to_vec()
            }
            "TemplateNodeInfo" => {
                let group = asked_group().await?;
                // Real servers give no resources for the groups that they create.
                let shown = if group.origin == Origin::Declared {
                    crate::template(&group)
                } else {
                    NodeTemplate { labels: group.template.labels, ..Default::default() }
                };
                wire::FoundTemplate {
                    failure: None,
                    info: Some(wire::found_template::Info { node: template::to_json(&shown) }),
                }
                .encode_to_vec()
            }
            "NodePrice" => {
                let query: wire::PriceQuery = decode(request)?;
                let node = json(&query.node)?;
                let group =
                    self.group_of(provider_id(&node), node["metadata"]["labels"][keys::NODE_GROUP].as_str()).await?;
                let hours = query.end.saturating_sub(query.start) as f64 / 3600.0;
                wire::Price { failure: None, amount: group.and_then(|it| it.price_per_hour).unwrap_or(0.0) * hours }
                    .encode_to_vec()
            }
            "GetAvailableMachineTypes" => {
                let names = self.inventory().await?.terms.machine_types.into_iter().map(|it| it.name.into()).collect();
                wire::FoundMachineTypes { failure: None, list: Some(wire::found_machine_types::List { names }) }
                    .encode_to_vec()
            }
            "NewNodeGroup" => {
                let new: wire::NewGroup = decode(request)?;
                self.add_group(&new.id, [new.min_size, new.max_size], &new.machine_type, new.labels)?;
                named(&new.id)
            }
            "Create" => named(&asked_group().await?.name),
            "Delete" => {
                self.cloud.delete_group(&asked_group().await?.name).await.map(|()| Vec::new()).map_err(status)?
            }
            "IncreaseSize" | "DecreaseTargetSize" => {
                let wire::Resize { id, delta, .. } = decode(request)?;
                let count = delta.unsigned_abs();
                let outcome = if method == "IncreaseSize" {
                    self.cloud.grow(&id, count, &[]).await
                } else {
                    self.cloud.withdraw(&id, count).await
                };
                outcome.map(|()| Vec::new()).map_err(status)?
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

    /// Creates the declared groups, of the file's first machine type.
    async fn connect(&self, request: &[u8], revision: Revision) -> Result<Vec<u8>, Status> {
        let (declared, autoprovision) = match revision {
            Revision::A => decode(request).map(|it: wire::ConnectA| (it.groups, it.autoprovision))?,
            Revision::B => decode(request).map(|it: wire::ConnectB| (it.groups, it.autoprovision))?,
        };
        let inventory = self.inventory().await?;
        for group in
            declared.into_iter().filter(|it| autoprovision && inventory.groups.iter().all(|known| known.name != it.id))
        {
            let machine = inventory
                .terms
                .machine_types
                .first()
                .ok_or_else(|| Status::unknown("the fake cloud's file has no machineTypes"))?;
            self.add_group(&group.id, [group.min_size, group.max_size], &machine.name, group.labels)?;
        }
        Ok(wire::YesOrNo { failure: None, yes: true }.encode_to_vec())
    }

    fn add_group(
        &self,
        name: &str,
        bounds: [i32; 2],
        machine_type: &str,
        labels: BTreeMap<String, String>,
    ) -> Result<(), Status> {
        let ([min, max], recipe) = (
            bounds.map(|it| it.max(0).unsigned_abs()),
            NodeGroupSpec { machine_type: machine_type.into(), labels: labels.into_iter().collect() },
        );
        self.cloud.add_group(name, min..=max, &recipe, &self.nodes()).map_err(status)
    }
}
