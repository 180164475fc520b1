//! Cloud providers that run as gRPC servers: [`Bridge`] for `--cloud-provider=grpc`, and [`External`] for upstream's
//! `externalgrpc`. Each only encodes and decodes calls. [`GrpcProvider`] holds the logic that they share.

mod bridge;
mod call_error;
mod compat;
mod connection;
mod details;
mod external;
mod lookups;
mod membership;
mod options;
mod protocol;
mod provider;
mod size;
pub mod template;
mod tls;
pub mod transport;

pub use bridge::{Bridge, BridgeSettings, DeclaredGroup, Revision};
pub use compat::*;
pub use external::External;
pub use provider::GrpcProvider;

/// Generated from `proto/`.
pub mod messages {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));

    pub use bellows::kubernetes;
    pub use clusterautoscaler::cloudprovider::v1::externalgrpc as external;
    pub use grpccloudprovider as bridge;

    pub const EXTERNAL_SERVICE: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
    pub const BRIDGE_PACKAGE: &str = "/grpccloudprovider.";
}
