//! Serves the fake cloud over either gRPC protocol, so that it can run in a process apart from the autoscaler.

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

/// Instance states and error classes have the same numbers in both protocols.
const STATE_RUNNING: i32 = 1;
const STATE_CREATING: i32 = 2;
const STATE_DELETING: i32 = 3;
const ERROR_CLASS_OUT_OF_RESOURCES: i32 = 1;
/// The fake cloud's launches fail only for lack of capacity.
const ERROR_CODE: &str = "OutOfResource";

/// The protocol that a server speaks, and its revision.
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
    /// The cluster's current nodes.
    pub nodes: watch::Receiver<Vec<Arc<Node>>>,
    pub dialect: Dialect,
}

struct InstanceStatus {
    id: String,
    state: i32,
    /// Why its launch failed.
    failure: Option<String>,
}

fn decode<M: Message + Default>(request: &[u8]) -> Result<M, Status> {
    M::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// An unknown outcome is sent as a timeout, which every client takes to mean that the call may have taken effect.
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
        let tls = tls.map(|tls| {
            ServerTlsConfig::new()
                .identity(Identity::from_pem(tls.cert, tls.key))
                .client_ca_root(Certificate::from_pem(tls.client_ca))
        });
        // The first inventory adopts an earlier process's nodes. Their heartbeats must not wait for the first client.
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
        // The protocols cannot say that an instance is protected, so nodes that the cloud did not create are left out.
        for group in &mut inventory.groups {
            group.instances.retain(|instance| !matches!(instance.state, InstanceState::Protected(_)));
            group.target_size =
                group.instances.iter().filter(|instance| instance.state != InstanceState::Deleting).count() as u32;
        }
        Ok(inventory)
    }

    async fn group(&self, id: &str) -> Result<NodeGroup, Status> {
        let group = self.inventory().await?.groups.into_iter().find(|group| group.name == id);
        group.ok_or_else(|| Status::not_found(format!("there is no group {id}")))
    }

    /// The group that has an instance with this provider id, or that `group_label` names.
    async fn group_of(&self, provider_id: &str, group_label: Option<&str>) -> Result<Option<NodeGroup>, Status> {
        let matches = |group: &NodeGroup| {
            group_label == Some(&group.name) || group.instances.iter().any(|instance| instance.id == provider_id)
        };
        Ok(self.inventory().await?.groups.into_iter().find(matches))
    }

    fn instance_statuses(&self, group: &NodeGroup) -> Vec<InstanceStatus> {
        let nodes = self.nodes();
        let nodes = NodesByInstance::new(nodes.iter());
        let mut statuses = Vec::new();
        for instance in &group.instances {
            let mut status = InstanceStatus { id: instance.id.to_string(), state: STATE_CREATING, failure: None };
            match &instance.state {
                InstanceState::Deleting => status.state = STATE_DELETING,
                InstanceState::Failed(cause) => status.failure = Some(cause.to_string()),
                _ if nodes.node_of(instance).is_some() => status.state = STATE_RUNNING,
                _ => {}
            }
            statuses.push(status);
        }
        statuses
    }
}

/// A group's template. The protocols have no list of zones, so a single zone is given as a label.
fn template_with_zone(group: &NodeGroup) -> NodeTemplate {
    let mut template = group.template.clone();
    if let [zone] = &group.zones[..] {
        template.labels = template.labels.with([(keys::ZONE.into(), zone.clone())]);
    }
    template
}

/// A size for the wire, where it is signed.
fn signed(size: u32) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

/// A size from the wire.
fn unsigned(size: i32) -> u32 {
    size.try_into().unwrap_or(0)
}
