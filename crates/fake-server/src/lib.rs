//! Serves the fake cloud over either gRPC protocol, so that it can outlive an autoscaler.

mod bridge;
mod external;

use bellows_cloud::{CloudError, CloudProvider};
use bellows_cloud_fake::FakeCloud;
use bellows_cloud_grpc::Revision;
use bellows_cloud_grpc::transport::{Address, serve};
use bellows_model::{InstanceState, Inventory, Node, NodeGroup, NodeTemplate, NodesByInstance, keys};
use prost::Message;
use std::sync::Arc;
use tokio::sync::watch;
use tonic::Status;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

#[derive(Clone, Debug)]
pub enum Dialect {
    /// Upstream's protocol, with embedded messages as up to 1.34, or with bytes as from 1.35.
    External {
        is_old: bool,
    },
    Bridge {
        revision: Revision,
        secret: String,
    },
}

/// PEM texts for mutual TLS.
pub struct Tls {
    pub cert: String,
    pub key: String,
    pub client_ca: String,
}

pub struct Server {
    pub cloud: FakeCloud,
    /// The cluster's nodes as they now are.
    pub nodes: watch::Receiver<Vec<Arc<Node>>>,
    pub dialect: Dialect,
}

fn decode<M: Message + Default>(request: &[u8]) -> Result<M, Status> {
    M::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// A timeout is the one way in which these protocols leave an outcome open.
fn status(error: CloudError) -> Status {
    match error {
        CloudError::Refused(cause) => Status::failed_precondition(cause),
        CloudError::Unknown(cause) => Status::deadline_exceeded(cause),
    }
}

impl Server {
    pub async fn run(
        self,
        address: &Address,
        tls: Option<Tls>,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let tls = tls.map(|it| {
            ServerTlsConfig::new()
                .identity(Identity::from_pem(it.cert, it.key))
                .client_ca_root(Certificate::from_pem(it.client_ca))
        });
        // The first reading takes over the nodes of an earlier run, whose kubelets should not wait for a caller.
        self.inventory().await?;
        let server = Arc::new(self);
        let handle = move |path: String, request: prost::bytes::Bytes| {
            let server = server.clone();
            async move {
                let method = path.rsplit('/').next().unwrap_or_default();
                tracing::debug!(?method, "answering");
                match &server.dialect {
                    Dialect::External { is_old } => server.answer_external(&path, &request, *is_old).await,
                    Dialect::Bridge { revision, secret } => {
                        server.answer_bridge(&path, &request, *revision, secret).await
                    }
                }
            }
        };
        serve(address, tls, handle).await
    }

    fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.borrow().clone()
    }

    async fn inventory(&self) -> Result<Inventory, Status> {
        let mut inventory = self.cloud.inventory(&self.nodes()).await.map_err(status)?;
        // The protocols cannot say that a machine is protected, so nodes that the cloud did not make are left out.
        for group in &mut inventory.groups {
            group.instances.retain(|it| !matches!(it.state, InstanceState::Protected(_)));
            group.target_size = group.instances.iter().filter(|it| it.state != InstanceState::Deleting).count() as u32;
        }
        Ok(inventory)
    }

    async fn group(&self, id: &str) -> Result<NodeGroup, Status> {
        let group = self.inventory().await?.groups.into_iter().find(|group| group.name == id);
        group.ok_or_else(|| Status::not_found(format!("there is no group {id}")))
    }

    async fn group_of(&self, provider_id: &str, label: Option<&str>) -> Result<Option<NodeGroup>, Status> {
        let has_it =
            |group: &NodeGroup| group.instances.iter().any(|it| it.id == provider_id) || label == Some(&group.name);
        Ok(self.inventory().await?.groups.into_iter().find(has_it))
    }

    /// The state's number, which is the same in both protocols, and why the machine failed.
    fn states(&self, group: &NodeGroup) -> Vec<(String, i32, Option<String>)> {
        let nodes = self.nodes();
        let finder = NodesByInstance::new(nodes.iter());
        let states = group.instances.iter().map(|instance| match &instance.state {
            InstanceState::Deleting => (instance.id.to_string(), 3, None),
            InstanceState::Failed(cause) => (instance.id.to_string(), 2, Some(cause.to_string())),
            _ => (instance.id.to_string(), if finder.node_of(instance).is_some() { 1 } else { 2 }, None),
        });
        states.collect()
    }
}

/// A group's template with its zone, if it has just one.
fn template(group: &NodeGroup) -> NodeTemplate {
    let zone = group.zones.first().filter(|_| group.zones.len() == 1).map(|zone| (keys::ZONE.into(), zone.clone()));
    NodeTemplate { labels: group.template.labels.with(zone), ..group.template.clone() }
}
