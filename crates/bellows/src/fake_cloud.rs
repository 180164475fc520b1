//! `bellows fake-cloud`: serves the fake cloud over gRPC, so that Bellows or upstream can drive it as a provider.

use crate::failure::Failure;
use crate::providers::read_fake_config;
use crate::signals::Signals;
use bellows_cloud_fake::FakeCloud;
use bellows_cloud_grpc::Revision;
use bellows_cloud_grpc::transport::Address;
use bellows_cluster::live::{ListScope, Target, WatchEvent, connect, watch};
use bellows_decode::files::read_text;
use bellows_fake_server::{Dialect, Server, Tls};
use bellows_model::{Kind, Node, Store};
use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Protocol {
    /// Upstream's, as from 1.35
    Externalgrpc,
    /// Upstream's, as up to 1.34
    ExternalgrpcOld,
    /// That of --cloud-provider=grpc, revision B
    Grpc,
    /// The same, revision A
    GrpcA,
}

#[derive(Debug, clap::Args)]
pub struct FakeCloudFlags {
    /// The fake cloud's file
    #[arg(long, value_name = "FILE")]
    cloud_config: PathBuf,

    /// The cluster to make nodes in [default: the pod's service account, then KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The protocol to serve
    #[arg(long, default_value = "externalgrpc")]
    protocol: Protocol,

    /// HOST:PORT or unix:/PATH
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8086")]
    listen: Address,

    /// A file with the secret that grpc clients must send
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// Serve mutual TLS with this PEM certificate
    #[arg(long, value_name = "FILE", requires_all = ["key", "cacert"])]
    cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,

    /// The authority that signs clients' certificates
    #[arg(long, value_name = "FILE", requires = "cert")]
    cacert: Option<PathBuf>,
}

pub async fn run(flags: &FakeCloudFlags) -> Result<(), Failure> {
    let read = |path: &Option<PathBuf>| path.as_deref().map_or(Ok(String::new()), read_text).map_err(Failure::input);
    let secret = read(&flags.secret_file)?.trim().to_owned();
    let dialect = match flags.protocol {
        Protocol::Externalgrpc => Dialect::External { is_old: false },
        Protocol::ExternalgrpcOld => Dialect::External { is_old: true },
        Protocol::Grpc => Dialect::Bridge { revision: Revision::B, secret },
        Protocol::GrpcA => Dialect::Bridge { revision: Revision::A, secret },
    };
    let tls = Tls { cert: read(&flags.cert)?, key: read(&flags.key)?, client_ca: read(&flags.cacert)? };
    let config = read_fake_config(&flags.cloud_config, true)?;
    let client = connect(Target { kubeconfig: flags.kubeconfig.as_deref(), ..Target::default() })
        .await
        .map_err(Failure::input)?;
    let mut signals = Signals::listen()?;

    let (cloud, controllers) = FakeCloud::new(config, client.clone());
    let (node_sender, mut nodes) = tokio::sync::watch::channel(Vec::new());
    let node_watch = watch_nodes(client, node_sender);
    let serve = async {
        // Serving starts after the first list of nodes, or a client would be told that no group has any.
        nodes.changed().await?;
        tracing::info!(address = %flags.listen, "serving the fake cloud");
        Server { cloud, nodes, dialect }.run(&flags.listen, flags.cert.is_some().then_some(tls)).await
    };
    tokio::select! {
        outcome = serve => outcome.map_err(|error| Failure::Other(format!("cannot serve on {}: {error}", flags.listen))),
        _ = async { tokio::join!(node_watch, controllers) } => Ok(()),
        () = signals.received() => Ok(()),
    }
}

#[derive(Default)]
struct WatchedNodes {
    store: Store,
    /// Whether the first list is complete. Until then the store may lack nodes.
    is_listed: bool,
}

/// Publishes the cluster's nodes after each change, until no receiver is left.
async fn watch_nodes(client: kube::Client, sender: tokio::sync::watch::Sender<Vec<Arc<Node>>>) {
    let watched = RefCell::new(WatchedNodes::default());
    let on_events = async |events: Vec<WatchEvent>| {
        let mut watched = watched.borrow_mut();
        for event in events {
            match &event {
                WatchEvent::Listed(_) => watched.is_listed = true,
                WatchEvent::Failed(error) => {
                    tracing::warn!(cause = ?error.to_string(), "the watch of nodes is failing")
                }
                _ => {}
            }
            event.apply_to(Kind::Node, &mut watched.store);
        }
        if !watched.is_listed {
            return true;
        }
        sender.send(watched.store.snapshot().nodes.values().cloned().collect()).is_ok()
    };
    watch(client, ListScope::all(Kind::Node), on_events).await;
}
